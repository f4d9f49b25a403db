//! Values in the form in which Arrow's comparisons, sorts and hashes agree with DuckDB's.
//!
//! Arrow tells `-0.0` from `0.0`, sorts a NaN by its sign, and compares intervals field by field. In SQL the zeros
//! are equal, all NaNs are one largest value, and a month is 30 days of 24 hours.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use datafusion::logical_expr::{Expr, SortExpr};

use super::library::{Context, Library};
use super::typed::Typed;
use crate::error::{Error, Result};

pub(super) const COMPARABLE: &str = "comparable";

pub(super) fn register(library: &mut Library) {
    library.private(COMPARABLE, |call| canonical_array(&call.array(0)?));
}

pub(super) fn comparable(value: Typed, context: &Context) -> Result<Typed> {
    if !has_equal_forms(&value.ty) || matches!(&value.expr, Expr::ScalarFunction(call) if call.name() == COMPARABLE) {
        return Ok(value);
    }
    let ty = value.ty.clone();
    context.private(COMPARABLE, vec![value], ty)
}

/// What to sort by for one item of an ORDER BY.
pub(super) fn sort_keys(
    value: Typed,
    is_ascending: bool,
    nulls_first: bool,
    context: &Context,
) -> Result<Vec<SortExpr>> {
    let key = comparable(value, context)?;
    // A NULL inside a list or a struct is the largest value, wherever whole NULLs go.
    if key.ty.is_nested() && nulls_first == is_ascending {
        return Ok(vec![
            key.expr.clone().is_null().sort(!nulls_first, false),
            key.expr.sort(is_ascending, !is_ascending),
        ]);
    }
    Ok(vec![key.expr.sort(is_ascending, nulls_first)])
}

/// Whether two values of this type can be equal and yet not the same.
pub(super) fn has_equal_forms(ty: &DataType) -> bool {
    match ty {
        DataType::Float32 | DataType::Float64 | DataType::Interval(_) => true,
        DataType::List(item) | DataType::Map(item, _) => has_equal_forms(item.data_type()),
        DataType::Struct(members) => members.iter().any(|member| has_equal_forms(member.data_type())),
        _ => false,
    }
}

pub(super) fn canonical_array(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        // Adding zero makes -0.0 into 0.0.
        DataType::Float32 => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        DataType::Float64 => Arc::new(
            array
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        DataType::Interval(_) => Arc::new(
            array.as_primitive::<IntervalMonthDayNanoType>().try_unary::<_, IntervalMonthDayNanoType, _>(normal)?,
        ),
        nested if has_equal_forms(nested) => {
            let data = array.to_data();
            let child = |child: &arrow::array::ArrayData| Ok(canonical_array(&make_array(child.clone()))?.to_data());
            let children = data.child_data().iter().map(child).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

fn normal(interval: IntervalMonthDayNano) -> Result<IntervalMonthDayNano> {
    const DAY: i64 = crate::time::DAY * 1000;
    let days = i64::from(interval.days) + interval.nanoseconds.div_euclid(DAY);
    let months = i32::try_from(i64::from(interval.months) + days.div_euclid(30));
    let months = months.map_err(|_| Error::data("an interval is too long to be compared"))?;
    Ok(IntervalMonthDayNano::new(months, days.rem_euclid(30) as i32, interval.nanoseconds.rem_euclid(DAY)))
}
