//! `range` and `generate_series`, as lists. Only the second includes its end.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, TimestampMicrosecondType};

use super::civil::is_instant;
use super::clock_of;
use super::interval::Interval;
use crate::error::{Error, Result};
use crate::sql::library::{Argument, Call, Context, Library};
use crate::sql::typed::Typed;

/// For one batch of rows.
const MOST_ITEMS: usize = 30_000_000;

#[derive(Clone, Copy, PartialEq)]
enum End {
    Excluded,
    Included,
}

pub(super) fn register(library: &mut Library) {
    library.kernel("range(bigint, bigint, bigint) -> bigint[]", |call| integers(call, End::Excluded));
    library.kernel("generate_series(bigint, bigint, bigint) -> bigint[]", |call| integers(call, End::Included));
    for signature in ["range(bigint) -> bigint[]", "range(bigint, bigint) -> bigint[]"] {
        library.rewrite(signature, |arguments, context| by_ones("range", arguments, context));
    }
    for signature in ["generate_series(bigint) -> bigint[]", "generate_series(bigint, bigint) -> bigint[]"] {
        library.rewrite(signature, |arguments, context| by_ones("generate_series", arguments, context));
    }
    library.kernel("range(timestamp, timestamp, interval) -> timestamp[]", |call| times(call, End::Excluded));
    library.kernel("range(timestamptz, timestamptz, interval) -> timestamptz[]", |call| times(call, End::Excluded));
    library.kernel("generate_series(timestamp, timestamp, interval) -> timestamp[]", |call| times(call, End::Included));
    library.kernel("generate_series(timestamptz, timestamptz, interval) -> timestamptz[]", |call| {
        times(call, End::Included)
    });
}

fn by_ones(name: &str, mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    if arguments.len() == 1 {
        arguments.insert(0, Typed::of(0_i64));
    }
    arguments.push(Typed::of(1_i64));
    context.call(name, arguments)
}

fn too_long() -> Error {
    Error::data("range() or generate_series() would give more than 30 million values at once")
        .hint("join two shorter series, or take a longer step")
}

fn integers(call: &Call, end: End) -> Result<ArrayRef> {
    lists(call, |start, stop, step: i64, items| {
        let distance =
            (i128::from(stop) - i128::from(start)) * i128::from(step.signum()) - i128::from(end == End::Excluded);
        let count = if step == 0 || distance < 0 { 0 } else { distance / i128::from(step).abs() + 1 };
        if count > (MOST_ITEMS - items.len()) as i128 {
            return Err(too_long());
        }
        items.extend((0..count as i64).map(|steps| start.wrapping_add(steps.wrapping_mul(step))));
        Ok(())
    })
}

/// Each time is one step after the last, so a series of months that has met a short one keeps its day.
fn times(call: &Call, end: End) -> Result<ArrayRef> {
    let clock = clock_of(call, 0);
    let is_instant = is_instant(call.data_type(0));
    lists(call, |mut at, stop, step: Interval, items| {
        let sign = match (step.has_positive_part(), step.has_negative_part()) {
            (true, true) => {
                return Err(Error::data("the step of a series cannot have both positive and negative parts"));
            }
            (false, false) => return Ok(()),
            (is_rising, _) => {
                if is_rising {
                    1
                } else {
                    -1
                }
            }
        };
        while stop.saturating_sub(at).signum() == sign || (at == stop && end == End::Included) {
            if items.len() == MOST_ITEMS {
                return Err(too_long());
            }
            items.push(at);
            at = if is_instant { clock.add(at, step)? } else { step.after_wall(at)? };
        }
        Ok(())
    })
}

fn lists<'a, S: Argument<'a>>(
    call: &'a Call,
    extend: impl Fn(i64, i64, S, &mut Vec<i64>) -> Result<()>,
) -> Result<ArrayRef> {
    let DataType::List(item) = call.output else { return Err(Error::internal("a series is no list")) };
    let mut items = Vec::new();
    let mut offsets = vec![0];
    let mut is_valid = Vec::new();
    let starts = call.reader(0)?;
    let stops = call.reader(1)?;
    let steps = call.reader(2)?;
    for row in 0..call.rows {
        let arguments = starts.get(row).zip(stops.get(row)).zip(steps.get(row));
        is_valid.push(arguments.is_some());
        if let Some(((start, stop), step)) = arguments {
            extend(start, stop, step, &mut items)?;
        }
        offsets.push(items.len() as i32);
    }
    let items = Int64Array::from(items);
    let items: ArrayRef = match item.data_type() {
        DataType::Int64 => Arc::new(items),
        ty => Arc::new(items.reinterpret_cast::<TimestampMicrosecondType>().with_data_type(ty.clone())),
    };
    Ok(Arc::new(ListArray::try_new(item.clone(), OffsetBuffer::new(offsets.into()), items, Some(is_valid.into()))?))
}
