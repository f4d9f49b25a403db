//! Protects the spans of a model that cannot be computed again as they were.
//!
//! A span that read an input in `ignore_changes` is the only record of what that input was. A new
//! definition must not overwrite it unasked, and neither must a new release, which also spares the
//! spans that `accept` kept under a definition that is gone.

use std::sync::Arc;

use super::{Graph, Node, Reason, SlotId, State, decide};
use crate::error::{Error, Result};
use crate::table::{InputRead, Kept, Receipt, Shape};
use crate::values::{Column, Type, find_column};

const MOST_DIGITS: u8 = 38;

impl Graph<'_> {
    /// Looks up what old receipts do not say of themselves: whether they were accepted.
    pub(super) fn find_accepted(&mut self) -> Result<()> {
        for node in self.nodes.iter_mut().filter(|node| node.accepted.is_none()) {
            let is_old =
                |receipt: &Receipt| receipt.shape.meaning.is_first() && decide::is_outdated(node.table, receipt);
            if node.slots.iter().any(|slot| slot.wanted && slot.base.as_deref().is_some_and(is_old)) {
                node.accepted = Some(node.stored.accepted_in_log(&*self.project.store)?);
            }
        }
        Ok(())
    }

    /// Why a model's definition need not give a receipt's rows, even over the inputs whose changes count.
    pub fn why_irreproducible(&self, index: usize, receipt: &Receipt) -> Option<String> {
        let node = &self.nodes[index];
        let was_accepted = receipt.shape.meaning.is_first()
            && node.accepted.as_ref().is_some_and(|starts| starts.contains(&receipt.span.start));
        match receipt.kept.or(was_accepted.then_some(Kept::Accepted)) {
            Some(Kept::Accepted) => Some("it was accepted under another definition".into()),
            Some(Kept::Upgraded) => Some("it was kept from an earlier release".into()),
            None => {
                self.lost_input(index, receipt).map(|name| format!("{name}, whose changes are ignored, has changed"))
            }
        }
    }

    /// An input in `ignore_changes` that no longer has the rows that a receipt's job read.
    fn lost_input(&self, index: usize, receipt: &Receipt) -> Option<&str> {
        let table = self.nodes[index].table;
        let ignored = table.inputs.iter().zip(&table.model()?.ignored).filter(|(_, ignored)| **ignored);
        let mut inputs = ignored.map(|(input, _)| &self.nodes[*input]);
        inputs.find(|input| input.has_changed_since(receipt)).map(|input| input.table.name.as_str())
    }

    /// As `lost_input`, or the clock. `verify` can set that back, but a job cannot.
    pub fn lost_input_or_clock(&self, index: usize, receipt: &Receipt) -> Option<&str> {
        let node = &self.nodes[index];
        let has_lost_clock = node.table.model()?.ignores_clock && node.has_clock_moved_since(receipt);
        self.lost_input(index, receipt).or(has_lost_clock.then_some("the clock"))
    }

    /// Whether an input whose changes count has changed since a receipt's job read it.
    pub fn has_new_input(&self, index: usize, receipt: &Receipt) -> bool {
        let node = &self.nodes[index];
        let Some(role) = node.table.model() else { return false };
        let mut inputs = node.table.inputs.iter().zip(&role.ignored);
        inputs.any(|(input, ignored)| !ignored && self.nodes[*input].has_changed_since(receipt))
            || (!role.ignores_clock && node.has_clock_moved_since(receipt))
    }

    /// Whether a span keeps its rows, in the table's new types, where this reason would have another one rebuilt.
    pub(super) fn spares(&self, index: usize, receipt: &Receipt, reason: Reason) -> bool {
        match reason {
            Reason::Meaning => self.why_irreproducible(index, receipt).is_some(),
            // Only an ignored input can have changed the types then.
            Reason::Columns if !self.request.allow_loss && !self.nodes[index].is_rewired(receipt) => {
                self.lost_input(index, receipt).is_some()
            }
            _ => false,
        }
    }

    /// Refuses a job that would replace rows which nothing can give again, unless its inputs call for that anyway.
    pub(super) fn refuse_loss(&self, (index, at): SlotId, reason: Reason) -> Result<()> {
        if self.request.allow_loss || matches!(reason, Reason::Input(_) | Reason::Clock) {
            return Ok(());
        }
        let node = &self.nodes[index];
        let slot = &node.slots[at];
        let replaced: Vec<&Receipt> = if node.is_relaid() {
            let earlier = node.stored.receipts.range(..slot.span.end).rev().map(|(_, receipt)| &**receipt);
            earlier.take_while(|receipt| receipt.span.end > slot.span.start).collect()
        } else {
            let is_lost = |receipt: &&Receipt| {
                self.lost_input_or_clock(index, receipt).is_some() && !self.has_new_input(index, receipt)
            };
            slot.receipt.as_deref().filter(is_lost).into_iter().collect()
        };
        let Some(input) = replaced.iter().find_map(|receipt| self.lost_input_or_clock(index, receipt)) else {
            return Ok(());
        };
        let rows = node.stored.describe_rows(replaced.iter().rev().map(|receipt| (receipt.span, receipt.digest.rows)));
        let message = format!("{input} has changed since it was built, so building it again would rewrite its history");
        let take = format!("take {input} as it is now with --allow-loss, which replaces {rows}");
        Err(Error::data(message).about(node.table.subject(slot.span)).hint(match reason {
            Reason::Forced | Reason::Missing => take,
            _ => format!("keep its rows with `spanwise accept {}`, or {take}", node.table.name),
        }))
    }

    /// Whether a slot needs no job only because this release cannot compute it again.
    pub fn is_kept(&self, (index, at): SlotId) -> bool {
        let node = &self.nodes[index];
        let slot = &node.slots[at];
        let needs_no_job = match slot.state {
            State::Fresh => true,
            State::Pending { reason: None, after: Some((input, _)) } => self.nodes[input].table.model().is_some(),
            _ => false,
        };
        needs_no_job && slot.receipt.as_ref().is_some_and(|receipt| decide::is_outdated(node.table, receipt))
    }

    /// A slot's receipt, as if its rows had been built now. What it read of ignored inputs stays on record.
    pub fn restamped(&self, (index, at): SlotId, run: u64, kept: Kept) -> Option<Receipt> {
        let node = &self.nodes[index];
        let old = node.slots[at].receipt.as_deref()?;
        let model = node.model.as_ref()?;
        let read = |((now, input), ignored): ((InputRead, &usize), &bool)| {
            old.input(&self.nodes[*input].table.name).filter(|_| *ignored).cloned().unwrap_or(now)
        };
        let reads = self.inputs_read((index, at)).into_iter().zip(&node.table.inputs);
        let shape = Shape {
            columns: old.shape.columns.clone(),
            clock: model.shape.clock.map(|now| old.shape.clock.unwrap_or(now)),
            ..Shape::clone(&model.shape)
        };
        Some(Receipt {
            run,
            definition: node.table.fingerprint,
            inputs: reads.zip(&node.table.model()?.ignored).map(read).collect(),
            shape: Arc::new(shape),
            kept: Some(kept),
            ..old.clone()
        })
    }
}

