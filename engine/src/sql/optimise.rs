//! The optimiser's rules: those of DataFusion that only move operators, and the folding of constants.
//!
//! Its rules for expressions and subqueries are left out. They have no work on a bound plan, or do it by another
//! dialect's meaning.

use std::sync::{Arc, LazyLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, NullEquality, Result, ScalarValue};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, LogicalPlan, Operator, Volatility};
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::propagate_empty_relation::PropagateEmptyRelation;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::typed::literal;

pub(super) fn optimise(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    if matches!(plan, LogicalPlan::TableScan(_)) {
        return Ok(plan);
    }
    let rules: Vec<Arc<dyn OptimizerRule + Send + Sync>> = vec![
        Arc::new(OptimizeUnions::new()),
        Arc::new(FoldConstants),
        Arc::new(ExtractEqualities),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateCrossJoin::new()),
        Arc::new(EliminateLimit::new()),
        Arc::new(PropagateEmptyRelation::new()),
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(PushDownLimit::new()),
        Arc::new(PushDownFilters),
        Arc::new(CommonSubexprEliminate::new()),
        Arc::new(OptimizeProjections::new()),
    ];
    let plan = Optimizer::with_rules(rules).optimize(plan, config, |_, _| {})?;
    let extract = |node: LogicalPlan| match &node {
        LogicalPlan::Join(_) => ExtractEquijoinPredicate::new().rewrite(node, config),
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up_with_subqueries(extract)?.data)
}

/// An aggregate without keys, or with grouping sets, can give a row where its input has none. So even a condition
/// that uses no column must stay above it, as it must above rows that are shared.
#[derive(Debug)]
struct PushDownFilters;

impl OptimizerRule for PushDownFilters {
    fn name(&self) -> &str {
        "push_down_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut below = &plan;
        while let LogicalPlan::Filter(filter) = below {
            below = &filter.input;
        }
        match below {
            LogicalPlan::Aggregate(aggregate) if matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]) => {
                Ok(Transformed::no(plan))
            }
            LogicalPlan::Extension(_) => Ok(Transformed::no(plan)),
            _ => PushDownFilter::new().rewrite(plan, config),
        }
    }
}

/// Makes keys of `=` only. Other rules forget that a join's keys match NULLs, so those become keys last.
#[derive(Debug)]
struct ExtractEqualities;

impl OptimizerRule for ExtractEqualities {
    fn name(&self) -> &str {
        "extract_equalities"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Join(_)) {
            return Ok(Transformed::no(plan));
        }
        let extracted = ExtractEquijoinPredicate::new().rewrite(plan.clone(), config)?;
        let matches_nulls =
            matches!(&extracted.data, LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull);
        Ok(if matches_nulls { Transformed::no(plan) } else { extracted })
    }
}

/// A filter that has moved below a projection of constants may be decided by them.
#[derive(Debug)]
struct FoldConstants;

impl OptimizerRule for FoldConstants {
    fn name(&self) -> &str {
        "fold_constants"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Filter(_) => plan.map_expressions(|expr| expr.transform_up(|expr| Ok(folded(expr)))),
            other => Ok(Transformed::no(other)),
        }
    }
}

/// Works out the top of an expression, if its operands are constants. One that fails is left for a row to meet.
pub(super) fn folded(expr: Expr) -> Transformed<Expr> {
    if let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) = &expr {
        for (side, other) in [(left, right), (right, left)] {
            if let Some(ScalarValue::Boolean(Some(value))) = side.as_literal() {
                return Transformed::yes(if *value == (*op == Operator::Or) {
                    (**side).clone()
                } else {
                    (**other).clone()
                });
            }
        }
    }
    let is_pure = match &expr {
        Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Volatile,
        Expr::BinaryExpr(_) | Expr::Not(_) | Expr::Cast(_) | Expr::InList(_) | Expr::Like(_) => true,
        Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_) => true,
        _ => false,
    };
    let go_on = |operand: &Expr| {
        Ok(if operand.as_literal().is_some() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    };
    let is_constant = is_pure && expr.apply_children(go_on).is_ok_and(|end| end != TreeNodeRecursion::Stop);
    match is_constant.then(|| evaluate(&expr)) {
        Some(Ok(value)) => Transformed::yes(literal(value)),
        _ => Transformed::no(expr),
    }
}

pub(super) fn compile(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    static PROPERTIES: LazyLock<ExecutionProps> = LazyLock::new(|| {
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(Arc::default());
        properties
    });
    create_physical_expr(expr, schema, &PROPERTIES, &Default::default())
}

pub(super) fn evaluate(expr: &Expr) -> Result<ScalarValue> {
    let physical = compile(expr, &DFSchema::empty())?;
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    match physical.evaluate(&RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?)? {
        ColumnarValue::Scalar(value) => Ok(value),
        ColumnarValue::Array(array) => ScalarValue::try_from_array(&array, 0),
    }
}
