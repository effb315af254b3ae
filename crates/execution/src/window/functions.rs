//! The window functions that number rows or pick one.

use std::ops::Range;
use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, Float64Array, RecordBatch, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr, WindowExpr,
};
use datafusion::physical_plan::windows::WindowUDFExpr;

use super::aggregates::FrameAggregate;
use super::frames::Frame;
use super::sorted::Sorted;
use crate::columns::{Columns, Expression, NO_ROW, optional_rows};

/// The binder ends a function's name with this, since DataFusion's node does not tell whether it ignores nulls.
const IGNORE_NULLS: &str = " ignore nulls";

#[derive(Clone, Debug)]
pub enum Function {
    Rank(Ranking),
    /// The function gives the value that the column at `value` has in another row.
    Pick {
        value: usize,
        target: Target,
        skips_nulls: bool,
    },
    Aggregate(FrameAggregate),
}

#[derive(Clone, Copy, Debug)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Tile(u64),
}

#[derive(Clone, Debug)]
pub enum Target {
    /// The row that is so many rows later, or earlier if the number is negative.
    Shifted(i64),
    /// The row of the frame that has so many before it.
    Nth(Frame, usize),
    Last(Frame),
}

fn window_function(call: &dyn WindowExpr) -> Option<&WindowUDFExpr> {
    call.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr().as_any().downcast_ref()
}

pub fn arguments(call: &dyn WindowExpr) -> Vec<Expression> {
    window_function(call).map_or_else(|| call.expressions(), |function| function.args().to_vec())
}

fn integer(argument: &Expression) -> Option<i64> {
    argument.downcast_ref::<Literal>()?.value().cast_to(&DataType::Int64).ok()?.try_into().ok()
}

impl Function {
    /// Adds the call's arguments to `columns`. Returns None for a call that only DataFusion can run.
    pub fn new(call: &dyn WindowExpr, columns: &mut Columns, input: &SchemaRef) -> Result<Option<Self>> {
        let Some(frame) = Frame::new(call, columns, input) else { return Ok(None) };
        let plain = call.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
        Ok(match plain.or_else(|| call.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr)) {
            Some(aggregate) => FrameAggregate::new(aggregate, frame, columns, input)?.map(Self::Aggregate),
            None => window_function(call).and_then(|function| Self::named(function, frame, columns)),
        })
    }

    fn named(function: &WindowUDFExpr, frame: Frame, columns: &mut Columns) -> Option<Self> {
        let name = function.fun().name();
        let plain_name = name.strip_suffix(IGNORE_NULLS).unwrap_or(name);
        let positive = |argument| integer(argument).filter(|number| *number > 0);
        let sign = if plain_name == "lag" { -1 } else { 1 };
        let (value, target) = match (plain_name, function.args()) {
            ("row_number", []) => return Some(Self::Rank(Ranking::RowNumber)),
            ("rank", []) => return Some(Self::Rank(Ranking::Rank)),
            ("dense_rank", []) => return Some(Self::Rank(Ranking::DenseRank)),
            ("percent_rank", []) => return Some(Self::Rank(Ranking::PercentRank)),
            ("cume_dist", []) => return Some(Self::Rank(Ranking::CumeDist)),
            ("ntile", [tiles]) => return Some(Self::Rank(Ranking::Tile(positive(tiles)? as u64))),
            ("lag" | "lead", [value]) => (value, Target::Shifted(sign)),
            ("lag" | "lead", [value, rows]) => (value, Target::Shifted(integer(rows)?.checked_mul(sign)?)),
            ("first_value", [value]) => (value, Target::Nth(frame, 0)),
            ("nth_value", [value, place]) => (value, Target::Nth(frame, positive(place)? as usize - 1)),
            ("last_value", [value]) => (value, Target::Last(frame)),
            _ => return None,
        };
        Some(Self::Pick { value: columns.add(value), target, skips_nulls: name != plain_name })
    }

    /// Returns the function's value for each row.
    pub fn evaluate(&self, batch: &RecordBatch, sorted: &Sorted) -> Result<ArrayRef> {
        match self {
            Self::Rank(ranking) => Ok(ranking.evaluate(sorted)),
            Self::Aggregate(aggregate) => aggregate.evaluate(batch, sorted),
            Self::Pick { value, target, skips_nulls } => {
                let values = batch.column(*value);
                let candidates = Candidates::new(values, *skips_nulls, sorted);
                Ok(take(values, &optional_rows(target.rows(&candidates, batch, sorted)?), None)?)
            }
        }
    }
}

