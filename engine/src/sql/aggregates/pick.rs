//! Aggregates that give the value of one row: the first or last in some order.

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::AggregateUDF;
use datafusion::logical_expr::function::AccumulatorArgs;

use super::encoding::{By, Encoded, Encoder, Entry};
use super::fold::{Fold, any_null};
use super::folded::{Family, Folded};

pub(super) fn functions() -> Vec<AggregateUDF> {
    let first = |name, by, required| Folded::<Pick>::function(name, Rule { by, required, takes_last: false });
    vec![
        first("first", None, &[]),
        Folded::<Pick>::function("last", Rule { by: None, required: &[], takes_last: true }),
        first("any_value", None, &[0]),
        first("min_any", By::least(0), &[0]),
        first("max_any", By::greatest(0), &[0]),
        first("arg_min", By::least(1), &[0, 1]),
        first("arg_max", By::greatest(1), &[0, 1]),
        first("arg_min_null", By::least(1), &[1]),
        first("arg_max_null", By::greatest(1), &[1]),
        first("arg_min_nulls_last", By::least(1), &[]),
        first("arg_max_nulls_last", By::greatest(1), &[]),
    ]
}

#[derive(Clone, Copy)]
struct Rule {
    by: Option<By>,
    /// A row in which one of these arguments is NULL is left out.
    required: &'static [usize],
    takes_last: bool,
}

struct Pick {
    rule: Rule,
    encoder: Encoder,
}

impl Pick {
    fn offer(&self, state: &mut Vec<u8>, later: Entry) {
        if Entry::all(state).next().is_none_or(|held| (later.key >= held.key) == self.rule.takes_last) {
            state.clear();
            later.append_to(state);
        }
    }
}

impl Family for Pick {
    type Kind = Rule;
    const HANDLES_DISTINCT: bool = true;

    fn new(rule: Rule, call: &AccumulatorArgs) -> Result<Self> {
        Ok(Self { rule, encoder: Encoder::new(call, 1)?.ordered(rule.by, call) })
    }

    fn output(_: Rule, arguments: &[DataType]) -> DataType {
        arguments[0].clone()
    }

    fn is_ordered(_: Rule) -> bool {
        true
    }
}

impl Fold for Pick {
    /// One entry, or none.
    type State = Vec<u8>;
    type Batch = Encoded;

    fn read(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        self.encoder.encode(columns)
    }

    fn nulls(&self, columns: &[ArrayRef]) -> Option<NullBuffer> {
        any_null(&self.rule.required.iter().map(|at| columns[*at].clone()).collect::<Vec<_>>())
    }

    fn add(&self, state: &mut Vec<u8>, batch: &Encoded, row: usize) -> Result<()> {
        self.offer(state, batch.entry(row));
        Ok(())
    }

    fn merge(&self, state: &mut Vec<u8>, later: &Vec<u8>) -> Result<()> {
        Entry::all(later).for_each(|entry| self.offer(state, entry));
        Ok(())
    }

    fn finish(&self, states: &[Vec<u8>]) -> Result<ArrayRef> {
        let nulls = self.encoder.nulls()?;
        let held = states.iter().map(|state| Entry::all(state).next().map_or(nulls.row(0).data(), |held| held.value));
        Ok(self.encoder.decode(&held.collect::<Vec<_>>())?.swap_remove(0))
    }
}
