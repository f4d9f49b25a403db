//! `ASOF JOIN`: each left row meets the nearest right row before it, or after it.
//!
//! Both sides are put in one list, in order of time within each key. The time of the last right row so far then
//! tells each left row the time of its match, and an equi-join fetches that row. The cost is that of a sort.

use datafusion::common::JoinType;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, WindowFrame};

use super::decorrelate::is_correlated;
use super::grouping::Keys;
use super::plans::{self, columns_of, named, type_in};
use super::{Binder, unsupported};
use crate::error::{Error, Result};
use crate::sql::typed::Typed;

const LABEL: &str = "asof_match";

/// Whether a window's value for a row depends on the right side of an as-of join alone.
pub(in crate::sql) fn is_asof_match(window: &Expr) -> bool {
    matches!(window, Expr::Alias(alias) if alias.name.strip_prefix(LABEL).is_some_and(|rest| rest.starts_with('#')))
}

/// A left and a right expression, and how they compare.
type Comparison = ([Expr; 2], Operator);

impl Binder<'_> {
    pub(super) fn asof_join(
        &mut self,
        sides: [LogicalPlan; 2],
        kind: JoinType,
        conditions: Vec<Typed>,
    ) -> Result<LogicalPlan> {
        if !matches!(kind, JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti) {
            return Err(unsupported("a RIGHT or FULL ASOF join", "use ASOF JOIN or ASOF LEFT JOIN"));
        }
        if !self.scope.deferred.is_empty() || is_correlated(&sides[1], sides[0].schema())? {
            return Err(unsupported("a subquery or a lateral table in an ASOF join", "compute it before the join"));
        }
        let terms = conditions.into_iter().flat_map(|condition| split_conjunction_owned(condition.expr));
        let comparisons = terms.map(|term| comparison(term, &sides)).collect::<Result<Vec<_>>>()?;
        let (keys, times): (Vec<_>, Vec<_>) = comparisons
            .into_iter()
            .partition(|(_, operator)| matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom));
        let Ok([([left_time, right_time], operator)]) = <[_; 1]>::try_from(times) else { return Err(misshapen()) };
        let [left, right] = sides;
        let right = plans::filter(self.shared(right, self.number())?, vec![right_time.clone().is_not_null()])?;
        let left_columns = columns_of(&left);

        // The list's columns: the left side's, the keys, the time, and the time again in right rows only.
        let typed = |expr: &Expr, plan: &LogicalPlan| Ok(Typed::new(expr.clone(), type_in(expr, plan)?));
        let of_left = left_columns.iter().chain(keys.iter().map(|([key, _], _)| key)).chain([&left_time]);
        let mut of_left = of_left.map(|expr| typed(expr, &left)).collect::<Result<Vec<_>>>()?;
        of_left.push(Typed::null(&type_in(&left_time, &left)?)?);
        let nulls = of_left[..left_columns.len()].iter().map(|column| Typed::null(&column.ty));
        let of_right = keys.iter().map(|([_, key], _)| key).chain([&right_time, &right_time]);
        let of_right = nulls.chain(of_right.map(|expr| typed(expr, &right))).collect::<Result<_>>()?;
        let (list, columns) = self.union(vec![(left, of_left), (right.clone(), of_right)])?;
        let mut columns = super::select::exprs(columns);
        let own_time = columns.pop().unwrap_or_default();
        let time = columns.pop().unwrap_or_default();
        let list_keys = columns.split_off(left_columns.len());

        let is_ascending = matches!(operator, Operator::Gt | Operator::GtEq);
        let is_inclusive = matches!(operator, Operator::GtEq | Operator::LtEq);
        let mut latest =
            WindowFunction::new(if is_ascending { max_udaf() } else { min_udaf() }, vec![own_time.clone()]);
        latest.params.partition_by = list_keys.clone();
        // A left row without a time comes first, and so has no match.
        latest.params.order_by = vec![time.sort(is_ascending, true), own_time.clone().sort(true, !is_inclusive)];
        latest.params.window_frame = WindowFrame::new(Some(true));
        let matched = self.fresh(LABEL);
        let list = plans::window(list, vec![named(latest.into(), &matched)])?;
        let list = plans::filter(list, vec![own_time.is_null()])?;
        let restore = |(value, column): (Expr, &Expr)| column.try_as_col().map(|column| named(value, column));
        let restored = columns.into_iter().zip(&left_columns).filter_map(restore);
        let left = plans::project(list, restored.chain([matched.clone().into()]).collect())?;

        let keys_and_time = keys.iter().map(|([_, key], _)| key).chain([&right_time]);
        let right =
            self.one_row_for_each(right.clone(), keys_and_time.map(|key| typed(key, &right)).collect::<Result<_>>()?)?;
        let equal = |([a, b], operator): Comparison| datafusion::logical_expr::binary_expr(a, operator, b);
        plans::join(
            left,
            right,
            kind,
            keys.into_iter().map(equal).chain([Expr::from(matched).eq(right_time)]).collect(),
        )
    }

    /// Of rows with the same keys, any one. Its columns keep their names.
    fn one_row_for_each(&mut self, plan: LogicalPlan, keys: Vec<Typed>) -> Result<LogicalPlan> {
        self.within(Vec::new(), |binder| {
            let mut firsts = Vec::new();
            for column in plan.schema().columns() {
                let value = Typed::new(column.clone().into(), type_in(&column.clone().into(), &plan)?);
                firsts.push(named(binder.plain_aggregate("first", vec![value])?.expr, &column));
            }
            plans::project(binder.grouped(plan, Keys::plain(keys), Vec::new())?, firsts)
        })
    }
}

fn misshapen() -> Error {
    Error::data("an ASOF join needs one of <, <=, > and >= between its sides, and otherwise only equalities")
        .hint("filter the sides before the join")
}

fn comparison(term: Expr, sides: &[LogicalPlan; 2]) -> Result<Comparison> {
    use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | IsNotDistinctFrom | Lt | LtEq | Gt | GtEq), right }) = term
    else {
        return Err(misshapen());
    };
    let is_of =
        |expr: &Expr, side: usize| expr.column_refs().iter().all(|column| sides[side].schema().has_column(column));
    match op.swap() {
        _ if is_of(&left, 0) && is_of(&right, 1) => Ok(([*left, *right], op)),
        Some(swapped) if is_of(&right, 0) && is_of(&left, 1) => Ok(([*right, *left], swapped)),
        _ => Err(misshapen()),
    }
}
