//! Dates and times as people write them. Nothing is guessed: `01/02/2025` is refused.

use chrono::{NaiveDate, NaiveTime};

use super::Spelling;
use super::date_format::DateFormat;
use super::number::{Number, append_digits, eight_digits};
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
    /// Day and month could be either way round, or its digits could be a date or an epoch time.
    Ambiguous,
    /// It has digits below the microsecond.
    TooFine,
    /// Clocks skipped it.
    Skipped,
}

pub(super) const CUT_NANOSECONDS: &str = "to drop the further digits, set nanoseconds = \"cut\"";

/// Reads an ISO 8601 date or time; one that names no zone is in `zone`.
pub fn parse_instant(text: &str, zone: &Zone) -> Option<i64> {
    match Spelling::plain(zone.clone()).times().iso(text.trim().as_bytes()).ok()? {
        Moment::Date(wall) | Moment::Wall(wall) => Some(zone.reach(wall)),
        Moment::Instant(instant) => Some(instant),
    }
}

/// Whether `text` is a date or a time in some spelling other than a bare number.
pub fn looks_like_time(text: &str) -> bool {
    Number::parse(text.trim()).is_none() && Spelling::plain(Zone::utc()).times().any(text) != Err(Unreadable::NotATime)
}

/// Reads a column of times. Neighbours usually share their date, so the last one is remembered.
pub(super) struct TimeReader<'a> {
    zone: &'a Zone,
    formats: &'a [DateFormat],
    cuts_nanoseconds: bool,
    last_date: ([u8; 10], i64),
    /// A wall-clock day with no clock change, and its offset.
    steady_day: (i64, i64),
}

