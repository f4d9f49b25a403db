//! Reads one sheet of an Excel workbook as a CSV file is read.
//!
//! Cells are streamed, so the range that a sheet claims costs nothing. Only the shared texts are held in memory.

use std::io::{self, BufReader};
use std::ops::ControlFlow;

use calamine::{Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use spanwise_engine::connector::Intake;
use spanwise_engine::store::Blob;
use spanwise_engine::values::{Cell, CellKind, Cells};
use spanwise_engine::{Error, Result, quote};

use super::Dialect;
use super::container::{Allowance, Archive, Packing, Seekable, head, invalid_archive, open_archive};
use super::header::{self, Line, SAMPLE_LINES};
use super::sheet::{Row, Rows, cell_name};

const BATCH_CELLS: usize = 1 << 18;
const BATCH_BYTES: usize = 8 << 20;
/// Excel's own limit on a row's cells.
const MAX_COLUMNS: usize = 16_384;

type Workbook = Xlsx<BufReader<Seekable>>;

/// Whether a zip archive is an office document, rather than a wrapping for data files.
pub(super) fn is_document(archive: &Archive) -> bool {
    ["[Content_Types].xml", "META-INF/manifest.xml"].iter().any(|part| archive.index_for_name(part).is_some())
}

pub(super) fn read(blob: Blob, name: &str, dialect: &Dialect, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
    if Packing::of(&head(&blob, name)?) != Packing::Zip {
        let error = Error::data("the file is not an .xlsx workbook").at(name);
        return Err(error.hint("save it as one; or if it is text under another name, set format = \"csv\""));
    }
    let mut archive = open_archive(&blob, name)?;
    for (part, kind) in [("xl/workbook.bin", "a binary workbook (.xlsb)"), ("content.xml", "OpenDocument (.ods)")] {
        if archive.index_for_name(part).is_some() {
            let error = Error::data(format!("the file is {kind}, which Spanwise does not read"));
            return Err(error.at(name).hint("save it as .xlsx or as CSV"));
        }
    }
    // The sizes that an archive states may be untrue, and the library would unpack any amount.
    let mut allowance = Allowance::of(&blob);
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(|error| invalid_archive(error, name))?;
        allowance.copy(&mut part, &mut io::sink(), name)?;
    }
    let invalid = |error: XlsxError| Error::data(format!("the workbook is not valid: {error}"));
    let mut workbook = Workbook::new(BufReader::new(Seekable::new(blob))).map_err(|error| invalid(error).at(name))?;
    let sheet = match &dialect.sheet {
        Some(wanted) => named_sheet(&workbook, wanted).map(Some),
        None => sheets_with_rows(&mut workbook, dialect).map_err(invalid).and_then(only_sheet),
    };
    let Some(sheet) = sheet.map_err(|error| error.at(name))? else { return Ok(ControlFlow::Continue(())) };
    let place = format!("{name}, sheet {sheet:?}");
    let mut rows = rows_of(&mut workbook, &sheet, dialect).map_err(|error| invalid(error).at(&place))?;
    let rows = std::iter::from_fn(|| rows.next_row().map_err(|error| invalid(error).at(&place)).transpose());
    read_rows(rows, dialect, &|number| format!("{place}, row {number}"), intake)
}

fn rows_of<'a>(workbook: &'a mut Workbook, sheet: &str, dialect: &'a Dialect) -> Result<Rows<'a>, XlsxError> {
    let is_1904 = workbook.has_1904_epoch();
    Ok(Rows::new(workbook.worksheet_cells_reader(sheet)?, dialect, is_1904))
}

fn listed(sheets: &[String]) -> String {
    sheets.iter().take(12).map(|sheet| quote(sheet)).collect::<Vec<_>>().join(", ")
}

/// Excel keeps no two sheets whose names differ only in letter case.
fn named_sheet(workbook: &Workbook, wanted: &str) -> Result<String> {
    let sheets = workbook.sheet_names();
    let found = sheets.iter().find(|sheet| sheet.to_lowercase() == wanted.to_lowercase());
    found.cloned().ok_or_else(|| {
        Error::data(format!("there is no sheet {}", quote(wanted)))
            .hint(format!("the workbook has {}", listed(&sheets)))
    })
}

/// Hidden sheets count only if no other has rows.
fn sheets_with_rows(workbook: &mut Workbook, dialect: &Dialect) -> Result<Vec<String>, XlsxError> {
    let mut shown = Vec::new();
    let mut hidden = Vec::new();
    for sheet in workbook.sheets_metadata().to_owned() {
        if sheet.typ == SheetType::WorkSheet && rows_of(workbook, &sheet.name, dialect)?.next_row()?.is_some() {
            if sheet.visible == SheetVisible::Visible { &mut shown } else { &mut hidden }.push(sheet.name);
        }
    }
    Ok(if shown.is_empty() { hidden } else { shown })
}

fn only_sheet(mut sheets: Vec<String>) -> Result<Option<String>> {
    if sheets.len() > 1 {
        let error = Error::data(format!("{} sheets have rows: {}", sheets.len(), listed(&sheets)));
        return Err(error.hint(format!("name one, such as sheet = {:?}", sheets[0])));
    }
    Ok(sheets.pop())
}

