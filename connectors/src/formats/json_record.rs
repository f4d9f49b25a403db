//! Finds the values of one JSON object.
//!
//! Records of one file are nearly always laid out alike. So the bytes between the values of the last
//! record are remembered, and the next is first matched against them, scanning only its values.
//! Anything else (other keys, an exponent, a fault) is left to the full parser.

use foldhash::HashMap;
use jiter::{Jiter, JiterError, Peek};
use spanwise_engine::Error;
use spanwise_engine::values::{Cell, CellKind, MAX_COLUMNS};
use wide::u8x16;

use super::Dialect;
use super::chunks::{Rows, unescaped_cell};
use super::dialect::names_collide;

pub(super) struct Records<'a> {
    dialect: &'a Dialect,
    /// For each member of the last record: the bytes before its value, and its column.
    layout: Vec<(Literal, usize)>,
    ending: Literal,
    columns_by_key: HashMap<Box<str>, usize>,
    /// The current record's values, in the order of `layout`.
    cells: Vec<Cell>,
}

pub(super) enum Fault {
    Syntax(JiterError),
    Record(Error),
    /// A fault of the file's keys, rather than of one record.
    Keys(Error),
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

#[derive(Default)]
struct Literal {
    bytes: Vec<u8>,
    /// The first 16 bytes, and a mask of as many as there are.
    head: u128,
    mask: u128,
}

impl Literal {
    fn set(&mut self, bytes: &[u8]) {
        let (mut head, count) = ([0; 16], bytes.len().min(16));
        head[..count].copy_from_slice(&bytes[..count]);
        (self.head, self.mask) =
            (u128::from_le_bytes(head), u128::MAX.checked_shr(128 - 8 * count as u32).unwrap_or(0));
        bytes.clone_into(&mut self.bytes);
    }

