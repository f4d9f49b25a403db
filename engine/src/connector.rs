//! What a system implements to be a source or an export's destination.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::ScalarUDF;
use serde::{Deserialize, Serialize};

use crate::destination::Destination;
use crate::error::{Error, Result};
use crate::mirror::Mirror;
use crate::project::Settings;
use crate::store::Blob;
use crate::table::DeltaFile;
use crate::time::{Calendar, Span};
use crate::values::Cells;

/// Something that a source reads or a sink wrote, such as a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub id: String,
    /// Changes whenever the content does.
    pub version: String,
    pub bytes: u64,
    /// When it was last modified, for pieces that are listed without a span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrived: Option<i64>,
}

impl Piece {
    pub(crate) fn file_name(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or_default()
    }
}

/// An error with these words has a run list its sources again. They are words, so that they outlast any wrapping.
pub const CHANGED_WHILE_READ: &str = "changed while it was read";

impl Error {
    /// For a piece that is not, or did not stay, the version that was listed.
    pub fn changed_while_read(name: &str) -> Self {
        Self::data(format!("{name} {CHANGED_WHILE_READ}")).hint("run again once it has been written")
    }

    pub fn is_changed_input(&self) -> bool {
        self.message().contains(CHANGED_WHILE_READ)
    }
}

/// What a source can tell without reading any rows.
pub enum Listing {
    /// Nothing. A span is fetched once, and again only when the project or the user says so.
    Unknown,
    /// The pieces of each span that has any, by the span's start, in a stable order.
    Pieces(BTreeMap<i64, Vec<Piece>>),
    /// Every piece, whichever spans it has rows in.
    Loose(Vec<Piece>),
    /// No piece for any span. This is the error, unless the same origin had pieces before.
    Nothing(Error),
}

pub trait Source: Send + Sync {
    /// Lists the pieces of the spans in `range`, which may have no start.
    fn list(&self, range: Span) -> Result<Listing>;

    /// Whether it cannot tell a piece's span, so that its pieces are read whole and split.
    fn is_loose(&self) -> bool {
        false
    }

    /// Lists every piece. It is also called once a change of calendar has parted pieces from spans.
    fn list_all(&self) -> Result<Listing> {
        Ok(Listing::Unknown)
    }

    /// Whether its pieces are together one version of a table. A piece that is no longer listed takes its rows
    /// along, and a version is loaded whole or not at all.
    fn is_table(&self) -> bool {
        false
    }

    /// What a piece is a part of, if its writer may replace all parts with others of new names.
    fn whole_of<'a>(&self, _: &'a Piece) -> Option<&'a str> {
        None
    }

    /// For a database. Its `list_all` gives one piece, and its `fetch` no rows.
    fn mirror(&self) -> Option<&dyn Mirror> {
        None
    }

    /// Opens a piece, to be read in place.
    fn open(&self, _: &Piece) -> Result<InPlace> {
        Err(Error::project("this type of source cannot be read in place"))
    }

    /// Whether a piece that is read in place has rows of other spans too.
    fn straddles(&self, _: &Piece) -> bool {
        false
    }

    /// Whether a cluster's executors can fetch its spans. If not, its settings are never sent to them.
    fn is_portable(&self) -> bool {
        false
    }

    /// Columns that have one value for all of a piece's rows, as text; empty for NULL.
    fn constants(&self, _: &Piece) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Gets hold of one span's input.
    fn fetch(&self, span: Span, pieces: &[Piece]) -> Result<Box<dyn Input>>;

    /// Whether its pieces are files that can be moved, with `identity` as their path. It then has a `checksum`.
    fn reads_files(&self) -> bool {
        false
    }

    /// A hash of a file's bytes.
    fn checksum(&self, _: &Piece) -> Result<u64> {
        Err(Error::usage("this type of source has no files"))
    }

    /// How many fetches may wait at once, on threads of their own. Zero if `fetch` never waits.
    fn concurrency(&self) -> usize {
        0
    }

    /// Where the rows come from, without any secret.
    fn origin(&self) -> String;

    /// The connector's own settings that affect rows. Listed pieces are read again when it changes.
    fn fingerprint(&self) -> String {
        String::new()
    }

    /// A name for a piece that edits to the origin leave alone, without any secret.
    fn identity(&self, piece: &Piece) -> String {
        piece.id.clone()
    }

    /// A piece's identity without the ending that says how it is compressed.
    fn unpacked_name<'a>(&self, identity: &'a str) -> &'a str {
        identity
    }

    /// The name of a piece in messages.
    fn describe(&self, piece: &Piece) -> String {
        piece.id.clone()
    }
}

/// One span's input. It is read a second time if a type widens after the first rows were written.
pub trait Input: Send {
    fn read(&self, intake: &mut dyn Intake) -> Result<()>;

    /// Once it or its parts have been read: the source's `checksum` of each piece, or of none.
    fn checksums(&self) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    /// Up to this many parts that give its rows in order, for idle cores. A cut may be a guess, as long as
    /// a wrong one makes some part fail: the input is then read whole.
    fn divide(&self, _parts: usize) -> Vec<Box<dyn Input>> {
        Vec::new()
    }
}

/// Rows that are read where they are, as often as they are needed.
pub enum InPlace {
    Parquet(Blob),
    Delta(Box<DeltaFile>),
    Generated(Arc<dyn Generator>),
}

