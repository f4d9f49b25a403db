//! Exact quantiles, and the median absolute deviation.
//!
//! The parameter is a fraction or a list of them. A negative one counts from the largest value.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNanoType};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::AggregateUDF;

use super::collect::{Collect, Groups, Summary};
use super::folded::Folded;
use super::numbers::{DAY_MICROS, MONTH_DAYS, doubles, values};
use super::summaries::ascending_keys;
use super::sums::overflow;
use crate::sql::library::Output;
use crate::sql::library::time::interval::Interval;
use crate::sql::types::{INTERVAL, item_type, list_of};

pub(super) fn functions() -> Vec<AggregateUDF> {
    let quantiles = |types: &[DataType]| match types.get(1) {
        Some(DataType::List(_)) => list_of(types[0].clone()),
        _ => types[0].clone(),
    };
    let distance = |types: &[DataType]| if types[0].is_temporal() { INTERVAL } else { types[0].clone() };
    vec![
        Folded::<Collect>::function("quantile_disc", Summary::new(quantiles, discrete)),
        Folded::<Collect>::function("quantile_cont", Summary::new(quantiles, continuous)),
        Folded::<Collect>::function("mad", Summary::new(distance, deviation)),
    ]
}

/// Without a parameter, the median's.
fn fractions(groups: &Groups) -> Vec<f64> {
    match groups.parameter {
        ScalarValue::Float64(Some(fraction)) => vec![*fraction],
        ScalarValue::List(list) => list.value(0).as_primitive::<Float64Type>().values().to_vec(),
        _ => vec![0.5],
    }
}

/// Makes a list of each group's results, if the call asks for one.
fn shaped(groups: &Groups, results: ArrayRef) -> Result<ArrayRef> {
    let (ScalarValue::List(fractions), DataType::List(item)) = (groups.parameter, groups.output) else {
        return Ok(results);
    };
    let offsets = OffsetBuffer::from_lengths(groups.ranges().map(|_| fractions.value(0).len()));
    Ok(Arc::new(ListArray::try_new(item.clone(), offsets, results, groups.nulls())?))
}

/// The value at `place` in the order that the fraction's sign asks for.
fn select<T: Copy>(values: &mut [T], place: usize, fraction: f64, order: impl Fn(&T, &T) -> Ordering) -> T {
    let place = if fraction.is_sign_negative() { values.len() - 1 - place } else { place };
    *values.select_nth_unstable_by(place, order).1
}

/// The first value up to which there are at least that fraction of all.
fn discrete(groups: &Groups) -> Result<ArrayRef> {
    let keys = ascending_keys(groups)?;
    let fractions = fractions(groups);
    let mut chosen = Vec::new();
    for rows in groups.ranges() {
        let mut rows: Vec<_> = rows.collect();
        for fraction in &fractions {
            // As a double, 0.55 is a little more than 55 of 100.
            let count = (rows.len() as f64 * fraction.abs() * (1.0 - 2.0 * f64::EPSILON)).ceil() as usize;
            let order = |a: &usize, b: &usize| keys.row(*a).cmp(&keys.row(*b));
            chosen.push((!rows.is_empty()).then(|| select(&mut rows, count.max(1) - 1, *fraction, order) as u32));
        }
    }
    shaped(groups, take(groups.values(), &UInt32Array::from(chosen), None)?)
}

/// A line on which a value can lie between two others.
trait Scale {
    type Point: Copy;
    fn order(a: &Self::Point, b: &Self::Point) -> Ordering;
    fn between(&self, from: Self::Point, to: Self::Point, share: f64) -> Result<Self::Point>;
    fn distance(a: Self::Point, b: Self::Point) -> Result<Self::Point>;

    /// There is at least one point.
    fn quantile(&self, points: &mut [Self::Point], fraction: f64) -> Result<Self::Point> {
        let place = (points.len() - 1) as f64 * fraction.abs();
        let from = select(points, place as usize, fraction, Self::order);
        if place.fract() == 0.0 {
            return Ok(from);
        }
        self.between(from, select(points, place as usize + 1, fraction, Self::order), place.fract())
    }

    fn quantiles(&self, groups: &Groups, mut points: Vec<Self::Point>) -> Result<Vec<Option<Self::Point>>> {
        let fractions = fractions(groups);
        let mut results = Vec::new();
        for rows in groups.ranges() {
            let points = &mut points[rows];
            for fraction in &fractions {
                results.push((!points.is_empty()).then(|| self.quantile(points, *fraction)).transpose()?);
            }
        }
        Ok(results)
    }

