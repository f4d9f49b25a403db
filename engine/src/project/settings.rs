//! The project file as a tree of values that know their line.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, ErrorKind, Result, nearest};
use crate::secrets::Secrets;
use crate::time::{Calendar, Template};
use crate::values::same_name;

pub(crate) const PROJECT_FILE: &str = "spanwise.toml";

/// Looks up an environment variable.
pub type Environment = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// A table of the project file, such as one source's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    /// The header, such as `sources.orders`.
    name: String,
    line: usize,
    entries: Vec<Setting>,
    #[serde(skip)]
    secrets: Secrets,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    key: String,
    line: usize,
    value: Value,
    #[serde(skip, default = "process_environment")]
    environment: Environment,
}

pub(super) fn process_environment() -> Environment {
    Arc::new(|name| std::env::var(name).ok())
}

#[derive(Clone, Serialize, Deserialize)]
enum Value {
    Text(String),
    Integer(i64),
    Flag(bool),
    List(Vec<Setting>),
    Table(Settings),
    Other,
}

struct Parser {
    line_starts: Vec<usize>,
}

impl Parser {
    fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    fn table(&self, name: &str, line: usize, table: &DeTable) -> Settings {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let entries = entries.iter().map(|(key, value)| self.setting(name, key.get_ref(), key.span().start, value));
        Settings { name: name.into(), line, entries: entries.collect(), secrets: Secrets::default() }
    }

    fn setting(&self, parent: &str, key: &str, offset: usize, value: &Spanned<DeValue>) -> Setting {
        let line = self.line(offset);
        let value = match value.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Integer(n) => i64::from_str_radix(n.as_str(), n.radix()).map_or(Value::Other, Value::Integer),
            DeValue::Boolean(flag) => Value::Flag(*flag),
            DeValue::Array(items) => {
                Value::List(items.iter().map(|item| self.setting(parent, key, item.span().start, item)).collect())
            }
            DeValue::Table(table) => {
                Value::Table(self.table(format!("{parent}.{key}").trim_start_matches('.'), line, table))
            }
            DeValue::Float(_) => Value::Other,
        };
        Setting { key: key.into(), line, value, environment: process_environment() }
    }
}

fn place(line: usize) -> String {
    format!("{PROJECT_FILE}, line {line}")
}

