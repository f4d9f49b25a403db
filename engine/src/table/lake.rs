//! Parquet files or generated rows that are read in place (`store = false`).
//!
//! A span's receipt comes from the listing and the files' footers. Its digest is a hash of the files'
//! names and versions, so a file that is written again makes its readers stale, whatever its rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray, UInt32Array, new_null_array};
use arrow::compute::take;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::ParquetMetaDataReader;

use super::reader::{BATCH_ROWS, column_named, parquet_reader};
use super::{Batches, Digest, Shape};
use crate::connector::{InPlace, Piece, Portion, Source};
use crate::error::{Error, Result};
use crate::project::{SourceRole, Table};
use crate::time::Zone;
use crate::values::{
    Cell, CellKind, Cells, Column, Evidence, Spelling, Type, cast_exactly, examine, find_column, schema_of,
};

pub(crate) struct Lake {
    source: Arc<dyn Source>,
    spelling: Spelling,
    pub columns: Vec<Column>,
    /// Whether a row outside its file's span is left out rather than refused.
    pub drop_outside: bool,
}

impl Lake {
    pub fn new(source: &SourceRole, columns: Vec<Column>) -> Self {
        Self {
            source: source.connector.clone(),
            spelling: source.spelling.clone(),
            columns,
            drop_outside: source.drop_outside,
        }
    }

    /// The rows and the columns of some files, above the types in `floor`.
    pub fn survey(table: &Table, source: &SourceRole, pieces: &[Piece], floor: &[Column]) -> Result<(Digest, Shape)> {
        let mut shape =
            Shape { columns: floor.to_vec(), evidence: vec![Evidence::default(); floor.len()], ..Shape::default() };
        let mut digest = Digest::default();
        for piece in pieces {
            let blame = |error: Error| error.at(source.connector.describe(piece));
            let (schema, rows) = match source.connector.open(piece)? {
                InPlace::Generated(generator) => (generator.schema(), generator.rows()),
                InPlace::Parquet(blob) => ArrowReaderMetadata::load(&blob, ArrowReaderOptions::new())
                    .map(|footer| (footer.schema().clone(), footer.metadata().file_metadata().num_rows() as u64))
                    .map_err(|error| blame(Error::from(error).hint("store = false reads Parquet files only")))?,
            };
            let mut found = Vec::new();
            for field in schema.fields().iter().filter(|field| !source.excludes(field.name())) {
                found.push((field.name().clone(), Evidence::of(Type::of(field.data_type()).map_err(blame)?)));
            }
            for (name, value) in source
                .connector
                .constants(piece)
                .into_iter()
                .filter(|(name, _)| schema.column_with_name(name).is_none() && !source.excludes(name))
            {
                let mut evidence = Evidence::default();
                examine(
                    Cells { text: &value, cells: &[Cell::new(CellKind::Bare, 0, value.len())] },
                    table.is_time(&name),
                    &source.spelling,
                    &mut evidence,
                );
                found.push((name, evidence));
            }
            if let Some(time) =
                table.layout.time.as_ref().filter(|_| !found.iter().any(|(name, _)| table.is_time(name)))
            {
                return Err(blame(Error::data(format!("there is no time column {time:?}"))));
            }
            for (name, mut evidence) in found {
                if table.is_time(&name) && !evidence.ty.is_time() {
                    evidence = Evidence::of(Type::Timestamp);
                }
                let at = find_column(&shape.columns, &name).unwrap_or_else(|| {
                    shape.columns.push(Column::new(&name, Type::Unknown));
                    shape.evidence.push(Evidence::default());
                    shape.columns.len() - 1
                });
                shape.evidence[at].join(&evidence);
                shape.columns[at].ty =
                    table.declared_type(&name).cloned().unwrap_or_else(|| evidence.above(&shape.columns[at].ty));
            }
            let identity = format!("{}\0{}\0{}\0{}", piece.id, piece.version, piece.bytes, table.fingerprint);
            digest += Digest { rows, sum: xxhash_rust::xxh3::xxh3_128(identity.as_bytes()) };
        }
        Ok((digest, shape))
    }

    /// The named columns of one file, in their stored form.
    pub(super) fn read(self: &Arc<Self>, piece: &Piece, names: &[&String], portion: Portion) -> Result<Batches> {
        let (place, constants) = (self.source.describe(piece), self.source.constants(piece));
        let columns: Vec<Column> = self
            .columns
            .iter()
            .filter(|column| names.iter().any(|name| crate::values::same_name(name, &column.name)))
            .cloned()
            .collect();
        let reader: Batches = match self.source.open(piece)? {
            InPlace::Parquet(blob) => {
                let metadata = ParquetMetaDataReader::new().parse_and_finish(&blob);
                let reader = metadata.and_then(|metadata| parquet_reader(blob, metadata, names, portion));
                Box::new(reader.map_err(|error| Error::from(error).at(&place))?.map(|batch| Ok(batch?)))
            }
            InPlace::Generated(generator) => {
                let (schema, rows) = (generator.schema(), portion.among(generator.rows() as usize));
                let is_wanted = |at: &usize| find_column(&columns, schema.field(*at).name()).is_some();
                let wanted: Vec<_> = (0..schema.fields().len()).filter(is_wanted).collect();
                let starts = rows.clone().step_by(BATCH_ROWS);
                Box::new(starts.map(move |start| {
                    generator.generate(&wanted, start as u64..rows.end.min(start + BATCH_ROWS) as u64)
                }))
            }
        };
        let (lake, schema) = (self.clone(), schema_of(&columns, &Zone::utc()));
        Ok(Box::new(reader.map(move |batch| {
            let batch = batch.map_err(|error| error.at(&place))?;
            let rows = batch.num_rows();
            let array = |column: &Column| {
                let cast = |array: &ArrayRef| {
                    cast_exactly(array, &column.ty, &lake.spelling).map_err(|misfit| {
                        misfit
                            .error
                            .at(format!("{place}, column {}", column.name))
                            .hint("declare a type that holds it in `columns`")
                    })
                };
                match (
                    column_named(&batch, &column.name),
                    constants.iter().find(|(name, _)| crate::values::same_name(name, &column.name)),
                ) {
                    (Some(array), _) => cast(array),
                    (None, Some((_, value))) if !value.is_empty() => {
                        let one = cast(&(Arc::new(StringViewArray::from_iter_values([value])) as ArrayRef))?;
                        Ok(take(&one, &UInt32Array::from_value(0, rows), None)?)
                    }
                    _ => Ok(new_null_array(&column.ty.arrow(&Zone::utc()), rows)),
                }
            };
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(
                schema.clone(),
                columns.iter().map(array).collect::<Result<_>>()?,
                &options,
            )?)
        })))
    }

    pub(super) fn describe(&self, piece: &Piece) -> String {
        self.source.describe(piece)
    }
}
