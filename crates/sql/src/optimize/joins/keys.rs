//! Turns a join's `=` conditions into its keys.

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// DataFusion's rule, but it leaves `<=>` a condition.
///
/// A join has one flag for whether null keys match. The rules that reorder joins, or give one more keys, would spread
/// that flag to keys that were compared with `=`. So `<=>` becomes a key only after them, in `finish_plan`.
#[derive(Debug)]
pub struct ExtractPlainKeys;

impl OptimizerRule for ExtractPlainKeys {
    fn name(&self) -> &str {
        "extract_plain_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Join(_)) {
            return Ok(Transformed::no(plan));
        }
        let rewritten = ExtractEquijoinPredicate::new().rewrite(plan.clone(), config)?;
        match &rewritten.data {
            LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull => Ok(Transformed::no(plan)),
            _ => Ok(rewritten),
        }
    }
}