pub trait Generator: Send + Sync {
    fn schema(&self) -> SchemaRef;

    fn rows(&self) -> u64;

    /// These rows of the columns at these places.
    fn generate(&self, columns: &[usize], rows: Range<u64>) -> Result<RecordBatch>;
}

/// One of some equal parts.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Portion {
    pub nth: usize,
    pub of: usize,
}

impl Portion {
    pub const WHOLE: Self = Self { nth: 0, of: 1 };

    pub fn each(of: usize) -> impl Iterator<Item = Self> {
        (0..of).map(move |nth| Self { nth, of })
    }

    /// Its share of this many things.
    pub fn among(self, count: usize) -> Range<usize> {
        count * self.nth / self.of..count * (self.nth + 1) / self.of
    }
}

/// Names the place of a row of a batch, such as "orders.csv, line 88" or "orders.parquet, row 88".
pub type Locate<'a> = &'a dyn Fn(usize) -> String;

/// Takes a source's rows, a batch at a time. `Break` means that it has seen enough.
pub trait Intake {
    /// Gives the rows that follow these values too, in any column that they do not have themselves.
    fn constants(&mut self, _: Vec<(String, String)>) {}

    /// Columns of text, with `rows` values each. The engine types them.
    fn text(&mut self, columns: &[(&str, Cells)], rows: usize, locate: Locate) -> Result<ControlFlow<()>>;

    /// Like `text`, for a format in which each row is a text of its own, which `written` gives.
    fn records(
        &mut self,
        columns: &[(&str, Cells)],
        rows: usize,
        locate: Locate,
        _written: &dyn Fn(usize) -> String,
    ) -> Result<ControlFlow<()>> {
        self.text(columns, rows, locate)
    }

    /// Offers a row that cannot be read, with its fault and place. `Ok` means that reading goes on.
    fn set_aside(&mut self, error: Error, _written: &str) -> Result<()> {
        Err(error)
    }

    /// Tells the user. Of a table's warnings with the same first line, a run shows one.
    fn warn(&mut self, _: String) {}

    /// Columns that have types of their own.
    fn typed(&mut self, batch: &RecordBatch, locate: Locate) -> Result<ControlFlow<()>>;
}

/// Where an export goes.
pub enum Sink {
    /// Each span is a thing of its own there, such as a file.
    Spans(Arc<dyn SpanSink>),
    /// All spans go to one table. `address` says which, and is only ever stored as a hash.
    Table { destination: Arc<dyn Destination>, address: String },
}

pub trait SpanSink: Send + Sync {
    /// Starts to replace a span at the destination. Dropping the delivery abandons it.
    fn replace(&self, span: Span, schema: SchemaRef) -> Result<Box<dyn Delivery>>;

    /// Makes every finished delivery durable.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// What the destination has now for each span, as `finish` would have returned it.
    fn held(&self, spans: &[Span]) -> Result<Vec<Vec<Piece>>> {
        Ok(vec![Vec::new(); spans.len()])
    }

    /// Refuses spans that would overwrite each other.
    fn check(&self, _spans: &[Span]) -> Result<()> {
        Ok(())
    }

    /// The settings that affect what is sent where, without any secret.
    fn fingerprint(&self) -> String;
}

pub trait Delivery {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Replaces the span at once.
    fn finish(self: Box<Self>) -> Result<Vec<Piece>>;
}

/// What a connector knows of the table that it serves.
pub struct Context<'a> {
    /// The folder of the project file, to which paths are relative.
    pub dir: &'a Path,
    pub calendar: &'a Calendar,
    pub time: Option<&'a str>,
    /// Whether pieces are listed by a cluster's submitter, whose disks may not be this machine's.
    pub is_executor: bool,
}

type Build<T> = dyn Fn(&Settings, &Context) -> Result<T> + Send + Sync;

pub(crate) struct Kind<T> {
    pub keys: &'static [&'static str],
    pub build: Box<Build<T>>,
}

/// The values that `type` may take in a project file, and the functions that its SQL has beyond the stock ones.
#[derive(Default)]
pub struct Connectors {
    pub(crate) sources: BTreeMap<&'static str, Kind<Arc<dyn Source>>>,
    pub(crate) sinks: BTreeMap<&'static str, Kind<Sink>>,
    pub(crate) functions: Vec<ScalarUDF>,
    pub(crate) is_executor: bool,
}

impl Connectors {
    /// Adds a type of source, with the keys that it takes beyond those of every source.
    pub fn source(
        mut self,
        name: &'static str,
        keys: &'static [&'static str],
        build: impl Fn(&Settings, &Context) -> Result<Arc<dyn Source>> + Send + Sync + 'static,
    ) -> Self {
        self.sources.insert(name, Kind { keys, build: Box::new(build) });
        self
    }

    /// Adds a function to SQL. Models know it by its name alone: if its results change, rebuild them.
    pub fn function(mut self, function: ScalarUDF) -> Self {
        self.functions.push(function);
        self
    }

    /// Adds a type of export.
    pub fn sink(
        mut self,
        name: &'static str,
        keys: &'static [&'static str],
        build: impl Fn(&Settings, &Context) -> Result<Sink> + Send + Sync + 'static,
    ) -> Self {
        self.sinks.insert(name, Kind { keys, build: Box::new(build) });
        self
    }
}
