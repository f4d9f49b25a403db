//! Rows of any types as bytes, in Arrow's row format: a key that sorts as SQL does, and the values as they came.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::{SortOptions, is_null};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use datafusion::logical_expr::function::AccumulatorArgs;

use crate::sql::keys::canonical_array;

/// Bytes that are equal, and sort, as the rows of these columns do in SQL.
pub(in crate::sql) fn sort_keys<'a>(columns: impl IntoIterator<Item = (&'a ArrayRef, SortOptions)>) -> Result<Rows> {
    let mut fields = Vec::new();
    let mut arrays: Vec<ArrayRef> = Vec::new();
    for (column, mut options) in columns {
        // A NULL within a value is the largest, wherever the order puts a value that is NULL.
        if column.data_type().is_nested() && options.nulls_first != options.descending {
            fields.push(SortField::new_with_options(DataType::Boolean, SortOptions::new(options.nulls_first, false)));
            arrays.push(Arc::new(is_null(column)?));
            options.nulls_first = options.descending;
        }
        fields.push(SortField::new_with_options(column.data_type().clone(), options));
        arrays.push(canonical_array(column)?);
    }
    Ok(RowConverter::new(fields)?.convert_columns(&arrays)?)
}

/// An argument that orders the rows before the call's ORDER BY does.
#[derive(Clone, Copy)]
pub(super) struct By {
    pub argument: usize,
    pub is_descending: bool,
}

impl By {
    pub const fn least(argument: usize) -> Option<Self> {
        Some(Self { argument, is_descending: false })
    }

    pub const fn greatest(argument: usize) -> Option<Self> {
        Some(Self { argument, is_descending: true })
    }
}

pub(super) struct Encoder {
    /// Of the first arguments, which are the values.
    types: Vec<DataType>,
    converter: RowConverter,
    keys: Vec<(usize, SortOptions)>,
}

impl Encoder {
    /// For the first `width` arguments, with no key.
    pub fn new(call: &AccumulatorArgs, width: usize) -> Result<Self> {
        let types: Vec<_> = call.expr_fields[..width].iter().map(|field| field.data_type().clone()).collect();
        let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect())?;
        Ok(Self { types, converter, keys: Vec::new() })
    }

    pub fn ordered(mut self, by: Option<By>, call: &AccumulatorArgs) -> Self {
        self.keys.extend(by.map(|by| (by.argument, SortOptions::new(by.is_descending, false))));
        self.keys.extend((call.exprs.len()..).zip(call.order_bys.iter().map(|key| key.options)));
        self
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        let keys = self.keys.iter().map(|(at, options)| (&columns[*at], *options));
        Ok(Encoded {
            keys: self.has_keys().then(|| sort_keys(keys)).transpose()?,
            values: self.converter.convert_columns(&columns[..self.types.len()])?,
        })
    }

    /// One row of NULLs.
    pub fn nulls(&self) -> Result<Rows> {
        let columns: Vec<_> = self.types.iter().map(|ty| new_null_array(ty, 1)).collect();
        Ok(self.converter.convert_columns(&columns)?)
    }

    pub fn decode(&self, values: &[&[u8]]) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        Ok(self.converter.convert_rows(values.iter().map(|value| parser.parse(value)))?)
    }
}

pub(super) struct Encoded {
    keys: Option<Rows>,
    values: Rows,
}

impl Encoded {
    pub fn entry(&self, row: usize) -> Entry<'_> {
        Entry { key: self.keys.as_ref().map_or(&[], |keys| keys.row(row).data()), value: self.values.row(row).data() }
    }
}

/// One row. In a state, entries follow each other, and each of their parts follows its length.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// Stands before a length that needs more than a byte.
const LONG: u8 = u8::MAX;

impl<'a> Entry<'a> {
    pub fn all(mut state: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Some(Self { key: Self::part(&mut state)?, value: Self::part(&mut state)? }))
    }

    fn part(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = match *rest.split_off_first()? {
            LONG => u64::from_le_bytes(rest.split_off(..size_of::<u64>())?.try_into().ok()?) as usize,
            short => short.into(),
        };
        rest.split_off(..length)
    }

    pub fn most_bytes(self) -> usize {
        self.key.len() + self.value.len() + 2 * (1 + size_of::<u64>())
    }

    pub fn append_to(self, state: &mut Vec<u8>) {
        state.reserve(self.key.len() + self.value.len() + 2);
        for part in [self.key, self.value] {
            state.push(part.len().min(LONG.into()) as u8);
            if part.len() >= LONG.into() {
                state.extend((part.len() as u64).to_le_bytes());
            }
            state.extend_from_slice(part);
        }
    }
}
