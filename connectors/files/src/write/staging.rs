//! Where a save's files are written before they are published.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use base::{Result, error};
use runtime::LockedFolder;
use serde::{Deserialize, Serialize};

use super::Output;
use crate::journal::make_room;
use crate::s3::upload;

pub const PREFIX: &str = ".tailrace-staging-";
/// The folder inside a staging folder to which tasks write.
const WRITTEN: &str = "written";

/// The staging area of one save. Dropping it removes what was not published.
pub enum Staging {
    Local(Folder),
    S3(upload::Staging),
}

impl Staging {
    pub fn handle(&self) -> Stage {
        Stage(match self {
            Self::Local(folder) => Handle::Local(folder.0.path().join(WRITTEN)),
            Self::S3(staging) => Handle::S3(staging.stage.clone()),
        })
    }
}

/// A hidden folder beside the target or inside it. A later save removes one that a killed save has left.
pub struct Folder(LockedFolder);

impl Folder {
    /// Makes the folder in `parent`, and calls `prepare` on it while it is still empty.
    pub fn new(parent: &Path, prepare: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<Self> {
        fs::create_dir_all(parent)?;
        let root = LockedFolder::new(parent, PREFIX)?;
        prepare(root.path())?;
        fs::create_dir(root.path().join(WRITTEN))?;
        Ok(Self(root))
    }

    /// Moves the files to a folder that holds nothing else, and to which no task that is still running can add.
    pub fn gather(&self, files: &[PathBuf]) -> Result<PathBuf> {
        let content = self.0.path().join("content");
        fs::create_dir(&content)?;
        for file in files {
            fs::rename(self.0.path().join(WRITTEN).join(file), make_room(&content, file)?)?;
        }
        Ok(content)
    }
}

/// Lets a task, in any process, write files for a save. Its serialized form may hold credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage(Handle);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Handle {
    Local(PathBuf),
    S3(upload::Stage),
}

impl Stage {
    /// Starts a file. Its path is relative to the target, and no other attempt may have used it.
    pub fn create(&self, relative: &Path) -> Result<Output> {
        let root = match &self.0 {
            Handle::Local(root) => root,
            Handle::S3(stage) => return Ok(Output::to_s3(stage.create(relative))),
        };
        if !root.is_dir() {
            let folder = root.display();
            return Err(error!("there is no folder {folder}; every executor must see the same folder at that path")
                .hint("save to a shared file system, or to S3"));
        }
        // Folders are made one level at a time, so that a late task cannot bring back a staging folder that was
        // removed.
        let mut folder = root.clone();
        for name in relative.parent().into_iter().flatten() {
            folder.push(name);
            fs::create_dir(&folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })?;
        }
        Ok(Output::to_file(File::create_new(root.join(relative))?))
    }
}
