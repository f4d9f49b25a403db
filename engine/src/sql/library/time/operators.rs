//! Arithmetic on times and intervals, and `AT TIME ZONE`.

use arrow::array::ArrayRef;

use super::civil::{self, is_instant};
use super::clock::{Clock, named_zone};
use super::interval::Interval;
use super::{Memo, clock_of};
use crate::error::{Error, Result};
use crate::sql::library::{Call, Context, Library};
use crate::sql::maps::{Map, mapped};
use crate::sql::typed::Typed;
use crate::sql::types::{DATE, TIMESTAMP, timestamptz};
use crate::time::DAY;

/// A string fits any of these types, so the likeliest comes first.
pub(super) fn register(library: &mut Library) {
    library.kernel("+(interval, interval) -> interval", |call| call.map(|(a, b): (Interval, Interval)| a.plus(b)));
    library.kernel("-(interval, interval) -> interval", |call| {
        call.map(|(a, b): (Interval, Interval)| a.plus(b.times(-1)?))
    });
    library.kernel("-(interval) -> interval", |call| call.map(|length: Interval| length.times(-1)));
    library
        .kernel("*(interval, bigint) -> interval", |call| call.map(|(length, by): (Interval, i64)| length.times(by)));
    library.kernel("*(interval, double) -> interval", |call| {
        call.map(|(length, by): (Interval, f64)| length.scaled(|part| part * by))
    });
    library.kernel("/(interval, double) -> interval", |call| {
        call.map(|(length, by): (Interval, f64)| match by == 0.0 {
            true => Err(Error::data("an interval is divided by zero").hint("divide by nullif(…, 0) to get NULL")),
            false => length.scaled(|part| part / by),
        })
    });
    for signature in ["*(bigint, interval) -> interval", "*(double, interval) -> interval"] {
        library.rewrite(signature, |arguments, context| context.call("*", swapped(arguments)));
    }

    library.rewrite("+(date, bigint) -> date", |arguments, context| add_days(arguments, 1, context));
    library.rewrite("-(date, bigint) -> date", |arguments, context| add_days(arguments, -1, context));
    library.private("add_days", |call| shift_dates(call, 1));
    library.private("subtract_days", |call| shift_dates(call, -1));
    library.kernel("-(date, date) -> bigint", |call| call.map(|(a, b): (i32, i32)| Ok(i64::from(a) - i64::from(b))));
    library.kernel("+(date, time) -> timestamp", |call| {
        call.map(|(date, time): (i32, i64)| civil::moved(civil::days(date.into())?, time))
    });

    for signature in ["+(timestamp, interval) -> timestamp", "+(timestamptz, interval) -> timestamptz"] {
        library.rewrite(signature, add_interval);
    }
    library.private("add_interval", |call| {
        let clock = clock_of(call, 0);
        let is_instant = is_instant(call.output);
        call.map(|(at, length): (i64, Interval)| if is_instant { clock.add(at, length) } else { length.after_wall(at) })
    });
    library.kernel("+(time, interval) -> time", |call| {
        call.map(|(time, length): (i64, Interval)| Ok((time + length.micros).rem_euclid(DAY)))
    });
    for signature in
        ["-(timestamp, interval) -> timestamp", "-(timestamptz, interval) -> timestamptz", "-(time, interval) -> time"]
    {
        library.rewrite(signature, |mut arguments, context| {
            let negated = context.call("-", arguments.split_off(1))?;
            context.call("+", [arguments, vec![negated]].concat())
        });
    }
    for signature in [
        "+(bigint, date) -> date",
        "+(time, date) -> timestamp",
        "+(interval, timestamp) -> timestamp",
        "+(interval, timestamptz) -> timestamptz",
        "+(interval, time) -> time",
    ] {
        library.rewrite(signature, |arguments, context| context.call("+", swapped(arguments)));
    }
    for signature in ["-(timestamp, timestamp) -> interval", "-(timestamptz, timestamptz) -> interval"] {
        library.kernel(signature, difference);
    }
    for signature in [
        "date_add(date, bigint) -> date",
        "date_add(timestamp, interval) -> timestamp",
        "date_add(timestamptz, interval) -> timestamptz",
        "date_add(time, interval) -> time",
    ] {
        library.rewrite(signature, |arguments, context| context.call("+", arguments));
    }

    for signature in ["timezone(text, timestamp) -> timestamptz", "timezone(text, timestamptz) -> timestamp"] {
        library.rewrite(signature, at_time_zone);
    }
    library.private("timezone", |call| {
        let mut clocks = Memo::new(|name| Ok(Clock::of(&named_zone(name)?)));
        let read = if is_instant(call.output) { Clock::instant } else { Clock::wall };
        call.map(|(zone, at): (&str, i64)| Ok(read(clocks.get(zone)?, at)))
    });
}

pub(super) fn swapped(mut arguments: Vec<Typed>) -> Vec<Typed> {
    arguments.reverse();
    arguments
}

fn add_days(mut arguments: Vec<Typed>, sign: i64, context: &Context) -> Result<Typed> {
    match arguments[1].constant_integer().filter(|days| days.unsigned_abs() < 366_000) {
        Some(days) => Ok(mapped(arguments.remove(0), vec![Map::Shift(sign * days * DAY)], &DATE, context)),
        None => context.private(if sign > 0 { "add_days" } else { "subtract_days" }, arguments, DATE),
    }
}

fn shift_dates(call: &Call, sign: i64) -> Result<ArrayRef> {
    call.map(|(date, days): (i32, i64)| {
        let moved = days.saturating_mul(sign).saturating_add(date.into());
        civil::checked(civil::days(moved)?).map(|_| moved as i32)
    })
}

fn add_interval(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let ty = arguments[0].ty.clone();
    let constant = Interval::of_constant(&arguments[1]);
    let Some((interval, length)) = constant.zip(constant.and_then(Interval::fixed_length)) else {
        return context.private("add_interval", arguments, ty);
    };
    let maps = if is_instant(&ty) && interval.days != 0 && !context.zone.is_utc() {
        let (first, last) = interval.micros_around_days();
        vec![Map::Shift(first), Map::AddDays(context.zone.clone(), interval.days.into()), Map::Shift(last)]
    } else {
        vec![Map::Shift(length)]
    };
    Ok(mapped(arguments.remove(0), maps, &ty, context))
}

/// Whole days on the clock, and the time that is left.
fn difference(call: &Call) -> Result<ArrayRef> {
    let clock = clock_of(call, 0);
    let is_instant = is_instant(call.data_type(0));
    call.map(|(a, b): (i64, i64)| {
        let start = civil::checked(a.min(b))?;
        let end = civil::checked(a.max(b))?;
        // Before 1970, DuckDB rounds the later instant up to a millisecond when it counts the days.
        let is_rounded = is_instant && end % 1000 < 0;
        let days = clock.days_between(start, if is_rounded { end - end % 1000 + start.rem_euclid(1000) } else { end });
        let rest = end - clock.add_days(start, days).0;
        let sign = (a - b).signum();
        Ok(Interval { months: 0, days: (sign * days) as i32, micros: sign * rest })
    })
}

fn at_time_zone(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let is_to_wall = is_instant(&arguments[1].ty);
    let output = if is_to_wall { TIMESTAMP } else { timestamptz(context.zone) };
    let Some(zone) = arguments[0].constant_text().map(named_zone).transpose()? else {
        return context.private("timezone", arguments, output);
    };
    let map = if is_to_wall { Map::ToWall(zone) } else { Map::ToInstant(zone) };
    Ok(mapped(arguments.remove(1), vec![map], &output, context))
}
