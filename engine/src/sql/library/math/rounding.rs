//! Rounding to a number of digits. Integers and decimals are rounded exactly, and a decimal's scale becomes that number.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};
use datafusion::common::ScalarValue;

use super::{keeping_type, overflow};
use crate::error::Result;
use crate::sql::library::rows::{Argument, Output};
use crate::sql::library::{Call, Context, Library};
use crate::sql::typed::Typed;
use crate::sql::types::MAX_DIGITS;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    HalfAwayFromZero,
    HalfToEven,
    TowardZero,
    Down,
    Up,
}

pub(super) fn register(library: &mut Library) {
    use Mode::{Down, HalfAwayFromZero, HalfToEven, TowardZero, Up};
    library.rewrite("round(number)", |arguments, context| HalfAwayFromZero.bind(arguments, context));
    library.rewrite("round(number, bigint)", |arguments, context| HalfAwayFromZero.bind(arguments, context));
    library
        .rewrite("round_even roundbankers(number, bigint)", |arguments, context| HalfToEven.bind(arguments, context));
    library.rewrite("trunc(number)", |arguments, context| TowardZero.bind(arguments, context));
    library.rewrite("trunc(number, bigint)", |arguments, context| TowardZero.bind(arguments, context));
    library.rewrite("floor(number)", |arguments, context| Down.bind(arguments, context));
    library.rewrite("ceil ceiling(number)", |arguments, context| Up.bind(arguments, context));
    library.private(HalfAwayFromZero.name(), |call| HalfAwayFromZero.run(call));
    library.private(HalfToEven.name(), |call| HalfToEven.run(call));
    library.private(TowardZero.name(), |call| TowardZero.run(call));
    library.private(Down.name(), |call| Down.run(call));
    library.private(Up.name(), |call| Up.run(call));
}

