//! Builds plan nodes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, JoinType, NullEquality};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Aggregate, EmptyRelation, Expr, ExprSchemable, Filter, Join, JoinConstraint, LogicalPlan, Operator, Projection,
    SortExpr, Union, Window, WindowFrame, binary_expr, cast,
};

use super::Binder;
use crate::error::Result;
use crate::sql::typed::Typed;

pub(super) fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

pub(super) fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn named(expr: Expr, column: &Column) -> Expr {
    expr.alias_qualified(column.relation.clone(), &column.name)
}

pub(super) fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?))
}

/// Adds columns to those that a plan has.
pub(super) fn extend(plan: LogicalPlan, more: Vec<Expr>) -> Result<LogicalPlan> {
    if more.is_empty() {
        return Ok(plan);
    }
    let exprs = [columns_of(&plan), more].concat();
    project(plan, exprs)
}

pub(super) fn filter(plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(match balanced(conditions, Operator::And) {
        Some(condition) => LogicalPlan::Filter(Filter::try_new(condition, Arc::new(plan))?),
        None => plan,
    })
}

pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    // DataFusion plans a join without a condition as a product, whatever its kind.
    let always = (kind != JoinType::Inner).then(|| datafusion::logical_expr::lit(true));
    let condition = balanced(conditions, Operator::And).or(always);
    let nulls = NullEquality::NullEqualsNothing;
    let join = Join::try_new(left.into(), right.into(), Vec::new(), condition, kind, JoinConstraint::On, nulls, false);
    Ok(LogicalPlan::Join(join?))
}

pub(super) fn aggregate(plan: LogicalPlan, keys: Vec<Expr>, aggregates: Vec<Expr>) -> Result<LogicalPlan> {
    if keys.is_empty() && aggregates.is_empty() {
        return Ok(one_row());
    }
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), keys, aggregates)?))
}

pub(super) fn window(plan: LogicalPlan, functions: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Window(Window::try_new(functions, Arc::new(plan))?))
}

/// Joins terms in a tree whose depth grows only with the logarithm of their number.
pub(super) fn balanced(mut terms: Vec<Expr>, operator: Operator) -> Option<Expr> {
    if terms.len() <= 1 {
        return terms.pop();
    }
    let right = terms.split_off(terms.len().div_ceil(2));
    Some(binary_expr(balanced(terms, operator)?, operator, balanced(right, operator)?))
}

/// Equal, or both NULL.
pub(super) fn same(a: Expr, b: Expr) -> Expr {
    binary_expr(a, Operator::IsNotDistinctFrom, b)
}

pub(super) fn label(expr: &Expr) -> &str {
    match expr {
        Expr::Column(column) => &column.name,
        Expr::ScalarFunction(call) => call.name(),
        _ => "value",
    }
}

impl Binder<'_> {
    /// A new name for a value: the expression that defines it, and the column.
    pub(super) fn define(&self, value: Typed) -> (Expr, Typed) {
        let column = self.fresh(label(&value.expr));
        (named(value.expr, &column), self.typed(column, value.ty))
    }

    /// A plan with just these values, in order, under new names.
    pub(super) fn rename(&self, plan: LogicalPlan, values: &[Typed]) -> Result<(LogicalPlan, Vec<Typed>)> {
        let (exprs, columns) = values.iter().map(|value| self.define(value.clone())).unzip();
        Ok((project(plan, exprs)?, columns))
    }

    /// A plan with just these values. Those that are columns already keep their names.
    pub(super) fn select_values(&self, plan: LogicalPlan, values: Vec<Typed>) -> Result<(LogicalPlan, Vec<Typed>)> {
        let mut exprs = Vec::new();
        let mut kept = HashSet::new();
        let mut columns = Vec::new();
        for value in values {
            if let Expr::Column(column) = &value.expr {
                exprs.extend(kept.insert(column.clone()).then(|| value.expr.clone()));
                columns.push(value);
            } else {
                let (definition, column) = self.define(value);
                exprs.push(definition);
                columns.push(column);
            }
        }
        Ok((if exprs == columns_of(&plan) { plan } else { project(plan, exprs)? }, columns))
    }

    /// Replaces each of `exprs` that is neither a column nor a constant with a new column of the plan.
    pub(super) fn precompute<'e>(
        &self,
        plan: LogicalPlan,
        exprs: impl Iterator<Item = &'e mut Expr>,
    ) -> Result<LogicalPlan> {
        let mut computed: Vec<(Expr, Column)> = Vec::new();
        for expr in exprs.filter(|expr| !matches!(expr, Expr::Column(_) | Expr::Literal(..))) {
            let at = computed.iter().position(|(known, _)| known == expr).unwrap_or_else(|| {
                computed.push((expr.clone(), self.fresh(label(expr))));
                computed.len() - 1
            });
            *expr = Expr::Column(computed[at].1.clone());
        }
        extend(plan, computed.into_iter().map(|(expr, column)| named(expr, &column)).collect())
    }

    /// The rows of all arms, each of which gives values of the same types.
    pub(super) fn union(&self, arms: Vec<(LogicalPlan, Vec<Typed>)>) -> Result<(LogicalPlan, Vec<Typed>)> {
        let names: Vec<_> = arms[0].1.iter().map(|value| self.fresh(label(&value.expr))).collect();
        let columns = names.iter().zip(&arms[0].1).map(|(name, value)| self.typed(name.clone(), value.ty.clone()));
        let columns = columns.collect();
        let arm = |(plan, values): (LogicalPlan, Vec<Typed>)| {
            project(plan, values.into_iter().zip(&names).map(|(value, name)| named(value.expr, name)).collect())
        };
        Ok((union_of(arms.into_iter().map(arm).collect::<Result<_>>()?)?, columns))
    }

    /// Adds the number of each row within its partition, from 1.
    pub(super) fn number_rows(
        &self,
        plan: LogicalPlan,
        mut partition_by: Vec<Expr>,
        mut order_by: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let plan =
            self.precompute(plan, partition_by.iter_mut().chain(order_by.iter_mut().map(|key| &mut key.expr)))?;
        let mut function = WindowFunction::new(row_number_udwf(), Vec::new());
        function.params.partition_by = partition_by;
        function.params.order_by = order_by;
        function.params.window_frame = WindowFrame::new(Some(true));
        let column = self.fresh("row_number");
        Ok((window(plan, vec![named(function.into(), &column)])?, cast(Expr::Column(column), DataType::Int64)))
    }
}

pub(super) fn union_of(mut arms: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    match arms.len() {
        1 => Ok(arms.remove(0)),
        _ => Ok(LogicalPlan::Union(Union::try_new(arms.into_iter().map(Arc::new).collect())?)),
    }
}

pub(super) fn type_in(expr: &Expr, plan: &LogicalPlan) -> Result<DataType> {
    Ok(expr.get_type(plan.schema())?)
}
