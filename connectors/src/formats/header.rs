//! Finds the header among the first lines of a CSV file or a sheet.
//!
//! It is the first line, unless a later one is plainly the header: it names a column that the project
//! names, or it is wider than the lines above and has names over numbers or times. Those above are then
//! a title, and a warning says so. Where the first line could be anything but a header, that is an error.

use foldhash::HashMap;
use spanwise_engine::values::{MAX_COLUMNS, folded, is_null_marker, looks_like_time, looks_like_value, same_name};
use spanwise_engine::{Error, Result};

use super::Dialect;
use super::dialect::names_collide;

/// The header must be among this many first lines.
pub(super) const SAMPLE_LINES: usize = 50;

/// A line below those that `skip` counts, which is neither empty nor a `comment`.
pub(super) struct Line {
    /// From 1, as an editor counts.
    pub number: usize,
    /// Without spaces at either end.
    pub cells: Vec<String>,
}

pub(super) struct Header {
    pub names: Vec<String>,
    /// How many of the lines are not rows.
    pub lines: usize,
    /// For `Intake::warn`.
    pub warnings: Vec<String>,
}

impl Line {
    /// Up to the last cell that has something in it.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn names_a_column(&self, dialect: &Dialect) -> bool {
        self.cells.iter().any(|cell| dialect.columns.iter().any(|column| same_name(dialect.renamed(cell), column)))
    }

    fn first_value(&self) -> Option<&String> {
        // A line of a log is one cell, which starts with its time.
        let starts_with_time = |cell: &str| cell.split_once(' ').is_some_and(|(first, _)| looks_like_time(first));
        self.cells.iter().find(|cell| looks_like_value(cell) || starts_with_time(cell))
    }

    /// `#` alone is a usual name for a column of row numbers.
    fn may_be_comment(&self) -> bool {
        self.cells[0].starts_with('#') && (self.cells[0].len() > 1 || self.width() == 1)
    }

    fn has_only_names(&self) -> bool {
        !self.may_be_comment() && self.first_value().is_none()
    }

    /// Whether it has text in a column that holds mostly numbers or times below.
    fn heads_values(&self, below: &[Line]) -> bool {
        let has_content = |cell: &&String| !cell.is_empty() && !is_null_marker(cell);
        self.cells.iter().enumerate().filter(|(_, name)| has_content(name)).any(|(column, _)| {
            let cells = below.iter().filter_map(|line| line.cells.get(column)).filter(has_content);
            2 * cells.clone().filter(|cell| looks_like_value(cell)).count() > cells.count()
        })
    }
}

/// `lines` are the first `SAMPLE_LINES`, and at least one. `place` names a line by its number.
pub(super) fn find(lines: &[Line], dialect: &Dialect, place: &dyn Fn(usize) -> String) -> Result<Header> {
    if let Some(names) = &dialect.header {
        return Ok(Header { names: names.clone(), lines: 0, warnings: Vec::new() });
    }
    let at = match dialect.skip {
        Some(0) => 0,
        Some(skip) => match lines[0].first_value().filter(|_| !lines[0].names_a_column(dialect)) {
            Some(value) => return Err(misplaced(&lines[0], value, skip).at(place(lines[0].number))),
            None => 0,
        },
        None => position(lines, dialect).map_err(|error| error.at(place(lines[0].number)))?,
    };
    let place = place(lines[at].number);
    let mut warnings = Vec::new();
    if at > 0 {
        let (count, skip) = (if at == 1 { "1 line".into() } else { format!("{at} lines") }, lines[at].number - 1);
        warnings.push(format!(
            "skipped {count} above the header, as a title\n  --> {place}\n  hint: to say so, set skip = {skip}"
        ));
    }
    let mut warn = |warning| warnings.push(format!("{warning}\n  --> {place}"));
    let names = names(&lines[at], &lines[at + 1..], dialect, &mut warn).map_err(|error| error.at(&place))?;
    Ok(Header { names, lines: at + 1, warnings })
}

