//! Definitions, after checking.

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Checks, Reads};
use crate::connector::{Sink, Source, SpanSink};
use crate::program::Program;
use crate::secrets::Secrets;
use crate::sql::ModelSql;
use crate::table::Meaning;
use crate::time::{Calendar, Span};
use crate::values::{Column, Spelling, Type, find_column, same_name};

/// How a table's rows are cut into partitions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The column that places a row. Without one, a row belongs to the span that produced it.
    pub time: Option<String>,
    #[serde(flatten)]
    pub calendar: Calendar,
}

impl Layout {
    /// Whether both put every row in the same partition.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let same_time = match (&self.time, &other.time) {
            (Some(a), Some(b)) => same_name(a, b),
            (a, b) => a == b,
        };
        (self.calendar.is_whole() && other.calendar.is_whole()) || (same_time && self.calendar == other.calendar)
    }

    /// So many rows of each span, as a message names them: "3 rows of 2025-02-14, 2025-02-15".
    pub fn describe_rows(&self, counts: impl IntoIterator<Item = (Span, u64)>) -> String {
        let (spans, counts): (Vec<Span>, Vec<u64>) = counts.into_iter().unzip();
        let key = |span: &Span| self.calendar.key(*span);
        let spans = match &spans[..] {
            few if few.is_empty() || self.calendar.is_whole() => "the table".into(),
            [first, _, _, .., last] => format!("{} spans ({} .. {})", spans.len(), key(first), key(last)),
            few => few.iter().map(key).collect::<Vec<_>>().join(", "),
        };
        match counts.iter().sum::<u64>() {
            1 => format!("1 row of {spans}"),
            rows => format!("{rows} rows of {spans}"),
        }
    }

    pub fn time_index(&self, columns: &[Column]) -> Option<usize> {
        find_column(columns, self.time.as_ref()?)
    }
}

/// The columns that `by = "arrival"` adds.
pub(crate) const ARRIVED_AT: &str = "_arrived_at";
pub(crate) const FILE: &str = "_file";

/// Ends the name of the table that shows the rows that a source set aside.
pub(super) const BAD_ROWS: &str = "_bad_rows";

/// A source, a model or an export.
pub(crate) struct Table {
    pub name: String,
    pub layout: Layout,
    /// The start of the first span and the end of the last, where the project states them.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub partial: bool,
    pub declared: Vec<Column>,
    pub checks: Checks,
    /// The tables that it reads, by their place in the project. A model may read itself.
    pub inputs: Vec<usize>,
    /// Changes with whatever affects the rows, and with nothing else.
    pub fingerprint: u64,
    pub role: Role,
}

pub(crate) enum Role {
    Source(SourceRole),
    Model(Box<ModelRole>),
    Export(ExportRole),
}

pub(crate) struct SourceRole {
    pub connector: Arc<dyn Source>,
    pub spelling: Spelling,
    pub exclude: Vec<String>,
    /// Names as the input spells them, each with the one that it gets.
    pub renames: Vec<(String, String)>,
    /// Texts that are NULL in every column.
    pub nulls: Vec<String>,
    /// How many rows of a file may be set aside.
    pub bad_rows: usize,
    /// What such rows must not be stored with.
    pub secrets: Secrets,
    /// For `NAME_bad_rows`: the place of the source NAME.
    pub shows_bad_rows_of: Option<usize>,
    pub lookback: usize,
    pub keying: Option<Keying>,
    pub drop_outside: bool,
    /// Whether a row outside the span that it was fetched for goes to its own.
    pub keep_outside: bool,
    pub drop_vanished: bool,
    /// Whether a file's rows belong to the time at which it was first seen.
    pub by_arrival: bool,
    /// Whether its rows are copied into the warehouse.
    pub stores: bool,
}

/// One row per key: the one with the highest cursor. A database's copy is keyed even if it names no key.
#[derive(Default)]
pub(crate) struct Keying {
    pub key: Vec<String>,
    pub cursor: Option<String>,
}

