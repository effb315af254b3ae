//! Makes DataFusion forget which columns were constant before an outer join.
//!
//! It takes such a column to be constant still, though the join pads it with nulls. It would then skip a sort by that
//! column, and give a window or a grouping rows that it only believes to be in order.

use std::fmt;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

/// Puts a [`ForgetConstantsExec`] above each outer join that claims a constant. It must run before sorts are chosen.
#[derive(Debug)]
pub struct ForgetConstants;

fn is_outer_join(node: &Plan) -> bool {
    let kind = (node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<SortMergeJoinExec>().map(|join| join.join_type()));
    matches!(kind, Some(JoinType::Left | JoinType::Right | JoinType::Full))
}

impl PhysicalOptimizerRule for ForgetConstants {
    fn name(&self) -> &str {
        "forget_constants"
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let forget = |node: Plan| {
            if is_outer_join(&node) && !node.properties().equivalence_properties().constants().is_empty() {
                return Ok(Transformed::yes(ForgetConstantsExec::over(node)));
            }
            Ok(Transformed::no(node))
        };
        plan.transform_up(forget).data()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Passes rows on, and claims nothing of their values or order. It stays in the plan, since a sort looks at its input's
/// claims again when it runs.
#[derive(Debug)]
pub struct ForgetConstantsExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl ForgetConstantsExec {
    pub fn over(input: Plan) -> Plan {
        let unknown = EquivalenceProperties::new(input.schema());
        let properties = Arc::new(PlanProperties::clone(input.properties()).with_eq_properties(unknown));
        Arc::new(Self { input, properties })
    }
}

impl DisplayAs for ForgetConstantsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ForgetConstantsExec {
    fn name(&self) -> &str {
        "ForgetConstantsExec"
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
