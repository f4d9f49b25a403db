//! Works out what a run must do, without doing any of it.
//!
//! A [`Graph`] has a node for each table and a slot for each of its spans. `assess` binds the models,
//! selects the slots that a request wants, and asks `decide` about each. A slot whose inputs are
//! about to be built stays pending, and is asked about again once they have settled.

mod amend;
mod bind;
mod decide;
mod edits;
mod explain;
mod kept;
mod loose;
mod moves;
mod open;
mod request;
mod seal;
mod select;
mod state;
mod status;
mod trace;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
pub(crate) use decide::Reason;
pub use explain::{Action, Plan, Step, TablePlan};
use loose::Loose;
pub use request::{Request, TimeRange};
pub use status::{SpanState, SpanStatus, Status, TableStatus};

use crate::connector::{Input, Piece};
use crate::error::{Error, Result};
use crate::project::{Keying, Project, Table};
use crate::run::{Ledger, Options};
use crate::sql::BoundModel;
use crate::table::{Feed, Lake, Part, Receipt, Shape, Shared, Snapshot};
use crate::time::Span;
use crate::values::Column;

pub(crate) struct Graph<'a> {
    pub project: &'a Project,
    pub options: &'a Options,
    pub request: &'a Request,
    /// In the order of the project's tables.
    pub nodes: Vec<Node<'a>>,
}

pub(crate) struct Node<'a> {
    pub table: &'a Table,
    pub stored: Snapshot,
    /// What is really stored, while `stored` has amendments that are not committed.
    pub unamended: Option<Snapshot>,
    /// Whether the request may touch it.
    pub involved: bool,
    /// A model whose seal shows that it has nothing to do. It has no slots.
    pub dormant: bool,
    /// The columns that it will have, as far as they are known.
    pub columns: Vec<Column>,
    pub model: Option<Arc<BoundModel>>,
    /// Why a model cannot be bound to its inputs as they are now.
    pub unbound: Option<Error>,
    /// The stored shapes whose rows a model would not make of the same input, now that its columns are others.
    rewired: Vec<Arc<Shape>>,
    /// The starts of the spans that the log shows to have been accepted, once it has been asked.
    accepted: Option<BTreeSet<i64>>,
    /// The time that its history takes up; the end may be infinite.
    pub extent: Span,
    /// The part of a model's extent that follows from the project and its inputs' extents.
    pub inherited: Span,
    /// Whether its source can tell what changed.
    pub listed: bool,
    /// For a source whose pieces are split among its spans: those that are to be loaded.
    pub loose: Option<Loose>,
    /// The time whose spans a source fetches again on each run.
    pub lookback: Span,
    /// A failure of the table as a whole.
    pub error: Option<Error>,
    /// In order of time.
    pub slots: Vec<Slot>,
}

/// A node's place in the graph, and a slot's in the node.
pub(crate) type SlotId = (usize, usize);

pub(crate) struct Slot {
    pub span: Span,
    /// The stored receipt that decisions are made against.
    pub base: Option<Arc<Receipt>>,
    /// `base`, until a job stages another.
    pub receipt: Option<Arc<Receipt>>,
    /// Within the table's extent, and closed or `partial`.
    pub due: bool,
    pub wanted: bool,
    pub forced: bool,
    pub state: State,
    /// What a source lists or a destination holds now, and the input if that was fetched ahead of the job.
    pub pieces: Vec<Piece>,
    pub fetched: Option<Result<Box<dyn Input>>>,
    /// For a model or an export: what it reads of each input.
    pub reads: Vec<Read>,
    /// The staged rows, while jobs that read them are still to come.
    pub kept: Option<Arc<[RecordBatch]>>,
    /// Or else the columns that some of those jobs have decoded.
    pub shared: Option<Arc<Shared>>,
}

#[derive(Clone)]
pub(crate) struct Read {
    pub range: Span,
    /// The input's slots that meet the range.
    pub slots: Range<usize>,
}

#[derive(Clone)]
pub(crate) enum State {
    /// Not wanted. Whatever is stored stands.
    Idle,
    /// Up to date, or built in this run.
    Fresh,
    /// Needs a job, or may need one `after` another slot has settled.
    Pending {
        reason: Option<Reason>,
        after: Option<SlotId>,
    },
    /// Its inputs do not cover it yet.
    Waiting,
    Blocked,
    Failed(Error),
}

impl<'a> Graph<'a> {
    pub fn assess(&mut self, ledger: &Ledger) -> Result<()> {
        for (index, node) in self.nodes.iter_mut().enumerate() {
            // A model that could not be bound to a sample's columns may be to the next one's.
            let own = node.error.take().filter(|_| node.table.model().is_none());
            node.error = own.or_else(|| ledger.table_failure(index).cloned());
        }
        self.bind()?;
        self.select()?;
        self.find_accepted()?;
        self.force_pieces(ledger);
        self.decide_all(ledger);
        self.refuse_unbound()
    }

    /// Each node, and whether it reads `node`, directly or not.
    pub fn descendants(&self, node: usize) -> Vec<bool> {
        let mut below = vec![false; self.nodes.len()];
        for (index, other) in self.nodes.iter().enumerate().skip(node + 1) {
            below[index] = other.table.inputs.iter().any(|input| *input == node || below[*input]);
        }
        below
    }

