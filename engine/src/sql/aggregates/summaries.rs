//! Aggregates that list a group's values, join them, or tally them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, MapArray, StringViewArray, StructArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, cast, take};
use arrow::datatypes::DataType;
use arrow::row::Rows;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::AggregateUDF;
use foldhash::HashMap;

use super::collect::{Collect, Groups, Summary};
use super::encoding::{By, sort_keys};
use super::folded::Folded;
use super::numbers::doubles;
use crate::sql::types::{TEXT, list_of, map_of};

pub(super) fn functions() -> Vec<AggregateUDF> {
    let function = Folded::<Collect>::function;
    let ordered = |summary| Summary { is_ordered: true, ..summary };
    let listed = ordered(Summary::new(|types| list_of(types[0].clone()), list));
    vec![
        function("list", Summary { keeps_nulls: true, ..listed }),
        function("min_n", Summary { top: By::least(0), ..listed }),
        function("max_n", Summary { top: By::greatest(0), ..listed }),
        function("arg_min_n", Summary { top: By::least(1), ..listed }),
        function("arg_max_n", Summary { top: By::greatest(1), ..listed }),
        function("string_agg", ordered(Summary::new(|_| TEXT, joined))),
        function("mode", ordered(Summary::new(|types| types[0].clone(), mode))),
        function("histogram", Summary::new(|types| map_of(types[0].clone(), DataType::Int64), histogram)),
        Folded::<Collect>::counting("entropy", Summary::new(|_| DataType::Float64, entropy)),
    ]
}

fn list(groups: &Groups) -> Result<ArrayRef> {
    let DataType::List(item) = groups.output else { return internal_err!("an aggregate's result is no list") };
    Ok(Arc::new(ListArray::try_new(item.clone(), groups.offsets.clone(), groups.values().clone(), groups.nulls())?))
}

fn joined(groups: &Groups) -> Result<ArrayRef> {
    let texts = cast(groups.values(), &TEXT)?;
    let texts = texts.as_string_view();
    let separator = groups.parameter.try_as_str().flatten();
    let join = |rows: Range<usize>| {
        let separator = separator.filter(|_| !rows.is_empty())?;
        Some(rows.map(|row| texts.value(row)).collect::<Vec<_>>().join(separator))
    };
    Ok(Arc::new(StringViewArray::from_iter(groups.ranges().map(join))))
}

pub(super) fn ascending_keys(groups: &Groups) -> Result<Rows> {
    sort_keys([(groups.values(), SortOptions::new(false, false))])
}

struct Tally {
    first_row: usize,
    count: usize,
}

/// How often each value comes, in the order of their first rows.
fn tallies(keys: &Rows, rows: Range<usize>) -> Vec<Tally> {
    let mut places = HashMap::default();
    let mut tallies = Vec::new();
    for row in rows {
        let place = *places.entry(keys.row(row)).or_insert(tallies.len());
        if place == tallies.len() {
            tallies.push(Tally { first_row: row, count: 0 });
        }
        tallies[place].count += 1;
    }
    tallies
}

/// The first among equally frequent values wins.
fn mode(groups: &Groups) -> Result<ArrayRef> {
    let keys = ascending_keys(groups)?;
    let most_frequent =
        |rows| Some(tallies(&keys, rows).iter().rev().max_by_key(|tally| tally.count)?.first_row as u32);
    Ok(take(groups.values(), &UInt32Array::from_iter(groups.ranges().map(most_frequent)), None)?)
}

fn entropy(groups: &Groups) -> Result<ArrayRef> {
    let keys = ascending_keys(groups)?;
    let bits = |rows: Range<usize>| {
        let total = rows.len() as f64;
        let counts = tallies(&keys, rows).into_iter().map(|tally| tally.count as f64);
        Some(counts.fold(0.0, |bits, count| bits + count / total * (total / count).log2()))
    };
    Ok(doubles(groups.ranges().map(bits)))
}

fn histogram(groups: &Groups) -> Result<ArrayRef> {
    let DataType::Map(entry, _) = groups.output else { return internal_err!("a histogram is no map") };
    let DataType::Struct(pair) = entry.data_type() else { return internal_err!("a map's entry is no struct") };
    let keys = ascending_keys(groups)?;
    let mut bins: Vec<_> = groups.ranges().map(|rows| tallies(&keys, rows)).collect();
    bins.iter_mut().for_each(|bins| bins.sort_unstable_by_key(|bin| keys.row(bin.first_row)));
    let rows = UInt32Array::from_iter_values(bins.iter().flatten().map(|bin| bin.first_row as u32));
    let counts = Int64Array::from_iter_values(bins.iter().flatten().map(|bin| bin.count as i64));
    let entries =
        StructArray::try_new(pair.clone(), vec![take(groups.values(), &rows, None)?, Arc::new(counts)], None)?;
    let offsets = OffsetBuffer::from_lengths(bins.iter().map(Vec::len));
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, groups.nulls(), false)?))
}
