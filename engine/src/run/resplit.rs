//! Cuts a source's stored rows by its new calendar or time column, in one commit. The input may be
//! long gone, so nothing is fetched.
//!
//! A file that was picked for one span may now have rows in several. So from here on the table keeps
//! a manifest of its files, as if their path were plain, and a changed one replaces its own rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use rayon::prelude::*;

use super::conform::convert_batch;
use super::load::Load;
use super::report::record_failures;
use super::scatter::{Fragment, Runs, extend_runs, for_each_run, scatter_each};
use super::{Ledger, Options, TableReport};
use crate::budget::Share;
use crate::error::{Error, Result};
use crate::plan::Graph;
use crate::project::{Project, Table};
use crate::table::{Loaded, Manifest, Part, PartitionWriter, Receipt, Shape, Snapshot};
use crate::time::{Span, Zone};
use crate::values::{Column, Evidence, Type, schema_of};

impl Graph<'_> {
    /// Returns whether it found a table to split, in which case the graph is out of date.
    pub(super) fn resplit(&mut self, ledger: &mut Ledger) -> Result<bool> {
        let is_due = |index: &usize| {
            let node = &self.nodes[*index];
            let is_stored = node.table.source().is_some_and(|source| source.stores);
            node.involved && node.error.is_none() && is_stored && node.is_relaid()
        };
        let Some(index) = (0..self.nodes.len()).find(is_due) else { return Ok(false) };
        self.resplit_table(index, ledger).map(|()| true).map_err(|error| {
            let node = &self.nodes[index];
            let error = error.about(&node.table.name);
            // The error stands whether or not this note of it can be kept.
            let _ = record_failures(self.project, node, &TableReport::default(), Some(&error));
            error
        })
    }

    fn resplit_table(&mut self, index: usize, ledger: &mut Ledger) -> Result<()> {
        let node = &self.nodes[index];
        let table = node.table;
        // A key that has been taken away holds until the rows have been split.
        let former = node.former_keying();
        if let Some((source, keying)) = table.source().zip(table.keying().or(former.as_ref())) {
            return self.relay_keyed(index, source, keying, ledger);
        }
        let mut resplit = Resplit::new(self.project, table, &node.stored, ledger.run)?;
        if node.has_new_time_column() {
            resplit.manifest.change_time_column(table, &resplit.columns);
        }
        let receipts = resplit.receipts(self.options)?;
        let load = Load { columns: resplit.columns, manifest: resplit.manifest, receipts };
        self.commit_load(index, load, false, ledger).map(drop)
    }
}

/// The stored columns, with the new time column as a time.
pub(super) fn columns_to_split_by(table: &Table, stored: &Snapshot) -> Result<Vec<Column>> {
    let mut columns = stored.columns().to_vec();
    match table.layout.time_index(&columns) {
        Some(time) if !columns[time].ty.is_time() => columns[time].ty = Type::Timestamp,
        None if !table.calendar().is_whole() && stored.receipts.values().any(|receipt| receipt.digest.rows > 0) => {
            return Err(Error::project(
                "its calendar changed, but its stored rows do not have the `time` column to be split by",
            )
            .hint("name a stored column, or give the source a new name to load it afresh"));
        }
        _ => {}
    }
    Ok(columns)
}

