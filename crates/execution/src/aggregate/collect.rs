//! The aggregate that lists a group's values.

use std::sync::Arc;

use base::{Result, bail, error};
use datafusion::arrow::array::{ArrayRef, BooleanArray, ListArray, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, filter as keep, take};
use datafusion::arrow::datatypes::Field;
use operators::keyed::Members;

use super::call::Accumulator;
use crate::columns::concat_columns;
use crate::order::RowOrder;

/// It must see all of a group's rows, and so has no state to merge.
pub struct Collect {
    order: Vec<SortOptions>,
    groups: usize,
    /// Each batch's values and sort keys.
    batches: Vec<Vec<ArrayRef>>,
    ids: Vec<u32>,
}

impl Collect {
    pub fn new(order: Vec<SortOptions>) -> Self {
        Self { order, groups: 0, batches: Vec::new(), ids: Vec::new() }
    }
}

impl Accumulator for Collect {
    fn update(
        &mut self,
        values: &[ArrayRef],
        ids: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Result<()> {
        self.groups = groups;
        match filter {
            Some(filter) => {
                self.ids.extend(filter.values().set_indices().map(|row| ids[row] as u32));
                self.batches.push(values.iter().map(|column| keep(column, filter)).collect::<Result<_, _>>()?);
            }
            None => {
                self.ids.extend(ids.iter().map(|&id| id as u32));
                self.batches.push(values.to_vec());
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ArrayRef> {
        if i32::try_from(self.ids.len()).is_err() {
            bail!("a group has too many values for one array");
        }
        let columns = concat_columns(&std::mem::take(&mut self.batches))?;
        let mut members = Members::new(&self.ids, self.groups);
        if !self.order.is_empty() {
            RowOrder::new(&columns[1..], &self.order, self.ids.len())?.sort(&mut members);
        }
        let Members { rows, starts } = members;
        let has_rows = BooleanBuffer::collect_bool(self.groups, |group| starts[group] < starts[group + 1]);
        let offsets = OffsetBuffer::new(starts.iter().map(|&start| start as i32).collect());
        let values = take(&columns[0], &UInt32Array::from(rows), None)?;
        let element = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(element, offsets, values, Some(has_rows.into()))?))
    }

    fn merge(&mut self, _: &[ArrayRef], _: &[usize], _: usize) -> Result<()> {
        self.state().map(drop)
    }

    fn states_of_rows(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Err(error!("a list is never collected in parts"))
    }

    fn state(&mut self) -> Result<Vec<ArrayRef>> {
        self.states_of_rows(&[], None)
    }

    fn size(&self) -> usize {
        self.batches.iter().flatten().map(|column| column.get_array_memory_size()).sum()
    }
}
