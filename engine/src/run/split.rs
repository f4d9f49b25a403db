//! Loads pieces that may hold rows of any span.
//!
//! Each new or changed piece is read once and scattered. Every span that it has rows in, or had, is
//! then written again from its stored rows less the piece's old ones, and the new fragments. A receipt
//! says which piece owns each run of its rows, and the manifest which pieces are loaded; all of that
//! is swapped in one commit. A piece that fails is left out, with its stored rows as they were. When
//! reading takes long, new pieces that have not been started wait for another round and commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::checks::Checker;
use super::conform::{convert_batch, respelling};
use super::intake::{self, Destination};
use super::job::{guarded, keepable, unstage};
use super::scatter::{Fragment, Fragments, Runs, Scatter, extend_runs, for_each_run, scatter_each};
use super::{Event, Ledger, Options};
use crate::connector::Piece;
use crate::error::{Error, Result};
use crate::plan::Graph;
use crate::project::{Project, SourceRole, Table};
use crate::stop::Stop;
use crate::table::{Loaded, Manifest, Part, PartitionWriter, Receipt, Shape, Snapshot, Swap};
use crate::time::{Span, Zone};
use crate::values::{Column, Evidence, grow, schema_of};

const READING_PER_MERGE: u32 = 3;

/// A piece that was read to its end.
struct Read {
    loaded: Loaded,
    shape: Shape,
    widened: Vec<Error>,
    /// The tag of its rows; those of an abandoned first reading have another.
    tag: u32,
}

struct Split<'a> {
    project: &'a Project,
    options: &'a Options,
    table: &'a Table,
    source: &'a SourceRole,
    stored: &'a Snapshot,
    run: u64,
    allow_loss: bool,
    forced: bool,
    tags: AtomicU32,
}

