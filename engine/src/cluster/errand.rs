//! The plan node that has a workshop turn each item of its input into rows. The items lie in a stock
//! memory source, one to a partition, because a scheduler divides only leaves that it knows.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, LargeStringArray, RecordBatch};
use arrow_schema::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{VERSION, Workshop, check_version, decode, encode};

#[derive(Debug)]
pub struct Errand {
    header: Arc<Header>,
    items: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    /// For those who read the plan.
    pub label: String,
    pub mandate: Arc<str>,
    pub schema: SchemaRef,
    /// A guess, for the choice of joins.
    pub rows: usize,
}

/// A batch of one text.
pub(super) fn message(text: &str) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("message", Arc::new(LargeStringArray::from(vec![text])) as _)])?)
}

impl Errand {
    /// There must be an item.
    pub(crate) fn plan(header: Header, items: &[String]) -> Result<Arc<dyn ExecutionPlan>> {
        let partitions = items.iter().map(|item| Ok(vec![message(item)?])).collect::<Result<Vec<_>>>()?;
        Ok(Self::over(header.into(), MemorySourceConfig::try_new_exec(&partitions, Self::messages()?, None)?))
    }

    /// The schema of items, and of the answers to jobs.
    pub(crate) fn messages() -> Result<SchemaRef> {
        Ok(message("")?.schema())
    }

    pub(crate) fn texts(batch: &RecordBatch) -> impl Iterator<Item = &str> {
        batch.column(0).as_string::<i64>().iter().flatten()
    }

    fn over(header: Arc<Header>, items: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(header.schema.clone()),
            Partitioning::UnknownPartitioning(items.properties().partitioning.partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(Self { header, items, properties: properties.into() })
    }

    pub fn encode(&self) -> Result<String> {
        Ok(format!("{VERSION} {}", encode(&self.header)?))
    }

    pub fn decode(text: &str, items: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let (version, header) = text.split_once(' ').unwrap_or_default();
        check_version("the sender of a job", version)?;
        Ok(Self::over(decode(header.as_bytes())?, items))
    }
}

impl DisplayAs for Errand {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Errand: {}", self.header.label)
    }
}

impl ExecutionPlan for Errand {
    fn name(&self) -> &str {
        "Errand"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.items]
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

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::over(self.header.clone(), children.swap_remove(0)))
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.header.rows))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let workshop = context.session_config().get_extension::<Workshop>();
        let (workshop, header) =
            (workshop.ok_or_else(|| internal_datafusion_err!("this is no executor of Spanwise"))?, self.header.clone());
        let rows = self
            .items
            .execute(partition, context)?
            .map_ok(move |items| workshop.clone().perform(header.clone(), items));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errand_from_another_version_is_refused() {
        let header =
            Header { label: "jobs".into(), mandate: "{}".into(), schema: Errand::messages().unwrap(), rows: 1 };
        let plan = Errand::plan(header, &["[]".into()]).unwrap();
        let (text, items) = (plan.downcast_ref::<Errand>().unwrap().encode().unwrap(), plan.children()[0]);
        assert_eq!(Errand::decode(&text, items.clone()).unwrap().schema(), plan.schema());
        let error = Errand::decode(&text.replacen(VERSION, "0.0.9", 1), items.clone()).unwrap_err();
        assert!(error.to_string().contains("the sender of a job runs Spanwise 0.0.9"), "{error}");
    }
}
