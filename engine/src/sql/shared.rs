//! Rows that a plan uses in several places, computed once.
//!
//! Two evaluations of one query need not agree: a sum of floats depends on how the cores met the rows, and a `LIMIT`
//! on which came first. A join of the two would then lose rows. Each place still has its own copy of the plan, so that
//! the proof and the optimiser see a tree, but only the first copy to be asked runs.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, DataFusionError, Result};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, SpillManager, execute_stream,
};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// Beyond this the rows go to disk, to leave the query's memory to its operators.
const MOST_BYTES_HELD: usize = 64 << 20;

type Plan = Arc<dyn ExecutionPlan>;

/// All plans that are given the same `id` must be copies of one, up to the names of their columns.
pub(super) fn share(plan: LogicalPlan, id: usize) -> Result<LogicalPlan> {
    let is_shared = matches!(plan, LogicalPlan::Extension(_));
    if is_shared || !plan.exists(may_vary)? {
        return Ok(plan);
    }
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(Shared { id, input: plan }) }))
}

/// Whether a node can give other rows from the same input.
fn may_vary(node: &LogicalPlan) -> Result<bool> {
    const STEADY: [&str; 6] = ["count", "min", "max", "rank", "dense_rank", "asof_match"];
    let is_steady = |name: &str| STEADY.iter().any(|steady| name.split('#').next() == Some(steady));
    let results = |count: usize| node.schema().fields().iter().rev().take(count);
    let is_exact_sum =
        |field: &arrow::datatypes::FieldRef| field.name().starts_with("sum#") && !field.data_type().is_floating();
    Ok(match node {
        LogicalPlan::Limit(_) => true,
        LogicalPlan::Aggregate(aggregate) => {
            results(aggregate.aggr_expr.len()).any(|field| !is_steady(field.name()) && !is_exact_sum(field))
        }
        LogicalPlan::Window(window) => results(window.window_expr.len()).any(|field| !is_steady(field.name())),
        _ => node.expressions().iter().any(Expr::is_volatile),
    })
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct Shared {
    id: usize,
    input: LogicalPlan,
}

impl UserDefinedLogicalNodeCore for Shared {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Shared: {}", self.id)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { id: self.id, input: inputs.swap_remove(0) })
    }

    /// Another place may need the columns that this one does not.
    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }
}

/// DataFusion's planner, with shared rows.
#[derive(Debug)]
pub(super) struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Cells::default())]);
        planner.create_physical_plan(plan, session).await
    }
}

type Cell = Arc<OnceCell<Result<Rows, Arc<DataFusionError>>>>;

/// By `id`, for one physical plan.
#[derive(Default)]
struct Cells(Mutex<HashMap<usize, Cell>>);

#[async_trait]
impl ExtensionPlanner for Cells {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let shared = node.as_any().downcast_ref::<Shared>();
        Ok(shared
            .map(|shared| SharedExec::over(inputs[0].clone(), self.0.lock().entry(shared.id).or_default().clone())))
    }
}

struct Rows {
    /// The first rows, in order.
    spilled: Vec<Arc<dyn SpillFile>>,
    held: Vec<RecordBatch>,
    spills: SpillManager,
    reservation: MemoryReservation,
}

impl Rows {
    async fn collect(plan: Plan, context: Arc<TaskContext>) -> Result<Self> {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let spills = SpillManager::new(context.runtime_env(), metrics, plan.schema());
        let reservation = MemoryConsumer::new("Shared").register(context.memory_pool());
        let mut rows = Self { spilled: Vec::new(), held: Vec::new(), spills, reservation };
        let mut batches = execute_stream(plan, context)?;
        while let Some(batch) = batches.try_next().await? {
            let is_reserved = rows.reservation.try_grow(batch.get_array_memory_size()).is_ok();
            rows.held.push(batch);
            if !is_reserved || rows.reservation.size() > MOST_BYTES_HELD {
                rows.spilled
                    .extend(rows.spills.spill_record_batch_and_finish(&std::mem::take(&mut rows.held), "Shared")?);
                rows.reservation.free();
            }
        }
        Ok(rows)
    }

    fn read(&self) -> stream::BoxStream<'static, Result<RecordBatch>> {
        let spills = self.spills.clone();
        let spilled = stream::iter(self.spilled.clone()).map(move |file| spills.read_spill_as_stream(file, None));
        spilled.try_flatten().chain(stream::iter(self.held.clone()).map(Ok)).boxed()
    }
}

struct SharedExec {
    input: Plan,
    cell: Cell,
    properties: Arc<PlanProperties>,
}

impl SharedExec {
    fn over(input: Plan, cell: Cell) -> Plan {
        let nothing = EquivalenceProperties::new(input.schema());
        let properties = PlanProperties::new(
            nothing,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Arc::new(Self { input, cell, properties: Arc::new(properties) })
    }
}

impl fmt::Debug for SharedExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Shared")
    }
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Shared")
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "Shared"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(children.swap_remove(0), self.cell.clone()))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.input.clone();
        let cell = self.cell.clone();
        let schema = self.schema();
        let batches = async move {
            let rows = cell.get_or_init(|| async { Rows::collect(input, context).await.map_err(Arc::new) }).await;
            rows.as_ref().map(Rows::read).map_err(|error| DataFusionError::Shared(error.clone()))
        };
        let rename = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &rows)?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(batches).try_flatten().map(rename))))
    }
}
