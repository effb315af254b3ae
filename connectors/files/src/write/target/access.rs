//! Gives a new file or folder the owner, mode and access lists of the one that it replaces.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, listxattr, removexattr, setxattr};

/// Linux limits both a list of extended attributes and one attribute's value to this size.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// Copies the group and the owner. Only the superuser may give a file to another owner.
pub fn copy_owner(old: &Path, new: &Path) -> io::Result<()> {
    let (wanted, present) = (fs::metadata(old)?, fs::metadata(new)?);
    if wanted.gid() != present.gid() {
        chown(new, None, Some(wanted.gid()))?;
    }
    if wanted.uid() != present.uid() {
        chown(new, Some(wanted.uid()), None)?;
    }
    Ok(())
}

/// Copies the mode, and the extended attributes that hold access lists and users' notes.
pub fn copy_permissions(old: &Path, new: &Path) -> io::Result<()> {
    for name in attribute_names(new) {
        removexattr(new, &name[..])?;
    }
    for name in attribute_names(old) {
        let mut value = vec![0; MAX_ATTRIBUTE_BYTES];
        let length = getxattr(old, &name[..], &mut value[..])?;
        setxattr(new, &name[..], &value[..length], XattrFlags::empty())?;
    }
    fs::set_permissions(new, fs::metadata(old)?.permissions())
}

pub fn copy(old: &Path, new: &Path) -> io::Result<()> {
    copy_owner(old, new)?;
    copy_permissions(old, new)
}

fn attribute_names(path: &Path) -> Vec<Vec<u8>> {
    let mut list = vec![0; MAX_ATTRIBUTE_BYTES];
    // Some file systems have no such attributes.
    let length = listxattr(path, &mut list[..]).unwrap_or(0);
    let names = list[..length].split(|byte| *byte == 0);
    names.filter(|name| name.starts_with(b"system.posix_acl") || name.starts_with(b"user.")).map(Vec::from).collect()
}
