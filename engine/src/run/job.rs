//! A job builds one span. It yields staged files and a receipt and commits nothing, so running it
//! twice is harmless.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;

use super::checks::Checker;
use super::export;
use super::intake::{self, Destination, Scope};
use crate::budget::Share;
use crate::connector::{Input, Piece};
use crate::error::{Error, Result};
use crate::plan::{Graph, SlotId};
use crate::project::{Project, Role, SourceRole, Table};
use crate::sql::BoundModel;
use crate::table::{
    DataFile, Digest, Feed, InputRead, Lake, Part, PartitionWriter, Receipt, Shape, Written, discard, instants,
};
use crate::time::{Span, Zone};
use crate::values::{Column, Misfit, cast_exactly, schema_of};

pub(super) struct Job<'a> {
    project: &'a Project,
    table: &'a Table,
    span: Span,
    run: u64,
    /// The receipt whose files are kept if the rows come out the same.
    previous: Option<Arc<Receipt>>,
    /// A source's columns so far, or those that an export sends.
    pub columns: Vec<Column>,
    pieces: Vec<Piece>,
    fetched: Option<Result<Box<dyn Input>>>,
    model: Option<Arc<BoundModel>>,
    feeds: Vec<Feed>,
    inputs: Vec<InputRead>,
    /// The model's time where the project leaves it to the inputs, and whether a row fell outside it.
    inherited: (Span, bool),
    listed: bool,
    open: bool,
    allow_loss: bool,
    forced: bool,
    /// How many bytes of rows it may leave in memory.
    pub room: usize,
    pub share: Share,
}

pub(super) struct Staged {
    pub receipt: Arc<Receipt>,
    pub kept: Option<Arc<[RecordBatch]>>,
    /// For each of a source's columns that outgrew its type: the value that did it.
    pub widened: Vec<Error>,
    /// Whether a model's query gave rows that none of its spans holds.
    pub strays: bool,
}

impl<'a> Job<'a> {
    pub fn new(graph: &Graph<'a>, id: SlotId, run: u64, fetched: Option<Result<Box<dyn Input>>>) -> Self {
        let node = &graph.nodes[id.0];
        let (table, slot) = (node.table, &node.slots[id.1]);
        Self {
            project: graph.project,
            table,
            span: slot.span,
            run,
            previous: slot.base.clone(),
            columns: if node.model.is_some() { Vec::new() } else { node.columns.clone() },
            pieces: slot.pieces.clone(),
            fetched,
            model: node.model.clone(),
            feeds: graph.feeds(id),
            inputs: graph.inputs_read(id),
            inherited: (
                Span::new(
                    table.start.map_or(node.extent.start, |_| i64::MIN),
                    table.end.map_or(node.extent.end, |_| i64::MAX),
                ),
                false,
            ),
            listed: node.listed,
            open: !node.listed && !table.calendar().is_whole() && slot.span.end > graph.options.now,
            allow_loss: graph.request.allow_loss,
            forced: slot.forced,
            room: 0,
            share: graph.options.share(),
        }
    }

    pub fn input_rows(&self) -> u64 {
        self.feeds.iter().map(Feed::rows).sum()
    }

