//! Moves filters toward the scans with DataFusion's rule, but holds back the conditions that the rule would misplace.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::simplify::simplify;
use crate::kernel::may_fail;
use crate::value::count_parts;

const MAX_PARTS_PAST_CUT: usize = 16;
/// A projection's expression is copied to each place where a condition reads it, so a condition can double with each
/// projection that it passes. It stays above one that would add more parts than this.
const MAX_ADDED_PARTS: usize = 40;

#[derive(Debug)]
pub struct PushDownFilters;

impl OptimizerRule for PushDownFilters {
    fn name(&self) -> &str {
        "push_down_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Filter(_)) {
            return PushDownFilter::new().rewrite(plan, config);
        }
        let (conditions, input) = stacked_conditions(plan);
        // An aggregate without `group by` gives a row even if no row reaches it.
        let is_total = matches!(&input, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty());
        // A condition that can fail must not pass one that stays, which may be its guard.
        let mut is_guarded = matches!(&input, LogicalPlan::Projection(step) if step.expr.iter().any(Expr::is_volatile));
        // An alias marks a cut in a long chain of projections, through each of which a condition grows.
        let is_cut = matches!(&input, LogicalPlan::SubqueryAlias(_));
        let (mut moving, mut staying) = (Vec::new(), Vec::new());
        for condition in conditions {
            // On its way here a condition may have had constants put in the place of columns.
            for condition in split_conjunction_owned(simplify(condition, input.schema())?.data) {
                let is_too_large = (is_cut && parts(&condition) > MAX_PARTS_PAST_CUT)
                    || added_parts(&condition, &input)? > MAX_ADDED_PARTS;
                // A join would test a volatile condition on both its sides, and a grouping for each row of a group.
                if is_total || is_too_large || condition.is_volatile() || (is_guarded && may_fail(&condition)) {
                    is_guarded = true;
                    staying.push(condition);
                } else {
                    moving.push(condition);
                }
            }
        }
        let below = if moving.is_empty() {
            input
        } else {
            PushDownFilter::new().rewrite(filtered(input, moving)?, config)?.data
        };
        filtered(below, staying).map(Transformed::yes)
    }
}

fn parts(expression: &Expr) -> usize {
    count_parts(expression, |part| !matches!(part, Expr::Literal(..) | Expr::Alias(_)))
}

/// Returns how many parts a condition would gain by moving below `input`.
fn added_parts(condition: &Expr, input: &LogicalPlan) -> Result<usize> {
    let LogicalPlan::Projection(projection) = input else { return Ok(0) };
    let mut added = 0;
    for (column, uses) in condition.column_refs_counts() {
        added += parts(&projection.expr[projection.schema.index_of_column(column)?]).saturating_sub(1) * uses;
    }
    Ok(added)
}

/// Takes the filters off the top of a plan. Returns their conditions, the first to be tested first, and the rest.
pub fn stacked_conditions(mut plan: LogicalPlan) -> (Vec<Expr>, LogicalPlan) {
    let mut predicates = Vec::new();
    while let LogicalPlan::Filter(filter) = plan {
        predicates.push(filter.predicate);
        plan = Arc::unwrap_or_clone(filter.input);
    }
    (predicates.into_iter().rev().flat_map(split_conjunction_owned).collect(), plan)
}

pub fn filtered(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}
