//! Hands plans to a cluster. A plan that cannot run there runs in this process, with a note that says why.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use base::{Result, bail};
use connector::Connectors;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{MemTable, TableType, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Subquery, lit};
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use runtime::plan::{Materialized, Runner};
use runtime::step::Planned;

use super::LocalRunner;

/// Other machines that can run a physical plan.
///
/// An implementation may run a job more than once, but must return each row once, and only when the whole job has
/// succeeded. Sessions share it between threads.
#[async_trait]
pub trait Cluster: Debug + Send + Sync {
    /// Returns how many tasks can run at once.
    async fn threads(&self) -> Result<usize>;

    /// Whether a loopback address means the same to its executors as it does here.
    fn is_on_this_machine(&self) -> bool;

    /// Encodes the plan as a job. If this fails, the engine runs the plan itself and gives the error as the reason.
    fn encode(&self, plan: Arc<dyn ExecutionPlan>, connectors: &Connectors) -> Result<Vec<u8>>;

    /// Runs a job to its end, and returns its rows once they are all in this process.
    async fn run(&self, job: Vec<u8>, context: &Arc<TaskContext>) -> Result<Vec<runtime::Stored>>;
}

impl LocalRunner {
    /// Runs the plan, on the cluster if there is one that can take it. A `step` is applied to the plan's rows.
    pub async fn run_on(
        &self,
        cluster: Option<&dyn Cluster>,
        plan: LogicalPlan,
        step: Option<Planned>,
    ) -> Result<SendableRecordBatchStream> {
        let finish = |physical| match step.clone() {
            Some(step) => step.over(physical),
            None => physical,
        };
        self.materialize(cluster, &plan).await?;
        let plan = Materialized::resolve(plan)?;
        let cluster = match cluster {
            Some(cluster) if !only_passes_rows_on(&plan)? => cluster,
            _ => return self.execute(finish(self.start(&plan).await?)),
        };
        // With one partition, a plan would leave out the shuffles that let a second executor join in.
        let planner = self.for_cluster(cluster.threads().await?.max(2));
        let planned = planner.finish_plan(self.with_values(cluster, self.optimized(&plan)?).await?).await.map(finish);
        match planned.and_then(|physical| Ok((physical.schema(), cluster.encode(physical, &self.connectors)?))) {
            Ok((schema, job)) => Ok(runtime::Stored::stream(schema, cluster.run(job, &self.context()).await?)),
            Err(reason) => {
                let physical = self.start(&plan).await?;
                self.activity.remark(format!("this statement ran here and not on the cluster: {}", reason.message()));
                self.execute(finish(physical))
            }
        }
    }

    /// Replaces each scalar subquery with its value, since tasks cannot pass values to each other.
    async fn with_values(&self, cluster: &dyn Cluster, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        while let Some(subquery) = first_scalar_subquery(&plan)? {
            let Expr::ScalarSubquery(Subquery { subquery: query, .. }) = &subquery else { break };
            let two = LogicalPlanBuilder::from(query.clone()).limit(0, Some(2))?.build()?;
            let rows: Vec<_> = Box::pin(self.run_on(Some(cluster), two, None)).await?.try_collect().await?;
            let value = match &rows.iter().filter(|rows| rows.num_rows() > 0).collect::<Vec<_>>()[..] {
                [] => ScalarValue::try_from(query.schema().field(0).data_type())?,
                [row] if row.num_rows() == 1 => ScalarValue::try_from_array(row.column(0), 0)?,
                _ => bail!("a scalar subquery gave more than one row"),
            };
            let replace = |part: Expr| {
                Ok(if part == subquery { Transformed::yes(lit(value.clone())) } else { Transformed::no(part) })
            };
            let rewrite = |node: LogicalPlan| {
                let names = NamePreserver::new(&node);
                node.map_expressions(|whole| {
                    let name = names.save(&whole);
                    Ok(whole.transform_down(replace)?.update_data(|whole| name.restore(whole)))
                })
            };
            plan = plan.transform_up(rewrite)?.data;
        }
        Ok(plan)
    }
}

fn first_scalar_subquery(plan: &LogicalPlan) -> Result<Option<Expr>> {
    let mut found = None;
    plan.apply(|node| {
        node.apply_expressions(|whole| {
            whole.apply(|part| {
                let is_uncorrelated = matches!(part, Expr::ScalarSubquery(query) if query.outer_ref_columns.is_empty());
                if is_uncorrelated && found.is_none() {
                    found = Some(part.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}

/// Whether the rows are in this process, and nothing is to be done but to choose their columns.
fn only_passes_rows_on(plan: &LogicalPlan) -> Result<bool> {
    let mut is_plain = true;
    plan.apply_with_subqueries(|node| {
        is_plain &= match node {
            LogicalPlan::TableScan(scan) => {
                let table = source_as_provider(&scan.source)?;
                table.table_type() == TableType::Temporary || table.is::<MemTable>()
            }
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) => true,
            other => matches!(other, LogicalPlan::EmptyRelation(_)),
        };
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_plain)
}
