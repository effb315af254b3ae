//! Sorts rows into buckets by their key's hash, within a memory allowance.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use runtime::{Packed, SpillFile};

use super::bucket::{Bucket, Held, Piece, join};
use super::groups::Members;
use super::{KeyedRun, groups_of, key};

const MIN_BUCKETS: usize = 128;
/// With this many buckets for each thread, no thread is left with much to do after the others.
const BUCKETS_PER_THREAD: usize = 8;
/// Rows are scattered at least this many at a time, so that each bucket gets a run that is worth copying.
const CHUNK_ROWS: usize = 20 << 10;
const CHUNK_BYTES: usize = 16 << 20;
/// While shrinking chunks does not pay, it is tried on one in this many.
const CHUNKS_PER_TRIAL: usize = 64;
/// Whole buckets are first shrunk at this size, and then each time that it has doubled.
const FIRST_SHRINK_BYTES: usize = 16 << 20;

pub struct Scatter {
    job: KeyedRun,
    level: u64,
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    waiting_bytes: usize,
    buckets: Vec<Bucket>,
    chunks: usize,
    next_trial: usize,
    consumer: MemoryReservation,
    held_bytes: usize,
    next_shrink_bytes: usize,
    file: Option<Arc<SpillFile>>,
}

impl Scatter {
    pub fn new(job: KeyedRun, level: u64) -> Self {
        let consumer = MemoryConsumer::new("operator rows").with_can_spill(true).register(job.context.memory_pool());
        let may_shrink = job.work.can_shrink();
        let buckets = MIN_BUCKETS.max(job.context.session_config().target_partitions() * BUCKETS_PER_THREAD);
        Self {
            job,
            level,
            waiting: Vec::new(),
            waiting_rows: 0,
            waiting_bytes: 0,
            buckets: (0..buckets).map(|_| Bucket { pieces: Vec::new(), level: level + 1, may_shrink }).collect(),
            chunks: 0,
            next_trial: 0,
            consumer,
            held_bytes: 0,
            next_shrink_bytes: FIRST_SHRINK_BYTES,
            file: None,
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.waiting_rows += batch.num_rows();
        self.waiting_bytes += batch.get_array_memory_size();
        if batch.num_rows() > 0 {
            self.waiting.push(batch);
        }
        let is_full = self.waiting_rows >= CHUNK_ROWS || self.waiting_bytes >= CHUNK_BYTES.min(self.job.allowance / 4);
        if is_full { self.flush() } else { Ok(()) }
    }

    /// Scatters a bucket's rows again, by another hash.
    pub fn split(bucket: Bucket, job: &KeyedRun) -> Result<Vec<Bucket>> {
        let rows = bucket.rows();
        let mut scatter = Self::new(job.clone(), bucket.level);
        for piece in bucket.pieces {
            scatter.push(piece.read()?)?;
        }
        scatter.flush()?;
        let mut parts = Self::combine(vec![scatter])?;
        for part in &mut parts {
            part.may_shrink &= part.rows() < rows;
        }
        Ok(parts)
    }

    /// Joins the buckets that the threads have filled, and drops the empty ones.
    pub fn combine(mut scatters: Vec<Self>) -> Result<Vec<Bucket>> {
        if scatters.iter().all(|scatter| scatter.chunks == 0) {
            // No thread has filled a chunk, so all the rows go into one bucket.
            let mut pieces = Vec::new();
            for scatter in &mut scatters {
                for batch in std::mem::take(&mut scatter.waiting) {
                    pieces.push(scatter.hold_whole(&batch)?);
                }
            }
            let may_shrink = scatters.iter().any(|scatter| scatter.job.work.can_shrink());
            if pieces.is_empty() {
                return Ok(Vec::new());
            }
            return Ok(vec![Bucket { pieces, level: 0, may_shrink }]);
        }
        let mut buckets: Vec<Bucket> = (0..scatters[0].buckets.len()).map(|_| Bucket::default()).collect();
        for mut scatter in scatters {
            scatter.flush()?;
            for (bucket, mut part) in buckets.iter_mut().zip(scatter.buckets) {
                part.pieces.append(&mut bucket.pieces);
                *bucket = part;
            }
        }
        buckets.retain(|bucket| !bucket.pieces.is_empty());
        // Buckets are taken from the end, so the largest go first and none holds up the finish.
        buckets.sort_by_cached_key(Bucket::rows);
        Ok(buckets)
    }

    fn hold(&mut self, rows: Packed) -> Arc<Held> {
        let reservation = self.consumer.new_empty();
        reservation.grow(rows.bytes());
        self.held_bytes += reservation.size();
        Arc::new(Held { rows, reservation })
    }

    fn hold_whole(&mut self, batch: &RecordBatch) -> Result<Piece> {
        let rows = Vec::from_iter(0..batch.num_rows() as u32);
        let bounds = vec![0, rows.len() as u32];
        Ok(Piece::Memory(self.hold(Packed::new(batch, rows, bounds, false)?), 0))
    }

    fn shrunk(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.job.work.shrink(batch, &groups_of(&*self.job.work, batch)?)
    }

    fn flush(&mut self) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut chunk = join(&std::mem::take(&mut self.waiting))?;
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        if self.job.work.can_shrink() && self.chunks >= self.next_trial {
            let rows = chunk.num_rows();
            chunk = self.shrunk(&chunk)?;
            self.next_trial = self.chunks + if chunk.num_rows() * 2 <= rows { 1 } else { CHUNKS_PER_TRIAL };
        }
        self.chunks += 1;
        let Members { rows, starts } = Members::new(&self.bucket_numbers(&chunk)?, self.buckets.len());
        let may_share = (self.held_bytes + chunk.get_array_memory_size()) * Packed::MAX_PINNED < self.job.allowance;
        let held = self.hold(Packed::new(&chunk, rows, starts, may_share)?);
        for (part, bucket) in self.buckets.iter_mut().enumerate().filter(|(part, _)| !held.rows.rows(*part).is_empty())
        {
            bucket.pieces.push(Piece::Memory(held.clone(), part));
        }
        let next_chunk_bytes = held.reservation.size();
        drop(held);
        if self.job.work.can_shrink() && self.held_bytes >= self.next_shrink_bytes.min(self.job.allowance) {
            self.shrink_buckets()?;
        }
        let has_room =
            self.held_bytes < self.job.allowance && self.consumer.new_empty().try_grow(next_chunk_bytes).is_ok();
        if has_room { Ok(()) } else { self.spill() }
    }

