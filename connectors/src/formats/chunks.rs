//! Streams text through a buffer, and collects the places of the values in it.

use std::io::{ErrorKind, Read};
use std::ops::{ControlFlow, Range};

use spanwise_engine::connector::Intake;
use spanwise_engine::values::{Cell, CellKind, Cells};
use spanwise_engine::{Error, Result};

/// Small enough to stay in a core's cache from the read to the last column's conversion.
const USUAL_BYTES: usize = 512 << 10;
/// The buffer grows up to this size to give batches of a useful number of wide rows.
const WIDE_BYTES: usize = 8 << 20;
/// Few rows of long values are no reason to grow.
const BYTES_PER_COLUMN: usize = 8 << 10;
const USEFUL_ROWS: usize = 2048;
const MAX_RECORD_BYTES: usize = 64 << 20;
/// Bounds a batch of sparse rows, which has a cell for every column of every row.
const MAX_CELLS: usize = 4 << 20;
pub(super) const BOM: &[u8] = b"\xef\xbb\xbf";

pub(super) struct Chunks<'a> {
    reader: Box<dyn Read + 'a>,
    name: &'a str,
    buffer: Vec<u8>,
    len: usize,
    /// Whether the buffer holds the end of the input.
    pub is_last: bool,
    lines_before: usize,
    records_before: usize,
}

/// The rows found in a chunk.
#[derive(Default)]
pub(super) struct Rows {
    pub names: Vec<String>,
    pub columns: Vec<Vec<Cell>>,
    /// Where each row lies in the chunk.
    pub places: Vec<Range<u32>>,
    /// Values that had escapes, without them. Cells address this as if it followed the chunk.
    pub unescaped: Vec<u8>,
}

impl Rows {
    pub fn is_full(&self) -> bool {
        self.places.len() * self.columns.len() >= MAX_CELLS
    }
}

/// The length of the first line with its ending, if the data holds all of it.
pub(super) fn line_end(data: &[u8], is_last: bool) -> Option<usize> {
    match memchr::memchr2(b'\n', b'\r', data).map(|end| (end, &data[end..])) {
        Some((end, [b'\r', b'\n', ..])) => Some(end + 2),
        Some((_, [b'\r'])) | None => is_last.then_some(data.len()),
        Some((end, _)) => Some(end + 1),
    }
}

/// A cell for the text that `write` appends to the unescaped values of a chunk.
pub(super) fn unescaped_cell(
    kind: CellKind,
    chunk: &[u8],
    unescaped: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>),
) -> Cell {
    let start = unescaped.len();
    write(unescaped);
    Cell::new(kind, chunk.len() + start, unescaped.len() - start)
}

