//! Loads a source whose spans cannot be built one by one, before the jobs of a pass: its pieces have
//! rows of any span, or a row in one span may replace a row in another. All that a round changes is
//! swapped in one commit. When reading takes long, pieces that have not been started wait for another round.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Ledger;
use super::gather::{Gather, Gathered};
use super::job::unstage;
use crate::error::{Error, Result};
use crate::plan::Graph;
use crate::project::SourceRole;
use crate::table::{Manifest, Receipt, Swap, discard};
use crate::values::Column;

/// A round rewrites the spans that it touches, so it reads for this many times as long as that last took.
const READING_PER_WRITING: u32 = 3;

/// What a round has staged.
pub(super) struct Load {
    pub columns: Vec<Column>,
    pub manifest: Manifest,
    pub receipts: Vec<Arc<Receipt>>,
}

impl Graph<'_> {
    /// Commits what planning has amended in the sources' records. Returns whether the graph is out of date.
    pub(super) fn commit_amendments(&mut self, ledger: &mut Ledger) -> Result<bool> {
        let mut any = false;
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let Some(base) = node.unamended.take() else { continue };
            let Some(swap) = Swap::between(self.request.command(), &base, &node.stored) else { continue };
            // The spans of another calendar have no names in this one.
            let is_named = base.root.as_ref().is_some_and(|root| root.layout.agrees_with(&node.table.layout));
            let swapped = swap.commit(&*self.project.store, &mut base.clone());
            let lost = swapped.map_err(|error| error.about(&node.table.name))?.lost;
            for (start, old) in base.receipts.iter().filter(|_| is_named) {
                if !node.stored.receipts.contains_key(start) && !lost.contains(start) {
                    ledger.commit(index, old.span, Some(old), None, false);
                }
            }
            any = true;
        }
        Ok(any)
    }

    /// Returns whether it found a table to load, in which case the graph is out of date.
    pub(super) fn load(&mut self, ledger: &mut Ledger) -> bool {
        let mut any = false;
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let Some(source) = node.table.source().filter(|_| node.involved && node.error.is_none()) else { continue };
            let is_misfit = || !ledger.has_split(index) && !node.receipts().all(|receipt| receipt.fits(&node.columns));
            let outcome = match (&node.loose, source.connector.mirror()) {
                _ if node.former_keying().is_some() => self.unkey(index, ledger),
                (Some(loose), Some(mirror)) if loose.has_work() => self.pull(index, source, mirror, ledger),
                (Some(loose), None) if loose.has_work() || (source.keying.is_some() && is_misfit()) => {
                    self.load_pieces(index, source, ledger)
                }
                (None, _)
                    if let Some(keying) = &source.keying
                        && (node.slots.iter().any(|slot| slot.is_pending()) || is_misfit()) =>
                {
                    self.load_spans(index, source, keying, ledger)
                }
                _ => continue,
            };
            if let Err(error) = outcome {
                ledger.fail_table(index, error.about(&self.nodes[index].table.name));
                ledger.finish_split(index);
            }
            any = true;
        }
        any
    }

    pub(super) fn round_deadline(&self, ledger: &Ledger) -> Instant {
        Instant::now() + self.options.commit_every.max(ledger.last_writing * READING_PER_WRITING)
    }

    fn load_pieces(&mut self, index: usize, source: &SourceRole, ledger: &mut Ledger) -> Result<()> {
        let (node, allow_loss) = (&self.nodes[index], self.request.allow_loss);
        let Some(loose) = &node.loose else { return Ok(()) };
        if !allow_loss {
            loose.refuse_loss(node.owned(self.project))?;
        }
        let gone = loose.gone(allow_loss);
        let mut gather = Gather::new(self, index, source);
        let is_table = source.connector.is_table();
        let first_new = node.stored.manifest.pieces.iter().map(|loaded| loaded.owner + 1).max().unwrap_or(0);
        gather.deadline = (gone.is_empty() && !self.request.rebuild && !loose.parts_owners && !is_table)
            .then(|| (self.round_deadline(ledger), first_new));
        let mut gathered = gather.run((self, index), loose.to_load(), |wanted| loose.with_all_that_remain(wanted))?;
        node.table.add_declared(&mut gathered.columns);
        self.name_gathered_columns(index, &mut gathered, &gone);
        let began = Instant::now();
        let load = match &source.keying {
            Some(keying) => self.upsert_pieces(index, keying, &mut gathered, &gone, ledger.run)?,
            None => self.split(index, &mut gathered, &gone, ledger.run)?,
        };
        if let Some(error) = gathered.failures.values().next().filter(|_| is_table) {
            let stored = |receipt: &Receipt| node.stored.receipts.get(&receipt.span.start).map(Arc::as_ref);
            load.receipts.iter().for_each(|receipt| unstage(self.project, node.table, receipt, stored(receipt)));
            return Err(error.clone());
        }
        ledger.last_writing = began.elapsed();
        gathered.sound().for_each(|read| ledger.leave_out(index, || read.loaded.name.clone(), read.outside));
        let Gathered { reads, failures, is_complete, .. } = gathered;
        let is_empty = load.receipts.is_empty() && reads.iter().all(|read| failures.contains_key(&read.loaded.owner));
        if !(is_empty && !failures.is_empty()
            || self.commit_load(index, load, is_complete && failures.is_empty(), ledger)?)
        {
            return Ok(());
        }
        if !is_complete {
            // A round in which every piece failed is followed by one that reads them all.
            ledger.last_writing = if is_empty { Duration::from_secs(u32::MAX.into()) } else { ledger.last_writing };
            return Ok(());
        }
        ledger.finish_split(index);
        let others = failures.len().saturating_sub(1);
        failures.into_values().next().map_or(Ok(()), |error: Error| {
            Err(if others > 0 { error.about(format_args!("{} files failed; the first", others + 1)) } else { error })
        })
    }

    /// With `fills`, closed spans that have no rows count as built. Returns whether no other run came first.
    pub(super) fn commit_load(&mut self, index: usize, load: Load, fills: bool, ledger: &mut Ledger) -> Result<bool> {
        let (project, node) = (self.project, &mut self.nodes[index]);
        let (table, before, relaid) = (node.table, node.stored.clone(), node.is_relaid());
        let mut changes: BTreeMap<_, _> =
            before.receipts.keys().filter(|_| relaid).map(|start| (*start, None)).collect();
        changes.extend(load.receipts.iter().map(|receipt| (receipt.span.start, Some(receipt.clone()))));
        // Where an empty span would fail its check, a job of its own says so.
        if fills && table.checks.min_rows == 0 {
            let first = table.start.into_iter().chain(before.receipts.keys().chain(changes.keys()).copied()).min();
            let due = table.calendar().spans(node.due(first.unwrap_or(i64::MAX), self.options.now)?);
            for span in due.filter(|span| !before.receipts.contains_key(&span.start)) {
                changes
                    .entry(span.start)
                    .or_insert_with(|| Some(Arc::new(Receipt::empty(span, ledger.run, table.fingerprint))));
            }
        }
        let is_same = load.manifest.pieces.is_empty()
            && before.manifest.pieces.is_empty()
            && load.manifest.keyed == before.manifest.keyed;
        if changes.is_empty() && is_same && !relaid && load.columns == before.columns() {
            return Ok(true);
        }
        let (manifest, operation) = (Arc::new(load.manifest), if relaid { "resplit" } else { self.request.command() });
        let mut swap =
            Swap { manifest: Some(manifest.clone()), ..Swap::new(operation, table, load.columns, changes.clone()) };
        swap.origin = before.root.as_ref().filter(|_| relaid).map_or(swap.origin, |root| root.origin);
        let stored = |receipt: &Receipt| before.receipts.get(&receipt.span.start).map(Arc::as_ref).filter(|_| !relaid);
        if swap.commit(&*project.store, &mut node.stored)?.overtaken {
            load.receipts.iter().for_each(|receipt| unstage(project, table, receipt, stored(receipt)));
            discard(
                &*project.store,
                table,
                manifest.shadows().iter().filter(|file| !before.manifest.shadows().contains(file)),
            );
            return Ok(false);
        }
        for receipt in changes.values().flatten() {
            ledger.commit(index, receipt.span, stored(receipt), Some(receipt), false);
        }
        Ok(true)
    }
}
