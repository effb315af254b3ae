//! A staged file is a multipart upload to its final key, which is completed only by the commit.
//! A small ticket in the save's staging folder tells the driver how to complete it, or anyone how to abort it.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base::{Result, error};
use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use runtime::{name_at, unique_name};
use serde::{Deserialize, Serialize};

use super::runtime::{Started, start, wait};
use super::{Location, concurrently, listing};

/// The name of the folder that holds a folder of tickets for each save.
pub const STAGING: &str = ".tailrace-staging";
/// Nothing tells a killed save from one that is running, so its uploads are aborted only after this long.
const ABANDONED_AFTER: chrono::TimeDelta = chrono::TimeDelta::days(7);
const CLEAR_TIMEOUT: Duration = Duration::from_secs(30);
/// An upload has at most 10,000 parts, so the part size grows by this much after every `PARTS_OF_A_SIZE` parts.
const PART_BYTES: usize = 8 << 20;
const PARTS_OF_A_SIZE: usize = 500;
const MAX_BYTES_UNDER_WAY: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    key: String,
    pub id: String,
    /// The ETags of the upload's parts. The list is empty until the file is closed.
    parts: Vec<String>,
}

impl Ticket {
    async fn read(location: &Location) -> Result<Option<Self>> {
        Ok(location.get().await?.map(|(bytes, _)| serde_json::from_slice(&bytes)).transpose()?)
    }

    /// Makes the file appear, whole.
    pub async fn complete(&self, store: &AmazonS3) -> object_store::Result<()> {
        let parts = self.parts.iter().map(|etag| PartId { content_id: etag.clone() }).collect();
        store.complete_multipart(&Key::parse(&self.key)?, &self.id, parts).await.map(drop)
    }
}

/// Aborts an upload. One that was completed or aborted before is left as it is.
pub async fn abort(file: &Location, id: &String) -> Result<()> {
    match file.bucket.store()?.abort_multipart(&file.path()?, id).await {
        Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(failure) => Err(file.bucket.explain(failure)),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    target: Location,
    is_file: bool,
    tickets: Location,
}

impl Stage {
    fn ticket(&self, file: &Path) -> Location {
        self.tickets.join(format!("{}.upload", file.display()))
    }

    pub fn create(&self, relative: &Path) -> Upload {
        Upload {
            file: if self.is_file { self.target.clone() } else { self.target.join(relative) },
            ticket: self.ticket(relative),
            id: None,
            buffer: Vec::new(),
            under_way: VecDeque::new(),
            sent: Vec::new(),
        }
    }
}

/// The uploads of one save. Dropping this aborts those that were not published.
pub struct Staging {
    pub stage: Stage,
    /// The keys of the tickets whose uploads are complete.
    published: HashSet<String>,
}

impl Staging {
    pub fn new(target: &Location, is_file: bool) -> Self {
        let tickets = if is_file { target.parent() } else { target.clone() }.join(STAGING).join(unique_name());
        Self { stage: Stage { target: target.clone(), is_file, tickets }, published: HashSet::new() }
    }

    pub async fn tickets(&self, files: &[PathBuf]) -> Result<Vec<Ticket>> {
        let read = |file| async move {
            let ticket = Ticket::read(&self.stage.ticket(file)).await?.filter(|ticket| !ticket.parts.is_empty());
            ticket.ok_or_else(|| error!("the staged file {} is missing or unfinished", file.display()))
        };
        concurrently(files.iter().map(PathBuf::as_path).map(read)).await
    }

    pub fn note_published(&mut self, files: &[PathBuf]) {
        self.published = files.iter().map(|file| self.stage.ticket(file).key).collect();
    }

    /// Aborts this save's unpublished uploads and deletes its tickets, and does the same for abandoned saves beside it.
    async fn clear(&self) -> Result<()> {
        let own = &self.stage.tickets;
        let all = self.stage.tickets.parent();
        let oldest_alive = all.join(name_at(chrono::Utc::now() - ABANDONED_AFTER)).key;
        let mut keys: Vec<_> = listing::objects(&all, &all.prefix()).await?.into_iter().map(|it| it.location).collect();
        keys.retain(|key| key.as_ref().starts_with(&own.key) || key.as_ref() < oldest_alive.as_str());
        let unpublished = keys.iter().filter(|key| !self.published.contains(key.as_ref()));
        let aborts = unpublished.map(|key| async move {
            match Ticket::read(&own.with_key(key.as_ref())).await? {
                Some(Ticket { key, id, .. }) => abort(&own.with_key(key), &id).await,
                None => Ok(()),
            }
        });
        concurrently(aborts).await?;
        own.bucket.delete(keys).await
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // A server that has made the save fail is not waited for a second time.
        wait(async { Ok(tokio::time::timeout(CLEAR_TIMEOUT, self.clear()).await) }).ok();
    }
}

pub struct Upload {
    file: Location,
    ticket: Location,
    /// The upload's id, which is None until the first part is sent.
    id: Option<String>,
    buffer: Vec<u8>,
    under_way: VecDeque<Started<String>>,
    sent: Vec<String>,
}

impl Upload {
    fn part_bytes(&self) -> usize {
        PART_BYTES * (1 + (self.sent.len() + self.under_way.len()) / PARTS_OF_A_SIZE)
    }

    /// Buffers some of the bytes, and returns how many it took.
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        if self.buffer.len() == self.part_bytes() {
            let is_first = self.id.is_none();
            self.send_part()?;
            if is_first {
                self.write_ticket(Vec::new())?;
            }
            self.wait_until_only(MAX_BYTES_UNDER_WAY.div_ceil(self.part_bytes()))?;
            self.buffer.reserve_exact(self.part_bytes());
        }
        let count = bytes.len().min(self.part_bytes() - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn send_part(&mut self) -> Result<()> {
        let bucket = self.file.bucket.clone();
        let store = self.file.bucket.store()?;
        let key = self.file.path()?;
        let id = self.id.take().map_or_else(|| wait(bucket.explained(store.create_multipart(&key))), Ok)?;
        self.id = Some(id.clone());
        let number = self.sent.len() + self.under_way.len();
        let bytes = std::mem::take(&mut self.buffer);
        self.under_way.push_back(start(async move {
            let part = store.put_part(&key, &id, number, bytes.into()).await;
            part.map(|part| part.content_id).map_err(|failure| bucket.explain(failure))
        })?);
        Ok(())
    }

    fn wait_until_only(&mut self, under_way: usize) -> Result<()> {
        for part in self.under_way.drain(..self.under_way.len().saturating_sub(under_way)) {
            self.sent.push(wait(part)?);
        }
        Ok(())
    }

    fn write_ticket(&self, parts: Vec<String>) -> Result<()> {
        let ticket = Ticket { key: self.file.key.clone(), id: self.id.clone().unwrap_or_default(), parts };
        self.ticket.write(&serde_json::to_vec(&ticket)?)
    }

    pub fn close(mut self) -> Result<()> {
        self.send_part()?;
        self.wait_until_only(0)?;
        self.write_ticket(self.sent.clone())
    }
}
