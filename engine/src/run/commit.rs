//! One pass: takes in its jobs' results, and swaps them in, upstream before downstream.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::ThreadPool;

use super::job::{Staged, unstage};
use super::{Event, Ledger, Report};
use crate::error::{Error, Result};
use crate::plan::{Graph, SlotId, State};
use crate::table::{Manifest, Swap};
use crate::values::grow;

pub(super) struct Pass<'a> {
    pub graph: Graph<'a>,
    pub ledger: &'a mut Ledger,
    pub pool: &'a ThreadPool,
    /// For each node: its results are worthless in this pass, so it runs and commits no more.
    suspended: Vec<bool>,
    /// For each source: its columns are not those that its models were planned for.
    reshaped: Vec<bool>,
    /// Whether another pass has work to do.
    pub again: bool,
    pub operation: &'static str,
}

impl<'a> Pass<'a> {
    pub fn new(graph: Graph<'a>, ledger: &'a mut Ledger, pool: &'a ThreadPool) -> Self {
        let (none, operation) = (vec![false; graph.nodes.len()], graph.request.command());
        Self { graph, ledger, pool, suspended: none.clone(), reshaped: none, again: false, operation }
    }

    /// Returns the run's report, unless another pass is needed.
    pub fn run(mut self) -> Result<Option<Report>> {
        let mut deferred = false;
        for index in 0..self.graph.nodes.len() {
            let node = &self.graph.nodes[index];
            if node.table.source().is_some()
                && node.involved
                && node.error.is_none()
                && !node.receipts().all(|receipt| receipt.fits(&node.columns))
            {
                self.reshape(index);
            } else if let Some(error) = node.unbound.as_ref().filter(|_| node.involved) {
                let mut inputs =
                    node.table.inputs.iter().filter(|input| **input != index).map(|input| &self.graph.nodes[*input]);
                if node.error.is_none() && inputs.all(|input| input.unbound.is_none() && !input.columns.is_empty()) {
                    let warning = format!(
                        "{}; it is tried again once its sources are loaded",
                        self.graph.project.hide_secrets(error.clone()).message()
                    );
                    (self.graph.options.on_event)(Event::Warning(&warning));
                }
                self.suspended[index] = true;
                deferred |= node.slots.iter().any(|slot| slot.is_pending());
            }
        }
        while self.run_jobs(|table| table.export().is_none()) {
            for index in (0..self.graph.nodes.len()).filter(|index| self.has_outgrown_types(*index)).collect::<Vec<_>>()
            {
                self.conclude(index);
            }
            self.commit_so_far();
        }
        if self.graph.options.stop.is_requested() {
            self.commit_so_far();
            (0..self.graph.nodes.len()).for_each(|index| self.unstage(index));
            return Ok(Some(self.ledger.report(&self.graph)));
        }
        for index in 0..self.graph.nodes.len() {
            if self.graph.nodes[index].table.export().is_none() && self.graph.nodes[index].involved {
                self.conclude(index);
                self.again |= !self.graph.nodes[index].is_extent_settled();
            }
        }
        self.again |= self.graph.has_unlisted_bad_rows();
        if self.again || deferred {
            return Ok(None);
        }
        self.export();
        if !self.again {
            (0..self.graph.nodes.len()).for_each(|index| self.check_stored(index));
            (0..self.graph.nodes.len()).for_each(|index| self.graph.warn_of_missed_renames(index));
        }
        Ok((!self.again || self.graph.options.stop.is_requested()).then(|| self.ledger.report(&self.graph)))
    }

    pub fn is_suspended(&self, node: usize) -> bool {
        self.suspended[node]
    }

    /// Whether a source has results that cannot be committed until other partitions are rewritten.
    pub fn has_outgrown_types(&self, index: usize) -> bool {
        let node = &self.graph.nodes[index];
        self.reshaped[index]
            && !self.suspended[index]
            && node.slots.iter().any(|slot| slot.is_staged())
            && !node.receipts().all(|receipt| receipt.fits(&node.columns))
    }

    pub fn is_reshaped(&self, node: usize) -> bool {
        self.reshaped[node]
    }

    /// Leaves all that reads a source to the next pass, which plans it for the source's new columns.
    pub fn reshape(&mut self, source: usize) {
        if !std::mem::replace(&mut self.reshaped[source], true) {
            self.again |= self.suspend_descendants(source);
        }
    }

