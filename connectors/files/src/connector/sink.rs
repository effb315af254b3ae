//! Saves to a file or a folder.
//!
//! A stream's micro-batch is saved to a hidden folder inside its target, and moved out once the checkpoint knows of it.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use base::options::{Name, Options, SaveMode};
use base::{Error, Result, bail};
use connector::{BatchId, Context, Receipt, ResourceId, Sink, SinkInput, SpooledRows, Staged, async_trait};
use datafusion::logical_expr::LogicalPlan;
use runtime::plan::Runner;

use super::{file_path, stream_path};
use crate::FileFormat;
use crate::read::{Input, inputs_of};
use crate::write::{self, Save, Saved, StagedFiles, publish_batch, stage_batch};

const OVERWRITE_OPTION: &str = "partitionOverwriteMode";
const OVERWRITE_SETTING: &str = "spark.sql.sources.partitionOverwriteMode";

pub struct FileSink {
    resource: ResourceId,
    format: &'static dyn FileFormat,
    path: PathBuf,
    options: Options,
    mode: SaveMode,
    partition_by: Vec<Name>,
    needed_later: Vec<Arc<Input>>,
    is_stream: bool,
}

impl FileSink {
    pub fn new(format: &'static dyn FileFormat, save: &connector::Save, context: &Context) -> Result<Self> {
        let connector::Save { place, mode, partition_by, is_stream } = save.clone();
        let path = if is_stream { stream_path(&place.path)? } else { file_path(&place.path)? }.to_owned();
        let mut options = place.options;
        if is_stream && mode == SaveMode::Overwrite {
            options.remove(OVERWRITE_OPTION);
            options.insert(OVERWRITE_OPTION.into(), "static".into())?;
        } else if let (Ok(setting), None, false) =
            (context.variable(OVERWRITE_SETTING), options.get(OVERWRITE_OPTION), is_stream)
        {
            options.insert(OVERWRITE_OPTION.into(), setting)?;
        }
        let mut needed_later = Vec::new();
        for plan in context.later_plans() {
            needed_later.extend(inputs_of(plan)?);
        }
        Ok(Self {
            resource: ResourceId::folder(&path)?,
            format,
            path,
            options,
            mode,
            partition_by,
            needed_later,
            is_stream,
        })
    }

    fn appends_batches(&self) -> bool {
        self.is_stream && self.mode == SaveMode::Append
    }

    fn save(&self, is_check: bool) -> Save<'_> {
        let Self { format, path, options, mode, partition_by, needed_later, .. } = self;
        Save { format: *format, path, mode: *mode, options, partition_by, needed_later, is_check }
    }

    fn cannot_write(&self, error: impl Into<Error>) -> Error {
        error.into().within(format_args!("cannot write {}", self.path.display()))
    }
}

/// Names the hidden folder in which a stream's batch waits.
fn staging_name(batch: BatchId) -> String {
    format!(".tailrace-stream-{}", batch.stream)
}

fn receipt(Saved { rows, files }: Saved) -> Receipt {
    Receipt { rows, details: vec![("files", files)] }
}

#[async_trait]
impl Sink for FileSink {
    fn resource(&self) -> ResourceId {
        self.resource.clone()
    }

    fn needs_order(&self) -> bool {
        self.is_stream && self.mode == SaveMode::Overwrite
    }

    async fn check(&self, table: &LogicalPlan, runner: &dyn Runner) -> Result<Receipt> {
        if self.appends_batches() && self.path.is_file() {
            bail!("{} is a file, and a stream writes a folder", self.path.display());
        }
        write::stage(operators::by_partition(table.clone(), &self.partition_by)?, self.save(true), runner).await?;
        Ok(receipt(Saved::default()))
    }

    async fn stage<'a>(&'a self, input: SinkInput<'a>, runner: &dyn Runner) -> Result<Box<dyn Staged + 'a>> {
        let table = operators::by_partition(input.plan()?, &self.partition_by)?;
        match input.batch().filter(|_| self.appends_batches()) {
            Some(batch) => {
                let staging = staging_name(batch);
                let saved = stage_batch(table, self.save(false), &staging, runner).await?;
                Ok(Box::new(StagedBatch { sink: self, staging, saved }))
            }
            None => Ok(Box::new(StagedTable(write::stage(table, self.save(false), runner).await?))),
        }
    }

    async fn recover(&self, next: BatchId<'_>, is_pending: bool, _: &SpooledRows, _: &dyn Runner) -> Result<bool> {
        // A batch that replaces the folder can be made again.
        if !self.appends_batches() {
            return Ok(false);
        }
        let staging = self.path.join(staging_name(next));
        let outcome = if !staging.exists() {
            fs::create_dir_all(&self.path).map_err(Into::into)
        } else if is_pending {
            publish_batch(&self.path, &staging_name(next)).await
        } else {
            fs::remove_dir_all(&staging).map_err(Into::into)
        };
        outcome.map_err(|error| self.cannot_write(error))?;
        Ok(is_pending)
    }
}

/// The staged files of a save. It holds None if there is nothing to publish, as under `save ignore`.
struct StagedTable<'a>(Option<StagedFiles<'a>>);

#[async_trait]
impl Staged for StagedTable<'_> {
    async fn commit(&mut self, runner: &dyn Runner) -> Result<Receipt> {
        match self.0.take() {
            Some(files) => files.publish(runner).await.map(receipt),
            None => Ok(receipt(Saved::default())),
        }
    }
}

struct StagedBatch<'a> {
    sink: &'a FileSink,
    staging: String,
    saved: Saved,
}

#[async_trait]
impl Staged for StagedBatch<'_> {
    async fn commit(&mut self, _: &dyn Runner) -> Result<Receipt> {
        publish_batch(&self.sink.path, &self.staging).await.map_err(|error| self.sink.cannot_write(error))?;
        Ok(receipt(self.saved))
    }
}
