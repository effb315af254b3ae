//! Walks a folder on a disk, or the folders that a glob passes through.
//!
//! A walk sees a folder as it is between two saves: it holds the folder's lock, and leaves out what a [`journal`]
//! hides. A folder that it cannot read is an error, and so is one that belongs to a table format.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use base::{Error, Result, bail};
use glob::Pattern;

use super::listing::Found;
use crate::journal::{self, if_present};
use crate::lock::FolderLock;
use crate::paths::{is_hidden, markers, partitions};

const MAX_DEPTH: usize = 32;

/// One part of a glob, between two slashes.
pub enum Step {
    Name(String),
    Pattern(Pattern),
    /// `**`, which stands for any number of folders.
    AnyDepth,
}

impl Step {
    pub fn parse(part: &str) -> Result<Self, glob::PatternError> {
        Ok(match part {
            "**" => Self::AnyDepth,
            _ if part.contains(['*', '?', '[']) => Self::Pattern(Pattern::new(part)?),
            _ => Self::Name(part.to_owned()),
        })
    }
}

/// Calls `open` for each data file that `steps` lead to from the folder `start`, while no save can remove it.
pub fn files<T>(start: &Path, steps: &[Step], open: &dyn Fn(Found) -> Result<T>) -> Result<Vec<T>> {
    loop {
        let mut walk = Walk::new(open, true);
        walk.start(start, steps)?;
        if walk.unlocked.iter().all(|(folder, journals)| journal::list(folder) == *journals) {
            return Ok(walk.found);
        }
    }
}

/// Returns the data files below a folder, relative to it. It takes no lock, so a save that holds the lock can call it.
pub fn relative_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let relative = |(path, _): Found| Ok(path.strip_prefix(folder)?.to_owned());
    let mut walk = Walk::new(&relative, false);
    walk.start(folder, &[])?;
    walk.found.sort();
    Ok(walk.found)
}

type Partition = [(String, Option<String>)];

struct Walk<'a, T> {
    open: &'a dyn Fn(Found) -> Result<T>,
    takes_locks: bool,
    found: Vec<T>,
    /// The files that journals keep out.
    hidden: HashSet<PathBuf>,
    /// The folders whose locks were not free in time, with the journals that they had then.
    unlocked: Vec<(PathBuf, Vec<PathBuf>)>,
    /// The folder of the last file that was found, which has been checked for markers.
    last_checked: Option<PathBuf>,
}

/// A relative glob starts in the folder with the empty path, which the system calls `.`.
fn on_disk(folder: &Path) -> &Path {
    if folder == "" { Path::new(".") } else { folder }
}

fn unreadable(path: &Path, error: io::Error) -> Error {
    base::Error::from(error).within(format_args!("cannot read {}", on_disk(path).display()))
}

impl<'a, T> Walk<'a, T> {
    fn new(open: &'a dyn Fn(Found) -> Result<T>, takes_locks: bool) -> Self {
        Self { open, takes_locks, found: Vec::new(), hidden: HashSet::new(), unlocked: Vec::new(), last_checked: None }
    }

    /// Walks from `start`, which may be a partition whose lock and journals are in the folders above it.
    fn start(&mut self, start: &Path, steps: &[Step]) -> Result<()> {
        let Some(real) = if_present(on_disk(start).canonicalize()).map_err(|error| unreadable(start, error))? else {
            return Ok(());
        };
        if !real.is_dir() {
            return Ok(());
        }
        if steps.is_empty() {
            markers::check_on_disk(&real)?;
        }
        let root = partitions::root(&real);
        let is_in_table = |above: &&Path| above.starts_with(root) && base::guard::check(above).is_ok();
        let above: Vec<_> = real.ancestors().skip(1).take_while(is_in_table).collect();
        let _lock = self.lock(above.last().unwrap_or(&&*real));
        for folder in above {
            let below = real.strip_prefix(folder)?;
            for path in journal::list(folder) {
                let files = journal::hidden_files(&path)?;
                self.hidden.extend(files.iter().filter_map(|file| Some(start.join(file.strip_prefix(below).ok()?))));
            }
        }
        self.folder(start, steps, &[], 0)
    }

