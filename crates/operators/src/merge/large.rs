//! Merges one key whose records are too many for memory. Most strategies need only the records that win so far.
//! `sum` and `frequent` each take another pass.

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::kernels::numeric::add;
use datafusion::arrow::datatypes::DataType;
use types::{Caster, Strictness};

use super::golden::{GoldenRecords, Settled};
use super::options::Strategy;
use super::strategy::{Records, overflow};
use crate::keyed::{Bucket, Groups, Keyed, hashes_of, join, pick};

/// Values that are too many to count at once are counted in this many shares.
const SHARES: u64 = 4;

/// The best record of each value, and how many records have that value.
type Tally = (RecordBatch, Vec<u64>);

impl GoldenRecords {
    pub(super) fn merge_large(&self, group: &Bucket, room: usize) -> Result<RecordBatch> {
        let mut kept = group.first_row()?.slice(0, 0);
        for piece in group.pieces() {
            let all = join(&[kept, piece?])?;
            kept = types::compact_batch(&self.shrink(&all, &Groups::one(all.num_rows()))?)?;
        }
        let mut settled = Vec::new();
        for choice in &self.merge.choices {
            settled.push(match (&choice.sum_type, choice.strategy) {
                (Some(sum_type), _) => Some(Settled::Values(self.total(group, choice.columns[0], sum_type)?)),
                (_, Strategy::Frequent) if let Some(record) = self.most_frequent(group, choice.columns[0], room)? => {
                    kept = join(&[kept, record])?;
                    Some(Settled::Suppliers(vec![kept.num_rows() as u32 - 1]))
                }
                _ => None,
            });
        }
        self.assemble(&kept, &Groups::one(kept.num_rows()), settled)
    }

    fn total(&self, group: &Bucket, column: usize, sum_type: &DataType) -> Result<ArrayRef> {
        let wide = match sum_type {
            DataType::Int64 => DataType::Decimal128(38, 0),
            DataType::Decimal128(_, scale) => DataType::Decimal128(38, *scale),
            other => other.clone(),
        };
        let first = group.first_row()?;
        let mut total = new_null_array(&wide, 1);
        let too_large = || overflow(&first, column, sum_type);
        for piece in group.pieces() {
            let piece = piece?;
            let part = Records::new(&self.merge, &piece, &Groups::one(piece.num_rows()))?.sum(column, &wide)?;
            total = match (total.is_null(0), part.is_null(0)) {
                (true, _) => part,
                (_, true) => total,
                _ => add(&total, &part).map_err(|_| too_large())?,
            };
        }
        Caster::new(self.merge.zone, Strictness::Exact).cast(&total, sum_type).map_err(|_| too_large())
    }

    /// Returns the best record that has the column's most frequent value, or None if the column is blank in all
    /// records.
    fn most_frequent(&self, group: &Bucket, column: usize, room: usize) -> Result<Option<RecordBatch>> {
        let mut shares = vec![(1, 0)];
        let mut best: Tally = (group.first_row()?.slice(0, 0), Vec::new());
        while let Some((count, share)) = shares.pop() {
            let Some((records, counts)) = self.tally(group, column, (count, share), room)? else {
                shares.extend((0..SHARES).map(|part| (count * SHARES, share + part * count)));
                continue;
            };
            let (records, counts) = (join(&[best.0.clone(), records])?, [best.1.clone(), counts].concat());
            let ranking = Records::ranking(&self.merge, &records)?;
            let winner = Groups::one(counts.len())
                .min_rows(|a, b| counts[b].cmp(&counts[a]).then_with(|| ranking.compare(a, b)));
            let count = winner.iter().map(|&row| counts[row as usize]).collect();
            best = (types::compact_batch(&pick(&records, winner)?)?, count);
        }
        Ok(if best.0.num_rows() > 0 { Some(best.0) } else { None })
    }

    /// Counts the values whose hash leaves `share` when divided by `shares`. Returns None if they need too much of
    /// `room`.
    fn tally(&self, group: &Bucket, column: usize, (shares, share): (u64, u64), room: usize) -> Result<Option<Tally>> {
        let mut batches = Vec::new();
        let mut counts = Vec::new();
        let mut pieces = group.pieces().peekable();
        let mut waiting_bytes = 0;
        while let Some(piece) = pieces.next() {
            let piece = piece?;
            let filled = self.merge.blanks[column].filled(piece.column(column), self.merge.zone)?;
            let hashes = hashes_of(piece.column(column))?;
            let rows = filled.set_indices().filter(|&row| hashes[row] % shares == share).map(|row| row as u32);
            let piece = types::compact_batch(&pick(&piece, rows.collect())?)?;
            counts.resize(counts.len() + piece.num_rows(), 1);
            waiting_bytes += piece.get_array_memory_size();
            batches.push(piece);
            if waiting_bytes < room / 4 && pieces.peek().is_some() {
                continue;
            }
            let records = join(&batches)?;
            let values = Groups::by(records.column(column))?;
            let ranking = Records::ranking(&self.merge, &records)?;
            let mut totals = vec![0; values.firsts.len()];
            for (&value, count) in values.ids.iter().zip(&counts) {
                totals[value as usize] += count;
            }
            let best = types::compact_batch(&pick(&records, values.min_rows(|a, b| ranking.compare(a, b)))?)?;
            if best.get_array_memory_size() > room / 4 && best.num_rows() > 1024 {
                return Ok(None);
            }
            (batches, counts, waiting_bytes) = (vec![best], totals, 0);
        }
        Ok(Some((join(&batches)?, counts)))
    }
}
