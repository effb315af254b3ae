//! Window functions, on the operators' buckets.
//!
//! A bucket holds whole partitions. Only the numbers of its rows are sorted, so the input's columns stay where they
//! are, and each function's results are put beside them. Windows with the same `partition by` share one step.

mod aggregates;
mod frames;
mod functions;
mod sorted;

use std::fmt;
use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{LexOrdering, split_conjunction};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use functions::{Function, Ranking};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use operators::keyed::{self, Batches, Bucket, Groups, Keyed, pick};
use runtime::plan_of;
use sorted::Sorted;

use crate::columns::{Columns, Expression, columns_at};
use crate::node::{Plan, Step, StepExec, streams_of};
use crate::order::RowOrder;

#[derive(Clone, Debug)]
pub struct Windows {
    /// The input's columns, and then what the functions compute from them.
    columns: Columns,
    input_schema: SchemaRef,
    keys: Vec<usize>,
    calls: Vec<Call>,
    /// Only rows whose rank is at most this are wanted. There is then one call, which ranks.
    max_rank: Option<u64>,
    /// DataFusion's nodes, from the lowest up. They run a partition that does not fit in memory.
    replaced: Vec<Plan>,
    partitions: usize,
}

#[derive(Clone, Debug)]
struct Call {
    function: Function,
    order: Order,
}

/// The positions of the keys of `order by`, and their directions.
#[derive(Clone, Debug, PartialEq)]
struct Order {
    keys: Vec<usize>,
    options: Vec<SortOptions>,
}

impl Order {
    fn of(&self, batch: &RecordBatch) -> Result<RowOrder> {
        RowOrder::new(&columns_at(batch, &self.keys), &self.options, batch.num_rows())
    }
}

fn calls_of(node: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = node.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    bounded.or_else(|| node.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr))
}

/// Returns a step in the place of DataFusion's window, and of the step below if that has the same partitions.
pub fn replacement(node: &Plan, partitions: usize) -> Result<Option<Plan>> {
    let Some([call]) = calls_of(node) else { return Ok(None) };
    let mut input = node.children()[0];
    let mut windows = Windows::over(input, call.partition_by(), partitions);
    if let Some(below) = StepExec::step_of::<Windows>(input).filter(|below| below.can_take(&**call)) {
        windows = below.clone();
        input = input.children()[0];
    }
    let Some(function) = Function::new(&**call, &mut windows.columns, &windows.input_schema)? else { return Ok(None) };
    let order_by = call.order_by().iter().filter(|key| !key.expr.is::<Literal>());
    let (keys, options) = order_by.map(|key| (windows.columns.add(&key.expr), key.options)).unzip();
    windows.calls.push(Call { function, order: Order { keys, options } });
    windows.replaced.push(node.clone());
    Ok(Some(StepExec::over(Arc::new(windows), vec![input.clone()], node.schema())))
}

/// If the node keeps the first few rows of each partition by their rank, tells the window below. That can then drop the
/// other rows early.
pub fn limited(node: &Plan, _: usize) -> Result<Option<Plan>> {
    let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(None) };
    let below = filter.input();
    let Some(windows) = StepExec::step_of::<Windows>(below) else { return Ok(None) };
    let [Call { function: Function::Rank(Ranking::RowNumber | Ranking::Rank | Ranking::DenseRank), .. }] =
        windows.calls[..]
    else {
        return Ok(None);
    };
    let bound = |condition: &Expression| {
        let test = condition.downcast_ref::<BinaryExpr>()?;
        test.left().downcast_ref::<Column>().filter(|own| own.index() == windows.input_schema.fields().len())?;
        match (test.op(), test.right().downcast_ref::<Literal>()?.value()) {
            (Operator::Eq | Operator::LtEq, ScalarValue::UInt64(rank)) => *rank,
            (Operator::Lt, ScalarValue::UInt64(rank)) => rank.map(|rank| rank.saturating_sub(1)),
            _ => None,
        }
    };
    let Some(max_rank) = split_conjunction(filter.predicate()).into_iter().filter_map(bound).min() else {
        return Ok(None);
    };
    let windows = Windows { max_rank: Some(max_rank.max(1)), ..windows.clone() };
    let below = StepExec::over(Arc::new(windows), vec![below.children()[0].clone()], below.schema());
    Ok(Some(replace_children_if_necessary(node.clone(), vec![below])?))
}

impl Windows {
    fn over(input: &Plan, partition_by: &[Expression], partitions: usize) -> Self {
        let input_schema = input.schema();
        let own =
            input_schema.fields().iter().enumerate().map(|(at, field)| Arc::new(Column::new(field.name(), at)) as _);
        let mut columns = Columns { expressions: own.collect(), reserved: 0 };
        let keys = partition_by.iter().map(|key| columns.add(key)).collect();
        Self { columns, input_schema, keys, calls: Vec::new(), max_rank: None, replaced: Vec::new(), partitions }
    }

