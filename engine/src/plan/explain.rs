//! `plan`: what a run would do, and why.

use std::mem::discriminant;

use serde::Serialize;

use super::{Graph, Reason, Request, SlotId, State};
use crate::connector::Piece;
use crate::error::Result;
use crate::project::Project;
use crate::run::{Checker, Ledger, Options, by_name};

#[derive(Debug, Serialize)]
pub struct Plan {
    /// Each after the tables that it reads.
    #[serde(serialize_with = "by_name")]
    pub tables: Vec<(String, TablePlan)>,
}

#[derive(Debug, Serialize)]
pub struct TablePlan {
    /// How many of the selected spans are up to date.
    pub fresh: usize,
    pub steps: Vec<Step>,
}

/// Consecutive spans with the same action and the same kind of reason.
#[derive(Debug, Serialize)]
pub struct Step {
    pub action: Action,
    pub spans: Vec<String>,
    /// The reason for the first span, down to its root cause.
    pub reason: String,
    /// What the jobs would read, as far as that is known.
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Build,
    /// Build, if an input that is recomputed comes out with other rows.
    Check,
    /// Read files whose spans are not known until then.
    Split,
    /// Ask a database what changed.
    Sync,
    /// Leave as they are spans that another release built, and that cannot be computed again.
    Keep,
    /// Hold stored rows against checks that are new.
    Validate,
    Remove,
    Wait,
    Block,
    Fail,
}

impl Project {
    /// Changes nothing. To learn the columns of a source that has no rows yet, it reads a sample.
    pub fn plan(&self, request: &Request, options: &Options) -> Result<Plan> {
        self.in_pool(options, || {
            let mut graph = Graph::open(self, request, options)?;
            graph.assess_with_samples(&Ledger::new(self))?;
            let involved = graph.nodes.iter().enumerate().filter(|(_, node)| node.involved);
            Ok(Plan { tables: involved.map(|(index, node)| (node.table.name.clone(), graph.explain(index))).collect() })
        })
    }
}

