//! Casts that keep every value, or fail.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringViewArray, StructArray, UInt32Array, new_null_array,
};
use arrow::compute::{CastOptions, cast, cast_with_options, kernels::cmp, take};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type, TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use super::as_text::{as_text, timestamp};
use super::{Cell, CellKind, Cells, Evidence, Misfit, NanoTimes, Spelling, Type, convert, find_column};
use crate::error::{Error, quote};
use crate::time::{DAY, Zone};

impl From<ArrowError> for Misfit {
    fn from(error: ArrowError) -> Self {
        Self { row: 0, error: error.into() }
    }
}

/// Casts to the stored form of `ty`. Dates and times that name no zone are in the spelling's zone.
pub(crate) fn cast_exactly(array: &ArrayRef, ty: &Type, spelling: &Spelling) -> Result<ArrayRef, Misfit> {
    let target = ty.arrow(&Zone::utc());
    let misfit = |row: usize| {
        let value = array_value_to_string(array, row).unwrap_or_default();
        Misfit { row, error: Error::data(format!("{} does not fit {ty} exactly", quote(&value))) }
    };
    if let (DataType::Decimal128(precision, _), true) = (&target, *array.data_type() == target) {
        // Arrow's arithmetic lets a value outgrow the precision that its type states.
        let limit = 10_u128.pow((*precision).into());
        let fits = |value: Option<i128>| value.is_none_or(|value| value.unsigned_abs() < limit);
        let decimals = array.as_primitive::<Decimal128Type>();
        // No value is further from zero than all their bits together, which is far quicker to find.
        let reach = decimals.values().iter().fold(0, |bits, digits| bits | (digits ^ (digits >> 127)));
        if let Some(row) =
            (!fits(Some(reach.saturating_add(1)))).then(|| decimals.iter().position(|value| !fits(value))).flatten()
        {
            let digits = array.as_primitive::<Decimal128Type>().value(row);
            return Err(Misfit { row, error: Error::data(format!("the digits {digits} overflow {ty}")) });
        }
    }
    if *array.data_type() == target {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(&target, array.len()));
    }
    if let Some(simple) = simplified(array)? {
        return cast_exactly(&simple, ty, spelling);
    }
    if (*ty == Type::Text || Type::is_printed(array.data_type()))
        && let Some(texts) = as_text(array, spelling)?
    {
        return cast_exactly(&texts, ty, spelling);
    }
    if let Some(times) = NanoTimes::of(array) {
        return cast_exactly(&in_micros(times, spelling)?, ty, spelling);
    }
    let from = Type::of(array.data_type()).map_err(|error| Misfit { row: 0, error })?;
    let is_float = |ty: &Type| matches!(ty, Type::Float | Type::Double);
    match (array.data_type(), &from, ty) {
        (DataType::Timestamp(TimeUnit::Microsecond, Some(_)), _, Type::Timestamp) => Ok(in_zone(array, &target)),
        (DataType::Timestamp(unit, zone), _, Type::Timestamp) => {
            let in_micros = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
            let micros =
                if *unit == TimeUnit::Microsecond { array.clone() } else { round_trip(array, &in_micros, misfit)? };
            let micros = micros.as_primitive::<TimestampMicrosecondType>();
            if zone.is_some() || spelling.zone.is_utc() {
                return Ok(Arc::new(micros.clone().with_data_type(target)));
            }
            Ok(Arc::new(
                micros.unary::<_, TimestampMicrosecondType>(|wall| spelling.zone.reach(wall)).with_data_type(target),
            ))
        }
        (DataType::Date32, _, Type::Timestamp) => {
            let midnight = |days: i32| spelling.zone.reach(i64::from(days.clamp(-70_000_000, 70_000_000)) * DAY);
            let dates = array.as_primitive::<Date32Type>();
            Ok(Arc::new(dates.unary::<_, TimestampMicrosecondType>(midnight).with_data_type(target)))
        }
        (_, Type::Timestamp, Type::Date) => {
            let instants = cast_exactly(array, &Type::Timestamp, spelling)?;
            let local = in_zone(&instants, &Type::Timestamp.arrow(&spelling.zone));
            round_trip(&local, &target, misfit)
        }
        (DataType::Struct(_), Type::Struct(old), Type::Struct(new))
            if old.iter().all(|old| find_column(new, &old.name).is_some()) =>
        {
            let (members, utc) = (array.as_struct(), Zone::utc());
            let arrays = new.iter().map(|column| match find_column(old, &column.name) {
                Some(at) => cast_exactly(members.column(at), &column.ty, spelling),
                None => Ok(new_null_array(&column.ty.arrow(&utc), array.len())),
            });
            let fields = new.iter().map(|column| column.field(&utc)).collect();
            Ok(Arc::new(StructArray::try_new(fields, arrays.collect::<Result<_, _>>()?, members.nulls().cloned())?))
        }
        (DataType::List(_), _, Type::List(item)) => {
            let (list, field) = (array.as_list::<i32>(), Field::new("element", item.arrow(&Zone::utc()), true));
            let items = items_of(list.offsets(), cast_exactly(list.values(), item, spelling))?;
            Ok(Arc::new(ListArray::try_new(field.into(), list.offsets().clone(), items, list.nulls().cloned())?))
        }
        (DataType::Map(..), _, Type::Map(key, value)) if let DataType::Map(entry, _) = &target => {
            let map = array.as_map();
            let DataType::Struct(pair) = entry.data_type() else { return Err(misfit(0)) };
            let members = [(map.keys(), key), (map.values(), value)].map(|(own, ty)| cast_exactly(own, ty, spelling));
            let members = items_of(map.offsets(), members.into_iter().collect())?;
            let entries = StructArray::try_new(pair.clone(), members, None)?;
            Ok(Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, map.nulls().cloned(), false)?))
        }
        (_, Type::Text, Type::Text) | (_, Type::Float, Type::Double) => Ok(cast(array, &target)?),
        // A float stands for the shortest digits that print it, and those are read like any input.
        _ if (is_float(&from) || is_float(ty) || from == Type::Text || *ty == Type::Text || ty.is_time())
            && !array.data_type().is_nested() =>
        {
            let plain = Spelling { decimal_comma: None, ..spelling.clone() };
            reread(&printed(array)?, ty, if from == Type::Text { spelling } else { &plain })
        }
        _ => round_trip(array, &target, misfit),
    }
}

