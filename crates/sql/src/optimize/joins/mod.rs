//! Chooses the order of joins, and which side of each is held in memory.
//!
//! DataFusion builds a join's table from its left input, so the input with fewer rows goes there.

mod graph;
mod keys;
mod search;

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, JoinConstraint, JoinType, LogicalPlan, Operator};
use graph::JoinGraph;
pub use keys::ExtractPlainKeys;
use runtime::{external, plan};

use super::estimate::Estimate;
use crate::kernel::may_fail;

/// Orders all joins in a plan, and in its subqueries.
pub fn order_joins(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_down_with_subqueries(|node| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        let ordered = match JoinGraph::of(&with_semi_join_lowered(join)?)? {
            Some(graph) => graph.best_plan()?,
            None => with_smaller_side_left(node.clone().map_children(order_joins)?.data)?,
        };
        let ordered = plan::project(ordered, plan::columns(&node)).map_err(external)?;
        Ok(Transformed::new(ordered, true, TreeNodeRecursion::Jump))
    })
}

fn with_smaller_side_left(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Join(join) = &plan else { return Ok(plan) };
    let Join { left, right, on, filter, join_type, null_equality, .. } = join.clone();
    // A mark's name comes from its side's columns, so it could change if the join were built again.
    if matches!(join_type, JoinType::LeftMark | JoinType::RightMark) {
        return Ok(plan);
    }
    if Estimate::of(&right)?.rows > Estimate::of(&left)?.rows {
        return joined([left, right], on, filter, join_type, null_equality);
    }
    let on = on.into_iter().map(|(a, b)| (b, a)).collect();
    joined([right, left], on, filter, join_type.swap(), null_equality)
}

/// Builds a join. Its result may have more columns than those of its sides.
fn joined(
    mut sides: [Arc<LogicalPlan>; 2],
    on: Vec<(Expr, Expr)>,
    mut filter: Option<Expr>,
    kind: JoinType,
    nulls: NullEquality,
) -> Result<LogicalPlan> {
    if on.is_empty() {
        filter = filter.map(|filter| with_bounds_computed(filter, &mut sides)).transpose()?;
    }
    let [left, right] = sides;
    Ok(LogicalPlan::Join(Join::try_new(left, right, on, filter, kind, JoinConstraint::On, nulls, false)?))
}

fn reads_only(expression: &Expr, input: &LogicalPlan) -> bool {
    expression.any_column_refs() && expression.column_refs().into_iter().all(|own| input.schema().has_column(own))
}

/// If a join's condition only compares its sides, has each side compute its operands, as it would its keys. A range
/// join can then index them.
fn with_bounds_computed(filter: Expr, sides: &mut [Arc<LogicalPlan>; 2]) -> Result<Expr> {
    let side_of = |operand: &Expr| sides.iter().position(|side| reads_only(operand, side));
    let mut comparisons = Vec::new();
    for part in split_conjunction(&filter) {
        let Expr::BinaryExpr(test @ BinaryExpr { left, right, op }) = part else { return Ok(filter) };
        match (side_of(left), side_of(right), op.swap()) {
            (Some(a), Some(b), Some(_)) if a != b && *op != Operator::Or && !part.is_volatile() => {
                comparisons.push((test.clone(), [a, b]));
            }
            _ => return Ok(filter),
        }
    }
    for (BinaryExpr { left, right, .. }, places) in &mut comparisons {
        for (operand, side) in [left, right].into_iter().zip(*places).filter(|(operand, _)| may_fail(operand)) {
            let name = crate::bind::fresh_name("bound");
            let computed = std::mem::replace(&mut **operand, plan::column(&name)).alias(name);
            let columns = plan::columns(&sides[side]).chain([computed]);
            sides[side] = Arc::new(plan::project(LogicalPlan::clone(&sides[side]), columns).map_err(external)?);
        }
    }
    Ok(conjunction(comparisons.into_iter().map(|(test, _)| Expr::BinaryExpr(test))).unwrap_or(filter))
}

/// Moves a semi join, such as `in (select …)`, below the inner joins of its left side, if it reads one of their tables
/// and is likely to drop rows of it.
fn with_semi_join_lowered(join: &Join) -> Result<LogicalPlan> {
    let unchanged = LogicalPlan::Join(join.clone());
    let keys = || join.on.iter().map(|(own, _)| own);
    if join.join_type != JoinType::LeftSemi || join.filter.is_some() || join.on.is_empty() || keys().any(may_fail) {
        return Ok(unchanged);
    }
    let listed = Estimate::of(&join.right)?.rows;
    let mut is_lowered = false;
    let lower = |node: LogicalPlan| {
        if graph::is_transparent(&node) {
            return Ok(Transformed::no(node));
        }
        let takes_it = !is_lowered && keys().all(|key| reads_only(key, &node)) && listed < Estimate::of(&node)?.rows;
        is_lowered |= takes_it;
        let node = if takes_it {
            joined([Arc::new(node), join.right.clone()], join.on.clone(), None, JoinType::LeftSemi, join.null_equality)?
        } else {
            node
        };
        Ok(Transformed::new(node, takes_it, TreeNodeRecursion::Jump))
    };
    let lowered = LogicalPlan::clone(&join.left).transform_down(lower)?.data;
    Ok(if is_lowered && graph::is_transparent(&lowered) { lowered } else { unchanged })
}
