//! Makes a fold a function of DataFusion's.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility};

use super::collect::Collect;
use super::fold::{Fold, Grouped, Ungrouped};
use super::sliding::Sliding;
use super::state::State;

/// A fold that serves several functions, which differ in their `Kind`.
pub(super) trait Family: Fold + Sized {
    type Kind: Copy + Send + Sync;
    /// Whether it sees to DISTINCT itself, or is the same with it.
    const HANDLES_DISTINCT: bool = false;

    fn new(kind: Self::Kind, call: &AccumulatorArgs) -> Result<Self>;

    fn output(kind: Self::Kind, arguments: &[DataType]) -> DataType;

    /// Whether the order of the rows matters.
    fn is_ordered(_: Self::Kind) -> bool {
        false
    }
}

pub(super) struct Folded<F: Family> {
    name: &'static str,
    kind: F::Kind,
    is_zero_over_no_rows: bool,
}

impl<F: Family> Folded<F> {
    /// One that is NULL over no rows.
    pub fn function(name: &'static str, kind: F::Kind) -> AggregateUDF {
        Self { name, kind, is_zero_over_no_rows: false }.into()
    }

    /// One that is zero over no rows.
    pub fn counting(name: &'static str, kind: F::Kind) -> AggregateUDF {
        Self { name, kind, is_zero_over_no_rows: true }.into()
    }
}

macro_rules! accumulator {
    ($function:expr, $call:expr, $accumulator:ident) => {{
        let fold = F::new($function.kind, &$call)?;
        match $call.is_distinct && !F::HANDLES_DISTINCT {
            true => Ok(Box::new($accumulator::new(Collect::distinct(fold, &$call)?))),
            false => Ok(Box::new($accumulator::new(fold))),
        }
    }};
}

impl<F: Family> AggregateUDFImpl for Folded<F> {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(F::output(self.kind, arguments))
    }

    fn default_value(&self, ty: &DataType) -> Result<ScalarValue> {
        if self.is_zero_over_no_rows { ScalarValue::new_zero(ty) } else { ScalarValue::try_new_null(ty) }
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let types = match call.is_distinct && !F::HANDLES_DISTINCT {
            true => <Collect as Fold>::State::column_types(),
            false => F::State::column_types(),
        };
        let field = |(at, ty)| Arc::new(Field::new(format!("{}[{at}]", call.name), ty, true));
        Ok(types.into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        accumulator!(self, call, Ungrouped)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        accumulator!(self, call, Sliding)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        accumulator!(self, call, Grouped)
    }

    /// An ordered fold gets the keys beside its arguments, and needs no sorted input.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match F::is_ordered(self.kind) {
            true => AggregateOrderSensitivity::Beneficial,
            false => AggregateOrderSensitivity::Insensitive,
        }
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }
}

impl<F: Family> fmt::Debug for Folded<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl<F: Family> PartialEq for Folded<F> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<F: Family> Eq for Folded<F> {}

impl<F: Family> Hash for Folded<F> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
