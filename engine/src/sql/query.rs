//! Plans a statement once, and runs it over any partitions of its inputs.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::catalog::{CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList};
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::joins::{JoinOrder, add_sieves};
use super::scan::{Feeds, InputTable};
use super::{Parsed, dialect, filters, grouping, refusals, spill, using};
use crate::budget::Share;
use crate::error::{Error, ErrorKind, Result};
use crate::stop::Stop;
use crate::table::Feed;
use crate::time::Zone;

/// Generously, what a grouping takes for each row of its input.
const BYTES_PER_GROUP: u64 = 200;

/// Some tables, and the zone in which SQL over them runs.
pub(crate) struct Session {
    pub(super) state: SessionState,
    pub inputs: Vec<InputTable>,
    pub(super) zone: Zone,
    /// The run's clock.
    pub(super) now: i64,
}

pub(crate) struct Query {
    pub(super) session: Arc<Session>,
    pub(super) analysed: LogicalPlan,
    pub(super) optimised: LogicalPlan,
    /// The result's column names, in their own spelling.
    pub names: Vec<String>,
    /// The reading of the clock that it uses: the start of the day, if it needs only the date.
    pub clock: Option<i64>,
    /// Physical plans that no job is using, unless they would keep state from an earlier job.
    spare: Option<Mutex<Vec<Physical>>>,
}

type Physical = Arc<dyn ExecutionPlan>;

/// A query that runs out of memory starts again with the next of these.
#[derive(Clone, Copy, PartialEq)]
enum Operators {
    Quickest,
    /// Groupings that spill, and joins in their written order, in case ours was badly guessed.
    Stock,
    /// Joins that spill, too.
    Merging,
}

impl Session {
    pub fn new(inputs: Vec<InputTable>, zone: &Zone, functions: &[ScalarUDF], now: i64) -> Result<Arc<Self>> {
        let (tables, catalog, catalogs) =
            (MemorySchemaProvider::new(), MemoryCatalogProvider::new(), MemoryCatalogProviderList::new());
        for input in &inputs {
            tables.register_table(input.name.clone(), Arc::new(input.clone()))?;
        }
        let context = SessionContext::new_with_state(dialect::session(zone)?);
        functions.iter().for_each(|function| context.register_udf(function.clone()));
        let state = context.state_ref();
        let names = state.read().config_options().catalog.clone();
        catalog.register_schema(&names.default_schema, Arc::new(tables))?;
        catalogs.register_catalog(names.default_catalog, Arc::new(catalog));
        context.register_catalog_list(Arc::new(catalogs));
        Ok(Arc::new(Self { state: context.state(), inputs, zone: zone.clone(), now }))
    }

    pub fn plan(self: &Arc<Self>, mut parsed: Parsed) -> Result<Arc<Query>> {
        let state = &self.state;
        let unanalysed = |statement| futures::executor::block_on(state.statement_to_plan(statement));
        let describe = |sql: &str| {
            Ok(unanalysed(Parsed::new(sql)?.statement)?
                .schema()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect())
        };
        if parsed.merges_join_keys() {
            let mut statement = &mut parsed.statement;
            while let Statement::Explain(explain) = statement {
                statement = &mut explain.statement;
            }
            if let Statement::Statement(statement) = statement {
                using::spell_out(statement, &describe)?;
            }
        }
        let plan = unanalysed(parsed.statement)?;
        refusals::in_plan(&plan)?;
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        read_only
            .verify_plan(&plan)
            .map_err(|_| Error::data("only queries are allowed: tables change through `run` and `rebuild`"))?;
        if plan.schema().fields().is_empty() {
            return Err(Error::data("the query selects no columns").hint("start it with SELECT *"));
        }
        let (analysed, optimised) = if matches!(plan, LogicalPlan::Explain(_)) {
            (plan.clone(), state.optimize(&plan)?)
        } else {
            let analysed = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
            (analysed.clone(), state.optimizer().optimize(analysed, state, |_, _| {})?)
        };
        let columns = self.inputs.iter().flat_map(|input| &input.columns).map(|column| &column.name);
        let spellings: Vec<_> = parsed.aliases.iter().chain(columns).map(|name| (name.to_lowercase(), name)).collect();
        let spelled =
            |name: &String| spellings.iter().find(|(lower, _)| lower == name).map_or(name, |(_, own)| own).clone();
        let names = analysed.schema().fields().iter().map(|field| spelled(field.name())).collect();
        let mut stateful = false;
        optimised.apply_with_subqueries(|node| {
            stateful |=
                matches!(node, LogicalPlan::Subquery(_) | LogicalPlan::RecursiveQuery(_) | LogicalPlan::TableScan(_))
                    && !matches!(node, LogicalPlan::TableScan(scan) if InputTable::of(scan).is_some());
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Arc::new(Query {
            session: self.clone(),
            analysed,
            optimised,
            names,
            clock: None,
            spare: (!stateful).then(Mutex::default),
        }))
    }
}

impl Query {
    /// The result's schema, with the names in their own spelling.
    pub fn named_schema(&self) -> Schema {
        let named = |(field, name): (&FieldRef, &String)| field.as_ref().clone().with_name(name).with_nullable(true);
        Schema::new(self.optimised.schema().fields().iter().zip(&self.names).map(named).collect::<Vec<_>>())
    }

    pub fn is_ordered(&self) -> bool {
        self.optimised.exists(|node| Ok(matches!(node, LogicalPlan::Sort(_)))).unwrap_or(true)
    }

