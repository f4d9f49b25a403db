//! How Spanwise's SQL differs from DataFusion's defaults. docs/sql.md lists the differences.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::ScalarUDF;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::optimizer::Analyzer;
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast;
use parking_lot::Mutex;

use super::exact::Exact;
use super::operands::Operands;
use super::{aggregates, instants};
use crate::time::Zone;
use crate::values::Type;

static BY_ZONE: LazyLock<Mutex<HashMap<Zone, SessionState>>> = LazyLock::new(Mutex::default);

/// A zone whose session has this very function, such as its `to_timestamp`.
pub(super) fn zone_of(function: &ScalarUDF) -> Option<Zone> {
    let has =
        |session: &SessionState| session.scalar_functions().get(function.name()).is_some_and(|own| **own == *function);
    BY_ZONE.lock().iter().find(|(_, session)| has(session)).map(|(zone, _)| zone.clone())
}

/// A session with no tables, whose SQL runs in `zone` on one thread.
pub(super) fn session(zone: &Zone) -> Result<SessionState> {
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
    // Our functions may always give NULL, and the analyser puts them under a UNION whose schema is fixed by then.
    options.execution.skip_physical_aggregate_schema_check = true;
    // `joins/` has chosen the sides, from better counts.
    options.optimizer.join_reordering = false;
    let rules = [vec![Arc::new(Operands) as _], Analyzer::new().rules, vec![Arc::new(Exact) as _]];
    let mut session = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_type_planner(Arc::new(Timestamps(Type::Timestamp.arrow(zone))))
        .with_analyzer_rules(rules.concat())
        .build();
    for function in aggregates::functions() {
        session.register_udaf(Arc::new(function))?;
    }
    for name in instants::NAMES {
        session.register_udf(instants::in_zone(&*session.udf(name)?, zone.arrow_name()).into())?;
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
