//! Writes Parquet. The commonest types are encoded here, a page at a time, which is several times as
//! fast as the library's writer. That writes the other columns, and lays out the file.

mod chunk;
mod pack;
mod texts;

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chunk::Chunk;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

/// A row group ends with the batch that brings it to this many rows or bytes.
const ROW_GROUP: (usize, usize) = (512 << 10, 32 << 20);

enum Column {
    Own(Box<Chunk>),
    /// A writer for each leaf.
    Stock(Vec<ArrowColumnWriter>),
}

pub struct ParquetEncoder<W: Write + Send> {
    file: SerializedFileWriter<W>,
    stock: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    /// Of the row group that is being filled, if there is one.
    columns: Vec<Column>,
    rows: usize,
}

impl ParquetEncoder<Vec<u8>> {
    /// Makes room for the rows that wait, which spares copying the file each time that it doubles.
    pub(super) fn reserve(&mut self) {
        let pending = self.pending();
        self.file.inner_mut().reserve(pending + pending / 4);
    }
}

impl<W: Write + Send> ParquetEncoder<W> {
    pub fn new(out: W, schema: SchemaRef) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_write_batch_size(8192)
            .set_data_page_row_count_limit(64 << 10);
        // As at the top, integers within structs and lists are packed as deltas.
        for leaf in
            ArrowSchemaConverter::new().convert(&schema)?.columns().iter().filter(|leaf| leaf.max_def_level() > 1)
        {
            if matches!(leaf.physical_type(), Physical::INT32 | Physical::INT64) {
                properties = properties
                    .set_column_dictionary_enabled(leaf.path().clone(), false)
                    .set_column_encoding(leaf.path().clone(), Encoding::DELTA_BINARY_PACKED);
            }
        }
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let (file, stock) =
            ArrowWriter::try_new_with_options(out, schema.clone(), options)?.into_serialized_writer()?;
        Ok(Self { file, stock, schema, columns: Vec::new(), rows: 0 })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        } else if self.rows == 0 {
            self.start_group(batch)?;
        }
        for ((column, field), array) in self.columns.iter_mut().zip(self.schema.fields()).zip(batch.columns()) {
            match column {
                Column::Own(chunk) => chunk.write(array)?,
                Column::Stock(writers) => writers
                    .iter_mut()
                    .zip(compute_leaves(field, array)?)
                    .try_for_each(|(writer, leaf)| writer.write(&leaf))?,
            }
        }
        self.rows += batch.num_rows();
        if self.rows >= ROW_GROUP.0 || self.pending() >= ROW_GROUP.1 { self.end_group() } else { Ok(()) }
    }

    fn start_group(&mut self, first: &RecordBatch) -> Result<()> {
        let leaves = self.file.schema_descr();
        let roots: Vec<usize> = (0..leaves.num_columns()).map(|leaf| leaves.get_column_root_idx(leaf)).collect();
        let column = |(root, array)| {
            let own = Chunk::new(leaves.column(roots.partition_point(|earlier| *earlier < root)), array);
            own.map_or(Column::Stock(Vec::new()), |chunk| Column::Own(chunk.into()))
        };
        self.columns = first.columns().iter().enumerate().map(column).collect();
        if self.columns.iter().any(|column| matches!(column, Column::Stock(_))) {
            for (root, writer) in
                roots.into_iter().zip(self.stock.create_column_writers(self.file.flushed_row_groups().len())?)
            {
                if let Column::Stock(writers) = &mut self.columns[root] {
                    writers.push(writer);
                }
            }
        }
        Ok(())
    }

    fn end_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for column in self.columns.drain(..) {
            match column {
                Column::Own(chunk) => chunk.close().and_then(|(bytes, closed)| group.append_column(&bytes, closed))?,
                Column::Stock(writers) => {
                    writers.into_iter().try_for_each(|writer| writer.close()?.append_to_row_group(&mut group))?
                }
            }
        }
        self.rows = 0;
        group.close().map(drop)
    }

    fn pending(&self) -> usize {
        let bytes = |column: &Column| match column {
            Column::Own(chunk) => chunk.bytes(),
            Column::Stock(writers) => writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum(),
        };
        self.columns.iter().map(bytes).sum()
    }

    /// About the size that the file would have now.
    pub(super) fn bytes(&self) -> usize {
        self.file.bytes_written() + self.pending()
    }

    /// The file with all its rows, and without its footer.
    pub fn into_file(mut self) -> Result<SerializedFileWriter<W>> {
        if self.rows > 0 {
            self.end_group()?;
        }
        Ok(self.file)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use arrow::compute::{cast, concat_batches};
    use arrow::datatypes::DataType;
    use fastrand::Rng;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

    use super::*;

    fn column<T>(rng: &mut Rng, rows: usize, mut value: impl FnMut(&mut Rng) -> T) -> Vec<Option<T>> {
        let nulls = rng.choice([0, 0, 1, 50, 100]).unwrap();
        (0..rows).map(|_| (rng.u8(..100) >= nulls).then(|| value(rng))).collect()
    }

    #[test]
    fn the_library_reads_back_what_was_written() {
        for seed in 0..130 {
            let mut rng = Rng::with_seed(seed);
            let (rows, shift) = (rng.choice([1, 2, 33, 129, 130, 1000, 30_000]).unwrap(), seed as u32 % 64);
            let (words, padding) = (rng.choice([1, 3, 300, 9000, 1 << 30]).unwrap(), rng.choice([0, 9, 200]).unwrap());
            let decimals = |rng: &mut Rng, digits: u8| {
                let limit = 10_i128.pow(digits.into());
                Decimal128Array::from(column(rng, rows, |rng| rng.i128(1 - limit..limit) >> shift))
                    .with_precision_and_scale(digits, 0)
                    .unwrap()
            };
            let arrays: [ArrayRef; 9] = [
                Arc::new(Int64Array::from(column(&mut rng, rows, |rng| rng.i64(..) >> shift))),
                Arc::new(Int32Array::from(column(&mut rng, rows, |rng| rng.i32(..) >> (shift % 32)))),
                Arc::new(Int8Array::from(column(&mut rng, rows, |rng| rng.i8(..)))),
                Arc::new(Float64Array::from(column(&mut rng, rows, Rng::f64))),
                Arc::new(StringViewArray::from(column(&mut rng, rows, |rng| {
                    format!("{:é>padding$}", rng.u32(..words)).replace("0", "")
                }))),
                Arc::new(decimals(&mut rng, 9)),
                Arc::new(decimals(&mut rng, 18)),
                Arc::new(decimals(&mut rng, 21)),
                Arc::new(decimals(&mut rng, 38)),
            ];
            let batch = RecordBatch::try_from_iter_with_nullable(
                arrays.into_iter().enumerate().map(|(at, array)| (at.to_string(), array, true)),
            )
            .unwrap();
            let (mut encoder, mut written) = (ParquetEncoder::new(Vec::new(), batch.schema()).unwrap(), 0);
            while written < rows {
                let count = rng.usize(1..=9000).min(rows - written);
                encoder.write(&batch.slice(written, count)).unwrap();
                written += count;
            }
            let reader = ParquetRecordBatchReader::try_new(
                bytes::Bytes::from(encoder.into_file().unwrap().into_inner().unwrap()),
                4096,
            )
            .unwrap();
            let read = concat_batches(&reader.schema(), &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap();
            for (written, read) in batch.columns().iter().zip(read.columns()) {
                let read = if *read.data_type() == DataType::Utf8 {
                    cast(read, &DataType::Utf8View).unwrap()
                } else {
                    read.clone()
                };
                assert!(*written == read, "seed {seed}: {}", written.data_type());
            }
        }
    }
}
