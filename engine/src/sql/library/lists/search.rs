//! Functions that compare a list's items: searching, sets and sorting.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use arrow::compute::SortOptions;
use foldhash::HashSet;

use super::items::keys;
use super::{Lists, Picks};
use crate::error::{Error, Result};
use crate::sql::aggregates::sort_keys;
use crate::sql::library::{Call, Library};

pub(super) fn register(library: &mut Library) {
    library.kernel("list_contains list_has array_contains array_has contains(T[], T) -> boolean", contains);
    library.kernel("list_position list_indexof array_position array_indexof(T[], T) -> bigint", position);
    library
        .stock("list_position list_indexof array_position array_indexof(T[], T, bigint) -> bigint", "array_position");
    library.kernel("list_has_any array_has_any arrays_overlap(T[], T[]) -> boolean", |call| has(call, false));
    library.kernel("list_has_all array_has_all(T[], T[]) -> boolean", |call| has(call, true));
    library.kernel("list_distinct array_distinct(list) -> $1", distinct);
    library.sql("list_unique array_unique(list)", "len(list_distinct($1))");
    library.kernel("list_intersect array_intersect(T[], T[]) -> T[]", intersect);

    for signature in [
        "list_sort array_sort(list) -> $1",
        "list_sort array_sort(list, text) -> $1",
        "list_sort array_sort(list, text, text) -> $1",
    ] {
        library.kernel(signature, sort);
    }
    library.sql("list_reverse_sort array_reverse_sort(list)", "list_sort($1, 'DESC')");
    library.sql("list_reverse_sort array_reverse_sort(list, text)", "list_sort($1, 'DESC', $2)");
    for signature in [
        "list_grade_up array_grade_up grade_up(list) -> bigint[]",
        "list_grade_up array_grade_up grade_up(list, text) -> bigint[]",
        "list_grade_up array_grade_up grade_up(list, text, text) -> bigint[]",
    ] {
        library.kernel(signature, grade_up);
    }
}

/// For each row, the index of the first item that is the second argument. NULL finds NULL.
fn find(call: &Call) -> Result<Vec<Option<usize>>> {
    let lists = Lists::of(call, 0)?;
    let items = lists.keys()?;
    let sought = keys(&call.array(1)?)?;
    let find = |row| lists.range(row)?.position(|item| items.row(item) == sought.row(row));
    Ok((0..call.rows).map(find).collect())
}

fn contains(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let nulls = call.array(1)?.logical_nulls();
    let places = find(call)?;
    let answer = |row: usize| {
        let is_known = lists.range(row)?.is_empty() || nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_known.then_some(places[row].is_some())
    };
    Ok(Arc::new(BooleanArray::from_iter((0..call.rows).map(answer))))
}

fn position(call: &Call) -> Result<ArrayRef> {
    Ok(Arc::new(Int64Array::from_iter(find(call)?.into_iter().map(|found| Some(found? as i64 + 1)))))
}

/// Whether the first list has any of the second's items, or all. NULL items do not count.
fn has(call: &Call, needs_all: bool) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let others = Lists::of(call, 1)?;
    let keys = lists.keys()?;
    let other_keys = others.keys()?;
    let answer = |row| {
        let held: HashSet<_> = lists.present(row)?.map(|item| keys.row(item)).collect();
        let mut found = others.present(row)?.map(|item| held.contains(&other_keys.row(item)));
        Some(if needs_all { found.all(|is_held| is_held) } else { found.any(|is_held| is_held) })
    };
    Ok(Arc::new(BooleanArray::from_iter((0..call.rows).map(answer))))
}

fn distinct(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let keys = lists.keys()?;
    let picks = Picks::by_row(call.rows, |row, picks| {
        let mut seen = HashSet::default();
        picks.add(0, lists.present(row)?.filter(|item| seen.insert(keys.row(*item))))
    });
    picks.lists(&[&lists.items], call.output)
}

fn intersect(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let others = Lists::of(call, 1)?;
    let keys = lists.keys()?;
    let other_keys = others.keys()?;
    let picks = Picks::by_row(call.rows, |row, picks| {
        let mut wanted: HashSet<_> =
            others.present(row).into_iter().flatten().map(|item| other_keys.row(item)).collect();
        picks.add(0, lists.present(row)?.filter(|item| wanted.remove(&keys.row(*item))))
    });
    picks.lists(&[&lists.items], call.output)
}

/// Whether the argument, if there is one, is the second of these words.
fn chooses(call: &Call, at: usize, words: [&str; 2]) -> Result<bool> {
    if at >= call.arguments.len() {
        return Ok(false);
    }
    let given = call.constant(at).and_then(|word| word.try_as_str()?).unwrap_or_default();
    let chosen = words.iter().position(|word| word.eq_ignore_ascii_case(given));
    let unknown = || Error::data(format!("a list's order must be the constant '{}' or '{}'", words[0], words[1]));
    Ok(chosen.ok_or_else(unknown)? == 1)
}

/// Gives each row's items in the order that the second and third arguments ask for.
fn sorter(call: &Call, lists: &Lists) -> Result<impl Fn(usize) -> Option<Vec<usize>>> {
    let options =
        SortOptions::new(chooses(call, 1, ["ASC", "DESC"])?, chooses(call, 2, ["NULLS LAST", "NULLS FIRST"])?);
    let keys = sort_keys([(&lists.items, options)])?;
    Ok(move |row| {
        let mut items: Vec<_> = lists.range(row)?.collect();
        items.sort_by_key(|item| keys.row(*item));
        Some(items)
    })
}

fn sort(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let sorted = sorter(call, &lists)?;
    Picks::by_row(call.rows, |row, picks| picks.add(0, sorted(row)?)).lists(&[&lists.items], call.output)
}

fn grade_up(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::of(call, 0)?;
    let sorted = sorter(call, &lists)?;
    let places: ArrayRef = Arc::new(Int64Array::from_iter_values(1..=lists.items.len() as i64));
    let picks = Picks::by_row(call.rows, |row, picks| {
        let start = lists.range(row)?.start;
        picks.add(0, sorted(row)?.into_iter().map(|item| item - start))
    });
    picks.lists(&[&places], call.output)
}
