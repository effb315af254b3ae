//! Groups the rows of one batch by key.

use std::cmp::Ordering;
use std::sync::Arc;

use base::{Result, error};
use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;

use super::key::{self, KeyColumn};

const MAX_ATTEMPTS: u64 = 16;
const VACANT: u32 = u32::MAX;

pub struct Groups {
    /// Each row's group. Groups are numbered as they first appear.
    pub ids: Vec<u32>,
    /// Each group's first row.
    pub firsts: Vec<u32>,
}

/// Rows ordered by group.
pub struct Members {
    pub rows: Vec<u32>,
    /// Where each group starts in `rows`, and where the last ends.
    pub starts: Vec<u32>,
}

impl Groups {
    /// Groups by hash alone, then checks a column at a time that each row's key is its group's.
    /// That is much faster than comparing keys while probing. If two keys do share a hash, another is tried.
    pub fn new(columns: &[KeyColumn], ungrouped_rows: Option<&BooleanBuffer>, rows: usize) -> Result<Self> {
        if columns.is_empty() {
            return Ok(Self::one(rows));
        }
        for seed in 0..MAX_ATTEMPTS {
            let leaders = first_with_same_hash(&key::hashes(columns, rows, seed), ungrouped_rows);
            if columns.iter().all(|column| column.equals_at(&leaders)) {
                return Ok(Self::numbered(leaders));
            }
        }
        Err(error!("the keys could not be told apart by any of {MAX_ATTEMPTS} hashes"))
    }

    pub fn one(rows: usize) -> Self {
        Self { ids: vec![0; rows], firsts: vec![0; rows.min(1)] }
    }

    pub fn by_all(columns: &[ArrayRef], rows: usize) -> Result<Self> {
        Self::new(&columns.iter().map(KeyColumn::new).collect::<Result<Vec<_>>>()?, None, rows)
    }

    pub fn by(column: &ArrayRef) -> Result<Self> {
        Self::new(&[KeyColumn::new(column)?], None, column.len())
    }

    fn numbered(mut ids: Vec<u32>) -> Self {
        let mut firsts = vec![0; ids.len()];
        let mut count = 0;
        // This loop has no branch, because one would be mispredicted for every other row.
        for row in 0..ids.len() {
            let leader = ids[row] as usize;
            firsts[count] = row as u32;
            ids[row] = count as u32;
            ids[row] = ids[leader];
            count += usize::from(leader == row);
        }
        firsts.truncate(count);
        Self { ids, firsts }
    }

    /// Returns each group's smallest row by `compare`. On a tie, the earlier row wins.
    #[inline]
    pub fn min_rows(&self, compare: impl Fn(usize, usize) -> Ordering) -> Vec<u32> {
        let mut min_rows = self.firsts.clone();
        for (row, &group) in self.ids.iter().enumerate() {
            let held = &mut min_rows[group as usize];
            if *held as usize != row {
                *held = std::hint::select_unpredictable(compare(row, *held as usize).is_lt(), row as u32, *held);
            }
        }
        min_rows
    }

    /// Returns, for each row, how many rows of its group have its value in `column`.
    pub fn frequencies(&self, column: &ArrayRef) -> Result<Vec<u32>> {
        let ids: ArrayRef = Arc::new(UInt32Array::from(self.ids.clone()));
        let alike = Self::new(&[KeyColumn::new(&ids)?, KeyColumn::new(column)?], None, column.len())?;
        let mut counts = vec![0; alike.firsts.len()];
        for &id in &alike.ids {
            counts[id as usize] += 1;
        }
        Ok(alike.ids.iter().map(|&id| counts[id as usize]).collect())
    }

    pub fn members(&self) -> Members {
        Members::new(&self.ids, self.firsts.len())
    }
}

fn first_with_same_hash(hashes: &[u64], ungrouped_rows: Option<&BooleanBuffer>) -> Vec<u32> {
    let mask = (hashes.len() * 3).next_power_of_two() - 1;
    let mut slots = vec![VACANT; mask + 1];
    let leader = |(row, &hash): (usize, &u64)| {
        if ungrouped_rows.is_some_and(|ungrouped_rows| ungrouped_rows.value(row)) {
            return row as u32;
        }
        let mut at = hash as usize & mask;
        loop {
            // A vacant slot takes this row, which then matches itself: one branch serves new keys and known ones.
            let held = slots[at].min(row as u32);
            slots[at] = held;
            if hashes[held as usize] == hash {
                return held;
            }
            at = (at + 1) & mask;
        }
    };
    hashes.iter().enumerate().map(leader).collect()
}

impl Members {
    pub fn new(ids: &[u32], groups: usize) -> Self {
        // This is a counting sort. Group `g` is counted at `g + 2`, so the running sums put its start at `g + 1`.
        // Filling `rows` advances that entry to the group's end, which is the start of group `g + 1`.
        let mut starts = vec![0u32; groups + 2];
        for &id in ids {
            starts[id as usize + 2] += 1;
        }
        for at in 2..starts.len() {
            starts[at] += starts[at - 1];
        }
        let mut rows = vec![0; ids.len()];
        for (row, &id) in ids.iter().enumerate() {
            let next = &mut starts[id as usize + 1];
            rows[*next as usize] = row as u32;
            *next += 1;
        }
        starts.pop();
        Self { rows, starts }
    }

    #[inline]
    pub fn of(&self, group: usize) -> &[u32] {
        &self.rows[self.starts[group] as usize..self.starts[group + 1] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.starts.len() - 1).map(|group| self.of(group))
    }
}
