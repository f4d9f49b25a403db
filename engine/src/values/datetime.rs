//! Dates and times as people write them. Nothing is guessed: `01/02/2025` is refused.

use chrono::format::{Item, Parsed};
use chrono::{NaiveDate, NaiveTime, Timelike};

use super::number::{append_digits, eight_digits};
use crate::time::{DAY, HOUR, MINUTE, SECOND, Zone, floor, micros};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Moment {
    Date(i64),
    Wall(i64),
    Instant(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unreadable {
    NotATime,
    /// Day and month could be either way round.
    Ambiguous,
    /// It has digits below the microsecond.
    TooFine,
    /// Clocks skipped it.
    Skipped,
}

/// Reads an ISO 8601 date or time; one that names no zone is in `zone`.
pub fn parse_instant(text: &str, zone: &Zone) -> Option<i64> {
    let mut reader = TimeReader::new(zone, None);
    match reader.iso(text.trim().as_bytes()).ok()? {
        Moment::Date(wall) | Moment::Wall(wall) => Some(zone.reach(wall)),
        Moment::Instant(instant) => Some(instant),
    }
}

/// Whether `text` is a date or a time in some spelling other than a bare number.
pub fn looks_like_time(text: &str) -> bool {
    epoch(text).is_none() && TimeReader::new(&Zone::utc(), None).any(text) != Err(Unreadable::NotATime)
}

/// Reads a column of times. Neighbours usually share their date, so the last one is remembered.
pub(super) struct TimeReader<'a> {
    zone: &'a Zone,
    format: Option<&'a [Item<'static>]>,
    last_date: ([u8; 10], i64),
    /// A wall-clock day with no clock change, and its offset.
    steady_day: (i64, i64),
}

impl<'a> TimeReader<'a> {
    pub fn new(zone: &'a Zone, format: Option<&'a [Item<'static>]>) -> Self {
        Self { zone, format, last_date: (*b"1970-01-01", 0), steady_day: (i64::MAX - DAY, 0) }
    }

    #[inline]
    pub fn instant(&mut self, moment: Moment) -> Result<i64, Unreadable> {
        match moment {
            Moment::Instant(instant) => Ok(instant),
            Moment::Wall(wall) if (self.steady_day.0..self.steady_day.0 + DAY).contains(&wall) => {
                Ok(wall - self.steady_day.1)
            }
            Moment::Wall(wall) => self.locate(wall),
            Moment::Date(date) => Ok(self.zone.reach(date)),
        }
    }

    fn locate(&mut self, wall: i64) -> Result<i64, Unreadable> {
        let (instant, _) = self.zone.instants(wall).ok_or(Unreadable::Skipped)?;
        if self.zone.offset_at(instant - 2 * DAY) == self.zone.offset_at(instant + 2 * DAY) {
            self.steady_day = (floor(wall, DAY), wall - instant);
        }
        Ok(instant)
    }

    /// The spellings that mark an undeclared column as a time: the source's own format, and ISO.
    #[inline(always)]
    pub fn certain(&mut self, text: &[u8]) -> Result<Moment, Unreadable> {
        match self.format.and_then(|format| formatted(std::str::from_utf8(text).ok()?.trim(), format)) {
            Some(moment) => moment,
            None => self.iso(text),
        }
    }

    /// Every spelling, for a column that is known to hold times.
    pub fn any(&mut self, text: &str) -> Result<Moment, Unreadable> {
        let text = text.trim();
        match self.certain(text.as_bytes()) {
            Err(Unreadable::NotATime) if self.format.is_none() => epoch(text).unwrap_or_else(|| spelled(text)),
            read => read,
        }
    }

    #[inline(always)]
    fn iso(&mut self, text: &[u8]) -> Result<Moment, Unreadable> {
        let (date, rest) = text.split_first_chunk::<10>().ok_or(Unreadable::NotATime)?;
        if *date != self.last_date.0 {
            self.last_date = (*date, iso_date(date).ok_or(Unreadable::NotATime)?);
        }
        match rest {
            [] => Ok(Moment::Date(self.last_date.1)),
            [b'T' | b' ' | b't', time @ ..] => {
                usual_clock(self.last_date.1, time).map_or_else(|| clock(self.last_date.1, time), Ok)
            }
            _ => Err(Unreadable::NotATime),
        }
    }
}

fn midnight(year: u64, month: u64, day: u64) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)?;
    Some(micros(date.and_time(NaiveTime::MIN)))
}