    fn lock(&mut self, folder: &Path) -> FolderLock {
        if !self.takes_locks {
            return FolderLock::default();
        }
        FolderLock::shared(folder).unwrap_or_else(|| {
            self.unlocked.push((folder.to_owned(), journal::list(folder)));
            FolderLock::default()
        })
    }

    /// Returns the names in a folder, each with whether it is known to be a regular file.
    fn entries(folder: &Path) -> io::Result<Vec<(std::ffi::OsString, bool)>> {
        let entries = if_present(on_disk(folder).read_dir())?.into_iter().flatten();
        entries.map(|entry| entry.map(|it| (it.file_name(), it.file_type().is_ok_and(|kind| kind.is_file())))).collect()
    }

    fn folder(&mut self, folder: &Path, steps: &[Step], partition: &Partition, depth: usize) -> Result<()> {
        if depth == MAX_DEPTH {
            bail!("folders may be nested at most {MAX_DEPTH} deep, and {} is deeper", folder.display());
        }
        let entries = match (Self::entries(folder), steps.first()) {
            // A known name can be reached in a folder that may be entered but not listed.
            (Err(_), Some(Step::Name(_))) => Vec::new(),
            (entries, _) => entries.map_err(|error| unreadable(folder, error))?,
        };
        for (name, _) in &entries {
            let text = name.to_string_lossy();
            if journal::is_journal(&text) {
                self.hidden.extend(journal::hidden_files(&folder.join(name))?.iter().map(|file| folder.join(file)));
            } else if steps.is_empty() && markers::is_log(&text) {
                markers::check(Path::new(name), [], folder.join(name).display())?;
            }
        }
        if let [Step::Name(name), rest @ ..] = steps {
            return self.child(folder.join(name), false, rest, partition, depth);
        }
        if let [Step::AnyDepth, rest @ ..] = steps
            && !rest.is_empty()
        {
            self.folder(folder, rest, partition, depth)?;
        }
        for (name, is_file) in entries {
            let rest = match steps {
                [] | [Step::AnyDepth] => &[],
                [Step::Pattern(pattern), rest @ ..] if pattern.matches(&name.to_string_lossy()) => rest,
                [Step::AnyDepth, ..] => steps,
                _ => continue,
            };
            self.child(folder.join(name), is_file, rest, partition, depth)?;
        }
        Ok(())
    }

    fn child(
        &mut self,
        path: PathBuf,
        is_file: bool,
        rest: &[Step],
        partition: &Partition,
        depth: usize,
    ) -> Result<()> {
        let Some(name) = path.file_name().map(|name| name.to_string_lossy()) else { return Ok(()) };
        if is_hidden(&name) || self.hidden.contains(&path) || (is_file && !rest.is_empty()) {
            return Ok(());
        }
        base::guard::check(&path)?;
        let is_folder = !is_file
            && match path.metadata() {
                Ok(metadata) => metadata.is_dir(),
                // A broken link counts as a file, so that opening it fails.
                Err(error) if error.kind() == ErrorKind::NotFound && path.is_symlink() => false,
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                Err(error) => return Err(unreadable(&path, error)),
            };
        if is_folder {
            let key = partitions::parse(&name);
            let _lock = if key.is_none() { self.lock(&path) } else { FolderLock::default() };
            let partition: Vec<_> = partition.iter().cloned().chain(key).collect();
            return self.folder(&path, rest, &partition, depth + 1);
        }
        if rest.is_empty() {
            self.check_markers(path.parent().unwrap_or(&path))?;
            self.found.push((self.open)((path, partition.to_vec()))?);
        }
        Ok(())
    }

    /// Refuses the folder of a file that was found, if it belongs to a table format.
    fn check_markers(&mut self, folder: &Path) -> Result<()> {
        if self.last_checked.as_deref() != Some(folder) {
            if let Ok(real) = on_disk(folder).canonicalize() {
                markers::check_on_disk(&real)?;
            }
            self.last_checked = Some(folder.to_owned());
        }
        Ok(())
    }
}
