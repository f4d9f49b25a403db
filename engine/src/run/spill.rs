//! A temporary file of small batches. Most of a spill's cost is its size, so integers and decimals are
//! kept in the narrowest type that holds them, and texts without their 16-byte views.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{
    Array, ArrayRef, AsArray, PrimitiveArray, RecordBatch, RecordBatchOptions, StringArray, make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, concat};
use arrow::datatypes::{
    ArrowNativeType, ArrowPrimitiveType, DataType, Decimal128Type, Field, Int8Type, Int16Type, Int32Type, Int64Type,
    Schema, SchemaRef,
};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use parquet::file::reader::ChunkReader;

use crate::error::{Error, Result, cannot_spill};
use crate::store::Blob;
use crate::values::append_text;

pub(super) struct Spill {
    file: Arc<File>,
    length: Mutex<u64>,
}

pub(super) enum Packed {
    Held(RecordBatch),
    Spilled(Blob),
}

impl Spill {
    pub fn new() -> Result<Self> {
        Ok(Self { file: Arc::new(tempfile::tempfile().map_err(cannot_spill)?), length: Mutex::new(0) })
    }

    /// Appends batches in one write.
    pub fn write(&self, batches: &[RecordBatch]) -> Result<Vec<Packed>> {
        let mut bytes = Vec::with_capacity(batches.iter().map(|batch| batch.get_array_memory_size() + 2048).sum());
        let mut ranges = Vec::new();
        for batch in batches {
            let start = bytes.len() as u64;
            StreamWriter::try_new(&mut bytes, batch.schema_ref())?.write(batch)?;
            ranges.push(start..bytes.len() as u64);
        }
        // Writers to one file would only spin on its lock in the kernel.
        let mut length = self.length.lock();
        self.file.write_all_at(&bytes, *length).map_err(cannot_spill)?;
        let at = *length;
        *length += bytes.len() as u64;
        Ok(ranges
            .into_iter()
            .map(|range| Packed::Spilled(Blob::part_of(self.file.clone(), at + range.start..at + range.end)))
            .collect())
    }
}

/// Keeps batches in memory until they have so many bytes between them, and then in a temporary file.
pub(super) struct Stash {
    room: AtomicIsize,
    spill: OnceLock<Result<Spill>>,
}

impl Stash {
    pub fn new(bytes: usize) -> Self {
        Self { room: AtomicIsize::new(bytes as isize), spill: OnceLock::new() }
    }

    pub fn keep(&self, batch: &RecordBatch) -> Result<Packed> {
        let packed =
            packed_batch(batch.columns().iter().map(|column| pack(&[column]).map(compact)).collect::<Result<_, _>>()?)?;
        if self.room.fetch_sub(packed.get_array_memory_size() as isize, Ordering::Relaxed) > 0 {
            return Ok(Packed::Held(packed));
        }
        Ok(self.spill.get_or_init(Spill::new).as_ref().map_err(Error::clone)?.write(&[packed])?.remove(0))
    }
}

pub(super) fn packed_batch(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let fields: Vec<_> = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

impl Packed {
    /// Some columns, in the types that they had before `pack`.
    pub fn unpack(&self, schema: &SchemaRef, columns: &[usize]) -> Result<RecordBatch> {
        let batch = match self {
            Self::Held(batch) => batch.clone(),
            Self::Spilled(blob) => {
                let bytes = blob.get_bytes(0, blob.size() as usize)?;
                StreamReader::try_new(&*bytes, None)?
                    .next()
                    .ok_or_else(|| Error::data("a temporary file lost its rows"))??
            }
        };
        let (batch, schema) = (batch.project(columns)?, schema.project(columns)?);
        let arrays = batch.columns().iter().zip(schema.fields()).map(|(array, field)| match field.data_type() {
            decimal @ DataType::Decimal128(..) if array.data_type().is_integer() => {
                let digits =
                    cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from);
                Ok(Arc::new(digits.with_data_type(decimal.clone())) as ArrayRef)
            }
            wanted => cast(array, wanted),
        });
        let (arrays, options) =
            (arrays.collect::<Result<_, _>>()?, RecordBatchOptions::new().with_row_count(Some(batch.num_rows())));
        Ok(RecordBatch::try_new_with_options(schema.into(), arrays, &options)?)
    }
}

