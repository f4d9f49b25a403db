//! From text to numbers and booleans. Underscores may stand between digits, and digits that do not fit are rounded.

use std::borrow::Cow;
use std::str::FromStr;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::numbers::unit;
use super::{each, is_space};
use crate::error::Result;

pub(super) fn read(texts: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match *to {
        DataType::Boolean => each(texts, to, |text| Ok(boolean(text))),
        DataType::Float32 => each(texts, to, |text| Ok(float::<f32>(text))),
        DataType::Float64 => each(texts, to, |text| Ok(float::<f64>(text))),
        DataType::Decimal128(precision, scale) => {
            let limit = unit(precision as i8);
            each(texts, to, |text| Ok(scaled(text, scale).filter(|digits| digits.abs() < limit)))
        }
        _ => Ok(cast(&each(texts, &DataType::Int64, |text| Ok(integer(text)))?, to)?),
    }
}

fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["true", "t", "yes", "y", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

fn without_underscores(text: &str, radix: u32) -> Option<Cow<'_, str>> {
    if !text.contains('_') {
        return Some(text.into());
    }
    let is_digit = |c: char| c.is_digit(radix);
    let is_between_digits = |(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
    text.match_indices('_').all(is_between_digits).then(|| text.replace('_', "").into())
}

fn float<F: FromStr>(text: &str) -> Option<F> {
    text.parse().ok().or_else(|| without_underscores(text.trim_matches(is_space), 10)?.parse().ok())
}

fn integer(text: &str) -> Option<i64> {
    if let Ok(plain) = text.parse() {
        return Some(plain);
    }
    let unpadded = text.trim_start_matches(is_space);
    let radix = match unpadded.get(..2) {
        Some("0x" | "0X") => 16,
        Some("0b" | "0B") => 2,
        _ => return scaled(text, 0)?.try_into().ok(),
    };
    let digits = without_underscores(&unpadded[2..], radix).filter(|digits| !digits.starts_with(['+', '-']))?;
    i64::from_str_radix(&digits, radix).ok()
}

/// The number times 10 to the `scale`, with halves rounded away from zero.
fn scaled(text: &str, scale: i8) -> Option<i128> {
    let text = text.trim_matches(is_space);
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (unsigned, 0),
    };
    let mantissa = without_underscores(mantissa, 10)?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((&mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let Ok(kept) = usize::try_from(whole.len() as i64 + i64::from(exponent) + i64::from(scale)) else { return Some(0) };
    let mut padded = digits().map(|digit| i128::from(digit - b'0')).chain(std::iter::repeat(0));
    let value =
        padded.by_ref().take(kept).try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(digit))?;
    let value = value.checked_add((padded.next()? >= 5).into())?;
    Some(if text.starts_with('-') { -value } else { value })
}
