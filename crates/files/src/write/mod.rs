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
use data::plan::{self, Runner};
use data::types;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::logical_expr::LogicalPlan;
pub use output::Output;
pub use parts::Parts;
pub use staging::{Stage, unique_name};
pub use target::Target;
pub use text::{TextEncoder, TextFormat};

use crate::Format;
pub use crate::lock::FolderLock;
use crate::options::{Compression, FolderOptions};
use crate::read::Input;

/// Writes one kind of file.
pub trait Encoder: Send + Sync {
    /// How many rows are encoded together.
    fn group_rows(&self) -> usize;

    /// Starts a file, which goes on from an `existing` one if that is given.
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

pub trait FileWriter: Send {
    fn append(&mut self, encoded: Encoded) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<Output>;
}

#[derive(Clone, Copy)]
pub struct Save<'a> {
    pub format: &'a dyn Format,
    pub path: &'a Path,
    pub mode: SaveMode,
    pub options: &'a Options,
    /// The table's rows must come sorted by these.
    pub partition_by: &'a [Name],
    /// The files that later statements read. They must still be able to, if this save replaces them.
    pub needed_later: &'a [Arc<Input>],
    /// Only checks that the save could be made.
    pub is_check: bool,
}

#[derive(Default)]
pub struct Saved {
    pub rows: u64,
    pub files: u64,
}

pub async fn save(table: LogicalPlan, save: Save<'_>, runner: &dyn Runner) -> Result<Saved> {
    let Some(target) = Target::new(&save, FolderOptions::read(save.options)?.partitions)? else {
        // Nothing is written, but a mistake in the statement is still one.
        let kept = split_columns(&table, save.partition_by)?.1;
        save.format.encoder(kept.schema().inner(), &with_implied_options(&save)?.0)?;
        return Ok(Saved::default());
    };
    let neighbours = target.neighbours()?;
    save_beside(table, &save, &target, (&target, neighbours), runner).await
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

/// Saves to `target` files that go with the `neighbours` in `home`. The two differ only for a stream, whose target is a
/// staging folder.
async fn save_beside(
    table: LogicalPlan,
    save: &Save<'_>,
    target: &Target,
    (home, neighbours): (&Target, Vec<PathBuf>),
    runner: &dyn Runner,
) -> Result<Saved> {
    let cannot_write = |error: base::Error| error.within(format_args!("cannot write {}", save.path.display()));
    let (keys, kept) = split_columns(&table, save.partition_by)?;
    let (options, compression) = with_implied_options(save)?;
    // A dynamic overwrite may be about to replace the very file that cannot be opened.
    let last = home.open(&neighbours[neighbours.len().saturating_sub(1)..]).unwrap_or_default();
    let stored = Arc::new(Schema::new(save.format.stored_fields(&kept, last.first(), runner, save.is_check).await?));
    let encoder = save.format.encoder(&stored, &options)?;
    let checker = Checker { save, options: &options, fields: stored.fields(), runner };
    if save.mode == SaveMode::Append {
        checker.check(home, &neighbours).await?;
    }
    if save.is_check {
        return Ok(Saved::default());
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
    let written = parts.write_table(table, target, &encoder, runner, &cannot_write).await?;
    let saved = Saved { rows: written.iter().map(|(_, rows)| rows).sum(), files: written.len() as u64 };
    let files: Vec<_> = written.into_iter().map(|(path, _)| path).collect();

    let staying = |mut old: Vec<PathBuf>| {
        let replaces = target.rules().replaces(&files);
        old.retain(|file| !replaces(file));
        old
    };
    if save.mode == SaveMode::Overwrite {
        checker.check(home, &staying(neighbours.clone())).await?;
    }
    let _lock = target.lock().await.map_err(cannot_write)?;
    if std::ptr::eq(target, home) && target.rules().keeps_files() {
        let (now, known) = (target.refreshed(save)?, BTreeSet::from_iter(neighbours));
        let added = now.neighbours()?.into_iter().filter(|file| !known.contains(file)).collect();
        checker.check(&now, &staying(added)).await?;
    }
    // The last moment at which an interrupt is noticed.
    tokio::task::yield_now().await;
    target.commit(staged, files).map_err(cannot_write)?;
    Ok(saved)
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

/// The options, with those that the path's ending stands for: `.tsv`, `.gz` or `.zst`.
fn with_implied_options(save: &Save) -> Result<(Options, Compression)> {
    let (mut options, named) = (save.options.clone(), Compression::of_name(&save.path.to_string_lossy()));
    let is_file = target::names_file(save);
    if !save.format.options().iter().any(|specs| specs.iter().any(|spec| spec.name() == "encoding")) {
        if is_file && named != Compression::None {
            return Err(error!("{} files are compressed inside, and not as a whole", save.format.name())
                .hint(format!("leave {} off the name", named.suffix())));
        }
        return Ok((options, Compression::None));
    }
    if is_file
        && crate::csv::names_tabs(&save.path.to_string_lossy())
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
        None => options.insert("compression".into(), named.name().into()).map(|()| (options, named)),
    }
}
