//! How Spanwise's SQL differs from DataFusion's defaults. docs/sql.md lists the differences.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{ExprSchemable, cast};
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast;
use parking_lot::Mutex;

use super::aggregates;
use super::exact::Exact;
use crate::time::Zone;
use crate::values::Type;

/// A session with no tables, whose SQL runs in `zone` on one thread.
pub(super) fn session(zone: &Zone) -> Result<SessionState> {
    static BY_ZONE: LazyLock<Mutex<HashMap<Zone, SessionState>>> = LazyLock::new(Mutex::default);
    let mut sessions = BY_ZONE.lock();
    if let Some(session) = sessions.get(zone) {
        return Ok(session.clone());
    }
    let mut config = SessionConfig::new().with_target_partitions(1).with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.execution.time_zone = Some(zone.arrow_name().to_string());
    options.sql_parser.parse_float_as_decimal = true;
    // Dynamic filters keep state from one run of a plan to the next, and our scans do not use them.
    options.optimizer.enable_dynamic_filter_pushdown = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    let planners = [vec![Arc::new(Division) as Arc<dyn ExprPlanner>], SessionStateDefaults::default_expr_planners()];
    let mut session = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_expr_planners(planners.concat())
        .with_type_planner(Arc::new(Timestamps(Type::Timestamp.arrow(zone))))
        .with_analyzer_rule(Arc::new(Exact))
        .build();
    for function in aggregates::functions() {
        session.register_udaf(Arc::new(function))?;
    }
    Ok(sessions.entry(zone.clone()).or_insert(session).clone())
}

/// Every spelling of the timestamp type is an instant in the session's zone, as in stored tables.
#[derive(Debug)]
struct Timestamps(DataType);

impl TypePlanner for Timestamps {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let is_timestamp = matches!(sql_type, ast::DataType::Timestamp(..) | ast::DataType::Datetime(_));
        Ok(is_timestamp.then(|| Arc::new(Field::new("", self.0.clone(), true))))
    }
}

/// Dividing decimals gives a double. Arrow would cut the quotient off after four more digits.
#[derive(Debug)]
struct Division;

impl ExprPlanner for Division {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if expr.op == ast::BinaryOperator::Divide
            && let (Ok(left), Ok(right)) = (expr.left.get_type(schema), expr.right.get_type(schema))
            && (left.is_numeric() && right.is_numeric())
            && (left.is_decimal() || right.is_decimal())
        {
            return Ok(PlannerResult::Planned(
                cast(expr.left, DataType::Float64) / cast(expr.right, DataType::Float64),
            ));
        }
        Ok(PlannerResult::Original(expr))
    }
}
