//! Parquet files, a Delta table's files or generated rows that are read in place (`store = false`).
//!
//! A span's receipt comes from the listing and the files' footers. Its digest is a hash of the files'
//! names and versions, so a file that is written again makes its readers stale, whatever its rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray, UInt32Array, new_null_array};
use arrow::compute::take;
use parquet::file::reader::ChunkReader;

use super::reader::{BATCH_ROWS, column_named, instants};
use super::{Batches, DeltaFile, Digest, ParquetFile, Shape};
use crate::connector::{InPlace, Piece, Portion, Source};
use crate::error::{Error, Result};
use crate::project::{SourceRole, Table};
use crate::time::{Span, Zone};
use crate::values::{
    Cell, CellKind, Cells, Column, Evidence, Spelling, Type, cast_exactly, examine, find_column, folded, schema_of,
};

pub(crate) struct Lake {
    source: Arc<dyn Source>,
    spelling: Spelling,
    pub columns: Vec<Column>,
    /// Whether a row outside its file's span is left out rather than refused.
    drop_outside: bool,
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

    pub(super) fn drops_outside(&self, piece: &Piece) -> bool {
        self.drop_outside || self.source.straddles(piece)
    }

    /// The rows that some files have in a span, and their columns above the types in `floor`.
    pub fn survey(
        table: &Table,
        source: &SourceRole,
        span: Span,
        pieces: &[Piece],
        floor: &[Column],
    ) -> Result<(Digest, Shape)> {
        let mut shape =
            Shape { columns: floor.to_vec(), evidence: vec![Evidence::default(); floor.len()], ..Shape::default() };
        let mut digest = Digest::default();
        for piece in pieces {
            let blame = |error: Error| error.at(source.connector.describe(piece));
            let (schema, mut rows) = match source.connector.open(piece)? {
                InPlace::Generated(generator) => (generator.schema(), generator.rows()),
                InPlace::Delta(file) => (file.schema, file.data.map_or(0, |data| data.rows())),
                InPlace::Parquet(blob) => {
                    let explain = |error| match blob.get_bytes(0, 3) {
                        Ok(magic) if magic == "PAR" => error,
                        _ => Error::data("the file is not Parquet").hint("store = false reads Parquet files only"),
                    };
                    let file = ParquetFile::open(blob.clone()).map_err(|error| blame(explain(error)))?;
                    (file.schema(), file.rows())
                }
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
                shape.note_header(at, &name);
                shape.evidence[at].join(&evidence);
                shape.columns[at].ty =
                    table.declared_type(&name).cloned().unwrap_or_else(|| evidence.above(&shape.columns[at].ty));
            }
            if span != Span::ALL && source.connector.straddles(piece) {
                rows = Arc::new(Self::new(source, shape.columns.clone())).rows_within(table, piece, span)?;
            }
            let identity = format!("{}\0{}\0{}\0{}", piece.id, piece.version, piece.bytes, table.fingerprint);
            digest += Digest { rows, sum: xxhash_rust::xxh3::xxh3_128(identity.as_bytes()) };
        }
        Ok((digest, shape))
    }

    fn rows_within(self: &Arc<Self>, table: &Table, piece: &Piece, span: Span) -> Result<u64> {
        let count = |batch: Result<RecordBatch>| {
            let instants = instants(batch?.column(0), table.calendar())?;
            Ok(instants.iter().filter(|instant| span.contains(**instant)).count() as u64)
        };
        self.read(piece, &Vec::from_iter(&table.layout.time), Portion::WHOLE)?.map(count).sum()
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
        let wanted: HashSet<String> = columns.iter().map(|column| folded(&column.name).collect()).collect();
        let is_wanted = |name: &str| wanted.contains(&folded(name).collect::<String>());
        let reader: Batches = match self.source.open(piece)? {
            InPlace::Parquet(blob) => ParquetFile::open(blob)
                .and_then(|file| file.with_views().read(&is_wanted, portion))
                .map_err(|error| error.at(&place))?,
            InPlace::Delta(file) => DeltaFile { data: file.data.map(ParquetFile::with_views), ..*file }
                .read(&is_wanted, portion)
                .map_err(|error| error.at(&place))?,
            InPlace::Generated(generator) => {
                let (schema, rows) = (generator.schema(), portion.among(generator.rows() as usize));
                let wanted: Vec<_> =
                    (0..schema.fields().len()).filter(|at| is_wanted(schema.field(*at).name())).collect();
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
