//! Scans one row group, a batch at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_expr::utils::reassign_expr_columns;
use runtime::Activity;

use super::column::{ColumnReader, Stored};
use super::filter::Condition;
use super::values::damaged;
use super::{FlatSource, leaf_of};
use crate::read::Input;

pub struct RowGroupScan {
    columns: Columns,
    conditions: Vec<Condition>,
    /// The positions in the table of the columns that the projection reads.
    projected: Vec<usize>,
    projected_schema: SchemaRef,
    projector: Projector,
    rows: usize,
    batch_rows: usize,
    activity: Arc<Activity>,
}

/// Gives the table's columns for the current batch. Each is read from the file when it is first asked for.
struct Columns {
    input: Arc<Input>,
    schema: SchemaRef,
    /// The files' columns by their positions, each with its rows of this batch once they are read.
    readers: BTreeMap<usize, (ColumnReader, Option<Stored>)>,
    /// The values of the columns before the last, which follow the files' columns.
    constants: Vec<ScalarValue>,
    /// The number in the file of the row group's first row.
    first_row: i64,
    batch: Range<usize>,
}

impl Columns {
    /// Returns None for a column that is not in the files.
    fn stored(&mut self, at: usize) -> Result<Option<&Stored>> {
        let Some((reader, stored)) = self.readers.get_mut(&at) else { return Ok(None) };
        if stored.is_none() {
            *stored = Some(reader.read(self.batch.clone()).map_err(|error| self.input.unreadable(error))?);
        }
        Ok(stored.as_ref())
    }

    /// Builds some columns for the given rows of the batch, or else for all.
    fn build(&mut self, positions: &[usize], rows: Option<&UInt32Array>) -> Result<Vec<ArrayRef>> {
        let (schema, count) = (self.schema.clone(), self.batch.len());
        let first = self.first_row + self.batch.start as i64;
        let first_constant = schema.fields().len() - 1 - self.constants.len();
        let column = |&at: &usize| {
            if let Some(stored) = self.stored(at)? {
                return stored.build(rows, schema.field(at).data_type());
            }
            Ok(match (self.constants.get(at - first_constant), rows) {
                (Some(constant), _) => constant.to_array_of_size(rows.map_or(count, Array::len))?,
                (None, Some(rows)) => {
                    Arc::new(Int64Array::from_iter_values(rows.values().iter().map(|&row| first + i64::from(row))))
                }
                (None, None) => Arc::new(Int64Array::from_iter_values(first..first + count as i64)),
            })
        };
        positions.iter().map(column).collect()
    }
}

impl RowGroupScan {
    pub fn new(
        source: &FlatSource,
        input: &Arc<Input>,
        footer: &ParquetMetaData,
        number: usize,
        constants: &[ScalarValue],
    ) -> Result<Self> {
        let schema = source.schema.table_schema().clone();
        let conditions = Condition::all(&source.conditions, &schema)?;
        let projected = source.projection.column_indices();
        let projected_schema = Arc::new(schema.project(&projected)?);
        let projection =
            source.projection.clone().try_map_exprs(|own| reassign_expr_columns(own, &projected_schema))?;

        let group = footer.row_group(number);
        let needed: BTreeSet<_> =
            conditions.iter().flat_map(|condition| &condition.columns).chain(&projected).copied().collect();
        let stored = needed.range(..source.schema.file_schema().fields().len());
        let chunk = |&at: &usize| Ok((at, group.column(leaf_of(footer, schema.field(at).name()).ok_or_else(damaged)?)));
        let chunks = stored.map(chunk).collect::<Result<Vec<_>>>()?;
        let ranges = chunks.iter().map(|(_, chunk)| {
            let start = chunk.dictionary_page_offset().filter(|offset| *offset > 0).unwrap_or(chunk.data_page_offset());
            start as u64..start.saturating_add(chunk.compressed_size()) as u64
        });
        let mut readers = BTreeMap::new();
        for ((at, chunk), bytes) in chunks.iter().zip(input.ranges(&ranges.collect::<Vec<_>>())?) {
            let reader = ColumnReader::new(bytes, chunk, schema.field(*at).data_type().clone());
            readers.insert(*at, (reader.map_err(|error| input.unreadable(error))?, None));
        }
        let first_row = footer.row_groups()[..number].iter().map(|earlier| earlier.num_rows()).sum();
        let rows = group.num_rows() as usize;
        Ok(Self {
            columns: Columns {
                input: input.clone(),
                schema,
                readers,
                constants: constants.to_vec(),
                first_row,
                batch: 0..0,
            },
            projector: projection.make_projector(&projected_schema)?,
            conditions,
            projected,
            projected_schema,
            rows,
            batch_rows: source.batch_rows,
            activity: source.activity.clone(),
        })
    }

    /// Returns the rows of the current batch that meet all conditions, or None if all do.
    fn passing_rows(&mut self) -> Result<Option<UInt32Array>> {
        let (mut rows, mut at): (Option<UInt32Array>, _) = (None, 0);
        while let count @ 1.. = rows.as_ref().map_or(self.columns.batch.len(), Array::len)
            && let Some(condition) = self.conditions.get_mut(at)
        {
            let stored = condition.columns.first().map(|&first| self.columns.stored(first)).transpose()?.flatten();
            let passing = match stored.and_then(|stored| condition.test_codes(stored, rows.as_ref())) {
                Some(passing) => Ok(passing),
                None => condition.test(self.columns.build(&condition.columns, rows.as_ref())?, rows.as_ref(), count),
            };
            // A suggestion is dropped if it rules out too little to pay, or cannot be computed for every row.
            if condition.is_optional && !passing.as_ref().is_ok_and(|passing| passing.len() * 2 < count) {
                self.conditions.remove(at);
                continue;
            }
            let passing = passing?;
            if passing.len() < count {
                rows = Some(passing);
            }
            at += 1;
        }
        Ok(rows)
    }

    fn read_batch(&mut self) -> Result<RecordBatch> {
        let rows = self.passing_rows()?;
        let count = rows.as_ref().map_or(self.columns.batch.len(), Array::len);
        // The plan counts the rows that pass.
        self.activity.counts().rows_read += (self.columns.batch.len() - count) as u64;
        if count == 0 {
            return Ok(RecordBatch::new_empty(self.projector.output_schema().clone()));
        }
        let columns = self.columns.build(&self.projected, rows.as_ref())?;
        Ok(self.projector.project_batch(&types::batch(&self.projected_schema, columns, count)?)?)
    }
}

impl Iterator for RowGroupScan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.columns.batch.end < self.rows {
            self.columns.batch = self.columns.batch.end..self.rows.min(self.columns.batch.end + self.batch_rows);
            self.columns.readers.values_mut().for_each(|(_, stored)| *stored = None);
            let batch = self.read_batch();
            if !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0) {
                return Some(batch);
            }
        }
        None
    }
}
