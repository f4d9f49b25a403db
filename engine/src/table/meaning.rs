//! The versions of what a model's definition means, and of how files are read.
//!
//! A release in which some definition gives other rows than before adds a line to `CHANGES`. Each
//! model's receipt records the version that built it, so the first run of that release computes those
//! spans again, and `plan` shows the line as the reason. `READING_CHANGES` does the same for the files
//! that a source has loaded, and that are still there.

use serde::{Deserialize, Serialize};

use crate::project::SourceRole;

/// For each version after the first: what it changed, to follow "this one".
const CHANGES: [&str; 1] = ["gives DuckDB's answers in SQL, and mends wrong results"];

const READING_CHANGES: [&str; 1] = ["reads headers, NULLs, dates and cursors by other rules"];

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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reading(usize);

impl Reading {
    /// Only files are read again for a new release: they are known to hold what they held.
    pub fn of(source: &SourceRole) -> Self {
        Self(if source.stores && source.connector.reads_files() { READING_CHANGES.len() } else { 0 })
    }

    pub fn is_first(&self) -> bool {
        self.0 == 0
    }

    /// Why a source must read again what was loaded by this version, to follow the file's name.
    pub fn difference(self, source: &SourceRole) -> Option<String> {
        let changes = READING_CHANGES.get(self.0..Self::of(source).0).filter(|changes| !changes.is_empty())?;
        Some(format!("was loaded by an earlier release; this one {}", changes.join("; ")))
    }
}
