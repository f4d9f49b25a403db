//! How a zone's clock cuts time into spans.
//!
//! A span of a day or longer has a *label*, the date it starts on. Its boundary is the first instant
//! at which the clock reaches that date's midnight plus the offset. Hours are cut wherever the clock
//! shows the offset's minutes, so a repeated hour is two spans.

use chrono::{Datelike, Months, NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};

use super::{DAY, FARTHEST, HOUR, Span, Zone, civil, floor, micros};
use crate::error::{Error, Result, quote};
use crate::values::parse_instant;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Every {
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    /// One span that holds all time.
    Whole,
}

impl Every {
    pub(crate) const NAMES: [(&str, Self); 6] = [
        ("hour", Self::Hour),
        ("day", Self::Day),
        ("week", Self::Week),
        ("month", Self::Month),
        ("quarter", Self::Quarter),
        ("year", Self::Year),
    ];

    /// The length of the shortest span, daylight saving aside.
    pub(crate) fn shortest(self) -> i64 {
        match self {
            Self::Hour => HOUR,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 28 * DAY,
            Self::Quarter => 90 * DAY,
            Self::Year => 365 * DAY,
            Self::Whole => i64::MAX,
        }
    }

    fn months(self) -> Option<u32> {
        match self {
            Self::Month => Some(1),
            Self::Quarter => Some(3),
            Self::Year => Some(12),
            _ => None,
        }
    }

    fn label(self, wall: i64) -> i64 {
        const FIRST_MONDAY: i64 = 4 * DAY;
        match self.months() {
            Some(months) => {
                let date = civil(wall).date();
                let first = NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1);
                micros(first.unwrap_or(date).and_time(NaiveTime::MIN))
            }
            None => floor(wall - FIRST_MONDAY, self.shortest()) + FIRST_MONDAY,
        }
    }

    fn next(self, label: i64) -> i64 {
        self.months().map_or_else(|| label + self.shortest(), |months| micros(civil(label) + Months::new(months)))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Calendar {
    pub every: Every,
    /// Microseconds by which the boundaries are moved on the wall clock.
    pub offset: i64,
    pub zone: Zone,
}

impl Calendar {
    pub fn new(every: Every, zone: Zone) -> Self {
        Self { every, offset: 0, zone }
    }

    pub fn is_whole(&self) -> bool {
        self.every == Every::Whole
    }

    /// The span that holds `instant`.
    pub fn span_at(&self, instant: i64) -> Span {
        let instant = instant.clamp(-FARTHEST + 800 * DAY, FARTHEST - 800 * DAY);
        match self.every {
            Every::Whole => Span::ALL,
            Every::Hour => self.hour_at(instant),
            _ => self.labelled(instant).1,
        }
    }

    /// The spans that overlap a finite `range`, in order.
    pub fn spans(&self, range: Span) -> impl Iterator<Item = Span> + '_ {
        let first = (!range.is_empty()).then(|| self.span_at(range.start));
        std::iter::successors(first, move |span| (span.end < range.end).then(|| self.span_at(span.end)))
    }

    /// `range`, widened to whole spans.
    pub(crate) fn round_out(&self, range: Span) -> Span {
        range.map(|start| self.span_at(start).start, |end| self.span_at(end - 1).end)
    }

    fn labelled(&self, instant: i64) -> (i64, Span) {
        let mut label = self.every.label(self.zone.wall(instant) - self.offset);
        loop {
            // Once clocks go back over a boundary, the wall time still names the earlier span.
            let next = self.every.next(label);
            let end = self.zone.reach(next + self.offset);
            if instant < end {
                return (label, Span::new(self.zone.reach(label + self.offset), end));
            }
            label = next;
        }
    }

    fn hour_start(&self, instant: i64) -> i64 {
        let wall = floor(self.zone.wall(instant) - self.offset, HOUR) + self.offset;
        match self.zone.instants(wall) {
            Some((_, last)) if last <= instant => last,
            _ => self.zone.reach(wall),
        }
    }

    fn hour_at(&self, instant: i64) -> Span {
        let mut start = self.hour_start(instant);
        if self.zone.offset_at(start - HOUR) == self.zone.offset_at(start + 2 * HOUR) {
            return Span::new(start, start + HOUR);
        }
        // Near a clock change, which need not be a whole hour, walk the minutes for the boundaries.
        let is_boundary = |at: &i64| self.hour_start(*at) == *at;
        let minutes = (1..=24 * 60).map(move |minute| start + minute * super::MINUTE);
        for boundary in minutes.filter(is_boundary) {
            if boundary > instant {
                return Span::new(start, boundary);
            }
            start = boundary;
        }
        Span::new(start, instant + 1)
    }

    /// The name of a span, which is also its Delta partition value.
    pub fn key(&self, span: Span) -> String {
        let label = || civil(self.labelled(span.start).0 + self.offset).date();
        match self.every {
            Every::Whole => "all".into(),
            Every::Hour if span.start % HOUR == 0 => civil(span.start).format("%Y-%m-%dT%HZ").to_string(),
            Every::Hour => civil(span.start).format("%Y-%m-%dT%H%MZ").to_string(),
            Every::Day | Every::Week => label().to_string(),
            Every::Month | Every::Quarter => label().format("%Y-%m").to_string(),
            Every::Year => label().format("%Y").to_string(),
        }
    }

    /// The time that `text` names: a whole year, month or day of this calendar, or one instant.
    pub fn parse(&self, text: &str) -> Result<Span> {
        let text = text.trim();
        if text == "all" && self.is_whole() {
            return Ok(Span::ALL);
        }
        let labels = [(Every::Day, ""), (Every::Month, "-01"), (Every::Year, "-01-01")];
        for (every, padding) in labels {
            if text.find('-').unwrap_or(text.len()) == 4
                && let Ok(date) = NaiveDate::parse_from_str(&format!("{text}{padding}"), "%Y-%m-%d")
            {
                let label = micros(date.and_time(NaiveTime::MIN));
                let whole_days = if every >= self.every { floor(self.offset, DAY) } else { 0 };
                let place = |label: i64| self.place_date(label + whole_days);
                return Ok(Span::new(place(label), place(every.next(label))));
            }
        }
        let instant = parse_instant(text, &self.zone).ok_or_else(|| {
            Error::usage(format!("{} is neither a span nor a time", quote(text)))
                .hint("write 2025, 2025-02, 2025-02-14, 2025-02-14T05Z or 2025-02-14T05:30:00+01:00")
        })?;
        Ok(Span::new(instant, instant + 1))
    }

    /// The instant at which a date places its row: the start of that day in this calendar.
    pub(crate) fn place_date(&self, date: i64) -> i64 {
        self.zone.reach(date + self.offset % DAY)
    }

    /// The dates that place their rows within `range`.
    pub(crate) fn dates_within(&self, range: Span) -> Span {
        let first_from = |instant: i64| {
            let mut date = floor(self.zone.wall(instant) - self.offset % DAY, DAY) - DAY;
            while self.place_date(date) < instant {
                date += DAY;
            }
            date
        };
        range.map(first_from, first_from)
    }
}
