//! Chooses one column's value among a key's records.

use std::cmp::Ordering;
use std::sync::Arc;

use base::{Error, Result, error};
use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, ListArray, PrimitiveArray, RecordBatch, UInt32Array,
};
use datafusion::arrow::buffer::{BooleanBuffer, OffsetBuffer};
use datafusion::arrow::compute::{nullif, take};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Field, Float64Type, Int64Type};
use types::{Caster, Strictness};

use super::options::Strategy;
use super::rank::Ranking;
use super::{Choice, Merge};
use crate::keyed::{Groups, Members};
use crate::order::option_order;

pub fn overflow(batch: &RecordBatch, column: usize, sum_type: &DataType) -> Error {
    let name = batch.schema_ref().field(column).name();
    error!("overflow: a sum of `{name}` does not fit the type {}", types::name(sum_type))
}

/// All records of some keys, ranked.
pub struct Records<'a> {
    merge: &'a Merge,
    batch: &'a RecordBatch,
    groups: &'a Groups,
    members: Members,
    ranking: Ranking,
    /// Each key's best record.
    best: Vec<u32>,
}

impl<'a> Records<'a> {
    pub fn new(merge: &'a Merge, batch: &'a RecordBatch, groups: &'a Groups) -> Result<Self> {
        let ranking = Self::ranking(merge, batch)?;
        let best = groups.min_rows(|a, b| ranking.compare(a, b));
        Ok(Self { merge, batch, groups, members: groups.members(), ranking, best })
    }

    pub fn ranking(merge: &Merge, batch: &RecordBatch) -> Result<Ranking> {
        let filled_times = merge.time.map(|at| merge.blanks[at].filled(batch.column(at), merge.zone)).transpose()?;
        Ranking::new(merge, batch, filled_times.as_ref())
    }

    fn filled(&self, column: usize) -> Result<BooleanBuffer> {
        self.merge.blanks[column].filled(self.batch.column(column), self.merge.zone)
    }

    /// Returns, for each key, the record that supplies the choice's columns.
    pub fn suppliers(&self, choice: &Choice) -> Result<Vec<u32>> {
        if choice.strategy == Strategy::Winner {
            return Ok(self.best.clone());
        }
        let column = self.batch.column(choice.columns[0]);
        let mut filled = self.filled(choice.columns[0])?;
        for &other in &choice.columns[1..] {
            filled = &filled | &self.filled(other)?;
        }
        Ok(match choice.strategy {
            Strategy::Newest | Strategy::Oldest => {
                let times: ArrayRef = Arc::new(self.ranking.times.clone());
                self.min_rows(&filled, option_order(&times, None, &filled, choice.strategy == Strategy::Newest)?)
            }
            Strategy::Min | Strategy::Max => {
                let at = choice.columns[0];
                let descending = choice.strategy == Strategy::Max;
                let order =
                    option_order(column, self.merge.readings[at].as_ref(), &filled, descending).map_err(|error| {
                        error.within(format_args!("column `{}`", self.batch.schema_ref().field(at).name()))
                    })?;
                self.min_rows(&filled, order)
            }
            Strategy::Longest => self.max_rows_by_score(&filled, &self.lengths(column)?),
            Strategy::Frequent => self.max_rows_by_score(&filled, &self.groups.frequencies(column)?),
            _ => self.best_filled(&filled),
        })
    }

    fn best_filled(&self, filled: &BooleanBuffer) -> Vec<u32> {
        // Only the keys whose best record is blank need a look at their others.
        let mut suppliers = self.best.clone();
        let is_blank = BooleanBuffer::collect_bool(self.best.len(), |group| !filled.value(self.best[group] as usize));
        for group in is_blank.set_indices() {
            suppliers[group] = self.min_row(group, filled, |_, _| Ordering::Equal);
        }
        suppliers
    }

    fn max_rows_by_score(&self, filled: &BooleanBuffer, scores: &[u32]) -> Vec<u32> {
        self.min_rows(filled, |a, b| scores[b].cmp(&scores[a]))
    }

