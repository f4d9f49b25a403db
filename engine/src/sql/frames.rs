//! Finds how far in time the value of a window function reaches from its row.
//!
//! A row depends only on rows that are both in its partition and in its frame. Either may bound the
//! time: the partition if one of its keys is a function of time, the frame if the window is ordered by time.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};

use super::lineage::relate;
use super::proof::Route;
use super::range_window::RangeWindow;
use crate::time::{Calendar, DAY, Every, HOUR, Period, Span, Zone};

/// No clock change in use moves the clock further.
const CLOCK_CHANGE: i64 = 3 * HOUR;
/// A frame that is longer than about 1,000 years counts as unbounded.
const LONGEST_DAYS: i64 = 366_000;

/// The rows that one window function needs beside a row.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Reach {
    partition: Option<Route>,
    frame: Option<Frame>,
}

/// A frame over an ORDER BY key that is a function of time.
#[derive(Debug, Clone, PartialEq)]
struct Frame {
    to_key: Route,
    from_key: Route,
    /// The zone in which the key's days and months are counted.
    zone: Zone,
    /// `None` is unbounded.
    before: Option<Period>,
    after: Option<Period>,
}

impl Reach {
    /// The rows that a window function needs, unless those can be arbitrarily far away. `time` is a column of `input`.
    pub fn of_window(input: &LogicalPlan, time: usize, function: &WindowFunction) -> Option<Self> {
        let partition = function.params.partition_by.iter().find_map(|key| routes(input, time, key));
        let partition = partition.map(|(to_key, from_key)| to_key.then(from_key));
        let frame = Frame::of(input, time, function);
        let is_bounded = frame.as_ref().is_some_and(|frame| frame.before.is_some() && frame.after.is_some());
        (partition.is_some() || is_bounded).then_some(Self { partition, frame })
    }

    pub fn follow(&self, range: Span) -> Span {
        let by_partition = self.partition.as_ref().map_or(Span::ALL, |route| route.follow(range));
        by_partition.intersect(self.frame.as_ref().map_or(Span::ALL, |frame| frame.follow(range)))
    }
}

/// The routes from the time column to a key, and back.
fn routes(input: &LogicalPlan, time: usize, key: &Expr) -> Option<(Route, Route)> {
    let (to_time, to_key) = relate(input, time, key)?;
    let there = Route::default().back_through(&to_time).through(&to_key);
    let back = Route::default().back_through(&to_key).through(&to_time);
    Some((there, back))
}

impl Frame {
    fn of(input: &LogicalPlan, time: usize, function: &WindowFunction) -> Option<Self> {
        let key = function.params.order_by.first()?;
        let (to_key, from_key) = routes(input, time, &key.expr)?;
        let key_type = key.expr.get_type(input.schema()).ok()?;
        let zone = match &key_type {
            DataType::Timestamp(_, Some(zone)) => Zone::parse(zone).ok()?,
            _ => Zone::utc(),
        };
        let (preceding, following) = distances(function, &key_type);
        let (before, after) = if key.asc { (preceding, following) } else { (following, preceding) };
        Some(Self { to_key, from_key, zone, before, after })
    }

    fn follow(&self, range: Span) -> Span {
        let keys = self.to_key.follow(range);
        let days = Calendar::new(Every::Day, self.zone.clone());
        // The last days of a month all move to the end of a shorter one, so a later key may reach further back.
        let start = |first: i64, by: Period| {
            let midnight = days.span_at(first).end;
            self.earliest(first, by).min(if midnight < keys.end { self.earliest(midnight, by) } else { i64::MAX })
        };
        let end = |last: i64, by: Period| {
            let evening = days.span_at(last).start - 1;
            1 + self.latest(last, by).max(if evening >= keys.start { self.latest(evening, by) } else { i64::MIN })
        };
        self.from_key.follow(keys.map(
            |first| self.before.map_or(i64::MIN, |by| start(first, by)),
            |until| self.after.map_or(i64::MAX, |by| end(until - 1, by)),
        ))
    }

    fn earliest(&self, key: i64, by: Period) -> i64 {
        let moved = by.before(key, &self.zone);
        moved - self.margin(by, [key, moved + by.micros])
    }

    fn latest(&self, key: i64, by: Period) -> i64 {
        let moved = by.after(key, &self.zone);
        moved + self.margin(by, [key, moved - by.micros])
    }

    /// Moving by the wall clock does not keep the order of instants around a clock change.
    fn margin(&self, by: Period, instants: [i64; 2]) -> i64 {
        let is_near = |at: &i64| self.zone.offset_at(at - CLOCK_CHANGE) != self.zone.offset_at(at + CLOCK_CHANGE);
        if (by.months > 0 || by.days > 0) && instants.iter().any(is_near) { CLOCK_CHANGE } else { 0 }
    }
}

/// How far from a row's own key the keys of the rows that it needs lie, before it and after it in the window's order.
fn distances(function: &WindowFunction, key_type: &DataType) -> (Option<Period>, Option<Period>) {
    let peers = Some(Period::default());
    if let WindowFunctionDefinition::WindowUDF(own) = &function.fun {
        let looks_the_usual_way = function.params.args.get(1).is_none_or(|offset| count(offset).is_some());
        match own.name() {
            "row_number" | "rank" | "dense_rank" => return (None, peers),
            "lag" if looks_the_usual_way => return (None, peers),
            "lead" if looks_the_usual_way => return (peers, None),
            "first_value" | "last_value" | "nth_value" | RangeWindow::NAME => {}
            _ => return (None, None),
        }
    }
    let frame = &function.params.window_frame;
    let is_range = frame.units == WindowFrameUnits::Range;
    let distance = |offset| period(offset, key_type).filter(|_| is_range);
    // A frame that lies wholly to one side needs nothing of the other, unless its offset may be negative.
    let short_of_row = |offset| peers.filter(|_| !is_range || distance(offset).is_some());
    let preceding = match &frame.start_bound {
        WindowFrameBound::Preceding(offset) => distance(offset),
        WindowFrameBound::CurrentRow => peers,
        WindowFrameBound::Following(offset) => short_of_row(offset),
    };
    let following = match &frame.end_bound {
        WindowFrameBound::Preceding(offset) => short_of_row(offset),
        WindowFrameBound::CurrentRow => peers,
        WindowFrameBound::Following(offset) => distance(offset),
    };
    (preceding, following)
}

/// A literal whole number that is not negative.
fn count(expr: &Expr) -> Option<i64> {
    match expr {
        Expr::Cast(cast) => count(&cast.expr),
        Expr::Literal(value, _) => whole(value),
        _ => None,
    }
}

fn whole(value: &ScalarValue) -> Option<i64> {
    match value.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(Some(number))) if value.data_type().is_integer() && number >= 0 => Some(number),
        _ => None,
    }
}

fn period(offset: &ScalarValue, key_type: &DataType) -> Option<Period> {
    let period = match offset {
        ScalarValue::IntervalMonthDayNano(Some(length)) => Period {
            months: length.months.try_into().ok()?,
            days: u32::try_from(length.days).ok()?.into(),
            micros: u64::try_from(length.nanoseconds).ok()?.div_ceil(1000).try_into().ok()?,
        },
        days if *key_type == DataType::Date32 => Period { days: whole(days)?, ..Period::default() },
        _ => return None,
    };
    let days = period.days.saturating_add(i64::from(period.months) * 30 + period.micros / DAY);
    (days <= LONGEST_DAYS).then_some(period)
}