impl Settings {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let parser = Parser { line_starts: std::iter::once(0).chain(breaks).collect() };
        let table = DeTable::parse(text).map_err(|error| {
            Error::project(format!("this is not valid TOML: {}", error.message()))
                .at(place(parser.line(error.span().map_or(0, |span| span.start))))
        })?;
        Ok(parser.table("", 1, table.get_ref()))
    }

    /// Has every setting read `${NAME}` from here, and every table share these secrets.
    pub(super) fn bind(&mut self, environment: &Environment, secrets: &Secrets) {
        self.secrets = secrets.clone();
        self.entries.iter_mut().for_each(|setting| setting.bind(environment, secrets));
    }

    /// A connector adds the credentials that it sends, so that no error or warning of the project shows them.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.entries.retain(|setting| keep(&setting.key));
    }

    pub(super) fn table_mut(&mut self, key: &str) -> Option<&mut Self> {
        let setting = self.entries.iter_mut().find(|setting| setting.key == key)?;
        if let Value::Table(table) = &mut setting.value { Some(table) } else { None }
    }

    pub(super) fn push_text(&mut self, key: &str, text: &str) {
        let value = Value::Text(text.into());
        self.entries.push(Setting { key: key.into(), line: self.line, value, environment: process_environment() });
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub fn require(&self, key: &str) -> Result<&Setting> {
        self.get(key).ok_or_else(|| self.error(format!("`{key}` is missing")))
    }

    /// Reads a key that may be absent.
    pub fn read<T>(&self, key: &str, read: impl FnOnce(&Setting) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn entries(&self) -> &[Setting] {
        &self.entries
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::project(message).about(format_args!("[{}]", self.name)).at(place(self.line))
    }

    /// Refuses any key that is in none of the lists.
    pub fn allow(&self, lists: &[&[&str]]) -> Result<()> {
        let known = || lists.iter().flat_map(|list| list.iter().copied());
        let Some(unknown) = self.entries.iter().find(|entry| !known().any(|key| key == entry.key)) else {
            return Ok(());
        };
        let within = if self.name.is_empty() { String::new() } else { format!(" in [{}]", self.name) };
        Err(Error::project(format!("unknown key `{}`{within}", unknown.key))
            .at(unknown.place())
            .hint(format!("the nearest known key is `{}`", nearest(&unknown.key, known()).unwrap_or_default())))
    }
}

impl Setting {
    fn bind(&mut self, environment: &Environment, secrets: &Secrets) {
        self.environment = environment.clone();
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(|item| item.bind(environment, secrets)),
            Value::Table(table) => table.bind(environment, secrets),
            _ => {}
        }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub(crate) fn place(&self) -> String {
        place(self.line)
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        self.blame(Error::project(message))
    }

    /// Makes `error` this setting's fault.
    pub fn blame(&self, error: Error) -> Error {
        error.with_kind(ErrorKind::Project).about(format_args!("`{}`", self.key)).at(self.place())
    }

    /// The text as written, with any `${NAME}` left in: safe to show and to store.
    pub fn written(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.error("expected text in quotes")),
        }
    }

    /// The text, with `${NAME}` read from the environment.
    pub fn text(&self) -> Result<String> {
        self.expand(self.written()?)
    }

    /// Replaces each `${NAME}` in a part of this setting's text.
    fn expand(&self, mut rest: &str) -> Result<String> {
        let mut out = String::new();
        while let Some((before, tail)) = rest.split_once("${") {
            let (name, after) = tail.split_once('}').ok_or_else(|| self.error("a `${` has no closing `}`"))?;
            let value = (self.environment)(name);
            out.push_str(before);
            out.push_str(&value.ok_or_else(|| self.error(format!("the environment variable {name} is not set")))?);
            rest = after;
        }
        Ok(out + rest)
    }

    /// Reads the text with `parse`. A bare number, as in `start = 2025`, counts as text.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let text = if let Value::Integer(number) = self.value { number.to_string() } else { self.text()? };
        parse(&text).map_err(|error| self.blame(error))
    }

    /// The text as a template for the spans of `calendar`. What the environment gives is never one.
    pub fn template(&self, calendar: &Calendar) -> Result<Template> {
        let template = Template::parse(self.written()?).map_err(|error| self.blame(error))?;
        if template.has_fields() && calendar.is_whole() {
            return Err(self.error("a whole table has no span to fill a template with").hint("set `time` and `every`"));
        }
        template.map_text(|text| self.expand(text))
    }

    pub fn flag(&self) -> Result<bool> {
        match self.value {
            Value::Flag(flag) => Ok(flag),
            _ => Err(self.error("expected true or false")),
        }
    }

    pub fn number(&self, allowed: std::ops::RangeInclusive<u64>) -> Result<u64> {
        let number = if let Value::Integer(number) = self.value { u64::try_from(number).ok() } else { None };
        number
            .filter(|number| allowed.contains(number))
            .ok_or_else(|| self.error(format!("expected a whole number from {} to {}", allowed.start(), allowed.end())))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
            self.error(format!("{} is not one of {}", crate::quote(&text), names.join(", ")))
        })
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    /// The items of a list. Any other value is a list of itself.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items().iter().map(Self::text).collect()
    }

    /// One column's name, or a list of several.
    pub fn names(&self) -> Result<Vec<String>> {
        let names = self.texts()?;
        let is_repeated = |(at, name): (usize, &String)| names[..at].iter().any(|earlier| same_name(earlier, name));
        if names.is_empty() || names.iter().enumerate().any(is_repeated) {
            return Err(self.error("expected one or more columns, each once"));
        }
        Ok(names)
    }

    pub fn table(&self) -> Result<&Settings> {
        match &self.value {
            Value::Table(table) => Ok(table),
            _ => Err(self.error("expected a table, such as { name = \"value\" }")),
        }
    }
}
