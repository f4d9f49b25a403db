//! `GROUP BY` and `DISTINCT`.

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, cast, lit, when};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr};

use super::plans::{self, label, named};
use super::scope::{Deferred, Named};
use super::select::{numbered, unparenthesised};
use super::subquery::references;
use super::{Binder, unsupported};
use crate::error::{Error, Result};
use crate::sql::keys::{comparable, has_equal_forms};
use crate::sql::typed::Typed;

/// `grouping()` has a bit for each key, and each set is a pass over the rows.
const MAX_KEYS_OF_SETS: usize = 40;
const MAX_SETS: usize = 4096;

#[derive(Default)]
pub(super) struct Keys {
    pub values: Vec<Typed>,
    /// The places of each grouping set's keys, if there are several sets.
    sets: Option<Vec<Vec<usize>>>,
}

impl Keys {
    pub fn plain(values: Vec<Typed>) -> Self {
        let mut keys = Self::default();
        values.into_iter().for_each(|value| _ = keys.place(value));
        keys
    }

    fn place(&mut self, value: Typed) -> usize {
        self.values.iter().position(|known| known.expr == value.expr).unwrap_or_else(|| {
            self.values.push(value);
            self.values.len() - 1
        })
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Aggregation(pub AggregateFunction);

impl Aggregation {
    pub fn inputs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let parameters = &mut self.0.params;
        let order = parameters.order_by.iter_mut().map(|key| &mut key.expr);
        parameters.args.iter_mut().chain(parameters.filter.as_deref_mut()).chain(order)
    }
}

impl Binder<'_> {
    /// `None` without a GROUP BY.
    pub(super) fn group_by(&mut self, group_by: &GroupByExpr, items: &[Named]) -> Result<Option<Keys>> {
        let terms = match group_by {
            GroupByExpr::All(_) => {
                let is_key = |value: &&Typed| {
                    let used = self.transitive_references(&value.expr);
                    let is_computed_later =
                        |column| !matches!(self.scope.deferred(column), None | Some(Deferred::Subquery(_)));
                    let is_of_rows = |column| self.scope.deferred(column).is_none();
                    (used.iter().any(is_of_rows) || value.expr.is_volatile()) && !used.iter().any(is_computed_later)
                };
                let values: Vec<_> = items.iter().map(|item| &item.value).filter(is_key).cloned().collect();
                return Ok((!values.is_empty()).then(|| Keys::plain(values)));
            }
            GroupByExpr::Expressions(terms, _) if terms.is_empty() => return Ok(None),
            GroupByExpr::Expressions(terms, _) => terms,
        };
        let mut keys = Keys::default();
        let mut sets = vec![Vec::new()];
        for term in terms {
            let choices = self.grouping_sets(term, items, &mut keys)?;
            if sets.len() * choices.len() > MAX_SETS {
                return Err(too_many_sets());
            }
            sets = sets.iter().flat_map(|set| choices.iter().map(move |more| [&set[..], more].concat())).collect();
        }
        for set in &mut sets {
            set.sort_unstable();
            set.dedup();
        }
        keys.sets = Some(sets).filter(|sets| sets.len() > 1);
        if keys.sets.is_some() && keys.values.len() > MAX_KEYS_OF_SETS {
            return Err(too_many_sets());
        }
        if keys.sets.is_some() && keys.values.iter().any(|key| key.constant().is_some()) {
            return Err(unsupported("a constant among the keys of grouping sets", "select it without grouping by it"));
        }
        Ok(Some(keys))
    }

    fn grouping_sets(&mut self, term: &ast::Expr, items: &[Named], keys: &mut Keys) -> Result<Vec<Vec<usize>>> {
        let mut places = |terms: &[ast::Expr]| -> Result<Vec<usize>> {
            let members = terms.iter().flat_map(|term| match term {
                ast::Expr::Tuple(members) => &members[..],
                one => std::slice::from_ref(one),
            });
            members.map(|term| Ok(keys.place(self.group_key(term, items)?))).collect()
        };
        let (ast::Expr::Rollup(groups) | ast::Expr::Cube(groups) | ast::Expr::GroupingSets(groups)) = term else {
            return Ok(vec![places(std::slice::from_ref(term))?]);
        };
        let groups = groups.iter().map(|group| places(group)).collect::<Result<Vec<_>>>()?;
        Ok(match term {
            ast::Expr::Rollup(_) => (0..=groups.len()).rev().map(|count| groups[..count].concat()).collect(),
            ast::Expr::Cube(_) if groups.len() > MAX_SETS.ilog2() as usize => return Err(too_many_sets()),
            ast::Expr::Cube(_) => {
                let chosen = |bits: usize| {
                    (0..groups.len()).filter(|at| bits >> at & 1 == 1).flat_map(|at| groups[at].clone()).collect()
                };
                (0..1 << groups.len()).rev().map(chosen).collect()
            }
            _ => groups,
        })
    }

