//! Keeps DataFusion's physical filter pushdown away from plans in which it would take exponential time.
//!
//! That rule copies a projection's expression to each place where a condition reads it, and has no limit of its own.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::node::Plan;

const MAX_GROWTH: usize = 10_000;

/// Runs the rule inside it only if no condition can grow much on its way down.
#[derive(Debug)]
pub struct BoundedPushdown(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for BoundedPushdown {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if max_growth(&plan)? > MAX_GROWTH { Ok(plan) } else { self.0.optimize(plan, config) }
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// Returns how many columns at most take the place of one, in a condition that goes from the plan's top to a scan.
fn max_growth(plan: &Plan) -> Result<usize> {
    let mut own = 1;
    for projected in plan.downcast_ref::<ProjectionExec>().map_or(&[][..], ProjectionExec::expr) {
        let mut columns = 0;
        projected.expr.apply(|part| {
            columns += usize::from(part.is::<Column>());
            Ok(TreeNodeRecursion::Continue)
        })?;
        own = own.max(columns);
    }
    let mut below = 1;
    for input in plan.children() {
        below = below.max(max_growth(input)?);
    }
    Ok(below.saturating_mul(own))
}
