//! Ballista's way to run a stage, except that a query's own errors reach the submitter whole. Ballista
//! would send their debug form.

use std::fmt;
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use spanwise_engine::Error;
use spanwise_engine::cluster::wrap_error;

#[derive(Default)]
pub(crate) struct Stages(DefaultExecutionEngine);

impl ExecutionEngine for Stages {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        Ok(Arc::new(Stage(self.0.create_query_stage_exec(job, stage, task, partitions, plan, folder, config)?)))
    }
}

#[derive(Debug)]
struct Stage(Arc<dyn QueryStageExecutor>);

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

#[tonic::async_trait]
impl QueryStageExecutor for Stage {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        match self.0.execute_query_stage(task, context).await {
            Err(error) if let Some(own) = query_error(&error) => Err(DataFusionError::Execution(wrap_error(own)?)),
            outcome => outcome,
        }
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.0.collect_plan_metrics()
    }
}

/// `None` for what Ballista must still recognise, such as a lost shuffle or a failure of its disk.
fn query_error(error: &DataFusionError) -> Option<Error> {
    match error.find_root() {
        DataFusionError::External(inner) => match inner.downcast_ref() {
            Some(BallistaError::DataFusionError(inner)) => query_error(inner),
            _ => inner.downcast_ref().cloned(),
        },
        DataFusionError::IoError(_) => None,
        DataFusionError::ArrowError(inner, _)
            if matches!(**inner, ArrowError::IoError(..) | ArrowError::ExternalError(_)) =>
        {
            None
        }
        DataFusionError::ArrowError(inner, _) => Some(Error::data(inner.to_string())),
        DataFusionError::ResourcesExhausted(what) => Some(DataFusionError::ResourcesExhausted(what.clone()).into()),
        other => Some(Error::data(other.message())),
    }
}
