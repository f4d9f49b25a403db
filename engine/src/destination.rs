//! What a database implements to be an export's destination.
//!
//! The engine works out what has to change and keeps track of what was sent. A destination only has
//! to apply each change as a whole.

use std::ops::Range;

use arrow::array::RecordBatch;

use crate::error::Result;
use crate::time::{Every, Span};
use crate::values::Column;

pub trait Destination: Send + Sync {
    /// Tells the table there from any that had its name before. `None` if it is missing or has no rows.
    fn identity(&self) -> Result<Option<String>>;

    /// Waits until no other run is writing to the table, if the database can see to that. Then creates
    /// it or adds the columns that it lacks, and refuses it if it cannot hold the rows.
    fn open(&self, outline: &Outline) -> Result<Box<dyn Receiver>>;
}

/// The table that is exported. Timestamps are in UTC.
#[derive(Clone)]
pub struct Outline {
    pub columns: Vec<Column>,
    /// Places among the columns.
    pub key: Vec<usize>,
    pub time: Option<usize>,
    pub every: Every,
    /// The time that its rows take up so far.
    pub extent: Span,
}

pub trait Receiver {
    /// What `Destination::identity` gives once the table has rows.
    fn identity(&self) -> String;

    /// Whether the table had no rows when it was opened.
    fn was_empty(&self) -> bool;

    /// About how many rows one change should have, and how much time they may cover. No span is divided.
    fn limits(&self) -> (u64, i64);

    /// Applies all of a change or none of it.
    fn apply(&mut self, change: Change) -> Result<()>;
}

pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

/// In the order in which its parts apply.
pub struct Change<'a> {
    /// Without a key: the values of the time column whose rows go, as UTC microseconds. A date counts
    /// as its midnight. Without a time column, any range stands for all rows.
    pub cleared: Vec<Range<i64>>,
    /// With a key: the keys whose rows go, each once.
    pub deleted: Batches<'a>,
    /// They are merged if there is a key, and otherwise added.
    pub rows: Batches<'a>,
    /// Greater for each later change to the table, whichever run makes it.
    pub version: u64,
    /// Fails if another run has taken over. A destination that has no lock calls it before it writes.
    pub confirm: &'a dyn Fn() -> Result<()>,
}
