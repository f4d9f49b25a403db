//! What a database implements so that a table of it can be kept as an exact copy.
//!
//! The connector gives each row two numbers of its choosing: an *id*, which stands for its key, and a
//! *stamp*, which changes whenever the row does. The engine stores them with the row and hands them
//! back, so the connector can work out what differs without keeping any state of its own.

use std::ops::RangeInclusive;

use crate::connector::Input;
use crate::error::Result;

/// The names of the two `Int64` columns that come with each batch of rows.
pub const ID: &str = crate::table::ORIGIN;
pub const STAMP: &str = crate::table::STAMP;

pub trait Mirror: Send + Sync {
    /// Finds what it takes to make the copy equal to one snapshot of the table.
    fn pull(&self, replica: &dyn Replica) -> Result<Pull>;

    /// Called once a pull's rows and position are committed.
    fn acknowledge(&self, position: &str) -> Result<()>;

    /// Whether a stored row stays until a row with its id replaces it.
    fn keeps_deleted(&self) -> bool;
}

/// The stored copy of a table.
pub trait Replica {
    /// Tells it from the copies in other tables and warehouses.
    fn name(&self) -> String;

    /// The position of the last pull, if there was one.
    fn position(&self) -> Option<&str>;

    /// Whether every row has to be fetched, whatever its stamp.
    fn wants_everything(&self) -> bool;

    /// As the mirror asks, unless the user has said that those rows may go.
    fn keeps_deleted(&self) -> bool;

    /// Passes on the ids and the stamps of all rows, a batch at a time and in any order.
    fn stamps(&self, visit: &mut dyn FnMut(&[i64], &[i64])) -> Result<()>;

    /// Its rows and their spans, for a message.
    fn describe_rows(&self) -> String;

    /// How many inputs can be read at once.
    fn cores(&self) -> usize;

    fn warn(&self, warning: &str);
}

pub struct Pull {
    /// The ids whose stored rows go.
    pub replaced: Vec<RangeInclusive<i64>>,
    /// The rows that the table now has with those ids. Each input is read once.
    pub inputs: Vec<Box<dyn Input>>,
    /// Whether rows that share an id are versions of one row, of which the highest cursor counts.
    pub has_versions: bool,
    /// Any text that helps the next pull. It is stored with the rows, so it must hold no secret.
    pub position: String,
}
