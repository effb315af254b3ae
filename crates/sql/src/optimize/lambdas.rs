//! Keeps a volatile column out of the lambdas that read it.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::once;
use crate::value::Value;

/// Has a lambda read each column through a [shared value](crate::once).
///
/// When the optimiser merges two projections, it puts a column's expression in the column's place. Inside a lambda
/// that would draw a random value anew for each element.
#[derive(Debug)]
pub struct CaptureOnce;

impl OptimizerRule for CaptureOnce {
    fn name(&self) -> &str {
        "capture_once"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Projection(projection) = &plan else { return Ok(Transformed::no(plan)) };
        let captures = |part: &Expr| Ok(matches!(part, Expr::Lambda(lambda) if lambda.body.any_column_refs()));
        let is_volatile = |node: &LogicalPlan| Ok(node.expressions().iter().any(Expr::is_volatile));
        if !projection.expr.iter().any(|item| item.exists(captures).unwrap_or(true))
            || !projection.input.exists(is_volatile)?
        {
            return Ok(Transformed::no(plan));
        }
        let names = NamePreserver::new(&plan);
        let input = projection.input.schema().clone();
        let share = |part: Expr| {
            if !matches!(part, Expr::HigherOrderFunction(_)) {
                return Ok(Transformed::no(part));
            }
            let mut captured = Vec::new();
            let mut capture = |inner: Expr| {
                if !matches!(inner, Expr::Column(_)) {
                    return Ok(Transformed::no(inner));
                }
                let reference = once::reference(&Value::new(inner.clone(), inner.get_type(&*input)?));
                if !captured.contains(&inner) {
                    captured.push(inner);
                }
                Ok(Transformed::yes(reference))
            };
            let call = part.transform_up(&mut capture)?.data;
            let shared = captured.into_iter().fold(call, |body, column| once::define(column, body));
            Ok(Transformed::new(shared, true, TreeNodeRecursion::Jump))
        };
        plan.map_expressions(|item| {
            let name = names.save(&item);
            Ok(item.transform_down(share)?.update_data(|shared| name.restore(shared)))
        })
    }
}
