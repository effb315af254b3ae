//! The small object by which a folder changes in one step. It names the files that are there but are not its data:
//! the new ones while a save is publishing them, and then the old ones until they are deleted.
//!
//! Every change of it is a conditional put, so saves take turns, and one that was given up for dead cannot finish.

use std::time::{Duration, Instant};

use base::{Result, bail, error};
use object_store::{ObjectStore, PutMode, UpdateVersion};
use runtime::unique_name;
use serde::{Deserialize, Serialize};

use super::{Location, concurrently, errors, upload};

pub const NAME: &str = "_tailrace_manifest";
const FORMAT: u32 = 1;
/// A save that has been publishing for this long, and a little longer for each file, is taken to be dead.
const LEASE: Duration = Duration::from_secs(10);
const LEASE_PER_FILE: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub struct Hidden {
    /// The file's path, relative to the folder.
    pub file: String,
    /// The id of the upload that may yet make the file appear.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upload: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Content {
    format: u32,
    /// A value that is unique to each change, so that the ETag differs too.
    change: String,
    publishing: bool,
    hidden: Vec<Hidden>,
}

pub struct Manifest {
    folder: Location,
    content: Content,
    /// The manifest's ETag, or None if the folder has no manifest.
    pub etag: Option<String>,
}

impl Manifest {
    pub async fn read(folder: &Location) -> Result<Self> {
        let location = folder.join(NAME);
        let folder = folder.clone();
        let Some((bytes, etag)) = location.get().await? else {
            return Ok(Self { folder, content: Content::default(), etag: None });
        };
        let damaged = |error| error!("{location} is damaged: {error}");
        let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if json["format"] != FORMAT {
            return Err(error!("{location} has format {}, and this Tailrace knows format {FORMAT}", json["format"])
                .hint("use a newer Tailrace"));
        }
        Ok(Self { folder, content: serde_json::from_value(json).map_err(damaged)?, etag })
    }

    pub fn hidden(&self) -> impl Iterator<Item = Location> {
        self.content.hidden.iter().map(|hidden| self.folder.join(&hidden.file))
    }

    /// Replaces the manifest by a conditional put. Returns false if someone else has changed it first.
    async fn change(&mut self, publishing: bool, hidden: Vec<Hidden>) -> Result<bool> {
        let content = Content { format: FORMAT, change: unique_name(), publishing, hidden };
        let bucket = &self.folder.bucket;
        let path = self.folder.join(NAME).path()?;
        let version = UpdateVersion { e_tag: self.etag.clone(), version: None };
        let mode = if self.etag.is_some() { PutMode::Update(version) } else { PutMode::Create };
        self.etag = match bucket.store()?.put_opts(&path, serde_json::to_vec(&content)?.into(), mode.into()).await {
            Ok(put) => put.e_tag,
            // The put may have been made, and only its answer lost.
            Err(failure) => match Self::read(&self.folder).await? {
                now if now.content.change == content.change => now.etag,
                now if errors::is_conflict(&failure) && now.etag != self.etag => return Ok(false),
                _ => return Err(bucket.explain(failure)),
            },
        };
        self.content = content;
        Ok(true)
    }

    /// Deletes the hidden files, having made sure that none can appear later.
    async fn delete_hidden(&self) -> Result<()> {
        let files = || self.hidden().zip(&self.content.hidden);
        let uploads = files().filter_map(|(file, hidden)| Some((file, hidden.upload.as_ref()?)));
        concurrently(uploads.map(|(file, id)| async move { upload::abort(&file, id).await })).await?;
        self.folder.bucket.delete(self.hidden().map(|file| file.path()).collect::<Result<_>>()?).await
    }

    /// Waits until no other save is publishing, clears away what a killed save has left, and hides the `new` files.
    pub async fn begin(folder: &Location, new: Vec<Hidden>) -> Result<Self> {
        let (mut waited_for, mut since) = (None, Instant::now());
        loop {
            let mut manifest = Self::read(folder).await?;
            if manifest.etag != waited_for {
                (waited_for, since) = (manifest.etag.clone(), Instant::now());
            }
            if !manifest.content.publishing {
                manifest.delete_hidden().await?;
                if manifest.change(true, new.clone()).await? {
                    return Ok(manifest);
                }
            } else if since.elapsed() > LEASE + LEASE_PER_FILE * manifest.content.hidden.len() as u32 {
                manifest.change(false, manifest.content.hidden.clone()).await?;
            } else {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(50..250))).await;
            }
        }
    }

    /// Makes the new files the folder's data in one step, and hides the `old` ones.
    pub async fn commit(&mut self, old: Vec<Hidden>) -> Result<()> {
        if !self.change(false, old).await? {
            bail!("it took so long to publish that another save has undone this one");
        }
        Ok(())
    }

    /// Undoes [`Self::begin`], unless the manifest has changed since.
    pub async fn roll_back(mut self) -> Result<()> {
        if self.change(false, self.content.hidden.clone()).await? { self.tidy().await } else { Ok(()) }
    }

    /// Leaves only the data in the folder, as other tools need.
    pub async fn tidy(mut self) -> Result<()> {
        if !self.content.hidden.is_empty() {
            self.delete_hidden().await?;
            self.change(false, Vec::new()).await?;
        }
        Ok(())
    }
}
