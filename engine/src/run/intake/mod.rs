//! Types a source's rows for one span, and hands them to the writer.
//!
//! Columns start as the table has them and widen when a value needs it. If that happens after rows
//! were written, the rest of the input is only examined, and then all of it is read once more.

mod given;
mod typing;

use std::ops::{ControlFlow, Range};

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use given::{Given, Values, arrange, as_json};

use super::confine::{Outside, confine, refuse_placeholders};
use crate::connector::{Input, Intake, Locate, Piece};
use crate::error::{Error, Result, nearest, quote};
use crate::project::{ARRIVED_AT, FILE, SourceRole, Table};
use crate::stop::Stop;
use crate::table::{BadRow, Shape};
use crate::time::{Span, Zone};
use crate::values::{Cells, Column, Evidence, Type, find_column};

/// The text of a row that is set aside is cut to this length.
const MAX_BAD_ROW_BYTES: usize = 16 << 10;
/// After a bad row, the rest of its batch is taken in parts, so that each further one repeats little work.
const ROWS_AFTER_A_BAD_ONE: usize = 256;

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

#[derive(Default)]
pub(super) struct Typed {
    pub shape: Shape,
    /// For each column that outgrew a type that it had: the value that did it.
    pub widened: Vec<Error>,
    /// How many rows were outside the scope.
    pub outside: u64,
    pub bad_rows: Vec<BadRow>,
    /// The fault of the first of them.
    pub first_fault: Option<Error>,
    pub warnings: Vec<String>,
}

impl Typed {
    /// Why an input gave no rows, if that is because they are bad.
    pub fn all_bad(&self) -> Option<Error> {
        self.first_fault.clone().map(|fault| fault.about("every row is bad, so the stored ones stay; the first"))
    }
}

enum Fault {
    /// Of the row at this place in the batch, which can be set aside.
    Row(usize, Error),
    Input(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Input(error)
    }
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
    /// Whether the batch at hand has changed a column's type.
    is_retyped: bool,
    read_again: bool,
    /// How many rows of the files before this one were set aside.
    bad_rows_before: usize,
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
    let mut typing = Typing {
        table,
        source,
        scope,
        destination,
        constants: Vec::new(),
        typed: Typed { shape, ..Typed::default() },
        known,
        is_retyped: false,
        read_again: false,
        bad_rows_before: 0,
    };
    typing.read(input)?;
    if std::mem::take(&mut typing.read_again) {
        typing.read(input)?;
    }
    if typing.read_again {
        return Err(Error::data("the input changed while it was read").hint("run again"));
    }
    Ok(typing.typed)
}

impl Intake for Typing<'_, '_> {
    fn constants(&mut self, constants: Vec<(String, String)>) {
        self.constants = constants;
        self.bad_rows_before = self.typed.bad_rows.len();
        if let (Scope::Loose(_, piece), true) = (self.scope, self.source.by_arrival) {
            let arrived = piece.arrived.map(|arrived| Zone::utc().show(arrived)).unwrap_or_default();
            self.constants.extend([(ARRIVED_AT.into(), arrived), (FILE.into(), piece.id.clone())]);
        }
    }

    fn text(&mut self, columns: &[(&str, Cells)], rows: usize, locate: Locate) -> Result<ControlFlow<()>> {
        self.take(&mut of_text(columns), rows, locate, &|row| as_json(&Vec::from_iter(of_text(columns)), row))
    }

    fn records(
        &mut self,
        columns: &[(&str, Cells)],
        rows: usize,
        locate: Locate,
        written: &dyn Fn(usize) -> String,
    ) -> Result<ControlFlow<()>> {
        self.take(&mut of_text(columns), rows, locate, written)
    }

    fn typed(&mut self, batch: &RecordBatch, locate: Locate) -> Result<ControlFlow<()>> {
        let columns = || {
            let fields = batch.schema_ref().fields().iter().zip(batch.columns());
            fields.map(|(field, array)| Given { name: field.name(), values: Values::Typed(array.clone()) })
        };
        self.take(&mut columns(), batch.num_rows(), locate, &|row| as_json(&Vec::from_iter(columns()), row))
    }

    fn set_aside(&mut self, error: Error, written: &str) -> Result<()> {
        match self.source.bad_rows {
            0 => return Err(error),
            most if self.typed.bad_rows.len() - self.bad_rows_before == most => {
                return Err(error.about(format_args!("more rows are bad than the {most} that `bad_rows` allows")));
            }
            _ => {}
        }
        // The text would hold the columns that are never to be stored.
        let text =
            self.source.exclude.is_empty().then(|| written[..written.floor_char_boundary(MAX_BAD_ROW_BYTES)].into());
        self.typed.bad_rows.push(BadRow::new(&error, text, &self.source.secrets));
        self.typed.first_fault.get_or_insert(error);
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        let warning = format!("{}: {warning}", self.table.name);
        if !self.typed.warnings.iter().any(|known| known.lines().next() == warning.lines().next()) {
            self.typed.warnings.push(warning);
        }
    }
}

fn of_text<'a>(columns: &'a [(&str, Cells)]) -> impl Iterator<Item = Given<'a>> {
    columns.iter().map(|(name, cells)| Given { name, values: Values::of_cells(*cells) })
}

