//! Writes the files that an upsert changes. Files that lose no row are left as they are, and small
//! ones are joined with the rows that arrive, so that they do not pile up.

use std::collections::BTreeMap;

use arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::Int64Type;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::arrivals::Arrival;
use super::resolve::integer_key;
use super::upsert::{Stored, Upsert, hidden};
use crate::error::{Result, guarded};
use crate::run::job::keepable;
use crate::table::{DataFile, PartitionWriter, Shape, discard, hidden_columns};
use crate::time::Span;

/// A shadow of fewer bytes is joined with the next.
const SMALL_SHADOW: u64 = 1 << 20;

pub(super) type FilesBySpan = BTreeMap<Span, Vec<DataFile>>;

/// Rows that are written together, each source with those of its rows that lose.
#[derive(Default)]
struct Task<'a> {
    files: Vec<(&'a DataFile, &'a [u32])>,
    arrivals: Vec<(&'a Arrival<'a>, &'a [u32])>,
}

/// Arrivals have the groups from zero up.
const OWN_GROUPS: i64 = i64::MIN;

impl Upsert<'_> {
    /// `lost` has an entry for each stored file and then each arrival. Returns the files of each span
    /// that changed, and the shadows.
    pub(super) fn rewrite(
        &self,
        stored: &[Stored],
        arrivals: &[Arrival],
        lost: &[Vec<u32>],
        file_rows: u64,
    ) -> Result<(FilesBySpan, Vec<DataFile>)> {
        let is_touched = |(stored, lost): (&Stored, &Vec<u32>)| Ok(!lost.is_empty() || self.loses_rows(stored)?);
        let touched: Vec<bool> = stored.par_iter().zip(&lost[..stored.len()]).map(is_touched).collect::<Result<_>>()?;
        let mut tasks: BTreeMap<(Option<Span>, i64), Task> = BTreeMap::new();
        for (arrival, lost) in arrivals.iter().zip(&lost[stored.len()..]) {
            let span = Some(arrival.span).filter(|span| self.mirrored.is_none_or(|extent| extent.covers(*span)));
            if span.is_none() || lost.len() as u64 == arrival.rows {
                tasks.entry((None, 0)).or_default().arrivals.push((arrival, lost));
            } else {
                tasks.entry((span, arrival.group)).or_default().arrivals.push((arrival, lost));
            }
        }
        let mut kept: BTreeMap<Option<Span>, Vec<DataFile>> = BTreeMap::new();
        for (at, ((stored, lost), touched)) in stored.iter().zip(lost).zip(touched).enumerate() {
            let is_small = stored.span.is_some() && stored.holds.digest.rows < file_rows / 4;
            if touched || (is_small && tasks.contains_key(&(stored.span, 0))) {
                let group = if is_small || stored.span.is_none() { 0 } else { OWN_GROUPS + at as i64 };
                tasks.entry((stored.span, group)).or_default().files.push((stored.file, lost));
            } else {
                kept.entry(stored.span).or_default().push(stored.file.clone());
            }
        }
        let shadow = Mutex::new(self.writer(None, u64::MAX));
        let results: Vec<_> =
            tasks.par_iter().map(|((span, _), task)| guarded(|| self.write(*span, task, &shadow, file_rows))).collect();
        let mut written = FilesBySpan::new();
        for ((span, _), files) in tasks.keys().zip(&results) {
            span.iter().for_each(|span| written.entry(*span).or_default().extend(files.iter().flatten().cloned()));
        }
        let shadows = results.into_iter().try_for_each(|files| files.map(drop));
        let shadows =
            shadows.and_then(|()| self.finish_shadows(shadow.into_inner(), kept.remove(&None).unwrap_or_default()));
        let shadows = shadows.inspect_err(|_| discard(&*self.project.store, self.table, written.values().flatten()))?;
        for receipt in self.stored.receipts.values().filter(|_| !self.is_relaid) {
            if receipt.files.len() != kept.get(&Some(receipt.span)).map_or(0, Vec::len) || !receipt.fits(&self.columns)
            {
                written.entry(receipt.span).or_default();
            }
        }
        let spans = written
            .into_par_iter()
            .map(|(span, new)| (span, self.settle(span, kept.get(&Some(span)).map_or(&[], |own| own), new)));
        Ok((spans.collect(), shadows))
    }

    fn loses_rows(&self, stored: &Stored) -> Result<bool> {
        let (columns, mut is_retracted) = (hidden_columns(), self.retracted.membership());
        if self.retracted.meet(stored.holds.origins) {
            for batch in self.read(stored.file, &columns[..1])? {
                if batch?.column(0).as_primitive::<Int64Type>().values().iter().any(|origin| is_retracted(*origin)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Of the rows of a database that are not in the table, only the hidden columns are kept.
    fn writer(&self, span: Option<Span>, file_rows: u64) -> PartitionWriter<'_> {
        let columns = if span.is_none() && self.mirrored.is_some() { Vec::new() } else { self.columns.clone() };
        let (shape, share) = (Shape { columns, ..Shape::default() }, self.options.share());
        let writer = PartitionWriter::new(&*self.project.store, self.table, span.unwrap_or(Span::ALL), &shape, share);
        let writer = writer.keyed(self.columns.len(), integer_key(&self.key), file_rows);
        if span.is_some() { writer } else { writer.hidden() }
    }

    /// Without a span, every row that stays goes to the shadow.
    fn write(
        &self,
        span: Option<Span>,
        task: &Task,
        shadow: &Mutex<PartitionWriter>,
        file_rows: u64,
    ) -> Result<Vec<DataFile>> {
        let mut writer = self.writer(span, file_rows);
        let mut place = |batch: RecordBatch, lost: &[u32], first: u32, is_stored: bool| {
            let rows = batch.num_rows();
            let lost =
                &lost[lost.partition_point(|row| *row < first)..lost.partition_point(|row| *row < first + rows as u32)];
            let mut stays = BooleanBufferBuilder::new(rows);
            stays.append_n(rows, true);
            if is_stored {
                let mut is_retracted = self.retracted.membership();
                let retracted = hidden(&batch)[0].iter().enumerate().filter(|(_, origin)| is_retracted(**origin));
                retracted.for_each(|(row, _)| stays.set_bit(row, false));
            }
            if span.is_some() && !lost.is_empty() {
                lost.iter().for_each(|row| stays.set_bit((row - first) as usize, false));
                let losers =
                    take_record_batch(&batch, &UInt32Array::from_iter_values(lost.iter().map(|row| row - first)))?;
                shadow.lock().write(losers.columns(), losers.num_rows())?;
            }
            let batch = filter_record_batch(&batch, &BooleanArray::new(stays.finish(), None))?;
            match span {
                Some(_) => writer.write(batch.columns(), batch.num_rows()),
                None => shadow.lock().write(batch.columns(), batch.num_rows()),
            }
        };
        for (file, lost) in &task.files {
            let mut first = 0;
            for batch in self.read(file, &self.all_columns)? {
                let batch = batch?;
                let rows = batch.num_rows() as u32;
                place(batch, lost, first, true)?;
                first += rows;
            }
        }
        for (arrival, lost) in &task.arrivals {
            place(arrival.read(self, &self.all_columns)?, lost, 0, false)?;
        }
        Ok(writer.finish(None)?.files)
    }

    fn finish_shadows(&self, mut writer: PartitionWriter, mut kept: Vec<DataFile>) -> Result<Vec<DataFile>> {
        if let Some(small) = kept.pop_if(|last| last.size < SMALL_SHADOW && writer.rows() > 0) {
            for batch in self.read(&small, &self.all_columns)? {
                batch.and_then(|batch| writer.write(batch.columns(), batch.num_rows()))?;
            }
        }
        kept.extend(writer.finish(None)?.files);
        Ok(kept)
    }

    /// A span that came out as it was keeps its files.
    fn settle(&self, span: Span, kept: &[DataFile], new: Vec<DataFile>) -> Vec<DataFile> {
        let marks = |files: &[DataFile]| {
            files.iter().filter_map(|file| file.holds).fold(0_u64, |sum, holds| sum.wrapping_add(holds.marks))
        };
        let files = [kept, &new].concat();
        let old = self.stored.receipts.get(&span.start);
        let old = old.filter(|old| {
            !self.is_relaid
                && !self.is_rekeyed()
                && old.is_keyed()
                && old.fits(&self.columns)
                && marks(&old.files) == marks(&files)
        });
        match keepable(self.project, self.table, old, self.forced) {
            Some(old) => {
                discard(&*self.project.store, self.table, &new);
                old.files.clone()
            }
            None => files,
        }
    }
}
