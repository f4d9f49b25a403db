//! Joins a plan to a subquery that uses its columns, without running the subquery for each row.
//!
//! The first of three ways that fits is taken:
//!
//! 1. The subquery uses the outer columns only in conditions that can be pulled up into the join.
//! 2. Its top node can be applied after the join. An aggregate without keys can too: it becomes a left join.
//! 3. It is run once for all the values that the outer columns have, its *domain*, and joined back on them. Each of
//!    its nodes carries the domain's columns along, and groups or partitions by them. Where the subquery equates each
//!    with something of its own, that stands in for the domain, and the outer plan is not read a second time.
//!
//! The third is the method of Neumann and Kemper's "Unnesting Arbitrary Queries".

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Aggregate, Expr, Join, LogicalPlan, Unnest, lit, when};

use super::Binder;
use super::domain::Domain;
use super::plans::{self, columns_of, named};
use super::subquery::outer_references;
use crate::error::Result;

pub(super) fn is_correlated(plan: &LogicalPlan, outer: &DFSchema) -> Result<bool> {
    Ok(outer_references(plan)?.iter().any(|column| outer.has_column(column)))
}

pub(super) fn uses(expr: &Expr, outer: &DFSchema) -> bool {
    let is_use = |expr: &Expr| Ok(matches!(expr, Expr::OuterReferenceColumn(_, column) if outer.has_column(column)));
    expr.exists(is_use).unwrap_or(true)
}

/// An expression of the subquery, for use above the join.
pub(super) fn joined(expr: Expr, outer: &DFSchema) -> Result<Expr> {
    let resolve = |expr: Expr| {
        Ok(match expr {
            Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => Transformed::yes(column.into()),
            other => Transformed::no(other),
        })
    };
    Ok(expr.transform_up(resolve)?.data)
}

pub(super) fn owned(plan: &Arc<LogicalPlan>) -> LogicalPlan {
    (**plan).clone()
}

impl Binder<'_> {
    /// `kind` is an inner, left, semi or anti join. The result may have columns that neither side had.
    pub(super) fn dependent_join(
        &self,
        outer: LogicalPlan,
        inner: LogicalPlan,
        kind: JoinType,
        mut conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let schema = outer.schema().clone();
        if kind == JoinType::Inner && inner == plans::one_row() {
            return plans::filter(outer, conditions);
        }
        if let Some(inner) = pull_up(&inner, &schema, &mut conditions)? {
            let conditions =
                conditions.into_iter().map(|condition| joined(condition, &schema)).collect::<Result<_>>()?;
            return plans::join(outer, inner, kind, conditions);
        }
        if kind == JoinType::Inner
            && let Some(plan) = self.apply_above(&outer, &inner)?
        {
            return plans::filter(plan, conditions);
        }
        let domain = Domain::new(self, &outer, &inner)?;
        let inner = domain.push(&inner)?;
        conditions.extend(domain.matches(&inner)?);
        plans::join(domain.outer(), inner.plan, kind, conditions)
    }

    fn apply_above(&self, outer: &LogicalPlan, inner: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let schema = outer.schema();
        let below = |input| self.dependent_join(outer.clone(), owned(input), JoinType::Inner, Vec::new());
        Ok(Some(match inner {
            LogicalPlan::Projection(projection) => {
                let exprs = projection.expr.iter().map(|expr| joined(expr.clone(), schema));
                plans::project(
                    below(&projection.input)?,
                    columns_of(outer).into_iter().map(Ok).chain(exprs).collect::<Result<_>>()?,
                )?
            }
            LogicalPlan::Filter(filter) => {
                plans::filter(below(&filter.input)?, vec![joined(filter.predicate.clone(), schema)?])?
            }
            LogicalPlan::Sort(sort) => below(&sort.input)?,
            LogicalPlan::Unnest(unnest) => {
                let input = Arc::new(below(&unnest.input)?);
                LogicalPlan::Unnest(Unnest::try_new(input, unnest.exec_columns.clone(), unnest.options.clone())?)
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                let domain = Domain::new(self, outer, inner)?;
                let (groups, results) = domain.groups(aggregate)?;
                let matches = domain.matches(&groups)?;
                let plan = plans::join(domain.outer(), groups.plan, JoinType::Left, matches)?;
                plans::project(plan, [columns_of(outer), results].concat())?
            }
            _ => return Ok(None),
        }))
    }

    /// An aggregate's calls under new names, and expressions that give the old names their values for no rows too.
    pub(super) fn with_defaults(&self, aggregate: &Aggregate) -> Result<(Vec<Expr>, Vec<Expr>)> {
        let mut calls = Vec::new();
        let mut results = Vec::new();
        for (call, (qualifier, field)) in aggregate.aggr_expr.iter().zip(aggregate.schema.iter()) {
            let call = call.clone().unalias();
            let column = self.fresh(field.name());
            let mut result = Expr::Column(column.clone());
            if let Expr::AggregateFunction(call) = &call
                && let default = call.func.default_value(field.data_type())?
                && !default.is_null()
            {
                result = when(result.clone().is_null(), lit(default)).otherwise(result)?;
            }
            calls.push(named(call, &column));
            results.push(named(result, &Column::from((qualifier, field))));
        }
        Ok((calls, results))
    }
}

