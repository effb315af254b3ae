//! Groupings, windows, joins and sorts that take the place of DataFusion's when a plan runs in this process.
//!
//! DataFusion first plans a query with its own nodes. [`UseNativeSteps`] then replaces those that are slow: a grouping
//! or a window runs on the operators' buckets ([`aggregate`], [`window`]), and a join on ranges gets an index
//! ([`join`]). Last, [`finish`] replaces the [`sort`]s, and lets each hash join turn to sorting if its table does
//! not fit in memory.
//!
//! A replacement must give the rows that DataFusion's node would. That node still runs on a cluster and without the
//! optimiser, so `tests/queries` compares the two.

mod aggregate;
mod columns;
mod join;
mod node;
mod order;
mod pushdown;
mod sort;
mod window;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use node::Plan;
pub use pushdown::BoundedPushdown;

/// Replaces the nodes that this crate can run. It must come before sorts and repartitions are added to the plan.
#[derive(Debug)]
pub struct UseNativeSteps;

impl PhysicalOptimizerRule for UseNativeSteps {
    fn name(&self) -> &str {
        "use_native_steps"
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> datafusion::error::Result<Plan> {
        let partitions = config.execution.target_partitions;
        let replace = |node: Plan| {
            for replacement in [aggregate::replacement, window::replacement, window::limited, join::by_range] {
                if let Some(native) = replacement(&node, partitions).map_err(runtime::external)? {
                    return Ok(Transformed::yes(native));
                }
            }
            Ok(Transformed::no(node))
        };
        plan.transform_up(replace).data()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Makes the replacements that need DataFusion's optimiser to have run.
pub fn finish(plan: Plan) -> datafusion::error::Result<Plan> {
    plan.transform_up(|node| sort::by_ranges(node)?.transform_data(join::with_spilling)).data()
}