    /// The place after the literal, if it stands at `at`.
    #[inline]
    fn skip(&self, data: &[u8], at: usize) -> Option<usize> {
        let rest = data.get(at..)?;
        let matches = u128::from_le_bytes(*rest.first_chunk()?) & self.mask == self.head;
        (matches && (self.bytes.len() <= 16 || rest.starts_with(&self.bytes))).then_some(at + self.bytes.len())
    }
}

/// The place of the next quote, backslash or control character.
#[inline]
fn next_special(data: &[u8], mut at: usize) -> Option<usize> {
    loop {
        let bytes = u8x16::from_array(*data.get(at..)?.first_chunk()?);
        let is_control = bytes.min(u8x16::splat(0x1f)).simd_eq(bytes);
        let special =
            (bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\')) | is_control).to_bitmask();
        if special != 0 {
            return Some(at + special.trailing_zeros() as usize);
        }
        at += 16;
    }
}

/// Appends the text of a string that starts at `at`, and returns its end.
fn unescape(data: &[u8], mut at: usize, out: &mut Vec<u8>) -> Option<usize> {
    let unit = |at: usize| match data.get(at..)?.first_chunk::<6>()? {
        [b'\\', b'u', digits @ ..] => {
            digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
        }
        _ => None,
    };
    loop {
        let end = next_special(data, at)?;
        out.extend_from_slice(&data[at..end]);
        at = end + 2;
        out.push(match data[end..] {
            [b'"', ..] => return Some(end + 1),
            [b'\\', own @ (b'"' | b'\\' | b'/'), ..] => own,
            [b'\\', b'n', ..] => b'\n',
            [b'\\', b't', ..] => b'\t',
            [b'\\', b'r', ..] => b'\r',
            _ => {
                let letter = char::decode_utf16([end, end + 6].into_iter().map_while(unit)).next()?.ok()?;
                out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
                at = end + 6 * letter.len_utf16();
                continue;
            }
        });
    }
}

/// A string with escapes, an object or an array at `at`, and its end.
#[inline(never)]
fn intricate_value(data: &[u8], at: usize, unescaped: &mut Vec<u8>) -> Option<(Cell, usize)> {
    match data.get(at)? {
        b'"' => {
            let mut end = None;
            let cell = unescaped_cell(CellKind::String, data, unescaped, |out| end = unescape(data, at + 1, out));
            Some((cell, end?))
        }
        b'{' | b'[' => {
            let mut jiter = Jiter::new(&data[at..]).with_allow_inf_nan();
            jiter.next_skip().ok()?;
            Some((Cell::new(CellKind::Nested, at, jiter.current_index()), at + jiter.current_index()))
        }
        _ => None,
    }
}

#[inline]
fn digits_end(data: &[u8], at: usize) -> Option<usize> {
    let bytes = u8x16::from_array(*data.get(at..)?.first_chunk()?) - u8x16::splat(b'0');
    match bytes.min(u8x16::splat(9)).simd_eq(bytes).to_bitmask().trailing_ones() as usize {
        0 => None,
        16 => digits_end_slowly(data, at + 16),
        count => Some(at + count),
    }
}

fn digits_end_slowly(data: &[u8], at: usize) -> Option<usize> {
    data[at..].iter().position(|byte| !byte.is_ascii_digit()).map(|count| at + count)
}

/// A plain value at `at`, and its end. What follows it is checked by the next literal.
#[inline]
fn plain_value(data: &[u8], at: usize) -> Option<(Cell, usize)> {
    let bare = |end: usize| Some((Cell::new(CellKind::Bare, at, end - at), end));
    match data.get(at..)? {
        [b'"', ..] => {
            let end = next_special(data, at + 1).filter(|end| data[*end] == b'"')?;
            Some((Cell::new(CellKind::String, at + 1, end - at - 1), end + 1))
        }
        [first @ (b'-' | b'0'..=b'9'), ..] => {
            let whole = at + usize::from(*first == b'-');
            let end = digits_end(data, whole).filter(|end| data[whole] != b'0' || *end == whole + 1)?;
            bare(if data[end] == b'.' { digits_end(data, end + 1)? } else { end })
        }
        [b'n', b'u', b'l', b'l', ..] => Some((Cell::NULL, at + 4)),
        [b't', b'r', b'u', b'e', ..] => bare(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => bare(at + 5),
        _ => None,
    }
}

impl<'a> Records<'a> {
    pub fn new(dialect: &'a Dialect) -> Self {
        Self {
            dialect,
            layout: Vec::new(),
            ending: Literal::default(),
            columns_by_key: HashMap::default(),
            cells: Vec::new(),
        }
    }

    /// Adds the object that starts at `start` to `rows`, and returns its end.
    #[inline]
    pub fn read(&mut self, data: &[u8], start: usize, rows: &mut Rows) -> Result<usize, Fault> {
        let unescaped = rows.unescaped.len();
        let end = match self.like_the_last(data, start, &mut rows.unescaped) {
            Some(end) => end,
            None => {
                rows.unescaped.truncate(unescaped);
                let known = rows.names.len();
                self.parse(data, start, rows).inspect_err(|_| self.forget_record(known, rows))?
            }
        };
        for ((_, column), cell) in self.layout.iter().zip(&self.cells) {
            rows.columns[*column].push(*cell);
        }
        rows.places.push(start as u32..end as u32);
        if self.layout.len() < rows.columns.len() {
            rows.columns.iter_mut().for_each(|column| column.resize(rows.places.len(), Cell::NULL));
        }
        Ok(end)
    }

    /// A record that was not read adds no columns to the `known` ones.
    fn forget_record(&mut self, known: usize, rows: &mut Rows) {
        self.layout.clear();
        self.columns_by_key.retain(|_, column| *column < known);
        rows.names.truncate(known);
        rows.columns.truncate(known);
    }

    #[inline]
    fn like_the_last(&mut self, data: &[u8], start: usize, unescaped: &mut Vec<u8>) -> Option<usize> {
        let mut at = start;
        for ((before, _), cell) in self.layout.iter().zip(&mut self.cells) {
            let value = before.skip(data, at)?;
            (*cell, at) = plain_value(data, value).or_else(|| intricate_value(data, value, unescaped))?;
        }
        self.ending.skip(data, at).filter(|_| at > start)
    }

    fn parse(&mut self, data: &[u8], start: usize, rows: &mut Rows) -> Result<usize, Fault> {
        let record = &data[start..];
        let mut jiter = Jiter::new(record).with_allow_inf_nan();
        let mut after_value = 0;
        self.cells.clear();
        let mut next = jiter.next_object()?.map(|key| self.column(key, rows)).transpose()?;
        while let Some(column) = next {
            let peek = jiter.peek()?;
            let at = jiter.current_index();
            let member = self.cells.len();
            if self.layout.len() == member {
                self.layout.push(Default::default());
            }
            self.layout[member].0.set(&record[after_value..at]);
            self.layout[member].1 = column;
            jiter.known_skip(peek)?;
            after_value = jiter.current_index();
            let raw = &record[at..after_value];
            self.cells.push(match peek {
                Peek::Null => Cell::NULL,
                Peek::String if raw.contains(&b'\\') => {
                    let mut string = Jiter::new(raw);
                    let text = string.next_str().map_err(|error| JiterError { index: error.index + at, ..error })?;
                    unescaped_cell(CellKind::String, data, &mut rows.unescaped, |out| {
                        out.extend_from_slice(text.as_bytes())
                    })
                }
                Peek::String => Cell::new(CellKind::String, start + at + 1, raw.len() - 2),
                Peek::Array | Peek::Object => Cell::new(CellKind::Nested, start + at, raw.len()),
                _ => Cell::new(CellKind::Bare, start + at, raw.len()),
            });
            next = jiter.next_key()?.map(|key| self.column(key, rows)).transpose()?;
        }
        self.layout.truncate(self.cells.len());
        self.ending.set(&record[after_value..jiter.current_index()]);
        if !self.layout.is_sorted_by(|a, b| a.1 < b.1) {
            let mut columns: Vec<usize> = self.layout.iter().map(|(_, column)| *column).collect();
            columns.sort_unstable();
            if let Some(twice) = columns.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(self.repeated(twice[0], record)?);
            }
        }
        Ok(start + jiter.current_index())
    }

    /// The fault of a record that has two keys for one column.
    fn repeated(&self, column: usize, record: &[u8]) -> Result<Fault, JiterError> {
        let mut jiter = Jiter::new(record).with_allow_inf_nan();
        let mut keys = Vec::new();
        let mut next = jiter.next_object()?.map(String::from);
        while let Some(key) = next {
            keys.extend((self.columns_by_key.get(&*key) == Some(&column)).then(|| key.trim().to_owned()));
            jiter.next_skip()?;
            next = jiter.next_key()?.map(String::from);
        }
        Ok(match keys[0] == keys[1] {
            true => Fault::Record(Error::data(format!("the record has the key {:?} twice", keys[0]))),
            false => Fault::Keys(names_collide(&keys[0], &keys[1])),
        })
    }

    fn column(&mut self, key: &str, rows: &mut Rows) -> Result<usize, Fault> {
        if let Some(column) = self.columns_by_key.get(key) {
            return Ok(*column);
        }
        if self.columns_by_key.len() >= MAX_COLUMNS {
            return Err(Fault::Keys(Error::data(format!("the records have more than {MAX_COLUMNS} different keys"))));
        }
        let name = if key.trim().is_empty() { "column" } else { key.trim() };
        let column = rows.names.iter().position(|known| self.dialect.is_one_column(known, name)).unwrap_or_else(|| {
            rows.names.push(name.into());
            rows.columns.push(vec![Cell::NULL; rows.places.len()]);
            rows.names.len() - 1
        });
        self.columns_by_key.insert(key.into(), column);
        Ok(column)
    }
}
