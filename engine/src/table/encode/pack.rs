//! Parquet's encodings of integers: bit packing, and `DELTA_BINARY_PACKED`.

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
    out.extend_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..4 * WIDTH]);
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

/// If `NARROW`, the values have 32 bits, and their differences wrap as such.
pub(super) fn deltas<const NARROW: bool>(values: &[i64], out: &mut Vec<u8>) {
    [BLOCK, BLOCK / MINIBLOCK, values.len()].into_iter().for_each(|count| varint(out, count as u64));
    zigzag(out, values.first().copied().unwrap_or(0));
    for start in (1..values.len()).step_by(BLOCK) {
        let (mut block, count) = ([0_i64; BLOCK], BLOCK.min(values.len() - start));
        for ((delta, value), previous) in block.iter_mut().zip(&values[start..]).zip(&values[start - 1..]) {
            *delta = if NARROW { (value.wrapping_sub(*previous) as i32).into() } else { value.wrapping_sub(*previous) };
        }
        let least = block[..count].iter().fold(i64::MAX, |least, delta| least.min(*delta));
        block[count..].fill(least);
        zigzag(out, least);
        let block = block.map(|delta| delta.wrapping_sub(least) as u64);
        let miniblocks = block.as_chunks::<MINIBLOCK>().0;
        let widths =
            [0, 1, 2, 3].map(|at| 64 - miniblocks[at].iter().fold(0, |bits, value| bits | value).leading_zeros());
        out.extend(widths.map(|width| width as u8));
        miniblocks.iter().zip(widths).for_each(|(miniblock, width)| pack(width, miniblock, out));
    }
}
