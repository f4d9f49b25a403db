//! Syntax of DuckDB's that the parser has no hook for, respelled as tokens that it can read.
//!
//! | Written | Parsed as |
//! |---|---|
//! | `ASOF JOIN` | `GLOBAL JOIN`, which is a flag on any join |
//! | `PIVOT t ON a USING sum(x)` | `SELECT * FROM t PIVOT (sum(x) FOR (a) IN (ANY))` |
//! | `GROUP BY g` in a pivot | A call of [`PIVOT_GROUPS`] among its aggregates |
//! | `UNPIVOT t ON a, b` | `SELECT * FROM t UNPIVOT (value FOR name IN (a, b))` |
//! | `AS MATERIALIZED (` | `AS (` |
//! | `FILTER (x > 0)` | `FILTER (WHERE x > 0)` |
//! | `last(f(x) IGNORE NULLS)` | `last((f(x)) IGNORE NULLS)`, or else the words would belong to `f` |
//! | `trim(LEADING FROM x)` | `ltrim(x)` |
//! | The type `struct(a int)` | `struct<a int>` |
//! | `FROM t WHERE …` | `SELECT * FROM t WHERE …` |
//! | `SELECT total: a + b` | `SELECT a + b AS total` |

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::grammar::tokenize;
use crate::error::{Error, Result};

pub(in crate::sql) const PIVOT_GROUPS: &str = "GROUP BY";

type Tokens = Vec<TokenWithSpan>;

/// Phrases that would otherwise end in a syntax error, or be taken for an alias, and what works instead.
const UNSUPPORTED: [(&[&str], &str); 7] = [
    (&["exclude", "current", "row"], "aggregate the frames before and after the row, and combine the two"),
    (&["exclude", "group"], "aggregate the frames before and after the row's peers, and combine the two"),
    (&["exclude", "ties"], "aggregate the frames before and after the row's peers, and combine them with the row"),
    (&["positional", "join"], "number the rows of both sides with row_number(), and join on that"),
    (&["using", "sample"], "use ORDER BY md5(key) LIMIT n"),
    (&["global", "join"], "leave GLOBAL out"),
    (&["using", "key"], "use a plain recursive query, and pick the last row of each key"),
];

/// Also drops comments and white space.
pub(super) fn respell(mut tokens: Tokens) -> Result<Tokens> {
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut at = 0;
    while at < tokens.len() {
        if let Some((phrase, hint)) = UNSUPPORTED.iter().find(|(phrase, _)| starts_with(&tokens[at..], phrase)) {
            return Err(Error::data(format!("{} is not supported", phrase.join(" ").to_uppercase())).hint(*hint));
        }
        at += respell_at(&mut tokens, at)?;
    }
    Ok(tokens)
}

/// Returns how many tokens are done with.
fn respell_at(tokens: &mut Tokens, at: usize) -> Result<usize> {
    let (before, rest) = tokens.split_at(at);
    let is_any = |words: &[&str], at: usize| starts_with_any(rest.get(at..).unwrap_or_default(), words);
    let opens = |at: usize| rest.get(at).is_some_and(|next| next.token == Token::LParen);
    let follows_bracket = before.last().is_some_and(|last| last.token == Token::RParen);
    let word = match &rest[0].token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
        Token::DoubleColon => "::".into(),
        _ => return Ok(1),
    };
    match &*word {
        "asof" if is_any(&["join", "left", "inner", "right", "full", "semi", "anti"], 1) => {
            tokens[at].token = Token::make_keyword("GLOBAL");
            return Ok(2);
        }
        "pivot" | "unpivot" => {
            if let Some((used, replacement)) = pivot(&rest[..find(rest, |_| false)], starts_query(before))? {
                tokens.splice(at..at + used, replacement);
            }
        }
        "as" if is_any(&["materialized"], 1) && opens(2) => drop(tokens.remove(at + 1)),
        "as" if starts_with(&rest[1..], &["not", "materialized"]) && opens(3) => drop(tokens.drain(at + 1..at + 3)),
        "as" | "::" if is_any(&["struct", "map"], 1) && opens(2) => {
            let end = (at + 4 + find(&rest[3..], |_| false)).min(tokens.len());
            angle_structs(&mut tokens[at..end]);
        }
        "filter" if opens(1) && !is_any(&["where"], 2) && follows_bracket => {
            tokens.insert(at + 2, TokenWithSpan::wrap(Token::make_keyword("WHERE")));
        }
        "ignore" | "respect" if is_any(&["nulls"], 1) && !is_any(&["over"], 2) && follows_bracket => {
            let start = last_argument(before);
            tokens.insert(at, TokenWithSpan::wrap(Token::RParen));
            tokens.insert(start, TokenWithSpan::wrap(Token::LParen));
            return Ok(3);
        }
        "trim" if opens(1) && is_any(&["from"], 3) => {
            let ends = [("leading", "ltrim"), ("trailing", "rtrim"), ("both", "trim")];
            if let Some((_, function)) = ends.into_iter().find(|(end, _)| is_any(&[end], 2)) {
                tokens[at].token = Token::make_word(function, None);
                tokens.drain(at + 2..at + 4);
            }
        }
        "with" | "from" if awaits_query(before) => {
            let body = at + find(rest, |rest| starts_with_any(rest, &["select", "from", "values"]));
            add_select(tokens, body)?;
        }
        "select" => move_prefix_aliases(tokens, at + 1),
        _ => {}
    }
    Ok(1)
}

