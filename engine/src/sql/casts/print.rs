//! Every value as the text that DuckDB casts it to.

use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, TimeUnit};
use chrono::Datelike;

use super::numbers::unit;
use super::{is_space, nested, no_cast};
use crate::error::{Error, Result};
use crate::sql::library::Argument;
use crate::sql::library::time::clock::Clock;
use crate::sql::library::time::interval::Interval;
use crate::sql::types::{self, JSON, TEXT};
use crate::time::{DAY, HOUR, MINUTE, SECOND, Zone, civil};

/// Writes the value of a row that is not NULL.
type Printer<'a> = Box<dyn Fn(&mut String, usize) -> fmt::Result + 'a>;

pub(crate) fn to_text(array: &ArrayRef, zone: &Zone) -> Result<ArrayRef> {
    if array.data_type().is_integer() || matches!(array.data_type(), &TEXT | &JSON | DataType::Null) {
        return Ok(cast(array, &TEXT)?);
    }
    let print = printer(array, zone)?;
    let mut texts = StringViewBuilder::with_capacity(array.len());
    let mut text = String::new();
    for row in 0..array.len() {
        if array.is_null(row) {
            texts.append_null();
            continue;
        }
        text.clear();
        print(&mut text, row).map_err(Error::internal)?;
        texts.try_append_value(&text)?;
    }
    Ok(Arc::new(texts.finish()))
}

fn printer<'a>(array: &'a ArrayRef, zone: &Zone) -> Result<Printer<'a>> {
    match *array.data_type() {
        DataType::Null => Ok(Box::new(|_, _| Ok(()))),
        DataType::Boolean => of(array, |out, value: bool| write!(out, "{value}")),
        DataType::Float32 => of(array, write_float),
        DataType::Float64 => of(array, write_double),
        DataType::Decimal128(precision, scale) => {
            of(array, move |out, digits| write_decimal(out, digits, precision, scale))
        }
        TEXT | JSON => of(array, |out, text: &str| out.write_str(text)),
        DataType::Binary => of(array, write_blob),
        DataType::Date32 => of(array, |out, days: i32| write_date(out, i64::from(days).saturating_mul(DAY))),
        types::TIME => of(array, |out, time: i64| write_time(out, time)),
        types::TIMESTAMP => of(array, write_timestamp),
        DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => {
            let clock = Clock::of(zone);
            of(array, move |out, instant| {
                write_timestamp(out, clock.wall(instant))?;
                write_offset(out, clock.offset(instant))
            })
        }
        types::INTERVAL => of(array, write_interval),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let item =
                if lists.value_type() == JSON { or_null(lists.values(), zone)? } else { member(lists.values(), zone)? };
            Ok(Box::new(move |out, row| write_all(out, "[", range(lists.offsets(), row), "]", &item)))
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            let key = member(maps.keys(), zone)?;
            let value = member(maps.values(), zone)?;
            let entry = move |out: &mut String, at| {
                key(out, at).and_then(|()| out.write_char('=')).and_then(|()| value(out, at))
            };
            Ok(Box::new(move |out, row| write_all(out, "{", range(maps.offsets(), row), "}", &entry)))
        }
        DataType::Struct(ref fields) => struct_printer(fields, array.as_struct().columns(), zone),
        ref other if other.is_integer() => {
            let texts = to_text(array, zone)?;
            Ok(Box::new(move |out, row| out.write_str(texts.as_string_view().value(row))))
        }
        ref other => Err(no_cast(other, &TEXT)),
    }
}

fn of<'a, A: Argument<'a> + 'a>(
    array: &'a ArrayRef,
    write: impl Fn(&mut String, A) -> fmt::Result + 'a,
) -> Result<Printer<'a>> {
    let values = A::open(array).ok_or_else(|| no_cast(array.data_type(), &TEXT))?;
    Ok(Box::new(move |out, row| write(out, A::get(&values, row))))
}

fn struct_printer<'a>(fields: &'a Fields, columns: &'a [ArrayRef], zone: &Zone) -> Result<Printer<'a>> {
    let members = columns.iter().map(|column| member(column, zone)).collect::<Result<Vec<_>>>()?;
    if nested::is_unnamed(fields) {
        let close = if members.len() == 1 { ",)" } else { ")" };
        return Ok(Box::new(move |out, row| {
            write_all(out, "(", 0..members.len(), close, |out, at| members[at](out, row))
        }));
    }
    Ok(Box::new(move |out, row| {
        write_all(out, "{", 0..members.len(), "}", |out, at| {
            write_quoted(out, fields[at].name());
            out.push_str(": ");
            members[at](out, row)
        })
    }))
}

fn range(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn write_all(
    out: &mut String,
    open: &str,
    items: Range<usize>,
    close: &str,
    write: impl Fn(&mut String, usize) -> fmt::Result,
) -> fmt::Result {
    out.push_str(open);
    for at in items.clone() {
        out.push_str(if at == items.start { "" } else { ", " });
        write(out, at)?;
    }
    out.write_str(close)
}

fn or_null<'a>(array: &'a ArrayRef, zone: &Zone) -> Result<Printer<'a>> {
    let print = printer(array, zone)?;
    let nulls = array.logical_nulls();
    Ok(Box::new(move |out, row| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
        true => out.write_str("NULL"),
        false => print(out, row),
    }))
}