    fn group_key(&mut self, term: &ast::Expr, items: &[Named]) -> Result<Typed> {
        let key = numbered(term, items, "GROUP BY")?.map_or_else(|| self.expr(unparenthesised(term)), Ok)?;
        Ok(Typed::new(key.expr, key.ty))
    }

    pub(super) fn has_aggregates(&self) -> bool {
        self.scope
            .deferred
            .iter()
            .any(|(_, deferred)| matches!(deferred, Deferred::Aggregate(_) | Deferred::Grouping(_)))
    }

    /// Computes the scope's aggregates, and makes all that comes `later` use the groups' columns.
    pub(super) fn grouped(&mut self, plan: LogicalPlan, keys: Keys, later: Vec<&mut Typed>) -> Result<LogicalPlan> {
        self.refuse_in(&keys.values, "GROUP BY", |_| true)?;
        let mut firsts = Vec::new();
        for value in &keys.values {
            // A float's other form is only -0.0, which is not worth an aggregate.
            let is_respelled = has_equal_forms(&value.ty) && !value.ty.is_floating();
            firsts.push(is_respelled.then(|| self.plain_aggregate("first", vec![value.clone()])).transpose()?);
        }
        let mut aggregates = Vec::new();
        let mut groupings = Vec::new();
        for (column, deferred) in &self.scope.deferred {
            match deferred {
                Deferred::Aggregate(aggregation) => aggregates.push((column.clone(), aggregation.clone())),
                Deferred::Grouping(arguments) => groupings.push((column.clone(), arguments.clone())),
                _ => {}
            }
        }
        let inputs = aggregates.iter_mut().flat_map(|(_, aggregation)| aggregation.inputs());
        let inputs: Vec<_> = inputs.map(|input| Typed::new(input.clone(), DataType::Null)).collect();
        self.refuse_in(&inputs, "an aggregate", |_| true)?;
        let plan = self.compute(plan, &[&keys.values[..], &inputs].concat())?;

        let compared =
            keys.values.iter().map(|value| comparable(value.clone(), self.context)).collect::<Result<Vec<_>>>()?;
        let (plan, columns) = match &keys.sets {
            Some(sets) => self.aggregate_sets(plan, compared, sets, aggregates)?,
            None => self.aggregate_once(plan, compared, aggregates)?,
        };
        let bits =
            |(column, arguments): (Column, Vec<Expr>)| Ok(named(grouping_bits(&arguments, &keys, &columns)?, &column));
        let plan = plans::extend(plan, groupings.into_iter().map(bits).collect::<Result<_>>()?)?;

        let mut replacements = Vec::new();
        for ((value, column), first) in keys.values.iter().zip(columns).zip(firsts) {
            let replacement = match first {
                Some(first) => when(column.expr.is_not_null(), first.expr).end()?,
                None => column.expr,
            };
            replacements.push((value.expr.clone(), replacement));
        }
        self.replace_keys(&replacements, later)?;
        Ok(plan)
    }

    fn aggregate_once(
        &self,
        mut plan: LogicalPlan,
        mut keys: Vec<Typed>,
        mut aggregates: Vec<(Column, Aggregation)>,
    ) -> Result<(LogicalPlan, Vec<Typed>)> {
        let argument = aggregates.first().and_then(|(_, first)| first.0.params.args.first().cloned());
        let takes_distinct = |(_, Aggregation(call)): &(Column, Aggregation)| {
            let parameters = &call.params;
            parameters.distinct
                && parameters.filter.is_none()
                && parameters.order_by.is_empty()
                && parameters.args.iter().eq(&argument)
        };
        // A grouping by the argument spills, and is quicker than a set for each group.
        if let Some(argument) = argument.clone().filter(|_| aggregates.iter().all(takes_distinct)) {
            let column = self.fresh(label(&argument));
            let mut definitions;
            (definitions, keys) = keys.into_iter().map(|key| self.define(key)).unzip::<_, _, Vec<_>, _>();
            definitions.push(named(argument, &column));
            plan = plans::aggregate(plan, definitions, Vec::new())?;
            for (_, Aggregation(call)) in &mut aggregates {
                call.params.args = vec![column.clone().into()];
                call.params.distinct = false;
            }
        }
        let (definitions, columns) = keys.into_iter().map(|key| self.define(key)).unzip();
        Ok((plans::aggregate(plan, definitions, calls(aggregates))?, columns))
    }