    /// The rows that a slot's job reads of each input.
    pub fn feeds(&self, (node, slot): SlotId) -> Vec<Feed> {
        self.feeds_for(node, &self.nodes[node].slots[slot].reads)
    }

    /// All the rows of each of a node's inputs.
    pub fn whole_feeds(&self, node: usize) -> Vec<Feed> {
        let whole = |input: &usize| Read { range: Span::ALL, slots: 0..self.nodes[*input].slots.len() };
        self.feeds_for(node, &self.nodes[node].table.inputs.iter().map(whole).collect::<Vec<_>>())
    }

    fn feeds_for(&self, node: usize, reads: &[Read]) -> Vec<Feed> {
        let feed = |(input, read): (&usize, &Read)| {
            let input = &self.nodes[*input];
            let parts = input.slots[read.slots.clone()].iter().filter_map(|slot| {
                let receipt = slot.receipt.clone().filter(|receipt| receipt.digest.rows > 0)?;
                Some(Part { receipt, kept: slot.kept.clone(), shared: slot.shared.clone() })
            });
            Feed {
                range: read.range,
                lake: input.table.lake(&input.columns),
                ..self.project.feed(input.table, parts.collect())
            }
        };
        self.nodes[node].table.inputs.iter().zip(reads).map(feed).collect()
    }
}

impl Project {
    pub(crate) fn feed(&self, table: &Table, parts: Vec<Part>) -> Feed {
        Feed {
            store: self.store.clone(),
            folder: table.folder(),
            layout: table.layout.clone(),
            parts,
            range: Span::ALL,
            lake: None,
        }
    }
}

impl Table {
    /// How its rows are read, if that is in place.
    pub(crate) fn lake(&self, columns: &[Column]) -> Option<Arc<Lake>> {
        self.source().filter(|source| !source.stores).map(|source| Arc::new(Lake::new(source, columns.to_vec())))
    }
}

impl Node<'_> {
    /// The slots that meet `range`.
    pub fn meeting(&self, range: Span) -> Range<usize> {
        if range.is_empty() {
            return 0..0;
        }
        let first = self.slots.partition_point(|slot| slot.span.end <= range.start);
        first..first + self.slots[first..].partition_point(|slot| slot.span.start < range.end)
    }

    pub fn receipts(&self) -> impl Iterator<Item = &Arc<Receipt>> {
        self.slots.iter().filter_map(|slot| slot.receipt.as_ref())
    }

    pub fn has_pieces_to_split(&self) -> bool {
        self.loose.as_ref().is_some_and(Loose::has_work)
    }

    pub fn has_rows(&self) -> bool {
        self.stored.receipts.values().any(|receipt| receipt.digest.rows > 0)
    }

    pub fn rows(&self) -> u64 {
        self.stored.receipts.values().map(|receipt| receipt.digest.rows).sum()
    }

    /// Whether it has stored spans that have not been held against its checks as they are now.
    pub fn has_new_checks(&self) -> bool {
        let checks = self.table.checks_hash();
        checks.is_some() && self.stored.root.as_ref().is_some_and(|root| root.checks != checks)
    }

    /// Whether a model's jobs have found rows in just the time that its slots were laid out for.
    pub fn is_extent_settled(&self) -> bool {
        self.model.is_none() || self.table.calendar().is_whole() || self.extent_by(self.receipts()) == self.extent
    }

    /// The inherited time, and that in which the jobs within it found rows, as far as the project leaves it open.
    fn extent_by<'r>(&self, receipts: impl Iterator<Item = &'r Arc<Receipt>>) -> Span {
        let within = receipts.filter(|receipt| self.inherited.covers(receipt.span));
        let found = within.filter_map(|receipt| receipt.elsewhere).map(|time| self.table.calendar().round_out(time));
        let hull = found.fold(self.inherited, Span::hull);
        Span::new(self.table.start.unwrap_or(hull.start), self.table.end.unwrap_or(hull.end))
    }

    /// What the stored rows of a source were chosen by, if it no longer has a key. A database's are no pieces' rows.
    pub fn former_keying(&self) -> Option<Keying> {
        let manifest = &self.stored.manifest;
        let keyed = manifest.keyed.as_ref().filter(|keyed| keyed.position.is_none() || !manifest.pieces.is_empty())?;
        self.table.source()?.keying.is_none().then(|| Keying { key: keyed.key.clone(), cursor: keyed.cursor.clone() })
    }

    /// Whether the stored rows were placed by another column than the project's.
    pub fn has_new_time_column(&self) -> bool {
        let stored = self.stored.root.as_ref().and_then(|root| root.layout.time.as_ref());
        !stored.is_some_and(|time| self.table.is_time(time))
    }

    /// Whether the stored partitions are cut by another calendar or time column than the project's.
    pub fn is_relaid(&self) -> bool {
        self.stored.root.as_ref().is_some_and(|root| !root.layout.agrees_with(&self.table.layout))
    }
}

impl Slot {
    pub fn is_pending(&self) -> bool {
        matches!(self.state, State::Pending { .. })
    }

    /// Whether it holds a change that is not committed.
    pub fn is_staged(&self) -> bool {
        self.base.as_ref().map(Arc::as_ptr) != self.receipt.as_ref().map(Arc::as_ptr)
    }
}
