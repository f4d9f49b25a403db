//! Sorts rows of any time into their spans, in bounded memory.
//!
//! Rows gather in a buffer. When that is full another core groups them by span, and appends each
//! group to a temporary file as one *fragment*. A span's fragments, read in order, are its rows in the
//! order in which they came. Input that is in order of time needs no grouping, and skips the buffer. Each row carries a tag that says where it is from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::spill::{Packed, Spill, Stash, compact, pack, packed_batch};
use crate::error::{Error, Result, guarded};
use crate::project::Layout;
use crate::table::instants;
use crate::time::{HOUR, Span};
use crate::values::{Column, find_column};

const FRAGMENTS_PER_WRITE: usize = 64;
/// A batch is in order if its spans have this many rows in a row, on average.
const ROWS_PER_RUN: usize = 1024;

/// How many consecutive rows have each tag.
pub(super) type Runs = Vec<(u32, u64)>;

pub(super) fn extend_runs(runs: &mut Runs, tag: u32, rows: u64) {
    match runs.last_mut() {
        Some((last, count)) if *last == tag => *count += rows,
        _ if rows > 0 => runs.push((tag, rows)),
        _ => {}
    }
}

pub(super) struct Fragment {
    pub runs: Runs,
    schema: SchemaRef,
    rows: Packed,
}

pub(super) type Fragments = BTreeMap<Span, Vec<Fragment>>;

impl Fragment {
    pub fn stashed(stash: &Stash, batch: &RecordBatch, tag: u32) -> Result<Self> {
        Ok(Self { runs: vec![(tag, batch.num_rows() as u64)], schema: batch.schema(), rows: stash.keep(batch)? })
    }

    pub fn rows(&self) -> u64 {
        self.runs.iter().map(|(_, rows)| rows).sum()
    }

    pub fn read(&self) -> Result<RecordBatch> {
        self.rows.unpack(&self.schema, &Vec::from_iter(0..self.schema.fields().len()))
    }

    /// Those of these columns that it has.
    pub fn read_only(&self, columns: &[Column]) -> Result<RecordBatch> {
        let fields = self.schema.fields().iter().enumerate();
        let wanted = fields.filter(|(_, field)| find_column(columns, field.name()).is_some());
        self.rows.unpack(&self.schema, &Vec::from_iter(wanted.map(|(at, _)| at)))
    }
}

#[derive(Default)]
struct Buffer {
    batches: Vec<RecordBatch>,
    bytes: usize,
    /// For each span, by its place in the scatter's: its rows among the batches', and their tags.
    groups: Vec<(Vec<u32>, Runs)>,
    rows: u32,
}

/// Fragments, each with its span's place.
type Sorted = Result<Vec<(usize, Fragment)>>;

pub(super) struct Scatter<'a> {
    layout: &'a Layout,
    /// The most bytes that a buffer may hold. One fills while the last is sorted.
    budget: usize,
    buffer: Buffer,
    /// For the rows that skip the buffer.
    stash: Stash,
    sorting: Option<Receiver<Sorted>>,
    spans: Vec<Span>,
    place_of: BTreeMap<Span, u32>,
    /// The place of the span last seen in each hour, modulo about 15 years.
    recent: Vec<u32>,
    spill: Option<Arc<Spill>>,
    fragments: Fragments,
    failure: Option<Error>,
}

impl<'a> Scatter<'a> {
    pub fn new(layout: &'a Layout, budget: usize) -> Self {
        let (buffer, sorting, spans, place_of, spill, fragments) = Default::default();
        Self {
            layout,
            budget,
            buffer,
            stash: Stash::new(budget),
            sorting,
            spans,
            place_of,
            recent: vec![0; 1 << 17],
            spill,
            fragments,
            failure: None,
        }
    }

    /// `time` is the place of the time column, which a whole table does not have.
    pub fn push(&mut self, batch: RecordBatch, time: Option<usize>, tag: u32) -> Result<()> {
        let instants = match time {
            Some(time) => instants(batch.column(time), &self.layout.calendar)?,
            None => vec![0; batch.num_rows()].into(),
        };
        self.push_at(batch, &instants, tag)
    }

