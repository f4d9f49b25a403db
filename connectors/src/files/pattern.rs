//! Matches file names against a path with wildcards and templates.
//!
//! The path becomes one regular expression with a group for each template field. A file belongs to
//! the spans whose fields render as what it captured, so one listing serves any number of spans.

use chrono::format::{Fixed, Item, Numeric, Pad, Parsed};
use regex::Regex;
use spanwise_engine::time::{Part, Span, Template, Zone};
use spanwise_engine::{Error, Result};

use crate::formats::Format;

/// The path of a file within a folder that is named like one, as Spark writes `sales.parquet/part-0.parquet`.
const WITHIN_FOLDER: &str = "(?:/[^/_.][^/]*)*";

pub(super) struct Pattern {
    /// The folders before the first wildcard or field, ending in `/` unless there are none.
    pub base: String,
    /// How many names deep below `base` a match lies, unless the path has `**`.
    depth: Option<usize>,
    template: Template,
    regex: Regex,
    /// Whether the path itself spells out a name that starts with `_` or `.`.
    names_hidden: bool,
    /// Whether it ends in a format's extension, so that a folder of that name stands for its files.
    has_extension: bool,
}

impl Pattern {
    pub fn new(template: Template) -> Result<Self> {
        let base = fixed_folders(template.head()).to_owned();
        let example =
            template.render(Span::new(0, 0), &Zone::utc(), |out, value| out.push_str(value)).split_off(base.len());
        let parts = template.parts().iter().enumerate().map(|(at, part)| match part {
            Part::Text(text) => glob(if at == 0 { &text[base.len()..] } else { text }),
            Part::Field(field) => format!("({})", field.items().iter().map(rendered).collect::<String>()),
        });
        let last = example.rsplit('/').next().unwrap_or_default();
        let has_extension = Format::of_file(last).is_some();
        let within = if has_extension { WITHIN_FOLDER } else { "" };
        let regex = Regex::new(&format!("^{}{within}$", parts.collect::<String>()));
        Ok(Self {
            regex: regex.map_err(|error| Error::project("the path is too complicated").caused_by(error))?,
            depth: (!example.contains("**")).then(|| example.split('/').count()),
            names_hidden: example.split('/').any(|name| name.starts_with(['_', '.'])),
            has_extension,
            base,
            template,
        })
    }

    /// Whether a file or folder is one that writers use for markers and unfinished work, or Excel for a lock.
    pub fn skips(&self, name: &str) -> bool {
        (name.starts_with(['_', '.']) && !self.names_hidden) || name.starts_with("~$")
    }

    /// Whether a folder below `base` may hold matches.
    pub fn may_be_in(&self, folder: &str) -> bool {
        self.depth.is_none_or(|deepest| folder.matches('/').count() + 1 < deepest)
            || (self.has_extension && self.regex.is_match(folder))
    }

    /// The folder that the path names in place of this file.
    pub fn folder_named_like_file<'a>(&self, file: &'a str) -> Option<&'a str> {
        let (end, _) = file.match_indices('/').nth(self.depth? - 1)?;
        Some(&file[..end]).filter(|folder| self.has_extension && self.regex.is_match(folder))
    }

    /// The one name below `base` that the path spells out, unless that is a data file's.
    pub fn plain_name(&self) -> Option<&str> {
        let is_plain = !self.has_extension && !self.has_fields() && !self.has_wildcards();
        is_plain.then(|| &self.template.head()[self.base.len()..])
    }

    /// What the fields stand for in a path below `base`, if it matches.
    pub fn key_of(&self, path: &str) -> Option<String> {
        let captures = self.regex.captures(path)?;
        Some(captures.iter().skip(1).flatten().flat_map(|field| [field.as_str(), "\0"]).collect())
    }

    pub fn key_for(&self, span: Span, zone: &Zone) -> String {
        self.template.fields().map(|field| field.render(span, zone) + "\0").collect()
    }

    /// The year that a key's fields name.
    pub fn year_of(&self, key: &str) -> Option<i32> {
        self.template.fields().zip(key.split('\0')).find_map(|(field, text)| {
            let mut parsed = Parsed::new();
            chrono::format::parse(&mut parsed, text, field.items().iter()).ok()?;
            let of_epoch = || Some(chrono::Datelike::year(&chrono::DateTime::from_timestamp(parsed.timestamp()?, 0)?));
            let of_two_digits = || parsed.year_mod_100().map(|year| year + if year < 70 { 2000 } else { 1900 });
            parsed.year().or(parsed.isoyear()).or_else(of_epoch).or_else(of_two_digits)
        })
    }

    /// The folder below `base` that holds all of a span's files.
    pub fn folder_for(&self, span: Span, zone: &Zone) -> String {
        fixed_folders(&self.example(span, zone)[self.base.len()..]).into()
    }

    pub fn has_fields(&self) -> bool {
        self.template.has_fields()
    }

    pub fn has_wildcards(&self) -> bool {
        self.template.parts().iter().any(|part| matches!(part, Part::Text(text) if text.contains(['*', '?'])))
    }

    pub fn example(&self, span: Span, zone: &Zone) -> String {
        self.template.render(span, zone, |out, value| out.push_str(value))
    }
}

/// The folders of a path that come before any wildcard.
pub(super) fn fixed_folders(path: &str) -> &str {
    let fixed = &path[..path.find(['*', '?']).unwrap_or(path.len())];
    &fixed[..fixed.rfind('/').map_or(0, |slash| slash + 1)]
}

fn glob(text: &str) -> String {
    regex::escape(text)
        .replace(r"\*\*/", "(?:[^/]+/)*?")
        .replace(r"\*\*", ".*?")
        .replace(r"\*", "[^/]*?")
        .replace(r"\?", "[^/]")
}

/// An expression for whatever a `strftime` item renders.
fn rendered(item: &Item) -> String {
    use Numeric::{Day, Hour, Hour12, IsoWeek, IsoYear, Minute, Month, Ordinal, Second, Year, YearMod100};
    match item {
        Item::Literal(text) | Item::Space(text) => regex::escape(text),
        Item::OwnedLiteral(text) | Item::OwnedSpace(text) => regex::escape(text),
        Item::Numeric(Year | IsoYear, _) => "[0-9]{4}".into(),
        Item::Numeric(Ordinal, Pad::Zero) => "[0-9]{3}".into(),
        Item::Numeric(Month, Pad::Zero) => "(?:0[1-9]|1[0-2])".into(),
        Item::Numeric(Day | Hour | Hour12 | Minute | Second | IsoWeek | YearMod100, Pad::Zero) => "[0-9]{2}".into(),
        Item::Numeric(..) => " *[0-9]+".into(),
        Item::Fixed(Fixed::ShortMonthName | Fixed::ShortWeekdayName) => "[A-Za-z]{3}".into(),
        Item::Fixed(Fixed::LongMonthName | Fixed::LongWeekdayName | Fixed::LowerAmPm | Fixed::UpperAmPm) => {
            "[A-Za-z]+".into()
        }
        Item::Fixed(Fixed::TimezoneOffset | Fixed::TimezoneOffsetColon | Fixed::TimezoneName) => {
            "[+-][0-9]{2}:?[0-9]{2}".into()
        }
        _ => "[^/]+".into(),
    }
}
