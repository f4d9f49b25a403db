//! The version of what a model's definition means.
//!
//! A release in which some definition gives other rows than before adds a line to `CHANGES`. Each
//! model's receipt records the version that built it, so the first run of that release computes those
//! spans again, and `plan` shows the line as the reason.

use serde::{Deserialize, Serialize};

/// For each version after the first: what it changed, to follow "this one".
const CHANGES: [&str; 1] = ["gives DuckDB's answers in SQL, and mends wrong results"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Meaning(usize);

impl Meaning {
    pub const CURRENT: Self = Self(CHANGES.len());

    pub fn is_first(&self) -> bool {
        self.0 == 0
    }

    /// Why rows that were built by this version may not be those of the current one.
    pub fn difference(self) -> String {
        match CHANGES.get(self.0..) {
            Some(changes) => format!("an earlier release built it; this one {}", changes.join("; ")),
            None => "a later release built it, in which SQL may mean something else".into(),
        }
    }
}
