//! How a source writes its values, and what one value shows about its column's type.

use std::borrow::Cow;
use std::sync::Arc;

use super::date_format::{DateFormat, readings};
use super::datetime::{CUT_NANOSECONDS, Moment, TimeReader, Unreadable, looks_like_time};
use super::number::{Number, ungroup};
use super::{Cells, Evidence, Misfit, Type};
use crate::error::{Error, quote};
use crate::time::Zone;

/// In any letter case.
const NULL_MARKERS: [&str; 9] = ["NA", "N/A", "#N/A", "<NA>", "NULL", "(NULL)", "\\N", "None", "NaT"];
/// As Python, R and JavaScript print them.
const NOT_FINITE: [&str; 8] = ["NaN", "nan", "inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity"];
const GROUPING_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];
/// Enough to tell what a column seems to hold.
const SAMPLED_VALUES: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Spelling {
    /// The zone of times that name none.
    pub zone: Zone,
    /// They are tried in turn.
    pub date_formats: Arc<[DateFormat]>,
    /// Whether digits below the microsecond are dropped, rather than refused.
    pub cuts_nanoseconds: bool,
    /// Whether a comma is the decimal point, or else groups thousands, if the project says.
    pub decimal_comma: Option<bool>,
    /// Whether `NA` and the like are NULL in a column that is not text.
    pub has_null_markers: bool,
    /// How many objects and arrays the values lie within.
    pub depth: usize,
}

/// Whether `text` is one of the usual ways to write NULL.
pub fn is_null_marker(text: &str) -> bool {
    NULL_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text))
}

/// Whether `text` is a number, a time or a boolean in some spelling, and so an unlikely name.
pub fn looks_like_value(text: &str) -> bool {
    is_boolean(text) || (text.contains(|c: char| c.is_ascii_digit()) && (is_any_number(text) || looks_like_time(text)))
}

