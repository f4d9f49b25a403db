//! Types a source's rows for one span, and hands them to the writer.
//!
//! Columns start as the table has them and widen when a value needs it. If that happens after rows
//! were written, the rest of the input is only examined, and then all of it is read once more.

use std::ops::ControlFlow;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};

use super::confine::{Outside, confine};
use crate::connector::{Input, Intake, Locate, Piece};
use crate::error::{Error, Result, nearest, quote};
use crate::project::{ARRIVED_AT, FILE, SourceRole, Table};
use crate::stop::Stop;
use crate::table::{ORIGIN, PARTITION_KEY, STAMP, Shape};
use crate::time::{Span, Zone};
use crate::values::{
    Cell, CellKind, Cells, Column, Evidence, MAX_COLUMNS, Misfit, Type, cast_exactly, convert, examine, find_column,
    same_name,
};

/// Where typed rows go.
pub(super) trait Destination {
    fn write(&mut self, shape: &Shape, arrays: &[ArrayRef], rows: usize) -> Result<()>;

    /// Forgets the rows so far. Returns whether there were any.
    fn restart(&mut self) -> bool;
}

/// The time that an input's rows are wanted for.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Span(Span),
    /// A piece that may have rows of any time; those outside the extent are left out.
    Loose(Span, &'a Piece),
}

pub(super) struct Typed {
    pub shape: Shape,
    /// For each column that outgrew a type that it had: the value that did it.
    pub widened: Vec<Error>,
    /// Whether any row was outside the scope.
    pub dropped: bool,
}

struct Typing<'a, 'd> {
    table: &'a Table,
    source: &'a SourceRole,
    scope: Scope<'a>,
    /// Without it, the first rows are only sampled.
    destination: Option<&'a mut (dyn Destination + 'd)>,
    constants: Vec<(String, String)>,
    typed: Typed,
    /// Which of the columns had a type before this input.
    known: Vec<bool>,
    read_again: bool,
}

pub(super) fn read<'a>(
    table: &'a Table,
    scope: Scope<'a>,
    input: &dyn Input,
    columns: &[Column],
    destination: Option<&'a mut (dyn Destination + '_)>,
) -> Result<Typed> {
    let source = table.source().ok_or_else(|| Error::usage(format!("{} is not a source", table.name)))?;
    let shape =
        Shape { columns: columns.to_vec(), evidence: vec![Evidence::default(); columns.len()], ..Shape::default() };
    let known = columns.iter().map(|column| column.ty != Type::Unknown).collect();
    let typed = Typed { shape, widened: Vec::new(), dropped: false };
    let mut typing =
        Typing { table, source, scope, destination, constants: Vec::new(), typed, known, read_again: false };
    typing.constants(Vec::new());
    input.read(&mut typing)?;
    if std::mem::take(&mut typing.read_again) {
        input.read(&mut typing)?;
    }
    if typing.read_again {
        return Err(Error::data("the input changed while it was read").hint("run again"));
    }
    Ok(typing.typed)
}

impl Intake for Typing<'_, '_> {
    fn constants(&mut self, constants: Vec<(String, String)>) {
        self.constants = constants;
        if let (Scope::Loose(_, piece), true) = (self.scope, self.source.by_arrival) {
            let arrived = piece.arrived.map(|arrived| Zone::utc().show(arrived)).unwrap_or_default();
            self.constants.extend([(ARRIVED_AT.into(), arrived), (FILE.into(), piece.id.clone())]);
        }
    }

    fn text(&mut self, columns: &[(&str, Cells)], rows: usize, locate: Locate) -> Result<ControlFlow<()>> {
        let names = columns.iter().map(|(name, _)| *name);
        self.take(names, rows, locate, |typing, given, at| typing.text_column(at, columns[given].1, locate))
    }

    fn typed(&mut self, batch: &RecordBatch, locate: Locate) -> Result<ControlFlow<()>> {
        let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
        self.take(names, batch.num_rows(), locate, |typing, given, at| {
            typing.typed_column(at, batch.column(given), locate)
        })
    }
}

