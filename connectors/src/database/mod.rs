//! MySQL, MariaDB and PostgreSQL, as sources and as destinations.
//!
//! What the servers share is written once, over the two traits here. Every value travels as the text
//! that the server prints for it, joined into one string a row. That is what a server hashes, too.

mod address;
mod export;
mod ids;
mod mysql;
mod postgres;
mod print;
mod propose;
mod reconcile;
mod rows;
mod source;

use std::sync::Arc;

use address::Address;
use export::Target;
pub(crate) use export::{EXPORT_KEYS, export};
pub use propose::{Proposal, propose};
use serde_json::Value;
pub(crate) use source::{SOURCE_KEYS, source};
use spanwise_engine::destination::{Batches, Outline};
use spanwise_engine::mirror::Replica;
use spanwise_engine::values::Type;
use spanwise_engine::{Error, Result, Setting};

/// Rows are handed on when there are this many, or they have this many bytes.
const BATCH: (usize, usize) = (8192, 4 << 20);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    MySql,
    Postgres,
}

impl Kind {
    fn schemes(self) -> &'static [&'static str] {
        match self {
            Self::MySql => &["mysql", "mariadb"],
            Self::Postgres => &["postgres", "postgresql"],
        }
    }

    fn server(self, url: &Setting, dir: &std::path::Path) -> Result<Arc<dyn Server>> {
        url.parse(|url| self.at(url, dir))
    }

    fn at(self, url: &str, dir: &std::path::Path) -> Result<Arc<dyn Server>> {
        // Two providers are linked in, so rustls cannot choose one by itself.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let address = Address::parse(url, self.schemes(), dir)?;
        Ok(match self {
            Self::MySql => Arc::new(mysql::MySql::new(address)?),
            Self::Postgres => Arc::new(postgres::Postgres::new(address)?),
        })
    }
}

/// A table as the server describes it.
struct Table {
    /// Quoted, with its schema.
    sql: String,
    schema: String,
    name: String,
    columns: Vec<Column>,
    /// Each index's columns, and whether it is unique. A primary key comes first.
    indexes: Vec<(Vec<String>, bool)>,
    has_primary_key: bool,
    is_view: bool,
    has_transactions: bool,
    estimated_rows: u64,
    /// Changes when the table is made anew.
    generation: String,
}

#[derive(Clone)]
struct Column {
    name: String,
    /// Quoted.
    sql: String,
    /// The server's name for its type.
    declared: String,
    is_nullable: bool,
    /// The expression that prints it, and how to read that. `None` if its type cannot be kept.
    printed: Option<(String, Printed)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Printed {
    /// As Spanwise itself would print this type.
    Plain(Type),
    /// A time that names no zone.
    WallClock,
    /// The digits of a double, which a float holds too if `single`.
    Real {
        single: bool,
    },
    /// These come after their length in bytes.
    Text,
    Bytes,
    Hex,
}

/// Rows of one text each.
#[derive(Default)]
struct Lines {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Lines {
    /// Returns whether it is full.
    fn push(&mut self, line: &[u8]) -> bool {
        self.bytes.extend_from_slice(line);
        self.ends.push(self.bytes.len());
        self.ends.len() >= BATCH.0 || self.bytes.len() >= BATCH.1
    }

    fn ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.ends.iter().scan(0, |start, end| Some(std::mem::replace(start, *end)..*end))
    }

    /// Calls `fill` until it says that the rows have ended, and passes on what it gave each time.
    fn pump(mut fill: impl FnMut(&mut Self) -> Result<bool>, take: &mut dyn FnMut(&Self) -> Result<()>) -> Result<()> {
        let (mut lines, mut has_more) = (Self::default(), true);
        while has_more {
            has_more = fill(&mut lines)?;
            take(&lines)?;
            lines.bytes.clear();
            lines.ends.clear();
        }
        Ok(())
    }
}

/// A connection. Its I/O runs on the thread that calls it, so that rows are decoded where they arrive.
trait Session: Send {
    /// Runs a statement, and returns its rows as text. NULL is empty.
    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>>;

    /// Runs a query of one column.
    fn stream(&mut self, sql: &str, take: &mut dyn FnMut(&Lines) -> Result<()>) -> Result<()>;

    /// Adds rows on the server's bulk path.
    fn load(&mut self, target: &Target, rows: Batches) -> Result<()>;

    /// Adds rows, or updates those that have their keys.
    fn merge(&mut self, target: &Target, rows: Batches) -> Result<()>;

    fn delete(&mut self, target: &Target, keys: Batches) -> Result<()>;