fn is_boolean(text: &str) -> bool {
    ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether it is a number, whatever its comma stands for.
fn is_any_number(text: &str) -> bool {
    [ungroup(text, '.', ','), ungroup(text, ',', '.')].iter().any(|text| Number::parse(text).is_some())
}

impl Spelling {
    pub fn plain(zone: Zone) -> Self {
        Self {
            zone,
            date_formats: Arc::default(),
            cuts_nanoseconds: false,
            decimal_comma: None,
            has_null_markers: false,
            depth: 0,
        }
    }

    pub(super) fn times(&self) -> TimeReader<'_> {
        TimeReader::new(self)
    }

    pub(super) fn marks_null(&self, text: &str) -> bool {
        self.has_null_markers && self.depth == 0 && is_null_marker(text.trim())
    }

    pub(super) fn number<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = text.trim();
        match self.decimal_comma {
            Some(true) => ungroup(text, '.', ','),
            // `1,234.5` and `1,234,567` can be read only one way.
            told if told.is_some()
                || text.rsplit_once(',').is_some_and(|(before, after)| after.contains('.') || before.contains(',')) =>
            {
                ungroup(text, ',', '.')
            }
            _ => text.into(),
        }
    }

    /// Where a number is expected, spaces and apostrophes group thousands too. Elsewhere `123 456` may be a code.
    pub(super) fn declared_number<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = text.trim();
        match text.chars().find(|c| GROUPING_MARKS.contains(c)) {
            Some(mark) => ungroup(text, mark, if self.decimal_comma == Some(true) { ',' } else { '.' }),
            None => self.number(text),
        }
    }

    /// Whether declaring its column as a number would let `text` be read, perhaps with `decimal_comma`.
    pub fn is_grouped_number(text: &str) -> bool {
        text.contains(GROUPING_MARKS) && is_any_number(&text.replace(GROUPING_MARKS, ""))
    }

    /// Refuses to take for text a column that is all numbers but for its commas.
    pub fn refuse_decimal_commas(&self, cells: Cells) -> Result<(), Misfit> {
        let has_value = |row: &usize| !cells.cells[*row].is_null() && !self.marks_null(cells.get(*row));
        let mut rows = (0..cells.cells.len()).filter(has_value);
        if self.decimal_comma.is_some()
            || !rows.clone().all(|row| !cells.cells[row].is_string() && is_any_number(cells.get(row).trim()))
        {
            return Ok(());
        }
        rows.find(|row| self.number(cells.get(*row)).contains(',')).map_or(Ok(()), |row| {
            let error = Error::data(format!("the comma in {} is ambiguous", quote(cells.get(row))));
            let hint =
                "set decimal_comma = true for a decimal point or false for thousands, or declare the column as \"text\"";
            Err(Misfit { row, error: error.hint(hint) })
        })
    }

    /// If `text` is a time that some setting would let be read: a hint that names it.
    pub fn missing_setting(&self, text: &str) -> Option<String> {
        match self.times().any(text) {
            Err(Unreadable::Ambiguous) => Some(readings(text)),
            Err(Unreadable::TooFine) => Some(CUT_NANOSECONDS.into()),
            _ => None,
        }
    }

    /// For a column that is text although it seems to hold numbers or times: the first value that made it so.
    pub fn stray_text(&self, cells: Cells) -> Option<(usize, Type)> {
        let has_value = |row: &usize| !cells.cells[*row].is_null() && !self.marks_null(cells.get(*row));
        let rows = || (0..cells.cells.len()).filter(has_value);
        let mostly = |seems: &dyn Fn(usize) -> bool| {
            let sample = || rows().take(SAMPLED_VALUES);
            let seems = |row: &usize| cells.get(*row).contains(char::is_numeric) && seems(*row);
            // Ordinary text is ruled out by its first values.
            sample().take(2).any(|row| seems(&row)) && 2 * sample().filter(seems).count() > sample().count()
        };
        let is_amount = |row: usize| {
            let mut marks = cells.get(row).chars().filter(|c| !c.is_numeric());
            !cells.cells[row].is_string() && marks.all(|c| c.is_whitespace() || ".,'’$€£¥%".contains(c))
        };
        let is_time = |row: usize| looks_like_time(cells.get(row));
        let seeming = if mostly(&is_time) { Type::Timestamp } else { mostly(&is_amount).then_some(Type::Double)? };
        let mut times = self.times();
        let is_text = |row: &usize| {
            self.classify(cells.get(*row), cells.cells[*row].is_string(), false, &mut times).ty == Type::Text
        };
        // Codes such as `007` and `10.0.0.1` are text on purpose.
        let is_code = |row: &usize| cells.get(*row).bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        rows()
            .filter(|row| !cells.get(*row).trim().is_empty())
            .find(is_text)
            .filter(|row| seeming.is_time() || !is_code(row))
            .map(|row| (row, seeming))
    }

    /// The evidence of one value that is not blank. In a column of times, every spelling counts.
    pub(super) fn classify(&self, text: &str, is_string: bool, of_times: bool, times: &mut TimeReader) -> Evidence {
        let trimmed = text.trim();
        let moment = if of_times { times.any(text) } else { times.certain(trimmed.as_bytes()) };
        let mut evidence = match moment {
            Ok(Moment::Date(_)) => Evidence { respelled: !self.date_formats.is_empty(), ..Evidence::of(Type::Date) },
            Ok(_) => Evidence { respelled: true, ..Evidence::of(Type::Timestamp) },
            Err(_) if of_times => Evidence::of(Type::Timestamp),
            Err(_) if self.marks_null(text) => Evidence { respelled: true, marked: true, ..Evidence::default() },
            Err(_) if is_string => Evidence::of(Type::Text),
            Err(_) if is_boolean(trimmed) => {
                Evidence { respelled: trimmed != trimmed.to_lowercase(), ..Evidence::of(Type::Boolean) }
            }
            Err(_) if NOT_FINITE.contains(&trimmed) => Evidence { respelled: true, ..Evidence::of(Type::Double) },
            Err(_) => {
                let number = self.number(text);
                let mut evidence = Number::parse(&number).map_or(Evidence::of(Type::Text), |read| read.evidence());
                evidence.respelled |= number != trimmed;
                evidence
            }
        };
        evidence.respelled |= trimmed.len() != text.len();
        evidence
    }
}
