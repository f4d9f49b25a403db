//! A summary of a set of rows that ignores their order.
//!
//! Each value is hashed to 128 bits under a key made from its column's name and type. A row's
//! hashes are added and mixed, and the rows' results are added again: unlike XOR, a sum does not let
//! duplicates cancel. NULL adds nothing, so a new column of NULLs changes no digest, and the digest
//! of several partitions is the sum of theirs. Digests are stored: the hash must never change.

use std::fmt;
use std::ops::AddAssign;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::simd::vectorised;
use crate::values::{Column, Type};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Digest {
    pub rows: u64,
    pub sum: u128,
}

/// Two independent 64-bit halves of a hash.
type Lanes = [u64; 2];

const ODD: [u64; 4] = [0x9e37_79b9_7f4a_7c15, 0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb, 0xd6e8_feb8_6659_fd93];

#[inline]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

#[inline]
fn split(value: u128) -> Lanes {
    [value as u64, (value >> 64) as u64]
}

#[inline]
fn hash_word(word: u64, key: Lanes) -> Lanes {
    [fold(word ^ key[0], ODD[0]), fold(word ^ key[1], ODD[1])]
}

#[inline]
fn hash_pair([a, b]: Lanes, key: Lanes) -> Lanes {
    let [x, y] = hash_word(a, key);
    [fold(x ^ b, ODD[2]), fold(y.wrapping_add(b), ODD[3])]
}

impl Digest {
    /// Adds a batch whose arrays are in the stored form of `columns`.
    pub fn add_batch(&mut self, columns: &[Column], batch: &RecordBatch) {
        *self += Hashed::new(batch.num_rows()).with(columns, batch.columns()).digest();
    }
}

/// The hashes of some rows, over the columns that have been added so far.
pub(super) struct Hashed(Vec<Lanes>);

impl Hashed {
    pub fn new(rows: usize) -> Self {
        Self(vec![[0; 2]; rows])
    }

    pub fn with(mut self, columns: &[Column], arrays: &[ArrayRef]) -> Self {
        columns.iter().zip(arrays).for_each(|(column, array)| add_column(column, array, &mut self.0));
        self
    }

    fn mixed(&self) -> impl Iterator<Item = u128> {
        self.0
            .iter()
            .map(|row| hash_pair(*row, [ODD[3], ODD[2]]))
            .map(|[low, high]| u128::from(high) << 64 | u128::from(low))
    }

    pub fn digest(&self) -> Digest {
        Digest { rows: self.0.len() as u64, sum: self.mixed().fold(0, u128::wrapping_add) }
    }
}

/// The hash of each row of one or more columns.
pub(crate) fn row_hashes(columns: &[Column], arrays: &[ArrayRef]) -> Vec<u128> {
    Hashed::new(arrays[0].len()).with(columns, arrays).mixed().collect()
}

fn add_column(column: &Column, array: &ArrayRef, rows: &mut [Lanes]) {
    add_values(&column.ty, array, split(xxh3_128(format!("{}\0{}", column.name, column.ty).as_bytes())), rows);
}

#[inline(always)]
fn add_each(array: &dyn Array, rows: &mut [Lanes], hashes: impl Iterator<Item = Lanes>) {
    let add = |row: &mut Lanes, hash: Lanes| *row = [row[0].wrapping_add(hash[0]), row[1].wrapping_add(hash[1])];
    match array.nulls() {
        None => rows.iter_mut().zip(hashes).for_each(|(row, hash)| add(row, hash)),
        Some(valid) => (rows.iter_mut().zip(hashes).zip(valid))
            .for_each(|((row, hash), valid)| add(row, if valid { hash } else { [0; 2] })),
    }
}

fn add_primitives<T: ArrowPrimitiveType>(array: &ArrayRef, rows: &mut [Lanes], hash: impl Fn(T::Native) -> Lanes) {
    let values = array.as_primitive::<T>().values();
    vectorised(
        #[inline(always)]
        || add_each(array, rows, values.iter().map(|value| hash(*value))),
    );
}

