//! The analyser rule that keeps doubles and quotients from being cut to a decimal's digits.
//!
//! Where a float meets a decimal, such as the literal `0.5`, DataFusion makes both decimals of 15
//! places; and it ends a decimal quotient after four more digits. Here both become doubles. The rule
//! runs before type coercion, and coerces as it goes so that it sees each operand's real type.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNodeRewriter};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, cast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::exact::rewrite_expressions;

/// Functions whose arguments are coerced to one type.
const UNIFYING: [&str; 7] = ["coalesce", "nvl", "nvl2", "nullif", "greatest", "least", "make_array"];

#[derive(Debug)]
pub(super) struct FloatsWin;

impl AnalyzerRule for FloatsWin {
    fn name(&self) -> &str {
        "floats_win"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let plan = rewrite_expressions(plan, |mut expr, schema| {
                unify_operands(&mut expr, schema);
                // What cannot be coerced is left for the stock rule to explain.
                Transformed::yes(
                    TypeCoercionRewriter::new(schema).f_up(expr.clone()).map_or(expr, |coerced| coerced.data),
                )
            })?;
            Ok(Transformed::yes(unify_inputs(plan.data)?.recompute_schema()?))
        });
        Ok(rewritten?.data)
    }
}

fn unify_operands(expr: &mut Expr, schema: &DFSchema) {
    let unify =
        |operands: Vec<&mut Expr>| to_doubles(operands.into_iter().map(|operand| (operand, schema)).collect(), false);
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            to_doubles(vec![(left, schema), (right, schema)], *op == Operator::Divide)
        }
        Expr::Between(between) => unify(vec![&mut between.expr, &mut between.low, &mut between.high]),
        Expr::InList(list) => unify(list.list.iter_mut().chain([&mut *list.expr]).collect()),
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => unify(call.args.iter_mut().collect()),
        Expr::Case(case) => {
            let (tests, results): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            unify(tests.into_iter().chain(case.expr.as_deref_mut()).collect());
            unify(results.into_iter().chain(case.else_expr.as_deref_mut()).collect());
        }
        _ => {}
    }
}

/// Casts the decimals among some numbers, if one of them is a float or they are being divided.
fn to_doubles(operands: Vec<(&mut Expr, &DFSchema)>, divided: bool) {
    let types: Vec<_> =
        operands.iter().map(|(operand, schema)| operand.get_type(*schema).unwrap_or(DataType::Null)).collect();
    if types.iter().any(DataType::is_floating) || (divided && types.iter().all(DataType::is_numeric)) {
        for ((operand, _), _) in operands.into_iter().zip(&types).filter(|(_, ty)| ty.is_decimal()) {
            *operand = cast(std::mem::take(operand), DataType::Float64);
        }
    }
}

fn unify_inputs(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Join(mut join) => {
            for (left, right) in &mut join.on {
                to_doubles(vec![(left, join.left.schema()), (right, join.right.schema())], false);
            }
            Ok(LogicalPlan::Join(join))
        }
        LogicalPlan::Union(mut union) => {
            let has_float =
                |at: usize| union.inputs.iter().any(|input| input.schema().field(at).data_type().is_floating());
            let floating: Vec<bool> = (0..union.schema.fields().len()).map(has_float).collect();
            for input in &mut union.inputs {
                let is_cast = |at: usize| floating[at] && input.schema().field(at).data_type().is_decimal();
                if (0..floating.len()).any(is_cast) {
                    let columns =
                        input.schema().columns().into_iter().enumerate().map(|(at, column)| match is_cast(at) {
                            true => cast(Expr::Column(column.clone()), DataType::Float64)
                                .alias_qualified(column.relation, column.name),
                            false => Expr::Column(column),
                        });
                    *input = Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), input.clone())?));
                }
            }
            TypeCoercionRewriter::coerce_union(union)
        }
        other => Ok(other),
    }
}
