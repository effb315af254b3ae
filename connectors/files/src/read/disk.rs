//! A regular file, and the checks that it still holds what it did at the load.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use base::{Error, Result, error};
use serde::{Deserialize, Serialize};

use crate::range::read_range;

/// A file that has grown, and still has these last bytes where they were, was only added to.
const TAIL_BYTES: u64 = 1024;

static OPEN_FILES: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, Serialize, Deserialize)]
pub struct OnDisk {
    /// The path is absolute, since another process has another working folder.
    path: PathBuf,
    pub length: u64,
    modified: SystemTime,
    tail_checksum: u32,
    /// A process that was sent the file opens it at its first read.
    #[serde(skip)]
    opened: OnceLock<Opened>,
}

#[derive(Debug)]
struct Opened {
    inode: u64,
    /// The open file, or None if it is not kept open, as when the process has too many open files.
    held: Option<File>,
}

impl Opened {
    fn new(file: Option<File>, inode: u64) -> Self {
        let max_open = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
        let count = |open| (open < max_open).then_some(open + 1);
        Self {
            inode,
            held: file.filter(|_| OPEN_FILES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count).is_ok()),
        }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        OPEN_FILES.fetch_sub(self.held.is_some().into(), Ordering::Relaxed);
    }
}

/// Lists the device and inode of each file that some process has open for writing, as far as Linux shows them to this
/// user.
pub fn open_for_writing() -> Vec<(u64, u64)> {
    const OWNER_WRITES: u32 = 0o200;
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let links = entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
    let written = links.filter(|link| link.metadata().is_ok_and(|link| link.mode() & OWNER_WRITES != 0));
    written.filter_map(|link| fs::metadata(link.path()).ok()).map(|file| (file.dev(), file.ino())).collect()
}

fn tail_checksum(file: &File, length: u64) -> std::io::Result<u32> {
    let mut checksum = flate2::Crc::new();
    checksum.update(&read_range(file, length.saturating_sub(TAIL_BYTES)..length)?);
    Ok(checksum.sum())
}

impl OnDisk {
    pub fn new(path: &Path, file: File, then: &Metadata, stays_open: bool) -> std::io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            path: std::path::absolute(path)?,
            length: then.len(),
            modified: then.modified()?,
            tail_checksum: tail_checksum(&file, then.len())?,
            opened: Opened::new(stays_open.then_some(file), then.ino()).into(),
        }))
    }

    fn has_its_tail(&self, file: &File) -> bool {
        tail_checksum(file, self.length).is_ok_and(|checksum| checksum == self.tail_checksum)
    }

    fn is_same(&self, file: &File, now: &Metadata) -> bool {
        (now.len() == self.length && now.modified().is_ok_and(|modified| modified == self.modified))
            || (now.len() > self.length && self.has_its_tail(file))
    }

    /// Opens the file that is at the path, and returns it with its inode. Fails unless it holds the bytes that were
    /// loaded.
    fn reopen(&self) -> Result<(File, u64)> {
        let file = File::open(&self.path)?;
        let now = file.metadata()?;
        match self.is_same(&file, &now) && self.has_its_tail(&file) {
            true => Ok((file, now.ino())),
            false => Err(error!("it is not the file that the script loaded")),
        }
    }

    pub fn is_at_its_path(&self) -> bool {
        self.reopen().is_ok_and(|(_, inode)| self.opened.get().is_none_or(|opened| opened.inode == inode))
    }

    fn opened(&self) -> Result<&Opened> {
        if let Some(opened) = self.opened.get() {
            return Ok(opened);
        }
        let (file, inode) = self.reopen().map_err(|error| {
            let path = self.path.display();
            error!("cannot read {path}: {}; every executor must see the same file at that path", error.message())
                .hint("keep the data on a shared file system, or on S3")
        })?;
        Ok(self.opened.get_or_init(|| Opened::new(Some(file), inode)))
    }

    pub fn reader(self: &Arc<Self>, name: &str, range: Range<u64>) -> DiskReader {
        DiskReader { file: self.clone(), name: name.to_owned(), range }
    }

    /// Calls `read` on the file, and fails if the file's content has changed since the load.
    pub fn unchanged<T>(&self, name: &str, read: impl FnOnce(&File) -> std::io::Result<T>) -> Result<T> {
        let Opened { inode, held } = self.opened()?;
        let reopened = if held.is_none() { File::open(&self.path).ok() } else { None };
        let changed = || {
            error!("{name} was changed while the script was using it")
                .hint("run again; to replace a file safely, write a new one and rename it")
        };
        let file = held.as_ref().or(reopened.as_ref()).ok_or_else(changed)?;
        let outcome = read(file);
        let now = file.metadata()?;
        if now.ino() != *inode || !self.is_same(file, &now) {
            return Err(changed());
        }
        outcome.map_err(|error| Error::from(error).within(format_args!("cannot read {name}")))
    }
}

pub struct DiskReader {
    file: Arc<OnDisk>,
    name: String,
    range: Range<u64>,
}

impl Read for DiskReader {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let start = self.range.start;
        let count = buffer.len().min((self.range.end - self.range.start) as usize);
        let read = |file: &File| file.read_exact_at(&mut buffer[..count], start);
        self.file.unchanged(&self.name, read).map_err(std::io::Error::other)?;
        self.range.start += count as u64;
        Ok(count)
    }
}
