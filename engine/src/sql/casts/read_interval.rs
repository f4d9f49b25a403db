//! From text to intervals, such as `1 year 2.5 days 04:05:06` or `3 hours ago`.

use crate::error::Result;
use crate::sql::library::time::cursor::Cursor;
use crate::sql::library::time::interval::Interval;
use crate::sql::library::time::units::{Length, Unit};
use crate::time::DAY;

pub(super) fn read(text: &str) -> Result<Option<Interval>> {
    Ok(parts(text).and_then(|[months, days, micros]| Interval::new(months, days, micros).ok()))
}

/// Months, days and microseconds.
fn parts(text: &str) -> Option<[i128; 3]> {
    let mut cursor = Cursor(text.strip_prefix('@').unwrap_or(text));
    let mut sum: Option<[i128; 3]> = None;
    loop {
        cursor.skip_spaces();
        if cursor.is_done() {
            return sum;
        }
        if cursor.eat_word("ago") {
            return sum.filter(|_| cursor.has_only_spaces()).map(|sum| sum.map(|part| -part));
        }
        let sign = if cursor.eat('-') { -1 } else { 1 };
        let add = |parts: [i128; 3]| Some([0, 1, 2].map(|at| sum.unwrap_or_default()[at] + sign * parts[at]));
        let mut from_number = cursor;
        let whole = cursor.number(usize::MAX)?;
        if cursor.eat(':') {
            let (micros, has_seconds) = from_number.hours_to_seconds()?;
            // DuckDB ignores whatever follows the seconds.
            return add([0, 0, micros.into()]).filter(|_| has_seconds || from_number.is_done());
        }
        let digits = if cursor.eat('.') { cursor.take_while(|c| c.is_ascii_digit()) } else { "" };
        let fraction = if digits.is_empty() { 0.0 } else { format!("0.{digits}").parse().ok()? };
        cursor.skip_spaces();
        let unit = match cursor.take_while(|c| c.is_ascii_alphabetic()) {
            "" if sum.is_none() && cursor.is_done() => Unit::Second,
            name => Unit::find(name)?,
        };
        sum = add(amount(whole.into(), fraction, unit)?);
    }
}

/// A fraction goes one part down, and that of a year only to whole months.
fn amount(whole: i128, fraction: f64, unit: Unit) -> Option<[i128; 3]> {
    let split = |amount: f64, smaller: i64| (amount as i128, (amount.fract() * smaller as f64).round() as i128);
    Some(match unit.length()? {
        Length::Months(1) => {
            let (days, micros) = split(fraction * 30.0, DAY);
            [whole, days, micros]
        }
        Length::Months(3) => {
            let (months, days) = split(fraction * 3.0, 30);
            [whole * 3 + months, days, 0]
        }
        Length::Months(months) => [whole * i128::from(months) + split(fraction, months).1, 0, 0],
        Length::Days(length) => {
            let (days, micros) = split(fraction * length as f64, DAY);
            [0, whole * i128::from(length) + days, micros]
        }
        Length::Micros(1) => [0, 0, whole],
        Length::Micros(micros) => [0, 0, whole * i128::from(micros) + split(fraction, micros).1],
    })
}
