//! The rows of a bucket in a window's order.

use std::cell::OnceCell;
use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use operators::keyed::{Groups, Members};

use crate::order::RowOrder;

/// A row's *position* is its place in this order, in which partitions follow each other.
pub struct Sorted {
    members: Members,
    order: RowOrder,
    peer_starts: OnceCell<Vec<bool>>,
}

impl Sorted {
    pub fn new(groups: &Groups, order: RowOrder) -> Self {
        let mut members = groups.members();
        order.sort(&mut members);
        Self { members, order, peer_starts: OnceCell::new() }
    }

    /// Returns the row at each position.
    pub fn rows(&self) -> &[u32] {
        &self.members.rows
    }

    /// Returns the positions of each partition.
    pub fn partitions(&self) -> impl Iterator<Item = Range<usize>> {
        self.members.starts.windows(2).map(|bounds| bounds[0] as usize..bounds[1] as usize)
    }

    /// Returns the positions of each run of rows that tie in a partition's order.
    pub fn peers(&self, partition: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let is_start = self.peer_starts.get_or_init(|| {
            let differs = |pair: &[u32]| self.order.compare(pair[0] as usize, pair[1] as usize).is_ne();
            [true].into_iter().chain(self.rows().windows(2).map(differs)).collect()
        });
        let mut start = partition.start;
        std::iter::from_fn(move || {
            let end = (start + 1..partition.end).find(|&at| is_start[at]).unwrap_or(partition.end);
            (start < partition.end).then(|| std::mem::replace(&mut start, end)..end)
        })
    }

    /// Returns a column's values by position.
    pub fn by_position(&self, column: &dyn Array) -> base::Result<ArrayRef> {
        Ok(take(column, &UInt32Array::from(self.rows().to_vec()), None)?)
    }

    /// Takes a value for each position, and returns the values by row.
    pub fn by_row<T: Copy + Default>(&self, values: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut by_row = vec![T::default(); self.rows().len()];
        let mut rows = self.rows().iter();
        // Unlike a `for` loop, this is fast for nested iterators.
        values.into_iter().for_each(|value| {
            if let Some(&row) = rows.next() {
                by_row[row as usize] = value;
            }
        });
        by_row
    }
}
