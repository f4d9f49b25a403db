//! Decides from a query's filters whether a partition can hold a matching row.

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::lineage::column_index;
use super::maps::{Map, peel};
use super::scan::InputTable;
use crate::table::PARTITION_KEY;
use crate::time::{Calendar, DAY, Span};

/// A condition that is true of every partition with a matching row.
#[derive(Debug, Clone)]
pub(super) enum Prune {
    Always,
    All(Vec<Prune>),
    Any(Vec<Prune>),
    /// The partition meets this range.
    Time(Span),
    Key(Operator, String),
}

impl Prune {
    pub fn new(filter: &Expr, table: &InputTable, schema: &DFSchema) -> Self {
        let nested = |filter| Self::new(filter, table, schema);
        let compare = |value, op, literal| Self::comparison(value, op, literal, table, schema);
        let found = match filter {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => Some(Self::All(vec![nested(left), nested(right)])),
                Operator::Or => Some(Self::Any(vec![nested(left), nested(right)])),
                _ => compare(left, *op, right).or_else(|| compare(right, op.swap()?, left)),
            },
            Expr::InList(list) if !list.negated => list
                .list
                .iter()
                .map(|item| compare(&list.expr, Operator::Eq, item))
                .collect::<Option<_>>()
                .map(Self::Any),
            _ => None,
        };
        found.unwrap_or(Self::Always)
    }

    fn comparison(value: &Expr, op: Operator, literal: &Expr, table: &InputTable, schema: &DFSchema) -> Option<Self> {
        let Expr::Literal(literal, _) = literal else { return None };
        let (inner, maps) = peel(value, schema);
        let column = column_index(inner, schema)?;
        if table.columns[column].name == PARTITION_KEY {
            return Some(Self::Key(op, literal.try_as_str()??.into()));
        }
        let (at, exact) = micros(literal).filter(|_| table.time == Some(column))?;
        let after = at.checked_add(1)?;
        let range = match op {
            Operator::Eq => Span::new(at, after),
            Operator::Lt if exact => Span::new(i64::MIN, at),
            Operator::Lt | Operator::LtEq => Span::new(i64::MIN, after),
            Operator::Gt => Span::new(after, i64::MAX),
            Operator::GtEq => Span::new(at, i64::MAX),
            _ => return None,
        };
        let range = maps.iter().rev().fold(range, |range, map| map.preimage(range));
        Some(Self::Time(table.placement().as_ref().map_or(range, |place: &Map| place.image(range))))
    }

    pub fn keeps(&self, span: Span, calendar: &Calendar) -> bool {
        match self {
            Self::Always => true,
            Self::All(all) => all.iter().all(|prune| prune.keeps(span, calendar)),
            Self::Any(any) => any.iter().any(|prune| prune.keeps(span, calendar)),
            Self::Time(range) => !range.intersect(span).is_empty(),
            Self::Key(op, literal) => {
                let order = calendar.key(span).cmp(literal);
                match op {
                    Operator::Eq => order.is_eq(),
                    Operator::Lt => order.is_lt(),
                    Operator::LtEq => order.is_le(),
                    Operator::Gt => order.is_gt(),
                    Operator::GtEq => order.is_ge(),
                    _ => true,
                }
            }
        }
    }
}

/// A literal date or time in microseconds, rounded down, and whether that is exact.
fn micros(literal: &ScalarValue) -> Option<(i64, bool)> {
    let (value, unit) = match literal {
        ScalarValue::TimestampNanosecond(nanos, _) => {
            return nanos.map(|nanos| (nanos.div_euclid(1000), nanos % 1000 == 0));
        }
        ScalarValue::TimestampMicrosecond(value, _) => (*value, 1),
        ScalarValue::TimestampMillisecond(value, _) | ScalarValue::Date64(value) => (*value, 1000),
        ScalarValue::TimestampSecond(value, _) => (*value, 1_000_000),
        ScalarValue::Date32(days) => (days.map(i64::from), DAY),
        _ => return None,
    };
    Some((value?.checked_mul(unit)?, true))
}
