/// What the format itself says about a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum CellKind {
    Null,
    /// Anything: a CSV field, or a JSON number or boolean.
    Bare,
    /// A JSON string, which is never taken for a number unless its column is declared as one.
    String,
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
        self.packed & 3 == CellKind::String as u32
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

    pub(crate) fn get(&self, row: usize) -> &'a str {
        &self.text[self.cells[row].range()]
    }
}
