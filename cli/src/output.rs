//! Printing that the commands share.

use std::fmt::Display;
use std::io::Write;

use spanwise_engine::{Error, Result};

/// Replaces the characters with which stored text could steer a terminal.
pub fn printable(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// Prints a line. A reader that has gone away, as `head` does, is no reason to stop a run.
pub fn line(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", printable(text));
}

pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
}

pub fn error(error: &Error) {
    note(format_args!("error: {error}"));
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    let text = serde_json::to_string(value).map_err(|error| Error::io("cannot encode the result", error))?;
    let _ = writeln!(std::io::stdout(), "{text}");
    Ok(())
}

/// A number with separators and its noun, such as "1,024 rows".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

pub fn bytes(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

/// A few spans by name, or many by their number and ends.
pub fn spans(keys: &[String]) -> String {
    match keys {
        [first, _, _, .., last] => format!("{} ({first} .. {last})", count(keys.len(), "span")),
        few => few.join(", "),
    }
}

pub fn name_width<T>(tables: &[(String, T)]) -> usize {
    tables.iter().map(|(name, _)| name.len()).max().unwrap_or(0)
}
