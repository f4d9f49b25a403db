//! `PIVOT`, as a grouping with a filtered aggregate for each value, and `UNPIVOT`, as an `unnest` of lists.

use std::collections::HashSet;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, FunctionArguments, PivotValueSource};

use super::grouping::Keys;
use super::plans::{self, balanced};
use super::scope::{Deferred, Named, Relation};
use super::select::{exprs, unnest, unparenthesised};
use super::stars::plain_text;
use super::{Binder, last_part, unsupported};
use crate::error::{Error, Result};
use crate::sql::syntax::PIVOT_GROUPS;
use crate::sql::typed::Typed;
use crate::sql::types::TEXT;
use crate::values::MAX_COLUMNS;

/// The name of some of a pivot's columns, and the values of its rows.
type Heading = (String, Vec<Typed>);

impl Binder<'_> {
    pub(super) fn pivot(
        &mut self,
        input: Relation,
        aggregates: &[ExprWithAlias],
        on: &[ast::Expr],
        source: &PivotValueSource,
    ) -> Result<Relation> {
        let (groups, aggregates): (Vec<_>, Vec<_>) =
            aggregates.iter().partition(|item| groups_in(&item.expr).is_some());
        self.within(input.columns, |binder| {
            let on = binder.exprs(on)?;
            let mut columns = match groups.first().and_then(|item| groups_in(&item.expr)) {
                Some(groups) => binder.select_list(&groups)?,
                None => binder.unused_columns(&on, &aggregates)?,
            };
            let keys = Keys::plain(columns.iter().map(|column| column.value.clone()).collect());
            for (heading, values) in binder.headings(&input.plan, &on, source)? {
                let test =
                    |(key, value): (&Typed, Typed)| binder.compare(Operator::IsNotDistinctFrom, key.clone(), value);
                let tests = on.iter().zip(values).map(test).collect::<Result<_>>()?;
                binder.scope.pivot_filter = balanced(exprs(tests), Operator::And);
                for aggregate in &aggregates {
                    let name = match &aggregate.alias {
                        Some(alias) => format!("{heading}_{}", alias.value),
                        None if aggregates.len() > 1 => format!("{heading}_{}", plain_text(&aggregate.expr)),
                        None => heading.clone(),
                    };
                    columns.push(Named::new(name, binder.expr(&aggregate.expr)?));
                }
            }
            let plan =
                binder.grouped(input.plan, keys, columns.iter_mut().map(|column| &mut column.value).collect())?;
            let values: Vec<_> = columns.iter().map(|column| column.value.clone()).collect();
            binder.refuse_in(&values, "PIVOT", |deferred| {
                matches!(deferred, Deferred::Window(_) | Deferred::Unnest(_))
            })?;
            let plan = binder.compute(plan, &values)?;
            let (plan, values) = binder.select_values(plan, values)?;
            let column = |(column, value): (Named, Typed)| Named::new(column.name, value);
            Ok(Relation { plan, columns: columns.into_iter().zip(values).map(column).collect() })
        })
    }

    fn unused_columns(&mut self, on: &[Typed], aggregates: &[&ExprWithAlias]) -> Result<Vec<Named>> {
        let mut used: Vec<_> = on.iter().map(|value| value.expr.clone()).collect();
        for aggregate in aggregates {
            self.expr(&aggregate.expr)?;
        }
        for (_, deferred) in std::mem::take(&mut self.scope.deferred) {
            if let Deferred::Aggregate(mut aggregation) = deferred {
                used.extend(aggregation.inputs().map(|input| input.clone()));
            }
        }
        let used: HashSet<_> = used.iter().flat_map(|expr| expr.column_refs()).collect();
        let is_unused = |column: &&Named| column.value.expr.try_as_col().is_none_or(|column| !used.contains(column));
        let shown = self.scope.columns.iter().filter(|column| column.is_shown());
        Ok(shown.filter(is_unused).cloned().collect())
    }

    fn headings(&mut self, input: &LogicalPlan, on: &[Typed], source: &PivotValueSource) -> Result<Vec<Heading>> {
        let mut headings: Vec<Heading> = Vec::new();
        match source {
            PivotValueSource::List(items) => {
                for item in items {
                    let value = |expr: &ast::Expr| match expr {
                        ast::Expr::Identifier(name) => Ok(Typed { is_literal: true, ..Typed::text(&name.value) }),
                        expr => self.expr(expr),
                    };
                    let values: Vec<_> = members(&item.expr).iter().map(value).collect::<Result<_>>()?;
                    if values.len() != on.len() {
                        return Err(Error::data("each value of a PIVOT needs one part for each of its columns"));
                    }
                    headings.push((
                        item.alias.as_ref().map_or_else(|| self.heading(&values), |alias| Ok(alias.value.clone()))?,
                        values,
                    ));
                }
            }
            PivotValueSource::Any(_) => {
                let mut combinations = vec![Vec::new()];
                for key in on {
                    let values = self.values_of(input, key)?;
                    if combinations.len() * values.len() > MAX_COLUMNS {
                        return Err(Error::data(format!("the PIVOT would have more than {MAX_COLUMNS} columns")));
                    }
                    let longer = |start: &Vec<Typed>| -> Vec<_> {
                        values.iter().map(|value| [&start[..], std::slice::from_ref(value)].concat()).collect()
                    };
                    combinations = combinations.iter().flat_map(longer).collect();
                }
                for values in combinations {
                    headings.push((self.heading(&values)?, values));
                }
            }
            PivotValueSource::Subquery(_) => return Err(unsupported("a subquery for PIVOT's values", "list them")),
        }
        Ok(headings)
    }

    fn heading(&self, values: &[Typed]) -> Result<String> {
        let part = |value: &Typed| match self.context.cast(value.clone(), &TEXT)? {
            text if text.constant().is_some() => Ok(text.constant_text().unwrap_or("NULL").to_owned()),
            _ => Err(Error::data("the values of a PIVOT must be constants")),
        };
        Ok(values.iter().map(part).collect::<Result<Vec<_>>>()?.join("_"))
    }

    /// The values that a key has in the rows, in order.
    fn values_of(&mut self, input: &LogicalPlan, key: &Typed) -> Result<Vec<Typed>> {
        let run = self.runner.ok_or_else(|| {
            Error::data("a model's columns cannot depend on its rows, so its PIVOT must list the values")
                .hint("write ON column IN ('a', 'b')")
        })?;
        let known = plans::filter(input.clone(), vec![key.expr.clone().is_not_null()])?;
        let (plan, values) = self.distinct(known, vec![key.clone()])?;
        let (plan, _) = self.select_values(plan, values)?;
        let mut values = Vec::new();
        for batch in run(super::query::limit_rows(plan, None, Some(MAX_COLUMNS as i64 + 1)))? {
            for row in 0..batch.num_rows() {
                values.push(ScalarValue::try_from_array(batch.column(0), row)?);
            }
        }
        values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        Ok(values.into_iter().map(Typed::of).collect())
    }

    pub(super) fn unpivot(
        &mut self,
        input: Relation,
        value_names: &ast::Expr,
        name: &ast::Ident,
        items: &[ExprWithAlias],
        keeps_nulls: bool,
    ) -> Result<Relation> {
        let value_names = members(value_names);
        self.within(input.columns, |binder| {
            let mut headings: Vec<Heading> = Vec::new();
            for item in items {
                let listed: Vec<_> = members(&item.expr).iter().cloned().map(ast::SelectItem::UnnamedExpr).collect();
                for row in binder.select_list(&listed)?.chunks(value_names.len()) {
                    let names: Vec<_> = row.iter().map(|column| binder.origin(column)).collect();
                    let heading = item.alias.as_ref().map_or(names.join("_"), |alias| alias.value.clone());
                    headings.push((heading, row.iter().map(|column| column.value.clone()).collect()));
                }
            }
            let listed: Vec<_> = headings.iter().flat_map(|(_, values)| values).cloned().collect();
            if listed.len() != headings.len() * value_names.len() || !binder.scope.deferred.is_empty() {
                return Err(Error::data("each item of an UNPIVOT needs one column for each of its values"));
            }
            let mut columns = binder.unused_columns(&listed, &[])?;
            let kept = columns.len();
            let mut lists =
                vec![(name.value.clone(), headings.iter().map(|(heading, _)| Typed::text(heading)).collect())];
            for (at, name) in value_names.iter().enumerate() {
                let name = if let ast::Expr::Identifier(name) = name { name.value.clone() } else { name.to_string() };
                lists.push((name, headings.iter().map(|(_, values)| values[at].clone()).collect()));
            }
            let mut unnested = Vec::new();
            for (name, items) in lists {
                let (list, item) = binder.as_list(binder.context.call("list_value", items)?)?;
                let column = binder.fresh(&name);
                unnested.push((column.clone(), list.expr));
                columns.push(Named::new(name, binder.typed(column, item)));
            }
            let present = columns[kept + 1..]
                .iter()
                .filter(|_| !keeps_nulls)
                .map(|column| column.value.expr.clone().is_not_null());
            let present = balanced(present.collect(), Operator::Or);
            let plan = plans::filter(unnest(input.plan, unnested)?, present.into_iter().collect())?;
            Ok(Relation {
                plan,
                columns: columns.into_iter().map(|column| Named::new(column.name, column.value)).collect(),
            })
        })
    }

    /// The name of the column that an item of an `UNPIVOT` is computed from.
    fn origin(&self, item: &Named) -> String {
        let used = item.value.expr.column_refs();
        let is_used = |column: &&Named| column.value.expr.try_as_col().is_some_and(|column| used.contains(column));
        let is_plain = item.value.expr.try_as_col().is_some();
        self.scope.columns.iter().find(is_used).filter(|_| !is_plain).unwrap_or(item).name.clone()
    }
}

fn members(expr: &ast::Expr) -> &[ast::Expr] {
    match unparenthesised(expr) {
        ast::Expr::Tuple(members) => members,
        one => std::slice::from_ref(one),
    }
}

fn groups_in(expr: &ast::Expr) -> Option<Vec<ast::SelectItem>> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    let item = |argument: &ast::FunctionArg| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => Some(ast::SelectItem::UnnamedExpr(expr.clone())),
        _ => None,
    };
    list.args.iter().map(item).collect::<Option<_>>().filter(|_| last_part(name) == PIVOT_GROUPS)
}
