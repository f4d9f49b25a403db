//! One column of one row group, as pages.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::pack;
use super::texts::Texts;

/// A page ends with the batch that brings it to this many rows or bytes.
const PAGE: (usize, usize) = (8 << 10, 256 << 10);

enum Values {
    /// Deltas pack these about as well as a compressor does, and several times faster.
    Integers(Vec<i64>),
    /// Decimals of more than 18 digits. Polars reads no encoding of them that is tighter than plain.
    Wide(Vec<i128>),
    Texts(Texts),
}

pub(super) struct Chunk {
    column: ColumnDescPtr,
    /// Of the page that is being filled.
    values: Values,
    valid: BooleanBufferBuilder,
    pages: Vec<u8>,
    encodings: Vec<Encoding>,
    /// How many bytes compression has saved.
    saved: i64,
    rows: u64,
    nulls: u64,
    bounds: Option<(i64, i64)>,
}

fn each_valid<T: ArrowPrimitiveType, V>(array: &ArrayRef, out: &mut impl Extend<V>, convert: impl Fn(T::Native) -> V) {
    let values = array.as_primitive::<T>().values();
    match array.nulls() {
        None => out.extend(values.iter().map(|value| convert(*value))),
        Some(valid) => out.extend(valid.valid_indices().map(|row| convert(values[row]))),
    }
}

impl Chunk {
    /// `None` for a type that is left to the library's writer.
    pub fn new(column: ColumnDescPtr, first: &ArrayRef) -> Option<Self> {
        let values = match (first.data_type(), column.physical_type()) {
            _ if column.max_def_level() != 1 => return None,
            (DataType::Utf8View, _) => Values::Texts(Texts::new(first.as_string_view())),
            (DataType::Decimal128(..), Physical::FIXED_LEN_BYTE_ARRAY) => Values::Wide(Vec::new()),
            (DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 | DataType::Date32, _)
            | (DataType::Timestamp(TimeUnit::Microsecond, _) | DataType::Decimal128(..), _) => {
                Values::Integers(Vec::new())
            }
            _ => return None,
        };
        let (pages, encodings, saved, rows, nulls, bounds) = Default::default();
        Some(Self { column, values, valid: BooleanBufferBuilder::new(0), pages, encodings, saved, rows, nulls, bounds })
    }

    pub fn bytes(&self) -> usize {
        self.pages.len()
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        match array.nulls() {
            None => self.valid.append_n(array.len(), true),
            Some(valid) => self.valid.append_buffer(valid.inner()),
        }
        let mut is_full = false;
        match (&mut self.values, array.data_type()) {
            (Values::Integers(out), DataType::Int8) => each_valid::<Int8Type, _>(array, out, i64::from),
            (Values::Integers(out), DataType::Int16) => each_valid::<Int16Type, _>(array, out, i64::from),
            (Values::Integers(out), DataType::Int32) => each_valid::<Int32Type, _>(array, out, i64::from),
            (Values::Integers(out), DataType::Date32) => each_valid::<Date32Type, _>(array, out, i64::from),
            (Values::Integers(out), DataType::Int64) => each_valid::<Int64Type, _>(array, out, |value| value),
            (Values::Integers(out), DataType::Decimal128(..)) => {
                each_valid::<Decimal128Type, _>(array, out, |digits| digits as i64)
            }
            (Values::Integers(out), _) => each_valid::<TimestampMicrosecondType, _>(array, out, |value| value),
            (Values::Wide(out), _) => each_valid::<Decimal128Type, _>(array, out, |digits| digits),
            (Values::Texts(texts), _) => {
                texts.push(array.as_string_view());
                is_full = texts.is_full(PAGE.1);
            }
        }
        if self.valid.len() >= PAGE.0 || is_full { self.end_page() } else { Ok(()) }
    }