    pub fn run(mut self, checker: &Checker) -> Result<Staged> {
        let subject = (self.table, self.span);
        guarded(move || {
            let staged = match &self.table.role {
                Role::Source(source) => self.load(source)?,
                Role::Model(_) => self.compute()?,
                Role::Export(_) => {
                    let sink =
                        self.table.span_sink().ok_or_else(|| Error::usage("a database is not sent single spans"))?;
                    let feed = self.feeds.swap_remove(0);
                    let digest = self.inputs[0].digest;
                    self.pieces = export::send(sink, self.span, &self.columns, feed, self.share)?;
                    let shape = Shape { columns: std::mem::take(&mut self.columns), ..Shape::default() };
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

    fn writer(&self, shape: &Shape) -> PartitionWriter<'a> {
        PartitionWriter::new(&*self.project.store, self.table, self.span, shape, self.share).keeping(self.room)
    }

    fn stage(&mut self, shape: Arc<Shape>, Written { files, digest, kept }: Written) -> Staged {
        let (pieces, inputs) = (std::mem::take(&mut self.pieces), std::mem::take(&mut self.inputs));
        let receipt = Receipt {
            digest,
            shape,
            files,
            pieces,
            inputs,
            open: self.open,
            ..Receipt::empty(self.span, self.run, self.table.fingerprint)
        };
        Staged { receipt: Arc::new(receipt), kept, widened: Vec::new(), strays: self.inherited.1 }
    }

    fn load(&mut self, source: &'a SourceRole) -> Result<Staged> {
        if !source.stores {
            let (digest, shape) = Lake::survey(self.table, source, &self.pieces, &self.columns)?;
            return Ok(self.stage(shape.into(), Written { files: Vec::new(), digest, kept: None }));
        }
        let input = self.fetched.take().unwrap_or_else(|| source.connector.fetch(self.span, &self.pieces))?;
        let mut partition = Partition { job: self, writer: None };
        let typed = intake::read(self.table, Scope::Span(self.span), &*input, &self.columns, Some(&mut partition))?;
        let written = partition.writer.unwrap_or_else(|| self.writer(&typed.shape)).finish(keepable(
            self.project,
            self.table,
            self.previous.as_ref(),
            self.forced,
        ))?;
        let had = self.previous.as_ref().map_or(0, |previous| previous.digest.rows);
        if written.digest.rows == 0 && had > 0 && !self.allow_loss && !source.drop_vanished {
            let piece = self.pieces.first().filter(|_| self.listed).map(|piece| source.connector.describe(piece));
            return Err(piece.into_iter().fold(came_back_empty(had), Error::at));
        }
        Ok(Staged { widened: typed.widened, ..self.stage(typed.shape.into(), written) })
    }

    fn compute(&mut self) -> Result<Staged> {
        let shape = self.model.as_ref().map(|model| model.shape.clone()).unwrap_or_default();
        let mut writer = self.writer(&shape);
        self.each_result(|arrays, rows| writer.write(arrays, rows))?;
        let written = writer.finish(keepable(self.project, self.table, self.previous.as_ref(), self.forced))?;
        Ok(self.stage(shape, written))
    }

    /// Runs a model's query, and passes on the rows within the span in their stored form.
    pub fn each_result(&mut self, mut take: impl FnMut(&[ArrayRef], usize) -> Result<()>) -> Result<()> {
        let (Some(model), Some(role)) = (&self.model, self.table.model()) else { return Ok(()) };
        let (table, columns, spelling) = (self.table, &model.shape.columns, self.table.spelling());
        let outside = match model.is_confined(|input| !self.feeds[input].layout.calendar.is_whole()) {
            true => Outside::Refuse(
                "reads = \"same\" promises that rows stay in their span; widen `reads`, or filter such rows out",
            ),
            false => Outside::Drop,
        };
        let blame = |(at, misfit): (usize, Misfit)| {
            misfit.error.at(format!("{}, column {}", role.sql.place(), columns[at].name))
        };
        let query = model.query(table, role, self.span)?;
        for batch in
            query.run(std::mem::take(&mut self.feeds), self.share).map_err(|error| error.at(role.sql.place()))?
        {
            let batch = batch.map_err(|error| error.at(role.sql.place()))?;
            let stored = batch.columns().iter().enumerate().map(|(at, array)| {
                cast_exactly(array, &columns[at].ty, &spelling)
                    .map_err(|misfit| blame((at, misfit)).hint("round it in the query, or give it a wider type"))
            });
            let (stored, all): (Vec<_>, _) = (stored.collect::<Result<_>>()?, batch.num_rows());
            let (arrays, rows) = confine(table, columns, stored.clone(), all, self.span, outside).map_err(blame)?;
            if let Some(time) =
                table.layout.time_index(columns).filter(|_| rows < all && role.reads.iter().any(Option::is_some))
            {
                self.inherited.1 |=
                    instants(&stored[time], table.calendar())?.iter().any(|at| !self.inherited.0.contains(*at));
            }
            take(&arrays, rows)?;
        }
        Ok(())
    }
}

/// A source's writer, which starts once the first rows have shown their types.
struct Partition<'j, 'a> {
    job: &'j Job<'a>,
    writer: Option<PartitionWriter<'a>>,
}

impl Destination for Partition<'_, '_> {
    fn write(&mut self, shape: &Shape, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        self.writer.get_or_insert_with(|| self.job.writer(shape)).write(arrays, rows)
    }

    fn restart(&mut self) -> bool {
        self.writer.take().is_some()
    }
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

pub(super) fn came_back_empty(had: u64) -> Error {
    Error::data(format!("the source came back empty over existing rows ({had})"))
        .hint("if they are really gone, take that with --allow-loss")
}

/// Turns a panic into the failure of one piece of work.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::data(format!("internal error: {}", message.unwrap_or("a panic")))
            .hint("this is a bug in Spanwise; please report it"))
    })
}

/// Deletes a staged receipt's files, unless they are the stored receipt's.
pub(super) fn unstage(project: &Project, table: &Table, staged: &Receipt, stored: Option<&Receipt>) {
    let is_new = |file: &&DataFile| stored.is_none_or(|stored| !stored.files.contains(file));
    discard(&*project.store, table, staged.files.iter().filter(is_new));
}

/// What becomes of a row whose time is not in the span.
#[derive(Clone, Copy)]
pub(super) enum Outside {
    Drop,
    /// With a hint.
    Refuse(&'static str),
}

/// Keeps the rows within `span`. A fault comes with the place of the time column.
pub(super) fn confine(
    table: &Table,
    columns: &[Column],
    arrays: Vec<ArrayRef>,
    rows: usize,
    span: Span,
    outside: Outside,
) -> Result<(Vec<ArrayRef>, usize), (usize, Misfit)> {
    let Some(time) = table.layout.time_index(columns) else { return Ok((arrays, rows)) };
    let fault = |row, error| (time, Misfit { row, error });
    if let Some(row) = arrays[time]
        .nulls()
        .filter(|nulls| nulls.null_count() > 0)
        .and_then(|nulls| nulls.iter().position(|valid| !valid))
    {
        return Err(fault(row, Error::data("a row has no time").hint("every row needs one, to be placed in a span")));
    }
    let instants = instants(&arrays[time], table.calendar()).map_err(|error| fault(0, error))?;
    if span.contains_all(&instants) {
        return Ok((arrays, rows));
    }
    let within = BooleanBuffer::collect_bool(rows, |row| span.contains(instants[row]));
    let kept = within.count_set_bits();
    match outside {
        _ if kept == rows => Ok((arrays, rows)),
        Outside::Drop => {
            let filter = FilterBuilder::new(&BooleanArray::new(within, None)).optimize().build();
            let arrays = arrays.iter().map(|array| filter.filter(array)).collect::<Result<_, _>>();
            Ok((arrays.map_err(|error| fault(0, error.into()))?, kept))
        }
        Outside::Refuse(hint) => {
            let row = within.iter().position(|within| !within).unwrap_or(0);
            let [at, start, end] = [instants[row], span.start, span.end].map(|at| table.calendar().zone.show(at));
            Err(fault(
                row,
                Error::data(format!("the time {at} is outside the span, from {start} until {end}")).hint(hint),
            ))
        }
    }
}
