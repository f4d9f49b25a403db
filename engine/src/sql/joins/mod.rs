//! Orders a plan's joins. DataFusion keeps the order that a query is written in, and builds each hash
//! table on the left side, so this puts selective joins first and the smaller side left.

mod estimate;
mod inner;
mod sieve;

use std::cell::Cell;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Join, JoinConstraint, LogicalPlan, Operator, Projection,
};
use estimate::size;
use inner::InnerJoins;
pub(super) use sieve::add_sieves;

use super::scan::Feeds;

pub(super) struct JoinOrder<'a> {
    feeds: Option<&'a Feeds>,
    /// If not, it only chooses each join's sides.
    moves_tables: bool,
    /// The rows that go into hash tables, and those that are looked up in them.
    work: Cell<(f64, f64)>,
}

impl<'a> JoinOrder<'a> {
    pub fn new(feeds: Option<&'a Feeds>, moves_tables: bool) -> Self {
        Self { feeds, moves_tables, work: Cell::default() }
    }

    /// Whether the joins are quicker with one core building each table than with all their rows dealt out by key.
    pub fn are_tables_small(&self, cores: usize) -> bool {
        let (built, probed) = self.work.get();
        built * (cores as f64 - 1.0) <= probed
    }

    pub fn order(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if let Some(ordered) =
            InnerJoins::gather(&plan).filter(|_| self.moves_tables).and_then(|joins| joins.order(&plan, self))
        {
            return Ok(ordered);
        }
        let order = |plan| self.order(plan).map(Transformed::yes);
        match plan.map_subqueries(order)?.data {
            LogicalPlan::Join(join) => match self.pushed_down(&join) {
                Some(pushed) => Ok(pushed),
                None => match LogicalPlan::Join(join).map_children(order).data()? {
                    LogicalPlan::Join(join) => self.smaller_first(join),
                    other => Ok(other),
                },
            },
            other => other.map_children(order).data(),
        }
    }

    /// A semi join filters one table. It does so first, if the joins around that table would add rows.
    fn pushed_down(&self, semi: &Join) -> Option<LogicalPlan> {
        let mut joins = InnerJoins::gather(&semi.left)
            .filter(|_| self.moves_tables && semi.join_type == JoinType::LeftSemi && !can_fail(semi))?;
        let conditions = semi.on.iter().map(|(left, _)| left).chain(&semi.filter);
        let used: Vec<_> =
            conditions.flat_map(Expr::column_refs).filter(|column| !gives(&semi.right, column)).collect();
        let table = joins.tables.iter_mut().find(|table| used.iter().all(|column| gives(table, column)))?;
        if size(table, self.feeds).rows >= size(&semi.left, self.feeds).rows {
            return None;
        }
        let (left, schema) = (Arc::new(table.clone()), table.schema().clone());
        *table = LogicalPlan::Join(Join { left, schema, ..semi.clone() });
        joins.order(&semi.left, self)
    }

    fn smaller_first(&self, join: Join) -> Result<LogicalPlan> {
        let (left, right) = (size(&join.left, self.feeds).rows, size(&join.right, self.feeds).rows);
        if left <= right || join.null_aware {
            self.count(left, right);
            return Ok(LogicalPlan::Join(join));
        }
        self.count(right, left);
        let Join { left, right, on, filter, join_type, schema, null_equality, .. } = join;
        let on = on.into_iter().map(|(left, right)| (right, left)).collect();
        project(joined([right, left], on, filter, join_type.swap(), null_equality)?, schema.columns())
    }

    fn count(&self, built: f64, probed: f64) {
        self.work.update(|(all_built, all_probed)| (all_built + built, all_probed + probed));
    }
}

/// By its exact name: a schema would take `id` for `a.id`.
fn gives(plan: &LogicalPlan, column: &Column) -> bool {
    plan.schema().iter().any(|(table, field)| table == column.relation.as_ref() && *field.name() == column.name)
}

/// Such conditions must not meet rows that an earlier join was written to remove.
fn can_fail(join: &Join) -> bool {
    let schema = merge_schema(&[&join.left, &join.right]);
    let fails = |expr: &Expr| {
        Ok(match expr {
            Expr::Cast(Cast { expr, field }) => match (expr.get_type(&schema)?, field.data_type()) {
                (from, DataType::Int64) => !from.is_signed_integer(),
                (_, to) => *to != DataType::Utf8View,
            },
            Expr::BinaryExpr(BinaryExpr { op, .. }) => matches!(op, Operator::Divide | Operator::Modulo),
            Expr::Column(_) | Expr::Literal(..) | Expr::InList(_) | Expr::Like(_) => false,
            Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => false,
            _ => true,
        })
    };
    let mut conditions = join.on.iter().flat_map(|(a, b)| [a, b]).chain(&join.filter);
    conditions.any(|condition| condition.exists(fails).unwrap_or(true))
}

fn joined(
    [left, right]: [Arc<LogicalPlan>; 2],
    on: Vec<(Expr, Expr)>,
    filter: Option<Expr>,
    join_type: JoinType,
    nulls: NullEquality,
) -> Result<LogicalPlan> {
    Join::try_new(left, right, on, filter, join_type, JoinConstraint::On, nulls, false).map(LogicalPlan::Join)
}

fn project(plan: LogicalPlan, columns: Vec<Column>) -> Result<LogicalPlan> {
    if plan.schema().columns() == columns {
        return Ok(plan);
    }
    Projection::try_new(columns.into_iter().map(Expr::Column).collect(), plan.into()).map(LogicalPlan::Projection)
}
