//! `status`: the state of every span.

use serde::Serialize;

use super::{Graph, Node, Reason, Request, State};
use crate::error::Result;
use crate::project::{Project, Role};
use crate::run::{Ledger, Options, by_name};
use crate::table::Failures;
use crate::time::Every;

#[derive(Debug, Serialize)]
pub struct Status {
    #[serde(serialize_with = "by_name")]
    pub tables: Vec<(String, TableStatus)>,
}

#[derive(Debug, Serialize)]
pub struct TableStatus {
    /// `source`, `model` or `export`.
    pub kind: &'static str,
    pub inputs: Vec<String>,
    pub every: Every,
    /// The Delta version, once there is one.
    pub version: Option<u64>,
    pub rows: u64,
    pub bytes: u64,
    /// Why the table as a whole cannot be brought up to date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub spans: Vec<SpanStatus>,
}

#[derive(Debug, Serialize)]
pub struct SpanStatus {
    pub span: String,
    pub state: SpanState,
    pub rows: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SpanState {
    Built,
    Stale,
    Missing,
    Waiting,
    Failed,
}

impl Project {
    /// Reads receipts and listings only.
    pub fn status(&self, request: &Request, options: &Options) -> Result<Status> {
        self.in_pool(options, || {
            let mut graph = Graph::open(self, request, options)?;
            graph.assess(&Ledger::new(self))?;
            let shown = |index: &usize| {
                request.tables.is_empty() || request.tables.iter().any(|name| self.find(name).ok() == Some(*index))
            };
            let tables = (0..self.tables.len())
                .filter(shown)
                .map(|index| Ok((self.tables[index].name.clone(), graph.status(index)?)));
            Ok(Status { tables: tables.collect::<Result<_>>()? })
        })
    }
}

impl Graph<'_> {
    fn status(&self, index: usize) -> Result<TableStatus> {
        let node = &self.nodes[index];
        let mut failures = Failures::read(&*self.project.store, &node.stored.folder)?.0;
        let live = node.error.clone().map(|error| self.project.hide_secrets(error).to_string());
        // What the last run failed at has been mended if nothing is left to do.
        let error = live.or(failures.remove(Failures::TABLE).filter(|_| node.has_work()));
        let shown = node.slots.iter().enumerate().filter(|(_, slot)| slot.wanted || self.request.range.is_unbounded());
        let spans = shown.map(|(at, slot)| {
            let span = node.table.key(slot.span);
            let why = || Some(self.why((index, at)));
            let (state, reason) = match (failures.remove(&span), &slot.state, &slot.receipt) {
                (_, State::Failed(_), _) => (SpanState::Failed, why()),
                (Some(error), ..) => (SpanState::Failed, Some(error)),
                (_, State::Idle | State::Fresh | State::Pending { reason: Some(Reason::Lookback), .. }, Some(_)) => {
                    (SpanState::Built, None)
                }
                (_, State::Waiting, None) => (SpanState::Waiting, why()),
                (_, _, None) if slot.base.is_none() => (SpanState::Missing, None),
                _ => (SpanState::Stale, why()),
            };
            SpanStatus { span, state, reason, rows: slot.base.as_ref().map_or(0, |receipt| receipt.digest.rows) }
        });
        let stored = || node.stored.receipts.values();
        Ok(TableStatus {
            spans: spans.collect(),
            kind: match node.table.role {
                Role::Source(_) => "source",
                Role::Model(_) => "model",
                Role::Export(_) => "export",
            },
            inputs: node.table.inputs.iter().map(|input| self.project.tables[*input].name.clone()).collect(),
            every: node.table.calendar().every,
            version: node.stored.version(),
            rows: node.rows(),
            bytes: stored().map(|receipt| receipt.bytes()).sum(),
            error,
        })
    }
}

impl Node<'_> {
    fn has_work(&self) -> bool {
        self.has_pieces_to_split()
            || self.is_relaid()
            || self.former_keying().is_some()
            || self.slots.iter().any(|slot| !matches!(slot.state, State::Idle | State::Fresh))
            || !self.receipts().all(|receipt| receipt.fits(&self.columns))
    }
}
