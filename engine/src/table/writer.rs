//! Writes one partition's files, and its digest on the way.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;

use super::digest::Hashed;
use super::{DataFile, Digest, Holding, ParquetEncoder, Receipt, Shape, checksum, delta, hidden_columns, unique_id};
use crate::budget::Share;
use crate::error::Result;
use crate::project::Table;
use crate::stop::Stop;
use crate::store::Store;
use crate::time::{Span, Zone};
use crate::values::{Column, schema_of};

const SLICE_ROWS: usize = 16 << 10;

pub(crate) struct PartitionWriter<'a> {
    store: &'a dyn Store,
    table: &'a Table,
    /// The start of its files' paths.
    prefix: String,
    /// The columns that files hold, and their places among the partition's.
    stored: (Vec<Column>, Vec<usize>),
    schema: SchemaRef,
    open: Option<ParquetEncoder<Vec<u8>>>,
    files: Vec<DataFile>,
    digest: Digest,
    kept: Option<Vec<RecordBatch>>,
    room: usize,
    /// A file is held in memory until it has this many bytes.
    file_bytes: usize,
    keyed: Option<KeyedFile<'a>>,
}

struct KeyedFile<'a> {
    /// The key column, if the key is one integer.
    key: Option<&'a str>,
    most_rows: u64,
    holds: Holding,
}

pub(crate) struct Written {
    pub files: Vec<DataFile>,
    pub digest: Digest,
    /// The rows, if they fitted the room that was given.
    pub kept: Option<Arc<[RecordBatch]>>,
}

impl<'a> PartitionWriter<'a> {
    pub fn new(store: &'a dyn Store, table: &'a Table, span: Span, shape: &Shape, share: Share) -> Self {
        let stored: (Vec<Column>, Vec<usize>) = shape.in_files().map(|(at, column)| (column.clone(), at)).unzip();
        let schema = schema_of(&stored.0, &Zone::utc());
        let (files, digest) = Default::default();
        Self {
            store,
            table,
            prefix: table.key(span),
            keyed: None,
            stored,
            schema,
            open: None,
            files,
            digest,
            kept: None,
            room: 0,
            file_bytes: share.file_bytes(),
        }
    }

    /// Up to `room` bytes of rows are also kept in memory, for the jobs that read them next.
    pub fn keeping(mut self, room: usize) -> Self {
        (self.kept, self.room) = ((room > 0).then(Vec::new), room);
        self
    }

    /// Makes it take the hidden columns too, at this place among the arrays.
    pub fn keyed(mut self, hidden_at: usize, key: Option<&'a str>, most_rows: u64) -> Self {
        self.stored.0.extend(hidden_columns());
        self.stored.1.extend([hidden_at, hidden_at + 1]);
        self.schema = schema_of(&self.stored.0, &Zone::utc());
        self.keyed = Some(KeyedFile { key, most_rows, holds: Holding::default() });
        self
    }

    /// Puts its files where other readers do not look.
    pub fn hidden(mut self) -> Self {
        self.prefix = "_spanwise/rows".into();
        self
    }

    pub fn rows(&self) -> u64 {
        self.digest.rows
    }

    /// How many of the stored columns readers see.
    fn visible(&self) -> usize {
        self.stored.0.len() - self.keyed.as_ref().map_or(0, |_| 2)
    }

    /// Takes an array in stored form for each of the partition's columns.
    pub fn write(&mut self, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        Stop::check()?;
        // A slice at a time, so that it stays in the cache and files end near their size.
        (0..rows)
            .step_by(SLICE_ROWS)
            .try_for_each(|first| self.write_slice(arrays, first, SLICE_ROWS.min(rows - first)))
    }

    fn write_slice(&mut self, arrays: &[ArrayRef], first: usize, rows: usize) -> Result<()> {
        let arrays = self.stored.1.iter().map(|index| arrays[*index].slice(first, rows)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?;
        let (columns, hidden) = self.stored.0.split_at(self.visible());
        let hashed = Hashed::new(rows).with(columns, batch.columns());
        let digest = hashed.digest();
        self.digest += digest;
        if let Some(KeyedFile { holds, .. }) = &mut self.keyed {
            holds.digest += digest;
            holds.marks =
                holds.marks.wrapping_add(hashed.with(hidden, &batch.columns()[columns.len()..]).digest().sum as u64);
        }
        let mut writer = self.open.take().map_or_else(|| ParquetEncoder::new(Vec::new(), self.schema.clone()), Ok)?;
        writer.write(&batch)?;
        if writer.bytes() >= self.file_bytes
            || self.keyed.as_ref().is_some_and(|file| file.holds.digest.rows >= file.most_rows)
        {
            self.close(writer)?;
        } else {
            self.open = Some(writer);
        }
        match (self.room.checked_sub(batch.get_array_memory_size()), &mut self.kept) {
            (Some(room), Some(kept)) => {
                self.room = room;
                kept.push(batch);
            }
            _ => self.kept = None,
        }
        Ok(())
    }

    fn close(&mut self, mut writer: ParquetEncoder<Vec<u8>>) -> Result<()> {
        writer.reserve();
        let (bytes, metadata, checksum) = checksum::finish(writer.into_file()?)?;
        let stats = delta::file_stats(&self.stored.0[..self.visible()], &metadata);
        let holds = self.keyed.as_mut().map(|file| std::mem::take(&mut file.holds).bounded_by(&metadata, file.key));
        let path = format!("{}.{:016x}.parquet", self.prefix, unique_id());
        let size = bytes.len() as u64;
        self.store.put(&format!("{}/{path}", self.table.folder()), bytes)?;
        self.files.push(DataFile { path, size, checksum: Some(checksum), holds, stats: Some(stats) });
        Ok(())
    }

    /// Takes over what another writer of the same columns has written, as the rows that follow its own.
    pub fn absorb(&mut self, other: Written) {
        self.digest += other.digest;
        self.files.extend(other.files);
        self.kept = None;
    }

    /// If `previous` holds the same rows in files that fit these columns, its files are kept.
    pub fn finish(mut self, previous: Option<&Receipt>) -> Result<Written> {
        let files = match previous.filter(|previous| previous.digest == self.digest && previous.fits(&self.stored.0)) {
            Some(previous) => previous.files.clone(),
            None => {
                if let Some(writer) = self.open.take() {
                    self.close(writer)?;
                }
                std::mem::take(&mut self.files)
            }
        };
        Ok(Written { files, digest: self.digest, kept: self.kept.take().map(Arc::from) })
    }
}

impl Drop for PartitionWriter<'_> {
    fn drop(&mut self) {
        discard(self.store, self.table, &self.files);
    }
}

/// Deletes staged files that will not be committed. One that stays behind is only wasted space.
pub(crate) fn discard<'f>(store: &dyn Store, table: &Table, files: impl IntoIterator<Item = &'f DataFile>) {
    for file in files {
        let _ = store.delete(&format!("{}/{}", table.folder(), file.path));
    }
}
