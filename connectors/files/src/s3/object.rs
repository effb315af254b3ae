//! An object as it was at the load: every read names its ETag.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use base::{Result, error};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::{GetOptions, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, coalesce_ranges};
use serde::{Deserialize, Serialize};

use super::runtime::{Started, start, wait};
use super::{Location, concurrently, errors};
use crate::range::read_range;

/// One request fetches this many bytes, and a reader has up to `MAX_CHUNKS_AHEAD` requests under way.
const CHUNK_BYTES: u64 = 2 << 20;
const MAX_CHUNKS_AHEAD: usize = 8;
/// This many bytes at the start are cached, since every part of a text file looks there for a byte-order mark.
const FIRST_BYTES: u64 = 4;

#[derive(Debug, Serialize, Deserialize)]
pub struct Object {
    pub location: Location,
    pub size: u64,
    etag: Option<String>,
    #[serde(skip)]
    first_bytes: OnceLock<Bytes>,
    /// The temporary file that holds a copy of the object, and the copy's offset. It is set before a save replaces the
    /// object.
    #[serde(skip)]
    copy: OnceLock<(Arc<File>, u64)>,
}

fn chunks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> + Send {
    let end = range.end;
    (0..(end - range.start).div_ceil(CHUNK_BYTES))
        .map(move |number| range.start + number * CHUNK_BYTES)
        .map(move |start| start..end.min(start + CHUNK_BYTES))
}

impl Object {
    pub fn new(near: &Location, found: &ObjectMeta) -> Self {
        let location = near.with_key(found.location.as_ref());
        let etag = found.e_tag.clone();
        Self { location, size: found.size, etag, first_bytes: OnceLock::new(), copy: OnceLock::new() }
    }

    pub fn is_replaced(&self) -> bool {
        self.copy.get().is_some()
    }

    async fn fetch_chunk(&self, range: Range<u64>) -> Result<Bytes> {
        if let Some((file, offset)) = self.copy.get() {
            return Ok(read_range(file, offset + range.start..offset + range.end)?.into());
        }
        let Self { location, etag, .. } = self;
        let store = location.bucket.store()?;
        let path = location.path()?;
        let options = GetOptions { if_match: etag.clone(), range: Some(range.into()), ..GetOptions::default() };
        let outcome = async { store.get_opts(&path, options).await?.bytes().await };
        outcome.await.map_err(|failure| match errors::is_conflict(&failure) {
            true => error!("{location} was replaced or deleted after it was loaded").hint("load it again"),
            false => location.bucket.explain(failure).within(format_args!("cannot read {location}")),
        })
    }

    async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let requests: Vec<_> = chunks(range).map(|chunk| self.fetch_chunk(chunk)).collect();
        let mut parts: Vec<_> = futures::stream::iter(requests).buffered(MAX_CHUNKS_AHEAD).try_collect().await?;
        Ok(if parts.len() == 1 { parts.swap_remove(0) } else { parts.concat().into() })
    }

    pub fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        if range.end > FIRST_BYTES {
            return wait(self.fetch(range));
        }
        let first = match self.first_bytes.get() {
            Some(first) => first,
            None => {
                wait(self.fetch(0..self.size.min(FIRST_BYTES))).map(|first| self.first_bytes.get_or_init(|| first))?
            }
        };
        Ok(first.slice(range.start as usize..range.end as usize))
    }

    /// Fetches several ranges. Those that lie close together are fetched as one, and the others concurrently.
    pub fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        wait(coalesce_ranges(ranges, |range| self.fetch(range), OBJECT_STORE_COALESCE_DEFAULT))
    }

    pub fn reader(self: &Arc<Self>, range: Range<u64>) -> ObjectReader {
        let to_fetch = Box::new(chunks(range));
        ObjectReader { object: self.clone(), to_fetch, under_way: VecDeque::new(), ahead: 1, at_hand: Bytes::new() }
    }
}

/// Fetches the whole content of some small objects.
pub fn contents(objects: &[&Object]) -> Result<Vec<Bytes>> {
    wait(concurrently(objects.iter().map(|object| object.fetch(0..object.size))))
}

/// Copies objects to one temporary file, from which they are read from then on.
pub fn keep(objects: &[&Object]) -> Result<()> {
    if objects.is_empty() {
        return Ok(());
    }
    let file = &Arc::new(tempfile::tempfile()?);
    let mut end = 0;
    // An object may be listed several times.
    for object in objects.iter().filter(|object| !object.is_replaced()) {
        let copy = |chunk: Range<u64>| async move {
            Ok(file.write_all_at(&object.fetch_chunk(chunk.clone()).await?, end + chunk.start)?)
        };
        wait(futures::stream::iter(chunks(0..object.size)).map(Ok).try_for_each_concurrent(MAX_CHUNKS_AHEAD, copy))?;
        object.copy.get_or_init(|| (file.clone(), end));
        end += object.size;
    }
    Ok(())
}

/// Reads a range from start to end. It fetches ahead only once it is seen to want more than a file's header.
pub struct ObjectReader {
    object: Arc<Object>,
    to_fetch: Box<dyn Iterator<Item = Range<u64>> + Send>,
    under_way: VecDeque<Started<Bytes>>,
    ahead: usize,
    at_hand: Bytes,
}

impl ObjectReader {
    fn next_chunk(&mut self) -> Result<Bytes> {
        for chunk in self.to_fetch.by_ref().take(self.ahead - self.under_way.len()) {
            let object = self.object.clone();
            self.under_way.push_back(start(async move { object.fetch_chunk(chunk).await })?);
        }
        self.ahead = MAX_CHUNKS_AHEAD.min(self.ahead * 4);
        self.under_way.pop_front().map_or(Ok(Bytes::new()), wait)
    }
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.at_hand.is_empty() {
            self.at_hand = self.next_chunk().map_err(std::io::Error::other)?;
        }
        let taken = self.at_hand.split_to(buffer.len().min(self.at_hand.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}
