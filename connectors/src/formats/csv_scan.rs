//! Splits CSV into records and fields, finding the separators 64 bytes at a time.
//!
//! A quote counts only at the start of a field, so `5" pipe` is text. A quote that is never closed,
//! or has text after it, is an error: reading on would merge rows without a word.

use spanwise_engine::Error;
use spanwise_engine::values::{Cell, CellKind};
use wide::u8x16;

use super::chunks::{line_end, unescaped_cell};
use super::{Dialect, Quote};

/// Above a spreadsheet's width, whose unused columns are written as empty fields.
const MAX_FIELDS: usize = 20_000;

/// The characters that give a file its structure.
#[derive(Clone, Copy)]
pub(crate) struct Marks {
    pub delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    comment: Option<u8>,
    /// Whether spaces after a delimiter are layout, as in `a, b`.
    skips_spaces: bool,
    /// Where quotes may be plain text: how many delimiters a row has.
    delimiters_in_row: Option<usize>,
}

impl Marks {
    pub(super) fn new(delimiter: u8, dialect: &Dialect) -> Self {
        let (quote, escape, comment) = (dialect.quote.byte(), dialect.escape, dialect.comment);
        Self { delimiter, quote, escape, comment, skips_spaces: false, delimiters_in_row: None }
    }

    /// For the rows below this header line, which is empty if there is none.
    pub(super) fn for_rows(self, header: &[u8], width: usize, dialect: &Dialect) -> Self {
        let mut delimiters = memchr::memchr_iter(self.delimiter, header).take(width.saturating_sub(1)).peekable();
        let skips_spaces = delimiters.peek().is_some() && delimiters.all(|at| header.get(at + 1) == Some(&b' '));
        // Tab-separated files are as often written without quoting as with it.
        let is_in_doubt = self.delimiter == b'\t' && dialect.quote == Quote::Assumed && width > 1;
        Self { skips_spaces, delimiters_in_row: is_in_doubt.then(|| width - 1), ..self }
    }

    /// Whether the inside of a quoted field would be whole rows if its quotes were text.
    fn may_hold_rows(&self, inside: &[u8]) -> bool {
        let count = |byte| memchr::memchr_iter(byte, inside).count();
        self.delimiters_in_row.is_some_and(|each| count(b'\n') > 0 && count(self.delimiter) == count(b'\n') * each)
    }
}

pub(super) struct Scanner<'a> {
    data: &'a [u8],
    marks: Marks,
    is_last: bool,
    /// The start of the next record.
    pub at: usize,
    /// A bit for each separator not yet passed in the 64 bytes from `block`.
    separators: u64,
    block: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Malformed {
    pub at: usize,
    why: Why,
}

#[derive(Clone, Copy)]
enum Why {
    NeverClosed,
    TextAfterQuote,
    BackslashBeforeQuote,
    HoldsRows,
    TooManyFields,
}

impl Malformed {
    /// Whether reading can go on at the next line.
    pub fn is_of_one_line(&self) -> bool {
        !matches!(self.why, Why::HoldsRows | Why::TooManyFields)
    }

    pub fn error(&self) -> Error {
        const AFTER: &str = "a quoted field has text after its closing quote";
        match self.why {
            Why::NeverClosed => Error::data("a quote is never closed")
                .hint("the file may have been cut short; if its quotes are plain text, set quote = \"\""),
            Why::TextAfterQuote => Error::data(AFTER)
                .hint("write a quote inside quotes twice; if the file's quotes are plain text, set quote = \"\""),
            Why::BackslashBeforeQuote => Error::data(AFTER).hint("if a backslash escapes quotes, set escape = '\\'"),
            Why::HoldsRows => Error::data("a quoted field spans lines that could be rows of their own")
                .hint("if quotes are plain text, set quote = \"\"; if they are not, set quote = '\"'"),
            Why::TooManyFields => Error::data(format!("a line has more than the limit of {MAX_FIELDS} fields")),
        }
    }
}

impl<'a> Scanner<'a> {
    pub fn new(data: &'a [u8], marks: Marks, is_last: bool) -> Self {
        let mut scanner = Self { data, marks, is_last, at: 0, separators: 0, block: 0 };
        scanner.seek(0);
        scanner
    }

