//! Runs an operator that needs all rows of a key at once.
//!
//! First each thread scatters its rows into buckets by their key's hash ([`scatter`]). Then the threads take
//! the buckets one by one. A bucket is small enough for the processor's cache, so its rows are grouped
//! ([`Groups`]) and finished quickly, with no global sort and no shared table. Buckets are also the unit of
//! spilling: one that outgrows memory is scattered again.

mod bucket;
mod groups;
mod key;
mod scatter;

use std::sync::{Arc, Mutex, PoisonError};

use base::{Result, error};
pub use bucket::{Bucket, join};
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take_record_batch;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
pub use groups::{Groups, Members};
pub use key::{hashes_of, normalise};
use runtime::{Spilled, memory_limit, tasks};
use scatter::Scatter;
use tokio::sync::mpsc;

/// Finishing a bucket takes up to this many times its size: the rows, their ranks and the result.
const FINISH_OVERHEAD: usize = 3;

/// An operator that computes its result key by key. [`run`] does the grouping, threading and spilling for it.
///
/// The methods are called from several threads at once, and a key's rows arrive in no particular order. The result must
/// not depend on that order, on which keys share a batch, or on whether [`Self::survivors`] has been applied.
pub trait Keyed: Send + Sync {
    /// Checks a batch of input and gives it the columns that the other methods see.
    fn prepare(&self, batch: RecordBatch) -> Result<RecordBatch> {
        Ok(batch)
    }

    /// Returns the indices of the key columns in a prepared batch.
    fn keys(&self) -> &[usize];

    /// Marks the rows that are each a group of their own, whatever their key. Returns None if there are none.
    fn ungrouped_rows(&self, _batch: &RecordBatch) -> Result<Option<BooleanBuffer>> {
        Ok(None)
    }

    /// Whether some of a key's rows can be ruled out before all have been seen.
    fn can_shrink(&self) -> bool;

    /// Returns the rows that can still matter to the result. It may see only some of a key's rows, and may see a row
    /// more than once. [`run`] calls it only if [`Self::can_shrink`] is true.
    fn survivors(&self, batch: &RecordBatch, groups: &Groups) -> Result<Vec<u32>>;

    /// Computes the result for some keys, given all their rows that matter.
    fn finish(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch>;

    /// Computes the result for one key, holding at most about `room` bytes of its rows. Returns None if the operator
    /// cannot do that, and the key then goes to [`Self::finish`] whole.
    fn finish_large(&self, _group: &Bucket, _room: usize) -> Result<Option<Vec<Spilled>>> {
        Ok(None)
    }
}

pub fn groups_of(work: &dyn Keyed, batch: &RecordBatch) -> Result<Groups> {
    Groups::new(&key::columns(batch, work.keys())?, work.ungrouped_rows(batch)?.as_ref(), batch.num_rows())
}

pub fn pick(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    Ok(take_record_batch(batch, &UInt32Array::from(rows))?)
}

/// What all threads of one run share.
#[derive(Clone)]
struct KeyedRun {
    work: Arc<dyn Keyed>,
    context: Arc<TaskContext>,
    /// The bytes that one thread may fill with buckets.
    allowance: usize,
}

pub fn run(
    work: Arc<dyn Keyed>,
    inputs: Vec<SendableRecordBatchStream>,
    context: Arc<TaskContext>,
) -> BoxStream<'static, Result<RecordBatch>> {
    let threads = context.session_config().target_partitions();
    let job = KeyedRun { work, allowance: memory_limit(&context) / 2 / threads.max(inputs.len()), context };
    let (results, mut receiver) = mpsc::channel(threads);
    let outcome = async move { tasks::spawn(job.scatter_and_finish(inputs, threads, results)).await };
    let failure = futures::stream::once(outcome).try_filter_map(|()| std::future::ready(Ok(None)));
    futures::stream::select(futures::stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok), failure).boxed()
}

impl KeyedRun {
    async fn scatter_and_finish(
        self,
        inputs: Vec<SendableRecordBatchStream>,
        threads: usize,
        results: mpsc::Sender<RecordBatch>,
    ) -> Result<()> {
        let scatters = tasks::all(inputs.into_iter().map(|input| self.clone().scatter(input)).collect()).await?;
        let buckets = Arc::new(Mutex::new(Scatter::combine(scatters)?));
        tasks::all((0..threads).map(|_| self.clone().finish_all(buckets.clone(), results.clone())).collect()).await?;
        Ok(())
    }

    async fn scatter(self, mut input: SendableRecordBatchStream) -> Result<Scatter> {
        let mut scatter = Scatter::new(self.clone(), 0);
        while let Some(batch) = input.try_next().await? {
            scatter.push(self.work.prepare(batch)?)?;
        }
        Ok(scatter)
    }

    async fn finish_all(self, buckets: Arc<Mutex<Vec<Bucket>>>, results: mpsc::Sender<RecordBatch>) -> Result<()> {
        let queue = || buckets.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || queue().pop();
        while let Some(bucket) = next() {
            if bucket.bytes() * FINISH_OVERHEAD > self.allowance {
                if bucket.may_shrink || !bucket.has_one_key(&*self.work)? {
                    let parts = Scatter::split(bucket, &self)?;
                    queue().extend(parts);
                    continue;
                }
                if let Some(parts) = self.work.finish_large(&bucket, self.allowance)? {
                    for part in parts {
                        self.send(part.read()?, &results).await?;
                    }
                    continue;
                }
            }
            self.send(self.finish(bucket)?, &results).await?;
            // Lets this thread pass the result on while it is still in the cache.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn send(&self, result: RecordBatch, results: &mpsc::Sender<RecordBatch>) -> Result<()> {
        let max_rows = self.context.session_config().batch_size();
        for start in (0..result.num_rows()).step_by(max_rows) {
            results.send(result.slice(start, max_rows.min(result.num_rows() - start))).await?;
        }
        Ok(())
    }

    fn finish(&self, bucket: Bucket) -> Result<RecordBatch> {
        let bytes = bucket.bytes() * FINISH_OVERHEAD;
        if bytes > memory_limit(&self.context) {
            return Err(error!("out of memory: a group of {} rows needs {} MB at once", bucket.rows(), bytes >> 20)
                .hint("raise --memory-limit"));
        }
        // Buckets are sized to fit beside what is held already, so the reservation grows without asking the pool.
        let reservation = MemoryConsumer::new("operator bucket").register(self.context.memory_pool());
        reservation.grow(bytes);
        let batch = bucket.read()?;
        let result = self.work.finish(&batch, &groups_of(&*self.work, &batch)?)?;
        // Shared text points into all of the input, for which a later step would be charged.
        if result.get_array_memory_size() > bytes { types::compact_batch(&result) } else { Ok(result) }
    }
}
