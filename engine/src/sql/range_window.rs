//! An aggregate over a `RANGE` frame with an offset.
//!
//! DataFusion works out such a frame's bounds by its own arithmetic, and takes a bound that it cannot compute, such
//! as one in a skipped hour, for the partition's edge. Here the bounds are arguments, computed by SQL's operators.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, make_comparator};
use arrow::compute::{SortOptions, filter};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{AggregateUDF, PartitionEvaluator, Signature, Volatility, WindowUDFImpl};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, Literal};
use serde::{Deserialize, Serialize};

use super::library::any_arguments;

/// After the aggregate's own arguments: its filter, the sort key, and the key's values at the frame's two ends.
const MORE_ARGUMENTS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Frame {
    pub aggregate: String,
    is_distinct: bool,
    is_descending: bool,
    nulls_first: bool,
    /// Whether the start and the end are bounded.
    bounded: [bool; 2],
    output: DataType,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct RangeWindow {
    pub function: Arc<AggregateUDF>,
    pub frame: Frame,
}

impl RangeWindow {
    pub const NAME: &str = "over_range";

    pub fn new(
        function: Arc<AggregateUDF>,
        is_distinct: bool,
        order: SortOptions,
        bounded: [bool; 2],
        output: DataType,
    ) -> Self {
        let SortOptions { descending: is_descending, nulls_first } = order;
        let frame =
            Frame { aggregate: function.name().into(), is_distinct, is_descending, nulls_first, bounded, output };
        Self { function, frame }
    }
}

impl WindowUDFImpl for RangeWindow {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| any_arguments(Volatility::Immutable));
        &SIGNATURE
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(arguments.name(), self.frame.output.clone(), true)))
    }

    fn partition_evaluator(&self, arguments: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let own = &arguments.input_fields()[..arguments.input_fields().len() - MORE_ARGUMENTS];
        let fields =
            own.iter().enumerate().map(|(at, field)| Field::new(at.to_string(), field.data_type().clone(), true));
        let argument = |at: usize| match &arguments.input_exprs()[at] {
            constant if constant.is::<Literal>() => constant.clone(),
            _ => Arc::new(Column::new(&at.to_string(), at)) as _,
        };
        let aggregate = AggregateExprBuilder::new(self.function.clone(), (0..own.len()).map(argument).collect())
            .schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
            .alias(self.name())
            .with_distinct(self.frame.is_distinct)
            .build()?;
        Ok(Box::new(Evaluator { aggregate, frame: self.frame.clone() }))
    }
}

#[derive(Debug)]
struct Evaluator {
    aggregate: AggregateFunctionExpr,
    frame: Frame,
}

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (arguments, more) = values.split_at(values.len() - MORE_ARGUMENTS);
        let counted = |array: &ArrayRef| filter(array, more[0].as_boolean());
        let arguments = arguments.iter().map(counted).collect::<Result<Vec<_>, _>>()?;
        let keys = counted(&more[1])?;
        let order = SortOptions { descending: self.frame.is_descending, nulls_first: self.frame.nulls_first };
        let to_start = make_comparator(&keys, &more[2], order)?;
        let to_end = make_comparator(&keys, &more[3], order)?;
        let slices =
            |rows: Range<usize>| arguments.iter().map(|array| array.slice(rows.start, rows.len())).collect::<Vec<_>>();

        let of_no_rows = self.aggregate.create_accumulator()?.evaluate()?;
        let mut accumulator = self.aggregate.create_sliding_accumulator()?;
        let mut held = 0..0;
        let mut results = Vec::with_capacity(rows);
        for row in 0..rows {
            let [has_start, has_end] = self.frame.bounded;
            let start = if has_start { count_while(keys.len(), |key| to_start(key, row).is_lt()) } else { 0 };
            let end = if has_end { count_while(keys.len(), |key| to_end(key, row).is_le()) } else { keys.len() };
            if start >= end {
                results.push(of_no_rows.clone());
                continue;
            }
            // Months and clock changes can move a bound back.
            if start < held.start || end < held.end || start > held.end {
                accumulator = self.aggregate.create_sliding_accumulator()?;
                held = start..start;
            }
            if end > held.end {
                accumulator.update_batch(&slices(held.end..end))?;
            }
            if start > held.start {
                accumulator.retract_batch(&slices(held.start..start))?;
            }
            held = start..end;
            results.push(accumulator.evaluate()?);
        }
        if rows == 0 {
            Ok(arrow::array::new_empty_array(&self.frame.output))
        } else {
            ScalarValue::iter_to_array(results)
        }
    }
}

/// The first place below `length` where `holds` no longer does.
fn count_while(length: usize, holds: impl Fn(usize) -> bool) -> usize {
    let mut open = 0..length;
    while !open.is_empty() {
        let middle = open.start.midpoint(open.end);
        open = if holds(middle) { middle + 1..open.end } else { open.start..middle };
    }
    open.start
}
