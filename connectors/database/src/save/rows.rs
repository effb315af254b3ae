//! A save's rows, kept until they are in the table.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use base::options::Name;
use base::time::Tz;
use base::{Result, error};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{SortColumn, cast, concat, interleave, lexsort_to_indices};
use datafusion::arrow::datatypes::{DataType, Fields, Int64Type, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr, expressions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt};
use operators::distinct::{self, DistinctOptions};
use runtime::plan::{self, Runner, column};
use runtime::{Spool, Stored, memory_limit, tasks};
use types::format;

use super::fit;
use crate::dialect::Batches;
use crate::table::Column;

const MAX_RUN_BYTES: usize = 1 << 30;
const ROW_COUNT: &str = runtime::private_name!("rows");
const SENT_ROWS: usize = 8 << 10;
const SENT_BYTES: usize = 4 << 20;

/// The rows of a save, computed before its transaction starts.
pub struct Rows {
    schema: SchemaRef,
    batches: Vec<Stored>,
    spool: Arc<Spool>,
}

/// The rows of a save that pass a filter.
pub struct Selection {
    batches: Vec<Stored>,
    filter: RowFilter,
}

/// Which rows a [`Selection`] has. The `usize` of a variant is a column's position.
#[derive(Clone, PartialEq, Eq)]
enum RowFilter {
    All,
    /// Keeps the rows in which the column is null (true) or is not (false). A column that must be null is not sent.
    Null(usize, bool),
    /// Keeps the rows whose integer in the column lies in the range.
    Within(usize, (Bound<i64>, Bound<i64>)),
}

/// Formats a key's columns and values for a message.
pub fn shown_key(fields: &[&str], values: impl Iterator<Item = String>) -> String {
    fields.iter().zip(values).map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}

impl Rows {
    pub async fn of(data: LogicalPlan, runner: &dyn Runner) -> Result<Self> {
        let schema = data.schema().inner().clone();
        let spool = Spool::new(&runner.context());
        Ok(Self { schema, batches: spool.fill(runner.stream(data).await?).await?, spool })
    }

    /// Computes the rows, and fails if a key is null or comes twice. With a `version`, only the highest version of each
    /// key is kept.
    pub async fn keyed(
        mut data: LogicalPlan,
        keys: &[Name],
        version: Option<&Name>,
        runner: &dyn Runner,
    ) -> Result<Self> {
        let fields = data.schema().fields().clone();
        let keys = keys
            .iter()
            .map(|key| Ok(types::find(&fields, "column", key)?.1.name().as_str()))
            .collect::<Result<Vec<_>>>()?;
        if let Some(version) = version {
            let columns = keys.iter().map(|key| Name { text: (*key).to_owned(), span: None }).collect();
            let options = DistinctOptions::keeping_greatest(columns, vec![version.clone()]);
            data = distinct::plan_surveyed(data, &options, runner, version.span).await?;
        }
        let rows = Self::of(data, runner).await?;
        rows.refuse_null_keys(&keys)?;
        if version.is_none()
            && !keys.is_empty()
            && let Some(key) = rows.repeated_key(&keys, runner).await?
        {
            return Err(error!("the data has the key {key} more than once")
                .hint("keep one row for each key with `!distinct`, or give `versionCol`"));
        }
        Ok(rows)
    }

    /// Finds a key that several rows have, and shows it as for a message.
    async fn repeated_key(&self, keys: &[&str], runner: &dyn Runner) -> Result<Option<String>> {
        let all = plan::scan(self.spool.clone().into_table(&self.schema, self.batches.clone()))?;
        let counted = LogicalPlanBuilder::from(all)
            .aggregate(keys.iter().map(|key| column(*key)), [count(lit(1)).alias(ROW_COUNT)])?;
        let here = runner.cluster().map_or(runner, |cluster| cluster.local());
        let repeated =
            here.collect(counted.filter(column(ROW_COUNT).gt(lit(1i64)))?.limit(0, Some(1))?.build()?).await?;
        if repeated.num_rows() == 0 {
            return Ok(None);
        }
        Ok(Some(shown_key(keys, repeated.columns().iter().map(|values| format::value(values, 0)))))
    }

