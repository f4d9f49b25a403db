//! The proleptic Gregorian calendar, on wall times. Months are counted from January of the year 0.

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate, NaiveTime};

use crate::error::{Error, Result};
use crate::time::{DAY, FARTHEST, Span, civil, micros};

/// About 100,000 years to each side of 1970. No sum or difference of two such times overflows.
pub(in crate::sql) const RANGE: Span = Span { start: -FARTHEST / 2, end: FARTHEST / 2 };
/// The first Monday after 1970 began.
pub(in crate::sql) const MONDAY: i64 = 4 * DAY;

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub(in crate::sql) fn is_instant(ty: &DataType) -> bool {
    matches!(ty, DataType::Timestamp(_, Some(_)))
}

pub(in crate::sql) fn out_of_range() -> Error {
    Error::data("a date or a time is out of range").hint("times reach about 100,000 years to each side of 1970")
}

pub(in crate::sql) fn checked(at: i64) -> Result<i64> {
    if RANGE.contains(at) { Ok(at) } else { Err(out_of_range()) }
}

pub(super) fn moved(at: i64, by: i64) -> Result<i64> {
    checked(at.saturating_add(by))
}

/// So many days in microseconds.
pub(super) fn days(count: i64) -> Result<i64> {
    count.checked_mul(DAY).ok_or_else(out_of_range)
}

pub(in crate::sql) fn shifted(span: Span, by: i64) -> Span {
    Span::new(span.start.saturating_add(by), span.end.saturating_add(by))
}

pub(super) fn midnight(date: NaiveDate) -> i64 {
    micros(date.and_time(NaiveTime::MIN))
}

/// The midnight of a date, if there is such a date.
pub(in crate::sql) fn date(year: i64, month: i64, day: i64) -> Option<i64> {
    NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).map(midnight)
}

pub(in crate::sql) fn month_of(wall: i64) -> i64 {
    let date = civil(wall);
    i64::from(date.year()) * 12 + i64::from(date.month0())
}

/// Months that are out of range stay so, and do not overflow.
pub(in crate::sql) fn first_of_month(month: i64) -> i64 {
    date(month.div_euclid(12).clamp(-190_000, 190_000), month.rem_euclid(12) + 1, 1).unwrap_or_default()
}

pub(super) fn days_in_month(wall: i64) -> i64 {
    civil(wall).num_days_in_month().into()
}

/// A day that the month lacks becomes its last.
pub(super) fn add_months(wall: i64, months: i64) -> i64 {
    if months == 0 {
        return wall;
    }
    let first = first_of_month(month_of(wall) + months);
    first + i64::from(civil(wall).day0()).min(days_in_month(first) - 1) * DAY + wall.rem_euclid(DAY)
}

/// The Monday of the week that has the 4th of January.
pub(in crate::sql) fn first_of_iso_year(year: i64) -> i64 {
    let fourth = first_of_month(year * 12) + 3 * DAY;
    fourth - (fourth - MONDAY).rem_euclid(7 * DAY)
}
