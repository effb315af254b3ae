//! A save's target on a disk.
//!
//! A file, a new folder and an overwritten folder are published by one rename, which all programs see as one step.
//! An append to a folder goes through a [`Journal`], and so does an overwrite of a folder that cannot be replaced
//! whole.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::options::SaveMode;
use base::{Result, error};
use runtime::LockedFolder;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::access;
use super::rules::{Existing, Kind, Rules, SUMMARY, is_marker, is_part, not_saved};
use super::writers::has_writer;
use crate::journal::{self, Journal, folders_above, if_present, make_room, sync_folders};
use crate::lock::FolderLock;
use crate::paths::{markers, partitions};
use crate::read::Input;
use crate::write::staging::{Folder, PREFIX};

pub struct Target {
    /// The path with symbolic links resolved, so that a save replaces what a link points to and not the link.
    path: PathBuf,
    /// What stood at the path when the save began.
    before: Option<Metadata>,
}

impl Existing for Target {
    fn kind(&self) -> Option<Kind> {
        self.before.as_ref().map(|old| match old {
            _ if old.is_dir() => Kind::Folder,
            _ if old.is_file() => Kind::File,
            _ => Kind::Other,
        })
    }

    fn data_files(&self) -> Result<Vec<PathBuf>> {
        crate::read::relative_files(&self.path)
    }

    fn part_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Contents::of(&self.path)?.files;
        files.retain(|file| file.file_name().is_some_and(|name| is_part(&name.to_string_lossy())));
        Ok(files)
    }

    fn open_inside(&self, files: &[PathBuf]) -> Result<Vec<Arc<Input>>> {
        let mut inputs = Vec::new();
        for path in files.iter().map(|file| self.path.join(file)).filter(|path| path.is_file()) {
            match Input::open(&path, Vec::new()) {
                Err(_) if !path.exists() => {}
                input => inputs.push(input?),
            }
        }
        Ok(inputs)
    }

    fn check_markers(&self, is_file: bool) -> Result<()> {
        markers::check_on_disk(if is_file { self.parent() } else { &self.path })
    }
}

impl Target {
    pub fn new(path: &Path) -> Result<Self> {
        let before = fs::metadata(path).ok();
        let path = match before {
            Some(_) => path.canonicalize()?,
            None => std::path::absolute(path).map_err(|_| error!("`save` needs a path"))?,
        };
        Ok(Self { path, before })
    }

    fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub async fn lock(&self) -> Result<FolderLock> {
        fs::create_dir_all(self.parent())?;
        FolderLock::exclusive(&self.path).await
    }

    pub fn stage(&self, rules: &Rules) -> Result<Folder> {
        if self.kind() != Some(Kind::Folder) {
            return Folder::new(self.parent(), |_| Ok(()));
        }
        // New files get the group and the access lists that they would get in the target itself.
        let like_target = |staging: &Path| {
            if fs::metadata(staging)?.dev() != fs::metadata(&self.path)?.dev() {
                return Err(io::ErrorKind::CrossesDevices.into());
            }
            access::copy(&self.path, staging)
        };
        if rules.mode == SaveMode::Overwrite
            && let Ok(beside) = Folder::new(self.parent(), like_target)
        {
            return Ok(beside);
        }
        Folder::new(&self.path, |_| Ok(()))
    }

    pub fn open(&self) -> Result<Arc<Input>> {
        Input::open(&self.path, Vec::new())
    }

    pub fn commit(&self, rules: &Rules, staged: Folder, files: Vec<PathBuf>) -> Result<()> {
        let content = staged.gather(&files)?;
        match fs::metadata(&self.path).ok() {
            Some(_) if matches!(rules.mode, SaveMode::ErrorIfExists | SaveMode::Ignore) => Err(rules.lost_race()),
            Some(old) if old.is_dir() == rules.is_file => Err(rules.lost_race()),
            _ if rules.is_file => self.replace_file(rules, &content.join(&files[0])),
            Some(_) => self.change_folder(rules, &content, files),
            None => {
                sync_folders(&content, &files)?;
                self.rename_into_place(&content)
            }
        }
    }

    fn rename_into_place(&self, new: &Path) -> Result<()> {
        fs::rename(new, &self.path)?;
        Ok(File::open(self.parent())?.sync_all()?)
    }

