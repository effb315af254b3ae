//! Finds the frame of each row.

use std::ops::Range;

use base::Result;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::window::WindowExpr;

use super::sorted::Sorted;
use crate::columns::Columns;

/// The `rows` or `range` clause of a window.
#[derive(Clone, Debug)]
pub struct Frame {
    start: Bound,
    end: Bound,
    /// For a range with a distance, the position and the direction of the key.
    key: Option<(usize, SortOptions)>,
}

/// One end of a frame. Distances are negative before the current row.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    Unbounded,
    Rows(i64),
    /// The frame ends with the rows that tie with the current one.
    Peers,
    Values(i128),
}

impl Bound {
    /// Returns None for a distance that is neither an integer nor a decimal.
    fn new(bound: &WindowFrameBound, units: WindowFrameUnits) -> Option<Self> {
        let (distance, sign) = match (bound, units) {
            (_, WindowFrameUnits::Groups) => return None,
            _ if bound.is_unbounded() => return Some(Self::Unbounded),
            (WindowFrameBound::CurrentRow, WindowFrameUnits::Rows) => return Some(Self::Rows(0)),
            (WindowFrameBound::CurrentRow, _) => return Some(Self::Peers),
            (WindowFrameBound::Preceding(distance), _) => (distance, -1),
            (WindowFrameBound::Following(distance), _) => (distance, 1),
        };
        let distance = match distance {
            ScalarValue::Decimal128(digits, ..) => (*digits)?,
            ScalarValue::UInt64(count) => (*count)?.into(),
            other if other.data_type().is_integer() => {
                i64::try_from(other.cast_to(&DataType::Int64).ok()?).ok()?.into()
            }
            _ => return None,
        };
        Some(match units {
            WindowFrameUnits::Rows => Self::Rows(sign * distance.min(u32::MAX.into()) as i64),
            _ => Self::Values(i128::from(sign) * distance),
        })
    }
}

impl Frame {
    /// Returns None for a frame that only DataFusion can find.
    pub fn new(call: &dyn WindowExpr, columns: &mut Columns, input: &SchemaRef) -> Option<Self> {
        let frame = call.get_window_frame();
        let (start, end) = (Bound::new(&frame.start_bound, frame.units)?, Bound::new(&frame.end_bound, frame.units)?);
        let mut key = None;
        if matches!(start, Bound::Values(_)) || matches!(end, Bound::Values(_)) {
            let [only] = call.order_by() else { return None };
            let data_type = only.expr.data_type(input).ok()?;
            (data_type.is_signed_integer() || matches!(data_type, DataType::Decimal128(..))).then_some(())?;
            key = Some((columns.add(&only.expr), only.options));
        }
        Some(Self { start, end, key })
    }

    /// Whether frames start or end with the partition while their other end moves. Their total size is then quadratic.
    pub fn is_running(&self) -> bool {
        (self.start == Bound::Unbounded) != (self.end == Bound::Unbounded)
    }

    /// Returns the positions in each position's frame. Neither end of the frames ever moves back.
    pub fn of_each_position(&self, batch: &RecordBatch, sorted: &Sorted) -> Result<Vec<Range<u32>>> {
        let values = self.key.map(|(at, options)| ascending_values(batch.column(at), options, sorted)).transpose()?;
        let values = values.unwrap_or_default();
        let [starts, ends] = [(self.start, false), (self.end, true)].map(|(bound, is_end)| {
            let mut edges: Vec<u32> = Vec::with_capacity(batch.num_rows());
            for partition in sorted.partitions() {
                push_edges(bound, is_end, partition, sorted, &values, &mut edges);
            }
            edges
        });
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
    }
}

/// Appends, for each of a partition's positions, where its frame starts or ends.
fn push_edges(
    bound: Bound,
    is_end: bool,
    partition: Range<usize>,
    sorted: &Sorted,
    values: &[i128],
    edges: &mut Vec<u32>,
) {
    let edge = |rows: &Range<usize>| if is_end { rows.end } else { rows.start } as u32;
    match bound {
        Bound::Unbounded => edges.resize(partition.end, edge(&partition)),
        Bound::Peers => sorted.peers(partition).for_each(|peers| edges.resize(peers.end, edge(&peers))),
        Bound::Rows(distance) => {
            let (first, last) = (partition.start as i64, partition.end as i64);
            edges.extend((first..last).map(|at| (at + distance + i64::from(is_end)).clamp(first, last) as u32));
        }
        Bound::Values(distance) => {
            let mut edge = partition.start;
            for &value in &values[partition.clone()] {
                let is_null = value == i128::MIN || value == i128::MAX;
                let limit =
                    if is_null { value } else { value.saturating_add(distance).clamp(i128::MIN + 1, i128::MAX - 1) };
                while edge < partition.end && (values[edge] < limit || (is_end && values[edge] == limit)) {
                    edge += 1;
                }
                edges.push(edge as u32);
            }
        }
    }
}

/// Returns the key at each position, as numbers that ascend. Null is the least or the greatest number.
fn ascending_values(key: &dyn Array, options: SortOptions, sorted: &Sorted) -> Result<Vec<i128>> {
    let key = sorted.by_position(key)?;
    let null = if options.nulls_first { i128::MIN } else { i128::MAX };
    let number = |value: Option<i128>| value.map_or(null, |value| if options.descending { -value } else { value });
    Ok(match key.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) => decimals.iter().map(number).collect(),
        None => cast(&key, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .iter()
            .map(|own| number(own.map(i128::from)))
            .collect(),
    })
}
