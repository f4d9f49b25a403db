//! `to_char` for numbers: `9` and `0` are digits, `.` or `D` the point, `,` or `G` a separator, `S`, `MI` or `PR` the
//! sign, and `FM` drops the padding. A number that does not fit shows `#` for each digit.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};

use super::pattern::literal;
use super::unsupported;
use crate::error::{Error, Result, quote};
use crate::sql::casts::{OnFailure, cast_array, to_text};
use crate::sql::library::time::Memo;
use crate::sql::library::{Call, Output};

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Digit,
    Point,
    Separator,
    Minus,
    Literal(char),
}

#[derive(Clone, Copy, PartialEq, Default)]
enum Sign {
    /// A minus or a space, before the first digit that shows.
    #[default]
    Plain,
    Leading,
    Trailing,
    Brackets,
    /// Where the pattern has `MI`.
    Placed,
}

#[derive(Default)]
struct Pattern {
    items: Vec<Item>,
    /// For each digit before the point, and after it, whether it shows even as a zero that says nothing.
    whole: Vec<bool>,
    fraction: Vec<bool>,
    sign: Sign,
    is_compact: bool,
}

pub(super) fn to_char(call: &Call) -> Result<ArrayRef> {
    let mut patterns = Memo::new(Pattern::parse);
    let ty = call.data_type(0);
    if ty.is_floating() {
        let significant: usize = if *ty == DataType::Float32 { 6 } else { 15 };
        let values = cast_array(&call.array(0)?, &DataType::Float64, OnFailure::Error, call.zone)?;
        let values = values.as_primitive::<Float64Type>();
        return each(call, values, |row, pattern| {
            let value = values.value(row);
            if !value.is_finite() {
                return Err(Error::data(format!("to_char() cannot show {value}")).hint("test for it with isfinite()"));
            }
            let pattern = patterns.get(pattern)?;
            let scale = pattern.fraction.len().min(significant.saturating_sub(format!("{:.0}", value.abs()).len()));
            Ok(pattern.write(&format!("{value:.scale$}")))
        });
    }
    let texts = to_text(&call.array(0)?, call.zone)?;
    each(call, &texts, |row, pattern| {
        let pattern = patterns.get(pattern)?;
        Ok(pattern.write(&rounded(texts.as_string_view().value(row), pattern.fraction.len())))
    })
}

fn each(call: &Call, values: &dyn Array, mut write: impl FnMut(usize, &str) -> Result<String>) -> Result<ArrayRef> {
    let patterns = call.reader::<&str>(1)?;
    let text = |row| patterns.get(row).filter(|_| values.is_valid(row)).map(|pattern| write(row, pattern)).transpose();
    String::array((0..call.rows).map(text).collect::<Result<_>>()?, call.output)
}

/// A decimal's text with `scale` digits after the point. Halves round away from zero, and zero has no sign.
fn rounded(text: &str, scale: usize) -> String {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let kept = scale.min(fraction.len());
    let digits = whole
        .bytes()
        .chain(fraction[..kept].bytes())
        .fold(0_u128, |value, digit| value * 10 + u128::from(digit - b'0'));
    let digits = digits + u128::from(fraction.as_bytes().get(kept).is_some_and(|next| *next >= b'5'));
    let sign = if digits > 0 && text.starts_with('-') { "-" } else { "" };
    let digits = format!("{digits:0width$}", width = kept + 1);
    let (whole, fraction) = digits.split_at(digits.len() - kept);
    format!("{sign}{whole}.{fraction:0<scale$}")
}

impl Pattern {
    fn parse(text: &str) -> Result<Self> {
        const NAMES: [&str; 19] =
            ["9", "0", ".", "D", ",", "G", "FM", "MI", "PR", "SG", "SP", "S", "PL", "RN", "TH", "EEEE", "V", "L", "B"];
        let mut pattern = Self::default();
        let mut rest = text;
        while !rest.is_empty() {
            let starts = |name: &&str| rest.starts_with(*name) || rest.starts_with(&name.to_lowercase());
            let Some(name) = NAMES.into_iter().chain(["C"]).find(starts) else {
                rest = literal(rest, |c, _| pattern.items.push(Item::Literal(c))).unwrap_or_default();
                continue;
            };
            rest = &rest[name.len()..];
            pattern
                .add(name)?
                .ok_or_else(|| Error::data(format!("{name} is out of place in the pattern {}", quote(text))))?;
        }
        Ok(pattern)
    }

