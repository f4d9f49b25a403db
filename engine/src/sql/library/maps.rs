//! Functions of maps, most of them in terms of the lists of their keys and values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::datatypes::DataType;
use foldhash::HashSet;

use super::lists::{Lists, Picks};
use super::{Call, Context, Library};
use crate::error::{Error, Result};
use crate::sql::typed::Typed;
use crate::sql::types::{self, list_of, map_of, struct_of};

pub(super) fn register(library: &mut Library) {
    library.sql("map()", "map(list_value(), list_value())");
    library.rewrite("map(list, list)", |arguments, context| {
        let item = |at: usize| types::item_type(&arguments[at].ty).cloned().unwrap_or(DataType::Null);
        let output = map_of(item(0), item(1));
        context.private("map", arguments, output)
    });
    library.private("map", make);
    library.rewrite("map_from_entries(list)", from_entries);
    library.private("list_member", list_member);

    library.rewrite("map_entries(map)", entries);
    library.private("map_entries", entry_lists);
    library.rewrite("map_keys(map)", |arguments, context| member_lists(entries(arguments, context)?, 0, context));
    library.rewrite("map_values(map)", |arguments, context| member_lists(entries(arguments, context)?, 1, context));
    library.sql("cardinality(map)", "len(map_entries($1))");
    library.sql("map_contains contains(map, any)", "list_contains(map_keys($1), $2)");
    library.sql("map_contains_value(map, any)", "list_contains(map_values($1), $2)");
    library.sql(
        "map_extract_value array_extract struct_extract(map, any)",
        "list_extract(map_values($1), list_position(map_keys($1), $2))",
    );
    library.sql(
        "map_extract element_at(map, any)",
        "list_select(map_values($1), list_distinct(list_value(list_position(map_keys($1), $2))))",
    );
    library
        .refuse("map_concat(any...)", "for keys that differ, use map_from_entries(map_entries(a) || map_entries(b))");
}

fn make(call: &Call) -> Result<ArrayRef> {
    let keys = Lists::of(call, 0)?;
    let values = Lists::of(call, 1)?;
    let pair = |row| keys.range(row).zip(values.range(row));
    let encoded = keys.keys()?;
    for (own_keys, own_values) in (0..call.rows).filter_map(pair) {
        let mut seen = HashSet::default();
        if own_keys.len() != own_values.len() {
            return Err(Error::data("a map needs as many values as keys"));
        } else if own_keys.into_iter().any(|key| keys.is_null(key) || !seen.insert(encoded.row(key))) {
            return Err(Error::data("a map's keys must differ, and cannot be NULL"));
        }
    }
    let keys =
        Picks::by_row(call.rows, |row, picks| picks.add(0, pair(row)?.0)).lists(&[&keys.items], call.data_type(0))?;
    let values =
        Picks::by_row(call.rows, |row, picks| picks.add(0, pair(row)?.1)).lists(&[&values.items], call.data_type(1))?;
    let DataType::Map(entry, _) = call.output else { return Err(Error::internal("map() gives no map")) };
    let DataType::Struct(members) = entry.data_type() else { return Err(Error::internal("an entry is no struct")) };
    let keys = keys.as_list::<i32>();
    let columns = vec![keys.values().clone(), values.as_list::<i32>().values().clone()];
    let entries = StructArray::try_new(members.clone(), columns, None)?;
    Ok(Arc::new(MapArray::try_new(entry.clone(), keys.offsets().clone(), entries, keys.nulls().cloned(), false)?))
}

fn from_entries(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let entries = arguments.remove(0);
    context.call("map", vec![member_lists(entries.clone(), 0, context)?, member_lists(entries, 1, context)?])
}

fn entries(arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let pair = types::key_and_value_types(&arguments[0].ty);
    let (key, value) = pair.unwrap_or((&DataType::Null, &DataType::Null));
    let output = list_of(struct_of([("key".into(), key.clone()), ("value".into(), value.clone())]));
    if pair.is_some() { context.private("map_entries", arguments, output) } else { Typed::null(&output) }
}

fn entry_lists(call: &Call) -> Result<ArrayRef> {
    let DataType::List(entry) = call.output else { return Err(Error::internal("map_entries() gives no list")) };
    let DataType::Struct(members) = entry.data_type() else { return Err(Error::internal("an entry is no struct")) };
    let maps = call.array(0)?;
    let maps = maps.as_map();
    let entries = Arc::new(StructArray::try_new(members.clone(), maps.entries().columns().to_vec(), None)?);
    Ok(Arc::new(ListArray::try_new(entry.clone(), maps.offsets().clone(), entries, maps.nulls().cloned())?))
}

/// Of lists of pairs, the lists of their first or second members.
fn member_lists(pairs: Typed, at: usize, context: &Context) -> Result<Typed> {
    let member = match types::item_type(&pairs.ty) {
        Some(DataType::Struct(pair)) if pair.len() == 2 => pair[at].data_type().clone(),
        _ => return Err(Error::data("a map's entries must be structs of a key and a value")),
    };
    context.private("list_member", vec![pairs, Typed::of(at as i64)], list_of(member))
}

fn list_member(call: &Call) -> Result<ArrayRef> {
    let pairs = Lists::of(call, 0)?;
    let at = call.reader::<i64>(1)?.get(0).unwrap_or_default();
    let picks = Picks::by_row(call.rows, |row, picks| {
        picks.add_or_null(0, pairs.range(row)?.map(|pair| (!pairs.is_null(pair)).then_some(pair)))
    });
    picks.lists(&[pairs.items.as_struct().column(at as usize)], call.output)
}
