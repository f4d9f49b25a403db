//! A set of origins.

use std::ops::RangeInclusive;

/// Sorted, and apart from each other.
#[derive(Default)]
pub(super) struct Ranges(Vec<(i64, i64)>);

impl FromIterator<RangeInclusive<i64>> for Ranges {
    fn from_iter<T: IntoIterator<Item = RangeInclusive<i64>>>(ranges: T) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().map(RangeInclusive::into_inner).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            kept.1 = if joins { kept.1.max(next.1) } else { kept.1 };
            joins
        });
        Self(ranges)
    }
}

impl Ranges {
    fn reaching(&self, value: i64) -> Option<(i64, i64)> {
        self.0.get(self.0.partition_point(|range| range.1 < value)).copied()
    }

    pub fn meet(&self, (low, high): (i64, i64)) -> bool {
        self.reaching(low).is_some_and(|range| range.0 <= high)
    }

    pub fn cover(&self, (low, high): (i64, i64)) -> bool {
        self.reaching(high).is_some_and(|range| range.0 <= low)
    }

    /// A test for values, which is quickest if each is near the last.
    pub fn membership(&self) -> impl FnMut(i64) -> bool {
        let (mut near, mut is_in) = ((1, 0), false);
        move |value| {
            if !(near.0 <= value && value <= near.1) {
                let at = self.0.partition_point(|range| range.1 < value);
                (near, is_in) = match self.0.get(at) {
                    Some(range) if range.0 <= value => (*range, true),
                    next => {
                        let low = at.checked_sub(1).map_or(i64::MIN, |before| self.0[before].1 + 1);
                        ((low, next.map_or(i64::MAX, |next| next.0 - 1)), false)
                    }
                };
            }
            is_in
        }
    }
}
