//! Reads partitions, from memory where a job left them there and otherwise from their files.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringViewArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Date32Type, Field, Schema, SchemaRef, TimestampMicrosecondType};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::ChunkReader;

use serde::{Deserialize, Serialize};

use super::checksum::Checked;
use super::{DataFile, Lake, PARTITION_KEY, Receipt, Shared};
use crate::connector::Portion;
use crate::error::{Error, ErrorKind, Result};
use crate::project::Layout;
use crate::store::Store;
use crate::time::{Calendar, DAY, Span};
use crate::values::{folded, in_zone, same_name};

pub(super) const BATCH_ROWS: usize = 8192;
/// A file with fewer rows is not worth dividing among cores.
const DIVISIBLE_ROWS: u64 = 600_000;

pub(crate) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Some partitions of a table, clipped to a range of time.
#[derive(Clone)]
pub(crate) struct Feed {
    pub store: Arc<dyn Store>,
    pub folder: String,
    pub layout: Layout,
    pub parts: Vec<Part>,
    pub range: Span,
    /// Where the rows are, if they are in the receipts' pieces rather than their files.
    pub lake: Option<Arc<Lake>>,
}

#[derive(Clone)]
pub(crate) struct Part {
    pub receipt: Arc<Receipt>,
    pub kept: Option<Arc<[RecordBatch]>>,
    pub shared: Option<Arc<Shared>>,
}

/// A share of a feed that can be read by itself.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Slice {
    pub part: usize,
    /// A file, or a batch if the part is in memory.
    index: usize,
    portion: Portion,
}

impl Feed {
    /// If there are too few files to keep this many streams evenly busy, large ones are divided.
    pub fn slices(&self, streams: usize) -> Vec<Slice> {
        let count = |part: &Part| match &part.kept {
            _ if self.lake.is_some() => part.receipt.pieces.len(),
            Some(kept) => kept.len(),
            None => part.receipt.files.len(),
        };
        let are_few = self.parts.iter().map(count).sum::<usize>() < 8 * streams;
        let mut slices = Vec::new();
        for (at, part) in self.parts.iter().enumerate() {
            let is_large = part.shared.is_none() && part.receipt.digest.rows >= DIVISIBLE_ROWS * count(part) as u64;
            let portions = if are_few && is_large && part.kept.is_none() { streams } else { 1 };
            for index in 0..count(part) {
                let first = slices.len();
                slices.extend(Portion::each(portions).map(|portion| Slice { part: at, index, portion }));
                // A file of one row group is all in one portion, which must not always go to the same stream.
                slices[first..].rotate_left(first / portions % portions);
            }
        }
        slices
    }

    pub fn rows(&self) -> u64 {
        self.parts.iter().map(|part| part.receipt.digest.rows).sum()
    }

    /// Every row, as batches of `schema`.
    pub fn read_all(self, schema: SchemaRef) -> Batches {
        Box::new(self.slices(1).into_iter().flat_map(move |slice| self.read(slice, &schema)))
    }

    /// One slice, as batches of `schema`. Columns are found by name; one that is absent is NULL.
    pub fn read(&self, slice: Slice, schema: &SchemaRef) -> Batches {
        let part = &self.parts[slice.part];
        let (span, calendar) = (part.receipt.span, self.layout.calendar.clone());
        // Nothing has checked that a lake's rows are in their spans.
        let time = self.layout.time.clone().filter(|_| self.lake.is_some() || !self.range.covers(span));
        let names: Vec<_> = schema.fields().iter().map(|field| field.name()).chain(&time).collect();
        let decode = |names: &[&String]| match &self.lake {
            Some(lake) => lake.read(&part.receipt.pieces[slice.index], names, slice.portion),
            None => self.open((&part.receipt.files[slice.index], slice.portion), span, names),
        };
        let batches = match (part.kept.as_ref().filter(|_| self.lake.is_none()), &part.shared) {
            (Some(kept), _) => Ok(Box::new(std::iter::once(Ok(kept[slice.index].clone()))) as Batches),
            (None, Some(shared)) => shared.read(slice.index, &names, decode),
            (None, None) => decode(&names),
        };
        let strict = self
            .lake
            .as_ref()
            .filter(|lake| !lake.drops_outside(&part.receipt.pieces[slice.index]))
            .map(|lake| lake.describe(&part.receipt.pieces[slice.index]));
        let (schema, range) = (schema.clone(), self.range.intersect(span));
        Box::new(batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))).map(move |batch| {
            let mut batch = batch?;
            if let Some(time) = time.as_ref().and_then(|time| column_named(&batch, time))
                && let instants = instants(time, &calendar)?
                && (time.null_count() > 0 || !range.contains_all(&instants))
            {
                let within = |range: Span| {
                    BooleanArray::new(
                        BooleanBuffer::collect_bool(instants.len(), |row| range.contains(instants[row])),
                        time.nulls().cloned(),
                    )
                };
                let kept = within(range);
                if kept.true_count() < kept.len() {
                    if let Some(file) = strict.as_ref().filter(|_| within(span).true_count() < kept.len()) {
                        let error =
                            Error::data(format!("a row has no time, or one outside the span {}", calendar.key(span)));
                        return Err(error.at(file).hint("fix the file or its time zone, or set outside = \"drop\""));
                    }
                    batch = filter_record_batch(&batch, &kept)?;
                }
            }
            arrange(&batch, &schema, || calendar.key(span))
        }))
    }

    fn open(&self, file: (&DataFile, Portion), span: Span, names: &[&String]) -> Result<Batches> {
        let hint = format!("restore it, or `spanwise rebuild {} {}`", self.folder, self.layout.calendar.key(span));
        read_portion(&*self.store, &self.folder, file, names, hint)
    }
}

