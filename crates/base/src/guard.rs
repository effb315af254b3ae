//! Limits the files that scripts may reach. There is no limit until [`confine`] is called; after that, scripts reach
//! only the root folder.
//!
//! Whoever opens a path that a script has supplied asks here first. No answer depends on what lies outside the root,
//! and no error names anything there. Scripts cannot make links, so a path that has passed stays inside.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use crate::{Error, Result, error};

const MAX_LINKS: usize = 40;

static LIMITS: OnceLock<Limits> = OnceLock::new();

struct Limits {
    /// The root's canonical path, without symbolic links.
    root: PathBuf,
    /// The root as the user knows it, perhaps through a link.
    alias: PathBuf,
    allows_env: bool,
}

/// Makes `root` the working folder of this process, and the only folder that its scripts may reach. This cannot be
/// undone.
pub fn confine(root: &Path, allows_env: bool) -> Result<()> {
    let limits = Limits { root: root.canonicalize()?, alias: std::path::absolute(root)?, allows_env };
    std::env::set_current_dir(root)?;
    LIMITS.set(limits).map_err(|_| error!("this process has a root already"))
}

pub fn is_confined() -> bool {
    LIMITS.get().is_some()
}

/// Whether scripts may use the process's environment variables, and the credentials that those give.
pub fn allows_env() -> bool {
    LIMITS.get().is_none_or(|limits| limits.allows_env)
}

/// Makes the error that refuses `what` to a confined script, because it could reach any file.
pub fn refusal(what: impl std::fmt::Display) -> Error {
    error!("{what} is not allowed on a server, since it could reach outside the root folder")
        .with_kind(crate::ErrorKind::Permission)
}

/// Refuses a path that leads out of the root. The path need not exist.
pub fn check(path: impl AsRef<Path>) -> Result<()> {
    LIMITS.get().map_or(Ok(()), |limits| limits.resolve(path.as_ref()).map(drop))
}

/// Refuses what [`check`] refuses, and also the root itself. Use it for output that is staged beside its path.
pub fn check_below(path: &Path) -> Result<()> {
    match LIMITS.get() {
        Some(limits) if limits.resolve(path)? == limits.root => {
            Err(error!("`{}` is the server's root folder", path.display()).hint("name a file or a folder in it"))
        }
        _ => Ok(()),
    }
}

/// Refuses what [`check`] refuses, and also a folder that holds a link out of the root, at any depth.
pub fn check_tree(path: &Path) -> Result<()> {
    check(path)?;
    if !is_confined() {
        return Ok(());
    }
    let Ok(entries) = path.read_dir() else { return Ok(()) };
    for entry in entries.flatten() {
        if entry.file_type()?.is_dir() { check_tree(&entry.path()) } else { check(entry.path()) }?;
    }
    Ok(())
}

/// Refuses a glob that would look into a folder outside the root. The caller must still check each match.
pub fn check_pattern(pattern: &str) -> Result<()> {
    check(pattern)?;
    let is_wild = |start: &&str| is_confined() && start.contains(['*', '?', '[']);
    // Shorter prefixes go first, so that each looks only into folders that have passed. A final `**` descends too.
    let starts =
        pattern.match_indices('/').map(|(at, _)| &pattern[..at]).chain(pattern.ends_with("**").then_some(pattern));
    starts.filter(is_wild).flat_map(glob::glob).flatten().flatten().try_for_each(check)
}

impl Limits {
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.follow(self.root.clone(), path, &mut 0).filter(|end| end.starts_with(&self.root)).ok_or_else(|| {
            error!("`{}` leads outside the server's root folder", path.display())
                .with_kind(crate::ErrorKind::Permission)
                .hint("a script on a server reaches only the files under its --root, where relative paths start")
        })
    }

    /// Returns where `path` leads from the folder `at`, following links. Returns None if a step is neither inside the
    /// root nor on the way down to it, or if there are too many links.
    fn follow(&self, mut at: PathBuf, path: &Path, links: &mut usize) -> Option<PathBuf> {
        let path = path.strip_prefix(&self.alias).map_or(path.to_owned(), |rest| self.root.join(rest));
        for step in path.components() {
            match step {
                Component::CurDir => {}
                Component::ParentDir => _ = at.pop(),
                _ => at.push(step),
            }
            // With `/` as the root, `/proc` would show the server's environment variables.
            if !(at.starts_with(&self.root) || self.root.starts_with(&at)) || at.starts_with("/proc") {
                return None;
            }
            if let Ok(target) = at.read_link() {
                *links += 1;
                at.pop();
                if *links > MAX_LINKS {
                    return None;
                }
                at = self.follow(at, &target, links)?;
            }
        }
        Some(at)
    }
}
