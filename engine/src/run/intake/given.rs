//! A batch's columns as the input has them, and as the project renames, blanks or unnests them.

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{is_null, nullif};
use arrow::util::display::array_value_to_string;

use crate::error::{Error, Result, quote};
use crate::project::{ARRIVED_AT, FILE, SourceRole, Table};
use crate::values::{Cell, CellKind, Cells, member, same_name};

pub(super) struct Given<'a> {
    pub name: &'a str,
    pub values: Values<'a>,
}

pub(super) enum Values<'a> {
    Text(Cow<'a, str>, Cow<'a, [Cell]>),
    Typed(ArrayRef),
}

impl<'a> Values<'a> {
    pub fn of_cells(cells: Cells<'a>) -> Self {
        Self::Text(cells.text.into(), cells.cells.into())
    }

    /// Empty text is NULL.
    fn constant(text: &'a str, rows: usize) -> Self {
        let cell = if text.is_empty() { Cell::NULL } else { Cell::new(CellKind::Bare, 0, text.len()) };
        Self::Text(text.into(), vec![cell; rows].into())
    }

    pub fn slice(&self, rows: Range<usize>) -> Values<'_> {
        match self {
            Self::Text(text, cells) => Values::of_cells(Cells { text, cells: &cells[rows] }),
            Self::Typed(array) => Values::Typed(array.slice(rows.start, rows.len())),
        }
    }

    /// Makes the values that are written as one of `nulls` NULL.
    fn blank(&mut self, nulls: &[String]) -> Result<()> {
        let is_listed = |text: &str| nulls.iter().any(|null| null == text.trim());
        match self {
            Self::Text(text, cells) => {
                let listed = cells.to_mut().iter_mut().filter(|cell| is_listed(&text[cell.range()]));
                listed.for_each(|cell| *cell = Cell::NULL);
            }
            Self::Typed(array) if array.data_type().is_string() => {
                let texts = arrow::compute::cast(array, &arrow::datatypes::DataType::Utf8View)?;
                *array = nullif(array, &texts.as_string_view().iter().map(|text| text.map(is_listed)).collect())?;
            }
            Self::Typed(_) => {}
        }
        Ok(())
    }

    fn member(&self, path: &[&str]) -> Option<Values<'static>> {
        match self {
            Self::Text(text, cells) => {
                let (text, cells) = member(Cells { text, cells }, path);
                Some(Values::Text(text.into(), cells.into()))
            }
            Self::Typed(array) => {
                let step = |array: ArrayRef, name: &&str| {
                    let members = array.as_struct_opt()?;
                    let at = members.fields().iter().position(|field| same_name(field.name(), name))?;
                    nullif(members.column(at), &is_null(members).ok()?).ok()
                };
                path.iter().try_fold(array.clone(), step).map(Values::Typed)
            }
        }
    }

    fn printed(&self, row: usize) -> Option<String> {
        match self {
            Self::Text(text, cells) => (!cells[row].is_null()).then(|| text[cells[row].range()].into()),
            Self::Typed(array) => array_value_to_string(array, row).ok().filter(|_| array.is_valid(row)),
        }
    }
}

/// The columns to store, under their names: the input's, the members that the project names, and the constants.
pub(super) fn arrange<'a>(
    table: &'a Table,
    source: &'a SourceRole,
    mut columns: Vec<Given<'a>>,
    constants: &'a [(String, String)],
    rows: usize,
) -> Result<Vec<Given<'a>>> {
    let renamed = |name: &'a str| source.renames.iter().find(|(from, _)| from == name).map_or(name, |(_, to)| to);
    let has = |columns: &[Given], name: &str| columns.iter().any(|column| same_name(column.name, name));
    columns.iter_mut().for_each(|column| column.name = renamed(column.name));
    if let Some(name) = [ARRIVED_AT, FILE].iter().find(|added| source.by_arrival && has(&columns, added)) {
        return Err(
            Error::data(format!("the column name {name} is taken")).hint("by arrival, it is added to every row")
        );
    }
    let keys = source.keying.iter().flat_map(|keying| keying.key.iter().chain(&keying.cursor));
    for name in table.layout.time.iter().chain(keys) {
        columns.extend(member_named(&columns, name));
    }
    let own = columns.len();
    for (name, text) in constants {
        if !has(&columns[..own], renamed(name)) {
            columns.push(Given { name: renamed(name), values: Values::constant(text, rows) });
        }
    }
    if let Some(time) = table.layout.time.as_ref().filter(|time| rows > 0 && !has(&columns, time)) {
        let names: Vec<_> = columns.iter().take(12).map(|column| quote(column.name)).collect();
        let names = if names.is_empty() { "no columns".into() } else { names.join(", ") };
        return Err(
            Error::data(format!("there is no time column {}", quote(time))).hint(format!("the input has {names}"))
        );
    }
    columns.retain(|column| !source.excludes(column.name));
    if !source.nulls.is_empty() {
        columns.iter_mut().try_for_each(|column| column.values.blank(&source.nulls))?;
    }
    Ok(columns)
}

/// The column that a name such as `meta.at` stands for, unless the input has one of that very name.
fn member_named<'a>(columns: &[Given], name: &'a str) -> Option<Given<'a>> {
    let (outer, path) = name.split_once('.')?;
    let named = |name: &str| columns.iter().find(|column| same_name(column.name, name));
    let outer = named(outer).filter(|_| named(name).is_none())?;
    Some(Given { name, values: outer.values.member(&Vec::from_iter(path.split('.')))? })
}

/// A row of a format that has no text for it, as a JSON object.
pub(super) fn as_json(columns: &[Given], row: usize) -> String {
    let members = columns.iter().map(|column| (column.name.to_owned(), column.values.printed(row).into()));
    serde_json::Value::Object(members.collect()).to_string()
}
