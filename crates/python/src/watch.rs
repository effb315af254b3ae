//! Ends the calls whose rows no one waits for. Dropping a stream cannot do that alone: a call blocks its task.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;

use crate::PythonFunction;

/// The plans that call one function and are being read. A function that was never watched is always wanted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Readers(Arc<Mutex<Tally>>);

#[derive(Debug, Default)]
struct Tally {
    present: usize,
    /// How often the number of readers has fallen to zero.
    departures: u64,
}

impl Readers {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a function that tells whether a call that starts at this moment is still wanted.
    pub fn still_wanted(&self) -> impl Fn() -> bool {
        let before = self.tally().departures;
        move || {
            let tally = self.tally();
            tally.departures == before && (tally.present > 0 || before == 0)
        }
    }
}

struct ReaderGuard(Readers);

impl ReaderGuard {
    fn of(function: &PythonFunction) -> Self {
        function.readers.tally().present += 1;
        Self(function.readers.clone())
    }
}

impl Drop for ReaderGuard {
    fn drop(&mut self) {
        let mut tally = self.0.tally();
        tally.present -= 1;
        tally.departures += u64::from(tally.present == 0);
    }
}

/// Keeps a plan's Python calls going, until this value and all streams from [`Self::over`] have been dropped.
pub struct Watch(Arc<Vec<ReaderGuard>>);

impl Watch {
    /// Watches the plan's Python functions. Call it before the plan starts.
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut readers = Vec::new();
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expression| {
                expression.apply(|part| {
                    readers.extend(PythonFunction::called_by(part).map(ReaderGuard::of));
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(Self(Arc::new(readers)))
    }

    /// Returns the same rows, computed in tasks of their own, so that their reader stays free to drop the stream.
    pub fn over(&self, batches: SendableRecordBatchStream) -> SendableRecordBatchStream {
        if self.0.is_empty() {
            return batches;
        }
        let schema = batches.schema();
        let next = |(mut batches, readers): (SendableRecordBatchStream, Arc<Vec<ReaderGuard>>)| async move {
            let next = runtime::tasks::spawn(async move { Ok(batches.try_next().await?.zip(Some(batches))) }).await;
            Ok(next.map_err(runtime::external)?.map(|(batch, batches)| (batch, (batches, readers))))
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::try_unfold((batches, self.0.clone()), next)))
    }
}
