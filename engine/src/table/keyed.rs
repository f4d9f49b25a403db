//! What is stored of a keyed table beyond its rows.
//!
//! Its files have two columns that the Delta schema leaves out. A row that was loaded from a piece has
//! the piece's owner as its *origin*, and its place in the piece as its *stamp*. A row of a database
//! has the id and the stamp that the connector gave it.

use parquet::file::metadata::ParquetMetaData;
use serde::{Deserialize, Serialize};

use super::{DataFile, Digest, delta};
use crate::values::{Column, Type};

pub(crate) const ORIGIN: &str = "_spanwise_origin";
pub(crate) const STAMP: &str = "_spanwise_stamp";

pub(crate) fn hidden_columns() -> [Column; 2] {
    [ORIGIN, STAMP].map(|name| Column::new(name, Type::BigInt))
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Keyed {
    /// What the winners were chosen by.
    pub key: Vec<String>,
    pub cursor: Option<String>,
    /// Whether a cursor of text was compared as the numbers or times that it spells.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ranks_text_by_value: bool,
    /// The rows that lost. They count again if the piece that beat them is corrected. Of a database's
    /// rows that are not stored, these files have only the ids and stamps.
    pub shadows: Vec<DataFile>,
    /// For a database: where the last pull ended, and a hash of the settings that it was made under.
    pub position: Option<(String, u64)>,
}

/// What one file of a keyed table holds.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub digest: Digest,
    /// Like a digest, of the rows with their hidden columns.
    pub marks: u64,
    pub origins: (i64, i64),
    /// The least and the greatest key, if that is one integer.
    pub keys: Option<(i64, i64)>,
}

impl Holding {
    pub(super) fn bounded_by(self, metadata: &ParquetMetaData, key: Option<&str>) -> Self {
        let bounds = |name: &str| {
            let leaves = metadata.file_metadata().schema_descr().columns();
            delta::bounds(metadata, leaves.iter().position(|leaf| leaf.path().parts() == [name])?)
        };
        Self { origins: bounds(ORIGIN).unwrap_or((i64::MIN, i64::MAX)), keys: key.and_then(bounds), ..self }
    }
}
