//! Changes several files of a folder on a disk, so that Tailrace's loads see the change as one step.
//!
//! A journal is a hidden file in the folder, which lists the files that a save adds and removes. Its name ends in its
//! state, so one rename commits it:
//!
//! | State | A load leaves out | The next save |
//! |---|---|---|
//! | `pending` | The added files | Renames it to `aborted`, after which its own save cannot commit |
//! | `aborted` | The added files | Takes them out again |
//! | `committed` | The removed files | Deletes them |
//!
//! A save that ends normally leaves no journal. Whoever changes a folder must hold its [`crate::write::FolderLock`].

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use base::{Result, error};
use runtime::unique_name;
use serde::{Deserialize, Serialize};

const PREFIX: &str = ".tailrace-journal-";
const PENDING: &str = "pending";
const ABORTED: &str = "aborted";
const COMMITTED: &str = "committed";

/// The files that one save adds and removes. All paths are relative to the folder.
#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    pub added: Vec<PathBuf>,
    pub removed: Vec<PathBuf>,
    /// An abort moves the added files back to this folder, if it is given, and otherwise deletes them.
    pub returns_to: Option<PathBuf>,
}

/// Lists the journals of a folder, in the order of their names.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let journals = entries.filter(|entry| is_journal(&entry.file_name().to_string_lossy()));
    journals.map(|entry| entry.path()).collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn is_journal(name: &str) -> bool {
    name.starts_with(PREFIX)
}

fn is_committed(path: &Path) -> bool {
    path.extension().is_some_and(|state| state == COMMITTED)
}

/// Returns the files that the journal at `path` keeps out of a load.
pub fn hidden_files(path: &Path) -> Result<Vec<PathBuf>> {
    let journal = Journal::read(path)?;
    Ok(if is_committed(path) { journal.removed } else { journal.added })
}

/// Finishes or undoes what killed saves have left in the folder.
pub fn recover(folder: &Path) -> Result<()> {
    for path in list(folder) {
        let journal = Journal::read(&path)?;
        if is_committed(&path) {
            journal.finish(folder, &path)?;
        } else {
            fs::rename(&path, path.with_extension(ABORTED))?;
            journal.undo(folder, &path.with_extension(ABORTED))?;
        }
    }
    Ok(())
}

impl Journal {
    /// Reads the journal at `path`. One that has been deleted meanwhile counts as empty.
    fn read(path: &Path) -> Result<Self> {
        let unreadable = |cause: &dyn std::fmt::Display| error!("cannot read {}: {cause}", path.display());
        let Some(bytes) = if_present(fs::read(path)).map_err(|error| unreadable(&error))? else {
            return Ok(Self::default());
        };
        let journal: Self = serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))?;
        for file in journal.added.iter().chain(&journal.removed).chain(&journal.returns_to) {
            if !file.components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(unreadable(&"it names a file outside its folder"));
            }
        }
        Ok(journal)
    }

    /// Moves the added files from `source` into `folder`, and deletes the removed ones.
    pub fn apply(&self, folder: &Path, source: &Path) -> Result<()> {
        if self.added.len() <= 1 && self.removed.is_empty() {
            return Ok(move_files(&self.added, source, folder)?);
        }
        let draft = source.join(".journal");
        let pending = folder.join(format!("{PREFIX}{}.{PENDING}", unique_name()));
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(&draft, &pending)?;

        let committed = pending.with_extension(COMMITTED);
        let commit = || {
            File::open(folder)?.sync_all()?;
            move_files(&self.added, source, folder)?;
            fs::rename(&pending, &committed)
        };
        if let Err(error) = commit() {
            // If this fails too, the files stay hidden until the next save.
            self.undo(folder, &pending).ok();
            return Err(error.into());
        }
        self.finish(folder, &committed).map_err(|error| {
            error!("the new files are published, but old ones could not be deleted: {error}")
                .hint("Tailrace reads only the new ones; other tools see both until the next save to the folder")
        })
    }

    fn finish(&self, folder: &Path, path: &Path) -> io::Result<()> {
        // The commit must be on the disk before any old file goes.
        File::open(folder)?.sync_all()?;
        take_out(&self.removed, folder, None)?;
        if_present(fs::remove_file(path)).map(drop)
    }

    fn undo(&self, folder: &Path, path: &Path) -> io::Result<()> {
        let source = self.returns_to.as_ref().map(|source| folder.join(source)).filter(|source| source.is_dir());
        take_out(&self.added, folder, source.as_deref())?;
        if_present(fs::remove_file(path)).map(drop)
    }
}

/// Turns the error for a missing file into None.
pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Makes the folders above `file` in `root`, and returns its path there.
pub fn make_room(root: &Path, file: &Path) -> io::Result<PathBuf> {
    let path = root.join(file);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    Ok(path)
}

fn move_files(files: &[PathBuf], from: &Path, to: &Path) -> io::Result<()> {
    for file in files {
        fs::rename(from.join(file), make_room(to, file)?)?;
    }
    sync_folders(to, files)
}

/// Deletes those of the files that are in `folder`, or moves them to `keep_in`. Partitions that this empties go too.
fn take_out(files: &[PathBuf], folder: &Path, keep_in: Option<&Path>) -> io::Result<()> {
    let present: Vec<_> = files.iter().filter(|file| folder.join(file).exists()).cloned().collect();
    match keep_in {
        Some(other) => move_files(&present, folder, other)?,
        None => {
            for file in &present {
                fs::remove_file(folder.join(file))?;
            }
        }
    }
    for partition in folders_above(files).into_iter().rev().filter(|above| *above != "") {
        fs::remove_dir(folder.join(partition)).ok();
    }
    sync_folders(folder, files)
}

/// Returns the folders that hold these relative paths, each before those inside it. The empty path is among them.
pub fn folders_above(files: &[PathBuf]) -> BTreeSet<&Path> {
    files.iter().flat_map(|file| file.ancestors().skip(1)).collect()
}

/// Syncs the folders that hold these files to the disk.
pub fn sync_folders(root: &Path, files: &[PathBuf]) -> io::Result<()> {
    for folder in folders_above(files) {
        if let Some(folder) = if_present(File::open(root.join(folder)))? {
            folder.sync_all()?;
        }
    }
    Ok(())
}
