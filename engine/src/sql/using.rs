//! Rewrites joins with `USING` or `NATURAL` to use `ON`.
//!
//! Such a join has one column for each key, holding the value of whichever side has a row. DataFusion
//! keeps both sides' columns and picks one by the order of the tables' names, which gives NULL in an
//! outer join. Here each unqualified key, and `*`, is spelled out.

use std::ops::ControlFlow;

use datafusion::sql::parser::DFParser;
use datafusion::sql::sqlparser::ast::{
    Cte, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, OrderByKind, Query, Select, SelectItem, SetExpr,
    TableFactor, TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

use super::identifier;
use crate::error::{Error, Result};

/// Gives the names of a query's columns.
pub(super) type Describe<'a> = &'a dyn Fn(&str) -> Result<Vec<String>>;

pub(super) fn spell_out(statement: &mut impl VisitMut, describe: Describe) -> Result<()> {
    statement.visit(&mut Rewriter { describe, scopes: Vec::new(), aliases: 0 }).break_value().map_or(Ok(()), Err)
}

struct Rewriter<'a> {
    describe: Describe<'a>,
    /// For each enclosing query, the start of its text: `WITH …`, or nothing.
    scopes: Vec<String>,
    aliases: usize,
}

/// A column that `*` gives.
struct Output {
    name: String,
    value: Expr,
    is_key: bool,
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.scopes.push(String::new());
        self.query(query).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    /// Reaches the arms of a union; a query's own `SELECT` is done by then.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.select(select).map_or_else(ControlFlow::Break, |_| ControlFlow::Continue(()))
    }
}

fn parse(sql: &str) -> Result<Expr> {
    Ok(DFParser::parse_sql_into_expr(sql)?.expr)
}

fn unsupported(what: &str) -> Error {
    Error::data(format!("USING and NATURAL are not supported {what}")).hint("write the join with ON")
}

/// A join's constraint, and whether its left and its right side may have no row.
fn parts(operator: &mut JoinOperator) -> Option<(&mut JoinConstraint, [bool; 2])> {
    use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match operator {
        Join(constraint) | Inner(constraint) | CrossJoin(constraint) => Some((constraint, [false, false])),
        Left(constraint) | LeftOuter(constraint) => Some((constraint, [false, true])),
        Right(constraint) | RightOuter(constraint) => Some((constraint, [true, false])),
        FullOuter(constraint) => Some((constraint, [true, true])),
        _ => None,
    }
}

fn merges_keys(from: &mut TableWithJoins) -> bool {
    let mut joins = from.joins.iter_mut().filter_map(|join| parts(&mut join.join_operator));
    joins.any(|(constraint, _)| matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural))
}

