//! Reads JSON, and writes it as DuckDB does. A value is handled as the slice of text that holds it.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiter::{Jiter, JiterErrorType, JiterResult, JsonErrorType, Peek};
use regex::{Captures, Regex};

use crate::error::{Error, Result, quote};

pub(super) fn parser(text: &str) -> Jiter<'_> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan()
}

/// Passes over the next value, and gives its text.
#[inline]
pub(super) fn take<'a>(parser: &mut Jiter, text: &'a str) -> JiterResult<&'a str> {
    let peek = parser.peek()?;
    let start = parser.current_index();
    parser.known_skip(peek)?;
    Ok(&text[start..parser.current_index()])
}

/// The value that is all of `text`, without the space around it.
fn whole(text: &str) -> JiterResult<&str> {
    let mut parser = parser(text);
    let value = take(&mut parser, text)?;
    parser.finish().map(|()| value)
}

pub(super) fn malformed(text: &str, error: &jiter::JiterError) -> Error {
    Error::data(format!("{} is not valid JSON: {} at byte {}", quote(text), error.error_type, error.index))
        .hint("json_valid() finds such values")
}

/// Finds what only DuckDB takes: a comma after the last item, and NaN and infinity in any letter case.
static LAX: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?<kept>"(?:[^"\\]|\\.)*"|[\[{]\s*,)|,\s*(?<end>[\]}])|(?<word>(?i:nan|infinity|inf))"#).ok()
});

pub(super) fn without_trailing_commas(text: &str) -> Cow<'_, str> {
    LAX.as_ref().map_or(text.into(), |lax| lax.replace_all(text, "$kept$end$word"))
}

/// The value that is all of `text`, in a form that the other functions here take.
pub(in crate::sql) fn checked(text: &str) -> Result<Cow<'_, str>> {
    whole(text).map(Cow::from).or_else(|error| {
        whole(&without_trailing_commas(text)).map(|value| value.to_owned().into()).map_err(|_| malformed(text, &error))
    })
}

pub(in crate::sql) fn is_valid(text: &str) -> Result<bool> {
    let standard = |lax: &Regex| {
        lax.replace_all(text, |found: &Captures| {
            found.name("kept").or(found.name("end")).map_or("Infinity", |kept| kept.as_str()).to_owned()
        })
    };
    match whole(text).map(drop).or_else(|_| whole(&LAX.as_ref().map_or(text.into(), standard)).map(drop)) {
        Err(error) if error.error_type == JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
            Err(Error::data(format!("the JSON {} is nested too deeply", quote(text))))
        }
        outcome => Ok(outcome.is_ok()),
    }
}

/// The items of an array. Other values have none.
pub(in crate::sql) fn items(value: &str) -> JiterResult<Vec<&str>> {
    let mut items = Vec::new();
    let mut parser = parser(value);
    let mut next = if parser.peek()? == Peek::Array { parser.known_array()? } else { None };
    while next.is_some() {
        items.push(take(&mut parser, value)?);
        next = parser.array_step()?;
    }
    Ok(items)
}

/// The keys and values of an object. Other values have none.
pub(in crate::sql) fn members(value: &str) -> JiterResult<Vec<(String, &str)>> {
    let mut members = Vec::new();
    let mut parser = parser(value);
    let mut next = if parser.peek()? == Peek::Object { parser.known_object()?.map(String::from) } else { None };
    while let Some(key) = next {
        members.push((key, take(&mut parser, value)?));
        next = parser.next_key()?.map(String::from);
    }
    Ok(members)
}

/// The items of an array, or the values of an object.
pub(super) fn children(value: &str) -> JiterResult<Vec<&str>> {
    Ok(items(value)?.into_iter().chain(members(value)?.into_iter().map(|(_, value)| value)).collect())
}

/// A string's content, and any other value as compact JSON.
#[inline]
pub(in crate::sql) fn unquoted(value: &str) -> JiterResult<Cow<'_, str>> {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if !content.contains('\\') => Ok(content.into()),
        Some(_) => Ok(parser(value).next_str()?.to_owned().into()),
        None => compact(value),
    }
}

/// Without spaces, and with each string and number in its one spelling.
pub(in crate::sql) fn compact(value: &str) -> JiterResult<Cow<'_, str>> {
    let is_compact = match value.as_bytes().first() {
        Some(b'[' | b'{') => false,
        Some(b'"') => !value.contains('\\'),
        _ => value != "-0" && !is_fraction(value),
    };
    if is_compact {
        return Ok(value.into());
    }
    let mut out = String::with_capacity(value.len());
    write_next(&mut parser(value), value, &mut out)?;
    Ok(out.into())
}

/// Whether a value that is no string, array or object is a number with a point or an exponent.
fn is_fraction(value: &str) -> bool {
    value.ends_with(|last: char| last.is_ascii_digit()) && value.contains(['.', 'e', 'E'])
}

fn write_next(parser: &mut Jiter, text: &str, out: &mut String) -> JiterResult<()> {
    match parser.peek()? {
        Peek::Array => {
            out.push('[');
            let mut next = parser.known_array()?;
            while next.is_some() {
                write_next(parser, text, out)?;
                next = parser.array_step()?;
                out.extend(next.map(|_| ','));
            }
            out.push(']');
        }
        Peek::Object => {
            out.push('{');
            let mut before = "";
            let mut next = parser.known_object()?;
            while let Some(key) = next {
                out.push_str(std::mem::replace(&mut before, ","));
                write_string(key, out);
                out.push(':');
                write_next(parser, text, out)?;
                next = parser.next_key()?;
            }
            out.push('}');
        }
        Peek::String => write_string(parser.known_str()?, out),
        _ => match take(parser, text)? {
            "-0" => out.push('0'),
            value => match value.parse::<f64>() {
                Ok(number) if is_fraction(value) && number.is_finite() => write_double(number, out),
                _ => out.push_str(value),
            },
        },
    }
    Ok(())
}

pub(super) fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\x08' => out.push_str(r"\b"),
            '\x0C' => out.push_str(r"\f"),
            '\n' => out.push_str(r"\n"),
            '\r' => out.push_str(r"\r"),
            '\t' => out.push_str(r"\t"),
            ..' ' => out.push_str(&format!(r"\u{:04X}", u32::from(character))),
            _ => out.push(character),
        }
    }
    out.push('"');
}

/// With the fewest digits that give the same double again, and always with a point or an exponent.
pub(super) fn write_double(number: f64, out: &mut String) {
    if number.is_infinite() {
        out.push_str(if number < 0.0 { "-Infinity" } else { "Infinity" });
    } else if number == 0.0 || (1e-6..1e21).contains(&number.abs()) {
        out.push_str(&number.to_string());
        out.push_str(if number.fract() == 0.0 { ".0" } else { "" });
    } else {
        out.push_str(&format!("{number:e}"));
    }
}