/// The same values in their usual layout, unless they have it.
pub(super) fn simplified(array: &ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
    use DataType as A;
    let is_slice = |offsets: &[i32], items: usize| (offsets[offsets.len() - 1] - offsets[0]) as usize != items;
    // A slice keeps the items of other rows, whose faults are not its own.
    let copy = || take(array, &UInt32Array::from_iter_values(0..array.len() as u32), None);
    let simple = match array.data_type() {
        A::Float16 => cast(array, &A::Float32),
        A::Dictionary(_, values) => cast(array, values),
        A::RunEndEncoded(_, values) => cast(array, values.data_type()),
        A::LargeList(item) | A::FixedSizeList(item, _) | A::ListView(item) | A::LargeListView(item) => {
            cast(array, &A::List(Arc::new(item.as_ref().clone().with_nullable(true))))
        }
        A::List(_) if is_slice(array.as_list::<i32>().offsets(), array.as_list::<i32>().values().len()) => copy(),
        A::Map(..) if is_slice(array.as_map().offsets(), array.as_map().entries().len()) => copy(),
        _ => return Ok(None),
    };
    simple.map(Some)
}

/// Blames an item's fault on the row of its list or map.
pub(super) fn items_of<T>(offsets: &[i32], items: Result<T, Misfit>) -> Result<T, Misfit> {
    let row_of = |item: usize| offsets[1..].partition_point(|end| *end as usize <= item);
    items.map_err(|misfit| Misfit { row: row_of(misfit.row).min(offsets.len().saturating_sub(2)), ..misfit })
}

fn in_micros(times: NanoTimes, spelling: &Spelling) -> Result<ArrayRef, Misfit> {
    let Some(row) = times.first_finer().filter(|_| !spelling.cuts_nanoseconds) else {
        return Ok(Arc::new(times.micros));
    };
    let text = timestamp(times.micros.value(row), times.nanos.value(row), &Zone::utc()).unwrap_or_default();
    let text = if times.micros.timezone().is_some() { &text } else { text.trim_end_matches('Z') };
    let error = Error::data(format!("{} is finer than the microseconds that a timestamp holds", quote(text)));
    Err(Misfit { row, error: error.hint("set nanoseconds = \"cut\" to drop the last digits") })
}

/// Casts, and fails at the first value that does not survive the way back.
fn round_trip(array: &ArrayRef, target: &DataType, misfit: impl Fn(usize) -> Misfit) -> Result<ArrayRef, Misfit> {
    let there = cast(array, target).map_err(|_| misfit(0))?;
    let back = cast(&there, array.data_type()).map_err(|_| misfit(0))?;
    let differs = cmp::distinct(array, &back).map_err(|_| misfit(0))?;
    differs.values().set_indices().next().map_or(Ok(there), |row| Err(misfit(row)))
}

fn printed(array: &ArrayRef) -> Result<StringViewArray, ArrowError> {
    Ok(match array.data_type() {
        DataType::Float32 => array.as_primitive::<Float32Type>().iter().map(|v| v.map(|v| v.to_string())).collect(),
        DataType::Float64 => array.as_primitive::<Float64Type>().iter().map(|v| v.map(|v| v.to_string())).collect(),
        _ => {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(array, &DataType::Utf8View, &strict)?.as_string_view().clone()
        }
    })
}

fn reread(values: &StringViewArray, ty: &Type, spelling: &Spelling) -> Result<ArrayRef, Misfit> {
    let mut text = String::new();
    let mut place = |value: &str| {
        text.push_str(value);
        let kind = if matches!(ty, Type::List(_) | Type::Struct(_)) { CellKind::Nested } else { CellKind::Bare };
        Cell::new(kind, text.len() - value.len(), value.len())
    };
    let cells: Vec<Cell> = values.iter().map(|value| value.map_or(Cell::NULL, &mut place)).collect();
    convert(Cells { text: &text, cells: &cells }, ty, spelling, &mut Evidence::of(Type::Text))
}

/// Gives zoned microseconds the zone of `target`. The instants stay as they are.
pub(crate) fn in_zone(array: &ArrayRef, target: &DataType) -> ArrayRef {
    Arc::new(array.as_primitive::<TimestampMicrosecondType>().clone().with_data_type(target.clone()))
}
