//! Saves a table as a file or a folder of files.
//!
//! A save first looks at its [`Target`], and checks that its rows go with the files that stay there ([`append`]). It
//! then writes its [`Parts`] to staging, and takes the target's lock to publish them in one step.

pub(crate) mod append;
mod batch;
mod output;
mod parts;
pub(crate) mod staging;
pub(crate) mod target;
mod text;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use append::Append;
pub(crate) use append::check_sample;
use base::options::{Declared, Name, Options, SaveMode};
use base::{Result, bail, error};
pub use batch::{publish_batch, stage_batch};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::logical_expr::LogicalPlan;
pub use output::Output;
pub use parts::Parts;
use runtime::plan::{self, Runner};
pub use staging::Stage;
pub use target::Target;
pub use text::{TextEncoder, TextFormat};

use crate::FileFormat;
pub use crate::lock::FolderLock;
use crate::options::{Compression, FolderOptions};
use crate::read::Input;

/// Writes one kind of file. Threads call [`Self::encode`] on groups of rows at once, without knowing where in the file
/// a group goes, and a [`FileWriter`] then appends the results in order.
pub trait Encoder: Send + Sync {
    /// Returns about how many rows should be encoded together.
    fn group_rows(&self) -> usize;

    /// Starts a file. If `existing` is given, the new file must begin with its rows, or the call must fail.
    fn create(self: Arc<Self>, out: Output, existing: Option<Arc<Input>>) -> Result<Box<dyn FileWriter>>;

    /// Does the costly part of writing some rows, on any thread.
    fn encode(&self, batches: &[RecordBatch]) -> Result<Encoded>;
}

/// Bytes for the file, and whatever else its writer needs to know of them.
#[derive(Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    pub columns: Vec<datafusion::parquet::column::writer::ColumnCloseResult>,
}

/// One staged file that is being written. It takes only what the [`Encoder`] that created it has encoded.
pub trait FileWriter: Send {
    /// Adds a group of rows after those that were added before.
    fn append(&mut self, encoded: Encoded) -> Result<()>;
    /// Writes the end of the file, and returns the output. The file is not durable until the caller closes that.
    fn finish(self: Box<Self>) -> Result<Output>;
}

#[derive(Clone, Copy)]
pub struct Save<'a> {
    pub format: &'a dyn FileFormat,
    pub path: &'a Path,
    pub mode: SaveMode,
    pub options: &'a Options,
    /// The partition columns, by which the table's rows must come sorted.
    pub partition_by: &'a [Name],
    /// The files that later statements read. They must stay readable even if this save replaces them.
    pub needed_later: &'a [Arc<Input>],
    /// Whether to only check that the save could be made.
    pub is_check: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Saved {
    pub rows: u64,
    pub files: u64,
}

/// Writes the table's files to staging. Returns None for a check, or if the save's mode leaves the target alone.
pub async fn stage<'a>(table: LogicalPlan, save: Save<'a>, runner: &dyn Runner) -> Result<Option<StagedFiles<'a>>> {
    let Some(target) = Target::new(&save, FolderOptions::read(save.options)?.partitions)? else {
        // Nothing is written, but a mistake in the statement is still one.
        let kept = split_columns(&table, save.partition_by)?.1;
        save.format.encoder(kept.schema().inner(), &with_implied_options(&save)?.0)?;
        return Ok(None);
    };
    let neighbours = target.neighbours()?;
    stage_beside(table, save, target, None, neighbours, runner).await
}

/// Returns the positions of the `partition_by` columns, and the table without them.
fn split_columns(table: &LogicalPlan, partition_by: &[Name]) -> Result<(Vec<usize>, LogicalPlan)> {
    let fields = table.schema().fields();
    let keys =
        partition_by.iter().map(|name| Ok(types::find(fields, "column", name)?.0)).collect::<Result<Vec<_>>>()?;
    let kept: Vec<_> =
        plan::columns(table).enumerate().filter(|(at, _)| !keys.contains(at)).map(|(_, it)| it).collect();
    if kept.is_empty() || keys.iter().any(|&key| fields[key].data_type().is_nested()) {
        bail!("`partitionBy` must leave a column for the files, and cannot use a nested one");
    }
    Ok((keys, plan::project(table.clone(), kept)?))
}

