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
use futures::{StreamExt, TryStreamExt};
pub use groups::{Groups, Members};
pub use key::{hashes_of, normalise};
pub use runtime::step::Batches;
use runtime::{Spilled, memory_limit, tasks};
use scatter::Scatter;
use tokio::sync::mpsc;

/// Finishing a bucket takes up to this many times its size: the rows, their ranks and the result.
const FINISH_OVERHEAD: usize = 3;

/// An operator that computes its result key by key. [`run`] does the grouping, threading and spilling for it.
///
/// The methods are called from several threads at once, and a key's rows arrive in no particular order. The result must
/// not depend on that order, on which keys share a batch, or on whether [`Self::shrink`] has been applied.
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

    /// Returns fewer rows that lead to the same result. It may see only some of a key's rows, and may see its own
    /// output again. It is called only if [`Self::can_shrink`] is true.
    fn shrink(&self, batch: &RecordBatch, _groups: &Groups) -> Result<RecordBatch> {
        Ok(batch.clone())
    }

    /// Computes the result for some keys, given all their rows that matter.
    fn finish(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch>;

    /// Computes the result for one key, holding at most about `room` bytes of its rows. Returns None if the operator
    /// cannot do that, and the key then goes to [`Self::finish`] whole. Otherwise it may take the bucket's rows.
    fn finish_large(&self, _group: &mut Bucket, _room: usize) -> Result<Option<Batches>> {
        Ok(None)
    }
}

pub fn from_datafusion(inputs: Vec<SendableRecordBatchStream>) -> Vec<Batches> {
    inputs.into_iter().map(|input| input.err_into().boxed()).collect()
}

pub fn read_spilled(parts: Vec<Spilled>) -> Batches {
    futures::stream::iter(parts).map(|part| part.read()).boxed()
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

/// Runs the operator on all threads, and gives its result as one stream.
pub fn run(work: Arc<dyn Keyed>, inputs: Vec<Batches>, context: Arc<TaskContext>) -> Batches {
    let threads = context.session_config().target_partitions();
    let (results, mut receiver) = mpsc::channel(threads);
    let outcome = async move {
        let forward = |mut output: Batches| {
            let results = results.clone();
            async move {
                while let Some(rows) = output.try_next().await? {
                    results.send(rows).await?;
                    // This lets the thread pass the result on while it is still in the cache.
                    tokio::task::yield_now().await;
                }
                Ok(())
            }
        };
        let outputs = run_partitioned(work, inputs, context, threads).await?;
        tasks::all(outputs.into_iter().map(forward).collect()).await
    };
    let failure = futures::stream::once(async move { tasks::spawn(outcome).await });
    let failure = failure.try_filter_map(|_| std::future::ready(Ok(None)));
    futures::stream::select(futures::stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok), failure).boxed()
}

/// Reads all input, and returns the result as `partitions` streams. Each finishes the next bucket when it is asked for
/// rows, so which keys it gives is a matter of chance.
pub async fn run_partitioned(
    work: Arc<dyn Keyed>,
    inputs: Vec<Batches>,
    context: Arc<TaskContext>,
    partitions: usize,
) -> Result<Vec<Batches>> {
    let threads = context.session_config().target_partitions();
    let job = KeyedRun { work, allowance: memory_limit(&context) / 2 / threads.max(inputs.len()), context };
    let scatters = tasks::all(inputs.into_iter().map(|input| job.clone().scatter(input)).collect()).await?;
    let buckets = Arc::new(Mutex::new(Scatter::combine(scatters)?));
    let max_rows = job.context.session_config().batch_size();
    let output = |_| {
        let (job, buckets) = (job.clone(), buckets.clone());
        let results = futures::stream::iter(std::iter::from_fn(move || job.finish_next(&buckets).transpose()));
        results.try_flatten().map_ok(move |rows| slices(rows, max_rows)).try_flatten().boxed()
    };
    Ok((0..partitions).map(output).collect())
}

/// Cuts a batch into batches of at most `max_rows`, which share its buffers.
pub fn slices(rows: RecordBatch, max_rows: usize) -> Batches {
    let starts = (0..rows.num_rows()).step_by(max_rows);
    futures::stream::iter(starts.map(move |start| Ok(rows.slice(start, max_rows.min(rows.num_rows() - start))))).boxed()
}

impl KeyedRun {
    async fn scatter(self, mut input: Batches) -> Result<Scatter> {
        let mut scatter = Scatter::new(self.clone(), 0);
        while let Some(batch) = input.try_next().await? {
            scatter.push(self.work.prepare(batch)?)?;
        }
        Ok(scatter)
    }

    /// Takes a bucket and returns its result. Returns None when no bucket is left.
    fn finish_next(&self, buckets: &Mutex<Vec<Bucket>>) -> Result<Option<Batches>> {
        let queue = || buckets.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || queue().pop();
        while let Some(mut bucket) = next() {
            if bucket.bytes() * FINISH_OVERHEAD > self.allowance {
                if bucket.may_shrink || !bucket.has_one_key(&*self.work)? {
                    let parts = Scatter::split(bucket, self)?;
                    queue().extend(parts);
                    continue;
                }
                if let Some(result) = self.work.finish_large(&mut bucket, self.allowance)? {
                    return Ok(Some(result));
                }
            }
            return Ok(Some(futures::stream::iter([self.finish(bucket)]).boxed()));
        }
        Ok(None)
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
