//! A sort of all rows, for input that fits in memory.
//!
//! A sample of the rows gives the bounds of some ranges. Each thread scatters batches into those ranges, and then sorts
//! whole ranges, which fit in the processor's cache. So nothing is merged, which only one thread could do.

use std::fmt;
use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use operators::keyed::{Batches, Members, pick};
use runtime::plan_of;
use runtime::{Packed, tasks};

use crate::columns::{concat_columns, evaluate, take_rows};
use crate::node::{Plan, Step, StepExec, streams_of};
use crate::order::RowOrder;

const ROWS_PER_RANGE: usize = 48 << 10;
const MAX_RANGES: usize = 512;
const SAMPLES_PER_RANGE: usize = 32;

#[derive(Debug)]
struct Sort(LexOrdering);

/// Replaces a sort of all rows. It must be applied to a finished plan.
pub fn by_ranges(node: Plan) -> datafusion::error::Result<Transformed<Plan>> {
    let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>() else { return Ok(Transformed::no(node)) };
    let projection = Some(merge.input()).filter(|input| input.is::<ProjectionExec>());
    let below = projection.map_or(merge.input(), |projection| projection.children()[0]);
    // The merge's keys are the sort's, unless the sort leaves out some that are constant in each partition.
    let is_whole =
        |sort: &&SortExec| sort.expr().len() == merge.expr().len() && sort.fetch().or(merge.fetch()).is_none();
    let Some(sort) = below.downcast_ref::<SortExec>().filter(is_whole) else { return Ok(Transformed::no(node)) };
    let merged: Plan = Arc::new(SortPreservingMergeExec::new(sort.expr().clone(), below.clone()));
    let sorted = StepExec::in_place_of(&merged, Arc::new(Sort(sort.expr().clone())), vec![sort.input().clone()]);
    match projection {
        Some(projection) => replace_children_if_necessary(projection.clone(), vec![sorted]).map(Transformed::yes),
        None => Ok(Transformed::yes(sorted)),
    }
}

impl fmt::Display for Sort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Sort: by=[{}]", self.0)
    }
}

/// One partition of the input: the batches that have been read, and the rest if those filled its share of memory.
struct Input {
    batches: Vec<RecordBatch>,
    rest: Option<Batches>,
    reservation: MemoryReservation,
}

impl Input {
    async fn read(mut rows: Batches, reservation: MemoryReservation, share: usize) -> Result<Self> {
        let mut batches = Vec::new();
        while let Some(batch) = rows.try_next().await? {
            let bytes = get_record_batch_memory_size(&batch);
            batches.push(batch);
            if reservation.size() + bytes > share || reservation.try_grow(bytes).is_err() {
                return Ok(Self { batches, rest: Some(rows), reservation });
            }
        }
        Ok(Self { batches, rest: None, reservation })
    }
}

impl Step for Sort {
    fn partitions(&self, _: &[Plan]) -> usize {
        1
    }

    fn start(
        self: Arc<Self>,
        inputs: Vec<Plan>,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Vec<Batches>>> {
        async move {
            let streams = streams_of(&inputs[0], &context)?;
            let share = runtime::memory_limit(&context) / 3 / streams.len();
            let reservation = MemoryConsumer::new("sorted rows").register(context.memory_pool());
            let read =
                tasks::all(streams.into_iter().map(|rows| Input::read(rows, reservation.new_empty(), share)).collect())
                    .await?;
            if read.iter().any(|input| input.rest.is_some()) {
                return streams_of(&self.spilling(read, &inputs[0])?, &context);
            }
            let (batches, reservations): (Vec<_>, Vec<_>) =
                read.into_iter().map(|input| (input.batches, input.reservation)).unzip();
            let batches = batches.into_iter().flatten().filter(|batch| batch.num_rows() > 0).collect();
            let sorted = self.in_memory(batches, &context).await?;
            Ok(vec![sorted.inspect(move |_| _ = &reservations).boxed()])
        }
        .boxed()
    }
}

impl Sort {
    /// Plans DataFusion's sort, which can spill, over input that has been started.
    fn spilling(&self, inputs: Vec<Input>, planned: &Plan) -> Result<Plan> {
        let resume = |Input { batches, rest, .. }| {
            let rows = futures::stream::iter(batches).map(Ok).chain(futures::stream::iter(rest).flatten());
            plan_of(planned.schema(), rows.boxed())
        };
        let all = UnionExec::try_new(inputs.into_iter().map(resume).collect::<Result<_>>()?)?;
        let sorted = SortExec::new(self.0.clone(), all).with_preserve_partitioning(true);
        Ok(Arc::new(SortPreservingMergeExec::new(self.0.clone(), Arc::new(sorted))))
    }

