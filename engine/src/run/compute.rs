//! A model's job.

use std::io::{BufWriter, Seek};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader, new_null_array};
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use super::confine::{Outside, confine};
use super::job::{Job, Staged, on_threads};
use crate::budget::Share;
use crate::error::{Error, Result, cannot_spill};
use crate::program::Program;
use crate::project::Table;
use crate::sql::result_columns;
use crate::table::{Batches, PartitionWriter, Shape, column_named, instants};
use crate::time::{Span, Zone};
use crate::values::{Column, Misfit, Spelling, cast_exactly, grow, portable};

/// A result gets a writer on each of the job's cores once it has this many rows.
const ROWS_FOR_MORE_WRITERS: u64 = 256 << 10;

/// The most spans by which a model's own rows may begin its history before that of its inputs.
const MOST_EARLIER_SPANS: i64 = 50_000;

/// Gives a model's rows their stored form.
struct Finisher<'a> {
    table: &'a Table,
    place: &'a str,
    shape: Arc<Shape>,
    spelling: Spelling,
    span: Span,
    outside: Outside,
    /// The time of the rows that were left out, if the model's extent depends on it.
    elsewhere: Option<Mutex<Span>>,
    /// A row before this would begin the model's history absurdly early.
    earliest: i64,
}

impl Finisher<'_> {
    /// The rows within the span.
    fn finish(&self, batch: Result<RecordBatch>) -> Result<(Vec<ArrayRef>, usize)> {
        let (table, columns, batch) = (self.table, &self.shape.columns, batch.map_err(|error| error.at(self.place))?);
        let blame =
            |(at, misfit): (usize, Misfit)| misfit.error.at(format!("{}, column {}", self.place, columns[at].name));
        let stored = batch.columns().iter().enumerate().map(|(at, array)| {
            // A model has none of the settings that a source's hint would name.
            let unhinted = |misfit: Misfit| Misfit { error: Error::data(misfit.error.message()), ..misfit };
            cast_exactly(array, &columns[at].ty, &self.spelling)
                .map_err(|misfit| blame((at, unhinted(misfit))).hint("round it in the query, or give it a wider type"))
        });
        let (stored, all): (Vec<_>, _) = (stored.collect::<Result<_>>()?, batch.num_rows());
        let (arrays, rows) = confine(table, columns, stored.clone(), all, self.span, self.outside).map_err(blame)?;
        if let Some((time, elsewhere)) = table.layout.time_index(columns).zip(self.elsewhere.as_ref())
            && rows < all
        {
            let instants = instants(&stored[time], table.calendar())?;
            let found = instants.iter().fold(Span::EMPTY, |hull, at| hull.hull(Span::new(*at, at.saturating_add(1))));
            if found.start < self.earliest {
                let time = table.calendar().zone.show(found.start);
                let message = format!("a row has the time {time}, over {MOST_EARLIER_SPANS} spans before its inputs");
                return Err(Error::data(message).at(self.place).hint("set the model's `start`"));
            }
            let mut elsewhere = elsewhere.lock();
            *elsewhere = elsewhere.hull(found);
        }
        Ok((arrays, rows))
    }
}

impl<'a> Job<'a> {
    pub(super) fn compute(&mut self) -> Result<Staged> {
        let (finisher, mut batches, is_ordered) = self.start()?;
        let write = |writer: &mut PartitionWriter, batch| {
            finisher.finish(batch).and_then(|(arrays, rows)| writer.write(&arrays, rows))
        };
        let (mut writer, cores) = (self.writer(&finisher.shape), self.share.cores);
        while let Some(batch) =
            (is_ordered || cores == 1 || writer.rows() < ROWS_FOR_MORE_WRITERS).then(|| batches.next()).flatten()
        {
            write(&mut writer, batch)?;
        }
        if !is_ordered && cores > 1 && writer.rows() >= ROWS_FOR_MORE_WRITERS {
            (self.share, self.room) = (Share { cores: 1, bytes: self.share.bytes / cores }, 0);
            let writers: Vec<_> =
                std::iter::once(writer).chain((1..cores).map(|_| self.writer(&finisher.shape))).collect();
            let queue = Mutex::new(Some(batches));
            let results = on_threads(writers, |mut writer| {
                let next = || {
                    let mut queue = queue.lock();
                    let next = queue.as_mut()?.next();
                    queue.take_if(|_| !matches!(next, Some(Ok(_))));
                    next
                };
                let written = std::iter::from_fn(next).try_for_each(|batch| write(&mut writer, batch));
                written.inspect_err(|_| *queue.lock() = None).and_then(|()| writer.finish(None))
            });
            writer = self.writer(&finisher.shape);
            let absorbed: Vec<_> =
                results.into_iter().map(|written| written.map(|written| writer.absorb(written))).collect();
            absorbed.into_iter().collect::<Result<()>>()?;
        }
        let written = writer.finish(self.keepable())?;
        let mut staged = self.stage(finisher.shape, written);
        Arc::make_mut(&mut staged.receipt).elsewhere =
            finisher.elsewhere.map(Mutex::into_inner).filter(|time| !time.is_empty());
        Ok(staged)
    }

