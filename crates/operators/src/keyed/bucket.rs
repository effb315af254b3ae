//! All rows of some keys, in memory and on disk.

use std::sync::Arc;

use base::{Result, error};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::execution::memory_pool::MemoryReservation;
use runtime::{Packed, Spilled};

use super::{Keyed, groups_of, pick};

/// Rows in memory, counted against the pool for as long as any bucket has some of them.
pub(super) struct Held {
    pub rows: Packed,
    pub reservation: MemoryReservation,
}

/// Some rows of a bucket. A piece is never empty.
pub(super) enum Piece {
    /// Rows in memory, and the index of the part of them that belongs to this bucket.
    Memory(Arc<Held>, usize),
    Disk(Spilled),
}

impl Piece {
    pub fn read(&self) -> Result<RecordBatch> {
        match self {
            Self::Memory(held, part) => Packed::unpack(&[(&held.rows, *part)]),
            Self::Disk(spilled) => spilled.read(),
        }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Memory(held, part) => held.rows.rows(*part).len(),
            Self::Disk(spilled) => spilled.rows,
        }
    }
}

#[derive(Default)]
pub struct Bucket {
    pub(super) pieces: Vec<Piece>,
    /// How often the bucket's rows have been scattered; each time uses another hash.
    pub(super) level: u64,
    /// Whether scattering them again may rule some out.
    pub(super) may_shrink: bool,
}

impl Bucket {
    pub fn rows(&self) -> usize {
        self.pieces.iter().map(Piece::rows).sum()
    }

    /// Estimates the bytes that the bucket takes once it is read.
    pub fn bytes(&self) -> usize {
        let bytes = |piece: &Piece| match piece {
            Piece::Memory(held, part) => held.rows.unpacked_bytes(*part),
            Piece::Disk(spilled) => spilled.bytes,
        };
        self.pieces.iter().map(bytes).sum()
    }

    pub fn read(mut self) -> Result<RecordBatch> {
        let held = self.take_held()?;
        join(&self.pieces().chain(held.map(Ok)).collect::<Result<Vec<_>>>()?)
    }

    /// Reads the bucket's rows, one piece at a time.
    pub fn pieces(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.pieces.iter().map(Piece::read)
    }

    /// Reads the bucket's rows, and frees each piece once it is read.
    pub fn into_pieces(self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.pieces.into_iter().map(|piece| piece.read())
    }

    pub fn first_row(&self) -> Result<RecordBatch> {
        types::compact_batch(&pick(&join(&self.pieces().take(1).collect::<Result<Vec<_>>>()?)?, vec![0])?)
    }

    pub(super) fn has_one_key(&self, work: &dyn Keyed) -> Result<bool> {
        if self.rows() == 1 {
            return Ok(true);
        }
        let first = self.first_row()?;
        for piece in self.pieces() {
            if groups_of(work, &join(&[first.clone(), piece?])?)?.firsts.len() > 1 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Takes out the rows that are in memory, as one batch.
    pub(super) fn take_held(&mut self) -> Result<Option<RecordBatch>> {
        let held: Vec<_> = self.pieces.extract_if(.., |piece| matches!(piece, Piece::Memory(..))).collect();
        let parts = held.iter().filter_map(|piece| match piece {
            Piece::Memory(held, part) => Some((&held.rows, *part)),
            Piece::Disk(_) => None,
        });
        if held.is_empty() {
            return Ok(None);
        }
        Ok(Some(Packed::unpack(&parts.collect::<Vec<_>>())?))
    }
}

pub fn join(batches: &[RecordBatch]) -> Result<RecordBatch> {
    match batches {
        [] => Err(error!("a bucket has no rows")),
        [only] => Ok(only.clone()),
        [first, ..] => Ok(concat_batches(first.schema_ref(), batches)?),
    }
}
