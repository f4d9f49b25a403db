//! Makes lists, joins them, and takes parts of them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StructArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;

use super::{Lists, Picks};
use crate::error::{Error, Result};
use crate::sql::library::structs::unnamed;
use crate::sql::library::{Call, Context, Library};
use crate::sql::typed::Typed;
use crate::sql::types::{self, list_of};

/// The most items that a function makes up for one batch of rows.
const MOST_ITEMS: i64 = 1 << 24;

pub(super) fn register(library: &mut Library) {
    library.kernel("list_value list_pack array_value make_array make_list(T...) -> T[]", list_value);
    library.kernel("len length array_length list_length cardinality(list) -> bigint", length);
    library.rewrite("array_length list_length(list, bigint)", |mut arguments, context| {
        match arguments[1].constant_integer() {
            Some(1) => context.call("len", vec![arguments.swap_remove(0)]),
            _ => context.stock("array_length", arguments, None),
        }
    });

    library.kernel("array_extract list_extract list_element array_element(T[], bigint) -> T", extract);
    library.sql("array_extract list_extract list_element(text, bigint)", "array_slice($1, $2, $2)");
    library.sql("array_extract(json, bigint)", "json_extract($1, $2)");
    library.sql("array_extract(json, text)", "json_extract($1, $2)");
    library.kernel("array_slice list_slice(list, bigint, bigint) -> $1", slice);
    library.kernel("array_slice list_slice(list, bigint, bigint, bigint) -> $1", slice);
    library.kernel("array_slice list_slice(text, bigint, bigint) -> text", slice_text);
    library.sql("array_pop_back list_pop_back(any)", "array_slice($1, 1, -2)");
    library.sql("array_pop_front list_pop_front(any)", "array_slice($1, 2, -1)");
    library.sql("list_reverse array_reverse(list)", "list_slice($1, -1, 1, -1)");
    library.kernel("list_select array_select(list, bigint[]) -> $1", select);
    library.kernel("list_where array_where(list, boolean[]) -> $1", filter);

    library.kernel("list_concat list_cat array_concat array_cat(T[], T[]...) -> T[]", concat);
    library.rewrite("concat(T[], T[]...)", |arguments, context| {
        let has_no_list = |list: &Typed| list.ty == list_of(DataType::Null) && is_null(list);
        if arguments.iter().all(has_no_list) { Ok(Typed::text("")) } else { context.call("list_concat", arguments) }
    });
    library.sql("list_append array_append array_push_back list_push_back(T[], T)", "list_concat($1, list_value($2))");
    library
        .sql("list_prepend array_prepend list_push_front array_push_front(T, T[])", "list_concat(list_value($1), $2)");
    library.sql("array_push_front(T[], T)", "list_concat(list_value($2), $1)");

    library.rewrite("flatten(list)", bind_flatten);
    library.private("flatten", flatten);
    library.rewrite("list_resize array_resize(list, bigint)", bind_resize);
    library.rewrite("list_resize array_resize(list, bigint, any)", bind_resize);
    library.private("list_resize", resize);
    library.kernel("repeat(list, bigint) -> $1", repeat);
    library.rewrite("list_zip array_zip(any, any...)", bind_zip);
    library.private("list_zip", zip);
}

fn is_null(value: &Typed) -> bool {
    value.constant().is_some_and(ScalarValue::is_null)
}

fn list_value(call: &Call) -> Result<ArrayRef> {
    let columns = (0..call.arguments.len()).map(|at| call.array(at)).collect::<Result<Vec<_>>>()?;
    let picks = Picks::by_row(call.rows, |row, picks| (0..columns.len()).try_for_each(|at| picks.add(at, [row])));
    picks.lists(&columns.iter().collect::<Vec<_>>(), call.output)
}

fn length(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    Ok(Arc::new(Int64Array::from_iter((0..call.rows).map(|row| Some(lists.range(row)?.len() as i64)))))
}

/// A place as a count from the start, which may lie before or after the items.
fn from_start(place: i64, length: usize) -> i64 {
    if place < 0 { place + 1 + length as i64 } else { place }
}

fn item_at(mut items: Range<usize>, place: i64) -> Option<usize> {
    items.nth(usize::try_from(place).ok()?.checked_sub(1)?)
}

