//! Dates, times, timestamps and intervals.
//!
//! A `timestamp` is a wall time, and a `timestamptz` an instant that the session's [clock](clock::Clock) shows.
//! Calls that the proof can follow become [`Map`](crate::sql::maps::Map)s; the others are kernels.

pub(in crate::sql) mod civil;
pub(in crate::sql) mod clock;
pub(in crate::sql) mod cursor;
mod datafusion_names;
mod differences;
pub(in crate::sql) mod interval;
mod make;
mod operators;
mod parts;
mod postgres;
mod series;
mod strftime;
mod strptime;
mod truncate;
pub(in crate::sql) mod units;

use std::borrow::Borrow;

use clock::Clock;

use super::{Call, Library};
use crate::error::Result;

pub(super) fn register(library: &mut Library) {
    operators::register(library);
    parts::register(library);
    truncate::register(library);
    differences::register(library);
    make::register(library);
    series::register(library);
    strftime::register(library);
    strptime::register(library);
    postgres::register(library);
    datafusion_names::register(library);
}

/// The clock that shows an argument: the session's for an instant, and otherwise one that never changes.
fn clock_of(call: &Call, at: usize) -> Clock {
    Clock::for_type(call.data_type(at), call.zone)
}

/// Remembers what the last key, such as a format or a zone's name, was made into. It is nearly always a constant.
pub(in crate::sql) struct Memo<K: ToOwned + ?Sized, V, F> {
    last: Option<(K::Owned, V)>,
    make: F,
}

impl<K: ToOwned + PartialEq + ?Sized, V, F: Fn(&K) -> Result<V>> Memo<K, V, F> {
    pub fn new(make: F) -> Self {
        Self { last: None, make }
    }

    #[inline]
    pub fn get(&mut self, key: &K) -> Result<&V> {
        self.last.take_if(|(last, _)| (*last).borrow() != key);
        Ok(match &mut self.last {
            Some((_, value)) => value,
            none => &none.insert((key.to_owned(), (self.make)(key)?)).1,
        })
    }
}