fn position(lines: &[Line], dialect: &Dialect) -> Result<usize> {
    let is_title = |above: &Line, line: &Line| above.width() < line.width() || above.may_be_comment();
    let is_table_wide = |line: &Line| line.width() > 1 || lines.iter().all(|other| other.width() == 1);
    let is_named = |line: &Line| line.names_a_column(dialect) && is_table_wide(line);
    if let Some(at) = lines.iter().position(|line| is_named(line) && line.has_only_names()) {
        return Ok(at);
    }
    let is_header = |at: &usize| {
        let line = &lines[*at];
        lines[..*at].iter().all(|above| is_title(above, line))
            && ((is_named(line) && !line.may_be_comment())
                || (line.has_only_names() && line.heads_values(&lines[at + 1..])))
    };
    match (1..lines.len()).rfind(is_header) {
        Some(at) => Ok(at),
        None if is_named(&lines[0]) => Ok(0),
        None => doubt(lines).map_or(Ok(0), Err),
    }
}

/// Titles vary in length, so a number that is right for one file can land on a row of the next.
fn misplaced(line: &Line, value: &str, skip: usize) -> Error {
    let name = line.cells.iter().find(|cell| !cell.is_empty()).map_or("", |cell| cell);
    Error::data(format!("the line after skip = {skip} holds {}, so it may be no header", spanwise_engine::quote(value)))
        .hint(format!(
            "check `skip`; if it is the header, declare a column of it, such as columns = {{ {name:?} = \"text\" }}"
        ))
}

/// Why the first line may not be the header.
fn doubt(lines: &[Line]) -> Option<Error> {
    let (first, below) = lines.split_first()?;
    let or_header = format!("if it is the header, set skip = {}", first.number - 1);
    if first.may_be_comment() {
        let error = Error::data("the first line may be a comment or the header");
        return Some(error.hint(format!("if it is a comment, set comment = \"#\"; {or_header}")));
    }
    let wider: Vec<_> = below.iter().filter(|line| line.width() > first.width()).collect();
    let is_narrow = 2 * wider.len() > below.len();
    if let Some(value) = first.first_value().filter(|_| !is_narrow) {
        let width = lines.iter().map(Line::width).max()?;
        let names: Vec<_> = (1..=width.min(12)).map(|place| format!("\"column_{place}\"")).collect();
        let names = names.join(", ") + if width > 12 { ", …" } else { "" };
        let error =
            Error::data(format!("the first line holds {}, so it may be no header", spanwise_engine::quote(value)));
        return Some(error.hint(format!("if it is a row, name the columns: header = [{names}]; {or_header}")));
    }
    let other = match below.split_first()? {
        _ if is_narrow => wider[0],
        (second, rest) if second.width() == first.width() && second.has_only_names() && second.heads_values(rest) => {
            second
        }
        _ => return None,
    };
    let error = Error::data(format!("the header may be on line {} or on line {}", first.number, other.number));
    Some(error.hint(format!(
        "for line {}, set skip = {}; for line {}, set skip = {}",
        other.number,
        other.number - 1,
        first.number,
        first.number - 1
    )))
}

fn names(header: &Line, below: &[Line], dialect: &Dialect, warn: &mut dyn FnMut(String)) -> Result<Vec<String>> {
    // Spreadsheets end each line with the cells of columns that once had something in them.
    let width = below.iter().map(Line::width).fold(header.width(), usize::max).min(header.cells.len());
    if width > MAX_COLUMNS {
        return Err(Error::data(format!("a table has at most {MAX_COLUMNS} columns")));
    }
    let mut names: Vec<String> = Vec::with_capacity(width);
    let mut repeats = HashMap::<&str, usize>::default();
    let mut taken = HashMap::<String, usize>::default();
    for (at, cell) in header.cells[..width].iter().enumerate() {
        let name = match *repeats.entry(cell).and_modify(|count| *count += 1).or_default() {
            _ if cell.is_empty() => format!("column_{}", at + 1),
            0 => cell.clone(),
            count => {
                warn(format!("the header has {cell:?} again; that column is {:?}", format!("{cell}_{count}")));
                format!("{cell}_{count}")
            }
        };
        if let Some(earlier) = taken.insert(folded(dialect.renamed(&name)).collect(), at) {
            return Err(names_collide(&names[earlier], &name));
        }
        names.push(name);
    }
    Ok(names)
}
