//! Functions of numbers. Those of doubles follow IEEE 754: `sqrt(-1)` is NaN, and `ln(0)` is minus infinity.

mod rounding;

use std::f64::consts::PI;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};

use super::{Call, Context, Library};
use crate::error::{Error, Result};
use crate::sql::typed::Typed;
use crate::sql::types::MAX_DIGITS;

pub(super) fn register(library: &mut Library) {
    rounding::register(library);
    register_doubles(library);
    register_integers(library);
    library.rewrite("abs(number) -> $1", |arguments, context| keeping_type("abs", arguments, context));
    library.private("abs", abs);
    library.kernel("sign(double) -> int", |call| call.map(|x: f64| Ok(i32::from(x > 0.0) - i32::from(x < 0.0))));
    library.stock("random() -> double", "random");
}

fn register_doubles(library: &mut Library) {
    library.rewrite("pi() -> double", |_, _| Ok(Typed::of(PI)));
    library.kernel("sqrt(double) -> double", |call| each(call, f64::sqrt));
    library.kernel("cbrt(double) -> double", |call| each(call, f64::cbrt));
    library.kernel("exp(double) -> double", |call| each(call, f64::exp));
    library.kernel("power pow(double, double) -> double", |call| each_pair(call, f64::powf));
    library.kernel("ln(double) -> double", |call| each(call, f64::ln));
    library.kernel("log2(double) -> double", |call| each(call, f64::log2));
    library.kernel("log10 log(double) -> double", |call| each(call, f64::log10));
    library.kernel("log(double, double) -> double", |call| each_pair(call, |base, x| x.log10() / base.log10()));
    library.kernel("gamma(double) -> double", |call| each(call, libm::tgamma));
    library.kernel("lgamma(double) -> double", |call| each(call, libm::lgamma));

    library.kernel("sin(double) -> double", |call| each(call, f64::sin));
    library.kernel("cos(double) -> double", |call| each(call, f64::cos));
    library.kernel("tan(double) -> double", |call| each(call, f64::tan));
    library.kernel("cot(double) -> double", |call| each(call, |x| x.tan().recip()));
    library.kernel("asin(double) -> double", |call| each(call, f64::asin));
    library.kernel("acos(double) -> double", |call| each(call, f64::acos));
    library.kernel("atan(double) -> double", |call| each(call, f64::atan));
    library.kernel("atan2(double, double) -> double", |call| each_pair(call, f64::atan2));
    library.kernel("sinh(double) -> double", |call| each(call, f64::sinh));
    library.kernel("cosh(double) -> double", |call| each(call, f64::cosh));
    library.kernel("tanh(double) -> double", |call| each(call, f64::tanh));
    // The standard library's inverses overflow on large numbers.
    library.kernel("asinh(double) -> double", |call| each(call, libm::asinh));
    library.kernel("acosh(double) -> double", |call| each(call, libm::acosh));
    library.kernel("atanh(double) -> double", |call| each(call, libm::atanh));
    library.kernel("degrees(double) -> double", |call| each(call, f64::to_degrees));
    library.kernel("radians(double) -> double", |call| each(call, f64::to_radians));

    library.kernel("even(double) -> double", |call| each(call, even));
    library.sql("fdiv(number, number)", "floor($1 / $2)");
    library.kernel("fmod(double, double) -> double", |call| each_pair(call, floored_remainder));
    library.sql("fmod(float, float) -> float", "CAST(fmod(CAST($1 AS double), $2) AS float)");
    library.kernel("nextafter(double, double) -> double", |call| each_pair(call, libm::nextafter));
    library.kernel("nextafter(float, float) -> float", |call| call.map(|(x, to)| Ok(libm::nextafterf(x, to))));
    library.kernel("isnan(double) -> boolean", |call| call.map(|x: f64| Ok(x.is_nan())));
    library.kernel("isinf(double) -> boolean", |call| call.map(|x: f64| Ok(x.is_infinite())));
    library.kernel("isfinite(double) -> boolean", |call| call.map(|x: f64| Ok(x.is_finite())));
    library.kernel("signbit(double) -> boolean", |call| call.map(|x: f64| Ok(x.is_sign_negative())));
}

