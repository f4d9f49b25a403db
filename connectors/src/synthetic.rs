//! Seeded order lines. Each value is a function of the seed, the span and the row's number, so any rows
//! of any columns can be made alone. docs/synthetic.md has the formulas.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::builder::make_view;
use arrow::array::{ArrayRef, Decimal128Array, Int32Array, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::array::{StringViewArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use spanwise_engine::connector::{Context, Generator, InPlace, Input, Intake, Listing, Piece, Portion, Source};
use spanwise_engine::time::{Calendar, MINUTE, Span};
use spanwise_engine::{Result, Setting, Settings};

pub(crate) const KEYS: &[&str] = &["rows_per_span", "seed", "seeds"];

const LINES_PER_ORDER: u64 = 4;
const ARROW_BYTES_PER_ROW: u64 = 100;
const BATCH_ROWS: usize = 8192;
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

struct Synthetic {
    calendar: Calendar,
    rows: u64,
    seed: u64,
    /// The spans that have a seed of their own.
    seeds: Vec<(Span, u64)>,
}

pub(crate) fn source(settings: &Settings, context: &Context) -> Result<Arc<dyn Source>> {
    if context.calendar.is_whole() {
        return Err(settings.error("synthetic rows need spans").hint("set time = \"order_time\", `every` and `start`"));
    }
    settings.require("start")?;
    let seed = |seed: &Setting| seed.number(0..=i64::MAX as u64);
    let own =
        |entry: &Setting| Ok((context.calendar.parse(entry.key()).map_err(|error| entry.blame(error))?, seed(entry)?));
    Ok(Arc::new(Synthetic {
        calendar: context.calendar.clone(),
        rows: settings.read("rows_per_span", |rows| rows.number(0..=LINES_PER_ORDER << 32))?.unwrap_or(10_000),
        seed: settings.read("seed", seed)?.unwrap_or(0),
        seeds: settings.read("seeds", |seeds| seeds.table()?.entries().iter().map(own).collect())?.unwrap_or_default(),
    }))
}

impl Synthetic {
    fn seed_of(&self, span: Span) -> u64 {
        self.seeds.iter().rfind(|(own, _)| own.contains(span.start)).map_or(self.seed, |(_, seed)| *seed)
    }

    fn lines(&self, span: Span) -> Lines {
        let minute = span.start.div_euclid(MINUTE);
        Lines {
            key: mix(mix(self.seed_of(span).wrapping_add(GOLDEN)).wrapping_add(minute as u64)),
            first_order: minute << 32,
            start: span.start,
            step: (((span.end - span.start) as u64) << 16) / self.rows.div_ceil(LINES_PER_ORDER).max(1),
            rows: 0..self.rows,
            schema: schema(),
        }
    }
}

impl Source for Synthetic {
    fn list(&self, range: Span) -> Result<Listing> {
        let piece = |span: Span| Piece {
            id: self.calendar.key(span),
            version: format!("seed {}, {} rows, {} to {}", self.seed_of(span), self.rows, span.start, span.end),
            bytes: self.rows * ARROW_BYTES_PER_ROW,
            arrived: None,
        };
        Ok(Listing::Pieces(self.calendar.spans(range).map(|span| (span.start, vec![piece(span)])).collect()))
    }

    fn open(&self, piece: &Piece) -> Result<InPlace> {
        Ok(InPlace::Generated(Arc::new(self.lines(self.calendar.span_at(self.calendar.parse(&piece.id)?.start)))))
    }

    fn is_portable(&self) -> bool {
        true
    }

    fn fetch(&self, span: Span, _: &[Piece]) -> Result<Box<dyn Input>> {
        Ok(Box::new(self.lines(span)))
    }

    fn origin(&self) -> String {
        "synthetic".into()
    }
}

fn schema() -> SchemaRef {
    let columns = [
        ("order_id", DataType::Int64),
        ("line", DataType::Int32),
        ("order_time", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        ("customer_id", DataType::Int64),
        ("channel", DataType::Utf8View),
        ("country", DataType::Utf8View),
        ("product_id", DataType::Int32),
        ("quantity", DataType::Int32),
        ("unit_price", DataType::Decimal128(10, 2)),
        ("discount", DataType::Decimal128(4, 2)),
    ];
    Arc::new(Schema::new(columns.map(|(name, ty)| Field::new(name, ty, true)).to_vec()))
}

/// SplitMix64's finaliser.
fn mix(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

/// Some rows of one span.
#[derive(Clone)]
struct Lines {
    key: u64,
    first_order: i64,
    start: i64,
    /// The microseconds from one order to the next, with 16 bits of fraction.
    step: u64,
    rows: Range<u64>,
    schema: SchemaRef,
}

impl Generator for Lines {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> u64 {
        self.rows.end
    }

    fn generate(&self, columns: &[usize], rows: Range<u64>) -> Result<RecordBatch> {
        let draw = |counter: u64| mix(self.key.wrapping_add(counter.wrapping_mul(GOLDEN)));
        let (first, count) = (rows.start, (rows.end - rows.start) as usize);
        let numbers = || (0..count).map(move |at| first + at as u64);
        let orders = || numbers().map(|row| row / LINES_PER_ORDER);
        let drawn: Vec<u64> =
            (first / LINES_PER_ORDER..rows.end.div_ceil(LINES_PER_ORDER)).map(|order| draw(2 * order + 1)).collect();
        let of_orders = || orders().map(|order| drawn[(order - first / LINES_PER_ORDER) as usize]);
        let of_lines: Vec<u32> = numbers().map(|row| draw(2 * row) as u32).collect();
        let products = || of_lines.iter().map(|bits| 1 + (bits & 4095));
        let decimals = |at: usize, digits: Vec<i128>| {
            Arc::new(Decimal128Array::from(digits).with_data_type(self.schema.field(at).data_type().clone()))
        };
        let column = |at: &usize| -> ArrayRef {
            match at {
                0 => Arc::new(Int64Array::from_iter_values(orders().map(|order| self.first_order + order as i64))),
                1 => Arc::new(Int32Array::from_iter_values(numbers().map(|row| (row % LINES_PER_ORDER) as i32 + 1))),
                2 => Arc::new(
                    TimestampMicrosecondArray::from_iter_values(
                        orders().map(|order| self.start + ((order * self.step) >> 16) as i64),
                    )
                    .with_timezone("UTC"),
                ),
                3 => Arc::new(Int64Array::from_iter_values(
                    of_orders().map(|bits| 1 + ((bits >> 44).pow(3) >> 40) as i64),
                )),
                4 => labels(["web", "app", "store", "phone"], of_orders().map(|bits| bits as usize)),
                5 => {
                    labels(["US", "DE", "GB", "FR", "JP", "BR", "IN", "CA"], of_orders().map(|bits| bits as usize >> 2))
                }
                6 => Arc::new(Int32Array::from_iter_values(products().map(|product| product as i32))),
                7 => Arc::new(Int32Array::from_iter_values(of_lines.iter().map(|bits| 1 + (bits >> 12 & 7) as i32))),
                8 => decimals(8, products().map(|product| (100 + ((product * 37) & 8191)).into()).collect()),
                _ => decimals(9, of_lines.iter().map(|bits| (5 * (bits >> 15 & 3)).into()).collect()),
            }
        };
        let (schema, options) =
            (self.schema.project(columns)?.into(), RecordBatchOptions::new().with_row_count(Some(count)));
        Ok(RecordBatch::try_new_with_options(schema, columns.iter().map(column).collect(), &options)?)
    }
}

impl Input for Lines {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        let columns: Vec<_> = (0..self.schema.fields().len()).collect();
        for start in self.rows.clone().step_by(BATCH_ROWS) {
            let batch = self.generate(&columns, start..self.rows.end.min(start + BATCH_ROWS as u64))?;
            if intake.typed(&batch, &|row| format!("row {}", start + row as u64 + 1))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn divide(&self, parts: usize) -> Vec<Box<dyn Input>> {
        let part =
            |rows: Range<usize>| Box::new(Self { rows: rows.start as u64..rows.end as u64, ..self.clone() }) as _;
        Portion::each(parts).map(|portion| part(portion.among(self.rows.end as usize))).collect()
    }
}

/// The label that each number's lowest bits choose.
fn labels<const N: usize>(labels: [&'static str; N], numbers: impl Iterator<Item = usize>) -> ArrayRef {
    assert!(labels.iter().all(|label| label.len() <= 12));
    let views = labels.map(|label| make_view(label.as_bytes(), 0, 0));
    // SAFETY: each view holds all of a short `str`. Checking that again would take longer than making the row.
    Arc::new(unsafe {
        StringViewArray::new_unchecked(numbers.map(|number| views[number % N]).collect(), Vec::new(), None)
    })
}
