//! The rows that an upsert has to place: new ones, and stored ones that must compete again.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{OwnedRow, RowConverter, SortField};

use super::upsert::Upsert;
use crate::error::Result;
use crate::project::Layout;
use crate::run::scatter::{Fragment, Fragments, scatter_each};
use crate::time::{Calendar, DAY, Every, Span, Zone};
use crate::values::Column;

/// Keys that are sampled for each file, to find where files should part.
const SAMPLES_PER_FILE: u64 = 32;

pub(super) struct Arrival<'a> {
    pub span: Span,
    /// Arrivals of one span that share a group are written together.
    pub group: i64,
    fragment: &'a Fragment,
    /// The tags whose rows count, unless all do.
    tags: Option<&'a BTreeSet<u32>>,
    pub rows: u64,
}

impl<'a> Arrival<'a> {
    pub fn all(fragments: &'a Fragments, tags: Option<&'a BTreeSet<u32>>) -> impl Iterator<Item = Self> {
        let arrival = move |span: Span, fragment: &'a Fragment| {
            let counts = |(tag, _): &&(u32, u64)| tags.is_none_or(|tags| tags.contains(tag));
            let rows = fragment.runs.iter().filter(counts).map(|(_, rows)| rows).sum();
            let tags = tags.filter(|_| !fragment.runs.iter().all(|run| counts(&run)));
            (rows > 0).then_some(Self { span, group: 0, fragment, tags, rows })
        };
        fragments.iter().flat_map(move |(span, own)| own.iter().filter_map(move |fragment| arrival(*span, fragment)))
    }

    pub fn read(&self, upsert: &Upsert, columns: &[Column]) -> Result<RecordBatch> {
        let batch = upsert.convert(&self.fragment.read_only(columns)?, columns)?;
        let Some(tags) = self.tags else { return Ok(batch) };
        let counts = |(tag, rows): &(u32, u64)| std::iter::repeat_n(tags.contains(tag), *rows as usize);
        Ok(filter_record_batch(
            &batch,
            &BooleanArray::from(self.fragment.runs.iter().flat_map(counts).collect::<Vec<_>>()),
        )?)
    }
}

/// Sorts rows into ranges of keys that fill about a file each. The ranges stand in as days.
pub(super) fn by_key(upsert: &Upsert, arrivals: &[Arrival], file_rows: u64) -> Result<Fragments> {
    let converter =
        RowConverter::new(upsert.key.iter().map(|key| SortField::new(key.ty.arrow(&Zone::utc()))).collect())?;
    let mut sample: Vec<OwnedRow> = Vec::new();
    for arrival in arrivals {
        let keys = arrival.read(upsert, &upsert.key)?;
        let picked = arrow::array::UInt64Array::from_iter_values(
            (0..arrival.rows).step_by((file_rows / SAMPLES_PER_FILE) as usize),
        );
        let picked: Vec<ArrayRef> = arrow::compute::take_arrays(keys.columns(), &picked, None)?;
        sample.extend(converter.convert_columns(&picked)?.iter().map(|row| row.owned()));
    }
    sample.sort_unstable();
    let bounds: Vec<_> = sample.iter().step_by(SAMPLES_PER_FILE as usize).skip(1).map(OwnedRow::row).collect();
    let days = Layout { time: None, calendar: Calendar::new(Every::Day, Zone::utc()) };
    let (results, fragments) = scatter_each(arrivals, (&days, upsert.options), |arrival, scatter| {
        let batch = arrival.read(upsert, &upsert.all_columns)?;
        let keys = converter.convert_columns(upsert.convert(&batch, &upsert.key)?.columns())?;
        let places: Vec<i64> =
            keys.iter().map(|key| bounds.partition_point(|bound| *bound <= key) as i64 * DAY).collect();
        scatter.push_at(batch, &places, 0)
    })?;
    results.into_iter().collect::<Result<()>>().map(|()| fragments)
}