struct Resplit<'a> {
    project: &'a Project,
    table: &'a Table,
    stored: &'a Snapshot,
    run: u64,
    columns: Vec<Column>,
    /// Each run of stored rows, by its tag: the partition that it is in, and its owner.
    runs: Vec<(&'a Arc<Receipt>, u32)>,
    /// Each stored partition, with the tags and lengths of its runs.
    partitions: Vec<(&'a Arc<Receipt>, Runs)>,
    /// The one that the table will have.
    manifest: Manifest,
}

impl<'a> Resplit<'a> {
    fn new(project: &'a Project, table: &'a Table, stored: &'a Snapshot, run: u64) -> Result<Self> {
        let columns = columns_to_split_by(table, stored)?;
        let (mut runs, mut partitions, mut loaded) = (Vec::new(), Vec::new(), BTreeMap::new());
        let mut owner_by_first_piece = BTreeMap::new();
        for old in stored.receipts.values() {
            let mut own = old.runs();
            // Nothing says which of a span's files a row is from, so they own its rows together.
            if let Some((first, source)) = old.pieces.first().zip(table.source()) {
                let next = owner_by_first_piece.len() as u32;
                let owner = *owner_by_first_piece.entry(&first.id).or_insert(next);
                own.iter_mut().for_each(|run| run.0 = owner);
                let files = Loaded::all_of(source, old, owner, Span::ALL);
                loaded.extend(files.into_iter().map(|file| (file.piece.id.clone(), (file, &*old.shape))));
            }
            let tagged = own.into_iter().map(|(owner, rows)| {
                runs.push((old, owner));
                (runs.len() as u32 - 1, rows)
            });
            partitions.push((old, tagged.collect()));
        }
        let manifest = match loaded.is_empty() {
            true => Manifest::clone(&stored.manifest),
            false => {
                Manifest::default().replace(&BTreeSet::new(), loaded.values().map(|(entry, shape)| (entry, *shape)))
            }
        };
        Ok(Self { project, table, stored, run, columns, runs, partitions, manifest })
    }

    fn receipts(&self, options: &Options) -> Result<Vec<Arc<Receipt>>> {
        let (table, utc) = (self.table, Zone::utc());
        let (time, schema) = (table.layout.time_index(&self.columns), schema_of(&self.columns, &utc));
        let (results, mut fragments) =
            scatter_each(&self.partitions, (&table.layout, options), |(old, runs), scatter| {
                let batches = self
                    .project
                    .feed(table, vec![Part::stored(Arc::clone(old))])
                    .read_all(schema_of(self.stored.columns(), &utc));
                for_each_run(batches, runs, |tag, batch| {
                    let batch = RecordBatch::try_new(schema.clone(), convert_batch(table, &batch, &self.columns)?)?;
                    if let Some(time) = time.filter(|time| batch.column(*time).null_count() > 0) {
                        return Err(Error::data(format!(
                            "a stored row has no {}, so it cannot be placed",
                            self.columns[time].name
                        )));
                    }
                    scatter.push(batch, time, tag)
                })
            })?;
        results.into_iter().collect::<Result<()>>()?;
        for old in self.stored.receipts.values().filter(|old| old.span != Span::ALL) {
            for span in table.calendar().spans(old.span) {
                fragments.entry(span).or_default();
            }
        }
        let shapes = self.manifest.shapes_by_owner();
        fragments.par_iter().map(|(span, fragments)| self.gather(*span, fragments, &shapes, options.share())).collect()
    }

    /// `shapes` has what the files of each owner showed.
    fn gather(
        &self,
        span: Span,
        fragments: &[Fragment],
        shapes: &BTreeMap<u32, Vec<Arc<Shape>>>,
        share: Share,
    ) -> Result<Arc<Receipt>> {
        let table = self.table;
        let mut shape = Shape { columns: self.columns.clone(), ..Shape::default() };
        let (mut writer, mut owners) =
            (PartitionWriter::new(&*self.project.store, table, span, &shape, share), Runs::new());
        let mut from: Vec<&Arc<Shape>> = Vec::new();
        for fragment in fragments {
            let batch = fragment.read()?;
            writer.write(batch.columns(), batch.num_rows())?;
            for (tag, rows) in &fragment.runs {
                let (old, owner) = self.runs[*tag as usize];
                extend_runs(&mut owners, owner, *rows);
                for own in shapes.get(&owner).map_or(std::slice::from_ref(&old.shape), Vec::as_slice) {
                    from.extend((!from.contains(&own)).then_some(own));
                }
            }
        }
        let evidence = |column: &Column| match table.is_time(&column.name) {
            true => Evidence { respelled: true, ..Evidence::of(column.ty.clone()) },
            false => Evidence::of_all(from.iter().map(|shape| shape.evidence_of(&column.name))),
        };
        shape.evidence = self.columns.iter().map(evidence).collect();
        owners.retain(|_| !self.manifest.pieces.is_empty());
        let (written, open) = (writer.finish(None)?, !table.calendar().is_whole() && !was_fetched(self.stored, span));
        let receipt = Receipt::empty(span, self.run, table.fingerprint);
        Ok(Arc::new(Receipt {
            digest: written.digest,
            files: written.files,
            shape: shape.into(),
            owners,
            open,
            ..receipt
        }))
    }
}

/// Whether closed spans cover all of `span` from the start of the stored history on.
pub(super) fn was_fetched(stored: &Snapshot, span: Span) -> bool {
    let first = stored.receipts.range(..=span.start).next_back().or(stored.receipts.first_key_value());
    let mut covered = first.map_or(span.start, |(start, _)| span.start.max(*start));
    for old in stored.receipts.range(first.map_or(span.start, |(start, _)| *start)..).map(|(_, old)| old) {
        if covered >= span.end || old.open || !old.span.contains(covered) {
            break;
        }
        covered = old.span.end;
    }
    covered >= span.end
}
