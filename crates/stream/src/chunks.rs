//! Cuts a plan's rows into pieces that fit in memory.

use base::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::memory_limit;
use runtime::plan::Runner;

const MAX_CHUNK_BYTES: usize = 64 << 20;

/// A plan's rows, as many at a time as memory allows, since each chunk costs a pass over the state.
pub struct Chunks {
    batches: SendableRecordBatchStream,
    max_bytes: usize,
}

impl Chunks {
    pub async fn of(plan: LogicalPlan, runner: &dyn Runner) -> Result<Self> {
        let max_bytes = MAX_CHUNK_BYTES.min(memory_limit(&runner.context()) / 16);
        Ok(Self { batches: runner.stream(plan).await?, max_bytes })
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while bytes < self.max_bytes
            && let Some(batch) = self.batches.try_next().await?
        {
            bytes += types::slice_bytes(&batch) + batch.num_rows() * size_of::<u64>();
            if batch.num_rows() > 0 {
                batches.push(batch);
            }
        }
        Ok(batches.first().map(|first| concat_batches(first.schema_ref(), &batches)).transpose()?)
    }
}
