//! Writes rows for other programs, in exports and as the result of a query.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Schema, SchemaRef};
use arrow::json::writer::{EncoderOptions, JsonArray, LineDelimited, make_encoder};
use spanwise_engine::values::portable;
use spanwise_engine::{Error, ParquetEncoder, Result};

use super::csv_write::CsvWriter;
use super::map_keys::TextKeys;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    /// With this delimiter.
    Csv(u8),
    /// One array of objects.
    Json,
    JsonLines,
    Parquet,
    /// An Arrow IPC stream.
    Arrow,
}

impl OutputFormat {
    pub fn of_file(name: &str) -> Option<Self> {
        match &*name.rsplit_once('.')?.1.to_lowercase() {
            "csv" => Some(Self::Csv(b',')),
            "tsv" => Some(Self::Csv(b'\t')),
            "json" => Some(Self::Json),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "parquet" => Some(Self::Parquet),
            "arrow" | "arrows" => Some(Self::Arrow),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Style {
    /// A `strftime` format; RFC 3339 without one.
    pub timestamp_format: Option<String>,
    /// Leaves CSV text that a spreadsheet would run as a formula as it is.
    pub keep_formulas: bool,
}

pub struct Encoder<W: Write + Send> {
    writer: Writer<W>,
    keep_formulas: bool,
}

enum Writer<W: Write + Send> {
    Csv(CsvWriter<W>),
    Json(arrow::json::Writer<W, JsonArray>),
    JsonLines(arrow::json::Writer<W, LineDelimited>),
    Parquet(Box<ParquetEncoder<W>>),
    Arrow(Box<arrow::ipc::writer::StreamWriter<W>>, SchemaRef),
}

impl<W: Write + Send> Encoder<W> {
    pub fn new(out: W, format: OutputFormat, schema: SchemaRef, style: &Style) -> Result<Self> {
        let mut json =
            arrow::json::WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(TextKeys));
        if let Some(format) = &style.timestamp_format {
            json = json.with_timestamp_tz_format(format.clone());
        }
        let writer = match format {
            OutputFormat::Csv(delimiter) => Writer::Csv(CsvWriter::new(out, delimiter, style.timestamp_format.clone())),
            OutputFormat::Json => Writer::Json(json.build(out)),
            OutputFormat::JsonLines => Writer::JsonLines(json.build(out)),
            OutputFormat::Parquet => Writer::Parquet(ParquetEncoder::new(out, schema.clone())?.into()),
            OutputFormat::Arrow => {
                let schema = portable::schema(&schema);
                Writer::Arrow(arrow::ipc::writer::StreamWriter::try_new(out, &schema)?.into(), schema)
            }
        };
        let mut encoder = Self { writer, keep_formulas: style.keep_formulas };
        if matches!(format, OutputFormat::Csv(_)) {
            if let Some(nested) = schema.fields().iter().find(|field| field.data_type().is_nested()) {
                let error = Error::data(format!("column {} has nested values, which CSV cannot hold", nested.name()));
                return Err(error.hint("write JSON or Parquet, or select its parts"));
            }
            let name = |field: &Arc<Field>| ("name", Arc::new(StringViewArray::from_iter_values([field.name()])) as _);
            encoder.write(&RecordBatch::try_from_iter(schema.fields().iter().map(name))?)?;
        }
        Ok(encoder)
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.writer {
            Writer::Csv(writer) if self.keep_formulas => writer.write(batch)?,
            Writer::Csv(writer) => writer.write(&without_formulas(batch)?)?,
            Writer::Json(writer) => writer.write(with_finite_floats(batch)?)?,
            Writer::JsonLines(writer) => writer.write(with_finite_floats(batch)?)?,
            Writer::Parquet(writer) => writer.write(batch)?,
            Writer::Arrow(writer, schema) => writer.write(&portable::batch(batch, schema)?)?,
        }
        Ok(())
    }

    pub fn finish(self) -> Result<W> {
        Ok(match self.writer {
            Writer::Csv(writer) => writer.out,
            Writer::Json(mut writer) => writer.finish().map(|()| writer.into_inner())?,
            Writer::JsonLines(mut writer) => writer.finish().map(|()| writer.into_inner())?,
            Writer::Parquet(writer) => writer.into_file()?.into_inner()?,
            Writer::Arrow(writer, _) => writer.into_inner()?,
        })
    }
}

/// Puts `'` before text that a spreadsheet would run. Signed numbers and phone numbers are left.
fn as_text(text: &str) -> Cow<'_, str> {
    let is_formula = match text.trim_start().as_bytes() {
        [b'=' | b'@', ..] => true,
        [b'+' | b'-', rest @ ..] => !rest.iter().all(|byte| byte.is_ascii_digit() || b" .,-()".contains(byte)),
        _ => false,
    };
    if is_formula { format!("'{text}").into() } else { text.into() }
}

fn without_formulas(batch: &RecordBatch) -> Result<RecordBatch> {
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let is_text = array.data_type().is_string()
            || matches!(array.data_type(), DataType::Dictionary(_, values) if values.is_string());
        let mut array = if is_text { cast(array, &DataType::Utf8View)? } else { array.clone() };
        if let Some(texts) = array
            .as_string_view_opt()
            .filter(|texts| texts.iter().flatten().any(|text| as_text(text).len() > text.len()))
        {
            array = Arc::new(texts.iter().map(|text| text.map(as_text)).collect::<StringViewArray>());
        }
        fields.push(Field::new(field.name(), array.data_type().clone(), true));
        arrays.push(array);
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

/// Each value as JSON text.
pub(crate) fn json_texts(array: &ArrayRef) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter([("with nested values", array.clone())])?;
    let field = &with_finite_floats(&batch)?.schema_ref().fields()[0];
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(TextKeys));
    let mut encoder = make_encoder(field, array, &options)?;
    let text = |row: usize| {
        let mut text = Vec::new();
        array
            .is_valid(row)
            .then(|| encoder.encode(row, &mut text))
            .map(|()| String::from_utf8_lossy(&text).into_owned())
    };
    Ok(Arc::new((0..array.len()).map(text).collect::<StringViewArray>()))
}

/// JSON has no NaN or infinity, and Arrow would write `null` for them.
fn with_finite_floats(batch: &RecordBatch) -> Result<&RecordBatch> {
    fn is_finite(array: &ArrayRef) -> Result<bool> {
        if array.data_type().is_floating() {
            return Ok(cast(array, &DataType::Float64)?
                .as_primitive::<Float64Type>()
                .iter()
                .flatten()
                .all(f64::is_finite));
        }
        array
            .to_data()
            .child_data()
            .iter()
            .try_fold(true, |all, child| Ok(all && is_finite(&make_array(child.clone()))?))
    }
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if !is_finite(array)? {
            let error = Error::data(format!("column {} holds NaN or an infinity, which JSON cannot", field.name()));
            return Err(error.hint("write CSV or Parquet, or replace such values in the query"));
        }
    }
    Ok(batch)
}
