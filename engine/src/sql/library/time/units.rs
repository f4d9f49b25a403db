//! The units of `date_part`, `date_trunc`, `date_diff` and intervals, in all their spellings.

use crate::error::{Error, Result, quote};
use crate::time::{DAY, HOUR, MINUTE, SECOND};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::sql) enum Unit {
    Millennium,
    Century,
    Decade,
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Era,
    IsoYear,
    YearWeek,
    DayOfYear,
    DayOfWeek,
    IsoDayOfWeek,
    Julian,
    Epoch,
    Timezone,
    TimezoneHour,
    TimezoneMinute,
}

/// What a unit counts.
#[derive(Debug, Clone, Copy)]
pub(in crate::sql) enum Length {
    Months(i64),
    Days(i64),
    Micros(i64),
}

impl Unit {
    pub fn find(name: &str) -> Option<Self> {
        Some(match &*name.to_ascii_lowercase() {
            "millennium" | "millenniums" | "millennia" | "millenium" | "mil" | "mils" => Self::Millennium,
            "century" | "centuries" | "cent" | "c" => Self::Century,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "year" | "years" | "yr" | "yrs" | "y" => Self::Year,
            "quarter" | "quarters" => Self::Quarter,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "week" | "weeks" | "weekofyear" | "w" => Self::Week,
            "day" | "days" | "dayofmonth" | "d" => Self::Day,
            "hour" | "hours" | "hr" | "hrs" | "h" => Self::Hour,
            "minute" | "minutes" | "min" | "mins" | "m" => Self::Minute,
            "second" | "seconds" | "sec" | "secs" | "s" => Self::Second,
            "millisecond" | "milliseconds" | "msecond" | "mseconds" | "msec" | "msecs" | "ms" => Self::Millisecond,
            "microsecond" | "microseconds" | "usecond" | "useconds" | "usec" | "usecs" | "us" => Self::Microsecond,
            "era" => Self::Era,
            "isoyear" => Self::IsoYear,
            "yearweek" => Self::YearWeek,
            "dayofyear" | "doy" => Self::DayOfYear,
            "dayofweek" | "weekday" | "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "julian" | "jd" => Self::Julian,
            "epoch" => Self::Epoch,
            "timezone" => Self::Timezone,
            "timezone_hour" => Self::TimezoneHour,
            "timezone_minute" => Self::TimezoneMinute,
            _ => return None,
        })
    }

    pub fn parse(name: &str) -> Result<Self> {
        Self::find(name).ok_or_else(|| Error::data(format!("{} is not a unit of time", quote(name))).hint(COMMON))
    }

    /// For the units of an interval.
    pub fn length(self) -> Option<Length> {
        Some(match self {
            Self::Millennium => Length::Months(12_000),
            Self::Century => Length::Months(1200),
            Self::Decade => Length::Months(120),
            Self::Year => Length::Months(12),
            Self::Quarter => Length::Months(3),
            Self::Month => Length::Months(1),
            Self::Week => Length::Days(7),
            Self::Day => Length::Days(1),
            Self::Hour => Length::Micros(HOUR),
            Self::Minute => Length::Micros(MINUTE),
            Self::Second => Length::Micros(SECOND),
            Self::Millisecond => Length::Micros(1000),
            Self::Microsecond => Length::Micros(1),
            _ => return None,
        })
    }

    /// The length that the unit steps by: the day of the week, say, changes each day.
    pub fn step(self) -> Result<Length> {
        let unit = match self {
            Self::IsoYear => Self::Year,
            Self::YearWeek => Self::Week,
            Self::DayOfYear | Self::DayOfWeek | Self::IsoDayOfWeek | Self::Julian => Self::Day,
            Self::Epoch => Self::Second,
            other => other,
        };
        unit.length().ok_or_else(|| Error::data(format!("time is not counted in {}s", self.name())).hint(COMMON))
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Length {
    /// With days of 24 hours. Months have none.
    pub fn micros(self) -> Option<i64> {
        match self {
            Self::Months(_) => None,
            Self::Days(days) => Some(days * DAY),
            Self::Micros(micros) => Some(micros),
        }
    }
}

const COMMON: &str = "use 'year', 'quarter', 'month', 'week', 'day', 'hour', 'minute' or 'second'";
