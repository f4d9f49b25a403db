//! Runs a correlated subquery once for all the values that it takes from the outer plan.

use std::cell::OnceCell;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, FetchType, Join, Limit, LogicalPlan, Operator, SkipType, Unnest, lit, when,
};

use super::decorrelate::{is_correlated, joined, owned, uses};
use super::grouping::replace;
use super::plans::{self, columns_of, label, named, same, type_in};
use super::subquery::references;
use super::{Binder, unsupported};
use crate::error::Result;
use crate::sql::keys::comparable;
use crate::sql::typed::Typed;

const MAX_REPEATED_NODES: usize = 5_000;

pub(super) struct Domain<'b, 'a> {
    binder: &'b Binder<'a>,
    outer: &'b LogicalPlan,
    /// Set once the domain is read.
    shared: OnceCell<Shared>,
    /// Expressions of outer columns alone, as the subquery refers to them.
    keys: Vec<Expr>,
}

/// The outer plan, and the part of it that the domain reads a second time.
struct Shared {
    outer: LogicalPlan,
    source: LogicalPlan,
}

/// A part of the subquery for every value of the domain, and perhaps for others.
pub(super) struct Pushed {
    pub plan: LogicalPlan,
    /// Its column for each key.
    keys: Vec<Expr>,
    may_be_null: bool,
}