impl Node<'_> {
    /// A model's columns, with as many decimal places as the spans that were kept in an upgrade have.
    pub fn with_kept_places<'r>(
        &self,
        columns: &[Column],
        receipts: impl Iterator<Item = &'r Arc<Receipt>>,
    ) -> Vec<Column> {
        let mut columns = columns.to_vec();
        let kept = receipts
            .filter(|receipt| receipt.kept == Some(Kept::Upgraded) && receipt.definition == self.table.fingerprint);
        for old in
            kept.flat_map(|receipt| receipt.shape.in_files().filter(|_| receipt.digest.rows > 0)).map(|(_, old)| old)
        {
            if let Some(at) = find_column(&columns, &old.name)
                && let (Type::Decimal(_, places), Type::Decimal(digits, fewer)) = (&old.ty, &columns[at].ty)
                && places > fewer
            {
                columns[at].ty = Type::Decimal((digits + places.abs_diff(*fewer)).min(MOST_DIGITS), *places);
            }
        }
        columns
    }

    /// Whether it has other rows than a receipt's job read of it.
    pub(super) fn has_changed_since(&self, receipt: &Receipt) -> bool {
        let differs = |then: &InputRead| self.digest_of(then.range.unwrap_or(receipt.span)) != then.digest;
        receipt.input(&self.table.name).is_some_and(differs)
    }

    pub(super) fn has_clock_moved_since(&self, receipt: &Receipt) -> bool {
        let now = self.model.as_ref().and_then(|model| model.shape.clock);
        now.zip(receipt.shape.clock).is_some_and(|(now, then)| now != then)
    }
}
