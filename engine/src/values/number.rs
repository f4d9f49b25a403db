//! Exact parsing of numbers: a value that a type cannot hold is refused, never rounded.

use std::borrow::Cow;

use super::evidence::EXACT_IN_DOUBLE;
use super::{Evidence, Type};

const ONES: u64 = u64::from_le_bytes([1; 8]);
pub(super) const ZEROS: u64 = ONES * b'0' as u64;

/// The value of a little-endian word of eight digits. Lengths vary at random in most columns, so
/// this is several times faster than a loop whose end is mispredicted.
#[inline]
pub(super) fn eight_digits(word: u64) -> Option<u64> {
    let digits = word.wrapping_sub(ZEROS);
    if (digits | word.wrapping_add(ONES * (0x7f - b'9') as u64)) & (ONES * 0x80) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours * 10_000 + (fours >> 32)) & 0xffff_ffff)
}

/// `plain_decimal` for a positive number that `word` holds whole, and that starts with no zero.
#[inline]
pub(super) fn short_decimal(word: u64, point: u8) -> Option<(i64, usize)> {
    let differences = word ^ (ONES * u64::from(point));
    let bit = (differences.wrapping_sub(ONES) & !differences & (ONES * 0x80)).trailing_zeros();
    match bit / 8 {
        8 => Some((eight_digits(word)? as i64, 0)),
        7 => None,
        at => {
            let before = (1 << (8 * at)) - 1;
            let joined = (word & before) << 8 | u64::from(b'0') | word & (!before << 8);
            Some((eight_digits(joined)? as i64, 7 - at as usize))
        }
    }
}

/// An integer of up to 18 digits, spelled as it prints: no sign but `-`, no leading zero.
#[inline]
pub(super) fn plain_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_minus(text);
    if digits.is_empty() || digits.len() > 18 || (digits[0] == b'0' && text.len() > 1) {
        return None;
    }
    let value = append_digits(0, digits)? as i64;
    Some(if negative { -value } else { value })
}

/// A number such as `-12.50` of up to 18 digits, as its digits and how many follow the point.
#[inline]
pub(super) fn plain_decimal(text: &[u8], point: u8) -> Option<(i64, usize)> {
    let (negative, digits) = split_minus(text);
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let (mut value, mut point_at) = (0_i64, usize::MAX);
    for (index, byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => value = value * 10 + i64::from(digit),
            _ if *byte == point && point_at == usize::MAX => point_at = index,
            _ => return None,
        }
    }
    let whole = point_at.min(digits.len());
    if whole == 0 || whole + 1 == digits.len() || (digits[0] == b'0' && whole > 1) || (negative && value == 0) {
        return None;
    }
    Some((if negative { -value } else { value }, digits.len().saturating_sub(whole + 1)))
}

#[inline]
fn split_minus(text: &[u8]) -> (bool, &[u8]) {
    text.strip_prefix(b"-").map_or((false, text), |rest| (true, rest))
}

#[inline]
pub(super) fn append_digits(mut value: u64, digits: &[u8]) -> Option<u64> {
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        value = value * 10 + u64::from(digit);
    }
    Some(value)
}

/// Any number in decimal or scientific notation, taken apart.
pub(super) struct Number<'a> {
    text: &'a str,
    negative: bool,
    whole: &'a str,
    fraction: Option<&'a str>,
    exponent: Option<i32>,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i16>().ok()?.into())),
            None => (unsigned, None),
        };
        let (whole, fraction) = mantissa.split_once('.').map_or((mantissa, None), |(a, b)| (a, Some(b)));
        let number = Self { text, negative: text.starts_with('-'), whole, fraction, exponent };
        (number.digits().next().is_some() && number.digits().all(|byte| byte.is_ascii_digit())).then_some(number)
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + '_ {
        self.whole.bytes().chain(self.fraction.unwrap_or_default().bytes())
    }

    /// The digits without zeros at either end, and the power of ten of the last one.
    fn significant(&self) -> (Vec<u8>, i64) {
        let trailing = self.digits().rev().take_while(|byte| *byte == b'0').count();
        let mut digits: Vec<u8> = self.digits().skip_while(|byte| *byte == b'0').collect();
        digits.truncate(digits.len().saturating_sub(trailing));
        (digits, i64::from(self.exponent.unwrap_or(0)) - self.fraction.map_or(0, str::len) as i64 + trailing as i64)
    }

    /// The value times 10 to the `scale`, if that is an integer of up to 38 digits.
    pub fn scaled(&self, scale: i8) -> Option<i128> {
        let (digits, power) = self.significant();
        if digits.is_empty() {
            return Some(0);
        }
        let zeros =
            u32::try_from(power + i64::from(scale)).ok().filter(|zeros| digits.len() + *zeros as usize <= 38)?;
        let value = digits.iter().fold(0, |value, byte| value * 10 + i128::from(byte - b'0')) * 10_i128.pow(zeros);
        Some(if self.negative { -value } else { value })
    }

    /// The nearest float, if it prints as the same digits again.
    pub fn float<F: std::str::FromStr + std::fmt::LowerExp>(&self) -> Option<F> {
        let value: F = self.text.parse().ok()?;
        let wanted = self.significant();
        let prints_same = |printed: String| Number::parse(&printed).is_some_and(|back| back.significant() == wanted);
        let exact = wanted.0.is_empty()
            || prints_same(format!("{value:e}"))
            || (wanted.0.len() < 800 && prints_same(format!("{value:.*e}", wanted.0.len() - 1)));
        exact.then_some(value)
    }

    /// What an undeclared column learns. Codes such as `007`, `+4420` and `12E3` are text.
    pub fn evidence(&self) -> Evidence {
        let is_code = self.text.starts_with('+')
            || (self.whole.len() > 1 && self.whole.starts_with('0'))
            || (self.exponent.is_some() && self.fraction.is_none() && self.whole.len() > 1);
        if is_code {
            return Evidence::of(Type::Text);
        }
        if self.fraction.is_none() && self.exponent.is_none() {
            let Some(value) = self.scaled(0) else { return Evidence::of(Type::Text) };
            return Evidence {
                ty: if i64::try_from(value).is_ok() { Type::BigInt } else { Type::Decimal(38, 0) },
                beyond_double: value.unsigned_abs() > u128::from(EXACT_IN_DOUBLE),
                respelled: self.negative && value == 0,
                ..Evidence::default()
            };
        }
        match self.float::<f64>() {
            Some(value) => Evidence { respelled: value.to_string() != self.text, ..Evidence::of(Type::Double) },
            None => Evidence::of(Type::Text),
        }
    }
}

/// Rewrites a number with these marks for thousands and for the point, such as `1.234,5`, as
/// `1234.5`. A mark that does not group thousands makes it no number.
pub(super) fn ungroup(text: &str, thousands: char, point: char) -> Cow<'_, str> {
    if !text.contains([',', thousands]) {
        return text.into();
    }
    let (whole, fraction) = text.split_once(point).map_or((text, None), |(a, b)| (a, Some(b)));
    let mut groups = whole.trim_start_matches('-').split(thousands);
    let first = groups.next().unwrap_or_default();
    if groups.any(|group| group.len() != 3 || first.is_empty() || first.len() > 3 || first.starts_with('0')) {
        return "".into();
    }
    let whole = whole.replace(thousands, "");
    fraction.map_or(whole.clone(), |fraction| format!("{whole}.{fraction}")).into()
}
