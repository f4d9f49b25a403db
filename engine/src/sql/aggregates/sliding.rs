//! A fold over a window frame that rows enter and leave.
//!
//! Nothing is ever subtracted, so a row that has left leaves no rounding error or NaN behind. The frame is two stacks.
//! Rows enter the newer one, which has a running total. They leave the older one, in which each entry covers a row and
//! all later ones of that stack. When it runs empty the newer one is turned over into it. So a row costs three merges,
//! whatever the frame's size.

use std::fmt;

use arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

use super::fold::{Fold, single_states};
use super::state::State;

pub(super) struct Sliding<F: Fold> {
    fold: F,
    /// The oldest row is last. States that keep their rows would grow with the square, so those cover one row each.
    older: Vec<F::State>,
    newer: Vec<F::State>,
    newer_total: F::State,
}

impl<F: Fold> Sliding<F> {
    pub fn new(fold: F) -> Self {
        Self { fold, older: Vec::new(), newer: Vec::new(), newer_total: State::empty() }
    }

    fn turn_over(&mut self) -> Result<()> {
        self.newer_total = State::empty();
        while let Some(mut state) = self.newer.pop() {
            if let Some(later) = self.older.last().filter(|_| !F::KEEPS_ROWS) {
                self.fold.merge(&mut state, later)?;
            }
            self.older.push(state);
        }
        Ok(())
    }
}

impl<F: Fold> fmt::Debug for Sliding<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Sliding")
    }
}

impl<F: Fold> Accumulator for Sliding<F> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for state in single_states(&self.fold, columns, None)? {
            self.fold.merge(&mut self.newer_total, &state)?;
            self.newer.push(state);
        }
        Ok(())
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for _ in 0..columns[0].len() {
            if self.older.is_empty() {
                self.turn_over()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let older = self.older.iter().rev().take(if F::KEEPS_ROWS { usize::MAX } else { 1 });
        let mut total = State::empty();
        for state in older.chain([&self.newer_total]) {
            self.fold.merge(&mut total, state)?;
        }
        self.fold.finish_one(&total)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame has no partial state")
    }

    fn size(&self) -> usize {
        self.older.iter().chain(&self.newer).map(|state| size_of::<F::State>() + state.heap_bytes()).sum()
    }
}
