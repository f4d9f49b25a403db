//! Lets a run pass over a model without planning it or reading its receipts.
//!
//! A commit that leaves every span of a model up to date *seals* it with a hash of all that those
//! decisions rested on: the definition, the spans that were due, and each input's columns, extent and
//! rows. While the hash comes out the same and no input has work to do, so would the decisions. The seal
//! of a model that uses the run's clock holds only while that reads the same.

use serde_json::json;

use super::open::due_range;
use super::{Graph, Node, Slot, State};
use crate::table::{Meaning, Seal, content_hash};
use crate::time::{Calendar, Every, Span};

impl Graph<'_> {
    /// The seal for a model whose staged spans are about to be committed, if none is left to do.
    pub fn seal(&self, index: usize) -> Option<Seal> {
        let node = &self.nodes[index];
        let is_done = |(at, slot): (usize, &Slot)| match slot.due {
            true => matches!(slot.state, State::Fresh) && !self.is_kept((index, at)),
            false => slot.receipt.is_none(),
        };
        let model =
            node.model.as_ref().filter(|_| node.is_extent_settled() && node.slots.iter().enumerate().all(is_done))?;
        let now = self.options.now;
        let today = || Calendar::new(Every::Day, node.table.calendar().zone.clone()).span_at(now);
        let reading = model.shape.clock.filter(|_| node.table.model().is_some_and(|role| !role.ignores_clock));
        let during = reading.map(|reading| if reading == now { Span::new(now, now + 1) } else { today() });
        let hash = self.seal_hash(index, node.extent, |input| {
            Some((self.nodes[input].extent, content_hash(self.nodes[input].receipts())))
        })?;
        Some(Seal { extent: node.extent, hash, during })
    }

    /// `state_of` gives an input's extent and the hash of its rows.
    fn seal_hash(&self, index: usize, extent: Span, state_of: impl Fn(usize) -> Option<(Span, u64)>) -> Option<u64> {
        let table = self.nodes[index].table;
        let inputs = table.inputs.iter().filter(|input| **input != index).map(|input| {
            let node = &self.nodes[*input];
            Some(json!([node.table.layout, node.stored.columns(), state_of(*input)?]))
        });
        // Another release may prove other ranges, so it decides once for itself.
        let release = json!([env!("CARGO_PKG_VERSION"), Meaning::CURRENT]);
        let role = table.model()?;
        let definition = json!([release, table.fingerprint, table.start, table.end, role.ignored, role.ignores_clock]);
        let parts =
            json!([definition, due_range(table, extent, self.options.now), inputs.collect::<Option<Vec<_>>>()?]);
        Some(xxhash_rust::xxh3::xxh3_64(parts.to_string().as_bytes()))
    }

    /// Marks the models whose seals hold, and that no table with work to do reads.
    pub(super) fn find_dormant(&mut self) {
        // For each table with nothing to do: its extent and the hash of its rows.
        let mut quiet: Vec<Option<(Span, u64)>> = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let sealed = || {
                let root = node.stored.root.as_ref()?;
                let seal = root
                    .seal
                    .filter(|seal| seal.during.is_none_or(|during| during.contains(self.options.now)))
                    .filter(|seal| self.seal_hash(index, seal.extent, |input| quiet[input]) == Some(seal.hash))?;
                Some((seal.extent, root.content))
            };
            quiet.push(match node.table.source() {
                Some(_) => self.is_quiet(index, node).then(|| (node.extent, content_hash(node.receipts()))),
                None => sealed(),
            });
        }
        let mut needed = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter_mut().enumerate().rev() {
            node.dormant =
                node.table.model().is_some() && quiet[index].is_some() && !needed[index] && !node.has_new_checks();
            node.table.inputs.iter().for_each(|input| needed[*input] |= !node.dormant);
            if node.dormant {
                node.columns = node.stored.columns().to_vec();
            }
        }
    }

    fn is_quiet(&self, index: usize, node: &Node) -> bool {
        let is_fresh = |at: usize| !node.slots[at].due || matches!(self.decide_source((index, at), true), State::Fresh);
        node.involved
            && node.error.is_none()
            && !node.is_relaid()
            && node.former_keying().is_none()
            && !node.has_pieces_to_split()
            && node.columns == node.stored.columns()
            && (0..node.slots.len()).all(is_fresh)
    }
}
