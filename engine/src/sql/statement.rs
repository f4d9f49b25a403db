//! Parses SQL so that names match in any letter case.
//!
//! Every name is lowered before planning, in the statement and in the tables alike; Delta allows no
//! two columns that differ in case alone. Results get their spelling back from the statement's
//! aliases and the inputs' columns.

use std::ops::ControlFlow;

use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::refusals;
use crate::error::{Error, Result};
use crate::table::PARTITION_KEY;
use crate::time::{Field, Span, Zone};

/// Longer statements are refused, because planning time and stack depth grow with them.
const MAX_TOKENS: usize = 100_000;
/// No column of a planned query has this name, because theirs are in lower case.
pub(super) const SELECTED_PARTITION_KEY: &str = "PARTITION_KEY";

#[derive(Debug, Clone)]
pub(crate) struct Parsed {
    pub statement: Statement,
    /// The tables that it names, in lower case.
    pub tables: Vec<String>,
    /// The names that it gives to result columns, as written; the outermost first.
    pub aliases: Vec<String>,
    /// The tokens without comments, layout or letter case.
    words: Vec<Token>,
}

fn parse_one(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let mut statements = DFParserBuilder::new(tokens).build()?.parse_statements()?;
    match (statements.pop_front(), statements.is_empty()) {
        (Some(statement), true) => Ok(statement),
        (Some(_), false) => Err(Error::data("expected one SQL statement, but there are several")),
        (None, _) => Err(Error::data("expected a SQL statement")),
    }
}

impl Parsed {
    pub fn new(sql: &str) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| Error::data(error.to_string()))?;
        let is_word = |token: &Token| !matches!(token, Token::Whitespace(_) | Token::SemiColon);
        if tokens.iter().filter(|token| is_word(&token.token)).count() > MAX_TOKENS {
            return Err(Error::data(format!("the SQL has more than {MAX_TOKENS} tokens")));
        }
        let mut aliases = Aliases::default();
        if let Statement::Statement(as_written) = parse_one(tokens.clone())? {
            let _ = as_written.visit(&mut aliases);
            refusals::in_statement(&as_written)?;
        }
        for token in &mut tokens {
            if let Token::Word(word) = &mut token.token {
                word.value = word.value.to_lowercase();
            }
        }
        let words = tokens.iter().map(|token| token.token.clone()).filter(is_word).collect();
        let statement = parse_one(tokens)?;
        let mut tables: Vec<String> =
            resolve_table_references(&statement, true)?.0.iter().map(|name| name.table().into()).collect();
        tables.retain(|name| !aliases.functions.contains(name));
        aliases.found.sort_by_key(|(depth, _)| *depth);
        Ok(Self { statement, tables, aliases: aliases.found.into_iter().map(|(_, name)| name).collect(), words })
    }

    pub fn query(&self) -> Option<&ast::Query> {
        let Statement::Statement(statement) = &self.statement else { return None };
        if let ast::Statement::Query(query) = &**statement { Some(query) } else { None }
    }

    pub fn merges_join_keys(&self) -> bool {
        self.words
            .iter()
            .any(|token| matches!(token, Token::Word(word) if ["using", "natural"].contains(&&*word.value)))
    }

    pub fn mentions_partition_key(&self) -> bool {
        self.words.iter().any(|token| matches!(token, Token::Word(word) if word.value == PARTITION_KEY))
    }

    /// Renames a selected `partition_key` for planning, where a `*` beside it would clash with it.
    pub fn set_partition_key_apart(&mut self) {
        if let Statement::Statement(statement) = &mut self.statement
            && let ast::Statement::Query(query) = &mut **statement
            && let SetExpr::Select(select) = &mut *query.body
            && select.projection.iter().any(is_wildcard)
        {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) = item
                    && name.value == PARTITION_KEY
                {
                    let alias = ast::Ident::with_quote('"', SELECTED_PARTITION_KEY);
                    *item = SelectItem::ExprWithAlias { expr: ast::Expr::Identifier(name.clone()), alias };
                }
            }
        }
    }

    /// The places in the result, `width` columns wide, that `SELECT *` fills rather than a named item.
    pub fn wildcard_columns(&self, width: usize) -> std::ops::Range<usize> {
        let Some(SetExpr::Select(select)) = self.query().map(|query| &*query.body) else { return 0..0 };
        let before = select.projection.iter().take_while(|item| !is_wildcard(item)).count();
        let after = select.projection.iter().rev().take_while(|item| !is_wildcard(item)).count();
        before..width.saturating_sub(after)
    }
}

