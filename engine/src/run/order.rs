//! Jobs as they travel to a cluster, and their results as they come back.
//!
//! A *chain* is a job and those that wait for nothing else. One executor runs it all, so that they find
//! their input in memory. It only saves the later ones time: the submitter still decides each, and takes
//! its result only if it was built from the rows that the submitter would have given it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::checks::Checker;
use super::job::{Job, Staged, Terms, unstage};
use crate::budget::Share;
use crate::cluster::{Mandate, decode};
use crate::error::{Details, Error, ErrorKind, Result};
use crate::plan::{Graph, SlotId, State};
use crate::project::{Project, Table};
use crate::sql::{BoundModel, InputTable};
use crate::table::{Digest, Feed, InputRead, Part, Receipt, Shape};
use crate::time::Span;
use crate::values::Column;

/// A receipt with what is not stored in it.
#[derive(Serialize, Deserialize)]
struct Carried(Receipt, Arc<Shape>, Vec<Option<String>>);

impl Carried {
    fn new(receipt: &Receipt) -> Self {
        Self(receipt.clone(), receipt.shape.clone(), receipt.files.iter().map(|file| file.stats.clone()).collect())
    }

    fn unpack(self) -> Arc<Receipt> {
        let Self(mut receipt, shape, stats) = self;
        receipt.files.iter_mut().zip(stats).for_each(|(file, stats)| file.stats = stats);
        Arc::new(Receipt { shape, ..receipt })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    table: String,
    definition: u64,
    terms: Terms,
    previous: Option<Carried>,
    /// For each input: its columns and the guess at its rows, with which the model was planned.
    planned: Vec<(Vec<Column>, u64)>,
    feeds: Vec<(Span, Vec<Arc<Receipt>>)>,
    /// Inputs, each with the place in the chain of a job that builds some of it.
    awaits: Vec<(usize, usize)>,
    /// Whether it must run even if those come out as they were.
    is_needed: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    pub inputs: Vec<InputRead>,
    /// Whether its files are the stored ones.
    keeps_files: bool,
    result: Result<(Carried, Vec<Details>, Vec<String>, u64), Details>,
}

impl Outcome {
    pub fn discard(self, project: &Project, table: &Table) {
        if let (Ok((receipt, ..)), false) = (self.result, self.keeps_files) {
            unstage(project, table, &receipt.0, None);
        }
    }

    pub fn unpack(self) -> Result<Staged> {
        let (receipt, widened, warnings, outside) = self.result?;
        Ok(Staged {
            receipt: receipt.unpack(),
            kept: None,
            widened: widened.into_iter().map(Error::from).collect(),
            warnings,
            outside,
        })
    }
}

impl Order {
    pub fn new(graph: &Graph, id: SlotId, run: u64, chain: &[SlotId]) -> Self {
        let (job, slot) = (Job::new(graph, id, run, None), &graph.nodes[id.0].slots[id.1]);
        let awaited = job.table.inputs.iter().zip(&slot.reads).enumerate().flat_map(|(input, (node, read))| {
            let is_read = move |(_, id): &(usize, &SlotId)| id.0 == *node && read.slots.contains(&id.1);
            chain.iter().enumerate().filter(is_read).map(move |(place, _)| (input, place))
        });
        let planned = job.model.iter().flat_map(|model| model.inputs());
        Self {
            table: job.table.name.clone(),
            definition: job.table.fingerprint,
            previous: job.previous.as_deref().map(Carried::new),
            planned: planned.map(|input| (input.columns.clone(), input.rows)).collect(),
            feeds: job
                .feeds
                .into_iter()
                .map(|feed| (feed.range, feed.parts.into_iter().map(|part| part.receipt).collect()))
                .collect(),
            awaits: awaited.collect(),
            is_needed: !matches!(slot.state, State::Pending { reason: None, .. }),
            terms: job.terms,
        }
    }
}

/// A project on an executor, with what has been planned for it.
pub(crate) struct Workbench {
    pub project: Project,
    /// For each table.
    planned: Vec<Planned>,
}

type Planned = (Mutex<Option<Arc<BoundModel>>>, OnceLock<Checker>);

impl Workbench {
    pub fn new(project: Project) -> Self {
        Self { planned: project.tables.iter().map(|_| Default::default()).collect(), project }
    }

    /// Gives `None` for a job that had nothing to do, and ends early where the submitter must decide again.
    pub fn run_chain(&self, mandate: u64, orders: &str, share: Share) -> Result<impl Serialize + use<>> {
        let outcomes = self.find_beacon(mandate).and_then(|()| self.run_orders(decode(orders.as_bytes())?, share));
        outcomes.map_err(|error| self.project.hide_secrets(error.about("on an executor")))
    }

