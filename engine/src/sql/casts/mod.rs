//! `CAST` and `TRY_CAST`, with DuckDB's results.
//!
//! A conversion gives NULL for each value that it cannot convert, and `CAST` then names the first of those. A value
//! that DuckDB would convert and we cannot, such as the date `infinity`, is an error under `TRY_CAST` too.

mod json;
mod nested;
mod nested_text;
mod numbers;
mod print;
mod read_interval;
mod read_numbers;
mod read_times;

use arrow::array::{Array, ArrayRef, new_empty_array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::cast as arrow_cast;
pub(super) use nested::is_unnamed;
pub(crate) use print::to_text;
pub(super) use print::write_offset;
pub(super) use read_times::{special_time, zone_in_text};

use super::library::time::clock::Clock;
use super::library::{Argument, Context, Library, Output};
use super::maps::{Chain, Map, mapped};
use super::typed::Typed;
use super::types::{self, BLOB, JSON, TEXT};
use crate::error::{Error, Result, quote};
use crate::time::{DAY, Zone};

/// What becomes of a value that the type cannot hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OnFailure {
    Error,
    Null,
}

pub(super) fn register(library: &mut Library) {
    library.private("cast", |call| cast_array(&call.array(0)?, call.output, OnFailure::Error, call.zone));
    library.private("try_cast", |call| cast_array(&call.array(0)?, call.output, OnFailure::Null, call.zone));
}

pub(super) fn cast(value: Typed, to: &DataType, on_failure: OnFailure, context: &Context) -> Result<Typed> {
    if value.ty == *to {
        return Ok(Typed::new(value.expr, value.ty));
    }
    if value.ty == DataType::Null && value.constant().is_some() {
        return Typed::null(to);
    }
    if is_widening(&value.ty, to) {
        let is_constant = value.constant().is_some();
        let widened = Typed::new(arrow_cast(value.expr, to.clone()), to.clone());
        return Ok(if is_constant { context.fold(widened) } else { widened });
    }
    if let Some(maps) = time_maps(&value.ty, to, context.zone) {
        return Ok(mapped(value, maps, to, context));
    }
    if *to == JSON && value.ty != TEXT {
        return context.call("to_json", vec![value]);
    }
    // Types that have no cast are refused before any row is read.
    cast_array(&new_empty_array(&value.ty), to, on_failure, context.zone)?;
    context.private(if on_failure == OnFailure::Error { "cast" } else { "try_cast" }, vec![value], to.clone())
}

/// The casts that cannot fail, and that Arrow does as DuckDB does. The optimiser sees through these.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    let is_wider_integer =
        from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() < to.primitive_width();
    let is_to_double = *to == DataType::Float64 && (from.is_integer() || from.is_floating());
    *from == DataType::Null || is_wider_integer || is_to_double
}

/// The way between dates, wall times and instants.
fn time_maps(from: &DataType, to: &DataType, zone: &Zone) -> Option<Vec<Map>> {
    use DataType::{Date32, Timestamp};
    if is_foreign(from, zone) || is_foreign(to, zone) {
        return None;
    }
    Some(match (from, to) {
        (Date32, Timestamp(_, None)) => Vec::new(),
        (Date32, Timestamp(_, Some(_))) => vec![Map::Floor(DAY), Map::ToInstant(zone.clone())],
        (Timestamp(_, None), Date32) => vec![Map::Floor(DAY)],
        (Timestamp(_, None), Timestamp(_, Some(_))) => vec![Map::ToInstant(zone.clone())],
        (Timestamp(_, Some(_)), Date32) => vec![Map::ToWall(zone.clone()), Map::Floor(DAY)],
        (Timestamp(_, Some(_)), Timestamp(_, None)) => vec![Map::ToWall(zone.clone())],
        _ => return None,
    })
}

/// Whether only Arrow has the type. Functions of DataFusion's take and give such.
fn is_foreign(ty: &DataType, zone: &Zone) -> bool {
    !matches!(ty, &JSON | DataType::List(_) | DataType::Struct(_) | DataType::Map(..))
        && types::canonical(ty, zone) != *ty
}

/// Casts values that are at hand, as inside a kernel.
pub(super) fn cast_array(array: &ArrayRef, to: &DataType, on_failure: OnFailure, zone: &Zone) -> Result<ArrayRef> {
    Caster { on_failure, zone }.cast(array, to)
}

#[derive(Clone, Copy)]
struct Caster<'a> {
    on_failure: OnFailure,
    zone: &'a Zone,
}

