//! Numbers the distinct rows of some columns of integers.
//!
//! A partition's keys mostly lie in narrow ranges: one day, some hours, a few codes, ids up to a
//! million. So each row is packed into one word, with only the bits that its columns' ranges need. If
//! those are few the word is the place in a table, and otherwise it is hashed. The ranges widen when
//! a batch falls outside them. Only keys of more than 64 bits are compared column by column.

use crate::simd::vectorised;

/// A table of 2^21 places still mostly stays in the cache.
const DIRECT_BITS: u32 = 21;
const CACHED_SLOTS: usize = 1 << 17;
const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// The values from `base` on that fit in `bits`.
#[derive(Clone, Copy, Default)]
struct Window {
    base: i64,
    bits: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Lookup {
    Direct,
    Hashed,
    /// The word is only a hash of the key.
    Compared,
}

pub(super) struct GroupTable {
    windows: Vec<Window>,
    lookup: Lookup,
    /// Each group's number plus one, or zero.
    slots: Vec<u32>,
    /// By group, unless lookups are direct.
    words: Vec<u64>,
    /// By column and then group. A column whose window holds one value is left short.
    keys: Vec<Vec<i64>>,
    len: usize,
    is_settled: bool,
    packed: Vec<u64>,
    first_rows: Vec<u32>,
}

/// A batch's values of one column. `None` is all zeros.
pub(super) type Values<'a> = Option<&'a [i64]>;

/// Loads that wait for nothing let a large table's cache misses overlap.
fn preload(slots: impl Iterator<Item = u32>) {
    std::hint::black_box(slots.fold(0, |any, slot| any | slot));
}

impl GroupTable {
    pub fn new(columns: usize) -> Self {
        let (slots, words, packed, first_rows) = Default::default();
        let (windows, keys) = (vec![Window::default(); columns], vec![Vec::new(); columns]);
        Self { windows, lookup: Lookup::Direct, slots, words, keys, len: 0, is_settled: false, packed, first_rows }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        4 * self.slots.len() + 8 * (self.words.capacity() + self.keys.iter().map(Vec::capacity).sum::<usize>())
    }

    /// Each column, as its one value or as the value of each group.
    pub fn into_keys(self) -> impl Iterator<Item = Result<Vec<i64>, i64>> {
        self.keys
            .into_iter()
            .zip(self.windows)
            .map(move |(keys, window)| if keys.len() == self.len { Ok(keys) } else { Err(window.base) })
    }

    /// Sets `groups` to the group of each row.
    pub fn intern(&mut self, columns: &[Values], rows: usize, groups: &mut Vec<usize>) {
        let mut packed = std::mem::take(&mut self.packed);
        if self.slots.is_empty()
            || !vectorised(
                #[inline(always)]
                || self.pack(columns, rows, &mut packed),
            )
        {
            self.widen(columns, rows);
            self.pack(columns, rows, &mut packed);
        } else if self.lookup != Lookup::Direct && 2 * (self.len + rows) > self.slots.len() {
            self.fill_slots(rows);
        }
        groups.clear();
        self.first_rows.resize(rows + 1, 0);
        let before = self.len;
        match self.lookup {
            Lookup::Direct => self.look_up_directly(&packed, groups),
            Lookup::Hashed => self.look_up::<false>(&packed, columns, groups),
            Lookup::Compared => self.look_up::<true>(&packed, columns, groups),
        }
        let is_stored = |(_, window): &(_, &Window)| window.bits > 0 || self.lookup == Lookup::Compared;
        for ((keys, values), _) in self.keys.iter_mut().zip(columns).zip(&self.windows).filter(is_stored) {
            keys.extend(
                self.first_rows[..self.len - before].iter().map(|row| values.map_or(0, |values| values[*row as usize])),
            );
        }
        (self.packed, self.is_settled) = (packed, self.len == before);
    }

    /// Returns whether every value is within its window.
    #[inline(always)]
    fn pack(&self, columns: &[Values], rows: usize, packed: &mut Vec<u64>) -> bool {
        packed.clear();
        packed.resize(rows, 0);
        let (mut shift, mut fits) = (0, true);
        for (values, Window { base, bits }) in columns.iter().zip(self.windows.iter().copied()) {
            let mut used = 0;
            let mut add = |word: &mut u64, value: i64| {
                used |= value.wrapping_sub(base) as u64;
                *word |= (value.wrapping_sub(base) as u64).wrapping_shl(shift);
            };
            match (self.lookup, values) {
                (Lookup::Compared, Some(values)) => packed
                    .iter_mut()
                    .zip(*values)
                    .for_each(|(word, value)| *word = (*word ^ *value as u64).wrapping_mul(MIX).rotate_left(26)),
                (Lookup::Compared, None) => {
                    packed.iter_mut().for_each(|word| *word = word.wrapping_mul(MIX).rotate_left(26))
                }
                (_, Some(values)) if bits == 0 => {
                    used = values.iter().fold(0, |used, value| used | (value ^ base) as u64)
                }
                (_, Some(values)) => packed.iter_mut().zip(*values).for_each(|(word, value)| add(word, *value)),
                (_, None) if base == 0 => {}
                (_, None) => packed.iter_mut().for_each(|word| add(word, 0)),
            }
            fits &= used.checked_shr(bits).unwrap_or(0) == 0;
            shift += bits;
        }
        fits
    }

