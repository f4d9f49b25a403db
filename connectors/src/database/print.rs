//! Prints values for a server, and refuses those that it would round.

use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use chrono::{DateTime, Datelike};
use spanwise_engine::time::{DAY, SECOND};
use spanwise_engine::values::Type;
use spanwise_engine::{Error, Result, quote};

use super::export::Sent;
use super::{Column, Printed};
use crate::formats::json_texts;

/// What a column keeps of a printed value, where that may be less than all of it.
#[derive(Clone, Copy)]
pub(super) enum Loss {
    None,
    /// So many digits after the point, of a number or of the seconds.
    Digits(usize),
    TimeOfDay,
    Float {
        single: bool,
    },
}

impl Loss {
    pub fn of(ty: &Type, column: &Column) -> Self {
        let sizes = column
            .declared
            .split(['(', ')'])
            .nth(1)
            .unwrap_or_default()
            .split(',')
            .filter_map(|size| size.trim().parse::<usize>().ok());
        let (sizes, is_decimal): (Vec<_>, _) =
            (sizes.collect(), ["decimal(", "numeric("].iter().any(|name| column.declared.starts_with(name)));
        let kept = match column.printed.as_ref().map(|(_, printed)| printed) {
            Some(Printed::Plain(Type::Date)) => Self::TimeOfDay,
            // Unless it says otherwise, a time has no fraction in MySQL and microseconds in PostgreSQL.
            Some(Printed::Plain(Type::Timestamp) | Printed::WallClock) => {
                Self::Digits(sizes.first().copied().unwrap_or(if column.declared.ends_with("zone") { 6 } else { 0 }))
            }
            Some(Printed::Real { .. }) if sizes.len() == 2 => Self::Digits(sizes[1]),
            Some(Printed::Real { single }) => Self::Float { single: *single },
            _ if is_decimal => Self::Digits(sizes.get(1).copied().unwrap_or(0)),
            Some(Printed::Plain(_)) => Self::Digits(0),
            _ if column.declared == "money" => Self::Digits(2),
            _ => Self::None,
        };
        match (ty, kept) {
            (
                Type::Boolean | Type::Date | Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt,
                Self::Digits(_) | Self::TimeOfDay,
            )
            | (Type::Timestamp, Self::Digits(6..))
            | (Type::Float, Self::Float { .. })
            | (Type::Double, Self::Float { single: false }) => Self::None,
            (Type::Decimal(_, scale), Self::Digits(digits)) if *scale as usize <= digits => Self::None,
            _ => kept,
        }
    }

    fn spares(self, printed: &[u8]) -> bool {
        let printed = std::str::from_utf8(printed).unwrap_or_default();
        let plain = if printed.contains('.') { printed.trim_end_matches('0').trim_end_matches('.') } else { printed };
        match self {
            Self::None => true,
            Self::Digits(digits) => plain
                .split_once('.')
                .is_none_or(|(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).count() <= digits),
            Self::TimeOfDay => plain.len() <= 10 || plain.ends_with(" 00:00:00"),
            Self::Float { single: true } => plain.parse::<f32>().is_ok_and(|kept| kept.to_string() == plain),
            Self::Float { single: false } => plain.parse::<f64>().is_ok_and(|kept| kept.to_string() == plain),
        }
    }
}

/// Appends at least `width` digits.
fn digits(out: &mut Vec<u8>, mut value: u64, width: usize) {
    let (mut buffer, mut at) = ([b'0'; 20], 20);
    while value > 0 {
        at -= 1;
        (buffer[at], value) = (b'0' + (value % 10) as u8, value / 10);
    }
    out.extend_from_slice(&buffer[at.min(20 - width)..]);
}

fn time(out: &mut Vec<u8>, micros: i64, is_date: bool) {
    let date = DateTime::from_timestamp_micros(micros).unwrap_or(DateTime::<chrono::Utc>::MAX_UTC).date_naive();
    let (seconds, fraction) = ((micros.rem_euclid(DAY) / SECOND) as u64, micros.rem_euclid(SECOND) as u64);
    out.extend((date.year() < 0).then_some(b'-'));
    digits(out, date.year().unsigned_abs().into(), 4);
    let parts = [
        (b'-', date.month().into(), 2),
        (b'-', date.day().into(), 2),
        (b' ', seconds / 3600, 2),
        (b':', seconds / 60 % 60, 2),
        (b':', seconds % 60, 2),
        (b'.', fraction, 6),
    ];
    for (mark, value, width) in parts.into_iter().take(if is_date { 2 } else { 5 + usize::from(fraction > 0) }) {
        out.push(mark);
        digits(out, value, width);
    }
}

pub(super) fn print_time(micros: i64, ty: &Type) -> String {
    let mut out = Vec::new();
    time(&mut out, micros, *ty == Type::Date);
    String::from_utf8_lossy(&out).into()
}

