//! The functions of time that the engine understands, such as `date_trunc`.
//!
//! For each it knows the value, the range that a range of arguments gives (`image`), and the range
//! of arguments that gives a range (`preimage`). Both ranges may be too wide near a clock change,
//! but never too narrow. Queries compute these functions through [`Mapped`], so what the proof
//! assumes and what runs are the same code.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

use crate::time::{Calendar, DAY, Every, FARTHEST, HOUR, MINUTE, SECOND, Span, Zone, floor};
use crate::values::parse_instant;

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) enum Map {
    /// To the start of the calendar's span.
    Truncate(Calendar),
    /// Down to a multiple.
    Floor(i64),
    Shift(i64),
    /// From an instant to a wall time.
    ToWall(Zone),
    FromWall(Zone),
    /// From a date to the instant at which it places a row.
    FromDate(Calendar),
}

/// No clock change in use moves the clock further.
const CLOCK_CHANGE: i64 = 3 * HOUR;

impl Map {
    /// The value at `at`, and the arguments around it that have the same value.
    fn value(&self, at: i64) -> (i64, Span) {
        let alone = |value| (value, Span::new(at, at + 1));
        match self {
            Self::Truncate(calendar) => {
                let span = calendar.span_at(at);
                (span.start, span)
            }
            Self::Floor(unit) => (floor(at, *unit), Span::new(floor(at, *unit), floor(at, *unit) + unit)),
            Self::Shift(by) => alone(at + by),
            Self::ToWall(zone) => alone(zone.wall(at)),
            Self::FromWall(zone) => alone(zone.reach(at)),
            Self::FromDate(calendar) => alone(calendar.place_date(at)),
        }
    }

    pub fn image(&self, range: Span) -> Span {
        let range = range.map(bounded, bounded);
        match self {
            Self::ToWall(zone) => {
                let offset = |at: i64| zone.offset_at(at.clamp(range.start, range.end - 1));
                range.map(
                    |start| start + offset(start).min(offset(start + CLOCK_CHANGE)),
                    |end| end + offset(end).max(offset(end - CLOCK_CHANGE)),
                )
            }
            Self::FromDate(_) => {
                let dates = Self::Floor(DAY).preimage(range);
                dates.map(|first| self.value(first).0, |end| self.value(end - DAY).0 + 1)
            }
            _ => range.map(|start| self.value(start).0, |end| self.value(end - 1).0 + 1),
        }
    }

    pub fn preimage(&self, range: Span) -> Span {
        let range = range.map(bounded, bounded);
        match self {
            Self::Truncate(_) | Self::Floor(_) => {
                let round_up = |at: i64| self.value(at - 1).1.end;
                range.map(round_up, round_up)
            }
            Self::Shift(by) => range.map(|start| start - by, |end| end - by),
            Self::ToWall(zone) => range.map(
                |start| zone.reach(start),
                |end| zone.instants(end - 1).map_or_else(|| zone.reach(end), |(_, last)| last + 1),
            ),
            // Skipped wall times map to the instant after them, so look from just before the range.
            Self::FromWall(zone) => Self::ToWall(zone.clone())
                .image(range.map(|start| start - 1, |end| end))
                .map(|start| start + 1, |end| end),
            Self::FromDate(calendar) => calendar.dates_within(range),
        }
    }
}

fn bounded(at: i64) -> i64 {
    at.clamp(-FARTHEST, FARTHEST)
}

