//! Finds the rows that lose to another with the same key.
//!
//! Most keys occur once. So a first look at the keys alone finds those that are contested, and only
//! their rows are ranked. If there are more keys than fit in memory, they are taken a share at a time.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use rayon::prelude::*;

use super::arrivals::Arrival;
use super::cursor::{Cursor, TextOrder, cursors};
use super::upsert::{Stored, Upsert, hidden};
use crate::error::{Error, Result};
use crate::stop::Stop;
use crate::table::{hidden_columns, row_hashes};
use crate::values::{Column, Type};

/// What one contested key takes at most: two contenders, in vectors that double.
const BYTES_PER_KEY: usize = 4 * size_of::<Contender>();

/// A number for each row's key: the key itself if it is one integer, or else a 128-bit hash.
pub(crate) enum Ids {
    Integers(arrow::buffer::ScalarBuffer<i64>),
    Hashes(Vec<u128>),
}

impl Ids {
    pub fn of(key: &[Column], arrays: &[ArrayRef]) -> Result<Self> {
        Ok(match integer_key(key) {
            Some(_) => Self::Integers(cast(&arrays[0], &DataType::Int64)?.as_primitive::<Int64Type>().values().clone()),
            None => Self::Hashes(row_hashes(key, arrays)),
        })
    }

    pub fn exact(&self, row: usize) -> u128 {
        match self {
            Self::Integers(keys) => keys[row] as u128,
            Self::Hashes(hashes) => hashes[row],
        }
    }

    /// The low halves, which seldom agree unless the ids do.
    pub fn short(&self) -> std::borrow::Cow<'_, [i64]> {
        match self {
            Self::Integers(keys) => keys[..].into(),
            Self::Hashes(hashes) => hashes.iter().map(|hash| *hash as i64).collect(),
        }
    }
}

pub(crate) fn integer_key(key: &[Column]) -> Option<&str> {
    match key {
        [Column { name, ty: Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt }] => Some(name),
        _ => None,
    }
}

fn mix(id: i64) -> u64 {
    (id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Sorted short ids, behind a bitmap that rules out most others without a search.
pub(crate) struct IdSet {
    ids: Vec<i64>,
    bits: Vec<u64>,
    shift: u32,
}

impl IdSet {
    pub fn new(mut ids: Vec<i64>) -> Self {
        ids.par_sort_unstable();
        ids.dedup();
        let size = (ids.len() * 16).next_power_of_two().max(64);
        let (mut bits, shift) = (vec![0; size / 64], 64 - size.trailing_zeros());
        ids.iter().map(|id| mix(*id) >> shift).for_each(|bit| bits[bit as usize / 64] |= 1 << (bit % 64));
        Self { ids, bits, shift }
    }

    #[inline]
    pub fn contains(&self, id: i64) -> bool {
        let bit = mix(id) >> self.shift;
        self.bits[bit as usize / 64] >> (bit % 64) & 1 == 1 && self.ids.binary_search(&id).is_ok()
    }

    /// Whether a file with these bounds may hold any of them.
    pub fn meets(&self, bounds: Option<(i64, i64)>) -> bool {
        let (low, high) = bounds.unwrap_or((i64::MIN, i64::MAX));
        self.ids.get(self.ids.partition_point(|id| *id < low)).is_some_and(|id| *id <= high)
    }
}

/// Among those with one id, the greatest wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Contender {
    id: u128,
    cursor: Cursor,
    piece: i64,
    stamp: i64,
    /// A place among the stored files and then the arrivals, and a row of it.
    place: (u32, u32),
}

/// The rows that lose, in order: for each stored file, and then for each arrival.
pub(super) fn losers(upsert: &Upsert, stored: &[Stored], arrivals: &[Arrival]) -> Result<Vec<Vec<u32>>> {
    let key = &upsert.key;
    let ranked = [&key[..], upsert.cursor.as_slice(), &hidden_columns()].concat();
    let rows: u64 = arrivals.iter().map(|arrival| arrival.rows).sum();
    let shares = (rows * BYTES_PER_KEY as u64).div_ceil(upsert.options.share_among(1).bytes as u64 / 2);
    let contenders = |batch: &RecordBatch, (place, first): (usize, usize), among: &IdSet| {
        let ids = Ids::of(key, &batch.columns()[..key.len()])?;
        let cursor = cursors(upsert.cursor.as_ref().map(|_| batch.column(key.len())))?;
        let ([origins, stamps], short, mut is_retracted) = (hidden(batch), ids.short(), upsert.retracted.membership());
        let competes =
            |row: &usize| among.contains(short[*row]) && !(place < stored.len() && is_retracted(origins[*row]));
        let contender = |row: usize| Contender {
            id: ids.exact(row),
            cursor: cursor(row),
            piece: (upsert.order)(origins[row]),
            stamp: stamps[row],
            place: (place as u32, (first + row) as u32),
        };
        Ok::<_, Error>((0..batch.num_rows()).filter(competes).map(contender).collect::<Vec<_>>())
    };
    let mut lost = vec![Vec::new(); stored.len() + arrivals.len()];
    for share in 0..shares {
        let of_share = |arrival: &Arrival| {
            Stop::check()?;
            let mut ids = Ids::of(key, arrival.read(upsert, key)?.columns())?.short().into_owned();
            ids.retain(|id| shares == 1 || (mix(*id) >> 8 & 0xff_ffff) % shares == share);
            Ok(ids)
        };
        let mut arriving = arrivals.par_iter().map(of_share).collect::<Result<Vec<_>>>()?.concat();
        arriving.par_sort_unstable();
        let mut contested: Vec<i64> =
            arriving.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
        let arriving = IdSet::new(if stored.is_empty() { Vec::new() } else { arriving });
        let of_file = |(place, stored): (usize, &Stored)| {
            let (mut found, mut first) = (Vec::new(), 0);
            if arriving.meets(stored.holds.keys) && upsert.any_key(stored.file, |id| arriving.contains(id))? {
                for batch in upsert.read(stored.file, &ranked)? {
                    let batch = batch?;
                    found.extend(contenders(&batch, (place, first), &arriving)?);
                    first += batch.num_rows();
                }
            }
            Ok(found)
        };
        let mut all: Vec<_> =
            stored.par_iter().enumerate().map(of_file).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        contested.extend(all.iter().map(|contender| contender.id as i64));
        if contested.is_empty() {
            continue;
        }
        let contested = IdSet::new(contested);
        let of_arrival = |(at, arrival): (usize, &Arrival)| {
            contenders(&arrival.read(upsert, &ranked)?, (stored.len() + at, 0), &contested)
        };
        all.extend(arrivals.par_iter().enumerate().map(of_arrival).collect::<Result<Vec<_>>>()?.into_iter().flatten());
        all.par_sort_unstable();
        if let Some(cursor) = upsert.cursor.as_ref().filter(|cursor| cursor.ty == Type::Text) {
            let order = TextOrder::new(upsert.table, &cursor.name);
            all.par_chunk_by_mut(|a, b| a.id == b.id).try_for_each(|of_key| {
                order.resolve(of_key.iter_mut().map(|contender| &mut contender.cursor)).map(|()| of_key.sort_unstable())
            })?;
        }
        for pair in all.windows(2).filter(|pair| pair[0].id == pair[1].id) {
            lost[pair[0].place.0 as usize].push(pair[0].place.1);
        }
    }
    lost.par_iter_mut().for_each(|rows| rows.sort_unstable());
    Ok(lost)
}