    /// Says whether every row has a value of its own in this column.
    pub async fn are_identified_by(&self, at: usize, runner: &dyn Runner) -> Result<bool> {
        if self.where_null(at, true).has_any()? {
            return Ok(false);
        }
        Ok(self.repeated_key(&[self.fields()[at].name()], runner).await?.is_none())
    }

    pub fn refuse_null_keys(&self, keys: &[&str]) -> Result<()> {
        for (at, field) in self.fields().iter().enumerate().filter(|(_, field)| keys.contains(&field.name().as_str())) {
            if self.where_null(at, true).has_any()? {
                return Err(error!("the key column `{}` is null in some rows", field.name())
                    .hint("filter those rows out, or give them keys"));
            }
        }
        Ok(())
    }

    pub fn fields(&self) -> &Fields {
        self.schema.fields()
    }

    pub fn count(&self) -> u64 {
        self.batches.iter().map(|batch| batch.rows() as u64).sum()
    }

    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.batches.iter().map(Stored::read)
    }

    pub fn all(&self) -> Selection {
        Selection { batches: self.batches.clone(), filter: RowFilter::All }
    }

    pub fn where_null(&self, column: usize, is_null: bool) -> Selection {
        Selection { batches: self.batches.clone(), filter: RowFilter::Null(column, is_null) }
    }

    /// Splits the rows into those whose integer in the column is at most `limit`, and the others.
    pub fn split_at(&self, column: usize, limit: i64) -> [Selection; 2] {
        [(Bound::Unbounded, Bound::Included(limit)), (Bound::Excluded(limit), Bound::Unbounded)]
            .map(|range| Selection { batches: self.batches.clone(), filter: RowFilter::Within(column, range) })
    }
}

/// A run of rows that are sorted together, already fitted to their columns.
struct Run {
    batches: Vec<Vec<ArrayRef>>,
    /// The batch and the position of each row, in the order in which the rows are sent.
    places: Vec<(usize, usize)>,
    bytes: usize,
}

impl Selection {
    fn rows_of(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let all = BooleanBuffer::new_set(batch.num_rows());
        Ok(match self.filter {
            RowFilter::All => all,
            RowFilter::Null(column, is_null) => {
                let is_valid = batch.column(column).logical_nulls().map_or(all, |nulls| nulls.into_inner());
                if is_null { !&is_valid } else { is_valid }
            }
            RowFilter::Within(column, range) => {
                let values = cast(batch.column(column), &DataType::Int64)?;
                values.as_primitive::<Int64Type>().values().iter().map(|value| range.contains(value)).collect()
            }
        })
    }

    pub fn has_any(&self) -> Result<bool> {
        self.batches
            .iter()
            .try_fold(false, |found, batch| Ok(found || self.rows_of(&batch.read()?)?.count_set_bits() > 0))
    }

    /// Reads a column batch by batch, including the rows that are not selected.
    pub fn whole_column(&self, at: usize) -> impl Iterator<Item = Result<ArrayRef>> {
        self.batches.iter().map(move |batch| Ok(batch.read()?.column(at).clone()))
    }

    fn sent_positions(&self, width: usize) -> Vec<usize> {
        (0..width).filter(|at| self.filter != RowFilter::Null(*at, true)).collect()
    }

    /// Picks the columns that are sent, from one for each of the data's.
    pub fn sent(&self, columns: &[Column]) -> Vec<Column> {
        self.sent_positions(columns.len()).into_iter().map(|at| columns[at].clone()).collect()
    }

