//! The values of a column of text: places in a dictionary while that stays small, and else lengths and bytes.

use arrow::array::{Array, StringViewArray};
use foldhash::{HashMap, HashSet};
use parquet::basic::Encoding;

use super::pack;

const SAMPLE: usize = 256;
const DICTIONARY_BYTES: usize = 1 << 20;
const RECENT_BITS: u32 = 10;

#[derive(Default)]
pub(super) struct Texts {
    /// The dictionary's page, and its entries.
    pub entries: (Vec<u8>, usize),
    /// `None` once values are no longer looked up.
    places: Option<HashMap<Box<[u8]>, u32>>,
    /// The places of short texts, by a hash of their views.
    recent: Vec<(u128, u32)>,
    indices: Vec<u32>,
    lengths: Vec<i64>,
    bytes: Vec<u8>,
}

impl Texts {
    /// There is no dictionary if a sample has so few repeats that one would not pay.
    pub fn new(first: &StringViewArray) -> Self {
        let sample: Vec<&str> = first.iter().flatten().take(SAMPLE).collect();
        if sample.iter().collect::<HashSet<_>>().len() * 100 > sample.len() * 97 {
            return Self::default();
        }
        Self { places: Some(HashMap::default()), recent: vec![(u128::MAX, 0); 1 << RECENT_BITS], ..Self::default() }
    }

    /// The bytes that wait for their page.
    pub fn pending(&self) -> usize {
        self.bytes.len()
            + if self.places.is_some() && self.entries.0.len() > DICTIONARY_BYTES { usize::MAX / 2 } else { 0 }
    }

    pub fn push(&mut self, array: &StringViewArray) {
        match array.nulls() {
            None => self.push_rows(array, 0..array.len()),
            Some(valid) => self.push_rows(array, valid.valid_indices()),
        }
    }

    fn push_rows(&mut self, array: &StringViewArray, rows: impl Iterator<Item = usize>) {
        let Self { entries, places, recent, indices, lengths, bytes } = self;
        let views = &array.views()[..];
        let Some(places) = places else {
            return rows.for_each(|row| {
                let length = views[row] as u32 as usize;
                lengths.push(length as i64);
                if length > 12 {
                    return bytes.extend_from_slice(array.value(row).as_bytes());
                }
                // A copy of fixed size and a cut is quicker than a copy of the text's own size.
                bytes.extend_from_slice(&views[row].to_le_bytes()[4..]);
                bytes.truncate(bytes.len() + length - 12);
            });
        };
        let mut place_of = |text: &[u8]| {
            places.get(text).copied().unwrap_or_else(|| {
                entries.0.extend((text.len() as u32).to_le_bytes().iter().chain(text));
                entries.1 += 1;
                *places.entry(text.into()).or_insert(entries.1 as u32 - 1)
            })
        };
        indices.extend(rows.map(|row| {
            let view = views[row];
            let hash = (view as u64 ^ ((view >> 64) as u64).rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let slot = &mut recent[(hash >> (64 - RECENT_BITS)) as usize];
            if slot.0 != view {
                // The view of a longer text says only where it lies.
                *slot = (if view as u32 > 12 { u128::MAX } else { view }, place_of(array.value(row).as_bytes()));
            }
            slot.1
        }));
    }

    /// Moves the values that wait into a page.
    pub fn encode(&mut self, out: &mut Vec<u8>) -> Encoding {
        if self.places.is_none() || self.indices.is_empty() {
            pack::deltas::<true>(&self.lengths, out);
            out.append(&mut self.bytes);
            self.lengths.clear();
            return Encoding::DELTA_LENGTH_BYTE_ARRAY;
        }
        pack::indices(&self.indices, self.entries.1, out);
        self.indices.clear();
        self.places.take_if(|_| self.entries.0.len() > DICTIONARY_BYTES);
        Encoding::RLE_DICTIONARY
    }
}
