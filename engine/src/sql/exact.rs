//! The analyser rule that makes integer arithmetic fail rather than wrap, and times follow their zone.

use arrow::array::Datum;
use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum;

use super::decimals::quicken;
use super::maps::lower;

/// Runs after type coercion, so both sides of an operator have one type.
#[derive(Debug)]
pub(super) struct Exact;

impl AnalyzerRule for Exact {
    fn name(&self) -> &str {
        "exact"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |expr: Expr, schema: &DFSchema| {
            checked(&expr, schema)
                .or_else(|| quicken(&expr, schema))
                .or_else(|| lower(&expr, schema))
                .map_or(Transformed::no(expr), Transformed::yes)
        };
        plan.transform_up_with_subqueries(|plan| rewrite_expressions(plan, rewrite)).data()
    }
}

/// Rewrites one node's expressions from the inside out, keeping the names of its columns.
pub(super) fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Transformed<Expr>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let rewrite = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| Ok(rewrite(expr, &schema)))?.update_data(|expr| name.restore(expr)))
    };
    // Each key of a ROLLUP or the like is a column of its own.
    plan.map_expressions(
        |expr| if matches!(expr, Expr::GroupingSet(_)) { expr.map_children(rewrite) } else { rewrite(expr) },
    )
}

fn checked(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let integer = |expr: &Expr| expr.get_type(schema).ok().filter(DataType::is_integer);
    let (op, left, right) = match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) => {
            integer(left).and(integer(right))?;
            (*op, (**left).clone(), (**right).clone())
        }
        Expr::Negative(inner) => {
            (Operator::Minus, lit(ScalarValue::new_zero(&integer(inner)?).ok()?), (**inner).clone())
        }
        _ => return None,
    };
    Some(Checked::function(op).call(vec![left, right]))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Checked {
    op: Operator,
    signature: Signature,
}

impl Checked {
    fn function(op: Operator) -> ScalarUDF {
        Self { op, signature: Signature::any(2, Volatility::Immutable) }.into()
    }

    pub fn named(name: &str) -> Option<ScalarUDF> {
        [Operator::Plus, Operator::Minus, Operator::Multiply]
            .map(Self::function)
            .into_iter()
            .find(|function| function.name() == name)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.op {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            _ => "checked_multiply",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = |left: &dyn Datum, right: &dyn Datum| match self.op {
            Operator::Plus => numeric::add(left, right),
            Operator::Minus => numeric::sub(left, right),
            _ => numeric::mul(left, right),
        };
        datum::apply(&call.args[0], &call.args[1], kernel).map_err(|error| {
            crate::Error::from(error).hint("cast one side to a wider type, such as decimal(38,0)").into()
        })
    }
}
