//! The functions of time that only DataFusion has. Its own take seconds since 1970 for a wall time in the session's
//! zone, and end in the year 2262.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use chrono::format::{Item, Parsed, StrftimeItems, parse};

use super::civil::{self, checked};
use super::clock::{Clock, named_zone};
use super::make::since_1970;
use crate::error::{Error, Result, quote};
use crate::sql::library::{Call, Context, Library};
use crate::sql::maps::{Map, mapped};
use crate::sql::typed::Typed;
use crate::sql::types::{DATE, TIMESTAMP, timestamptz};
use crate::time::{DAY, SECOND, micros};

pub(super) fn register(library: &mut Library) {
    library.kernel("to_timestamp_seconds from_unixtime(bigint) -> timestamptz", |call| since_1970(call, SECOND));
    library.kernel("to_timestamp_millis(bigint) -> timestamptz", |call| since_1970(call, 1000));
    library.kernel("to_timestamp_micros(bigint) -> timestamptz", |call| since_1970(call, 1));
    library
        .kernel("to_timestamp_nanos(bigint) -> timestamptz", |call| call.map(|nanos: i64| Ok(nanos.div_euclid(1000))));
    library.rewrite("from_unixtime(bigint, text) -> timestamptz", |mut arguments, context| {
        // The zone only said how to show the instant.
        arguments.remove(1).constant_text().map(named_zone).transpose()?;
        context.call("from_unixtime", arguments)
    });

    /// Takes text, with any formats of chrono's to try, or a time. It gives an instant in whole units.
    macro_rules! instants {
        ($($name:literal: $unit:expr),*) => {$(
            for signature in [concat!($name, "(text, text...) -> timestamptz"), concat!($name, "(timestamptz) -> timestamptz")] {
                library.rewrite(signature, |arguments, context| instant(arguments, $unit, context));
            }
        )*};
    }
    instants!("to_timestamp_seconds": SECOND, "to_timestamp_millis": 1000, "to_timestamp_micros to_timestamp_nanos": 1);
    library.kernel("to_timestamp_seconds from_unixtime(double) -> timestamptz", |call| whole_units(call, SECOND));
    library.kernel("to_timestamp_millis(double) -> timestamptz", |call| whole_units(call, 1000));
    library.kernel("to_timestamp_micros(double) -> timestamptz", |call| whole_units(call, 1));
    library.rewrite("to_timestamp(timestamptz) -> timestamptz", |arguments, context| instant(arguments, 1, context));
    library.rewrite("to_timestamp(text) -> timestamptz", |mut arguments, context| {
        match arguments[0].constant_text().is_some_and(|text| text.trim().parse::<f64>().is_ok()) {
            true => context.call("to_timestamp", vec![context.cast(arguments.remove(0), &DataType::Float64)?]),
            false => instant(arguments, 1, context),
        }
    });
    library.private("parse_with_chrono", |call| {
        let formats = (1..call.arguments.len()).filter_map(|at| call.constant(at)?.try_as_str()?);
        let formats: Vec<Vec<_>> = formats.map(|format| StrftimeItems::new(format).collect()).collect();
        let clock = Clock::of(call.zone);
        call.map(|text: &str| {
            let found = formats.iter().find_map(|format| read(text, format, &clock));
            checked(found.ok_or_else(|| Error::data(format!("{} is not a time in the given format", quote(text))))?)
        })
    });

    for signature in ["to_unixtime(text, text...) -> bigint", "to_unixtime(timestamptz) -> bigint"] {
        library.rewrite(signature, |arguments, context| {
            context.private("whole_seconds", vec![instant(arguments, 1, context)?], DataType::Int64)
        });
    }
    library.private("whole_seconds", |call| call.map(|at: i64| Ok(at / SECOND)));
    library.kernel("to_unixtime(date) -> bigint", |call| call.map(|days: i32| Ok(i64::from(days) * (DAY / SECOND))));
    library.stock("to_unixtime(bigint) -> bigint", "to_unixtime");
    library.stock("to_unixtime(double) -> bigint", "to_unixtime");
    for signature in ["to_local_time(timestamp) -> timestamp", "to_local_time(timestamptz) -> timestamp"] {
        library.rewrite(signature, |mut arguments, context| context.cast(arguments.remove(0), &TIMESTAMP));
    }
    for signature in ["to_date(text) -> date", "to_date(timestamp) -> date", "to_date(timestamptz) -> date"] {
        library.rewrite(signature, |mut arguments, context| context.cast(arguments.remove(0), &DATE));
    }
    library.rewrite("to_date(bigint) -> date", |arguments, context| context.call("make_date", arguments));
}

/// Drops the fraction.
fn whole_units(call: &Call, unit: i64) -> Result<ArrayRef> {
    call.map(
        |count: f64| {
            if count.is_nan() { Err(civil::out_of_range()) } else { checked((count as i64).saturating_mul(unit)) }
        },
    )
}

fn instant(mut arguments: Vec<Typed>, unit: i64, context: &Context) -> Result<Typed> {
    let ty = timestamptz(context.zone);
    if arguments[1..].iter().any(|format| format.constant().is_none()) {
        return Err(Error::data("the format of a time must be a constant").hint("give several to try them in turn"));
    }
    let instant = match arguments.len() {
        1 => context.cast(arguments.remove(0), &ty)?,
        _ => context.private("parse_with_chrono", arguments, ty.clone())?,
    };
    Ok(if unit == 1 { instant } else { mapped(instant, vec![Map::Floor(unit)], &ty, context) })
}

fn read(text: &str, format: &[Item], clock: &Clock) -> Option<i64> {
    let mut parsed = Parsed::new();
    parse(&mut parsed, text, format.iter()).ok()?;
    if let Ok(instant) = parsed.to_datetime() {
        return Some(instant.timestamp_micros());
    }
    let wall = parsed.to_naive_datetime_with_offset(0).map(micros);
    let date = parsed.to_naive_date().ok().filter(|_| parsed.hour_mod_12().is_none());
    Some(clock.instant(wall.ok().or(date.map(civil::midnight))?))
}
