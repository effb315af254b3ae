//! A plan whose rows are computed once and then kept, because a second run could give other rows.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use base::Result;
use datafusion::arrow::compute::SortOptions;
use datafusion::catalog::TableProvider;
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use tokio::sync::OnceCell;

use super::scan_unordered;
use crate::{Spool, external};

/// A plan node that gives its input's rows. All its copies share the rows that the first use computed.
#[derive(Clone, Debug)]
pub struct Materialized {
    pub input: LogicalPlan,
    /// The columns that tell the rows' input order.
    pub order: Vec<(String, SortOptions)>,
    /// Whether no two rows tie in that order.
    pub is_total_order: bool,
    rows: Arc<OnceCell<Arc<dyn TableProvider>>>,
}

impl Materialized {
    pub fn over(input: LogicalPlan, order: Vec<(String, SortOptions)>, is_total_order: bool) -> LogicalPlan {
        LogicalPlan::Extension(Extension {
            node: Arc::new(Self { input, order, is_total_order, rows: Arc::default() }),
        })
    }

    /// Returns the plan's top node, if it is one of these.
    pub fn at(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    /// Returns the plan's outermost nodes of this kind.
    pub fn all_in(plan: &LogicalPlan) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        plan.apply_with_subqueries(|node| {
            let Some(own) = Self::at(node) else { return Ok(TreeNodeRecursion::Continue) };
            found.push(own.clone());
            Ok(TreeNodeRecursion::Jump)
        })?;
        Ok(found)
    }

    /// Keeps the rows of `input_rows`, which is not started if the rows are there already.
    pub async fn fill(
        &self,
        input_rows: impl Future<Output = Result<SendableRecordBatchStream>>,
        context: &Arc<TaskContext>,
    ) -> Result<()> {
        let compute = async || {
            let rows = input_rows.await?;
            let spool = Spool::new(context);
            let schema = rows.schema();
            let batches = spool.fill(rows).await?;
            Ok(spool.into_table(&schema, batches))
        };
        self.rows.get_or_try_init(compute).await.map(drop)
    }

    /// Replaces each node of this kind by its kept rows, or by its input if it has none yet.
    pub fn resolve(plan: LogicalPlan) -> Result<LogicalPlan> {
        let replace = |mut node: LogicalPlan| {
            let mut is_replaced = false;
            while let Some(own) = Self::at(&node) {
                node = match own.rows.get() {
                    Some(rows) => scan_unordered(rows.clone()).map_err(external)?,
                    None => own.input.clone(),
                };
                is_replaced = true;
            }
            Ok(Transformed::new_transformed(node, is_replaced))
        };
        Ok(plan.transform_down_with_subqueries(replace)?.data)
    }
}

impl PartialEq for Materialized {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rows, &other.rows) && self.input == other.input
    }
}

impl Eq for Materialized {}

impl PartialOrd for Materialized {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for Materialized {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.rows).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Materialized {
    fn name(&self) -> &str {
        "Materialized"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Materialized")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> datafusion::error::Result<Self> {
        Ok(Self { input: inputs.swap_remove(0), ..self.clone() })
    }
}
