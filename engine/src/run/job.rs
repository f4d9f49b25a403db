//! A job builds one span. It yields staged files and a receipt and commits nothing, so running it
//! twice is harmless.

use std::panic::resume_unwind;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::checks::Checker;
use super::export;
use crate::budget::Share;
use crate::connector::{Input, Piece};
use crate::error::{Error, Result, guarded};
use crate::plan::{Graph, SlotId};
use crate::project::{Project, Role, Table};
use crate::sql::BoundModel;
use crate::stop::Stop;
use crate::table::{DataFile, Digest, Feed, InputRead, Part, PartitionWriter, Receipt, Shape, Written, discard};
use crate::time::{Span, Zone};
use crate::values::{Column, schema_of};

/// What a row of an input file is taken to weigh.
const BYTES_PER_ROW: u64 = 32;

pub(super) struct Job<'a> {
    pub project: &'a Project,
    pub table: &'a Table,
    pub terms: Terms,
    /// The receipt whose files are kept if the rows come out the same.
    pub previous: Option<Arc<Receipt>>,
    pub fetched: Mutex<Option<Result<Box<dyn Input>>>>,
    pub model: Option<Arc<BoundModel>>,
    pub feeds: Vec<Feed>,
    /// How many bytes of rows it may leave in memory.
    pub room: usize,
    pub share: Share,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Terms {
    pub span: Span,
    run: u64,
    /// The table's columns so far.
    pub columns: Vec<Column>,
    pub pieces: Vec<Piece>,
    pub inputs: Vec<InputRead>,
    /// Where a model's inputs make its history begin.
    pub inherited_start: i64,
    /// The run's clock.
    pub now: i64,
    pub listed: bool,
    open: bool,
    pub allow_loss: bool,
    forced: bool,
}

pub(super) struct Staged {
    pub receipt: Arc<Receipt>,
    pub kept: Option<Arc<[RecordBatch]>>,
    /// For each of a source's columns that outgrew its type: the value that did it.
    pub widened: Vec<Error>,
    pub warnings: Vec<String>,
    /// How many rows of a source were outside the span.
    pub outside: u64,
}

impl<'a> Job<'a> {
    pub fn new(graph: &Graph<'a>, id: SlotId, run: u64, fetched: Option<Result<Box<dyn Input>>>) -> Self {
        let node = &graph.nodes[id.0];
        let (table, slot) = (node.table, &node.slots[id.1]);
        let terms = Terms {
            span: slot.span,
            run,
            columns: node.columns.clone(),
            pieces: slot.pieces.clone(),
            inputs: graph.inputs_read(id),
            inherited_start: node.inherited.start,
            now: graph.options.now,
            listed: node.listed,
            open: !node.listed && !table.calendar().is_whole() && slot.span.end > graph.options.now,
            allow_loss: graph.request.allow_loss,
            forced: slot.forced,
        };
        let (project, previous, model) = (graph.project, slot.base.clone(), node.model.clone());
        Self {
            project,
            table,
            terms,
            previous,
            fetched: fetched.into(),
            model,
            feeds: graph.feeds(id),
            room: 0,
            share: graph.options.share(),
        }
    }

    pub fn input_rows(&self) -> u64 {
        let listed = self.terms.pieces.iter().map(|piece| piece.bytes / BYTES_PER_ROW);
        self.feeds.iter().map(Feed::rows).chain(listed).sum()
    }

