//! DuckDB's grammar, as a dialect of sqlparser. That library's own DuckDB dialect gives several operators another
//! precedence, so that `1 + 2 || 3` or `a IS DISTINCT FROM b AND c` would mean something else.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    LambdaFunction, LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens, Statement, UnaryOperator,
};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::respell::respell;
use crate::error::{Error, Result};

/// Deeper nesting is refused, because planning time and stack depth grow with it.
const MAX_DEPTH: usize = 128;

// From the loosest to the tightest.
const IS: u8 = 17;
const COMPARISON: u8 = 19;
const MEMBERSHIP: u8 = 20;
const OTHER_OPERATOR: u8 = 25;
const POWER: u8 = 42;
const TIME_ZONE: u8 = 44;
const SIGN: u8 = 46;

type Parsing<T> = std::result::Result<T, ParserError>;

#[derive(Debug)]
struct Grammar;

pub(super) fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    Tokenizer::new(&Grammar, sql)
        .tokenize_with_location()
        .map_err(|error| Error::data(format!("syntax error: {error}")))
}

pub(super) fn parse_statements(tokens: Vec<TokenWithSpan>) -> Result<Vec<Statement>> {
    parser(tokens).parse_statements().map_err(explain)
}

pub(in crate::sql) fn parse_expression(sql: &str) -> Result<Expr> {
    let mut parser = parser(respell(tokenize(sql)?)?);
    let expr = parser.parse_expr().map_err(explain)?;
    parser.expect_token(&Token::EOF).map_err(explain)?;
    Ok(expr)
}

fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&Grammar).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens)
}

fn explain(error: ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => {
            Error::data(format!("the SQL is nested more than {MAX_DEPTH} levels deep"))
        }
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            Error::data(format!("syntax error: {message}"))
        }
    }
}

