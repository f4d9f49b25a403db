//! Turns the keys of a grouping into columns of integers, and back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use arrow::error::ArrowError;

use super::table::GroupTable;
use crate::values::TextCodes;

/// Which keys are NULL is one more column, with a bit for each.
pub(super) const MOST_KEYS: usize = 63;

pub(super) fn is_supported(ty: &DataType) -> bool {
    use DataType::*;
    matches!(ty, Boolean | Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(..) | Decimal128(..) | Utf8View)
}

pub(super) struct Groups {
    types: Vec<DataType>,
    /// For each key that is text.
    texts: Vec<Option<TextCodes>>,
    pub table: GroupTable,
}

/// The type of the integers that hold a type's values.
fn plain(ty: &DataType) -> DataType {
    match ty {
        DataType::Timestamp(..) => DataType::Int64,
        DataType::Date32 => DataType::Int32,
        other => other.clone(),
    }
}

fn retyped(array: &dyn Array, ty: DataType) -> Result<ArrayRef, ArrowError> {
    Ok(make_array(array.to_data().into_builder().data_type(ty).build()?))
}

impl Groups {
    pub fn new(types: Vec<DataType>) -> Self {
        let texts = types.iter().map(|ty| (*ty == DataType::Utf8View).then(TextCodes::default)).collect();
        let columns = types.iter().map(|ty| 1 + usize::from(matches!(ty, DataType::Decimal128(..)))).sum::<usize>();
        Self { types, texts, table: GroupTable::new(columns + 1) }
    }

    /// Its memory, and whether it can take no more groups whatever the memory.
    pub fn size(&self) -> (usize, bool) {
        let texts = || self.texts.iter().flatten().map(TextCodes::bytes);
        (
            self.table.bytes() + texts().sum::<usize>(),
            self.table.len() > 1 << 31 || texts().any(|bytes| bytes > TextCodes::MOST_BYTES),
        )
    }

    pub fn intern(&mut self, keys: &[ArrayRef], groups: &mut Vec<usize>) -> Result<(), ArrowError> {
        let (rows, mut columns, mut nulls) = (keys[0].len(), Vec::<ScalarBuffer<i64>>::new(), None);
        for (at, (array, texts)) in keys.iter().zip(&mut self.texts).enumerate() {
            let (valid, first) = (array.nulls().filter(|valid| valid.null_count() > 0), columns.len());
            if let Some(codes) = texts {
                let texts = array.as_string_view();
                let views = texts.views().iter().enumerate();
                columns.push(match valid {
                    None => views.map(|(row, view)| i64::from(codes.code(texts, row, *view))).collect(),
                    Some(valid) => views
                        .map(|(row, view)| if valid.is_null(row) { 0 } else { codes.code(texts, row, *view).into() })
                        .collect(),
                });
            } else if let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() {
                columns.push(decimals.values().iter().map(|digits| *digits as i64).collect());
                columns.push(
                    decimals
                        .values()
                        .iter()
                        .map(|digits| (digits.wrapping_sub((*digits as i64).into()) >> 64) as i64)
                        .collect(),
                );
            } else {
                columns.push(
                    cast(&retyped(array, plain(array.data_type()))?, &DataType::Int64)?
                        .as_primitive::<Int64Type>()
                        .values()
                        .clone(),
                );
            }
            if let Some(valid) = valid {
                for values in &mut columns[first..] {
                    *values =
                        values.iter().zip(valid).map(|(value, is_valid)| if is_valid { *value } else { 0 }).collect();
                }
                let nulls: &mut Vec<i64> = nulls.get_or_insert_with(|| vec![0; rows]);
                nulls.iter_mut().zip(valid).for_each(|(bits, is_valid)| *bits |= i64::from(!is_valid) << at);
            }
        }
        let columns: Vec<_> = columns.iter().map(|values| Some(&values[..])).chain([nulls.as_deref()]).collect();
        self.table.intern(&columns, rows, groups);
        Ok(())
    }

    /// The keys, by group.
    pub fn into_arrays(self) -> Result<Vec<ArrayRef>, ArrowError> {
        let (groups, mut columns) = (self.table.len(), Vec::from_iter(self.table.into_keys()));
        let whole = |column: Result<Vec<i64>, i64>| column.unwrap_or_else(|only| vec![only; groups]);
        let nulls = columns.pop().filter(|nulls| *nulls != Err(0)).map(whole).unwrap_or_default();
        let (any_null, mut columns) = (nulls.iter().fold(0, |any, bits| any | bits), columns.into_iter().map(whole));
        let array = |(at, (ty, texts)): (usize, (DataType, Option<TextCodes>))| {
            let valid = (any_null >> at & 1 == 1).then(|| {
                NullBuffer::new(BooleanBuffer::collect_bool(nulls.len(), |group| nulls[group] >> at & 1 == 0))
            });
            let values = Int64Array::new(columns.next().unwrap_or_default().into(), valid.clone());
            match (texts, &ty) {
                (Some(codes), _) => take(&codes.into_array(), &values, None),
                (_, DataType::Decimal128(..)) => {
                    let highs = columns.next().unwrap_or_default();
                    let digits = values
                        .values()
                        .iter()
                        .zip(highs)
                        .map(|(low, high)| (i128::from(high) << 64).wrapping_add((*low).into()));
                    Ok(Arc::new(Decimal128Array::new(digits.collect(), valid).with_data_type(ty)) as ArrayRef)
                }
                _ => retyped(&cast(&values, &plain(&ty))?, ty),
            }
        };
        self.types.into_iter().zip(self.texts).enumerate().map(array).collect()
    }
}
