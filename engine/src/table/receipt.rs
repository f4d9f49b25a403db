//! What a partition was built from. docs/warehouse.md describes the stored form.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BadRow, Content, Digest, Holding, Meaning, Reading};
use crate::connector::Piece;
use crate::time::Span;
use crate::values::{Column, Evidence, Type, find_column};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub span: Span,
    /// The run that wrote it. Two builds of a span never have equal receipts.
    pub run: u64,
    /// The fingerprint of the definition, or `Receipt::UNKNOWN`.
    pub definition: u64,
    pub digest: Digest,
    /// A chunk stores each distinct shape once, beside its receipts.
    #[serde(skip, default = "Shape::none")]
    pub shape: Arc<Shape>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<DataFile>,
    /// What a source read, or an export wrote.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pieces: Vec<Piece>,
    /// For each of a source's pieces, or for none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contents: Vec<Content>,
    /// How a source's pieces were read.
    #[serde(default, skip_serializing_if = "Reading::is_first")]
    pub reading: Reading,
    /// The rows of a source's span that were set aside.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_rows: Vec<BadRow>,
    /// In a table with a manifest: the owner of each run of rows, and its length, in the files' order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<(u32, u64)>,
    /// In a keyed table: how many rows the fetch of this span gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetched: Option<u64>,
    /// For an export with a key: the files of its index or, until a delivery is confirmed, of each that may hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sent: Vec<Vec<DataFile>>,
    /// What a model or an export read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputRead>,
    /// A source's span had not ended, or an export's delivery may not have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open: bool,
    /// For a model whose rows may lie beyond the time of its inputs: the time of those that its job found in other spans.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elsewhere: Option<Span>,
    /// Why a model's rows count as up to date, although its definition may give others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kept {
    /// By `accept`.
    Accepted,
    /// By a release in which SQL means something else, because they could not be computed again.
    Upgraded,
}

impl Receipt {
    /// The definition of rows that no job of the table built as they are.
    pub const UNKNOWN: u64 = 0;

    /// The owner of rows that no piece of the manifest is known to have given.
    pub const UNOWNED: u32 = u32::MAX;

    pub fn empty(span: Span, run: u64, definition: u64) -> Self {
        let (files, pieces, owners, inputs) = Default::default();
        Self {
            span,
            run,
            definition,
            digest: Digest::default(),
            shape: Shape::none(),
            files,
            pieces,
            owners,
            inputs,
            contents: Vec::new(),
            reading: Reading::default(),
            bad_rows: Vec::new(),
            fetched: None,
            sent: Vec::new(),
            open: false,
            elsewhere: None,
            kept: None,
        }
    }

    /// `owners`, covering every row.
    pub fn runs(&self) -> Vec<(u32, u64)> {
        if self.owners.is_empty() && self.digest.rows > 0 {
            vec![(Self::UNOWNED, u64::MAX)]
        } else {
            self.owners.clone()
        }
    }

    /// Whether its files say where each of their rows is from.
    pub fn is_keyed(&self) -> bool {
        self.definition != Self::UNKNOWN && self.files.iter().all(|file| file.holds.is_some())
    }

    /// Whether it has rows that a source loaded.
    pub fn is_fetched(&self) -> bool {
        self.digest.rows > 0 && self.has_traces_of_input() && !self.is_computed()
    }

    /// Whether a model built it.
    pub fn is_computed(&self) -> bool {
        // The first release left no mark on the rows of a model without inputs.
        let is_unmarked = self.digest.rows > 0 && !self.shape.columns.is_empty() && !self.has_traces_of_input();
        !self.inputs.is_empty() || !self.shape.meaning.is_first() || (is_unmarked && self.definition != Self::UNKNOWN)
    }

    fn has_traces_of_input(&self) -> bool {
        !self.pieces.is_empty() || !self.shape.evidence.is_empty() || self.files.iter().any(|file| file.holds.is_some())
    }

    /// What its job read of a table.
    pub fn input(&self, table: &str) -> Option<&InputRead> {
        self.inputs.iter().find(|read| read.table.eq_ignore_ascii_case(table))
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    /// Whether its files can stand in a table with these columns.
    pub fn fits(&self, columns: &[Column]) -> bool {
        self.files.is_empty() || self.shape.fits(columns)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DataFile {
    /// Relative to the table's folder.
    pub path: String,
    pub size: u64,
    /// The hash of its footer, which has those of its columns. Another program's file has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<u64>,
    /// In a keyed table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds: Option<Holding>,
    /// Delta statistics, which only the log keeps.
    #[serde(skip)]
    pub stats: Option<String>,
}

impl PartialEq for DataFile {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

/// The rows of one input that a job saw: the sum of the digests of the partitions that meet a range.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct InputRead {
    pub table: String,
    /// Left out when it is the receipt's own span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<Span>,
    pub digest: Digest,
}

/// The types in and behind a partition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub columns: Vec<Column>,
    /// For a source: what this partition's own values showed, for each column.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Evidence>,
    /// For a source: the columns' names as this input first spelled them, and empty ones for those that it lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    /// For a model: its inputs' columns in order, named `table.column`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read_as: Vec<Column>,
    /// For a model: what its definition meant.
    #[serde(default, skip_serializing_if = "Meaning::is_first")]
    pub meaning: Meaning,
    /// For a model: the reading of the run's clock that its query used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<i64>,
}

impl Shape {
    fn none() -> Arc<Self> {
        static NONE: std::sync::LazyLock<Arc<Shape>> = std::sync::LazyLock::new(Arc::default);
        NONE.clone()
    }

    pub fn note_header(&mut self, at: usize, name: &str) {
        self.headers.resize(self.headers.len().max(at + 1), String::new());
        if self.headers[at].is_empty() {
            self.headers[at] = name.into();
        }
    }

    pub fn fits(&self, columns: &[Column]) -> bool {
        self.columns == columns || self.in_files().all(|(_, own)| columns.contains(own))
    }

    /// The columns that files hold, with their places. A column of NULLs has no type to be stored
    /// as, and is left out unless there is no other to count the rows in.
    pub fn in_files(&self) -> impl Iterator<Item = (usize, &Column)> {
        let any_typed = self.columns.iter().any(|column| column.ty != Type::Unknown);
        self.columns
            .iter()
            .enumerate()
            .filter(move |(at, column)| if any_typed { column.ty != Type::Unknown } else { *at == 0 })
    }

    /// What a source's values in a column showed. Without a record, they need the stored type.
    pub fn evidence_of(&self, name: &str) -> Evidence {
        find_column(&self.columns, name).map_or_else(Evidence::default, |at| {
            let as_stored = || Evidence { respelled: true, ..Evidence::of(self.columns[at].ty.clone()) };
            self.evidence.get(at).cloned().unwrap_or_else(as_stored)
        })
    }
}
