//! What a run did.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::error::{Error, ErrorKind, Result};
use crate::plan::{Graph, Node, State};
use crate::project::Project;
use crate::table::{Digest, Failures, Kept, Receipt, unique_id};
use crate::time::Span;

#[derive(Debug, Serialize)]
pub struct Report {
    /// Each after the tables that it reads. Exports are listed with the tables.
    #[serde(serialize_with = "by_name")]
    pub tables: Vec<(String, TableReport)>,
    /// Whether it was asked to stop before its end. Spans that it did not get to are not listed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
}

/// Spans by their keys. Those that were left alone are not listed.
#[derive(Debug, Default, Serialize)]
pub struct TableReport {
    /// Recomputed and swapped.
    pub built: Vec<String>,
    /// Recomputed to the same rows.
    pub unchanged: Vec<String>,
    /// Not built, because something that they need failed.
    pub blocked: Vec<String>,
    /// Not built, because their inputs do not cover them yet.
    pub waiting: Vec<String>,
    pub failed: Vec<Failure>,
    /// Taken out, because they lie outside a model's time or before a source's first row.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// Built by an earlier release, and left as they are because they cannot be computed again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
    /// The rows in the built spans.
    pub rows: u64,
    /// The rows that were read and left out: those outside `start` and `through`, or dropped by `outside`.
    #[serde(skip_serializing_if = "is_zero")]
    pub outside: u64,
    /// The Delta version after the run, once there is one.
    pub version: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    /// `all` for a failure of the table as a whole.
    pub span: String,
    pub error: Error,
}

impl Report {
    pub fn succeeded(&self) -> bool {
        !self.stopped && self.tables.iter().all(|(_, table)| table.failed.is_empty())
    }