/// The items from one place to another, with both.
fn between(items: Range<usize>, first: i64, last: i64) -> Range<usize> {
    let inside = |place: i64| items.start + place.clamp(0, items.len() as i64) as usize;
    let start = inside(from_start(first, items.len()).saturating_sub(1));
    start..inside(from_start(last, items.len())).max(start)
}

fn extract(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let places = call.reader::<i64>(1)?;
    let item = |row| {
        let items = lists.range(row)?;
        let place = from_start(places.get(row)?, items.len());
        Some(item_at(items, place)? as u32)
    };
    Ok(take(&lists.items, &UInt32Array::from_iter((0..call.rows).map(item)), None)?)
}

fn slice(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let firsts = call.reader::<i64>(1)?;
    let lasts = call.reader::<i64>(2)?;
    let steps = (call.arguments.len() > 3).then(|| call.reader::<i64>(3)).transpose()?;
    let step = |row| steps.as_ref().map_or(Some(1), |steps| steps.get(row));
    if (0..call.rows).any(|row| step(row) == Some(0)) {
        return Err(Error::data("a slice's step cannot be zero"));
    }
    let picks = Picks::by_row(call.rows, |row, picks| {
        let items = lists.range(row)?;
        let first = firsts.get(row)?;
        let last = lasts.get(row)?;
        match step(row)? {
            step @ 1.. => picks.add(0, between(items, first, last).step_by(step as usize)),
            step => picks.add(0, between(items, last, first).rev().step_by(step.unsigned_abs() as usize)),
        }
    });
    picks.lists(&[&lists.items], call.output)
}

fn slice_text(call: &Call) -> Result<ArrayRef> {
    call.map(|(text, first, last): (&str, i64, i64)| {
        let characters = between(0..text.chars().count(), first, last);
        let byte = |character| text.char_indices().nth(character).map_or(text.len(), |(byte, _)| byte);
        Ok(&text[byte(characters.start)..byte(characters.end)])
    })
}

/// The first two arguments, of which the second says which items to take.
fn lists_and_choices(call: &Call) -> Result<(Lists, Lists)> {
    let choices = Lists::of(call, 1)?;
    if (0..call.rows).flat_map(|row| choices.range(row)).flatten().any(|choice| choices.is_null(choice)) {
        return Err(Error::data("a list that chooses items cannot hold NULL"));
    }
    Ok((Lists::of(call, 0)?, choices))
}

fn select(call: &Call) -> Result<ArrayRef> {
    let (lists, choices) = lists_and_choices(call)?;
    let places = choices.items.as_primitive::<Int64Type>();
    let picks = Picks::by_row(call.rows, |row, picks| {
        let items = lists.range(row)?;
        picks.add_or_null(0, choices.range(row)?.map(|choice| item_at(items.clone(), places.value(choice))))
    });
    picks.lists(&[&lists.items], call.output)
}

fn filter(call: &Call) -> Result<ArrayRef> {
    let (lists, choices) = lists_and_choices(call)?;
    let flags = choices.items.as_boolean();
    let picks = Picks::by_row(call.rows, |row, picks| {
        let items = lists.range(row)?;
        let chosen = choices.range(row)?.zip(1..).filter(|(choice, _)| flags.value(*choice));
        picks.add_or_null(0, chosen.map(|(_, place)| item_at(items.clone(), place)))
    });
    picks.lists(&[&lists.items], call.output)
}

/// A NULL list counts as empty.
fn concat(call: &Call) -> Result<ArrayRef> {
    let all = Lists::all(call, call.arguments.len())?;
    let has_no_type = *call.output == list_of(DataType::Null);
    let picks = Picks::by_row(call.rows, |row, picks| {
        if has_no_type && all.iter().all(|lists| lists.range(row).is_none()) {
            return None;
        }
        all.iter().enumerate().try_for_each(|(at, lists)| picks.add(at, lists.range(row).unwrap_or_default()))
    });
    picks.lists(&all.iter().map(|lists| &lists.items).collect::<Vec<_>>(), call.output)
}

