//! `date_trunc`, `time_bucket` and `date_bin`. Each is a chain of maps, also where its unit differs from row to row.

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;

use super::Memo;
use super::civil::{self, MONDAY, is_instant};
use super::clock::{Clock, named_zone};
use super::interval::Interval;
use super::units::{Length, Unit};
use crate::error::{Error, Result};
use crate::sql::library::{Call, Context, Library};
use crate::sql::maps::{Chain, Map, mapped};
use crate::sql::typed::Typed;
use crate::sql::types::{DATE, INTERVAL, TEXT, TIMESTAMP};
use crate::time::{DAY, MINUTE, Zone};

/// Buckets of months count from January 2000, and the others from the Monday after it began.
const YEAR_2000: i64 = 10_957 * DAY;
const MONDAY_IN_2000: i64 = YEAR_2000 + 2 * DAY;

pub(super) fn register(library: &mut Library) {
    library.rewrite("date_trunc datetrunc(text, timestamp) -> timestamp", date_trunc);
    library.rewrite("date_trunc datetrunc(text, timestamptz) -> timestamptz", date_trunc);
    library.private("date_trunc", |call| {
        let zone = is_instant(call.output).then_some(call.zone);
        let mut chains = Memo::new(|unit| Ok(Chain::new(&truncation(Unit::parse(unit)?, zone)?)));
        call.map(|(unit, at): (&str, i64)| chains.get(unit)?.value(at))
    });
    library.kernel("date_trunc datetrunc(text, interval) -> interval", |call| {
        let mut steps = Memo::new(|unit| Unit::parse(unit)?.step());
        call.map(|(unit, interval): (&str, Interval)| Ok(truncate_interval(interval, *steps.get(unit)?)))
    });
    library.stock("date_trunc datetrunc(text, time) -> time", "date_trunc");

    for signature in [
        "time_bucket(interval, timestamp) -> timestamp",
        "time_bucket(interval, timestamp, timestamp) -> timestamp",
        "time_bucket(interval, timestamp, interval) -> timestamp",
        "time_bucket(interval, timestamptz) -> timestamptz",
        "time_bucket(interval, timestamptz, timestamptz) -> timestamptz",
        "time_bucket(interval, timestamptz, interval) -> timestamptz",
        "time_bucket(interval, timestamptz, text) -> timestamptz",
    ] {
        library.rewrite(signature, time_bucket);
    }
    for signature in [
        "time_bucket(interval, date) -> date",
        "time_bucket(interval, date, date) -> date",
        "time_bucket(interval, date, interval) -> date",
    ] {
        library.rewrite(signature, |arguments, context| {
            let widen = |value: Typed| if value.ty == DATE { context.cast(value, &TIMESTAMP) } else { Ok(value) };
            context.cast(time_bucket(arguments.into_iter().map(widen).collect::<Result<_>>()?, context)?, &DATE)
        });
    }
    library.refuse("time_bucket(interval, time, any...)", "add the time to a date, and cast the bucket back to time");
    library.private("time_bucket", buckets_by_row);

    library.rewrite("date_bin(interval, timestamp, timestamp...) -> timestamp", date_bin);
    library.rewrite("date_bin(interval, timestamptz, timestamptz...) -> timestamptz", date_bin);
    library.stock("date_bin(interval, time, time...) -> time", "date_bin");
}

/// `zone` is given for instants.
pub(super) fn truncation(unit: Unit, zone: Option<&Zone>) -> Result<Vec<Map>> {
    let zone = zone.filter(|zone| !zone.is_utc());
    let on_wall = match (unit.step()?, zone) {
        _ if unit == Unit::IsoYear => vec![Map::FloorIsoYear],
        (Length::Months(width), _) => vec![Map::FloorMonths { width, origin: 0 }],
        (Length::Days(days), _) => floor_from(days * DAY, MONDAY),
        (Length::Micros(MINUTE), Some(zone)) => return Ok(vec![Map::FloorMinute(zone.clone())]),
        (Length::Micros(length @ ..=MINUTE), _) => return Ok(vec![Map::Floor(length)]),
        (Length::Micros(length), _) => vec![Map::Floor(length)],
    };
    let Some(zone) = zone else { return Ok(on_wall) };
    Ok([vec![Map::ToWall(zone.clone())], on_wall, vec![Map::ToInstant(zone.clone())]].concat())
}

fn floor_from(width: i64, origin: i64) -> Vec<Map> {
    let phase = origin.rem_euclid(width);
    vec![Map::Shift(-phase), Map::Floor(width), Map::Shift(phase)]
}

fn date_trunc(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let ty = arguments[1].ty.clone();
    let Some(unit) = arguments[0].constant_text() else { return context.private("date_trunc", arguments, ty) };
    let maps = truncation(Unit::parse(unit)?, is_instant(&ty).then_some(context.zone))?;
    Ok(mapped(arguments.remove(1), maps, &ty, context))
}