    /// Starts the query over one feed for each of the session's inputs.
    pub fn run(self: &Arc<Self>, feeds: Vec<Feed>, share: Share) -> Result<Running> {
        let feeds = Arc::new(Feeds(feeds));
        let (stream, reusable) = self.start(&feeds, share, Operators::Quickest)?;
        Ok(Running {
            query: self.clone(),
            stream,
            reusable,
            fallback: Some((feeds, share, Operators::Stock)),
            stop: Stop::current(),
        })
    }

    /// Also returns the plan, if other jobs may use it afterwards.
    fn start(&self, feeds: &Arc<Feeds>, share: Share, operators: Operators) -> Result<(Streamed, Option<Physical>)> {
        let state = &self.session.state;
        let mut config = state.config().clone().with_extension(feeds.clone());
        let sorting = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *sorting = (*sorting).min(share.query_bytes() / share.cores / 16);
        let runtime = runtime(share.cores)?;
        let is_small = feeds.0.iter().map(Feed::rows).sum::<u64>() * BYTES_PER_GROUP < share.query_bytes() as u64;
        let physical = |state: &SessionState, is_small| runtime.block_on(self.physical(state, operators, is_small));
        let (plan, config, is_reusable) = match (&self.spare, operators) {
            (Some(spare), Operators::Quickest) if share.cores == 1 => {
                let used = spare.lock().pop();
                (used.map_or_else(|| physical(state, false), reset_plan_states)?, config, true)
            }
            _ => {
                let mut state = state.clone();
                // DataFusion plans a merge join only among several partitions.
                *state.config_mut() =
                    config.with_target_partitions(share.cores.max(1 + usize::from(operators == Operators::Merging)));
                state.config_mut().options_mut().optimizer.prefer_hash_join = operators != Operators::Merging;
                (physical(&state, is_small)?, state.config().clone(), false)
            }
        };
        let (a, b, c, d) = Default::default();
        let environment = spill::limited(state.runtime_env(), share.query_bytes())?;
        let context = TaskContext::new(None, String::new(), config, a, b, c, d, environment);
        let stream = runtime.block_on(async { execute_stream(plan.clone(), Arc::new(context)) })?;
        Ok((Streamed { stream, runtime }, is_reusable.then_some(plan)))
    }

    async fn physical(
        &self,
        state: &SessionState,
        operators: Operators,
        is_small: bool,
    ) -> datafusion::common::Result<Physical> {
        let (mut state, feeds) = (state.clone(), state.config().get_extension::<Feeds>());
        let joins = JoinOrder::new(feeds.as_deref(), operators == Operators::Quickest);
        let plan = self.optimised.clone();
        let plan = filters::quicken(if operators == Operators::Merging { plan } else { joins.order(plan)? })?;
        let are_small = joins.are_tables_small(state.config().target_partitions());
        state.config_mut().options_mut().optimizer.repartition_joins = operators != Operators::Quickest || !are_small;
        let plan = state.query_planner().create_physical_plan(&plan, &state).await?;
        if operators == Operators::Quickest { grouping::substitute(add_sieves(plan)?, is_small) } else { Ok(plan) }
    }

    /// Fails if DataFusion has no way to run the query, whatever the rows.
    pub(super) fn try_planning(&self) -> Result<()> {
        let plan = runtime(1)?.block_on(self.physical(&self.session.state, Operators::Quickest, false))?;
        self.spare.iter().for_each(|spare| spare.lock().push(plan.clone()));
        Ok(())
    }
}

/// A query on one core runs on its caller's thread, so that jobs never wait for each other.
fn runtime(cores: usize) -> Result<Arc<Runtime>> {
    thread_local!(static OWN: OnceCell<Result<Arc<Runtime>>> = const { OnceCell::new() });
    let build =
        |builder: &mut Builder| builder.build().map(Arc::new).map_err(|error| Error::io("cannot start threads", error));
    if cores > 1 {
        return build(Builder::new_multi_thread().worker_threads(cores).thread_stack_size(crate::run::STACK_BYTES));
    }
    OWN.with(|own| own.get_or_init(|| build(&mut Builder::new_current_thread())).clone())
}

struct Streamed {
    stream: SendableRecordBatchStream,
    runtime: Arc<Runtime>,
}

pub(crate) struct Running {
    query: Arc<Query>,
    stream: Streamed,
    reusable: Option<Physical>,
    /// What it takes to start again, until the first rows are out.
    fallback: Option<(Arc<Feeds>, Share, Operators)>,
    stop: Stop,
}

impl Running {
    pub(super) fn until(self, stop: Stop) -> Self {
        Self { stop, ..self }
    }

    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        let Streamed { stream, runtime } = &mut self.stream;
        let next = runtime.block_on(self.stop.or_else(stream.next()))?.transpose().map_err(Error::from);
        match (next, self.fallback.take()) {
            (Err(error), Some((feeds, share, operators))) if error.kind() == ErrorKind::Memory => {
                (self.stream, self.reusable) = self.query.start(&feeds, share, operators)?;
                self.fallback = (operators == Operators::Stock).then_some((feeds, share, Operators::Merging));
                self.advance()
            }
            (next, _) => next,
        }
    }
}

impl Iterator for Running {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.advance().transpose();
        if !matches!(next, Some(Ok(_)))
            && let (Some(plan), Some(spare), None) = (self.reusable.take(), &self.query.spare, &next)
        {
            spare.lock().push(plan);
        }
        next
    }
}
