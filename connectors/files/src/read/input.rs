//! One file, as it was when it was loaded.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use base::{Error, Result, error};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::disk::OnDisk;
use crate::options::{Compression, TextOptions};
use crate::range::read_range;
use crate::s3::object::{self, Object};

/// Files up to this size are copied into memory, up to a total.
const SMALL_BYTES: u64 = 1 << 20;
const MAX_COPIED_BYTES: u64 = 16 << 20;
/// A file up to this size is sent to another process as its bytes, and a larger one as its path.
const MAX_SENT_BYTES: u64 = 256 << 10;

static COPIED_BYTES: AtomicU64 = AtomicU64::new(0);

type Partition = Vec<(String, Option<String>)>;

/// A snapshot of one file. An open file keeps its content when it is replaced or deleted, which is how Tailrace
/// itself overwrites; what is added later is not read; and a change in place is an error.
///
/// Serialized, it lets another process read the same bytes. Deserializing does no I/O.
#[derive(Debug, Serialize, Deserialize)]
pub struct Input {
    /// The file's name, as messages show it.
    pub name: String,
    pub size: u64,
    /// The values of the `key=value` folders above the file.
    pub partition: Partition,
    content: Content,
}

#[derive(Debug)]
enum Content {
    /// The bytes in memory, with the file that they came from if they are too many to send to another process.
    Copied(Bytes, Option<Arc<OnDisk>>),
    OnDisk(Arc<OnDisk>),
    OnS3(Arc<Object>),
}

/// [`Content`] on its way to another process.
#[derive(Serialize, Deserialize)]
enum Sent {
    Base64(String),
    OnDisk(Arc<OnDisk>),
    OnS3(Arc<Object>),
}

impl Content {
    fn copied(bytes: Bytes, original: Option<Arc<OnDisk>>) -> Self {
        COPIED_BYTES.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Self::Copied(bytes, original)
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        if let Self::Copied(bytes, _) = self {
            COPIED_BYTES.fetch_sub(bytes.len() as u64, Ordering::Relaxed);
        }
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Copied(bytes, None) => Sent::Base64(BASE64_STANDARD.encode(bytes)),
            Self::Copied(_, Some(file)) | Self::OnDisk(file) => Sent::OnDisk(file.clone()),
            Self::OnS3(object) => Sent::OnS3(object.clone()),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Sent::deserialize(deserializer)? {
            Sent::Base64(text) => {
                Self::copied(BASE64_STANDARD.decode(text).map_err(serde::de::Error::custom)?.into(), None)
            }
            Sent::OnDisk(file) => Self::OnDisk(file),
            Sent::OnS3(object) => Self::OnS3(object),
        })
    }
}

impl Input {
    fn new(name: String, partition: Partition, content: Content) -> Arc<Self> {
        let size = match &content {
            Content::Copied(bytes, _) => bytes.len() as u64,
            Content::OnDisk(file) => file.length,
            Content::OnS3(object) => object.size,
        };
        Arc::new(Self { name, size, partition, content })
    }

    /// Makes an input of text that a script holds.
    pub fn inline(name: String, text: &str) -> Arc<Self> {
        Self::new(name, Vec::new(), Content::copied(Bytes::copy_from_slice(text.as_bytes()), None))
    }

    pub fn open(path: &Path, partition: Partition) -> Result<Arc<Self>> {
        let name = path.to_string_lossy().into_owned();
        let content =
            Self::hold(path).map_err(|error| base::Error::from(error).within(format_args!("cannot read {name}")))?;
        Ok(Self::new(name, partition, content))
    }

    /// Makes inputs of S3 objects. Small ones are copied at once and concurrently, which spares each a few requests
    /// later.
    pub(crate) fn of_objects(objects: Vec<(Object, Partition)>) -> Result<Vec<Arc<Self>>> {
        let mut room = MAX_COPIED_BYTES.saturating_sub(COPIED_BYTES.load(Ordering::Relaxed));
        let mut fits = |size: u64| {
            let has_room = size <= MAX_SENT_BYTES.min(room);
            if has_room {
                room -= size;
            }
            has_room
        };
        let are_copied: Vec<_> = objects.iter().map(|(object, _)| fits(object.size)).collect();
        let small: Vec<_> = objects.iter().zip(&are_copied).filter_map(|((it, _), is)| is.then_some(it)).collect();
        let mut copies = object::contents(&small)?.into_iter();
        let input = |((object, partition), is_copied): ((Object, _), bool)| {
            let name = object.location.to_string();
            let copy = if is_copied { copies.next() } else { None };
            Self::new(
                name,
                partition,
                copy.map_or_else(|| Content::OnS3(object.into()), |it| Content::copied(it, None)),
            )
        };
        Ok(objects.into_iter().zip(are_copied).map(input).collect())
    }

