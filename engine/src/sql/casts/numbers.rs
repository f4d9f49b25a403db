//! Casts among numbers and booleans. A double rounds to the even integer; all other halves round away from zero.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};

use super::no_cast;
use crate::error::Result;
use crate::sql::types;

/// A value that does not fit becomes NULL, as in Arrow's own casts.
pub(super) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::{Boolean, Decimal128, Float32, Float64, Int64};
    let from = array.data_type();
    let doubles = || Result::<_>::Ok(cast(array, &Float64)?.as_primitive::<Float64Type>().clone());
    Ok(match (from, to) {
        (Decimal128(..), Boolean) => {
            Arc::new(BooleanArray::from_unary(array.as_primitive::<Decimal128Type>(), |digits| digits != 0))
        }
        (Decimal128(_, scale), Float64) => Arc::new(to_doubles(array.as_primitive(), unit(*scale))),
        (Decimal128(_, scale), Float32) => {
            let unit = unit(*scale);
            Arc::new(array.as_primitive::<Decimal128Type>().unary::<_, Float32Type>(|digits| to_float(digits, unit)))
        }
        (Decimal128(..), Decimal128(..)) => Arc::new(rescale(array.as_primitive(), from, to)?),
        (Decimal128(_, scale), _) => {
            let unit = unit(*scale);
            let decimals = array.as_primitive::<Decimal128Type>();
            cast(&decimals.unary_opt::<_, Int64Type>(|digits| divide(digits, unit).try_into().ok()), to)?
        }
        (Float32 | Float64, Decimal128(precision, scale)) => {
            let limit = unit(*precision as i8) as f64;
            let unit = unit(*scale) as f64;
            let digits = |value: f64| Some((value * unit).round()).filter(|digits| digits.abs() < limit);
            let decimals: Decimal128Array = doubles()?.unary_opt(|value| Some(digits(value)? as i128));
            Arc::new(decimals.with_data_type(to.clone()))
        }
        (Float32 | Float64, _) if to.is_integer() => {
            cast(&doubles()?.unary::<_, Float64Type>(f64::round_ties_even), to)?
        }
        (Float64, Float32) => {
            let narrow = |value: f64| Some(value as f32).filter(|float| float.is_finite() == value.is_finite());
            Arc::new(doubles()?.unary_opt::<_, Float32Type>(narrow))
        }
        (_, Decimal128(_, scale)) => {
            let integers = cast(array, &Int64)?;
            let integers = integers.as_primitive::<Int64Type>();
            let is_roomy = types::digits(from).zip(types::digits(to)).is_some_and(|(from, to)| from.0 <= to.0);
            match i64::try_from(unit(*scale)) {
                Ok(unit) if is_roomy => {
                    let decimals: Decimal128Array = integers.unary(|value| i128::from(value) * i128::from(unit));
                    Arc::new(decimals.with_data_type(to.clone()))
                }
                _ => Arc::new(rescale(&integers.unary(i128::from), &Int64, to)?),
            }
        }
        _ => cast(array, to)?,
    })
}

pub(super) fn unit(scale: i8) -> i128 {
    10_i128.pow(scale.clamp(0, 38) as u32)
}

/// Rounds halves away from zero.
fn divide(digits: i128, unit: i128) -> i128 {
    let half = if digits < 0 { -(unit / 2) } else { unit / 2 };
    // Dividing in 64 bits is several times faster.
    match (i64::try_from(digits.saturating_add(half)), i64::try_from(unit)) {
        (Ok(digits), Ok(unit)) => (digits / unit).into(),
        _ => digits.saturating_add(half) / unit,
    }
}

fn rescale(decimals: &Decimal128Array, from: &DataType, to: &DataType) -> Result<Decimal128Array> {
    let ((own_whole, own_scale), (whole, scale)) =
        types::digits(from).zip(types::digits(to)).ok_or_else(|| no_cast(from, to))?;
    let factor = unit((scale - own_scale).abs() as i8);
    let limit = unit((whole + scale) as i8).unsigned_abs();
    let rescaled = if scale < own_scale {
        decimals.unary_opt(|digits| Some(divide(digits, factor)).filter(|digits| digits.unsigned_abs() < limit))
    } else {
        let limit = limit / factor.unsigned_abs();
        let fits = |digits: &i128| digits.unsigned_abs() < limit;
        match own_whole <= whole || decimals.values().iter().all(fits) {
            true if factor == 1 => decimals.clone(),
            true => decimals.unary(|digits| digits.wrapping_mul(factor)),
            false => decimals.unary_opt(|digits| fits(&digits).then(|| digits * factor)),
        }
    };
    Ok(rescaled.with_data_type(to.clone()))
}

/// Digits that a double holds exactly are divided as they are. Longer ones are split at the point first.
fn to_doubles(decimals: &Decimal128Array, unit: i128) -> Float64Array {
    const EXACT: i128 = 1 << f64::MANTISSA_DIGITS;
    let divisor = unit as f64;
    let mut excess = 0;
    let short = |digits: &i128| {
        excess |= digits.wrapping_add(EXACT) >> (f64::MANTISSA_DIGITS + 1);
        *digits as i64 as f64 / divisor
    };
    let values = decimals.values().iter().map(short).collect();
    if excess == 0 {
        return Float64Array::new(values, decimals.nulls().cloned());
    }
    decimals.unary(|digits| match (-EXACT..=EXACT).contains(&digits) {
        true => digits as f64 / divisor,
        false => (digits / unit) as f64 + (digits % unit) as f64 / divisor,
    })
}

fn to_float(digits: i128, unit: i128) -> f32 {
    match digits.unsigned_abs() <= 1 << f32::MANTISSA_DIGITS {
        true => digits as f32 / unit as f32,
        false => (digits / unit) as f32 + (digits % unit) as f32 / unit as f32,
    }
}