    pub fn run(mut self, checker: &Checker) -> Result<Staged> {
        let subject = (self.table, self.terms.span);
        guarded(move || {
            let staged = match &self.table.role {
                Role::Source(source) => self.ingest(source)?,
                Role::Model(_) => self.compute()?,
                Role::Export(_) => {
                    let sink =
                        self.table.span_sink().ok_or_else(|| Error::usage("a database is not sent single spans"))?;
                    let feed = self.feeds.swap_remove(0);
                    let digest = self.terms.inputs[0].digest;
                    self.terms.pieces = export::send(sink, self.terms.span, &self.terms.columns, feed, self.share)?;
                    let shape = Shape { columns: std::mem::take(&mut self.terms.columns), ..Shape::default() };
                    return Ok(self.stage(shape.into(), Written { files: Vec::new(), digest, kept: None }));
                }
            };
            let part = Part { receipt: staged.receipt.clone(), kept: staged.kept.clone(), shared: None };
            checker
                .check(self.project, self.table, part, self.share)
                .inspect_err(|_| unstage(self.project, self.table, &staged.receipt, self.previous.as_deref()))?;
            Ok(staged)
        })
        .map_err(|error| error.about(subject.0.subject(subject.1)))
    }

    pub fn writer(&self, shape: &Shape) -> PartitionWriter<'a> {
        PartitionWriter::new(&*self.project.store, self.table, self.terms.span, shape, self.share).keeping(self.room)
    }

    pub fn stage(&mut self, shape: Arc<Shape>, Written { files, digest, kept }: Written) -> Staged {
        let (pieces, inputs) = (std::mem::take(&mut self.terms.pieces), std::mem::take(&mut self.terms.inputs));
        let receipt = Receipt {
            digest,
            shape,
            files,
            pieces,
            inputs,
            open: self.terms.open,
            ..Receipt::empty(self.terms.span, self.terms.run, self.table.fingerprint)
        };
        Staged { receipt: Arc::new(receipt), kept, widened: Vec::new(), warnings: Vec::new(), outside: 0 }
    }

    pub fn keepable(&self) -> Option<&Receipt> {
        keepable(self.project, self.table, self.previous.as_ref(), self.terms.forced)
    }
}

/// Does some work for each item at once, for a job that has several cores. It does not use rayon, whose
/// workers might take up other jobs while they wait.
pub(super) fn on_threads<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    let (stop, work) = (&Stop::current(), &work);
    std::thread::scope(|scope| {
        let start = |item| {
            std::thread::Builder::new().stack_size(super::STACK_BYTES).spawn_scoped(scope, move || {
                stop.govern_this_thread();
                guarded(|| work(item))
            })
        };
        let threads: Vec<_> = items.into_iter().map(start).collect();
        let started =
            threads.into_iter().map(|thread| thread.map_err(|error| Error::io("cannot start a thread", error)));
        started.map(|thread| thread?.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

/// The receipt whose files may stay if the rows come out the same. A rebuild is how damaged files
/// are mended, so it reads them first.
pub(super) fn keepable<'r>(
    project: &Project,
    table: &Table,
    stored: Option<&'r Arc<Receipt>>,
    forced: bool,
) -> Option<&'r Receipt> {
    let is_intact = |receipt: &Arc<Receipt>| {
        let (columns, mut digest) = (&receipt.shape.columns, Digest::default());
        let mut batches =
            project.feed(table, vec![Part::stored(receipt.clone())]).read_all(schema_of(columns, &Zone::utc()));
        guarded(|| batches.try_for_each(|batch| batch.map(|batch| digest.add_batch(columns, &batch)))).is_ok()
            && digest == receipt.digest
    };
    stored.filter(|receipt| !forced || is_intact(receipt)).map(Arc::as_ref)
}

/// `rows` describes the stored ones.
pub(super) fn came_back_empty(had: u64, rows: &str) -> Error {
    Error::data(format!("the source came back empty over existing rows ({had})"))
        .hint(format!("if they are really gone, --allow-loss gives up {rows}"))
}

/// Deletes a staged receipt's files, unless they are the stored receipt's.
pub(super) fn unstage(project: &Project, table: &Table, staged: &Receipt, stored: Option<&Receipt>) {
    let is_new = |file: &&DataFile| stored.is_none_or(|stored| !stored.files.contains(file));
    discard(&*project.store, table, staged.files.iter().filter(is_new));
}
