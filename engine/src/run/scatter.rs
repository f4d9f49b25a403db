//! Sorts rows of any time into their spans, in bounded memory.
//!
//! Rows gather in a buffer. When that is full they are grouped by span, and each group is appended
//! to a temporary file as one *fragment*. A span's fragments, read in order, are its rows in the order
//! in which they came. Each row carries a tag that says where it is from.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::project::Layout;
use crate::store::Blob;
use crate::table::instants;
use crate::time::{HOUR, Span};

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
    rows: Rows,
}

enum Rows {
    Held(RecordBatch),
    Spilled(Blob),
}

pub(super) type Fragments = BTreeMap<Span, Vec<Fragment>>;

impl Fragment {
    pub fn read(&self) -> Result<RecordBatch> {
        match &self.rows {
            Rows::Held(batch) => Ok(batch.clone()),
            Rows::Spilled(blob) => {
                let bytes = parquet::file::reader::ChunkReader::get_bytes(blob, 0, blob.size() as usize)?;
                Ok(StreamReader::try_new(&*bytes, None)?
                    .next()
                    .ok_or_else(|| Error::data("a temporary file lost its rows"))??)
            }
        }
    }
}

pub(super) struct Scatter<'a> {
    layout: &'a Layout,
    /// The most bytes that the buffer may hold; sorting it takes as much again.
    budget: usize,
    buffer: Vec<RecordBatch>,
    bytes: usize,
    /// For each row of the buffer: its span's place in `spans`, and its tag.
    places: Vec<u32>,
    tags: Vec<u32>,
    spans: Vec<Span>,
    place_of: BTreeMap<Span, u32>,
    /// The place of the span last seen in each hour, modulo about 15 years.
    recent: Vec<u32>,
    spill: Option<Arc<File>>,
    spilled_bytes: AtomicU64,
    fragments: Fragments,
}

fn cannot_spill(error: std::io::Error) -> Error {
    Error::io(format_args!("cannot write to {}", std::env::temp_dir().display()), error)
        .hint("point TMPDIR at a disk with room for the rows")
}

impl<'a> Scatter<'a> {
    pub fn new(layout: &'a Layout, budget: usize) -> Self {
        let (buffer, places, tags, spans, place_of, spilled_bytes, fragments) = Default::default();
        Self {
            layout,
            budget,
            buffer,
            bytes: 0,
            places,
            tags,
            spans,
            place_of,
            recent: vec![0; 1 << 17],
            spill: None,
            spilled_bytes,
            fragments,
        }
    }

    /// `time` is the place of the time column, which a whole table does not have.
    pub fn push(&mut self, batch: RecordBatch, time: Option<usize>, tag: u32) -> Result<()> {
        if self.bytes >= self.budget
            || self.buffer.first().is_some_and(|first| first.schema_ref() != batch.schema_ref())
        {
            if self.spill.is_none() {
                self.spill = Some(Arc::new(tempfile::tempfile().map_err(cannot_spill)?));
            }
            self.flush()?;
        }
        let instants = match time {
            Some(time) => instants(batch.column(time), &self.layout.calendar)?,
            None => vec![0; batch.num_rows()].into(),
        };
        for instant in instants.iter() {
            let hour = instant.div_euclid(HOUR) as usize % self.recent.len();
            if !self.spans.get(self.recent[hour] as usize).is_some_and(|span| span.contains(*instant)) {
                let span = self.layout.calendar.span_at(*instant);
                self.recent[hour] = *self.place_of.entry(span).or_insert_with(|| {
                    self.spans.push(span);
                    self.spans.len() as u32 - 1
                });
            }
            self.places.push(self.recent[hour]);
        }
        self.tags.resize(self.places.len(), tag);
        self.bytes += batch.get_array_memory_size() + 12 * batch.num_rows();
        self.buffer.push(batch);
        Ok(())
    }

    /// Input that never filled the buffer touches no disk.
    pub fn finish(mut self) -> Result<Fragments> {
        self.flush().map(|()| self.fragments)
    }

    fn flush(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.buffer);
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(()) };
        let join = |at: usize| concat(&batches.iter().map(|batch| batch.column(at).as_ref()).collect::<Vec<_>>());
        let columns: Vec<ArrayRef> = (0..schema.fields().len()).into_par_iter().map(join).collect::<Result<_, _>>()?;
        drop(batches);
        let mut rows = vec![Vec::new(); self.spans.len()];
        (0..).zip(&self.places).for_each(|(row, place)| rows[*place as usize].push(row));
        let fragment = |(rows, span): (Vec<u32>, &Span)| {
            let mut runs = Runs::new();
            rows.iter().for_each(|row| extend_runs(&mut runs, self.tags[*row as usize], 1));
            let rows = UInt32Array::from(rows);
            let arrays = columns.iter().map(|column| take(column, &rows, None).map(compact));
            let batch = RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_, _>>()?)?;
            Ok((*span, Fragment { runs, rows: self.keep(batch)? }))
        };
        let fragments: Vec<_> = rows
            .into_par_iter()
            .zip(&self.spans)
            .filter(|(rows, _)| !rows.is_empty())
            .map(fragment)
            .collect::<Result<_>>()?;
        fragments.into_iter().for_each(|(span, fragment)| self.fragments.entry(span).or_default().push(fragment));
        self.places.clear();
        self.tags.clear();
        self.bytes = 0;
        Ok(())
    }

    fn keep(&self, batch: RecordBatch) -> Result<Rows> {
        let Some(file) = &self.spill else { return Ok(Rows::Held(batch)) };
        let mut writer =
            StreamWriter::try_new(Vec::with_capacity(batch.get_array_memory_size() + 4096), batch.schema_ref())?;
        writer.write(&batch)?;
        let bytes = writer.into_inner()?;
        let start = self.spilled_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        file.write_all_at(&bytes, start).map_err(cannot_spill)?;
        Ok(Rows::Spilled(Blob::part_of(file.clone(), start..start + bytes.len() as u64)))
    }
}

/// A few rows taken from a column of texts still hold on to all of its text.
fn compact(array: ArrayRef) -> ArrayRef {
    if let Some(texts) = array.as_string_view_opt() {
        return Arc::new(texts.gc());
    }
    let data = array.to_data();
    if data.child_data().is_empty() {
        return array;
    }
    let children =
        data.child_data().iter().map(|child| compact(arrow::array::make_array(child.clone())).to_data()).collect();
    data.into_builder().child_data(children).build().map_or(array, arrow::array::make_array)
}

/// Runs `work` on each item, with one scatter a worker, and gathers what they all sorted.
pub(super) fn scatter_each<T: Sync, R: Send>(
    items: &[T],
    (layout, options): (&Layout, &super::Options),
    work: impl Fn(&T, &mut Scatter) -> R + Sync,
) -> Result<(Vec<R>, Fragments)> {
    let (next, workers) = (AtomicU64::new(0), options.jobs.get().min(items.len()));
    let worker = |_| {
        let mut scatter = Scatter::new(layout, (options.memory / 5 / workers).min(1 << 30));
        let own =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed) as usize).take_while(|at| *at < items.len());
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
