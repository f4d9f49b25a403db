//! Tables as DataFusion sees them. A plan names its inputs by number and gets their partitions only
//! when it runs, so one plan serves every span.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Result, Statistics, internal_datafusion_err, project_schema};
use datafusion::datasource::DefaultTableSource;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};

use super::maps::{Map, placement};
use super::prune::Prune;
use crate::project::Layout;
use crate::table::{Feed, Slice};
use crate::time::{Calendar, Zone};
use crate::values::{Column, Type};

/// The partitions of each input, by its number.
pub(super) struct Feeds(pub Vec<Feed>);

#[derive(Debug, Clone)]
pub(crate) struct InputTable {
    pub name: String,
    pub columns: Vec<Column>,
    pub(super) index: usize,
    pub(super) time: Option<usize>,
    pub(super) calendar: Calendar,
    /// With the names that one scan gives its columns.
    schema: SchemaRef,
    /// A guess at the rows that one job reads, which orders joins.
    pub rows: u64,
}

impl InputTable {
    /// Input number `index` of a query that runs in `zone`.
    pub fn new(index: usize, name: &str, columns: Vec<Column>, layout: &Layout, zone: &Zone, rows: u64) -> Self {
        // A column of nothing but NULLs suits any use that the query makes of it.
        let data_type = |ty: &Type| if *ty == Type::Unknown { DataType::Null } else { ty.arrow(zone) };
        let fields: Vec<_> =
            columns.iter().map(|c| Field::new(c.name.to_lowercase(), data_type(&c.ty), true)).collect();
        let (time, calendar) = (layout.time_index(&columns), layout.calendar.clone());
        Self { name: name.to_lowercase(), columns, index, time, calendar, schema: Arc::new(Schema::new(fields)), rows }
    }

    /// For one scan, whose columns are called what `rename` makes of their names.
    pub(super) fn renamed(&self, rename: impl Fn(&str) -> String) -> Self {
        let fields = self.schema.fields().iter().map(|field| field.as_ref().clone().with_name(rename(field.name())));
        Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), ..self.clone() }
    }

    pub(super) fn of(scan: &TableScan) -> Option<&Self> {
        let source = (scan.source.as_ref() as &dyn Any).downcast_ref::<DefaultTableSource>()?;
        (source.table_provider.as_ref() as &dyn Any).downcast_ref()
    }

    pub(super) fn placement(&self) -> Option<Map> {
        placement(self.schema.field(self.time?).data_type(), &self.calendar)
    }

    pub(super) fn time_name(&self) -> Option<&str> {
        Some(self.schema.field(self.time?).name())
    }

    /// The rows in the partitions that these filters leave; a guess, without feeds.
    pub(super) fn rows_within(&self, filters: &[Expr], feeds: Option<&Feeds>) -> u64 {
        feeds
            .zip(self.prune(filters).ok())
            .map_or(self.rows, |(feeds, prune)| pruned(&feeds.0[self.index], &prune).rows())
    }

    fn prune(&self, filters: &[Expr]) -> Result<Prune> {
        let schema = DFSchema::try_from(self.schema.clone())?;
        Ok(Prune::All(
            filters.iter().map(|filter| Prune::new(&unnormalize_col(filter.clone()), self, &schema)).collect(),
        ))
    }
}

#[async_trait]
impl TableProvider for InputTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let prune = self.prune(filters)?;
        let known = state.config().get_extension::<Feeds>().map(|feeds| pruned(&feeds.0[self.index], &prune));
        let most = state.config().target_partitions();
        let streams = known.as_ref().map_or(1, |feed| feed.slices(most).len().clamp(1, most));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(project_schema(&self.schema, projection)?),
            Partitioning::UnknownPartitioning(streams),
            EmissionType::Incremental,
            Boundedness::Bounded,
        )
        .with_scheduling_type(SchedulingType::Cooperative);
        let stored = self.schema.fields().iter().zip(&self.columns);
        let stored = stored.map(|(field, column)| field.as_ref().clone().with_name(column.name.to_lowercase()));
        Ok(Arc::new(Scan {
            stored: project_schema(&Arc::new(Schema::new(stored.collect::<Vec<_>>())), projection)?,
            name: self.name.clone(),
            index: self.index,
            most_streams: most,
            prune,
            rows: known.as_ref().map_or(self.rows, Feed::rows),
            partitions: known.map(|feed| feed.parts.len()),
            properties: Arc::new(properties),
        }))
    }
}

fn pruned(feed: &Feed, prune: &Prune) -> Feed {
    let mut feed = feed.clone();
    feed.parts.retain(|part| prune.keeps(part.receipt.span, &feed.layout.calendar));
    feed
}

#[derive(Debug)]
pub(super) struct Scan {
    pub name: String,
    /// Its columns, by the names that the files have.
    pub stored: SchemaRef,
    index: usize,
    most_streams: usize,
    prune: Prune,
    pub rows: u64,
    /// How many partitions are left after pruning, if the plan was made for one set of them.
    partitions: Option<usize>,
    properties: Arc<PlanProperties>,
}

impl Scan {
    /// The partitions that it reads, and each stream's slices of them.
    pub fn divide(&self, feeds: &Feeds) -> (Feed, Vec<Vec<Slice>>) {
        let (feed, streams) =
            (pruned(&feeds.0[self.index], &self.prune), self.properties.partitioning.partition_count());
        let slices = feed.slices(self.most_streams);
        (feed, (0..streams).map(|stream| slices.iter().copied().skip(stream).step_by(streams).collect()).collect())
    }
}

impl DisplayAs for Scan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Scan: table={}", self.name)?;
        self.partitions.map_or(Ok(()), |partitions| write!(f, ", spans={partitions}"))
    }
}

impl ExecutionPlan for Scan {
    fn name(&self) -> &str {
        "Scan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn partition_statistics(&self, stream: Option<usize>) -> Result<Arc<Statistics>> {
        let share = stream.map_or(1, |_| self.properties.partitioning.partition_count());
        // Never exact, or the optimiser would fold one span's count into a plan that others reuse.
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.rows as usize / share)),
        ))
    }

    fn execute(&self, stream: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let feeds = context.session_config().get_extension::<Feeds>();
        let (feed, mut streams) =
            self.divide(&*feeds.ok_or_else(|| internal_datafusion_err!("the scan has no input"))?);
        let stored = self.stored.clone();
        let schema = self.schema();
        let rename = move |batch: RecordBatch| {
            let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &rows)?)
        };
        let batches = streams.swap_remove(stream).into_iter().flat_map(move |slice| feed.read(slice, &stored));
        let batches = batches.map(move |batch| rename(batch?));
        // A task that never yields keeps those that it wakes from the other cores, and cannot be cancelled.
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches)))))
    }
}