    /// The first row of a query that has one.
    fn row(&mut self, sql: &str) -> Result<Vec<String>> {
        self.query(sql)?.into_iter().next().ok_or_else(|| Error::data(format!("the server gave no row for {sql}")))
    }
}

/// What a server's log says has changed.
struct Followed {
    /// The printed keys of the rows, unless the log cannot tell.
    keys: Option<Vec<Vec<Vec<u8>>>>,
    /// Where to go on from.
    position: Value,
}

/// More changed keys than this are found sooner by comparing checksums.
const MOST_KEYS: usize = 1_000_000;

/// What `follow` works on.
struct Following<'a> {
    table: &'a Table,
    key: &'a [Column],
    /// The position that it last returned.
    last: Option<&'a Value>,
    replica: &'a dyn Replica,
}

/// Hashes a line, with a buffer to work in.
type LocalHash = fn(&[u8], &mut Vec<u8>) -> i64;

trait Server: Send + Sync {
    fn address(&self) -> &Address;

    fn connect(&self) -> Result<Box<dyn Session>>;

    /// Finds a table by the name that the project gives it.
    fn describe(&self, session: &mut dyn Session, name: &str) -> Result<Option<Table>>;

    /// Waits until no other session holds the lock of this name, and holds it for the session's life.
    fn lock(&self, session: &mut dyn Session, name: &str) -> Result<()>;

    /// The definition of one of an export's columns.
    fn define(&self, session: &mut dyn Session, outline: &Outline, at: usize) -> Result<String>;

    /// Creates a table, with an index on its key or else its time.
    fn create(&self, session: &mut dyn Session, name: &str, definitions: &[String], outline: &Outline) -> Result<()>;

    /// Starts a snapshot in `first`. Returns it, and up to `more` other sessions in the same snapshot.
    fn snapshot(&self, first: Box<dyn Session>, table: &Table, more: usize) -> Result<Vec<Box<dyn Session>>>;

    /// The expression that joins printed columns with commas.
    fn line(&self, columns: &[Column]) -> String;

    /// The expression that hashes a line to 63 bits or more.
    fn hash(&self, line: &str) -> String;

    /// The same hash computed here, if that is possible. It spares the server when rows are fetched.
    fn local_hash(&self) -> Option<LocalHash>;

    /// A printed value as a literal of its column's type.
    fn literal(&self, column: &Column, value: &[u8]) -> String;

    /// The hashes of the lines of these keys.
    fn hash_keys(&self, session: &mut dyn Session, key: &[Column], keys: &[Vec<Vec<u8>>]) -> Result<Vec<i64>>;

    /// Makes sure that the server logs the table's changes. Called before the snapshot starts.
    fn prepare_log(&self, session: &mut dyn Session, following: &Following) -> Result<Value>;

    /// Reads the log up to at least the snapshot that `session` is in.
    fn follow(&self, session: &mut dyn Session, following: &Following, prepared: Value) -> Result<Followed>;

    /// Lets the server forget its log up to a position, or all of it for good.
    fn release_log(&self, position: &Value, for_good: bool) -> Result<()>;
}

/// Of things whose names may differ in letter case, the one named so, or else the only one that is close.
fn pick<T>(mut candidates: Vec<T>, is_exact: impl Fn(&T) -> bool) -> Option<T> {
    let at = candidates.iter().position(is_exact).or((candidates.len() == 1).then_some(0))?;
    Some(candidates.swap_remove(at))
}

impl Table {
    fn column(&self, name: &str) -> Option<&Column> {
        let close = self.columns.iter().filter(|column| spanwise_engine::values::same_name(&column.name, name));
        pick(close.collect(), |column| column.name == name)
    }

    /// Whether no two rows can agree in these columns.
    fn is_unique(&self, columns: &[Column]) -> bool {
        let is_within = |index: &[String]| index.iter().all(|name| columns.iter().any(|column| column.name == *name));
        self.indexes.iter().any(|(index, is_unique)| *is_unique && is_within(index))
    }

    /// Takes the indexes from rows of a name, a column, and whether it is unique and primary, each in order.
    fn index(&mut self, rows: &[Vec<String>]) {
        self.has_primary_key = rows.first().is_some_and(|row| row[3] == "1");
        let index = |rows: &[Vec<String>]| (rows.iter().map(|row| row[1].clone()).collect(), rows[0][2] == "1");
        self.indexes = rows.chunk_by(|a, b| a[0] == b[0]).map(index).collect();
    }
}

impl Column {
    /// Whether its printed value comes after its length.
    fn is_measured(&self) -> bool {
        matches!(self.printed, Some((_, Printed::Text | Printed::Bytes | Printed::Hex)))
    }

    fn expression(&self) -> &str {
        self.printed.as_ref().map_or(&self.sql, |(expression, _)| expression)
    }
}