    /// Passes on the model's rows within the span, in their stored form.
    pub fn each_result(&mut self, mut take: impl FnMut(&[Column], &[ArrayRef]) -> Result<()>) -> Result<()> {
        let (finisher, mut batches, _) = self.start()?;
        batches
            .try_for_each(|batch| finisher.finish(batch).and_then(|(arrays, _)| take(&finisher.shape.columns, &arrays)))
    }

    /// Also says whether the order of the rows was asked for.
    fn start(&mut self) -> Result<(Finisher<'a>, Batches, bool)> {
        let (table, span) = (self.table, self.terms.span);
        let (model, role) = self.model.clone().zip(table.model()).ok_or_else(|| Error::usage("it is no model"))?;
        let outside = match model.is_confined() {
            true => Outside::Refuse(
                "reads = \"same\" promises that rows stay in their span; widen `reads`; \"all\" is always right",
            ),
            false => Outside::Drop,
        };
        let (query, place) = (model.query(table, role, span)?, role.sql.place());
        let rows = query.run(std::mem::take(&mut self.feeds), self.share).map_err(|error| error.at(place))?;
        let (shape, batches): (_, Batches) = match &role.program {
            None => (model.shape.clone(), Box::new(rows)),
            Some(program) => {
                let (columns, batches) =
                    self.pipe(program, query.named_schema(), Box::new(rows)).map_err(|error| error.at(place))?;
                (Arc::new(Shape { columns, ..(*model.shape).clone() }), batches)
            }
        };
        let longest = table.calendar().every.shortest().saturating_mul(MOST_EARLIER_SPANS);
        let earliest = table.start.map_or(self.terms.inherited_start.saturating_sub(longest), |_| i64::MIN);
        let finisher = Finisher {
            table,
            place,
            shape,
            spelling: table.spelling(),
            span,
            outside,
            elsewhere: (!model.is_carried).then_some(Mutex::new(Span::EMPTY)),
            earliest,
        };
        Ok((finisher, batches, role.program.is_some() || query.is_ordered()))
    }

    /// Sends rows through a program. Its columns are only known now, so the table's grow to hold them.
    fn pipe(
        &self,
        program: &Program,
        schema: arrow::datatypes::Schema,
        rows: Batches,
    ) -> Result<(Vec<Column>, Batches)> {
        let (schema, mut input) = (portable::schema(&schema), tempfile::tempfile().map_err(cannot_spill)?);
        let mut writer = StreamWriter::try_new(BufWriter::new(&input), &schema)?;
        for batch in rows {
            writer.write(&portable::batch(&batch?, &schema)?)?;
        }
        writer.into_inner()?.into_inner().map_err(|error| cannot_spill(error.into_error()))?;
        input.rewind().map_err(cannot_spill)?;
        let invalid = |error| {
            Error::data(format!("the output is no Arrow IPC stream: {error}"))
                .hint("write the rows to standard output as one, and all else to standard error")
        };
        let output = program.run(self.terms.span, &self.table.calendar().zone, Some(input))?;
        let reader = portable::read_stream(output).map_err(invalid)?;
        let schema = reader.schema();
        let found = result_columns(self.table, schema.fields().iter().map(|field| (field.name(), field.data_type())))?;
        let columns = grow(&self.terms.columns, &found);
        let wanted = columns.clone();
        let arrange = move |batch: RecordBatch| {
            let absent = |column: &Column| new_null_array(&column.ty.arrow(&Zone::utc()), batch.num_rows());
            let array = |column: &Column| column_named(&batch, &column.name).cloned().unwrap_or_else(|| absent(column));
            Ok(RecordBatch::try_from_iter(wanted.iter().map(|column| (&column.name, array(column))))?)
        };
        Ok((columns, Box::new(reader.map(move |batch| arrange(batch.map_err(invalid)?)))))
    }
}
