//! `date_diff` counts the boundaries between two times, `date_sub` the whole units, and `age` goes field by field.

use arrow::array::ArrayRef;
use chrono::Datelike;

use super::civil::{self, checked, is_instant};
use super::clock::Clock;
use super::interval::Interval;
use super::truncate::truncation;
use super::units::{Length, Unit};
use super::{Memo, clock_of};
use crate::error::{Error, Result};
use crate::sql::library::{Call, Context, Library};
use crate::sql::maps::Chain;
use crate::sql::typed::Typed;
use crate::sql::types::{TIME, TIMESTAMP};
use crate::time::{DAY, civil, floor};

pub(super) fn register(library: &mut Library) {
    for signature in [
        "date_diff datediff(text, timestamp, timestamp) -> bigint",
        "date_diff datediff(text, timestamptz, timestamptz) -> bigint",
        "date_diff datediff(text, time, time) -> bigint",
    ] {
        library.kernel(signature, date_diff);
    }
    for signature in [
        "date_sub datesub(text, timestamp, timestamp) -> bigint",
        "date_sub datesub(text, timestamptz, timestamptz) -> bigint",
        "date_sub datesub(text, time, time) -> bigint",
    ] {
        library.kernel(signature, date_sub);
    }
    // These make a string beside a date a date too.
    library.rewrite("date_diff datediff(text, date, date) -> bigint", |arguments, context| {
        on_dates("date_diff", arguments, context)
    });
    library.rewrite("date_sub datesub(text, date, date) -> bigint", |arguments, context| {
        on_dates("date_sub", arguments, context)
    });
    library.refuse("date_sub datesub(any, any)", "write date - INTERVAL (n) DAY, or date_sub('day', start, end)");

    for signature in ["age(timestamp, timestamp) -> interval", "age(timestamptz, timestamptz) -> interval"] {
        library.kernel(signature, |call| {
            let clock = clock_of(call, 0);
            call.map(|(a, b): (i64, i64)| age(checked(clock.wall(a))?, checked(clock.wall(b))?))
        });
    }
    for signature in ["age(timestamp) -> interval", "age(timestamptz) -> interval"] {
        library.rewrite(signature, |arguments, context| {
            context.call("age", [vec![context.call("today", Vec::new())?], arguments].concat())
        });
    }
}

fn on_dates(name: &str, mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    for date in arguments.split_off(1) {
        arguments.push(context.cast(date, &TIMESTAMP)?);
    }
    context.call(name, arguments)
}

fn step(unit: Unit, call: &Call) -> Result<Length> {
    match unit.step()? {
        Length::Months(_) | Length::Days(_) if *call.data_type(1) == TIME => {
            Err(Error::data(format!("a value of type time has no {}", unit.name())))
        }
        step => Ok(step),
    }
}

fn date_diff(call: &Call) -> Result<ArrayRef> {
    let clock = clock_of(call, 1);
    let zone = is_instant(call.data_type(1)).then_some(call.zone);
    let mut units = Memo::new(|name| {
        let unit = Unit::parse(name)?;
        // Weeks are any seven days.
        let is_week = unit == Unit::Week || (unit == Unit::YearWeek && zone.is_none());
        Ok((unit, step(unit, call)?, Chain::new(&truncation(if is_week { Unit::Day } else { unit }, zone)?)))
    });
    call.map(|(unit, start, end): (&str, i64, i64)| {
        let (unit, step, truncation) = units.get(unit)?;
        let iso_year = |at| i64::from(civil(clock.wall(at)).iso_week().year());
        Ok(match unit {
            Unit::IsoYear => iso_year(end) - iso_year(start),
            _ => whole_units(&clock, *step, truncation.value(start)?, truncation.value(end)?),
        })
    })
}

fn date_sub(call: &Call) -> Result<ArrayRef> {
    let clock = clock_of(call, 1);
    let is_instant = is_instant(call.data_type(1));
    let mut steps = Memo::new(|name| step(Unit::parse(name)?, call));
    call.map(|(unit, start, end): (&str, i64, i64)| {
        let step = *steps.get(unit)?;
        let count = |start, end| Ok(whole_units(&clock, step, checked(start)?, checked(end)?));
        match step {
            // DuckDB's calendar of instants sees only milliseconds.
            Length::Months(_) | Length::Days(_) if is_instant => count(floor(start, 1000), end / 1000 * 1000),
            _ if start > end => count(end, start).map(|count| -count),
            _ => count(start, end),
        }
    })
}

fn whole_units(clock: &Clock, step: Length, start: i64, end: i64) -> i64 {
    match step {
        Length::Months(months) => clock.months_between(start, end) / months,
        Length::Days(days) => clock.days_between(start, end) / days,
        Length::Micros(micros) => (end - start) / micros,
    }
}

/// Days are borrowed from the month of the earlier time.
fn age(end: i64, start: i64) -> Result<Interval> {
    if end < start {
        return age(start, end)?.times(-1);
    }
    let within_month = |at: i64| at - civil::first_of_month(civil::month_of(at));
    let mut months = civil::month_of(end) - civil::month_of(start);
    let mut rest = within_month(end) - within_month(start);
    if rest < 0 {
        months -= 1;
        rest += civil::days_in_month(start) * DAY;
    }
    Interval::new(months.into(), (rest / DAY).into(), (rest % DAY).into())
}
