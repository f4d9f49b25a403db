//! Runs a query on a cluster, whose executors read the partitions themselves.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column as PhysicalColumn;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::joins::JoinOrder;
use super::lambda::Lambda;
use super::scan::{Feeds, Scan};
use super::{Query, Session};
use crate::cluster::{Cluster, Errand, Header, Mandate, decode, encode};
use crate::error::{Error, ErrorKind, Result};
use crate::project::{Layout, Project};
use crate::run::{Event, Options};
use crate::store::io_runtime;
use crate::table::{Batches, Feed, Part, Receipt, Slice};
use crate::values::Column;

/// Partitions of a plan for each core, so that a slow or lost executor holds little up.
const TASKS_PER_CORE: usize = 2;

/// What a scan's executors need to know, beyond their own slices.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reading {
    table: String,
    layout: Layout,
    /// A lake's.
    columns: Vec<Column>,
}

/// One stream's slices, each of which names a place among the receipts.
type Item = (Vec<Arc<Receipt>>, Vec<Slice>);

impl Reading {
    pub fn read(&self, project: &Project, item: &str, schema: SchemaRef) -> Result<Batches> {
        let (table, (receipts, slices)): (_, Item) =
            (&project.tables[project.find(&self.table)?], decode(item.as_bytes())?);
        let parts = receipts.into_iter().map(Part::stored).collect();
        let feed = Feed { layout: self.layout.clone(), lake: table.lake(&self.columns), ..project.feed(table, parts) };
        let (secrets, batches) =
            (project.secrets.clone(), slices.into_iter().flat_map(move |slice| feed.read(slice, &schema)));
        let explain = move |error: Error| match secrets.hide(error.about("on an executor")) {
            error if error.kind() == ErrorKind::Data => error,
            error => error.hint("if the query works without --cluster, the executors do not see the same files"),
        };
        Ok(Box::new(batches.map(move |batch| batch.map_err(&explain))))
    }
}

fn errand(scan: &Scan, project: &Project, feeds: &Feeds) -> Result<Arc<dyn ExecutionPlan>> {
    let (feed, streams) = scan.divide(feeds);
    let item = |mut slices: Vec<Slice>| {
        let mut receipts = Vec::new();
        for of_part in slices.chunk_by_mut(|a, b| a.part == b.part) {
            receipts.push(feed.parts[of_part[0].part].receipt.clone());
            of_part.iter_mut().for_each(|slice| slice.part = receipts.len() - 1);
        }
        encode(&(receipts, slices))
    };
    let columns = feed.lake.iter().flat_map(|lake| lake.columns.clone()).collect();
    let mandate =
        Mandate::new(project, Some(Reading { table: scan.name.clone(), layout: feed.layout.clone(), columns }));
    let header = Header {
        label: scan.name.clone(),
        mandate: encode(&mandate)?.into(),
        schema: scan.stored.clone(),
        rows: scan.rows as usize,
    };
    let errand = Errand::plan(header, &streams.into_iter().map(item).collect::<Result<Vec<_>>>()?)?;
    let schema = scan.schema();
    let names = scan.stored.fields().iter().zip(schema.fields()).enumerate();
    let renamed =
        names.map(|(at, (stored, own))| (Arc::new(PhysicalColumn::new(stored.name(), at)) as _, own.name().clone()));
    Ok(Arc::new(ProjectionExec::try_new(renamed.collect::<Vec<(Arc<dyn PhysicalExpr>, _)>>(), errand)?))
}

/// A join that reports the left rows that nothing matched must see all right rows in one task.
fn gather_right_side(node: Arc<dyn ExecutionPlan>) -> datafusion::common::Result<Transformed<Arc<dyn ExecutionPlan>>> {
    use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
    let Some(join) = node
        .downcast_ref::<NestedLoopJoinExec>()
        .filter(|join| matches!(join.join_type(), Full | Left | LeftAnti | LeftMark | LeftSemi))
    else {
        return Ok(Transformed::no(node));
    };
    let children = vec![join.left().clone(), Arc::new(CoalescePartitionsExec::new(join.right().clone())) as _];
    datafusion::physical_plan::replace_children_if_necessary(node, children).map(Transformed::yes)
}

fn has_lambda(plan: &LogicalPlan) -> Result<bool> {
    let stop = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<Lambda>() => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    Ok(plan.apply(|node| node.apply_expressions(|expr| expr.apply(stop)))? == TreeNodeRecursion::Stop)
}

impl Session {
    /// Without the operators that cannot be cut into stages.
    pub(super) fn for_cluster(self: Arc<Self>) -> Arc<Self> {
        let mut state = self.state.clone();
        let optimizer = &mut state.config_mut().options_mut().optimizer;
        optimizer.enable_physical_uncorrelated_scalar_subquery = false;
        optimizer.enable_round_robin_repartition = false;
        // Ballista loses a LIMIT on a side that it broadcasts, and splits other such joins under operators that expect one stream.
        (optimizer.hash_join_single_partition_threshold, optimizer.hash_join_single_partition_threshold_rows) = (0, 0);
        Arc::new(Self {
            state,
            functions: self.functions.clone(),
            inputs: self.inputs.clone(),
            zone: self.zone.clone(),
            now: self.now,
        })
    }
}

impl Query {
    /// `None`, with a warning, if it has to run here.
    pub(super) fn distribute(
        &self,
        project: &Project,
        feeds: &[Feed],
        cluster: &Arc<dyn Cluster>,
        options: &Options,
    ) -> Result<Option<Batches>> {
        let (mut state, feeds, runtime) = (self.session.state.clone(), Arc::new(Feeds(feeds.to_vec())), io_runtime()?);
        let partitions = TASKS_PER_CORE * cluster.cores().max(1);
        *state.config_mut() = state.config().clone().with_extension(feeds.clone()).with_target_partitions(partitions);
        let ordered = JoinOrder::new(Some(&feeds), true).order(self.optimised.clone())?;
        let plan = runtime.block_on(state.query_planner().create_physical_plan(&ordered, &state))?;
        let is_local = |node: &Arc<dyn ExecutionPlan>| {
            Ok(["Shared", "RecursiveQueryExec", "LazyMemoryExec", "AnalyzeExec", "ExplainExec"].contains(&node.name()))
        };
        if plan.exists(is_local)? || has_lambda(&self.optimised)? {
            (options.on_event)(Event::Warning(
                "this query runs here: EXPLAIN, recursion, lambdas, series and rows that are used twice are not distributed",
            ));
            return Ok(None);
        }
        let plan = plan.transform_up(|node| match node.downcast_ref::<Scan>() {
            Some(scan) => Ok(Transformed::yes(errand(scan, project, &feeds)?)),
            None => gather_right_side(node),
        });
        let (running, stop) = (cluster.execute(plan.data()?, &project.zone), options.stop.clone());
        let mut rows = runtime.block_on(stop.or_else(running))??;
        Ok(Some(Box::new(std::iter::from_fn(move || {
            let next = runtime.block_on(stop.or_else(rows.next()));
            next.transpose().map(|batch| batch?.map_err(Error::from))
        }))))
    }
}