/// The plan without its conditions on outer columns, which are added to `conditions`; or `None` if it has other uses.
fn pull_up(plan: &LogicalPlan, outer: &DFSchema, conditions: &mut Vec<Expr>) -> Result<Option<LogicalPlan>> {
    if !is_correlated(plan, outer)? {
        return Ok(Some(plan.clone()));
    }
    let mut pulled = Vec::new();
    let split = |condition: &Expr, pulled: &mut Vec<Expr>| {
        let (correlated, own): (Vec<_>, Vec<_>) =
            split_conjunction_owned(condition.clone()).into_iter().partition(|term| uses(term, outer));
        pulled.extend(correlated);
        own
    };
    let rest = match plan {
        LogicalPlan::Filter(filter) => {
            let Some(input) = pull_up(&filter.input, outer, &mut pulled)? else { return Ok(None) };
            plans::filter(input, split(&filter.predicate, &mut pulled))?
        }
        LogicalPlan::Projection(projection) if !projection.expr.iter().any(|expr| uses(expr, outer)) => {
            let Some(input) = pull_up(&projection.input, outer, &mut pulled)? else { return Ok(None) };
            let mut exprs = projection.expr.clone();
            for column in
                pulled.iter().flat_map(super::subquery::references).filter(|column| input.schema().has_column(column))
            {
                let column = Expr::Column(column);
                exprs.extend((!exprs.contains(&column)).then_some(column));
            }
            plans::project(input, exprs)?
        }
        LogicalPlan::Sort(sort) => return pull_up(&sort.input, outer, conditions),
        LogicalPlan::Join(Join { left, right, filter, join_type: JoinType::Inner, .. }) => {
            let Some(left) = pull_up(left, outer, &mut pulled)? else { return Ok(None) };
            let Some(right) = pull_up(right, outer, &mut pulled)? else { return Ok(None) };
            let own = filter.as_ref().map_or_else(Vec::new, |condition| split(condition, &mut pulled));
            plans::join(left, right, JoinType::Inner, own)?
        }
        LogicalPlan::Join(Join { left, right, filter, join_type, .. })
            if *join_type != JoinType::Full
                && !is_correlated(right, outer)?
                && !filter.iter().any(|condition| uses(condition, outer)) =>
        {
            let Some(left) = pull_up(left, outer, &mut pulled)? else { return Ok(None) };
            plans::join(left, owned(right), *join_type, filter.iter().flat_map(split_conjunction).cloned().collect())?
        }
        _ => return Ok(None),
    };
    conditions.append(&mut pulled);
    Ok(Some(rest))
}
