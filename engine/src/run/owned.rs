//! Finds the stored rows that came from given pieces.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;

use super::scatter::{Runs, extend_runs, for_each_run};
use crate::error::{Error, Result};
use crate::project::{Project, Table};
use crate::table::{DataFile, ORIGIN, Part, Receipt, Snapshot, column_named, read_file};
use crate::time::{Span, Zone};
use crate::values::{Column, schema_of};

#[derive(Clone, Copy)]
pub(crate) struct Owned<'a> {
    pub project: &'a Project,
    pub table: &'a Table,
    pub stored: &'a Snapshot,
}

impl Owned<'_> {
    /// How many rows these owners have in which spans, as a message says it.
    pub fn describe(self, owners: &BTreeSet<u32>) -> Result<String> {
        Ok(self.stored.describe_rows(self.count(owners)?))
    }

    pub fn count(self, owners: &BTreeSet<u32>) -> Result<BTreeMap<Span, u64>> {
        let mut counts = BTreeMap::new();
        for receipt in self.stored.receipts.values() {
            let mut rows = 0;
            if receipt.is_keyed() && self.table.keying().is_none() && owners.contains(&Receipt::UNOWNED) {
                rows = receipt.digest.rows;
            } else if receipt.is_keyed() {
                self.visit_keyed(&receipt.files, owners, &[], &mut |_, batch| {
                    rows += batch.num_rows() as u64;
                    Ok(())
                })?;
            } else {
                let own = receipt.runs().into_iter().filter(|(owner, _)| owners.contains(owner));
                rows = own.map(|(_, rows)| rows.min(receipt.digest.rows)).sum();
            }
            counts.extend((rows > 0).then_some((receipt.span, rows)));
        }
        Ok(counts)
    }

    /// The owner and the length of each run of rows in a keyed table's files.
    pub(super) fn origins(self, files: &[DataFile]) -> Result<Runs> {
        let mut runs = Runs::new();
        self.visit_runs(files.iter(), &[], &mut |owner, batch| {
            extend_runs(&mut runs, owner, batch.num_rows() as u64);
            Ok(())
        })?;
        Ok(runs)
    }

    /// Passes on these owners' rows in the spans that meet `range`, and those of theirs that lost in a keyed table.
    pub(super) fn visit(
        self,
        owners: &BTreeSet<u32>,
        range: Span,
        columns: &[Column],
        visit: &mut dyn FnMut(u32, RecordBatch) -> Result<()>,
    ) -> Result<()> {
        for receipt in self.stored.receipts.values().filter(|receipt| !receipt.span.intersect(range).is_empty()) {
            let runs = receipt.runs();
            if receipt.is_keyed() {
                self.visit_keyed(&receipt.files, owners, columns, visit)?;
            } else if runs.iter().any(|(owner, _)| owners.contains(owner)) {
                let feed = self.project.feed(self.table, vec![Part::stored(receipt.clone())]);
                for_each_run(feed.read_all(schema_of(columns, &Zone::utc())), &runs, |owner, batch| {
                    if owners.contains(&owner) { visit(owner, batch) } else { Ok(()) }
                })?;
            }
        }
        self.visit_keyed(self.stored.manifest.shadows(), owners, columns, visit)
    }

    fn visit_keyed(
        self,
        files: &[DataFile],
        owners: &BTreeSet<u32>,
        columns: &[Column],
        visit: &mut dyn FnMut(u32, RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let may_hold = |file: &&DataFile| {
            let (low, high) = file.holds.unwrap_or_default().origins;
            owners.range(owner_of(low.max(0))..).next().is_some_and(|owner| i64::from(*owner) <= high)
        };
        self.visit_runs(files.iter().filter(may_hold), columns, &mut |owner, batch| {
            if owners.contains(&owner) { visit(owner, batch) } else { Ok(()) }
        })
    }

    fn visit_runs<'f>(
        self,
        files: impl Iterator<Item = &'f DataFile>,
        columns: &[Column],
        visit: &mut dyn FnMut(u32, RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let origin = ORIGIN.to_owned();
        let names: Vec<_> = columns.iter().map(|column| &column.name).chain([&origin]).collect();
        for file in files {
            let hint = format!("restore it, or `spanwise rebuild {} --all`", self.table.name);
            for batch in read_file(&*self.project.store, &self.stored.folder, file, &names, hint)? {
                let batch = batch?;
                let origins = column_named(&batch, ORIGIN).and_then(|array| array.as_primitive_opt::<Int64Type>());
                let origins = origins.ok_or_else(|| Error::internal("a keyed file has no origins"))?;
                let mut runs = Runs::new();
                origins.values().iter().for_each(|origin| extend_runs(&mut runs, owner_of(*origin), 1));
                for_each_run(std::iter::once(Ok(batch)), &runs, &mut *visit)?;
            }
        }
        Ok(())
    }
}

fn owner_of(origin: i64) -> u32 {
    u32::try_from(origin).unwrap_or(Receipt::UNOWNED)
}
