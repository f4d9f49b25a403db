//! `date_part`, its short forms such as `year`, and other readings of one time.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use chrono::Datelike;

use super::civil::{self, MONTHS, WEEKDAYS, is_instant};
use super::interval::Interval;
use super::units::{Length, Unit};
use super::{Memo, clock_of};
use crate::error::{Error, Result};
use crate::sql::library::{Argument, Call, Context, Library, Output};
use crate::sql::typed::Typed;
use crate::sql::types::{self, INTERVAL, TIME};
use crate::time::{DAY, HOUR, MINUTE, SECOND, civil};

/// The Julian day of 1970-01-01.
pub(super) const JULIAN_EPOCH: i64 = 2_440_588;

pub(super) fn register(library: &mut Library) {
    /// Each function has the name of its unit, and takes timestamps and the further types that are listed.
    macro_rules! short_forms {
        ($result:literal, $types:tt: $($name:literal)*) => {$(short_forms!($name $result $types);)*};
        ($name:literal $result:literal [$($ty:literal)*]) => {
            for signature in [
                concat!($name, "(timestamp) -> ", $result),
                concat!($name, "(timestamptz) -> ", $result),
                $(concat!($name, "(", $ty, ") -> ", $result)),*
            ] {
                library.rewrite(signature, |arguments, context| date_part([vec![Typed::text($name)], arguments].concat(), context));
            }
        };
    }
    short_forms!("bigint", ["interval"]: "millennium" "century" "decade" "year" "quarter" "month" "day" "dayofmonth");
    short_forms!("bigint", ["time" "interval"]: "hour" "minute" "second" "millisecond" "microsecond");
    short_forms!("bigint", []: "era" "isoyear" "week" "weekofyear" "yearweek" "dayofyear" "dayofweek" "weekday" "isodow");
    short_forms!("bigint", []: "timezone" "timezone_hour" "timezone_minute");
    short_forms!("double", ["time" "interval"]: "epoch");
    short_forms!("double", []: "julian");
    for signature in [
        "date_part datepart(text, timestamp) -> bigint",
        "date_part datepart(text, timestamptz) -> bigint",
        "date_part datepart(text, time) -> bigint",
        "date_part datepart(text, interval) -> bigint",
    ] {
        library.rewrite(signature, date_part);
    }
    library.private("date_part", |call| match *call.data_type(1) {
        INTERVAL => parts(call, of_interval, |interval, unit| (unit == Unit::Epoch).then(|| seconds_of(interval))),
        TIME => parts(call, of_time, |time, unit| (unit == Unit::Epoch).then(|| time as f64 / 1e6)),
        _ => parts_of_timestamps(call),
    });
    library.rewrite("nanosecond(any) -> bigint", |arguments, context| {
        context.private("thousandfold", vec![context.call("microsecond", arguments)?], DataType::Int64)
    });
    register_epochs(library);
    register_names(library);
}

fn register_epochs(library: &mut Library) {
    for signature in ["epoch_us(timestamp) -> bigint", "epoch_us(timestamptz) -> bigint", "epoch_us(time) -> bigint"] {
        library.kernel(signature, |call| call.map(|at: i64| Ok(at)));
    }
    for signature in ["epoch_ms(timestamp) -> bigint", "epoch_ms(timestamptz) -> bigint"] {
        library.kernel(signature, |call| call.map(|at: i64| Ok(at.saturating_add(500 * at.signum()) / 1000)));
    }
    library.kernel("epoch_ms(time) -> bigint", |call| call.map(|time: i64| Ok(time / 1000)));
    library.kernel("epoch_us(interval) -> bigint", |call| call.map(|interval| count(interval, 1)));
    library.kernel("epoch_ms(interval) -> bigint", |call| call.map(|interval| count(interval, 1000)));
    library.rewrite("epoch_ns(any) -> bigint", |arguments, context| {
        context.private("thousandfold", vec![context.call("epoch_us", arguments)?], DataType::Int64)
    });
    library.private("thousandfold", |call| call.map(|micros: i64| micros.checked_mul(1000).ok_or_else(too_many)));
}

fn register_names(library: &mut Library) {
    for signature in ["dayname(timestamp) -> text", "dayname(timestamptz) -> text"] {
        library.kernel(signature, |call| {
            on_wall(call, |wall| WEEKDAYS[civil(wall).weekday().num_days_from_sunday() as usize])
        });
    }
    for signature in ["monthname(timestamp) -> text", "monthname(timestamptz) -> text"] {
        library.kernel(signature, |call| on_wall(call, |wall| MONTHS[civil(wall).month0() as usize]));
    }
    for signature in ["last_day(timestamp) -> date", "last_day(timestamptz) -> date"] {
        library.kernel(signature, |call| {
            on_wall(call, |wall| (civil::first_of_month(civil::month_of(wall) + 1) / DAY - 1) as i32)
        });
    }
    for signature in ["days_in_month(timestamp) -> bigint", "days_in_month(timestamptz) -> bigint"] {
        library.kernel(signature, |call| on_wall(call, civil::days_in_month));
    }
    // No time is infinite here.
    for signature in ["isfinite(timestamp) -> boolean", "isfinite(timestamptz) -> boolean"] {
        library.kernel(signature, |call| call.map(|_: i64| Ok(true)));
    }
    for signature in ["isinf(timestamp) -> boolean", "isinf(timestamptz) -> boolean"] {
        library.kernel(signature, |call| call.map(|_: i64| Ok(false)));
    }
}