pub(crate) struct ExportRole {
    pub sink: Sink,
    /// Empty if spans are replaced whole.
    pub key: Vec<String>,
    pub keeps_deleted: bool,
    /// A hash of the destination and the key.
    pub addressee: u64,
}

pub(crate) struct ModelRole {
    pub sql: ModelSql,
    /// What the query's rows are sent through.
    pub program: Option<Program>,
    pub functions: Vec<ScalarUDF>,
    /// For each of the table's inputs: what the project says a span reads, if it says so.
    pub reads: Vec<Option<Reads>>,
    /// For each of the table's inputs: whether its changes leave built spans alone.
    pub ignored: Vec<bool>,
    /// Whether built spans are left alone as the run's clock moves on.
    pub ignores_clock: bool,
    /// The table's fingerprint in receipts of the first `Meaning`, which covers less of a program.
    pub first_fingerprint: u64,
}

impl Table {
    pub fn calendar(&self) -> &Calendar {
        &self.layout.calendar
    }

    pub fn key(&self, span: Span) -> String {
        self.calendar().key(span)
    }

    /// The table and a span, as messages name them.
    pub fn subject(&self, span: Span) -> String {
        if self.calendar().is_whole() { self.name.clone() } else { format!("{} {}", self.name, self.key(span)) }
    }

    pub fn declared_type(&self, column: &str) -> Option<&Type> {
        find_column(&self.declared, column).map(|index| &self.declared[index].ty)
    }

    pub fn is_time(&self, column: &str) -> bool {
        self.layout.time.as_ref().is_some_and(|time| same_name(time, column))
    }

    /// Changes with whatever could make stored rows fail their checks. `None` if there are none.
    pub fn checks_hash(&self) -> Option<u64> {
        let parts = || json!([self.checks, self.layout, self.keying().is_some(), Meaning::CURRENT]);
        (self.checks != Checks::default()).then(|| super::entry::fingerprint(&parts()))
    }

    pub fn source(&self) -> Option<&SourceRole> {
        if let Role::Source(source) = &self.role { Some(source) } else { None }
    }

    pub fn keying(&self) -> Option<&Keying> {
        self.source()?.keying.as_ref()
    }

    pub fn model(&self) -> Option<&ModelRole> {
        if let Role::Model(model) = &self.role { Some(model) } else { None }
    }

    /// Whether its jobs find its columns, so that they are not known before.
    pub fn discovers_columns(&self) -> bool {
        self.source().is_some() || self.model().is_some_and(|model| model.program.is_some())
    }

    /// Whether a cluster's executors can run its jobs.
    pub fn is_portable(&self) -> bool {
        let is_portable = |source: &SourceRole| {
            source.connector.is_portable() && !source.connector.is_loose() && source.keying.is_none()
        };
        self.model().is_some() || self.source().is_some_and(is_portable)
    }

    pub fn export(&self) -> Option<&ExportRole> {
        if let Role::Export(export) = &self.role { Some(export) } else { None }
    }

    pub fn span_sink(&self) -> Option<&dyn SpanSink> {
        if let Sink::Spans(sink) = &self.export()?.sink { Some(&**sink) } else { None }
    }

    /// How text becomes this table's values.
    pub fn spelling(&self) -> Spelling {
        self.source().map_or_else(|| Spelling::plain(self.calendar().zone.clone()), |source| source.spelling.clone())
    }

    pub fn bad_rows_name(&self) -> String {
        format!("{}{BAD_ROWS}", self.name)
    }

    /// The table's folder in the warehouse.
    pub fn folder(&self) -> String {
        match &self.role {
            Role::Export(_) => format!("_exports/{}", self.name),
            Role::Source(source) if !source.stores => format!("_lakes/{}", self.name),
            _ => self.name.clone(),
        }
    }
}

impl SourceRole {
    pub fn excludes(&self, column: &str) -> bool {
        self.exclude.iter().any(|excluded| same_name(excluded, column))
    }
}