    async fn in_memory(self: Arc<Self>, batches: Vec<RecordBatch>, context: &TaskContext) -> Result<Batches> {
        if batches.is_empty() {
            return Ok(futures::stream::empty().boxed());
        }
        let (threads, max_rows) = (context.session_config().target_partitions(), context.session_config().batch_size());
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let ranges = rows.div_ceil(ROWS_PER_RANGE).min(MAX_RANGES);
        let bounds = self.bounds(&batches, rows, ranges)?;
        let this = self.clone();
        let scatter = move |batch: RecordBatch| this.scatter(&batch, &bounds);
        let scattered: Vec<_> =
            tasks::map_in_order(futures::stream::iter(batches).map(Ok), threads, scatter).try_collect().await?;
        let scattered = Arc::new(scattered);
        let sort_range = move |range: usize| {
            let rows = Packed::unpack(&scattered.iter().map(|packed| (packed, range)).collect::<Vec<_>>())?;
            let sorted = self.sorted_rows(&self.keys(&rows)?, rows.num_rows())?;
            let batches: Vec<_> = sorted.chunks(max_rows).map(|part| pick(&rows, part.to_vec())).collect();
            Ok(futures::stream::iter(batches))
        };
        Ok(tasks::map_in_order(futures::stream::iter(0..ranges).map(Ok), threads, sort_range).try_flatten().boxed())
    }

    fn keys(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.0.iter().map(|key| evaluate(&key.expr, batch)).collect()
    }

    fn order(&self, keys: &[ArrayRef], rows: usize) -> Result<RowOrder> {
        RowOrder::new(keys, &self.0.iter().map(|key| key.options).collect::<Vec<SortOptions>>(), rows)
    }

    fn sorted_rows(&self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let mut all = Members { rows: (0..rows as u32).collect(), starts: vec![0, rows as u32] };
        self.order(keys, rows)?.sort(&mut all);
        Ok(all.rows)
    }

    /// Returns the keys with which each range but the first starts.
    fn bounds(&self, batches: &[RecordBatch], rows: usize, ranges: usize) -> Result<Vec<ArrayRef>> {
        let step = (rows / (ranges * SAMPLES_PER_RANGE)).max(1);
        let sample =
            |batch: &RecordBatch| self.keys(&pick(batch, (0..batch.num_rows() as u32).step_by(step).collect())?);
        let sample = concat_columns(&batches.iter().map(sample).collect::<Result<Vec<_>>>()?)?;
        let sorted = self.sorted_rows(&sample, sample[0].len())?;
        let bounds = take_rows(&sample, (1..ranges).map(|range| sorted[range * sorted.len() / ranges]).collect())?;
        bounds.iter().map(types::compact).collect()
    }

    fn scatter(&self, batch: &RecordBatch, bounds: &[ArrayRef]) -> Result<Packed> {
        let (count, rows) = (bounds[0].len(), batch.num_rows());
        let mut ranges = vec![0; rows];
        if count > 0 {
            let order = self.order(&concat_columns(&[bounds.to_vec(), self.keys(batch)?])?, count + rows)?;
            for (row, range) in (count..).zip(&mut ranges) {
                *range = order.count_not_after(count, row) as u32;
            }
        }
        let Members { rows, starts } = Members::new(&ranges, count + 1);
        Packed::new(batch, rows, starts, false)
    }
}
