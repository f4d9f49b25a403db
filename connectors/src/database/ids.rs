//! Each row's *id*: its key if that is one integer, or else a hash of its key. A table without a key
//! has all its columns as one.

use std::ops::RangeInclusive;

use spanwise_engine::values::Type;

use super::{Column, Printed, Server, Table};

/// Where an index finds the rows, a query has this many keys.
pub(super) const KEYS_PER_QUERY: usize = 2000;
/// Or this many ranges, since a server tests each row that it finds against all of them in turn.
pub(super) const RANGES_PER_QUERY: usize = 32;

/// The ids that agree with `start` in all but their lowest `shift` bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bucket {
    pub start: i64,
    pub shift: u32,
}

impl Bucket {
    pub fn range(self) -> RangeInclusive<i64> {
        self.start..=self.start | !mask(self.shift)
    }
}

pub(super) fn mask(shift: u32) -> i64 {
    -1 << shift
}

pub(super) struct Ids {
    pub sql: String,
    /// The key's column, if it is the id.
    pub column: Option<String>,
    /// An unsigned 64-bit key is moved down by 2^63, which keeps its order.
    offset: i128,
    pub is_indexed: bool,
}

impl Ids {
    pub fn new(server: &dyn Server, table: &Table, key: &[Column]) -> Self {
        let offset = |column: &Column| match &column.printed {
            _ if column.is_nullable || !column.declared.contains("int") => None,
            Some((_, Printed::Plain(Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt))) => Some(0),
            Some((_, Printed::Plain(Type::Decimal(..)))) => Some(1 << 63),
            _ => None,
        };
        match key {
            [only] if let Some(offset) = offset(only) => Self {
                sql: only.sql.clone(),
                column: Some(only.name.clone()),
                offset,
                is_indexed: table.indexes.iter().any(|(columns, _)| columns[0] == only.name),
            },
            _ => Self { sql: server.hash(&server.line(key)), column: None, offset: 0, is_indexed: false },
        }
    }

    /// Reads an id that the server printed. MySQL's bit operations print a negative one as unsigned.
    pub fn parse(&self, printed: &[u8]) -> Option<i64> {
        Some((std::str::from_utf8(printed).ok()?.parse::<i128>().ok()? - self.offset) as i64)
    }

    pub fn between(&self, range: &RangeInclusive<i64>) -> String {
        let [low, high] = [range.start(), range.end()].map(|id| i128::from(*id) + self.offset);
        if low == high { format!("{} = {low}", self.sql) } else { format!("{} BETWEEN {low} AND {high}", self.sql) }
    }

    /// The expression for the start of a row's bucket.
    pub fn bucket(&self, shift: u32) -> String {
        if shift == 0 { self.sql.clone() } else { format!("({} & ({}))", self.sql, mask(shift)) }
    }

    /// Conditions that select the rows of these buckets between them. Without an index each is a scan,
    /// so there is one.
    pub fn conditions(&self, buckets: &[Bucket], is_unsigned: bool) -> Vec<String> {
        let list = |buckets: &[Bucket], is_masked: bool| {
            let printed = |bucket: &Bucket| match i128::from(bucket.start) + self.offset {
                start if is_masked && is_unsigned => (start as u64).to_string(),
                start => start.to_string(),
            };
            buckets.iter().map(printed).collect::<Vec<_>>().join(",")
        };
        let mut buckets = buckets.to_vec();
        buckets.sort_unstable_by_key(|bucket| (bucket.shift, bucket.start));
        let by_size = buckets.chunk_by(|a, b| a.shift == b.shift);
        let among = |own: &[Bucket]| format!("{} IN ({})", self.bucket(own[0].shift), list(own, own[0].shift > 0));
        if !self.is_indexed {
            return Vec::from_iter(by_size.map(among).reduce(|a, b| format!("{a} OR {b}")));
        }
        let ranges = |own: &[Bucket]| {
            let runs = own.chunk_by(|a, b| a.range().end().checked_add(1) == Some(b.start));
            runs.map(|run| self.between(&(run[0].start..=*run[run.len() - 1].range().end())))
                .collect::<Vec<_>>()
                .join(" OR ")
        };
        by_size
            .flat_map(|own| own.chunks(if own[0].shift == 0 { KEYS_PER_QUERY } else { RANGES_PER_QUERY }))
            .map(|own| if own[0].shift == 0 { among(own) } else { ranges(own) })
            .collect()
    }

    /// Cuts a range into about as many as `sessions` read best.
    pub fn divide(&self, range: &RangeInclusive<i64>, sessions: usize) -> Vec<String> {
        // Keys may be spread unevenly, so sessions take small parts in turn.
        let parts = if self.is_indexed && sessions > 1 { 8 * sessions } else { sessions } as i128;
        let (low, length) = (i128::from(*range.start()), i128::from(*range.end()) - i128::from(*range.start()) + 1);
        let bounds = (0..parts).map(|part| (low + length * part / parts, low + length * (part + 1) / parts));
        bounds
            .filter(|(start, end)| start < end)
            .map(|(start, end)| self.between(&(start as i64..=(end - 1) as i64)))
            .collect()
    }
}
