//! Plans statements over some tables.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{ExplainOption, LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::{DescribeAlias, Statement};
use parking_lot::Mutex;

use super::bind::{Purpose, bind};
use super::library::Context;
use super::optimise::optimise;
use super::{InputTable, Parsed, Query, aggregates, physical, shared, types};
use crate::budget::Share;
use crate::error::{Error, Result, guarded};
use crate::table::Feed;
use crate::time::Zone;

/// Some tables, and the zone in which SQL over them runs.
pub(crate) struct Session {
    pub(super) state: SessionState,
    /// The project's own.
    pub(super) functions: Vec<Arc<ScalarUDF>>,
    pub inputs: Vec<InputTable>,
    pub(super) zone: Zone,
    /// The run's clock.
    pub(super) now: i64,
}

impl Session {
    pub fn new(inputs: Vec<InputTable>, zone: &Zone, functions: &[ScalarUDF], now: i64) -> Result<Arc<Self>> {
        let functions = functions.iter().cloned().map(Arc::new).collect();
        Ok(Arc::new(Self { state: state_in(zone)?, functions, inputs, zone: zone.clone(), now }))
    }

    /// For any partitions. A time without a zone in the result is taken as a wall time in the session's.
    pub fn plan(self: &Arc<Self>, parsed: Parsed) -> Result<Arc<Query>> {
        guarded(|| self.statement(&parsed.statement, Purpose::Storing))
    }

    /// For one set of partitions, on whose rows the result's columns may then depend.
    pub(super) fn plan_over(self: &Arc<Self>, parsed: Parsed, feeds: &[Feed], share: Share) -> Result<Arc<Query>> {
        let run = |plan| self.query(plan, Vec::new(), None)?.run(feeds.to_vec(), share)?.collect();
        guarded(|| self.statement(&parsed.statement, Purpose::Showing(&run)))
    }

    fn statement(self: &Arc<Self>, statement: &Statement, purpose: Purpose) -> Result<Arc<Query>> {
        match statement {
            Statement::Query(query) => {
                let context = Context::new(&self.state, &self.zone, self.now).with_functions(&self.functions);
                let (plan, names) = bind(query, &self.inputs, purpose, &context)?;
                self.query(plan, names, context.clock())
            }
            Statement::ExplainTable { table_name, .. } => {
                let all = Parsed::new(&format!("FROM {table_name}"))?;
                self.describe(&*self.statement(&all.statement, purpose)?)
            }
            Statement::Explain { describe_alias: DescribeAlias::Explain, analyze, verbose, statement, .. } => {
                let explained = self.statement(statement, purpose)?;
                let options = ExplainOption::default().with_analyze(*analyze).with_verbose(*verbose);
                let optimised = explained.optimised.clone();
                let mut plan = LogicalPlanBuilder::new(optimised.clone()).explain_option_format(options)?.build()?;
                if let LogicalPlan::Explain(explain) = &mut plan {
                    explain.logical_optimization_succeeded = true;
                }
                let names = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
                let session = self.clone();
                Ok(Arc::new(Query {
                    session,
                    analysed: plan.clone(),
                    optimised: plan,
                    names,
                    clock: None,
                    spare: None,
                }))
            }
            Statement::Explain { statement, .. } => self.describe(&*self.statement(statement, purpose)?),
            _ => Err(Error::data("only queries are allowed: tables change through `run` and `rebuild`")),
        }
    }

    fn describe(self: &Arc<Self>, query: &Query) -> Result<Arc<Query>> {
        let text = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let schema = query.named_schema();
        let rows = schema
            .fields()
            .iter()
            .map(|field| format!("({}, {}, 'YES')", text(field.name()), text(&types::name(field.data_type()))));
        let rows = rows.collect::<Vec<_>>().join(", ");
        self.plan(Parsed::new(&format!("FROM (VALUES {rows}) AS columns(column_name, data_type, is_nullable)"))?)
    }

    fn query(self: &Arc<Self>, analysed: LogicalPlan, names: Vec<String>, clock: Option<i64>) -> Result<Arc<Query>> {
        let optimised = optimise(analysed.clone(), &self.state)?;
        let mut is_stateful = false;
        optimised.apply_with_subqueries(|node| {
            is_stateful |= match node {
                LogicalPlan::Subquery(_) | LogicalPlan::RecursiveQuery(_) | LogicalPlan::Extension(_) => true,
                LogicalPlan::TableScan(scan) => InputTable::of(scan).is_none(),
                _ => false,
            };
            Ok(TreeNodeRecursion::Continue)
        })?;
        let spare = (!is_stateful).then(Mutex::default);
        Ok(Arc::new(Query { session: self.clone(), analysed, optimised, names, clock, spare }))
    }
}

/// DataFusion's functions and settings, for SQL that runs in `zone` on one thread.
pub(super) fn state_in(zone: &Zone) -> Result<SessionState> {
    static BY_ZONE: LazyLock<Mutex<HashMap<Zone, SessionState>>> = LazyLock::new(Mutex::default);
    let mut states = BY_ZONE.lock();
    if let Some(state) = states.get(zone) {
        return Ok(state.clone());
    }
    let mut config = SessionConfig::new().with_target_partitions(1).with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.execution.time_zone = Some(zone.arrow_name().to_string());
    // Dynamic filters keep state from one run of a plan to the next, and our scans do not use them.
    options.optimizer.enable_dynamic_filter_pushdown = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // The check is of whether columns can be NULL, which rules leave out of date.
    options.execution.skip_physical_aggregate_schema_check = true;
    // `joins/` has chosen the sides, from better counts.
    options.optimizer.join_reordering = false;
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_query_planner(Arc::new(shared::Planner))
        .with_physical_optimizer_rules(physical::rules())
        .build();
    for function in aggregates::functions() {
        state.register_udaf(function.into())?;
    }
    Ok(states.entry(zone.clone()).or_insert(state).clone())
}