fn starts_with(tokens: &[TokenWithSpan], phrase: &[&str]) -> bool {
    let is = |(token, text): (&TokenWithSpan, &&str)| match &token.token {
        Token::Word(word) => word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text),
        _ => false,
    };
    tokens.len() >= phrase.len() && tokens.iter().zip(phrase).all(is)
}

fn starts_with_any(tokens: &[TokenWithSpan], words: &[&str]) -> bool {
    words.iter().any(|word| starts_with(tokens, &[word]))
}

fn starts_query(before: &[TokenWithSpan]) -> bool {
    before.last().is_none_or(|last| matches!(last.token, Token::LParen | Token::RParen))
}

/// The first place outside brackets where `is_wanted` holds for the rest, or else where the enclosing ones close.
fn find(tokens: &[TokenWithSpan], is_wanted: impl Fn(&[TokenWithSpan]) -> bool) -> usize {
    let mut depth = 0;
    let is_end = |at: &usize| {
        let is_found = depth == 0 && is_wanted(&tokens[*at..]);
        match tokens[*at].token {
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen | Token::RBracket | Token::RBrace | Token::SemiColon => depth -= 1,
            _ => {}
        }
        is_found || depth < 0
    };
    (0..tokens.len()).find(is_end).unwrap_or(tokens.len())
}

/// Where the argument starts that the tokens end with.
fn last_argument(tokens: &[TokenWithSpan]) -> usize {
    let mut depth = 0;
    let is_before = |at: &usize| {
        match tokens[*at].token {
            Token::RParen | Token::RBracket | Token::RBrace => depth += 1,
            Token::LParen | Token::LBracket | Token::LBrace => depth -= 1,
            _ => {}
        }
        let is_modifier = starts_with(&tokens[*at..], &["distinct"]) && !starts_with(&tokens[at + 1..], &["from"]);
        depth < 0 || (depth == 0 && (tokens[*at].token == Token::Comma || is_modifier))
    };
    (0..tokens.len()).rev().find(is_before).map_or(0, |before| before + 1)
}

/// What comes before `phrase`, and what after it if it is there.
fn split<'a>(tokens: &'a [TokenWithSpan], phrase: &[&str]) -> (&'a [TokenWithSpan], Option<&'a [TokenWithSpan]>) {
    let at = find(tokens, |rest| starts_with(rest, phrase));
    (&tokens[..at], starts_with(&tokens[at..], phrase).then(|| &tokens[at + phrase.len()..]))
}

/// Fills each `?` of `template` with one of `parts`.
fn fill(template: &str, parts: &[&[TokenWithSpan]]) -> Result<Tokens> {
    let mut filled = Tokens::new();
    for (at, text) in template.split('?').enumerate() {
        filled.extend(tokenize(text)?);
        filled.extend(parts.get(at).copied().unwrap_or_default().iter().cloned());
    }
    filled.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(filled)
}

fn with_groups(aggregates: &[TokenWithSpan], groups: Option<&[TokenWithSpan]>) -> Result<Tokens> {
    groups.map_or(Ok(aggregates.to_vec()), |groups| fill(&format!("?, \"{PIVOT_GROUPS}\"(?)"), &[aggregates, groups]))
}

