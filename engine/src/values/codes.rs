//! Numbers the distinct texts of a column from zero, in the order in which they first come.

use arrow::array::{ByteView, StringViewArray, make_view};
use xxhash_rust::xxh3::xxh3_64;

const FREE: u32 = u32::MAX;

pub(crate) struct TextCodes {
    /// Open addressing, sparse while that is cheap, so that few searches take a second step.
    slots: Vec<u32>,
    /// By code. A long text's view points into `bytes`.
    views: Vec<u128>,
    hashes: Vec<u32>,
    bytes: Vec<u8>,
}

impl Default for TextCodes {
    fn default() -> Self {
        Self { slots: vec![FREE; 256], views: Vec::new(), hashes: Vec::new(), bytes: Vec::new() }
    }
}

impl TextCodes {
    /// Beyond this a view could no longer point at a new text.
    pub const MOST_BYTES: usize = 1 << 30;

    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn bytes(&self) -> usize {
        4 * self.slots.len() + 20 * self.views.capacity() + self.bytes.capacity()
    }

    /// `view` is that of the row, which must not be NULL.
    #[inline(always)]
    pub fn code(&mut self, array: &StringViewArray, row: usize, view: u128) -> u32 {
        // Arrow keeps up to 12 bytes in the view itself, padded with zeros.
        if view as u32 > 12 {
            return self.code_of_long(array.value(row).as_bytes(), view);
        }
        let product =
            u128::from(view as u64 ^ 0x2d35_8dcc_aa6c_78a5) * u128::from((view >> 64) as u64 ^ 0x9e37_79b9_7f4a_7c15);
        let hash = ((product as u64 ^ (product >> 64) as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32;
        self.find(hash, |codes, code| codes.views[code] == view).unwrap_or_else(|slot| self.add(slot, hash, view))
    }

    #[inline(never)]
    fn code_of_long(&mut self, text: &[u8], view: u128) -> u32 {
        let hash = xxh3_64(text) as u32;
        let is_same = |codes: &Self, code: usize| {
            codes.hashes[code] == hash
                && codes.views[code] as u64 == view as u64
                && codes.bytes[ByteView::from(codes.views[code]).offset as usize..].starts_with(text)
        };
        self.find(hash, is_same).unwrap_or_else(|slot| {
            let view = make_view(text, 0, self.bytes.len() as u32);
            self.bytes.extend_from_slice(text);
            self.add(slot, hash, view)
        })
    }

    /// The code, or else the slot that is free for it.
    #[inline(always)]
    fn find(&self, hash: u32, is_same: impl Fn(&Self, usize) -> bool) -> Result<u32, usize> {
        let mut slot = hash as usize;
        loop {
            slot &= self.slots.len() - 1;
            match self.slots[slot] {
                FREE => return Err(slot),
                code if is_same(self, code as usize) => return Ok(code),
                _ => slot += 1,
            }
        }
    }

    #[inline(never)]
    fn add(&mut self, slot: usize, hash: u32, view: u128) -> u32 {
        self.slots[slot] = self.views.len() as u32;
        self.views.push(view);
        self.hashes.push(hash);
        if self.len() * if self.len() < 4096 { 16 } else { 2 } > self.slots.len() {
            self.slots = vec![FREE; 2 * self.slots.len()];
            for code in 0..self.len() {
                let slot = self.find(self.hashes[code], |_, _| false).err().unwrap_or_default();
                self.slots[slot] = code as u32;
            }
        }
        self.len() as u32 - 1
    }

    /// The texts, by code.
    pub fn into_array(self) -> StringViewArray {
        // SAFETY: each view is a valid array's own inline one, or Arrow's for a `str` in the one buffer.
        unsafe { StringViewArray::new_unchecked(self.views.into(), vec![self.bytes.into()], None) }
    }
}

/// Appends one row's text.
#[inline]
pub(crate) fn append_text(array: &StringViewArray, row: usize, bytes: &mut Vec<u8>) {
    let view = array.views()[row];
    if view as u32 > 12 {
        return bytes.extend_from_slice(array.value(row).as_bytes());
    }
    // A copy of fixed size and a cut is quicker than a copy of the text's own size.
    bytes.extend_from_slice(&view.to_le_bytes()[4..]);
    bytes.truncate(bytes.len() + view as u32 as usize - 12);
}
