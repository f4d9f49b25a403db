//! From text to JSON, and from JSON to other types. JSON's `null` becomes NULL.

use std::borrow::Cow;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::nested::{Members, assemble, by_field};
use super::print::write_double;
use super::{Caster, OnFailure, each};
use crate::error::{Error, Result};
use crate::sql::library::json::document::{self, checked, compact, is_valid, unquoted};
use crate::sql::types::{BLOB, JSON, TEXT};

pub(super) fn validate(texts: &ArrayRef) -> Result<ArrayRef> {
    each(texts, &JSON, |text: &str| Ok(is_valid(text)?.then_some(text)))
}

/// To text, this gives what a member of a list or struct becomes: a string loses its quotes.
pub(super) fn read(documents: &ArrayRef, to: &DataType, caster: Caster) -> Result<ArrayRef> {
    let values = each(documents, &JSON, |text: &str| Ok(Some(checked(text)?).filter(|value| value != "null")))?;
    let result = match to {
        &JSON => each(&values, to, |value| compact(value).map(Some).map_err(Error::internal))?,
        _ if to.is_nested() => {
            let rows: Vec<_> = values.as_string::<i64>().iter().map(|value| members(value?, to, caster)).collect();
            assemble(&rows, &JSON, to, caster, |members, ty| read(members, ty, caster))?
        }
        _ => caster.cast(&each(&values, &TEXT, |value| Ok(scalar(value, to)))?, to)?,
    };
    caster.checked(&values, result)
}

fn members(value: &str, to: &DataType, caster: Caster) -> Option<Members> {
    if let DataType::List(_) = to {
        let items = document::items(value).ok().filter(|_| value.starts_with('['))?;
        return Some(items.into_iter().map(|item| (None, Some(item.into()))).collect());
    }
    let members = document::members(value).ok()?;
    let mut members: Members = members.into_iter().map(|(key, value)| (Some(key), Some(value.into()))).collect();
    let DataType::Struct(fields) = to else { return value.starts_with('{').then_some(members) };
    // CAST needs exactly the struct's keys, and TRY_CAST takes those that it finds.
    let is_lenient = caster.on_failure == OnFailure::Null;
    members.retain(|(key, _)| !is_lenient || key.as_ref().is_some_and(|key| fields.find(key).is_some()));
    by_field(members, fields).filter(|members| is_lenient || members.iter().all(|(key, _)| key.is_some()))
}

/// Text that casts to what the value does.
fn scalar<'a>(value: &'a str, to: &DataType) -> Option<Cow<'a, str>> {
    let text = unquoted(value).ok()?;
    if value.starts_with('"') {
        let digits = text.trim().trim_start_matches('-');
        let is_padded = digits.starts_with('+')
            || (digits.starts_with('0') && digits[1..].starts_with(|c: char| c.is_ascii_digit()));
        let is_loose = match to {
            DataType::Boolean => matches!(&*text, "1" | "0" | "y" | "n" | "Y" | "N"),
            _ if to.is_integer() => is_padded || text.contains(['.', 'e', 'E', '_']),
            _ => to.is_floating() && (is_padded || text.contains('_')),
        };
        return (!is_loose).then_some(text);
    }
    let number = value.parse::<f64>().ok();
    let double = number.filter(|_| value.parse::<i128>().is_err());
    match (to, double) {
        (&TEXT | &BLOB, Some(double)) => {
            let mut text = String::new();
            write_double(&mut text, double).ok().map(|()| text.into())
        }
        (&TEXT | &BLOB, None) => Some(text),
        (DataType::Boolean, _) => Some(number.map_or(text, |number| (number != 0.0).to_string().into())),
        _ if !to.is_numeric() => None,
        (_, Some(double)) if to.is_integer() => Some(double.round_ties_even().to_string().into()),
        _ => Some(value.parse::<bool>().map_or(value, |truth| if truth { "1" } else { "0" }).into()),
    }
}