    fn replace_file(&self, rules: &Rules, new: &Path) -> Result<()> {
        let is_append = rules.mode == SaveMode::Append;
        if self.path.exists() {
            if access::copy_owner(&self.path, new).is_err() && is_append {
                return Err(error!("it belongs to another user or group, and an append would make it yours")
                    .hint("append to a folder, or run as the file's owner"));
            }
            access::copy_permissions(&self.path, new)?;
        }
        if is_append {
            if has_writer(&self.path)? {
                return Err(error!("another program has it open for writing, and what that writes next would be lost")
                    .hint("run again when that program is done, or append to a folder"));
            }
            let version = |file: &Metadata| (file.ino(), file.len(), file.modified().ok());
            if fs::metadata(&self.path).ok().as_ref().map(version) != self.before.as_ref().map(version) {
                return Err(rules.lost_race());
            }
        }
        self.rename_into_place(new)
    }

    fn change_folder(&self, rules: &Rules, content: &Path, added: Vec<PathBuf>) -> Result<()> {
        journal::recover(&self.path)?;
        LockedFolder::remove_abandoned(&self.path, PREFIX);
        if rules.mode == SaveMode::Append {
            return append_files(&self.path, content, added, None);
        }
        let old = Contents::of(&self.path)?;
        let (removed, kept): (Vec<_>, Vec<_>) = {
            let replaces = rules.replaces(&added);
            old.files.into_iter().partition(|file| replaces(file))
        };
        let folders = if rules.keeps_other_partitions { old.folders } else { Vec::new() };
        if !old.must_stay && self.exchange(content, &added, &kept, &folders).is_ok() {
            return Ok(File::open(self.parent())?.sync_all()?);
        }
        Journal { added, removed, returns_to: None }.apply(&self.path, content)
    }

    /// Completes `content` with the `kept` files and `folders`, and swaps it with the target. This fails, and changes
    /// nothing, if a folder belongs to another user or the file system cannot link or swap.
    fn exchange(&self, content: &Path, added: &[PathBuf], kept: &[PathBuf], folders: &[PathBuf]) -> io::Result<()> {
        for folder in folders {
            fs::create_dir_all(content.join(folder))?;
        }
        for file in kept {
            fs::hard_link(self.path.join(file), make_room(content, file)?)?;
        }
        let mut all = folders_above(added);
        all.extend(folders.iter().map(PathBuf::as_path).chain([Path::new("")]));
        for folder in all {
            if self.path.join(folder).is_dir() {
                access::copy(&self.path.join(folder), &content.join(folder))?;
            }
            File::open(content.join(folder))?.sync_all()?;
        }
        Ok(renameat_with(CWD, content, CWD, &self.path, RenameFlags::EXCHANGE)?)
    }
}

/// Moves files from `source` into a folder, all or none. See [`Journal`] for `returns_to`.
pub fn append_files(folder: &Path, source: &Path, added: Vec<PathBuf>, returns_to: Option<PathBuf>) -> Result<()> {
    let removed = if folder.join(SUMMARY).is_file() { vec![SUMMARY.into()] } else { Vec::new() };
    Journal { added, removed, returns_to }.apply(folder, source)
}

/// The contents of a folder that is to be overwritten. Paths are relative to the folder.
#[derive(Default)]
struct Contents {
    /// The part files and the markers.
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    /// Whether the folder cannot be replaced by a copy, because another save is at work in it or a partition is
    /// read-only.
    must_stay: bool,
}

impl Contents {
    /// Lists the folder's contents, and refuses anything that a save would not have put there.
    fn of(root: &Path) -> Result<Self> {
        let mut contents = Self::default();
        contents.add(root, Path::new(""))?;
        Ok(contents)
    }

    fn add(&mut self, root: &Path, below: &Path) -> Result<()> {
        const OWNER_WRITES: u32 = 0o200;
        let folder = root.join(below);
        let entries = if_present(folder.read_dir())
            .map_err(|error| base::Error::from(error).within(format_args!("cannot read {}", folder.display())));
        self.must_stay |= folder.metadata().is_ok_and(|folder| folder.mode() & OWNER_WRITES == 0);
        for entry in entries?.into_iter().flatten() {
            let entry = entry?;
            let path = below.join(entry.file_name());
            let kind = entry.file_type()?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(".tailrace-") {
                self.must_stay = true;
            } else if kind.is_dir() && partitions::parse(&name).is_some() {
                self.add(root, &path)?;
                self.folders.push(path);
            } else if kind.is_file() && (is_part(&name) || is_marker(&name)) {
                self.files.push(path);
            } else {
                return Err(not_saved(entry.path().display()));
            }
        }
        Ok(())
    }
}