    /// A window that has to grow doubles, so that it seldom does.
    fn widen(&mut self, columns: &[Values], rows: usize) {
        for ((window, keys), values) in self.windows.iter_mut().zip(&mut self.keys).zip(columns) {
            keys.resize(self.len, window.base);
            let all = || keys.iter().chain(values.unwrap_or(&[0]));
            let fits =
                |value: &i64| (value.wrapping_sub(window.base) as u64).checked_shr(window.bits).unwrap_or(0) == 0;
            if self.len == 0 || !values.unwrap_or(&[0]).iter().all(fits) {
                let (low, high) =
                    all().fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(*value), high.max(*value)));
                let needed = 64 - high.abs_diff(low).leading_zeros();
                let bits = if self.len == 0 { needed } else { needed.max(window.bits + 1).min(64) };
                let slack = u64::MAX.checked_shr(64 - bits).unwrap_or(0) - high.abs_diff(low);
                *window = Window { base: low.wrapping_sub((slack / 2) as i64), bits };
            }
        }
        let bits: u32 = self.windows.iter().map(|window| window.bits).sum();
        self.lookup = match bits {
            65.. => Lookup::Compared,
            ..=DIRECT_BITS if 1 << bits <= 256 * (self.len + rows) => Lookup::Direct,
            _ => Lookup::Hashed,
        };
        let mut words = Vec::new();
        self.pack(&self.keys.iter().map(|keys| Some(&keys[..])).collect::<Vec<_>>(), self.len, &mut words);
        if self.lookup == Lookup::Direct {
            (self.slots, self.words) = (vec![0; 1 << bits], Vec::new());
            words.iter().zip(1..).for_each(|(word, number)| self.slots[*word as usize] = number);
        } else {
            self.words = words;
            self.fill_slots(rows);
        }
    }

    fn first_slot(word: u64, slots: usize) -> usize {
        ((word ^ word >> 32).wrapping_mul(MIX) >> (64 - slots.trailing_zeros())) as usize
    }

    /// Makes room for this many more groups.
    fn fill_slots(&mut self, more: usize) {
        let size = (3 * (self.len + more)).next_power_of_two();
        self.slots = Vec::new();
        self.slots = vec![0; size];
        for (word, number) in self.words.iter().zip(1..) {
            let mut slot = Self::first_slot(*word, size);
            while self.slots[slot] != 0 {
                slot = (slot + 1) & (size - 1);
            }
            self.slots[slot] = number;
        }
    }

    /// Without a branch, since whether a key is new cannot be predicted.
    fn look_up_directly(&mut self, packed: &[u64], groups: &mut Vec<usize>) {
        let (slots, first_rows, before, mut len) =
            (&mut self.slots[..], &mut self.first_rows[..], self.len as u32, self.len as u32);
        if self.is_settled {
            // With few groups, most batches bring no new one, and the last did not.
            groups.extend(packed.iter().map(|word| (slots[*word as usize] as usize).wrapping_sub(1)));
            if groups.iter().fold(0, |bits, group| bits | group) < 1 << 32 {
                return;
            }
            groups.clear();
        } else if slots.len() >= CACHED_SLOTS {
            preload(packed.iter().map(|word| slots[*word as usize]));
        }
        groups.extend(packed.iter().zip(0..).map(|(word, row)| {
            let slot = &mut slots[*word as usize];
            first_rows[(len - before) as usize] = row;
            let is_new = *slot == 0;
            len += u32::from(is_new);
            *slot = std::hint::select_unpredictable(is_new, len, *slot);
            *slot as usize - 1
        }));
        self.len = len as usize;
    }

    fn look_up<const COMPARED: bool>(&mut self, packed: &[u64], columns: &[Values], groups: &mut Vec<usize>) {
        let Self { slots, words, keys, len, first_rows, .. } = self;
        let (size, before) = (slots.len(), *len);
        if size >= CACHED_SLOTS {
            preload(packed.iter().map(|word| slots[Self::first_slot(*word, size)]));
        }
        groups.extend(packed.iter().enumerate().map(|(row, word)| {
            let mut slot = Self::first_slot(*word, size);
            loop {
                let Some(group) = (slots[slot] as usize).checked_sub(1) else {
                    first_rows[*len - before] = row as u32;
                    words.push(*word);
                    *len += 1;
                    slots[slot] = *len as u32;
                    return *len - 1;
                };
                let is_same = |(keys, values): (&Vec<i64>, &Values)| {
                    let value = |row: usize| values.map_or(0, |values| values[row]);
                    value(row)
                        == group.checked_sub(before).map_or_else(|| keys[group], |new| value(first_rows[new] as usize))
                };
                if words[group] == *word && (!COMPARED || keys.iter().zip(columns).all(is_same)) {
                    return group;
                }
                slot = (slot + 1) & (size - 1);
            }
        }));
    }
}
