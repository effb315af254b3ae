//! Aggregates that keep one row of each group: `first`, `last`, `min_by`, `max_by`, and `min` and `max` of nested values.

use std::sync::Arc;

use base::{Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, take_arrays};
use datafusion::arrow::datatypes::{Field, Fields};

use super::call::Accumulator;
use crate::columns::{NO_ROW, concat_columns, optional_rows, take_rows};
use crate::order::RowOrder;

/// Which row stays, and what is made of it.
#[derive(Clone, Debug)]
pub struct Pick {
    shape: Shape,
    /// The row that comes first in this order stays. It applies to the last of the kept columns.
    order: Vec<SortOptions>,
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// The arguments are a value and the keys that order it. `is_last` says which row stays on a tie.
    Value { skips_nulls: bool, is_last: bool },
    /// The argument is a struct, which is ordered by its fields.
    Struct(Fields),
    /// The argument is its own key, and the result is a list that holds only it.
    List,
}

impl Pick {
    pub fn new(shape: Shape, order: Vec<SortOptions>) -> Self {
        Self { shape, order }
    }

    /// Returns each group's best row among those that are `eligible`, or [`NO_ROW`].
    fn best_rows(
        &self,
        columns: &[ArrayRef],
        eligible: &BooleanBuffer,
        ids: &[usize],
        groups: usize,
    ) -> Result<Vec<u32>> {
        let order = RowOrder::new(&columns[columns.len() - self.order.len()..], &self.order, ids.len())?;
        let later_wins_ties = matches!(self.shape, Shape::Value { is_last: true, .. });
        let mut best = vec![NO_ROW; groups];
        for row in eligible.set_indices() {
            let held = &mut best[ids[row]];
            let wins = *held == NO_ROW || {
                let outcome = order.compare(row, *held as usize);
                outcome.is_lt() || (later_wins_ties && outcome.is_eq())
            };
            *held = std::hint::select_unpredictable(wins, row as u32, *held);
        }
        Ok(best)
    }
}

/// The state is the kept columns, and then whether the group has a row.
pub struct Extreme {
    pick: Pick,
    groups: usize,
    /// The best rows of each batch so far.
    candidates: Vec<Vec<ArrayRef>>,
    /// The group of each of those rows.
    ids: Vec<usize>,
}

impl Extreme {
    pub fn new(pick: Pick) -> Self {
        Self { pick, groups: 0, candidates: Vec::new(), ids: Vec::new() }
    }

    fn add(&mut self, columns: &[ArrayRef], eligible: &BooleanBuffer, ids: &[usize]) -> Result<()> {
        let mut best = self.pick.best_rows(columns, eligible, ids, self.groups)?;
        best.retain(|row| *row != NO_ROW);
        self.ids.extend(best.iter().map(|&row| ids[row as usize]));
        self.candidates.push(take_rows(columns, best)?);
        Ok(())
    }

    /// Leaves one candidate for each group that has any, in the order of the groups.
    fn settle(&mut self) -> Result<()> {
        if self.candidates.len() > 1 {
            let all = concat_columns(&std::mem::take(&mut self.candidates))?;
            let all = all.iter().map(types::compact).collect::<Result<Vec<_>>>()?;
            let ids = std::mem::take(&mut self.ids);
            self.add(&all, &BooleanBuffer::new_set(ids.len()), &ids)?;
        }
        Ok(())
    }
}

impl Accumulator for Extreme {
    fn update(
        &mut self,
        values: &[ArrayRef],
        ids: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Result<()> {
        self.merge(&self.states_of_rows(values, filter)?, ids, groups)
    }

    fn merge(&mut self, states: &[ArrayRef], ids: &[usize], groups: usize) -> Result<()> {
        /// A candidate may hold on to its batch's text, so only a few batches are kept.
        const MAX_BATCHES: usize = 8;
        let [columns @ .., has_row] = states else { bail!("an aggregate has lost its state") };
        self.groups = groups;
        self.add(columns, has_row.as_boolean().values(), ids)?;
        if self.candidates.len() > MAX_BATCHES { self.settle() } else { Ok(()) }
    }

    fn states_of_rows(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut eligible = filter.map_or_else(|| BooleanBuffer::new_set(values[0].len()), |own| own.values().clone());
        if let Some(nulls) = values[0].logical_nulls()
            && !matches!(self.pick.shape, Shape::Value { skips_nulls: false, .. })
        {
            eligible = &eligible & nulls.inner();
        }
        let columns = if let Shape::Struct(_) = self.pick.shape { values[0].as_struct().columns() } else { values };
        Ok(columns.iter().cloned().chain([Arc::new(BooleanArray::from(eligible)) as _]).collect())
    }

    fn state(&mut self) -> Result<Vec<ArrayRef>> {
        self.settle()?;
        let Some(mut columns) = self.candidates.pop() else { bail!("an aggregate has had no input") };
        let mut rows = vec![NO_ROW; self.groups];
        for (row, &id) in self.ids.iter().enumerate() {
            rows[id] = row as u32;
        }
        let has_row = BooleanBuffer::collect_bool(rows.len(), |group| rows[group] != NO_ROW);
        if self.ids.is_empty() {
            let nulls = |column: &ArrayRef| datafusion::arrow::array::new_null_array(column.data_type(), rows.len());
            columns = columns.iter().map(nulls).collect();
        } else if self.ids.len() < self.groups {
            columns = take_arrays(&columns, &optional_rows(rows), None)?;
        }
        columns.push(Arc::new(BooleanArray::from(has_row)));
        Ok(columns)
    }

    fn evaluate(&mut self) -> Result<ArrayRef> {
        let mut columns = self.state()?;
        let nulls = columns.pop().map(|has_row| NullBuffer::new(has_row.as_boolean().values().clone()));
        Ok(match &self.pick.shape {
            Shape::Value { .. } => columns.swap_remove(0),
            Shape::Struct(fields) => {
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, self.groups)?)
            }
            Shape::List => {
                let element = Arc::new(Field::new_list_field(columns[0].data_type().clone(), true));
                let offsets = OffsetBuffer::from_repeated_length(1, self.groups);
                Arc::new(ListArray::try_new(element, offsets, columns.swap_remove(0), nulls)?)
            }
        })
    }

    fn size(&self) -> usize {
        // Shared text is left out, since `settle` soon frees it.
        self.ids.len() * size_of::<u128>() * (1 + self.candidates.first().map_or(0, Vec::len))
    }
}
