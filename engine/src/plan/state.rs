//! Gathers the facts for each decision from the graph.

use std::ops::Range;

use super::decide::{self, Reason};
use super::{Graph, Node, Read, Slot, SlotId, State};
use crate::run::Ledger;
use crate::table::{Digest, InputRead, Receipt};
use crate::time::Span;

/// The state of some slots of one input.
#[derive(Clone, Default)]
pub(crate) struct Summary {
    slots: Range<usize>,
    digest: Digest,
    last_pending: Option<usize>,
    waiting: bool,
    failed: bool,
}

impl Summary {
    /// Makes this the summary of `slots`, adding only the new ones if it covered their first part.
    fn cover(&mut self, input: &Node, slots: &Range<usize>) {
        if self.slots.start != slots.start || self.slots.end > slots.end {
            *self = Self { slots: slots.start..slots.start, ..Self::default() };
        }
        for at in self.slots.end..slots.end {
            let slot = &input.slots[at];
            self.digest += slot.receipt.as_ref().map_or_else(Digest::default, |receipt| receipt.digest);
            match slot.state {
                State::Idle | State::Fresh => {}
                State::Pending { .. } => self.last_pending = Some(at),
                State::Waiting => self.waiting = true,
                State::Blocked | State::Failed(_) => self.failed = true,
            }
        }
        self.slots.end = slots.end;
    }
}

impl Node<'_> {
    /// The digest of all that is stored or staged in the partitions that meet `range`.
    pub fn digest_of(&self, range: Span) -> Digest {
        let mut summary = Summary::default();
        summary.cover(self, &self.meeting(range));
        summary.digest
    }

    /// Why a built span of a model or an export is stale, whatever rows its inputs have.
    pub fn own_reason(&self, slot: &Slot, receipt: &Receipt, forced: bool) -> Option<Reason> {
        decide::derived(receipt, self.table, forced).or_else(|| match &self.model {
            Some(model) => (self.is_rewired(receipt) || !receipt.fits(&model.shape.columns)).then_some(Reason::Columns),
            None if self.table.export().is_none() => None,
            None if receipt.shape.columns != self.columns => Some(Reason::Columns),
            None => (slot.pieces != receipt.pieces).then_some(Reason::Undelivered),
        })
    }

    pub(super) fn is_rewired(&self, receipt: &Receipt) -> bool {
        self.rewired.iter().any(|shape| shape.read_as == receipt.shape.read_as)
    }

    /// Of two runs that overlap, the one that read the clock first leaves the other's spans alone.
    fn follows_clock(&self, receipt: &Receipt, ledger: &Ledger) -> bool {
        self.table.model().is_some_and(|role| !role.ignores_clock)
            && self.has_clock_moved_since(receipt)
            && !receipt.shape.clock.is_some_and(|reading| ledger.was_running_at(reading))
    }

    /// Whether no more rows are to come in `range`. All of history is whatever there is so far.
    fn covers(&self, range: Span, now: i64) -> bool {
        let end = range.end.min(self.extent.end);
        let calendar = self.table.calendar();
        range.is_empty() || range.end == i64::MAX || calendar.is_whole() || calendar.span_at(end - 1).end <= now
    }
}