    fn min_rows(&self, filled: &BooleanBuffer, order: impl Fn(usize, usize) -> Ordering) -> Vec<u32> {
        (0..self.best.len()).map(|group| self.min_row(group, filled, &order)).collect()
    }

    /// Returns the first of the key's filled records, by `order` and then by rank. If all are blank, returns its best
    /// record.
    #[inline]
    fn min_row(&self, group: usize, filled: &BooleanBuffer, order: impl Fn(usize, usize) -> Ordering) -> u32 {
        let compare = |a: &u32, b: &u32| {
            order(*a as usize, *b as usize).then_with(|| self.ranking.compare(*a as usize, *b as usize))
        };
        let candidates = self.members.of(group).iter().copied().filter(|&row| filled.value(row as usize));
        candidates.min_by(compare).unwrap_or(self.best[group])
    }

    /// Returns each value's length: in elements for an array, and in characters for anything else.
    fn lengths(&self, column: &ArrayRef) -> Result<Vec<u32>> {
        if let Some(list) = column.as_list_opt::<i32>() {
            return Ok(list.offsets().lengths().map(|length| length as u32).collect());
        }
        let text = types::views(&Caster::new(self.merge.zone, Strictness::Ansi).cast(column, &types::TEXT)?)?;
        Ok(text.iter().map(|text| text.map_or(0, |text| text.chars().count() as u32)).collect())
    }

    pub fn collect(&self, column: usize) -> Result<ArrayRef> {
        let filled = self.filled(column)?;
        let mut rows = Vec::new();
        let lengths = self.members.iter().map(|members| {
            let start = rows.len();
            rows.extend(members.iter().filter(|&&row| filled.value(row as usize)));
            rows[start..].sort_unstable_by(|&a: &u32, &b: &u32| self.ranking.compare(a as usize, b as usize));
            rows.len() - start
        });
        let offsets = OffsetBuffer::from_lengths(lengths);
        let values = take(self.batch.column(column), &UInt32Array::from(rows), None)?;
        Ok(Arc::new(ListArray::try_new(
            Arc::new(Field::new_list_field(values.data_type().clone(), true)),
            offsets,
            values,
            None,
        )?))
    }

    pub fn sum(&self, column: usize, sum_type: &DataType) -> Result<ArrayRef> {
        let present = nullif(self.batch.column(column), &(!&self.filled(column)?).into())?;
        let values = match &self.merge.readings[column] {
            Some(reading) => reading.numbers(types::views(&present)?, sum_type)?,
            None => Caster::new(self.merge.zone, Strictness::Exact).cast(&present, sum_type)?,
        };
        let sums = match *sum_type {
            DataType::Int64 => self.add::<Int64Type, i128>(&values, |sum| sum.try_into().ok()),
            DataType::Decimal128(precision, _) => self.add::<Decimal128Type, i128>(&values, |sum| {
                (sum.unsigned_abs() < 10u128.pow(precision.into())).then_some(sum)
            }),
            _ => self.add::<Float64Type, f64>(&values, Some),
        };
        sums.ok_or_else(|| overflow(self.batch, column, sum_type))
    }

    /// Adds in a wider type, so that the order of the rows does not decide whether a sum overflows.
    fn add<T: ArrowPrimitiveType, Wide: ArrowNativeTypeOp + From<T::Native>>(
        &self,
        values: &ArrayRef,
        narrow: impl Fn(Wide) -> Option<T::Native>,
    ) -> Option<ArrayRef> {
        let mut sums: Vec<Option<Wide>> = vec![None; self.best.len()];
        for (value, &group) in values.as_primitive::<T>().iter().zip(&self.groups.ids) {
            if let (Some(value), sum) = (value, &mut sums[group as usize]) {
                *sum = Some(sum.unwrap_or(Wide::ZERO).add_checked(value.into()).ok()?);
            }
        }
        let sums = sums.into_iter().map(|sum| sum.map_or(Some(None), |sum| narrow(sum).map(Some)));
        Some(Arc::new(sums.collect::<Option<PrimitiveArray<T>>>()?.with_data_type(values.data_type().clone())))
    }
}
