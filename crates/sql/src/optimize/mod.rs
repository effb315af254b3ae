//! Chooses the rewrites that a plan goes through.
//!
//! A rule of DataFusion's is listed only if it is right for nulls and for our functions, which can fail or be random.
//! `tests/queries` compares the answers of generated queries with and without the optional rules. These are left out:
//!
//! - `SimplifyExpressions` merges `in` lists as if they were sets of constants, trusts guesses about nulls, and turns
//!   `case` into conditions that lose their guards. [`Simplify`] takes its place.
//! - `EliminateDuplicatedExpr` and `EliminateJoin` rely on functional dependencies: see [`ForgetDependencies`].
//! - The other rules would change no plan that the binder makes.

mod cases;
mod estimate;
mod explodes;
mod filters;
mod guards;
mod joins;
mod lambdas;
mod simplify;

use std::sync::Arc;

use base::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, FunctionalDependencies};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::extract_leaf_expressions::{ExtractLeafExpressions, PushDownLeafProjections};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::propagate_empty_relation::PropagateEmptyRelation;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use filters::PushDownFilters;
use guards::OrderConditions;
use joins::{ExtractPlainKeys, order_joins};
use lambdas::CaptureOnce;
use simplify::Simplify;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// Returns the rules for DataFusion's logical optimiser. If `optimizes` is false, returns only those that a plan needs
/// in order to run correctly.
pub fn optimizer_rules(optimizes: bool) -> Vec<Rule> {
    if !optimizes {
        return vec![
            Arc::new(ForgetDependencies),
            Arc::new(ReplaceDistinctWithAggregate::new()),
            Arc::new(DecorrelatePredicateSubquery::new()),
            Arc::new(ScalarSubqueryToJoin::new()),
        ];
    }
    vec![
        Arc::new(CaptureOnce),
        Arc::new(OptimizeUnions::new()),
        Arc::new(Simplify),
        Arc::new(ForgetDependencies),
        Arc::new(ReplaceDistinctWithAggregate::new()),
        Arc::new(DecorrelatePredicateSubquery::new()),
        Arc::new(ScalarSubqueryToJoin::new()),
        Arc::new(ExtractPlainKeys),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateCrossJoin::new()),
        Arc::new(EliminateLimit::new()),
        Arc::new(PropagateEmptyRelation::new()),
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(PushDownLimit::new()),
        Arc::new(PushDownFilters),
        Arc::new(ExtractLeafExpressions::new()),
        Arc::new(PushDownLeafProjections::new()),
        Arc::new(ForgetDependencies),
        Arc::new(OptimizeProjections::new()),
    ]
}

/// Readies a plan that has been through [`optimizer_rules`] for the physical planner.
pub fn finish_plan(mut plan: LogicalPlan, optimizes: bool, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    if optimizes {
        plan = order_joins(plan)?.data;
        // What a filter's first condition computes is computed for all rows, so the guards must be in front by now.
        let rules: Vec<Rule> = vec![
            Arc::new(ExtractEquijoinPredicate::new()),
            Arc::new(OrderConditions),
            Arc::new(explodes::MeasureBeforeExplode),
            Arc::new(CommonSubexprEliminate::new()),
            Arc::new(ForgetDependencies),
            Arc::new(OptimizeProjections::new()),
        ];
        plan = Optimizer::with_rules(rules).optimize(plan, config, |_, _| {})?;
        plan = cases::without_branches(plan)?;
    }
    guards::seal_plan(plan)
}

/// Removes DataFusion's record of which columns determine others.
///
/// DataFusion takes a grouping's keys to determine its other columns even after an outer join, where a null key may be
/// a group's or the join's padding. It would then drop keys from a later `group by`.
#[derive(Debug)]
struct ForgetDependencies;

impl OptimizerRule for ForgetDependencies {
    fn name(&self) -> &str {
        "forget_dependencies"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, mut plan: LogicalPlan, _: &dyn OptimizerConfig) -> DataFusionResult<Transformed<LogicalPlan>> {
        let schema = match &mut plan {
            LogicalPlan::Projection(node) => &mut node.schema,
            LogicalPlan::Aggregate(node) => &mut node.schema,
            LogicalPlan::Window(node) => &mut node.schema,
            LogicalPlan::Join(node) => &mut node.schema,
            LogicalPlan::Union(node) => &mut node.schema,
            LogicalPlan::SubqueryAlias(node) => &mut node.schema,
            _ => return Ok(Transformed::no(plan)),
        };
        if schema.functional_dependencies().is_empty() {
            return Ok(Transformed::no(plan));
        }
        *schema = Arc::new(DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())?);
        Ok(Transformed::yes(plan))
    }
}
