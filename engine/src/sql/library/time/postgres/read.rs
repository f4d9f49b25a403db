//! `to_date` and `to_timestamp`. As in PostgreSQL, any separator stands for any other, and the text may end early.
//! Text that is left over is an error, unless it is set apart as a time of day is.

use super::pattern::{Field, Item, items};
use super::unsupported;
use crate::error::{Error, Result, quote};
use crate::sql::casts::is_space;
use crate::sql::library::time::civil::{self, MONTHS, WEEKDAYS};
use crate::sql::library::time::cursor::Cursor;
use crate::time::{DAY, HOUR, MINUTE, SECOND};

const NUMBERS: [&str; 18] = [
    "YYYY", "YYY", "YY", "Y", "MM", "DDD", "DD", "HH24", "HH12", "HH", "MI", "SS", "MS", "US", "FF6", "IYYY", "IW",
    "ID",
];
const OTHERS: [&str; 10] = ["MONTH", "MON", "DAY", "DY", "AM", "PM", "A.M.", "P.M.", "TZH", "TZM"];

pub(super) fn pattern(pattern: &str) -> Result<Vec<Item>> {
    let items = items(pattern, "strptime(text, format)")?;
    for item in &items {
        if let Item::Field(Field { name, .. }) = item
            && !NUMBERS.contains(name)
            && !OTHERS.contains(name)
        {
            return Err(unsupported(name, "reading a time", "strptime()"));
        }
    }
    Ok(items)
}

pub(super) struct Time {
    pub wall: i64,
    pub offset: Option<i64>,
}

pub(super) fn time(text: &str, pattern: &str, items: &[Item]) -> Result<Time> {
    let time =
        Fields::read(text, items).and_then(|fields| fields.time()).filter(|time| civil::RANGE.contains(time.wall));
    time.ok_or_else(|| {
        Error::data(format!("{} is not a time in the pattern {}", quote(text), quote(pattern)))
            .hint("try_strptime(text, format) gives NULL for such values")
    })
}

#[derive(Default)]
struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    iso_year: Option<i64>,
    iso_week: Option<i64>,
    iso_day: Option<i64>,
    hour: Option<i64>,
    has_twelve_hours: bool,
    /// 0 or 1.
    half_of_day: Option<i64>,
    minute: Option<i64>,
    second: Option<i64>,
    micros: Option<i64>,
    is_west: bool,
    offset_hours: Option<i64>,
    offset_minutes: Option<i64>,
}

fn is_separator(c: char) -> bool {
    c.is_ascii_punctuation() || is_space(c)
}

impl Fields {
    fn read(text: &str, items: &[Item]) -> Option<Self> {
        let mut fields = Self::default();
        let mut cursor = Cursor(text);
        // How many more characters have been skipped than the pattern has had, since the last field.
        let mut ahead = 0;
        for (at, item) in items.iter().enumerate() {
            if cursor.is_done() {
                break;
            }
            if at == 0 || matches!(item, Item::Field(_)) {
                ahead += cursor.take_while(is_space).len() as i64;
            }
            match *item {
                Item::Literal { c, is_quoted: false } if is_separator(c) => match cursor.0.strip_prefix(is_separator) {
                    Some(rest) => cursor.0 = rest,
                    None => ahead -= 1,
                },
                Item::Literal { .. } if ahead > 0 => ahead -= 1,
                Item::Literal { .. } => cursor.0 = cursor.0.strip_prefix(|_| true)?,
                Item::Field(field) => {
                    // A separator in the pattern may have taken an offset's minus.
                    fields.is_west |=
                        field.name == "TZH" && ahead > 0 && text[..text.len() - cursor.0.len()].ends_with('-');
                    let is_tight = match items.get(at + 1) {
                        Some(Item::Field(next)) => NUMBERS.contains(&next.name) || next.name == "TZM",
                        Some(Item::Literal { c, .. }) => c.is_ascii_digit(),
                        None => false,
                    };
                    fields.read_one(field, is_tight && field.is_padded && field.ordinal.is_none(), &mut cursor)?;
                    if field.ordinal.is_some() {
                        cursor.choice(["st", "nd", "rd", "th"])?;
                    }
                    ahead = cursor.take_while(is_space).len() as i64;
                }
            }
        }
        (cursor.is_done() || cursor.0.starts_with('T') || text[..text.len() - cursor.0.len()].ends_with(is_space))
            .then_some(fields)
    }

