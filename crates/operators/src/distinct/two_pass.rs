//! Distinct over Parquet, whose columns can be read apart. A first pass over the keys alone finds the positions of the
//! rows that stay, and a second picks those rows. The other columns are then never held in memory.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use foldhash::HashMap;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use runtime::plan::{self, COLUMNAR, column};
use runtime::tasks;

use super::Distinct;
use crate::keyed::{self, Keyed, groups_of};
use crate::node::index_of;

/// A first batch with fewer rows than this is taken for a small input.
const MIN_ROWS: usize = 4096;
const PAGE_BITS: u32 = 16;
const PAGE_WORDS: usize = (1 << PAGE_BITS) / 64;

/// A set of row positions. Each file's positions are a dense range, so the set is a bitmap in pages.
#[derive(Default)]
struct Positions(HashMap<i64, Box<[u64; PAGE_WORDS]>>);

impl Positions {
    fn place(position: i64) -> (i64, usize, u64) {
        (position >> PAGE_BITS, position as usize / 64 % PAGE_WORDS, 1 << (position & 63))
    }

    fn insert(&mut self, position: i64) {
        let (page, word, bit) = Self::place(position);
        self.0.entry(page).or_insert_with(|| Box::new([0; PAGE_WORDS]))[word] |= bit;
    }

    fn contain(&self, positions: &[i64]) -> BooleanBuffer {
        let mut current = (-1, None);
        BooleanBuffer::collect_bool(positions.len(), |row| {
            let (page, word, bit) = Self::place(positions[row]);
            if page != current.0 {
                current = (page, self.0.get(&page));
            }
            current.1.is_some_and(|words| words[word] & bit != 0)
        })
    }
}

fn is_cheap_to_read_twice(plan: &LogicalPlan) -> bool {
    let is_computed = |part: &Expr| Ok(!matches!(part, Expr::Column(_) | Expr::Alias(_) | Expr::BinaryExpr(_)));
    match plan {
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().all(|own| !own.exists(is_computed).unwrap_or(true))
                && is_cheap_to_read_twice(&projection.input)
        }
        LogicalPlan::TableScan(scan) => scan.table_name.table() == COLUMNAR && scan.fetch.is_none(),
        _ => false,
    }
}

impl Distinct {
    /// Returns the input of the first pass, or None if two passes would not be faster than one.
    pub fn first_pass(&self, input: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let reads = self.reads().unwrap_or_default();
        let fields = input.schema().fields();
        let read: Vec<_> =
            fields.iter().map(|field| field.name()).filter(|name| reads.contains(name)).map(column).collect();
        let pays = self.input_order.len() == 1 && read.len() < fields.len() && is_cheap_to_read_twice(input);
        if !pays {
            return Ok(None);
        }
        Ok(Some(plan::project(input.clone(), read)?))
    }

    /// Runs the distinct in two passes. It falls back to one pass if the first batch is small, or shows that most rows
    /// can be dropped as they are read.
    pub async fn run_twice(
        self,
        first_pass: Arc<dyn ExecutionPlan>,
        mut inputs: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let schema = inputs[0].schema();
        let mut first = inputs.remove(0);
        let whole = self.bind(schema.fields())?;
        let sample = first.try_next().await?;
        let is_varied =
            |rows: &RecordBatch| Ok::<_, base::Error>(groups_of(&whole, rows)?.firsts.len() * 2 > rows.num_rows());
        let pays = sample.as_ref().filter(|rows| rows.num_rows() >= MIN_ROWS).map_or(Ok(false), is_varied)?;
        let first = futures::stream::iter(sample.map(Ok)).chain(first);
        inputs.push(Box::pin(RecordBatchStreamAdapter::new(schema.clone(), first)));
        if !pays {
            return Ok(keyed::run(Arc::new(whole), keyed::from_datafusion(inputs), context));
        }
        let narrow = first_pass.schema();
        let name = &self.input_order[0].0;
        let work: Arc<dyn Keyed> = Arc::new(self.bind(narrow.fields())?);
        let at = index_of(narrow.fields(), name)?;
        let mut winners =
            keyed::run(work, keyed::from_datafusion(execute_stream_partitioned(first_pass, context.clone())?), context);
        let gather = async move {
            let mut kept = Positions::default();
            while let Some(rows) = winners.try_next().await? {
                for position in rows.column(at).as_primitive::<Int64Type>().values().iter() {
                    kept.insert(*position);
                }
            }
            Ok(Arc::new(kept))
        };
        let kept = tasks::spawn(gather).await?;
        let at = index_of(schema.fields(), name)?;
        let mut picked = RecordBatchReceiverStream::builder(schema, inputs.len());
        for mut input in inputs {
            let kept = kept.clone();
            let sender = picked.tx();
            picked.spawn(async move {
                while let Some(rows) = input.try_next().await? {
                    let stays = kept.contain(rows.column(at).as_primitive::<Int64Type>().values());
                    let rows = filter_record_batch(&rows, &stays.into())?;
                    if rows.num_rows() > 0 && sender.send(Ok(rows)).await.is_err() {
                        break;
                    }
                    tokio::task::yield_now().await;
                }
                Ok(())
            });
        }
        Ok(picked.build().err_into().boxed())
    }
}