    fn bucket_numbers(&self, chunk: &RecordBatch) -> Result<Vec<u32>> {
        let hashes = key::hashes(&key::columns(chunk, self.job.work.keys())?, chunk.num_rows(), !self.level);
        let buckets = self.buckets.len();
        let mut numbers: Vec<u32> = hashes.iter().map(|hash| (((hash >> 32) * buckets as u64) >> 32) as u32).collect();
        if let Some(ungrouped_rows) = self.job.work.ungrouped_rows(chunk)? {
            for (row, count) in ungrouped_rows.set_indices().zip(self.chunks..) {
                numbers[row] = (count % buckets) as u32;
            }
        }
        Ok(numbers)
    }

    /// Drops the held rows that cannot matter, so that memory grows with keys and not with rows. It stops after the
    /// first bucket unless most of that bucket's rows could go.
    fn shrink_buckets(&mut self) -> Result<()> {
        let held_before = std::mem::take(&mut self.held_bytes);
        let mut is_first = true;
        for at in 0..self.buckets.len() {
            let Some(batch) = self.buckets[at].take_held()? else { continue };
            let piece = self.hold_whole(&self.shrunk(&batch)?)?;
            let rows = piece.rows();
            self.buckets[at].pieces.push(piece);
            if std::mem::take(&mut is_first) && rows * 3 > batch.num_rows() {
                self.held_bytes += held_before;
                break;
            }
        }
        self.next_shrink_bytes = FIRST_SHRINK_BYTES.max(self.held_bytes * 2);
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let file = self.file.take().map_or_else(SpillFile::new, Ok)?;
        for bucket in &mut self.buckets {
            let Some(batch) = bucket.take_held()? else { continue };
            // Rows are written in parts, so that a bucket of one hot key can be read back a part at a time.
            for start in (0..batch.num_rows()).step_by(CHUNK_ROWS) {
                let part = batch.slice(start, CHUNK_ROWS.min(batch.num_rows() - start));
                bucket.pieces.push(Piece::Disk(file.write(&part)?));
            }
        }
        (self.file, self.held_bytes) = (Some(file), 0);
        Ok(())
    }
}
