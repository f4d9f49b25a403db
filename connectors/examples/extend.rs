// A source, an export and a SQL function of one's own.

use std::sync::Arc;

use parking_lot::Mutex;
use spanwise_engine::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use spanwise_engine::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use spanwise_engine::connector::{Delivery, Input, Intake, Listing, Piece, Sink, Source, SpanSink};
use spanwise_engine::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use spanwise_engine::time::Span;
use spanwise_engine::{Options, Project, Request, Result};

const PROJECT: &str = r#"
    [sources.meter]
    type = "meter"
    reading = 12
    time = "t"
    every = "day"
    start = "2025-02-01"
    through = "2025-02-03"

    [models.squares]
    time = "t"
    sql = "SELECT t, square(reading) AS square FROM meter"

    [exports.total]
    from = "squares"
    type = "tally"
"#;

/// One row at the start of each span.
#[derive(Clone, Copy)]
struct Meter {
    reading: i64,
    at: i64,
}

impl Source for Meter {
    fn list(&self, _: Span) -> Result<Listing> {
        Ok(Listing::Unknown)
    }

    fn fetch(&self, span: Span, _: &[Piece]) -> Result<Box<dyn Input>> {
        Ok(Box::new(Self { at: span.start, ..*self }))
    }

    fn origin(&self) -> String {
        "the meter".into()
    }
}

impl Input for Meter {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![self.at]).with_timezone("UTC"));
        let batch =
            RecordBatch::try_from_iter([("t", times), ("reading", Arc::new(Int64Array::from(vec![self.reading])))])?;
        intake.typed(&batch, &|row| format!("reading {row}")).map(drop)
    }
}

/// Keeps the sum of each span's squares.
#[derive(Clone, Default)]
struct Tally(Arc<Mutex<std::collections::BTreeMap<Span, i64>>>);

impl SpanSink for Tally {
    fn replace(&self, span: Span, _: SchemaRef) -> Result<Box<dyn Delivery>> {
        Ok(Box::new(Sum { tally: self.clone(), span, sum: 0 }))
    }

    fn fingerprint(&self) -> String {
        "the tally".into()
    }
}

struct Sum {
    tally: Tally,
    span: Span,
    sum: i64,
}

impl Delivery for Sum {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.sum += batch["square"].as_primitive::<Int64Type>().iter().flatten().sum::<i64>();
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Vec<Piece>> {
        self.tally.0.lock().insert(self.span, self.sum);
        Ok(Vec::new())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let square = |arguments: &[ColumnarValue]| {
        let numbers = arguments[0].to_array(1)?;
        Ok(ColumnarValue::Array(spanwise_engine::arrow::compute::kernels::numeric::mul(&numbers, &numbers)?))
    };
    let (dir, tally) = (tempfile::tempdir()?, Tally::default());
    let sink = Arc::new(tally.clone());
    let connectors = spanwise_connectors::all()
        .source("meter", &["reading"], |settings, _| {
            Ok(Arc::new(Meter { reading: settings.require("reading")?.number(0..=999)? as i64, at: 0 }))
        })
        .sink("tally", &[], move |_, _| Ok(Sink::Spans(sink.clone())))
        .function(create_udf(
            "square",
            vec![DataType::Int64],
            DataType::Int64,
            Volatility::Immutable,
            Arc::new(square),
        ));
    let project = Project::parse(PROJECT, &dir, &connectors, Arc::new(|name| std::env::var(name).ok()))?;
    assert!(project.run(&Request::default(), &Options::default())?.succeeded());
    assert_eq!(Vec::from_iter(tally.0.lock().values().copied()), [144; 3]);
    Ok(())
}
