//! A source of (t, k, v) rows that tests edit, and projects over it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use parking_lot::Mutex;
use spanwise_engine::connector::{Connectors, Delivery, Input, Intake, Listing, Piece, Sink, Source, SpanSink};
use spanwise_engine::time::{Calendar, Span, Zone};
use spanwise_engine::values::parse_instant;
use spanwise_engine::{Error, Options, Project, Result};

use crate::store::MemoryStore;

pub type Row = [i64; 3];
type Hook = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Feed {
    pub rows: Vec<Row>,
    /// A span that holds one of these instants cannot be fetched.
    pub broken: BTreeSet<i64>,
    /// Raised to make the files look new although their rows are the same.
    pub touched: BTreeMap<i64, u32>,
    /// Spans that end after this have a fourth column, `x`.
    pub wide_after: Option<i64>,
    /// For a source with `pieces`: their rows, by the day that names them.
    pub pieces: BTreeMap<i64, Vec<Row>>,
    /// Whether those pieces are files, which each release that reads them otherwise loads again.
    pub has_files: bool,
    /// Called once, after the next fetch has taken its rows.
    pub after_fetch: Option<Hook>,
}

impl Feed {
    pub fn within(&self, span: Span) -> Vec<Row> {
        self.rows.iter().filter(|row| span.contains(row[0])).copied().collect()
    }

    fn is_wide(&self, span: Span) -> bool {
        self.wide_after.is_some_and(|after| span.end > after)
    }

    pub fn version(&self, span: Span) -> String {
        let (broken, touched) = (self.broken.range(span.start..span.end), self.touched.range(span.start..span.end));
        format!("{:?}", (self.within(span), Vec::from_iter(broken), Vec::from_iter(touched), self.is_wide(span)))
    }
}

#[derive(Clone, Default)]
pub struct World {
    pub feeds: Arc<Mutex<BTreeMap<String, Feed>>>,
    pub store: Arc<MemoryStore>,
}

impl World {
    pub fn edit<T>(&self, feed: &str, edit: impl FnOnce(&mut Feed) -> T) -> T {
        edit(self.feeds.lock().entry(feed.into()).or_default())
    }

    /// The same sources and files, as another process sees them.
    pub fn process(&self) -> Self {
        Self { feeds: self.feeds.clone(), store: Arc::new(MemoryStore::over(self.store.disk.clone())) }
    }

    pub fn project(&self, file: &str) -> Project {
        self.project_with(file, Connectors::default())
    }

    pub fn project_with(&self, file: &str, connectors: Connectors) -> Project {
        let (world, destination) = (self.clone(), self.clone());
        let connectors = connectors.source("memory", &["feed", "loose", "pieces"], move |settings, context| {
            let (feed, calendar) = (settings.require("feed")?.text()?, context.calendar.clone());
            let source = MemorySource { world: world.clone(), feed, calendar };
            if settings.get("pieces").is_some() {
                return Ok(Arc::new(DatedSource(source, settings.get("loose").is_some())));
            }
            Ok(if settings.get("loose").is_some() { Arc::new(LooseSource(source)) } else { Arc::new(source) })
        });
        let connectors =
            connectors.sink("memory", &[], move |_, _| Ok(Sink::Spans(Arc::new(MemorySink(destination.clone())))));
        let project = Project::parse(file, "/nowhere", &connectors, Arc::new(|_| None));
        project.unwrap_or_else(|error| panic!("{error}\n{file}")).with_store(self.store.clone())
    }
}

pub fn at(time: &str) -> i64 {
    parse_instant(time, &Zone::utc()).unwrap()
}

pub fn options(now: i64) -> Options {
    Options { now, jobs: 1.try_into().unwrap(), ..Options::default() }
}

/// The rows of a query with three columns of integers, times or dates, sorted.
pub fn query(project: &Project, sql: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for batch in project.sql(sql, &options(0))? {
        rows.extend(rows_of(&batch?));
    }
    rows.sort_unstable();
    Ok(rows)
}

pub fn rows_of(batch: &RecordBatch) -> Vec<Row> {
    let columns: Vec<_> = batch.columns().iter().map(|column| cast(column, &DataType::Int64).unwrap()).collect();
    let value = |column: usize, row| columns[column].as_primitive::<Int64Type>().value(row);
    assert!(columns.iter().all(|column| column.null_count() == 0), "NULL in {batch:?}");
    (0..batch.num_rows()).map(|row| [0, 1, 2].map(|column| value(column, row))).collect()
}

struct MemorySource {
    world: World,
    feed: String,
    calendar: Calendar,
}

impl Source for MemorySource {
    fn list(&self, range: Span) -> Result<Listing> {
        let piece = |span: Span| Piece {
            id: "rows".into(),
            version: self.world.edit(&self.feed, |feed| feed.version(span)),
            bytes: 1,
            arrived: None,
        };
        Ok(Listing::Pieces(self.calendar.spans(range).map(|span| (span.start, vec![piece(span)])).collect()))
    }

