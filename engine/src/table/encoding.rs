//! Chooses each column's Parquet encoding from its type and its first values.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use foldhash::HashSet;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use crate::values::{Column, Type};

const ROW_GROUP_ROWS: usize = 512 << 10;
const SAMPLE: usize = 256;

pub(super) fn properties(columns: &[Column], first: &RecordBatch) -> WriterProperties {
    let mut builder = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_write_batch_size(8192)
        .set_data_page_row_count_limit(64 << 10)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    for (column, array) in columns.iter().zip(first.columns()) {
        let path = || ColumnPath::new(vec![column.name.clone()]);
        builder = match column.ty {
            // Deltas pack these about as well as a compressor does, and several times faster.
            Type::TinyInt
            | Type::SmallInt
            | Type::Int
            | Type::BigInt
            | Type::Date
            | Type::Timestamp
            | Type::Decimal(..=18, _) => builder
                .set_column_dictionary_enabled(path(), false)
                .set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED)
                .set_column_compression(path(), Compression::UNCOMPRESSED),
            Type::Text if is_varied(array) => builder
                .set_column_dictionary_enabled(path(), false)
                .set_column_encoding(path(), Encoding::DELTA_LENGTH_BYTE_ARRAY)
                .set_column_statistics_enabled(path(), EnabledStatistics::None),
            // Bounds of texts cost a comparison a value, and a partition's rarely rule it out.
            Type::Text => builder.set_column_statistics_enabled(path(), EnabledStatistics::None),
            Type::Decimal(..) => builder.set_column_dictionary_enabled(path(), false),
            _ => builder,
        };
    }
    builder.build()
}

/// Whether a sample of the texts has so few repeats that a dictionary would not pay.
fn is_varied(array: &ArrayRef) -> bool {
    let sample: Vec<&str> = array.as_string_view().iter().flatten().take(SAMPLE).collect();
    let distinct = sample.iter().collect::<HashSet<_>>().len();
    distinct * 100 > sample.len() * 97
}