fn read_rows(
    rows: impl Iterator<Item = Result<Row>>,
    dialect: &Dialect,
    place: &dyn Fn(usize) -> String,
    intake: &mut dyn Intake,
) -> Result<ControlFlow<()>> {
    let is_comment = |row: &Row| {
        row.fault.is_none() && matches!(row.cells.first(), Some((0, text)) if text.bytes().next() == dialect.comment)
    };
    let is_skipped = |row: &Row| row.number <= dialect.skip.unwrap_or(0) || is_comment(row);
    let mut rows = rows.filter(|row| !row.as_ref().is_ok_and(is_skipped));
    let mut sample = rows.by_ref().take(SAMPLE_LINES).collect::<Result<Vec<Row>>>()?;
    if sample.is_empty() {
        return Ok(ControlFlow::Continue(()));
    }
    let last = sample.iter().flat_map(|row| &row.cells).map(|(column, _)| *column).max().unwrap_or(0);
    let lines: Vec<Line> = sample.iter().map(|row| line(row, MAX_COLUMNS.min(last + 1))).collect();
    let header = header::find(&lines, dialect, place)?;
    header.warnings.into_iter().for_each(|warning| intake.warn(warning));
    let mut margin = 0;
    if let Some(own) = header.lines.checked_sub(1) {
        if let Some(fault) = sample[own].fault.take() {
            return Err(fault.at(place(sample[own].number)));
        }
        // A table need not start in the first column.
        margin = lines[own..]
            .iter()
            .filter_map(|line| line.cells.iter().position(|cell| !cell.is_empty()))
            .min()
            .unwrap_or(0);
    }
    let mut batch = Batch::new(header.names.get(margin..).unwrap_or_default(), margin);
    for row in sample.drain(header.lines..).map(Ok).chain(rows) {
        let mut row = row?;
        match row.fault.take().or_else(|| batch.misfit(&row)) {
            Some(fault) => {
                let written: Vec<&str> = row.cells.iter().map(|(_, text)| text.as_str()).collect();
                intake.set_aside(fault.at(place(row.number)), &written.join(","))?;
            }
            None => batch.push(&row),
        }
        if batch.is_full() && batch.emit(place, intake)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    batch.emit(place, intake)
}

fn line(row: &Row, width: usize) -> Line {
    let mut cells = vec![String::new(); width];
    for (column, text) in row.cells.iter().filter(|(column, _)| *column < width) {
        cells[*column] = text.trim().into();
    }
    Line { number: row.number, cells }
}

struct Batch<'a> {
    names: &'a [String],
    /// The number of empty columns to the left of the table.
    margin: usize,
    text: String,
    columns: Vec<Vec<Cell>>,
    /// Of each row, in the sheet.
    numbers: Vec<usize>,
}

impl<'a> Batch<'a> {
    fn new(names: &'a [String], margin: usize) -> Self {
        Self { names, margin, text: String::new(), columns: vec![Vec::new(); names.len()], numbers: Vec::new() }
    }

    fn place_of(&self, column: usize) -> Option<usize> {
        column.checked_sub(self.margin).filter(|at| *at < self.names.len())
    }

    /// Why a row is none of the table's.
    fn misfit(&self, row: &Row) -> Option<Error> {
        let is_outside =
            |(column, text): &&(usize, String)| self.place_of(*column).is_none() && !text.trim().is_empty();
        let error = match row.cells.iter().find(is_outside) {
            Some((column, _)) => {
                Error::data(format!("cell {} is in no column of the header", cell_name(row.number, *column)))
            }
            None if self.names.len() > 1 && row.cells.iter().map(|(_, text)| text).eq(self.names) => {
                Error::data("the row repeats the header")
            }
            None => return None,
        };
        Some(error.hint("fix the sheet, or set such rows aside: bad_rows = 10"))
    }

    fn push(&mut self, row: &Row) {
        self.columns.iter_mut().for_each(|column| column.push(Cell::NULL));
        for (column, text) in &row.cells {
            if let Some(at) = self.place_of(*column) {
                self.columns[at][self.numbers.len()] = Cell::new(CellKind::Bare, self.text.len(), text.len());
                self.text.push_str(text);
            }
        }
        self.numbers.push(row.number);
    }

    fn is_full(&self) -> bool {
        self.numbers.len() * self.names.len() >= BATCH_CELLS || self.text.len() >= BATCH_BYTES
    }

    fn emit(&mut self, place: &dyn Fn(usize) -> String, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
        let Self { text, columns, numbers, .. } = std::mem::replace(self, Self::new(self.names, self.margin));
        let columns =
            self.names.iter().zip(&columns).map(|(name, cells)| (name.as_str(), Cells { text: &text, cells }));
        let locate = |row: usize| place(numbers.get(row).copied().unwrap_or(1));
        intake.text(&columns.collect::<Vec<_>>(), numbers.len(), &locate)
    }
}
