//! Files on S3, and on servers that speak its protocol.
//!
//! A load lists a path ([`listing`]) and reads each [`object`] only while it has the ETag that it had then.
//! A save's files are multipart uploads to their final keys, which nobody sees until they are completed ([`upload`]).
//! Its commit completes them, while a [`manifest`] hides first the new files and then the old ones.

mod bucket;
pub mod errors;
pub mod listing;
pub mod manifest;
pub mod markers;
pub mod object;
mod profile;
pub mod runtime;
mod transport;
pub mod upload;

use std::fmt;
use std::path::Path;

use base::options::Options;
use base::{Result, error};
use bucket::Bucket;
pub use bucket::S3Options;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};

/// How many small requests are under way at once.
const REQUESTS_AT_ONCE: usize = 32;

fn without_scheme(path: &str) -> Option<&str> {
    let (scheme, rest) = path.split_once("://")?;
    (scheme.eq_ignore_ascii_case("s3") || scheme.eq_ignore_ascii_case("s3a")).then_some(rest)
}

pub fn is_s3(path: &str) -> bool {
    without_scheme(path).is_some()
}

/// An object or a folder, with all that it takes to reach it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Location {
    pub bucket: Bucket,
    /// The key has no slash at either end, and is empty for the whole bucket.
    pub key: String,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket.name, self.key)
    }
}

impl Location {
    /// Parses an S3 path. Returns None for a local path.
    pub fn of(path: &Path, options: &Options) -> Result<Option<Self>> {
        let Some(rest) = path.to_str().and_then(without_scheme) else { return Ok(None) };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let location = Self { bucket: Bucket::new(bucket, options)?, key: key.trim_matches('/').to_owned() };
        location.path()?;
        Ok(Some(location))
    }

    fn path(&self) -> Result<Key> {
        Key::parse(&self.key).map_err(|_| {
            error!("`{self}` is not a valid path").hint("it may not have `//`, `.` or `..`, or a control character")
        })
    }

    fn with_key(&self, key: impl Into<String>) -> Self {
        Self { bucket: self.bucket.clone(), key: key.into() }
    }

    /// Returns the prefix of the keys in this folder.
    pub fn prefix(&self) -> String {
        if self.key.is_empty() { String::new() } else { format!("{}/", self.key) }
    }

    pub fn join(&self, relative: impl AsRef<Path>) -> Self {
        self.with_key(self.prefix() + &relative.as_ref().to_string_lossy())
    }

    fn parent(&self) -> Self {
        self.with_key(self.key.rsplit_once('/').map_or("", |(folder, _)| folder))
    }

    /// Returns the metadata of the object at this key, or None if it is missing or access to it is denied.
    pub async fn head(&self) -> Result<Option<ObjectMeta>> {
        if self.key.is_empty() {
            return Ok(None);
        }
        let store = self.bucket.store()?;
        let path = self.path()?;
        let head = async {
            match store.head(&path).await {
                // The answer to a GET has a body, which gives the cause.
                Err(failure) if errors::is_caused_by::<transport::BadHead>(&failure) => {
                    Ok(store.get(&path).await?.meta)
                }
                outcome => outcome,
            }
        };
        self.bucket.probe(head).await
    }

    /// Returns the bytes and the ETag of a small object, or None if it is missing or access to it is denied.
    async fn get(&self) -> Result<Option<(Bytes, Option<String>)>> {
        let store = self.bucket.store()?;
        let path = self.path()?;
        let get = async {
            let found = store.get(&path).await?;
            let etag = found.meta.e_tag.clone();
            Ok((found.bytes().await?, etag))
        };
        self.bucket.probe(get).await
    }

    async fn put(&self, bytes: Vec<u8>) -> Result<()> {
        let outcome = self.bucket.store()?.put(&self.path()?, bytes.into()).await;
        outcome.map(drop).map_err(|error| self.bucket.explain(error))
    }

    /// Writes a small object whole.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        runtime::wait(self.put(bytes.to_vec()))
    }
}

impl Bucket {
    pub async fn delete(&self, keys: Vec<Key>) -> Result<()> {
        let deleted = self.store()?.delete_stream(futures::stream::iter(keys).map(Ok).boxed());
        deleted.try_collect::<Vec<_>>().await.map(drop).map_err(|error| self.explain(error))
    }
}

/// Runs requests concurrently, and returns their results in order.
pub async fn concurrently<T>(requests: impl IntoIterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    futures::stream::iter(requests).buffered(REQUESTS_AT_ONCE).try_collect().await
}