fn on_wall<R: Output>(call: &Call, read: impl Fn(i64) -> R) -> Result<ArrayRef> {
    let clock = clock_of(call, 0);
    call.map(|at: i64| Ok(read(clock.wall(at))))
}

fn too_many() -> Error {
    Error::data("a count of microseconds or nanoseconds does not fit a bigint").hint("use epoch_ms() or epoch()")
}

/// The whole length, with months of 30 days.
fn count(interval: Interval, unit: i64) -> Result<i64> {
    let days = i64::from(interval.months) * 30 + i64::from(interval.days);
    days.checked_mul(DAY / unit).and_then(|count| count.checked_add(interval.micros / unit)).ok_or_else(too_many)
}

/// The result is a double where the unit may have a fraction.
fn date_part(arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let unit = arguments[0].constant_text().map(Unit::parse).transpose()?;
    let is_whole = unit.is_some_and(|unit| !matches!(unit, Unit::Epoch | Unit::Julian));
    context.private("date_part", arguments, if is_whole { DataType::Int64 } else { DataType::Float64 })
}

/// `whole` and `fractional` each give `None` for the units that they lack.
fn parts<'a, A: Argument<'a> + Copy>(
    call: &'a Call,
    whole: impl Fn(A, Unit) -> Option<i64>,
    fractional: impl Fn(A, Unit) -> Option<f64>,
) -> Result<ArrayRef> {
    let whole = |value, unit: Unit| {
        whole(value, unit).ok_or_else(|| {
            Error::data(format!("a value of type {} has no {}", types::name(call.data_type(1)), unit.name()))
        })
    };
    let mut units = Memo::new(Unit::parse);
    if *call.output == DataType::Int64 {
        let unit = Unit::parse(call.reader::<&str>(0)?.get(0).unwrap_or_default())?;
        return call.map(|(_, value): (&str, A)| whole(value, unit));
    }
    call.map(|(unit, value): (&str, A)| {
        let unit = *units.get(unit)?;
        fractional(value, unit).map_or_else(|| Ok(whole(value, unit)? as f64), Ok)
    })
}

fn parts_of_timestamps(call: &Call) -> Result<ArrayRef> {
    let clock = clock_of(call, 1);
    let is_instant = is_instant(call.data_type(1));
    let whole = |at: i64, unit| {
        let offset = clock.offset(at);
        let wall = at.saturating_add(offset);
        match unit {
            Unit::Timezone => Some(offset / SECOND),
            Unit::TimezoneHour => Some(offset / HOUR),
            Unit::TimezoneMinute => Some(offset / MINUTE % 60),
            // For instants, DuckDB counts the years before Christ upwards.
            Unit::Year if is_instant => Some(civil(wall).year_ce().1.into()),
            Unit::Decade if is_instant => Some(i64::from(civil(wall).year_ce().1) / 10),
            _ => of_date(wall, unit).or_else(|| of_time(wall.rem_euclid(DAY), unit)),
        }
    };
    parts(call, whole, |at, unit| match unit {
        Unit::Epoch => Some(at as f64 / 1e6),
        Unit::Julian => {
            let wall = clock.wall(at);
            Some((wall.div_euclid(DAY) + JULIAN_EPOCH) as f64 + wall.rem_euclid(DAY) as f64 / DAY as f64)
        }
        _ => None,
    })
}

pub(super) fn of_date(wall: i64, unit: Unit) -> Option<i64> {
    let date = civil(wall).date();
    let year = i64::from(date.year());
    let ordinal = |years: i64| if year > 0 { (year - 1) / years + 1 } else { year / years - 1 };
    Some(match unit {
        Unit::Millennium => ordinal(1000),
        Unit::Century => ordinal(100),
        Unit::Decade => year / 10,
        Unit::Year => year,
        Unit::Quarter => date.quarter().into(),
        Unit::Month => date.month().into(),
        Unit::Week => date.iso_week().week().into(),
        Unit::Day => date.day().into(),
        Unit::Era => (year > 0).into(),
        Unit::IsoYear => date.iso_week().year().into(),
        Unit::YearWeek => {
            let year = i64::from(date.iso_week().year());
            year * 100 + i64::from(date.iso_week().week()) * if year > 0 { 1 } else { -1 }
        }
        Unit::DayOfYear => date.ordinal().into(),
        Unit::DayOfWeek => date.weekday().num_days_from_sunday().into(),
        Unit::IsoDayOfWeek => date.weekday().number_from_monday().into(),
        _ => return None,
    })
}

/// The milliseconds and microseconds include the seconds.
fn of_time(micros: i64, unit: Unit) -> Option<i64> {
    match unit.length()? {
        Length::Micros(HOUR) => Some(micros / HOUR),
        Length::Micros(MINUTE) => Some(micros % HOUR / MINUTE),
        Length::Micros(length) => Some(micros % MINUTE / length),
        _ => None,
    }
}

fn of_interval(interval: Interval, unit: Unit) -> Option<i64> {
    let months = i64::from(interval.months);
    match unit.length()? {
        Length::Months(1) => Some(months % 12),
        Length::Months(3) => Some(months % 12 / 3 + 1),
        Length::Months(length) => Some(months / length),
        Length::Days(1) => Some(interval.days.into()),
        _ => of_time(interval.micros, unit),
    }
}

/// A year has 365.25 days, and a further month 30.
fn seconds_of(Interval { months, days, micros }: Interval) -> f64 {
    let days = f64::from(months / 12) * 365.25 + f64::from(months % 12 * 30) + f64::from(days);
    days * 86_400.0 + micros as f64 / 1e6
}