impl Typing<'_, '_> {
    fn read(&mut self, input: &dyn Input) -> Result<()> {
        self.typed.outside = 0;
        self.typed.bad_rows.clear();
        self.constants(Vec::new());
        input.read(self)?;
        if !self.typed.bad_rows.is_empty() {
            self.warn(format!("some rows are set aside, in the table {}", self.table.bad_rows_name()));
        }
        Ok(())
    }

    fn take(
        &mut self,
        given: &mut dyn Iterator<Item = Given<'_>>,
        rows: usize,
        locate: Locate,
        written: &dyn Fn(usize) -> String,
    ) -> Result<ControlFlow<()>> {
        Stop::check()?;
        let constants = self.constants.clone();
        let columns =
            arrange(self.table, self.source, given.collect(), &constants, rows).map_err(|error| error.at(locate(0)))?;
        let mut parts = vec![Range { start: 0, end: rows }];
        while let Some(part) = parts.pop() {
            // The other values of a row that is set aside must not widen their columns.
            let before = (self.source.bad_rows > 0)
                .then(|| (self.typed.shape.clone(), self.typed.widened.len(), self.typed.warnings.len()));
            let (row, error, (shape, widened, warnings)) =
                match (self.take_part(&columns, part.clone(), locate), before) {
                    (Ok(ControlFlow::Continue(())), _) => continue,
                    (Ok(flow), _) => return Ok(flow),
                    (Err(Fault::Row(row, error)), Some(before)) if !part.is_empty() => {
                        (part.start + row, error, before)
                    }
                    (Err(Fault::Row(_, error) | Fault::Input(error)), _) => return Err(error),
                };
            self.typed.shape = shape;
            self.typed.widened.truncate(widened);
            self.typed.warnings.truncate(warnings);
            if part.len() == 1 {
                self.set_aside(error, &written(row))?;
                continue;
            }
            let later = (row + 1..part.end).step_by(ROWS_AFTER_A_BAD_ONE).rev();
            parts.extend(later.map(|start| start..part.end.min(start + ROWS_AFTER_A_BAD_ONE)));
            parts.extend([row..row + 1, part.start..row]);
        }
        Ok(ControlFlow::Continue(()))
    }

    fn take_part(&mut self, given: &[Given], part: Range<usize>, locate: Locate) -> Result<ControlFlow<()>, Fault> {
        let locate: Locate = &|row| locate(part.start + row);
        let rows = part.len();
        self.is_retyped = false;
        let mut arrays: Vec<Option<ArrayRef>> = Vec::new();
        for (place, Given { name, values }) in given.iter().enumerate() {
            let at = self.column(name, place).map_err(|error| error.at(locate(0)))?;
            self.typed.shape.note_header(at, name);
            arrays.resize(arrays.len().max(at + 1), None);
            if arrays[at].is_some() {
                let error = Error::data(format!("two columns are named {}", quote(name))).at(locate(0));
                let hint = format!("letter case and spacing do not count; set rename = {{ {name:?} = \"{name}_1\" }}");
                return Err(error.hint(hint).into());
            }
            arrays[at] = Some(match values.slice(part.clone()) {
                Values::Text(text, cells) => self.text_column(at, Cells { text: &text, cells: &cells }, locate)?,
                Values::Typed(array) => self.typed_column(at, &array, locate)?,
            });
        }
        let placed = (rows > 0 && self.destination.is_some()).then(|| self.place(&arrays, rows, locate)).transpose()?;
        let Some(destination) = &mut self.destination else {
            return Ok(if rows > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });
        };
        self.read_again |= self.is_retyped && destination.restart();
        if let Some((arrays, kept)) = placed {
            self.typed.outside += (rows - kept) as u64;
            if !self.read_again && kept > 0 {
                destination.write(&self.typed.shape, &arrays, kept)?;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// An array for each of the table's columns, of the rows that are within the scope.
    fn place(&self, arrays: &[Option<ArrayRef>], rows: usize, locate: Locate) -> Result<(Vec<ArrayRef>, usize), Fault> {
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
        let blame = |(at, misfit)| self.blame(at, misfit, locate);
        refuse_placeholders(self.table, columns, &arrays, span).map_err(blame)?;
        confine(self.table, columns, arrays, rows, span, outside).map_err(blame)
    }

    fn refuse_missing_keys(&self, arrays: &[ArrayRef], locate: Locate) -> Result<(), Fault> {
        let columns = &self.typed.shape.columns;
        for name in self.source.keying.iter().flat_map(|keying| &keying.key) {
            let Some(at) = find_column(columns, name) else {
                let nearest = nearest(name, columns.iter().map(|column| &*column.name)).unwrap_or_default();
                let error = Error::data(format!("there is no key column {}", quote(name)));
                return Err(error.at(locate(0)).hint(format!("the nearest is `{nearest}`")).into());
            };
            if let Some(row) = arrays[at]
                .nulls()
                .filter(|nulls| nulls.null_count() > 0)
                .and_then(|nulls| nulls.iter().position(|valid| !valid))
            {
                let place = format!("{}, column {}", locate(row), columns[at].name);
                let error = Error::data("a row has no key").at(place).hint("fix the input: a key is never NULL");
                return Err(Fault::Row(row, error));
            }
        }
        Ok(())
    }
}
