//! A join without equal keys, whose condition compares the two sides with `<` or `>`, as `between` does.
//!
//! An [index](IntervalIndex) gives the pairs that can match, and only those are tested with the whole condition.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use base::Result;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::{concat_batches, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::replace_children_if_necessary;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use operators::keyed::Batches;

use super::BuildSide;
use super::intervals::{IntervalIndex, Search};
use crate::columns::{Expression, evaluate};
use crate::node::{Plan, Step, StepExec, partition_count, streams_of};

#[derive(Debug)]
struct RangeJoin {
    /// DataFusion's join, which runs if the build side does not fit in memory.
    replaced: Plan,
    kind: JoinType,
    filter: JoinFilter,
    /// A comparison in which the build side's value is the smaller.
    low: Option<Comparison>,
    /// A comparison in which it is the greater.
    high: Option<Comparison>,
    output: Vec<ColumnIndex>,
}

#[derive(Debug)]
struct Comparison {
    build: Expression,
    probe: Expression,
}

/// Returns a step in the place of a nested loop join that has a suitable comparison.
pub fn by_range(node: &Plan, _: usize) -> Result<Option<Plan>> {
    let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else { return Ok(None) };
    let kind = *join.join_type();
    let Some(filter) = join.filter().filter(|_| !matches!(kind, JoinType::LeftMark | JoinType::RightMark)) else {
        return Ok(None);
    };
    let (mut low, mut high) = (None, None);
    for test in split_conjunction(filter.expression()).into_iter().filter_map(|part| part.downcast_ref::<BinaryExpr>())
    {
        let (smaller, greater) = match test.op() {
            Operator::Lt | Operator::LtEq => (test.left(), test.right()),
            Operator::Gt | Operator::GtEq => (test.right(), test.left()),
            _ => continue,
        };
        match (over_input(smaller, filter)?, over_input(greater, filter)?) {
            (Some((JoinSide::Left, build)), Some((JoinSide::Right, probe))) => {
                _ = low.get_or_insert(Comparison { build, probe })
            }
            (Some((JoinSide::Right, probe)), Some((JoinSide::Left, build))) => {
                _ = high.get_or_insert(Comparison { build, probe })
            }
            _ => {}
        }
    }
    if low.is_none() && high.is_none() {
        return Ok(None);
    }
    let (_, mut output) = build_join_schema(&join.left().schema(), &join.right().schema(), &kind);
    if let Some(kept) = join.projection() {
        output = kept.iter().map(|&at| output[at].clone()).collect();
    }
    let step = RangeJoin { replaced: node.clone(), kind, filter: filter.clone(), low, high, output };
    Ok(Some(StepExec::over(Arc::new(step), vec![join.left().clone(), join.right().clone()], node.schema())))
}

/// If a part of the filter reads only one input, returns that side, and the part as an expression over that input.
fn over_input(part: &Expression, filter: &JoinFilter) -> Result<Option<(JoinSide, Expression)>> {
    let source = |column: &Column| &filter.column_indices()[column.index()];
    let sides: Vec<_> = collect_columns(part).iter().map(|column| source(column).side).collect();
    if sides.is_empty() || sides.iter().any(|side| *side != sides[0]) || part.data_type(filter.schema())?.is_nested() {
        return Ok(None);
    }
    let renumber = |inner: Expression| {
        Ok(match inner.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(Arc::new(Column::new(column.name(), source(column).index)) as _),
            None => Transformed::no(inner),
        })
    };
    Ok(Some((sides[0], part.clone().transform_up(renumber)?.data)))
}

impl fmt::Display for RangeJoin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "RangeJoin: join_type={}, filter={}", self.kind, self.filter.expression())
    }
}

impl Step for RangeJoin {
    fn partitions(&self, inputs: &[Plan]) -> usize {
        partition_count(&inputs[1])
    }

