//! `strftime`, with DuckDB's set of `%` fields.

use std::fmt::{self, Write};

use chrono::{Datelike, Timelike};

use super::civil::{MONTHS, WEEKDAYS, is_instant};
use super::operators::swapped;
use super::{Memo, clock_of};
use crate::error::{Error, Result, quote};
use crate::sql::casts::write_offset;
use crate::sql::library::Library;
use crate::time::{SECOND, civil};

pub(super) fn register(library: &mut Library) {
    for signature in ["strftime(timestamp, text) -> text", "strftime(timestamptz, text) -> text"] {
        library.kernel(signature, |call| {
            let clock = clock_of(call, 0);
            let zone = if is_instant(call.data_type(0)) { call.zone.name() } else { "" };
            let mut formats = Memo::new(items);
            call.map(|(at, format): (i64, &str)| {
                let offset = clock.offset(at);
                let mut text = String::with_capacity(2 * format.len() + 8);
                for item in formats.get(format)? {
                    write(&mut text, *item, at.saturating_add(offset), offset, zone).map_err(Error::internal)?;
                }
                Ok(text)
            })
        });
    }
    library.rewrite("strftime(text, timestamp) -> text", |arguments, context| {
        context.call("strftime", swapped(arguments))
    });
    // In this order DuckDB ignores the session's zone.
    library.refuse("strftime(text, timestamptz)", "put the time first: strftime(time, format)");
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Item {
    Literal(char),
    Field { letter: char, is_padded: bool },
}

pub(super) fn items(format: &str) -> Result<Vec<Item>> {
    let mut found = Vec::new();
    let mut rest = format;
    while let Some((literal, after)) = rest.split_once('%') {
        found.extend(literal.chars().map(Item::Literal));
        let is_padded = !after.starts_with('-');
        let mut letters = after[usize::from(!is_padded)..].chars();
        match (letters.next().unwrap_or(' '), is_padded) {
            ('%', true) => found.push(Item::Literal('%')),
            ('c', true) => found.extend(items("%Y-%m-%d %H:%M:%S")?),
            ('x', true) => found.extend(items("%Y-%m-%d")?),
            ('X' | 'T', true) => found.extend(items("%H:%M:%S")?),
            (letter, _) if "dmyHIMSj".contains(letter) || (is_padded && "aAwubhBYGpfgnzZUWV".contains(letter)) => {
                found.push(Item::Field { letter, is_padded });
            }
            _ => {
                let field = &rest[literal.len()..rest.len() - letters.as_str().len()];
                return Err(Error::data(format!("the format {} has no field {field}", quote(format)))
                    .hint("the usual ones are %Y-%m-%d %H:%M:%S.%f %z, and %% is a per cent sign"));
            }
        }
        rest = letters.as_str();
    }
    found.extend(rest.chars().map(Item::Literal));
    Ok(found)
}

fn write(out: &mut String, item: Item, wall: i64, offset: i64, zone: &str) -> fmt::Result {
    let (letter, is_padded) = match item {
        Item::Literal(c) => return out.write_char(c),
        Item::Field { letter, is_padded } => (letter, is_padded),
    };
    let at = civil(wall);
    let weekday = at.weekday();
    let micros = wall.rem_euclid(SECOND) as u32;
    let (number, width) = match letter {
        'a' => return out.write_str(&WEEKDAYS[weekday.num_days_from_sunday() as usize][..3]),
        'A' => return out.write_str(WEEKDAYS[weekday.num_days_from_sunday() as usize]),
        'b' | 'h' => return out.write_str(&MONTHS[at.month0() as usize][..3]),
        'B' => return out.write_str(MONTHS[at.month0() as usize]),
        'p' => return out.write_str(if at.hour12().0 { "PM" } else { "AM" }),
        'z' => return write_offset(out, offset),
        'Z' => return out.write_str(zone),
        'Y' | 'G' => {
            let year = if letter == 'Y' { at.year() } else { at.iso_week().year() };
            return write!(out, "{year:0width$}", width = if year < 0 { 0 } else { 4 });
        }
        'y' => (at.year().unsigned_abs() % 100, 2),
        'm' => (at.month(), 2),
        'd' => (at.day(), 2),
        'j' => (at.ordinal(), 3),
        'w' => (weekday.num_days_from_sunday(), 1),
        'u' => (weekday.number_from_monday(), 1),
        'U' => ((at.ordinal() + 6 - weekday.num_days_from_sunday()) / 7, 2),
        'W' => ((at.ordinal() + 6 - weekday.num_days_from_monday()) / 7, 2),
        'V' => (at.iso_week().week(), 2),
        'H' => (at.hour(), 2),
        'I' => (at.hour12().1, 2),
        'M' => (at.minute(), 2),
        'S' => (at.second(), 2),
        'g' => (micros / 1000, 3),
        'f' => (micros, 6),
        _ => (micros * 1000, 9),
    };
    write!(out, "{number:0width$}", width = if is_padded { width } else { 0 })
}