fn zone_of(name: &str) -> Option<Zone> {
    Zone::parse(name).ok()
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
    use DataType::{Date32, Date64, Timestamp};
    use TimeUnit::{Microsecond, Nanosecond};
    match expr {
        Expr::Alias(alias) => Some((&alias.expr, Vec::new())),
        Expr::Cast(Cast { expr: inner, field }) => match (inner.get_type(schema).ok()?, field.data_type()) {
            (Timestamp(_, from), Timestamp(Microsecond | Nanosecond, to)) if from.is_some() == to.is_some() => {
                Some((inner, Vec::new()))
            }
            (Date32 | Date64, Date32 | Date64 | Timestamp(_, None)) => Some((inner, Vec::new())),
            (Timestamp(_, None), Date32) => Some((inner, vec![Map::Floor(DAY)])),
            _ => None,
        },
        Expr::ScalarFunction(ScalarFunction { func, args }) => match (func.name(), args.as_slice()) {
            ("date_bin", [stride, inner]) => {
                let (days, micros) = interval(stride)?;
                Some((&args[1], vec![Map::Floor(Some(days * DAY + micros).filter(|unit| *unit > 0)?)]))
                    .filter(|_| matches!(inner.get_type(schema), Ok(Timestamp(Microsecond | Nanosecond, _))))
            }
            (_, [inner]) => {
                Some((inner, (func.inner().as_ref() as &dyn std::any::Any).downcast_ref::<Mapped>()?.maps.clone()))
            }
            _ => None,
        },
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Plus | Operator::Minus), right }) => {
            let (inner, (days, micros)) = match (interval(left), interval(right)) {
                (None, Some(by)) => (left, by),
                (Some(by), None) if *op == Operator::Plus => (right, by),
                _ => return None,
            };
            let sign = if *op == Operator::Plus { 1 } else { -1 };
            let (days, micros) = (Map::Shift(sign * days * DAY), Map::Shift(sign * micros));
            match inner.get_type(schema).ok()? {
                Timestamp(Microsecond | Nanosecond, Some(zone)) if days != Map::Shift(0) => {
                    let zone = zone_of(&zone)?;
                    Some((inner, vec![Map::ToWall(zone.clone()), days, Map::FromWall(zone), micros]))
                }
                Timestamp(Microsecond | Nanosecond, _) => Some((inner, vec![days, micros])),
                Date32 if micros == Map::Shift(0) => Some((inner, vec![days])),
                _ => None,
            }
        }
        _ => None,
    }
}

/// The days and microseconds of a literal interval of under 1,000 years that has no months.
fn interval(expr: &Expr) -> Option<(i64, i64)> {
    let Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _) = expr else { return None };
    let plain = length.months == 0 && length.days.unsigned_abs() < 366_000 && length.nanoseconds % 1000 == 0;
    plain.then_some((length.days.into(), length.nanoseconds / 1000))
}

/// Rewrites `date_trunc`, and the casts between dates, wall times and instants, to use [`Mapped`].
/// DataFusion's own are slow, and its casts read instants in UTC whatever their zone.
pub(super) fn lower(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    use DataType::{Date32, Timestamp};
    let (inner, to) = match expr {
        Expr::ScalarFunction(call) if call.name() == "date_trunc" => (call.args.get(1)?, expr.get_type(schema).ok()?),
        Expr::Cast(Cast { expr, field }) => (&**expr, field.data_type().clone()),
        Expr::BinaryExpr(_) => (peel_one(expr, schema)?.0, expr.get_type(schema).ok()?),
        _ => return None,
    };
    let from = inner.get_type(schema).ok()?;
    // Arrow's parser wants seconds, and refuses a time in a repeated hour.
    if let (Expr::Cast(_), Expr::Literal(text, _), Timestamp(TimeUnit::Microsecond, Some(zone))) = (expr, inner, &to)
        && let Some(Some(text)) = text.try_as_str()
    {
        let instant = parse_instant(text, &zone_of(zone)?)?;
        return Some(Expr::Literal(ScalarValue::TimestampMicrosecond(Some(instant), Some(zone.clone())), None));
    }
    let maps = match (expr, &from, &to) {
        (Expr::ScalarFunction(call), Timestamp(_, zone), _) => {
            let Expr::Literal(unit, _) = &call.args[0] else { return None };
            let zone = zone.as_deref().map_or(Some(Zone::utc()), zone_of)?;
            match &*unit.try_as_str()??.to_lowercase() {
                "second" => vec![Map::Floor(SECOND)],
                "minute" => vec![Map::Floor(MINUTE)],
                unit => {
                    vec![Map::Truncate(Calendar::new(Every::NAMES.iter().find(|(name, _)| *name == unit)?.1, zone))]
                }
            }
        }
        // Arrow fails where adding days lands in a repeated or a skipped hour.
        (Expr::BinaryExpr(_), Timestamp(TimeUnit::Microsecond, Some(_)), _) => {
            Some(peel_one(expr, schema)?.1).filter(|maps| matches!(maps[0], Map::ToWall(_)))?
        }
        (Expr::Cast(_), Timestamp(_, Some(zone)), Date32) => {
            let zone = zone_of(zone)?;
            vec![Map::Truncate(Calendar::new(Every::Day, zone.clone())), Map::ToWall(zone), Map::Floor(DAY)]
        }
        (Expr::Cast(_), Date32, Timestamp(_, Some(zone))) => {
            vec![Map::FromDate(Calendar::new(Every::Day, zone_of(zone)?))]
        }
        (Expr::Cast(_), Timestamp(_, Some(zone)), Timestamp(_, None)) => vec![Map::ToWall(zone_of(zone)?)],
        (Expr::Cast(_), Timestamp(_, None), Timestamp(_, Some(zone))) => vec![Map::FromWall(zone_of(zone)?)],
        _ => return None,
    };
    let in_micros = |ty: &DataType| {
        if let Timestamp(_, zone) = ty { Timestamp(TimeUnit::Microsecond, zone.clone()) } else { ty.clone() }
    };
    let cast = |expr: Expr, from: &DataType, to: &DataType| {
        if from == to { expr } else { datafusion::logical_expr::cast(expr, to.clone()) }
    };
    let mapped = Mapped::function(format!("time{maps:?}:{to}"), maps, in_micros(&to));
    let call = mapped.call(vec![cast(inner.clone(), &from, &in_micros(&from))]);
    Some(cast(call, &in_micros(&to), &to))
}

