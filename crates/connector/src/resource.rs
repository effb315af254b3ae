//! Says which stored thing a source reads or a sink changes.

use std::fmt;
use std::path::{Path, PathBuf};

use base::Result;

/// The identity of a file, a folder, a database or a topic.
///
/// Its address runs from the general to the particular, so a shorter address contains those that start with it.
#[derive(Clone, Debug)]
pub struct ResourceId {
    name: String,
    address: PathBuf,
}

impl ResourceId {
    /// Messages and checkpoints use the `name`, such as "the topic `orders`", so it must not change between releases.
    /// The `address` starts with a word for the kind of storage.
    pub fn new(name: impl Into<String>, address: &[&str]) -> Self {
        Self { name: name.into(), address: address.iter().map(|part| part.trim_start_matches('/')).collect() }
    }

    /// Identifies a folder on this machine.
    pub fn folder(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(Path::new(".").join(path))?;
        Ok(Self::new(format!("the folder `{}`", path.display()), &["file", &absolute.to_string_lossy()]))
    }

    /// Identifies all storage at once. It stands for the target of a change when that target is unknown.
    pub fn everything() -> Self {
        Self::new("everything", &[])
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the path of `other` relative to this resource, or None if this resource does not contain it.
    pub fn path_to<'a>(&self, other: &'a Self) -> Option<&'a Path> {
        other.address.strip_prefix(&self.address).ok()
    }

    /// Whether a change to one can show in the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.path_to(other).is_some() || other.path_to(self).is_some()
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)
    }
}
