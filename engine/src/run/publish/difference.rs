//! Finds the rows of a span that an export with a key has yet to send.
//!
//! The export keeps an *index* of what it sent: each row's key, and a hash of the row. So it needs
//! neither the table's old files nor a look at the destination. While a delivery is unconfirmed a span
//! has several indexes, and the destination may hold the rows of any of them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use foldhash::HashMap;

use super::{Publisher, Stale};
use crate::error::{Error, Result};
use crate::run::Options;
use crate::run::conform::convert_batch;
use crate::run::keyed::integer_key;
use crate::run::scatter::Fragment;
use crate::run::spill::Stash;
use crate::table::{DataFile, PartitionWriter, Shape, hidden_columns, read_file, row_hashes};
use crate::time::Zone;
use crate::values::{Column, schema_of};

/// What a row of an index takes in a hash table that has just doubled.
const BYTES_PER_HASH: u64 = 40;

pub(super) struct Difference {
    /// `None` if that is all of the span's rows.
    pub changed: Option<Vec<Fragment>>,
    /// The keys of the rows that were sent and are no longer in the span as they were.
    pub gone: Vec<Fragment>,
}

pub(super) struct Differ<'a> {
    pub publisher: &'a Publisher<'a>,
    pub options: &'a Options,
    pub key: Vec<Column>,
    pub stash: Stash,
    /// A rebuild goes on without an index that cannot be read.
    forced: bool,
}

fn stamps(batch: &RecordBatch) -> &[i64] {
    batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values()
}

impl<'a> Differ<'a> {
    pub fn new(publisher: &'a Publisher, options: &'a Options, forced: bool) -> Self {
        let key = publisher.outline.key.iter().map(|at| publisher.outline.columns[*at].clone()).collect();
        Self { publisher, options, key, stash: Stash::new(options.kept_bytes()), forced }
    }

    pub fn read<'s>(
        &'s self,
        file: &DataFile,
        columns: &'s [Column],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + 's> {
        let Publisher { project, table, stored, .. } = self.publisher;
        let (names, hint) = (
            columns.iter().map(|column| &column.name).collect::<Vec<_>>(),
            format!("`spanwise rebuild {} --all` sends everything again", table.name),
        );
        let schema = schema_of(columns, &Zone::utc());
        let batches = read_file(&*project.store, &stored.folder, file, &names, hint)?;
        Ok(batches.map(move |batch| Ok(RecordBatch::try_new(schema.clone(), convert_batch(table, &batch?, columns)?)?)))
    }

    /// Also adds the span's new index to its receipt.
    pub fn compare(&self, span: &mut Stale) -> Result<()> {
        let Publisher { project, table, outline, .. } = self.publisher;
        let [_, stamp] = hidden_columns();
        let with_stamp = [&self.key[..], std::slice::from_ref(&stamp)].concat();
        let indexes = &mut span.marked.sent;
        if self.forced {
            indexes.iter_mut().for_each(|index| {
                index.retain(|file| {
                    self.read(file, &with_stamp).is_ok_and(|mut batches| batches.all(|batch| batch.is_ok()))
                })
            });
        }
        let rows: u64 = indexes.iter().flatten().filter_map(|file| Some(file.holds?.digest.rows)).sum();
        // For each hash: in how many indexes it is, and whether the span still has it.
        let mut known: HashMap<i64, (u16, bool)> = HashMap::default();
        let is_compared =
            rows * BYTES_PER_HASH <= self.options.share().bytes as u64 && indexes.iter().all(|index| !index.is_empty());
        known.reserve(if is_compared { rows as usize / indexes.len().max(1) } else { 0 });
        for (seen, index) in (0..).zip(&*indexes).filter(|_| is_compared) {
            for file in index {
                for batch in self.read(file, std::slice::from_ref(&stamp))? {
                    stamps(&batch?).iter().for_each(|hash| {
                        let (count, _) = known.entry(*hash).or_default();
                        *count += u16::from(*count == seen);
                    });
                }
            }
        }
        let shape = Shape { columns: self.key.clone(), ..Shape::default() };
        let writer = PartitionWriter::new(&*project.store, table, span.marked.span, &shape, self.options.share());
        let (mut writer, mut changed) =
            (writer.keyed(self.key.len(), integer_key(&self.key), u64::MAX).hidden(), Vec::new());
        for batch in span.feed.clone().read_all(schema_of(&outline.columns, &Zone::utc())) {
            let batch = batch?;
            let mut arrays: Vec<ArrayRef> = outline.key.iter().map(|at| batch.column(*at).clone()).collect();
            if let Some((column, _)) = self.key.iter().zip(&arrays).find(|(_, array)| array.null_count() > 0) {
                return Err(Error::data(format!(
                    "a row of span {} has no {}",
                    table.key(span.marked.span),
                    column.name
                ))
                .hint("a key is never NULL"));
            }
            let hashes = Int64Array::from_iter_values(
                row_hashes(&outline.columns, batch.columns()).into_iter().map(|hash| hash as i64),
            );
            if is_compared {
                let mut is_sent = |hash: &i64| {
                    known.get_mut(hash).is_some_and(|(count, stays)| {
                        *stays = usize::from(*count) == indexes.len();
                        *stays
                    })
                };
                let unsent: Vec<bool> = hashes.values().iter().map(|hash| !is_sent(hash)).collect();
                changed.extend(self.keep(&batch, unsent)?);
            }
            arrays.extend([Arc::new(Int64Array::from_value(0, batch.num_rows())) as ArrayRef, Arc::new(hashes)]);
            writer.write(&arrays, batch.num_rows())?;
        }
        let mut gone = Vec::new();
        known.retain(|_, (_, stays)| !*stays);
        let left: foldhash::HashSet<i64> = known.into_keys().collect();
        for file in indexes.iter().flatten().filter(|_| !is_compared || !left.is_empty()) {
            for batch in self.read(file, &with_stamp)? {
                let mut batch = batch?;
                let has_left = stamps(&batch).iter().map(|hash| !is_compared || left.contains(hash)).collect();
                batch.remove_column(self.key.len());
                gone.extend(self.keep(&batch, has_left)?);
            }
        }
        indexes.push(writer.finish(None)?.files);
        span.difference = Some(Difference { changed: is_compared.then_some(changed), gone });
        Ok(())
    }

    /// Sets some rows aside, if any are chosen.
    pub fn keep(&self, batch: &RecordBatch, chosen: Vec<bool>) -> Result<Option<Fragment>> {
        let rows = filter_record_batch(batch, &BooleanArray::from(chosen))?;
        (rows.num_rows() > 0).then(|| Fragment::stashed(&self.stash, &rows, 0)).transpose()
    }
}
