//! `group by`, on the operators' buckets.
//!
//! Most aggregates have a small state that can be merged. Each thread then [reduces](reduce) its rows to states while
//! that pays, and the states go to the buckets. An aggregate that needs all of a group's values, such as `collect_list`
//! or one with `distinct`, has the rows themselves sent there. See [`stages`] for what a bucket does.

mod call;
mod collect;
mod extreme;
mod reduce;
mod stages;

use std::fmt;
use std::sync::Arc;

use base::Result;
pub use call::{Call, Function};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy, evaluate_group_by};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use operators::keyed::{self, Batches, Groups};
use reduce::Reducer;
use stages::{FromRows, FromStates, Output};
use types::numbered_batch;

use crate::columns::{Columns, Expression, columns_at};
use crate::node::{Plan, Step, StepExec, streams_of};

/// A first batch with this many keys has enough to keep all threads busy.
const MANY_KEYS: usize = 512;

#[derive(Debug)]
pub struct Aggregation {
    /// The keys, and then the calls' arguments.
    columns: Columns,
    keys: usize,
    /// The grouping sets, over the first `keys` columns.
    sets: Option<PhysicalGroupBy>,
    calls: Vec<Call>,
    input_schema: SchemaRef,
    schema: SchemaRef,
    partitions: usize,
}

/// Returns a step in the place of DataFusion's two stages of a grouping.
pub fn replacement(node: &Plan, partitions: usize) -> Result<Option<Plan>> {
    let is_final =
        |stage: &&AggregateExec| matches!(stage.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned);
    let last = node.downcast_ref::<AggregateExec>().filter(is_final);
    let Some(first) = last.and_then(|last| last.input().downcast_ref::<AggregateExec>()) else { return Ok(None) };
    let group_by = first.group_expr();
    let keys = group_by.expr().len();
    // A grouping set replaces some keys by null, so an argument must not share their columns.
    let reserved = if group_by.has_grouping_set() { keys } else { 0 };
    let mut columns = Columns { expressions: group_by.input_exprs(), reserved };
    let input_schema = first.input().schema();
    let mut calls = Vec::new();
    for (call, filter) in first.aggr_expr().iter().zip(first.filter_expr()) {
        let Some(call) = Call::new(call, filter.as_ref(), &mut columns, &input_schema)? else { return Ok(None) };
        calls.push(call);
    }
    let is_total = group_by.is_true_no_grouping();
    // Without keys, DataFusion's plain accumulators are faster, and can use a file's statistics.
    if is_total && calls.iter().all(|call| matches!(call.function, Function::Library(_)) && !call.is_distinct) {
        return Ok(None);
    }
    let sets = group_by.has_grouping_set().then(|| {
        let key =
            |(at, (_, name)): (usize, &(Expression, String))| (Arc::new(Column::new(name, at)) as _, name.clone());
        let keys = group_by.expr().iter().enumerate().map(key).collect();
        PhysicalGroupBy::new(keys, group_by.null_expr().to_vec(), group_by.groups().to_vec(), true)
    });
    let partitions = if is_total { 1 } else { partitions };
    let step = Aggregation { columns, keys, sets, calls, input_schema, schema: node.schema(), partitions };
    Ok(Some(StepExec::over(Arc::new(step), vec![first.input().clone()], node.schema())))
}

impl fmt::Display for Aggregation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys: Vec<_> = self.columns.expressions[..self.keys].iter().map(ToString::to_string).collect();
        let calls: Vec<_> = self.calls.iter().map(|call| call.name.as_str()).collect();
        write!(f, "Aggregate: keys=[{}], calls=[{}]", keys.join(", "), calls.join(", "))
    }
}

impl Step for Aggregation {
    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions
    }

    fn start(
        self: Arc<Self>,
        inputs: Vec<Plan>,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Vec<Batches>>> {
        async move {
            let prepare = |input: Batches| {
                let this = self.clone();
                input.map(move |batch| this.columns.evaluate(&batch?)).boxed()
            };
            let inputs = streams_of(&inputs[0], &context)?.into_iter().map(prepare).collect();
            let mut outputs = self.group(inputs, context).await?;
            if self.keys == 0 && self.sets.is_none() {
                let mut rows: Vec<_> = outputs.remove(0).try_collect().await?;
                if rows.is_empty() {
                    rows.push(self.total_of_nothing()?);
                }
                outputs.push(futures::stream::iter(rows).map(Ok).boxed());
            }
            Ok(outputs)
        }
        .boxed()
    }
}