    pub fn table(&self, name: &str) -> Option<&TableReport> {
        self.tables.iter().find(|(known, _)| known == name).map(|(_, table)| table)
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

pub(crate) fn by_name<T: Serialize, S: Serializer>(tables: &[(String, T)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(tables.iter().map(|(name, table)| (name, table)))
}

/// What the passes of one run have done so far, table by table.
pub(crate) struct Ledger {
    pub run: u64,
    /// When it began, by the real clock.
    began: i64,
    committed: Vec<BTreeMap<Span, Committed>>,
    /// Failures, which a later pass does not try again. `None` stands for the table as a whole.
    failed: Vec<BTreeMap<Option<Span>, Error>>,
    /// How many rows the last reading of each span or file left out.
    outside: Vec<BTreeMap<String, u64>>,
    /// Spans of exports that must be sent again, whatever their receipts say.
    doubted: BTreeSet<(usize, Span)>,
    /// Tables whose pieces have been split. One that keeps growing must not keep the run going.
    split: BTreeSet<usize>,
    /// How long the last round of a split took to write its spans.
    pub(super) last_writing: Duration,
}

struct Committed {
    before: Option<Digest>,
    after: Option<Digest>,
    /// Whether a job ran for it, rather than its stored rows being rewritten.
    built: bool,
    /// Whether this release took over its rows without computing them.
    kept: bool,
}

impl Ledger {
    pub fn new(project: &Project) -> Self {
        let tables = || project.tables.iter();
        Self {
            run: unique_id(),
            began: chrono::Utc::now().timestamp_micros(),
            committed: tables().map(|_| BTreeMap::new()).collect(),
            failed: tables().map(|_| BTreeMap::new()).collect(),
            outside: tables().map(|_| BTreeMap::new()).collect(),
            doubted: BTreeSet::new(),
            split: BTreeSet::new(),
            last_writing: Duration::ZERO,
        }
    }

    pub fn was_running_at(&self, instant: i64) -> bool {
        instant > self.began && instant <= chrono::Utc::now().timestamp_micros()
    }

    pub fn has_built(&self, table: usize, span: Span) -> bool {
        self.committed[table].get(&span).is_some_and(|committed| committed.built)
    }

    pub fn failure(&self, table: usize, span: Span) -> Option<&Error> {
        self.failed[table].get(&Some(span))
    }

    pub fn table_failure(&self, table: usize) -> Option<&Error> {
        self.failed[table].get(&None)
    }

    pub fn has_split(&self, table: usize) -> bool {
        self.split.contains(&table)
    }

    pub(super) fn finish_split(&mut self, table: usize) {
        self.split.insert(table);
    }

    pub fn doubts(&self, table: usize, span: Span) -> bool {
        self.doubted.contains(&(table, span))
    }

    /// Says that a span that has been committed was fetched, and not merely rewritten.
    pub(super) fn mark_built(&mut self, table: usize, span: Span) {
        self.committed[table].entry(span).and_modify(|committed| committed.built = true);
    }

    pub(super) fn doubt(&mut self, table: usize, span: Span) {
        self.doubted.insert((table, span));
    }

    pub(super) fn fail_table(&mut self, table: usize, error: Error) {
        self.failed[table].insert(None, error);
    }

    /// Forgets the failures of a model whose inputs have turned out to be others.
    pub(super) fn pardon(&mut self, table: usize) {
        self.failed[table].retain(|span, _| span.is_none());
    }

    /// Forgets the failures of inputs that changed while they were read. Returns whether there were any.
    pub(super) fn pardon_changed_inputs(&mut self) -> bool {
        let mut any = false;
        for (table, failures) in self.failed.iter_mut().enumerate() {
            for (span, _) in failures.extract_if(.., |_, error| error.is_changed_input()) {
                any = true;
                if span.is_none() {
                    self.split.remove(&table);
                }
            }
        }
        any
    }

    /// `input` names the span or the file that was read.
    pub(super) fn leave_out(&mut self, table: usize, input: impl FnOnce() -> String, rows: u64) {
        if rows > 0 || !self.outside[table].is_empty() {
            self.outside[table].insert(input(), rows);
        }
    }

    pub(super) fn fail(&mut self, table: usize, span: Span, error: Error) {
        self.failed[table].insert(Some(span), error);
    }

    pub(super) fn commit(
        &mut self,
        table: usize,
        span: Span,
        before: Option<&Receipt>,
        after: Option<&Receipt>,
        built: bool,
    ) {
        self.doubted.remove(&(table, span));
        let digest = |receipt: Option<&Receipt>| receipt.map(|receipt| receipt.digest);
        let first = Committed { before: digest(before), after: None, built, kept: false };
        let entry = self.committed[table].entry(span).or_insert(first);
        entry.after = digest(after);
        entry.built |= built;
        entry.kept = after.is_some_and(|after| after.kept == Some(Kept::Upgraded))
            && (entry.kept || before.zip(after).is_some_and(|(old, new)| old.shape.meaning != new.shape.meaning));
    }

    /// The report of the last pass. It also leaves the failures where `status` finds them.
    pub(super) fn report(&self, graph: &Graph) -> Report {
        let involved = graph.nodes.iter().enumerate().filter(|(_, node)| node.involved);
        let stopped = graph.options.stop.is_requested();
        let tables = involved.map(|(index, node)| {
            let mut report = self.table_report(index, node, graph.project);
            if stopped {
                report.failed.retain(|failure| failure.error.kind() != ErrorKind::Stopped);
                report.blocked.clear();
            } else {
                // The run's outcome stands whether or not this note of it can be kept.
                let _ = record_failures(graph.project, node, &report, self.table_failure(index));
            }
            (node.table.name.clone(), report)
        });
        Report { tables: tables.collect(), stopped }
    }

    fn table_report(&self, index: usize, node: &Node, project: &Project) -> TableReport {
        let mut report = TableReport {
            version: node.stored.version(),
            outside: self.outside[index].values().sum(),
            ..TableReport::default()
        };
        for (span, Committed { before, after, kept, .. }) in &self.committed[index] {
            let list = match after {
                None if before.is_none() => continue,
                None => &mut report.removed,
                Some(_) if *kept => &mut report.kept,
                Some(_) if before == after => &mut report.unchanged,
                Some(digest) => {
                    report.rows += digest.rows;
                    &mut report.built
                }
            };
            list.push(node.table.key(*span));
        }
        let failure = |span, error: &Error| Failure { span, error: project.hide_secrets(error.clone()) };
        report.failed.extend(node.error.as_ref().map(|error| failure("all".into(), error)));
        for slot in &node.slots {
            match &slot.state {
                State::Failed(error) => report.failed.push(failure(node.table.key(slot.span), error)),
                State::Waiting => report.waiting.push(node.table.key(slot.span)),
                State::Blocked | State::Pending { .. } if node.error.is_none() => {
                    report.blocked.push(node.table.key(slot.span))
                }
                _ => {}
            }
        }
        report
    }
}

/// `of_table` is what the run met. The faults that planning finds, `status` finds too.
pub(super) fn record_failures(
    project: &Project,
    node: &Node,
    report: &TableReport,
    of_table: Option<&Error>,
) -> Result<()> {
    let before = Failures::read(&*project.store, &node.stored.folder)?;
    let mut after = before.clone();
    for slot in node.slots.iter().filter(|slot| slot.wanted && !before.0.is_empty()) {
        after.0.remove(&node.table.key(slot.span));
    }
    after.0.remove(Failures::TABLE);
    after.0.extend(of_table.map(|error| (Failures::TABLE.into(), project.hide_secrets(error.clone()).to_string())));
    let of_spans = report.failed.iter().skip(usize::from(node.error.is_some()));
    after.0.extend(of_spans.map(|failure| (failure.span.clone(), failure.error.to_string())));
    if after == before { Ok(()) } else { after.write(&*project.store, &node.stored.folder) }
}
