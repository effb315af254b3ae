//! Shares the memory limit among a plan's steps.
//!
//! DataFusion's fair pool lets one sort's merge take all that is left, and then fails the next sort for want of room
//! for a single batch. Here each sort has an equal share that no other step can take from it.

use std::sync::atomic::{AtomicUsize, Ordering};

use base::Result;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

/// DataFusion's names for the two halves of a sort, and for the merge of all threads' sorts.
const SORTER: &str = "ExternalSorter[";
const SORTER_MERGE: &str = "ExternalSorterMerge[";
const FINAL_MERGE: &str = "SortPreservingMergeExec[";
/// The table of a join that has checked that its rows fit. The name of a table for each thread has a number too.
const SHARED_JOIN_TABLE: &str = "HashJoinInput";
/// The least memory that a sort gets. With less, it could not hold two batches.
const MIN_SHARE: usize = 8 << 20;

/// The bytes that this process may use while others share the machine.
static PROCESS_SHARE: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Holds every session of this process to `bytes` from now on, if its own limit is higher. Work that has more spills.
pub fn share_memory(bytes: usize) {
    PROCESS_SHARE.store(bytes.max(super::Settings::MIN_MEMORY), Ordering::Relaxed);
}

/// Returns the machine's memory in bytes, or the container's limit if that is less.
pub fn machine_memory() -> Result<usize> {
    let mut system = sysinfo::System::new()?;
    system.refresh_memory();
    let total = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory());
    Ok(total as usize)
}

pub fn default_memory_limit() -> Result<usize> {
    Ok(machine_memory()? / 10 * 7)
}

#[derive(Debug)]
pub struct SortAwarePool {
    fair: FairSpillPool,
    limit: usize,
    sorts: AtomicUsize,
}

impl SortAwarePool {
    pub fn new(limit: usize) -> Self {
        Self { fair: FairSpillPool::new(limit), limit, sorts: AtomicUsize::new(0) }
    }

    fn limit(&self) -> usize {
        self.limit.min(PROCESS_SHARE.load(Ordering::Relaxed))
    }

    fn try_grow_fairly(&self, reservation: &MemoryReservation, additional: usize) -> datafusion::error::Result<()> {
        let limit = self.limit();
        if limit < self.limit && self.reserved() + additional > limit {
            return Err(DataFusionError::ResourcesExhausted(format!(
                "this session's share of memory is {} MB",
                limit >> 20
            )));
        }
        self.fair.try_grow(reservation, additional)
    }
}

impl std::fmt::Display for SortAwarePool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.fair.fmt(f)
    }
}

impl MemoryPool for SortAwarePool {
    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.sorts.fetch_add(consumer.name().starts_with(SORTER_MERGE).into(), Ordering::Relaxed);
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.sorts.fetch_sub(consumer.name().starts_with(SORTER_MERGE).into(), Ordering::Relaxed);
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.fair.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.fair.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> datafusion::error::Result<()> {
        let name = reservation.consumer().name();
        let held = reservation.size();
        let share = MIN_SHARE.max(self.limit() / self.sorts.load(Ordering::Relaxed).max(1));
        // A consumer gets `assured` bytes whatever the others hold, and never grows past `max`.
        let (assured, max) = match name {
            _ if name.starts_with(SORTER) => (MIN_SHARE, share),
            _ if name.starts_with(SORTER_MERGE) => (share, share),
            _ if name.starts_with(FINAL_MERGE) || name == SHARED_JOIN_TABLE => (usize::MAX, usize::MAX),
            _ => return self.try_grow_fairly(reservation, additional),
        };
        match held + additional {
            wanted if held == 0 || wanted <= assured => self.grow(reservation, additional),
            wanted if wanted <= max => self.try_grow_fairly(reservation, additional)?,
            wanted => {
                return Err(DataFusionError::ResourcesExhausted(format!("a sort needs {} MB at once", wanted >> 20)));
            }
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit())
    }
}