impl<'a> Chunks<'a> {
    pub fn new(reader: Box<dyn Read + 'a>, name: &'a str, expected_bytes: u64) -> Self {
        let buffer = vec![0; expected_bytes.saturating_add(1).clamp(64, USUAL_BYTES as u64) as usize];
        Self { reader, name, buffer, len: 0, is_last: false, lines_before: 0, records_before: 0 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// Reads more. If the buffer is full, because no record ended in it, it grows.
    pub fn fill(&mut self) -> Result<()> {
        if self.len == self.buffer.len() {
            if self.len >= MAX_RECORD_BYTES {
                let error = format!("a record is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20);
                return Err(Error::data(error)
                    .at(self.place(0))
                    .hint("look for a quote or a bracket that is never closed"));
            }
            self.buffer.resize((self.len * 2).min(MAX_RECORD_BYTES), 0);
        }
        while self.len < self.buffer.len() && !self.is_last {
            match self.reader.read(&mut self.buffer[self.len..]) {
                Ok(read) => (self.len, self.is_last) = (self.len + read, read == 0),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::io(format_args!("cannot read {}", self.name), error)),
            }
        }
        Ok(())
    }

    pub fn consume(&mut self, bytes: usize) {
        self.lines_before += memchr::memchr_iter(b'\n', &self.buffer[..bytes]).count();
        self.buffer.copy_within(bytes..self.len, 0);
        self.len -= bytes;
    }

    /// Moves past some lines, and returns their length.
    pub fn skip_lines(&mut self, mut count: usize) -> Result<u64> {
        let mut skipped = 0;
        loop {
            let mut at = 0;
            while let Some(length) =
                line_end(&self.bytes()[at..], self.is_last).filter(|length| count > 0 && *length > 0)
            {
                at += length;
                count -= 1;
            }
            skipped += at as u64;
            self.consume(at);
            if count == 0 || self.is_last {
                return Ok(skipped);
            }
            self.fill()?;
        }
    }

    pub fn line(&self, offset: usize) -> usize {
        1 + self.lines_before + memchr::memchr_iter(b'\n', &self.bytes()[..offset.min(self.len)]).count()
    }

    pub fn place(&self, offset: usize) -> String {
        self.place_of_line(self.line(offset))
    }

    pub fn place_of_line(&self, line: usize) -> String {
        format!("{}, line {line}", self.name)
    }

    pub fn text(&self, bytes: usize) -> Result<&str> {
        simdutf8::compat::from_utf8(&self.buffer[..bytes])
            .map_err(|error| not_utf8().at(self.place(error.valid_up_to())))
    }

    fn written(&self, record: Range<usize>) -> String {
        String::from_utf8_lossy(&self.buffer[record]).trim_end_matches(['\r', '\n']).into()
    }

    /// Offers a record that cannot be read to the intake, which may refuse it with that error.
    pub fn set_aside(&self, record: Range<usize>, error: Error, intake: &mut dyn Intake) -> Result<()> {
        intake.set_aside(error.at(self.place(record.start)), &self.written(record))
    }

    /// Sets aside the rows in the first `bytes` that are not UTF-8, and masks all bytes that are not.
    fn set_aside_invalid(&mut self, rows: &mut Rows, bytes: usize, intake: &mut dyn Intake) -> Result<()> {
        let mut is_valid = Vec::with_capacity(rows.places.len());
        for place in &rows.places {
            let record = place.start as usize..place.end as usize;
            let fault = std::str::from_utf8(&self.buffer[record.clone()]).err();
            if let Some(fault) = fault {
                self.set_aside(record.clone(), not_utf8().at(self.place(record.start + fault.valid_up_to())), intake)?;
            }
            is_valid.push(fault.is_none());
        }
        fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            items.retain(|_| kept.next() == Some(&true));
        }
        rows.columns.iter_mut().for_each(|cells| retain(cells, &is_valid));
        retain(&mut rows.places, &is_valid);
        mask_invalid(&mut self.buffer[..bytes]);
        Ok(())
    }

    /// Hands over the rows in the first `bytes` of the chunk, and moves past them.
    pub fn emit(&mut self, rows: &mut Rows, bytes: usize, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
        let Ok(mut text) = simdutf8::basic::from_utf8(&self.buffer[..bytes]) else {
            self.set_aside_invalid(rows, bytes, intake)?;
            return self.emit(rows, bytes, intake);
        };
        let joined;
        if !rows.unescaped.is_empty() {
            // Records that were cut short or set aside, which no cell names, can have left invalid text.
            mask_invalid(&mut rows.unescaped);
            let unescaped = simdutf8::basic::from_utf8(&rows.unescaped).unwrap_or_default();
            joined = [text, &" ".repeat(self.len - bytes), unescaped].concat();
            text = &joined;
        }
        let start_of = |row: usize| rows.places.get(row).map(|place| place.start as usize);
        let locate = |row: usize| {
            let place = self.place(start_of(row).unwrap_or(0));
            let is_one_line = |first: usize| {
                let between = start_of(first).zip(start_of(first.wrapping_add(1)));
                between.is_some_and(|(start, next)| memchr::memchr(b'\n', &self.buffer[start..next]).is_none())
            };
            match is_one_line(row.wrapping_sub(1)) || is_one_line(row) {
                true => format!("{place}, record {}", self.records_before + row + 1),
                false => place,
            }
        };
        let written = |row: usize| self.written(rows.places[row].start as usize..rows.places[row].end as usize);
        let columns: Vec<_> =
            rows.names.iter().zip(&rows.columns).map(|(name, cells)| (name.as_str(), Cells { text, cells })).collect();
        let flow = intake.records(&columns, rows.places.len(), &locate, &written)?;
        self.records_before += rows.places.len();
        self.consume(bytes);
        if rows.places.len() < USEFUL_ROWS
            && !self.is_last
            && self.buffer.len() < WIDE_BYTES.min(rows.columns.len() * BYTES_PER_COLUMN)
        {
            self.buffer.resize(self.buffer.len() * 2, 0);
        }
        rows.columns.iter_mut().for_each(Vec::clear);
        rows.places.clear();
        rows.unescaped.clear();
        Ok(flow)
    }
}

fn not_utf8() -> Error {
    Error::data("the text is not valid UTF-8").hint("name its encoding, such as encoding = \"windows-1252\"")
}

/// Overwrites what is not UTF-8, so that all other text keeps its place.
fn mask_invalid(mut bytes: &mut [u8]) {
    while let Err(fault) = simdutf8::compat::from_utf8(bytes) {
        bytes = &mut bytes[fault.valid_up_to()..];
        bytes[0] = b'?';
    }
}
