//! What a fold remembers of a group, and the columns in which that passes from one core to another.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, UInt64Type};

pub(super) trait State: Clone + Send + Sync + 'static {
    /// The state of no rows.
    fn empty() -> Self;
    fn column_types() -> Vec<DataType>;
    fn to_columns(states: &[Self]) -> Vec<ArrayRef>;
    fn from_columns(columns: &[ArrayRef]) -> impl Iterator<Item = Self>;
    fn heap_bytes(&self) -> usize {
        0
    }
}

/// A few numbers, all zero at first.
macro_rules! numbers {
    ($($native:ty: $arrow:ty),*) => {$(
        impl<const LEN: usize> State for [$native; LEN] {
            fn empty() -> Self {
                [Default::default(); LEN]
            }

            fn column_types() -> Vec<DataType> {
                vec![<$arrow>::DATA_TYPE; LEN]
            }

            fn to_columns(states: &[Self]) -> Vec<ArrayRef> {
                let column = |at| PrimitiveArray::<$arrow>::from_iter_values(states.iter().map(|state| state[at]));
                (0..LEN).map(|at: usize| Arc::new(column(at)) as _).collect()
            }

            fn from_columns(columns: &[ArrayRef]) -> impl Iterator<Item = Self> {
                let columns: [&[$native]; LEN] = std::array::from_fn(|at| &columns[at].as_primitive::<$arrow>().values()[..]);
                (0..columns[0].len()).map(move |row| columns.map(|column| column[row]))
            }
        }
    )*};
}

numbers!(f64: Float64Type, i128: Decimal128Type, u64: UInt64Type);

impl State for Vec<u8> {
    fn empty() -> Self {
        Vec::new()
    }

    fn column_types() -> Vec<DataType> {
        vec![DataType::LargeBinary]
    }

    fn to_columns(states: &[Self]) -> Vec<ArrayRef> {
        vec![Arc::new(LargeBinaryArray::from_iter_values(states))]
    }

    fn from_columns(columns: &[ArrayRef]) -> impl Iterator<Item = Self> {
        columns[0].as_binary::<i64>().iter().map(|bytes| bytes.unwrap_or_default().to_vec())
    }

    fn heap_bytes(&self) -> usize {
        self.capacity()
    }
}
