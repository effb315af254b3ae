//! Appends a stream's micro-batch to a folder on a disk, in two steps between which the stream writes its checkpoint.

use std::fs;
use std::path::{Path, PathBuf};

use base::Result;
use datafusion::logical_expr::LogicalPlan;
use runtime::plan::Runner;

use super::target::local::append_files;
use super::{Save, Saved, Target, stage_beside};
use crate::journal;
use crate::lock::FolderLock;
use crate::paths::{is_hidden, markers};
use crate::read::relative_files;

/// Writes the rows that `save` would append to the hidden folder `staging`, inside its target. They are checked against
/// just one of the target's files, so that a batch takes no longer as the folder grows.
pub async fn stage_batch(table: LogicalPlan, save: Save<'_>, staging: &str, runner: &dyn Runner) -> Result<Saved> {
    let Some(target) = Target::new(&save, None)? else { return Ok(Saved::default()) };
    let neighbours = Vec::from_iter(any_file(save.path, Path::new("")));
    let staging = save.path.join(staging);
    let Some(staged) = Target::new(&Save { path: &staging, ..save }, None)? else { return Ok(Saved::default()) };
    match stage_beside(table, save, staged, Some(&target), neighbours, runner).await? {
        Some(files) => files.publish(runner).await,
        None => Ok(Saved::default()),
    }
}

/// Moves the files of [`stage_batch`] into the folder, all or none. It can be cut short and done again.
pub async fn publish_batch(folder: &Path, staging: &str) -> Result<()> {
    let folder = folder.canonicalize()?;
    let _lock = FolderLock::exclusive(&folder).await?;
    markers::check_on_disk(&folder)?;
    journal::recover(&folder)?;
    let source = folder.join(staging);
    append_files(&folder, &source, relative_files(&source)?, Some(staging.into()))?;
    Ok(fs::remove_dir_all(source)?)
}

/// Finds one data file below `root`, and returns its path from there.
fn any_file(root: &Path, below: &Path) -> Option<PathBuf> {
    let entries = root.join(below).read_dir().ok()?.flatten();
    entries.filter(|entry| !is_hidden(&entry.file_name().to_string_lossy())).find_map(|entry| {
        let path = below.join(entry.file_name());
        if entry.file_type().ok()?.is_dir() { any_file(root, &path) } else { Some(path) }
    })
}
