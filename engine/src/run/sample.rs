//! Learns the columns of a source that has no rows yet, so that its models can be planned, and can
//! read its partitions from memory, in the same pass that loads it.

use super::Ledger;
use super::intake::{self, Scope};
use crate::error::{Error, Result, guarded};
use crate::plan::Graph;
use crate::table::Lake;
use crate::time::Span;

/// Where in a source's pending spans to look, in quarters. The first may be empty, or corrupt.
const PLACES: [usize; 4] = [0, 4, 2, 3];

impl Graph<'_> {
    /// A sample is only where the jobs start from: each still types every value that it reads.
    pub(crate) fn assess_with_samples(&mut self, ledger: &Ledger) -> Result<()> {
        self.assess(ledger)?;
        let new = |index: &usize| self.nodes[*index].table.source().is_some() && !self.nodes[*index].has_rows();
        let new: Vec<usize> = (0..self.nodes.len()).filter(new).collect();
        for place in PLACES {
            let mut sampled = false;
            for index in &new {
                let unbound = self
                    .descendants(*index)
                    .iter()
                    .zip(&self.nodes)
                    .any(|(below, node)| *below && node.unbound.is_some());
                if unbound || self.nodes[*index].columns.is_empty() {
                    sampled |= self.sample(*index, place);
                }
            }
            if sampled {
                self.assess(ledger)?;
            }
        }
        Ok(())
    }

    /// The input is kept for its job, so that nothing is fetched twice.
    fn sample(&mut self, index: usize, place: usize) -> bool {
        let node = &mut self.nodes[index];
        let (table, listed) = (node.table, node.listed);
        let Some(source) = table.source() else { return false };
        if node.slots.iter().any(|slot| matches!(slot.fetched, Some(Err(_)))) {
            return false;
        }
        let mut pending: Vec<_> =
            node.slots.iter_mut().filter(|slot| slot.is_pending() && !(listed && slot.pieces.is_empty())).collect();
        let at = pending.len().saturating_sub(1) * place / 4;
        let Some(slot) = pending.get_mut(at).filter(|slot| slot.fetched.is_none()) else { return false };
        // A fault is the job's to report.
        let columns = guarded(|| {
            if !source.stores {
                return Ok(Lake::survey(table, source, Span::ALL, &slot.pieces, &[])?.1.columns);
            }
            let input =
                slot.fetched.insert(source.connector.fetch(slot.span, &slot.pieces)).as_ref().map_err(Error::clone)?;
            Ok(intake::read(table, Scope::Span(slot.span), &**input, &[], None)?.shape.columns)
        });
        let columns = columns.unwrap_or_default();
        let found = !columns.is_empty();
        if found {
            node.columns = columns;
            table.add_declared(&mut node.columns);
        }
        found
    }
}
