//! Reads a table's `checks`.

use serde::Serialize;

use super::{Setting, Settings};
use crate::error::{Error, Result, quote};
use crate::sql::{Parsed, parse_condition};

#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct Checks {
    pub min_rows: u64,
    pub not_null: Vec<String>,
    /// Each entry is a set of columns whose values, together, occur once in a span.
    pub unique: Vec<Vec<String>>,
    pub rows: Vec<String>,
}

impl Checks {
    pub(super) fn parse(settings: &Settings, table: &str) -> Result<Self> {
        settings.allow(&[&["min_rows", "not_null", "unique", "rows"]])?;
        let unique = |setting: &Setting| -> Result<Vec<_>> {
            let has_several = setting.items().iter().any(Setting::is_list);
            let sets = if has_several { setting.items() } else { std::slice::from_ref(setting) };
            sets.iter().filter(|set| !set.items().is_empty()).map(Setting::texts).collect()
        };
        let rows =
            |setting: &Setting| setting.items().iter().map(|item| item.parse(|text| condition(text, table))).collect();
        Ok(Self {
            min_rows: settings.read("min_rows", |count| count.number(0..=i64::MAX as u64))?.unwrap_or(0),
            not_null: settings.read("not_null", Setting::texts)?.unwrap_or_default(),
            unique: settings.read("unique", unique)?.unwrap_or_default(),
            rows: settings.read("rows", rows)?.unwrap_or_default(),
        })
    }
}

fn condition(text: &str, table: &str) -> Result<String> {
    let condition = parse_condition(text)?;
    let query = Parsed::new(&format!("SELECT {condition}"))?;
    match query.tables.iter().find(|name| !name.eq_ignore_ascii_case(table)) {
        None => Ok(condition),
        Some(other) => {
            Err(Error::project(format!("a check sees one span of {table}, so it cannot read {}", quote(other)))
                .hint("join the two in a model, and put the check on that"))
        }
    }
}
