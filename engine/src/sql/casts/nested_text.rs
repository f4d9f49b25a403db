//! From text to lists, structs and maps, written as they print: `[a, 'b,c']`, `{'a': 1}`, `(1, 2)` and `{a=1}`.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::nested::{Members, assemble, by_field};
use super::{Caster, is_space};
use crate::error::Result;
use crate::sql::library::time::cursor::Cursor;
use crate::sql::types::TEXT;

pub(super) fn read(texts: &ArrayRef, to: &DataType, caster: Caster) -> Result<ArrayRef> {
    let members = |text: &str| match to {
        DataType::Struct(fields) if text.starts_with('(') => {
            split(text, '(', None, ')').filter(|members| members.len() <= fields.len())
        }
        DataType::Struct(fields) => by_field(split(text, '{', Some(':'), '}')?, fields),
        DataType::Map(..) => split(text, '{', Some('='), '}'),
        _ => split(text, '[', None, ']'),
    };
    let rows: Vec<_> = texts.as_string_view().iter().map(|text| members(text?.trim_matches(is_space))).collect();
    assemble(&rows, &TEXT, to, caster, |members, ty| caster.cast(members, ty))
}

fn split(text: &str, open: char, after_key: Option<char>, close: char) -> Option<Members> {
    let mut cursor = Cursor(text);
    let mut members = Members::new();
    cursor.expect(open)?;
    cursor.skip_spaces();
    while !cursor.eat(close) {
        if !members.is_empty() {
            cursor.expect(',')?;
        }
        let mut key = None;
        if let Some(mark) = after_key {
            key = member(&mut cursor, &[mark])?;
            cursor.expect(mark)?;
        }
        members.push((key, member(&mut cursor, &[',', close])?));
    }
    cursor.is_done().then_some(members)
}

/// Reads up to one of `ends` that is outside quotes and brackets. What is inside brackets keeps its quotes.
fn member(cursor: &mut Cursor, ends: &[char]) -> Option<Option<String>> {
    cursor.skip_spaces();
    let mut text = String::new();
    let mut closers = Vec::new();
    let mut quote = None;
    let mut is_escaped = false;
    for (at, c) in cursor.0.char_indices() {
        let is_nested = !closers.is_empty();
        let mut is_mark = true;
        match (quote, c) {
            _ if is_escaped => (is_escaped, is_mark) = (false, false),
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) if c == open => quote = None,
            (Some(_), _) => is_mark = false,
            (None, '\\') if cursor.0[at + 1..].starts_with(['"', '\'']) => is_escaped = true,
            (None, '"' | '\'') => quote = Some(c),
            (None, _) if !is_nested && ends.contains(&c) => {
                let written = cursor.0[..at].trim_end_matches(is_space);
                text.truncate(text.len() - (at - written.len()));
                cursor.0 = &cursor.0[at..];
                return Some((!written.eq_ignore_ascii_case("null")).then_some(text));
            }
            (None, _) => {
                is_mark = false;
                closers.pop_if(|closer| *closer == c);
                closers.extend("[{(".find(c).map(|kind| [']', '}', ')'][kind]));
            }
        }
        text.extend((is_nested || !is_mark).then_some(c));
    }
    None
}
