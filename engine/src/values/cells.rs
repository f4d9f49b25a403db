use arrow::array::{StringViewArray, make_view};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};

use super::number::ZEROS;

/// What the format itself says about a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum CellKind {
    Null,
    /// Anything: a CSV field, or a JSON number or boolean.
    Bare,
    /// A JSON string, which is never taken for a number unless its column is declared as one.
    String,
    /// The text of a JSON object or array.
    Nested,
}

/// Where one value lies in a buffer of text.
#[derive(Debug, Clone, Copy)]
pub struct Cell {
    start: u32,
    /// The length, above two bits for the kind.
    packed: u32,
}

impl Cell {
    pub const NULL: Self = Self { start: 0, packed: 0 };

    /// The buffer must be shorter than 1 GiB.
    #[inline]
    pub fn new(kind: CellKind, start: usize, len: usize) -> Self {
        Self { start: start as u32, packed: (len as u32) << 2 | kind as u32 }
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.packed & 3 == CellKind::Null as u32
    }

    #[inline]
    pub(crate) fn is_string(self) -> bool {
        self.packed & 3 >= CellKind::String as u32
    }

    pub(crate) fn is_nested(self) -> bool {
        self.packed & 3 == CellKind::Nested as u32
    }

    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + (self.packed >> 2) as usize
    }
}

/// The values of one column, as text that has not been interpreted yet.
#[derive(Debug, Clone, Copy)]
pub struct Cells<'a> {
    pub text: &'a str,
    pub cells: &'a [Cell],
}

impl<'a> Cells<'a> {
    #[inline]
    pub(crate) fn bytes(&self, cell: Cell) -> &'a [u8] {
        &self.text.as_bytes()[cell.range()]
    }

    /// A value of one to eight bytes as a little-endian word, with `0`s before it.
    #[inline]
    pub(crate) fn word(&self, cell: Cell) -> Option<u64> {
        let range = cell.range();
        let padding = 8_usize.checked_sub(range.len()).filter(|padding| *padding < 8)?;
        let word = u64::from_le_bytes(*self.text.as_bytes().get(..range.end)?.last_chunk()?);
        let value = u64::MAX << (8 * padding);
        Some(word & value | ZEROS & !value)
    }

    /// Copies the values into an array. Arrow's builder takes several times as long over short ones.
    pub(crate) fn to_array(self) -> StringViewArray {
        let mut long = Vec::new();
        let view = |cell: &Cell| {
            let (range, text) = (cell.range(), &self.text[cell.range()]);
            match self.text.as_bytes()[range.start..].first_chunk() {
                Some(bytes) if text.len() <= 12 => {
                    (u128::from_le_bytes(*bytes) & ((1 << (8 * text.len())) - 1)) << 32 | text.len() as u128
                }
                _ => {
                    long.extend_from_slice(text.as_bytes());
                    make_view(text.as_bytes(), 0, (long.len() - text.len()) as u32)
                }
            }
        };
        let views = self.cells.iter().map(view).collect();
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(self.cells.len(), |row| !self.cells[row].is_null()));
        // SAFETY: each view holds a `str` padded with zeros, or is Arrow's own for a `str` in `long`,
        // which is the one buffer. There are as many views as validity bits.
        unsafe {
            StringViewArray::new_unchecked(
                views,
                vec![Buffer::from(long)],
                Some(nulls).filter(|nulls| nulls.null_count() > 0),
            )
        }
    }

    pub(crate) fn get(&self, row: usize) -> &'a str {
        &self.text[self.cells[row].range()]
    }
}
