//! Guesses at how many rows a plan gives, from the rows in the partitions that it reads.

use datafusion::common::JoinType;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Filter, LogicalPlan, Operator};

use crate::sql::scan::{Feeds, InputTable};

/// For what is no table, such as a series.
const UNKNOWN_ROWS: f64 = 1000.0;
const ROWS_PER_GROUP: f64 = 4.0;

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub rows: f64,
    /// The rows before any filter, which bound the distinct values of a key.
    pub keys: f64,
}

impl Size {
    fn of(rows: f64) -> Self {
        Self { rows: rows.max(1.0), keys: rows.max(1.0) }
    }

    pub fn times(self, share: f64) -> Self {
        Self { rows: (self.rows * share).max(1.0), ..self }
    }

    /// Takes one side's key to be unique, as in a join along a foreign key. `distinct` bounds its values.
    pub fn joined(self, other: Self, distinct: f64) -> Self {
        let rows = self.rows * other.rows / distinct.min(self.keys).min(other.keys);
        Self { rows: rows.max(1.0), keys: self.keys.max(other.keys) }
    }
}

/// Without feeds, it goes by each input's own guess.
pub(super) fn size(plan: &LogicalPlan, feeds: Option<&Feeds>) -> Size {
    let of = |plan: &LogicalPlan| size(plan, feeds);
    match plan {
        LogicalPlan::TableScan(scan) => InputTable::of(scan).map_or(Size::of(UNKNOWN_ROWS), |input| {
            let rows = |filters| input.rows_within(filters, feeds) as f64;
            Size { rows: rows(&scan.filters).max(1.0), ..Size::of(rows(&[])) }
        }),
        LogicalPlan::Filter(Filter { predicate, input, .. }) => {
            let size = of(input);
            // Pruning has counted the conditions on time already.
            let time = match &**input {
                LogicalPlan::TableScan(scan) if size.rows < size.keys => {
                    InputTable::of(scan).and_then(InputTable::time_name)
                }
                _ => None,
            };
            let is_counted = |term: &&Expr| term.column_refs().iter().all(|column| Some(&*column.name) == time);
            size.times(split_conjunction(predicate).into_iter().filter(|term| !is_counted(term)).map(share).product())
        }
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => Size::of(1.0),
        LogicalPlan::Aggregate(aggregate) => {
            let input = of(&aggregate.input);
            Size { rows: (input.rows / ROWS_PER_GROUP).max(1.0), ..Size::of(input.keys / ROWS_PER_GROUP) }
        }
        LogicalPlan::Join(join) => {
            let (left, right) = (of(&join.left), of(&join.right));
            let inner = left.joined(right, if join.on.is_empty() { 1.0 } else { f64::MAX });
            let (kept, most, least) = match join.join_type {
                JoinType::Inner => return inner.times(join.filter.as_ref().map_or(1.0, share)),
                JoinType::Left => (inner, f64::MAX, left.rows),
                JoinType::Right => (inner, f64::MAX, right.rows),
                JoinType::Full => (inner, f64::MAX, left.rows.max(right.rows)),
                JoinType::LeftSemi => (left, left.rows, 1.0),
                JoinType::RightSemi => (right, right.rows, 1.0),
                JoinType::LeftAnti | JoinType::LeftMark => return left,
                JoinType::RightAnti | JoinType::RightMark => return right,
            };
            Size { rows: inner.rows.min(most).max(least), ..kept }
        }
        LogicalPlan::Limit(limit) => match (of(&limit.input), limit.get_fetch_type()) {
            (input, Ok(FetchType::Literal(Some(most)))) => input.times((most as f64 / input.rows).min(1.0)),
            (input, _) => input,
        },
        LogicalPlan::EmptyRelation(_) => Size::of(1.0),
        LogicalPlan::Values(values) => Size::of(values.values.len() as f64),
        _ => {
            let sum = |a: Size, b: Size| Size { rows: a.rows + b.rows, keys: a.keys + b.keys };
            plan.inputs().into_iter().map(of).reduce(sum).unwrap_or(Size::of(UNKNOWN_ROWS))
        }
    }
}

/// The share of rows that a condition keeps.
pub(super) fn share(condition: &Expr) -> f64 {
    let unless = |is_negated: bool, share: f64| if is_negated { 1.0 - share } else { share };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => share(left) * share(right),
            Operator::Or => 1.0 - (1.0 - share(left)) * (1.0 - share(right)),
            Operator::Eq | Operator::NotEq => unless(*op == Operator::NotEq, 0.1),
            _ => 0.5,
        },
        Expr::InList(list) => unless(list.negated, (0.05 * list.list.len() as f64).min(0.5)),
        Expr::Like(like) => unless(like.negated, 0.1),
        Expr::Not(inner) => 1.0 - share(inner),
        Expr::IsNull(_) => 0.1,
        Expr::IsNotNull(_) => 0.9,
        _ => 0.5,
    }
}
