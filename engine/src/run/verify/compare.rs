//! Tells whether two sets of rows are equal but for the rounding of floats.
//!
//! Rounding each side and hashing it fails wherever two close values straddle a boundary. So rows are
//! paired instead: by a hash of all but their floats, and then in the order of those.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use crate::error::Result;
use crate::table::row_hashes;
use crate::values::Column;

/// A sum of n doubles is off by at most n units in the last place. These bound the share that is allowed for that.
const LEAST_ERROR: f64 = 1e-12;
const GREATEST_ERROR: f64 = 1e-8;
/// Single floats are summed as doubles, and rounded once.
const SINGLE_ERROR: f64 = 4.0 * f32::EPSILON as f64;
/// Where terms cancel, the error is a share of the terms and not of the sum. It is never allowed more than this.
const GREATEST_RESIDUE: f64 = 1e-9;

/// How far apart two floats may be.
pub(super) struct Tolerance<'a> {
    /// How many values may have gone into one.
    pub terms: u64,
    /// The expected columns, and the greatest magnitude in each.
    pub columns: &'a [Column],
    pub magnitudes: &'a [f64],
}

#[derive(Clone, Copy)]
struct Float {
    value: f64,
    allowance: f64,
}

impl Float {
    fn is_close(self, other: Self) -> bool {
        let is_near = (self.value - other.value).abs() <= self.allowance.min(other.allowance);
        self.value == other.value || is_near || (self.value.is_nan() && other.value.is_nan())
    }
}

/// Some rows, in the form in which they are paired.
#[derive(Default)]
pub(super) struct Rows {
    /// The hash of all but the row's floats, and where those are in `floats`.
    rows: Vec<(u128, Range<usize>)>,
    floats: Vec<Float>,
}

impl Rows {
    /// About what a row takes, for each side.
    pub fn bytes_each(columns: &[Column]) -> u64 {
        32 + 16 * columns.len() as u64
    }

    /// Takes the rows whose hash is `wanted`.
    pub fn read(
        columns: &[Column],
        batches: impl Iterator<Item = Result<RecordBatch>>,
        tolerance: &Tolerance,
        wanted: impl Fn(u128) -> bool,
    ) -> Result<Self> {
        let mut read = Self::default();
        let share = (tolerance.terms as f64 * f64::EPSILON).clamp(LEAST_ERROR, GREATEST_ERROR);
        for batch in batches {
            let batch = batch?;
            let expected = tolerance.columns.iter().zip(tolerance.magnitudes);
            let with_floats: Vec<(&ArrayRef, f64)> = expected
                .filter_map(|(column, magnitude)| Some((batch.column_by_name(&column.name)?, *magnitude)))
                .filter(|(array, _)| has_floats(array.data_type()))
                .collect();
            let blanked: Vec<ArrayRef> = batch.columns().iter().map(without_floats).collect::<Result<_>>()?;
            for (row, hash) in row_hashes(columns, &blanked).into_iter().enumerate().filter(|(_, hash)| wanted(*hash)) {
                let first = read.floats.len();
                for (array, magnitude) in &with_floats {
                    each_float(array, row, &mut |value, is_single| {
                        let own = value.abs() * if is_single { SINGLE_ERROR } else { share };
                        let residue = (magnitude * share).min(GREATEST_RESIDUE);
                        read.floats
                            .push(Float { value, allowance: if value.is_finite() { own + residue } else { 0.0 } });
                    });
                }
                read.rows.push((hash, first..read.floats.len()));
            }
        }
        let Self { rows, floats } = &mut read;
        rows.sort_unstable_by(|(a_hash, a), (b_hash, b)| {
            let pairs = floats[a.clone()].iter().zip(&floats[b.clone()]);
            pairs.fold(a_hash.cmp(b_hash), |order, (a, b)| order.then_with(|| a.value.total_cmp(&b.value)))
        });
        Ok(read)
    }

    /// Whether each row has a close one of its own in `other`.
    pub fn is_close(&self, other: &Self) -> bool {
        let mut is_taken = vec![false; other.rows.len()];
        let mut first_free = 0;
        self.rows.len() == other.rows.len()
            && self.rows.iter().all(|(hash, own)| {
                let pairs = |at: usize| self.floats[own.clone()].iter().zip(&other.floats[other.rows[at].1.clone()]);
                // Rows whose first floats differ by rounding alone may be sorted otherwise on each side.
                let may_match =
                    |at: &usize| other.rows[*at].0 == *hash && pairs(*at).take(1).all(|(a, b)| a.is_close(*b));
                let mut candidates = (first_free..other.rows.len()).filter(|at| !is_taken[*at]).take_while(may_match);
                let Some(found) = candidates.find(|at| pairs(*at).all(|(a, b)| a.is_close(*b))) else { return false };
                is_taken[found] = true;
                first_free += is_taken[first_free..].iter().take_while(|taken| **taken).count();
                true
            })
    }
}

