//! The functions of time that the engine understands, such as `date_trunc`.
//!
//! For each it knows the value, the range that a range of arguments gives (`image`), and the range
//! of arguments that gives a range (`preimage`). Both ranges may be too wide near a clock change,
//! but never too narrow. Queries compute these functions through [`Mapped`], so what the proof
//! assumes and what runs are the same code.

mod mapped;
mod ranges;

use arrow::datatypes::{DataType, TimeUnit};
use chrono::Datelike;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable};
pub(super) use mapped::{Chain, Mapped, mapped};

use super::library::time::civil::{first_of_iso_year, first_of_month, month_of, shifted};
use super::library::time::clock::Clock;
use crate::time::{Calendar, DAY, FARTHEST, MINUTE, Span, Zone, civil, floor};

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) enum Map {
    /// Down to a multiple.
    Floor(i64),
    /// Down to the first of a month that is a multiple of `width` months from the month `origin`.
    FloorMonths {
        width: i64,
        origin: i64,
    },
    FloorIsoYear,
    /// Down to a whole minute of a zone's clock, whose offset may have seconds.
    FloorMinute(Zone),
    /// Down to a multiple of `width` days after the instant `origin`, on a zone's clock.
    FloorLocalDays {
        zone: Zone,
        width: i64,
        origin: i64,
    },
    FloorLocalMonths {
        zone: Zone,
        width: i64,
        origin: i64,
    },
    Shift(i64),
    /// To the same wall time, so many days later.
    AddDays(Zone, i64),
    /// From an instant to a wall time.
    ToWall(Zone),
    /// From a wall time to the instant that it means in SQL.
    ToInstant(Zone),
    /// From a wall time to the instant at which it places a row.
    FromWall(Zone),
    /// From a date to the instant at which it places a row.
    FromDate(Calendar),
}

/// A map's value at one argument, and the arguments around it that it treats alike.
#[derive(Debug, Clone, Copy)]
struct Piece {
    value: i64,
    around: Span,
    /// Whether they all have this value. Otherwise they all move equally far.
    is_flat: bool,
}

impl Piece {
    fn down_to_start(around: Span) -> Self {
        Self { value: around.start, around, is_flat: true }
    }

    fn moved(value: i64, around: Span) -> Self {
        Self { value, around, is_flat: false }
    }
}

impl Map {
    /// What [`Self::piece`] needs, and is too slow to look up for each row.
    fn clock(&self) -> Clock {
        match self {
            Self::FloorMinute(zone)
            | Self::FloorLocalDays { zone, .. }
            | Self::FloorLocalMonths { zone, .. }
            | Self::AddDays(zone, _)
            | Self::ToWall(zone)
            | Self::ToInstant(zone) => Clock::of(zone),
            _ => Clock::of(&Zone::utc()),
        }
    }

    #[inline]
    fn piece(&self, clock: &Clock, at: i64) -> Piece {
        let multiple = |at: i64, unit: i64| Span::new(floor(at, unit), floor(at, unit) + unit);
        match self {
            Self::Floor(unit) => Piece::down_to_start(multiple(at, *unit)),
            Self::FloorMonths { width, origin } => {
                let month = floor(month_of(at) - origin, *width) + origin;
                Piece::down_to_start(Span::new(first_of_month(month), first_of_month(month + width)))
            }
            Self::FloorIsoYear => {
                let year = civil(at).iso_week().year().into();
                Piece::down_to_start(Span::new(first_of_iso_year(year), first_of_iso_year(year + 1)))
            }
            Self::FloorMinute(_) => {
                let stretch = clock.around_instant(at);
                let minute = shifted(multiple(at + stretch.offset, MINUTE), -stretch.offset);
                Piece { around: minute.intersect(stretch.span), ..Piece::down_to_start(minute) }
            }
            Self::FloorLocalDays { width, origin, .. } => {
                step_around(at, (at - origin) / DAY / width, |steps| clock.add_days(*origin, steps * width).0)
            }
            Self::FloorLocalMonths { width, origin, .. } => {
                let guess = (month_of(at) - month_of(*origin)) / width;
                step_around(at, guess, |steps| clock.add_months(*origin, steps * width))
            }
            Self::Shift(by) => Piece::moved(at + by, Span::new(-FARTHEST, FARTHEST)),
            Self::AddDays(_, days) => {
                let (value, around) = clock.add_days(at, *days);
                Piece::moved(value, around)
            }
            Self::ToWall(_) => {
                let stretch = clock.around_instant(at);
                Piece::moved(at + stretch.offset, stretch.span)
            }
            Self::ToInstant(_) => {
                let stretch = clock.around_wall(at);
                Piece::moved(at - stretch.offset, stretch.span)
            }
            Self::FromWall(zone) => Piece::moved(zone.reach(at), Span::new(at, at + 1)),
            Self::FromDate(calendar) => Piece::moved(calendar.place_date(at), Span::new(at, at + 1)),
        }
    }
}

/// The last of the rising `boundary`s that is not after `at`. It is near the one numbered `step`.
fn step_around(at: i64, mut step: i64, boundary: impl Fn(i64) -> i64) -> Piece {
    while boundary(step) > at {
        step -= 1;
    }
    while boundary(step + 1) <= at {
        step += 1;
    }
    Piece::down_to_start(Span::new(boundary(step), boundary(step + 1)))
}

/// From the values of a time column to the instants at which they place rows in a table.
pub(super) fn placement(data_type: &DataType, calendar: &Calendar) -> Option<Map> {
    match data_type {
        DataType::Date32 | DataType::Date64 => Some(Map::FromDate(calendar.clone())),
        DataType::Timestamp(_, None) => Some(Map::FromWall(calendar.zone.clone())),
        _ => None,
    }
}

/// Takes the known functions off the outside of `expr`. Returns the rest, and them innermost first.
pub(super) fn peel<'a>(mut expr: &'a Expr, schema: &DFSchema) -> (&'a Expr, Vec<Map>) {
    let mut maps = Vec::new();
    while let Some((inner, mut outer)) = peel_one(expr, schema) {
        outer.append(&mut maps);
        (expr, maps) = (inner, outer);
    }
    (expr, maps)
}

fn peel_one<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<(&'a Expr, Vec<Map>)> {
    match expr {
        Expr::Alias(alias) => Some((&alias.expr, Vec::new())),
        Expr::ScalarFunction(call) => {
            Some((call.args.first()?, call.func.inner().downcast_ref::<Mapped>()?.maps.clone()))
        }
        // An instant stays the same under another zone's name.
        Expr::Cast(Cast { expr: inner, field }) => {
            let is_instant = |ty: &DataType| matches!(ty, DataType::Timestamp(TimeUnit::Microsecond, Some(_)));
            (is_instant(field.data_type()) && is_instant(&inner.get_type(schema).ok()?)).then(|| (&**inner, Vec::new()))
        }
        _ => None,
    }
}