impl Ranking {
    fn evaluate(self, sorted: &Sorted) -> ArrayRef {
        let integers = |numbers: Vec<u64>| Arc::new(UInt64Array::from(numbers)) as ArrayRef;
        let shares = |shares: Vec<f64>| Arc::new(Float64Array::from(shares)) as ArrayRef;
        match self {
            Self::RowNumber => integers(sorted.by_row(sorted.partitions().flat_map(|rows| 1..rows.len() as u64 + 1))),
            Self::Rank => integers(for_peers(sorted, |peers, _, _| peers.start as u64 + 1)),
            Self::DenseRank => integers(for_peers(sorted, |_, earlier, _| earlier as u64 + 1)),
            Self::PercentRank => {
                shares(for_peers(sorted, |peers, _, rows| peers.start as f64 / (rows - 1).max(1) as f64))
            }
            Self::CumeDist => shares(for_peers(sorted, |peers, _, rows| peers.end as f64 / rows as f64)),
            Self::Tile(tiles) => {
                let of_partition = |rows: u64| {
                    // The first `larger` tiles have one row more than the others.
                    let (size, larger) = (rows / tiles, rows % tiles);
                    (0..rows).map(move |at| {
                        1 + if at < larger * (size + 1) { at / (size + 1) } else { (at - larger) / size }
                    })
                };
                integers(sorted.by_row(sorted.partitions().flat_map(|rows| of_partition(rows.len() as u64))))
            }
        }
    }
}

/// Computes a value for each run of rows that tie, and returns it for each row. `value` gets the run's places in its
/// partition, the number of runs before it, and the partition's size.
fn for_peers<T: Copy + Default>(sorted: &Sorted, value: impl Fn(Range<usize>, usize, usize) -> T + Copy) -> Vec<T> {
    sorted.by_row(sorted.partitions().flat_map(|partition| {
        let (first, rows) = (partition.start, partition.len());
        sorted.peers(partition).enumerate().flat_map(move |(earlier, peers)| {
            std::iter::repeat_n(value(peers.start - first..peers.end - first, earlier, rows), peers.len())
        })
    }))
}

/// The rows that a function may pick, in the window's order.
struct Candidates {
    rows: Vec<u32>,
    /// How many of them come before each position, and before the end.
    before: Vec<u32>,
}

impl Candidates {
    fn new(values: &ArrayRef, skips_nulls: bool, sorted: &Sorted) -> Self {
        let Some(nulls) = values.logical_nulls().filter(|_| skips_nulls) else {
            return Self { rows: sorted.rows().to_vec(), before: (0..values.len() as u32 + 1).collect() };
        };
        let (mut rows, mut before) = (Vec::new(), vec![0]);
        for &row in sorted.rows() {
            if nulls.is_valid(row as usize) {
                rows.push(row);
            }
            before.push(rows.len() as u32);
        }
        Self { rows, before }
    }

    /// Returns the candidates among some positions.
    #[inline]
    fn among(&self, start: usize, end: usize) -> &[u32] {
        &self.rows[self.before[start] as usize..self.before[end] as usize]
    }
}

impl Target {
    /// Returns the row that each row picks, or [`NO_ROW`].
    fn rows(&self, candidates: &Candidates, batch: &RecordBatch, sorted: &Sorted) -> Result<Vec<u32>> {
        let or_none = |row: Option<&u32>| row.copied().unwrap_or(NO_ROW);
        let in_frames = |frame: &Frame| {
            let frames = frame.of_each_position(batch, sorted)?.into_iter();
            Ok::<_, base::Error>(frames.map(|frame| candidates.among(frame.start as usize, frame.end as usize)))
        };
        Ok(match self {
            Self::Shifted(0) => (0..batch.num_rows() as u32).collect(),
            Self::Shifted(distance) => {
                let passed = distance.unsigned_abs() as usize - 1;
                sorted.by_row(sorted.partitions().flat_map(|partition| {
                    partition.clone().map(move |at| match distance {
                        ..0 => or_none(candidates.among(partition.start, at).iter().nth_back(passed)),
                        _ => or_none(candidates.among(at + 1, partition.end).get(passed)),
                    })
                }))
            }
            Self::Nth(frame, place) => sorted.by_row(in_frames(frame)?.map(|rows| or_none(rows.get(*place)))),
            Self::Last(frame) => sorted.by_row(in_frames(frame)?.map(|rows| or_none(rows.last()))),
        })
    }
}
