//! The analyser rule that brings operands to one type without losing what they hold.
//!
//! Where a float meets a decimal, such as the literal `0.5`, DataFusion makes both decimals of 15
//! places, and it ends a decimal quotient after four more digits: here both become doubles. Where a
//! timestamp meets a date it drops the zone: here the date takes it. The rule runs before type
//! coercion, and coerces as it goes so that it sees each operand's real type.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNodeRewriter};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::binary::binary_numeric_coercion;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, cast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::exact::rewrite_expressions;

/// Functions whose arguments are coerced to one type.
const UNIFYING: [&str; 7] = ["coalesce", "nvl", "nvl2", "nullif", "greatest", "least", "make_array"];

#[derive(Debug)]
pub(super) struct Operands;

impl AnalyzerRule for Operands {
    fn name(&self) -> &str {
        "operands"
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
        |operands: Vec<&mut Expr>| to_common(operands.into_iter().map(|operand| (operand, schema)).collect(), false);
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            to_common(vec![(left, schema), (right, schema)], *op == Operator::Divide)
        }
        Expr::Between(between) => unify(vec![&mut between.expr, &mut between.low, &mut between.high]),
        Expr::InList(list) => unify(list.list.iter_mut().chain([&mut *list.expr]).collect()),
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => unify(call.args.iter_mut().collect()),
        Expr::ScalarFunction(call) => widen_argument(call.func.name(), &mut call.args, schema),
        Expr::AggregateFunction(call) => widen_argument(call.func.name(), &mut call.params.args, schema),
        Expr::WindowFunction(call) => widen_argument(call.fun.name(), &mut call.params.args, schema),
        Expr::Case(case) => {
            let (tests, results): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            unify(tests.into_iter().chain(case.expr.as_deref_mut()).collect());
            unify(results.into_iter().chain(case.else_expr.as_deref_mut()).collect());
        }
        _ => {}
    }
}

/// The type that an operand must take beside its peers, if stock coercion would choose badly.
fn common_type(own: &DataType, peers: &[DataType], divided: bool) -> Option<DataType> {
    match own {
        _ if own.is_decimal() => (peers.iter().any(DataType::is_floating)
            || (divided && peers.iter().all(DataType::is_numeric)))
        .then_some(DataType::Float64),
        DataType::Date32 | DataType::Timestamp(_, None) => {
            peers.iter().find(|peer| matches!(peer, DataType::Timestamp(_, Some(_)))).cloned()
        }
        _ => None,
    }
}

fn to_common(operands: Vec<(&mut Expr, &DFSchema)>, divided: bool) {
    let types: Vec<_> =
        operands.iter().map(|(operand, schema)| operand.get_type(*schema).unwrap_or(DataType::Null)).collect();
    for ((operand, _), own) in operands.into_iter().zip(&types) {
        recast(operand, common_type(own, &types, divided));
    }
}

fn recast(operand: &mut Expr, ty: Option<DataType>) {
    if let Some(ty) = ty {
        *operand = cast(std::mem::take(operand), ty);
    }
}

/// Makes room in the first argument of the functions that answer in its type.
fn widen_argument(function: &str, arguments: &mut [Expr], schema: &DFSchema) {
    let type_of = |at: usize| arguments.get(at)?.get_type(schema).ok();
    let wider = match (function, type_of(0), type_of(2)) {
        ("median", Some(exact), _) if exact.is_integer() || exact.is_decimal() => Some(DataType::Float64),
        ("ceil" | "floor", Some(DataType::Decimal128(precision @ ..38, scale)), _) => {
            Some(DataType::Decimal128(precision + 1, scale))
        }
        ("lag" | "lead", Some(own), Some(default)) if default.is_floating() || default.is_decimal() => {
            match own.is_floating() || default.is_floating() {
                true => own.is_numeric().then_some(DataType::Float64),
                false => binary_numeric_coercion(&own, &default),
            }
        }
        _ => None,
    };
    arguments.iter_mut().take(1).for_each(|first| recast(first, wider.clone()));
}

fn unify_inputs(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Join(mut join) => {
            for (left, right) in &mut join.on {
                to_common(vec![(left, join.left.schema()), (right, join.right.schema())], false);
            }
            Ok(LogicalPlan::Join(join))
        }
        LogicalPlan::Union(mut union) => {
            let types_at =
                |at: usize| union.inputs.iter().map(|input| input.schema().field(at).data_type().clone()).collect();
            let peers: Vec<Vec<DataType>> = (0..union.schema.fields().len()).map(types_at).collect();
            for input in &mut union.inputs {
                let wanted = |at: usize| common_type(input.schema().field(at).data_type(), &peers[at], false);
                if (0..peers.len()).any(|at| wanted(at).is_some()) {
                    let columns =
                        input.schema().columns().into_iter().enumerate().map(|(at, column)| match wanted(at) {
                            Some(ty) => {
                                cast(Expr::Column(column.clone()), ty).alias_qualified(column.relation, column.name)
                            }
                            None => Expr::Column(column),
                        });
                    *input = Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), input.clone())?));
                }
            }
            TypeCoercionRewriter::coerce_union(union)
        }
        other => Ok(other),
    }
}