fn is_wildcard(item: &SelectItem) -> bool {
    matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
}

#[derive(Default)]
struct Aliases {
    depth: usize,
    found: Vec<(usize, String)>,
    /// The functions that stand in a FROM, which are no tables.
    functions: Vec<String>,
}

impl Visitor for Aliases {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<()> {
        if let ast::TableFactor::Table { name, args: Some(_), .. } = factor {
            self.functions.push(name.to_string().to_lowercase());
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.found.push((self.depth, alias.value.clone()));
            }
        }
        ControlFlow::Continue(())
    }
}

/// The statements of a script that end in a semicolon, and the unfinished one after them, if any.
pub fn split_statements(script: &str) -> (Vec<&str>, Option<&str>) {
    let (mut statements, mut start) = (Vec::new(), 0);
    let tokens = |text| Tokenizer::new(&GenericDialect, text).tokenize().ok();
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
    Ok(DFParserBuilder::new(text).build()?.parse_into_expr()?.expr.to_string())
}

/// A model's SQL, which may hold templates.
#[derive(Debug, Clone)]
pub(crate) struct ModelSql {
    /// Each field, with the text before it and whether it stands inside a string.
    fields: Vec<(String, Field, bool)>,
    tail: String,
    /// The statement with a stand-in for each field.
    outline: Parsed,
    place: String,
}

impl ModelSql {
    pub fn parse(text: &str, place: String) -> Result<Self> {
        let read = || {
            let (fields, tail) = find_fields(text)?;
            let outline = Parsed::new(&fill(&fields, &tail, Field::canonical))?;
            outline.query().ok_or_else(|| Error::project("a model's SQL must be one query, such as a SELECT"))?;
            Ok(Self { fields, tail, outline, place: place.clone() })
        };
        read().map_err(|error: Error| error.at(&place))
    }

    pub fn tables(&self) -> &[String] {
        &self.outline.tables
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    pub fn has_templates(&self) -> bool {
        !self.fields.is_empty()
    }

    /// What the statement means, for its fingerprint. Tokens outlast the parser's versions.
    pub fn canonical(&self) -> (Vec<String>, &[String]) {
        (self.outline.words.iter().map(Token::to_string).collect(), &self.outline.aliases)
    }

    pub fn for_span(&self, span: Span, zone: &Zone) -> Result<Parsed> {
        if self.fields.is_empty() {
            return Ok(self.outline.clone());
        }
        Parsed::new(&fill(&self.fields, &self.tail, |field| field.render(span, zone)))
    }
}

fn fill(fields: &[(String, Field, bool)], tail: &str, value: impl Fn(&Field) -> String) -> String {
    let filled = fields.iter().map(|(before, field, in_string)| {
        let mark = if *in_string { "" } else { "'" };
        format!("{before}{mark}{}{mark}", value(field).replace('\'', "''"))
    });
    filled.collect::<String>() + tail
}

/// Splits SQL at the templates that are not in comments or quoted names.
#[expect(clippy::type_complexity)]
fn find_fields(mut text: &str) -> Result<(Vec<(String, Field, bool)>, String)> {
    let (mut fields, mut at, mut in_string) = (Vec::new(), 0, false);
    while let Some(rest) = text.as_bytes().get(at..).filter(|rest| !rest.is_empty()) {
        let past =
            |opening: usize, end: &str| text[at + opening..].find(end).map_or(rest.len(), |n| opening + n + end.len());
        at += match rest {
            [b'{', b'{', ..] => {
                let (field, after) = Field::split_off(&text[at + 2..])?;
                fields.push((text[..at].to_owned(), field, in_string));
                (text, at) = (after, 0);
                continue;
            }
            [b'\'', ..] => {
                in_string = !in_string;
                1
            }
            [b'"', ..] if !in_string => past(1, "\""),
            [b'-', b'-', ..] if !in_string => past(2, "\n"),
            [b'/', b'*', ..] if !in_string => past(2, "*/"),
            _ => 1,
        };
    }
    Ok((fields, text.into()))
}