impl<'b, 'a> Domain<'b, 'a> {
    pub fn new(binder: &'b Binder<'a>, outer: &'b LogicalPlan, inner: &LogicalPlan) -> Result<Self> {
        let mut domain = Self { binder, outer, shared: OnceCell::new(), keys: Vec::new() };
        let mut keys = Vec::new();
        inner.apply(|node| {
            node.apply_expressions(|expr| {
                for term in split_conjunction(expr) {
                    match domain.equated(term).filter(|_| matches!(node, LogicalPlan::Filter(_))) {
                        Some((key, _)) => keys.push(key.clone()),
                        None => {
                            _ = term.apply(|part| {
                                keys.extend(
                                    (matches!(part, Expr::OuterReferenceColumn(..)) && uses(part, outer.schema()))
                                        .then(|| part.clone()),
                                );
                                Ok(TreeNodeRecursion::Continue)
                            })
                        }
                    }
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        for key in keys {
            domain.keys.extend((!domain.keys.contains(&key)).then_some(key));
        }
        Ok(domain)
    }

    /// The outer and the inner side of an equality between the two.
    fn equated<'e>(&self, term: &'e Expr) -> Option<(&'e Expr, &'e Expr)> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = term else { return None };
        let schema = self.outer.schema();
        let is_outer = |expr: &Expr| {
            uses(expr, schema) && !expr.is_volatile() && references(expr).iter().all(|column| schema.has_column(column))
        };
        [(&**left, &**right), (&**right, &**left)]
            .into_iter()
            .find(|(outer, inner)| is_outer(outer) && !uses(inner, schema))
    }

    /// The keys as the outer plan has them. Equal floats must not be two values of the domain.
    fn outer_keys(&self) -> Result<Vec<Expr>> {
        let key = |key: &Expr| {
            let key = joined(key.clone(), self.outer.schema())?;
            let key = Typed::new(key.clone(), type_in(&key, self.outer)?);
            Ok(if key.ty.is_floating() { comparable(key, self.binder.context)? } else { key }.expr)
        };
        self.keys.iter().map(key).collect()
    }

    /// The outer plan, which has every value that the domain was given.
    pub fn outer(&self) -> LogicalPlan {
        self.shared.get().map_or(self.outer, |shared| &shared.outer).clone()
    }

    /// The conditions that join the outer plan to its own rows of the subquery.
    pub fn matches(&self, inner: &Pushed) -> Result<Vec<Expr>> {
        Ok(equal(self.outer_keys()?, inner.keys.clone(), inner.may_be_null))
    }

    fn define(&self, exprs: Vec<Expr>) -> (Vec<Expr>, Vec<Expr>) {
        let define = |expr: Expr| {
            let column = self.binder.fresh(label(&expr));
            (named(expr, &column), Expr::Column(column))
        };
        exprs.into_iter().map(define).unzip()
    }

    fn values(&self) -> Result<Pushed> {
        let outer_keys = self.outer_keys()?;
        let shared = match self.shared.get() {
            Some(shared) => shared,
            None => {
                let shared =
                    self.share(self.outer, &outer_keys.iter().flat_map(Expr::column_refs).collect::<Vec<_>>())?;
                self.shared.get_or_init(|| shared)
            }
        };
        let (definitions, keys) = self.define(outer_keys);
        Ok(Pushed { plan: plans::aggregate(shared.source.clone(), definitions, Vec::new())?, keys, may_be_null: true })
    }

    /// Looks below the joins of earlier subqueries, which keep every row. Reading those again too would double
    /// the plan with each subquery.
    fn share(&self, plan: &LogicalPlan, columns: &[&Column]) -> Result<Shared> {
        let passes = |exprs: &[Expr]| columns.iter().all(|column| exprs.contains(&Expr::Column((*column).clone())));
        let mut outer = plan.clone();
        let input = match &mut outer {
            LogicalPlan::Projection(projection) if passes(&projection.expr) => &mut projection.input,
            LogicalPlan::Join(join) if join.join_type == JoinType::Left && passes(&columns_of(&join.left)) => {
                &mut join.left
            }
            _ => {
                refuse_too_large(plan)?;
                let source = self.binder.shared(plan.clone(), self.binder.number())?;
                return Ok(Shared { outer: source.clone(), source });
            }
        };
        let below = self.share(input, columns)?;
        *input = Arc::new(below.outer);
        Ok(Shared { outer, source: below.source })
    }

    /// An expression of the subquery, over the columns of `input`.
    fn over(&self, expr: &Expr, input: &Pushed) -> Result<Expr> {
        replace(expr.clone(), &self.keys.iter().cloned().zip(input.keys.iter().cloned()).collect::<Vec<_>>())
    }

    fn all_over(&self, exprs: &[Expr], input: &Pushed) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.over(expr, input)).collect()
    }

    pub fn push(&self, plan: &LogicalPlan) -> Result<Pushed> {
        self.binder.check_size()?;
        if !is_correlated(plan, self.outer.schema())? {
            let values = self.values()?;
            let plan = self.binder.dependent_join(values.plan.clone(), plan.clone(), JoinType::Inner, Vec::new())?;
            return Ok(Pushed { plan, ..values });
        }
        match plan {
            LogicalPlan::Filter(filter) => self.filter(&filter.input, &filter.predicate),
            LogicalPlan::Projection(projection) => {
                let input = self.push(&projection.input)?;
                let exprs = [self.all_over(&projection.expr, &input)?, input.keys.clone()].concat();
                Ok(Pushed { plan: plans::project(input.plan, exprs)?, ..input })
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                let (groups, results) = self.groups(aggregate)?;
                let values = self.values()?;
                let matches = equal(values.keys.clone(), groups.keys, groups.may_be_null);
                let plan = plans::join(values.plan, groups.plan, JoinType::Left, matches)?;
                Ok(Pushed { plan: plans::project(plan, [results, values.keys.clone()].concat())?, ..values })
            }
            LogicalPlan::Aggregate(aggregate) if !matches!(aggregate.group_expr[0], Expr::GroupingSet(_)) => {
                self.aggregate(aggregate, &aggregate.aggr_expr)
            }
            LogicalPlan::Window(window) => {
                let input = self.push(&window.input)?;
                let mut functions = self.all_over(&window.window_expr, &input)?;
                for function in &mut functions {
                    if let Expr::Alias(alias) = function
                        && let Expr::WindowFunction(function) = &mut *alias.expr
                    {
                        function.params.partition_by.extend(input.keys.iter().cloned());
                    }
                }
                Ok(Pushed { plan: plans::window(input.plan, functions)?, ..input })
            }
            LogicalPlan::Sort(sort) => self.push(&sort.input),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Unnest(unnest) => {
                let input = self.push(&unnest.input)?;
                let plan = Unnest::try_new(Arc::new(input.plan), unnest.exec_columns.clone(), unnest.options.clone())?;
                Ok(Pushed { plan: LogicalPlan::Unnest(plan), ..input })
            }
            LogicalPlan::Union(union) => {
                let names: Vec<_> = self.keys.iter().map(|_| self.binder.fresh("key")).collect();
                let mut arms = Vec::new();
                for arm in &union.inputs {
                    let pushed = self.push(arm)?;
                    let keys = pushed.keys.into_iter().zip(&names).map(|(key, name)| named(key, name));
                    arms.push(plans::project(pushed.plan, columns_of(arm).into_iter().chain(keys).collect())?);
                }
                Ok(Pushed {
                    plan: plans::union_of(arms)?,
                    keys: names.into_iter().map(Expr::Column).collect(),
                    may_be_null: true,
                })
            }
            LogicalPlan::Join(join) => self.join(join),
            _ => Err(unsupported(
                "ROLLUP, CUBE or recursion in a correlated subquery",
                "compute it in a WITH, and join that",
            )),
        }
    }

    fn filter(&self, input: &LogicalPlan, condition: &Expr) -> Result<Pushed> {
        let terms = split_conjunction(condition);
        let stand_in = |key: &Expr| terms.iter().filter_map(|term| self.equated(term)).find(|(outer, _)| *outer == key);
        let stand_ins: Option<Vec<_>> = self.keys.iter().map(|key| Some(stand_in(key)?.1.clone())).collect();
        let Some(stand_ins) = stand_ins.filter(|_| is_correlated(input, self.outer.schema()).is_ok_and(|is| !is))
        else {
            let input = self.push(input)?;
            let condition = self.over(condition, &input)?;
            return Ok(Pushed { plan: plans::filter(input.plan, vec![condition])?, ..input });
        };
        let (correlated, own): (Vec<_>, Vec<_>) =
            terms.into_iter().cloned().partition(|term| uses(term, self.outer.schema()));
        let (definitions, keys) = self.define(stand_ins.clone());
        let input =
            Pushed { plan: plans::extend(plans::filter(input.clone(), own)?, definitions)?, keys, may_be_null: false };
        let is_spent = |term: &Expr| {
            self.equated(term)
                .is_some_and(|(outer, inner)| self.keys.iter().zip(&stand_ins).any(|pair| pair == (outer, inner)))
        };
        let rest = self.all_over(&correlated.into_iter().filter(|term| !is_spent(term)).collect::<Vec<_>>(), &input)?;
        let known = input.keys.iter().map(|key| key.clone().is_not_null());
        Ok(Pushed { plan: plans::filter(input.plan, known.chain(rest).collect())?, ..input })
    }

    fn aggregate(&self, aggregate: &Aggregate, calls: &[Expr]) -> Result<Pushed> {
        let input = self.push(&aggregate.input)?;
        let (definitions, keys) = self.define(input.keys.clone());
        let groups = [self.all_over(&aggregate.group_expr, &input)?, definitions].concat();
        let calls = self.all_over(calls, &input)?;
        Ok(Pushed { plan: plans::aggregate(input.plan, groups, calls)?, keys, ..input })
    }

    /// An aggregate without keys, for those values that have rows; and its columns after a left join to that.
    pub fn groups(&self, aggregate: &Aggregate) -> Result<(Pushed, Vec<Expr>)> {
        let (calls, results) = self.binder.with_defaults(aggregate)?;
        Ok((self.aggregate(aggregate, &calls)?, results))
    }

    fn limit(&self, limit: &Limit) -> Result<Pushed> {
        let (input, mut order_by) = match &*limit.input {
            LogicalPlan::Sort(sort) => (self.push(&sort.input)?, sort.expr.clone()),
            other => (self.push(other)?, Vec::new()),
        };
        for key in &mut order_by {
            key.expr = self.over(&key.expr, &input)?;
        }
        let (plan, number) = self.binder.number_rows(input.plan, input.keys.clone(), order_by)?;
        let skip = if let SkipType::Literal(skip) = limit.get_skip_type()? { skip as i64 } else { 0 };
        let mut conditions = vec![number.clone().gt(lit(skip))];
        if let FetchType::Literal(Some(fetch)) = limit.get_fetch_type()? {
            conditions.push(number.lt_eq(lit(skip + fetch as i64)));
        }
        Ok(Pushed { plan: plans::filter(plan, conditions)?, ..input })
    }

    /// Only inner, left, semi, anti and full joins are ever bound.
    fn join(&self, join: &Join) -> Result<Pushed> {
        let schema = self.outer.schema();
        let conditions = join.filter.clone().map_or_else(Vec::new, split_conjunction_owned);
        let kind = join.join_type;
        if kind != JoinType::Full && !is_correlated(&join.right, schema)? {
            let left = self.push(&join.left)?;
            let conditions = self.all_over(&conditions, &left)?;
            return Ok(Pushed { plan: plans::join(left.plan, owned(&join.right), kind, conditions)?, ..left });
        }
        let right = self.push(&join.right)?;
        if kind == JoinType::Inner && !is_correlated(&join.left, schema)? {
            let conditions = self.all_over(&conditions, &right)?;
            return Ok(Pushed { plan: plans::join(owned(&join.left), right.plan, kind, conditions)?, ..right });
        }
        let left = self.push(&join.left)?;
        let matches = equal(left.keys.clone(), right.keys.clone(), left.may_be_null && right.may_be_null);
        let conditions = [self.all_over(&conditions, &left)?, matches].concat();
        let plan = plans::join(left.plan, right.plan, kind, conditions)?;
        if kind != JoinType::Full {
            return Ok(Pushed { plan, ..left });
        }
        let either = |(a, b): (Expr, Expr)| Ok(when(a.clone().is_null(), b).otherwise(a)?);
        let (definitions, keys) =
            self.define(left.keys.into_iter().zip(right.keys).map(either).collect::<Result<_>>()?);
        Ok(Pushed { plan: plans::extend(plan, definitions)?, keys, may_be_null: true })
    }
}

/// A subquery in `WHERE` does read the earlier ones again.
fn refuse_too_large(plan: &LogicalPlan) -> Result<()> {
    let mut nodes = 0;
    let is_too_large = plan.exists(|_| {
        nodes += 1;
        Ok(nodes > MAX_REPEATED_NODES)
    })?;
    if is_too_large {
        return Err(unsupported("this many correlated subqueries in one query", "write some of them as joins"));
    }
    Ok(())
}

fn equal(left: Vec<Expr>, right: Vec<Expr>, may_be_null: bool) -> Vec<Expr> {
    left.into_iter().zip(right).map(|(a, b)| if may_be_null { same(a, b) } else { a.eq(b) }).collect()
}
