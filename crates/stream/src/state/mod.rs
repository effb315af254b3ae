//! What a stream remembers: for each step, values by key.
//!
//! A micro-batch writes only the entries that it has changed, as a new [`Run`], so a checkpoint's cost follows
//! the batch. Runs are sorted by the key's hash, and so are a batch's keys; a lookup is one pass along each run,
//! which is quick in memory and reads a file from front to back. Runs of like size are merged now and then,
//! without the entries that have been replaced or have expired.

mod keys;
mod run;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, interleave_record_batch};
use datafusion::execution::TaskContext;
pub use keys::Keys;
use run::Run;
pub use run::{Entries, RUN_EXTENSION};
use runtime::memory_limit;

/// This many runs of one size class are merged into one run of the next class.
const FAN_IN: usize = 8;
const MAX_MERGED_BYTES: usize = 4 << 20;
/// The expiry of an entry that is never forgotten.
pub const NEVER: i64 = i64::MAX;

/// For each store, its runs' files, oldest first.
pub type Files = BTreeMap<String, Vec<String>>;

/// All the stores of a stream. A clone is cheap and independent, so a failed batch leaves the original as it was.
#[derive(Clone)]
pub struct State {
    folder: PathBuf,
    context: Arc<TaskContext>,
    stores: BTreeMap<String, Store>,
}

/// The entries of one step, as runs from oldest to newest.
#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    context: Arc<TaskContext>,
    runs: Vec<Arc<Run>>,
}

/// The entries that a lookup has found.
pub struct Found {
    blocks: Vec<RecordBatch>,
    /// For each entry, the position of its key among those that were looked up.
    pub ids: Vec<usize>,
}

impl State {
    pub fn open(folder: &Path, files: &Files, context: Arc<TaskContext>) -> Result<Self> {
        let mut state = Self { folder: folder.to_owned(), context: context.clone(), stores: BTreeMap::new() };
        for (name, runs) in files {
            let runs = runs.iter().map(|file| Run::open(folder, file, &context).map(Arc::new));
            state.store(name).runs = runs.collect::<Result<_>>()?;
        }
        Ok(state)
    }

    pub fn store(&mut self, name: &str) -> &mut Store {
        let empty = || Store { folder: self.folder.clone(), context: self.context.clone(), runs: Vec::new() };
        self.stores.entry(name.to_owned()).or_insert_with(empty)
    }

    pub fn files(&self) -> Files {
        let names = |store: &Store| store.runs.iter().map(|run| run.name.clone()).collect();
        self.stores.iter().map(|(name, store)| (name.clone(), names(store))).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.stores.values().flat_map(|store| &store.runs).map(|run| run.bytes).sum()
    }

    /// Merges runs, and forgets what has expired before the watermark.
    pub fn compact(&mut self, watermark: i64) -> Result<()> {
        self.stores.values_mut().try_for_each(|store| store.compact(watermark))
    }
}

impl Store {
    /// Looks up the newest entry of each key, unless it has expired before the watermark.
    pub fn find(&self, keys: &Keys, watermark: i64) -> Result<Found> {
        self.search(keys, watermark, true)
    }

    /// Adds the keys that are not stored yet, and marks the first row of each. `expiry` is called with a key's first
    /// row.
    pub fn add_new(&mut self, keys: &Keys, expiry: impl Fn(usize) -> i64, watermark: i64) -> Result<BooleanArray> {
        let mut is_new = vec![true; keys.len()];
        for id in self.search(keys, watermark, false)?.ids {
            is_new[id] = false;
        }
        let mut is_first = vec![false; keys.ids.len()];
        for (&row, &is_new) in keys.firsts.iter().zip(&is_new) {
            is_first[row as usize] = is_new;
        }
        self.add([Ok(Entries(filter_record_batch(&entries(keys, expiry, Vec::new())?, &is_new.into())?))].into_iter())?;
        Ok(is_first.into())
    }

    /// Stores each key with its row of the `values`.
    pub fn put(&mut self, keys: &Keys, expiry: impl Fn(usize) -> i64, values: Vec<ArrayRef>) -> Result<()> {
        self.add([entries(keys, expiry, values).map(Entries)].into_iter())
    }

    fn add(&mut self, pieces: impl Iterator<Item = Result<Entries>>) -> Result<()> {
        self.runs.extend(Run::write(&self.folder, pieces, &self.context)?.map(Arc::new));
        Ok(())
    }

    /// Returns a version to pass to [`Self::scan`]. It is valid until the next compaction.
    pub fn version(&self) -> usize {
        self.runs.len()
    }

    /// Reads the newest entry of each key that was written since a version, and expires in the range.
    pub fn scan(&self, since: usize, expiries: Range<i64>) -> impl Iterator<Item = Result<Entries>> + use<> {
        let runs = self.runs[since..].to_vec();
        let bytes: u64 = runs.iter().map(|run| run.bytes).sum();
        let count = bytes.div_ceil(MAX_MERGED_BYTES.min(memory_limit(&self.context) / 32) as u64);
        let start = move |part: u64| (part << 32) / count;
        let merged = move |part| {
            let hashes = start(part) as u32..=(start(part + 1) - 1) as u32;
            let slices = runs.iter().rev().map(|run| run.slices(&hashes)).collect::<Result<Vec<_>>>()?;
            newest(&slices.concat(), &expiries)
        };
        (0..count).filter_map(move |part| merged(part).transpose())
    }

