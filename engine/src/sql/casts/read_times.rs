//! From text to dates, times and timestamps: year first, as in `2025-02-14 10:30:00.5+01` or `2025/2/14`.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{each, is_space};
use crate::error::{Error, Result, quote};
use crate::sql::library::time::Memo;
use crate::sql::library::time::civil::{self, checked};
use crate::sql::library::time::clock::{Clock, find_zone, named_zone};
use crate::sql::library::time::cursor::Cursor;
use crate::time::{DAY, Zone};

struct Written<'a> {
    date: i64,
    time: i64,
    zone: WrittenZone<'a>,
}

enum WrittenZone<'a> {
    None,
    Offset(i64),
    Name(&'a str),
}

/// Only an instant takes note of a zone in the text.
pub(super) fn read(texts: &ArrayRef, to: &DataType, zone: &Zone) -> Result<ArrayRef> {
    match to {
        DataType::Date32 => each(texts, to, |text| Ok(moment(text, true)?.map(|moment| (moment.date / DAY) as i32))),
        DataType::Timestamp(_, None) => {
            each(texts, to, |text| Ok(moment(text, false)?.map(|moment| moment.date + moment.time)))
        }
        DataType::Timestamp(_, Some(_)) => {
            let own_clock = Clock::of(zone);
            let mut clocks = Memo::new(|name| Ok(zone_in_text(name)?.as_ref().map(Clock::of)));
            each(texts, to, |text| {
                let Some(Written { date, time, zone }) = moment(text, false)? else { return Ok(None) };
                Ok(match zone {
                    WrittenZone::None => Some(own_clock.instant(date + time)),
                    WrittenZone::Offset(offset) => Some(date + time - offset),
                    WrittenZone::Name(name) => clocks.get(name)?.as_ref().map(|clock| clock.instant(date + time)),
                })
            })
        }
        _ => each(texts, to, |text| match time_alone(text) {
            None => Ok(moment(text, false)?.map(|moment| moment.time % DAY)),
            time => Ok(time),
        }),
    }
}

/// DuckDB knows some short names beyond the zone database, such as BST, so those do not become NULL.
pub(in crate::sql) fn zone_in_text(name: &str) -> Result<Option<Zone>> {
    let is_short_name =
        name.len() == 3 && name.bytes().all(|letter| letter.is_ascii_alphabetic()) && name.ends_with(['T', 't']);
    if is_short_name { named_zone(name).map(Some) } else { Ok(find_zone(name)) }
}

fn moment(text: &str, allows_padding: bool) -> Result<Option<Written<'_>>> {
    let mut cursor = Cursor(text);
    cursor.skip_spaces();
    let Some(date) = date(&mut cursor) else {
        return Ok(special_time(text)?.map(|date| Written { date, time: 0, zone: WrittenZone::Offset(0) }));
    };
    let midnight = Written { date: checked(date)?, time: 0, zone: WrittenZone::None };
    if cursor.is_done() || (allows_padding && cursor.has_only_spaces()) {
        return Ok(Some(midnight));
    }
    let has_separator = cursor.eat('T') || cursor.eat(' ');
    Ok(time_and_zone(cursor).filter(|_| has_separator).map(|(time, zone)| Written { time, zone, ..midnight }))
}

/// The times that DuckDB has words for.
pub(in crate::sql) fn special_time(text: &str) -> Result<Option<i64>> {
    let word = text.trim_matches(is_space);
    let is = |special: &str| word.strip_prefix('-').unwrap_or(word).eq_ignore_ascii_case(special);
    if is("infinity") || is("inf") {
        return Err(
            Error::data(format!("the time {} is not supported", quote(word))).hint("use '9999-12-31' or '0001-01-01'")
        );
    }
    Ok(is("epoch").then_some(0))
}

fn date(cursor: &mut Cursor) -> Option<i64> {
    let is_negative = cursor.eat('-');
    let year = cursor.number(9)?;
    let separator = ['-', '/', ' ', '\\'].into_iter().find(|separator| cursor.eat(*separator))?;
    let month = cursor.number(2)?;
    cursor.expect(separator)?;
    let day = cursor.number(2)?;
    let year = match (is_negative, cursor.eat_word(" (BC)")) {
        (false, false) => year,
        (true, false) => -year,
        (false, true) if year > 0 => 1 - year,
        _ => return None,
    };
    civil::date(year, month, day)
}

fn time_and_zone(mut cursor: Cursor<'_>) -> Option<(i64, WrittenZone<'_>)> {
    cursor.skip_spaces();
    let (time, _) = cursor.hours_to_seconds().filter(|(time, _)| *time <= DAY)?;
    let zone = if cursor.has_only_spaces() {
        WrittenZone::None
    } else if cursor.eat('Z') {
        WrittenZone::Offset(0)
    } else if cursor.eat(' ') {
        WrittenZone::Name(cursor.zone_name())
    } else {
        WrittenZone::Offset(cursor.offset()?)
    };
    cursor.has_only_spaces().then_some((time, zone))
}

/// Anything may follow only the seconds.
fn time_alone(text: &str) -> Option<i64> {
    let mut cursor = Cursor(text.trim_start_matches(is_space));
    let (time, has_seconds) = cursor.hours_to_seconds().filter(|(time, _)| *time <= DAY)?;
    if has_seconds {
        cursor.skip_spaces();
        if !cursor.is_done() && !cursor.eat('Z') {
            cursor.offset()?;
        }
        cursor.skip_spaces();
    }
    cursor.is_done().then_some(time)
}