impl Graph<'_> {
    /// Returns whether it found a table with pieces to load, in which case the graph is out of date.
    pub(super) fn split(&mut self, ledger: &mut Ledger) -> Result<bool> {
        let is_due = |index: &usize| self.nodes[*index].loose.as_ref().is_some_and(|loose| loose.has_work());
        let due: Vec<usize> = (0..self.nodes.len()).filter(is_due).collect();
        for index in &due {
            if let Err(error) = self.split_table(*index, ledger) {
                ledger.fail_table(*index, error.about(&self.nodes[*index].table.name));
                ledger.finish_split(*index);
            }
        }
        Ok(!due.is_empty())
    }

    fn split_table(&mut self, index: usize, ledger: &mut Ledger) -> Result<()> {
        let (project, node, allow_loss) = (self.project, &self.nodes[index], self.request.allow_loss);
        let (table, run) = (node.table, ledger.run);
        let (Some(source), Some(loose)) = (table.source(), &node.loose) else { return Ok(()) };
        let split = Split {
            project,
            options: self.options,
            table,
            source,
            stored: &node.stored,
            run,
            allow_loss,
            forced: self.request.rebuild,
            tags: AtomicU32::new(0),
        };
        let (mut columns, mut wanted) = (node.columns.clone(), loose.to_load(&node.stored, allow_loss)?);
        (self.options.on_event)(Event::Planned { table: &table.name, spans: wanted.len() });
        let mut failures: BTreeMap<u32, Error> = BTreeMap::new();
        let gone = loose.gone(&node.stored, allow_loss);
        // Each round rewrites the spans that it touches, so rounds grow with the time that takes.
        let length = self.options.commit_every.max(ledger.last_merge * READING_PER_MERGE);
        let mut deadline = (gone.is_empty() && !split.forced).then(|| Instant::now() + length);
        let mut is_complete = true;
        let (reads, fragments) = loop {
            let (outcomes, fragments) = split.read_all(&wanted, &columns, deadline.take())?;
            Stop::check()?;
            is_complete &= outcomes.iter().all(Option::is_some);
            let results: Vec<_>;
            (wanted, results) =
                wanted.into_iter().zip(outcomes).filter_map(|(loaded, read)| Some((loaded, read?))).unzip();
            let (before, mut reads) = (columns.clone(), Vec::new());
            for (loaded, result) in wanted.iter().zip(results) {
                let grown = result.and_then(|read| {
                    let grown = grow(&columns, &read.shape.columns);
                    match read.widened.first().filter(|_| node.has_rows() && self.broken_by(index, &grown).is_some()) {
                        Some(witness) => Err(witness.clone()),
                        None => Ok((grown, read)),
                    }
                });
                match grown {
                    Ok((grown, read)) => {
                        columns = grown;
                        reads.push(read);
                    }
                    Err(error) => failures.extend([(loaded.owner, error)]),
                }
            }
            // Values whose spelling a wider type would change are read again, as text from the start.
            let respells = |shape: &Shape| respelling(shape, &columns).is_some();
            let stored_too = node.stored.receipts.values().any(|receipt| respells(&receipt.shape)) && columns != before;
            if !stored_too && !reads.iter().any(|read| respells(&read.shape)) || columns == before {
                break (reads, fragments);
            }
            if stored_too {
                wanted = loose.with_all_that_remain(wanted);
            }
            wanted.retain(|loaded| !failures.contains_key(&loaded.owner));
        };
        table.add_declared(&mut columns);
        let began = Instant::now();
        let (manifest, receipts) = split.merge_all(&reads, &fragments, &gone, &columns, &mut failures)?;
        ledger.last_merge = began.elapsed();
        let mut changes: BTreeMap<_, _> =
            receipts.iter().map(|receipt| (receipt.span.start, Some(receipt.clone()))).collect();
        // Where an empty span would fail its check, a job of its own says so.
        let fills = is_complete && failures.is_empty() && table.checks.min_rows == 0;
        let first = table.start.into_iter().chain(node.stored.receipts.keys().chain(changes.keys()).copied()).min();
        for span in table.calendar().spans(node.due(first.unwrap_or(i64::MAX), self.options.now)?).filter(|_| fills) {
            if !node.stored.receipts.contains_key(&span.start) {
                changes
                    .entry(span.start)
                    .or_insert_with(|| Some(Arc::new(Receipt::empty(span, run, table.fingerprint))));
            }
        }
        let before = node.stored.clone();
        let swap = Swap { manifest: Some(Arc::new(manifest)), ..Swap::new("run", table, columns, changes.clone()) };
        let is_empty = changes.is_empty() && reads.iter().all(|read| failures.contains_key(&read.loaded.owner));
        if !is_empty && swap.commit(&*project.store, &mut self.nodes[index].stored)?.overtaken {
            receipts.iter().for_each(|receipt| {
                unstage(project, table, receipt, before.receipts.get(&receipt.span.start).map(Arc::as_ref))
            });
            return Ok(());
        }
        for (start, receipt) in changes.iter().filter_map(|(start, receipt)| Some((start, receipt.as_deref()?))) {
            ledger.commit(index, receipt.span, before.receipts.get(start).map(Arc::as_ref), Some(receipt), true);
        }
        if !is_complete {
            // A round in which every piece failed is followed by one that reads them all.
            ledger.last_merge = if is_empty { Duration::from_secs(u32::MAX.into()) } else { ledger.last_merge };
            return Ok(());
        }
        ledger.finish_split(index);
        let others = failures.len().saturating_sub(1);
        failures.into_values().next().map_or(Ok(()), |error| {
            Err(if others > 0 { error.about(format_args!("{} files failed; the first", others + 1)) } else { error })
        })
    }
}

/// Hands a piece's rows to a scatter.
struct Tagged<'a, 's> {
    split: &'a Split<'a>,
    scatter: &'a mut Scatter<'s>,
    tag: u32,
    rows: u64,
}

impl Destination for Tagged<'_, '_> {
    fn write(&mut self, shape: &Shape, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        self.rows += rows as u64;
        let batch = RecordBatch::try_new(schema_of(&shape.columns, &Zone::utc()), arrays.to_vec())?;
        self.scatter.push(batch, self.split.table.layout.time_index(&shape.columns), self.tag)
    }

    fn restart(&mut self) -> bool {
        self.tag = self.split.tags.fetch_add(1, Ordering::Relaxed);
        std::mem::take(&mut self.rows) > 0
    }
}