    pub fn push_at(&mut self, batch: RecordBatch, instants: &[i64], tag: u32) -> Result<()> {
        if let Some(runs) =
            (self.buffer.batches.is_empty() && self.sorting.is_none()).then(|| self.long_runs(instants)).flatten()
        {
            for (span, rows) in runs {
                let fragment = Fragment::stashed(&self.stash, &batch.slice(rows.start, rows.len()), tag)?;
                self.fragments.entry(span).or_default().push(fragment);
            }
            return Ok(());
        }
        if self.buffer.bytes >= self.budget
            || self.buffer.batches.first().is_some_and(|first| first.schema_ref() != batch.schema_ref())
        {
            self.wait()?;
            let (spill, full, (sender, receiver)) = (self.spill()?, std::mem::take(&mut self.buffer), sync_channel(1));
            rayon::spawn(move || drop(sender.send(guarded(|| full.sort(Some(&spill))))));
            self.sorting = Some(receiver);
        }
        let Buffer { batches, bytes, groups, rows } = &mut self.buffer;
        groups.resize(self.spans.len(), Default::default());
        for instant in instants.iter() {
            let hour = instant.div_euclid(HOUR) as usize & (self.recent.len() - 1);
            if !self.spans.get(self.recent[hour] as usize).is_some_and(|span| span.contains(*instant)) {
                let span = self.layout.calendar.span_at(*instant);
                self.recent[hour] = *self.place_of.entry(span).or_insert_with(|| {
                    self.spans.push(span);
                    groups.push(Default::default());
                    self.spans.len() as u32 - 1
                });
            }
            let (own, runs) = &mut groups[self.recent[hour] as usize];
            own.push(*rows);
            extend_runs(runs, tag, 1);
            *rows += 1;
        }
        *bytes += batch.get_array_memory_size() + 8 * batch.num_rows();
        batches.push(batch);
        Ok(())
    }

    fn spill(&mut self) -> Result<Arc<Spill>> {
        let spill = self.spill.take().map_or_else(|| Spill::new().map(Arc::new), Ok)?;
        Ok(self.spill.insert(spill).clone())
    }

    /// The rows of each span in turn, unless they change span too often.
    fn long_runs(&self, instants: &[i64]) -> Option<Vec<(Span, Range<usize>)>> {
        let (mut runs, mut start) = (Vec::new(), 0);
        while let Some(first) = instants.get(start) {
            let span = (runs.len() <= instants.len() / ROWS_PER_RUN).then(|| self.layout.calendar.span_at(*first))?;
            let end = instants[start + 1..]
                .iter()
                .position(|instant| !span.contains(*instant))
                .map_or(instants.len(), |rows| start + 1 + rows);
            runs.push((span, std::mem::replace(&mut start, end)..end));
        }
        Some(runs)
    }

    /// Takes the last buffer's fragments, helping to make them meanwhile.
    fn wait(&mut self) -> Result<()> {
        let Some(receiver) = self.sorting.take() else { return Ok(()) };
        loop {
            let helped = rayon::yield_now() == Some(rayon::Yield::Executed);
            match receiver.recv_timeout(Duration::from_micros(if helped { 0 } else { 200 })) {
                Err(RecvTimeoutError::Timeout) => {}
                sorted => {
                    return self.keep(sorted.unwrap_or_else(|error| Err(Error::io("sorting ended early", error))));
                }
            }
        }
    }

    fn keep(&mut self, sorted: Sorted) -> Result<()> {
        // Lost rows may be any piece's, so the whole scatter fails, not just the piece being read.
        sorted
            .inspect_err(|error| self.failure = Some(error.clone()))?
            .into_iter()
            .for_each(|(place, fragment)| self.fragments.entry(self.spans[place]).or_default().push(fragment));
        Ok(())
    }

    /// Input that never filled a buffer touches no disk.
    pub fn finish(mut self) -> Result<Fragments> {
        self.wait()?;
        let last = std::mem::take(&mut self.buffer).sort(self.spill.as_deref());
        self.keep(last)?;
        self.failure.map_or(Ok(self.fragments), Err)
    }
}