pub(super) fn has_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        DataType::List(item) | DataType::Map(item, _) => has_floats(item.data_type()),
        other => other.is_floating(),
    }
}

/// Passes on each float in one value of a stored array, and whether it is a single one. All NaNs become the same.
pub(super) fn each_float(array: &dyn Array, row: usize, take: &mut dyn FnMut(f64, bool)) {
    let plain = |value: f64| if value.is_nan() { f64::NAN } else { value };
    let mut items = |items: &dyn Array, offsets: &[i32]| {
        (offsets[row]..offsets[row + 1]).for_each(|item| each_float(items, item as usize, take));
    };
    match array.data_type() {
        _ if array.is_null(row) => {}
        DataType::List(_) => items(array.as_list::<i32>().values(), array.as_list::<i32>().value_offsets()),
        DataType::Map(..) => items(array.as_map().entries(), array.as_map().value_offsets()),
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|field| each_float(field, row, take)),
        DataType::Float64 => take(plain(array.as_primitive::<Float64Type>().value(row)), false),
        DataType::Float32 => take(plain(array.as_primitive::<Float32Type>().value(row).into()), true),
        _ => {}
    }
}

/// The array with zero for each float. Its NULLs and the lengths of its lists stay.
fn without_floats(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Float64 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(|_| 0.0)),
        DataType::Float32 => Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(|_| 0.0)),
        nested if has_floats(nested) => {
            let data = array.to_data();
            let blank = |child: &ArrayData| Ok(without_floats(&make_array(child.clone()))?.to_data());
            let children = data.child_data().iter().map(blank).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, ListArray};

    use super::*;
    use crate::values::Type;

    fn are_close(left: Vec<ArrayRef>, right: Vec<ArrayRef>, magnitude: f64) -> bool {
        let column =
            |(at, array): (usize, &ArrayRef)| Column::new(at.to_string(), Type::of(array.data_type()).unwrap());
        let columns: Vec<Column> = left.iter().enumerate().map(column).collect();
        let tolerance = Tolerance { terms: 1000, columns: &columns, magnitudes: &vec![magnitude; columns.len()] };
        let read = |arrays: Vec<ArrayRef>| {
            let batch = RecordBatch::try_from_iter(columns.iter().map(|column| &column.name).zip(arrays)).unwrap();
            Rows::read(&columns, std::iter::once(Ok(batch)), &tolerance, |_| true).unwrap()
        };
        read(left).is_close(&read(right))
    }

    fn doubles(values: &[f64]) -> ArrayRef {
        Arc::new(Float64Array::from(values.to_vec()))
    }

    #[test]
    fn rounding_passes_and_real_errors_do_not() {
        let pair = |a: f64, b: f64| are_close(vec![doubles(&[a])], vec![doubles(&[b])], a.abs().min(f64::MAX));
        // Halfway between two single floats.
        let boundary = 16_777_217.0_f64;
        assert!(pair(boundary.next_down(), boundary.next_up()));
        assert!(pair(0.0, -0.0) && pair(f64::NAN, -f64::NAN) && pair(f64::INFINITY, f64::INFINITY));
        assert!(!pair(16_777_216.0, 16_777_217.0));
        assert!(!pair(100_000_000.01, 100_000_000.02));
        assert!(!pair(1e-60, 2e-60) && !pair(1e300, 2e300));
        assert!(!pair(f64::INFINITY, f64::MAX) && !pair(f64::NAN, 0.0));
    }

    #[test]
    fn what_is_left_where_terms_cancel_passes() {
        assert!(are_close(vec![doubles(&[0.1 + 0.2 - 0.3])], vec![doubles(&[0.0])], 0.3));
        assert!(!are_close(vec![doubles(&[1.0])], vec![doubles(&[1.001])], 1e18));
    }

    #[test]
    fn rows_are_paired_although_rounding_sorts_them_otherwise() {
        let left = || vec![doubles(&[1.0, 1.0_f64.next_up()]), doubles(&[5.0, 7.0])];
        assert!(are_close(left(), vec![doubles(&[1.0, 1.0_f64.next_up()]), doubles(&[7.0, 5.0])], 7.0));
        assert!(!are_close(left(), vec![doubles(&[1.0, 1.0]), doubles(&[5.0, 5.0])], 7.0));
    }

    #[test]
    fn floats_in_lists_are_compared_too() {
        let list = |values: &[f64]| -> Vec<ArrayRef> {
            let items = values.iter().copied().map(Some).collect::<Vec<_>>();
            vec![Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>([Some(items)]))]
        };
        assert!(are_close(list(&[0.3, 1.0]), list(&[0.1 + 0.2, 1.0]), 1.0));
        assert!(!are_close(list(&[0.3, 1.0]), list(&[1.0, 0.3]), 1.0));
        assert!(!are_close(list(&[0.3]), list(&[0.3, 0.0]), 1.0));
    }
}
