//! A zone's clock, as DuckDB reads it.
//!
//! A wall time that clocks show twice is the later instant, and one that they skip is read with the offset from
//! before the change, which moves it forward. The calendars of tables follow [`Zone::reach`] instead.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use chrono::Datelike;
use parking_lot::Mutex;

use super::civil::{self, first_of_month};
use super::interval::Interval;
use crate::error::{Error, Result, quote};
use crate::time::{DAY, FARTHEST, SECOND, Span, Zone, civil};

/// Each change of a zone's offset, in order. The first is before all times.
#[derive(Debug, Clone)]
pub(in crate::sql) struct Clock(Arc<[Change]>);

#[derive(Debug, Clone, Copy)]
struct Change {
    at: i64,
    offset: i64,
}

/// Times that all have the same offset.
#[derive(Debug, Clone, Copy)]
pub(in crate::sql) struct Stretch {
    pub span: Span,
    pub offset: i64,
}

/// The zone database lists changes between these years.
const FIRST_YEAR: i64 = 1840;
const LAST_YEAR: i64 = 2099;
const END_OF_LIST: i64 = 47_176 * DAY;

fn first_of_march(year: i64) -> i64 {
    first_of_month(year * 12 + 2)
}

impl Clock {
    pub fn of(zone: &Zone) -> Self {
        static BY_ZONE: LazyLock<Mutex<HashMap<Zone, Clock>>> = LazyLock::new(Mutex::default);
        BY_ZONE.lock().entry(zone.clone()).or_insert_with(|| Self(changes(zone).into())).clone()
    }

    /// The clock that shows values of this type in a session whose zone is `zone`.
    pub fn for_type(ty: &DataType, zone: &Zone) -> Self {
        if civil::is_instant(ty) { Self::of(zone) } else { Self::of(&Zone::utc()) }
    }

    pub fn around_instant(&self, instant: i64) -> Stretch {
        self.stretch(instant, |change| change.at)
    }

    pub fn around_wall(&self, wall: i64) -> Stretch {
        self.stretch(wall, |change| change.at + change.offset)
    }

    pub fn offset(&self, instant: i64) -> i64 {
        self.around_instant(instant).offset
    }

    pub fn wall(&self, instant: i64) -> i64 {
        instant.saturating_add(self.offset(instant))
    }

    pub fn instant(&self, wall: i64) -> i64 {
        wall.saturating_sub(self.around_wall(wall).offset)
    }

    #[inline]
    fn stretch(&self, at: i64, start: impl Fn(&Change) -> i64) -> Stretch {
        let listed = |at: i64| {
            let next = self.0.partition_point(|change| start(change) <= at).max(1);
            let change = &self.0[next - 1];
            Stretch { span: Span::new(start(change), self.0.get(next).map_or(FARTHEST, &start)), offset: change.offset }
        };
        if self.0.len() == 1 {
            return listed(at);
        }
        if at < END_OF_LIST {
            let stretch = listed(at);
            return Stretch { span: stretch.span.intersect(Span::new(-FARTHEST, END_OF_LIST)), ..stretch };
        }
        // Later years repeat a listed one whose dates fall on the same weekdays, counted from March.
        let date = civil(at);
        let year = i64::from(date.year()) - i64::from(date.month() < 3);
        let whole_year = Span::new(first_of_march(year), first_of_march(year + 1));
        let mut distances = (LAST_YEAR - 11..LAST_YEAR).map(|twin| whole_year.start - first_of_march(twin));
        let distance = distances.find(|distance| distance % (7 * DAY) == 0).unwrap_or_default();
        let twin = listed(at - distance);
        Stretch { span: civil::shifted(twin.span, distance).intersect(whole_year), ..twin }
    }

