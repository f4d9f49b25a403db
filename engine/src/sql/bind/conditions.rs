//! Comparisons, `AND`, `OR`, `CASE`, and the other expressions that are true, false or NULL.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};

use super::plans::{balanced, one_row};
use super::scope::{Named, Relation, copy};
use super::select::{exprs, unnest, unparenthesised};
use super::{Binder, unsupported};
use crate::error::{Error, Result, quote};
use crate::sql::casts::{OnFailure, cast};
use crate::sql::keys::comparable;
use crate::sql::library::choice;
use crate::sql::typed::{Typed, common_type};
use crate::sql::types::{self, JSON, TEXT};

impl Binder<'_> {
    pub(super) fn condition(&mut self, expr: &ast::Expr) -> Result<Typed> {
        let value = self.expr(expr)?;
        self.context.cast(value, &DataType::Boolean)
    }

    fn boolean(&self, expr: Expr) -> Typed {
        Typed::new(crate::sql::optimise::folded(expr).data, DataType::Boolean)
    }

    pub(super) fn negated(&self, test: Typed, is_negated: bool) -> Typed {
        if is_negated { self.boolean(Expr::Not(Box::new(test.expr))) } else { test }
    }

    pub(super) fn connective(&mut self, expr: &ast::Expr, operator: &BinaryOperator) -> Result<Typed> {
        let terms = exprs(terms(expr, operator).into_iter().map(|term| self.condition(term)).collect::<Result<_>>()?);
        let joined = if *operator == BinaryOperator::And { balanced(terms, Operator::And) } else { any_of(terms) };
        Ok(self.boolean(joined.unwrap_or_default()))
    }

    pub(super) fn test(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as E;
        let (test, is_negated) = match expr {
            E::IsNull(inner) | E::IsUnknown(inner) => (self.expr(inner)?.expr.is_null(), false),
            E::IsNotNull(inner) | E::IsNotUnknown(inner) => (self.expr(inner)?.expr.is_not_null(), false),
            E::IsTrue(inner) => (self.condition(inner)?.expr.is_true(), false),
            E::IsNotTrue(inner) => (self.condition(inner)?.expr.is_not_true(), false),
            E::IsFalse(inner) => (self.condition(inner)?.expr.is_false(), false),
            E::IsNotFalse(inner) => (self.condition(inner)?.expr.is_not_false(), false),
            E::IsDistinctFrom(left, right) | E::IsNotDistinctFrom(left, right) => {
                let operator = if matches!(expr, E::IsDistinctFrom(..)) {
                    Operator::IsDistinctFrom
                } else {
                    Operator::IsNotDistinctFrom
                };
                let left = self.expr(left)?;
                let right = self.expr(right)?;
                return self.compare(operator, left, right);
            }
            E::Between { expr, negated, low, high } => {
                let values = vec![self.expr(expr)?, self.expr(low)?, self.expr(high)?];
                let values = self.comparands(values, Operator::GtEq)?;
                let from = self.compare(Operator::GtEq, copy(&values[0])?, values[1].clone())?;
                (from.expr.and(self.compare(Operator::LtEq, values[0].clone(), values[2].clone())?.expr), *negated)
            }
            E::InList { expr, list, negated } => (self.in_list(expr, list)?, *negated),
            E::InSubquery { expr, subquery, negated } => {
                let rows = self.query(subquery)?;
                (self.any_row(expr, Operator::Eq, rows)?.expr, *negated)
            }
            E::Exists { subquery, negated } => (self.exists(subquery)?.expr, *negated),
            E::AnyOp { left, compare_op, right, .. } | E::AllOp { left, compare_op, right } => {
                let is_all = matches!(expr, E::AllOp { .. });
                let operator =
                    comparison_operator(compare_op).and_then(|own| if is_all { own.negate() } else { Some(own) });
                let operator =
                    operator.ok_or_else(|| unsupported(format!("{compare_op} with ANY or ALL"), "use EXISTS"))?;
                let rows = self.compared_rows(right)?;
                (self.any_row(left, operator, rows)?.expr, is_all)
            }
            E::Like { negated, any: false, expr: text, pattern, escape_char }
            | E::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let text = self.expr(text)?;
                let pattern = self.expr(pattern)?;
                let escape = escape_char.as_ref().map(|escape| self.value(&escape.value)).transpose()?;
                (self.like(text, pattern, escape, matches!(expr, E::ILike { .. }))?.expr, *negated)
            }
            E::SimilarTo { negated, expr, pattern, escape_char: None } => {
                let arguments = vec![self.expr(expr)?, self.expr(pattern)?];
                (self.context.call("regexp_full_match", arguments)?.expr, *negated)
            }
            E::Like { .. } | E::ILike { .. } => return Err(unsupported("LIKE ANY", "join the tests with OR")),
            E::RLike { .. } => return Err(unsupported("REGEXP or RLIKE", "use regexp_matches(text, pattern)")),
            other => return Err(Error::data(format!("{} is not supported", quote(&other.to_string())))),
        };
        Ok(self.negated(self.boolean(test), is_negated))
    }

    /// What stands after `ANY` or `ALL`: a subquery, or a list.
    fn compared_rows(&mut self, rows: &ast::Expr) -> Result<Relation> {
        if let ast::Expr::Subquery(query) = unparenthesised(rows) {
            return self.query(query);
        }
        let list = self.expr(rows)?;
        let (list, item) = self.as_list(list)?;
        let column = self.fresh("item");
        let plan = unnest(one_row(), vec![(column.clone(), self.as_outer(list.expr)?)])?;
        Ok(Relation { plan, columns: vec![Named::new("item", self.typed(column, item))] })
    }

    fn in_list(&mut self, operand: &ast::Expr, list: &[ast::Expr]) -> Result<Expr> {
        let values = [vec![self.expr(operand)?], self.exprs(list)?].concat();
        let mut values = self.comparands(values, Operator::Eq)?;
        let operand = values.remove(0);
        if !operand.ty.is_nested() && values.iter().all(|value| value.constant().is_some()) {
            return Ok(operand.expr.in_list(exprs(values), false));
        }
        let tests = values.into_iter().map(|value| Ok(copy(&operand)?.expr.eq(value.expr))).collect::<Result<_>>()?;
        Ok(balanced(tests, Operator::Or).unwrap_or(lit(false)))
    }

    pub(super) fn compare(&self, operator: Operator, left: Typed, right: Typed) -> Result<Typed> {
        let sides = self.comparands(vec![left, right], operator)?;
        if sides[0].ty.is_nested() && is_ordering(operator) {
            let order = self.context.private("compare_nested", sides, DataType::Int32)?;
            return Ok(self.boolean(binary_expr(order.expr, operator, lit(0_i32))));
        }
        let mut sides = exprs(sides);
        Ok(self.boolean(binary_expr(sides.remove(0), operator, sides.remove(0))))
    }

    /// Values in one type, in which Arrow compares them as DuckDB would.
    pub(super) fn comparands(&self, values: Vec<Typed>, operator: Operator) -> Result<Vec<Typed>> {
        let is_text = |value: &&Typed| value.ty == TEXT || value.ty == JSON;
        let ty = match common_type(&values, "a comparison") {
            // Text can equal a number or a time, but it has an order of its own.
            Err(_) if !is_ordering(operator) => {
                common_type(values.iter().filter(|value| !is_text(value)), "a comparison")?
            }
            common => common?,
        };
        let ty = match ty {
            JSON => TEXT,
            DataType::Null => DataType::Int32,
            ty => self.type_of_column(&values).filter(|_| types::digits(&ty).is_some()).unwrap_or(ty),
        };
        values.into_iter().map(|value| comparable(self.context.cast(value, &ty)?, self.context)).collect()
    }

    /// The type of the first value, if the others are numbers that it holds exactly. Then no row needs a cast.
    fn type_of_column(&self, values: &[Typed]) -> Option<DataType> {
        let (first, others) = values.split_first().filter(|(first, _)| types::digits(&first.ty).is_some())?;
        let fits = |value: &Typed| {
            value.constant().filter(|_| value.ty.is_numeric())?;
            let there = cast(value.clone(), &first.ty, OnFailure::Null, self.context).ok()?;
            let back = cast(there, &value.ty, OnFailure::Null, self.context).ok()?;
            (back.expr == value.expr).then_some(())
        };
        others.iter().try_for_each(fits).map(|()| first.ty.clone())
    }

    pub(super) fn like(&self, text: Typed, pattern: Typed, escape: Option<Typed>, ignores_case: bool) -> Result<Typed> {
        let as_text = |value: Typed| match types::widening(&value.ty, &TEXT) {
            Some(_) if ignores_case => self.context.call("lower", vec![value]),
            Some(_) => self.context.cast(value, &TEXT),
            None => {
                Err(Error::data(format!("LIKE takes text, not {}", types::name(&value.ty))).hint("cast it to text"))
            }
        };
        let pattern = self.context.private(
            "like_pattern",
            vec![as_text(pattern)?, as_text(escape.unwrap_or(Typed::text("")))?],
            TEXT,
        )?;
        Ok(self.boolean(Expr::Like(Like::new(
            false,
            Box::new(as_text(text)?.expr),
            Box::new(pattern.expr),
            None,
            false,
        ))))
    }

    pub(super) fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        arms: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let operand = operand.map(|operand| self.expr(operand)).transpose()?;
        let mut bound = Vec::new();
        for arm in arms {
            let test = match &operand {
                Some(operand) => {
                    self.expr(&arm.condition).and_then(|value| self.compare(Operator::Eq, copy(operand)?, value))?
                }
                None => self.condition(&arm.condition)?,
            };
            bound.push((test.expr, self.expr(&arm.result)?));
        }
        let otherwise = otherwise.map_or(Ok(Typed::of(ScalarValue::Null)), |otherwise| self.expr(otherwise))?;
        choice(bound, otherwise, self.context)
    }
}

