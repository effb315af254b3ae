//! A hidden folder beside a save's target, in which its files are written before they are published.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use base::Result;

pub const PREFIX: &str = ".tailrace-staging-";

/// Later names sort after earlier ones, which keeps appended files in input order.
pub fn unique_name() -> String {
    format!("{}-{:08x}", chrono::Utc::now().format("%Y%m%dT%H%M%S%6f"), fastrand::u32(..))
}

/// Removed when dropped. It is locked meanwhile, so a later save can tell that a killed one left it.
pub struct Staging {
    root: PathBuf,
    _lock: File,
    /// The files so far, relative to [`Self::content`].
    files: std::sync::Mutex<Vec<PathBuf>>,
}

impl Staging {
    pub fn new(beside: &Path) -> Result<Self> {
        fs::create_dir_all(beside)?;
        // Until its folder is locked, a new save looks like a killed one, so the two steps take turns.
        let turn = File::open(beside)?;
        let can_lock = turn.lock().is_ok();
        for entry in fs::read_dir(beside)?
            .flatten()
            .filter(|entry| can_lock && entry.file_name().to_string_lossy().starts_with(PREFIX))
        {
            if File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                fs::remove_dir_all(entry.path()).ok();
            }
        }
        let root = beside.join(format!("{PREFIX}{}", unique_name()));
        fs::create_dir_all(root.join("content"))?;
        let lock = File::open(&root)?;
        lock.try_lock().ok();
        Ok(Self { root, _lock: lock, files: Default::default() })
    }

    pub fn content(&self) -> PathBuf {
        self.root.join("content")
    }

    pub fn create(&self, file: &Path) -> Result<File> {
        let path = self.content().join(file);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        self.files.lock().unwrap_or_else(std::sync::PoisonError::into_inner).push(file.to_owned());
        Ok(File::create_new(path)?)
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.files.lock().unwrap_or_else(std::sync::PoisonError::into_inner).clone()
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.root).ok();
    }
}