/// Stages files for `target`, and checks that they are compatible with the existing `neighbours`. If the target is a
/// stream's staging folder, the neighbours are in the folder `home`; otherwise they are in the target itself.
async fn stage_beside<'a>(
    table: LogicalPlan,
    save: Save<'a>,
    target: Target,
    home: Option<&Target>,
    neighbours: Vec<PathBuf>,
    runner: &dyn Runner,
) -> Result<Option<StagedFiles<'a>>> {
    let rechecks = home.is_none() && target.rules().keeps_files();
    let home = home.unwrap_or(&target);
    let cannot_write = |error: base::Error| error.within(format_args!("cannot write {}", save.path.display()));
    let (keys, kept) = split_columns(&table, save.partition_by)?;
    let (options, compression) = with_implied_options(&save)?;
    // A dynamic overwrite may be about to replace the very file that cannot be opened.
    let last = home.open(&neighbours[neighbours.len().saturating_sub(1)..]).unwrap_or_default();
    let stored = Arc::new(Schema::new(save.format.stored_fields(&kept, last.first(), runner, save.is_check).await?));
    let encoder = save.format.encoder(&stored, &options)?;
    let checker = Checker { save: &save, options: &options, fields: stored.fields(), runner };
    if save.mode == SaveMode::Append {
        checker.check(home, &neighbours).await?;
    }
    if save.is_check {
        return Ok(None);
    }

    let lock = target.lock().await.map_err(cannot_write)?;
    let staged = target.stage().map_err(cannot_write)?;
    drop(lock);
    let parts = Parts {
        format: save.format.name().into(),
        options: options.clone(),
        schema: table.schema().inner().clone(),
        stored: stored.clone(),
        keys,
        ending: format!("{}{}", save.format.extensions()[0], compression.suffix()),
        stage: staged.handle(),
    };
    let written = parts.write_table(table, &target, &encoder, runner, &cannot_write).await?;
    let saved = Saved { rows: written.iter().map(|(_, rows)| rows).sum(), files: written.len() as u64 };
    let files: Vec<_> = written.into_iter().map(|(path, _)| path).collect();

    if save.mode == SaveMode::Overwrite {
        checker.check(home, &staying(&target, &files, neighbours.clone())).await?;
    }
    let checked = rechecks.then(|| BTreeSet::from_iter(neighbours));
    Ok(Some(StagedFiles { save, options, stored, target, staged, files, checked, saved }))
}

/// Returns those of the `old` files that the `new` ones do not replace.
fn staying(target: &Target, new: &[PathBuf], mut old: Vec<PathBuf>) -> Vec<PathBuf> {
    let replaces = target.rules().replaces(new);
    old.retain(|file| !replaces(file));
    old
}

/// Files that are written and not yet visible. Dropping this removes them.
pub struct StagedFiles<'a> {
    save: Save<'a>,
    options: Options,
    stored: Arc<Schema>,
    target: Target,
    staged: staging::Staging,
    files: Vec<PathBuf>,
    /// The target's files that these were checked against, if others that have appeared since must be checked too.
    checked: Option<BTreeSet<PathBuf>>,
    saved: Saved,
}

impl StagedFiles<'_> {
    /// Takes the target's lock, and makes all the files visible in one step.
    pub async fn publish(self, runner: &dyn Runner) -> Result<Saved> {
        let Self { save, options, stored, target, staged, files, checked, saved } = self;
        let cannot_write = |error: base::Error| error.within(format_args!("cannot write {}", save.path.display()));
        let _lock = target.lock().await.map_err(cannot_write)?;
        if let Some(checked) = checked {
            let now = target.refreshed(&save)?;
            let added = now.neighbours()?.into_iter().filter(|file| !checked.contains(file)).collect();
            let checker = Checker { save: &save, options: &options, fields: stored.fields(), runner };
            checker.check(&now, &staying(&target, &files, added)).await?;
        }
        // This is the last moment at which an interrupt is noticed.
        tokio::task::yield_now().await;
        target.commit(staged, files).map_err(cannot_write)?;
        Ok(saved)
    }
}

/// Checks a save's new files against existing ones.
struct Checker<'a> {
    save: &'a Save<'a>,
    options: &'a Options,
    fields: &'a Fields,
    runner: &'a dyn Runner,
}

impl Checker<'_> {
    async fn check(&self, target: &Target, files: &[PathBuf]) -> Result<()> {
        let Self { save, options, fields, runner } = *self;
        append::check_layout(files, save.path, save.partition_by)?;
        let open = |files: &[PathBuf]| target.open(files);
        let append = Append { format: save.format, options, fields, files, open: &open, runner };
        append.check().await.map_err(|error| error.within(format_args!("cannot add to {}", save.path.display())))
    }
}

/// Returns the options, with those that the path's ending implies (`.tsv`, `.gz` and so on), and the compression.
fn with_implied_options(save: &Save) -> Result<(Options, Compression)> {
    let mut options = save.options.clone();
    let named = Compression::of_name(&save.path.to_string_lossy());
    let is_file = target::names_file(save);
    if !save.format.options().iter().any(|specs| specs.iter().any(|spec| spec.name() == "encoding")) {
        if is_file && named != Compression::None {
            return Err(error!("{} files are compressed inside, and not as a whole", save.format.name())
                .hint(format!("leave {} off the name", named.suffix())));
        }
        return Ok((options, Compression::None));
    }
    if is_file
        && crate::options::names_tabs(&save.path.to_string_lossy())
        && options.get("sep").or(options.get("delimiter")).is_none()
    {
        options.insert("delimiter".into(), "\t".into())?;
    }
    match crate::options::TextOptions::read(&options)?.compression {
        Some(given) if is_file && given != named => Err(error!(
            "the name {} does not go with the option `compression`",
            save.path.display()
        )
        .hint(format!("end it with .{}{}", save.format.extensions()[0], given.suffix()))),
        Some(given) => Ok((options, given)),
        None if named == Compression::None => Ok((options, named)),
        None => {
            options.insert("compression".into(), named.name().into())?;
            Ok((options, named))
        }
    }
}
