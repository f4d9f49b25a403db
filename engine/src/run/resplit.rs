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
use super::scatter::{Fragment, Runs, extend_runs, for_each_run, scatter_each};
use super::{Ledger, Options};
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
            node.involved && node.table.source().is_some_and(|source| source.stores) && node.is_relaid()
        };
        let Some(index) = (0..self.nodes.len()).find(is_due) else { return Ok(false) };
        let table = self.nodes[index].table;
        if let Some((source, keying)) = table.source().and_then(|source| Some((source, source.keying.as_ref()?))) {
            return self
                .relay_keyed(index, source, keying, ledger)
                .map(|()| true)
                .map_err(|error| error.about(&table.name));
        }
        let (project, node) = (self.project, &self.nodes[index]);
        let resplit =
            Resplit::new(project, table, &node.stored, ledger.run).map_err(|error| error.about(&table.name))?;
        let receipts = resplit.receipts(self.options).map_err(|error| error.about(&table.name))?;
        let manifest = resplit.manifest.unwrap_or_else(|| Manifest::clone(&node.stored.manifest));
        self.commit_load(index, Load { columns: resplit.columns, manifest, receipts }, false, ledger).map(|_| true)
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
    /// The manifest that the table gets, if it has files and had none.
    manifest: Option<Manifest>,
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
                let entry = |piece: &crate::connector::Piece| Loaded {
                    definition: old.definition,
                    ..Loaded::new(&*source.connector, piece.clone(), owner, Span::ALL)
                };
                loaded.extend(old.pieces.iter().map(|piece| (&piece.id, (entry(piece), &*old.shape))));
            }
            let tagged = own.into_iter().map(|(owner, rows)| {
                runs.push((old, owner));
                (runs.len() as u32 - 1, rows)
            });
            partitions.push((old, tagged.collect()));
        }
        let manifest = (!loaded.is_empty()).then(|| {
            Manifest::default().replace(&BTreeSet::new(), loaded.values().map(|(entry, shape)| (entry, *shape)))
        });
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
        fragments.par_iter().map(|(span, fragments)| self.gather(*span, fragments, options.share())).collect()
    }

    fn gather(&self, span: Span, fragments: &[Fragment], share: Share) -> Result<Arc<Receipt>> {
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
                from.extend((!from.contains(&&old.shape)).then_some(&old.shape));
            }
        }
        let evidence = |column: &Column| match table.is_time(&column.name) {
            true => Evidence { respelled: true, ..Evidence::of(column.ty.clone()) },
            false => Evidence::of_all(from.iter().map(|shape| shape.evidence_of(&column.name))),
        };
        shape.evidence = self.columns.iter().map(evidence).collect();
        owners.retain(|_| self.manifest.is_some() || !self.stored.manifest.pieces.is_empty());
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