    fn start(
        self: Arc<Self>,
        inputs: Vec<Plan>,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Vec<Batches>>> {
        async move {
            let (rows, reservation) = match BuildSide::read(&inputs[0], &context).await? {
                BuildSide::Fits(batches, reservation) => (concat_batches(&inputs[0].schema(), &batches)?, reservation),
                BuildSide::TooLarge(_) => {
                    // DataFusion's join reads a large build side twice, so it gets the plan and not the started rows.
                    let whole = datafusion::physical_plan::execution_plan::reset_plan_states(inputs[0].clone())?;
                    let whole =
                        Arc::new(datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec::new(whole));
                    let join = replace_children_if_necessary(self.replaced.clone(), vec![whole, inputs[1].clone()])?;
                    return streams_of(&join, &context);
                }
            };
            let [lows, highs] = self.bounds(&rows, |comparison| &comparison.build)?;
            let probes = streams_of(&inputs[1], &context)?;
            let table = Arc::new(Table {
                index: IntervalIndex::new(lows, highs, rows.num_rows())?,
                has_match: (0..rows.num_rows()).map(|_| AtomicBool::new(false)).collect(),
                unfinished_probes: AtomicUsize::new(probes.len()),
                max_rows: context.session_config().batch_size(),
                schema: self.replaced.schema(),
                join: self,
                rows,
                _reservation: reservation,
            });
            Ok(probes.into_iter().map(|probe| table.clone().probe(probe)).collect())
        }
        .boxed()
    }
}

impl RangeJoin {
    /// Evaluates one side of the two comparisons.
    fn bounds(&self, rows: &RecordBatch, side: fn(&Comparison) -> &Expression) -> Result<[Option<ArrayRef>; 2]> {
        let values =
            |comparison: &Option<Comparison>| comparison.as_ref().map(|own| evaluate(side(own), rows)).transpose();
        Ok([values(&self.low)?, values(&self.high)?])
    }
}

/// The build side, which all threads share.
struct Table {
    join: Arc<RangeJoin>,
    rows: RecordBatch,
    index: IntervalIndex,
    has_match: Vec<AtomicBool>,
    unfinished_probes: AtomicUsize,
    max_rows: usize,
    schema: SchemaRef,
    _reservation: MemoryReservation,
}

/// One batch of the probe side, while its pairs are found.
struct Probe {
    table: Arc<Table>,
    rows: RecordBatch,
    searches: Vec<Search>,
    /// The row whose search is under way.
    current: usize,
    has_match: Vec<bool>,
}

/// Some rows of one side. None stands for nulls in their place.
type Picked<'a> = Option<(&'a RecordBatch, &'a UInt32Array)>;

/// Builds the given columns of some pairs of rows.
fn pairs(columns: &[ColumnIndex], schema: &SchemaRef, left: Picked, right: Picked) -> Result<RecordBatch> {
    let count = left.or(right).map_or(0, |(_, rows)| rows.len());
    let column = |(source, field): (&ColumnIndex, &datafusion::arrow::datatypes::FieldRef)| {
        Ok(match if source.side == JoinSide::Left { left } else { right } {
            Some((batch, rows)) => take(batch.column(source.index), rows, None)?,
            None => new_null_array(field.data_type(), count),
        })
    };
    types::batch(schema, columns.iter().zip(schema.fields()).map(column).collect::<Result<_>>()?, count)
}

impl Table {
    fn probe(self: Arc<Self>, input: Batches) -> Batches {
        let table = self.clone();
        let matches = input.map(move |rows| {
            let rows = rows?;
            let [x, y] = table.join.bounds(&rows, |comparison| &comparison.probe)?;
            let searches = table.index.searches(x, y, rows.num_rows())?;
            let has_match = vec![false; rows.num_rows()];
            let mut probe = Probe { table: table.clone(), rows, searches, current: 0, has_match };
            Ok::<_, base::Error>(futures::stream::iter(std::iter::from_fn(move || probe.next().transpose())))
        });
        let last = futures::stream::once(async move { futures::stream::iter(self.lone_build_rows()) });
        matches.try_flatten().chain(last.flatten()).boxed()
    }

