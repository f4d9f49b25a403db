//! Sums of integers and decimals, which fail rather than wrap.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, i256};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::fold::counted;
use crate::error::Error;
use crate::sql::types::MAX_DIGITS;

#[cold]
pub(super) fn overflow() -> DataFusionError {
    Error::data("a sum overflows its type")
        .hint("cast its argument to a wider type, such as decimal(38,0) or double")
        .into()
}

/// 128 bits hold a little more than a decimal's 38 digits.
fn has_room(digits: i128) -> bool {
    digits.unsigned_abs() < 10_u128.pow(MAX_DIGITS as u32)
}

pub(super) trait Exact: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>> + Debug + Send + Sync {}
impl<T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>> + Debug + Send + Sync> Exact for T {}

/// One sum, kept so wide that only the result can overflow.
#[derive(Debug)]
pub(super) struct Total<T> {
    data_type: DataType,
    sum: i256,
    count: i64,
    /// For `sum(DISTINCT …)`: how often each value is in the frame.
    distinct: Option<HashMap<i128, i64>>,
    marker: std::marker::PhantomData<T>,
}

impl<T: Exact> Total<T> {
    pub fn new(args: &AccumulatorArgs) -> Self {
        let distinct = args.is_distinct.then(HashMap::new);
        Self {
            data_type: args.return_type().clone(),
            sum: i256::ZERO,
            count: 0,
            distinct,
            marker: std::marker::PhantomData,
        }
    }

    fn add(&mut self, values: &ArrayRef, sign: i64) {
        let mut sum = i256::ZERO;
        for value in values.as_primitive::<T>().iter().flatten().map(Into::into) {
            if let Some(seen) = &mut self.distinct {
                let count = seen.entry(value).or_default();
                *count += sign;
                if *count != i64::from(sign > 0) {
                    continue;
                }
                if sign < 0 {
                    seen.remove(&value);
                }
            }
            sum = sum.wrapping_add(i256::from_i128(value));
        }
        self.sum = if sign > 0 { self.sum.wrapping_add(sum) } else { self.sum.wrapping_sub(sum) };
        self.count += sign * (values.len() - values.null_count()) as i64;
    }

    fn scalar(&self, value: Option<i128>) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<T>(
            Some(value.filter(|value| has_room(*value)).and_then(|value| value.try_into().ok()).ok_or_else(overflow)?),
            &self.data_type,
        )
    }
}

impl<T: Exact> Accumulator for Total<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], 1);
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], -1);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.count == 0 { ScalarValue::try_new_null(&self.data_type) } else { self.scalar(self.sum.to_i128()) }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(seen) = &self.distinct else { return Ok(vec![self.evaluate()?]) };
        let values: Vec<_> = seen.keys().map(|value| self.scalar(Some(*value))).collect::<Result<_>>()?;
        Ok(vec![ScalarValue::List(ScalarValue::new_list_nullable(&values, &self.data_type))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match states[0].as_list_opt::<i32>() {
            Some(lists) => lists.iter().flatten().for_each(|values| self.add(&values, 1)),
            None => self.add(&states[0], 1),
        }
        Ok(())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.distinct.as_ref().map_or(0, |seen| seen.capacity() * size_of::<(i128, i64)>())
    }
}

/// A sum for each group.
pub(super) struct Totals<T: Exact> {
    data_type: DataType,
    sums: Vec<T::Native>,
    seen: Vec<bool>,
}

impl<T: Exact> Totals<T> {
    pub fn new(args: &AccumulatorArgs) -> Self {
        Self { data_type: args.return_type().clone(), sums: Vec::new(), seen: Vec::new() }
    }
}

impl<T: Exact> GroupsAccumulator for Totals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.sums.resize(total, T::Native::ZERO);
        self.seen.resize(total, false);
        let numbers = values[0].as_primitive::<T>().values();
        let sums = &mut self.sums[..];
        let seen = &mut self.seen[..];
        let mut wrapped = false;
        let mut add = |group: usize, value: T::Native| {
            let sum = sums[group].add_wrapping(value);
            wrapped |= sum.is_lt(sums[group]) != value.is_lt(T::Native::ZERO);
            sums[group] = sum;
            seen[group] = true;
        };
        match counted(values[0].nulls(), filter) {
            None => groups.iter().zip(numbers).for_each(|(group, value)| add(*group, *value)),
            Some(rows) => rows.valid_indices().for_each(|row| add(groups[row], numbers[row])),
        }
        if wrapped { Err(overflow()) } else { Ok(()) }
    }

    fn merge_batch(&mut self, values: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.update_batch(values, groups, None, total)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let nulls = Some(NullBuffer::from(emit.take_needed(&mut self.seen))).filter(|nulls| nulls.null_count() > 0);
        let sums = emit.take_needed(&mut self.sums);
        if !sums.iter().all(|sum| has_room((*sum).into())) {
            return Err(overflow());
        }
        Ok(Arc::new(PrimitiveArray::<T>::new(sums.into(), nulls).with_data_type(self.data_type.clone())))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let sums = PrimitiveArray::<T>::new(
            values[0].as_primitive::<T>().values().clone(),
            counted(values[0].nulls(), filter),
        );
        Ok(vec![Arc::new(sums.with_data_type(self.data_type.clone()))])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<T::Native>() + self.seen.capacity()
    }
}
