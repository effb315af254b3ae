//! The lock by which saves to one folder on a disk take turns, and by which a load lists it between two saves.
//!
//! It is an advisory lock on the folder itself, so it leaves no file, and ends with its process. A partitioned table
//! has one lock, on the folder above its partitions.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use base::Result;

use crate::paths::partitions;

const PAUSE: Duration = Duration::from_millis(5);
/// A load waits no longer than this, since the holder may be stopped, or may be another program.
const MAX_LOAD_WAIT: Duration = Duration::from_secs(5);

/// Holds a folder's lock until it is dropped.
#[derive(Default)]
pub struct FolderLock {
    _folder: Option<File>,
}

impl FolderLock {
    /// Waits until no save or load is using the folder `target`, and locks it. If `target` is not a folder, this locks
    /// its parent.
    pub async fn exclusive(target: &Path) -> Result<Self> {
        let folder = || partitions::root(if target.is_dir() { target } else { target.parent().unwrap_or(target) });
        loop {
            let file = File::open(folder())?;
            // A file system that has no locks gives another error. The journal still keeps saves apart there.
            let is_busy = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            // The last holder may have made or replaced the folder.
            if !is_busy && runtime::is_at_path(&file, folder()) {
                return Ok(Self { _folder: Some(file) });
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Waits until no save is publishing in the folder. Returns None if that takes too long.
    pub(crate) fn shared(folder: &Path) -> Option<Self> {
        let start = Instant::now();
        while start.elapsed() < MAX_LOAD_WAIT {
            // Whoever lists the folder reports that it cannot be opened.
            let Ok(file) = File::open(folder) else { return Some(Self::default()) };
            let is_busy = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
            if !is_busy && runtime::is_at_path(&file, folder) {
                return Some(Self { _folder: Some(file) });
            }
            std::thread::sleep(PAUSE);
        }
        None
    }
}