fn iso_date(date: &[u8; 10]) -> Option<i64> {
    let number = |range: std::ops::Range<usize>| append_digits(0, &date[range]);
    (date[4] == b'-' && date[7] == b'-').then(|| midnight(number(0..4)?, number(5..7)?, number(8..10)?))?
}

/// Two digits below `limit`, and what follows them.
#[inline]
fn pair(text: &[u8], limit: i64) -> Option<(i64, &[u8])> {
    let (digits, rest) = text.split_first_chunk::<2>()?;
    let value = append_digits(0, digits)? as i64;
    (value < limit).then_some((value, rest))
}

/// `HH:MM:SS`, then three or six more digits or none, then `Z` or nothing.
#[inline(always)]
fn usual_clock(date: i64, text: &[u8]) -> Option<Moment> {
    let (text, is_utc) = text.strip_suffix(b"Z").map_or((text, false), |text| (text, true));
    let (&[h, hh, b':', m, mm, b':', s, ss], rest) = text.split_first_chunk()? else { return None };
    let micros = match *rest {
        [] => 0,
        [b'.', a, b, c] => eight_digits(u64::from_le_bytes([b'0', b'0', a, b, c, b'0', b'0', b'0']))?,
        [b'.', a, b, c, d, e, f] => eight_digits(u64::from_le_bytes([b'0', b'0', a, b, c, d, e, f]))?,
        _ => return None,
    };
    let [hour, minute, second] = [pair(&[h, hh], 24)?.0, pair(&[m, mm], 60)?.0, pair(&[s, ss], 60)?.0];
    let wall = date + hour * HOUR + minute * MINUTE + second * SECOND + micros as i64;
    Some(if is_utc { Moment::Instant(wall) } else { Moment::Wall(wall) })
}

