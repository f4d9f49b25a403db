//! The values of a column of text: places in a dictionary while that stays small, and else lengths and bytes.

use arrow::array::{Array, StringViewArray};
use foldhash::HashSet;
use parquet::basic::Encoding;

use super::pack;
use crate::values::{TextCodes, append_text};

const SAMPLE: usize = 256;
const DICTIONARY_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Texts {
    codes: TextCodes,
    /// Whether values still go to the dictionary.
    is_coded: bool,
    indices: Vec<u32>,
    lengths: Vec<i64>,
    bytes: Vec<u8>,
}

impl Texts {
    /// There is no dictionary if a sample has so few repeats that one would not pay.
    pub fn new(first: &StringViewArray) -> Self {
        let sample: Vec<&str> = first.iter().flatten().take(SAMPLE).collect();
        Self { is_coded: sample.iter().collect::<HashSet<_>>().len() * 100 <= sample.len() * 97, ..Self::default() }
    }

    /// Whether the values that wait must go into a page now.
    pub fn is_full(&self, page_bytes: usize) -> bool {
        self.bytes.len() >= page_bytes || (self.is_coded && self.codes.bytes() > DICTIONARY_BYTES)
    }

    /// The dictionary's page and its number of entries, if any value is in one.
    pub fn take_dictionary(&mut self) -> Option<(Vec<u8>, u32)> {
        let (entries, mut page) = (std::mem::take(&mut self.codes).into_array(), Vec::new());
        entries
            .iter()
            .flatten()
            .for_each(|text| page.extend((text.len() as u32).to_le_bytes().iter().chain(text.as_bytes())));
        (!entries.is_empty()).then_some((page, entries.len() as u32))
    }

    pub fn push(&mut self, array: &StringViewArray) {
        match array.nulls() {
            None => self.push_rows(array, 0..array.len()),
            Some(valid) => self.push_rows(array, valid.valid_indices()),
        }
    }

    fn push_rows(&mut self, array: &StringViewArray, rows: impl Iterator<Item = usize>) {
        let (Self { codes, indices, lengths, bytes, is_coded }, views) = (self, &array.views()[..]);
        if *is_coded {
            return indices.extend(rows.map(|row| codes.code(array, row, views[row])));
        }
        for row in rows {
            lengths.push((views[row] as u32).into());
            append_text(array, row, bytes);
        }
    }

    /// Moves the values that wait into a page.
    pub fn encode(&mut self, out: &mut Vec<u8>) -> Encoding {
        if !self.is_coded || self.indices.is_empty() {
            pack::deltas::<true>(&self.lengths, out);
            out.append(&mut self.bytes);
            self.lengths.clear();
            return Encoding::DELTA_LENGTH_BYTE_ARRAY;
        }
        pack::indices(&self.indices, self.codes.len(), out);
        self.indices.clear();
        self.is_coded = self.codes.bytes() <= DICTIONARY_BYTES;
        Encoding::RLE_DICTIONARY
    }
}
