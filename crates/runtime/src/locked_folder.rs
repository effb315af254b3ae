//! A temporary folder that does not stay for good when its process is killed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A folder that is removed when this value is dropped. It is locked until then, so a later process can recognise and
/// remove a folder that a killed process left behind.
#[derive(Debug)]
pub struct LockedFolder {
    path: PathBuf,
    _lock: File,
}

/// Whether an open file or folder is still the one at `path`.
pub fn is_at_path(file: &File, path: &Path) -> bool {
    match (file.metadata(), fs::metadata(path)) {
        (Ok(open), Ok(named)) => (open.dev(), open.ino()) == (named.dev(), named.ino()),
        _ => false,
    }
}

impl LockedFolder {
    /// Makes a private folder in the system's temporary folder.
    pub fn temporary() -> io::Result<Self> {
        Self::with_mode(&std::env::temp_dir(), "tailrace-scratch-", 0o700)
    }

    /// Makes a folder in `parent`, whose name starts with `prefix`. Abandoned folders with that prefix are removed.
    pub fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        Self::with_mode(parent, prefix, 0o777)
    }

    fn with_mode(parent: &Path, prefix: &str, mode: u32) -> io::Result<Self> {
        Self::remove_abandoned(parent, prefix);
        let mut builder = tempfile::Builder::new();
        builder.prefix(prefix).rand_bytes(12).permissions(fs::Permissions::from_mode(mode));
        // Until it is locked, a new folder looks abandoned, and another process may remove it.
        loop {
            let path = builder.tempdir_in(parent)?.keep();
            let lock = match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other?,
            };
            // Where folders cannot be locked, none is taken for abandoned either.
            lock.lock().ok();
            if is_at_path(&lock, &path) {
                return Ok(Self { path, _lock: lock });
            }
        }
    }

    /// Removes the folders in `parent` that start with `prefix` and that no process has locked.
    pub fn remove_abandoned(parent: &Path, prefix: &str) {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(prefix)
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && let Ok(folder) = File::open(entry.path())
                && folder.try_lock().is_ok()
            {
                fs::remove_dir_all(entry.path()).ok();
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for LockedFolder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.path).ok();
    }
}
