//! Reads list arguments by row, and makes lists of their items without looking at the items' type.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::DataType;
use arrow::row::Rows;

use crate::error::{Error, Result};
use crate::sql::aggregates::sort_keys;
use crate::sql::library::Call;

/// One argument's lists.
pub(in crate::sql::library) struct Lists {
    /// Those of all rows, one list after another.
    pub items: ArrayRef,
    item_nulls: Option<NullBuffer>,
    lists: ListArray,
    is_constant: bool,
}

impl Lists {
    pub fn of(call: &Call, at: usize) -> Result<Self> {
        let array = call.arguments[at].to_array(1)?;
        let lists = array.as_list_opt::<i32>().ok_or_else(|| Error::internal("an argument is no list"))?;
        Ok(Self::new(lists.clone(), call.constant(at).is_some()))
    }

    pub fn new(lists: ListArray, is_constant: bool) -> Self {
        let offsets = lists.offsets();
        let items = lists.values().slice(offsets[0] as usize, (offsets[lists.len()] - offsets[0]) as usize);
        Self { item_nulls: items.logical_nulls(), items, lists, is_constant }
    }

    pub fn all(call: &Call, count: usize) -> Result<Vec<Self>> {
        (0..count).map(|at| Self::of(call, at)).collect()
    }

    /// Where a row's items are, unless its list is NULL.
    pub fn range(&self, row: usize) -> Option<Range<usize>> {
        let row = if self.is_constant { 0 } else { row };
        let offsets = self.lists.offsets();
        let place = |row: usize| (offsets[row] - offsets[0]) as usize;
        self.lists.is_valid(row).then(|| place(row)..place(row + 1))
    }

    pub fn is_null(&self, item: usize) -> bool {
        self.item_nulls.as_ref().is_some_and(|nulls| nulls.is_null(item))
    }

    /// A row's items that are not NULL.
    pub fn present(&self, row: usize) -> Option<impl Iterator<Item = usize>> {
        Some(self.range(row)?.filter(|item| !self.is_null(*item)))
    }

    pub fn keys(&self) -> Result<Rows> {
        keys(&self.items)
    }
}

/// Bytes that are equal where the values are, or both are NULL.
pub(super) fn keys(values: &ArrayRef) -> Result<Rows> {
    Ok(sort_keys([(values, SortOptions::new(false, false))])?)
}

/// The items of some lists, each taken from one of several arrays.
#[derive(Default)]
pub(in crate::sql::library) struct Picks {
    /// Source 0 holds one NULL, and the caller's follow it.
    places: Vec<(usize, usize)>,
    lengths: Vec<usize>,
    is_valid: Vec<bool>,
}

impl Picks {
    /// `fill` adds the items of a row's list, or adds nothing and gives `None` for a NULL.
    pub fn by_row(rows: usize, mut fill: impl FnMut(usize, &mut Self) -> Option<()>) -> Self {
        let mut picks = Self::default();
        for row in 0..rows {
            let before = picks.places.len();
            let is_valid = fill(row, &mut picks).is_some();
            picks.is_valid.push(is_valid);
            picks.lengths.push(picks.places.len() - before);
        }
        picks
    }

    pub fn add(&mut self, source: usize, items: impl IntoIterator<Item = usize>) -> Option<()> {
        self.add_or_null(source, items.into_iter().map(Some))
    }

    pub fn add_or_null(&mut self, source: usize, items: impl IntoIterator<Item = Option<usize>>) -> Option<()> {
        self.places.extend(items.into_iter().map(|item| item.map_or((0, 0), |item| (source + 1, item))));
        Some(())
    }

    pub fn items(&self, sources: &[&ArrayRef], ty: &DataType) -> Result<ArrayRef> {
        let null = new_null_array(ty, 1);
        let sources: Vec<_> = [&null].into_iter().chain(sources.iter().copied()).map(AsRef::as_ref).collect();
        Ok(interleave(&sources, &self.places)?)
    }

    pub fn lists(&self, sources: &[&ArrayRef], ty: &DataType) -> Result<ArrayRef> {
        let item = crate::sql::types::item_type(ty).ok_or_else(|| Error::internal("a result is no list"))?;
        self.lists_of(self.items(sources, item)?, ty)
    }

    /// Lists of these lengths, with other items.
    pub fn lists_of(&self, items: ArrayRef, ty: &DataType) -> Result<ArrayRef> {
        let DataType::List(item) = ty else { return Err(Error::internal("a result is no list")) };
        if i32::try_from(self.places.len()).is_err() {
            return Err(Error::data("the lists have too many items"));
        }
        let offsets = OffsetBuffer::from_lengths(self.lengths.iter().copied());
        Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, Some(self.is_valid[..].into()))?))
    }
}
