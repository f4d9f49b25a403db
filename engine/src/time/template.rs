//! Templates with Airflow's names, such as `{{ data_interval_start | ds }}`.

use std::fmt::Write;

use chrono::format::{Item, StrftimeItems};

use super::{Span, Zone};
use crate::error::{Error, Result, quote};

const DS: &str = "%Y-%m-%d";
const DS_NODASH: &str = "%Y%m%d";
const TS: &str = "%Y-%m-%dT%H:%M:%S%:z";
const FORMATS: [(&str, &str); 4] = [("ds", DS), ("ds_nodash", DS_NODASH), ("ts", TS), ("ts_nodash", "%Y%m%dT%H%M%S")];

#[derive(Debug, Clone)]
pub struct Template {
    parts: Vec<Part>,
}

#[derive(Debug, Clone)]
pub enum Part {
    Text(String),
    Field(Field),
}

/// One end of a span, in a `strftime` format.
#[derive(Debug, Clone)]
pub struct Field {
    of_end: bool,
    format: String,
    items: Vec<Item<'static>>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, tail)) = rest.split_once("{{") {
            let (field, after) = Field::split_off(tail)?;
            parts.extend([Part::Text(before.into()), Part::Field(field)]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self { parts })
    }

    /// Rewrites the text around the fields.
    pub fn map_text(mut self, edit: impl Fn(&str) -> Result<String>) -> Result<Self> {
        for part in &mut self.parts {
            if let Part::Text(text) = part {
                *text = edit(text)?;
            }
        }
        Ok(self)
    }

    /// Texts and fields in turn, starting and ending with a text.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The text before the first field.
    pub fn head(&self) -> &str {
        if let Some(Part::Text(text)) = self.parts.first() { text } else { "" }
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.parts.iter().filter_map(|part| match part {
            Part::Field(field) => Some(field),
            Part::Text(_) => None,
        })
    }

    pub fn has_fields(&self) -> bool {
        self.parts.len() > 1
    }

    /// Fills in the fields. `escape` gets the text so far and a value, and appends the value.
    pub fn render(&self, span: Span, zone: &Zone, escape: impl Fn(&mut String, &str)) -> String {
        let mut out = String::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => out.push_str(text),
                Part::Field(field) => escape(&mut out, &field.render(span, zone)),
            }
        }
        out
    }
}

impl Field {
    /// Reads a field from the text after `{{`, and returns the text after its `}}`.
    pub(crate) fn split_off(text: &str) -> Result<(Self, &str)> {
        let (inside, after) = text.split_once("}}").ok_or_else(|| Error::project("a `{{` has no closing `}}`"))?;
        let field = Self::parse(inside.trim()).ok_or_else(|| {
            Error::project(format!("{} is not a template that Spanwise knows", quote(inside.trim()))).hint(
                "use ds, ds_nodash or ts; or data_interval_start or data_interval_end, \
                 alone or with | ds, | ds_nodash, | ts or | strftime(\"%Y/%m/%d\")",
            )
        })?;
        Ok((field, after))
    }

    fn parse(text: &str) -> Option<Self> {
        let named = |name: &str| FORMATS.iter().find(|(known, _)| *known == name).map(|(_, format)| *format);
        // Airflow users also write `data_interval_start.strftime(…)`.
        let (name, filter) = match text.split_once(['|', '.']) {
            Some((name, filter)) => (name.trim(), Some(filter.trim())),
            None => (text, None),
        };
        let format = match (name, filter) {
            ("data_interval_start" | "data_interval_end", None) => TS,
            ("data_interval_start" | "data_interval_end", Some(filter)) => named(filter).or_else(|| {
                let argument = filter.strip_prefix("strftime")?.trim().strip_prefix('(')?.strip_suffix(')')?.trim();
                ['"', '\''].iter().find_map(|mark| argument.strip_prefix(*mark)?.strip_suffix(*mark))
            })?,
            (_, None) => named(name)?,
            _ => return None,
        };
        let items = StrftimeItems::new(format).parse_to_owned().ok()?;
        Some(Self { of_end: name == "data_interval_end", format: format.into(), items })
    }

    pub fn items(&self) -> &[Item<'static>] {
        &self.items
    }

    pub fn render(&self, span: Span, zone: &Zone) -> String {
        let local = zone.local(if self.of_end { span.end } else { span.start });
        let mut out = String::with_capacity(32);
        // Only parse-only specifiers fail, and they render as nothing.
        let _ = write!(out, "{}", local.format_with_items(self.items.iter()));
        out
    }

    /// The same text for every way of writing this field.
    pub(crate) fn canonical(&self) -> String {
        format!("{{{{{} {}}}}}", if self.of_end { "end" } else { "start" }, self.format)
    }
}