fn register_integers(library: &mut Library) {
    library.kernel("gcd greatest_common_divisor(bigint, bigint) -> bigint", |call| {
        call.map(|(a, b): (i64, i64)| i64::try_from(gcd(a.into(), b.into())).map_err(|_| overflow("gcd")))
    });
    library.kernel("lcm least_common_multiple(bigint, bigint) -> bigint", |call| call.map(lcm));
    library.kernel("factorial(bigint) -> hugeint", |call| call.map(factorial));
    library.kernel("xor(bigint, bigint) -> bigint", |call| call.map(|(a, b): (i64, i64)| Ok(a ^ b)));
    library.rewrite("bit_count(integer) -> int", bit_count);
    library.private("bit_count", |call| call.map(|(x, mask): (i64, i64)| Ok((x & mask).count_ones() as i32)));
}

fn each(call: &Call, function: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(call.array(0)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(function)))
}

fn each_pair(call: &Call, function: impl Fn(f64, f64) -> f64) -> Result<ArrayRef> {
    call.map(|(a, b)| Ok(function(a, b)))
}

/// Calls a private kernel whose result has the type of its first argument. It sees every integer as a bigint.
fn keeping_type(kernel: &str, mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let own = arguments[0].ty.clone();
    let wide = if own.is_integer() { DataType::Int64 } else { own.clone() };
    let number = context.cast(arguments.remove(0), &wide)?;
    arguments.insert(0, number);
    context.cast(context.private(kernel, arguments, wide)?, &own)
}

fn overflow(function: &str) -> Error {
    Error::data(format!("{function}() overflows its type")).hint("cast to a wider type, such as double")
}

fn abs(call: &Call) -> Result<ArrayRef> {
    match call.output {
        DataType::Int64 => call.map(|x: i64| x.checked_abs().ok_or_else(|| overflow("abs"))),
        DataType::Float32 => call.map(|x: f32| Ok(x.abs())),
        DataType::Float64 => each(call, f64::abs),
        _ => call.map(|x: i128| Ok(x.abs())),
    }
}

/// The next even number away from zero.
fn even(x: f64) -> f64 {
    let whole = x.abs().ceil();
    (if whole % 2.0 == 1.0 { whole + 1.0 } else { whole }).copysign(x)
}

/// It has the sign of the divisor, unlike `%`.
fn floored_remainder(x: f64, divisor: f64) -> f64 {
    match x % divisor {
        0.0 => 0.0,
        remainder if (remainder < 0.0) != (divisor < 0.0) => remainder + divisor,
        remainder => remainder,
    }
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

fn lcm((a, b): (i64, i64)) -> Result<i64> {
    let product = (i128::from(a) * i128::from(b)).abs();
    i64::try_from(product.checked_div(gcd(a.into(), b.into())).unwrap_or(0)).map_err(|_| overflow("lcm"))
}

fn factorial(n: i64) -> Result<i128> {
    if n < 0 {
        return Err(Error::data(format!("{n} has no factorial")));
    }
    let product = (1..=i128::from(n)).try_fold(1, i128::checked_mul);
    product.filter(|product| product.ilog10() < MAX_DIGITS.into()).ok_or_else(|| {
        Error::data(format!("the factorial of {n} has more than {MAX_DIGITS} digits")).hint("use gamma(n + 1)")
    })
}

/// A negative number has as many bits as its type.
fn bit_count(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let number = arguments.remove(0);
    let bits = 8 * number.narrow_type().primitive_width().unwrap_or(8);
    let mask = Typed::of((u64::MAX >> (64 - bits)).cast_signed());
    context.private("bit_count", vec![context.cast(number, &DataType::Int64)?, mask], DataType::Int32)
}
