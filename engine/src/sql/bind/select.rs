//! `SELECT`: binds its clauses, and stacks their plan nodes in SQL's order.

use std::sync::Arc;

use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, Sort, SortExpr, Unnest, lit};
use datafusion::sql::sqlparser::ast::{self, Distinct, OrderByKind, OrderByOptions, SelectFlavor, Value};

use super::grouping::has_grouping_sets;
use super::plans::{self, named};
use super::scope::{Deferred, Named, Relation};
use super::subquery::references;
use super::{Binder, same_name, unsupported};
use crate::error::{Error, Result};
use crate::sql::keys::{comparable, sort_keys};
use crate::sql::typed::Typed;

/// One item of an ORDER BY.
pub(super) type Ordering = (Typed, OrderByOptions);

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, order_by: Option<&ast::OrderBy>) -> Result<Relation> {
        refuse_other_clauses(select)?;
        let mut from = self.from(&select.from)?;
        if has_grouping_sets(&select.group_by) {
            from = self.with_own_columns(from)?;
        }
        self.within(from.columns, |binder| binder.clauses(from.plan, select, order_by))
    }

    fn clauses(
        &mut self,
        mut plan: LogicalPlan,
        select: &ast::Select,
        order_by: Option<&ast::OrderBy>,
    ) -> Result<Relation> {
        self.scope.order = order_of(&plan);
        self.scope.windows = select.named_window.clone();
        let mut items = match select.flavor {
            SelectFlavor::FromFirstNoSelect => self.star(None, &Default::default())?,
            _ => self.select_list(&select.projection)?,
        };
        if let Some(condition) = &select.selection {
            plan = self.filtered(plan, condition)?;
        }
        let keys = self.group_by(&select.group_by, &items)?;
        self.scope.having_keys = Some(keys.as_ref().map_or_else(Vec::new, |keys| keys.values.clone()));
        let mut having = select.having.iter().map(|condition| self.condition(condition)).collect::<Result<Vec<_>>>()?;
        self.scope.having_keys = None;
        let mut qualify =
            select.qualify.iter().map(|condition| self.condition(condition)).collect::<Result<Vec<_>>>()?;
        let mut order = self.order_by(order_by, &items)?;
        let mut distinct_on = match &select.distinct {
            Some(Distinct::On(keys)) => keys.iter().map(|key| self.sort_value(key, &items)).collect::<Result<_>>()?,
            _ => Vec::new(),
        };

        if keys.is_some() || !having.is_empty() || self.has_aggregates() {
            let later = items.iter_mut().map(|item| &mut item.value).chain(order.iter_mut().map(|(value, _)| value));
            let later = later.chain(&mut having).chain(&mut qualify).chain(&mut distinct_on);
            plan = self.grouped(plan, keys.unwrap_or_default(), later.collect())?;
            self.scope.order.clear();
        }
        let has_unnest = self.scope.deferred.iter().any(|(_, deferred)| matches!(deferred, Deferred::Unnest(_)));
        if (order.is_empty() || !distinct_on.is_empty()) && !has_unnest && select.distinct != Some(Distinct::Distinct) {
            for key in &self.scope.order {
                let options = OrderByOptions { asc: Some(key.asc), nulls_first: Some(key.nulls_first) };
                order.push((Typed::new(key.expr.clone(), plans::type_in(&key.expr, &plan)?), options));
            }
        }
        self.refuse_in(&having, "HAVING", |deferred| matches!(deferred, Deferred::Window(_) | Deferred::Unnest(_)))?;
        plan = plans::filter(self.compute(plan, &having)?, exprs(having))?;
        plan = self.compute_windows(plan)?;
        self.refuse_in(&qualify, "QUALIFY", |deferred| matches!(deferred, Deferred::Unnest(_)))?;
        plan = plans::filter(self.compute(plan, &qualify)?, exprs(qualify))?;
        plan = self.compute_unnests(plan)?;

        // What is sorted by is computed with the select list, and left out afterwards.
        let values =
            items.iter().map(|item| &item.value).chain(order.iter().map(|(value, _)| value)).chain(&distinct_on);
        let mut values: Vec<_> = values.cloned().collect();
        plan = self.compute(plan, &values)?;
        if matches!(select.distinct, Some(Distinct::Distinct)) {
            (plan, values) = self.distinct_sorted(plan, values, items.len())?;
        }
        let (mut plan, mut values) = self.select_shared(plan, values)?;
        let distinct_on = values.split_off(items.len() + order.len());
        let order = values.split_off(items.len()).into_iter().zip(order).map(|(value, (_, options))| (value, options));
        let order = self.sort_exprs(order.collect())?;
        if !distinct_on.is_empty() {
            let keys = distinct_on.into_iter().map(|key| comparable(key, self.context)).collect::<Result<_>>()?;
            let (numbered, number) = self.number_rows(plan, exprs(keys), order.clone())?;
            plan = plans::filter(numbered, vec![number.eq(lit(1_i64))])?;
        }
        let columns = items.into_iter().zip(values).map(|(item, value)| Named::new(item.name, value)).collect();
        Ok(Relation { plan: sort(plan, order), columns })
    }

    /// As `select_values`, with one column for values that are alike, so that `random()` sorts by what it shows.
    fn select_shared(&self, plan: LogicalPlan, values: Vec<Typed>) -> Result<(LogicalPlan, Vec<Typed>)> {
        let mut firsts = std::collections::HashMap::new();
        let mut distinct = Vec::new();
        let place = |value: Typed| {
            let is_known = firsts.contains_key(&value.expr) && !value.expr.is_volatile();
            if !is_known {
                firsts.insert(value.expr.clone(), distinct.len());
                distinct.push(value.clone());
            }
            firsts[&value.expr]
        };
        let places: Vec<_> = values.into_iter().map(place).collect();
        let (plan, columns) = self.select_values(plan, distinct)?;
        Ok((plan, places.into_iter().map(|at| columns[at].clone()).collect()))
    }

    /// Fails if `values` use a deferred value of some kind.
    pub(super) fn refuse_in(&self, values: &[Typed], place: &str, is_refused: fn(&Deferred) -> bool) -> Result<()> {
        let used = values.iter().flat_map(|value| value.expr.column_refs());
        let (what, hint) = match used.filter_map(|column| self.scope.deferred(column)).find(|found| is_refused(found)) {
            None | Some(Deferred::Subquery(_)) => return Ok(()),
            Some(Deferred::Aggregate(_) | Deferred::Grouping(_)) => ("an aggregate", "filter groups with HAVING, or "),
            Some(Deferred::Window(_)) => ("a window function", "filter by one with QUALIFY, or "),
            Some(Deferred::Unnest(_)) => ("unnest", "put it in FROM, or "),
        };
        Err(Error::data(format!("{what} cannot stand in {place}")).hint(format!("{hint}compute it in a subquery")))
    }

    /// The calls of `unnest` run side by side, and those of their results after them.
    fn compute_unnests(&mut self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        loop {
            let is_waiting = |column: &_| {
                matches!(self.scope.deferred(column), Some(Deferred::Unnest(_))) && !plan.schema().has_column(column)
            };
            let ready = self.scope.deferred.iter().filter_map(|(column, deferred)| match deferred {
                Deferred::Unnest(list) if is_waiting(column) && !references(list).iter().any(is_waiting) => {
                    Some((column.clone(), list.clone()))
                }
                _ => None,
            });
            let (columns, lists): (Vec<_>, Vec<_>) = ready.unzip();
            if columns.is_empty() {
                return Ok(plan);
            }
            plan = self.compute_for(plan, lists.iter())?;
            plan = unnest(plan, columns.into_iter().zip(lists).collect())?;
        }
    }

    /// Sorts the result of a set operation or of a query in parentheses.
    pub(super) fn sorted(&mut self, relation: Relation, order_by: Option<&ast::OrderBy>) -> Result<Relation> {
        let Relation { plan, columns } = relation;
        let plan = self.within(columns.clone(), |binder| {
            let order = binder.order_by(order_by, &columns)?;
            let values: Vec<_> = order.iter().map(|(value, _)| value.clone()).collect();
            binder.refuse_in(&values, "the ORDER BY of a set operation", |_| true)?;
            Ok(sort(binder.compute(plan, &values)?, binder.sort_exprs(order)?))
        })?;
        Ok(Relation { plan, columns })
    }

    fn order_by(&mut self, order_by: Option<&ast::OrderBy>, items: &[Named]) -> Result<Vec<Ordering>> {
        match order_by.map(|order_by| &order_by.kind) {
            None => Ok(Vec::new()),
            Some(OrderByKind::All(options)) => Ok(items.iter().map(|item| (item.value.clone(), *options)).collect()),
            Some(OrderByKind::Expressions(keys)) => {
                keys.iter().map(|key| Ok((self.sort_value(&key.expr, items)?, key.options))).collect()
            }
        }
    }

    /// By itself, a number or a name means an item of the select list.
    fn sort_value(&mut self, key: &ast::Expr, items: &[Named]) -> Result<Typed> {
        if let ast::Expr::Identifier(name) = unparenthesised(key) {
            let item = items.iter().find(|item| same_name(&item.name, &name.value)).map(|item| &item.value);
            if let Some(value) = self.scope.alias(&name.value).or(item) {
                return Ok(value.clone());
            }
        }
        numbered(key, items, "ORDER BY")?.map_or_else(|| self.expr(key), Ok)
    }

    pub(super) fn sort_exprs(&self, order: Vec<Ordering>) -> Result<Vec<SortExpr>> {
        let mut exprs = Vec::new();
        for (value, options) in order.into_iter().filter(|(value, _)| value.constant().is_none() && !value.ty.is_null())
        {
            exprs.extend(sort_keys(
                value,
                options.asc != Some(false),
                options.nulls_first == Some(true),
                self.context,
            )?);
        }
        Ok(exprs)
    }
}

