//! A source of (t, k, v) rows that tests edit, and projects over it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use bytes::Bytes;
use parking_lot::Mutex;
use spanwise_engine::connector::{Connectors, Input, Intake, Listing, Piece, Source};
use spanwise_engine::store::Store;
use spanwise_engine::time::{Calendar, Span, Zone};
use spanwise_engine::values::parse_instant;
use spanwise_engine::{Error, Options, Project, Result};

pub type Row = [i64; 3];
type Hook = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Feed {
    pub rows: Vec<Row>,
    /// A span that holds one of these instants cannot be fetched.
    pub broken: BTreeSet<i64>,
    /// Raised to make the files look new although their rows are the same.
    pub touched: BTreeMap<i64, u32>,
    /// Called once, after the next fetch has taken its rows.
    pub after_fetch: Option<Hook>,
}

impl Feed {
    pub fn within(&self, span: Span) -> Vec<Row> {
        self.rows.iter().filter(|row| span.contains(row[0])).copied().collect()
    }

    pub fn version(&self, span: Span) -> String {
        let (broken, touched) = (self.broken.range(span.start..span.end), self.touched.range(span.start..span.end));
        format!("{:?}{:?}{:?}", self.within(span), broken.collect::<Vec<_>>(), touched.collect::<Vec<_>>())
    }
}

#[derive(Clone)]
pub struct World {
    pub feeds: Arc<Mutex<BTreeMap<String, Feed>>>,
    pub store: Arc<dyn Store>,
}

impl Default for World {
    fn default() -> Self {
        Self { feeds: Arc::default(), store: Arc::new(MemoryStore::default()) }
    }
}

impl World {
    pub fn edit<T>(&self, feed: &str, edit: impl FnOnce(&mut Feed) -> T) -> T {
        edit(self.feeds.lock().entry(feed.into()).or_default())
    }

    pub fn project(&self, file: &str) -> Project {
        let world = self.clone();
        let connectors = Connectors::default().source("memory", &["feed"], move |settings, context| {
            let (feed, calendar) = (settings.require("feed")?.text()?, context.calendar.clone());
            Ok(Arc::new(MemorySource { world: world.clone(), feed, calendar }))
        });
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
        let columns: Vec<_> = batch?.columns().iter().map(|column| cast(column, &DataType::Int64).unwrap()).collect();
        let value = |column: usize, row| columns[column].as_primitive::<Int64Type>().value(row);
        assert!(columns.iter().all(|column| column.null_count() == 0), "NULL from {sql}");
        rows.extend((0..columns[0].len()).map(|row| [0, 1, 2].map(|column| value(column, row))));
    }
    rows.sort_unstable();
    Ok(rows)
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
        hook.into_iter().for_each(|hook| hook());
        if broken { Err(Error::data("the feed is broken")) } else { Ok(Box::new(Rows(rows))) }
    }

    fn origin(&self) -> String {
        self.feed.clone()
    }
}

struct Rows(Vec<Row>);

impl Input for Rows {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        let values = |column: usize| self.0.iter().map(move |row| row[column]);
        let integers = |column| Arc::new(Int64Array::from_iter_values(values(column))) as ArrayRef;
        let times = Arc::new(TimestampMicrosecondArray::from_iter_values(values(0)).with_timezone("UTC")) as ArrayRef;
        let batch = RecordBatch::try_from_iter([("t", times), ("k", integers(1)), ("v", integers(2))])?;
        intake.typed(&batch, &|row| format!("row {row}")).map(drop)
    }
}

#[derive(Default)]
pub struct MemoryStore(pub Mutex<BTreeMap<String, Bytes>>);

impl Store for MemoryStore {
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.0.lock().insert(path.into(), bytes.into());
        Ok(())
    }

    fn sync(&self, _: &[String]) -> Result<()> {
        Ok(())
    }

    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        let mut files = self.0.lock();
        Ok(!files.contains_key(path) && files.insert(path.into(), bytes.into()).is_none())
    }

    fn get(&self, path: &str, limit: Option<u64>) -> Result<Option<Bytes>> {
        Ok(self.0.lock().get(path).map(|bytes| bytes.slice(..bytes.len().min(limit.unwrap_or(u64::MAX) as usize))))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let (files, prefix) = (self.0.lock(), format!("{folder}/"));
        let names = files.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
        Ok(names.filter(|name| !name.contains('/')).map(String::from).collect())
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.0.lock().remove(path);
        Ok(())
    }

    fn objects(&self) -> Result<(Arc<dyn object_store::ObjectStore>, url::Url)> {
        panic!("only a table that another Delta client wrote needs its log replayed")
    }

    fn describe(&self, path: &str) -> String {
        path.into()
    }
}
