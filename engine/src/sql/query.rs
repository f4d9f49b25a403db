//! Plans a statement once, and runs it over any partitions of its inputs.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::joins::{JoinOrder, add_sieves};
use super::scan::Feeds;
use super::{Session, filters, grouping, spill};
use crate::budget::Share;
use crate::error::{Error, ErrorKind, Result, guarded};
use crate::stop::Stop;
use crate::table::Feed;

/// Generously, what a grouping takes for each row of its input.
const BYTES_PER_GROUP: u64 = 200;

pub(crate) struct Query {
    pub(super) session: Arc<Session>,
    pub(super) analysed: LogicalPlan,
    pub(super) optimised: LogicalPlan,
    /// The result's column names, in their own spelling.
    pub names: Vec<String>,
    /// The reading of the clock that it uses: the start of the day, if it needs only the date.
    pub clock: Option<i64>,
    /// Physical plans that no job is using, unless they would keep state from an earlier job.
    pub(super) spare: Option<Mutex<Vec<Physical>>>,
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

impl Query {
    /// The result's schema, with the names in their own spelling.
    pub fn named_schema(&self) -> Schema {
        let named = |(field, name): (&FieldRef, &String)| field.as_ref().clone().with_name(name).with_nullable(true);
        Schema::new(self.optimised.schema().fields().iter().zip(&self.names).map(named).collect::<Vec<_>>())
    }

    /// Digits that are read at another scale are another number, so a type that was not planned is an error.
    pub(super) fn checked(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let planned = self.analysed.schema().fields().iter().map(|field| field.data_type());
        match planned.zip(batch.columns()).find(|(planned, array)| *planned != array.data_type()) {
            Some((planned, array)) => Err(Error::internal(format!("a result is {}, not {planned}", array.data_type()))),
            None => Ok(batch),
        }
    }

    pub fn is_ordered(&self) -> bool {
        self.optimised.exists(|node| Ok(matches!(node, LogicalPlan::Sort(_)))).unwrap_or(true)
    }

    /// Starts the query over one feed for each of the session's inputs.
    pub fn run(self: &Arc<Self>, feeds: Vec<Feed>, share: Share) -> Result<Running> {
        let feeds = Arc::new(Feeds(feeds));
        let (stream, reusable) = guarded(|| self.start(&feeds, share, Operators::Quickest))?;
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
        let plan =
            guarded(|| Ok(runtime(1)?.block_on(self.physical(&self.session.state, Operators::Quickest, false))?))?;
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
            (next, _) => next?.map(|batch| self.query.checked(batch)).transpose(),
        }
    }
}

impl Iterator for Running {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = guarded(|| self.advance()).transpose();
        if !matches!(next, Some(Ok(_)))
            && let (Some(plan), Some(spare), None) = (self.reusable.take(), &self.query.spare, &next)
        {
            spare.lock().push(plan);
        }
        next
    }
}
