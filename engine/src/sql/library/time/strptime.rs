//! `strptime` and `try_strptime`. The result is an instant if a format has a zone, and otherwise a wall time.

use arrow::array::{ArrayRef, AsArray};
use chrono::Datelike;
use datafusion::common::ScalarValue;

use super::Memo;
use super::civil::{self, MONTHS, WEEKDAYS};
use super::clock::{Clock, named_zone};
use super::cursor::Cursor;
use super::strftime::{Item, items};
use crate::error::{Error, Result, quote};
use crate::sql::casts::{OnFailure, is_space, special_time, zone_in_text};
use crate::sql::library::{Call, Context, Library};
use crate::sql::typed::Typed;
use crate::sql::types::{TIMESTAMP, timestamptz};
use crate::time::{DAY, HOUR, MINUTE, SECOND, civil};

pub(super) fn register(library: &mut Library) {
    for signature in ["strptime(text, text) -> timestamp", "strptime(text, text[]) -> timestamp"] {
        library.rewrite(signature, |arguments, context| bind("strptime", arguments, context));
    }
    for signature in ["try_strptime(text, text) -> timestamp", "try_strptime(text, text[]) -> timestamp"] {
        library.rewrite(signature, |arguments, context| bind("try_strptime", arguments, context));
    }
    library.private("strptime", |call| strptime(call, OnFailure::Error));
    library.private("try_strptime", |call| strptime(call, OnFailure::Null));
}

/// The kernel gets each format as an argument of its own.
fn bind(name: &str, mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let formats: Vec<&str> = match arguments[1].constant() {
        Some(formats) if formats.is_null() => return Typed::null(&TIMESTAMP),
        Some(ScalarValue::List(list)) => list.values().as_string_view().iter().flatten().collect(),
        _ => arguments[1].constant_text().into_iter().collect(),
    };
    if formats.is_empty() {
        return Err(Error::data(format!("{name}() needs a constant format")).hint("give a list to try several in turn"));
    }
    let mut has_zone = false;
    for format in &formats {
        let items = items(format)?;
        let has = |letters: &str| {
            items.iter().any(|item| matches!(item, Item::Field { letter, .. } if letters.contains(*letter)))
        };
        if has("GV") && (has("YymdjbhBUW") || !has("G")) {
            return Err(Error::data(format!("the format {} mixes ISO weeks with other dates", quote(format)))
                .hint("write %G-%V-%u"));
        }
        has_zone |= has("zZ");
    }
    let formats: Vec<_> = formats.into_iter().map(Typed::text).collect();
    arguments.splice(1.., formats);
    context.private(name, arguments, if has_zone { timestamptz(context.zone) } else { TIMESTAMP })
}

fn strptime(call: &Call, on_failure: OnFailure) -> Result<ArrayRef> {
    let written: Vec<_> = (1..call.arguments.len()).filter_map(|at| call.constant(at)?.try_as_str()?).collect();
    let formats = written.iter().map(|format| items(format)).collect::<Result<Vec<_>>>()?;
    let own_clock = Clock::for_type(call.output, call.zone);
    let mut clocks = Memo::new(|name| {
        let zone = if on_failure == OnFailure::Null { zone_in_text(name)? } else { Some(named_zone(name)?) };
        Ok(zone.as_ref().map(Clock::of))
    });
    call.map(|text: &str| {
        let read = |format: &Vec<Item>| Fields::read(text, format).and_then(|fields| Some((fields.wall()?, fields)));
        let Some((wall, fields)) = formats.iter().find_map(read) else {
            // For an instant without an offset, DuckDB takes the 30th of February for a day in March, and not for NULL.
            let is_rolled_over =
                |format: &Vec<Item>| Fields::read(text, format).is_some_and(|fields| fields.offset.is_none());
            if civil::is_instant(call.output) && formats.iter().any(is_rolled_over) {
                return Err(Error::data(format!("there is no time {}", quote(text)))
                    .hint("read it without %Z, and add AT TIME ZONE"));
            }
            return match special_time(text)? {
                None if on_failure == OnFailure::Error => Err(Error::data(format!(
                    "{} is not a time in the format {}",
                    quote(text),
                    quote(&written.join(" or "))
                ))
                .hint("try_strptime gives NULL for such values")),
                epoch => Ok(epoch),
            };
        };
        if fields.nanos % 1000 != 0 {
            return Err(Error::data(format!("{} is finer than a microsecond", quote(text))).hint("cut the text first"));
        }
        Ok(match (fields.zone, fields.offset) {
            (Some(name), None) => clocks.get(name)?.as_ref().map(|clock| clock.instant(wall)),
            (_, Some(offset)) => Some(wall - offset),
            (None, None) => Some(own_clock.instant(wall)),
        })
    })
}