/// Applies maps to a column of dates or microseconds.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Mapped {
    name: String,
    pub maps: Vec<Map>,
    pub output: DataType,
    signature: Signature,
}

impl Mapped {
    pub fn function(name: String, maps: Vec<Map>, output: DataType) -> ScalarUDF {
        Self { name, maps, output, signature: Signature::any(1, Volatility::Immutable) }.into()
    }
}

/// So many rows at a time are tried with the last answer.
const RUN: usize = 256;

impl ScalarUDFImpl for Mapped {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.output.clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let array = args.args[0].to_array(args.number_rows)?;
        let mut values: Vec<i64> = match array.as_primitive_opt::<Date32Type>() {
            Some(dates) => dates.values().iter().map(|days| i64::from(*days).saturating_mul(DAY)).collect(),
            None => array.as_primitive::<TimestampMicrosecondType>().values().to_vec(),
        };
        for map in &self.maps {
            // Neighbouring rows are close in time, so the last answer usually serves.
            let (mut value, mut around) = (0, Span::EMPTY);
            for run in values.chunks_mut(RUN) {
                if around.contains_all(run) {
                    run.fill(value);
                    continue;
                }
                for at in run {
                    if !around.contains(*at) {
                        (value, around) = map.value(bounded(*at));
                    }
                    *at = value;
                }
            }
        }
        let values = Int64Array::new(values.into(), array.nulls().cloned());
        Ok(ColumnarValue::Array(match &self.output {
            DataType::Date32 => Arc::new(values.unary::<_, Date32Type>(|wall| (wall / DAY) as i32)),
            output => Arc::new(values.reinterpret_cast::<TimestampMicrosecondType>().with_data_type(output.clone())),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_and_preimages_are_never_too_narrow() {
        let mut random = fastrand::Rng::with_seed(1);
        let changes = [
            ("America/New_York", "2024-03-10T07:00Z"),
            ("America/New_York", "2024-11-03T06:00Z"),
            ("Australia/Lord_Howe", "2024-04-06T15:00Z"),
            ("Australia/Lord_Howe", "2024-10-05T15:30Z"),
            ("America/Sao_Paulo", "2018-11-04T03:00Z"),
            ("America/St_Johns", "2010-11-07T02:31Z"),
            ("Pacific/Apia", "2011-12-30T10:00Z"),
        ];
        for (name, change) in changes {
            let zone = Zone::parse(name).expect("a zone");
            let change = parse_instant(change, &zone).expect("a time");
            let calendar = |every| Calendar::new(every, zone.clone());
            let maps = [
                Map::Truncate(calendar(Every::Hour)),
                Map::Truncate(calendar(Every::Day)),
                Map::Truncate(calendar(Every::Week)),
                Map::Floor(7 * MINUTE),
                Map::ToWall(zone.clone()),
                Map::FromWall(zone.clone()),
                Map::FromDate(Calendar { offset: 2 * HOUR, ..calendar(Every::Day) }),
            ];
            for map in maps.iter().cycle().take(20_000) {
                let mut near = |at: i64, steps: i64| at + random.i64(0..=steps) * 15 * MINUTE;
                let at = near(change - DAY, 192);
                let at = if matches!(map, Map::FromDate(_)) { floor(at, DAY) } else { at };
                let value = map.value(at).0;
                let mut around = |at: i64| Span::new(2 * at - near(at, 8), near(at, 8) + 1);
                assert!(map.image(around(at)).contains(value), "image of {map:?} at {at}");
                assert!(map.preimage(around(value)).contains(at), "preimage of {map:?} at {at}");
            }
        }
    }
}
