//! An index that finds the rows with `low <= x` and `high >= y`. That is a point in an interval, an interval round a
//! point, or two intervals that overlap.

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, make_comparator};
use datafusion::arrow::compute::SortOptions;
use operators::keyed::Members;

use crate::order::{Ordinals, RowOrder};

/// A column with its rows in ascending order, nulls last.
struct SortedColumn {
    values: ArrayRef,
    rows: Vec<u32>,
    /// The numbers that stand for the values of `rows`, if they do so exactly.
    numbers: Option<Vec<u64>>,
}

const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

fn exact_numbers(values: &ArrayRef) -> Option<Vec<u64>> {
    Ordinals::of(values).filter(|ordinals| ordinals.is_exact).map(|ordinals| ordinals.numbers)
}

impl SortedColumn {
    /// Rows with a null are left out, since they match nothing.
    fn new(values: ArrayRef) -> Result<Self> {
        let mut all = Members::new(&vec![0; values.len()], 1);
        RowOrder::new(std::slice::from_ref(&values), &[ASCENDING], values.len())?.sort(&mut all);
        let mut rows = all.rows;
        rows.truncate(values.len() - values.logical_null_count());
        let numbers = exact_numbers(&values).map(|numbers| rows.iter().map(|&row| numbers[row as usize]).collect());
        Ok(Self { values, rows, numbers })
    }

    /// Counts, for each needle, the values that are less than it, or also those that are equal.
    fn count_below(&self, needles: &ArrayRef, or_equal: bool) -> Result<Vec<u32>> {
        if let (Some(numbers), Some(needles)) = (&self.numbers, exact_numbers(needles)) {
            let count = |needle: u64| numbers.partition_point(|&own| (own < needle) | (or_equal & (own == needle)));
            return Ok(needles.into_iter().map(|needle| count(needle) as u32).collect());
        }
        let order = make_comparator(&self.values, needles, ASCENDING)?;
        let is_below = |row: u32, needle| {
            if or_equal { order(row as usize, needle).is_le() } else { order(row as usize, needle).is_lt() }
        };
        Ok((0..needles.len()).map(|needle| self.rows.partition_point(|&row| is_below(row, needle)) as u32).collect())
    }
}

pub struct IntervalIndex {
    /// The rows, in the order in which they are searched. A missing bound leaves them as they are.
    rows: Vec<u32>,
    lows: Option<SortedColumn>,
    highs: Option<SortedColumn>,
    /// For each of `rows`, how many rows come before it when they are sorted by `high`, plus one. A null has zero.
    high_ranks: Vec<u32>,
    /// For each of `rows`, how many rows there are up to the nearest earlier one with a greater rank.
    skips: Vec<u32>,
}

/// The state of a search for one needle.
#[derive(Clone, Copy)]
pub struct Search {
    /// The first so many of the index's rows are still to be looked at.
    remaining: u32,
    /// A row matches if its rank by `high` is above this.
    too_low: u32,
}

impl IntervalIndex {
    pub fn new(lows: Option<ArrayRef>, highs: Option<ArrayRef>, count: usize) -> Result<Self> {
        let lows = lows.map(SortedColumn::new).transpose()?;
        let highs = highs.map(SortedColumn::new).transpose()?;
        let mut ranks = vec![u32::from(highs.is_none()); count];
        for (&row, rank) in highs.iter().flat_map(|highs| &highs.rows).zip(1..) {
            ranks[row as usize] = rank;
        }
        let rows = lows.as_ref().or(highs.as_ref()).map(|sorted| sorted.rows.clone()).unwrap_or_default();
        let high_ranks: Vec<_> = rows.iter().map(|&row| ranks[row as usize]).collect();
        let mut skips: Vec<u32> = Vec::with_capacity(rows.len());
        for (at, rank) in high_ranks.iter().enumerate() {
            let mut earlier = at;
            while earlier > 0 && high_ranks[earlier - 1] <= *rank {
                earlier = skips[earlier - 1] as usize;
            }
            skips.push(earlier as u32);
        }
        Ok(Self { rows, lows, highs, high_ranks, skips })
    }

    /// Starts a search for each of `count` needles. `x` and `y` are given if the index has `low` and `high`.
    pub fn searches(&self, x: Option<ArrayRef>, y: Option<ArrayRef>, count: usize) -> Result<Vec<Search>> {
        let mut searches = vec![Search { remaining: self.rows.len() as u32, too_low: 0 }; count];
        if let (Some(lows), Some(x)) = (&self.lows, &x) {
            for (search, below) in searches.iter_mut().zip(lows.count_below(x, true)?) {
                search.remaining = below;
            }
        }
        if let (Some(highs), Some(y)) = (&self.highs, &y) {
            for (search, below) in searches.iter_mut().zip(highs.count_below(y, false)?) {
                search.too_low = below;
            }
        }
        for nulls in x.iter().chain(&y).filter_map(|needles| needles.logical_nulls()) {
            for row in (!nulls.inner()).set_indices() {
                searches[row].remaining = 0;
            }
        }
        Ok(searches)
    }

    /// Returns the search's next row.
    #[inline]
    pub fn next(&self, search: &mut Search) -> Option<u32> {
        loop {
            let at = search.remaining.checked_sub(1)? as usize;
            if self.high_ranks[at] > search.too_low {
                search.remaining -= 1;
                return Some(self.rows[at]);
            }
            search.remaining = self.skips[at];
        }
    }
}