/// Inside a nested value, text is quoted where it could be misread.
fn member<'a>(array: &'a ArrayRef, zone: &Zone) -> Result<Printer<'a>> {
    let print = or_null(array, zone)?;
    if array.data_type().is_nested() || array.data_type().is_null() {
        return Ok(print);
    }
    Ok(Box::new(move |out, row| {
        let start = out.len();
        print(out, row)?;
        let text = &out[start..];
        let is_padded = text.is_empty() || text.starts_with(is_space) || text.ends_with(is_space);
        let has_marks = text.contains(['"', '\'', '(', ')', ',', ':', '=', '[', ']', '{', '}', '\\']);
        if array.is_valid(row) && (is_padded || has_marks || text.eq_ignore_ascii_case("null")) {
            let text = out.split_off(start);
            write_quoted(out, &text);
        }
        Ok(())
    }))
}

fn write_quoted(out: &mut String, text: &str) {
    out.push('\'');
    for c in text.chars() {
        out.extend(matches!(c, '\'' | '\\').then_some('\\').into_iter().chain([c]));
    }
    out.push('\'');
}

pub(super) fn write_double(out: &mut String, value: f64) -> fmt::Result {
    if value.is_nan() {
        return out.write_str(if value.is_sign_negative() { "-nan" } else { "nan" });
    }
    // Rust's shortest form turns to an exponent at the same sizes, and differs only in how it spells that.
    let start = out.len();
    write!(out, "{value:?}")?;
    let end = out[start..].find('e').map_or(out.len(), |mark| start + mark);
    if end - start > 16
        && let Some(digit) = even_last_digit(value)
        && !out.ends_with(".0")
    {
        out.replace_range(end - 1..end, digit.encode_utf8(&mut [0; 4]));
    }
    if end == out.len() {
        return Ok(());
    }
    let exponent: i32 = out.split_off(end + 1).parse().map_err(|_| fmt::Error)?;
    write!(out, "{exponent:+03}")
}

/// Where two shortest forms are equally near, Rust takes the higher, and DuckDB the one that ends in an even digit.
fn even_last_digit(value: f64) -> Option<char> {
    // A tie is a number of at most 18 digits, which has at most 25 binary places.
    if (value * f64::from(1 << 25)).fract() != 0.0 {
        return None;
    }
    let rounded = format!("{value:.*e}", shortest_digits(value) - 1);
    rounded.split('e').next()?.chars().last().filter(|_| rounded.parse() == Ok(value))
}

fn shortest_digits(value: impl fmt::LowerExp) -> usize {
    format!("{value:e}").bytes().take_while(|byte| *byte != b'e').filter(u8::is_ascii_digit).count()
}

/// DuckDB writes a float with a double's digits where its own shortest are a tie, or where the number midway to the
/// next float would be the shortest.
fn write_float(out: &mut String, value: f32) -> fmt::Result {
    let exact = f64::from(value);
    let digits = shortest_digits(value);
    let rounded = format!("{value:e}").parse().unwrap_or(exact);
    let midpoints = [value.next_down(), value.next_up()].map(|next| exact.midpoint(next.into()));
    let is_midway = midpoints.iter().any(|at| *at == rounded || (at.is_finite() && shortest_digits(*at) < digits));
    let is_tie = shortest_digits(exact) == digits + 1 && format!("{exact:e}").contains("5e");
    write_double(out, if is_midway || is_tie || !value.is_finite() { exact } else { rounded })
}

fn write_decimal(out: &mut String, digits: i128, precision: u8, scale: i8) -> fmt::Result {
    let unit = unit(scale).unsigned_abs();
    out.push_str(if digits < 0 { "-" } else { "" });
    if i16::from(precision) > scale.into() {
        write!(out, "{}", digits.unsigned_abs() / unit)?;
    }
    if scale > 0 { write!(out, ".{:01$}", digits.unsigned_abs() % unit, scale as usize) } else { Ok(()) }
}

fn write_blob(out: &mut String, blob: &[u8]) -> fmt::Result {
    blob.iter().try_for_each(|&byte| match byte {
        b' '..=b'~' if !b"\\'\"".contains(&byte) => out.write_char(byte.into()),
        _ => write!(out, "\\x{byte:02X}"),
    })
}

fn write_date(out: &mut String, wall: i64) -> fmt::Result {
    let date = civil(wall);
    let (is_ours, year) = date.year_ce();
    write!(out, "{year:04}-{:02}-{:02}{}", date.month(), date.day(), if is_ours { "" } else { " (BC)" })
}

/// The hours may pass 24.
fn write_time(out: &mut String, micros: i64) -> fmt::Result {
    write!(out, "{:02}:{:02}:{:02}", micros / HOUR, micros / MINUTE % 60, micros / SECOND % 60)?;
    if micros % SECOND != 0 {
        write!(out, ".{:06}", micros % SECOND)?;
        out.truncate(out.trim_end_matches('0').len());
    }
    Ok(())
}

fn write_timestamp(out: &mut String, wall: i64) -> fmt::Result {
    write_date(out, wall)?;
    out.push(' ');
    write_time(out, wall.rem_euclid(DAY))
}

/// Such as `+00`, `-03:30` or `-04:56:02`.
pub(in crate::sql) fn write_offset(out: &mut String, offset: i64) -> fmt::Result {
    out.push(if offset < 0 { '-' } else { '+' });
    write_time(out, offset.abs())?;
    let unneeded = [MINUTE, HOUR].iter().filter(|unit| offset % *unit == 0).count();
    out.truncate(out.len() - ":00".len() * unneeded);
    Ok(())
}

fn write_interval(out: &mut String, interval: Interval) -> fmt::Result {
    let start = out.len();
    for (count, unit) in [(interval.months / 12, "year"), (interval.months % 12, "month"), (interval.days, "day")] {
        if count != 0 {
            write!(out, "{count} {unit}{} ", if count.unsigned_abs() == 1 { "" } else { "s" })?;
        }
    }
    if interval.micros == 0 && out.len() > start {
        out.pop();
        return Ok(());
    }
    out.push_str(if interval.micros < 0 { "-" } else { "" });
    write_time(out, interval.micros.abs())
}
