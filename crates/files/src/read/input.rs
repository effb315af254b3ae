//! One file, as it was when it was loaded.

use std::fs::{File, Metadata};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use base::{Error, Result, error};
use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::options::{Compression, TextOptions};

/// Files up to this size are copied into memory, up to a total.
const SMALL_BYTES: u64 = 1 << 20;
const MOST_COPIED_BYTES: u64 = 16 << 20;
/// A file that has grown, and still has these last bytes where they were, was only added to.
const TAIL_BYTES: u64 = 1024;

static COPIED_BYTES: AtomicU64 = AtomicU64::new(0);
static OPEN_FILES: AtomicU64 = AtomicU64::new(0);

/// A load is a snapshot. An open file keeps its content when it is replaced or deleted, which is how Tailrace
/// itself overwrites; what is added later is not read; and a change in place is an error.
#[derive(Debug)]
pub struct Input {
    /// As messages show it.
    pub name: String,
    pub size: u64,
    /// From the `key=value` folders above it.
    pub partition: Vec<(String, Option<String>)>,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Copied(Bytes),
    Inline(Bytes),
    /// `held` is absent when there are more files than the process may keep open.
    OnDisk {
        path: PathBuf,
        held: Option<File>,
        then: Metadata,
        tail: Vec<u8>,
    },
}

impl Drop for Content {
    fn drop(&mut self) {
        match self {
            Self::Copied(bytes) => _ = COPIED_BYTES.fetch_sub(bytes.len() as u64, Ordering::Relaxed),
            Self::OnDisk { held: Some(_), .. } => _ = OPEN_FILES.fetch_sub(1, Ordering::Relaxed),
            _ => {}
        }
    }
}

fn read_range(file: &File, range: Range<u64>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
    while (bytes.len() as u64) < range.end - range.start {
        let at = range.start + bytes.len() as u64;
        if rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), at)? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(bytes)
}

impl Input {
    /// Text that a script holds.
    pub fn inline(name: String, text: &str) -> Arc<Self> {
        Arc::new(Self {
            name,
            size: text.len() as u64,
            partition: Vec::new(),
            content: Content::Inline(Bytes::copy_from_slice(text.as_bytes())),
        })
    }

    pub fn open(path: &Path, partition: Vec<(String, Option<String>)>) -> Result<Arc<Self>> {
        let name = path.to_string_lossy().into_owned();
        let content = Self::hold(path).map_err(|error| error!("cannot read {name}: {error}"))?;
        let size = match &content {
            Content::Copied(bytes) | Content::Inline(bytes) => bytes.len() as u64,
            Content::OnDisk { then, .. } => then.len(),
        };
        Ok(Arc::new(Self { name, size, partition, content }))
    }

    fn hold(path: &Path) -> std::io::Result<Content> {
        let mut file = File::open(path)?;
        let then = file.metadata()?;
        // A pipe can be read only once.
        if !then.is_file() || (then.len() <= SMALL_BYTES && COPIED_BYTES.load(Ordering::Relaxed) < MOST_COPIED_BYTES) {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            COPIED_BYTES.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            return Ok(Content::Copied(bytes.into()));
        }
        let tail = read_range(&file, then.len().saturating_sub(TAIL_BYTES)..then.len())?;
        let most_open = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
        let held = OPEN_FILES
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |open| (open < most_open).then_some(open + 1));
        Ok(Content::OnDisk { path: path.to_owned(), held: held.is_ok().then_some(file), then, tail })
    }

    /// Does `read` on the file, and makes sure that it still held what it did at the load.
    fn unchanged<T>(&self, read: impl FnOnce(&File) -> std::io::Result<T>) -> Result<T> {
        let Content::OnDisk { path, held, then, tail } = &self.content else {
            return Err(error!("{} is not on disk", self.name));
        };
        let reopened = if held.is_none() { File::open(path).ok() } else { None };
        let changed = || {
            error!("{} was changed while the script was using it", self.name)
                .hint("run again; to replace a file safely, write a new one and rename it")
        };
        let file = held.as_ref().or(reopened.as_ref()).ok_or_else(changed)?;
        let (outcome, now) = (read(file), file.metadata()?);
        let is_same = now.len() == then.len() && now.modified()? == then.modified()?;
        let has_grown = || {
            now.len() > then.len()
                && read_range(file, then.len() - tail.len() as u64..then.len()).is_ok_and(|bytes| bytes == *tail)
        };
        if now.ino() != then.ino() || !(is_same || has_grown()) {
            return Err(changed());
        }
        outcome.map_err(|error| self.unreadable(error))
    }

    pub fn unreadable(&self, error: impl Into<Error>) -> Error {
        error.into().within(format_args!("cannot read {}", self.name))
    }

    pub fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(error!("{} is cut short or damaged", self.name));
        }
        match &self.content {
            Content::Copied(bytes) | Content::Inline(bytes) => {
                Ok(bytes.slice(range.start as usize..range.end as usize))
            }
            Content::OnDisk { .. } => self.unchanged(|file| read_range(file, range)).map(Bytes::from),
        }
    }

    pub fn raw(self: &Arc<Self>, range: Range<u64>) -> impl Read + Send + use<> {
        Raw { input: self.clone(), range }
    }

    fn compression(&self, options: &TextOptions) -> Compression {
        options.compression.unwrap_or(Compression::of_name(&self.name))
    }

    /// If its bytes are its text, so that it can be read from the middle: where that starts, after any byte-order mark.
    pub fn plain_start(&self, options: &TextOptions) -> Result<Option<u64>> {
        let declared = (options.encoding.map_or(encoding_rs::UTF_8, |encoding| encoding.0), 0);
        let (encoding, start) = encoding_rs::Encoding::for_bom(&self.bytes(0..self.size.min(3))?).unwrap_or(declared);
        Ok((self.compression(options) == Compression::None && encoding == encoding_rs::UTF_8).then_some(start as u64))
    }

    pub fn decompressed(self: &Arc<Self>, options: &TextOptions) -> Result<Box<dyn Read + Send>> {
        let raw = self.raw(0..self.size);
        Ok(match self.compression(options) {
            Compression::None => Box::new(raw),
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Compression::Zstd => Box::new(zstd::Decoder::new(raw)?),
        })
    }

    /// Its text as UTF-8, which is yet to be checked.
    pub fn text(self: &Arc<Self>, options: &TextOptions) -> Result<Box<dyn Read + Send>> {
        let encoding = options.encoding.map(|encoding| encoding.0).filter(|encoding| *encoding != encoding_rs::UTF_8);
        let mut decoder = DecodeReaderBytesBuilder::new();
        Ok(Box::new(
            decoder
                .encoding(encoding)
                .bom_override(true)
                .utf8_passthru(true)
                .strip_bom(true)
                .build(self.decompressed(options)?),
        ))
    }
}

struct Raw {
    input: Arc<Input>,
    range: Range<u64>,
}

impl Read for Raw {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let (start, count) = (self.range.start, buffer.len().min((self.range.end - self.range.start) as usize));
        match &self.input.content {
            Content::Copied(bytes) | Content::Inline(bytes) => {
                buffer[..count].copy_from_slice(&bytes[start as usize..][..count])
            }
            Content::OnDisk { .. } => self
                .input
                .unchanged(|file| file.read_exact_at(&mut buffer[..count], start))
                .map_err(std::io::Error::other)?,
        }
        self.range.start += count as u64;
        Ok(count)
    }
}