    /// Returns whether the request involves any of them.
    fn suspend_descendants(&mut self, node: usize) -> bool {
        let mut any = false;
        for (index, _) in self.graph.descendants(node).into_iter().enumerate().filter(|(_, below)| *below) {
            self.suspended[index] = true;
            self.ledger.pardon(index);
            any |= self.graph.nodes[index].involved;
        }
        any
    }

    /// Gives up a node's work in this pass, and has the next pass decide again.
    pub fn start_over(&mut self, index: usize) {
        self.suspend_descendants(index);
        (self.suspended[index], self.again) = (true, true);
    }

    /// Fails a table as a whole, from the next pass on.
    pub fn fail_table(&mut self, index: usize, error: Error) {
        self.ledger.fail_table(index, error);
        self.start_over(index);
    }

    pub fn stage(&mut self, (index, at): SlotId, result: Result<Staged>) {
        for warning in result.iter().flat_map(|staged| &staged.warnings) {
            (self.graph.options.on_event)(Event::Warning(warning));
        }
        let result = result.and_then(|staged| self.adopt_columns((index, at), staged));
        let table = self.graph.nodes[index].table;
        let slot = &mut self.graph.nodes[index].slots[at];
        match result {
            Ok(staged) => {
                self.ledger.leave_out(index, || table.key(slot.span), staged.outside);
                (slot.receipt, slot.kept, slot.state) = (Some(staged.receipt), staged.kept, State::Fresh);
            }
            Err(error) => {
                let span = slot.span;
                slot.state = State::Failed(error.clone());
                if !self.suspended[index] {
                    self.ledger.fail(index, span, error);
                }
            }
        }
    }

    /// Grows a source's columns to hold a job's. A value that would widen a column out from under a
    /// model is far more likely a fault than a change of type, so it fails its span.
    fn adopt_columns(&mut self, (index, at): SlotId, staged: Staged) -> Result<Staged> {
        let (node, found) = (&self.graph.nodes[index], &staged.receipt.shape.columns);
        if !node.table.discovers_columns() || *found == node.columns {
            return Ok(staged);
        }
        let columns = grow(&node.columns, found);
        if let Some(witness) = staged
            .widened
            .first()
            .filter(|_| columns != node.columns && self.graph.broken_by(index, &columns).is_some())
        {
            unstage(self.graph.project, node.table, &staged.receipt, node.slots[at].base.as_deref());
            return Err(witness.clone().about(node.table.subject(node.slots[at].span)));
        }
        if columns != node.columns || !staged.receipt.fits(&columns) {
            self.graph.nodes[index].columns = columns;
            self.reshape(index);
        }
        Ok(staged)
    }

    /// Commits what can stand by itself while jobs still run.
    pub fn commit_so_far(&mut self) {
        let mut held = self.suspended.clone();
        for index in 0..held.len() {
            let node = &self.graph.nodes[index];
            held[index] |= self.suspended[index]
                || (node.is_relaid() && node.table.export().is_none())
                || node.table.inputs.iter().any(|input| held[*input])
                || !node.receipts().all(|receipt| receipt.fits(&node.columns));
            if !held[index] && node.slots.iter().any(|slot| slot.is_staged()) {
                self.commit(index);
                held[index] = self.suspended[index];
            }
        }
    }

    /// Commits the rest of a table's changes, or drops them if they are worthless.
    pub fn conclude(&mut self, index: usize) {
        let node = &self.graph.nodes[index];
        let incomplete = || node.slots.iter().any(|slot| matches!(slot.state, State::Failed(_) | State::Blocked));
        if !self.suspended[index]
            && node.is_relaid()
            && node.table.model().is_some()
            && node.error.is_none()
            && incomplete()
        {
            // The next pass blocks every span, and would no longer say which were refused.
            for slot in &node.slots {
                if let State::Failed(error) = &slot.state {
                    self.ledger.fail(index, slot.span, error.clone());
                }
            }
            let error =
                Error::data("its new calendar takes effect once every span has been built").about(&node.table.name);
            self.fail_table(index, error.hint("the table keeps its previous rows; mend what failed and run again"));
        } else if !self.suspended[index] && node.error.is_none() && node.unbound.is_none() {
            self.keep_irreproducible(index);
            self.fit_kept_places(index);
            let node = &mut self.graph.nodes[index];
            // No job of a program has shown its columns, so the table's stand.
            if node.model.is_some() && node.columns.is_empty() {
                node.columns = node.stored.columns().to_vec();
            }
            let pool = self.pool;
            pool.install(|| self.conform(index));
            if !self.suspended[index] {
                self.commit(index);
            }
        }
        self.unstage(index);
    }