/// Joins the parts of a column into one narrow array.
pub(super) fn pack(parts: &[&dyn Array]) -> Result<ArrayRef, ArrowError> {
    let packed = match parts[0].data_type() {
        DataType::Int64 => narrow::<Int64Type>(parts, i128::from),
        DataType::Decimal128(..) => narrow::<Decimal128Type>(parts, |digits| digits),
        DataType::Utf8View => plain_texts(parts)?,
        _ => None,
    };
    packed.map_or_else(|| concat(parts), Ok)
}

fn joined_nulls(parts: &[&dyn Array]) -> Option<NullBuffer> {
    let mut nulls = arrow::array::NullBufferBuilder::new(parts.iter().map(|part| part.len()).sum());
    for part in parts {
        match part.nulls() {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(part.len()),
        }
    }
    nulls.finish()
}

fn narrow<T: ArrowPrimitiveType>(parts: &[&dyn Array], widen: impl Fn(T::Native) -> i128 + Copy) -> Option<ArrayRef> {
    let values = || parts.iter().map(|part| part.as_primitive::<T>().values().iter().map(move |value| widen(*value)));
    let magnitudes = values().flatten().fold(0, |bits, value| bits | (value ^ (value >> 127)));
    fn gather<N: ArrowPrimitiveType>(
        parts: &[&dyn Array],
        values: impl Iterator<Item: Iterator<Item = i128>>,
    ) -> ArrayRef {
        let mut narrow = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
        values.for_each(|part| narrow.extend(part.map(|value| N::Native::usize_as(value as usize))));
        Arc::new(PrimitiveArray::<N>::new(narrow.into(), joined_nulls(parts)))
    }
    match 129 - magnitudes.leading_zeros() {
        ..=8 => Some(gather::<Int8Type>(parts, values())),
        9..=16 => Some(gather::<Int16Type>(parts, values())),
        17..=32 => Some(gather::<Int32Type>(parts, values())),
        33..=64 if usize::BITS == 64 => Some(gather::<Int64Type>(parts, values())),
        _ => None,
    }
}

fn plain_texts(parts: &[&dyn Array]) -> Result<Option<ArrayRef>, ArrowError> {
    let lengths = || parts.iter().flat_map(|part| part.as_string_view().lengths()).map(|length| length as usize);
    let total: usize = lengths().sum();
    if total > i32::MAX as usize {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(total + 12);
    for texts in parts.iter().map(|part| part.as_string_view()) {
        (0..texts.len()).for_each(|row| append_text(texts, row, &mut bytes));
    }
    Ok(Some(Arc::new(StringArray::try_new(OffsetBuffer::from_lengths(lengths()), bytes.into(), joined_nulls(parts))?)))
}

/// A few rows taken from a column with views in it still hold on to all of its text.
pub(super) fn compact(array: ArrayRef) -> ArrayRef {
    if let Some(texts) = array.as_string_view_opt() {
        return Arc::new(texts.gc());
    } else if !array.data_type().is_nested() {
        return array;
    }
    let data = array.to_data();
    let children = data.child_data().iter().map(|child| compact(make_array(child.clone())).to_data()).collect();
    data.into_builder().child_data(children).build().map_or(array, make_array)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int64Array, StringViewArray};

    use super::*;

    #[test]
    fn values_at_the_edge_of_each_width_come_back() {
        for bits in [7, 15, 31, 63, 100] {
            for edge in [(1_i128 << bits) - 1, 1 << bits, -(1 << bits), -(1 << bits) - 1] {
                let integers = Int64Array::from(vec![i64::try_from(edge).ok(), None, Some(-1)]);
                let decimals = Decimal128Array::from(vec![Some(edge), Some(-1), None]);
                let texts = StringViewArray::from(vec![Some(&*edge.to_string()), None, Some("Zoë")]);
                let columns: [ArrayRef; 3] = [Arc::new(integers), Arc::new(decimals), Arc::new(texts)];
                let batch = |columns: [ArrayRef; 3]| {
                    RecordBatch::try_from_iter(["a", "b", "c"].into_iter().zip(columns)).unwrap()
                };
                let packed = columns.clone().map(|column| pack(&[&column.slice(0, 1), &column.slice(1, 2)]).unwrap());
                let (spilled, original) = (Spill::new().unwrap().write(&[batch(packed)]).unwrap(), batch(columns));
                assert_eq!(spilled[0].unpack(original.schema_ref(), &[0, 1, 2]).unwrap(), original);
            }
        }
    }
}
