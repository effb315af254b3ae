//! Reads part of a local file.

use std::fs::File;
use std::ops::Range;

/// Reads without moving the file's cursor, so threads can share the file.
pub fn read_range(file: &File, range: Range<u64>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
    while (bytes.len() as u64) < range.end - range.start {
        let at = range.start + bytes.len() as u64;
        if rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), at)? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(bytes)
}
