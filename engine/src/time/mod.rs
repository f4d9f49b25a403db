//! Spans, calendars and templates. An instant is microseconds since 1970 in UTC. A *wall time* is
//! what a zone's clocks show, counted the same way; a date is the wall time of its midnight.

mod calendar;
mod period;
mod template;
mod zone;

pub use calendar::{Calendar, Every};
use chrono::{DateTime, NaiveDateTime};
pub use period::Period;
use serde::{Deserialize, Serialize};
pub use template::{Field, Part, Template};
pub use zone::Zone;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The instants from `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "(i64, i64)", into = "(i64, i64)")]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    pub const ALL: Self = Self { start: i64::MIN, end: i64::MAX };
    pub const EMPTY: Self = Self { start: 0, end: 0 };

    pub fn new(start: i64, end: i64) -> Self {
        Self { start, end }
    }

    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    pub fn contains(self, instant: i64) -> bool {
        self.start <= instant && instant < self.end
    }

    /// Quick, and sure only when it says yes: it may fail for times that are thousands of centuries apart.
    pub(crate) fn contains_all(self, instants: &[i64]) -> bool {
        let (first, last) = (self.start.max(-FARTHEST / 2), self.end.min(FARTHEST / 2).saturating_sub(1));
        crate::simd::vectorised(|| {
            instants.iter().fold(0, |signs, at| signs | at.wrapping_sub(first) | last.wrapping_sub(*at))
        }) >= 0
            && first <= last
    }

    pub fn covers(self, other: Self) -> bool {
        other.is_empty() || (self.start <= other.start && other.end <= self.end)
    }

    pub fn intersect(self, other: Self) -> Self {
        Self::new(self.start.max(other.start), self.end.min(other.end))
    }

    /// The shortest span that covers both.
    pub fn hull(self, other: Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other,
            (_, true) => self,
            _ => Self::new(self.start.min(other.start), self.end.max(other.end)),
        }
    }

    /// Moves each end that is not infinite.
    pub(crate) fn map(self, start: impl FnOnce(i64) -> i64, end: impl FnOnce(i64) -> i64) -> Self {
        if self.is_empty() {
            return Self::EMPTY;
        }
        Self {
            start: if self.start == i64::MIN { self.start } else { start(self.start) },
            end: if self.end == i64::MAX { self.end } else { end(self.end) },
        }
    }
}

impl From<(i64, i64)> for Span {
    fn from((start, end): (i64, i64)) -> Self {
        Self { start, end }
    }
}

impl From<Span> for (i64, i64) {
    fn from(span: Span) -> Self {
        (span.start, span.end)
    }
}

/// About 200,000 years: far enough inside chrono's range that calendar arithmetic cannot leave it.
pub(crate) const FARTHEST: i64 = 200_000 * 365 * DAY;

pub(crate) fn civil(wall: i64) -> NaiveDateTime {
    DateTime::from_timestamp_micros(wall.clamp(-FARTHEST, FARTHEST)).unwrap_or_default().naive_utc()
}

pub(crate) fn micros(civil: NaiveDateTime) -> i64 {
    civil.and_utc().timestamp_micros()
}

pub(crate) fn floor(value: i64, unit: i64) -> i64 {
    value - value.rem_euclid(unit)
}

/// Serialises an instant as RFC 3339 text.
pub(crate) fn as_text<S: serde::Serializer>(instant: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&Zone::utc().show(*instant))
}
