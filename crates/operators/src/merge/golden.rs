//! Assembles golden records from the chosen values.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StructArray, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use futures::StreamExt;
use runtime::Activity;

use super::Merge;
use super::options::Strategy;
use super::strategy::Records;
use crate::keyed::{Batches, Bucket, Groups, Keyed, pick};

pub struct GoldenRecords {
    pub keys: Vec<usize>,
    pub merge: Merge,
    pub output: SchemaRef,
    pub activity: Arc<Activity>,
}

/// The outcome of a choice, for each key.
pub enum Settled {
    Suppliers(Vec<u32>),
    Values(ArrayRef),
}

impl Keyed for GoldenRecords {
    fn keys(&self) -> &[usize] {
        &self.keys
    }

    fn ungrouped_rows(&self, batch: &RecordBatch) -> Result<Option<BooleanBuffer>> {
        let mut whole = BooleanBuffer::new_set(batch.num_rows());
        for &key in &self.keys {
            whole = &whole & &self.merge.blanks[key].filled(batch.column(key), self.merge.zone)?;
        }
        Ok((whole.count_set_bits() < whole.len()).then(|| !&whole))
    }

    fn can_shrink(&self) -> bool {
        let needs_all_rows = |strategy| matches!(strategy, Strategy::Sum | Strategy::Collect | Strategy::Frequent);
        !self.merge.choices.iter().any(|choice| needs_all_rows(choice.strategy))
    }

    fn shrink(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        let records = Records::new(&self.merge, batch, groups)?;
        let mut supplies = vec![false; batch.num_rows()];
        for choice in &self.merge.choices {
            for row in records.suppliers(choice)? {
                supplies[row as usize] = true;
            }
        }
        pick(batch, (0..).zip(supplies).filter_map(|(row, supplies)| supplies.then_some(row)).collect())
    }

    fn finish(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        self.assemble(batch, groups, Vec::new())
    }

    fn finish_large(&self, group: &mut Bucket, room: usize) -> Result<Option<Batches>> {
        // A collection is one value, as large as its records.
        if self.merge.choices.iter().any(|choice| choice.strategy == Strategy::Collect) {
            return Ok(None);
        }
        Ok(Some(futures::stream::iter([self.merge_large(group, room)]).boxed()))
    }
}

impl GoldenRecords {
    /// Builds one golden record for each group. `settled` may give a choice's outcome, where the batch alone cannot
    /// tell it.
    pub(super) fn assemble(
        &self,
        batch: &RecordBatch,
        groups: &Groups,
        settled: Vec<Option<Settled>>,
    ) -> Result<RecordBatch> {
        let unmerged = self.ungrouped_rows(batch)?.map_or(0, |ungrouped_rows| ungrouped_rows.count_set_bits());
        self.activity.note(unmerged, "with a blank key passed through the merge unmerged");
        let records = Records::new(&self.merge, batch, groups)?;
        let count = groups.firsts.len();
        let mut columns = batch.columns().to_vec();
        // A sum or a collection has no one supplier.
        let mut suppliers = vec![UInt32Array::new_null(count); columns.len()];
        let mut settled = settled.into_iter();
        for choice in &self.merge.choices {
            let first = choice.columns[0];
            let outcome = match (settled.next().flatten(), &choice.sum_type) {
                (Some(outcome), _) => outcome,
                (None, Some(sum_type)) => Settled::Values(records.sum(first, sum_type)?),
                _ if choice.strategy == Strategy::Collect => Settled::Values(records.collect(first)?),
                _ => Settled::Suppliers(records.suppliers(choice)?),
            };
            match outcome {
                Settled::Values(values) => columns[first] = values,
                Settled::Suppliers(rows) => {
                    let rows = UInt32Array::from(rows);
                    for &at in &choice.columns {
                        (columns[at], suppliers[at]) = (take(batch.column(at), &rows, None)?, rows.clone());
                    }
                }
            }
        }
        if let Some(DataType::Struct(traced)) = self.output.fields().get(columns.len()).map(|field| field.data_type()) {
            let origins = self.merge.traced_columns().map(|at| self.origins(batch, &suppliers[at]));
            columns.push(Arc::new(StructArray::try_new_with_length(
                traced.clone(),
                origins.collect::<Result<_>>()?,
                None,
                count,
            )?));
        }
        types::batch(&self.output, columns, count)
    }

    fn origins(&self, batch: &RecordBatch, rows: &UInt32Array) -> Result<ArrayRef> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (name, at) in self.merge.origin_columns() {
            fields.push(types::field(name, batch.column(at).data_type().clone()));
            columns.push(take(batch.column(at), rows, None)?);
        }
        Ok(Arc::new(StructArray::try_new(fields.into(), columns, rows.nulls().cloned())?))
    }
}
