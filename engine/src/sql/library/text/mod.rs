//! Functions of text. Lengths and positions count characters from 1.

mod concatenation;
mod encodings;
mod parts;
mod similarity;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Like};
pub(super) use parts::split;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

use super::writing::{Growth, count};
use super::{Call, Context, Library};
use crate::error::{Error, Result, quote};
use crate::sql::typed::Typed;
use crate::sql::types::TEXT;

pub(super) fn register(library: &mut Library) {
    concatenation::register(library);
    encodings::register(library);
    parts::register(library);
    similarity::register(library);
    register_searches(library);
    register_edits(library);
    library.kernel("length len char_length character_length(text) -> bigint", |call| {
        call.map(|text: &str| Ok(length(text)))
    });
    library.kernel("strlen octet_length(text) -> bigint", |call| call.map(|text: &str| Ok(text.len() as i64)));
    library.kernel("octet_length(blob) -> bigint", |call| call.map(|blob: &[u8]| Ok(blob.len() as i64)));
    library.sql("bit_length(text) -> bigint", "8 * strlen($1)");
    library.kernel("ascii(text) -> int", |call| call.map(|text| Ok(first_code_point(text).unwrap_or(0))));
    library.kernel("unicode ord(text) -> int", |call| call.map(|text| Ok(first_code_point(text).unwrap_or(-1))));
    library.kernel("chr(bigint) -> text", |call| call.write(chr));
    library.stock("uuid uuidv4 gen_random_uuid() -> text", "uuid");
    library.refuse("version()", "run `spanwise --version`");
}

fn register_searches(library: &mut Library) {
    library.stock("contains(text, text) -> boolean", "contains");
    library.stock("starts_with prefix(text, text) -> boolean", "starts_with");
    library.stock("ends_with suffix(text, text) -> boolean", "ends_with");
    library.stock("instr strpos position(text, text) -> bigint", "strpos");
    library.rewrite("like_escape(text, text, text) -> boolean", like_escape);
    library.sql("ilike_escape(text, text, text) -> boolean", "like_escape(lower($1), lower($2), $3)");
    library.sql("not_like_escape(text, text, text) -> boolean", "NOT like_escape($1, $2, $3)");
    library.sql("not_ilike_escape(text, text, text) -> boolean", "NOT ilike_escape($1, $2, $3)");
}

fn register_edits(library: &mut Library) {
    library.kernel("lower lcase(text) -> text", |call| change_case(call, str::make_ascii_lowercase, lower));
    library.kernel("upper ucase(text) -> text", |call| change_case(call, str::make_ascii_uppercase, upper));
    library.kernel("lpad(text, bigint, text) -> text", |call| pad(call, Side::Left));
    library.kernel("rpad(text, bigint, text) -> text", |call| pad(call, Side::Right));
    library.sql("lpad(text, bigint) -> text", "lpad($1, $2, ' ')");
    library.sql("rpad(text, bigint) -> text", "rpad($1, $2, ' ')");
    library.kernel("repeat(text, bigint) -> text", repeat);
    library.kernel("replace(text, text, text) -> text", replace);
    library.kernel("translate(text, text, text) -> text", |call| call.write(translate));
    library.kernel("reverse(text) -> text", |call| call.write(reverse));
    library.kernel("nfc_normalize(text) -> text", |call| call.map(|text: &str| Ok(text.nfc().collect::<String>())));
    library.kernel("strip_accents(text) -> text", |call| {
        call.map(|text: &str| Ok(text.nfd().filter(|c| !is_combining_mark(*c)).nfc().collect::<String>()))
    });
}

fn length(text: &str) -> i64 {
    (if text.is_ascii() { text.len() } else { text.chars().count() }) as i64
}

fn first_code_point(text: &str) -> Option<i32> {
    text.chars().next().map(|first| first as i32)
}

fn chr(code: i64, out: &mut String) -> Result<()> {
    let character = u32::try_from(code).ok().and_then(char::from_u32);
    out.push(character.ok_or_else(|| Error::data(format!("no character has the code {code}")))?);
    Ok(())
}

fn change_case(call: &Call, ascii: impl Fn(&mut str), other: fn(char) -> char) -> Result<ArrayRef> {
    call.write(|text: &str, out| {
        if text.is_ascii() {
            out.push_str(text);
            ascii(out);
        } else {
            out.extend(text.chars().map(other));
        }
        Ok(())
    })
}

/// One character for one, whatever its neighbours are.
fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

/// One character for one: where Unicode's full mapping gives several, its simple mapping holds.
fn upper(character: char) -> char {
    let shifted = |by| char::from_u32(u32::from(character) + by).unwrap_or(character);
    let mut full = character.to_uppercase();
    match character {
        _ if full.len() == 1 => full.next().unwrap_or(character),
        'ß' => 'ẞ',
        'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ' => shifted(8),
        'ᾳ' | 'ῃ' | 'ῳ' => shifted(9),
        _ => character,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

fn pad(call: &Call, side: Side) -> Result<ArrayRef> {
    let name = if side == Side::Left { "lpad" } else { "rpad" };
    let mut growth = Growth::of(name);
    call.write(|(text, width, padding): (&str, i64, &str), out| {
        let kept = parts::characters(text, 0, width);
        let missing = count(width.saturating_sub(length(kept)));
        if missing > 0 && padding.is_empty() {
            return Err(Error::data(format!("{name}() cannot pad {} with empty text", quote(text))));
        }
        growth.add(missing, char::MAX_LEN_UTF8)?;
        out.push_str(if side == Side::Right { kept } else { "" });
        out.extend(padding.chars().cycle().take(missing));
        out.push_str(if side == Side::Left { kept } else { "" });
        Ok(())
    })
}

fn repeat(call: &Call) -> Result<ArrayRef> {
    let mut growth = Growth::of("repeat");
    call.map(|(text, times): (&str, i64)| growth.add(count(times), text.len()).map(|()| text.repeat(count(times))))
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let mut growth = Growth::of("replace");
    call.write(|(text, old, new): (&str, &str, &str), out| {
        let mut copied = 0;
        if !old.is_empty() {
            for (at, _) in text.match_indices(old) {
                growth.add(1, new.len().saturating_sub(old.len()))?;
                out.extend([&text[copied..at], new]);
                copied = at + old.len();
            }
        }
        out.push_str(&text[copied..]);
        Ok(())
    })
}

fn translate((text, from, to): (&str, &str, &str), out: &mut String) -> Result<()> {
    out.extend(text.chars().filter_map(|character| match from.chars().position(|known| known == character) {
        Some(at) => to.chars().nth(at),
        None => Some(character),
    }));
    Ok(())
}

/// An accent stays with its letter.
fn reverse(text: &str, out: &mut String) -> Result<()> {
    if text.is_ascii() {
        out.extend(text.chars().rev());
    } else {
        out.extend(text.graphemes(true).rev());
    }
    Ok(())
}

fn like_escape(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let text = arguments.remove(0);
    let pattern = context.private("like_pattern", arguments, TEXT)?;
    let like = Like::new(false, Box::new(text.expr), Box::new(pattern.expr), None, false);
    Ok(Typed::new(Expr::Like(like), DataType::Boolean))
}
