//! The elements of a batch's arrays, for functions that choose among them.

use std::ops::Range;

use base::Result;
use datafusion::arrow::array::*;
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::arrow::datatypes::DataType;

use super::arrays::{bounded, list, range};
use super::rowwise::any_null;
use crate::kernel::Batch;

/// The elements of several arguments in one array, so that one index identifies any of them.
pub struct Pool<'a> {
    batch: &'a Batch<'a>,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
    /// Where each argument's elements start, and its array; a plain value is one element in each row.
    parts: Vec<(usize, Option<ListArray>)>,
}

impl<'a> Pool<'a> {
    pub fn new(batch: &'a Batch<'a>, lists: &[ArrayRef], plain: &[ArrayRef]) -> Result<Self> {
        let lists =
            lists.iter().map(|list| (list.as_list::<i32>().values().as_ref(), Some(list.as_list::<i32>().clone())));
        let mut arrays = Vec::new();
        let mut parts = Vec::new();
        let mut start = 0;
        for (values, list) in lists.chain(plain.iter().map(|values| (values.as_ref(), None))) {
            parts.push((start, list));
            start += values.len();
            arrays.push(values);
        }
        let values = if arrays.is_empty() { new_empty_array(&DataType::Null) } else { concat(&arrays)? };
        Ok(Self { batch, nulls: values.logical_nulls(), values, parts })
    }

    pub fn of(
        batch: &'a Batch<'a>,
        plain: impl std::slice::SliceIndex<[ArrayRef], Output = [ArrayRef]>,
    ) -> Result<Self> {
        Self::new(batch, &[], &batch.columns[plain])
    }

    pub fn lists_of(batch: &'a Batch<'a>, count: usize) -> Result<Self> {
        Self::new(batch, &batch.columns[..count], &[])
    }

    pub fn with_element(batch: &'a Batch<'a>) -> Result<Self> {
        Self::new(batch, &batch.columns[..1], &batch.columns[1..2])
    }

    /// Returns the indexes of the elements that the argument `part` has in a row.
    #[inline]
    pub fn range(&self, part: usize, row: usize) -> Range<usize> {
        let (start, list) = &self.parts[part];
        let own = list.as_ref().map_or(row..row + 1, |list| range(list, row));
        start + own.start..start + own.end
    }

    pub fn all(&self, row: usize) -> impl Iterator<Item = usize> {
        (0..self.parts.len()).flat_map(move |part| self.range(part, row))
    }

    #[inline]
    pub fn is_valid(&self, at: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at))
    }

    pub fn order(&self, options: SortOptions) -> Result<DynComparator> {
        let values = operators::normalise(&self.values)?;
        Ok(make_comparator(&values, &values, options)?)
    }

    /// Finds the plain value in each row's array, counting from 1. Gives 0 if it is absent, and None if either is null.
    pub fn matches(&self, batch: &Batch) -> Result<Vec<Option<i64>>> {
        let order = self.order(SortOptions::default())?;
        let nulls = any_null(batch.columns);
        let find = |row| {
            self.range(0, row).position(|at| order(at, self.range(1, row).start).is_eq()).map_or(0, |at| at as i64 + 1)
        };
        Ok((0..batch.rows)
            .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| find(row)))
            .collect())
    }

    /// Takes one element for each row, at the index that `choose` returns. None gives null.
    pub fn elements(&self, choose: impl Fn(usize) -> Result<Option<usize>>) -> Result<ArrayRef> {
        let mut places = UInt64Builder::with_capacity(self.batch.rows);
        for row in 0..self.batch.rows {
            places.append_option(choose(row)?.map(|at| at as u64));
        }
        let places = places.finish();
        if self.values.is_empty() {
            Ok(new_null_array(self.values.data_type(), places.len()))
        } else {
            Ok(take(&self.values, &places, None)?)
        }
    }

    /// Builds an array for each row that is not null in `nulls`, from the indexes that `choose` appends.
    pub fn lists(
        &self,
        nulls: Option<NullBuffer>,
        choose: impl Fn(&Self, usize, &mut Vec<usize>) -> Result<()>,
    ) -> Result<ArrayRef> {
        let mut places = Vec::with_capacity(self.values.len());
        let mut offsets = vec![0];
        for row in 0..self.batch.rows {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                choose(self, row, &mut places)?;
            }
            offsets.push(bounded(places.len() as i64)? as i32);
        }
        let values = take(&self.values, &UInt64Array::from_iter_values(places.into_iter().map(|at| at as u64)), None)?;
        list(self.batch, OffsetBuffer::new(offsets.into()), values, nulls)
    }
}
