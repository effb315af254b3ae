//! Finds the records that one rule links.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use base::time::Tz;
use base::{Error, Result, error, names};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{filter_record_batch, take_arrays};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::execution::TaskContext;
use futures::StreamExt;
use runtime::Stored;

use super::MatchOptions;
use super::entities::Sets;
use super::rules::{PairTest, Rule};
use crate::blanks::Blanks;
use crate::keyed::{self, Batches, Bucket, Groups, Keyed};

const PAIRS_AT_ONCE: usize = 16 << 10;

/// Its batches hold the record's number, the rule's keys, and the columns that its condition reads. It gives just
/// enough links to join each set of linked records.
pub struct Linker {
    rule: Rule,
    number: usize,
    keys: Vec<usize>,
    blanks: Blanks,
    max_shared: usize,
    zone: Tz,
    linked_pairs: AtomicU64,
}

/// Returns the records of each link in a batch of links.
pub fn pairs(links: &RecordBatch) -> impl Iterator<Item = (u32, u32)> {
    let [a, b] = [0, 1].map(|at| links.column(at).as_primitive::<UInt32Type>().values().iter().copied());
    a.zip(b)
}

impl Linker {
    pub fn new(rule: Rule, number: usize, options: &MatchOptions, zone: Tz) -> Self {
        let keys = (1..=rule.keys.len()).collect();
        let blanks = options.blanks.clone().unwrap_or(Blanks::Usual);
        Self { rule, number, keys, blanks, max_shared: options.max_shared, zone, linked_pairs: AtomicU64::new(0) }
    }

    /// Returns how many pairs meet the rule, once all links have been read.
    pub fn linked_pairs(&self) -> u64 {
        self.linked_pairs.load(Ordering::Relaxed)
    }

    pub fn links(self: Arc<Self>, records: &[(u32, Stored)], context: Arc<TaskContext>) -> Batches {
        let threads = context.session_config().target_partitions();
        let tested = self.rule.pair_test.iter().flat_map(|test| &test.columns);
        let wanted: Vec<usize> = self.rule.keys.iter().chain(tested).copied().collect();
        let input = |thread: usize| {
            let own: Vec<_> = records.iter().skip(thread).step_by(threads).cloned().collect();
            let wanted = wanted.clone();
            let read = move |(first, stored): (u32, Stored)| {
                let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(first..first + stored.rows() as u32));
                types::numbered_batch([&[numbers], stored.read_columns(&wanted)?.columns()].concat(), stored.rows())
            };
            futures::stream::iter(own).map(read).boxed()
        };
        keyed::run(self, (0..threads).map(input).collect(), context)
    }

    fn filled(&self, key: &ArrayRef) -> Result<BooleanBuffer> {
        let usable = self.blanks.for_type(key.data_type(), self.zone).filled(key, self.zone)?;
        if self.blanks == Blanks::Usual || !types::is_text(key.data_type()) {
            return Ok(usable);
        }
        let text = types::views(key)?;
        Ok(&usable & &BooleanBuffer::collect_bool(text.len(), |row| text.value(row).bytes().any(|byte| byte != b' ')))
    }

    fn too_common(&self, batch: &RecordBatch, row: usize, count: usize) -> Error {
        let values: Vec<_> =
            self.keys.iter().map(|&at| names::shown(&types::format::value(batch.column(at), row))).collect();
        error!(
            "{count} records have {} for `{}` in rule {}, and `maxShared` is {}",
            values.join(", "),
            self.rule.text,
            self.number,
            self.max_shared
        )
        .hint("if that is a placeholder, list it in `blanks`; otherwise make the rule stricter, or raise `maxShared`")
        .with_kind(base::ErrorKind::Data)
    }

    /// Tests each pair within a group, and joins those that meet the condition. Returns how many do.
    fn join_pairs(&self, test: &PairTest, batch: &RecordBatch, groups: &Groups, sets: &mut Sets) -> Result<u64> {
        let columns = &batch.columns()[1 + self.keys.len()..];
        let holds = |a: &[ArrayRef], b: &[ArrayRef], count: usize| {
            let outcome = (test.condition)(&types::numbered_batch([a, b].concat(), count)?)?;
            let values = outcome.as_boolean().values();
            Ok::<_, Error>(outcome.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner()))
        };
        let mut linked = 0;
        let mut flush = |firsts: &mut Vec<u32>, seconds: &mut Vec<u32>| {
            let [firsts, seconds] = [firsts, seconds].map(|rows| UInt32Array::from(std::mem::take(rows)));
            let (a, b) = (take_arrays(columns, &firsts, None)?, take_arrays(columns, &seconds, None)?);
            let mut is_linked = holds(&a, &b, firsts.len())?;
            if !test.is_symmetric {
                is_linked = &is_linked | &holds(&b, &a, firsts.len())?;
            }
            for pair in is_linked.set_indices() {
                sets.join(firsts.value(pair), seconds.value(pair));
                linked += 1;
            }
            Ok::<_, Error>(())
        };
        let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
        for rows in groups.members().iter() {
            for (at, &row) in rows.iter().enumerate().skip(1) {
                seconds.extend(&rows[..at]);
                firsts.resize(seconds.len(), row);
                if firsts.len() >= PAIRS_AT_ONCE {
                    flush(&mut firsts, &mut seconds)?;
                }
            }
        }
        if !firsts.is_empty() {
            flush(&mut firsts, &mut seconds)?;
        }
        Ok(linked)
    }
}

impl Keyed for Linker {
    fn prepare(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let mut is_usable = BooleanBuffer::new_set(batch.num_rows());
        for &at in &self.keys {
            is_usable = &is_usable & &self.filled(batch.column(at))?;
        }
        Ok(filter_record_batch(&batch, &is_usable.into())?)
    }

    fn keys(&self) -> &[usize] {
        &self.keys
    }

    fn can_shrink(&self) -> bool {
        false
    }

    fn finish(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        let mut sizes = vec![0; groups.firsts.len()];
        for &id in &groups.ids {
            sizes[id as usize] += 1;
        }
        if let Some((&size, &row)) = sizes.iter().zip(&groups.firsts).max().filter(|(size, _)| **size > self.max_shared)
        {
            return Err(self.too_common(batch, row as usize, size));
        }
        let (leaders, linked): (Vec<u32>, u64) = match &self.rule.pair_test {
            None => (
                groups.ids.iter().map(|&id| groups.firsts[id as usize]).collect(),
                sizes.iter().map(|size| (size * (size - 1) / 2) as u64).sum(),
            ),
            Some(test) => {
                let mut sets = Sets::new(batch.num_rows());
                let linked = self.join_pairs(test, batch, groups, &mut sets)?;
                (sets.into_leaders(), linked)
            }
        };
        self.linked_pairs.fetch_add(linked, Ordering::Relaxed);
        let records = batch.column(0).as_primitive::<UInt32Type>().values();
        let followers = leaders.iter().enumerate().filter(|(row, leader)| *row != **leader as usize);
        let (a, b): (Vec<u32>, Vec<u32>) =
            followers.map(|(row, &leader)| (records[row], records[leader as usize])).unzip();
        let count = a.len();
        types::numbered_batch(vec![Arc::new(UInt32Array::from(a)), Arc::new(UInt32Array::from(b))], count)
    }

    fn finish_large(&self, group: &mut Bucket, _: usize) -> Result<Option<Batches>> {
        if group.rows() > self.max_shared {
            Err(self.too_common(&group.first_row()?, 0, group.rows()))
        } else {
            Ok(None)
        }
    }
}
