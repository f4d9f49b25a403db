//! Parquet's encodings of integers: bit packing, and `DELTA_BINARY_PACKED`.

use crate::simd::vectorised;

const MINIBLOCK: usize = 32;
const BLOCK: usize = 4 * MINIBLOCK;

pub(super) fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(out: &mut Vec<u8>, value: i64) {
    varint(out, (value << 1 ^ value >> 63) as u64);
}

/// With the width known, the loop unrolls to shifts by constants.
fn pack_at<const WIDTH: usize>(values: &[u64; MINIBLOCK], out: &mut Vec<u8>) {
    let mut words = [0_u64; MINIBLOCK + 1];
    macro_rules! place {
        ($($at:literal)*) => {$(
            let (word, shift) = ($at * WIDTH / 64, $at * WIDTH % 64);
            words[word] |= values[$at] << shift;
            if shift + WIDTH > 64 {
                words[word + 1] |= values[$at] >> (64 - shift);
            }
        )*};
    }
    place!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    out.reserve(4 * WIDTH + 4);
    words[..WIDTH.div_ceil(2)].iter().for_each(|word| out.extend_from_slice(&word.to_le_bytes()));
    out.truncate(out.len() - 4 * (WIDTH % 2));
}

fn pack(width: u32, values: &[u64; MINIBLOCK], out: &mut Vec<u8>) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => pack_at::<$width>(values, out),)*
                _ => {}
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39
        40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64);
}

/// Places in a dictionary of this size, as a page has them: their width, and then one run.
pub(super) fn indices(values: &[u32], entries: usize, out: &mut Vec<u8>) {
    let width = (usize::BITS - entries.saturating_sub(1).leading_zeros()).max(1);
    out.push(width as u8);
    if let Some(first) = values.first().filter(|first| values.iter().all(|value| value == *first)) {
        varint(out, (values.len() as u64) << 1);
        return out.extend_from_slice(&first.to_le_bytes()[..width.div_ceil(8) as usize]);
    }
    varint(out, (values.len().div_ceil(8) as u64) << 1 | 1);
    let end = out.len() + values.len().div_ceil(8) * width as usize;
    for values in values.chunks(MINIBLOCK) {
        let mut wide = [0; MINIBLOCK];
        wide.iter_mut().zip(values).for_each(|(wide, value)| *wide = (*value).into());
        pack(width, &wide, out);
    }
    out.truncate(end);
}

/// If `NARROW`, the values have 32 bits, and their differences wrap as such. Returns the least and the greatest value.
pub(super) fn deltas<const NARROW: bool>(values: &[i64], out: &mut Vec<u8>) -> Option<(i64, i64)> {
    [BLOCK, BLOCK / MINIBLOCK, values.len()].into_iter().for_each(|count| varint(out, count as u64));
    zigzag(out, values.first().copied().unwrap_or(0));
    let (mut bounds, mut block) = values.first().map(|first| ((*first, *first), [0; BLOCK]))?;
    for start in (1..values.len()).step_by(BLOCK) {
        let run = &values[start - 1..values.len().min(start + BLOCK)];
        let (least, widths) = vectorised(
            #[inline(always)]
            || differences::<NARROW>(run, &mut block, &mut bounds),
        );
        zigzag(out, least);
        out.extend(widths.map(|width| width as u8));
        block.as_chunks().0.iter().zip(widths).for_each(|(miniblock, width)| pack(width, miniblock, out));
    }
    Some(bounds)
}

/// Fills a block with the differences within a run, above the least. Returns that, and each miniblock's width.
#[inline(always)]
fn differences<const NARROW: bool>(
    run: &[i64],
    block: &mut [u64; BLOCK],
    (low, high): &mut (i64, i64),
) -> (i64, [u32; 4]) {
    if run.iter().fold(0, |bits, value| bits | (value ^ run[0])) == 0 {
        return (0, [0; 4]);
    }
    let mut least = i64::MAX;
    for ((slot, value), previous) in block.iter_mut().zip(&run[1..]).zip(run) {
        let delta = if NARROW { (value.wrapping_sub(*previous) as i32).into() } else { value.wrapping_sub(*previous) };
        (*slot, least, *low, *high) = (delta as u64, least.min(delta), (*low).min(*value), (*high).max(*value));
    }
    block[run.len() - 1..].fill(least as u64);
    let mut widths = [0; 4];
    for (miniblock, width) in block.as_chunks_mut::<MINIBLOCK>().0.iter_mut().zip(&mut widths) {
        miniblock.iter_mut().for_each(|delta| *delta = delta.wrapping_sub(least as u64));
        *width = 64 - miniblock.iter().fold(0, |bits, delta| bits | delta).leading_zeros();
    }
    (least, widths)
}