    /// A number that another follows at once has its full width. Otherwise it has any.
    fn read_one(&mut self, Field { name, .. }: Field, is_tight: bool, cursor: &mut Cursor) -> Option<()> {
        if name == "TZH" && cursor.0.starts_with(['+', '-']) {
            self.is_west = cursor.choice(["+", "-"])? == 1;
        }
        let before = cursor.0.len();
        let mut number = |width: usize| {
            let number = cursor.number(if is_tight { width } else { 9 })?;
            let digits = before - cursor.0.len();
            (!is_tight || digits == width).then_some((number, digits))
        };
        let fraction =
            |(number, digits): (i64, usize), most| (digits <= most).then(|| number * 10_i64.pow(6 - digits as u32));
        let short = |names: &'static [&str]| names.iter().map(|name| &name[..3]);
        self.has_twelve_hours |= matches!(name, "HH" | "HH12" | "AM" | "PM" | "A.M." | "P.M.");
        let (slot, value) = match name {
            "YYYY" => (&mut self.year, number(4)?.0),
            "YYY" | "YY" | "Y" => (
                &mut self.year,
                number(name.len()).map(|(year, digits)| if digits < 4 { near_2020(year) } else { year })?,
            ),
            "MM" => (&mut self.month, number(2)?.0),
            "DDD" => (&mut self.day_of_year, number(3)?.0),
            "DD" => (&mut self.day, number(2)?.0),
            "IYYY" => (&mut self.iso_year, number(4)?.0),
            "IW" => (&mut self.iso_week, number(2)?.0),
            "ID" => (&mut self.iso_day, number(1)?.0),
            "HH24" | "HH12" | "HH" => (&mut self.hour, number(2)?.0),
            "MI" => (&mut self.minute, number(2)?.0),
            "SS" => (&mut self.second, number(2)?.0),
            "MS" => (&mut self.micros, fraction(number(3)?, 3)?),
            "US" | "FF6" => (&mut self.micros, fraction(number(6)?, 6)?),
            "TZH" => (&mut self.offset_hours, number(2)?.0),
            "TZM" => (&mut self.offset_minutes, number(2)?.0),
            "MONTH" => (&mut self.month, cursor.choice(MONTHS)? + 1),
            "MON" => (&mut self.month, cursor.choice(short(&MONTHS))? + 1),
            "DAY" => return cursor.choice(WEEKDAYS).filter(|_| self.iso_week.is_none()).map(drop),
            "DY" => return cursor.choice(short(&WEEKDAYS)).filter(|_| self.iso_week.is_none()).map(drop),
            "AM" | "PM" => (&mut self.half_of_day, cursor.choice(["AM", "PM"])?),
            _ => (&mut self.half_of_day, cursor.choice(["A.M.", "P.M."])?),
        };
        (*slot.get_or_insert(value) == value).then_some(())
    }

    fn time(&self) -> Option<Time> {
        let below = |field: Option<i64>, limit: i64| Some(field.unwrap_or(0)).filter(|value| *value < limit);
        let hour = match self.has_twelve_hours {
            true => self.hour.filter(|hour| (1..=12).contains(hour))? % 12 + 12 * self.half_of_day.unwrap_or(0),
            false => below(self.hour, 24)?,
        };
        let time = hour * HOUR + below(self.minute, 60)? * MINUTE + below(self.second, 60)? * SECOND;
        let offset = below(self.offset_hours, 16)? * HOUR + below(self.offset_minutes, 60)? * MINUTE;
        let offset = self.offset_hours.or(self.offset_minutes).map(|_| if self.is_west { -offset } else { offset });
        Some(Time { wall: self.date()? + time + self.micros.unwrap_or(0), offset })
    }

    fn date(&self) -> Option<i64> {
        match *self {
            Self { iso_year: None, iso_week: None, iso_day: None, day_of_year: None, year, month, day, .. } => {
                civil::date(year.unwrap_or(0), month.unwrap_or(1), day.unwrap_or(1))
            }
            Self { month: Some(_), .. } | Self { day: Some(_), .. } => None,
            Self { year: Some(year), day_of_year: Some(day @ ..=366), iso_week: None, iso_day: None, .. } => {
                Some(civil::date(year, 1, 1)? + (day - 1) * DAY).filter(|date| civil::month_of(*date) / 12 == year)
            }
            Self {
                year: None,
                day_of_year: None,
                iso_year: Some(year),
                iso_week: Some(week @ 1..=53),
                iso_day,
                ..
            } => {
                let day = Some(iso_day.unwrap_or(1)).filter(|day| (1..=7).contains(day))?;
                Some(civil::first_of_iso_year(year) + ((week - 1) * 7 + day - 1) * DAY)
            }
            _ => None,
        }
    }
}

fn near_2020(year: i64) -> i64 {
    match year {
        ..70 | 100..520 => year + 2000,
        70..100 => year + 1900,
        _ => year + 1000,
    }
}