impl<'a> TimeReader<'a> {
    pub fn new(spelling: &'a Spelling) -> Self {
        Self {
            zone: &spelling.zone,
            formats: &spelling.date_formats,
            cuts_nanoseconds: spelling.cuts_nanoseconds,
            last_date: (*b"1970-01-01", 0),
            steady_day: (i64::MAX - DAY, 0),
        }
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

    /// The spellings that mark an undeclared column as a time: the source's own formats, and ISO.
    #[inline(always)]
    pub fn certain(&mut self, text: &[u8]) -> Result<Moment, Unreadable> {
        if self.formats.is_empty() {
            return self.iso(text);
        }
        let written = std::str::from_utf8(text).map_err(|_| Unreadable::NotATime)?.trim();
        self.formatted(written, Number::parse(written).is_some()).unwrap_or_else(|| self.iso(text))
    }

    /// Every spelling, for a column that is known to hold times.
    pub fn any(&mut self, text: &str) -> Result<Moment, Unreadable> {
        let text = text.trim();
        match self.formatted(text, false).unwrap_or_else(|| self.iso(text.as_bytes())) {
            Err(Unreadable::NotATime) if self.formats.is_empty() => compact(text)
                .or_else(|| epoch(text, self.cuts_nanoseconds))
                .unwrap_or_else(|| spelled(text, self.cuts_nanoseconds)),
            read => read,
        }
    }

    /// What the first format that matches makes of it. `%Y` or `%s` would match a count that `may_be_number`.
    fn formatted(&self, text: &str, may_be_number: bool) -> Option<Result<Moment, Unreadable>> {
        let read = |format: &DateFormat| match format {
            DateFormat::Pattern(pattern) if !may_be_number || (pattern.has_full_date && text.len() >= 8) => {
                Some(pattern.read(text, self.cuts_nanoseconds))
            }
            DateFormat::Epoch if !may_be_number => epoch(text, self.cuts_nanoseconds),
            _ => None,
        };
        self.formats.iter().filter_map(read).find(|read| *read != Err(Unreadable::NotATime))
    }

    #[inline(always)]
    fn iso(&mut self, text: &[u8]) -> Result<Moment, Unreadable> {
        let (date, rest) = text.split_first_chunk::<10>().ok_or(Unreadable::NotATime)?;
        if *date != self.last_date.0 {
            self.last_date = (*date, iso_date(date).ok_or(Unreadable::NotATime)?);
        }
        match rest {
            [] => Ok(Moment::Date(self.last_date.1)),
            [b'T' | b' ' | b't', time @ ..] => usual_clock(self.last_date.1, time)
                .map_or_else(|| clock(self.last_date.1, time, self.cuts_nanoseconds), Ok),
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
fn clock(date: i64, text: &[u8], cuts_nanoseconds: bool) -> Result<Moment, Unreadable> {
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
        if !cuts_nanoseconds && finer.iter().any(|byte| *byte != b'0') {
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

/// The hour that `digits` start with, if they are a year of this many digits, a month, a day and an hour.
fn compact_hour(digits: &str, year_digits: usize) -> Option<i64> {
    let (year, rest) = digits.as_bytes().split_at_checked(year_digits)?;
    let year = append_digits(0, year)? + if year_digits == 2 { 2000 } else { 0 };
    let (month, rest) = pair(rest, 13)?;
    let (day, rest) = pair(rest, 32)?;
    let (hour, _) = pair(rest, 24)?;
    midnight(year, month as u64, day as u64).filter(|_| (1900..2100).contains(&year)).map(|date| date + hour * HOUR)
}

/// Whether `digits` start as `2025021409` does.
pub(super) fn compact_century(digits: &str) -> bool {
    compact_hour(digits, 4).is_some()
}

/// `20250214` and `20250214093000`, which are no epoch times. Other dates without separators could be.
fn compact(text: &str) -> Option<Result<Moment, Unreadable>> {
    let number = |range: std::ops::Range<usize>| append_digits(0, &text.as_bytes()[range]);
    match text.len() {
        _ if !text.bytes().all(|byte| byte.is_ascii_digit()) => None,
        8 => Some(Ok(Moment::Date(midnight(number(0..4)?, number(4..6)?, number(6..8)?)?))),
        14 => Some(clock(floor(compact_hour(text, 4)?, DAY), &text.as_bytes()[8..], false)),
        length => {
            // Epoch times from 2001 to 2033 start with 1, and too many of them would pass for a short year.
            let is_usual_epoch = text.starts_with('1') && length % 3 == 1;
            let has_short_year =
                !is_usual_epoch && length >= 10 && compact_hour(text, 2).is_some() && number(8..10)? < 60;
            (compact_century(text) || has_short_year).then_some(Err(Unreadable::Ambiguous))
        }
    }
}

/// Seconds, milliseconds, microseconds or nanoseconds between 1973 and 2286.
fn epoch(text: &str, cuts_nanoseconds: bool) -> Option<Result<Moment, Unreadable>> {
    let number = Number::parse(text).filter(|_| !text.starts_with(['-', '+', '0']))?;
    let to_nanoseconds = match text.find('.').unwrap_or(text.len()) {
        9 | 10 => 9,
        12 | 13 => 6,
        15 | 16 => 3,
        18 | 19 => 0,
        _ => return None,
    };
    let nanoseconds = number.scaled(to_nanoseconds).filter(|exact| cuts_nanoseconds || exact % 1000 == 0);
    let instant = nanoseconds.and_then(|exact| (exact / 1000).try_into().ok());
    Some(instant.map(Moment::Instant).ok_or(Unreadable::TooFine))
}

/// `2025/2/14`, `14.02.2025`, `2/14/2025`, `14 Feb 2025` or `Fri, February 14, 2025`, then a time. C puts the year last.
fn spelled(text: &str, cuts_nanoseconds: bool) -> Result<Moment, Unreadable> {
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
    let mut time = rest.to_owned();
    if let Some((clock, year)) = rest.rsplit_once(' ').filter(|(_, year)| rest.starts_with(':') && year.len() == 4) {
        time = format!("{}{clock}", std::mem::replace(&mut parts[2], year));
    }
    let number = |part: &str| part.parse::<u64>().ok().filter(|_| part.len() <= 2);
    let named = |part: &str| part.parse::<chrono::Month>().ok().map(|month| u64::from(month.number_from_month()));
    let mut may_be_swapped = false;
    let (year, month, day) = match (parts[0], parts[1], parts[2]) {
        (year, month, day) if year.len() == 4 && named(year).is_none() => {
            (year, named(month).or(number(month)), number(day))
        }
        (day, month, year) if named(month).is_some() => (year, named(month), number(day)),
        (month, day, year) if named(month).is_some() => (year, named(month), number(day)),
        (a, b, year) => match number(a).zip(number(b)).ok_or(Unreadable::NotATime)? {
            (a, b) if a > 12 || a == b => (year, Some(b), Some(a)),
            (a, b) => {
                may_be_swapped = b <= 12;
                (year, Some(a), Some(b))
            }
        },
    };
    let century = if year.len() == 2 { 2000 } else { 0 };
    let date =
        (|| midnight(century + year.parse::<u64>().ok().filter(|_| [2, 4].contains(&year.len()))?, month?, day?))();
    let moment = with_time(date.ok_or(Unreadable::NotATime)?, &time, cuts_nanoseconds)?;
    if may_be_swapped || century > 0 { Err(Unreadable::Ambiguous) } else { Ok(moment) }
}

/// Adds a time such as ` 14:05`, `T14:05:00Z` or `, 2:05 PM` to a date.
pub(super) fn with_time(date: i64, text: &str, cuts_nanoseconds: bool) -> Result<Moment, Unreadable> {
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
    clock(date, format!("{hour:02}:{}", rest.trim_end()).as_bytes(), cuts_nanoseconds)
}
