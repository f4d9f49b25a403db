//! Writes CSV. Integers, decimals, times and text are printed here, several times as fast as Arrow's
//! formatter does it and to the same bytes. That prints the rest.

use std::io::Write;

use arrow::array::{Array, AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{Datelike, NaiveDate};
use spanwise_engine::time::{DAY, HOUR, MINUTE, SECOND, Zone};
use spanwise_engine::{Error, Result};

pub(super) struct CsvWriter<W> {
    pub out: W,
    delimiter: u8,
    timestamp_format: Option<String>,
    lines: Vec<u8>,
}

enum Values<'a> {
    Ints(&'a [i32]),
    BigInts(&'a [i64]),
    Decimals(&'a [i128], usize),
    Dates(&'a [i32], Dates),
    Times(&'a [i64], Zone, Dates),
    Texts(&'a StringViewArray),
    Other,
}

/// The day that was printed last, and how.
#[derive(Default)]
struct Dates(Option<(i64, [u8; 10])>);

fn two_digits(number: i64) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

impl Dates {
    fn print(&mut self, days: i64) -> Option<[u8; 10]> {
        if self.0.is_none_or(|(last, _)| last != days) {
            let date =
                NaiveDate::from_epoch_days(days.try_into().ok()?).filter(|date| (0..10_000).contains(&date.year()))?;
            let parts = [date.year() / 100, date.year() % 100, date.month() as i32, date.day() as i32];
            let [[a, b], [c, d], [e, f], [g, h]] = parts.map(|part| two_digits(part.into()));
            self.0 = Some((days, [a, b, c, d, b'-', e, f, b'-', g, h]));
        }
        self.0.map(|(_, text)| text)
    }
}

fn print_time(instant: i64, zone: &Zone, dates: &mut Dates, out: &mut Vec<u8>) -> Option<()> {
    let wall = Some(instant).filter(|instant| instant.unsigned_abs() < 1 << 58).map(|instant| zone.wall(instant))?;
    let (offset, time) = (Some(wall - instant).filter(|offset| offset % MINUTE == 0)?, wall.rem_euclid(DAY));
    out.extend_from_slice(&dates.print(wall.div_euclid(DAY))?);
    let (second, micros) = (time / SECOND, time % SECOND);
    let [[a, b], [c, d], [e, f]] = [second / 3600, second / 60 % 60, second % 60].map(two_digits);
    let [[g, h], [i, j], [k, l]] = [micros / 10_000, micros / 100 % 100, micros % 100].map(two_digits);
    out.extend_from_slice(&[b'T', a, b, b':', c, d, b':', e, f, b'.', g, h, i, j, k, l]);
    out.truncate(out.len() - if micros == 0 { 7 } else { 3 * usize::from(micros % 1000 == 0) });
    if offset == 0 {
        out.push(b'Z');
    } else {
        let [[a, b], [c, d]] = [offset.abs() / HOUR, offset.abs() / MINUTE % 60].map(two_digits);
        out.extend_from_slice(&[if offset < 0 { b'-' } else { b'+' }, a, b, b':', c, d]);
    }
    Some(())
}

fn print_decimal(digits: i64, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let text = buffer.format(digits.unsigned_abs()).as_bytes();
    let (whole, fraction) = text.split_at(text.len().saturating_sub(scale));
    out.extend((digits < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.extend((scale > 0).then_some(b'.'));
    out.resize(out.len() + scale - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

fn print_text(text: &str, delimiter: u8, out: &mut Vec<u8>) {
    let is_special = |byte: u8| (byte == delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
    if !text.bytes().fold(false, |any, byte| any | is_special(byte)) {
        return out.extend_from_slice(text.as_bytes());
    }
    for part in text.split('"') {
        out.push(b'"');
        out.extend_from_slice(part.as_bytes());
        out.push(b'"');
    }
}

impl<W: Write> CsvWriter<W> {
    pub fn new(out: W, delimiter: u8, timestamp_format: Option<String>) -> Self {
        Self { out, delimiter, timestamp_format, lines: Vec::new() }
    }

    fn values<'a>(&self, array: &'a dyn Array) -> Values<'a> {
        match array.data_type() {
            DataType::Int32 => Values::Ints(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Values::BigInts(array.as_primitive::<Int64Type>().values()),
            DataType::Date32 => Values::Dates(array.as_primitive::<Date32Type>().values(), Dates::default()),
            DataType::Decimal128(_, scale @ 0..) => {
                Values::Decimals(array.as_primitive::<Decimal128Type>().values(), *scale as usize)
            }
            DataType::Utf8View => Values::Texts(array.as_string_view()),
            DataType::Timestamp(TimeUnit::Microsecond, Some(zone)) if self.timestamp_format.is_none() => {
                let instants = array.as_primitive::<TimestampMicrosecondType>().values();
                let zone = Zone::parse(if &**zone == "+00:00" { "UTC" } else { zone });
                zone.map_or(Values::Other, |zone| Values::Times(instants, zone, Dates::default()))
            }
            _ => Values::Other,
        }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (mut out, mut text, delimiter) = (std::mem::take(&mut self.lines), String::new(), self.delimiter);
        let options = FormatOptions::default().with_timestamp_tz_format(self.timestamp_format.as_deref());
        let mut columns = Vec::new();
        for array in batch.columns() {
            columns.push((self.values(array), array.logical_nulls(), ArrayFormatter::try_new(array, &options)?));
        }
        for row in 0..batch.num_rows() {
            let start = out.len();
            for (values, nulls, formatter) in &mut columns {
                let printed = match values {
                    _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Some(()),
                    Values::Ints(numbers) => out.write_all(itoa::Buffer::new().format(numbers[row]).as_bytes()).ok(),
                    Values::BigInts(numbers) => out.write_all(itoa::Buffer::new().format(numbers[row]).as_bytes()).ok(),
                    Values::Decimals(digits, scale) => {
                        digits[row].try_into().ok().map(|digits| print_decimal(digits, *scale, &mut out))
                    }
                    Values::Dates(days, dates) => {
                        dates.print(days[row].into()).map(|text| out.extend_from_slice(&text))
                    }
                    Values::Times(instants, zone, dates) => print_time(instants[row], zone, dates, &mut out),
                    Values::Texts(texts) => {
                        print_text(texts.value(row), delimiter, &mut out);
                        Some(())
                    }
                    Values::Other => None,
                };
                if printed.is_none() {
                    text.clear();
                    formatter.value(row).write(&mut text)?;
                    print_text(&text, delimiter, &mut out);
                }
                out.push(delimiter);
            }
            out.pop();
            // An empty line would be skipped by readers.
            out.extend_from_slice(if out.len() == start { b"\"\"\n" } else { b"\n" });
        }
        self.out.write_all(&out).map_err(|error| Error::io("cannot write the rows", error))?;
        out.clear();
        self.lines = out;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use fastrand::Rng;

    use super::*;

    #[test]
    fn it_prints_what_arrow_prints() {
        fn column<T>(rng: &mut Rng, value: impl Fn(&mut Rng) -> T) -> Vec<Option<T>> {
            (0..200).map(|_| (rng.u8(..10) > 0).then(|| value(rng))).collect()
        }
        for seed in 0..100 {
            let rng = &mut Rng::with_seed(seed);
            let zone = rng.choice(["UTC", "+00:00", "America/St_Johns", "Asia/Kolkata", "+05:45"]).unwrap();
            let time = |rng: &mut Rng| {
                let unit = rng.choice([1, 1000, SECOND]).unwrap();
                (rng.i64(..) >> rng.u32(5..30)) / unit * unit
            };
            let text = |rng: &mut Rng| {
                (0..rng.usize(..20))
                    .map(|_| rng.choice("aaaaé ,\t\"\n\r".chars().collect::<Vec<_>>()).unwrap())
                    .collect::<String>()
            };
            let decimals = Decimal128Array::from(column(rng, |rng| rng.i128(..) >> rng.u32(3..128)));
            let mut arrays: Vec<ArrayRef> = vec![
                Arc::new(Int32Array::from(column(rng, |rng| rng.i32(..) >> rng.u32(..32)))),
                Arc::new(Int64Array::from(column(rng, |rng| rng.i64(..) >> rng.u32(..64)))),
                Arc::new(decimals.with_precision_and_scale(38, rng.i8(0..25)).unwrap()),
                Arc::new(Date32Array::from(column(rng, |rng| rng.i32(-800_000..3_000_000)))),
                Arc::new(TimestampMicrosecondArray::from(column(rng, time)).with_timezone(zone)),
                Arc::new(StringViewArray::from(column(rng, text))),
                Arc::new(Float64Array::from(column(rng, Rng::f64))),
            ];
            rng.shuffle(&mut arrays);
            let columns = arrays.into_iter().take(rng.usize(1..8)).map(|array| ("c", array));
            let (batch, delimiter) = (RecordBatch::try_from_iter(columns).unwrap(), rng.choice(*b",\t").unwrap());
            let mut ours = CsvWriter::new(Vec::new(), delimiter, None);
            let mut stock =
                arrow::csv::WriterBuilder::new().with_header(false).with_delimiter(delimiter).build(Vec::new());
            ours.write(&batch).unwrap();
            stock.write(&batch).unwrap();
            assert_eq!(String::from_utf8(ours.out), String::from_utf8(stock.into_inner()), "seed {seed}");
        }
    }
}