    fn fetch(&self, span: Span, _: &[Piece]) -> Result<Box<dyn Input>> {
        let (rows, broken, hook) = self.world.edit(&self.feed, |feed| {
            (feed.within(span), feed.broken.range(span.start..span.end).next().is_some(), feed.after_fetch.take())
        });
        let is_wide = self.world.edit(&self.feed, |feed| feed.is_wide(span));
        hook.into_iter().for_each(|hook| hook());
        if broken { Err(Error::data("the feed is broken")) } else { Ok(Box::new(Rows(rows, is_wide))) }
    }

    fn origin(&self) -> String {
        self.feed.clone()
    }
}

/// Some rows, and whether they have the column `x`.
struct Rows(Vec<Row>, bool);

impl Input for Rows {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        let values = |column: usize| self.0.iter().map(move |row| row[column]);
        let integers = |column| Arc::new(Int64Array::from_iter_values(values(column))) as ArrayRef;
        let times = Arc::new(TimestampMicrosecondArray::from_iter_values(values(0)).with_timezone("UTC")) as ArrayRef;
        let extra = self.1.then(|| ("x", integers(1)));
        let batch = RecordBatch::try_from_iter(
            [("t", times), ("k", integers(1)), ("v", integers(2))].into_iter().chain(extra),
        )?;
        intake.typed(&batch, &|row| format!("row {row}")).map(drop)
    }
}

/// The rows of each `k` are one piece, with rows of any time.
struct LooseSource(MemorySource);

impl Source for LooseSource {
    fn list(&self, _: Span) -> Result<Listing> {
        self.list_all()
    }

    fn is_loose(&self) -> bool {
        true
    }

    fn list_all(&self) -> Result<Listing> {
        let mut pieces: BTreeMap<i64, String> = BTreeMap::new();
        for row in self.0.world.edit(&self.0.feed, |feed| feed.rows.clone()) {
            *pieces.entry(row[1]).or_default() += &format!("{row:?}");
        }
        let piece = |(k, version): (i64, String)| Piece { id: k.to_string(), version, bytes: 1, arrived: None };
        Ok(Listing::Loose(pieces.into_iter().map(piece).collect()))
    }

    fn fetch(&self, _: Span, pieces: &[Piece]) -> Result<Box<dyn Input>> {
        let rows = self.0.world.edit(&self.0.feed, |feed| feed.rows.clone());
        Ok(Box::new(Rows(rows.into_iter().filter(|row| row[1].to_string() == pieces[0].id).collect(), false)))
    }

    fn origin(&self) -> String {
        self.0.origin()
    }
}

/// Pieces that are named by a day, and may have rows of any time. If loose, it does not tell their days.
struct DatedSource(MemorySource, bool);

impl DatedSource {
    fn pieces(&self) -> Vec<(i64, Piece)> {
        let piece = |(day, rows): (&i64, &Vec<Row>)| {
            (*day, Piece { id: day.to_string(), version: format!("{rows:?}"), bytes: 1, arrived: None })
        };
        self.0.world.edit(&self.0.feed, |feed| feed.pieces.iter().map(piece).collect())
    }
}

impl Source for DatedSource {
    fn list(&self, range: Span) -> Result<Listing> {
        let mut spans: BTreeMap<i64, Vec<Piece>> = BTreeMap::new();
        for (day, piece) in self.pieces().into_iter().filter(|(day, _)| range.contains(*day)) {
            spans.entry(self.0.calendar.span_at(day).start).or_default().push(piece);
        }
        Ok(Listing::Pieces(spans))
    }

    fn is_loose(&self) -> bool {
        self.1
    }

    fn reads_files(&self) -> bool {
        self.0.world.edit(&self.0.feed, |feed| feed.has_files)
    }

    fn list_all(&self) -> Result<Listing> {
        Ok(Listing::Loose(self.pieces().into_iter().map(|(_, piece)| piece).collect()))
    }

    fn fetch(&self, _: Span, pieces: &[Piece]) -> Result<Box<dyn Input>> {
        let rows =
            |feed: &mut Feed| pieces.iter().flat_map(|piece| feed.pieces[&piece.id.parse().unwrap()].clone()).collect();
        Ok(Box::new(Rows(self.0.world.edit(&self.0.feed, rows), false)))
    }

    fn origin(&self) -> String {
        self.0.origin()
    }
}

/// A destination that cannot tell what it holds. Each delivery is a step at which the store may fail.
struct MemorySink(World);

struct MemoryDelivery(World, Span, Vec<Row>);

impl SpanSink for MemorySink {
    fn replace(&self, span: Span, _: SchemaRef) -> Result<Box<dyn Delivery>> {
        Ok(Box::new(MemoryDelivery(self.0.clone(), span, Vec::new())))
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn held(&self, spans: &[Span]) -> Result<Vec<Vec<Piece>>> {
        Ok(vec![Vec::new(); spans.len()])
    }

    fn check(&self, _: &[Span]) -> Result<()> {
        Ok(())
    }

    fn fingerprint(&self) -> String {
        String::new()
    }
}

impl Delivery for MemoryDelivery {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.2.extend(rows_of(batch));
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Vec<Piece>> {
        let Self(world, span, rows) = *self;
        world.store.step("the destination", || {
            world.edit("destination", |feed| {
                feed.rows.retain(|row| !span.contains(row[0]));
                feed.rows.extend(&rows);
                feed.rows.sort_unstable();
            });
            Ok(Vec::new())
        })
    }
}
