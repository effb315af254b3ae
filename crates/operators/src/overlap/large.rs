//! Sweeps one group that is too large for memory. Its points are sorted in runs on disk, and merged as they are read.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use base::{Error, Result};
use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::ArrowPrimitiveType;
use runtime::{SpillFile, Spilled};

use super::Output;
use super::islands::{Intervals, Islands, Points};
use super::sweep::{Island, events};
use crate::keyed::{Bucket, pick};

/// Each run has one block of this many points in memory.
const BLOCK_POINTS: usize = 2048;

/// A sorted run, at its next point.
struct Run<P> {
    next: P,
    block: std::vec::IntoIter<P>,
    blocks: std::vec::IntoIter<Spilled>,
}

impl<P: ArrowNativeTypeOp> Ord for Run<P> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.next.compare(self.next)
    }
}

impl<P: ArrowNativeTypeOp> PartialOrd for Run<P> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<P: ArrowNativeTypeOp> PartialEq for Run<P> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<P: ArrowNativeTypeOp> Eq for Run<P> {}

/// Moves a run to its next point, and says whether it had one. A failure ends the run, and is left in `failure`.
fn advance<T: ArrowPrimitiveType>(run: &mut Run<T::Native>, failure: &RefCell<Option<Error>>) -> bool {
    if run.block.len() == 0 {
        match run.blocks.next().map(|block| block.read()) {
            Some(Ok(block)) => run.block = block.column(0).as_primitive::<T>().values().to_vec().into_iter(),
            Some(Err(error)) => _ = failure.replace(Some(error)),
            None => {}
        }
    }
    let Some(next) = run.block.next() else { return false };
    run.next = next;
    true
}

fn merged<T: ArrowPrimitiveType>(
    runs: Vec<Vec<Spilled>>,
    failure: &RefCell<Option<Error>>,
) -> impl Iterator<Item = T::Native> {
    let start = |blocks: Vec<Spilled>| {
        let mut run = Run { next: T::Native::ZERO, block: Vec::new().into_iter(), blocks: blocks.into_iter() };
        advance::<T>(&mut run, failure).then_some(run)
    };
    let mut runs: BinaryHeap<_> = runs.into_iter().filter_map(start).collect();
    std::iter::from_fn(move || {
        let mut smallest = runs.peek_mut()?;
        let point = smallest.next;
        if !advance::<T>(&mut smallest, failure) {
            PeekMut::pop(smallest);
        }
        Some(point)
    })
}

impl Islands {
    /// Sweeps one group, holding about `room` bytes at a time, and writes the result to a spill file.
    pub(super) fn sweep_large<T: ArrowPrimitiveType>(&self, group: &Bucket, room: usize) -> Result<Vec<Spilled>> {
        let file = SpillFile::new()?;
        let rules = self.rules::<T>()?;
        let failure = RefCell::new(None);
        let (runs, key) = self.sorted_runs::<T>(group, room, &file)?;
        let events = events(runs.map(|runs| merged::<T>(runs, &failure)));
        let mut results = Vec::new();
        let max_rows = room / 4 / size_of::<Island<T::Native>>();
        let with_key = |added: Vec<ArrayRef>| {
            let sources = UInt32Array::from_value(0, added[0].len());
            Ok(vec![file.write(&self.lay_out(key.columns(), added, &sources)?)?])
        };
        let mut keep = |written: Result<Vec<Spilled>>| match written {
            Ok(written) => results.extend(written),
            Err(error) => _ = failure.replace(Some(error)),
        };
        if self.overlap.output == Output::Timeline {
            let mut stretches = Vec::new();
            rules.stretches(events, |stretch| {
                if stretches.len() == max_rows {
                    keep(self.stretch_columns::<T>(&std::mem::take(&mut stretches)).and_then(with_key));
                }
                stretches.push(stretch);
            });
            keep(self.stretch_columns::<T>(&stretches).and_then(with_key));
        } else {
            let write = |islands: &[Island<T::Native>], next_start| match self.overlap.output {
                Output::Rows => self.rows_of::<T>(islands, next_start, group, &file),
                _ => self.island_columns::<T>(islands).and_then(with_key),
            };
            let mut islands: Vec<Island<T::Native>> = Vec::new();
            rules.islands(events, |island| {
                // Islands that start together stay together, so that a row's start tells its block.
                if islands.len() >= max_rows && islands.last().is_some_and(|last| last.start < island.start) {
                    keep(write(&std::mem::take(&mut islands), Some(island.start)));
                }
                islands.push(island);
            });
            keep(write(&islands, None));
        }
        failure.into_inner().map_or(Ok(results), Err)
    }

    /// Writes the sorted runs of the starts, of the ends and of the instants. Returns them with the kept columns of one
    /// row.
    fn sorted_runs<T: ArrowPrimitiveType>(
        &self,
        group: &Bucket,
        room: usize,
        file: &Arc<SpillFile>,
    ) -> Result<([Vec<Vec<Spilled>>; 3], RecordBatch)> {
        let (mut runs, mut points): ([Vec<_>; 3], Points<T::Native>) = Default::default();
        let mut pieces = group.pieces().peekable();
        let rules = self.rules::<T>()?;
        while let Some(piece) = pieces.next() {
            let piece = piece?;
            points.add(&Intervals::<T>::of(&piece), 0..piece.num_rows() as u32, rules);
            if pieces.peek().is_none()
                || points.0.iter().map(|points| size_of_val(&points[..])).sum::<usize>() > room / 2
            {
                points.sort();
                for (runs, points) in runs.iter_mut().zip(&mut points.0) {
                    let write = |block: &[T::Native]| {
                        let block: ArrayRef = Arc::new(PrimitiveArray::<T>::from_iter_values(block.iter().copied()));
                        file.write(&RecordBatch::try_from_iter([("point", block)])?)
                    };
                    runs.push(points.chunks(BLOCK_POINTS).map(write).collect::<Result<_>>()?);
                    points.clear();
                }
            }
        }
        Ok((runs, group.first_row()?.project(&Vec::from_iter(0..self.kept.len()))?))
    }

    /// Writes the group's rows that belong to some successive islands, with their island's columns added.
    fn rows_of<T: ArrowPrimitiveType>(
        &self,
        islands: &[Island<T::Native>],
        next_start: Option<T::Native>,
        group: &Bucket,
        file: &Arc<SpillFile>,
    ) -> Result<Vec<Spilled>> {
        let rules = self.rules::<T>()?;
        let added = self.island_columns::<T>(islands)?;
        let write = |piece: Result<RecordBatch>| {
            let piece = piece?;
            let intervals = Intervals::<T>::of(&piece);
            let place = |row: u32| {
                let (start, end) = intervals.at(row);
                let is_inside = islands.first()?.start <= start && next_start.is_none_or(|next| start < next);
                is_inside.then(|| (row, rules.island_of(islands, start, end) as u32))
            };
            let (rows, sources): (Vec<_>, Vec<_>) = (0..piece.num_rows() as u32).filter_map(place).unzip();
            file.write(&self.lay_out(
                &pick(&piece, rows)?.columns()[..self.kept.len()],
                added.clone(),
                &sources.into(),
            )?)
        };
        group.pieces().map(write).collect()
    }
}
