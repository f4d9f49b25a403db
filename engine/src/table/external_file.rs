//! The rows of one file of another program's Delta table, in the table's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array, make_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, FieldRef, SchemaRef};

use super::leaves::map_leaves;
use super::parquet_file::batch_of;
use super::{ParquetFile, PartitionValues};
use crate::connector::Portion;
use crate::error::{Error, Result, quote};
use crate::values::NanoTimes;

pub struct DeltaFile {
    /// The table's.
    pub schema: SchemaRef,
    pub partition: PartitionValues,
    /// Without one, there are only the columns.
    pub data: Option<ParquetFile>,
}

impl DeltaFile {
    /// The wanted columns of a portion of the row groups. One that was added after the file is left out.
    pub fn read(
        self,
        is_wanted: &dyn Fn(&str) -> bool,
        portion: Portion,
    ) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        let Some(data) = self.data else { return Ok(Box::new(std::iter::empty())) };
        let constant = |field: &FieldRef| self.partition.get(field.name()).map(|text| typed(field, text.as_deref()));
        let wanted = self.schema.fields().iter().filter(|field| is_wanted(field.name()));
        let columns = wanted.map(|field| Ok((field.clone(), constant(field).transpose()?)));
        let columns: Vec<(FieldRef, Option<ArrayRef>)> = columns.collect::<Result<_>>()?;
        let is_read = |name: &str| {
            columns.iter().any(|(field, constant)| constant.is_none() && field.name().eq_ignore_ascii_case(name))
        };
        let batches = data.read(&is_read, portion)?;
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch?;
            let mut arrays = Vec::new();
            for (field, constant) in &columns {
                let mut own = batch.schema_ref().fields().iter();
                let array = match (constant, own.position(|own| own.name().eq_ignore_ascii_case(field.name()))) {
                    (Some(one), _) => take(one, &UInt32Array::from_value(0, batch.num_rows()), None)?,
                    (None, Some(at)) => map_leaves(batch.column(at), field.data_type(), &in_declared_zone)?,
                    (None, None) => continue,
                };
                arrays.push((field.name().as_str(), array));
            }
            batch_of(arrays, batch.num_rows())
        })))
    }
}

/// A partition's value, as an array of one. By the protocol, an empty one is NULL in every type.
fn typed(field: &FieldRef, text: Option<&str>) -> Result<ArrayRef> {
    let one = StringArray::from(vec![text.filter(|text| !text.is_empty())]);
    cast_with_options(&one, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() }).map_err(|_| {
        let value = quote(text.unwrap_or_default());
        Error::data(format!("the log's value {value} does not fit the partition column {}", field.name()))
    })
}

/// The table says whether times are instants. Spark's and older files do not mark them as such.
fn in_declared_zone(leaf: &ArrayRef, declared: &DataType) -> Result<ArrayRef> {
    let DataType::Timestamp(_, zone) = declared else { return Ok(leaf.clone()) };
    if let DataType::Timestamp(unit, _) = leaf.data_type() {
        let data = leaf.to_data().into_builder().data_type(DataType::Timestamp(*unit, zone.clone()));
        return Ok(make_array(data.build()?));
    }
    let in_zone = |times: NanoTimes| NanoTimes { micros: times.micros.with_timezone_opt(zone.clone()), ..times };
    Ok(NanoTimes::of(leaf).map_or_else(|| Arc::clone(leaf), |times| in_zone(times).into_array()))
}
