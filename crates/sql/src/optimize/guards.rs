//! Makes each condition that can fail wait for the conditions before it.
//!
//! This comes last, because the optimiser needs to see a filter's plain conjuncts.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, Volatility, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::filters::{filtered, stacked_conditions};
use crate::kernel::{compared_value, may_fail};
use crate::sealed::{seal, seal_parts};

/// Joins stacked filters, and puts the conditions that cannot fail first.
#[derive(Debug)]
pub struct OrderConditions;

impl OptimizerRule for OrderConditions {
    fn name(&self) -> &str {
        "order_conditions"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Filter(_)) {
            return Ok(Transformed::no(plan));
        }
        let (mut conditions, input) = stacked_conditions(plan);
        let implied: Vec<_> =
            conditions.iter().filter_map(for_pruning).filter(|test| !conditions.contains(test)).collect();
        if matches!(input, LogicalPlan::TableScan(_)) {
            conditions.extend(implied);
        }
        conditions.sort_by_cached_key(may_fail);
        filtered(input, conditions).map(Transformed::yes)
    }
}

/// For a comparison of floats, returns one that it implies and by which a scan can skip data. There is none for `>`,
/// which holds for NaN, since a file's statistics leave NaN out.
fn for_pruning(condition: &Expr) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq | Operator::Eq, right }) = condition
    else {
        return None;
    };
    let column = Some(compared_value(left)).filter(|inner| inner != &&**left && matches!(inner, Expr::Column(_)))?;
    let is_number = matches!(right.as_literal()?, ScalarValue::Float64(Some(limit)) if !limit.is_nan());
    is_number.then(|| column.clone().lt_eq((**right).clone()))
}

/// [Seals](crate::sealed) what DataFusion must not evaluate in its own way.
pub fn seal_plan(plan: LogicalPlan) -> base::Result<LogicalPlan> {
    let rewrite = |mut node: LogicalPlan| {
        let input = merge_schema(&node.inputs());
        match &mut node {
            LogicalPlan::TableScan(_) => return Ok(Transformed::no(node)),
            LogicalPlan::Filter(filter) => {
                let can_fail = may_fail(&filter.predicate) || reads_what_can_fail(&filter.input)?;
                filter.predicate = guard_in_order(&filter.predicate, &input)?;
                // The physical optimiser would merge this filter into the lower one, and test both on all rows.
                if can_fail && filter.input.exists(|below| Ok(matches!(below, LogicalPlan::Filter(_))))? {
                    filter.predicate = seal(filter.predicate.clone(), &input, Volatility::Volatile)?;
                }
                return Ok(Transformed::yes(node));
            }
            LogicalPlan::Join(join) => {
                join.filter = join.filter.as_ref().map(|filter| guard_in_order(filter, &input)).transpose()?;
            }
            _ => {}
        }
        let names = NamePreserver::new(&node);
        let sealed = node.map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(seal_parts(expression, &input)?.update_data(|sealed| name.restore(sealed)))
        })?;
        Ok(Transformed::yes(sealed.data))
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

/// Whether a filter above the plan could take in an expression that can fail, when the physical optimiser moves it down.
fn reads_what_can_fail(plan: &LogicalPlan) -> Result<bool> {
    let computes =
        |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Projection(step) if step.expr.iter().any(may_fail)));
    Ok(!matches!(plan, LogicalPlan::Window(_)) && plan.exists(computes)?)
}

/// Rewrites a filter's predicate so that a condition is tested only on the rows for which all before it are true.
/// Those that cannot fail go first, and also stay in the open, where a scan can prune by them.
fn guard_in_order(predicate: &Expr, input: &DFSchema) -> Result<Expr> {
    let (risky, safe): (Vec<_>, Vec<_>) = split_conjunction_owned(predicate.clone()).into_iter().partition(may_fail);
    if risky.is_empty() {
        return Ok(predicate.clone());
    }
    let safe = conjunction(safe);
    let chain = safe.clone().into_iter().chain(risky).reduce(|earlier, next| earlier.is_true().and(next));
    let chain = seal_parts(chain.unwrap_or(lit(true)), input)?.data;
    Ok(match safe {
        Some(safe) => safe.and(chain),
        None => chain,
    })
}