    /// After the keys' columns comes one with a bit for each key that a row's set lacks, the first key's highest.
    fn aggregate_sets(
        &self,
        plan: LogicalPlan,
        keys: Vec<Typed>,
        sets: &[Vec<usize>],
        aggregates: Vec<(Column, Aggregation)>,
    ) -> Result<(LogicalPlan, Vec<Typed>)> {
        let (definitions, keys): (_, Vec<_>) = keys.into_iter().map(|key| self.define(key)).unzip();
        let set = |places: &Vec<usize>| places.iter().map(|at| keys[*at].expr.clone()).collect();
        let sets = Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(set).collect()));
        let results: Vec<Expr> = aggregates.iter().map(|(column, _)| column.clone().into()).collect();
        let plan = plans::aggregate(plans::extend(plan, definitions)?, vec![sets], calls(aggregates))?;
        let id = cast(Column::from_name(Aggregate::INTERNAL_GROUPING_ID).into(), DataType::Int64);
        let (definitions, columns): (Vec<_>, _) =
            keys.into_iter().chain([Typed::new(id, DataType::Int64)]).map(|value| self.define(value)).unzip();
        Ok((plans::project(plan, [definitions, results].concat())?, columns))
    }

    fn replace_keys(&mut self, replacements: &[(Expr, Expr)], later: Vec<&mut Typed>) -> Result<()> {
        let variable: Vec<_> = replacements.iter().filter(|(key, _)| key.as_literal().is_none()).cloned().collect();
        for value in later {
            value.expr = replace(std::mem::take(&mut value.expr), &variable)?;
        }
        let as_outer = |(key, column): &(Expr, Expr)| Ok((self.as_outer(key.clone())?, self.as_outer(column.clone())?));
        let outer: Vec<_> = variable.iter().map(as_outer).collect::<Result<_>>()?;
        for (_, deferred) in &mut self.scope.deferred {
            match deferred {
                Deferred::Window(window) => {
                    for input in super::window::inputs(window) {
                        *input = replace(std::mem::take(input), &variable)?;
                    }
                }
                Deferred::Unnest(list) => *list = replace(std::mem::take(list), &variable)?,
                Deferred::Subquery(plan) => {
                    let in_node =
                        |node: LogicalPlan| node.map_expressions(|expr| Ok(Transformed::yes(replace(expr, &outer)?)));
                    *plan = std::mem::take(plan).transform_up(in_node)?.data;
                }
                Deferred::Aggregate(_) | Deferred::Grouping(_) => {}
            }
        }
        Ok(())
    }

    pub(super) fn distinct(&mut self, plan: LogicalPlan, values: Vec<Typed>) -> Result<(LogicalPlan, Vec<Typed>)> {
        let count = values.len();
        self.distinct_sorted(plan, values, count)
    }

    /// One row for each combination of the first `count` values. The others must follow from those.
    pub(super) fn distinct_sorted(
        &mut self,
        plan: LogicalPlan,
        mut values: Vec<Typed>,
        count: usize,
    ) -> Result<(LogicalPlan, Vec<Typed>)> {
        let keys = Keys::plain(values[..count].to_vec());
        let plan = self.within(Vec::new(), |binder| binder.grouped(plan, keys, values.iter_mut().collect()))?;
        if values
            .iter()
            .flat_map(|value| references(&value.expr))
            .any(|column| !plan.schema().has_column(&column) && self.is_own(&column))
        {
            return Err(Error::data("with DISTINCT, ORDER BY can only use what is selected")
                .hint("use GROUP BY, and order by min() of the other column"));
        }
        self.select_values(plan, values)
    }
}

fn too_many_sets() -> Error {
    Error::data(format!("a GROUP BY can have up to {MAX_SETS} sets, of {MAX_KEYS_OF_SETS} keys in all"))
}

fn calls(aggregates: Vec<(Column, Aggregation)>) -> Vec<Expr> {
    aggregates.into_iter().map(|(column, Aggregation(call))| named(Expr::AggregateFunction(call), &column)).collect()
}

fn grouping_bits(arguments: &[Expr], keys: &Keys, columns: &[Typed]) -> Result<Expr> {
    // DataFusion numbers the keys as they first appear in the sets.
    let mut order: Vec<usize> = Vec::new();
    for key in keys.sets.iter().flatten().flatten() {
        order.extend((!order.contains(key)).then_some(*key));
    }
    arguments.iter().try_fold(lit(0_i64), |bits, argument| {
        let key = keys.values.iter().position(|key| key.expr == *argument);
        let key = key.ok_or_else(|| Error::data("grouping() takes keys of the GROUP BY"))?;
        Ok(match order.iter().rev().position(|other| *other == key).zip(columns.last()) {
            Some((bit, id)) => (bits << lit(1_i64)) | ((id.expr.clone() >> lit(bit as i64)) & lit(1_i64)),
            None => bits,
        })
    })
}

/// Replaces the outermost parts of `expr` that are on the left of a pair.
pub(super) fn replace(expr: Expr, pairs: &[(Expr, Expr)]) -> Result<Expr> {
    let swap = |expr: Expr| {
        Ok(match pairs.iter().find(|(old, _)| *old == expr) {
            Some((_, new)) => {
                Transformed::new(new.clone(), true, datafusion::common::tree_node::TreeNodeRecursion::Jump)
            }
            None => Transformed::no(expr),
        })
    };
    Ok(expr.transform_down(swap)?.data)
}

pub(super) fn has_grouping_sets(group_by: &GroupByExpr) -> bool {
    let is_sets =
        |term: &ast::Expr| matches!(term, ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_));
    matches!(group_by, GroupByExpr::Expressions(terms, _) if terms.iter().any(is_sets))
}
