//! Takes apart a pattern for times, such as `FMDDth "of" Month YYYY`.

use crate::error::{Error, Result, quote};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Item {
    Literal { c: char, is_quoted: bool },
    Field(Field),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Field {
    /// In capitals.
    pub name: &'static str,
    pub case: Case,
    /// `FM` turns the padding off.
    pub is_padded: bool,
    /// The case of a `th` after it.
    pub ordinal: Option<Case>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Case {
    Upper,
    Lower,
    Title,
}

/// No name comes after one that starts it.
const NAMES: &str = "A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 HH12 HH IDDD ID IW \
    IYYY IYY IY I J MI MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TZH TZM TZ US WW W Y,YYY YYYY YYY YY Y";

/// `instead` is the call that takes `%` formats.
pub(super) fn items(pattern: &str, instead: &str) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    let mut rest = pattern;
    loop {
        let unpadded = ["FM", "fm"].iter().find_map(|prefix| rest.strip_prefix(prefix));
        let translated = ["TM", "tm"].iter().find_map(|prefix| rest.strip_prefix(prefix));
        rest = unpadded.or(translated).unwrap_or(rest);
        if let Some((name, case)) = NAMES.split(' ').find_map(|name| Some((name, case_of(name, rest)?))) {
            rest = &rest[name.len()..];
            let ordinal = case_of("TH", rest);
            rest = &rest[if ordinal.is_some() { 2 } else { 0 }..];
            let is_padded = unpadded.is_none() && !(translated.is_some() && matches!(name, "MONTH" | "DAY"));
            items.push(Item::Field(Field { name, case, is_padded, ordinal }));
            continue;
        }
        let before = items.len();
        let Some(after) = literal(rest, |c, is_quoted| items.push(Item::Literal { c, is_quoted })) else {
            return Ok(items);
        };
        if items[before..] == [Item::Literal { c: '%', is_quoted: false }] {
            return Err(Error::data(format!(
                "the pattern {} has a %, but must be PostgreSQL's, such as YYYY-MM-DD",
                quote(pattern)
            ))
            .hint(format!("for a format with %, use {instead}")));
        }
        rest = after;
    }
}

/// Takes one character, or a string in double quotes, and returns the rest.
pub(super) fn literal(pattern: &str, mut take: impl FnMut(char, bool)) -> Option<&str> {
    let mut chars = pattern.strip_prefix('\\').filter(|rest| rest.starts_with('"')).unwrap_or(pattern).chars();
    let first = chars.next()?;
    if !pattern.starts_with('"') {
        take(first, false);
        return Some(chars.as_str());
    }
    while let Some(c) = chars.next().filter(|c| *c != '"') {
        take(if c == '\\' { chars.next().unwrap_or(c) } else { c }, true);
    }
    Some(chars.as_str())
}

fn case_of(name: &str, text: &str) -> Option<Case> {
    let written = text.get(..name.len()).filter(|written| written.eq_ignore_ascii_case(name))?;
    let is_lower = |letters: &str| !letters.contains(|c: char| c.is_ascii_uppercase());
    match written {
        _ if written == name => Some(Case::Upper),
        _ if is_lower(written) => Some(Case::Lower),
        _ => (matches!(name, "DAY" | "DY" | "MONTH" | "MON") && is_lower(&written[1..])).then_some(Case::Title),
    }
}

impl Case {
    /// `word` is in title case.
    pub fn apply(self, word: &str) -> String {
        match self {
            Self::Upper => word.to_uppercase(),
            Self::Lower => word.to_lowercase(),
            Self::Title => word.into(),
        }
    }
}
