//! Parts of a text: by position, between separators, and without its margins.

use std::ops::Range;

use super::length;
use crate::error::Result;
use crate::sql::library::Library;
use crate::sql::library::writing::count;

pub(super) fn register(library: &mut Library) {
    library.kernel("substring substr(text, bigint) -> text", |call| {
        call.map(|(text, position)| Ok(characters(text, offset(text, position), i64::MAX)))
    });
    library.kernel("substring substr(text, bigint, bigint) -> text", |call| call.map(substring));
    library.kernel("left(text, bigint) -> text", |call| call.map(left));
    library.kernel("right(text, bigint) -> text", |call| call.map(right));
    library.kernel("overlay(text, text, bigint, bigint) -> text", |call| call.write(overlay));
    library.sql("overlay(text, text, bigint) -> text", "overlay($1, $2, $3, -1)");

    library.kernel("trim(text) -> text", |call| call.map(|text: &str| Ok(text.trim_matches(is_space))));
    library.kernel("ltrim(text) -> text", |call| call.map(|text: &str| Ok(text.trim_start_matches(is_space))));
    library.kernel("rtrim(text) -> text", |call| call.map(|text: &str| Ok(text.trim_end_matches(is_space))));
    library.kernel("trim(text, text) -> text", |call| {
        call.map(|(text, margin): (&str, &str)| Ok(text.trim_matches(|c| margin.contains(c))))
    });
    library.kernel("ltrim(text, text) -> text", |call| {
        call.map(|(text, margin): (&str, &str)| Ok(text.trim_start_matches(|c| margin.contains(c))))
    });
    library.kernel("rtrim(text, text) -> text", |call| {
        call.map(|(text, margin): (&str, &str)| Ok(text.trim_end_matches(|c| margin.contains(c))))
    });

    library.kernel("split_part(text, text, bigint) -> text", |call| call.map(split_part));
    library.kernel("string_split str_split string_to_array split(text, text) -> text[]", |call| {
        call.map(|(text, separator): (&str, Option<&str>)| {
            Ok(separator.map_or_else(|| vec![text], |separator| split_at_text(text, separator).collect()))
        })
    });
    library.stock("string_to_array(text, text, text) -> text[]", "string_to_array");
}

/// The characters between two offsets from 0, which may lie outside the text.
#[inline]
pub(super) fn characters(text: &str, from: i64, to: i64) -> &str {
    let rest = &text[bytes_of_first(text, count(from))..];
    &rest[..bytes_of_first(rest, count(to).saturating_sub(count(from)))]
}

#[inline]
fn bytes_of_first(text: &str, characters: usize) -> usize {
    if characters >= text.len() {
        text.len()
    } else if text.as_bytes()[..characters].is_ascii() {
        characters
    } else {
        text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at)
    }
}

/// A negative position counts from the end, and 0 lies before the first character.
#[inline]
fn offset(text: &str, position: i64) -> i64 {
    if position < 0 { length(text) + position } else { position - 1 }
}

/// A negative count takes the characters before the position.
#[inline]
fn substring((text, position, count): (&str, i64, i64)) -> Result<&str> {
    let start = offset(text, position);
    let end = start.saturating_add(count);
    Ok(characters(text, start.min(end), start.max(end)))
}

fn left((text, count): (&str, i64)) -> Result<&str> {
    Ok(characters(text, 0, if count < 0 { length(text) + count } else { count }))
}

fn right((text, count): (&str, i64)) -> Result<&str> {
    Ok(characters(text, if count < 0 { count.saturating_neg() } else { length(text) - count }, i64::MAX))
}

/// A negative count replaces as many characters as the new text has.
fn overlay((text, new, position, count): (&str, &str, i64, i64), out: &mut String) -> Result<()> {
    let start = position.saturating_sub(1);
    let end = start.saturating_add(if count < 0 { length(new) } else { count });
    out.extend([characters(text, 0, start), new, characters(text, end, i64::MAX)]);
    Ok(())
}

/// Unicode's spaces, without tabs and line ends.
fn is_space(character: char) -> bool {
    character.is_whitespace() && !character.is_control() && !matches!(character, '\u{2028}' | '\u{2029}')
}

fn split_part<'a>((text, separator, position): (&'a str, &'a str, i64)) -> Result<&'a str> {
    let parts = || split_at_text(text, separator);
    let index = if position < 0 { parts().count() as i64 + position } else { position - 1 };
    Ok(usize::try_from(index).ok().and_then(|index| parts().nth(index)).unwrap_or_default())
}

fn split_at_text<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    split(text, separator, move |from| {
        let rest = &text[from..];
        // A search for one character needs no set-up.
        let found = if let &[byte] = separator.as_bytes() { rest.find(char::from(byte)) } else { rest.find(separator) };
        found.map(|at| from + at..from + at + separator.len())
    })
}

/// The parts between separators. `find` gives the first one from a byte on; an empty one there splits off a character.
pub(in crate::sql::library) fn split<'a>(
    text: &'a str,
    separator: &str,
    find: impl Fn(usize) -> Option<Range<usize>>,
) -> impl Iterator<Item = &'a str> {
    let mut next = Some(0).filter(|_| !(text.is_empty() && separator.is_empty()));
    std::iter::from_fn(move || {
        let start = next.take()?;
        let rest = &text[start..];
        let Some(found) = find(start) else { return Some(rest) };
        if found.end > start {
            next = Some(found.end);
            return Some(&text[start..found.start]);
        }
        let first = characters(rest, 0, 1);
        next = (first.len() < rest.len()).then_some(start + first.len());
        Some(first)
    })
}
