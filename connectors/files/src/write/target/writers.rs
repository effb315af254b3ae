//! Tells whether a program has a file open for writing.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::read::open_for_writing;

pub fn has_writer(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    Ok(ask_kernel(file).unwrap_or_else(|| open_for_writing().contains(&(metadata.dev(), metadata.ino()))))
}

/// Linux refuses a read lease on a file that has a writer, even one of another user or in another container, which
/// `/proc` hides. Returns None if leases do not tell. The lease ends as the file is closed.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "leases have no safe wrapper")]
fn ask_kernel(file: File) -> Option<bool> {
    use std::os::fd::AsRawFd;

    /// NFS, CIFS and SMB2 refuse leases for other reasons too.
    const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    const F_SETSIG: libc::c_int = 10;
    if NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(&file).ok()?.f_type as u32)) {
        return None;
    }
    // SAFETY: the descriptor is open, and both commands take an integer.
    let control = |command, argument: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } == 0;
    // A writer that comes during the lease would otherwise end this process with SIGIO. SIGURG is ignored.
    if control(F_SETSIG, libc::SIGURG) && control(libc::F_SETLEASE, libc::F_RDLCK) {
        return Some(false);
    }
    (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock).then_some(true)
}

#[cfg(not(target_os = "linux"))]
fn ask_kernel(_: File) -> Option<bool> {
    None
}
