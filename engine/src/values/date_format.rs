//! `date_format`: directives as Python's `strptime` reads them. Most are chrono's own.

use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, Timelike};

use super::datetime::{Moment, Unreadable, with_time};
use crate::error::{Error, Result};
use crate::time::{SECOND, micros};

#[derive(Debug, Clone)]
pub(crate) enum DateFormat {
    /// Seconds to nanoseconds since 1970, told apart by the number of digits.
    Epoch,
    Pattern(Pattern),
}

#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    steps: Vec<Step>,
    /// The least part of the date that it gives.
    resolution: Resolution,
    /// Whether it has `%Y`, `%m` and `%d`, so that few numbers match it by chance.
    pub(super) has_full_date: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Resolution {
    Year,
    Month,
    Day,
}

/// The directives that chrono reads otherwise than Python are steps of their own.
#[derive(Debug, Clone)]
enum Step {
    Stock(Vec<Item<'static>>),
    Year,
    ShortYear,
    Fraction,
    ZoneName,
}

/// Each directive that stands for others, and those. The first three are as in the C locale.
const SHORTHANDS: [(&str, &str); 9] = [
    ("c", "%a %b %d %H:%M:%S %Y"),
    ("x", "%m/%d/%y"),
    ("X", "%H:%M:%S"),
    ("D", "%m/%d/%y"),
    ("F", "%Y-%m-%d"),
    ("T", "%H:%M:%S"),
    ("R", "%H:%M"),
    ("r", "%I:%M:%S %p"),
    ("+", "%Y-%m-%dT%H:%M:%S%.f%z"),
];

/// Besides Python's: `%s`, and those that say the same with other padding.
const STOCK: &str = "a A b B h d e -d m -m H k -H I l -I M -M S -S p P j -j U W w G V u s .f .3f .6f .9f 3f 6f 9f %";

impl DateFormat {
    pub fn parse(format: &str) -> Result<Self> {
        if format == "epoch" {
            return Ok(Self::Epoch);
        }
        let mut steps = Vec::new();
        let mut letters = String::new();
        add_steps(format, &mut steps, &mut letters)?;
        let has = |any: &str| letters.contains(|letter| any.contains(letter));
        let has_day = has("dej") || (has("UWV") && has("aAwu"));
        let lacking = [
            (!has("YyGs"), "it has no year; a format is written like \"%d/%m/%Y %H:%M\""),
            (has("de") && !has("mbBh"), "it has a day but no month; %m is the month, and %M the minute"),
            (has("UWV") && !has_day, "it has a week but no weekday"),
            (has("G") != has("V"), "an ISO week needs %G, %V and a weekday"),
            (has("M") && !has("HkIl"), "it has a minute but no hour; %m is the month, and %M the minute"),
            (has("S") && !has("M"), "it has a second but no minute"),
            (has("f") && !has("Ss"), "it has a fraction but no second"),
            (has("HkIl") && !has_day, "it has an hour but no day"),
            (has("pP") && !has("Il"), "%p needs %I, the hour from 1 to 12"),
        ];
        if let Some((_, why)) = lacking.iter().find(|(applies, _)| *applies) {
            return Err(Error::project(*why));
        }
        let resolution = match (has_day, has("mbBh")) {
            (true, _) => Resolution::Day,
            (false, true) => Resolution::Month,
            (false, false) => Resolution::Year,
        };
        Ok(Self::Pattern(Pattern { steps, resolution, has_full_date: has("Y") && has("m") && has("d") }))
    }
}

/// `letters` gets the last letter of each directive.
fn add_steps(mut format: &str, steps: &mut Vec<Step>, letters: &mut String) -> Result<()> {
    let stock = |text: &str| {
        let items = StrftimeItems::new(text).parse_to_owned();
        items.map(Step::Stock).map_err(|error| Error::project(error.to_string()))
    };
    while let Some((literal, rest)) = format.split_once('%') {
        steps.push(stock(literal)?);
        let flags = rest.find(|c: char| !"-.:369".contains(c)).unwrap_or(rest.len());
        let directive;
        (directive, format) = rest.split_at(flags + rest[flags..].chars().next().map_or(0, char::len_utf8));
        if let Some((_, long)) = SHORTHANDS.iter().find(|(short, _)| *short == directive) {
            add_steps(long, steps, letters)?;
            continue;
        }
        letters.extend(directive.chars().last());
        steps.push(match directive {
            "Y" => Step::Year,
            "y" => Step::ShortYear,
            "f" => Step::Fraction,
            "Z" => Step::ZoneName,
            // This spelling also takes `Z`.
            "z" | ":z" => stock("%#z")?,
            _ if STOCK.split(' ').any(|known| known == directive) => stock(&format!("%{directive}"))?,
            _ => {
                let error = Error::project(format!("%{directive} is not one of Python's directives"));
                return Err(error.hint("the usual ones are %Y-%m-%d %H:%M:%S.%f %z, and %% is a per cent sign"));
            }
        });
    }
    steps.push(stock(format)?);
    Ok(())
}

fn digits(text: &str, counts: std::ops::RangeInclusive<usize>) -> Option<(i64, u32, &str)> {
    let count = text.bytes().take(*counts.end()).take_while(u8::is_ascii_digit).count();
    let number = text[..count].parse().ok().filter(|_| counts.contains(&count))?;
    Some((number, count as u32, &text[count..]))
}

impl Step {
    /// Returns the text that is left.
    fn read<'t>(&self, text: &'t str, parsed: &mut Parsed) -> Option<&'t str> {
        let (result, rest) = match self {
            Self::Stock(items) => return parse_and_remainder(parsed, text, items.iter()).ok(),
            Self::Year => digits(text, 4..=4).map(|(year, _, rest)| (parsed.set_year(year), rest))?,
            Self::ShortYear => {
                let (year, _, rest) = digits(text, 2..=2)?;
                (parsed.set_year(year + if year < 69 { 2000 } else { 1900 }), rest)
            }
            Self::Fraction => {
                let (fraction, count, rest) = digits(text, 1..=9)?;
                (parsed.set_nanosecond(fraction * 10_i64.pow(9 - count)), rest)
            }
            // Other abbreviations stand for several zones each.
            Self::ZoneName => {
                let (name, rest) = text.split_at_checked(3)?;
                ["UTC", "GMT"].iter().find(|utc| utc.eq_ignore_ascii_case(name))?;
                (parsed.set_offset(0), rest)
            }
        };
        result.ok().map(|()| rest)
    }
}