#[derive(Default)]
struct Fields<'a> {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    iso_year: Option<i64>,
    week: Option<i64>,
    /// Whether week 1 starts on the year's first Sunday, and not on its first Monday.
    weeks_from_sunday: bool,
    /// Sunday is 0 or 7.
    weekday: Option<i64>,
    hour: i64,
    is_pm: Option<bool>,
    minute: i64,
    second: i64,
    nanos: i64,
    offset: Option<i64>,
    zone: Option<&'a str>,
}

impl<'a> Fields<'a> {
    fn read(text: &'a str, format: &[Item]) -> Option<Self> {
        let mut fields = Self::default();
        let mut cursor = Cursor(text);
        let mut is_after_space = false;
        cursor.skip_spaces();
        for item in format {
            let is_blank = matches!(item, Item::Literal(c) if is_space(*c));
            match *item {
                _ if is_blank && is_after_space => {}
                _ if is_blank => drop(cursor.take_while(is_space).chars().next()?),
                Item::Literal(c) => cursor.expect(c)?,
                Item::Field { letter, .. } => fields.read_one(letter, &mut cursor)?,
            }
            is_after_space = is_blank;
        }
        cursor.has_only_spaces().then_some(fields)
    }

    fn read_one(&mut self, letter: char, cursor: &mut Cursor<'a>) -> Option<()> {
        let mut number = |digits, least, most| cursor.number(digits).filter(|number| (least..=most).contains(number));
        let short = |names: &'static [&str]| names.iter().map(|name| &name[..3]);
        match letter {
            'Y' => self.year = Some(number(4, 0, 9999)?),
            'y' => self.year = Some(number(2, 0, 99).map(|year| year + if year < 69 { 2000 } else { 1900 })?),
            'G' => self.iso_year = Some(number(4, 0, 9999)?),
            'm' => self.month = Some(number(2, 1, 12)?),
            'd' => self.day = Some(number(2, 1, 31)?),
            'j' => self.day_of_year = Some(number(3, 1, 366)?),
            'V' => self.week = Some(number(2, 1, 53)?),
            'U' | 'W' => (self.week, self.weeks_from_sunday) = (Some(number(2, 0, 53)?), letter == 'U'),
            'w' => self.weekday = Some(number(1, 0, 6)?),
            'u' => self.weekday = Some(number(1, 1, 7)?),
            'H' => self.hour = number(2, 0, 23)?,
            'I' => self.hour = number(2, 1, 12)?,
            'M' => self.minute = number(2, 0, 59)?,
            'S' => self.second = number(2, 0, 59)?,
            'g' | 'f' | 'n' => {
                let before = cursor.0.len();
                let digits = cursor.number(3 + 3 * "gfn".find(letter)?)?;
                self.nanos = digits * 10_i64.pow(9 - (before - cursor.0.len()) as u32);
            }
            'b' | 'h' => self.month = Some(cursor.choice(short(&MONTHS))? + 1),
            'B' => self.month = Some(cursor.choice(MONTHS)? + 1),
            'a' => drop(cursor.choice(short(&WEEKDAYS))?),
            'A' => drop(cursor.choice(WEEKDAYS)?),
            'p' => self.is_pm = Some(cursor.choice(["AM", "PM"])? == 1),
            'z' => self.offset = Some(cursor.offset()?),
            _ => {
                cursor.skip_spaces();
                self.zone = Some(Some(cursor.zone_name()).filter(|name| !name.is_empty())?);
            }
        }
        Some(())
    }

    fn wall(&self) -> Option<i64> {
        let hour = match self.is_pm {
            Some(_) if self.hour > 12 => return None,
            Some(is_pm) => self.hour % 12 + 12 * i64::from(is_pm),
            None => self.hour,
        };
        Some(self.date()? + hour * HOUR + self.minute * MINUTE + self.second * SECOND + self.nanos / 1000)
    }

    fn date(&self) -> Option<i64> {
        let year = self.year.unwrap_or(1900);
        let new_year = civil::first_of_month(year * 12);
        let into_week = |weekday: i64| (weekday + 6 + i64::from(self.weeks_from_sunday)) % 7;
        let in_week = |first: i64| first + ((self.week.unwrap_or(1) - 1) * 7 + self.weekday.map_or(0, into_week)) * DAY;
        match (self.iso_year, self.month.or(self.day), self.day_of_year, self.week) {
            (Some(year), ..) => Some(in_week(civil::first_of_iso_year(year))),
            (_, None, Some(day), _) => {
                Some(new_year + (day - 1) * DAY).filter(|date| civil::month_of(*date) / 12 == year)
            }
            (_, None, _, Some(_)) => {
                let past = into_week(civil(new_year).weekday().num_days_from_sunday().into());
                Some(in_week(new_year + (7 - past) % 7 * DAY))
            }
            _ => civil::date(year, self.month.unwrap_or(1), self.day.unwrap_or(1)),
        }
    }
}