    fn add(&mut self, name: &str) -> Result<Option<()>> {
        let has_point = self.items.contains(&Item::Point);
        let has_digits = has_point || !self.whole.is_empty();
        let is_closed = matches!(self.sign, Sign::Trailing | Sign::Brackets);
        match name {
            "9" | "0" | "." | "D" if is_closed => return Ok(None),
            "9" | "0" => {
                let is_zero = name == "0";
                if has_point { &mut self.fraction } else { &mut self.whole }.push(is_zero);
                self.items.push(Item::Digit);
            }
            "." | "D" if has_point => return Ok(None),
            "." | "D" => self.items.push(Item::Point),
            "," | "G" => self.items.push(Item::Separator),
            "FM" => self.is_compact = true,
            "S" | "MI" | "PR" if self.sign != Sign::Plain => return Ok(None),
            "S" => self.sign = if has_digits { Sign::Trailing } else { Sign::Leading },
            "PR" => self.sign = Sign::Brackets,
            "MI" => {
                self.sign = Sign::Placed;
                self.items.push(Item::Minus);
            }
            _ => {
                return Err(unsupported(
                    name,
                    "to_char() of a number",
                    "printf() or format(), or put the letters in double quotes",
                ));
            }
        }
        Ok(Some(()))
    }

    /// What each place of a digit shows, before the point and after it.
    fn digits(&self, whole: &str, fraction: &str) -> Vec<Option<char>> {
        if whole.len() > self.whole.len() {
            return vec![Some('#'); self.whole.len() + fraction.len()];
        }
        let zeros_to = self.fraction.iter().rposition(|is_zero| *is_zero).map_or(0, |at| at + 1);
        let shown = if self.is_compact { fraction.trim_end_matches('0').len().max(zeros_to) } else { fraction.len() };
        let zeros_from = self.whole.iter().position(|is_zero| *is_zero).unwrap_or(usize::MAX);
        let whole = if whole == "0" && shown.min(fraction.len()) > 0 { "" } else { whole };
        let padding = (0..self.whole.len() - whole.len()).map(|at| (at >= zeros_from).then_some('0'));
        padding.chain(whole.chars().chain(fraction.chars().take(shown)).map(Some)).collect()
    }

    fn write(&self, number: &str) -> String {
        let is_negative = number.starts_with('-');
        let unsigned = number.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let blank = if self.is_compact { "" } else { " " };
        let sign = |negative, positive| if is_negative { negative } else { positive };
        let (before, after) = match self.sign {
            Sign::Plain => (sign("-", blank), ""),
            Sign::Leading => (sign("-", "+"), ""),
            Sign::Trailing => ("", sign("-", "+")),
            Sign::Brackets => (sign("<", blank), sign(">", blank)),
            Sign::Placed => ("", ""),
        };
        let mut digits = self.digits(whole, fraction).into_iter();
        let mut before = Some(before);
        let mut text = String::new();
        let mut end_of_number = 0;
        let mut is_after_digit = false;
        for item in &self.items {
            let shown = match item {
                Item::Digit => digits.next(),
                Item::Point if !fraction.is_empty() || whole.len() > self.whole.len() => Some(Some('.')),
                _ => None,
            };
            match (item, shown) {
                (_, Some(Some(c))) => {
                    text.push_str(before.take().unwrap_or_default());
                    text.push(c);
                    end_of_number = text.len();
                }
                (Item::Separator, _) if is_after_digit => text.push(','),
                (Item::Separator, _) | (_, Some(None)) => text.push_str(blank),
                (Item::Minus, _) => text.push_str(sign("-", blank)),
                (Item::Literal(c), _) => text.push(*c),
                _ => {}
            }
            if matches!(item, Item::Digit | Item::Point) {
                is_after_digit = *item != Item::Point && shown.flatten().is_some();
            }
        }
        text.insert_str(end_of_number, after);
        text
    }
}
