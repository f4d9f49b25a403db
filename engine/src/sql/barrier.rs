//! Keeps DataFusion from trusting what it has inferred about the order of rows.
//!
//! It works out which columns are sorted or constant, and skips sorts and hash tables on the strength of that. The
//! inference is wrong for outer joins, for unions of constants and for joins of sorted inputs, and then so are the
//! rows. Stored partitions are in no order anyway, so little is lost by forgetting all of it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};

type Plan = Arc<dyn ExecutionPlan>;

/// Passes its input on, with no claim about its order or its constants.
#[derive(Debug)]
pub struct Barrier {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl Barrier {
    pub fn over(input: Plan) -> Plan {
        let known = input.properties();
        let nothing = EquivalenceProperties::new(input.schema());
        let properties =
            PlanProperties::new(nothing, known.partitioning.clone(), known.emission_type, known.boundedness);
        Arc::new(Self { properties: Arc::new(properties), input })
    }
}

/// Puts a barrier under each operator that needs an order, or that gains by one.
#[derive(Debug)]
pub(super) struct AddBarriers;

impl PhysicalOptimizerRule for AddBarriers {
    fn name(&self) -> &str {
        "AddBarriers"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let is_window = |node: &Plan| node.name().contains("Window");
        let add = |node: Plan| {
            let uses_order = is_window(&node)
                || node.is::<SortExec>()
                || node.is::<AggregateExec>()
                || node.is::<SortMergeJoinExec>();
            if !uses_order {
                return Ok(Transformed::no(node));
            }
            // The two steps of a grouping are one operator, and the windows of one query may share a sort.
            let is_same = |child: &Plan| {
                (child.is::<AggregateExec>() && node.is::<AggregateExec>()) || (is_window(child) && is_window(&node))
            };
            let guarded = |child: &Plan| {
                if is_same(child) || child.name() == "Scan" { child.clone() } else { Barrier::over(child.clone()) }
            };
            let children = node.children().into_iter().map(guarded).collect();
            replace_children_if_necessary(node, children).map(Transformed::yes)
        };
        plan.transform_up(add).data()
    }
}

impl DisplayAs for Barrier {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Barrier")
    }
}

impl ExecutionPlan for Barrier {
    fn name(&self) -> &str {
        "Barrier"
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
        Ok(Self::over(children.swap_remove(0)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
