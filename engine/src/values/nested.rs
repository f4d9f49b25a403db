//! JSON objects and arrays as structs and lists. A column of them is taken apart into a column for
//! each member, which is then typed like any other.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use jiter::{Jiter, JiterError, Peek};

use super::evidence::MAX_FIELDS;
use super::{
    Cell, CellKind, Cells, Column, Evidence, Misfit, Spelling, Type, convert, examine, find_column, same_name,
};
use crate::error::{Error, quote};
use crate::time::Zone;

/// Values that nest deeper are kept as JSON text.
const MAX_DEPTH: usize = 32;

/// The members of a column's objects, or the items of its arrays.
#[derive(Default)]
struct Parts {
    text: String,
    /// One for each key; for arrays, one for all items.
    names: Vec<Column>,
    columns: Vec<Vec<Cell>>,
    /// For arrays: how many items each row has.
    lengths: Vec<usize>,
}

impl Parts {
    /// Fails with the first row that is neither NULL nor of the kind that `of_arrays` says.
    fn new(cells: Cells, of_arrays: bool) -> Result<Self, usize> {
        let mut parts = Self { columns: vec![Vec::new(); usize::from(of_arrays)], ..Self::default() };
        for (row, cell) in cells.cells.iter().enumerate() {
            let raw = cells.get(row);
            let taken = match raw.as_bytes().first() {
                _ if cell.is_null() => Ok(true),
                Some(b'[') if of_arrays && cell.is_nested() => parts.add_items(raw).map(|()| true),
                Some(b'{') if !of_arrays && cell.is_nested() => parts.add_members(raw, row, cells.cells.len()),
                _ => Ok(false),
            };
            if taken != Ok(true) {
                return Err(row);
            }
            parts.lengths.extend(of_arrays.then(|| parts.columns[0].len()));
        }
        (1..parts.lengths.len()).rev().for_each(|row| parts.lengths[row] -= parts.lengths[row - 1]);
        Ok(parts)
    }

    fn add_items(&mut self, raw: &str) -> Result<(), JiterError> {
        let mut jiter = Jiter::new(raw.as_bytes()).with_allow_inf_nan();
        let mut next = jiter.next_array()?;
        while next.is_some() {
            let cell = self.value(&mut jiter, raw)?;
            self.columns[0].push(cell);
            next = jiter.array_step()?;
        }
        Ok(())
    }

    /// Returns false for an object that a struct cannot hold: too many keys, or one of them twice.
    fn add_members(&mut self, raw: &str, row: usize, rows: usize) -> Result<bool, JiterError> {
        let mut jiter = Jiter::new(raw.as_bytes()).with_allow_inf_nan();
        let mut next = jiter.next_object()?.map(|key| self.column(key, 0, rows));
        while let Some(column) = next {
            if column >= MAX_FIELDS || !self.columns[column][row].is_null() {
                return Ok(false);
            }
            self.columns[column][row] = self.value(&mut jiter, raw)?;
            next = jiter.next_key()?.map(|key| self.column(key, column + 1, rows));
        }
        Ok(true)
    }

    fn column(&mut self, key: &str, likely: usize, rows: usize) -> usize {
        if self.names.get(likely).is_some_and(|column| column.name == key) {
            return likely;
        }
        find_column(&self.names, key).unwrap_or_else(|| {
            self.names.push(Column::new(key, Type::Unknown));
            self.columns.push(vec![Cell::NULL; rows]);
            self.names.len() - 1
        })
    }

    fn value(&mut self, jiter: &mut Jiter, raw: &str) -> Result<Cell, JiterError> {
        let (peek, start, at) = (jiter.peek()?, self.text.len(), jiter.current_index());
        let kind = match peek {
            Peek::Null => return jiter.known_null().map(|()| Cell::NULL),
            Peek::String => CellKind::String,
            Peek::Array | Peek::Object => CellKind::Nested,
            _ => CellKind::Bare,
        };
        if kind == CellKind::String {
            self.text.push_str(jiter.known_str()?);
        } else {
            jiter.known_skip(peek)?;
            self.text.push_str(&raw[at..jiter.current_index()]);
        }
        Ok(Cell::new(kind, start, self.text.len() - start))
    }