    fn search(&self, keys: &Keys, watermark: i64, wants_values: bool) -> Result<Found> {
        let mut found = Found { blocks: Vec::new(), ids: Vec::new() };
        let hashes = &keys.hashes.values()[..];
        let mut missing = Vec::from_iter(0..keys.len() as u32);
        for run in self.runs.iter().rev() {
            let asked = std::mem::take(&mut missing);
            let mut rest = &asked[..];
            for (number, last) in run.index.last_hashes.iter().enumerate() {
                let here;
                (here, rest) = rest.split_at(rest.partition_point(|&id| hashes[id as usize] <= *last));
                if here.is_empty() {
                    continue;
                }
                let block = run.block(number)?;
                let (own, own_keys, expiries, mut at) = (block.hashes(), block.keys(), block.expiries(), 0);
                let mut rows = Vec::new();
                for id in here.iter().map(|&id| id as usize) {
                    at += count_below(&own[at..], hashes[id]);
                    let mut alike = (at..own.len()).take_while(|&row| own[row] == hashes[id]);
                    match alike.find(|&row| own_keys.value(row) == keys.bytes.value(id)) {
                        Some(row) if expiries[row] >= watermark => {
                            found.ids.push(id);
                            if wants_values {
                                rows.push((0, row));
                            }
                        }
                        Some(_) => {}
                        None => missing.push(id as u32),
                    }
                }
                // The rows are copied out, since a block that came from disk must not stay in memory.
                if !rows.is_empty() {
                    found.blocks.push(types::compact_batch(&interleave_record_batch(&[&block.0], &rows)?)?);
                }
            }
            missing.extend(rest);
        }
        Ok(found)
    }

    fn compact(&mut self, watermark: i64) -> Result<()> {
        // An entry never expires before an older one of its key, so dropping it uncovers none.
        self.runs.retain(|run| run.index.last_expiry >= watermark);
        let class = |run: &Arc<Run>| (run.index.rows / 1024).checked_ilog(FAN_IN).map_or(0, |class| class + 1);
        for max_class in 0..=self.runs.iter().map(class).max().unwrap_or(0) {
            let first = self.runs.len() - self.runs.iter().rev().take_while(|run| class(run) <= max_class).count();
            if self.runs.len() - first >= FAN_IN {
                let merged = self.scan(first, watermark..NEVER);
                self.runs.truncate(first);
                self.add(merged)?;
            }
        }
        Ok(())
    }
}

impl Found {
    /// Returns the entries' values a block at a time, with the key of each row.
    pub fn values(&self) -> impl Iterator<Item = (&[ArrayRef], &[usize])> {
        self.blocks.iter().scan(&self.ids[..], |ids, block| {
            Some((&block.columns()[Entries::FIRST_VALUE..], ids.split_off(..block.num_rows())?))
        })
    }
}

fn entries(keys: &Keys, expiry: impl Fn(usize) -> i64, values: Vec<ArrayRef>) -> Result<RecordBatch> {
    let expiries = Int64Array::from_iter_values(keys.firsts.iter().map(|&row| expiry(row as usize)));
    let fixed: [ArrayRef; 3] = [Arc::new(keys.hashes.clone()), Arc::new(keys.bytes.clone()), Arc::new(expiries)];
    let names = ["hash", "key", "expiry"].map(String::from).into_iter().chain((0..).map(|at| format!("value{at}")));
    let columns = names.zip(fixed.into_iter().chain(values)).map(|(name, column)| (name, column, true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Counts the hashes below `hash`. The count is nearly always small, and comparing eight at once has no branch to
/// mispredict.
#[inline]
fn count_below(sorted: &[u32], hash: u32) -> usize {
    let (eights, rest) = sorted.as_chunks::<8>();
    let passed = eights.iter().take_while(|eight| eight[7] < hash).count();
    let below = |hashes: &[u32]| hashes.iter().filter(|own| **own < hash).count();
    passed * 8 + eights.get(passed).map_or_else(|| below(rest), |eight| below(eight))
}

/// Merges the `slices`, keeping each key's first entry that expires in the range. A range that ends at [`NEVER`]
/// includes it.
fn newest(slices: &[Entries], expiries: &Range<i64>) -> Result<Option<Entries>> {
    let mut places = Vec::new();
    let mut order = Vec::new();
    for (number, slice) in slices.iter().enumerate() {
        for (row, (hash, expiry)) in slice.hashes().iter().zip(slice.expiries()).enumerate() {
            if expiries.contains(&(NEVER - 1).min(*expiry)) {
                order.push(u64::from(*hash) << 32 | places.len() as u64);
                places.push((number, row));
            }
        }
    }
    // This sort makes use of the slices being sorted already.
    order.sort();
    let key = |&(slice, row): &(usize, usize)| slices[slice].keys().value(row);
    let mut kept = Vec::with_capacity(order.len());
    for alike in order.chunk_by(|a, b| a >> 32 == b >> 32) {
        let from = kept.len();
        for place in alike.iter().map(|entry| places[*entry as u32 as usize]) {
            if kept[from..].iter().all(|known| key(known) != key(&place)) {
                kept.push(place);
            }
        }
    }
    let batches: Vec<_> = slices.iter().map(|slice| &slice.0).collect();
    Ok((!kept.is_empty()).then(|| interleave_record_batch(&batches, &kept)).transpose()?.map(Entries))
}
