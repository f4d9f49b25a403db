//! Casts of lists, structs and maps, member by member. Under `TRY_CAST` only the member that fails becomes NULL.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{nullif, take};
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::row::{RowConverter, SortField};

use super::{Caster, no_cast};
use crate::error::{Error, Result};
use crate::sql::library::Output;
use crate::sql::types;

/// For each row, how many items or entries it has. `None` is NULL.
pub(super) type Lengths = Vec<Option<usize>>;

pub(super) fn convert(array: &ArrayRef, to: &DataType, caster: Caster) -> Result<ArrayRef> {
    match (array.data_type(), to) {
        (DataType::List(_), DataType::List(item)) => {
            let lists = array.as_list::<i32>();
            let (lengths, places) = in_use(array, lists.offsets());
            list(to, &lengths, caster.cast(&take(lists.values(), &places, None)?, item.data_type())?)
        }
        (DataType::Map(..), _) if let Some((key, value)) = types::key_and_value_types(to) => {
            let maps = array.as_map();
            let (lengths, places) = in_use(array, maps.offsets());
            let keys = caster.cast(&take(maps.keys(), &places, None)?, key)?;
            map(to, lengths, keys, caster.cast(&take(maps.values(), &places, None)?, value)?)
        }
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let places = places_of_members(own, fields).ok_or_else(|| no_cast(array.data_type(), to))?;
            // What lies beneath a NULL struct must not fail the cast.
            let is_null: BooleanArray = arrow::compute::is_null(array)?;
            let member = |(place, field): (Option<usize>, &FieldRef)| match place {
                Some(place) if own[place].data_type().is_null() => Ok(new_null_array(field.data_type(), array.len())),
                Some(place) => caster.cast(&nullif(array.as_struct().column(place), &is_null)?, field.data_type()),
                None => Ok(new_null_array(field.data_type(), array.len())),
            };
            let members = places.into_iter().zip(fields).map(member).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                members,
                array.nulls().cloned(),
                array.len(),
            )?))
        }
        (from, _) => Err(no_cast(from, to)),
    }
}

/// Whether these are the members of a `row(…)`.
pub(in crate::sql) fn is_unnamed(fields: &Fields) -> bool {
    !fields.is_empty() && fields.iter().all(|field| field.name().is_empty())
}

/// Members are matched by name, and at least one must match. Those without names are matched in order.
fn places_of_members(own: &Fields, wanted: &Fields) -> Option<Vec<Option<usize>>> {
    if is_unnamed(own) || is_unnamed(wanted) {
        return (own.len() == wanted.len()).then(|| (0..own.len()).map(Some).collect());
    }
    let place = |name: &str| own.iter().position(|field| field.name().eq_ignore_ascii_case(name));
    let places: Vec<_> = wanted.iter().map(|field| place(field.name())).collect();
    places.iter().any(Option::is_some).then_some(places)
}

/// The items that rows refer to. A slice of an array keeps others too.
fn in_use(array: &ArrayRef, offsets: &[i32]) -> (Lengths, UInt32Array) {
    let items = |row: usize| array.is_valid(row).then(|| offsets[row] as u32..offsets[row + 1] as u32);
    let rows = (0..array.len()).map(items);
    (rows.clone().map(|items| Some(items?.len())).collect(), UInt32Array::from_iter_values(rows.flatten().flatten()))
}

fn layout(lengths: &Lengths) -> (OffsetBuffer<i32>, Option<NullBuffer>) {
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    (offsets, Some(lengths.iter().map(Option::is_some).collect()))
}

pub(super) fn list(ty: &DataType, lengths: &Lengths, items: ArrayRef) -> Result<ArrayRef> {
    let DataType::List(item) = ty else { return Err(Error::internal("a cast's result is no list")) };
    let (offsets, nulls) = layout(lengths);
    Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?))
}

/// A map with a NULL key, or the same key twice, becomes NULL.
pub(super) fn map(ty: &DataType, mut lengths: Lengths, keys: ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
    let no_map = || Error::internal("a cast's result is no map");
    let DataType::Map(entry, _) = ty else { return Err(no_map()) };
    let DataType::Struct(pair) = entry.data_type() else { return Err(no_map()) };
    let comparable = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?
        .convert_columns(std::slice::from_ref(&keys))?;
    let mut kept = Vec::new();
    let mut start = 0;
    for length in &mut lengths {
        let entries = start..start + length.unwrap_or(0);
        start = entries.end;
        let mut seen = HashSet::new();
        if entries.clone().any(|at| keys.is_null(at) || !seen.insert(comparable.row(at))) {
            *length = None;
        } else {
            kept.extend(entries.map(|at| at as u32));
        }
    }
    let kept = UInt32Array::from(kept);
    let entries =
        StructArray::try_new(pair.clone(), vec![take(&keys, &kept, None)?, take(&values, &kept, None)?], None)?;
    let (offsets, nulls) = layout(&lengths);
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?))
}

/// One value as its text is taken apart: the text of each member, with its key unless it is in a list.
pub(super) type Members = Vec<(Option<String>, Option<String>)>;

/// Builds nested values from the texts of their members, which have the type `written` and are cast in turn.
/// The members of a struct come in the order of its fields.
pub(super) fn assemble(
    rows: &[Option<Members>],
    written: &DataType,
    to: &DataType,
    caster: Caster,
    cast_members: impl Fn(&ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let lengths: Lengths = rows.iter().map(|members| members.as_ref().map(Vec::len)).collect();
    let members = || rows.iter().flatten().flatten();
    let values = |ty| cast_members(&Output::array(members().map(|member| member.1.as_deref()).collect(), written)?, ty);
    match to {
        DataType::List(item) => list(to, &lengths, values(item.data_type())?),
        DataType::Struct(fields) => {
            let member = |at: usize| {
                let texts = rows.iter().map(|members| members.as_ref()?.get(at)?.1.as_deref());
                cast_members(&Output::array(texts.collect(), written)?, fields[at].data_type())
            };
            let members = (0..fields.len()).map(member).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), members, layout(&lengths).1, rows.len())?))
        }
        _ => {
            let (key, value) = types::key_and_value_types(to).ok_or_else(|| no_cast(written, to))?;
            let keys = Output::array(members().map(|member| member.0.as_deref()).collect(), &types::TEXT)?;
            map(to, lengths, caster.cast(&keys, key)?, values(value)?)
        }
    }
}

/// Puts members in the order of the fields, which their keys must name exactly.
pub(super) fn by_field(members: Members, fields: &Fields) -> Option<Members> {
    let mut ordered = vec![(None, None); fields.len()];
    for member in members {
        let place = fields.find(member.0.as_deref()?)?.0;
        ordered[place] = member;
    }
    Some(ordered)
}
