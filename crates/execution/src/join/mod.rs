//! Joins. Each first reads its left input, the build side, into memory, and then streams the right one past it.

mod intervals;
mod range;
mod spilling;

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt};
use operators::keyed::Batches;
pub use range::by_range;
pub use spilling::with_spilling;

use crate::node::Plan;

enum BuildSide {
    /// All the rows, and the memory that they and their index need.
    Fits(Vec<RecordBatch>, MemoryReservation),
    /// All the rows, some of which have been read already.
    TooLarge(Batches),
}

impl BuildSide {
    /// Reads a plan for as long as its rows fit in a join's share of memory.
    async fn read(plan: &Plan, context: &Arc<TaskContext>) -> Result<Self> {
        const INDEX_BYTES_PER_ROW: usize = 32;
        let share = runtime::memory_limit(context) / 3;
        let reservation = MemoryConsumer::new("join rows").register(context.memory_pool());
        let mut rest = datafusion::physical_plan::execute_stream(plan.clone(), context.clone())?.err_into().boxed();
        let mut batches = Vec::new();
        while let Some(batch) = rest.try_next().await? {
            // The batches are held twice while they are joined into one.
            let bytes = get_record_batch_memory_size(&batch) * 2 + batch.num_rows() * INDEX_BYTES_PER_ROW;
            batches.push(batch);
            if reservation.size() + bytes > share || reservation.try_grow(bytes).is_err() {
                return Ok(Self::TooLarge(futures::stream::iter(batches).map(Ok).chain(rest).boxed()));
            }
        }
        Ok(Self::Fits(batches, reservation))
    }
}