macro_rules! supports {
    ($($feature:ident)*) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for Grammar {
    /// The parser has more syntax for the dialects that it knows, and most for this one.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    supports! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax supports_array_typedef_with_brackets
        supports_bitwise_shift_operators supports_comma_separated_trim supports_dictionary_syntax
        supports_explain_with_utility_options supports_factorial_operator supports_filter_during_aggregation
        supports_from_first_select supports_group_by_expr supports_left_associative_joins_without_parens
        supports_limit_comma supports_named_fn_args_with_assignment_operator supports_nested_comments
        supports_notnull_operator supports_numeric_literal_underscores supports_order_by_all
        supports_parens_around_table_factor supports_select_wildcard_except supports_select_wildcard_exclude
        supports_select_wildcard_ilike supports_select_wildcard_rename supports_select_wildcard_replace
        supports_string_escape_constant supports_struct_literal supports_trailing_commas supports_unicode_string_literal
        supports_values_as_table_factor supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Is => IS,
            Precedence::Eq => COMPARISON,
            Precedence::Between | Precedence::Like => MEMBERSHIP,
            Precedence::Ampersand | Precedence::Caret | Precedence::Pipe | Precedence::PgOther => OTHER_OPERATOR,
            Precedence::AtTz => TIME_ZONE,
            other => GenericDialect.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsing<u8>> {
        Some(Ok(match &parser.peek_token_ref().token {
            Token::Caret => POWER,
            Token::Mul if parser.peek_nth_token_ref(1).token == Token::Mul => POWER,
            Token::StringConcat | Token::CaretAt => OTHER_OPERATOR,
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk
            | Token::DoubleTilde
            | Token::DoubleTildeAsterisk
            | Token::ExclamationMarkDoubleTilde
            | Token::ExclamationMarkDoubleTildeAsterisk => MEMBERSHIP,
            Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull") => IS,
            Token::Colon => 0,
            _ => return None,
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsing<Expr>> {
        let (op, precedence) = match parser.peek_tokens::<3>() {
            [Token::Minus, ..] => (UnaryOperator::Minus, SIGN),
            [Token::Plus, ..] => (UnaryOperator::Plus, SIGN),
            [Token::AtSign, ..] => (UnaryOperator::PGAbs, OTHER_OPERATOR),
            [Token::Tilde, ..] => (UnaryOperator::BitwiseNot, OTHER_OPERATOR),
            [Token::LBracket, ..] => return is_comprehension(parser).then(|| comprehension(parser)),
            [Token::Word(word), Token::Word(_), Token::Colon | Token::Comma] if word.keyword == Keyword::LAMBDA => {
                return Some(keyword_lambda(parser));
            }
            _ => return None,
        };
        parser.advance_token();
        Some(parser.parse_subexpr(precedence).map(|expr| Expr::UnaryOp { op, expr: Box::new(expr) }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsing<Expr>> {
        use Keyword::{DISTINCT, FROM, IN, NOT};
        let left = || Box::new(left.clone());
        if precedence == POWER {
            let _ = parser.consume_token(&Token::Caret) || parser.consume_tokens(&[Token::Mul, Token::Mul]);
            let power = |right| Expr::BinaryOp { left: left(), op: BinaryOperator::PGExp, right: Box::new(right) };
            return Some(parser.parse_subexpr(POWER).map(power));
        }
        if parser.parse_keywords(&[Keyword::IS, DISTINCT, FROM]) {
            return Some(parser.parse_subexpr(IS).map(|right| Expr::IsDistinctFrom(left(), Box::new(right))));
        }
        if parser.parse_keywords(&[Keyword::IS, NOT, DISTINCT, FROM]) {
            return Some(parser.parse_subexpr(IS).map(|right| Expr::IsNotDistinctFrom(left(), Box::new(right))));
        }
        let is = |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
        let [first, second, third] = parser.peek_tokens();
        if matches!(&first, Token::Word(word) if word.value.eq_ignore_ascii_case("isnull")) {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(left())));
        }
        // Without parentheses, IN looks into a list or a text.
        let is_negated = is(&first, NOT) && is(&second, IN) && third != Token::LParen;
        if is_negated || (is(&first, IN) && second != Token::LParen) {
            let _ = parser.parse_keyword(NOT) | parser.parse_keyword(IN);
            let test = parser.parse_subexpr(MEMBERSHIP).map(|whole| call("contains", vec![whole, *left()]));
            let negate = |test| Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) };
            return Some(if is_negated { test.map(negate) } else { test });
        }
        // The parser would take a list that starts with a subquery for that subquery.
        let negated = is(&first, NOT);
        let opening = 1 + usize::from(negated);
        if is(if negated { &second } else { &first }, IN) && is_list_of_groups(parser, opening) {
            (0..=opening).for_each(|_| parser.advance_token());
            let list = parser.parse_comma_separated(Parser::parse_expr);
            let list = list.and_then(|list| parser.expect_token(&Token::RParen).map(|_| list));
            return Some(list.map(|list| Expr::InList { expr: left(), list, negated }));
        }
        None
    }
}

/// Whether `((…),` comes after so many tokens.
fn is_list_of_groups(parser: &Parser, skipped: usize) -> bool {
    let token = |at: usize| &parser.token_at(parser.index() + skipped + at).token;
    let mut depth = 0;
    let closes = |at: &usize| {
        depth += i32::from(*token(*at) == Token::LParen) - i32::from(*token(*at) == Token::RParen);
        depth == 0 || *token(*at) == Token::EOF
    };
    *token(1) == Token::LParen && (1..).find(closes).is_some_and(|end| *token(end + 1) == Token::Comma)
}

/// Whether the bracket that comes next has a FOR of its own.
fn is_comprehension(parser: &Parser) -> bool {
    let mut depth = 0;
    for at in parser.index().. {
        match &parser.token_at(at).token {
            Token::LBracket | Token::LParen | Token::LBrace => depth += 1,
            Token::RBracket | Token::RParen | Token::RBrace if depth > 1 => depth -= 1,
            Token::Word(word) if depth == 1 && word.keyword == Keyword::FOR => return true,
            Token::Comma if depth > 1 => {}
            Token::RBracket | Token::RParen | Token::RBrace | Token::Comma | Token::EOF => break,
            _ => {}
        }
    }
    false
}

/// `[x + 1 FOR x IN list IF x > 0]`
fn comprehension(parser: &mut Parser) -> Parsing<Expr> {
    parser.expect_token(&Token::LBracket)?;
    let item = parser.parse_expr()?;
    parser.expect_keyword_is(Keyword::FOR)?;
    let names = parser.parse_comma_separated(Parser::parse_identifier)?;
    parser.expect_keyword_is(Keyword::IN)?;
    let mut list = parser.parse_expr()?;
    if names.len() == 1 && parser.parse_keyword(Keyword::IF) {
        list = call("list_filter", vec![list, lambda(names.clone(), parser.parse_expr()?)]);
    }
    parser.expect_token(&Token::RBracket)?;
    Ok(call("list_transform", vec![list, lambda(names, item)]))
}

/// `lambda x: x + 1`
fn keyword_lambda(parser: &mut Parser) -> Parsing<Expr> {
    parser.advance_token();
    let names = parser.parse_comma_separated(Parser::parse_identifier)?;
    parser.expect_token(&Token::Colon)?;
    Ok(lambda(names, parser.parse_expr()?))
}

fn lambda(names: Vec<Ident>, body: Expr) -> Expr {
    let parameters = names.into_iter().map(|name| LambdaFunctionParameter { name, data_type: None }).collect();
    Expr::Lambda(LambdaFunction {
        params: OneOrManyWithParens::Many(parameters),
        body: Box::new(body),
        syntax: LambdaSyntax::LambdaKeyword,
    })
}

fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
