//! Finds the functions of time in a plan that DataFusion's own planner has made.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator};

use super::{Map, Mapped};
use crate::time::{Calendar, DAY, Every, MINUTE, SECOND, Zone};
use crate::values::parse_instant;

fn zone_of(name: &str) -> Option<Zone> {
    Zone::parse(name).ok()
}

pub(super) fn peel_one<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<(&'a Expr, Vec<Map>)> {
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
pub(in crate::sql) fn lower(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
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