impl Graph<'_> {
    fn explain(&self, index: usize) -> TablePlan {
        let node = &self.nodes[index];
        let mut plan = TablePlan { fresh: 0, steps: Vec::new() };
        if let Some(error) = &node.error {
            let reason = self.project.hide_secrets(error.clone()).to_string();
            plan.steps.push(Step { action: Action::Fail, spans: vec!["all".into()], reason, bytes: 0 });
            return plan;
        }
        if node.table.source().is_some_and(|source| source.connector.mirror().is_some()) {
            let reason = "only the database can tell what changed".into();
            plan.steps.push(Step { action: Action::Sync, spans: Vec::new(), reason, bytes: 0 });
        } else if let Some(loose) = node.loose.as_ref().filter(|loose| loose.has_work()) {
            let (files, bytes) =
                loose.pending().fold((0, 0), |(files, bytes), loaded| (files + 1, bytes + loaded.piece.bytes));
            let count = if files > 0 { format!(" ({files} in all)") } else { String::new() };
            plan.steps.push(Step {
                action: Action::Split,
                spans: Vec::new(),
                reason: self.why_split(index) + &count,
                bytes,
            });
        }
        let mut previous = None;
        for (at, slot) in node.slots.iter().enumerate() {
            let action = match &slot.state {
                State::Idle if slot.is_staged() => Action::Remove,
                _ if self.is_kept((index, at)) => Action::Keep,
                State::Idle | State::Fresh => {
                    plan.fresh += usize::from(slot.wanted);
                    previous = None;
                    continue;
                }
                State::Pending { reason: None, .. } => Action::Check,
                State::Pending { .. } => Action::Build,
                State::Waiting => Action::Wait,
                State::Blocked => Action::Block,
                State::Failed(_) => Action::Fail,
            };
            let kind =
                (action, self.root_cause((index, at)).map(|((table, _), reason)| (table, discriminant(&reason))));
            if previous.replace(kind) != Some(kind) || action == Action::Fail {
                plan.steps.push(Step { action, spans: Vec::new(), reason: self.why((index, at)), bytes: 0 });
            }
            if let Some(step) = plan.steps.last_mut() {
                step.spans.push(node.table.key(slot.span));
                step.bytes += if slot.is_pending() { self.bytes_read((index, at)) } else { 0 };
            }
        }
        plan.steps.extend(self.step_for_checks(index));
        plan
    }

    fn step_for_checks(&self, index: usize) -> Option<Step> {
        let node = &self.nodes[index];
        let planned = Checker::new(self.options.now).plan(self.project, node.table, &node.columns);
        if let Some(error) = planned.err().filter(|_| !node.columns.is_empty() && node.unbound.is_none()) {
            let reason = self.project.hide_secrets(error).to_string();
            return Some(Step { action: Action::Fail, spans: vec!["all".into()], reason, bytes: 0 });
        }
        let unbuilt = node
            .slots
            .iter()
            .filter(|slot| slot.wanted && !matches!(slot.state, State::Pending { reason: Some(_), .. }));
        let receipts: Vec<_> = unbuilt.filter_map(|slot| slot.receipt.as_ref()).collect();
        (node.has_new_checks() && !receipts.is_empty()).then(|| Step {
            action: Action::Validate,
            spans: receipts.iter().map(|receipt| node.table.key(receipt.span)).collect(),
            reason: "its rows have not been held against the `checks` as they are now".into(),
            bytes: receipts.iter().map(|receipt| receipt.bytes()).sum(),
        })
    }

    /// The slot that has a reason of its own, from which this one's follows.
    fn root_cause(&self, mut id: SlotId) -> Option<(SlotId, Reason)> {
        loop {
            match self.nodes[id.0].slots[id.1].state {
                State::Pending { reason: Some(reason), .. } => return Some((id, reason)),
                State::Pending { after, .. } => id = after?,
                _ => return None,
            }
        }
    }

    pub(crate) fn why(&self, id: SlotId) -> String {
        let node = &self.nodes[id.0];
        match (&node.slots[id.1].state, self.root_cause(id)) {
            _ if let Some(receipt) = node.slots[id.1].receipt.as_ref().filter(|_| self.is_kept(id)) => {
                let why = self.why_irreproducible(id.0, receipt).unwrap_or_default();
                format!("an earlier release built it, and it cannot be computed again: {why}")
            }
            (_, Some((root, reason))) if root == id => self.describe(root, reason),
            (_, Some((root, reason))) => {
                let upstream = &self.nodes[root.0];
                format!(
                    "depends on {}: {}",
                    upstream.table.subject(upstream.slots[root.1].span),
                    self.describe(root, reason)
                )
            }
            (State::Failed(error), _) => self.project.hide_secrets(error.clone()).to_string(),
            (State::Blocked, _) => "an input fails".into(),
            (State::Waiting, _) if node.unbound.is_some() => "its inputs' columns are not known yet".into(),
            (State::Waiting, _) => "its inputs do not cover it yet".into(),
            _ => "outside `start` and `through`".into(),
        }
    }

    fn describe(&self, (index, slot): SlotId, reason: Reason) -> String {
        let (table, slot) = (self.nodes[index].table, &self.nodes[index].slots[slot]);
        let piece = |at: usize| self.name_piece(index, &slot.pieces[at]);
        match reason {
            Reason::Missing if self.nodes[index].is_relaid() => "its calendar or time column changed".into(),
            Reason::Missing => "not built yet".into(),
            Reason::Forced => "a rebuild was asked for".into(),
            Reason::Definition => match table.model() {
                Some(role) => format!("the definition of {} changed ({})", table.name, role.sql.place()),
                None => format!("the definition of {} changed (spanwise.toml)", table.name),
            },
            Reason::Foreign => "another program changed its files".into(),
            Reason::NewPiece(at) => format!("{} is new", piece(at)),
            Reason::ChangedPiece(at) => format!("{} changed", piece(at)),
            Reason::MovedPiece(at) => format!("{} has been moved", piece(at)),
            Reason::Reading => {
                let stored = slot.receipt.as_ref().zip(table.source());
                let why = stored.and_then(|(receipt, source)| receipt.reading.difference(source));
                format!("{} {}", piece(0), why.unwrap_or_default())
            }
            Reason::Split => self.why_split(index),
            Reason::Vanished => "a file has vanished".into(),
            Reason::Open => "it was still open when it was fetched".into(),
            Reason::Lookback => "the source cannot tell whether it changed".into(),
            Reason::Input(at) => {
                format!("the rows that it reads of {} changed", self.nodes[table.inputs[at]].table.name)
            }
            Reason::Columns => "columns or their types changed".into(),
            Reason::Meaning if table.discovers_columns() => {
                "an earlier release built it, which did not record its program's variables and modules".into()
            }
            Reason::Meaning => {
                slot.receipt.as_ref().map(|receipt| receipt.shape.meaning).unwrap_or_default().difference()
            }
            Reason::Clock => {
                let then = slot.receipt.as_ref().and_then(|receipt| receipt.shape.clock).unwrap_or_default();
                format!("it uses the run's clock, and was built as of {}", table.calendar().zone.show(then))
            }
            Reason::Undelivered => "the destination does not hold what was sent".into(),
            Reason::Resplit => "its calendar or time column changed, so stored rows are split again".into(),
        }
    }

    fn why_split(&self, index: usize) -> String {
        let cause = self.nodes[index].loose.as_ref().and_then(|loose| loose.cause.as_ref());
        cause.map_or_else(
            || "a rebuild was asked for".into(),
            |(piece, why)| format!("{} {why}", self.name_piece(index, piece)),
        )
    }

    fn name_piece(&self, index: usize, piece: &Piece) -> String {
        let name = self.nodes[index].table.source().map(|source| source.connector.describe(piece));
        self.project.secrets.hide_in(&name.unwrap_or_default())
    }

    fn bytes_read(&self, (index, slot): SlotId) -> u64 {
        let listed = |slot: &super::Slot| slot.pieces.iter().map(|piece| piece.bytes).sum::<u64>();
        let (table, slot) = (self.nodes[index].table, &self.nodes[index].slots[slot]);
        let inputs = table
            .inputs
            .iter()
            .zip(&slot.reads)
            .flat_map(|(input, read)| &self.nodes[*input].slots[read.slots.clone()]);
        listed(slot)
            + inputs
                .map(|slot| slot.receipt.as_ref().map_or_else(|| listed(slot), |receipt| receipt.bytes()))
                .sum::<u64>()
    }
}
