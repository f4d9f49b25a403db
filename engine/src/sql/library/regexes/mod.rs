//! Regular expressions, in RE2's syntax.

mod pattern;
mod syntax;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use pattern::{Options, Pattern, Patterns};

use super::text::split;
use super::writing::Growth;
use super::{Call, Context, Library};
use crate::error::{Error, Result, quote};
use crate::sql::typed::Typed;
use crate::sql::types::TEXT;

pub(super) fn register(library: &mut Library) {
    library.sql("regexp_matches(text, text) -> boolean", "regexp_matches($1, $2, '')");
    library.kernel("regexp_matches(text, text, text) -> boolean", |call| matches(call, common_options));
    library.sql("regexp_full_match(text, text) -> boolean", "regexp_full_match($1, $2, '')");
    library.kernel("regexp_full_match(text, text, text) -> boolean", |call| matches(call, anchored_options));

    library.sql("regexp_extract(text, text) -> text", "regexp_extract($1, $2, 0, '')");
    library.sql("regexp_extract(text, text, bigint) -> text", "regexp_extract($1, $2, $3, '')");
    library.sql("regexp_extract(text, text, text) -> text", "regexp_extract($1, $2, 0, $3)");
    library.kernel("regexp_extract(text, text, bigint, text) -> text", extract);
    library.rewrite("regexp_extract(text, text, text[])", extract_named);
    library.rewrite("regexp_extract(text, text, text[], text)", extract_named);
    library.sql("regexp_extract_all(text, text) -> text[]", "regexp_extract_all($1, $2, 0, '')");
    library.sql("regexp_extract_all(text, text, bigint) -> text[]", "regexp_extract_all($1, $2, $3, '')");
    library.kernel("regexp_extract_all(text, text, bigint, text) -> text[]", extract_all);
    library.rewrite("substring(text, text) -> text", bind_substring);
    library.private("substring", substring);

    library.sql("regexp_replace(text, text, text) -> text", "regexp_replace($1, $2, $3, '')");
    library.kernel("regexp_replace(text, text, text, text) -> text", replace);
    library.sql(
        "regexp_split_to_array string_split_regex str_split_regex(text, text) -> text[]",
        "regexp_split_to_array($1, $2, '')",
    );
    library.kernel("regexp_split_to_array string_split_regex str_split_regex(text, text, text) -> text[]", split_at);
    library.refuse("regexp_split_to_table(any...)", "use unnest(regexp_split_to_array(text, pattern))");
    library.kernel("regexp_escape(text) -> text", |call| call.write(escape));
}

fn common_options(letters: &str) -> Result<Options> {
    Options::parse(letters, "")
}

fn anchored_options(letters: &str) -> Result<Options> {
    let mut options = common_options(letters)?;
    options.is_anchored = true;
    Ok(options)
}

fn matches(call: &Call, parse_options: fn(&str) -> Result<Options>) -> Result<ArrayRef> {
    let mut patterns = Patterns::new(parse_options);
    call.map(|(text, source, letters): (&str, &str, &str)| Ok(patterns.get(source, letters)?.regex.is_match(text)))
}

/// Gives empty text where there is no match, or no such group.
fn extract(call: &Call) -> Result<ArrayRef> {
    let mut patterns = Patterns::new(|letters| Options::parse(letters, "k"));
    call.map(|(text, source, group, letters): (&str, &str, Option<i64>, &str)| {
        let pattern = patterns.get(source, letters)?;
        let found = match group.map(usize::try_from) {
            None => None,
            Some(Err(_)) => return Err(Error::data("regexp_extract() takes no negative group")),
            Some(Ok(0)) => pattern.regex.find(text).map(|found| found.as_str()),
            Some(Ok(group)) if group >= pattern.regex.captures_len() => None,
            Some(Ok(group)) => pattern.capture(text, 0).map(|_| pattern.group(text, group).unwrap_or_default()),
        };
        Ok(found.unwrap_or(if pattern.options.keeps_text { text } else { "" }))
    })
}

/// A struct of the groups, by the names in a list.
fn extract_named(arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let needs_constants = || Error::data("regexp_extract() needs a constant pattern, and a constant list of names");
    let source = arguments[1].constant_text().ok_or_else(needs_constants)?;
    let Some(ScalarValue::List(names)) = arguments[2].constant() else { return Err(needs_constants()) };
    let names = names.iter().next().flatten().ok_or_else(needs_constants)?;
    let letters = arguments.get(3).map_or(Some(""), Typed::constant_text).ok_or_else(needs_constants)?;
    Patterns::new(common_options).get(source, letters)?.require_group(names.len())?;
    let mut members = Vec::new();
    for at in 0..names.len() {
        let group = vec![arguments[0].clone(), Typed::text(source), Typed::of(at as i64 + 1), Typed::text(letters)];
        members.extend([Typed::of(ScalarValue::try_from_array(&names, at)?), context.call("regexp_extract", group)?]);
    }
    let groups = context.call("named_struct", members)?;
    crate::sql::bind::expand("CASE WHEN $1 IS NOT NULL THEN $2 END", vec![arguments[0].clone(), groups], context, None)
}

