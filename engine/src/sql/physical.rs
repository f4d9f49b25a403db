//! The rules that finish a physical plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::{ProjectionExec, try_embed_projection};

use super::barrier::AddBarriers;

/// Of DataFusion's rules, those that move filters and projections are left out: the logical ones have done that.
pub(super) fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    const KEPT: [&str; 8] = [
        "OutputRequirements",
        "join_selection",
        "LimitedDistinctAggregation",
        "EnsureRequirements",
        "CombinePartialFinalAggregate",
        "LimitPushdown",
        "EnsureCooperative",
        "SanityCheckPlan",
    ];
    let stock = PhysicalOptimizer::new().rules.into_iter().filter(|rule| KEPT.contains(&rule.name()));
    [Arc::new(EmbedProjections) as _, Arc::new(AddBarriers) as _].into_iter().chain(stock).collect()
}

/// Has filters and joins give only the columns that are used. DataFusion's rule for that also computes a projection
/// before its filter, where it can fail on the rows that the filter is there to drop.
#[derive(Debug)]
struct EmbedProjections;

impl PhysicalOptimizerRule for EmbedProjections {
    fn name(&self) -> &str {
        "EmbedProjections"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let embed = |node: Arc<dyn ExecutionPlan>| {
            let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Ok(Transformed::no(node)) };
            let input = projection.input();
            let embedded = if let Some(filter) = input.downcast_ref::<FilterExec>() {
                try_embed_projection(projection, filter)?
            } else if let Some(join) = input.downcast_ref::<HashJoinExec>() {
                try_embed_projection(projection, join)?
            } else if let Some(join) = input.downcast_ref::<NestedLoopJoinExec>() {
                try_embed_projection(projection, join)?
            } else {
                None
            };
            Ok(embedded.map_or(Transformed::no(node), Transformed::yes))
        };
        plan.transform_up(embed).data()
    }
}