    fn end_page(&mut self) -> Result<()> {
        let valid = self.valid.finish();
        let nulls = valid.len() - valid.count_set_bits();
        (self.rows, self.nulls) = (self.rows + valid.len() as u64, self.nulls + nulls as u64);
        // Definition levels, after their length: one run of ones, or the bitmap as it is.
        let mut page = Vec::with_capacity(valid.len() * 4);
        page.extend([0; 4]);
        pack::varint(&mut page, if nulls == 0 { valid.len() << 1 } else { valid.len().div_ceil(8) << 1 | 1 } as u64);
        page.extend_from_slice(if nulls == 0 { &[1] } else { &valid.values()[..valid.len().div_ceil(8)] });
        let levels = page.len() as u32 - 4;
        page[..4].copy_from_slice(&levels.to_le_bytes());
        let encoding = match &mut self.values {
            Values::Integers(values) => {
                let encode = if self.column.physical_type() == Physical::INT32 {
                    pack::deltas::<true>
                } else {
                    pack::deltas::<false>
                };
                self.bounds = encode(values, &mut page)
                    .into_iter()
                    .chain(self.bounds)
                    .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
                values.clear();
                Encoding::DELTA_BINARY_PACKED
            }
            Values::Wide(values) => {
                let unused = 16 - self.column.type_length() as usize;
                for digits in values.drain(..) {
                    page.extend_from_slice(&(digits << (8 * unused)).to_be_bytes());
                    page.truncate(page.len() - unused);
                }
                Encoding::PLAIN
            }
            Values::Texts(texts) => texts.encode(&mut page),
        };
        let (num_values, levels) = (valid.len() as u32, Encoding::RLE);
        self.append(page, |buf| Page::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding: levels,
            rep_level_encoding: levels,
            statistics: None,
        })
    }

    fn compression(&self) -> Compression {
        if matches!(self.values, Values::Integers(_)) { Compression::UNCOMPRESSED } else { Compression::SNAPPY }
    }

    fn append(&mut self, mut bytes: Vec<u8>, page: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let length = bytes.len();
        if self.compression() == Compression::SNAPPY {
            bytes =
                snap::raw::Encoder::new().compress_vec(&bytes).map_err(|error| ParquetError::External(error.into()))?;
        }
        self.saved += length as i64 - bytes.len() as i64;
        let (page, mut out) = (CompressedPage::new(page(bytes.into()), length), TrackedWrite::new(&mut self.pages));
        self.encodings.extend((!self.encodings.contains(&page.encoding())).then_some(page.encoding()));
        SerializedPageWriter::new(&mut out).write_page(page)?;
        out.into_inner().map(drop)
    }

    pub fn close(mut self) -> Result<(Bytes, ColumnCloseResult)> {
        if !self.valid.is_empty() {
            self.end_page()?;
        }
        let mut start = 0;
        if let Values::Texts(texts) = &mut self.values
            && let Some((page, num_values)) = texts.take_dictionary()
        {
            let data = std::mem::take(&mut self.pages);
            self.append(page, |buf| Page::DictionaryPage {
                buf,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            })?;
            start = self.pages.len() as i64;
            self.pages.extend(data);
        }
        let (nulls, (low, high)) = (Some(self.nulls), self.bounds.unzip());
        // Bounds of texts cost a comparison a value, and a partition's rarely rule it out.
        let statistics = match self.column.physical_type() {
            Physical::INT32 => {
                Statistics::int32(low.map(|low| low as i32), high.map(|high| high as i32), None, nulls, false)
            }
            Physical::INT64 => Statistics::int64(low, high, None, nulls, false),
            Physical::BYTE_ARRAY => Statistics::byte_array(None, None, None, nulls, false),
            _ => Statistics::fixed_len_byte_array(None, None, None, nulls, false),
        };
        let metadata = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression(self.compression())
            .set_encodings([&self.encodings[..], &[Encoding::RLE]].concat())
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(self.pages.len() as i64)
            .set_total_uncompressed_size(self.pages.len() as i64 + self.saved)
            .set_dictionary_page_offset((start > 0).then_some(0))
            .set_data_page_offset(start)
            .set_statistics(statistics)
            .build()?;
        let (bytes_written, rows_written) = (self.pages.len() as u64, self.rows);
        Ok((
            self.pages.into(),
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            },
        ))
    }
}
