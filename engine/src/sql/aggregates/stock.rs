//! DataFusion's `sum`, `avg`, `min` and `max`, with our accumulators where its own wrap or drift.
//!
//! What DataFusion's functions claim of their results' order is not passed on: it overlooks NULLs.

use std::sync::Arc;

use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Int64Type};
use datafusion::common::Result;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};

use super::folded::Folded;
use super::numbers::{FloatSum, SumOrMean};
use super::sums::{Total, Totals};
use crate::sql::types::MAX_DIGITS;

pub(super) fn functions() -> Vec<AggregateUDF> {
    let summing = |function, kind| Mended { function, summing: Some(kind) }.into();
    let plain = |function| Mended { function, summing: None }.into();
    vec![
        summing(sum_udaf(), SumOrMean::Sum),
        summing(avg_udaf(), SumOrMean::Mean),
        plain(min_udaf()),
        plain(max_udaf()),
    ]
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Mended {
    function: Arc<AggregateUDF>,
    summing: Option<SumOrMean>,
}

macro_rules! exact_or {
    ($function:expr, $args:expr, $accumulator:ident, $otherwise:expr) => {
        match ($function.summing, $args.return_type()) {
            (Some(SumOrMean::Sum), DataType::Int64) => Ok(Box::new($accumulator::<Int64Type>::new(&$args))),
            (Some(SumOrMean::Sum), DataType::Decimal128(..)) => {
                Ok(Box::new($accumulator::<Decimal128Type>::new(&$args)))
            }
            _ => $otherwise,
        }
    };
}

impl AggregateUDFImpl for Mended {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match (self.summing, arguments) {
            (Some(SumOrMean::Sum), [DataType::Decimal128(_, scale)]) => Ok(DataType::Decimal128(MAX_DIGITS, *scale)),
            _ => self.function.return_type(arguments),
        }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.function.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        exact_or!(self, args, Total, self.function.accumulator(args))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.summing {
            Some(kind) if *args.return_type() == DataType::Float64 => {
                Folded::<FloatSum>::function("sliding_sum", kind).create_sliding_accumulator(args)
            }
            _ => exact_or!(self, args, Total, self.function.create_sliding_accumulator(args)),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.function.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        exact_or!(self, args, Totals, self.function.create_groups_accumulator(args))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