    pub(crate) fn object(&self) -> Option<&Object> {
        if let Content::OnS3(object) = &self.content { Some(object) } else { None }
    }

    fn hold(path: &Path) -> std::io::Result<Content> {
        let mut file = File::open(path)?;
        let then = file.metadata()?;
        // A pipe can be read only once.
        if !then.is_file() || (then.len() <= SMALL_BYTES && COPIED_BYTES.load(Ordering::Relaxed) < MAX_COPIED_BYTES) {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            let is_sent_by_path = then.is_file() && then.len() > MAX_SENT_BYTES && then.len() == bytes.len() as u64;
            let original = if is_sent_by_path { Some(OnDisk::new(path, file, &then, false)?) } else { None };
            return Ok(Content::copied(bytes.into(), original));
        }
        OnDisk::new(path, file, &then, true).map(Content::OnDisk)
    }

    /// Whether another process could still read this input. It cannot once a file that is sent by path is replaced or
    /// deleted.
    pub fn is_at_its_path(&self) -> bool {
        match &self.content {
            Content::Copied(_, None) => true,
            Content::Copied(_, Some(file)) | Content::OnDisk(file) => file.is_at_its_path(),
            Content::OnS3(object) => !object.is_replaced(),
        }
    }

    pub fn unreadable(&self, error: impl Into<Error>) -> Error {
        error.into().within(format_args!("cannot read {}", self.name))
    }

    fn check(&self, range: &Range<u64>) -> Result<()> {
        if range.start > range.end || range.end > self.size {
            return Err(error!("{} is cut short or damaged", self.name));
        }
        Ok(())
    }

    /// Reads one range. On S3 each call is a request, so use [`Self::ranges`], [`Self::blocks`] or [`Self::raw`] for
    /// many.
    pub fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        self.check(&range)?;
        match &self.content {
            Content::Copied(bytes, _) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Content::OnDisk(file) => file.unchanged(&self.name, |file| read_range(file, range)).map(Bytes::from),
            Content::OnS3(object) => object.bytes(range),
        }
    }

    pub fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match self.object() {
            Some(object) => {
                for range in ranges {
                    self.check(range)?;
                }
                object.ranges(ranges)
            }
            None => ranges.iter().map(|range| self.bytes(range.clone())).collect(),
        }
    }

    /// Reads from `start` on in blocks of `block_bytes`, each with its offset. The last block may be shorter.
    pub fn blocks(self: &Arc<Self>, start: u64, block_bytes: u64) -> impl Iterator<Item = Result<(u64, Bytes)>> {
        let mut ahead = self.object().map(|_| self.raw(start..self.size));
        (start..self.size).step_by(block_bytes as usize).map(move |offset| {
            let end = self.size.min(offset + block_bytes);
            let Some(reader) = &mut ahead else { return Ok((offset, self.bytes(offset..end)?)) };
            let mut block = vec![0; (end - offset) as usize];
            reader.read_exact(&mut block)?;
            Ok((offset, block.into()))
        })
    }

    pub fn raw(self: &Arc<Self>, range: Range<u64>) -> Box<dyn Read + Send> {
        match &self.content {
            Content::Copied(bytes, _) => Box::new(bytes.slice(range.start as usize..range.end as usize).reader()),
            Content::OnDisk(file) => Box::new(file.reader(&self.name, range)),
            Content::OnS3(object) => Box::new(object.reader(range)),
        }
    }

    fn compression(&self, options: &TextOptions) -> Compression {
        options.compression.unwrap_or(Compression::of_name(&self.name))
    }

    /// Returns the offset after any byte-order mark if the file is uncompressed UTF-8, and so can be read from the
    /// middle. Returns None for any other file.
    pub fn plain_start(&self, options: &TextOptions) -> Result<Option<u64>> {
        let declared = (options.encoding.map_or(encoding_rs::UTF_8, |encoding| encoding.0), 0);
        let (encoding, start) = encoding_rs::Encoding::for_bom(&self.bytes(0..self.size.min(3))?).unwrap_or(declared);
        Ok((self.compression(options) == Compression::None && encoding == encoding_rs::UTF_8).then_some(start as u64))
    }

    pub fn decompressed(self: &Arc<Self>, options: &TextOptions) -> Result<Box<dyn Read + Send>> {
        let raw = self.raw(0..self.size);
        Ok(match self.compression(options) {
            Compression::None => raw,
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(raw)),
            Compression::Zstd => Box::new(zstd::Decoder::new(raw)?),
        })
    }

    /// Returns the file's text as UTF-8, which the caller must still validate.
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
