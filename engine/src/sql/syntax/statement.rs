//! One parsed statement, and what is known of it before it is bound.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, SelectItem, Statement, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::grammar::{parse_expression, parse_statements, tokenize};
use super::respell::respell;
use crate::error::{Error, Result};
use crate::table::PARTITION_KEY;

/// Longer statements are refused, because planning time and stack depth grow with them.
const MAX_TOKENS: usize = 100_000;

#[derive(Debug, Clone)]
pub(crate) struct Parsed {
    pub statement: Arc<Statement>,
    /// The tables that it names, in lower case and in the order of their names.
    pub tables: Vec<String>,
    /// The names that it gives to result columns, as written; the outermost first.
    pub aliases: Vec<String>,
    /// The tokens without comments, layout or letter case.
    words: Vec<Token>,
}

impl Parsed {
    pub fn new(sql: &str) -> Result<Self> {
        let mut tokens = tokenize(sql)?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let mut words: Vec<_> =
            tokens.iter().map(|token| token.token.clone()).filter(|token| *token != Token::SemiColon).collect();
        if words.len() > MAX_TOKENS {
            return Err(Error::data(format!("the SQL has more than {MAX_TOKENS} tokens")));
        }
        for token in &mut words {
            if let Token::Word(word) = token {
                word.value = word.value.to_lowercase();
            }
        }
        let statement = match <[_; 1]>::try_from(parse_statements(respell(tokens)?)?) {
            Ok([statement]) => statement,
            Err(none) if none.is_empty() => return Err(Error::data("expected a SQL statement")),
            Err(_) => return Err(Error::data("expected one SQL statement, but there are several")),
        };
        let mut names = Names::default();
        if let Statement::ExplainTable { table_name, .. } = &statement {
            names.add_table(table_name);
        }
        let _ = statement.visit(&mut names);
        names.tables.sort();
        names.tables.dedup();
        names.aliases.sort_by_key(|(depth, _)| *depth);
        let aliases = names.aliases.into_iter().map(|(_, name)| name).collect();
        Ok(Self { statement: Arc::new(statement), tables: names.tables, aliases, words })
    }

    pub fn query(&self) -> Option<&ast::Query> {
        if let Statement::Query(query) = &*self.statement { Some(query) } else { None }
    }

    pub(super) fn words(&self) -> Vec<String> {
        self.words.iter().map(Token::to_string).collect()
    }

    pub fn mentions_partition_key(&self) -> bool {
        self.words.iter().any(|token| matches!(token, Token::Word(word) if word.value == PARTITION_KEY))
    }
}

#[derive(Default)]
struct Names {
    tables: Vec<String>,
    /// Each with the number of queries around it.
    aliases: Vec<(usize, String)>,
    /// For each enclosing query, its `WITH`.
    scopes: Vec<Scope>,
}

struct Scope {
    names: Vec<String>,
    /// How many of the names can be used yet. Each definition is a query, and they are visited in order.
    defined: usize,
}

impl Names {
    fn add_table(&mut self, name: &ast::ObjectName) {
        let Some(table) = name.0.last().and_then(|part| part.as_ident()) else { return };
        let table = table.value.to_lowercase();
        let is_defined = |scope: &Scope| scope.names.iter().take(scope.defined).any(|name| *name == table);
        if name.0.len() > 1 || !self.scopes.iter().any(is_defined) {
            self.tables.push(table);
        }
    }
}

impl Visitor for Names {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        let definitions = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = definitions.map(|cte| cte.alias.name.value.to_lowercase()).collect();
        self.scopes.push(Scope { names, defined: query.with.as_ref().is_some_and(|with| with.recursive).into() });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.scopes.pop();
        self.scopes.last_mut().into_iter().for_each(|scope| scope.defined += 1);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<()> {
        if let ast::TableFactor::Table { name, args: None, .. } = factor {
            self.add_table(name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.aliases.push((self.scopes.len(), alias.value.clone()));
            }
        }
        ControlFlow::Continue(())
    }
}

/// The statements of a script that end in a semicolon, and the unfinished one after them, if any.
pub fn split_statements(script: &str) -> (Vec<&str>, Option<&str>) {
    let (mut statements, mut start) = (Vec::new(), 0);
    let tokens = |text| Some(tokenize(text).ok()?.into_iter().map(|token| token.token).collect::<Vec<_>>());
    let has_words =
        |tokens: &[Token]| tokens.iter().any(|token| !matches!(token, Token::Whitespace(_) | Token::SemiColon));
    for (at, _) in script.match_indices(';') {
        // A semicolon in a string or a comment is not the last token of the text up to it.
        if let Some(tokens) = tokens(&script[start..=at]).filter(|tokens| tokens.last() == Some(&Token::SemiColon)) {
            statements.extend(has_words(&tokens).then(|| &script[start..at]));
            start = at + 1;
        }
    }
    (statements, Some(&script[start..]).filter(|rest| tokens(rest).is_none_or(|tokens| has_words(&tokens))))
}

/// A name, quoted for use in SQL.
pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Checks that `text` is one expression, and returns it without comments.
pub(crate) fn parse_condition(text: &str) -> Result<String> {
    Ok(parse_expression(text)?.to_string())
}
