//! Holds rows to their span.

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;

use crate::error::{Error, Result};
use crate::project::Table;
use crate::table::instants;
use crate::time::Span;
use crate::values::{Column, Misfit};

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
