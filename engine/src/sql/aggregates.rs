//! `sum` that never wraps, and `avg` that does not cut a decimal's digits short.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, FieldRef, Int64Type, UInt64Type, i256,
};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::functions_aggregate::{average::Avg, sum::Sum};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};

use crate::error::Error;

pub(super) fn functions() -> [AggregateUDF; 2] {
    let average = Overridden { stock: Avg::new(), signature: Some(Signature::user_defined(Volatility::Immutable)) };
    [Overridden { stock: Sum::new(), signature: None }.into(), average.into()]
}

/// A stock aggregate. With a signature, it takes numbers as doubles; else exact types get our sums.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Overridden<Stock> {
    stock: Stock,
    signature: Option<Signature>,
}

macro_rules! exact_or {
    ($args:expr, $accumulator:ident, $otherwise:expr) => {
        match $args.return_type() {
            DataType::Int64 => Ok(Box::new($accumulator::<Int64Type>::new(&$args))),
            DataType::UInt64 => Ok(Box::new($accumulator::<UInt64Type>::new(&$args))),
            DataType::Decimal128(..) => Ok(Box::new($accumulator::<Decimal128Type>::new(&$args))),
            _ => $otherwise,
        }
    };
}

impl<Stock: AggregateUDFImpl + Eq + std::hash::Hash> AggregateUDFImpl for Overridden<Stock> {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn signature(&self) -> &Signature {
        self.signature.as_ref().unwrap_or(self.stock.signature())
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match arguments {
            [number] if number.is_numeric() || number.is_null() => Ok(vec![DataType::Float64]),
            [DataType::Duration(_)] => Ok(arguments.to_vec()),
            _ => datafusion::common::plan_err!("{} takes one number", self.name()),
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.stock.return_type(arguments)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.stock.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        exact_or!(args, Total, self.stock.accumulator(args))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        exact_or!(args, Total, self.stock.create_sliding_accumulator(args))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.stock.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        exact_or!(args, Totals, self.stock.create_groups_accumulator(args))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

#[cold]
fn overflow() -> DataFusionError {
    Error::data("a sum overflows its type")
        .hint("cast its argument to a wider type, such as decimal(38,0) or double")
        .into()
}

trait Exact: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>> + Debug + Send + Sync {}
impl<T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>> + Debug + Send + Sync> Exact for T {}

/// One sum, kept so wide that only the result can overflow.
#[derive(Debug)]
struct Total<T> {
    data_type: DataType,
    sum: i256,
    count: i64,
    /// For `sum(DISTINCT …)`: how often each value is in the frame.
    distinct: Option<HashMap<i128, i64>>,
    marker: std::marker::PhantomData<T>,
}

impl<T: Exact> Total<T> {
    fn new(args: &AccumulatorArgs) -> Self {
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
            Some(value.and_then(|value| value.try_into().ok()).ok_or_else(overflow)?),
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
struct Totals<T: Exact> {
    data_type: DataType,
    sums: Vec<T::Native>,
    seen: Vec<bool>,
}

impl<T: Exact> Totals<T> {
    fn new(args: &AccumulatorArgs) -> Self {
        Self { data_type: args.return_type().clone(), sums: Vec::new(), seen: Vec::new() }
    }
}

/// The rows that are not NULL and pass the aggregate's FILTER, unless that is all of them.
fn counted(values: &dyn Array, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passed = filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
    NullBuffer::union(values.nulls(), passed.as_ref())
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
        let (sums, seen, mut wrapped) = (&mut self.sums[..], &mut self.seen[..], false);
        let mut add = |group: usize, value: T::Native| {
            let sum = sums[group].add_wrapping(value);
            wrapped |= sum.is_lt(sums[group]) != value.is_lt(T::Native::ZERO);
            (sums[group], seen[group]) = (sum, true);
        };
        match counted(&values[0], filter) {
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
        Ok(Arc::new(
            PrimitiveArray::<T>::new(emit.take_needed(&mut self.sums).into(), nulls)
                .with_data_type(self.data_type.clone()),
        ))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let sums =
            PrimitiveArray::<T>::new(values[0].as_primitive::<T>().values().clone(), counted(&values[0], filter));
        Ok(vec![Arc::new(sums.with_data_type(self.data_type.clone()))])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<T::Native>() + self.seen.capacity()
    }
}
