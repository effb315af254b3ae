//! Where a save goes, what it may replace there, and how it is published in one step.

mod access;
pub(super) mod local;
pub(super) mod rules;
mod s3;
mod writers;

use std::path::PathBuf;
use std::sync::Arc;

use base::options::SaveMode;
use base::{Result, bail};
use rules::{Existing, Kind, Rules};

use super::Save;
use super::staging::Staging;
use crate::lock::FolderLock;
use crate::options::{Compression, PartitionOverwrite};
use crate::read::Input;
use crate::s3::Location;

pub struct Target {
    place: Place,
    rules: Rules,
}

enum Place {
    Local(local::Target),
    S3(s3::Target),
}

impl Place {
    fn of(save: &Save) -> Result<Self> {
        Ok(match Location::of(save.path, save.options)? {
            Some(location) => Self::S3(s3::Target::new(location, save.needed_later)?),
            None => Self::Local(local::Target::new(save.path)?),
        })
    }

    fn existing(&self) -> &dyn Existing {
        match self {
            Self::Local(target) => target,
            Self::S3(target) => target,
        }
    }
}

/// Whether the path ends in one of the format's extensions.
pub fn names_file(save: &Save) -> bool {
    let name = save.path.to_string_lossy().to_ascii_lowercase();
    let name = name.strip_suffix(Compression::of_name(&name).suffix()).unwrap_or(&name);
    name.rsplit_once('.').is_some_and(|(_, extension)| save.format.extensions().contains(&extension))
}

impl Target {
    /// Inspects the save's path. Returns None if the mode says to leave an existing target alone.
    pub fn new(save: &Save, partitions: Option<PartitionOverwrite>) -> Result<Option<Self>> {
        let place = Place::of(save)?;
        Ok(Rules::new(save, partitions, place.existing())?.map(|rules| Self { place, rules }))
    }

    /// Looks at the same path again, for the files that other saves have added.
    pub(super) fn refreshed(&self, save: &Save) -> Result<Self> {
        Ok(Self { place: Place::of(save)?, rules: self.rules })
    }

    pub(super) fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Lists the data files that the new ones may come to stand beside. A target that is one file has the empty path.
    pub(super) fn neighbours(&self) -> Result<Vec<PathBuf>> {
        let is_append = self.rules.mode == SaveMode::Append;
        match self.place.existing().kind() {
            Some(Kind::File) if is_append && self.is_file() => Ok(vec![PathBuf::new()]),
            Some(Kind::Folder) if self.rules.keeps_files() => self.place.existing().data_files(),
            _ => Ok(Vec::new()),
        }
    }

    /// Opens some of the [`Self::neighbours`].
    pub(super) fn open(&self, files: &[PathBuf]) -> Result<Vec<Arc<Input>>> {
        if self.is_file() { Ok(Vec::from_iter(self.existing()?)) } else { self.place.existing().open_inside(files) }
    }

    /// Takes the target's lock, which [`Self::stage`] and [`Self::commit`] need on a disk. On S3 this does nothing,
    /// since the commit itself waits for other saves.
    pub async fn lock(&self) -> Result<FolderLock> {
        match &self.place {
            Place::Local(target) => target.lock().await,
            Place::S3(_) => Ok(FolderLock::default()),
        }
    }

    /// Whether the target is one file, and not a folder.
    pub fn is_file(&self) -> bool {
        self.rules.is_file
    }

    pub fn stage(&self) -> Result<Staging> {
        match &self.place {
            Place::Local(target) => target.stage(&self.rules).map(Staging::Local),
            Place::S3(target) => Ok(Staging::S3(target.stage(&self.rules))),
        }
    }

    /// Opens the file that is being appended to. Returns None unless the save appends to one file.
    pub fn existing(&self) -> Result<Option<Arc<Input>>> {
        match &self.place {
            _ if !(self.is_file() && self.rules.mode == SaveMode::Append) => Ok(None),
            Place::Local(target) => target.open().map(Some),
            Place::S3(target) => target.open(),
        }
    }

    /// Publishes exactly these files of those that were staged. A target that is one file takes one.
    pub fn commit(&self, staged: Staging, files: Vec<PathBuf>) -> Result<()> {
        match (&self.place, staged) {
            _ if self.is_file() && files.len() != 1 => bail!("it is one file, and {} were written", files.len()),
            (Place::Local(target), Staging::Local(staged)) => target.commit(&self.rules, staged, files),
            (Place::S3(target), Staging::S3(staged)) => target.commit(&self.rules, staged, &files),
            _ => bail!("the files were staged for another target"),
        }
    }
}