    fn cells(&self, column: usize) -> Cells<'_> {
        Cells { text: &self.text, cells: &self.columns[column] }
    }

    /// It examines the members whose evidence is not `shown` yet.
    fn evidence(&self, of_arrays: bool, shown: Vec<Option<Evidence>>, spelling: &Spelling) -> Evidence {
        if spelling.depth >= MAX_DEPTH {
            return Evidence::of(Type::Text);
        }
        let deeper = Spelling { depth: spelling.depth + 1, ..spelling.clone() };
        let members = shown.into_iter().enumerate().map(|(column, shown)| {
            let evidence = shown.unwrap_or_else(|| {
                let mut evidence = Evidence::default();
                examine(self.cells(column), false, &deeper, &mut evidence);
                evidence
            });
            (self.names.get(column).map_or_else(String::new, |key| key.name.clone()), evidence)
        });
        Evidence::of_members(of_arrays, members.collect())
    }
}

/// One member of each of a column's objects, by its path of keys. Other values have none.
pub(crate) fn member(cells: Cells, path: &[&str]) -> (String, Vec<Cell>) {
    let mut parts = Parts::default();
    let mut find = |raw: &str| {
        let mut jiter = Jiter::new(raw.as_bytes()).with_allow_inf_nan();
        for step in path {
            let mut is_found = same_name(jiter.next_object().ok()??, step);
            while !is_found {
                jiter.next_skip().ok()?;
                is_found = same_name(jiter.next_key().ok()??, step);
            }
        }
        parts.value(&mut jiter, raw).ok()
    };
    let found = (0..cells.cells.len()).map(|row| find(cells.get(row)).unwrap_or(Cell::NULL)).collect();
    (parts.text, found)
}

/// The evidence of a column in which `first` is a nested value.
pub(super) fn evidence(cells: Cells, first: &str, spelling: &Spelling) -> Evidence {
    let of_arrays = first.starts_with('[');
    let parts = Parts::new(cells, of_arrays);
    parts.map_or(Evidence::of(Type::Text), |parts| parts.evidence(of_arrays, vec![None; parts.columns.len()], spelling))
}

/// Reads a column as a struct or a list type, and joins what it shows into `evidence`. Members that the
/// type lacks show there alone.
pub(super) fn read(cells: Cells, ty: &Type, spelling: &Spelling, evidence: &mut Evidence) -> Result<ArrayRef, Misfit> {
    let misfit = |row: usize| Misfit { row, error: Error::data(format!("{} is not a {ty}", quote(cells.get(row)))) };
    let parts = Parts::new(cells, matches!(ty, Type::List(_))).map_err(misfit)?;
    let nulls = Some(NullBuffer::from_iter(cells.cells.iter().map(|cell| !cell.is_null())));
    let deeper = Spelling { depth: spelling.depth + 1, ..spelling.clone() };
    let is_examined = evidence.ty != Type::Text && cells.cells.iter().any(|cell| !cell.is_null());
    let mut shown = vec![None; parts.columns.len()];
    let mut member = |at: usize, ty: &Type| {
        let mut evidence = if is_examined { Evidence::default() } else { Evidence::of(Type::Text) };
        let array = convert(parts.cells(at), ty, &deeper, &mut evidence);
        shown[at] = Some(evidence).filter(|_| !matches!(ty, Type::Unknown | Type::Map(..)));
        array
    };
    let array = match (ty, ty.arrow(&Zone::utc())) {
        (Type::List(item), DataType::List(field)) => {
            let offsets = OffsetBuffer::<i32>::from_lengths(parts.lengths.iter().copied());
            let row_of = |item: usize| offsets.partition_point(|start| *start as usize <= item) - 1;
            let items = member(0, item).map_err(|misfit| Misfit { row: row_of(misfit.row), ..misfit })?;
            ListArray::try_new(field, offsets, items, nulls).map(|list| Arc::new(list) as ArrayRef)
        }
        (Type::Struct(columns), DataType::Struct(fields)) => {
            let arrays = columns.iter().map(|column| match find_column(&parts.names, &column.name) {
                Some(at) => member(at, &column.ty),
                None => Ok(new_null_array(&column.ty.arrow(&Zone::utc()), cells.cells.len())),
            });
            StructArray::try_new(fields, arrays.collect::<Result<_, _>>()?, nulls)
                .map(|array| Arc::new(array) as ArrayRef)
        }
        _ => return Err(misfit(0)),
    };
    if is_examined {
        evidence.join(&parts.evidence(matches!(ty, Type::List(_)), shown, spelling));
    }
    array.map_err(|error| Misfit { row: 0, error: error.into() })
}
