//! Writes the spans that gathered pieces touch, in a table without a key.
//!
//! Every span that a new or changed piece has rows in, or had, is written again from its stored rows
//! less the piece's old ones, and the new fragments. A receipt says which piece owns each run of its
//! rows, and the manifest which pieces are loaded. A piece that fails is left out, with its stored
//! rows as they were.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use rayon::prelude::*;

use super::Options;
use super::checks::Checker;
use super::conform::{convert_batch, respelling};
use super::gather::Gathered;
use super::job::{keepable, unstage};
use super::load::Load;
use super::scatter::{Fragment, Runs, extend_runs, for_each_run};
use crate::error::{Result, guarded};
use crate::plan::Graph;
use crate::project::{Project, Table};
use crate::stop::Stop;
use crate::table::{Part, PartitionWriter, Receipt, Shape, Snapshot};
use crate::time::{Span, Zone};
use crate::values::{Column, Evidence, schema_of};

struct Split<'a> {
    project: &'a Project,
    options: &'a Options,
    table: &'a Table,
    stored: &'a Snapshot,
    run: u64,
    forced: bool,
}

impl Graph<'_> {
    pub(super) fn split(&self, index: usize, gathered: &mut Gathered, gone: &BTreeSet<u32>, run: u64) -> Result<Load> {
        let (table, stored) = (self.nodes[index].table, &self.nodes[index].stored);
        Split { project: self.project, options: self.options, table, stored, run, forced: self.request.rebuild }
            .merge_all(gathered, gone)
    }
}

impl Split<'_> {
    /// If a span fails, so do its pieces, and the rest are tried again.
    fn merge_all(&self, gathered: &mut Gathered, gone: &BTreeSet<u32>) -> Result<Load> {
        let checker = Checker::new(self.options.now);
        loop {
            let owner_of: BTreeMap<u32, u32> = gathered.sound().map(|read| (read.tag, read.loaded.owner)).collect();
            let (replaced, manifest) = gathered.manifest(&self.stored.manifest, gone);
            let Gathered { fragments, columns, failures, .. } = gathered;
            let mut changed: BTreeMap<Span, BTreeSet<u32>> = BTreeMap::new();
            for (span, fragments) in &*fragments {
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
                return Ok(Load { columns: columns.clone(), manifest, receipts });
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
