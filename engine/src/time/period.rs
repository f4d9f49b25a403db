use chrono::Months;
use serde::Serialize;

use super::{DAY, HOUR, MINUTE, SECOND, Zone, civil, micros};
use crate::error::{Error, Result, quote};

/// A length such as "1 month 2 days" or "90m". Months and days follow the wall clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Period {
    pub months: u32,
    pub days: i64,
    pub micros: i64,
}

impl Period {
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(&text.to_lowercase()).ok_or_else(|| {
            Error::project(format!("{} is not a length of time up to 1,000 years", quote(text)))
                .hint("write whole numbers with units, such as \"6 days\", \"1 month\" or \"2h30m\"")
        })
    }

    fn read(text: &str) -> Option<Self> {
        let mut period = Self::default();
        let mut rest = Some(text.trim()).filter(|rest| !rest.is_empty())?;
        while !rest.is_empty() {
            let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
            let tail = tail.trim_start();
            let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
            let count = number.parse::<u32>().ok().filter(|count| *count <= 100_000_000)?;
            match unit {
                "y" | "year" | "years" => period.months += count * 12,
                "month" | "months" => period.months += count,
                "w" | "week" | "weeks" => period.days += i64::from(count) * 7,
                "d" | "day" | "days" => period.days += i64::from(count),
                "h" | "hour" | "hours" => period.micros += i64::from(count) * HOUR,
                "m" | "min" | "minute" | "minutes" => period.micros += i64::from(count) * MINUTE,
                "s" | "sec" | "second" | "seconds" => period.micros += i64::from(count) * SECOND,
                "ms" => period.micros += i64::from(count) * 1000,
                _ => return None,
            }
            if i64::from(period.months) * 30 + period.days + period.micros / DAY > 366_000 {
                return None;
            }
            rest = tail.trim_start();
        }
        Some(period)
    }

    /// The length in microseconds, with days of 24 hours. Months have none.
    pub fn fixed(self) -> Option<i64> {
        (self.months == 0).then_some(self.days * DAY + self.micros)
    }

    pub(crate) fn before(self, instant: i64, zone: &Zone) -> i64 {
        self.shift(instant, zone, -1)
    }

    pub(crate) fn after(self, instant: i64, zone: &Zone) -> i64 {
        self.shift(instant, zone, 1)
    }

    fn shift(self, instant: i64, zone: &Zone, sign: i64) -> i64 {
        if self.months == 0 && self.days == 0 {
            return instant + sign * self.micros;
        }
        let (wall, months) = (civil(zone.wall(instant)), Months::new(self.months));
        let wall = micros(if sign < 0 { wall - months } else { wall + months }) + sign * self.days * DAY;
        // In a repeated hour, take the reading that widens more.
        let moved = zone.instants(wall).map_or_else(|| zone.reach(wall), |(a, b)| if sign < 0 { a } else { b });
        moved + sign * self.micros
    }
}
