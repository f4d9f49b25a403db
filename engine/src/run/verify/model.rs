//! Compares a model's stored spans with its definition, and finds the cause where they differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::compare::{Rows, Tolerance};
use super::computed::Computed;
use super::{Finding, Findings, Stored, not_built, rebuild_hint};
use crate::error::{Error, ErrorKind, Result, guarded};
use crate::plan::{Graph, Reason, State};
use crate::run::job::Job;
use crate::run::scatter::Fragment;
use crate::sql::BoundModel;
use crate::table::{Feed, Receipt};
use crate::time::Span;

/// Jobs hold their lists of partitions, so only this many are made at a time.
const JOBS_AT_ONCE: usize = 256;

impl Graph<'_> {
    /// Judges the `sound` slots, whose files are whole. Returns what is found of the model as a whole.
    pub(super) fn judge_model(
        &self,
        index: usize,
        model: &Arc<BoundModel>,
        sound: &[usize],
        findings: &mut Findings,
    ) -> Result<Finding> {
        let node = &self.nodes[index];
        let Some(role) = node.table.model() else { return Ok(Finding::Right) };
        // Each span is judged by the reading of the clock that it was built with.
        let mut by_clock: BTreeMap<Option<i64>, Vec<usize>> = BTreeMap::new();
        for at in sound {
            let then = node.slots[*at].base.as_ref().and_then(|receipt| receipt.shape.clock);
            by_clock.entry(model.shape.clock.map(|now| then.unwrap_or(now))).or_default().push(*at);
        }
        // A model has a meaning apart from its spans unless its definition speaks of them.
        let is_plain = !role.sql.has_templates() && role.program.is_none() && !node.table.inputs.contains(&index);
        let time =
            node.table.layout.time_index(&node.columns).filter(|_| is_plain && !node.table.calendar().is_whole());
        let mut of_table = Ok(Finding::Right);
        for (age, (clock, slots)) in by_clock.into_iter().rev().enumerate() {
            let model = match clock.filter(|_| clock != model.shape.clock) {
                Some(then) => Arc::new(guarded(|| model.at(node.table, role, then))?),
                None => model.clone(),
            };
            // Where the proof holds, one evaluation is check enough of it, however many readings there are.
            let time = time.filter(|_| age == 0 || model.trusted_input().is_some());
            let history = time.map(|time| self.compute_history(index, &model, time)).transpose();
            let history = history.unwrap_or_else(|error| {
                of_table = cannot_evaluate(self.project.hide_secrets(error));
                None
            });
            if let Some(history) = history.as_ref().filter(|_| age == 0 && self.request.range.is_unbounded()) {
                findings.extend(self.spans_left_out(index, history).map(|span| (span, Err(not_built()))));
            }
            for slots in slots.chunks(JOBS_AT_ONCE) {
                let trials: Vec<_> = slots.iter().filter_map(|at| self.trial(index, *at, &model)).collect();
                let judge =
                    |(trial, job): (Trial, Job)| (trial.receipt.span, guarded(|| trial.judge(job, history.as_ref())));
                findings.extend(trials.into_par_iter().map(judge).collect::<Vec<_>>());
            }
        }
        of_table
    }

    fn compute_history(&self, index: usize, model: &Arc<BoundModel>, time: usize) -> Result<Computed> {
        let mut job = Job::new(self, (index, 0), 0, None);
        job.terms.span = Span::ALL;
        job.model = Some(model.clone());
        job.feeds = self.whole_feeds(index);
        job.share = self.options.share_among(1);
        guarded(|| Computed::of_history(job, time))
    }

    /// The closed spans within `start` and `through` that the SQL has rows in, and the model does not have.
    fn spans_left_out<'s>(&'s self, index: usize, history: &'s Computed) -> impl Iterator<Item = Span> + 's {
        let node = &self.nodes[index];
        let table = node.table;
        let end = table.end.unwrap_or(i64::MAX).min(self.options.now);
        let due = Span::new(table.start.unwrap_or(i64::MIN), end);
        history.digests.keys().copied().filter(move |span| due.covers(*span) && node.meeting(*span).is_empty())
    }

    fn trial(&self, index: usize, at: usize, model: &Arc<BoundModel>) -> Option<(Trial<'_>, Job<'_>)> {
        let node = &self.nodes[index];
        let receipt = node.slots[at].base.clone()?;
        let job = Job { model: Some(model.clone()), ..Job::new(self, (index, at), 0, None) };
        let is_stale = match node.slots[at].state {
            State::Pending { reason: Some(reason), .. } => reason != Reason::Clock,
            _ => false,
        };
        let excuse = match is_stale {
            true => Excuse::Stale(self.why((index, at))),
            false => self.why_irreproducible(index, &receipt).map_or(Excuse::None, Excuse::Irreproducible),
        };
        // A window's running sum carries the rounding of all the rows before.
        let terms = match model.has_windows() {
            true => node.table.inputs.iter().map(|input| self.nodes[*input].rows()).sum(),
            false => job.feeds.iter().map(Feed::rows).sum(),
        };
        let stored = Stored { project: self.project, table: node.table, columns: node.stored.columns() };
        Some((Trial { stored, receipt, model: model.clone(), excuse, terms }, job))
    }
}