/// Those of the named columns that a data file has, in its own types. `hint` says how to mend it.
pub(crate) fn read_file(
    store: &dyn Store,
    folder: &str,
    file: &DataFile,
    names: &[&String],
    hint: String,
) -> Result<Batches> {
    read_portion(store, folder, (file, Portion::WHOLE), names, hint)
}

fn read_portion(
    store: &dyn Store,
    folder: &str,
    (file, portion): (&DataFile, Portion),
    names: &[&String],
    hint: String,
) -> Result<Batches> {
    let path = format!("{folder}/{}", file.path);
    let (blob, place) = (store.open(&path).map_err(|error| error.hint(&hint))?, store.describe(&path));
    let damaged = move |why: String| {
        let why = why.rsplit("error: ").next().unwrap_or_default();
        Error::new(ErrorKind::Damage, format!("{place} is damaged: {why}")).hint(&hint)
    };
    let reader = Checked::open(blob, file).and_then(|(file, metadata)| parquet_reader(file, metadata, names, portion));
    let reader = reader.map_err(|error| damaged(error.to_string()))?;
    Ok(Box::new(reader.map(move |batch| batch.map_err(|error| damaged(error.to_string())))))
}

fn parquet_reader(
    file: impl ChunkReader + 'static,
    metadata: ParquetMetaData,
    names: &[&String],
    portion: Portion,
) -> Result<ParquetRecordBatchReader, ParquetError> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let mut metadata = ArrowReaderMetadata::try_new(metadata.into(), options)?;
    let fields = metadata.schema().fields().clone();
    let names: HashSet<String> = names.iter().map(|name| folded(name).collect()).collect();
    let wanted = |index: &usize| names.contains(&folded(fields[*index].name()).collect::<String>());
    let roots: Vec<usize> = (0..fields.len()).filter(wanted).collect();
    if roots.iter().any(|index| *fields[*index].data_type() == DataType::Utf8) {
        let as_view = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View)),
            _ => field.clone(),
        };
        let schema = Arc::new(Schema::new(fields.iter().map(as_view).collect::<Vec<_>>()));
        metadata =
            ArrowReaderMetadata::try_new(metadata.metadata().clone(), ArrowReaderOptions::new().with_schema(schema))?;
    }
    let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
    let groups = portion.among(metadata.metadata().num_row_groups()).collect();
    ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
        .with_row_groups(groups)
        .with_projection(mask)
        .with_batch_size(BATCH_ROWS)
        .build()
}

pub(crate) fn column_named<'a>(batch: &'a RecordBatch, name: &str) -> Option<&'a ArrayRef> {
    let fields = batch.schema_ref().fields();
    let exact = fields.iter().position(|field| field.name().eq_ignore_ascii_case(name));
    exact.or_else(|| fields.iter().position(|field| same_name(field.name(), name))).map(|index| batch.column(index))
}

fn arrange(batch: &RecordBatch, schema: &SchemaRef, key: impl Fn() -> String) -> Result<RecordBatch> {
    let rows = batch.num_rows();
    // Usually each column is in its place already, and a wide table needs no search.
    let column = |at: usize, name: &str| match batch.schema_ref().fields().get(at) {
        Some(own) if own.name().eq_ignore_ascii_case(name) => Some(batch.column(at)),
        _ => column_named(batch, name),
    };
    let arrays =
        schema.fields().iter().enumerate().map(|(at, field)| match (column(at, field.name()), field.data_type()) {
            (None, _) if field.name() == PARTITION_KEY => {
                Ok(Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(key(), rows))) as ArrayRef)
            }
            (None, wanted) | (_, wanted @ DataType::Null) => Ok(new_null_array(wanted, rows)),
            (Some(array), wanted) if array.data_type() == wanted => Ok(array.clone()),
            (Some(array), wanted @ DataType::Timestamp(..))
                if array.as_primitive_opt::<TimestampMicrosecondType>().is_some() =>
            {
                Ok(in_zone(array, wanted))
            }
            (Some(array), wanted) => cast(array, wanted),
        });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_, _>>()?, &options)?)
}

/// The instant at which each value of a time column places its row. NULLs give arbitrary ones.
pub(crate) fn instants(time: &ArrayRef, calendar: &Calendar) -> Result<ScalarBuffer<i64>> {
    if let Some(timestamps) = time.as_primitive_opt::<TimestampMicrosecondType>() {
        return Ok(timestamps.values().clone());
    }
    let dates = time.as_primitive_opt::<Date32Type>();
    let dates = dates
        .ok_or_else(|| Error::data(format!("the time column is {}, not a timestamp or a date", time.data_type())))?;
    let mut last = (0, calendar.place_date(0));
    let mut place = |days: &i32| {
        if *days != last.0 {
            last = (*days, calendar.place_date(i64::from((*days).clamp(-70_000_000, 70_000_000)) * DAY));
        }
        last.1
    };
    Ok(dates.values().iter().map(&mut place).collect())
}

impl Part {
    pub fn stored(receipt: Arc<Receipt>) -> Self {
        Self { receipt, kept: None, shared: None }
    }
}
