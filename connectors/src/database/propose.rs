//! Looks at a database and writes the source entries that copy its tables.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;
use spanwise_engine::{Error, Result};
use url::Url;

use super::Kind;

/// Stands for the password in a URL, which would escape a `${NAME}`.
const PLACEHOLDER: &str = "SPANWISE-PASSWORD";

pub struct Proposal {
    pub entries: String,
    /// The environment variable from which the entries read the password, if there is one.
    pub variable: Option<String>,
}

/// An entry for each table that the user of `url` can read. `None` if it is not a database's URL.
pub fn propose(project: &Path, url: &str) -> Result<Option<Proposal>> {
    let scheme = url.split([':', '+']).next().unwrap_or_default().to_lowercase();
    let (kind, type_name, usual_variable) = match &*scheme {
        _ if Kind::MySql.schemes().contains(&&*scheme) => (Kind::MySql, "mysql", "MYSQL_PWD"),
        _ if Kind::Postgres.schemes().contains(&&*scheme) => (Kind::Postgres, "postgres", "PGPASSWORD"),
        _ => return Ok(None),
    };
    // Its errors say best what is wrong with a URL.
    kind.at(url, project)?;
    let parsed = Url::parse(url).map_err(|error| Error::usage(format!("the URL is not valid: {error}")))?;
    let own_variable = format!("{}_PASSWORD", plain_name(parsed.path(), "db").to_uppercase());
    let in_environment = |name: &str| Some((name.to_owned(), std::env::var(name).ok().filter(|own| !own.is_empty())?));
    let (variable, url) = if parsed.password().is_some() || parsed.query_pairs().any(|(name, _)| name == "password") {
        (Some(own_variable.clone()), url.to_owned())
    } else if let Some((name, password)) = in_environment(&own_variable).or_else(|| in_environment(usual_variable)) {
        if password.contains(['/', '?', '#']) {
            return Err(Error::usage(format!("{name} has a character that a URL cannot hold"))
                .hint(format!("set {own_variable} to the password, with %2F for /, %3F for ? and %23 for #")));
        }
        (Some(name), with_password(&parsed, &password))
    } else {
        (None, url.to_owned())
    };
    let (readable, unreadable) = tables(kind, &url, project).map_err(|error| {
        let hint = format!("check the URL; the password may be in it, or in {own_variable} or {usual_variable}");
        Error::new(error.kind(), error.message()).hint(hint)
    })?;
    if readable.is_empty() {
        return Err(Error::usage("the database has no table that this user can read")
            .hint("end the URL with the database's name, and grant SELECT on its tables"));
    }
    let written = variable.as_ref().map_or(url, |name| with_password(&parsed, &format!("${{{name}}}")));
    let mut names = HashSet::new();
    let entry = |table: &String| {
        let plain = plain_name(table, "data");
        let mut candidates = std::iter::once(plain.clone()).chain((2..).map(|nth| format!("{plain}_{nth}")));
        let name = candidates.find(|name| names.insert(name.clone())).unwrap_or_default();
        format!("[sources.{name}]\ntype = \"{type_name}\"\nurl = {}\ntable = {}\n", quoted(&written), quoted(table))
    };
    let mut entries = readable.iter().map(entry).collect::<Vec<_>>().join("\n");
    if let Some(example) = unreadable.first() {
        entries +=
            &format!("# Tables that this user cannot read: {}, such as {}.\n", unreadable.len(), quoted(example));
    }
    Ok(Some(Proposal { entries, variable }))
}

/// The names of the tables that the user can read, and of the others that it can see.
fn tables(kind: Kind, url: &str, project: &Path) -> Result<(Vec<String>, Vec<String>)> {
    let list = match kind {
        Kind::MySql => {
            "SELECT table_name FROM information_schema.tables
             WHERE table_schema = database() AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')"
        }
        Kind::Postgres => {
            "SELECT CASE WHEN pg_table_is_visible(c.oid) THEN relname::text ELSE nspname || '.' || relname END
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'"
        }
    };
    let server = kind.at(url, project)?;
    let mut session = server.connect()?;
    let mut names = session.query(list)?.concat();
    names.sort();
    let mut readable = Vec::new();
    let mut unreadable = Vec::new();
    for name in names {
        // Rights come from roles, schemas and columns too, so only a try tells.
        match server.describe(&mut *session, &name)? {
            Some(table) if session.query(&format!("SELECT * FROM {} LIMIT 0", table.sql)).is_ok() => {
                readable.push(name)
            }
            _ => unreadable.push(name),
        }
    }
    Ok((readable, unreadable))
}

/// The URL with this text, unescaped, as its password.
fn with_password(url: &Url, text: &str) -> String {
    let is_other = |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| name != "password");
    let mut query: Vec<_> = url.query().unwrap_or_default().split('&').filter(is_other).map(String::from).collect();
    let mut edited = url.clone();
    // A URL that names a socket has no host, and so no place for a password before it.
    if edited.set_password(Some(PLACEHOLDER)).is_err() {
        query.push(format!("password={PLACEHOLDER}"));
    }
    edited.set_query(Some(query.join("&")).filter(|query| !query.is_empty()).as_deref());
    edited.as_str().replace(PLACEHOLDER, text)
}

/// A name that starts with a letter, and needs no quotes in TOML or in a shell.
fn plain_name(name: &str, prefix: &str) -> String {
    let name = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let name = name.trim_matches('_');
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name.into()
    } else {
        format!("{prefix}_{name}").trim_end_matches('_').into()
    }
}

/// JSON's strings are TOML's too.
fn quoted(text: &str) -> Value {
    text.into()
}