fn add_values(ty: &Type, array: &ArrayRef, key: Lanes, rows: &mut [Lanes]) {
    let integer = |value: i64| hash_word(value as u64, key);
    let float = |value: f64| hash_word(if value.is_nan() { u64::MAX } else { value.to_bits() }, key);
    let bytes = |value: &[u8]| split(xxh3_128_with_seed(value, key[0]));
    match ty {
        Type::Unknown => {}
        Type::Boolean => add_each(array, rows, array.as_boolean().values().iter().map(|value| integer(value.into()))),
        Type::TinyInt => add_primitives::<Int8Type>(array, rows, |value| integer(value.into())),
        Type::SmallInt => add_primitives::<Int16Type>(array, rows, |value| integer(value.into())),
        Type::Int => add_primitives::<Int32Type>(array, rows, |value| integer(value.into())),
        Type::BigInt => add_primitives::<Int64Type>(array, rows, integer),
        Type::Date => add_primitives::<Date32Type>(array, rows, |value| integer(value.into())),
        Type::Timestamp => add_primitives::<TimestampMicrosecondType>(array, rows, integer),
        Type::Float => add_primitives::<Float32Type>(array, rows, |value| float(value.into())),
        Type::Double => add_primitives::<Float64Type>(array, rows, float),
        Type::Decimal(..) => {
            add_primitives::<Decimal128Type>(array, rows, |value| hash_pair(split(value as u128), key))
        }
        Type::Text => {
            // Arrow keeps up to 12 bytes in the view itself, after their length and padded with zeros.
            let texts = array.as_string_view();
            if texts.data_buffers().iter().all(|buffer| buffer.is_empty()) {
                return add_each(array, rows, texts.views().iter().map(|view| hash_pair(split(*view), key)));
            }
            let hashes = texts.views().iter().enumerate().map(|(row, view)| match *view as u32 {
                0..=12 => hash_pair(split(*view), key),
                _ if texts.is_null(row) => [0; 2],
                _ => bytes(texts.value(row).as_bytes()),
            });
            add_each(array, rows, hashes);
        }
        Type::Binary => add_each(array, rows, array.as_binary::<i32>().iter().map(|value| bytes(value.unwrap_or(&[])))),
        Type::Struct(columns) => {
            let mut inner = vec![[0; 2]; rows.len()];
            columns
                .iter()
                .zip(array.as_struct().columns())
                .for_each(|(column, field)| add_column(column, field, &mut inner));
            add_each(array, rows, inner.iter().map(|fields| hash_pair(*fields, key)));
        }
        Type::List(item) => {
            let list = array.as_list::<i32>();
            add_sequences(array, &[(item, list.values())], list.value_offsets(), key, rows);
        }
        Type::Map(keys, values) => {
            let map = array.as_map();
            add_sequences(array, &[(keys, map.keys()), (values, map.values())], map.value_offsets(), key, rows);
        }
    }
}

fn add_sequences(array: &ArrayRef, children: &[(&Type, &ArrayRef)], offsets: &[i32], key: Lanes, rows: &mut [Lanes]) {
    let first = offsets[0] as usize;
    let mut items = vec![[0; 2]; offsets[offsets.len() - 1] as usize - first];
    for (position, (ty, child)) in (0..).zip(children) {
        add_values(ty, &child.slice(first, items.len()), hash_word(position, key), &mut items);
    }
    let sequences = offsets.windows(2).map(|ends| &items[ends[0] as usize - first..ends[1] as usize - first]);
    add_each(array, rows, sequences.map(|items| items.iter().fold(key, |so_far, item| hash_pair(*item, so_far))));
}

impl AddAssign for Digest {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:x}", self.rows, self.sum)
    }
}

impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| {
            let (rows, sum) = text.split_once(':')?;
            Some(Self { rows: rows.parse().ok()?, sum: u128::from_str_radix(sum, 16).ok()? })
        };
        parse(<&str>::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("expected a digest"))
    }
}
