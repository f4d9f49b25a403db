//! An aggregate as a state, a way to add a row to it, and a way to merge two; and DataFusion's accumulators from that.

use std::fmt;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::state::State;

pub(super) trait Fold: Send + Sync + 'static {
    type State: State;
    /// A batch of arguments, ready to be read by row.
    type Batch;
    /// Whether a state grows with its rows.
    const KEEPS_ROWS: bool = false;

    /// The columns are the arguments, and then the keys of the call's ORDER BY.
    fn read(&self, columns: &[ArrayRef]) -> Result<Self::Batch>;

    /// Which rows are left out for their NULLs.
    fn nulls(&self, columns: &[ArrayRef]) -> Option<NullBuffer> {
        any_null(columns)
    }

    fn add(&self, state: &mut Self::State, batch: &Self::Batch, row: usize) -> Result<()>;

    fn merge(&self, state: &mut Self::State, later: &Self::State) -> Result<()>;

    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef>;

    fn finish_one(&self, state: &Self::State) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.finish(std::slice::from_ref(state))?, 0)
    }
}

pub(super) fn any_null(columns: &[ArrayRef]) -> Option<NullBuffer> {
    columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()))
}

/// The rows that are not NULL and pass the aggregate's FILTER, unless that is all of them.
pub(super) fn counted(nulls: Option<&NullBuffer>, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passed = filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
    NullBuffer::union(nulls, passed.as_ref())
}

/// Calls `visit` with each row that counts.
#[inline]
fn each_row<F: Fold>(
    fold: &F,
    columns: &[ArrayRef],
    filter: Option<&BooleanArray>,
    mut visit: impl FnMut(&F::Batch, usize) -> Result<()>,
) -> Result<()> {
    let batch = fold.read(columns)?;
    match counted(fold.nulls(columns).as_ref(), filter) {
        None => (0..columns[0].len()).try_for_each(|row| visit(&batch, row)),
        Some(rows) => rows.valid_indices().try_for_each(|row| visit(&batch, row)),
    }
}

/// A state for each row by itself.
pub(super) fn single_states<F: Fold>(
    fold: &F,
    columns: &[ArrayRef],
    filter: Option<&BooleanArray>,
) -> Result<Vec<F::State>> {
    let mut states = vec![F::State::empty(); columns[0].len()];
    each_row(fold, columns, filter, |batch, row| fold.add(&mut states[row], batch, row))?;
    Ok(states)
}

/// Folds each run of so many rows.
pub(super) fn fold_runs<F: Fold>(
    fold: &F,
    columns: &[ArrayRef],
    lengths: impl ExactSizeIterator<Item = usize>,
) -> Result<ArrayRef> {
    let mut states = vec![F::State::empty(); lengths.len()];
    let runs: Vec<_> = lengths.enumerate().flat_map(|(run, length)| std::iter::repeat_n(run, length)).collect();
    each_row(fold, columns, None, |batch, row| fold.add(&mut states[runs[row]], batch, row))?;
    fold.finish(&states)
}

/// Folds all rows into one state.
pub(super) struct Ungrouped<F: Fold> {
    fold: F,
    state: F::State,
}

impl<F: Fold> Ungrouped<F> {
    pub fn new(fold: F) -> Self {
        Self { fold, state: State::empty() }
    }
}

impl<F: Fold> fmt::Debug for Ungrouped<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Ungrouped")
    }
}

impl<F: Fold> Accumulator for Ungrouped<F> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        // A local state can stay in registers.
        let mut state = std::mem::replace(&mut self.state, State::empty());
        each_row(&self.fold, columns, None, |batch, row| self.fold.add(&mut state, batch, row))?;
        self.state = state;
        Ok(())
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        F::State::from_columns(columns).try_for_each(|later| self.fold.merge(&mut self.state, &later))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let columns = State::to_columns(std::slice::from_ref(&self.state));
        columns.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.fold.finish_one(&self.state)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.state.heap_bytes()
    }
}

/// Keeps a state for each group.
pub(super) struct Grouped<F: Fold> {
    fold: F,
    states: Vec<F::State>,
    heap_bytes: usize,
}

impl<F: Fold> Grouped<F> {
    pub fn new(fold: F) -> Self {
        Self { fold, states: Vec::new(), heap_bytes: 0 }
    }

    fn take(&mut self, emit: EmitTo) -> Vec<F::State> {
        let states = emit.take_needed(&mut self.states);
        self.heap_bytes -= states.iter().map(State::heap_bytes).sum::<usize>();
        states
    }
}

/// Changes a state, and keeps count of the memory that it holds.
#[inline]
fn tracked<S: State>(state: &mut S, heap_bytes: &mut usize, change: impl FnOnce(&mut S) -> Result<()>) -> Result<()> {
    *heap_bytes -= state.heap_bytes();
    let outcome = change(state);
    *heap_bytes += state.heap_bytes();
    outcome
}

impl<F: Fold> GroupsAccumulator for Grouped<F> {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        let Self { fold, states, heap_bytes } = self;
        states.resize(total, State::empty());
        each_row(fold, columns, filter, |batch, row| {
            tracked(&mut states[groups[row]], heap_bytes, |state| fold.add(state, batch, row))
        })
    }

    fn merge_batch(&mut self, columns: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let Self { fold, states, heap_bytes } = self;
        states.resize(total, State::empty());
        F::State::from_columns(columns)
            .zip(groups)
            .try_for_each(|(later, group)| tracked(&mut states[*group], heap_bytes, |state| fold.merge(state, &later)))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(State::to_columns(&self.take(emit)))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let states = self.take(emit);
        self.fold.finish(&states)
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(State::to_columns(&single_states(&self.fold, columns, filter)?))
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<F::State>() + self.heap_bytes
    }
}
