//! `to_char` for times and intervals.

use chrono::{Datelike, TimeZone};
use chrono_tz::{OffsetName, Tz};

use super::pattern::{Field, Item};
use super::unsupported;
use crate::error::Result;
use crate::sql::library::time::civil::{MONTHS, WEEKDAYS};
use crate::sql::library::time::interval::Interval;
use crate::sql::library::time::parts::{JULIAN_EPOCH, of_date};
use crate::sql::library::time::units::Unit;
use crate::time::{DAY, HOUR, MINUTE, SECOND, Zone, civil};

#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Timestamp { at: i64, offset: i64, zone: Option<&'a Zone> },
    Interval(Interval),
}

enum Value {
    /// With the digits that it is padded to.
    Number(i64, usize),
    /// With the width that it is padded to.
    Word(String, usize),
    Verbatim(String),
}

const ROMAN: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

pub(super) fn text(subject: Subject, items: &[Item]) -> Result<String> {
    let mut text = String::new();
    for item in items {
        match item {
            Item::Literal { c, .. } => text.push(*c),
            Item::Field(field) => {
                let value = value(subject, field)
                    .ok_or_else(|| unsupported(field.name, "to_char() of this value", "date_part() or strftime()"))?;
                text.push_str(&written(value, field));
            }
        }
    }
    Ok(text)
}

fn written(value: Value, field: &Field) -> String {
    let padded = |width: usize| if field.is_padded { width } else { 0 };
    let digits = match value {
        Value::Word(word, width) => return format!("{:1$}", field.case.apply(&word), padded(width)),
        Value::Number(number, width) => format!("{number:0width$}", width = padded(width + usize::from(number < 0))),
        Value::Verbatim(digits) => digits,
    };
    let suffix = match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    };
    digits + &field.ordinal.map(|case| case.apply(suffix)).unwrap_or_default()
}

fn value(subject: Subject, field: &Field) -> Option<Value> {
    let name = field.name;
    match subject {
        _ if name == "FX" => Some(Value::Word(String::new(), 0)),
        Subject::Interval(Interval { months, days, micros }) => match name {
            "YYYY" => Some(Value::Number((months / 12).into(), 4)),
            "YY" => Some(Value::Number((months / 12 % 100).into(), 2)),
            "MM" => Some(Value::Number((months % 12).into(), 2)),
            "DD" if days < 0 => Some(Value::Verbatim(days.to_string())),
            "DD" => Some(Value::Number(days.into(), 2)),
            _ => of_time(micros, name),
        },
        Subject::Timestamp { at, offset, zone } => {
            let wall = at.saturating_add(offset);
            of_time(wall.rem_euclid(DAY), name)
                .or_else(|| of_day(wall, name))
                .or_else(|| of_zone(at, offset, zone, field))
        }
    }
}

fn of_time(micros: i64, name: &str) -> Option<Value> {
    let hours = micros / HOUR;
    let fraction =
        |digits: u32| Value::Verbatim(format!("{:01$}", micros % SECOND / 10_i64.pow(6 - digits), digits as usize));
    let is_pm = hours % 24 >= 12;
    Some(match name {
        "HH24" => Value::Number(hours, 2),
        "HH" | "HH12" if hours < 0 && hours % 12 == 0 => return None,
        "HH" | "HH12" => Value::Number(if hours % 12 == 0 { 12 } else { hours % 12 }, 2),
        "MI" => Value::Number(micros / MINUTE % 60, 2),
        "SS" => Value::Number(micros / SECOND % 60, 2),
        "SSSS" | "SSSSS" => Value::Number(micros / SECOND, 0),
        "MS" => fraction(3),
        "US" => fraction(6),
        "AM" | "PM" => Value::Word(if is_pm { "PM" } else { "AM" }.into(), 0),
        "A.M." | "P.M." => Value::Word(if is_pm { "P.M." } else { "A.M." }.into(), 0),
        _ => fraction(name.strip_prefix("FF")?.parse().ok()?),
    })
}

fn of_day(wall: i64, name: &str) -> Option<Value> {
    let date = civil(wall);
    let part = |unit| of_date(wall, unit);
    let (is_ours, year) = date.year_ce();
    let month = MONTHS[date.month0() as usize];
    let weekday = WEEKDAYS[date.weekday().num_days_from_sunday() as usize];
    let last_digits = |year: i64| {
        Value::Number(if name.len() == 4 { year } else { year % 10_i64.pow(name.len() as u32) }, name.len())
    };
    Some(match name {
        "YYYY" | "YYY" | "YY" | "Y" => last_digits(year.into()),
        "IYYY" | "IYY" | "IY" | "I" => {
            last_digits(part(Unit::IsoYear).map(|year| if year > 0 { year } else { 1 - year })?)
        }
        "Y,YYY" => Value::Verbatim(format!("{},{:03}", year / 1000, year % 1000)),
        "CC" => Value::Number(part(Unit::Century)?, 2),
        "AD" | "BC" => Value::Word(if is_ours { "AD" } else { "BC" }.into(), 0),
        "A.D." | "B.C." => Value::Word(if is_ours { "A.D." } else { "B.C." }.into(), 0),
        "Q" => Value::Number(part(Unit::Quarter)?, 1),
        "MM" => Value::Number(part(Unit::Month)?, 2),
        "MONTH" => Value::Word(month.into(), 9),
        "MON" => Value::Word(month[..3].into(), 0),
        "RM" => Value::Word(ROMAN[date.month0() as usize].into(), 4),
        "WW" => Value::Number(i64::from(date.ordinal0()) / 7 + 1, 2),
        "W" => Value::Number(i64::from(date.day0()) / 7 + 1, 1),
        "IW" => Value::Number(part(Unit::Week)?, 2),
        "DDD" => Value::Number(part(Unit::DayOfYear)?, 3),
        "IDDD" => Value::Number((part(Unit::Week)? - 1) * 7 + part(Unit::IsoDayOfWeek)?, 3),
        "DD" => Value::Number(part(Unit::Day)?, 2),
        "D" => Value::Number(part(Unit::DayOfWeek)? + 1, 1),
        "ID" => Value::Number(part(Unit::IsoDayOfWeek)?, 1),
        "DAY" => Value::Word(weekday.into(), 9),
        "DY" => Value::Word(weekday[..3].into(), 0),
        "J" => Value::Number(wall.div_euclid(DAY) + JULIAN_EPOCH, 0),
        _ => return None,
    })
}

fn of_zone(at: i64, offset: i64, zone: Option<&Zone>, field: &Field) -> Option<Value> {
    let sign = if offset < 0 { '-' } else { '+' };
    let hours = offset.abs() / HOUR;
    let minutes = offset.abs() / MINUTE % 60;
    let word = match field.name {
        "TZH" => format!("{sign}{hours:02}"),
        "TZM" => format!("{minutes:02}"),
        "OF" => {
            let hours = format!("{sign}{hours:0width$}", width = if field.is_padded { 2 } else { 0 });
            if offset % HOUR == 0 { hours } else { format!("{hours}:{minutes:02}") }
        }
        _ => match zone {
            Some(zone) => {
                // The database's abbreviations end before our offsets do.
                let known = zone.name().parse::<Tz>().ok().filter(|_| zone.offset_at(at) == offset)?;
                let known = known.offset_from_utc_datetime(&civil(at));
                known.abbreviation().map_or_else(|| known.to_string(), str::to_string)
            }
            None => String::new(),
        },
    };
    Some(Value::Word(word, 0))
}