impl Aggregation {
    async fn group(self: &Arc<Self>, mut inputs: Vec<Batches>, context: Arc<TaskContext>) -> Result<Vec<Batches>> {
        let has_many_keys = self.calls.iter().any(|call| !call.suits_many_states()) && self.sample(&mut inputs).await?;
        let mut distinct = self.calls.iter().filter(|call| call.is_distinct).map(|call| &call.arguments);
        let distinct_columns = distinct.next();
        let can_merge = self.calls.iter().all(|call| !matches!(call.function, Function::Collect(_)));
        let from_rows = |more_keys: &[usize], output| Arc::new(FromRows::new(self.clone(), more_keys, output));
        let states = match distinct_columns {
            _ if has_many_keys || !can_merge || distinct.any(|other| Some(other) != distinct_columns) => {
                let rows = self.for_each_set(inputs);
                return keyed::run_partitioned(from_rows(&[], Output::Results), rows, context, self.partitions).await;
            }
            // A few large groups are spread over the threads by their distinct values, each of which is then in one
            // bucket only.
            Some(columns) => {
                let threads = context.session_config().target_partitions();
                let rows = self.for_each_set(inputs);
                keyed::run_partitioned(from_rows(columns, Output::States), rows, context.clone(), threads).await?
            }
            None => {
                self.for_each_set(inputs.into_iter().map(|rows| Reducer::over(self.clone(), rows, &context)).collect())
            }
        };
        keyed::run_partitioned(Arc::new(FromStates::new(self.clone())?), states, context, self.partitions).await
    }

    /// Whether the first batch to arrive has many keys. The batch stays in `inputs`.
    async fn sample(&self, inputs: &mut Vec<Batches>) -> Result<bool> {
        while self.keys > 0 && !inputs.is_empty() {
            let (first, at, _) = futures::future::select_all(inputs.iter_mut().map(|input| input.try_next())).await;
            let first = first?;
            let rest = inputs.swap_remove(at);
            if let Some(batch) = first {
                let keys = Groups::by_all(&batch.columns()[..self.keys], batch.num_rows())?.firsts.len();
                inputs.push(futures::stream::iter([Ok(batch)]).chain(rest).boxed());
                return Ok(keys >= MANY_KEYS);
            }
        }
        Ok(false)
    }

    /// Returns the number of key columns after [`Self::for_each_set`].
    fn all_keys(&self) -> usize {
        self.keys + usize::from(self.sets.is_some())
    }

    /// Repeats each batch for each grouping set, with nulls for the keys that the set lacks. The set's id follows the
    /// keys.
    fn for_each_set(&self, inputs: Vec<Batches>) -> Vec<Batches> {
        let Some(sets) = &self.sets else { return inputs };
        let repeat = |input: Batches| {
            let (sets, keys) = (sets.clone(), self.keys);
            let copies = move |batch: Result<RecordBatch>| {
                let batch = batch?;
                let all_keys = evaluate_group_by(&sets, &batch)?;
                let copy =
                    move |own| numbered_batch([own, batch.columns()[keys..].to_vec()].concat(), batch.num_rows());
                Ok::<_, base::Error>(futures::stream::iter(all_keys).map(copy))
            };
            input.map(copies).try_flatten().boxed()
        };
        inputs.into_iter().map(repeat).collect()
    }

    /// Returns a batch's columns at the positions that the calls know, which count no id of a grouping set.
    fn without_set_id(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        let positions: Vec<_> = (0..self.keys).chain(self.all_keys()..batch.num_columns()).collect();
        columns_at(batch, &positions)
    }

    fn no_rows(&self) -> Result<RecordBatch> {
        self.columns.evaluate(&RecordBatch::new_empty(self.input_schema.clone()))
    }

    /// Computes the one row that an aggregate without keys gives for no input.
    fn total_of_nothing(&self) -> Result<RecordBatch> {
        let nothing = self.no_rows()?;
        let results = self.calls.iter().map(|call| {
            let mut accumulator = call.accumulator()?;
            call.update(&mut *accumulator, nothing.columns(), &[], 1, Some(BooleanBuffer::new_set(0)))?;
            accumulator.evaluate()
        });
        self.results(results.collect::<Result<_>>()?, 1)
    }

    fn results(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        types::batch(&self.schema, columns, rows)
    }

    fn key_schema(&self) -> Result<Schema> {
        Ok(self.no_rows()?.schema().project(&Vec::from_iter(0..self.keys))?)
    }
}