fn truncate_interval(Interval { months, days, micros }: Interval, step: Length) -> Interval {
    match step {
        Length::Months(step) => Interval { months: months - months % step as i32, days: 0, micros: 0 },
        Length::Days(step) => Interval { months, days: days - days % step as i32, micros: 0 },
        Length::Micros(step) => Interval { months, days, micros: micros - micros % step },
    }
}

/// What fixes the edges of buckets. Without a zone they are counted in UTC.
#[derive(Clone, PartialEq)]
enum Anchor {
    Default,
    Origin(i64),
    Zone(Zone),
}

fn buckets(width: Interval, anchor: &Anchor) -> Result<Vec<Map>> {
    let length = match (width, width.fixed_length()) {
        (Interval { months: months @ 1..=12_000, days: 0, micros: 0 }, _) => Length::Months(months.into()),
        (Interval { days: days @ 1.., micros: 0, .. }, Some(_)) => Length::Days(days.into()),
        (_, Some(micros @ 1..)) => Length::Micros(micros),
        _ => {
            return Err(Error::data(
                "a bucket's width must be positive, under 1,000 years, and not mix months with days or hours",
            ));
        }
    };
    let origin = match anchor {
        Anchor::Origin(origin) => civil::checked(*origin)?,
        _ if width.months == 0 => MONDAY_IN_2000,
        _ => YEAR_2000,
    };
    let Anchor::Zone(zone) = anchor.clone() else {
        return Ok(match length.micros() {
            Some(width) => floor_from(width, origin),
            None => vec![Map::FloorMonths { width: width.months.into(), origin: civil::month_of(origin) }],
        });
    };
    let origin = Clock::of(&zone).instant(origin);
    Ok(match length {
        Length::Months(width) => vec![Map::FloorLocalMonths { zone, width, origin }],
        Length::Days(width) => vec![Map::FloorLocalDays { zone, width, origin }],
        Length::Micros(width) => floor_from(width, origin),
    })
}

fn time_bucket(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let ty = arguments[1].ty.clone();
    if arguments.get(2).is_some_and(|offset| offset.ty == INTERVAL) {
        let offset = arguments.remove(2);
        let in_utc = |value: Typed, ty| mapped(value, Vec::new(), ty, context);
        let moved = context.call("-", vec![in_utc(arguments.remove(1), &TIMESTAMP), offset.clone()])?;
        let bucket = time_bucket(vec![arguments.remove(0), moved], context)?;
        return Ok(in_utc(context.call("+", vec![bucket, offset])?, &ty));
    }
    let anchor = match arguments.get(2) {
        None => Some(Anchor::Default),
        Some(zone) if zone.ty == TEXT => zone.constant_text().map(named_zone).transpose()?.map(Anchor::Zone),
        Some(origin) => constant_time(origin).map(Anchor::Origin),
    };
    match Interval::of_constant(&arguments[0]).zip(anchor) {
        Some((width, anchor)) => Ok(mapped(arguments.remove(1), buckets(width, &anchor)?, &ty, context)),
        None => context.private("time_bucket", arguments, ty),
    }
}

fn constant_time(value: &Typed) -> Option<i64> {
    if let ScalarValue::TimestampMicrosecond(at, _) = value.constant()? { *at } else { None }
}

fn buckets_by_row(call: &Call) -> Result<ArrayRef> {
    let mut chains = Memo::new(|(width, anchor): &(Interval, Anchor)| Ok(Chain::new(&buckets(*width, anchor)?)));
    let mut bucket = |width, at, anchor| chains.get(&(width, anchor))?.value(at);
    let mut zones = Memo::new(named_zone);
    match call.arguments.len() {
        2 => call.map(|(width, at)| bucket(width, at, Anchor::Default)),
        _ if *call.data_type(2) == TEXT => {
            call.map(|(width, at, zone): (_, _, &str)| bucket(width, at, Anchor::Zone(zones.get(zone)?.clone())))
        }
        _ => call.map(|(width, at, origin)| bucket(width, at, Anchor::Origin(origin))),
    }
}

/// Counts in UTC, from 1970 or an origin. Unlike `time_bucket`, months start on the origin's day.
fn date_bin(mut arguments: Vec<Typed>, context: &Context) -> Result<Typed> {
    let ty = arguments[1].ty.clone();
    let width = Interval::of_constant(&arguments[0]);
    let origin = match &arguments[2..] {
        [] => Some(0),
        [origin] if width.is_some_and(|width| width.months == 0) => constant_time(origin),
        _ => None,
    };
    match width.zip(origin) {
        Some((width, origin)) => {
            Ok(mapped(arguments.remove(1), buckets(width, &Anchor::Origin(origin))?, &ty, context))
        }
        None => context.stock("date_bin", arguments, Some(ty)),
    }
}
