//! A model's SQL with its templates.

use super::Parsed;
use crate::error::{Error, Result};
use crate::time::{Field, Span, Zone};

/// A model's SQL, which may hold templates.
#[derive(Debug, Clone)]
pub(crate) struct ModelSql {
    /// Each field, with the text before it and whether it stands inside a string.
    fields: Vec<(String, Field, bool)>,
    tail: String,
    /// The statement with a stand-in for each field.
    outline: Parsed,
    place: String,
}

impl ModelSql {
    pub fn parse(text: &str, place: String) -> Result<Self> {
        let read = || {
            let (fields, tail) = find_fields(text)?;
            let outline = Parsed::new(&fill(&fields, &tail, Field::canonical))?;
            outline.query().ok_or_else(|| Error::project("a model's SQL must be one query, such as a SELECT"))?;
            Ok(Self { fields, tail, outline, place: place.clone() })
        };
        read().map_err(|error: Error| error.at(&place))
    }

    pub fn tables(&self) -> &[String] {
        &self.outline.tables
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    pub fn has_templates(&self) -> bool {
        !self.fields.is_empty()
    }

    /// What the statement means, for its fingerprint. Tokens outlast the parser's versions.
    pub fn canonical(&self) -> (Vec<String>, &[String]) {
        (self.outline.words(), &self.outline.aliases)
    }

    pub fn for_span(&self, span: Span, zone: &Zone) -> Result<Parsed> {
        if self.fields.is_empty() {
            return Ok(self.outline.clone());
        }
        Parsed::new(&fill(&self.fields, &self.tail, |field| field.render(span, zone)))
    }
}

fn fill(fields: &[(String, Field, bool)], tail: &str, value: impl Fn(&Field) -> String) -> String {
    let filled = fields.iter().map(|(before, field, in_string)| {
        let mark = if *in_string { "" } else { "'" };
        format!("{before}{mark}{}{mark}", value(field).replace('\'', "''"))
    });
    filled.collect::<String>() + tail
}

/// Splits SQL at the templates that are not in comments or quoted names.
#[expect(clippy::type_complexity)]
fn find_fields(mut text: &str) -> Result<(Vec<(String, Field, bool)>, String)> {
    let (mut fields, mut at, mut in_string) = (Vec::new(), 0, false);
    while let Some(rest) = text.as_bytes().get(at..).filter(|rest| !rest.is_empty()) {
        let past =
            |opening: usize, end: &str| text[at + opening..].find(end).map_or(rest.len(), |n| opening + n + end.len());
        at += match rest {
            [b'{', b'{', ..] => {
                let (field, after) = Field::split_off(&text[at + 2..])?;
                fields.push((text[..at].to_owned(), field, in_string));
                (text, at) = (after, 0);
                continue;
            }
            [b'\'', ..] => {
                in_string = !in_string;
                1
            }
            [b'"', ..] if !in_string => past(1, "\""),
            [b'-', b'-', ..] if !in_string => past(2, "\n"),
            [b'/', b'*', ..] if !in_string => past(2, "*/"),
            _ => 1,
        };
    }
    Ok((fields, text.into()))
}
