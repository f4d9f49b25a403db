//! Splits CSV into records and fields, finding the separators 64 bytes at a time.
//!
//! A quote counts only at the start of a field, so `5" pipe` is text. A quote that is never closed,
//! or has text after it, is an error: reading on would merge rows without a word.

use spanwise_engine::values::{Cell, CellKind};
use wide::u8x16;

use super::chunks::unescaped_cell;

pub(super) struct Scanner<'a> {
    data: &'a [u8],
    delimiter: u8,
    is_last: bool,
    /// The start of the next record.
    pub at: usize,
    /// A bit for each separator not yet passed in the 64 bytes from `block`.
    separators: u64,
    block: usize,
}

pub(super) struct Malformed {
    pub at: usize,
    pub why: &'static str,
}

impl<'a> Scanner<'a> {
    pub fn new(data: &'a [u8], delimiter: u8, is_last: bool) -> Self {
        let mut scanner = Self { data, delimiter, is_last, at: 0, separators: 0, block: 0 };
        scanner.seek(0);
        scanner
    }

    #[inline]
    fn seek(&mut self, to: usize) {
        let rest = self.data.get(to..).unwrap_or_default();
        self.block = to;
        self.separators = match rest.first_chunk::<64>() {
            Some(block) => block.as_chunks::<16>().0.iter().rev().fold(0, |bits, bytes| {
                let [is_delimiter, is_lf, is_cr] =
                    [self.delimiter, b'\n', b'\r'].map(|byte| u8x16::from_array(*bytes).simd_eq(u8x16::splat(byte)));
                bits << 16 | u64::from((is_delimiter | is_lf | is_cr).to_bitmask())
            }),
            None => rest
                .iter()
                .rev()
                .fold(0, |bits, byte| bits << 1 | u64::from([self.delimiter, b'\n', b'\r'].contains(byte))),
        };
    }

    /// The place of the next separator, or the end of the data.
    #[inline]
    fn next_separator(&mut self) -> usize {
        while self.separators == 0 {
            if self.block + 64 >= self.data.len() {
                return self.data.len();
            }
            self.seek(self.block + 64);
        }
        let at = self.block + self.separators.trailing_zeros() as usize;
        self.separators &= self.separators - 1;
        at
    }

    /// Fills `fields` with the next record, if all of it is there. An empty field is NULL.
    #[inline]
    pub fn record(&mut self, fields: &mut Vec<Cell>, unescaped: &mut Vec<u8>) -> Result<bool, Malformed> {
        fields.clear();
        let mut start = self.at;
        if start >= self.data.len() {
            return Ok(false);
        }
        loop {
            let (cell, end) = match self.data.get(start) {
                Some(b'"' | b' ') if let Some(opening) = self.opening_quote(start) => {
                    match self.quoted(opening, unescaped)? {
                        Some(field) => field,
                        None => return Ok(false),
                    }
                }
                _ => {
                    let end = self.next_separator();
                    (if end == start { Cell::NULL } else { Cell::new(CellKind::Bare, start, end - start) }, end)
                }
            };
            fields.push(cell);
            start = end + 1;
            match self.data.get(end) {
                Some(byte) if *byte == self.delimiter => continue,
                Some(b'\r') if self.data.get(start) == Some(&b'\n') => self.at = self.next_separator() + 1,
                Some(_) => self.at = start,
                None if self.is_last => self.at = end,
                None => return Ok(false),
            }
            return Ok(true);
        }
    }

    fn past_spaces(&self, from: usize) -> usize {
        from + self.data[from..].iter().take_while(|byte| **byte == b' ' && self.delimiter != b' ').count()
    }

    fn opening_quote(&self, start: usize) -> Option<usize> {
        Some(self.past_spaces(start)).filter(|at| self.data.get(*at) == Some(&b'"'))
    }

    /// A quoted field and the place of the separator after it, if the data holds its closing quote.
    fn quoted(&mut self, opening: usize, unescaped: &mut Vec<u8>) -> Result<Option<(Cell, usize)>, Malformed> {
        let (mut closing, mut escaped) = (opening, false);
        loop {
            match memchr::memchr(b'"', &self.data[closing + 1..]) {
                Some(offset) => closing += 1 + offset,
                None if self.is_last => return Err(Malformed { at: opening, why: "a quote is never closed" }),
                None => return Ok(None),
            }
            if self.data.get(closing + 1) != Some(&b'"') {
                break;
            }
            (closing, escaped) = (closing + 1, true);
        }
        let end = self.past_spaces(closing + 1);
        self.seek(end);
        if self.next_separator() != end {
            return Err(Malformed { at: opening, why: "a quoted field has text after its closing quote" });
        }
        let inside = &self.data[opening + 1..closing];
        let cell = match inside {
            [] => Cell::NULL,
            _ if !escaped => Cell::new(CellKind::Bare, opening + 1, inside.len()),
            _ => unescaped_cell(CellKind::Bare, self.data, unescaped, |out| {
                let mut second_quote = true;
                out.extend(inside.iter().filter(|byte| {
                    second_quote ^= **byte == b'"';
                    **byte != b'"' || second_quote
                }));
            }),
        };
        Ok(Some((cell, end)))
    }
}
