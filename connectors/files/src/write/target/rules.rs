//! What a save may replace, which is the same on a disk and on S3.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::options::SaveMode;
use base::{Error, Result, error, names};

use super::names_file;
use crate::options::PartitionOverwrite;
use crate::paths::{is_hidden, partitions};
use crate::read::Input;
use crate::write::Save;
use crate::write::append::check_layout;

/// Some readers take this file for the list of a folder's files, so an append deletes it.
pub const SUMMARY: &str = "_metadata";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    File,
    Folder,
    /// Anything else, such as a pipe.
    Other,
}

/// What stands at a save's path when the save begins, on a disk or on S3. An implementation only reads, and other saves
/// may change the path meanwhile. Paths of files are relative to the save's path.
pub trait Existing: Sync {
    /// Returns None if nothing is at the path.
    fn kind(&self) -> Option<Kind>;

    /// Lists the files that a load would read.
    fn data_files(&self) -> Result<Vec<PathBuf>>;

    /// Lists the files that an overwrite may delete. Fails with [`not_saved`] if the folder holds anything that a save
    /// would not have put there.
    fn part_files(&self) -> Result<Vec<PathBuf>>;

    /// Opens some of the data files, and leaves out any that have gone since.
    fn open_inside(&self, files: &[PathBuf]) -> Result<Vec<Arc<Input>>>;

    /// Refuses a target in a folder that belongs to a table format, such as Delta.
    fn check_markers(&self, is_file: bool) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub mode: SaveMode,
    pub is_file: bool,
    pub keeps_other_partitions: bool,
}

impl Rules {
    /// Checks the save's mode against what is at its path. Returns None if the mode says to leave an existing target
    /// alone.
    pub fn new(save: &Save, partitions: Option<PartitionOverwrite>, old: &dyn Existing) -> Result<Option<Self>> {
        let shown = save.path.display();
        let kind = old.kind();
        let wants_file = names_file(save) && save.partition_by.is_empty();
        let is_file = kind.map_or(wants_file && save.mode != SaveMode::Append, |kind| kind != Kind::Folder);
        let keeps_other_partitions = partitions == Some(PartitionOverwrite::Dynamic);
        old.check_markers(is_file)?;
        match (save.mode, kind) {
            (SaveMode::Ignore, Some(_)) => return Ok(None),
            (SaveMode::ErrorIfExists, Some(_)) => {
                return Err(error!("{shown} exists already").hint("write `save overwrite` or `save append`"));
            }
            _ if is_file && (!wants_file || kind == Some(Kind::Other)) => {
                return Err(error!("{shown} is a file, and this save writes a folder").hint(format!(
                    "one file has no partitions, and a name that ends in .{}",
                    save.format.extensions()[0]
                )));
            }
            (SaveMode::Overwrite, Some(Kind::Folder)) => {
                let old = old.part_files()?;
                let is_partitioned = old.iter().any(|file| file.iter().count() > 1);
                if is_partitioned && partitions.is_none() {
                    return Err(error!("{shown} is partitioned, so an overwrite must say what it replaces")
                        .hint(r#"give partitionOverwriteMode="dynamic" for only the partitions in the data, or "static" for all"#));
                }
                if keeps_other_partitions {
                    check_layout(&old, save.path, save.partition_by)?;
                }
            }
            _ => {}
        }
        let keeps_other_partitions = keeps_other_partitions && !save.partition_by.is_empty();
        Ok(Some(Self { mode: save.mode, is_file, keeps_other_partitions }))
    }

    /// Whether a folder's old files can stay beside the new ones.
    pub fn keeps_files(&self) -> bool {
        !self.is_file
            && (self.mode == SaveMode::Append || (self.mode == SaveMode::Overwrite && self.keeps_other_partitions))
    }

    /// Returns a predicate that tells whether an old file of the folder is removed when the `new` ones are published.
    pub fn replaces(&self, new: &[PathBuf]) -> impl Fn(&Path) -> bool {
        let folders: BTreeSet<_> = new.iter().map(|file| partition_of(file)).collect();
        move |old| match self.mode {
            SaveMode::Overwrite if self.keeps_other_partitions => {
                let marks_whole_table = old.iter().count() == 1 && is_marker(&old.to_string_lossy());
                marks_whole_table || folders.contains(&partition_of(old))
            }
            SaveMode::Overwrite => true,
            _ => old == SUMMARY,
        }
    }

    /// Returns the error for a target that someone else has created or changed since the save began.
    pub fn lost_race(&self) -> Error {
        match self.mode {
            SaveMode::Append => error!("someone else has changed it in the meantime")
                .hint("run again, or append to a folder, which many can do at once"),
            _ => error!("it was made by someone else in the meantime"),
        }
    }
}

/// Returns the keys and values of the folders above a file. Writers differ in which characters they escape.
fn partition_of(file: &Path) -> Vec<(String, Option<String>)> {
    let decoded = |folder: &OsStr| match partitions::parse(&folder.to_string_lossy()) {
        Some((key, value)) => (names::fold(&key), value),
        None => (String::new(), Some(folder.to_string_lossy().into_owned())),
    };
    file.parent().into_iter().flatten().map(decoded).collect()
}

pub fn is_part(name: &str) -> bool {
    name.starts_with("part-")
}

pub fn is_marker(name: &str) -> bool {
    const MARKERS: [&str; 6] = ["_SUCCESS", "_metadata", "_common_metadata", "_committed_", "_started_", ".DS_Store"];
    MARKERS.iter().any(|marker| name.starts_with(marker))
        || (is_hidden(name) && (name.ends_with(".crc") || name.ends_with("_$folder$")))
}

pub fn not_saved(file: impl Display) -> Error {
    error!("overwriting the folder would delete {file}, which no save has written")
        .hint("move it away, or save to another path")
}