pub(super) fn comparison_operator(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    })
}

fn is_ordering(operator: Operator) -> bool {
    matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
}

/// The operands of a run of `AND` or of `OR`, in order.
pub(super) fn terms<'e>(expr: &'e ast::Expr, operator: &BinaryOperator) -> Vec<&'e ast::Expr> {
    let mut terms = Vec::new();
    let mut open = vec![expr];
    while let Some(expr) = open.pop() {
        match unparenthesised(expr) {
            ast::Expr::BinaryOp { left, op, right } if op == operator => open.extend([&**right, &**left]),
            term => terms.push(term),
        }
    }
    terms
}

/// Joins terms with `OR`. What all of them require stands apart, so that it can be a join's key or a scan's filter.
fn any_of(terms: Vec<Expr>) -> Option<Expr> {
    let parts: Vec<_> = terms.iter().map(split_conjunction).collect();
    let is_shared = |part: &&Expr| !part.is_volatile() && parts.iter().all(|own| own.contains(part));
    let mut shared: Vec<_> = parts.first()?.iter().copied().filter(is_shared).cloned().collect();
    if shared.is_empty() {
        return balanced(terms, Operator::Or);
    }
    let rest = |own: &Vec<&Expr>| {
        balanced(own.iter().copied().filter(|part| !shared.contains(part)).cloned().collect(), Operator::And)
    };
    let rests: Option<Vec<_>> = parts.iter().map(rest).collect();
    shared.extend(rests.and_then(|rests| balanced(rests, Operator::Or)));
    balanced(shared, Operator::And)
}
