//! Batches on disk, for when memory is short.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use base::{Cause, Error, Result, error};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::{Buffer, MutableBuffer};
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::spill_file::{self, SpillWriter, TempFileFactory};
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::external;
use types::compact_batch;

/// Returns the bytes that all of a session's work may hold at once.
pub fn memory_limit(context: &TaskContext) -> usize {
    match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(bytes) => bytes,
        _ => usize::MAX,
    }
}

/// A file in the temporary folder. It has no name, so even a killed process leaves nothing behind.
#[derive(Debug)]
pub struct SpillFile {
    file: File,
    length: AtomicU64,
}

/// One batch in a [`SpillFile`].
#[derive(Clone, Debug)]
pub struct Spilled {
    file: Arc<SpillFile>,
    start: u64,
    pub bytes: usize,
    pub rows: usize,
}

fn cannot_spill(error: impl std::fmt::Display) -> Error {
    error!("cannot spill to {}: {error}", std::env::temp_dir().display())
        .hint("free some space there, point TMPDIR at a larger disk, or raise --memory-limit")
}

/// Reports a full disk as a failure to spill. A running plan writes only spill files, but DataFusion's errors do not
/// say so.
pub fn explain_full_disk(error: Error) -> Error {
    if error.cause() == Some(&Cause::NoRoom) { cannot_spill(error.message()) } else { error }
}

impl SpillFile {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self { file: tempfile::tempfile().map_err(cannot_spill)?, length: AtomicU64::new(0) }))
    }

    pub fn write(self: &Arc<Self>, batch: &RecordBatch) -> Result<Spilled> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&compact_batch(batch)?)?;
        let bytes = writer.into_inner()?;
        let start = self.length.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(&bytes, start).map_err(cannot_spill)?;
        Ok(Spilled { file: self.clone(), start, bytes: bytes.len(), rows: batch.num_rows() })
    }
}

impl Spilled {
    pub fn read(&self) -> Result<RecordBatch> {
        let mut bytes = MutableBuffer::from_len_zeroed(self.bytes);
        self.file.file.read_exact_at(&mut bytes, self.start).map_err(cannot_spill)?;
        StreamDecoder::new().decode(&mut Buffer::from(bytes))?.ok_or_else(|| error!("a spill file is damaged"))
    }
}

/// Gives DataFusion's sorts, joins and aggregates a [`SpillFile`] in place of its own files, which have names.
pub struct UnnamedSpillFiles;

/// A spill file that is written and read as one run of bytes.
#[derive(Clone)]
struct Sequential(Arc<SpillFile>);

impl TempFileFactory for UnnamedSpillFiles {
    fn create_temp_file(&self, _: &str) -> DataFusionResult<Arc<dyn spill_file::SpillFile>> {
        Ok(Arc::new(Sequential(SpillFile::new().map_err(external)?)))
    }
}

impl spill_file::SpillFile for Sequential {
    fn size(&self) -> Option<u64> {
        Some(self.0.length.load(Ordering::Relaxed))
    }

    /// A reader may start before the writer is done, so the length is looked up at each read.
    fn read_stream(&self) -> DataFusionResult<BoxStream<'static, DataFusionResult<Bytes>>> {
        const CHUNK_BYTES: u64 = 128 << 10;
        let spill = self.0.clone();
        let mut at = 0;
        let chunks = std::iter::from_fn(move || {
            let mut chunk = vec![0; (spill.length.load(Ordering::Acquire) - at).min(CHUNK_BYTES) as usize];
            if chunk.is_empty() {
                return None;
            }
            let outcome = spill.file.read_exact_at(&mut chunk, at);
            at += chunk.len() as u64;
            Some(outcome.map(|()| chunk.into()).map_err(|error| external(cannot_spill(error))))
        });
        Ok(futures::stream::iter(chunks).boxed())
    }

    fn open_writer(&self) -> DataFusionResult<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Sequential {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let count = (&self.0.file).write(bytes)?;
        self.0.length.fetch_add(count as u64, Ordering::Release);
        Ok(count)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Sequential {
    fn finish(&mut self) -> DataFusionResult<()> {
        Ok(())
    }
}