impl Graph<'_> {
    pub(super) fn decide_all(&mut self, ledger: &Ledger) {
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let table = node.table;
            let mut summaries = vec![Summary::default(); table.inputs.len()];
            for slot in 0..node.slots.len() {
                let id = (index, slot);
                let (node, own) = (&self.nodes[index], &self.nodes[index].slots[slot]);
                self.nodes[index].slots[slot].state = match (ledger.failure(index, own.span), table.source()) {
                    _ if !own.wanted => State::Idle,
                    (Some(error), _) => State::Failed(error.clone()),
                    _ if node.error.is_some() => State::Blocked,
                    (_, Some(_)) => self.decide_source(id, !ledger.has_built(index, own.span)),
                    (_, None) => self.decide_derived(id, &mut summaries, ledger),
                };
            }
        }
    }

    /// `again` is whether this run has yet to build the span.
    pub(super) fn decide_source(&self, (index, slot): SlotId, again: bool) -> State {
        let (node, slot) = (&self.nodes[index], &self.nodes[index].slots[slot]);
        let reason = match &slot.receipt {
            None if node.is_relaid() => Ok(Some(Reason::Resplit)),
            None => Ok(Some(Reason::Missing)),
            Some(receipt) if let Some(loose) = &node.loose => {
                Ok(receipt.owners.iter().any(|(owner, _)| loose.stale.contains(owner)).then_some(Reason::Split))
            }
            // A keyed table is loaded before the jobs, and a file that keeps changing must not keep the run there.
            Some(_) if node.table.keying().is_some() && !again => Ok(None),
            Some(receipt) if let Some(source) = node.table.source().filter(|_| node.listed) => {
                decide::listed(receipt, node.table, source, &slot.pieces, slot.forced && again, self.request.allow_loss)
            }
            // What cannot list its changes and has no spans can only be fetched each time.
            Some(receipt) => Ok(decide::fetched(
                receipt,
                slot.forced,
                node.lookback.covers(slot.span) || node.table.calendar().is_whole(),
            )
            .filter(|_| again)),
        };
        match reason {
            Ok(None) => State::Fresh,
            Ok(reason) => State::Pending { reason, after: None },
            Err(error) => State::Failed(error.about(node.table.subject(slot.span))),
        }
    }

    /// The state of a model's or an export's slot, now that others have settled.
    pub fn decide_again(&self, id: SlotId, ledger: &Ledger) -> State {
        self.decide_derived(id, &mut vec![Summary::default(); self.nodes[id.0].table.inputs.len()], ledger)
    }

    fn decide_derived(&self, id: SlotId, summaries: &mut [Summary], ledger: &Ledger) -> State {
        let index = id.0;
        let node = &self.nodes[index];
        let table = node.table;
        let slot = &node.slots[id.1];
        let forced = (slot.forced && !ledger.has_built(index, slot.span)) || ledger.doubts(index, slot.span);
        let mut reason = slot.receipt.as_ref().map_or(Some(Reason::Missing), |receipt| {
            node.own_reason(slot, receipt, forced)
                .or_else(|| node.follows_clock(receipt, ledger).then_some(Reason::Clock))
        });
        let receipt = slot.receipt.as_deref();
        let is_spared = receipt.zip(reason).is_some_and(|(receipt, reason)| self.spares(index, receipt, reason));
        let is_kept = reason.take_if(|_| is_spared) == Some(Reason::Meaning);
        let mut hindrances = Vec::new();
        for (at, ((input, read), summary)) in table.inputs.iter().zip(&slot.reads).zip(summaries).enumerate() {
            let source = &self.nodes[*input];
            summary.cover(source, &read.slots);
            let ignored = table.model().is_some_and(|role| role.ignored[at]);
            let patient = !table.partial && read.range.end != i64::MAX;
            if summary.failed || source.error.is_some() {
                hindrances.push((ignored, State::Blocked));
            } else if patient && (summary.waiting || !source.covers(read.range, self.options.now)) {
                hindrances.push((ignored, State::Waiting));
            } else if let Some(pending) = summary.last_pending {
                hindrances.push((ignored, State::Pending { reason: None, after: Some((*input, pending)) }));
            } else if let (None, Some(receipt), false) = (reason, &slot.receipt, ignored) {
                let same = match is_kept {
                    // The new release changes the rows of other models too, which must not cost a span its own.
                    true => source.table.model().is_some() || !source.has_changed_since(receipt),
                    false => {
                        decide::has_read(receipt, &source.table.name, (stated_range(read, slot.span), summary.digest))
                    }
                };
                reason = (!same).then_some(Reason::Input(at));
            }
        }
        // An input whose changes are ignored matters only to a span that is built for another reason.
        hindrances.retain(|(ignored, _)| !ignored || reason.is_some());
        let rank = |state: &State| [matches!(state, State::Blocked), matches!(state, State::Waiting)];
        match hindrances.into_iter().map(|(_, state)| state).max_by_key(rank) {
            Some(State::Pending { after, .. }) => State::Pending { reason, after },
            Some(state) => state,
            None => match reason {
                None => State::Fresh,
                Some(_) if node.unbound.is_some() => State::Waiting,
                Some(own) => {
                    self.refuse_loss(id, own).map_or_else(State::Failed, |()| State::Pending { reason, after: None })
                }
            },
        }
    }

    /// What a slot's receipt says of its inputs, if its job runs now.
    pub fn inputs_read(&self, (index, slot): SlotId) -> Vec<InputRead> {
        let (table, slot) = (self.nodes[index].table, &self.nodes[index].slots[slot]);
        let read = |(input, read): (&usize, &Read)| {
            let input = &self.nodes[*input];
            InputRead {
                table: input.table.name.clone(),
                range: stated_range(read, slot.span),
                digest: input.digest_of(read.range),
            }
        };
        table.inputs.iter().zip(&slot.reads).map(read).collect()
    }
}

fn stated_range(read: &Read, span: Span) -> Option<Span> {
    (read.range != span).then_some(read.range)
}
