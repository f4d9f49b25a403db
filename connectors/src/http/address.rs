//! Keeps the secrets in a URL out of messages. Any value of its query may be one.

use std::ops::Range;

use percent_encoding::percent_decode_str;
use spanwise_engine::Secrets;

/// Stands for a template's field, or for a byte of a `${NAME}`. No URL has it.
pub(super) const GAP: char = '\0';

/// Adds the password and the query's values of a URL that has a `GAP` for each field.
pub(super) fn add_secrets(url: &str, secrets: &Secrets) {
    let password = login(url).and_then(|login| url[login].trim_end_matches('@').split_once(':'));
    password.into_iter().for_each(|(_, password)| secrets.add_credential(&decoded(password)));
    for value in values(url) {
        let name = url[..value.start].strip_suffix('=').and_then(|before| before.rsplit(['?', '&']).next());
        let name = decoded(name.unwrap_or_default());
        url[value].split(GAP).for_each(|text| secrets.add_parameter(&name, &decoded(text)));
    }
}

/// A URL as the project writes it, without its login, and with only the templates and `${NAME}`s of its query's values.
pub(super) fn shown(url: &str) -> String {
    let outline = with_gaps(url);
    let mut shown = url.to_owned();
    for value in values(&outline).into_iter().rev() {
        let mut end = value.end;
        for text in outline[value].rsplit(GAP) {
            if !text.is_empty() {
                shown.replace_range(end - text.len()..end, "***");
            }
            end -= text.len() + 1;
        }
    }
    shown.replace_range(login(&outline).unwrap_or_default(), "");
    shown
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// Blanks out each `{{ … }}` and `${…}`, and keeps all else at its offset.
fn with_gaps(url: &str) -> String {
    let mut outline = url.to_owned();
    for (open, close) in [("{{", "}}"), ("${", "}")] {
        while let Some(start) = outline.find(open)
            && let Some(length) = outline[start..].find(close).map(|inside| inside + close.len())
        {
            outline.replace_range(start..start + length, &GAP.to_string().repeat(length));
        }
    }
    outline
}

/// Where `user:password@` is.
fn login(url: &str) -> Option<Range<usize>> {
    let start = url.find("://")? + 3;
    let authority = url[start..].split(['/', '?']).next()?;
    Some(start..start + authority.rfind('@')? + 1)
}

/// Where the query's values are. An item without `=` is all value.
fn values(url: &str) -> Vec<Range<usize>> {
    // A `${NAME}` may have started the query.
    let Some(mark) = url.find('?').or_else(|| url.find('&')) else { return Vec::new() };
    let mut at = mark;
    let value = |item: &str| {
        let start = at + 1;
        at = start + item.len();
        start + item.find('=').map_or(0, |name| name + 1)..at
    };
    url[mark + 1..].split('&').map(value).collect()
}
