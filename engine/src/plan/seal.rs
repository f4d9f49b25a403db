//! Lets a run pass over a model without planning it or reading its receipts.
//!
//! A commit that leaves every span of a model up to date *seals* it with a hash of all that those
//! decisions rested on: the definition, the spans that were due, and each input's columns, extent and
//! rows. While the hash comes out the same and no input has work to do, so would the decisions.

use serde_json::json;

use super::open::due_range;
use super::{Graph, Node, State};
use crate::table::{Seal, content_hash};
use crate::time::Span;

impl Graph<'_> {
    /// The seal for a model whose staged spans are about to be committed, if none is left to do.
    pub fn seal(&self, index: usize) -> Option<Seal> {
        let node = &self.nodes[index];
        let is_done =
            |slot: &super::Slot| if slot.due { matches!(slot.state, State::Fresh) } else { slot.receipt.is_none() };
        node.model.as_ref().filter(|_| node.slots.iter().all(is_done))?;
        let hash = self.seal_hash(index, node.extent, |input| {
            Some((self.nodes[input].extent, content_hash(self.nodes[input].receipts())))
        })?;
        Some(Seal { extent: node.extent, hash })
    }

    /// `state_of` gives an input's extent and the hash of its rows.
    fn seal_hash(&self, index: usize, extent: Span, state_of: impl Fn(usize) -> Option<(Span, u64)>) -> Option<u64> {
        let table = self.nodes[index].table;
        let inputs = table.inputs.iter().filter(|input| **input != index).map(|input| {
            let node = &self.nodes[*input];
            Some(json!([node.table.layout, node.stored.columns(), state_of(*input)?]))
        });
        // Another release may prove other ranges, so it decides once for itself.
        let definition =
            json!([env!("CARGO_PKG_VERSION"), table.fingerprint, table.start, table.end, table.model()?.ignored]);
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
            node.dormant = node.table.model().is_some() && quiet[index].is_some() && !needed[index];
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
            && !node.has_pieces_to_split()
            && node.columns == node.stored.columns()
            && (0..node.slots.len()).all(is_fresh)
    }
}