const POWERS_OF_TEN: [i128; MAX_DIGITS as usize + 1] = {
    let mut powers = [1; MAX_DIGITS as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Self::HalfAwayFromZero => "round",
            Self::HalfToEven => "round_even",
            Self::TowardZero => "trunc",
            Self::Down => "floor",
            Self::Up => "ceil",
        }
    }

    fn bind(self, mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
        if arguments.len() == 1 {
            arguments.push(Typed::of(0_i64));
        }
        let digits = arguments[1].constant_integer();
        match arguments[0].narrow_type() {
            DataType::Decimal128(precision, scale) => {
                context.private(self.name(), arguments, self.decimal_type(precision, scale, digits))
            }
            // DuckDB makes a double of any integer here. A bigint stays as it is, since a double may not hold it.
            DataType::Int8 | DataType::Int16 | DataType::Int32 if matches!(self, Self::Down | Self::Up) => {
                context.cast(arguments.remove(0), &DataType::Float64)
            }
            _ => keeping_type(self.name(), arguments, context),
        }
    }

    /// Digits that differ by row leave the scale as it is.
    fn decimal_type(self, precision: u8, scale: i8, digits: Option<i64>) -> DataType {
        let kept = digits.map_or(scale, |digits| digits.clamp(0, scale.into()) as i8);
        let may_carry = digits.is_none_or(|digits| scale == 0 && (-i64::from(precision)..0).contains(&digits));
        let needs_digit = may_carry && self != Self::TowardZero;
        DataType::Decimal128((precision + u8::from(needs_digit)).min(MAX_DIGITS), kept)
    }

    fn run(self, call: &Call) -> Result<ArrayRef> {
        let too_large = || overflow(self.name());
        match (call.data_type(0), call.output) {
            (&DataType::Decimal128(_, scale), &DataType::Decimal128(_, kept)) => {
                each::<Decimal128Type>(call, |x, digits| self.exact(x, scale, digits, kept).ok_or_else(too_large))
            }
            (DataType::Int64, _) => each::<Int64Type>(call, |x, digits| {
                self.exact(x.into(), 0, digits, 0).and_then(|x| x.try_into().ok()).ok_or_else(too_large)
            }),
            (DataType::Float32, _) => each::<Float32Type>(call, |x, digits| {
                Ok(Some(self.double(x.into(), digits) as f32).filter(|rounded| rounded.is_finite()).unwrap_or(x))
            }),
            _ => each::<Float64Type>(call, |x, digits| Ok(self.double(x, digits))),
        }
    }

    /// Rounds a decimal of `scale`, and gives one of the scale `kept`.
    #[inline]
    fn exact(self, x: i128, scale: i8, digits: i64, kept: i8) -> Option<i128> {
        let digits = digits.clamp(-i64::from(MAX_DIGITS) - 1, scale.into());
        let Some(&unit) = POWERS_OF_TEN.get((i64::from(scale) - digits) as usize) else { return Some(0) };
        let units = self.divide(x, unit);
        match i64::from(kept) - digits {
            0 => Some(units),
            zeros => units
                .checked_mul(*POWERS_OF_TEN.get(zeros as usize)?)
                .filter(|rounded| rounded.abs() < POWERS_OF_TEN[usize::from(MAX_DIGITS)]),
        }
    }

    #[inline]
    fn divide(self, x: i128, unit: i128) -> i128 {
        // Dividing 64 bits is several times faster.
        let quotient = match (i64::try_from(x), i64::try_from(unit)) {
            (Ok(x), Ok(unit)) => (x / unit).into(),
            _ => x / unit,
        };
        let remainder = x - quotient * unit;
        let against_half = remainder.abs().cmp(&(unit - remainder.abs()));
        let goes_outward = match self {
            Self::HalfAwayFromZero => against_half.is_ge(),
            Self::HalfToEven => against_half.is_gt() || (against_half == Ordering::Equal && quotient & 1 == 1),
            Self::TowardZero => false,
            Self::Down => remainder < 0,
            Self::Up => remainder > 0,
        };
        quotient + i128::from(goes_outward) * remainder.signum()
    }

    /// Scales, rounds and scales back, with DuckDB's rounding errors. A number that overflows on the way stays.
    #[inline]
    fn double(self, x: f64, digits: i64) -> f64 {
        let factor = match digits.unsigned_abs() {
            exponent @ 0..=18 => POWERS_OF_TEN[exponent as usize] as i64 as f64,
            exponent => 10_f64.powf(exponent as f64),
        };
        if digits < 0 && factor.is_infinite() && x.is_finite() && self != Self::TowardZero {
            return 0.0;
        }
        let rounded = match digits {
            ..=-1 => self.whole(x / factor) * factor,
            1..=22 if matches!(self, Self::HalfAwayFromZero | Self::HalfToEven) => self.nearest(x, factor) / factor,
            _ => self.whole(x * factor) / factor,
        };
        if rounded.is_finite() { rounded } else { x }
    }

    /// Rounds a product, whose own rounding error may have made it look like a tie. 2.675 is a little less than it seems.
    #[inline]
    fn nearest(self, x: f64, factor: f64) -> f64 {
        let product = x * factor;
        let whole = self.whole(product);
        if (whole - product).abs() != 0.5 {
            return whole;
        }
        match x.mul_add(factor, -product) {
            0.0 => whole,
            error => (product + 0.5_f64.copysign(error)).copysign(x),
        }
    }

    #[inline]
    fn whole(self, x: f64) -> f64 {
        match self {
            Self::HalfAwayFromZero => x.round(),
            Self::HalfToEven => x.round_ties_even(),
            Self::TowardZero => x.trunc(),
            Self::Down => x.floor(),
            Self::Up => x.ceil(),
        }
    }
}

/// Applies `round` to each number and its digits, in one tight loop if those are constant.
fn each<T>(call: &Call, round: impl Fn(T::Native, i64) -> Result<T::Native>) -> Result<ArrayRef>
where
    T: ArrowPrimitiveType<Native: for<'a> Argument<'a> + Output>,
{
    let Some(&ScalarValue::Int64(Some(digits))) = call.constant(1) else {
        return call.map(|(x, digits): (T::Native, i64)| round(x, digits));
    };
    let rounded = call.array(0)?.as_primitive::<T>().try_unary::<_, T, _>(|x| round(x, digits))?;
    Ok(Arc::new(rounded.with_data_type(call.output.clone())))
}