    /// Returns the build side's rows that the join gives without a partner. Only the last thread to finish gets any.
    fn lone_build_rows(self: Arc<Self>) -> impl Iterator<Item = Result<RecordBatch>> {
        let is_last = self.unfinished_probes.fetch_sub(1, Ordering::AcqRel) == 1;
        let is_wanted = |has_match: bool| match self.join.kind {
            JoinType::Left | JoinType::Full | JoinType::LeftAnti => !has_match,
            kind => kind == JoinType::LeftSemi && has_match,
        };
        let flags = (0..).zip(&self.has_match).take_while(|_| is_last);
        let rows: UInt32Array = flags
            .filter(|(_, own)| is_wanted(own.load(Ordering::Relaxed)))
            .map(|(row, _)| row)
            .collect::<Vec<u32>>()
            .into();
        (0..rows.len()).step_by(self.max_rows).map(move |start| {
            let rows = rows.slice(start, self.max_rows.min(rows.len() - start));
            pairs(&self.join.output, &self.schema, Some((&self.rows, &rows)), None)
        })
    }
}

impl Probe {
    /// Returns the next rows of the result, which may be none, or None at the end of the batch.
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let table = self.table.clone();
        let RangeJoin { kind, output, .. } = &*table.join;
        if self.current < self.searches.len() {
            let (left, right) = self.next_matches()?;
            if !matches!(kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full) {
                return Ok(Some(RecordBatch::new_empty(table.schema.clone())));
            }
            return pairs(output, &table.schema, Some((&table.rows, &left)), Some((&self.rows, &right))).map(Some);
        }
        let wanted = match kind {
            JoinType::Right | JoinType::Full | JoinType::RightAnti => false,
            JoinType::RightSemi => true,
            _ => return Ok(None),
        };
        let flags = (0..).zip(std::mem::take(&mut self.has_match));
        let lone =
            UInt32Array::from_iter_values(flags.filter(|(_, has_match)| *has_match == wanted).map(|(row, _)| row));
        if lone.is_empty() { Ok(None) } else { pairs(output, &table.schema, None, Some((&self.rows, &lone))).map(Some) }
    }

    /// Tests the next batch of pairs, and returns the rows of those that match.
    fn next_matches(&mut self) -> Result<(UInt32Array, UInt32Array)> {
        let table = &*self.table;
        let RangeJoin { kind, filter, .. } = &*table.join;
        let needs_one_match = matches!(kind, JoinType::RightSemi | JoinType::RightAnti);
        let (mut left, mut right) = (Vec::with_capacity(table.max_rows), Vec::with_capacity(table.max_rows));
        while self.current < self.searches.len() && left.len() < table.max_rows {
            match table.index.next(&mut self.searches[self.current]) {
                Some(row) if !(needs_one_match && self.has_match[self.current]) => {
                    left.push(row);
                    right.push(self.current as u32);
                }
                _ => self.current += 1,
            }
        }
        let (left, right) = (UInt32Array::from(left), UInt32Array::from(right));
        let tested =
            pairs(filter.column_indices(), filter.schema(), Some((&table.rows, &left)), Some((&self.rows, &right)))?;
        let holds = evaluate(filter.expression(), &tested)?;
        let keep = |rows: &UInt32Array| {
            Ok::<UInt32Array, base::Error>(
                datafusion::arrow::compute::filter(rows, holds.as_boolean())?.as_primitive().clone(),
            )
        };
        let (left, right) = (keep(&left)?, keep(&right)?);
        if *kind != JoinType::Inner {
            for (&build_row, &probe_row) in left.values().iter().zip(right.values()) {
                self.has_match[probe_row as usize] = true;
                // Reading first keeps the threads from taking the cache line from each other.
                if !table.has_match[build_row as usize].load(Ordering::Relaxed) {
                    table.has_match[build_row as usize].store(true, Ordering::Relaxed);
                }
            }
        }
        Ok((left, right))
    }
}
