//! `verify`: compares stored rows with what the project means.
//!
//! Every table's files are compared with their receipts, and held against its checks. A model's plain
//! SQL is evaluated over all of its stored inputs, and the result is split by span, so neither a
//! receipt nor `reads` nor the proof is taken on trust. If every table passes, then by induction every
//! model equals its SQL over the sources.

mod compare;
mod computed;
mod model;

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

use super::checks::Checker;
use super::{Failure, Ledger, Options, by_name};
use crate::error::{Error, Result, guarded};
use crate::plan::{Graph, Request, State};
use crate::project::{Project, Table};
use crate::table::{Batches, Digest, Part, Receipt};
use crate::time::{Span, Zone};
use crate::values::{Column, schema_of};

#[derive(Debug, Serialize)]
pub struct Verdict {
    #[serde(serialize_with = "by_name")]
    pub tables: Vec<(String, TableVerdict)>,
}

#[derive(Debug, Default, Serialize)]
pub struct TableVerdict {
    /// How many spans hold the right rows.
    pub verified: usize,
    pub failed: Vec<Failure>,
    /// Spans whose files are whole, and whose rows may rightly differ from what the model gives now.
    pub unjudged: Vec<Unjudged>,
}

#[derive(Debug, Serialize)]
pub struct Unjudged {
    /// `all` for the table as a whole.
    pub span: String,
    pub reason: String,
}

/// What is found of a span that does not fail.
enum Finding {
    Right,
    Unjudged(String),
}

impl Verdict {
    pub fn succeeded(&self) -> bool {
        self.tables.iter().all(|(_, table)| table.failed.is_empty())
    }
}

impl Project {
    /// Checks the tables that `request` selects and those that they read. Changes nothing.
    pub fn verify(&self, request: &Request, options: &Options) -> Result<Verdict> {
        self.in_pool(options, || {
            let mut graph = Graph::open(self, request, options)?;
            graph.assess(&Ledger::new(self))?;
            let tables = (0..self.tables.len()).filter(|index| {
                graph.nodes[*index].involved
                    && self.tables[*index].export().is_none()
                    && self.tables[*index].lake(&[]).is_none()
            });
            Ok(Verdict { tables: tables.map(|index| (self.tables[index].name.clone(), graph.verify(index))).collect() })
        })
    }
}

impl Graph<'_> {
    fn verify(&self, index: usize) -> TableVerdict {
        let node = &self.nodes[index];
        let is_selected = |at: &usize| {
            let slot = &node.slots[*at];
            let expected = node.model.is_some() && slot.wanted && !matches!(slot.state, State::Waiting);
            expected || (slot.base.is_some() && (slot.wanted || self.request.range.is_unbounded()))
        };
        let selected: Vec<usize> = (0..node.slots.len()).filter(is_selected).collect();
        let project = self.project;
        let table = node.table;
        let stored = Stored { project, table, columns: node.stored.columns() };
        let checker = Checker::without_clock();
        let share = self.options.share();
        let receipts: Vec<_> = selected.iter().map(|at| node.slots[*at].base.clone()).collect();
        let inspect = |receipt: Option<Arc<Receipt>>| {
            guarded(|| {
                let receipt = receipt.ok_or_else(not_built)?;
                stored.compare_with_receipt(&receipt)?;
                checker.check_as(stored.columns, project, table, Part::stored(receipt), share)
            })
        };
        let inspected: Vec<Result<()>> = receipts.into_par_iter().map(inspect).collect();
        let mut findings = Findings::new();
        let mut sound = Vec::new();
        for (at, outcome) in selected.into_iter().zip(inspected) {
            sound.extend(outcome.is_ok().then_some(at));
            findings.insert(node.slots[at].span, outcome.map(|()| Finding::Right));
        }
        let of_model = match (&node.model, &node.error) {
            (Some(model), _) => {
                self.judge_model(index, model, &sound, &mut findings).map_err(|error| error.about(&table.name))
            }
            (None, Some(error)) if table.model().is_some() => {
                findings.retain(|_, finding| finding.is_err());
                Err(error.clone())
            }
            _ => Ok(Finding::Right),
        };
        let of_log = node.stored.verify_log(&*project.store).map_err(|error| error.about(&table.name));
        let mut verdict = TableVerdict::default();
        let mut record = |span: String, finding: Result<Finding>| match finding {
            Ok(Finding::Right) => {}
            Ok(Finding::Unjudged(reason)) => verdict.unjudged.push(Unjudged { span, reason }),
            Err(error) => verdict.failed.push(Failure { span, error: project.hide_secrets(error) }),
        };
        let verified = findings.values().filter(|finding| matches!(finding, Ok(Finding::Right))).count();
        for (span, finding) in findings {
            record(table.key(span), finding.map_err(|error| error.about(table.subject(span))));
        }
        record("all".into(), of_model);
        record("all".into(), of_log.map(|()| Finding::Right));
        TableVerdict { verified, ..verdict }
    }
}

type Findings = BTreeMap<Span, Result<Finding>>;

fn not_built() -> Error {
    Error::data("it is not built").hint("run it")
}

fn rebuild_hint(table: &Table, span: Span) -> String {
    format!("spanwise rebuild {} {}", table.name, table.key(span))
}

/// Reads the partitions of one table.
#[derive(Clone, Copy)]
struct Stored<'a> {
    project: &'a Project,
    table: &'a Table,
    columns: &'a [Column],
}

impl Stored<'_> {
    fn rows(self, receipt: &Arc<Receipt>) -> Batches {
        let feed = self.project.feed(self.table, vec![Part::stored(receipt.clone())]);
        feed.read_all(schema_of(self.columns, &Zone::utc()))
    }

    fn compare_with_receipt(self, receipt: &Arc<Receipt>) -> Result<()> {
        let mut digest = Digest::default();
        self.rows(receipt).try_for_each(|batch| batch.map(|batch| digest.add_batch(self.columns, &batch)))?;
        if digest != receipt.digest {
            let error = Error::data("its files do not hold the rows that its receipt records");
            return Err(error.hint(rebuild_hint(self.table, receipt.span)));
        }
        Ok(())
    }
}
