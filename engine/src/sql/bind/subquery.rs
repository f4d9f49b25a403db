//! Subqueries in expressions.
//!
//! Each becomes a plan with exactly one row, which is joined to the rows that need it. `EXISTS` counts rows, and `IN`
//! counts the matches and the comparisons that are NULL. In a `WHERE`, both are plain semi or anti joins.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Subquery, lit, when};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::Binder;
use super::aggregates::Modifiers;
use super::grouping::Keys;
use super::plans::{self, balanced, named};
use super::query::limit_rows;
use super::scope::{Deferred, Relation};
use super::select::{exprs, order_of, unparenthesised};
use crate::error::{Error, Result, quote};
use crate::sql::typed::Typed;

/// The columns that an expression uses, of its own query or of one around it.
pub(super) fn references(expr: &Expr) -> Vec<Column> {
    let mut found = Vec::new();
    let _ = expr.apply(|expr| {
        if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = expr {
            found.push(column.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// The columns of enclosing queries that a plan uses.
pub(super) fn outer_references(plan: &LogicalPlan) -> Result<HashSet<Column>> {
    let mut found = HashSet::new();
    let mut note = |expr: &Expr| {
        if let Expr::OuterReferenceColumn(_, column) = expr {
            found.insert(column.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|node| node.apply_expressions(|expr| expr.apply(&mut note)))?;
    Ok(found)
}

impl Binder<'_> {
    pub(super) fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let Relation { plan, columns } = self.query(query)?;
        let [column] = &columns[..] else { return Err(wrong_width(1, columns.len())) };
        if has_one_row(&plan) {
            return self.one_value(plan, column.value.clone());
        }
        // Two rows are enough to tell that there are too many.
        let plan = if outer_references(&plan)?.is_empty() { limit_rows(plan, None, Some(2)) } else { plan };
        self.summary(plan, |binder| {
            let arguments = vec![binder.plain_aggregate("first", vec![column.value.clone()])?, binder.count(None)?];
            binder.context.private("only_row", arguments, column.value.ty.clone())
        })
    }

    /// `ARRAY(SELECT …)`
    pub(super) fn list_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let Relation { plan, columns } = self.query(query)?;
        let [column] = &columns[..] else { return Err(wrong_width(1, columns.len())) };
        let order_by = order_of(&plan);
        self.summary(plan, |binder| {
            let list =
                binder.aggregate("list", vec![column.value.clone()], Modifiers { order_by, ..Modifiers::default() })?;
            binder.context.call("coalesce", vec![list, binder.context.call("list_value", Vec::new())?])
        })
    }

    pub(super) fn exists(&mut self, query: &ast::Query) -> Result<Typed> {
        let plan = self.query(query)?.plan;
        self.has_rows(plan)
    }

    fn has_rows(&mut self, plan: LogicalPlan) -> Result<Typed> {
        let plan = rows_only(plan)?;
        let plan = if outer_references(&plan)?.is_empty() { limit_rows(plan, None, Some(1)) } else { plan };
        self.summary(plan, |binder| Ok(Typed::new(binder.count(None)?.expr.gt(lit(0_i64)), DataType::Boolean)))
    }

    /// `operand op ANY (rows)`
    pub(super) fn any_row(&mut self, operand: &ast::Expr, operator: Operator, rows: Relation) -> Result<Typed> {
        let pairs = self.pairs(operand, operator, &rows)?;
        let matched = self.has_rows(plans::filter(rows.plan.clone(), vec![comparison(&pairs, operator)])?)?;
        let unknown = self.is_unknown_for_any(&pairs, operator, rows.plan)?;
        let value = when(matched.expr, lit(true)).when(!unknown, lit(false)).end()?;
        Ok(Typed::new(value, DataType::Boolean))
    }

    /// Whether the comparison is NULL for any row.
    fn is_unknown_for_any(&mut self, pairs: &[Pair], operator: Operator, rows: LogicalPlan) -> Result<Expr> {
        let [pair] = pairs else {
            return Ok(self.has_rows(plans::filter(rows, vec![comparison(pairs, operator).is_null()])?)?.expr);
        };
        // 0 if there are no rows, 2 if one is NULL, and otherwise 1.
        let state = self.summary(rows, |binder| {
            let has_null = binder.count(Some(pair.inner.clone().is_null()))?.expr.gt(lit(0_i64));
            let has_rows = binder.count(None)?.expr.gt(lit(0_i64));
            Ok(Typed::new(
                when(has_null, lit(2_i32)).when(has_rows, lit(1_i32)).otherwise(lit(0_i32))?,
                DataType::Int32,
            ))
        })?;
        Ok(state.expr.gt(when(pair.own.clone().is_null(), lit(0_i32)).otherwise(lit(1_i32))?))
    }

    fn pairs(&mut self, operand: &ast::Expr, operator: Operator, rows: &Relation) -> Result<Vec<Pair>> {
        let operands = match unparenthesised(operand) {
            ast::Expr::Tuple(members) if rows.columns.len() > 1 => self.exprs(members)?,
            one => vec![self.expr(one)?],
        };
        if operands.len() != rows.columns.len() {
            return Err(wrong_width(operands.len(), rows.columns.len()));
        }
        if operands.len() > 1 && operator != Operator::Eq {
            return Err(Error::data("rows of several columns can only be compared with IN and NOT IN"));
        }
        let pair = |(operand, column): (Typed, &super::scope::Named)| {
            let mut sides = exprs(self.comparands(vec![operand, column.value.clone()], operator)?);
            let inner = sides.remove(1);
            Ok(Pair { outer: self.as_outer(sides[0].clone())?, own: sides.remove(0), inner })
        };
        operands.into_iter().zip(&rows.columns).map(pair).collect()
    }

    fn count(&mut self, filter: Option<Expr>) -> Result<Typed> {
        self.aggregate("count", Vec::new(), Modifiers { filter, ..Modifiers::default() })
    }

    /// A value of aggregates over all rows of a subquery.
    fn summary(&mut self, rows: LogicalPlan, value: impl FnOnce(&mut Self) -> Result<Typed>) -> Result<Typed> {
        let (plan, value) = self.within(Vec::new(), |binder| {
            let value = value(binder)?;
            Ok((binder.grouped(rows, Keys::default(), Vec::new())?, value))
        })?;
        self.one_value(plan, value)
    }

    fn one_value(&mut self, one_row: LogicalPlan, value: Typed) -> Result<Typed> {
        let column = self.fresh("subquery");
        let plan = plans::project(one_row, vec![named(value.expr, &column)])?;
        let runs_once = self.context.state.config_options().optimizer.enable_physical_uncorrelated_scalar_subquery;
        if runs_once && outer_references(&plan)?.is_empty() && !self.is_in_recursion() {
            let subquery =
                Subquery { subquery: Arc::new(plan), outer_ref_columns: Vec::new(), spans: Default::default() };
            return Ok(Typed::new(Expr::ScalarSubquery(subquery), value.ty));
        }
        self.scope.deferred.push((column.clone(), Deferred::Subquery(plan)));
        Ok(self.typed(column, value.ty))
    }

    /// Joins the subqueries that `values` need, and checks that the plan has their other columns.
    pub(super) fn compute(&mut self, plan: LogicalPlan, values: &[Typed]) -> Result<LogicalPlan> {
        self.compute_for(plan, values.iter().map(|value| &value.expr))
    }

    pub(super) fn compute_for<'e>(
        &mut self,
        plan: LogicalPlan,
        exprs: impl Iterator<Item = &'e Expr>,
    ) -> Result<LogicalPlan> {
        self.provide(plan, exprs.flat_map(references).collect())
    }

    fn provide(&mut self, mut plan: LogicalPlan, columns: Vec<Column>) -> Result<LogicalPlan> {
        let mut present: HashSet<_> = plan.schema().columns().into_iter().collect();
        for column in columns {
            if present.contains(&column) || !self.is_own(&column) {
                continue;
            }
            let Some(Deferred::Subquery(subquery)) = self.scope.deferred(&column).cloned() else {
                let own = self.scope.columns.iter().find(|own| own.value.expr.try_as_col() == Some(&column));
                let name = own.map_or("a value".into(), |own| format!("the column {}", quote(&own.name)));
                return Err(Error::data(format!("{name} is neither in GROUP BY nor inside an aggregate"))
                    .hint("add it to GROUP BY, or use any_value()"));
            };
            let mut needed: Vec<_> = outer_references(&subquery)?.into_iter().collect();
            needed.sort();
            plan = self.provide(plan, needed)?;
            plan = self.dependent_join(plan, subquery, JoinType::Inner, Vec::new())?;
            present = plan.schema().columns().into_iter().collect();
        }
        Ok(plan)
    }

    /// Whether a column belongs to the query that is being bound.
    pub(super) fn is_own(&self, column: &Column) -> bool {
        self.scope.deferred(column).is_some()
            || self.scope.columns.iter().any(|own| own.value.expr.try_as_col() == Some(column))
    }

    /// The columns of this query that an expression uses, also through its subqueries.
    pub(super) fn transitive_references(&self, expr: &Expr) -> Vec<Column> {
        let mut found = references(expr);
        let mut at = 0;
        while let Some(column) = found.get(at) {
            if let Some(Deferred::Subquery(plan)) = self.scope.deferred(column) {
                found.extend(outer_references(plan).unwrap_or_default());
            }
            at += 1;
        }
        found.retain(|column| self.is_own(column));
        found
    }

    /// Applies a `WHERE`. Its plain conditions come first, so that subqueries are asked about fewer rows.
    pub(super) fn filtered(&mut self, plan: LogicalPlan, condition: &ast::Expr) -> Result<LogicalPlan> {
        let mut conditions = Vec::new();
        let mut joins = Vec::new();
        for term in super::conditions::terms(condition, &BinaryOperator::And) {
            match membership(term, false) {
                Some((None, query, is_negated)) => joins.push((rows_only(self.query(query)?.plan)?, is_negated)),
                Some((Some(operand), query, is_negated)) => {
                    let rows = self.query(query)?;
                    let pairs = self.pairs(operand, Operator::Eq, &rows)?;
                    let operands: Vec<_> =
                        pairs.iter().map(|pair| Typed::new(pair.own.clone(), DataType::Null)).collect();
                    self.refuse_in(&operands, "WHERE", |_| true)?;
                    joins.push((plans::filter(rows.plan.clone(), vec![comparison(&pairs, Operator::Eq)])?, is_negated));
                    if is_negated {
                        conditions.push(Typed::new(
                            !self.is_unknown_for_any(&pairs, Operator::Eq, rows.plan)?,
                            DataType::Boolean,
                        ));
                    }
                }
                None => conditions.push(self.condition(term)?),
            }
        }
        self.refuse_in(&conditions, "WHERE", |_| true)?;
        let is_plain =
            |condition: &Typed| references(&condition.expr).iter().all(|column| self.scope.deferred(column).is_none());
        let (plain, others): (Vec<_>, Vec<_>) = conditions.into_iter().partition(is_plain);
        let mut plan = plans::filter(plan, exprs(plain))?;
        for (rows, is_negated) in joins {
            let mut needed: Vec<_> = outer_references(&rows)?.into_iter().collect();
            needed.sort();
            plan = self.provide(plan, needed)?;
            plan = self.dependent_join(
                plan,
                rows,
                if is_negated { JoinType::LeftAnti } else { JoinType::LeftSemi },
                Vec::new(),
            )?;
        }
        plans::filter(self.compute(plan, &others)?, exprs(others))
    }
}

/// An operand, as its own query and as the subquery refer to it, and the subquery's column that it is compared with.
struct Pair {
    own: Expr,
    outer: Expr,
    inner: Expr,
}

fn comparison(pairs: &[Pair], operator: Operator) -> Expr {
    let compare = |pair: &Pair| datafusion::logical_expr::binary_expr(pair.outer.clone(), operator, pair.inner.clone());
    balanced(pairs.iter().map(compare).collect(), Operator::And).unwrap_or(lit(true))
}

/// The operand, if any, the subquery and the negation of an `IN` or an `EXISTS`.
fn membership(term: &ast::Expr, is_negated: bool) -> Option<(Option<&ast::Expr>, &ast::Query, bool)> {
    match unparenthesised(term) {
        ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => membership(expr, !is_negated),
        ast::Expr::Exists { subquery, negated } => Some((None, subquery, *negated != is_negated)),
        ast::Expr::InSubquery { expr, subquery, negated } => Some((Some(expr), subquery, *negated != is_negated)),
        _ => None,
    }
}

/// Without the nodes that do not change whether there are rows.
fn rows_only(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Projection(projection) => rows_only(Arc::unwrap_or_clone(projection.input)),
        LogicalPlan::Sort(sort) => rows_only(Arc::unwrap_or_clone(sort.input)),
        other => Ok(other),
    }
}

fn has_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => has_one_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}

fn wrong_width(wanted: usize, found: usize) -> Error {
    Error::data(format!("the number of the subquery's columns is {found}, and must be {wanted} here"))
}
