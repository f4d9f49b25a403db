//! Orders a plan's joins. DataFusion keeps the order that a query is written in, and builds each hash
//! table on the left side, so this puts selective joins first and the smaller side left.

mod estimate;
mod inner;

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::logical_expr::{Expr, Join, JoinConstraint, LogicalPlan, Projection};
use estimate::size;
use inner::InnerJoins;

use super::scan::Feeds;

pub(super) struct JoinOrder<'a> {
    feeds: Option<&'a Feeds>,
    /// The rows that go into hash tables, and those that are looked up in them.
    work: Cell<(f64, f64)>,
}

impl<'a> JoinOrder<'a> {
    pub fn new(feeds: Option<&'a Feeds>) -> Self {
        Self { feeds, work: Cell::default() }
    }

    /// Whether the joins are quicker with one core building each table than with all their rows dealt out by key.
    pub fn are_tables_small(&self, cores: usize) -> bool {
        let (built, probed) = self.work.get();
        built * (cores as f64 - 1.0) <= probed
    }

    pub fn order(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if let Some(ordered) = InnerJoins::gather(&plan).and_then(|joins| joins.order(&plan, self)) {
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
        let mut joins = InnerJoins::gather(&semi.left).filter(|_| semi.join_type == JoinType::LeftSemi)?;
        let conditions = semi.on.iter().map(|(left, _)| left).chain(&semi.filter);
        let used: Vec<_> =
            conditions.flat_map(Expr::column_refs).filter(|column| !semi.right.schema().has_column(column)).collect();
        let table =
            joins.tables.iter_mut().find(|table| used.iter().all(|column| table.schema().has_column(column)))?;
        if size(table, self.feeds).rows >= size(&semi.left, self.feeds).rows {
            return None;
        }
        let (left, schema) = (Arc::new(table.clone()), table.schema().clone());
        *table = LogicalPlan::Join(Join { left, schema, ..semi.clone() });
        joins.order(&semi.left, self)
    }

    fn smaller_first(&self, join: Join) -> Result<LogicalPlan> {
        let (left, right) = (size(&join.left, self.feeds).rows, size(&join.right, self.feeds).rows);
        let is_marking = matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark);
        if left <= right || join.null_aware || is_marking {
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