impl Split<'_> {
    /// Once a piece has been read and the deadline has passed, new pieces are left for the next round.
    fn read_all(
        &self,
        pieces: &[Loaded],
        columns: &[Column],
        deadline: Option<Instant>,
    ) -> Result<(Vec<Option<Result<Read>>>, Fragments)> {
        let first_new = self.stored.manifest.pieces.iter().map(|loaded| loaded.owner + 1).max().unwrap_or(0);
        let any_read = AtomicBool::new(false);
        // Only new columns are passed on: a wider type may yet be refused.
        let known = Mutex::new(columns.to_vec());
        scatter_each(pieces, (&self.table.layout, self.options), |loaded, scatter| {
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            if Stop::check().is_err() || (is_late && loaded.owner >= first_new && any_read.load(Ordering::Relaxed)) {
                return None;
            }
            let floor = known.lock().clone();
            let read = guarded(|| self.read(loaded, &floor, scatter));
            if let Some(read) = read.as_ref().ok().filter(|read| read.widened.is_empty()) {
                let mut known = known.lock();
                *known = grow(&known, &read.shape.columns);
            }
            (self.options.on_event)(Event::Settled { table: &self.table.name });
            any_read.fetch_or(read.is_ok(), Ordering::Relaxed);
            Some(read)
        })
    }

    fn read(&self, loaded: &Loaded, columns: &[Column], scatter: &mut Scatter) -> Result<Read> {
        let piece: &Piece = &loaded.piece;
        let input = self.source.connector.fetch(Span::ALL, std::slice::from_ref(piece))?;
        let mut rows = Tagged { split: self, scatter, tag: 0, rows: 0 };
        rows.restart();
        let typed =
            intake::read(self.table, intake::Scope::Loose(loaded.extent, piece), &*input, columns, Some(&mut rows))?;
        if rows.rows == 0 && loaded.rows > 0 && !self.allow_loss && !self.source.drop_vanished {
            return Err(super::job::came_back_empty(loaded.rows).at(self.source.connector.describe(piece)));
        }
        let loaded =
            Loaded { rows: rows.rows, clipped: typed.dropped, definition: self.table.fingerprint, ..loaded.clone() };
        Ok(Read { loaded, shape: typed.shape, widened: typed.widened, tag: rows.tag })
    }

    /// Writes every span that the pieces touch. If one fails, so do its pieces, and the rest are tried again.
    fn merge_all(
        &self,
        reads: &[Read],
        fragments: &Fragments,
        gone: &BTreeSet<u32>,
        columns: &[Column],
        failures: &mut BTreeMap<u32, Error>,
    ) -> Result<(Manifest, Vec<Arc<Receipt>>)> {
        let checker = Checker::default();
        loop {
            let reads: Vec<&Read> = reads.iter().filter(|read| !failures.contains_key(&read.loaded.owner)).collect();
            let owner_of: BTreeMap<u32, u32> = reads.iter().map(|read| (read.tag, read.loaded.owner)).collect();
            let replaced: BTreeSet<u32> =
                owner_of.values().chain(gone).copied().filter(|owner| !failures.contains_key(owner)).collect();
            let manifest =
                self.stored.manifest.replace(&replaced, reads.iter().map(|read| (&read.loaded, &read.shape)));
            let mut changed: BTreeMap<Span, BTreeSet<u32>> = BTreeMap::new();
            for (span, fragments) in fragments {
                for owner in
                    fragments.iter().flat_map(|fragment| &fragment.runs).filter_map(|(tag, _)| owner_of.get(tag))
                {
                    changed.entry(*span).or_default().insert(*owner);
                }
            }
            for old in self.stored.receipts.values() {
                let mut owners =
                    old.runs().into_iter().map(|(owner, _)| owner).filter(|owner| replaced.contains(owner)).peekable();
                if owners.peek().is_some() || !(old.fits(columns) || replaced.is_empty()) {
                    changed.entry(old.span).or_default().extend(owners);
                }
            }
            let merge = Merge {
                split: self,
                columns,
                owner_of,
                shapes: manifest.shapes_by_owner(),
                replaced: &replaced,
                checker: &checker,
            };
            let results: Vec<_> = changed
                .par_iter()
                .map(|(span, owners)| {
                    guarded(|| merge.span(*span, fragments.get(span).map_or(&[], Vec::as_slice), owners.len()))
                })
                .collect();
            let mut receipts = Vec::new();
            for ((span, owners), result) in changed.iter().zip(results) {
                match result {
                    Ok(receipt) => receipts.push(receipt),
                    Err(error) => {
                        let error = error.about(format_args!("span {}", self.table.key(*span)));
                        failures.extend(
                            if owners.is_empty() { &replaced } else { owners }
                                .iter()
                                .map(|owner| (*owner, error.clone())),
                        );
                    }
                }
            }
            if receipts.len() == changed.len() {
                return Ok((manifest, receipts));
            }
            receipts.iter().for_each(|receipt| {
                unstage(
                    self.project,
                    self.table,
                    receipt,
                    self.stored.receipts.get(&receipt.span.start).map(Arc::as_ref),
                )
            });
            Stop::check()?;
        }
    }
}

