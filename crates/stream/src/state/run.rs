//! An Arrow file of entries in the order of their hashes, which never changes. Its blocks stay in memory while
//! there is room.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use base::{Error, Result, error};
use datafusion::arrow::array::{AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, UInt32Type};
use datafusion::arrow::ipc::reader::FileReader;
use datafusion::arrow::ipc::writer::FileWriter;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use runtime::memory_limit;
use serde::{Deserialize, Serialize};
use types::compact_batch;

const BLOCK_ROWS: usize = 4096;
/// The key of the [`Index`] in the file's footer.
const INDEX: &str = "index";
pub const RUN_EXTENSION: &str = ".arrow";

/// A batch of entries. The columns are the hash, the key, the last event time at which the entry matters, and the
/// values.
#[derive(Clone)]
pub struct Entries(pub RecordBatch);

impl Entries {
    pub const FIRST_VALUE: usize = 3;

    pub fn hashes(&self) -> &[u32] {
        self.0.column(0).as_primitive::<UInt32Type>().values()
    }

    pub fn keys(&self) -> &BinaryArray {
        self.0.column(1).as_binary()
    }

    pub fn expiries(&self) -> &[i64] {
        self.0.column(2).as_primitive::<Int64Type>().values()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub rows: usize,
    pub last_expiry: i64,
    /// The last hash of each block. Entries with the same hash are in the same block.
    pub last_hashes: Vec<u32>,
}

pub struct Run {
    pub name: String,
    pub bytes: u64,
    pub index: Index,
    path: PathBuf,
    file: Mutex<FileReader<BufReader<File>>>,
    /// The blocks that are cached in memory.
    cached: Vec<OnceLock<Entries>>,
    memory: CacheMemory,
}

/// The memory that a run has reserved for its cached blocks.
struct CacheMemory(MemoryReservation, Arc<TaskContext>);

impl CacheMemory {
    fn new(context: &Arc<TaskContext>) -> Self {
        Self(MemoryConsumer::new("stream state").register(context.memory_pool()), context.clone())
    }

    /// Reserves memory for a block. Returns false if the pool would then be more than a quarter full, or refuses.
    fn try_reserve(&self, Entries(block): &Entries) -> bool {
        let bytes = types::slice_bytes(block);
        self.1.memory_pool().reserved() + bytes <= memory_limit(&self.1) / 4 && self.0.try_grow(bytes).is_ok()
    }
}

fn damaged(path: &Path, error: impl Into<Error>) -> Error {
    error.into().within(format_args!("cannot read the stream's state in {}", path.display()))
}

impl Run {
    pub fn open(folder: &Path, name: &str, context: &Arc<TaskContext>) -> Result<Self> {
        let path = folder.join(name);
        let open = || {
            let file = File::open(&path)?;
            let bytes = file.metadata()?.len();
            let file = FileReader::try_new_buffered(file, None)?;
            let index: Index = serde_json::from_str(file.custom_metadata().get(INDEX).map_or("", String::as_str))?;
            let (cached, memory) = (vec![OnceLock::new(); index.last_hashes.len()], CacheMemory::new(context));
            Ok::<_, Error>(Self {
                name: name.to_owned(),
                bytes,
                index,
                path: path.clone(),
                file: file.into(),
                cached,
                memory,
            })
        };
        open().map_err(|error| damaged(&path, error))
    }

    /// Writes and syncs the `pieces`, which come in the order of their hashes. Returns None if they have no rows.
    pub fn write(
        folder: &Path,
        pieces: impl Iterator<Item = Result<Entries>>,
        context: &Arc<TaskContext>,
    ) -> Result<Option<Self>> {
        let name = runtime::unique_name() + RUN_EXTENSION;
        let memory = CacheMemory::new(context);
        let cannot_write = |error: Error| error.within(format_args!("cannot write to {}", folder.display()));
        let mut index = Index { rows: 0, last_expiry: i64::MIN, last_hashes: Vec::new() };
        let mut writer = None;
        let mut cached = Vec::new();
        for piece in pieces {
            let piece = piece?;
            let mut start = 0;
            while let hashes @ [_, ..] = &piece.hashes()[start..] {
                let last = hashes[BLOCK_ROWS.min(hashes.len()) - 1];
                let block =
                    Entries(compact_batch(&piece.0.slice(start, hashes.partition_point(|hash| *hash <= last)))?);
                let mut write = || {
                    let writer = match &mut writer {
                        Some(writer) => writer,
                        none => {
                            let file = BufWriter::with_capacity(1 << 20, File::create_new(folder.join(&name))?);
                            none.insert(FileWriter::try_new(file, block.0.schema_ref())?)
                        }
                    };
                    Ok(writer.write(&block.0)?)
                };
                write().map_err(cannot_write)?;
                (start, index.rows) = (start + block.0.num_rows(), index.rows + block.0.num_rows());
                index.last_expiry = block.expiries().iter().copied().fold(index.last_expiry, i64::max);
                index.last_hashes.push(last);
                cached.push(if memory.try_reserve(&block) { block.into() } else { OnceLock::new() });
            }
        }
        let Some(mut writer) = writer else { return Ok(None) };
        writer.write_metadata(INDEX, serde_json::to_string(&index)?);
        let finish = || Ok(writer.into_inner()?.into_inner().map_err(std::io::Error::from)?.sync_all()?);
        finish().map_err(cannot_write)?;
        Ok(Some(Self { cached, memory, ..Self::open(folder, &name, context)? }))
    }

    pub fn block(&self, number: usize) -> Result<Entries> {
        if let Some(block) = self.cached[number].get() {
            return Ok(block.clone());
        }
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let block = file
            .set_index(number)
            .and_then(|()| file.next().transpose())
            .map_err(|error| damaged(&self.path, error))?;
        let block = Entries(block.ok_or_else(|| damaged(&self.path, error!("it is cut short")))?);
        if self.memory.try_reserve(&block) {
            self.cached[number].get_or_init(|| block.clone());
        }
        Ok(block)
    }

    /// Returns the entries whose hashes are in the range.
    pub fn slices(&self, range: &RangeInclusive<u32>) -> Result<Vec<Entries>> {
        let block_of = |hash: &u32| self.index.last_hashes.partition_point(|last| last < hash);
        let slice = |number| {
            let block = self.block(number)?;
            let start = block.hashes().partition_point(|hash| hash < range.start());
            Ok(Entries(block.0.slice(start, block.hashes().partition_point(|hash| hash <= range.end()) - start)))
        };
        (block_of(range.start())..self.cached.len().min(block_of(range.end()) + 1)).map(slice).collect()
    }
}
