//! Arrow to and from other programs. Many of them can do little with views, so those become plain arrays.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;

use crate::error::Result;

fn field(field: &FieldRef) -> FieldRef {
    let plain = match field.data_type() {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::List(item) => DataType::List(self::field(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(self::field).collect()),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(plain))
}

pub fn schema(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().map(field).collect::<Vec<_>>()))
}

pub fn batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let arrays = batch.columns().iter().zip(schema.fields()).map(|(array, field)| cast(array, field.data_type()));
    Ok(RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_, _>>()?)?)
}

/// Reads an IPC stream. Arrow's reader would stop at the end of the first of several without a word.
pub fn read_stream(bytes: impl Read) -> Result<impl RecordBatchReader, ArrowError> {
    let mut reader = StreamReader::try_new(BufReader::new(bytes), None)?;
    let (schema, mut has_ended) = (reader.schema(), false);
    let batches = std::iter::from_fn(move || {
        reader.next().or_else(|| match reader.get_mut().fill_buf() {
            _ if std::mem::replace(&mut has_ended, true) => None,
            Ok([]) => None,
            Ok(_) => Some(Err(ArrowError::IpcError("more follows its end; write all batches as one stream".into()))),
            Err(error) => Some(Err(error.into())),
        })
    });
    Ok(RecordBatchIterator::new(batches, schema))
}
