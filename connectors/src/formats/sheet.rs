//! The rows of a worksheet, with each value as the text that the engine reads back exactly.

use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, XlsxCellFormulaMetadataRecord as Record, XlsxCellReader, XlsxError};
use spanwise_engine::Error;

use super::Dialect;
use super::container::Seekable;

/// Any number of cells may name one long text, so a small file can have huge rows.
const MAX_ROW_BYTES: usize = 2 << 20;
const MILLIS_PER_DAY: f64 = 86_400_000.0;
/// From here on a double no longer holds every integer, so its last digits are not the sheet's.
const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;
/// The day after 9999-12-31, in each date system.
const END_OF_1900_DAYS: f64 = 2_958_466.0;
const END_OF_1904_DAYS: f64 = 2_957_004.0;

pub(super) struct Row {
    /// From 1, as the sheet shows it.
    pub number: usize,
    /// Those that are not empty, with their columns from 0.
    pub cells: Vec<(usize, String)>,
    /// That of the first cell which holds no value.
    pub fault: Option<Error>,
    bytes: usize,
}

pub(super) struct Rows<'a> {
    cells: XlsxCellReader<'a, BufReader<Seekable>>,
    dialect: &'a Dialect,
    is_1904: bool,
    /// The first cell of the next row.
    ahead: Option<Record<'a>>,
    has_ended: bool,
}

/// Such as `C5`.
pub(super) fn cell_name(row: usize, column: usize) -> String {
    let places = std::iter::successors(Some(column), |column| (column / 26).checked_sub(1));
    let letters: Vec<char> = places.map(|place| char::from(b'A' + (place % 26) as u8)).collect();
    format!("{}{row}", letters.iter().rev().collect::<String>())
}

impl<'a> Rows<'a> {
    pub fn new(cells: XlsxCellReader<'a, BufReader<Seekable>>, dialect: &'a Dialect, is_1904: bool) -> Self {
        Self { cells, dialect, is_1904, ahead: None, has_ended: false }
    }

    /// The next row that has something in it.
    pub fn next_row(&mut self) -> Result<Option<Row>, XlsxError> {
        while let Some(first) = self.next_cell()? {
            let number = first.pos.0;
            let mut row = Row { number: number as usize + 1, cells: Vec::new(), fault: None, bytes: 0 };
            self.ahead = Some(first);
            while let Some(cell) = self.next_cell()? {
                if cell.pos.0 != number {
                    self.ahead = Some(cell);
                    break;
                }
                self.add(cell, &mut row);
            }
            if row.fault.is_some() || row.cells.iter().any(|(_, text)| !text.trim().is_empty()) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn next_cell(&mut self) -> Result<Option<Record<'a>>, XlsxError> {
        if self.ahead.is_some() || self.has_ended {
            return Ok(self.ahead.take());
        }
        let cell = self.cells.next_cell_with_formula_metadata()?;
        self.has_ended = cell.is_none();
        Ok(cell)
    }

    fn add(&self, cell: Record, row: &mut Row) {
        let column = cell.pos.1 as usize;
        let mut refuse = |text: String, what: &str, hint: &str| {
            let error = || Error::data(format!("cell {} holds {what}", cell_name(row.number, column))).hint(hint);
            row.fault.get_or_insert_with(error);
            text
        };
        let text = match cell.value {
            DataRef::Empty if cell.formula.is_some() => refuse(
                "=…".into(),
                "a formula that was never calculated",
                "open the workbook in a spreadsheet and save it",
            ),
            DataRef::Empty => return,
            DataRef::Error(error) => match error.to_string() {
                text if self.dialect.nulls.contains(&text) => return,
                text => {
                    let nulls = Vec::from_iter(self.dialect.nulls.iter().chain([&text]));
                    let hint = format!("fix the cell, or take such cells for NULL: null = {nulls:?}");
                    refuse(text.clone(), &format!("the error {text}"), &hint)
                }
            },
            DataRef::DateTime(time) => self.time(time).unwrap_or_else(|| {
                let what = format!("{time}, which is out of range for a date");
                refuse(time.to_string(), &what, "fix the cell, or format it as a number")
            }),
            DataRef::Float(number) => self.number(number),
            DataRef::Int(number) => number.to_string(),
            DataRef::Bool(flag) => flag.to_string(),
            DataRef::SharedString(text) => text.into(),
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text,
        };
        row.bytes += text.len();
        if row.bytes > MAX_ROW_BYTES {
            let error = || Error::data(format!("the row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20));
            row.fault.get_or_insert_with(error);
        } else if !text.is_empty() {
            row.cells.push((column, text));
        }
    }

    fn number(&self, number: f64) -> String {
        let text = if number.abs() < EXACT_INTEGERS { number.to_string() } else { format!("{number:e}") };
        // The engine reads all of a source's numbers in one way, and text cells may have commas.
        if self.dialect.has_decimal_commas { text.replace('.', ",") } else { text }
    }

    /// To the millisecond, which is as fine as spreadsheets keep times.
    fn time(&self, time: ExcelDateTime) -> Option<String> {
        let days = time.as_f64();
        let millis = (days * MILLIS_PER_DAY).round();
        if time.is_duration() || (0.0..MILLIS_PER_DAY).contains(&millis) {
            return Some(format!("{}{}", if millis < 0.0 { "-" } else { "" }, clock(millis.abs() as u64)));
        }
        let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
        let date = format!("{year:04}-{month:02}-{day:02}");
        let seconds = u64::from(hour) * 3600 + u64::from(minute) * 60 + u64::from(second);
        let text = match seconds * 1000 + u64::from(milli) {
            0 => date,
            since_midnight => format!("{date} {}", clock(since_midnight)),
        };
        let end = if self.is_1904 { END_OF_1904_DAYS } else { END_OF_1900_DAYS };
        (0.0..end).contains(&days).then_some(text)
    }
}

/// The hours may pass 24.
fn clock(millis: u64) -> String {
    let seconds = millis / 1000;
    let whole = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if millis.is_multiple_of(1000) { whole } else { format!("{whole}.{:03}", millis % 1000) }
}
