//! Lets a join be interrupted. DataFusion lets a task pause only where it reads, and a join can work for minutes on one
//! batch: making rows, or testing pairs that do not match.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::TryStreamExt;

/// How long a join should work on one slice.
const SLICE_TIME: Duration = Duration::from_millis(50);
const FIRST_SLICE_ROWS: usize = 16;

/// Makes the node pause now and then, if it is a join. `is_local` is false for a plan that goes to a cluster.
pub fn interruptible(mut node: Arc<dyn ExecutionPlan>, is_local: bool) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let tests_pairs = node.is::<NestedLoopJoinExec>()
        || node.downcast_ref::<HashJoinExec>().is_some_and(|join| join.filter().is_some());
    if !(tests_pairs || node.is::<CrossJoinExec>() || node.is::<HashJoinExec>()) {
        return Ok(Transformed::no(node));
    }
    if let ([build, probe], true) = (&node.children()[..], tests_pairs && is_local) {
        let children = vec![Arc::clone(build), Arc::new(SliceExec(Arc::clone(probe)))];
        node = replace_children_if_necessary(node, children)?;
    }
    Ok(Transformed::yes(Arc::new(CooperativeExec::new(node))))
}

/// Hands its input on in slices that the reader gets through in a short time, and pauses before each.
#[derive(Debug)]
struct SliceExec(Arc<dyn ExecutionPlan>);

struct Slices {
    input: SendableRecordBatchStream,
    rest: RecordBatch,
    slice_rows: usize,
    handed_at: Option<Instant>,
}

impl Slices {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        match self.handed_at.map(|start| start.elapsed()) {
            Some(spent) if spent > SLICE_TIME => self.slice_rows = self.slice_rows.div_ceil(2),
            // A slice that ended with its batch may have been too short to tell.
            Some(_) if self.rest.num_rows() > 0 => self.slice_rows *= 2,
            _ => {}
        }
        tokio::task::yield_now().await;
        while self.rest.num_rows() == 0 {
            let Some(batch) = self.input.try_next().await? else { return Ok(None) };
            self.rest = batch;
        }
        let rows = self.slice_rows.min(self.rest.num_rows());
        let slice = self.rest.slice(0, rows);
        self.rest = self.rest.slice(rows, self.rest.num_rows() - rows);
        self.handed_at = Some(Instant::now());
        Ok(Some((slice, self)))
    }
}

impl DisplayAs for SliceExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl ExecutionPlan for SliceExec {
    fn name(&self) -> &str {
        "SliceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.0.execute(partition, context)?;
        let rest = RecordBatch::new_empty(self.schema());
        let slices = Slices { input, rest, slice_rows: FIRST_SLICE_ROWS, handed_at: None };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::try_unfold(slices, Slices::next))))
    }
}