fn extract_all(call: &Call) -> Result<ArrayRef> {
    let mut patterns = Patterns::new(common_options);
    call.map(|(text, source, group, letters): (&str, &str, i64, &str)| {
        let pattern = patterns.get(source, letters)?;
        let mut all = Vec::new();
        let Ok(group) = usize::try_from(group) else { return Ok(all) };
        let mut from = 0;
        while let Some(found) = pattern.capture(text, from) {
            pattern.require_group(group)?;
            all.push(pattern.group(text, group));
            match found.end() {
                end if !found.is_empty() => from = end,
                end if end == text.len() => break,
                end => from = text.ceil_char_boundary(end + 1),
            }
        }
        Ok(all)
    })
}

/// PostgreSQL's `substring(text FROM pattern)`, unless the pattern is a literal that DuckDB reads as a position.
fn bind_substring(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    if arguments[1].is_string_literal()
        && let Ok(position) = context.cast(arguments[1].clone(), &DataType::Int64)
        && position.constant().is_some()
    {
        return context.call("substring", vec![arguments.remove(0), position]);
    }
    context.private("substring", arguments, TEXT)
}

/// The first group, or the whole match if the pattern has none.
fn substring(call: &Call) -> Result<ArrayRef> {
    let mut patterns = Patterns::new(common_options);
    call.map(|(text, source): (&str, &str)| {
        let pattern = patterns.get(source, "s")?;
        let group = usize::from(pattern.regex.captures_len() > 1);
        Ok(pattern.capture(text, 0).and_then(|_| pattern.group(text, group)))
    })
}

enum Piece<'a> {
    Text(&'a str),
    Group(usize),
}

/// In a replacement, `\1` is a group and `\\` is a backslash.
fn parse_replacement<'a>(replacement: &'a str, pattern: &Pattern, pieces: &mut Vec<Piece<'a>>) -> Result<()> {
    pieces.clear();
    let mut rest = replacement;
    while let Some((before, after)) = rest.split_once('\\') {
        pieces.push(Piece::Text(before));
        pieces.push(match after.bytes().next() {
            Some(b'\\') => Piece::Text(r"\"),
            Some(digit @ b'0'..=b'9') => {
                let group = usize::from(digit - b'0');
                pattern.require_group(group)?;
                Piece::Group(group)
            }
            _ => {
                let error = Error::data(format!("the replacement {} has a stray backslash", quote(replacement)));
                return Err(error.hint(r"write \1 for a group, and \\ for a backslash"));
            }
        });
        rest = &after[1..];
    }
    pieces.push(Piece::Text(rest));
    Ok(())
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let mut patterns = Patterns::new(|letters| Options::parse(letters, "g"));
    let mut growth = Growth::of("regexp_replace");
    let mut pieces = Vec::new();
    let mut parsed = None;
    call.write(|(text, source, replacement, letters): (&str, &str, &str, &str), out| {
        let pattern = patterns.get(source, letters)?;
        let key = Some((replacement, pattern.regex.captures_len()));
        if parsed != key {
            parse_replacement(replacement, pattern, &mut pieces)?;
            parsed = key;
        }
        let needs_groups = pieces.iter().any(|piece| matches!(piece, Piece::Group(_)));
        let regex = pattern.regex.clone();
        let mut copied = 0;
        let mut from = 0;
        let mut last_end = None;
        while let Some(found) = if needs_groups { pattern.capture(text, from) } else { regex.find_at(text, from) } {
            // An empty match right after another one does not count.
            if last_end.replace(found.end()) != Some(found.end()) {
                out.push_str(&text[copied..found.start()]);
                copied = found.end();
                for piece in &pieces {
                    let piece = match piece {
                        Piece::Text(piece) => piece,
                        Piece::Group(group) => pattern.group(text, *group).unwrap_or_default(),
                    };
                    growth.add(1, piece.len())?;
                    out.push_str(piece);
                }
            }
            if !pattern.options.replaces_all || found.start() == text.len() {
                break;
            }
            from = text.ceil_char_boundary(found.end() + usize::from(found.is_empty()));
        }
        out.push_str(&text[copied..]);
        Ok(())
    })
}

fn split_at(call: &Call) -> Result<ArrayRef> {
    let mut patterns = Patterns::new(common_options);
    call.map(|(text, source, letters): (&str, Option<&str>, &str)| {
        let Some(source) = source else { return Ok(vec![text]) };
        let regex = &patterns.get(source, letters)?.regex;
        Ok(split(text, source, |from| regex.find_at(text, from).map(|found| found.range())).collect())
    })
}

fn escape(text: &str, out: &mut String) -> Result<()> {
    for character in text.chars() {
        match character {
            '\0' => out.push_str(r"\x00"),
            _ if character == '_' || character.is_ascii_alphanumeric() || !character.is_ascii() => out.push(character),
            _ => out.extend(['\\', character]),
        }
    }
    Ok(())
}
