//! Marks the slots that a request wants: those that it names, and all that they need.

use super::{Graph, decide};
use crate::error::{Error, Result};
use crate::run::Ledger;
use crate::table::Receipt;

impl Graph<'_> {
    pub(super) fn select(&mut self) -> Result<()> {
        for slot in self.nodes.iter_mut().flat_map(|node| &mut node.slots) {
            (slot.wanted, slot.forced) = (false, false);
        }
        for index in 0..self.nodes.len() {
            let named = self.request.tables.iter().any(|name| name.eq_ignore_ascii_case(&self.nodes[index].table.name));
            let node = &mut self.nodes[index];
            if node.involved && node.table.source().is_some_and(|source| source.shows_bad_rows_of.is_some()) {
                // It follows its source, whichever of that one's spans are asked for.
                node.slots.iter_mut().for_each(|slot| slot.wanted = true);
                if !named {
                    continue;
                }
            }
            if named || self.request.tables.is_empty() {
                self.select_own(index, named)?;
            }
        }
        if self.request.rebuild {
            self.select_dependants();
        }
        (0..self.nodes.len()).rev().for_each(|index| self.select_needs(index));
        Ok(())
    }

    /// Rebuilding a span whose rows were split from pieces means reading those again, once a run.
    pub(super) fn force_pieces(&mut self, ledger: &Ledger) {
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let Some(loose) = &mut node.loose else { continue };
            node.slots
                .iter()
                .filter(|slot| slot.forced)
                .filter_map(|slot| slot.receipt.as_ref())
                .for_each(|receipt| loose.force(receipt));
            if ledger.has_split(index) || node.error.is_some() {
                loose.stale.clear();
            }
            let is_mirror = node.table.source().is_some_and(|source| source.connector.mirror().is_some());
            if let Some(loose) = node.loose.as_ref().filter(|loose| loose.has_work())
                && !(self.request.allow_loss || is_mirror || node.is_relaid() || node.former_keying().is_some())
            {
                node.error =
                    loose.refuse_loss(node.owned(self.project)).err().map(|error| error.about(&node.table.name));
            }
        }
    }

    fn select_own(&mut self, index: usize, named: bool) -> Result<()> {
        let (request, node) = (self.request, &mut self.nodes[index]);
        let calendar = node.table.calendar();
        let range = request.range.resolve(calendar)?;
        let mut chosen = vec![request.spans.is_empty(); node.slots.len()];
        for key in &request.spans {
            let slots = node.meeting(calendar.parse(key)?);
            if !node.slots[slots.clone()].iter().any(|slot| slot.due)
                && node.error.is_none()
                && node.unbound.is_none()
                && !node.has_pieces_to_split()
            {
                let mut due = node.slots.iter().filter(|slot| slot.due).map(|slot| calendar.key(slot.span));
                let hint = due.next().map_or("it has no closed spans yet".into(), |first| {
                    format!("its spans run from {first} through {}", due.next_back().unwrap_or(first.clone()))
                });
                return Err(Error::usage(format!("{} has no span {key}", node.table.name)).hint(hint));
            }
            chosen[slots].fill(true);
        }
        for (slot, chosen) in node.slots.iter_mut().zip(chosen) {
            let within = (range.start < slot.span.end && slot.span.end <= range.end) || (named && calendar.is_whole());
            slot.wanted = slot.due && chosen && within;
            slot.forced = slot.wanted && request.rebuild;
        }
        Ok(())
    }

    fn select_dependants(&mut self) {
        for index in 0..self.nodes.len() {
            for slot in 0..self.nodes[index].slots.len() {
                let (node, nodes) = (&self.nodes[index], &self.nodes);
                let mut reads = node.table.inputs.iter().zip(&node.slots[slot].reads);
                let follows = reads
                    .any(|(input, read)| nodes[*input].slots[read.slots.clone()].iter().rev().any(|slot| slot.wanted));
                let slot = &mut self.nodes[index].slots[slot];
                slot.wanted |= follows && slot.due;
            }
        }
    }

    fn select_needs(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let table = node.table;
        // One commit cannot mix two calendars, nor the types of two releases, so such a model is rebuilt whole.
        let is_retyped = |receipt: &Receipt| decide::is_outdated(table, receipt) && !receipt.fits(&node.columns);
        if table.model().is_some()
            && node.slots.iter().any(|slot| slot.wanted)
            && (node.is_relaid() || node.receipts().any(|receipt| is_retyped(receipt)))
        {
            node.slots.iter_mut().for_each(|slot| slot.wanted = slot.due);
        }
        // A model's own earlier spans come first, because they have needs of their own.
        let mut inputs: Vec<_> = table.inputs.iter().copied().enumerate().collect();
        inputs.sort_by_key(|(_, input)| *input != index);
        for (at, input) in inputs {
            let mut marked = 0..0;
            for slot in (0..self.nodes[index].slots.len()).rev() {
                let own = &self.nodes[index].slots[slot];
                let Some(needed) = own.wanted.then(|| own.reads[at].slots.clone()) else { continue };
                let end = if marked.start <= needed.end && needed.end <= marked.end {
                    marked.start.max(needed.start)
                } else {
                    needed.end
                };
                self.nodes[input].slots[needed.start..end].iter_mut().for_each(|slot| slot.wanted = slot.due);
                marked = needed;
            }
        }
    }
}
