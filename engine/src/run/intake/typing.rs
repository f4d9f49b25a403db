//! Gives each column of a batch its type, which widens when a value needs it.

use arrow::array::{Array, ArrayRef, new_null_array};

use super::{Fault, Typing};
use crate::connector::{Intake, Locate};
use crate::error::{Error, Result, quote};
use crate::table::{ORIGIN, PARTITION_KEY, STAMP, Shape};
use crate::time::Zone;
use crate::values::{
    Cells, Column, Evidence, MAX_COLUMNS, Misfit, Spelling, Type, cast_exactly, convert, examine, find_column,
    same_name,
};

impl Typing<'_, '_> {
    pub(super) fn blame(&self, at: usize, misfit: Misfit, locate: Locate) -> Fault {
        Fault::Row(misfit.row, self.explain(at, misfit, locate))
    }

    fn explain(&self, at: usize, misfit: Misfit, locate: Locate) -> Error {
        let name = &self.typed.shape.columns[at].name;
        let error = misfit.error.at(format!("{}, column {name}", locate(misfit.row)));
        match self.table.is_time(name) {
            true => error.hint("fix the input"),
            false => error.hint(format!("fix the input, or {}", declaration(name, &Type::Text))),
        }
    }

    /// The place of the input's column number `given` among the table's, where it is added if it is new.
    pub(super) fn column(&mut self, name: &str, given: usize) -> Result<usize> {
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
        self.is_retyped |= column.ty != ty;
        column.ty = ty;
    }

    /// Widens a column as far as its evidence asks. Returns whether it did.
    fn widen(&mut self, at: usize, locate: Locate, witness: impl FnOnce(&Type) -> Misfit) -> bool {
        let old = self.typed.shape.columns[at].ty.clone();
        let new = self.typed.shape.evidence[at].above(&old);
        if new != old && self.known.get(at) == Some(&true) {
            let mut misfit = witness(&old);
            if self.source.bad_rows > 0 {
                let declare = declaration(&self.typed.shape.columns[at].name, &old);
                misfit.error = misfit.error.hint(format!("to set such rows aside, {declare}"));
            }
            self.typed.widened.push(self.explain(at, misfit, locate));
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

    pub(super) fn text_column(&mut self, at: usize, cells: Cells, locate: Locate) -> Result<ArrayRef, Fault> {
        let mut keys = self.source.keying.iter().flat_map(|keying| &keying.key);
        let is_key = keys.any(|key| same_name(key, &self.typed.shape.columns[at].name));
        // A key is never NULL, so `NA` there is text.
        let spelling = &Spelling {
            has_null_markers: self.source.spelling.has_null_markers && !is_key,
            ..self.source.spelling.clone()
        };
        let was_text = self.typed.shape.evidence[at].ty == Type::Text;
        let array = self.convert(at, cells, spelling, locate).map_err(|misfit| self.blame(at, misfit, locate))?;
        let is_declared = || self.table.declared_type(&self.typed.shape.columns[at].name).is_some();
        if !was_text && self.typed.shape.evidence[at].ty == Type::Text && !is_declared() {
            spelling.refuse_decimal_commas(cells).map_err(|misfit| self.explain(at, misfit, locate))?;
            self.warn_of_stray_text(at, cells, spelling, locate);
        }
        Ok(array)
    }

    fn warn_of_stray_text(&mut self, at: usize, cells: Cells, spelling: &Spelling, locate: Locate) {
        let Some((row, seeming)) = spelling.stray_text(cells) else { return };
        let name = &self.typed.shape.columns[at].name;
        let (kind, mend) = match seeming {
            Type::Timestamp => {
                ("times", spelling.missing_setting(cells.get(row)).unwrap_or(declaration(name, &seeming)))
            }
            _ if Spelling::is_grouped_number(cells.get(row)) => ("numbers", declaration(name, &seeming)),
            _ => ("numbers", "fix the input".into()),
        };
        let hint =
            format!("it has {}; {mend}; to keep it as text, {}", quote(cells.get(row)), declaration(name, &Type::Text));
        let doubt = Error::data(format!("column {name} seems to hold {kind}, but is text")).at(locate(row)).hint(hint);
        self.warn(doubt.to_string());
    }

    fn convert(&mut self, at: usize, cells: Cells, spelling: &Spelling, locate: Locate) -> Result<ArrayRef, Misfit> {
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
            if !self.widen(at, locate, witness) {
                return array;
            }
        }
    }

    pub(super) fn typed_column(&mut self, at: usize, array: &ArrayRef, locate: Locate) -> Result<ArrayRef, Fault> {
        if self.declare(at, array.logical_null_count() < array.len()).is_none() {
            let mut given =
                Type::of(array.data_type()).map_err(|error| self.explain(at, Misfit { row: 0, error }, locate))?;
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
            .map_err(|misfit| self.blame(at, misfit, locate))
    }
}

fn declaration(name: &str, ty: &Type) -> String {
    let is_bare_key = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let key = if is_bare_key { name.into() } else { format!("{name:?}") };
    format!("declare columns = {{ {key} = \"{ty}\" }}")
}
