//! Joins, with `ON`, `USING` or `NATURAL`.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator};

use super::decorrelate::is_correlated;
use super::plans;
use super::scope::{Deferred, Named, Relation, Scope, Visibility};
use super::subquery::outer_references;
use super::{Binder, last_part, same_name, unsupported};
use crate::error::{Error, Result};
use crate::sql::typed::Typed;

impl Binder<'_> {
    pub(super) fn joined(&mut self, table: &ast::TableWithJoins) -> Result<Relation> {
        let first = self.table_factor(&table.relation)?;
        table.joins.iter().try_fold(first, |left, join| self.join(left, join))
    }

    pub(super) fn product(&self, left: Relation, right: Relation) -> Result<Relation> {
        let plan = self.dependent_join(left.plan, right.plan, JoinType::Inner, Vec::new())?;
        Ok(Relation { plan, columns: [left.columns, right.columns].concat() })
    }

    fn join(&mut self, left: Relation, join: &ast::Join) -> Result<Relation> {
        let (kind, constraint) = kind_of(&join.join_operator)?;
        // Any table may use the columns of those before it, with or without LATERAL.
        let right = self.within(left.columns.clone(), |binder| binder.table_factor(&join.relation))?;
        let keys = shared_keys(constraint, &left, &right)?;
        let both = [&left.columns[..], &right.columns].concat();
        let plan = self.within(both, |binder| {
            let mut conditions = match constraint {
                JoinConstraint::On(condition) => vec![binder.condition(condition)?],
                _ => Vec::new(),
            };
            for (at, (a, b)) in keys.iter().enumerate() {
                let operator = if join.global && at + 1 == keys.len() { Operator::GtEq } else { Operator::Eq };
                conditions.push(binder.compare(
                    operator,
                    left.columns[*a].value.clone(),
                    right.columns[*b].value.clone(),
                )?);
            }
            binder.refuse_in(&conditions, "ON", |_| true)?;
            let sides = [left.plan.clone(), right.plan.clone()];
            if join.global {
                binder.asof_join(sides, kind, conditions)
            } else {
                binder.join_on(sides, kind, conditions)
            }
        })?;
        match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => Ok(Relation { plan, columns: left.columns }),
            JoinType::RightSemi | JoinType::RightAnti => Ok(Relation { plan, columns: right.columns }),
            _ => self.merge_keys(plan, [left.columns, right.columns], &keys, kind),
        }
    }

    fn join_on(
        &mut self,
        [mut left, mut right]: [LogicalPlan; 2],
        kind: JoinType,
        conditions: Vec<Typed>,
    ) -> Result<LogicalPlan> {
        if kind == JoinType::Inner && !self.scope.deferred.is_empty() {
            let product = self.dependent_join(left, right, kind, Vec::new())?;
            return plans::filter(self.compute(product, &conditions)?, super::select::exprs(conditions));
        }
        for (_, deferred) in std::mem::take(&mut self.scope.deferred) {
            let Deferred::Subquery(subquery) = deferred else { continue };
            let used = outer_references(&subquery)?;
            let side = match [&left, &right].map(|side| used.iter().any(|column| side.schema().has_column(column))) {
                [true, true] => {
                    let hint = "join LATERAL to a subquery that has the condition in its WHERE";
                    return Err(unsupported("a subquery on both sides of an outer join", hint));
                }
                [true, false] => &mut left,
                [false, _] => &mut right,
            };
            *side = self.dependent_join(side.clone(), subquery, JoinType::Inner, Vec::new())?;
        }
        let conditions = super::select::exprs(conditions);
        match kind {
            JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => {
                self.dependent_join(left, right, kind, conditions)
            }
            _ if is_correlated(&right, left.schema())? => {
                Err(unsupported("a RIGHT or FULL join to a lateral table", "use an inner or a LEFT join"))
            }
            JoinType::Full => plans::join(left, right, kind, conditions),
            _ => plans::join(right, left, kind.swap(), conditions),
        }
    }

    /// Each key of `USING` becomes one column, with the value of whichever side has a row.
    fn merge_keys(
        &self,
        plan: LogicalPlan,
        [mut left, mut right]: [Vec<Named>; 2],
        keys: &[(usize, usize)],
        kind: JoinType,
    ) -> Result<Relation> {
        let mut definitions: Vec<Expr> = Vec::new();
        let mut merged = Vec::new();
        for (a, b) in keys {
            right[*b].visibility = Visibility::ByTable;
            let value = match kind {
                JoinType::Full => {
                    let either =
                        self.context.call("coalesce", vec![left[*a].value.clone(), right[*b].value.clone()])?;
                    let (definition, column) = self.define(either);
                    definitions.push(definition);
                    column
                }
                JoinType::Right => right[*b].value.clone(),
                _ => {
                    left[*a].visibility = Visibility::Key;
                    continue;
                }
            };
            left[*a].visibility = Visibility::ByTable;
            merged.push((*a, Named { visibility: Visibility::Key, ..Named::new(&left[*a].name, value) }));
        }
        merged.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
        merged.into_iter().for_each(|(at, key)| left.insert(at, key));
        Ok(Relation { plan: plans::extend(plan, definitions)?, columns: [left, right].concat() })
    }
}

