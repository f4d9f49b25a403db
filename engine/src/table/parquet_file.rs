//! Reads a Parquet file that another program wrote.
//!
//! The library wraps an INT96 time outside 1677 to 2262, and drops an interval's months. Both types are twelve
//! bytes long, so they are read as such, and decoded here.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, RecordBatch, RecordBatchOptions, TimestampMicrosecondArray,
    UInt16Array,
};
use arrow::datatypes::{DataType, Field, FieldRef, IntervalMonthDayNano, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::data_type::Int96;
use parquet::file::metadata::ParquetStatisticsPolicy::SkipAll;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::{SchemaDescriptor, Type as Node, TypePtr};

use super::leaves::map_leaves;
use super::reader::BATCH_ROWS;
use crate::connector::Portion;
use crate::error::{Error, Result};
use crate::store::Blob;
use crate::values::NanoTimes;

const RAW: DataType = DataType::FixedSizeBinary(12);
/// A file ends with its footer's length and four magic bytes.
const TAIL_BYTES: u64 = 8;
/// What follows a footer that is plain, in a file whose columns are encrypted.
const SIGNATURE_BYTES: usize = 28;

pub struct ParquetFile {
    blob: Blob,
    /// With twelve bytes in place of each INT96 and interval.
    footer: ArrowReaderMetadata,
    /// The types that the file declares.
    schema: SchemaRef,
    has_raw_columns: bool,
}

impl ParquetFile {
    pub fn open(blob: Blob) -> Result<Self> {
        let open = || {
            // Statistics are of no use here, and some writers' are malformed.
            let options = ArrowReaderOptions::new()
                .with_column_stats_policy(SkipAll)
                .with_encoding_stats_policy(SkipAll)
                .with_size_stats_policy(SkipAll);
            let declared = ArrowReaderMetadata::load(&blob, options)?;
            let own = declared.metadata().file_metadata();
            let groups = declared.metadata().row_groups();
            // Some writers leave the file's count at zero, and the library would then read nothing.
            let rows = groups.iter().fold(0_i64, |rows, group| rows.saturating_add(group.num_rows()));
            let has_raw_columns = own.schema_descr().columns().iter().any(|column| is_raw(column.self_type()));
            let footer = if has_raw_columns || rows != own.num_rows() {
                let schema = Arc::new(SchemaDescriptor::new(as_bytes(&own.schema_descr().root_schema_ptr())?));
                let file =
                    FileMetaData::new(own.version(), rows, None, own.key_value_metadata().cloned(), schema, None);
                let metadata = ParquetMetaData::new(file, groups.to_vec());
                ArrowReaderMetadata::try_new(metadata.into(), ArrowReaderOptions::new())?
            } else {
                declared.clone()
            };
            Ok(Self { blob: blob.clone(), footer, schema: declared.schema().clone(), has_raw_columns })
        };
        open().map_err(|error| explain(&blob, error))
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn rows(&self) -> u64 {
        self.footer.metadata().file_metadata().num_rows() as u64
    }

    /// Has text read as views, which saves a copy where the rows are not kept.
    pub(super) fn with_views(mut self) -> Self {
        let is_text = |field: &FieldRef| match field.data_type() {
            DataType::Dictionary(_, values) => values.is_string(),
            other => other.is_string(),
        };
        let as_view = |field: &FieldRef| match is_text(field) {
            true => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View)),
            false => field.clone(),
        };
        let fields = self.footer.schema().fields();
        if fields.iter().any(is_text) {
            let schema = Arc::new(Schema::new(fields.iter().map(as_view).collect::<Vec<_>>()));
            let options = ArrowReaderOptions::new().with_schema(schema);
            self.footer = ArrowReaderMetadata::try_new(self.footer.metadata().clone(), options).unwrap_or(self.footer);
        }
        self
    }

    /// The wanted columns of a portion of the row groups.
    pub fn read(
        self,
        is_wanted: &dyn Fn(&str) -> bool,
        portion: Portion,
    ) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        let Self { blob, footer, schema, has_raw_columns } = self;
        let roots = footer.parquet_schema().root_schema().get_fields().iter().enumerate();
        let roots = roots.filter(|(_, root)| is_wanted(root.name())).map(|(at, _)| at);
        let mask = ProjectionMask::roots(footer.parquet_schema(), roots);
        let groups = portion.among(footer.metadata().num_row_groups()).collect();
        let mut keys = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let is_from_arrow = keys.any(|entry| entry.key == ARROW_SCHEMA_META_KEY);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(blob.clone(), footer)
            .with_row_groups(groups)
            .with_projection(mask)
            .with_batch_size(BATCH_ROWS)
            .build()
            .map_err(|error| explain(&blob, error.into()))?;
        Ok(Box::new(reader.map(move |batch| {
            let batch = batch.map_err(|error| explain(&blob, error.into()))?;
            if has_raw_columns { decoded(&batch, &schema, is_from_arrow) } else { Ok(batch) }
        })))
    }
}

