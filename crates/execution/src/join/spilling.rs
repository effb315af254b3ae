//! A hash join that turns into a sort-merge join, which can spill, if its build side does not fit in memory.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use base::{Result, error};
use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use operators::keyed::Batches;
use runtime::plan_of;

use super::BuildSide;
use crate::columns::Expression;
use crate::node::{Plan, Step, StepExec, partition_count, streams_of};

#[derive(Debug)]
struct SpillingJoin(HashJoinExec);

/// Lets the node spill, if it is a hash join with one table for all threads. It must be applied to a finished plan.
pub fn with_spilling(node: Plan) -> DataFusionResult<Transformed<Plan>> {
    // Sorting would lose an order or a partitioning that later nodes count on.
    let promises_layout =
        node.output_ordering().is_some() || matches!(node.output_partitioning(), Partitioning::Hash(..));
    match node.downcast_ref::<HashJoinExec>() {
        Some(join) if *join.partition_mode() == PartitionMode::CollectLeft && !promises_layout => {
            let inputs = vec![join.left().clone(), join.right().clone()];
            Ok(Transformed::yes(StepExec::over(Arc::new(SpillingJoin(join.builder().build()?)), inputs, node.schema())))
        }
        _ => Ok(Transformed::no(node)),
    }
}

impl fmt::Display for SpillingJoin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(DisplayFormatType::Default, f)
    }
}

impl Step for SpillingJoin {
    fn partitions(&self, inputs: &[Plan]) -> usize {
        partition_count(&inputs[1])
    }

    fn start(
        self: Arc<Self>,
        inputs: Vec<Plan>,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Vec<Batches>>> {
        async move {
            let (build, probe) = (&inputs[0], inputs[1].clone());
            let join: Plan = match BuildSide::read(build, &context).await? {
                // DataFusion's join reserves the memory again.
                BuildSide::Fits(batches, _) => {
                    let rows = plan_of(build.schema(), futures::stream::iter(batches).map(Ok).boxed())?;
                    // A recursive query runs this step again, and must not meet the last run's table.
                    let fresh = self.0.builder().reset_state().recompute_properties();
                    let mut join = fresh.with_new_children(vec![rows, probe])?.build()?;
                    for filter in self.0.dynamic_expressions_produced() {
                        let filter: Arc<dyn Any + Send + Sync> = filter;
                        join = join.with_dynamic_filter_expr(
                            filter.downcast().map_err(|_| error!("a join has an unknown filter"))?,
                        )?;
                    }
                    Arc::new(join)
                }
                BuildSide::TooLarge(rows) => self.by_sorting(plan_of(build.schema(), rows)?, probe)?,
            };
            streams_of(&join, &context)
        }
        .boxed()
    }
}

impl SpillingJoin {
    fn by_sorting(&self, left: Plan, right: Plan) -> Result<Plan> {
        let join = &self.0;
        let partitions = partition_count(&right);
        let sorted = |input: Plan, keys: Vec<Expression>| -> Result<Plan> {
            let order = LexOrdering::new(keys.iter().cloned().map(PhysicalSortExpr::new_default));
            let spread = Arc::new(RepartitionExec::try_new(input, Partitioning::Hash(keys, partitions))?);
            let order = order.ok_or_else(|| error!("a join has lost its keys"))?;
            Ok(Arc::new(SortExec::new(order, spread).with_preserve_partitioning(true)))
        };
        let (left_keys, right_keys) = join.on().iter().cloned().unzip();
        let mut plan: Plan = Arc::new(SortMergeJoinExec::try_new(
            sorted(left, left_keys)?,
            sorted(right, right_keys)?,
            join.on().to_vec(),
            join.filter().cloned(),
            *join.join_type(),
            vec![SortOptions::default(); join.on().len()],
            join.null_equality(),
        )?);
        if let Some(kept) = &join.projection {
            let schema = plan.schema();
            let column = |&at: &usize| {
                let name = schema.field(at).name();
                ProjectionExpr::new(Arc::new(Column::new(name, at)), name)
            };
            plan = Arc::new(ProjectionExec::try_new(kept.iter().map(column), plan)?);
        }
        Ok(match join.fetch() {
            Some(rows) => Arc::new(LocalLimitExec::new(plan, rows)),
            None => plan,
        })
    }
}
