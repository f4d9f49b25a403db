//! The cursor, by which the rows of one key rank.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

use crate::error::{Error, Result, quote};
use crate::project::Table;
use crate::values::{Spelling, Type};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cursor {
    Null,
    Number([i64; 2]),
    Bytes(Box<[u8]>),
    Text(Box<str>),
}

fn number(value: i128) -> Cursor {
    Cursor::Number([(value >> 64) as i64, value as i64 ^ i64::MIN])
}

/// Reads a column's values in a form that sorts as they do, but for text.
pub(super) fn cursors(array: Option<&ArrayRef>) -> Result<Box<dyn Fn(usize) -> Cursor>> {
    let Some(array) = array.cloned() else { return Ok(Box::new(|_| Cursor::Null)) };
    let (plain, read): (_, fn(&ArrayRef, usize) -> Cursor) = match array.data_type() {
        DataType::Decimal128(..) => {
            (array.clone(), |array, row| number(array.as_primitive::<Decimal128Type>().value(row)))
        }
        DataType::Float32 | DataType::Float64 => (cast(&array, &DataType::Float64)?, |array, row| {
            let bits = array.as_primitive::<Float64Type>().value(row).to_bits() as i64;
            number((bits ^ ((bits >> 63) as u64 >> 1) as i64).into())
        }),
        DataType::Utf8View => (array.clone(), |array, row| Cursor::Text(array.as_string_view().value(row).into())),
        DataType::Binary => (array.clone(), |array, row| Cursor::Bytes(array.as_binary::<i32>().value(row).into())),
        nested if nested.is_nested() => return Err(Error::data("the cursor must be a time, a number or a text")),
        _ => {
            (cast(&array, &DataType::Int64)?, |array, row| number(array.as_primitive::<Int64Type>().value(row).into()))
        }
    };
    Ok(Box::new(move |row| if plain.is_null(row) { Cursor::Null } else { read(&plain, row) }))
}

/// How the texts of a cursor column compare.
pub(super) struct TextOrder<'a> {
    column: &'a str,
    spelling: Spelling,
    /// Whether the project or the database says that the column is text.
    is_declared: bool,
}

impl<'a> TextOrder<'a> {
    pub fn new(table: &Table, column: &'a str) -> Self {
        let is_database = table.source().is_some_and(|source| source.connector.mirror().is_some());
        let is_declared = is_database || table.declared_type(column) == Some(&Type::Text);
        Self { column, spelling: table.spelling(), is_declared }
    }

    /// Replaces the texts of one key with the numbers or times that they spell, unless letters put them in order.
    pub fn resolve<'c>(&self, cursors: impl Iterator<Item = &'c mut Cursor>) -> Result<()> {
        let cursors: Vec<_> = cursors.filter(|cursor| matches!(cursor, Cursor::Text(_))).collect();
        let texts =
            cursors.iter().filter_map(|cursor| if let Cursor::Text(text) = &**cursor { Some(&**text) } else { None });
        let texts: Vec<&str> = texts.collect();
        if let Some(ranks) = self.spelling.ranks(&texts) {
            cursors.into_iter().zip(ranks).for_each(|(cursor, rank)| *cursor = rank.map_or(Cursor::Null, number));
            return Ok(());
        }
        let has_doubtful_order =
            |other: &&&str| if self.is_declared { other.len() != texts[0].len() } else { **other != texts[0] };
        let Some(other) = texts.iter().find(has_doubtful_order) else { return Ok(()) };
        let column = self.column;
        let error = Error::data(format!(
            "the cursor {column} has {} and {}, whose order is not clear",
            quote(texts[0]),
            quote(other)
        ));
        Err(match texts.iter().find_map(|text| self.spelling.missing_setting(text)) {
            Some(hint) => error.hint(hint),
            None if other.len() == texts[0].len() => error.hint(format!(
                "for times, set `date_format`; to go by letters, declare columns = {{ {column:?} = \"text\" }}"
            )),
            None => error.hint("for times, set `date_format`; other text must all be of one length"),
        })
    }
}