impl Buffer {
    fn sort(self, spill: Option<&Spill>) -> Sorted {
        let Self { batches, groups, .. } = self;
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(Vec::new()) };
        let join = |at: usize| pack(&batches.iter().map(|batch| batch.column(at).as_ref()).collect::<Vec<_>>());
        let columns: Vec<ArrayRef> = (0..schema.fields().len()).into_par_iter().map(join).collect::<Result<_, _>>()?;
        drop(batches);
        let packed = packed_batch(columns.clone())?.schema();
        let groups: Vec<_> = groups.into_iter().enumerate().filter(|(_, (rows, _))| !rows.is_empty()).collect();
        let fragments = groups.into_par_iter().chunks(FRAGMENTS_PER_WRITE).map(|groups| {
            let (rows, labels): (Vec<_>, Vec<_>) =
                groups.into_iter().map(|(place, (rows, runs))| (UInt32Array::from(rows), (place, runs))).unzip();
            // A column at a time, so that it stays in the cache.
            let mut arrays = vec![Vec::new(); rows.len()];
            for column in &columns {
                for (own, rows) in arrays.iter_mut().zip(&rows) {
                    own.push(compact(take(column, rows, None)?));
                }
            }
            let batches: Vec<_> = arrays
                .into_iter()
                .map(|arrays| RecordBatch::try_new(packed.clone(), arrays))
                .collect::<Result<_, _>>()?;
            let kept = spill.map_or_else(
                || Ok(batches.iter().cloned().map(Packed::Held).collect()),
                |spill| spill.write(&batches),
            )?;
            Ok(labels
                .into_iter()
                .zip(kept)
                .map(|((place, runs), rows)| (place, Fragment { runs, schema: schema.clone(), rows }))
                .collect())
        });
        Ok(fragments.collect::<Result<Vec<Vec<_>>>>()?.into_iter().flatten().collect())
    }
}

/// Runs `work` on each item, with one scatter a worker, and gathers what they all sorted.
pub(super) fn scatter_each<T: Sync, R: Send>(
    items: &[T],
    (layout, options): (&Layout, &super::Options),
    work: impl Fn(&T, &mut Scatter) -> R + Sync,
) -> Result<(Vec<R>, Fragments)> {
    let (next, workers) = (AtomicUsize::new(0), options.workers().min(items.len()));
    let worker = |_| {
        let mut scatter = Scatter::new(layout, options.share_among(workers).buffer_bytes());
        let own = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|at| *at < items.len());
        let results: Vec<_> = own.map(|at| (at, work(&items[at], &mut scatter))).collect();
        Ok((results, scatter.finish()?))
    };
    let (mut results, mut all) = (Vec::new(), Fragments::new());
    for (own, fragments) in (0..workers).into_par_iter().map(worker).collect::<Result<Vec<_>>>()? {
        results.extend(own);
        fragments.into_iter().for_each(|(span, fragments)| all.entry(span).or_default().extend(fragments));
    }
    results.sort_by_key(|(at, _)| *at);
    Ok((results.into_iter().map(|(_, result)| result).collect(), all))
}

/// Cuts batches at the ends of their runs, and passes each piece on with its tag.
pub(super) fn for_each_run(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    runs: &[(u32, u64)],
    mut take: impl FnMut(u32, RecordBatch) -> Result<()>,
) -> Result<()> {
    let mut runs = runs.iter().copied();
    let (mut tag, mut left) = (0, 0);
    for batch in batches {
        let (batch, mut at) = (batch?, 0);
        while at < batch.num_rows() {
            if left == 0 {
                (tag, left) =
                    runs.next().ok_or_else(|| Error::data("a partition has more rows than its receipt records"))?;
            }
            let rows = (batch.num_rows() - at).min(left as usize);
            take(tag, batch.slice(at, rows))?;
            (at, left) = (at + rows, left - rows as u64);
        }
    }
    Ok(())
}