fn kind_of(operator: &JoinOperator) -> Result<(JoinType, &JoinConstraint)> {
    use JoinOperator as J;
    let (kind, constraint) = match operator {
        J::CrossJoin(constraint) => return Ok((JoinType::Inner, constraint)),
        J::Join(constraint) | J::Inner(constraint) => (JoinType::Inner, constraint),
        J::Left(constraint) | J::LeftOuter(constraint) => (JoinType::Left, constraint),
        J::Right(constraint) | J::RightOuter(constraint) => (JoinType::Right, constraint),
        J::FullOuter(constraint) => (JoinType::Full, constraint),
        J::Semi(constraint) | J::LeftSemi(constraint) => (JoinType::LeftSemi, constraint),
        J::Anti(constraint) | J::LeftAnti(constraint) => (JoinType::LeftAnti, constraint),
        J::RightSemi(constraint) => (JoinType::RightSemi, constraint),
        J::RightAnti(constraint) => (JoinType::RightAnti, constraint),
        J::CrossApply | J::OuterApply => return Err(unsupported("APPLY", "use JOIN LATERAL or LEFT JOIN LATERAL")),
        _ => return Err(unsupported("this kind of join", "use an inner, outer, SEMI, ANTI, ASOF or LATERAL join")),
    };
    match constraint {
        JoinConstraint::None => {
            Err(Error::data("a join needs ON or USING").hint("for every pair of rows, write CROSS JOIN"))
        }
        _ => Ok((kind, constraint)),
    }
}

/// The places of the columns that `USING` or `NATURAL` joins on.
fn shared_keys(constraint: &JoinConstraint, left: &Relation, right: &Relation) -> Result<Vec<(usize, usize)>> {
    let is_shown = |column: &&Named| column.is_shown();
    let names: Vec<&str> = match constraint {
        JoinConstraint::Using(names) => names.iter().map(last_part).collect(),
        JoinConstraint::Natural => {
            let is_shared =
                |name: &&str| right.columns.iter().filter(is_shown).any(|other| same_name(&other.name, name));
            let shared: Vec<_> =
                left.columns.iter().filter(is_shown).map(|column| &*column.name).filter(is_shared).collect();
            if shared.is_empty() {
                return Err(Error::data("the sides of a NATURAL join share no column").hint("write ON, or CROSS JOIN"));
            }
            shared
        }
        _ => Vec::new(),
    };
    let place = |side: &Relation, name: &str| {
        let scope = Scope::of(side.columns.clone());
        let found = scope.column(None, name).ok().flatten();
        let place = found.and_then(|found| scope.columns.iter().position(|column| std::ptr::eq(column, found)));
        place.ok_or_else(|| Error::data(format!("USING ({name}) needs one such column on each side")))
    };
    let mut keys =
        names.into_iter().map(|name| Ok((place(left, name)?, place(right, name)?))).collect::<Result<Vec<_>>>()?;
    keys.dedup();
    Ok(keys)
}