    /// Whether the call has this step's partitions, and reads none of its results.
    fn can_take(&self, call: &dyn WindowExpr) -> bool {
        let keys = self.keys.iter().map(|&at| &self.columns.expressions[at]);
        let all = call.all_expressions();
        let arguments = functions::arguments(call);
        let mut read =
            arguments.iter().chain(&all.order_by_exprs).flat_map(datafusion::physical_expr::utils::collect_columns);
        keys.eq(call.partition_by()) && read.all(|column| column.index() < self.input_schema.fields().len())
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys: Vec<_> = self.keys.iter().map(|&at| self.columns.expressions[at].to_string()).collect();
        write!(f, "Window: partition_by=[{}], calls={}", keys.join(", "), self.calls.len())?;
        self.max_rank.map_or(Ok(()), |rank| write!(f, ", max_rank={rank}"))
    }
}

impl Step for Windows {
    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions
    }

    fn start(
        self: Arc<Self>,
        inputs: Vec<Plan>,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Vec<Batches>>> {
        async move {
            let (inputs, partitions) = (streams_of(&inputs[0], &context)?, self.partitions);
            let schema = self.replaced[self.replaced.len() - 1].schema();
            let work = Arc::new(WindowRun { windows: self, schema, context: context.clone() });
            keyed::run_partitioned(work, inputs, context, partitions).await
        }
        .boxed()
    }
}

struct WindowRun {
    windows: Arc<Windows>,
    schema: SchemaRef,
    context: Arc<TaskContext>,
}

impl WindowRun {
    /// Returns the rows whose rank is at most `max_rank`, and those ranks.
    fn top_rows(&self, batch: &RecordBatch, groups: &Groups, max_rank: u64) -> Result<(RecordBatch, ArrayRef)> {
        let Call { function, order } = &self.windows.calls[0];
        let order = order.of(batch)?;
        let (rows, ranks): (Vec<u32>, Vec<u64>) =
            if matches!(function, Function::Rank(Ranking::RowNumber)) && max_rank == 1 {
                (groups.min_rows(|a, b| order.compare(a, b)), vec![1; groups.firsts.len()])
            } else {
                let ranks = function.evaluate(batch, &Sorted::new(groups, order))?;
                (0..).zip(ranks.as_primitive::<UInt64Type>().values()).filter(|(_, rank)| **rank <= max_rank).unzip()
            };
        Ok((pick(batch, rows)?, Arc::new(UInt64Array::from(ranks))))
    }

    fn beside_input(&self, batch: &RecordBatch, results: Vec<ArrayRef>) -> Result<RecordBatch> {
        let input = &batch.columns()[..self.windows.input_schema.fields().len()];
        types::batch(&self.schema, [input, &results].concat(), batch.num_rows())
    }
}

impl Keyed for WindowRun {
    fn prepare(&self, batch: RecordBatch) -> Result<RecordBatch> {
        self.windows.columns.evaluate(&batch)
    }

    fn keys(&self) -> &[usize] {
        &self.windows.keys
    }

    fn can_shrink(&self) -> bool {
        self.windows.max_rank.is_some()
    }

    fn shrink(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        Ok(self.top_rows(batch, groups, self.windows.max_rank.unwrap_or(u64::MAX))?.0)
    }

    fn finish(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        if let Some(max_rank) = self.windows.max_rank {
            let (rows, ranks) = self.top_rows(batch, groups, max_rank)?;
            return self.beside_input(&rows, vec![ranks]);
        }
        let mut results = Vec::new();
        for calls in self.windows.calls.chunk_by(|a, b| a.order == b.order) {
            let sorted = Sorted::new(groups, calls[0].order.of(batch)?);
            for call in calls {
                results.push(call.function.evaluate(batch, &sorted)?);
            }
        }
        self.beside_input(batch, results)
    }

    fn finish_large(&self, group: &mut Bucket, _: usize) -> Result<Option<Batches>> {
        let schema = self.windows.input_schema.clone();
        let input_columns = move |piece: RecordBatch| {
            types::batch(&schema, piece.columns()[..schema.fields().len()].to_vec(), piece.num_rows())
        };
        let pieces = futures::stream::iter(std::mem::take(group).into_pieces().map(move |piece| input_columns(piece?)));
        let max_rows = self.context.session_config().batch_size();
        let rows = pieces.map_ok(move |piece| keyed::slices(piece, max_rows)).try_flatten();
        let mut plan = plan_of(self.windows.input_schema.clone(), rows.boxed())?;
        for window in &self.windows.replaced {
            if let Some(Some(order)) = window.required_input_ordering().pop() {
                // A sort counts all of a buffer for each batch that shares it.
                let rows = plan.execute(0, self.context.clone())?.map(|batch| types::compact_batch(&batch?));
                let compact = plan_of(plan.schema(), rows.boxed())?;
                plan = Arc::new(SortExec::new(LexOrdering::from(order.into_single()), compact));
            }
            plan = replace_children_if_necessary(window.clone(), vec![plan])?;
        }
        Ok(Some(plan.execute(0, self.context.clone())?.err_into().boxed()))
    }
}