type Print = Box<dyn Fn(usize, &mut Vec<u8>)>;

/// Binary values are printed in hex, and nested ones as JSON.
fn printer(array: &ArrayRef, ty: &Type) -> Result<Print> {
    Ok(match ty {
        Type::Boolean | Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt => {
            let values = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone();
            Box::new(move |row, out| {
                out.extend((values[row] < 0).then_some(b'-'));
                digits(out, values[row].unsigned_abs(), 1);
            })
        }
        Type::Decimal(..=18, scale) => {
            let (values, scale) = (array.as_primitive::<Decimal128Type>().values().clone(), *scale as usize);
            Box::new(move |row, out| {
                out.extend((values[row] < 0).then_some(b'-'));
                digits(out, values[row].unsigned_abs() as u64, scale + 1);
                if scale > 0 {
                    out.insert(out.len() - scale, b'.');
                }
            })
        }
        Type::Float => {
            let values = array.as_primitive::<Float32Type>().values().clone();
            Box::new(move |row, out| drop(write!(out, "{}", values[row])))
        }
        Type::Double => {
            let values = array.as_primitive::<Float64Type>().values().clone();
            Box::new(move |row, out| drop(write!(out, "{}", values[row])))
        }
        Type::Date => {
            let values = array.as_primitive::<Date32Type>().values().clone();
            Box::new(move |row, out| time(out, i64::from(values[row]).saturating_mul(DAY), true))
        }
        Type::Timestamp => {
            let values = array.as_primitive::<TimestampMicrosecondType>().values().clone();
            Box::new(move |row, out| time(out, values[row], false))
        }
        Type::Binary => {
            let values = array.as_binary::<i32>().clone();
            Box::new(move |row, out| values.value(row).iter().for_each(|byte| drop(write!(out, "{byte:02x}"))))
        }
        _ => {
            let texts =
                if array.data_type().is_nested() { json_texts(array)? } else { cast(array, &DataType::Utf8View)? };
            let texts = texts.as_string_view().clone();
            Box::new(move |row, out| out.extend_from_slice(texts.value(row).as_bytes()))
        }
    })
}

/// How rows are laid out.
pub(super) struct Layout {
    /// Around each row, between its values, and in place of NULL.
    pub marks: [&'static [u8]; 4],
    /// What comes before and after a value of a column.
    pub around: fn(&Sent) -> [&'static [u8]; 2],
    /// Whether a quote is escaped, as well as backslashes, tabs and line ends.
    pub escapes_quotes: bool,
}

impl Layout {
    /// What `COPY` and `LOAD DATA` read.
    pub fn tabs(around: fn(&Sent) -> [&'static [u8]; 2]) -> Self {
        Self { marks: [b"", b"\n", b"\t", b"\\N"], around, escapes_quotes: false }
    }

    /// Appends each row to `out`, and calls `row_done` after it.
    pub fn print(
        &self,
        batch: &RecordBatch,
        columns: &[Sent],
        out: &mut Vec<u8>,
        mut row_done: impl FnMut(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let prepare = |sent: &Sent| {
            let array = batch.column(sent.place);
            let is_text = matches!(sent.ty, Type::Text) || array.data_type().is_nested();
            Ok((printer(array, &sent.ty)?, array.nulls().cloned(), (self.around)(sent), is_text))
        };
        let (printers, [open, close, between, null]) =
            (columns.iter().map(prepare).collect::<Result<Vec<_>>>()?, self.marks);
        let is_special =
            |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r') || (self.escapes_quotes && *byte == b'\'');
        for row in 0..batch.num_rows() {
            for (at, (sent, (print, nulls, [before, after], is_text))) in columns.iter().zip(&printers).enumerate() {
                out.extend_from_slice(if at == 0 { open } else { between });
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend_from_slice(null);
                    continue;
                }
                out.extend_from_slice(before);
                let start = out.len();
                print(row, out);
                if !matches!(sent.loss, Loss::None) && !sent.loss.spares(&out[start..]) {
                    let (value, Column { name, declared, .. }) =
                        (quote(&String::from_utf8_lossy(&out[start..])), &sent.column);
                    return Err(Error::data(format!(
                        "{value} would be cut short in column {name}, which is {declared} there"
                    ))
                    .hint("give that column a type that holds it, or round it in a model"));
                }
                if *is_text && out[start..].iter().any(is_special) {
                    for byte in out.split_off(start) {
                        out.extend(is_special(&byte).then_some(b'\\'));
                        out.push(
                            *[b't', b'n', b'r']
                                .get(b"\t\n\r".iter().position(|plain| *plain == byte).unwrap_or(3))
                                .unwrap_or(&byte),
                        );
                    }
                }
                out.extend_from_slice(after);
            }
            out.extend_from_slice(close);
            row_done(out)?;
        }
        Ok(())
    }
}