    fn find_beacon(&self, mandate: u64) -> Result<()> {
        let store = &self.project.store;
        let missing = || Error::new(ErrorKind::Io, format!("{} is not the submitter's warehouse", store.describe("")));
        let found = store.get(&Mandate::beacon(mandate), None).and_then(|beacon| beacon.map(drop).ok_or_else(missing));
        found.map_err(|error| {
            error.hint("keep the warehouse on an object store, and give every executor its credentials")
        })
    }

    fn run_orders(&self, orders: Vec<Order>, share: Share) -> Result<Vec<Option<Outcome>>> {
        let (mut outcomes, mut built, mut files) = (Vec::new(), Vec::<Option<Part>>::new(), Vec::new());
        let (count, mut room) = (orders.len(), share.buffer_bytes());
        for order in orders {
            let (index, is_needed) = (self.project.find(&order.table)?, order.is_needed || outcomes.is_empty());
            let mut job = self.job(index, order, &built, share)?;
            let (table, inputs, columns) = (job.table, job.terms.inputs.clone(), job.terms.columns.clone());
            if !is_needed && job.previous.as_ref().is_some_and(|previous| previous.inputs == inputs) {
                outcomes.push(None);
                built.push(None);
                continue;
            }
            job.room = if outcomes.len() + 1 < count { room } else { 0 };
            let checker = self.planned[index].1.get_or_init(|| Checker::new(job.terms.now));
            let previous = job.previous.clone();
            let result = job.run(checker);
            let keeps_files =
                previous.zip(result.as_ref().ok()).is_some_and(|(old, new)| old.files == new.receipt.files);
            let goes_on = result.as_ref().is_ok_and(|staged| staged.receipt.shape.columns == columns);
            if let Ok(Staged { receipt, kept, .. }) = &result {
                room = room.saturating_sub(
                    kept.iter().flat_map(|kept| kept.iter()).map(|batch| batch.get_array_memory_size()).sum(),
                );
                files.extend(receipt.files.iter().map(|file| format!("{}/{}", table.folder(), file.path)));
                built.push(Some(Part { receipt: receipt.clone(), kept: kept.clone(), shared: None }));
            }
            let hidden = |error| Details::from(self.project.hide_secrets(error));
            let pack = |staged: Staged| {
                (
                    Carried::new(&staged.receipt),
                    staged.widened.into_iter().map(hidden).collect(),
                    staged.warnings.iter().map(|warning| self.project.secrets.hide_in(warning)).collect(),
                    staged.outside,
                )
            };
            outcomes.push(Some(Outcome { inputs, keeps_files, result: result.map(pack).map_err(hidden) }));
            if !goes_on {
                break;
            }
        }
        self.project.store.sync(&files).map(|()| outcomes)
    }

    fn job(&self, index: usize, order: Order, built: &[Option<Part>], share: Share) -> Result<Job<'_>> {
        let (project, table, mut terms) = (&self.project, &self.project.tables[index], order.terms);
        if table.fingerprint != order.definition {
            return Err(Error::project(format!("{} has another definition than the submitter's", table.name))
                .hint("give every executor the same scripts, at the same path, and the same variables"));
        }
        let model = self.model(index, &order.planned, terms.now)?;
        let mut feeds = Vec::new();
        for ((input, (range, receipts)), (columns, _)) in table.inputs.iter().zip(order.feeds).zip(&order.planned) {
            let (input, parts) = (&project.tables[*input], receipts.into_iter().map(Part::stored).collect());
            feeds.push(Feed { range, lake: input.lake(columns), ..project.feed(input, parts) });
        }
        for (input, new) in order.awaits.iter().filter_map(|(input, place)| Some((*input, built[*place].clone()?))) {
            let parts = &mut feeds[input].parts;
            parts.retain(|part| part.receipt.span != new.receipt.span);
            parts.insert(parts.partition_point(|part| part.receipt.span < new.receipt.span), new);
            terms.inputs[input].digest = Digest::default();
            parts.iter().for_each(|part| terms.inputs[input].digest += part.receipt.digest);
            parts.retain(|part| part.receipt.digest.rows > 0);
        }
        Ok(Job {
            project,
            table,
            terms,
            previous: order.previous.map(Carried::unpack),
            fetched: None.into(),
            model,
            feeds,
            room: 0,
            share,
        })
    }

    fn model(&self, index: usize, planned: &[(Vec<Column>, u64)], now: i64) -> Result<Option<Arc<BoundModel>>> {
        let table = &self.project.tables[index];
        let (Some(role), mut known) = (table.model(), self.planned[index].0.lock()) else { return Ok(None) };
        // The inputs' columns and the clock are fixed for as long as one mandate holds.
        if known.is_none() {
            let input = |(at, (columns, rows)): (usize, &(Vec<Column>, u64))| {
                let input = &self.project.tables[table.inputs[at]];
                InputTable::new(at, &input.name, columns.clone(), &input.layout, &table.calendar().zone, *rows)
            };
            *known = Some(BoundModel::new(table, role, planned.iter().enumerate().map(input).collect(), now)?.into());
        }
        Ok(known.clone())
    }
}