struct Merge<'a> {
    split: &'a Split<'a>,
    columns: &'a [Column],
    owner_of: BTreeMap<u32, u32>,
    shapes: BTreeMap<u32, Vec<Arc<Shape>>>,
    replaced: &'a BTreeSet<u32>,
    checker: &'a Checker,
}

impl Merge<'_> {
    fn span(&self, span: Span, fragments: &[Fragment], changed_owners: usize) -> Result<Arc<Receipt>> {
        let Split { project, options, table, run, .. } = *self.split;
        let old = self.split.stored.receipts.get(&span.start);
        let mut shape = Shape { columns: self.columns.to_vec(), ..Shape::default() };
        let (mut writer, mut owners) =
            (PartitionWriter::new(&*project.store, table, span, &shape, options.share()), Runs::new());
        let mut write = |owner: u32, batch: RecordBatch| {
            extend_runs(&mut owners, owner, batch.num_rows() as u64);
            writer.write(&convert_batch(table, &batch, self.columns)?, batch.num_rows())
        };
        if let Some(old) = old.filter(|old| old.runs().iter().any(|(owner, _)| !self.replaced.contains(owner))) {
            if let Some(name) = respelling(&old.shape, self.columns).filter(|name| table.declared_type(name).is_none())
            {
                return Err(super::conform::cannot_become_text(name, "a vanished file"));
            }
            let batches = project
                .feed(table, vec![Part::stored(old.clone())])
                .read_all(schema_of(&old.shape.columns, &Zone::utc()));
            for_each_run(batches, &old.runs(), |owner, batch| {
                if self.replaced.contains(&owner) { Ok(()) } else { write(owner, batch) }
            })?;
        }
        for fragment in
            fragments.iter().filter(|fragment| fragment.runs.iter().any(|(tag, _)| self.owner_of.contains_key(tag)))
        {
            for_each_run(std::iter::once(fragment.read()), &fragment.runs, |tag, batch| {
                self.owner_of.get(&tag).map_or(Ok(()), |owner| write(*owner, batch))
            })?;
        }
        let mut shapes: Vec<&Arc<Shape>> =
            owners.iter().filter_map(|(owner, _)| self.shapes.get(owner)).flatten().collect();
        shapes.sort_by_key(|shape| Arc::as_ptr(shape));
        shapes.dedup_by_key(|shape| Arc::as_ptr(shape));
        shape.evidence = self
            .columns
            .iter()
            .map(|column| Evidence::of_all(shapes.iter().map(|shape| shape.evidence_of(&column.name))))
            .collect();
        // If one owner changed and the rows are the same, then so are its own, and the old files and runs hold.
        let written =
            writer.finish(keepable(project, table, old.filter(|_| changed_owners <= 1), self.split.forced))?;
        let owners = old.filter(|old| old.files == written.files).map_or(owners, |old| old.owners.clone());
        let receipt = Receipt {
            digest: written.digest,
            files: written.files,
            shape: shape.into(),
            owners,
            ..Receipt::empty(span, run, table.fingerprint)
        };
        let receipt = Arc::new(receipt);
        let checked = self.checker.check(project, table, Part::stored(receipt.clone()), options.share());
        checked.inspect_err(|_| unstage(project, table, &receipt, old.map(Arc::as_ref))).map(|()| receipt)
    }
}
