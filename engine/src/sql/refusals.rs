//! SQL that DataFusion would answer wrongly, and that is therefore refused.

use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{Query, SetExpr, SetOperator, SetQuantifier, Visit, Visitor};

use crate::error::{Error, Result};

/// `EXCEPT ALL` and `INTERSECT ALL` are planned as plain joins, which do not count duplicates.
pub(super) fn in_statement(statement: &impl Visit) -> Result<()> {
    struct Sets;
    impl Visitor for Sets {
        type Break = SetOperator;

        fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<SetOperator> {
            let mut bodies = vec![&*query.body];
            while let Some(body) = bodies.pop() {
                if let SetExpr::SetOperation { op, set_quantifier, left, right } = body {
                    if *op != SetOperator::Union
                        && matches!(set_quantifier, SetQuantifier::All | SetQuantifier::AllByName)
                    {
                        return ControlFlow::Break(*op);
                    }
                    bodies.extend([&**left, &**right]);
                }
            }
            ControlFlow::Continue(())
        }
    }
    statement.visit(&mut Sets).break_value().map_or(Ok(()), |op| {
        Err(Error::data(format!("{op} ALL is not supported"))
            .hint(format!("number the duplicates with row_number() on both sides, and use {op}")))
    })
}

/// Inside a larger condition, `IN (subquery)` is planned as never NULL. Only under AND and OR, and
/// not negated, does that keep the same rows.
pub(super) fn in_plan(plan: &LogicalPlan) -> Result<()> {
    fn is_safe(condition: &Expr) -> bool {
        match condition {
            Expr::InSubquery(test) => !test.negated,
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
                is_safe(left) && is_safe(right)
            }
            other => other.exists(|inner| Ok(matches!(inner, Expr::InSubquery(_)))).is_ok_and(|found| !found),
        }
    }
    let stands_alone = |condition: &Expr| match condition {
        Expr::Not(inner) => matches!(**inner, Expr::InSubquery(_)),
        other => matches!(other, Expr::InSubquery(_)),
    };
    plan.apply_with_subqueries(|node| match node {
        LogicalPlan::Filter(filter)
            if !split_conjunction(&filter.predicate).into_iter().all(|part| stands_alone(part) || is_safe(part)) =>
        {
            Err(Error::data("NOT IN (subquery) is not supported inside a larger condition")
                .hint("write it with NOT EXISTS")
                .into())
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(())
}
