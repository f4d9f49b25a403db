//! Constants as they are written.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Value};

use super::{Binder, unsupported};
use crate::error::{Error, Result, quote};
use crate::sql::typed::Typed;
use crate::sql::types::{INTERVAL, MAX_DIGITS};

impl Binder<'_> {
    pub(super) fn value(&self, value: &Value) -> Result<Typed> {
        let text = |text: &str| Ok(Typed { is_literal: true, ..Typed::text(text) });
        match value {
            Value::Number(digits, false) => number(digits),
            Value::SingleQuotedString(own)
            | Value::EscapedStringLiteral(own)
            | Value::UnicodeStringLiteral(own)
            | Value::NationalStringLiteral(own) => text(own),
            Value::DollarQuotedString(quoted) => text(&quoted.value),
            Value::Boolean(value) => Ok(Typed::of(*value)),
            Value::Null => Ok(Typed::of(ScalarValue::Null)),
            Value::Placeholder(name) => {
                let place = name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
                let argument = place.and_then(|place| self.parameters.get(place));
                argument.map_or_else(
                    || Err(unsupported(format!("the parameter {name}"), "write its value")),
                    super::scope::copy,
                )
            }
            Value::HexStringLiteral(_) => {
                Err(unsupported("a hexadecimal constant", "write it in decimal, or use unhex('…')"))
            }
            other => {
                Err(unsupported(format!("the constant {}", quote(&other.to_string())), "write text in single quotes"))
            }
        }
    }

    pub(super) fn interval(&mut self, interval: &ast::Interval) -> Result<Typed> {
        let count = self.expr(&interval.value)?;
        let unit = match (&interval.leading_field, &interval.last_field) {
            (None, _) => return self.context.cast(count, &INTERVAL),
            (Some(unit), None) => unit.to_string().to_lowercase(),
            _ => return Err(unsupported("INTERVAL … TO", "write it as INTERVAL '1 hour 30 minutes'")),
        };
        let unit = match unit.trim_end_matches('s') {
            "century" => "centuries".into(),
            "millennium" | "millenium" => "millennia".into(),
            unit => format!("{unit}s"),
        };
        // Only seconds and milliseconds can have a fraction.
        let count = match &*unit {
            "seconds" | "milliseconds" => self.context.cast(count, &DataType::Float64)?,
            _ if count.ty.is_integer() => count,
            _ => {
                let whole = self.context.call("trunc", vec![self.context.cast(count, &DataType::Float64)?])?;
                self.context.cast(whole, &DataType::Int64)?
            }
        };
        let is_long = ["hours", "minutes", "seconds", "milliseconds", "microseconds"].contains(&&*unit);
        let count = if is_long { count } else { self.context.cast(count, &DataType::Int32)? };
        self.context.call(&format!("to_{unit}"), vec![count])
    }
}

/// An integer, a decimal with the digits that it is written with, or a double if it has an exponent or too many.
pub(super) fn number(written: &str) -> Result<Typed> {
    let written = written.replace('_', "");
    if let Ok(integer) = written.parse::<i64>() {
        return Ok(Typed { is_literal: true, ..Typed::of(integer) });
    }
    let (whole, fraction) = written.split_once('.').unwrap_or((&written, ""));
    let digits = whole.trim_start_matches('-').len() + fraction.len();
    match format!("{whole}{fraction}").parse::<i128>() {
        Ok(value) if digits <= MAX_DIGITS.into() => {
            let precision = if written.contains('.') { digits as u8 } else { MAX_DIGITS };
            Ok(Typed::of(ScalarValue::Decimal128(Some(value), precision, fraction.len() as i8)))
        }
        Ok(_) if fraction.is_empty() => Err(Error::data(format!("{written} has more than {MAX_DIGITS} digits"))),
        _ => written
            .parse::<f64>()
            .map(Typed::of)
            .map_err(|_| Error::data(format!("{} is not a number", quote(&written)))),
    }
}