    /// The median distance from the median.
    fn deviations(&self, groups: &Groups, mut points: Vec<Self::Point>) -> Result<Vec<Option<Self::Point>>> {
        for (rows, median) in groups.ranges().zip(self.quantiles(groups, points.clone())?) {
            for point in &mut points[rows] {
                *point = Self::distance(*point, median.unwrap_or(*point))?;
            }
        }
        self.quantiles(groups, points)
    }
}

struct Floats;

impl Scale for Floats {
    type Point = f64;

    fn order(a: &f64, b: &f64) -> Ordering {
        a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
    }

    fn between(&self, from: f64, to: f64, share: f64) -> Result<f64> {
        Ok(if from == to { from } else { from * (1.0 - share) + to * share })
    }

    fn distance(a: f64, b: f64) -> Result<f64> {
        Ok((a - b).abs())
    }
}

/// Whole units. As in DuckDB, a decimal's further digits are cut off, and a time is rounded.
enum Units {
    Digits,
    Microseconds,
}

impl Units {
    fn of(column: &ArrayRef) -> Result<(Self, Vec<i128>)> {
        Ok(match column.data_type() {
            DataType::Decimal128(..) => (Self::Digits, values::<Decimal128Type>(column)?.to_vec()),
            DataType::Interval(_) => {
                let intervals = values::<IntervalMonthDayNanoType>(column)?;
                let micros = intervals.iter().map(|interval| {
                    let days = i128::from(interval.months) * MONTH_DAYS + i128::from(interval.days);
                    days * DAY_MICROS + i128::from(interval.nanoseconds / 1000)
                });
                (Self::Microseconds, micros.collect())
            }
            _ => (Self::Microseconds, values::<Int64Type>(column)?.iter().map(|micros| (*micros).into()).collect()),
        })
    }

    fn array(points: Vec<Option<i128>>, ty: &DataType) -> Result<ArrayRef> {
        Ok(match ty {
            DataType::Decimal128(precision, _) => {
                let decimals = Decimal128Array::from(points).with_data_type(ty.clone());
                decimals.validate_decimal_precision(*precision).map_err(|_| overflow())?;
                Arc::new(decimals)
            }
            DataType::Interval(_) => {
                let split = |micros: i128| Interval::new(0, micros / DAY_MICROS, micros % DAY_MICROS);
                let intervals = points.into_iter().map(|micros| micros.map(split).transpose());
                Interval::array(intervals.collect::<Result<_, _>>()?, ty)?
            }
            _ => cast(&Int64Array::from_iter(points.into_iter().map(|micros| Some(micros? as i64))), ty)?,
        })
    }
}

impl Scale for Units {
    type Point = i128;

    fn order(a: &i128, b: &i128) -> Ordering {
        a.cmp(b)
    }

    fn between(&self, from: i128, to: i128, share: f64) -> Result<i128> {
        // The share is taken to twelve digits, so that one such as 0.3 is exact.
        const WHOLE: i128 = 1_000_000_000_000;
        let share = (share * WHOLE as f64).round() as i128;
        let gap = to.checked_sub(from).ok_or_else(overflow)?;
        let rest = gap % WHOLE * share;
        let point = from + gap / WHOLE * share + rest / WHOLE;
        let rest = rest % WHOLE;
        let goes_on = match self {
            Self::Digits => point.signum() == -rest.signum(),
            Self::Microseconds => 2 * rest.abs() >= WHOLE,
        };
        Ok(if goes_on { point + rest.signum() } else { point })
    }

    fn distance(a: i128, b: i128) -> Result<i128> {
        a.abs_diff(b).try_into().map_err(|_| overflow())
    }
}

fn continuous(groups: &Groups) -> Result<ArrayRef> {
    let ty = item_type(groups.output).unwrap_or(groups.output);
    if ty.is_floating() {
        let results = Floats.quantiles(groups, values::<Float64Type>(groups.values())?.to_vec())?;
        return shaped(groups, cast(&doubles(results.into_iter()), ty)?);
    }
    let (units, points) = Units::of(groups.values())?;
    let results = Units::array(units.quantiles(groups, points)?, ty)?;
    if *ty == INTERVAL && groups.parameter.is_null() {
        // A median that is one of the intervals keeps its months, days and hours.
        let is_odd: Vec<_> = groups.ranges().map(|rows| rows.len() % 2 == 1).collect();
        return Ok(zip(&is_odd.into(), &discrete(groups)?, &results)?);
    }
    shaped(groups, results)
}

fn deviation(groups: &Groups) -> Result<ArrayRef> {
    if groups.output.is_floating() {
        let results = Floats.deviations(groups, values::<Float64Type>(groups.values())?.to_vec())?;
        return Ok(cast(&doubles(results.into_iter()), groups.output)?);
    }
    let (units, points) = Units::of(groups.values())?;
    Units::array(units.deviations(groups, points)?, groups.output)
}