/// How many tokens to replace, and with what.
fn pivot(tokens: &[TokenWithSpan], starts_query: bool) -> Result<Option<(usize, Tokens)>> {
    let is_pivot = starts_with(tokens, &["pivot"]);
    if tokens.get(1).is_some_and(|next| next.token == Token::LParen)
        && let inner = &tokens[2..2 + find(&tokens[2..], |_| false)]
        && let (aggregates, Some(rest)) = split(inner, &["for"])
    {
        let (columns, groups) = split(rest, &["group", "by"]);
        let clause = fill("PIVOT (? FOR ?", &[&with_groups(aggregates, groups)?, columns])?;
        return Ok((is_pivot && groups.is_some()).then_some((2 + inner.len(), clause)));
    }
    let length = find(tokens, |rest| starts_with(rest, &["order", "by"]) || starts_with(rest, &["limit"]));
    let (source, Some(rest)) = split(&tokens[1..length], &["on"]) else { return Ok(None) };
    if !starts_query || source.is_empty() || starts_with_any(source, &["include", "exclude"]) {
        return Ok(None);
    }
    if !is_pivot {
        let (columns, names) = split(rest, &["into", "name"]);
        let default = fill("name VALUE value", &[])?;
        let (name, value) = split(names.unwrap_or(&default), &["value"]);
        let parts = [source, value.unwrap_or_default(), name, columns];
        return Ok(Some((length, fill("SELECT * FROM ? UNPIVOT (? FOR ? IN (?))", &parts)?)));
    }
    let (rest, groups) = split(rest, &["group", "by"]);
    let (columns, aggregates) = split(rest, &["using"]);
    let (columns, values) = split(columns, &["in"]);
    let aggregates = with_groups(aggregates.unwrap_or(&fill("count(*)", &[])?), groups)?;
    let any = fill("(ANY)", &[])?;
    let parts = [source, &aggregates, columns, values.unwrap_or(&any)];
    Ok(Some((length, fill("SELECT * FROM ? PIVOT (? FOR (?) IN ?)", &parts)?)))
}

fn awaits_query(before: &[TokenWithSpan]) -> bool {
    let ends_with = |words: &[&str]| starts_with_any(&before[before.len() - 1..], words);
    match before {
        [] => true,
        [_] if ends_with(&["explain", "describe"]) => true,
        [.., last] => last.token == Token::LParen || ends_with(&["union", "all", "except", "intersect"]),
    }
}

/// Before a `FROM` at `at` that has no `SELECT` after it.
fn add_select(tokens: &mut Tokens, at: usize) -> Result<()> {
    let rest = &tokens[at..];
    let end = find(rest, |rest| starts_with_any(rest, &["select", "union", "except", "intersect"]));
    if starts_with(rest, &["from"]) && !starts_with(&rest[end..], &["select"]) {
        tokens.splice(at..at, fill("SELECT *", &[])?);
    }
    Ok(())
}

fn angle_structs(name: &mut [TokenWithSpan]) {
    for at in 1..name.len() {
        if starts_with(&name[at - 1..], &["struct"]) && name[at].token == Token::LParen {
            let end = at + 1 + find(&name[at + 1..], |_| false);
            name[at].token = Token::Lt;
            name.get_mut(end).into_iter().for_each(|end| end.token = Token::Gt);
        }
    }
}

/// `at` is where a select list starts.
fn move_prefix_aliases(tokens: &mut Tokens, mut at: usize) {
    const AFTER_LIST: [&str; 10] =
        ["from", "where", "group", "having", "qualify", "order", "limit", "union", "except", "intersect"];
    loop {
        let ends_item = |rest: &[TokenWithSpan]| rest[0].token == Token::Comma || starts_with_any(rest, &AFTER_LIST);
        let end = at + find(&tokens[at..], ends_item);
        if let [name, colon, _, ..] = &mut tokens[at..end]
            && matches!((&name.token, &colon.token), (Token::Word(_), Token::Colon))
        {
            colon.token = Token::make_keyword("AS");
            tokens.swap(at, at + 1);
            tokens[at..end].rotate_left(2);
        }
        if tokens.get(end).is_none_or(|next| next.token != Token::Comma) {
            return;
        }
        at = end + 1;
    }
}