impl Rewriter<'_> {
    fn query(&mut self, query: &mut Query) -> Result<()> {
        if let Some(with) = &mut query.with {
            let mut earlier: Vec<Cte> = Vec::new();
            for cte in &mut with.cte_tables {
                cte.query.visit(self).break_value().map_or(Ok(()), Err)?;
                earlier.push(cte.clone());
                let scope = datafusion::sql::sqlparser::ast::With {
                    cte_tables: earlier.clone(),
                    with_token: with.with_token.clone(),
                    recursive: with.recursive,
                };
                self.scopes.pop();
                self.scopes.push(scope.to_string());
            }
        }
        let SetExpr::Select(select) = &mut *query.body else { return Ok(()) };
        let outputs = self.select(select)?;
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
            let is_alias = |name: &Ident| {
                select
                    .projection
                    .iter()
                    .any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == name.value))
            };
            for key in keys.iter_mut().filter(|key| !matches!(&key.expr, Expr::Identifier(name) if is_alias(name))) {
                let _ = key.visit(&mut Keys(&outputs, 0));
            }
        }
        Ok(())
    }

    fn select(&mut self, select: &mut Select) -> Result<Vec<Output>> {
        for from in &mut select.from {
            for factor in from.joins.iter_mut().map(|join| &mut join.relation).chain([&mut from.relation]) {
                if let TableFactor::NestedJoin { table_with_joins, .. } = factor
                    && merges_keys(table_with_joins)
                {
                    return Err(unsupported("inside parentheses"));
                }
            }
        }
        if !select.from.iter_mut().any(merges_keys) {
            return Ok(Vec::new());
        }
        let mut outputs = Vec::new();
        for from in &mut select.from {
            outputs.extend(self.join_all(from)?);
        }
        let named = |output: &Output| SelectItem::ExprWithAlias {
            expr: output.value.clone(),
            alias: Ident::with_quote('"', &output.name),
        };
        let (from, items) = (std::mem::take(&mut select.from), std::mem::take(&mut select.projection));
        for item in items {
            match item {
                SelectItem::Wildcard(options) => {
                    let excluded = excluded(options)?;
                    let kept = outputs.iter().filter(|output| !excluded.contains(&output.name));
                    select.projection.extend(kept.map(|output| {
                        if output.is_key { named(output) } else { SelectItem::UnnamedExpr(output.value.clone()) }
                    }));
                }
                SelectItem::UnnamedExpr(Expr::Identifier(name)) if let Some(key) = find_key(&outputs, &name) => {
                    select.projection.push(named(key))
                }
                other => select.projection.push(other),
            }
        }
        let _ = select.visit(&mut Keys(&outputs, 0));
        select.from = from;
        Ok(outputs)
    }

    fn join_all(&mut self, from: &mut TableWithJoins) -> Result<Vec<Output>> {
        let mut left = self.columns(&mut from.relation)?;
        for join in &mut from.joins {
            let mut right = self.columns(&mut join.relation)?;
            let (constraint, optional) =
                parts(&mut join.join_operator).ok_or_else(|| unsupported("beside this kind of join"))?;
            let keys: Vec<String> = match constraint {
                JoinConstraint::Using(names) => {
                    names.iter().filter_map(|name| Some(name.0.last()?.as_ident()?.value.clone())).collect()
                }
                JoinConstraint::Natural => left
                    .iter()
                    .map(|own| own.name.clone())
                    .filter(|name| right.iter().any(|other| other.name == *name))
                    .collect(),
                _ => {
                    let _ = constraint.visit(&mut Keys(&left, 0));
                    left.append(&mut right);
                    continue;
                }
            };
            let mut conditions = vec!["true".to_owned(); usize::from(keys.is_empty())];
            for key in keys {
                let only = |side: &[Output]| {
                    let mut places = side.iter().enumerate().filter(|(_, output)| output.name == key).map(|(at, _)| at);
                    places.next().filter(|_| places.next().is_none())
                };
                let (a, b) = only(&left)
                    .zip(only(&right))
                    .ok_or_else(|| Error::data(format!("USING ({key}) needs one such column on each side")))?;
                let (own, other) = (&mut left[a], right.remove(b).value);
                conditions.push(format!("{} = {other}", own.value));
                own.is_key = true;
                match optional {
                    [true, true] => own.value = parse(&format!("coalesce({}, {other})", own.value))?,
                    [true, false] => own.value = other,
                    _ => {}
                }
            }
            *constraint = JoinConstraint::On(parse(&conditions.join(" AND "))?);
            left.append(&mut right);
        }
        Ok(left)
    }

    fn columns(&mut self, factor: &mut TableFactor) -> Result<Vec<Output>> {
        factor.visit(self).break_value().map_or(Ok(()), Err)?;
        let qualifier = match factor {
            TableFactor::Table { name, alias, .. } => {
                alias.as_ref().map_or_else(|| name.to_string(), |alias| alias.name.to_string())
            }
            TableFactor::Derived { alias, .. } => {
                self.aliases += 1;
                let name = Ident::new(format!("unnamed_{}", self.aliases));
                let unnamed = || datafusion::sql::sqlparser::ast::TableAlias {
                    explicit: true,
                    name,
                    columns: Vec::new(),
                    at: None,
                };
                alias.get_or_insert_with(unnamed).name.to_string()
            }
            _ => return Err(unsupported("beside this kind of table")),
        };
        let probe = self
            .scopes
            .iter()
            .rev()
            .fold(format!("SELECT * FROM {factor}"), |inner, with| format!("{with} SELECT * FROM ({inner})"));
        let output = |name: String| {
            Ok(Output { value: parse(&format!("{qualifier}.{}", identifier(&name)))?, name, is_key: false })
        };
        (self.describe)(&probe)?.into_iter().map(output).collect()
    }
}

fn excluded(mut options: WildcardAdditionalOptions) -> Result<Vec<String>> {
    let mut names: Vec<String> = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name.to_string()],
        Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(ToString::to_string).collect(),
        None => Vec::new(),
    };
    names.extend(
        options
            .opt_except
            .take()
            .into_iter()
            .flat_map(|except| except.additional_elements.into_iter().chain([except.first_element]))
            .map(|name| name.value),
    );
    if !options.to_string().is_empty() {
        return Err(unsupported("with these options of *"));
    }
    Ok(names.into_iter().map(|name| name.trim_matches('"').to_owned()).collect())
}

fn find_key<'a>(outputs: &'a [Output], name: &Ident) -> Option<&'a Output> {
    outputs.iter().find(|output| output.is_key && output.name == name.value)
}

/// Replaces unqualified keys, outside subqueries. The number is how many of those it is within.
struct Keys<'a>(&'a [Output], usize);

impl VisitorMut for Keys<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.1 += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.1 -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.1)
            && let Some(key) = find_key(self.0, name)
        {
            *expr = key.value.clone();
        }
        ControlFlow::Continue(())
    }
}
