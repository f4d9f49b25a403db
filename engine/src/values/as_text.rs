//! Typed values as text that keeps all their digits, for the types that Arrow prints otherwise or not at all.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{DateTime, SecondsFormat, TimeDelta};

use super::cast::{items_of, simplified};
use super::{Misfit, NanoTimes, Spelling, Type, cast_exactly};
use crate::error::Error;
use crate::time::{MINUTE, Zone};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// `None` for the types that a plain cast prints.
pub(super) fn as_text(array: &ArrayRef, spelling: &Spelling) -> Result<Option<ArrayRef>, Misfit> {
    let texts: StringViewArray = match array.data_type() {
        ty if matches!(ty, DataType::Timestamp(..)) || NanoTimes::is_carried_by(ty) => timestamps(array, spelling)?,
        DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
            let counts = cast(array, &DataType::Int64)?;
            let print = |count: i64| clock(i128::from(count) * nanos_in(*unit));
            counts.as_primitive::<Int64Type>().iter().map(|count| count.map(print)).collect()
        }
        DataType::Interval(_) => {
            let intervals = cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            intervals.as_primitive::<IntervalMonthDayNanoType>().iter().map(|value| value.map(interval)).collect()
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            bytes(&cast(array, &DataType::Binary)?)?
        }
        DataType::List(_) | DataType::Struct(_) | DataType::Map(..) => json(array, spelling)?,
        DataType::Union(..) => {
            let unions = ArrayFormatter::try_new(array, &FormatOptions::default())?;
            let print = |row| unions.value(row).try_to_string().map(Some);
            (0..array.len()).map(print).collect::<Result<_, ArrowError>>()?
        }
        _ => return Ok(None),
    };
    Ok(Some(Arc::new(texts)))
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Such as `09:30:00.5`. The hours may pass 24.
fn clock(nanos: i128) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let seconds = nanos.unsigned_abs() / NANOS_PER_SECOND;
    let fraction = format!(".{:09}", nanos.unsigned_abs() % NANOS_PER_SECOND);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// Such as `1 year 2 days 03:00:00`, which SQL can cast back.
fn interval(value: IntervalMonthDayNano) -> String {
    let counts = [(value.months / 12, "year"), (value.months % 12, "month"), (value.days, "day")];
    let name =
        |(count, unit): &(i32, &str)| format!("{count} {unit}{}", if matches!(count, 1 | -1) { "" } else { "s" });
    let mut parts: Vec<String> = counts.iter().filter(|(count, _)| *count != 0).map(name).collect();
    if value.nanoseconds != 0 || parts.is_empty() {
        parts.push(clock(value.nanoseconds.into()));
    }
    parts.join(" ")
}

fn timestamps(array: &ArrayRef, spelling: &Spelling) -> Result<StringViewArray, Misfit> {
    let fine = NanoTimes::of(array);
    let micros = fine.as_ref().map_or_else(|| array.clone(), |fine| Arc::new(fine.micros.clone()));
    let instants = cast_exactly(&micros, &Type::Timestamp, spelling)?;
    let print = |(row, instant): (usize, Option<i64>)| {
        let nanos = fine.as_ref().map_or(0, |fine| fine.nanos.value(row));
        let too_far = || Misfit { row, error: Error::data("a time is too far off to be written as text") };
        instant.map(|instant| timestamp(instant, nanos, &spelling.zone).ok_or_else(too_far)).transpose()
    };
    instants.as_primitive::<TimestampMicrosecondType>().iter().enumerate().map(print).collect()
}

pub(super) fn timestamp(instant: i64, nanos: u16, zone: &Zone) -> Option<String> {
    let time = DateTime::from_timestamp_micros(instant)?.checked_add_signed(TimeDelta::nanoseconds(nanos.into()))?;
    // ISO 8601 has no seconds in an offset, which local mean times need.
    let zone = if zone.offset_at(instant) % MINUTE == 0 { zone } else { &Zone::utc() };
    Some(time.with_timezone(zone.local(instant).offset()).to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

/// Bytes that are no UTF-8 are escaped as SQL's cast escapes them.
fn bytes(array: &ArrayRef) -> Result<StringViewArray, Misfit> {
    let values = array.as_binary::<i32>();
    let escaped = match values.iter().flatten().all(|value| str::from_utf8(value).is_ok()) {
        true => return Ok(cast(array, &DataType::Utf8View)?.as_string_view().clone()),
        false => crate::sql::to_text(array, &Zone::utc()).map_err(|error| Misfit { row: 0, error })?,
    };
    let pairs = values.iter().zip(escaped.as_string_view());
    Ok(pairs.map(|(value, escaped)| str::from_utf8(value?).ok().or(escaped)).collect())
}

/// Each value as JSON. Arrow's own writer would turn NaN into `null`, and refuses most maps.
fn json(array: &ArrayRef, spelling: &Spelling) -> Result<StringViewArray, Misfit> {
    let rows =
        |print: &dyn Fn(usize) -> String| (0..array.len()).map(|row| array.is_valid(row).then(|| print(row))).collect();
    let or_null = |texts: &StringViewArray, at| if texts.is_null(at) { "null" } else { texts.value(at) }.to_owned();
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    Ok(match array.data_type() {
        _ if let Some(simple) = simplified(array)? => json(&simple, spelling)?,
        DataType::Struct(fields) if !NanoTimes::is_carried_by(array.data_type()) => {
            let members = array.as_struct().columns().iter().map(|member| json(member, spelling));
            let members = members.collect::<Result<Vec<_>, _>>()?;
            let names: Vec<String> = fields.iter().map(|field| quoted(field.name())).collect();
            rows(&|row| {
                let pairs = names.iter().zip(&members).map(|(name, member)| format!("{name}:{}", or_null(member, row)));
                format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
            })
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let items = items_of(lists.offsets(), json(lists.values(), spelling))?;
            rows(&|row| format!("[{}]", joined(lists.offsets(), row, |at| or_null(&items, at))))
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            let keys = items_of(maps.offsets(), cast_exactly(maps.keys(), &Type::Text, spelling))?;
            let values = items_of(maps.offsets(), json(maps.values(), spelling))?;
            let entry = |at| format!("{}:{}", quoted(keys.as_string_view().value(at)), or_null(&values, at));
            rows(&|row| format!("{{{}}}", joined(maps.offsets(), row, entry)))
        }
        ty => {
            let is_bare = |text: &str| {
                *ty == DataType::Boolean || (ty.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()))
            };
            let print = |text: &str| if is_bare(text) { text.to_owned() } else { quoted(text) };
            cast_exactly(array, &Type::Text, spelling)?.as_string_view().iter().map(|text| text.map(print)).collect()
        }
    })
}

fn joined(offsets: &[i32], row: usize, item: impl Fn(usize) -> String) -> String {
    (offsets[row] as usize..offsets[row + 1] as usize).map(item).collect::<Vec<_>>().join(",")
}