/// The rows that fail may lie outside the model's `start` and `through`. If they do not, their span fails too.
fn cannot_evaluate(error: Error) -> Result<Finding> {
    if error.is_internal() || error.kind() == ErrorKind::Stopped {
        return Err(error);
    } else if error.is_damage() {
        // The input's own verdict names the file.
        return Ok(Finding::Right);
    }
    let cause = error.message();
    Ok(Finding::Unjudged(format!("each span was only computed by itself, because the whole history fails: {cause}")))
}

/// Why a span's rows may differ from its definition's.
enum Excuse {
    None,
    Stale(String),
    Irreproducible(String),
}

/// One span to be judged.
struct Trial<'a> {
    stored: Stored<'a>,
    receipt: Arc<Receipt>,
    model: Arc<BoundModel>,
    excuse: Excuse,
    terms: u64,
}

impl Trial<'_> {
    fn judge(&self, job: Job, history: Option<&Computed>) -> Result<Finding> {
        let budget = job.share.query_bytes() as u64;
        let (alone, job) = match history {
            Some(_) => (Computed::default(), Some(job)),
            None => match (Computed::of_span(job), &self.excuse) {
                (Err(_), Excuse::Irreproducible(why)) => return Ok(Finding::Unjudged(why.clone())),
                (computed, _) => (computed?, None),
            },
        };
        let expected = history.unwrap_or(&alone);
        if self.matches(expected, budget)? {
            return Ok(Finding::Right);
        }
        let span = self.receipt.span;
        let meaning = if history.is_some() { "its SQL over the whole history" } else { "a build from nothing" };
        let differs = Error::data(format!(
            "its rows ({}) differ from those of {meaning} ({})",
            self.receipt.digest.rows,
            expected.digest(span).rows
        ));
        match &self.excuse {
            Excuse::Irreproducible(why) => return Ok(Finding::Unjudged(why.clone())),
            Excuse::Stale(why) => return Err(differs.hint(format!("run it: {why}"))),
            Excuse::None => {}
        }
        // If the span's own job gives the stored rows again, then rebuilding it would change nothing.
        if !job.map_or(Ok(false), |job| self.matches(&Computed::of_span(job)?, budget))? {
            return Err(differs.hint(rebuild_hint(self.stored.table, span)));
        }
        match self.model.trusted_input() {
            Some(input) => Err(differs.hint(format!(
                "a span needs more of {input} than `reads` says, unless ties are left unordered; \
                 reads = {{ {input} = \"all\" }} is always right"
            ))),
            None if self.model.may_depend_on_order() => Ok(Finding::Unjudged(
                "its rows depend on the order in which its input is read, as among ties or in a rounded sum".into(),
            )),
            None => Err(differs.hint("this is a bug in Spanwise; please report it, and set reads = \"all\" meanwhile")),
        }
    }

    /// If the rows take more than `budget` bytes, they are compared a share at a time.
    fn matches(&self, expected: &Computed, budget: u64) -> Result<bool> {
        let Receipt { span, digest, .. } = *self.receipt;
        let fragments = expected.rows.get(&span).filter(|_| expected.digest(span).rows == digest.rows);
        let Some(fragments) = fragments.filter(|_| expected.digest(span) != digest) else {
            return Ok(expected.digest(span) == digest);
        };
        let tolerance = Tolerance { terms: self.terms, columns: &expected.columns, magnitudes: &expected.magnitudes };
        let shares = u128::from(1 + 2 * digest.rows * Rows::bytes_each(&expected.columns) / budget);
        for share in 0..shares {
            let wanted = |hash: u128| hash % shares == share;
            let stored = Rows::read(self.stored.columns, self.stored.rows(&self.receipt), &tolerance, wanted)?;
            let computed = Rows::read(&expected.columns, fragments.iter().map(Fragment::read), &tolerance, wanted)?;
            if !stored.is_close(&computed) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
