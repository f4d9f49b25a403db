//! Folds of numbers, times and intervals: means, products, bits, and the extremes of floats.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType,
};
use datafusion::common::Result;
use datafusion::logical_expr::AggregateUDF;
use datafusion::logical_expr::function::AccumulatorArgs;

use super::fold::Fold;
use super::folded::{Family, Folded};
use super::sums::{Exact, overflow};
use crate::sql::library::Output;
use crate::sql::library::time::interval::Interval;
use crate::sql::types::INTERVAL;

pub(super) const DAY_MICROS: i128 = crate::time::DAY as i128;
pub(super) const MONTH_DAYS: i128 = 30;

pub(super) fn functions() -> Vec<AggregateUDF> {
    vec![
        Folded::<Mean<Int64Type>>::function("avg_bigint", ()),
        Folded::<Mean<Decimal128Type>>::function("avg_decimal", ()),
        Folded::<IntervalSum>::function("sum_interval", SumOrMean::Sum),
        Folded::<IntervalSum>::function("avg_interval", SumOrMean::Mean),
        Folded::<FloatExtreme<false>>::function("min_float", ()),
        Folded::<FloatExtreme<true>>::function("max_float", ()),
        Folded::<Reduce>::function("product", |a, b| (f64::from_bits(a) * f64::from_bits(b)).to_bits()),
        Folded::<Reduce>::function("bit_and", |a, b| a & b),
        Folded::<Reduce>::function("bit_or", |a, b| a | b),
        Folded::<Reduce>::function("bit_xor", |a, b| a ^ b),
    ]
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum SumOrMean {
    Sum,
    Mean,
}

/// A column's values, after a cast if it has another type.
pub(super) fn values<T: ArrowPrimitiveType>(column: &ArrayRef) -> Result<ScalarBuffer<T::Native>> {
    Ok(match column.as_primitive_opt::<T>() {
        Some(array) => array.values().clone(),
        None => cast(column, &T::DATA_TYPE)?.as_primitive::<T>().values().clone(),
    })
}

pub(super) fn doubles(values: impl Iterator<Item = Option<f64>>) -> ArrayRef {
    Arc::new(Float64Array::from_iter(values))
}

/// Implements [`Family`] for a fold that is made of its kind and its result's type.
macro_rules! family {
    ([$($generics:tt)*] $fold:ty, $kind:ty, $new:expr, $output:expr) => {
        impl<$($generics)*> Family for $fold {
            type Kind = $kind;

            fn new(kind: $kind, call: &AccumulatorArgs) -> Result<Self> {
                Ok($new(kind, call.expr_fields[0].data_type().clone()))
            }

            fn output(_: $kind, arguments: &[DataType]) -> DataType {
                $output(arguments[0].clone())
            }
        }
    };
}

/// The mean of integers, decimals or times, from their exact sum.
struct Mean<T>(DataType, PhantomData<T>);

family!([T: Exact] Mean<T>, (), |_, ty| Self(ty, PhantomData), |ty: DataType| {
    if ty.is_temporal() { ty } else { DataType::Float64 }
});

impl<T: Exact> Fold for Mean<T> {
    /// The sum and the count.
    type State = [i128; 2];
    type Batch = ScalarBuffer<T::Native>;

    fn read(&self, columns: &[ArrayRef]) -> Result<Self::Batch> {
        values::<T>(&columns[0])
    }

    #[inline]
    fn add(&self, state: &mut Self::State, batch: &Self::Batch, row: usize) -> Result<()> {
        self.merge(state, &[batch[row].into(), 1])
    }

    #[inline]
    fn merge(&self, [sum, count]: &mut Self::State, later: &Self::State) -> Result<()> {
        *sum = sum.checked_add(later[0]).ok_or_else(overflow)?;
        *count += later[1];
        Ok(())
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        let filled = states.iter().map(|&[sum, count]| (count > 0).then_some((sum, count)));
        if self.0.is_temporal() {
            let mean = |(sum, count): (i128, i128)| (sum / count + i128::from(sum % count > count / 2)) as i64;
            return Ok(cast(&Int64Array::from_iter(filled.map(|state| state.map(mean))), &self.0)?);
        }
        let unit = if let DataType::Decimal128(_, scale) = self.0 { 10_f64.powi(scale.into()) } else { 1.0 };
        Ok(doubles(filled.map(|state| state.map(|(sum, count)| sum as f64 / (count as f64 * unit)))))
    }
}

pub(super) struct FloatSum(SumOrMean);

family!([] FloatSum, SumOrMean, |kind, _| Self(kind), |_| DataType::Float64);

impl Fold for FloatSum {
    /// The sum and the count.
    type State = [f64; 2];
    type Batch = ScalarBuffer<f64>;

    fn read(&self, columns: &[ArrayRef]) -> Result<Self::Batch> {
        values::<Float64Type>(&columns[0])
    }

    fn add(&self, state: &mut Self::State, batch: &Self::Batch, row: usize) -> Result<()> {
        self.merge(state, &[batch[row], 1.0])
    }

    fn merge(&self, [sum, count]: &mut Self::State, later: &Self::State) -> Result<()> {
        *sum += later[0];
        *count += later[1];
        Ok(())
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        let divisor = |count| if self.0 == SumOrMean::Mean { count } else { 1.0 };
        Ok(doubles(states.iter().map(|&[sum, count]| (count > 0.0).then(|| sum / divisor(count)))))
    }
}

struct IntervalSum(SumOrMean);

family!([] IntervalSum, SumOrMean, |kind, _| Self(kind), |_| INTERVAL);

impl Fold for IntervalSum {
    /// Months, days, microseconds, and the count.
    type State = [i128; 4];
    type Batch = ScalarBuffer<IntervalMonthDayNano>;

    fn read(&self, columns: &[ArrayRef]) -> Result<Self::Batch> {
        values::<IntervalMonthDayNanoType>(&columns[0])
    }

    fn add(&self, state: &mut Self::State, batch: &Self::Batch, row: usize) -> Result<()> {
        let Interval { months, days, micros } = batch[row].into();
        self.merge(state, &[months.into(), days.into(), micros.into(), 1])
    }

    fn merge(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        state.iter_mut().zip(later).for_each(|(part, more)| *part += more);
        Ok(())
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        // What a division leaves of one part goes to the next.
        let divided = |[months, days, micros, count]: Self::State| {
            let divisor = if self.0 == SumOrMean::Mean { count } else { 1 };
            let spare_days = months % divisor * MONTH_DAYS;
            let spare_micros = (days % divisor + spare_days % divisor) * DAY_MICROS;
            Interval::new(months / divisor, days / divisor + spare_days / divisor, (micros + spare_micros) / divisor)
        };
        let results = states.iter().map(|state| (state[3] > 0).then(|| divided(*state)).transpose());
        Ok(Interval::array(results.collect::<Result<_, _>>()?, &INTERVAL)?)
    }
}

/// The least or greatest float, where NaN is greater than any other.
struct FloatExtreme<const IS_MAX: bool>(DataType);

family!([const IS_MAX: bool] FloatExtreme<IS_MAX>, (), |_, ty| Self(ty), |ty| ty);

impl<const IS_MAX: bool> FloatExtreme<IS_MAX> {
    const SIGN: u64 = 1 << 63;
    const FLIP: u64 = if IS_MAX { 0 } else { u64::MAX };

    /// An integer that is greater for a float that is preferred, and never zero.
    #[inline]
    fn rank(value: f64) -> u64 {
        let bits = if value.is_nan() { f64::NAN.abs() } else { value }.to_bits();
        bits ^ ((bits as i64 >> 63) as u64 | Self::SIGN) ^ Self::FLIP
    }

    fn value(rank: u64) -> f64 {
        let ordered = rank ^ Self::FLIP;
        f64::from_bits(if ordered & Self::SIGN == 0 { !ordered } else { ordered ^ Self::SIGN })
    }
}

impl<const IS_MAX: bool> Fold for FloatExtreme<IS_MAX> {
    type State = [u64; 1];
    type Batch = ScalarBuffer<f64>;

    fn read(&self, columns: &[ArrayRef]) -> Result<Self::Batch> {
        values::<Float64Type>(&columns[0])
    }

    #[inline]
    fn add(&self, state: &mut Self::State, batch: &Self::Batch, row: usize) -> Result<()> {
        self.merge(state, &[Self::rank(batch[row])])
    }

    #[inline]
    fn merge(&self, [rank]: &mut Self::State, [later]: &Self::State) -> Result<()> {
        *rank = (*later).max(*rank);
        Ok(())
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        Ok(cast(&doubles(states.iter().map(|&[rank]| (rank != 0).then(|| Self::value(rank)))), &self.0)?)
    }
}

/// Combines doubles, or else integers, by an operation on their bits.
struct Reduce(fn(u64, u64) -> u64, DataType);

family!([] Reduce, fn(u64, u64) -> u64, Self, |ty| ty);

impl Fold for Reduce {
    /// Whether there was a row, and the result so far.
    type State = [u64; 2];
    type Batch = ScalarBuffer<u64>;

    fn read(&self, columns: &[ArrayRef]) -> Result<Self::Batch> {
        Ok(match self.1 {
            DataType::Float64 => values::<Float64Type>(&columns[0])?.into_inner().into(),
            _ => values::<Int64Type>(&columns[0])?.into_inner().into(),
        })
    }

    fn add(&self, state: &mut Self::State, batch: &Self::Batch, row: usize) -> Result<()> {
        self.merge(state, &[1, batch[row]])
    }

    fn merge(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        match (*state, *later) {
            (_, [0, _]) => {}
            ([0, _], _) => *state = *later,
            ([_, a], [_, b]) => state[1] = self.0(a, b),
        }
        Ok(())
    }

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef> {
        let results = states.iter().map(|&[has_rows, bits]| (has_rows != 0).then_some(bits));
        Ok(match self.1 {
            DataType::Float64 => doubles(results.map(|bits| bits.map(f64::from_bits))),
            _ => cast(&Int64Array::from_iter(results.map(|bits| bits.map(u64::cast_signed))), &self.1)?,
        })
    }
}