/// `HH[:MM[:SS[.ffffff]]]` and a zone, on `date`.
fn clock(date: i64, text: &[u8]) -> Result<Moment, Unreadable> {
    let (hour, mut rest) = pair(text, 24).ok_or(Unreadable::NotATime)?;
    let mut wall = date + hour * HOUR;
    for unit in [MINUTE, SECOND] {
        if let Some((value, tail)) = pair(rest.strip_prefix(b":").unwrap_or(rest), 60) {
            wall += value * unit;
            rest = tail;
        }
    }
    if let ([b'.' | b',', tail @ ..], 6..) = (rest, text.len() - rest.len()) {
        let (digits, tail) = tail.split_at(tail.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let (kept, finer) = digits.split_at(digits.len().min(6));
        if finer.iter().any(|byte| *byte != b'0') {
            return Err(Unreadable::TooFine);
        }
        const PADDING: [i64; 7] = [0, 100_000, 10_000, 1_000, 100, 10, 1];
        wall += append_digits(0, kept).unwrap_or(0) as i64 * PADDING[kept.len()];
        rest = tail;
    }
    if rest.is_empty() {
        return Ok(Moment::Wall(wall));
    }
    Ok(Moment::Instant(wall - utc_offset(rest).ok_or(Unreadable::NotATime)?))
}

fn utc_offset(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text.trim_ascii_start() {
        b"Z" | b"z" | b"UTC" | b"GMT" => return Some(0),
        [b'+', digits @ ..] => (1, digits),
        [b'-', digits @ ..] => (-1, digits),
        _ => return None,
    };
    let (hours, rest) = pair(digits, 24)?;
    let (minutes, rest) = pair(rest.strip_prefix(b":").unwrap_or(rest), 60).unwrap_or((0, rest));
    rest.is_empty().then_some(sign * (hours * HOUR + minutes * MINUTE))
}

fn formatted(text: &str, format: &[Item<'static>]) -> Option<Result<Moment, Unreadable>> {
    let mut parsed = Parsed::new();
    let rest = chrono::format::parse_and_remainder(&mut parsed, text, format.iter()).ok()?;
    if let Some(seconds) = parsed.timestamp() {
        return rest.is_empty().then_some(Ok(Moment::Instant(seconds.checked_mul(SECOND)?)));
    }
    let date = micros(parsed.to_naive_date().ok().filter(|date| chrono::Datelike::year(date) >= 1000)?.into());
    if parsed.hour_mod_12().is_none() {
        // A format for the date alone also serves for dates that are followed by a time.
        return Some(with_time(date, rest));
    }
    let _ = parsed.set_minute(0);
    let time = parsed.to_naive_time().ok().filter(|_| rest.is_empty())?;
    if time.nanosecond() % 1000 != 0 {
        return Some(Err(Unreadable::TooFine));
    }
    let wall = date + i64::from(time.num_seconds_from_midnight()) * SECOND + i64::from(time.nanosecond() / 1000);
    Some(Ok(parsed.offset().map_or(Moment::Wall(wall), |offset| Moment::Instant(wall - i64::from(offset) * SECOND))))
}

/// `20250214`, or seconds, milliseconds, microseconds or nanoseconds between 1973 and 2286.
fn epoch(text: &str) -> Option<Result<Moment, Unreadable>> {
    let number = super::number::Number::parse(text)?;
    let scale = match text.find('.').unwrap_or(text.len()) {
        8 => {
            let digits = append_digits(0, text.as_bytes().get(..8).filter(|_| text.len() == 8)?)?;
            return midnight(digits / 10_000, digits / 100 % 100, digits % 100).map(|date| Ok(Moment::Date(date)));
        }
        9 | 10 => 6,
        12 | 13 => 3,
        15 | 16 => 0,
        18 | 19 => -3,
        _ => return None,
    };
    let instant = number.scaled(scale).and_then(|value| value.try_into().ok());
    Some(instant.map(Moment::Instant).ok_or(Unreadable::TooFine))
}

/// `2025/2/14`, `14.02.2025`, `2/14/2025`, `14 Feb 2025` or `Fri, February 14, 2025`, then a time.
fn spelled(text: &str) -> Result<Moment, Unreadable> {
    let mut rest = text;
    let mut parts = Vec::with_capacity(3);
    while parts.len() < 3 {
        rest = rest.trim_start_matches([' ', ',', '.', '/', '-']);
        let numeric = rest.starts_with(|c: char| c.is_ascii_digit());
        let length = rest.find(|c: char| !c.is_ascii_alphanumeric() || c.is_ascii_digit() != numeric);
        let (part, tail) = rest.split_at(length.unwrap_or(rest.len()));
        if part.is_empty() {
            return Err(Unreadable::NotATime);
        }
        if part.parse::<chrono::Weekday>().is_err() {
            parts.push(part);
        }
        rest = tail;
    }
    let number = |part: &str| part.parse::<u64>().ok().filter(|_| part.len() <= 2);
    let named = |part: &str| part.parse::<chrono::Month>().ok().map(|month| u64::from(month.number_from_month()));
    let (year, month, day) = match (parts[0], parts[1], parts[2]) {
        (year, month, day) if year.len() == 4 && named(year).is_none() => {
            (year, named(month).or(number(month)), number(day))
        }
        (day, month, year) if named(month).is_some() => (year, named(month), number(day)),
        (month, day, year) if named(month).is_some() => (year, named(month), number(day)),
        (a, b, year) => match number(a).zip(number(b)).ok_or(Unreadable::NotATime)? {
            (a, b) if a > 12 || a == b => (year, Some(b), Some(a)),
            (a, b) if b > 12 => (year, Some(a), Some(b)),
            _ => return Err(Unreadable::Ambiguous),
        },
    };
    if year.len() == 2 {
        return Err(Unreadable::Ambiguous);
    }
    let date = (|| midnight(year.parse().ok().filter(|_| year.len() == 4)?, month?, day?))();
    with_time(date.ok_or(Unreadable::NotATime)?, rest)
}

/// Adds a time such as ` 14:05`, `T14:05:00Z` or `, 2:05 PM` to a date.
fn with_time(date: i64, text: &str) -> Result<Moment, Unreadable> {
    let text = text.trim_start_matches([' ', ',', 'T']).to_uppercase();
    if text.is_empty() {
        return Ok(Moment::Date(date));
    }
    let (hour, rest) = text.split_once(':').ok_or(Unreadable::NotATime)?;
    let hour: u8 = hour.parse().map_err(|_| Unreadable::NotATime)?;
    let (hour, rest) = match (rest.strip_suffix("AM"), rest.strip_suffix("PM")) {
        (Some(rest), _) if hour <= 12 => (hour % 12, rest),
        (_, Some(rest)) if hour <= 12 => (hour % 12 + 12, rest),
        _ => (hour, rest),
    };
    clock(date, format!("{hour:02}:{}", rest.trim_end()).as_bytes())
}
