use std::io::BufWriter;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::format::StrftimeItems;
use spanwise_engine::connector::{Context, Delivery, Piece, Sink, SpanSink};
use spanwise_engine::time::Span;
use spanwise_engine::{Error, Result, Setting, Settings};

use super::target::{Staged, Target};
use crate::formats::{Encoder, OutputFormat, Style};

pub(crate) const SINK_KEYS: &[&str] = &["path", "timestamp_format", "keep_formulas"];

struct Files {
    written: String,
    target: Arc<Target>,
    format: OutputFormat,
    style: Style,
}

pub(crate) fn sink(settings: &Settings, context: &Context) -> Result<Sink> {
    let path = settings.require("path")?;
    let strftime = |format: &str| match StrftimeItems::new(format).parse() {
        Ok(_) => Ok(format.to_owned()),
        Err(_) => Err(Error::project("expected a strftime format, such as \"%Y-%m-%d %H:%M:%S\"")),
    };
    let format = |name: &str| {
        OutputFormat::of_file(name)
            .ok_or_else(|| Error::project("it must end in .csv, .tsv, .json, .jsonl or .parquet"))
    };
    Ok(Sink::Spans(Arc::new(Files {
        written: path.written()?.into(),
        target: Target::new(path, context)?,
        format: path.parse(format)?,
        style: Style {
            timestamp_format: settings.read("timestamp_format", |format| format.parse(strftime))?,
            keep_formulas: settings.read("keep_formulas", Setting::flag)?.unwrap_or(false),
        },
    })))
}

impl SpanSink for Files {
    fn replace(&self, span: Span, schema: SchemaRef) -> Result<Box<dyn Delivery>> {
        let name = self.target.name(span);
        let place = self.target.describe(&name);
        let staged = BufWriter::with_capacity(256 << 10, self.target.stage(name)?);
        Ok(Box::new(Encoding { encoder: Encoder::new(staged, self.format, schema, &self.style)?, place }))
    }

    fn sync(&self) -> Result<()> {
        self.target.sync()
    }

    fn held(&self, spans: &[Span]) -> Result<Vec<Vec<Piece>>> {
        Ok(self.target.held(spans)?.into_iter().map(Vec::from_iter).collect())
    }

    fn check(&self, spans: &[Span]) -> Result<()> {
        self.target.check(spans)
    }

    fn fingerprint(&self) -> String {
        format!(
            "{}\0{}\0{}",
            self.written,
            self.style.timestamp_format.as_deref().unwrap_or(""),
            self.style.keep_formulas
        )
    }
}

struct Encoding {
    encoder: Encoder<BufWriter<Staged>>,
    place: String,
}

impl Delivery for Encoding {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encoder.write(batch).map_err(|error| error.at(&self.place))
    }

    fn finish(self: Box<Self>) -> Result<Vec<Piece>> {
        let buffered = self.encoder.finish().map_err(|error| error.at(&self.place))?;
        let staged = buffered
            .into_inner()
            .map_err(|error| Error::io(format_args!("cannot write {}", self.place), error.into_error()))?;
        Ok(vec![staged.finish()?])
    }
}
