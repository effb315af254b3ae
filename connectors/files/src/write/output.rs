//! A file that is being written.

use std::fs::File;
use std::io::Write;

use base::Result;

use crate::s3::upload::Upload;

/// Write-back to the disk is started each time that this many more bytes have been written.
const WRITE_BACK_BYTES: u64 = 4 << 20;

pub struct Output(Destination);

enum Destination {
    Local(LocalFile),
    S3(Box<Upload>),
}

struct LocalFile {
    file: File,
    written: u64,
    handed_over: u64,
}

impl Output {
    pub(super) fn to_file(file: File) -> Self {
        Self(Destination::Local(LocalFile { file, written: 0, handed_over: 0 }))
    }

    pub(super) fn to_s3(upload: Upload) -> Self {
        Self(Destination::S3(Box::new(upload)))
    }

    /// Makes the file durable. Only a file that was closed may be committed.
    pub fn close(self) -> Result<()> {
        match self.0 {
            Destination::Local(local) => Ok(local.file.sync_all()?),
            Destination::S3(upload) => upload.close(),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match &mut self.0 {
            Destination::Local(local) => local.write(bytes),
            Destination::S3(upload) => upload.write(bytes).map_err(std::io::Error::other),
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl LocalFile {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        if self.written - self.handed_over >= WRITE_BACK_BYTES {
            // On Linux this starts writing the pages out, so that the final sync has little left to wait for.
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(
                &self.file,
                self.handed_over,
                std::num::NonZero::new(self.written - self.handed_over),
                rustix::fs::Advice::DontNeed,
            )
            .ok();
            self.handed_over = self.written;
        }
        Ok(count)
    }
}