impl Caster<'_> {
    fn cast(self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        match array.data_type() {
            from if from == to => Ok(array.clone()),
            DataType::Null => Ok(new_null_array(to, array.len())),
            &JSON if *to != TEXT => json::read(array, to, self),
            _ => self.checked(array, self.convert(array, to)?),
        }
    }

    fn convert(self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let from = array.data_type();
        let options = CastOptions { safe: self.on_failure == OnFailure::Null, ..CastOptions::default() };
        if is_foreign(from, self.zone) {
            return self.cast(&cast_with_options(array, &types::canonical(from, self.zone), &options)?, to);
        }
        if is_foreign(to, self.zone) {
            return Ok(cast_with_options(&self.cast(array, &types::canonical(to, self.zone))?, to, &options)?);
        }
        if let Some(maps) = time_maps(from, to, self.zone) {
            return Chain::new(&maps).apply(array, to);
        }
        let is_number = |ty: &DataType| ty.is_numeric() || *ty == DataType::Boolean;
        match (from, to) {
            (_, &TEXT) => to_text(array, self.zone),
            (&TEXT, _) => self.read(array, to),
            (_, &JSON) if is_number(from) && !from.is_floating() && !from.is_decimal() => {
                Ok(arrow::compute::cast(array, to)?)
            }
            _ if is_number(from) && is_number(to) => numbers::convert(array, to),
            (DataType::Timestamp(..), DataType::Time64(_)) => {
                let clock = Clock::for_type(from, self.zone);
                each(array, to, |at: i64| Ok(Some(clock.wall(at).rem_euclid(DAY))))
            }
            _ => nested::convert(array, to, self),
        }
    }

    fn read(self, texts: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        match to {
            _ if to.is_numeric() || *to == DataType::Boolean => read_numbers::read(texts, to),
            DataType::Interval(_) => each(texts, to, read_interval::read),
            _ if to.is_temporal() => read_times::read(texts, to, self.zone),
            &BLOB => each(texts, to, |text| Ok(read_blob(text))),
            &JSON => json::validate(texts),
            _ => nested_text::read(texts, to, self),
        }
    }

    /// Under `CAST`, fails for the first value that has become NULL.
    fn checked(self, given: &ArrayRef, result: ArrayRef) -> Result<ArrayRef> {
        if self.on_failure == OnFailure::Null || result.logical_null_count() == given.logical_null_count() {
            return Ok(result);
        }
        let Some(row) = (0..given.len()).find(|row| given.is_valid(*row) && result.is_null(*row)) else {
            return Ok(result);
        };
        let text = ScalarValue::try_from_array(&to_text(&given.slice(row, 1), self.zone)?, 0)?.to_string();
        let to = types::name(result.data_type());
        let message = match given.data_type().is_numeric() {
            true => format!("{text} does not fit the type {to}"),
            false => format!("cannot cast {} to {to}", quote(&text)),
        };
        Err(Error::data(message).hint("TRY_CAST gives NULL for such values"))
    }
}

fn no_cast(from: &DataType, to: &DataType) -> Error {
    let hint = match (from, to) {
        (_, &JSON) => "use to_json()",
        _ if from.is_temporal() && to.is_numeric() => "use epoch(), date_part() or date_diff()",
        (_, DataType::Interval(_)) if from.is_numeric() => "use to_days(), to_seconds() or INTERVAL (n) DAY",
        _ if from.is_numeric() && to.is_temporal() => "use to_timestamp(), epoch_ms(), make_date() or strptime()",
        _ => "cast it to text first, if its text is what you mean",
    };
    Error::data(format!("there is no cast from {} to {}", types::name(from), types::name(to))).hint(hint)
}

/// Converts each value that is not NULL.
fn each<'a, A: Argument<'a>, R: Output>(
    array: &'a ArrayRef,
    to: &DataType,
    mut convert: impl FnMut(A) -> Result<Option<R>>,
) -> Result<ArrayRef> {
    let values = A::open(array).ok_or_else(|| no_cast(array.data_type(), to))?;
    let nulls = array.logical_nulls();
    let mut results = Vec::with_capacity(array.len());
    for row in 0..array.len() {
        let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        results.push(if is_null { None } else { convert(A::get(&values, row))? });
    }
    R::array(results, to)
}

/// ASCII, in which `\x41` is one byte.
fn read_blob(text: &str) -> Option<Box<[u8]>> {
    let mut blob = Vec::with_capacity(text.len());
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        blob.push(match byte {
            b'\\' => {
                bytes.next().filter(|x| *x == b'x')?;
                let mut digit = || char::from(bytes.next()?).to_digit(16);
                (digit()? * 16 + digit()?) as u8
            }
            128.. => return None,
            _ => byte,
        });
    }
    Some(blob.into())
}

/// C's white space, which has the vertical tab that Rust's lacks.
pub(super) fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}
