//! An interval is months, days and microseconds, which stay apart because neither a month nor a day has one length.

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::ScalarValue;

use super::civil;
use crate::error::{Error, Result};
use crate::sql::library::{Argument, Output};
use crate::sql::typed::Typed;
use crate::time::{DAY, SECOND};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::sql) struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

pub(super) fn too_long() -> Error {
    Error::data("an interval is out of range").hint("its hours, minutes and seconds can add up to 292 years; use days")
}

impl Interval {
    pub fn new(months: i128, days: i128, micros: i128) -> Result<Self> {
        let narrow = || {
            Some(Self { months: months.try_into().ok()?, days: days.try_into().ok()?, micros: micros.try_into().ok()? })
        };
        narrow().ok_or_else(too_long)
    }

    pub fn of_constant(value: &Typed) -> Option<Self> {
        if let ScalarValue::IntervalMonthDayNano(length) = value.constant()? { length.map(Self::from) } else { None }
    }

    fn parts(self) -> [i128; 3] {
        [self.months.into(), self.days.into(), self.micros.into()]
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        let [months, days, micros] = [0, 1, 2].map(|at| self.parts()[at] + other.parts()[at]);
        Self::new(months, days, micros)
    }

    pub fn times(self, factor: i64) -> Result<Self> {
        let [months, days, micros] = self.parts().map(|part| part * i128::from(factor));
        Self::new(months, days, micros)
    }

    /// Multiplies or divides each part. Fractions go down: a month to 30 days, and a day to 24 hours.
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        let to_millionths = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let [months, days, micros] = self.parts().map(|part| scale(part as f64));
        let days_of_months = to_millionths(months.fract() * 30.0);
        let seconds = to_millionths((days.fract() + days_of_months - days_of_months.trunc()) * 86_400.0);
        let days_of_seconds = (seconds / 86_400.0).trunc();
        let micros = (micros + (seconds - days_of_seconds * 86_400.0) * SECOND as f64).round_ties_even();
        if !(months + days + micros).is_finite() {
            return Err(too_long());
        }
        Self::new(months as i128, (days.trunc() + days_of_months.trunc() + days_of_seconds) as i128, micros as i128)
    }

    pub fn has_negative_part(self) -> bool {
        self.parts().iter().any(|part| *part < 0)
    }

    pub fn has_positive_part(self) -> bool {
        self.parts().iter().any(|part| *part > 0)
    }

    /// The microseconds that DuckDB adds to an instant before its months and days, and those that it adds after.
    pub fn micros_around_days(self) -> (i64, i64) {
        let first = if self.has_negative_part() { self.micros } else { self.micros % 1000 };
        (first, self.micros - first)
    }

    /// Its length, if it has no months and is under 1,000 years.
    pub fn fixed_length(self) -> Option<i64> {
        (self.months == 0 && self.days.unsigned_abs() < 366_000).then(|| i64::from(self.days) * DAY + self.micros)
    }

    pub fn after_wall(self, wall: i64) -> Result<i64> {
        let wall = civil::checked(civil::add_months(wall, self.months.into()))?;
        civil::moved(civil::moved(wall, civil::days(self.days.into())?)?, self.micros)
    }
}

impl From<IntervalMonthDayNano> for Interval {
    fn from(length: IntervalMonthDayNano) -> Self {
        Self { months: length.months, days: length.days, micros: length.nanoseconds / 1000 }
    }
}

impl Argument<'_> for Interval {
    type Values = ScalarBuffer<IntervalMonthDayNano>;

    fn open(array: &ArrayRef) -> Option<Self::Values> {
        IntervalMonthDayNano::open(array)
    }

    fn get(values: &Self::Values, row: usize) -> Self {
        values[row].into()
    }
}

impl Output for Interval {
    fn array(values: Vec<Option<Self>>, ty: &DataType) -> Result<ArrayRef> {
        let in_nanos = |Self { months, days, micros }| -> Result<_> {
            Ok(IntervalMonthDayNano::new(months, days, micros.checked_mul(1000).ok_or_else(too_long)?))
        };
        Output::array(values.into_iter().map(|value| value.map(in_nanos).transpose()).collect::<Result<_>>()?, ty)
    }
}
