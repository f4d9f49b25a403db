//! Streams text through a buffer, and collects the places of the values in it.

use std::io::{ErrorKind, Read};
use std::ops::ControlFlow;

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
    /// Where each row starts in the chunk.
    pub starts: Vec<u32>,
    /// Values that had escapes, without them. Cells address this as if it followed the chunk.
    pub unescaped: Vec<u8>,
}

impl Rows {
    pub fn is_full(&self) -> bool {
        self.starts.len() * self.columns.len() >= MAX_CELLS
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

    fn line(&self, offset: usize) -> usize {
        1 + self.lines_before + memchr::memchr_iter(b'\n', &self.bytes()[..offset.min(self.len)]).count()
    }

    pub fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.name, self.line(offset))
    }

    pub fn text(&self, bytes: usize) -> Result<&str> {
        simdutf8::compat::from_utf8(&self.buffer[..bytes]).map_err(|error| {
            Error::data("the text is not valid UTF-8")
                .at(self.place(error.valid_up_to()))
                .hint("name its encoding, such as encoding = \"windows-1252\"")
        })
    }

    /// Hands over the rows in the first `bytes` of the chunk, and moves past them.
    pub fn emit(&mut self, rows: &mut Rows, bytes: usize, intake: &mut dyn Intake) -> Result<ControlFlow<()>> {
        let mut text = self.text(bytes)?;
        let joined;
        if !rows.unescaped.is_empty() {
            // Only the record that the chunk cut short, which no cell names, can have left invalid text.
            let unescaped = simdutf8::basic::from_utf8(&rows.unescaped);
            let unescaped = unescaped.map_or_else(|_| String::from_utf8_lossy(&rows.unescaped), Into::into);
            joined = [text, &" ".repeat(self.len - bytes), &unescaped].concat();
            text = &joined;
        }
        let locate = |row: usize| {
            let line_of = |row: usize| rows.starts.get(row).map(|start| self.line(*start as usize));
            let place = self.place(rows.starts.get(row).map_or(0, |start| *start as usize));
            let shares_line = [row.wrapping_sub(1), row + 1]
                .iter()
                .any(|other| line_of(*other).is_some() && line_of(*other) == line_of(row));
            if shares_line { format!("{place}, record {}", self.records_before + row + 1) } else { place }
        };
        let columns: Vec<_> =
            rows.names.iter().zip(&rows.columns).map(|(name, cells)| (name.as_str(), Cells { text, cells })).collect();
        let flow = intake.text(&columns, rows.starts.len(), &locate)?;
        self.records_before += rows.starts.len();
        self.consume(bytes);
        if rows.starts.len() < USEFUL_ROWS
            && !self.is_last
            && self.buffer.len() < WIDE_BYTES.min(rows.columns.len() * BYTES_PER_COLUMN)
        {
            self.buffer.resize(self.buffer.len() * 2, 0);
        }
        rows.columns.iter_mut().for_each(Vec::clear);
        rows.starts.clear();
        rows.unescaped.clear();
        Ok(flow)
    }
}
