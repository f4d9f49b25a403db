//! Times and intervals that are made from numbers, or read from the run's clock.

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;

use super::civil::{self, checked, out_of_range};
use super::interval::{Interval, too_long};
use crate::error::{Error, Result};
use crate::sql::library::{Call, Context, Library};
use crate::sql::typed::Typed;
use crate::sql::types::{DATE, TIME, TIMESTAMP, timestamptz};
use crate::time::{DAY, HOUR, MINUTE, SECOND};

pub(super) fn register(library: &mut Library) {
    register_times(library);
    register_intervals(library);
    register_clock(library);
}

fn register_times(library: &mut Library) {
    library.kernel("make_date(bigint, bigint, bigint) -> date", |call| {
        call.map(|(year, month, day)| Ok((date(year, month, day)? / DAY) as i32))
    });
    library.kernel("make_date(bigint) -> date", |call| {
        call.map(|days: i64| checked(civil::days(days)?).map(|_| days as i32))
    });
    library.kernel("make_time(bigint, bigint, double) -> time", |call| {
        call.map(|(hour, minute, second)| time(hour, minute, second))
    });
    library.kernel("make_timestamp(bigint, bigint, bigint, bigint, bigint, double) -> timestamp", |call| {
        call.map(|(year, month, day, hour, minute, second)| Ok(date(year, month, day)? + time(hour, minute, second)?))
    });
    library.rewrite(
        "make_timestamptz(bigint, bigint, bigint, bigint, bigint, double) -> timestamptz",
        |arguments, context| context.cast(context.call("make_timestamp", arguments)?, &timestamptz(context.zone)),
    );
    library.rewrite(
        "make_timestamptz(bigint, bigint, bigint, bigint, bigint, double, text) -> timestamptz",
        |mut arguments, context| {
            let zone = arguments.remove(6);
            context.call("timezone", vec![zone, context.call("make_timestamp", arguments)?])
        },
    );
    library.kernel("make_timestamp(bigint) -> timestamp", |call| since_1970(call, 1));
    library.kernel("make_timestamptz(bigint) -> timestamptz", |call| since_1970(call, 1));
    library.kernel("make_timestamp_ms epoch_ms(bigint) -> timestamp", |call| since_1970(call, 1000));
    library.kernel("to_timestamp(double) -> timestamptz", |call| {
        call.map(|seconds| checked(rounded(seconds, SECOND).ok_or_else(out_of_range)?))
    });
}

fn register_intervals(library: &mut Library) {
    library.kernel("to_millennia(bigint) -> interval", |call| intervals(call, 12_000, 0, 0));
    library.kernel("to_centuries(bigint) -> interval", |call| intervals(call, 1200, 0, 0));
    library.kernel("to_decades(bigint) -> interval", |call| intervals(call, 120, 0, 0));
    library.kernel("to_years(bigint) -> interval", |call| intervals(call, 12, 0, 0));
    library.kernel("to_quarters(bigint) -> interval", |call| intervals(call, 3, 0, 0));
    library.kernel("to_months(bigint) -> interval", |call| intervals(call, 1, 0, 0));
    library.kernel("to_weeks(bigint) -> interval", |call| intervals(call, 0, 7, 0));
    library.kernel("to_days(bigint) -> interval", |call| intervals(call, 0, 1, 0));
    library.kernel("to_hours(bigint) -> interval", |call| intervals(call, 0, 0, HOUR));
    library.kernel("to_minutes(bigint) -> interval", |call| intervals(call, 0, 0, MINUTE));
    library.kernel("to_seconds(double) -> interval", |call| fractional_intervals(call, SECOND));
    library.kernel("to_milliseconds(double) -> interval", |call| fractional_intervals(call, 1000));
    library.kernel("to_microseconds(bigint) -> interval", |call| intervals(call, 0, 0, 1));
    library.sql("date(any)", "CAST($1 AS date)");
    library.refuse("make_interval(any...)", "add to_years(), to_months(), to_days(), to_hours() and to_seconds()");
}

fn register_clock(library: &mut Library) {
    library
        .rewrite("now current_timestamp get_current_timestamp transaction_timestamp() -> timestamptz", |_, context| {
            Ok(instant(context.now(), context))
        });
    library
        .rewrite("today current_date() -> date", |_, context| context.cast(instant(context.today(), context), &DATE));
    library.rewrite("localtimestamp current_localtimestamp() -> timestamp", |_, context| {
        context.cast(instant(context.now(), context), &TIMESTAMP)
    });
    library.rewrite("localtime current_localtime current_time get_current_time() -> time", |_, context| {
        context.cast(instant(context.now(), context), &TIME)
    });
    library.rewrite("ago(interval) -> timestamptz", |arguments, context| {
        context.call("-", [vec![instant(context.now(), context)], arguments].concat())
    });
}

fn instant(at: i64, context: &Context) -> Typed {
    Typed::of(ScalarValue::TimestampMicrosecond(Some(at), Some(context.zone.arrow_name())))
}

fn date(year: i64, month: i64, day: i64) -> Result<i64> {
    checked(civil::date(year, month, day).ok_or_else(|| Error::data(format!("there is no date {year}-{month}-{day}")))?)
}

/// A leap second runs on into the next minute.
fn time(hour: i64, minute: i64, second: f64) -> Result<i64> {
    let is_within_day = (0..24).contains(&hour) && (0..60).contains(&minute) && (0.0..61.0).contains(&second);
    if !is_within_day && (hour, minute, second) != (24, 0, 0.0) {
        return Err(Error::data(format!("there is no time {hour}:{minute}:{second}")));
    }
    Ok(hour * HOUR + minute * MINUTE + second as i64 * SECOND + (second.fract() * 1e6).round() as i64)
}

pub(super) fn since_1970(call: &Call, unit: i64) -> Result<ArrayRef> {
    call.map(|count: i64| checked(count.saturating_mul(unit)))
}

fn rounded(count: f64, unit: i64) -> Option<i64> {
    count.is_finite().then(|| (count * unit as f64).round_ties_even() as i64)
}

fn intervals(call: &Call, months: i32, days: i32, micros: i64) -> Result<ArrayRef> {
    call.map(|count| Interval { months, days, micros }.times(count))
}

fn fractional_intervals(call: &Call, unit: i64) -> Result<ArrayRef> {
    call.map(|count| Ok(Interval { micros: rounded(count, unit).ok_or_else(too_long)?, ..Interval::default() }))
}