fn bind_flatten(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let outer = arguments.swap_remove(0);
    let inner = match types::item_type(&outer.ty) {
        Some(inner @ DataType::List(_)) => inner.clone(),
        Some(DataType::Null) => list_of(DataType::Null),
        _ => return Err(Error::data(format!("flatten() takes a list of lists, not {}", types::name(&outer.ty)))),
    };
    context.private("flatten", vec![context.cast(outer, &list_of(inner.clone()))?], inner)
}

fn flatten(call: &Call) -> Result<ArrayRef> {
    let outer = Lists::of(call, 0)?;
    let inner = Lists::new(outer.items.as_list().clone(), false);
    let picks = Picks::by_row(call.rows, |row, picks| {
        picks.add(0, outer.range(row)?.filter_map(|list| inner.range(list)).flatten())
    });
    picks.lists(&[&inner.items], call.output)
}

fn check_total(counts: impl Iterator<Item = i64>) -> Result<()> {
    match counts.fold(0, i64::saturating_add) {
        ..=MOST_ITEMS => Ok(()),
        _ => Err(Error::data("the lists would have too many items").hint("use generate_series() in FROM")),
    }
}

fn bind_resize(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let output = arguments[0].ty.clone();
    let item = types::item_type(&output).unwrap_or(&DataType::Null);
    let filler = arguments.drain(2..).next().map_or_else(|| Typed::null(item), |filler| context.cast(filler, item))?;
    arguments.push(filler);
    context.private("list_resize", arguments, output)
}

fn resize(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let sizes = call.reader::<i64>(1)?;
    let size = |row| lists.range(row).and(sizes.get(row)).unwrap_or(0);
    if (0..call.rows).any(|row| size(row) < 0) {
        return Err(Error::data("a list's size cannot be negative"));
    }
    check_total((0..call.rows).map(size))?;
    let picks = Picks::by_row(call.rows, |row, picks| {
        let items = lists.range(row)?;
        let size = size(row) as usize;
        picks.add(0, items.clone().take(size));
        picks.add(1, std::iter::repeat_n(row, size.saturating_sub(items.len())))
    });
    picks.lists(&[&lists.items, &call.array(2)?], call.output)
}

fn repeat(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let counts = call.reader::<i64>(1)?;
    let size = |row| Some(counts.get(row)?.max(0).saturating_mul(lists.range(row)?.len() as i64));
    check_total((0..call.rows).filter_map(size))?;
    let picks =
        Picks::by_row(call.rows, |row, picks| picks.add(0, lists.range(row)?.cycle().take(size(row)? as usize)));
    picks.lists(&[&lists.items], call.output)
}

/// A last argument that is true cuts the lists to the shortest.
fn bind_zip(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let truncates = arguments.pop_if(|last| last.ty == DataType::Boolean).unwrap_or(Typed::of(false));
    let item = |list: &Typed| types::item_type(&list.ty).or(list.ty.is_null().then_some(&DataType::Null)).cloned();
    let items: Option<Vec<_>> = arguments.iter().map(item).collect();
    let items = items.filter(|items| !items.is_empty()).ok_or_else(|| Error::data("list_zip() takes lists"))?;
    let lists = arguments.into_iter().zip(&items).map(|(list, item)| context.cast(list, &list_of(item.clone())));
    let arguments = lists.chain([Ok(truncates)]).collect::<Result<_>>()?;
    context.private("list_zip", arguments, list_of(unnamed(items)))
}

fn zip(call: &Call) -> Result<ArrayRef> {
    let Some(DataType::Struct(members)) = types::item_type(call.output) else {
        return Err(Error::internal("list_zip() gives no structs"));
    };
    let all = Lists::all(call, members.len())?;
    let truncates = call.reader::<bool>(members.len())?;
    let length = |row| {
        let lengths = all.iter().map(|lists| lists.range(row).unwrap_or_default().len());
        if truncates.get(row) == Some(true) { lengths.min() } else { lengths.max() }
    };
    let mut picks = Picks::default();
    let mut columns = Vec::new();
    for (lists, member) in all.iter().zip(members) {
        picks = Picks::by_row(call.rows, |row, picks| {
            let mut items = lists.range(row).unwrap_or_default();
            picks.add_or_null(0, (0..length(row)?).map(|_| items.next()))
        });
        columns.push(picks.items(&[&lists.items], member.data_type())?);
    }
    picks.lists_of(Arc::new(StructArray::try_new(members.clone(), columns, None)?), call.output)
}