    /// The same wall time, `days` later; and the instants around `instant` that move just as far.
    /// In a repeated hour it keeps its offset if it can, and in a skipped one it moves forward.
    pub fn add_days(&self, instant: i64, days: i64) -> (i64, Span) {
        let mut around = Span::ALL;
        let mut offset = |at: i64| {
            let stretch = self.around_instant(at);
            around = around.intersect(civil::shifted(stretch.span, instant - at));
            stretch.offset
        };
        let before = offset(instant);
        let moved = instant + days * DAY;
        let correction = (before - offset(moved)) % DAY;
        let keeps_wall = (offset(moved + correction) + correction - before) % DAY == 0;
        (if keeps_wall || correction > 0 { moved + correction } else { moved }, around)
    }

    pub fn add_months(&self, instant: i64, months: i64) -> i64 {
        if months == 0 { instant } else { self.instant(civil::add_months(self.wall(instant), months)) }
    }

    pub fn add(&self, instant: i64, interval: Interval) -> Result<i64> {
        let (first, last) = interval.micros_around_days();
        let moved = civil::checked(self.add_months(civil::moved(instant, first)?, interval.months.into()))?;
        civil::moved(moved, civil::days(interval.days.into())?)?;
        civil::moved(self.add_days(moved, interval.days.into()).0, last)
    }

    /// How many whole days can be added to `start`, or taken from it, without passing `end`.
    pub fn days_between(&self, start: i64, end: i64) -> i64 {
        whole_steps(start, end, (end - start) / DAY, |days| self.add_days(start, days).0)
    }

    pub fn months_between(&self, start: i64, end: i64) -> i64 {
        whole_steps(start, end, civil::month_of(end) - civil::month_of(start), |months| self.add_months(start, months))
    }
}

/// `guess` is at most two steps short.
fn whole_steps(start: i64, end: i64, guess: i64, after: impl Fn(i64) -> i64) -> i64 {
    let sign = (end - start).signum();
    let mut steps = guess + 2 * sign;
    while steps != 0 && (after(steps) - end) * sign > 0 {
        steps -= sign;
    }
    steps * sign.abs()
}

/// The library does not list its changes, so they are searched for. None has been undone within two days.
fn changes(zone: &Zone) -> Vec<Change> {
    let mut at = first_of_march(FIRST_YEAR);
    let mut offset = zone.offset_at(at);
    let mut changes = vec![Change { at: -FARTHEST, offset }];
    let end = if zone.is_utc() { at } else { first_of_month((LAST_YEAR + 1) * 12) };
    while at < end {
        let mut after = at + 2 * DAY;
        if zone.offset_at(after) != offset {
            while after - at > SECOND {
                let middle = at + (after - at) / SECOND / 2 * SECOND;
                *(if zone.offset_at(middle) == offset { &mut at } else { &mut after }) = middle;
            }
            offset = zone.offset_at(after);
            changes.push(Change { at: after, offset });
        }
        at = after;
    }
    changes
}

/// A zone's name in any letter case, or an offset such as `UTC+2`, which is east of Greenwich.
pub(in crate::sql) fn find_zone(name: &str) -> Option<Zone> {
    let in_any_case = || chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
    if let Some(zone) = name.parse().ok().or_else(in_any_case) {
        return Zone::parse(zone.name()).ok();
    }
    let offset = name.strip_prefix("UTC").or(name.strip_prefix("GMT"))?;
    let sign = offset.chars().next().filter(|sign| matches!(sign, '+' | '-'))?;
    let (hours, minutes) = offset[1..].split_once(':').unwrap_or((&offset[1..], "00"));
    let hours = hours.parse::<u8>().ok().filter(|hours| *hours < 24)?;
    let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
    Zone::parse(&format!("{sign}{hours:02}:{minutes:02}")).ok()
}

pub(in crate::sql) fn named_zone(name: &str) -> Result<Zone> {
    find_zone(name).or_else(|| Zone::parse(name).ok()).ok_or_else(|| {
        Error::data(format!("{} is not a time zone", quote(name))).hint("write a name such as 'America/Los_Angeles'")
    })
}