pub(super) fn exprs(values: Vec<Typed>) -> Vec<Expr> {
    values.into_iter().map(|value| value.expr).collect()
}

pub(super) fn unparenthesised(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// The item of the select list that `key` gives the number of.
pub(super) fn numbered(key: &ast::Expr, items: &[Named], clause: &str) -> Result<Option<Typed>> {
    let ast::Expr::Value(value) = unparenthesised(key) else { return Ok(None) };
    let Value::Number(digits, _) = &value.value else { return Ok(None) };
    let item = digits.parse::<usize>().ok().and_then(|number| items.get(number.checked_sub(1)?));
    let missing =
        || Error::data(format!("{clause} {digits} is not in the select list, which has {} items", items.len()));
    Ok(Some(item.ok_or_else(missing)?.value.clone()))
}

/// What a query is sorted by. The query around it keeps that order, which DataFusion alone would drop.
pub(super) fn order_of(plan: &LogicalPlan) -> Vec<SortExpr> {
    match plan {
        LogicalPlan::Sort(sort) => sort.expr.clone(),
        LogicalPlan::Limit(_) | LogicalPlan::Extension(_) => order_of(plan.inputs()[0]),
        _ => Vec::new(),
    }
}

fn sort(plan: LogicalPlan, expr: Vec<SortExpr>) -> LogicalPlan {
    if expr.is_empty() { plan } else { LogicalPlan::Sort(Sort { expr, input: Arc::new(plan), fetch: None }) }
}

/// A row for each item of the lists, in the given columns. Shorter lists are padded with NULLs.
pub(super) fn unnest(plan: LogicalPlan, lists: Vec<(datafusion::common::Column, Expr)>) -> Result<LogicalPlan> {
    let columns = lists.iter().map(|(column, _)| column.clone()).collect();
    let plan = plans::extend(plan, lists.into_iter().map(|(column, list)| named(list, &column)).collect())?;
    let options = UnnestOptions { null_handling: NullHandling::Drop, recursions: Vec::new() };
    Ok(LogicalPlan::Unnest(Unnest::try_new(Arc::new(plan), columns, options)?))
}

fn refuse_other_clauses(select: &ast::Select) -> Result<()> {
    let others = [
        (select.top.is_some(), "TOP", "use LIMIT"),
        (select.into.is_some(), "SELECT INTO", "make the query a model"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW", "put unnest in FROM"),
        (!select.sort_by.is_empty(), "SORT BY", "use ORDER BY"),
        (!select.cluster_by.is_empty() || !select.distribute_by.is_empty(), "DISTRIBUTE BY", "leave it out"),
    ];
    others.into_iter().find(|(is_there, ..)| *is_there).map_or(Ok(()), |(_, what, hint)| Err(unsupported(what, hint)))
}