fn is_raw(node: &Node) -> bool {
    node.get_physical_type() == Physical::INT96 || node.get_basic_info().converted_type() == ConvertedType::INTERVAL
}

fn as_bytes(node: &TypePtr) -> Result<TypePtr> {
    let info = node.get_basic_info();
    Ok(Arc::new(match &**node {
        Node::GroupType { basic_info, fields } => Node::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(as_bytes).collect::<Result<_>>()?,
        },
        _ if is_raw(node) => Node::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY)
            .with_repetition(info.repetition())
            .with_length(12)
            .build()?,
        _ => return Ok(node.clone()),
    }))
}

fn decoded(batch: &RecordBatch, declared: &Schema, is_from_arrow: bool) -> Result<RecordBatch> {
    let decode = |leaf: &ArrayRef, declared: &DataType| -> Result<ArrayRef> {
        Ok(match declared {
            DataType::Timestamp(_, zone) if *leaf.data_type() == RAW => int96_times(leaf, zone.clone()),
            DataType::Interval(_) if *leaf.data_type() == RAW => intervals(leaf, is_from_arrow),
            _ => leaf.clone(),
        })
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| {
        Ok((field.name().as_str(), map_leaves(array, declared.field_with_name(field.name())?.data_type(), &decode)?))
    });
    batch_of(columns.collect::<Result<_>>()?, batch.num_rows())
}

pub(super) fn batch_of(columns: Vec<(&str, ArrayRef)>, rows: usize) -> Result<RecordBatch> {
    let field = |(name, array): &(&str, ArrayRef)| Field::new(*name, array.data_type().clone(), true);
    let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
    let arrays = columns.into_iter().map(|(_, array)| array).collect();
    Ok(RecordBatch::try_new_with_options(schema, arrays, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// Each value's three little-endian words.
fn words(raw: &ArrayRef) -> impl Iterator<Item = [u32; 3]> {
    let (words, _) = raw.as_fixed_size_binary().value_data().as_chunks::<4>();
    words.as_chunks::<3>().0.iter().take(raw.len()).map(|value| value.map(u32::from_le_bytes))
}

fn int96_times(raw: &ArrayRef, zone: Option<Arc<str>>) -> ArrayRef {
    let split = |[low, high, day]: [u32; 3]| {
        let mut time = Int96::new();
        time.set_data(low, high, day);
        let micros = time.to_micros();
        // Both wrap alike, so their difference is right.
        let nanos = time.to_nanos().wrapping_sub(micros.wrapping_mul(1000));
        (micros.wrapping_add(nanos.div_euclid(1000)), nanos.rem_euclid(1000) as u16)
    };
    let (micros, nanos): (Vec<i64>, Vec<u16>) = words(raw).map(split).unzip();
    let micros = TimestampMicrosecondArray::new(micros.into(), raw.nulls().cloned()).with_timezone_opt(zone);
    NanoTimes { micros, nanos: UInt16Array::new(nanos.into(), raw.nulls().cloned()) }.into_array()
}

/// The format has no negative intervals, but Arrow's writer stores them all the same.
fn intervals(raw: &ArrayRef, is_signed: bool) -> ArrayRef {
    let interval = |[months, days, millis]: [u32; 3]| {
        let millis = if is_signed { i64::from(millis as i32) } else { i64::from(millis) };
        IntervalMonthDayNano::new(months as i32, days as i32, millis * 1_000_000)
    };
    Arc::new(IntervalMonthDayNanoArray::new(words(raw).map(interval).collect(), raw.nulls().cloned()))
}

fn explain(blob: &Blob, error: Error) -> Error {
    let end = blob.size().saturating_sub(TAIL_BYTES);
    let tail = blob.get_bytes(end, TAIL_BYTES as usize).unwrap_or_default();
    if tail.ends_with(b"PARE") || has_signed_footer(blob, end, &tail) == Some(true) {
        Error::data("the Parquet file is encrypted").hint("write a copy without encryption")
    } else if error.message().contains("index overflow") {
        Error::data(format!("{BATCH_ROWS} rows of one column hold more than the limit of 2 GiB"))
    } else {
        let hint = if tail.ends_with(b"PAR1") { "write it again" } else { "it may have been cut short" };
        error.about("the Parquet file is not valid").hint(hint)
    }
}

/// The footer ends at `end`, where `tail` starts.
fn has_signed_footer(blob: &Blob, end: u64, tail: &[u8]) -> Option<bool> {
    let length = tail.strip_suffix(b"PAR1")?.first_chunk()?;
    let length = u32::from_le_bytes(*length);
    let unsigned = (length as usize).checked_sub(SIGNATURE_BYTES)?;
    let footer = blob.get_bytes(end.checked_sub(length.into())?, unsigned).ok()?;
    Some(ParquetMetaDataReader::decode_metadata(&footer).is_ok())
}
