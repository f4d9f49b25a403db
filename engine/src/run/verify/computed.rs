//! Runs a model's job without storing its rows, and keeps what it takes to compare them, span by span.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};

use super::compare::{each_float, has_floats};
use crate::error::Result;
use crate::run::job::Job;
use crate::run::scatter::{Fragment, Fragments, Scatter};
use crate::run::spill::Stash;
use crate::table::{Digest, instants, row_hashes};
use crate::time::{Calendar, Span, Zone};
use crate::values::{Column, schema_of};

#[derive(Default)]
pub(super) struct Computed {
    pub columns: Vec<Column>,
    pub digests: BTreeMap<Span, Digest>,
    /// The rows themselves, if they have floats that may be rounded otherwise than the stored ones.
    pub rows: Fragments,
    /// For each column, the greatest magnitude of a finite float in `rows`.
    pub magnitudes: Vec<f64>,
}

impl Computed {
    /// The rows of the job's own span.
    pub fn of_span(mut job: Job) -> Result<Self> {
        let mut computed = Self::default();
        let span = job.terms.span;
        let stash = Stash::new(job.share.buffer_bytes());
        let may_round = may_round(&job);
        job.each_result(|columns, arrays| {
            let digest = computed.digests.entry(span).or_default();
            row_hashes(columns, arrays).into_iter().for_each(|sum| *digest += Digest { rows: 1, sum });
            if let Some(batch) = computed.batch_to_keep(columns, arrays, may_round)? {
                computed.rows.entry(span).or_default().push(Fragment::stashed(&stash, &batch, 0)?);
            }
            Ok(())
        })?;
        Ok(computed)
    }

    /// The rows of a job over all time, split by the column at `time`.
    pub fn of_history(mut job: Job, time: usize) -> Result<Self> {
        let mut computed = Self::default();
        let table = job.table;
        let mut scatter = Scatter::new(&table.layout, job.share.buffer_bytes());
        let may_round = may_round(&job);
        job.each_result(|columns, arrays| {
            let instants = instants(&arrays[time], table.calendar())?;
            for (instant, sum) in instants.iter().zip(row_hashes(columns, arrays)) {
                computed.add_row(table.calendar(), *instant, Digest { rows: 1, sum });
            }
            let kept = computed.batch_to_keep(columns, arrays, may_round)?;
            kept.map_or(Ok(()), |batch| scatter.push_at(batch, &instants, 0))
        })?;
        Ok(Self { rows: scatter.finish()?, ..computed })
    }

    pub fn digest(&self, span: Span) -> Digest {
        self.digests.get(&span).copied().unwrap_or_default()
    }

    fn add_row(&mut self, calendar: &Calendar, instant: i64, row: Digest) {
        match self.digests.range_mut(..=Span::new(instant, i64::MAX)).next_back() {
            Some((span, digest)) if span.contains(instant) => *digest += row,
            _ => *self.digests.entry(calendar.span_at(instant)).or_default() += row,
        }
    }

    fn batch_to_keep(
        &mut self,
        columns: &[Column],
        arrays: &[ArrayRef],
        may_round: bool,
    ) -> Result<Option<RecordBatch>> {
        if !may_round || !arrays.iter().any(|array| has_floats(array.data_type())) {
            return Ok(None);
        }
        if self.columns.is_empty() {
            self.columns = columns.to_vec();
            self.magnitudes = vec![0.0; columns.len()];
        }
        for (array, magnitude) in arrays.iter().zip(&mut self.magnitudes) {
            for row in (0..array.len()).filter(|_| has_floats(array.data_type())) {
                each_float(array, row, &mut |value, _| {
                    *magnitude = magnitude.max(if value.is_finite() { value.abs() } else { 0.0 });
                });
            }
        }
        Ok(Some(RecordBatch::try_new(schema_of(columns, &Zone::utc()), arrays.to_vec())?))
    }
}

/// Whether the order of its input's rows can change how floats are rounded.
fn may_round(job: &Job) -> bool {
    job.table.discovers_columns()
        || job.model.as_ref().map(Arc::as_ref).is_some_and(|model| model.may_depend_on_order())
}
