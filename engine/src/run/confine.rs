//! Holds rows to their span.

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;

use crate::error::{Error, Result};
use crate::project::Table;
use crate::table::instants;
use crate::time::{DAY, Every, Span};
use crate::values::{Column, Misfit};

/// What becomes of a row whose time is not in the span.
#[derive(Clone, Copy)]
pub(super) enum Outside {
    Drop,
    /// With a hint.
    Refuse(&'static str),
}

/// Programs write 0001-01-01, 1899-12-30, 1900-01-01 or 1970-01-01 for no date. A history that began there
/// would have up to millions of empty spans, so it takes a `start` to begin before these.
const YEAR_1901: i64 = -25_202 * DAY;
const YEAR_1971: i64 = 365 * DAY;

/// Refuses a time that is likelier a placeholder than the start of a history, unless `span` has a start.
pub(super) fn refuse_placeholders(
    table: &Table,
    columns: &[Column],
    arrays: &[ArrayRef],
    span: Span,
) -> Result<(), (usize, Misfit)> {
    let calendar = table.calendar();
    let is_unbounded = span.start == i64::MIN && table.start.is_none() && !calendar.is_whole();
    let Some(time) = table.layout.time_index(columns).filter(|_| is_unbounded) else { return Ok(()) };
    let plausible = Span::new(if calendar.every == Every::Hour { YEAR_1971 } else { YEAR_1901 }, i64::MAX);
    let instants = instants(&arrays[time], calendar).map_err(|error| (time, Misfit { row: 0, error }))?;
    if plausible.contains_all(&instants) {
        return Ok(());
    }
    let early = (0..instants.len()).find(|row| instants[*row] < plausible.start && arrays[time].is_valid(*row));
    early.map_or(Ok(()), |row| {
        let error = Error::data(format!("the time {} may be a placeholder", calendar.zone.show(instants[row])));
        let hint = "set `start`, where the history begins, or set such rows aside: bad_rows = 10";
        Err((time, Misfit { row, error: error.hint(hint) }))
    })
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
        let hint = match table.source().filter(|source| source.connector.mirror().is_none()) {
            Some(_) => "every row needs one, to be placed in a span; to set such rows aside, set bad_rows = 10",
            None => "every row needs one, to be placed in a span",
        };
        return Err(fault(row, Error::data("a row has no time").hint(hint)));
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
