//! A folder of files. A batch is saved in a hidden folder inside it, and moved out once the checkpoint knows of it.

use std::fs;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use base::options::{Name, Options, SaveMode};
use base::{Result, error};
use data::plan::Runner;
use files::Format;
use files::write::{publish_batch, stage_batch};

use super::{Batch, Sink};
use crate::rows::Rows;

pub struct ToFolder {
    pub format: &'static dyn Format,
    pub path: PathBuf,
    pub options: Options,
    pub partition_by: Vec<Name>,
    /// Each batch is the whole result, which takes the place of the one before.
    pub replaces: bool,
}

impl ToFolder {
    /// The name of the hidden folder in which a batch waits.
    fn staging(batch: Batch) -> String {
        format!(".tailrace-stream-{}", batch.stream)
    }

    /// Saves the rows to the folder, or to `staging` inside it.
    async fn save(&self, rows: &Rows, staging: Option<&str>, is_check: bool, runner: &dyn Runner) -> Result<()> {
        let (Self { format, path, partition_by, .. }, mut options) = (self, self.options.clone());
        let table = operators::by_partition(rows.in_order()?, partition_by)?;
        let mode = if self.replaces { SaveMode::Overwrite } else { SaveMode::Append };
        if self.replaces {
            options.remove("partitionOverwriteMode");
            options.insert("partitionOverwriteMode".into(), "static".into())?;
        }
        let save =
            files::Save { format: *format, path, mode, options: &options, partition_by, needed_later: &[], is_check };
        match staging {
            Some(staging) => stage_batch(table, save, staging, runner).await,
            None => files::save(table, save, runner).await.map(drop),
        }
    }

    fn cannot_write(&self, error: impl Into<base::Error>) -> base::Error {
        error.into().within(format_args!("cannot write {}", self.path.display()))
    }
}

#[async_trait]
impl Sink for ToFolder {
    fn name(&self) -> String {
        format!("the folder `{}`", self.path.display())
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn needs_order(&self) -> bool {
        self.replaces
    }

    async fn check(&self, no_rows: &Rows, runner: &dyn Runner) -> Result<()> {
        if self.path.is_file() && !self.replaces {
            return Err(error!("{} is a file, and a stream writes a folder", self.path.display()));
        }
        self.save(no_rows, None, true, runner).await
    }

    async fn recover(&self, next: Batch<'_>, is_pending: bool, _: &Rows, _: &dyn Runner) -> Result<bool> {
        let staging = self.path.join(Self::staging(next));
        let outcome = match staging.exists() {
            _ if self.replaces => return Ok(false),
            true if is_pending => publish_batch(&self.path, &Self::staging(next)).await,
            true => fs::remove_dir_all(&staging).map_err(Into::into),
            false => fs::create_dir_all(&self.path).map_err(Into::into),
        };
        outcome.map(|()| is_pending).map_err(|error| self.cannot_write(error))
    }

    async fn stage(&self, batch: Batch<'_>, rows: &Rows, runner: &dyn Runner) -> Result<()> {
        if self.replaces { Ok(()) } else { self.save(rows, Some(&Self::staging(batch)), false, runner).await }
    }

    async fn commit(&self, batch: Batch<'_>, rows: &Rows, runner: &dyn Runner) -> Result<()> {
        match self.replaces {
            true => self.save(rows, None, false, runner).await,
            false => publish_batch(&self.path, &Self::staging(batch)).await.map_err(|error| self.cannot_write(error)),
        }
    }
}