    /// Returns the columns that are sent, and the rows in their wire types. The rows are sorted by `order`, on disk if
    /// they are many: a server whose index outgrows its memory is many times slower with keys in any other order.
    pub fn on_wire(
        self,
        columns: Vec<Column>,
        order: &[String],
        zone: Tz,
        context: &Arc<TaskContext>,
    ) -> (Vec<Column>, Batches) {
        let sent = self.sent_positions(columns.len());
        let columns = self.sent(&columns);
        let keys: Vec<usize> =
            order.iter().map_while(|name| columns.iter().position(|column| column.name == *name)).collect();
        let schema = Arc::new(Schema::new(
            columns.iter().map(|column| types::field(&column.name, column.wire_type.clone())).collect::<Vec<_>>(),
        ));
        let fits =
            self.batches.iter().map(Stored::bytes).sum::<usize>() <= MAX_RUN_BYTES.min(memory_limit(context) / 4);
        // Rows that are not sorted in memory pass in runs of one batch.
        let (keys, disk_keys) = if fits { (keys, Vec::new()) } else { (Vec::new(), keys) };
        let max_bytes = if keys.is_empty() { 1 } else { usize::MAX };
        let sent_schema = schema.clone();
        let fitted = columns.clone();
        let mut next = 0;
        let mut first_row = 0;
        let mut next_run = move || -> Result<Option<Run>> {
            let mut run = Run { batches: Vec::new(), places: Vec::new(), bytes: 0 };
            while run.bytes < max_bytes
                && let Some(stored) = self.batches.get(next)
            {
                let batch = stored.read()?;
                let values = sent
                    .iter()
                    .zip(&fitted)
                    .map(|(&at, column)| fit::to_wire(batch.column(at), column, first_row, zone));
                run.places.extend(self.rows_of(&batch)?.set_indices().map(|row| (run.batches.len(), row)));
                run.batches.push(values.collect::<Result<_>>()?);
                run.bytes += batch
                    .columns()
                    .iter()
                    .map(|values| values.get_buffer_memory_size() + values.len() * 8)
                    .sum::<usize>();
                next += 1;
                first_row += batch.num_rows();
            }
            run.sort(&keys)?;
            Ok(if run.batches.is_empty() { None } else { Some(run) })
        };
        let pieces = futures::stream::iter(std::iter::from_fn(move || next_run().transpose())).map_ok(|run| {
            let step = (SENT_BYTES * run.places.len() / run.bytes.max(1)).clamp(1, SENT_ROWS);
            let run = Arc::new(run);
            futures::stream::iter(
                (0..run.places.len())
                    .step_by(step)
                    .map(move |start| Ok((run.clone(), start..run.places.len().min(start + step)))),
            )
        });
        let gather = move |(run, range): (Arc<Run>, std::ops::Range<usize>)| {
            let values =
                (0..schema.fields().len()).map(|at| Ok(interleave(&run.column(at), &run.places[range.clone()])?));
            types::batch(&schema, values.collect::<Result<_>>()?, range.len())
        };
        let batches = tasks::map_in_order(pieces.try_flatten(), 1, gather).boxed();
        let sorted = sorted_on_disk(batches, sent_schema, &disk_keys, context.clone());
        (columns, sorted.unwrap_or_else(|error| futures::stream::iter([Err(error)]).boxed()))
    }
}

/// Sorts rows by the columns at `keys`, if there are any.
fn sorted_on_disk(rows: Batches, schema: SchemaRef, keys: &[usize], context: Arc<TaskContext>) -> Result<Batches> {
    let key =
        |&at: &usize| PhysicalSortExpr::new_default(Arc::new(expressions::Column::new(schema.field(at).name(), at)));
    let Some(order) = LexOrdering::new(keys.iter().map(key)) else { return Ok(rows) };
    let compact = rows.map(|batch| types::compact_batch(&batch?)).boxed();
    let sorted = SortExec::new(order, runtime::plan_of(schema, compact)?).execute(0, context)?;
    let slices = |batch: RecordBatch| {
        let max_rows = (SENT_BYTES * batch.num_rows() / batch.get_array_memory_size().max(1)).clamp(1, SENT_ROWS);
        operators::keyed::slices(batch, max_rows)
    };
    Ok(sorted.err_into::<base::Error>().map_ok(slices).try_flatten().boxed())
}

impl Run {
    fn column(&self, at: usize) -> Vec<&dyn Array> {
        self.batches.iter().map(|batch| batch[at].as_ref()).collect()
    }

    fn sort(&mut self, keys: &[usize]) -> Result<()> {
        if keys.is_empty() || self.places.is_empty() {
            return Ok(());
        }
        let is_whole = self.places.len() == self.column(keys[0]).iter().map(|values| values.len()).sum::<usize>();
        let key =
            |&at: &usize| if is_whole { concat(&self.column(at)) } else { interleave(&self.column(at), &self.places) };
        let keys =
            keys.iter().map(|at| Ok(SortColumn { values: key(at)?, options: None })).collect::<Result<Vec<_>>>()?;
        self.places = lexsort_to_indices(&keys, None)?.values().iter().map(|&at| self.places[at as usize]).collect();
        Ok(())
    }
}