impl Pattern {
    pub(super) fn read(&self, text: &str, cuts_nanoseconds: bool) -> Result<Moment, Unreadable> {
        let mut parsed = Parsed::new();
        let rest = self.steps.iter().try_fold(text, |rest, step| step.read(rest, &mut parsed));
        let rest = rest.ok_or(Unreadable::NotATime)?;
        let nanoseconds = i64::from(parsed.nanosecond().unwrap_or(0));
        let moment = match parsed.timestamp() {
            Some(seconds) => {
                seconds.checked_mul(SECOND).map(|at| Moment::Instant(at.saturating_add(nanoseconds / 1000)))
            }
            None => self.moment(&mut parsed),
        };
        match moment.ok_or(Unreadable::NotATime)? {
            // A format for the date alone also serves for dates that are followed by a time.
            Moment::Date(date) if rest.starts_with([' ', ',', 'T']) && self.resolution == Resolution::Day => {
                with_time(date, rest, cuts_nanoseconds)
            }
            _ if !rest.is_empty() => Err(Unreadable::NotATime),
            _ if nanoseconds % 1000 != 0 && !cuts_nanoseconds => Err(Unreadable::TooFine),
            moment => Ok(moment),
        }
    }

    fn moment(&self, parsed: &mut Parsed) -> Option<Moment> {
        if self.resolution == Resolution::Year {
            parsed.set_month(1).ok()?;
        }
        if self.resolution != Resolution::Day {
            parsed.set_day(1).ok()?;
        }
        let date = micros(parsed.to_naive_date().ok().filter(|date| (1..=9999).contains(&date.year()))?.into());
        if parsed.hour_mod_12().is_none() && parsed.offset().is_none() {
            return Some(Moment::Date(date));
        }
        // Each of these leaves a field that was read as it is.
        let _ = parsed.set_ampm(false);
        let _ = parsed.set_hour12(12);
        let _ = parsed.set_minute(0);
        let time = parsed.to_naive_time().ok().filter(|time| time.nanosecond() < 1_000_000_000)?;
        let wall = date + i64::from(time.num_seconds_from_midnight()) * SECOND + i64::from(time.nanosecond() / 1000);
        Some(parsed.offset().map_or(Moment::Wall(wall), |offset| Moment::Instant(wall - i64::from(offset) * SECOND)))
    }
}

/// A hint with the formats that an ambiguous date or number may be in.
pub(super) fn readings(text: &str) -> String {
    let text = text.trim();
    let formats = if text.bytes().all(|byte| byte.is_ascii_digit()) {
        let compact = match (super::datetime::compact_century(text), text.len()) {
            (true, 10) => "%Y%m%d%H",
            (true, 12) => "%Y%m%d%H%M",
            (true, _) => "%Y%m%d%H%M%S%f",
            (false, 10) => "%y%m%d%H%M",
            (false, 12) => "%y%m%d%H%M%S",
            (false, _) => "%y%m%d%H%M%S%f",
        };
        vec![compact.into(), "epoch".into()]
    } else {
        let mut formats = vec![with_directives(text, ["%d", "%m", "%y"])];
        formats.push(with_directives(text, ["%m", "%d", "%y"]));
        formats.dedup();
        formats
    };
    let settings: Vec<_> = formats.iter().map(|format| format!("date_format = {format:?}")).collect();
    format!("say how it is written, such as {}", settings.join(" or "))
}

/// The date at the start of `text`, with its short numbers taken for `numbers` in turn.
fn with_directives(text: &str, numbers: [&str; 3]) -> String {
    let kind = |c: &u8| (c.is_ascii_digit(), c.is_ascii_alphabetic());
    let words = || text.as_bytes().chunk_by(|a, b| kind(a) == kind(b)).map(String::from_utf8_lossy);
    let has_month_name = words().any(|word| word.parse::<chrono::Month>().is_ok());
    let mut numbers = numbers.into_iter().filter(|directive| !(has_month_name && *directive == "%m"));
    let (mut format, mut parts) = (String::new(), 0);
    for word in words() {
        let directive = match word.len() {
            length if word.parse::<u32>().is_ok() => {
                if length == 4 {
                    Some("%Y")
                } else {
                    numbers.next()
                }
            }
            length if word.parse::<chrono::Month>().is_ok() => Some(if length == 3 { "%b" } else { "%B" }),
            length if word.parse::<chrono::Weekday>().is_ok() => {
                format.push_str(if length == 3 { "%a" } else { "%A" });
                continue;
            }
            _ => None,
        };
        format.push_str(directive.unwrap_or(&word));
        parts += usize::from(directive.is_some());
        if parts == 3 {
            break;
        }
    }
    format
}
