//! The settings that say how a source's bytes are laid out.

use encoding_rs::Encoding;
use spanwise_engine::connector::Context;
use spanwise_engine::values::same_name;
use spanwise_engine::{Error, Result, Setting, Settings};

use super::{Format, pointer};

const MAX_SKIP: u64 = 1_000_000;

#[derive(Debug, Clone, Default)]
pub struct Dialect {
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    pub quote: Quote,
    pub escape: Option<u8>,
    /// Lines that start with it are no rows.
    pub comment: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    /// The number of lines above the header, or above the rows if there is none.
    pub skip: Option<usize>,
    /// The column names of a file that has none.
    pub header: Option<Vec<String>>,
    /// Whether the fields that a row lacks at its end are NULL.
    pub pads_short_rows: bool,
    /// The steps of a JSON pointer to the array of rows.
    pub records: Vec<String>,
    pub sheet: Option<String>,
    /// The engine applies these two. A sheet's numbers and errors are spelled to suit them.
    pub has_decimal_commas: bool,
    pub nulls: Vec<String>,
    /// The columns that the project names, which tell a header from a title above it.
    pub columns: Vec<String>,
    /// The engine applies them. Readers need them to tell which names stand for one column.
    pub renames: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Quote {
    /// `"`, although the project does not say so.
    #[default]
    Assumed,
    Given(u8),
    Off,
}

impl Quote {
    pub(super) fn byte(self) -> Option<u8> {
        match self {
            Self::Assumed => Some(b'"'),
            Self::Given(byte) => Some(byte),
            Self::Off => None,
        }
    }
}

/// A connector's own keys, and those of the dialect.
macro_rules! with_dialect_keys {
    ($($key:literal),* $(,)?) => {
        &[
            $($key,)*
            "format", "delimiter", "quote", "escape", "comment", "encoding", "skip", "header", "short_rows", "records",
            "sheet",
        ]
    };
}
pub(crate) use with_dialect_keys;

impl Dialect {
    pub fn from_settings(settings: &Settings, context: &Context) -> Result<Self> {
        let encoding = |label: &str| {
            let unknown =
                || Error::project("this is no known encoding").hint("try \"utf-8\", \"utf-16le\" or \"windows-1252\"");
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)
        };
        let quote = |setting: &Setting| match &*setting.text()? {
            "" => Ok(Quote::Off),
            _ => character(setting).map(Quote::Given),
        };
        let renames = |table: &Setting| {
            table.table()?.entries().iter().map(|entry| Ok((entry.key().to_owned(), entry.text()?))).collect()
        };
        let quote = settings.read("quote", quote)?.unwrap_or_default();
        let short_rows = settings.read("short_rows", |value| value.choice(&[("error", false), ("pad", true)]))?;
        let dialect = Self {
            format: settings.read("format", |format| format.choice(&Format::NAMES))?,
            delimiter: settings.read("delimiter", character)?,
            quote,
            // A quote that escapes itself is a doubled one, which needs no setting.
            escape: settings.read("escape", character)?.filter(|escape| Some(*escape) != quote.byte()),
            comment: settings.read("comment", character)?,
            encoding: settings.read("encoding", |label| label.parse(encoding))?,
            skip: settings.read("skip", |lines| lines.number(0..=MAX_SKIP))?.map(|lines| lines as usize),
            header: settings.read("header", header)?,
            pads_short_rows: short_rows.unwrap_or(false),
            records: settings.read("records", |text| text.parse(pointer))?.unwrap_or_default(),
            sheet: settings.read("sheet", |sheet| sheet.parse(|name| Ok(name.to_owned())))?,
            has_decimal_commas: settings.read("decimal_comma", Setting::flag)?.unwrap_or(false),
            nulls: settings.read("null", Setting::texts)?.unwrap_or_default(),
            columns: named_columns(settings, context)?,
            renames: settings.read("rename", renames)?.unwrap_or_default(),
        };
        let marks =
            Vec::from_iter([dialect.delimiter, quote.byte(), dialect.escape, dialect.comment].into_iter().flatten());
        if (1..marks.len()).any(|at| marks[..at].contains(&marks[at])) {
            return Err(settings.error("`delimiter`, `quote`, `escape` and `comment` must all differ"));
        }
        Ok(dialect)
    }

    /// The settings that affect rows, in a form that does not change between releases.
    pub fn fingerprint(&self) -> String {
        let format = Format::NAMES.iter().find(|(_, format)| Some(*format) == self.format).map_or("", |(name, _)| name);
        let encoding = self.encoding.map_or("", Encoding::name);
        let always = format!("{format} {} {encoding} {}", self.delimiter.unwrap_or(0), self.records.join("/"));
        let if_set = [
            (self.quote != Quote::Assumed).then(|| format!(" quote {}", self.quote.byte().unwrap_or(0))),
            self.escape.map(|escape| format!(" escape {escape}")),
            self.comment.map(|comment| format!(" comment {comment}")),
            self.skip.map(|lines| format!(" skip {lines}")),
            self.header.as_ref().map(|names| format!(" header {}", names.join("\0"))),
            self.pads_short_rows.then(|| " pad".into()),
            self.sheet.as_ref().map(|sheet| format!(" sheet {sheet}")),
        ];
        std::iter::once(always).chain(if_set.into_iter().flatten()).collect()
    }

    pub(super) fn renamed<'a>(&'a self, name: &'a str) -> &'a str {
        self.renames.iter().find(|(from, _)| from == name).map_or(name, |(_, to)| to)
    }

    /// Whether two names of the input stand for one column.
    pub(super) fn is_one_column(&self, a: &str, b: &str) -> bool {
        same_name(self.renamed(a), self.renamed(b))
    }
}

/// The fault of an input that has two names for one column.
pub(super) fn names_collide(first: &str, second: &str) -> Error {
    Error::data(format!("{first:?} and {second:?} are one column, because letter case and spacing do not count"))
        .hint(format!("tell them apart: rename = {{ {second:?} = {:?} }}", format!("{second}_1")))
}

fn named_columns(settings: &Settings, context: &Context) -> Result<Vec<String>> {
    let mut names = Vec::from_iter(context.time.map(String::from));
    for key in ["key", "cursor"] {
        names.extend(settings.read(key, Setting::texts)?.unwrap_or_default());
    }
    if let Some(declared) = settings.get("columns") {
        names.extend(declared.table()?.entries().iter().map(|column| column.key().to_owned()));
    }
    Ok(names)
}

fn header(setting: &Setting) -> Result<Vec<String>> {
    if !setting.is_list() {
        return Err(setting.error("expected the names of the columns, such as [\"day\", \"item\"]"));
    }
    setting.names()
}

fn character(setting: &Setting) -> Result<u8> {
    match setting.text()?.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !b"\r\n".contains(byte) => Ok(*byte),
        _ => Err(setting.error("expected one character, such as \";\" or \"\\t\"")),
    }
}