    fn unstage(&mut self, index: usize) {
        let (project, node) = (self.graph.project, &mut self.graph.nodes[index]);
        for slot in node.slots.iter_mut().filter(|slot| slot.is_staged()) {
            if let Some(staged) = std::mem::replace(&mut slot.receipt, slot.base.clone()) {
                unstage(project, node.table, &staged, slot.base.as_deref());
            }
        }
    }

    pub fn commit(&mut self, index: usize) {
        // After another run's commit, the stored table may hold more than this pass has seen.
        let seal = self.graph.seal(index).filter(|_| !self.again);
        let inputs = self.graph.nodes[index].table.inputs.iter().map(|input| &self.graph.nodes[*input]);
        let inputs = inputs.filter_map(|input| Some((input.table.name.clone(), input.stored.version()?))).collect();
        let (project, node) = (self.graph.project, &mut self.graph.nodes[index]);
        let (table, relaid) = (node.table, node.is_relaid());
        let mut columns = node.columns.clone();
        table.add_declared(&mut columns);
        // An earlier commit of this pass may have shown that another run replaced a receipt.
        let mut outdated = false;
        let mut changes = BTreeMap::new();
        for slot in node.slots.iter().filter(|slot| slot.is_staged()) {
            if relaid || node.stored.receipts.get(&slot.span.start) == slot.base.as_ref() {
                changes.insert(slot.span.start, slot.receipt.clone());
            } else {
                outdated = true;
            }
        }
        let wanted = node.slots.iter().any(|slot| slot.wanted);
        let renamed = wanted && table.export().is_none() && node.has_rows() && columns != node.stored.columns();
        if changes.is_empty() && !renamed {
            return if outdated {
                self.start_over(index)
            };
        }
        for start in node.stored.receipts.keys().filter(|_| relaid) {
            changes.entry(*start).or_insert(None);
        }
        let offered: Vec<i64> = changes.keys().copied().collect();
        // Spans that are fetched one by one own their rows, whatever pieces the table once had.
        let Manifest { pieces, keyed, .. } = &*node.stored.manifest;
        let has_no_pieces = !node.listed || table.source().is_none();
        let is_obsolete = table.keying().is_none() && if pieces.is_empty() { keyed.is_some() } else { has_no_pieces };
        let manifest = is_obsolete.then(Arc::default);
        let origin =
            node.stored.root.as_ref().filter(|_| node.loose.is_some()).map_or(table.origin(), |root| root.origin);
        let swap = Swap {
            seal: seal.filter(|_| !outdated),
            manifest,
            inputs,
            origin,
            ..Swap::new(self.operation, table, columns.clone(), changes)
        };
        let swapped = table
            .span_sink()
            .map_or(Ok(()), |sink| sink.sync())
            .and_then(|()| swap.commit(&*project.store, &mut node.stored));
        for slot in
            node.slots.iter_mut().filter(|slot| slot.is_staged() && offered.binary_search(&slot.span.start).is_ok())
        {
            match &swapped {
                Ok(swapped) if swapped.lost.contains(&slot.span.start) => continue,
                Ok(_) if table.export().is_some() && slot.receipt.as_ref().is_some_and(|receipt| receipt.open) => {}
                Ok(_) => {
                    let delivered = slot.base.as_deref().filter(|_| table.export().is_none());
                    self.ledger.commit(index, slot.span, delivered, slot.receipt.as_deref(), slot.wanted);
                }
                // The commit may have gone through after all, so its files must stay.
                Err(_) => {}
            }
            slot.base = slot.receipt.as_ref().map(Arc::clone);
        }
        match swapped {
            Ok(swapped) if outdated || !swapped.lost.is_empty() || node.stored.columns() != columns => {
                self.start_over(index)
            }
            // What the other run changed may concern this run's models.
            Ok(swapped) => self.again |= swapped.overtaken,
            Err(error) => self.fail_table(index, error.about(&table.name)),
        }
    }
}

impl Graph<'_> {
    /// Whether a source has set other rows aside since its `NAME_bad_rows` was listed.
    fn has_unlisted_bad_rows(&self) -> bool {
        self.nodes.iter().filter(|node| node.involved && node.error.is_none()).any(|node| {
            let listed = node.slots.first().and_then(|slot| slot.pieces.first());
            let source = node.table.source().and_then(|source| source.shows_bad_rows_of);
            source.zip(listed).is_some_and(|(source, listed)| self.nodes[source].stored.bad_rows_piece() != *listed)
        })
    }
}