    #[inline]
    fn seek(&mut self, to: usize) {
        let rest = self.data.get(to..).unwrap_or_default();
        self.block = to;
        self.separators = match rest.first_chunk::<64>() {
            Some(block) => block.as_chunks::<16>().0.iter().rev().fold(0, |bits, bytes| {
                let [is_delimiter, is_lf, is_cr] = [self.marks.delimiter, b'\n', b'\r']
                    .map(|byte| u8x16::from_array(*bytes).simd_eq(u8x16::splat(byte)));
                bits << 16 | u64::from((is_delimiter | is_lf | is_cr).to_bitmask())
            }),
            None => rest
                .iter()
                .rev()
                .fold(0, |bits, byte| bits << 1 | u64::from([self.marks.delimiter, b'\n', b'\r'].contains(byte))),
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

    /// Moves to the next line whatever quotes this one has, if all of it is there.
    pub fn skip_line(&mut self) -> bool {
        let end = line_end(&self.data[self.at..], self.is_last).map(|length| self.at + length);
        self.at = end.unwrap_or(self.at);
        self.seek(self.at);
        end.is_some()
    }

    /// Fills `fields` with the next record, if all of it is there. An empty field is NULL, and a comment has none.
    #[inline]
    pub fn record(&mut self, fields: &mut Vec<Cell>, unescaped: &mut Vec<u8>) -> Result<bool, Malformed> {
        fields.clear();
        let mut start = self.at;
        match self.data.get(start) {
            None => return Ok(false),
            Some(first) if Some(*first) == self.marks.comment => return Ok(self.skip_line()),
            Some(_) => {}
        }
        // A space may stand before a quote, so it can stand in for none.
        let quote = self.marks.quote.unwrap_or(b' ');
        let has_escapes = self.marks.escape.is_some();
        loop {
            let is_plain = !has_escapes && self.data.get(start).is_none_or(|first| *first != quote && *first != b' ');
            let (cell, end) = if is_plain {
                self.plain(start)
            } else {
                let Some(field) = self.marked(start, unescaped)? else { return Ok(false) };
                field
            };
            fields.push(cell);
            start = end + 1;
            match self.data.get(end) {
                Some(byte) if *byte == self.marks.delimiter && fields.len() < MAX_FIELDS => continue,
                Some(byte) if *byte == self.marks.delimiter => {
                    return Err(Malformed { at: self.at, why: Why::TooManyFields });
                }
                Some(b'\r') if self.data.get(start) == Some(&b'\n') => self.at = self.next_separator() + 1,
                Some(_) => self.at = start,
                None if self.is_last => self.at = end,
                None => return Ok(false),
            }
            return Ok(true);
        }
    }

    #[inline(always)]
    fn plain(&mut self, start: usize) -> (Cell, usize) {
        let end = self.next_separator();
        (if end == start { Cell::NULL } else { Cell::new(CellKind::Bare, start, end - start) }, end)
    }

    /// A field that may have quotes or escapes, and the place of the separator after it, if the data holds it.
    fn marked(&mut self, start: usize, unescaped: &mut Vec<u8>) -> Result<Option<(Cell, usize)>, Malformed> {
        let opening = self.past_spaces(start);
        if let Some(quote) = self.marks.quote.filter(|quote| self.data.get(opening) == Some(quote)) {
            return self.quoted(opening, quote, unescaped);
        }
        let start = if self.marks.skips_spaces { opening } else { start };
        let (cell, mut end) = self.plain(start);
        let Some(escape) = self.marks.escape.filter(|escape| self.data[start..end].contains(escape)) else {
            return Ok(Some((cell, end)));
        };
        let escapes_before = |data: &[u8]| data.iter().rev().take_while(|byte| **byte == escape).count();
        while end < self.data.len() && escapes_before(&self.data[start..end]) % 2 == 1 {
            end = self.next_separator();
        }
        Ok(Some((self.unescape(&self.data[start..end], None, unescaped), end)))
    }

    fn past_spaces(&self, from: usize) -> usize {
        from + self.data[from..].iter().take_while(|byte| **byte == b' ' && self.marks.delimiter != b' ').count()
    }

    fn quoted(
        &mut self,
        opening: usize,
        quote: u8,
        unescaped: &mut Vec<u8>,
    ) -> Result<Option<(Cell, usize)>, Malformed> {
        let malformed = |why| Err(Malformed { at: opening, why });
        let (mut closing, mut escaped) = (opening, false);
        loop {
            let rest = self.data.get(closing + 1..).unwrap_or_default();
            match self
                .marks
                .escape
                .map_or_else(|| memchr::memchr(quote, rest), |mark| memchr::memchr2(quote, mark, rest))
            {
                Some(offset) => closing += 1 + offset,
                None if self.is_last => return malformed(Why::NeverClosed),
                None => return Ok(None),
            }
            if self.data[closing] == quote && self.data.get(closing + 1) != Some(&quote) {
                break;
            }
            (closing, escaped) = (closing + 1, true);
        }
        let end = self.past_spaces(closing + 1);
        self.seek(end);
        let inside = &self.data[opening + 1..closing];
        if self.next_separator() != end {
            let after_backslash = self.marks.escape.is_none() && inside.ends_with(b"\\");
            return malformed(if after_backslash { Why::BackslashBeforeQuote } else { Why::TextAfterQuote });
        }
        let cell = match inside {
            [] => Cell::NULL,
            _ if self.marks.may_hold_rows(inside) => return malformed(Why::HoldsRows),
            _ if !escaped => Cell::new(CellKind::Bare, opening + 1, inside.len()),
            _ => self.unescape(inside, Some(quote), unescaped),
        };
        Ok(Some((cell, end)))
    }

    /// An escape stays before a character that needs none, so `\N` and `C:\data` are as written.
    fn unescape(&self, text: &[u8], doubled: Option<u8>, unescaped: &mut Vec<u8>) -> Cell {
        let Marks { delimiter, quote, escape, .. } = self.marks;
        let needs_escape =
            |byte: u8| [delimiter, b'\n', b'\r'].contains(&byte) || [quote, escape].contains(&Some(byte));
        unescaped_cell(CellKind::Bare, self.data, unescaped, |out| {
            let mut bytes = text.iter().copied().peekable();
            while let Some(byte) = bytes.next() {
                let is_mark = [escape, doubled].contains(&Some(byte));
                out.push(if is_mark { bytes.next_if(|next| needs_escape(*next)).unwrap_or(byte) } else { byte });
            }
        })
    }
}