impl Typing<'_, '_> {
    fn take<'n>(
        &mut self,
        names: impl Iterator<Item = &'n str> + Clone,
        rows: usize,
        locate: Locate,
        mut read: impl FnMut(&mut Self, usize, usize) -> Result<ArrayRef, Misfit>,
    ) -> Result<ControlFlow<()>> {
        Stop::check()?;
        let is_added =
            |name: &&str| self.source.by_arrival && [ARRIVED_AT, FILE].iter().any(|added| same_name(name, added));
        if let Some(name) = names.clone().find(is_added) {
            return Err(Error::data(format!("the column name {name} is taken"))
                .at(locate(0))
                .hint("by arrival, it is added to every row"));
        }
        let mut constants = self.constants.clone();
        constants.retain(|(constant, _)| !names.clone().any(|name| same_name(name, constant)));
        let own = names.clone().count();
        let names = names.map(|name| name as &str).chain(constants.iter().map(|(name, _)| name.as_str()));
        if let Some(time) =
            self.table.layout.time.as_ref().filter(|_| rows > 0 && !names.clone().any(|name| self.table.is_time(name)))
        {
            let names: Vec<_> = names.take(12).map(quote).collect();
            return Err(Error::data(format!("there is no time column {}", quote(time))).at(locate(0)).hint(format!(
                "the input has {}",
                if names.is_empty() { "no columns".into() } else { names.join(", ") }
            )));
        }
        let mut arrays: Vec<Option<ArrayRef>> = Vec::new();
        for (given, name) in names.enumerate().filter(|(_, name)| !self.source.excludes(name)) {
            let at = self.column(name, given).map_err(|error| error.at(locate(0)))?;
            arrays.resize(arrays.len().max(at + 1), None);
            if arrays[at].is_some() {
                return Err(Error::data(format!("two columns are named {}", quote(name)))
                    .at(locate(0))
                    .hint("letter case and spacing do not count"));
            }
            let array = match given.checked_sub(own).map(|constant| &constants[constant].1) {
                None => read(self, given, at),
                Some(text) => {
                    let cell = if text.is_empty() { Cell::NULL } else { Cell::new(CellKind::Bare, 0, text.len()) };
                    self.text_column(at, Cells { text, cells: &vec![cell; rows] }, locate)
                }
            };
            arrays[at] = Some(array.map_err(|misfit| self.blame(at, misfit, locate))?);
        }
        if rows == 0 {
            return Ok(ControlFlow::Continue(()));
        }
        if self.destination.is_none() {
            return Ok(ControlFlow::Break(()));
        }
        let columns = &self.typed.shape.columns;
        let absent = |column: &Column| new_null_array(&column.ty.arrow(&Zone::utc()), rows);
        let arrays = columns
            .iter()
            .enumerate()
            .map(|(at, column)| arrays.get(at).cloned().flatten().unwrap_or_else(|| absent(column)));
        let arrays: Vec<_> = arrays.collect();
        self.refuse_missing_keys(&arrays, locate)?;
        let (span, outside) = match self.scope {
            Scope::Span(span) if !self.source.drop_outside && self.source.keying.is_some() => {
                (span, Outside::Refuse("fix the input or its time zone, or set outside = \"keep\" or \"drop\""))
            }
            Scope::Span(span) if !self.source.drop_outside => {
                (span, Outside::Refuse("fix the input or its time zone, or set outside = \"drop\""))
            }
            Scope::Span(span) | Scope::Loose(span, _) => (span, Outside::Drop),
        };
        let (arrays, kept) = confine(self.table, columns, arrays, rows, span, outside)
            .map_err(|(at, misfit)| self.blame(at, misfit, locate))?;
        self.typed.dropped |= kept < rows;
        if let Some(destination) = self.destination.as_mut().filter(|_| !self.read_again && kept > 0) {
            destination.write(&self.typed.shape, &arrays, kept)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn refuse_missing_keys(&self, arrays: &[ArrayRef], locate: Locate) -> Result<()> {
        let columns = &self.typed.shape.columns;
        for name in self.source.keying.iter().flat_map(|keying| &keying.key) {
            let Some(at) = find_column(columns, name) else {
                let nearest = nearest(name, columns.iter().map(|column| &*column.name)).unwrap_or_default();
                let error = Error::data(format!("there is no key column {}", quote(name)));
                return Err(error.at(locate(0)).hint(format!("the nearest is `{nearest}`")));
            };
            if let Some(row) = arrays[at]
                .nulls()
                .filter(|nulls| nulls.null_count() > 0)
                .and_then(|nulls| nulls.iter().position(|valid| !valid))
            {
                let place = format!("{}, column {}", locate(row), columns[at].name);
                return Err(Error::data("a row has no key").at(place).hint("fix the input: a key is never NULL"));
            }
        }
        Ok(())
    }

    fn blame(&self, at: usize, misfit: Misfit, locate: Locate) -> Error {
        let name = &self.typed.shape.columns[at].name;
        let error = misfit.error.at(format!("{}, column {name}", locate(misfit.row)));
        let is_bare_key = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let key = if is_bare_key { name.clone() } else { format!("{name:?}") };
        match self.table.is_time(name) {
            true => error.hint("fix the input"),
            false => error.hint(format!("fix the input, or declare columns = {{ {key} = \"text\" }}")),
        }
    }

    /// The place of the input's column number `given` among the table's, where it is added if it is new.
    fn column(&mut self, name: &str, given: usize) -> Result<usize> {
        let Shape { columns, evidence, .. } = &mut self.typed.shape;
        if let Some(at) = columns
            .get(given)
            .filter(|column| column.name == name)
            .map(|_| given)
            .or_else(|| find_column(columns, name))
        {
            return Ok(at);
        }
        let hidden: &[&str] = if self.source.keying.is_some() && self.source.connector.mirror().is_none() {
            &[ORIGIN, STAMP]
        } else {
            &[]
        };
        if let Some(name) = hidden.iter().chain([&PARTITION_KEY]).find(|taken| taken.eq_ignore_ascii_case(name)) {
            return Err(Error::data(format!("the column name {name} is taken"))
                .hint(format!("leave it out with exclude = [{name:?}]")));
        }
        if columns.len() == MAX_COLUMNS {
            return Err(Error::data(format!("a table has at most {MAX_COLUMNS} columns")));
        }
        columns.push(Column::new(name, Type::Unknown));
        evidence.push(Evidence::default());
        Ok(columns.len() - 1)
    }

    fn retype(&mut self, at: usize, ty: Type) {
        let column = &mut self.typed.shape.columns[at];
        if column.ty != ty {
            column.ty = ty;
            self.read_again |= self.destination.as_mut().is_some_and(|destination| destination.restart());
        }
    }

    /// Widens a column as far as its evidence asks. Returns whether it did.
    fn widen(&mut self, at: usize, locate: Locate, witness: impl FnOnce(&Type) -> Misfit) -> bool {
        let old = self.typed.shape.columns[at].ty.clone();
        let new = self.typed.shape.evidence[at].above(&old);
        if new != old && self.known.get(at) == Some(&true) {
            self.typed.widened.push(self.blame(at, witness(&old), locate));
        }
        let widened = new != old;
        self.retype(at, new);
        widened
    }

    /// Takes a column's declared type, if it has one.
    fn declare(&mut self, at: usize, has_values: bool) -> Option<Type> {
        let declared = self.table.declared_type(&self.typed.shape.columns[at].name)?.clone();
        if has_values {
            self.typed.shape.evidence[at] = Evidence { respelled: true, ..Evidence::of(declared.clone()) };
        }
        self.retype(at, declared.clone());
        Some(declared)
    }

    fn text_column(&mut self, at: usize, cells: Cells, locate: Locate) -> Result<ArrayRef, Misfit> {
        let spelling = &self.source.spelling;
        let unexamined = |ty: &Type| convert(cells, ty, spelling, &mut Evidence::of(Type::Text));
        if let Some(declared) = self.declare(at, cells.cells.iter().any(|cell| !cell.is_null())) {
            return unexamined(&declared);
        }
        let is_time = self.table.is_time(&self.typed.shape.columns[at].name);
        let witness = |old: &Type| {
            let outgrows = |row: &usize| {
                let mut alone = Evidence::default();
                examine(Cells { cells: &cells.cells[*row..=*row], ..cells }, is_time, spelling, &mut alone);
                alone.above(old) != *old
            };
            let row = (0..cells.cells.len()).find(outgrows).unwrap_or(0);
            Misfit { row, error: Error::data(format!("{} is not a {old}", quote(cells.get(row)))) }
        };
        let was_text = self.typed.shape.evidence[at].ty == Type::Text;
        if is_time || self.typed.shape.columns[at].ty == Type::Unknown {
            examine(cells, is_time, spelling, &mut self.typed.shape.evidence[at]);
            self.widen(at, locate, witness);
        }
        loop {
            let Shape { columns, evidence, .. } = &mut self.typed.shape;
            let (ty, evidence) = (&columns[at].ty, &mut evidence[at]);
            if *ty == Type::Unknown {
                return Ok(new_null_array(&ty.arrow(&Zone::utc()), cells.cells.len()));
            } else if is_time {
                return unexamined(ty);
            }
            let array = convert(cells, ty, spelling, evidence);
            if array.is_err() {
                examine(cells, false, spelling, evidence);
            }
            if !was_text && evidence.ty == Type::Text {
                spelling.refuse_decimal_commas(cells)?;
            }
            if !self.widen(at, locate, witness) {
                return array;
            }
        }
    }

    fn typed_column(&mut self, at: usize, array: &ArrayRef, locate: Locate) -> Result<ArrayRef, Misfit> {
        if self.declare(at, array.logical_null_count() < array.len()).is_none() {
            let mut given = Type::of(array.data_type()).map_err(|error| Misfit { row: 0, error })?;
            if self.table.is_time(&self.typed.shape.columns[at].name) && !given.is_time() {
                given = Type::Timestamp;
            }
            self.typed.shape.evidence[at].join(&Evidence::of_array(given.clone(), array));
            self.widen(at, locate, |old| Misfit {
                row: 0,
                error: Error::data(format!("the column is {given}, not {old}")),
            });
        }
        cast_exactly(array, &self.typed.shape.columns[at].ty, &self.source.spelling)
    }
}
