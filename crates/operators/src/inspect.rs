//! Lets other crates trace columns through an operator.

use datafusion::logical_expr::LogicalPlan;

use crate::explode::Explode;
use crate::node::{Operator, OperatorNode};

/// Returns the step at the top of a plan, if it explodes arrays.
pub fn exploding(plan: &LogicalPlan) -> Option<&Explode> {
    let LogicalPlan::Extension(extension) = plan else { return None };
    match &extension.node.as_any().downcast_ref::<OperatorNode>()?.operator {
        Operator::Explode(explode) => Some(explode),
        _ => None,
    }
}
