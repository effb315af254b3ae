//! Aggregates over frames.

use std::ops::Range;
use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, PrimitiveArray, RecordBatch, UInt32Array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, SchemaRef,
};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::frames::Frame;
use super::sorted::Sorted;
use crate::aggregate::Call;
use crate::columns::{Columns, NO_ROW, optional_rows, take_rows};
use crate::order::RowOrder;

#[derive(Clone, Debug)]
pub struct FrameAggregate {
    method: Method,
    call: Call,
    frame: Frame,
    result_type: DataType,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    Count,
    Sum,
    Mean,
    Extreme {
        is_max: bool,
    },
    /// Each distinct frame is aggregated as a group of its own.
    AsGroups,
}

impl FrameAggregate {
    /// Returns None for a call that only DataFusion can run in a time that is in step with the rows.
    pub fn new(
        call: &AggregateFunctionExpr,
        frame: Frame,
        columns: &mut Columns,
        input: &SchemaRef,
    ) -> Result<Option<Self>> {
        use DataType::{Decimal128, Decimal256, Float64, Int64};
        let result_type = call.field().data_type().clone();
        let method = match (call.fun().name(), &result_type) {
            _ if call.is_distinct() => return Ok(None),
            ("count", _) => Method::Count,
            ("sum", Int64 | Float64 | Decimal128(..) | Decimal256(..)) => Method::Sum,
            ("avg", Float64) => Method::Mean,
            (name @ ("min" | "max"), _) => Method::Extreme { is_max: name == "max" },
            _ if frame.is_running() => return Ok(None),
            _ => Method::AsGroups,
        };
        Ok(Call::new(call, None, columns, input)?.map(|call| Self { method, call, frame, result_type }))
    }

    pub fn evaluate(&self, batch: &RecordBatch, sorted: &Sorted) -> Result<ArrayRef> {
        let frames = self.frame.of_each_position(batch, sorted)?;
        let values = batch.column(self.call.arguments[0]);
        match (self.method, &self.result_type) {
            (Method::Count, _) => Ok(Arc::new(Int64Array::from(counts(values, &frames, sorted)))),
            (Method::Sum, DataType::Int64) => Ok(Arc::new(self.sums::<Int64Type>(values, &frames, sorted))),
            (Method::Sum, DataType::Float64) => Ok(Arc::new(self.sums::<Float64Type>(values, &frames, sorted))),
            (Method::Sum, DataType::Decimal128(..)) => {
                Ok(Arc::new(self.sums::<Decimal128Type>(values, &frames, sorted)))
            }
            (Method::Sum, _) => Ok(Arc::new(self.sums::<Decimal256Type>(values, &frames, sorted))),
            (Method::Mean, _) => {
                let (_, sums, nulls) = self.sums::<Float64Type>(values, &frames, sorted).into_parts();
                let means = sums.iter().zip(counts(values, &frames, sorted)).map(|(sum, count)| sum / count as f64);
                Ok(Arc::new(Float64Array::new(means.collect(), nulls)))
            }
            (Method::Extreme { is_max }, _) => extremes(values, is_max, &frames, sorted),
            (Method::AsGroups, _) => self.as_groups(batch, &frames, sorted),
        }
    }

    fn sums<T: ArrowPrimitiveType>(
        &self,
        column: &ArrayRef,
        frames: &[Range<u32>],
        sorted: &Sorted,
    ) -> PrimitiveArray<T> {
        let values = column.as_primitive::<T>();
        let value =
            |&row: &u32| if values.is_valid(row as usize) { values.value(row as usize) } else { T::Native::ZERO };
        let by_position: Vec<_> = sorted.rows().iter().map(value).collect();
        let sums = sorted.by_row(slide(frames, &by_position, T::Native::ZERO, ArrowNativeTypeOp::add_wrapping));
        let mut nulls = None;
        if values.null_count() > 0 || frames.iter().any(Range::is_empty) {
            let counts = counts(column, frames, sorted);
            nulls = Some(NullBuffer::new(BooleanBuffer::collect_bool(counts.len(), |row| counts[row] > 0)));
        }
        PrimitiveArray::new(sums.into(), nulls).with_data_type(self.result_type.clone())
    }

    fn as_groups(&self, batch: &RecordBatch, frames: &[Range<u32>], sorted: &Sorted) -> Result<ArrayRef> {
        const ROWS_AT_ONCE: usize = 64 << 10;
        let values = self.call.values(batch.columns());
        let mut distinct = frames.chunk_by(|a, b| a == b).peekable();
        let (mut results, mut result_numbers, mut count) = (Vec::new(), Vec::new(), 0);
        while distinct.peek().is_some() {
            let (mut rows, mut ids, mut groups) = (Vec::new(), Vec::new(), 0);
            while let Some(alike) = distinct.next_if(|_| rows.len() < ROWS_AT_ONCE) {
                rows.extend(&sorted.rows()[alike[0].start as usize..alike[0].end as usize]);
                ids.resize(rows.len(), groups);
                result_numbers.extend(std::iter::repeat_n(count, alike.len()));
                groups += 1;
                count += 1;
            }
            let mut accumulator = self.call.accumulator()?;
            // The filter allows for empty frames.
            let all = BooleanBuffer::new_set(ids.len()).into();
            accumulator.update(&take_rows(&values, rows)?, &ids, Some(&all), groups)?;
            results.push(accumulator.evaluate()?);
        }
        let results = concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        Ok(take(&results, &UInt32Array::from(sorted.by_row(result_numbers)), None)?)
    }
}

/// Counts the values in each row's frame that are not null.
fn counts(values: &ArrayRef, frames: &[Range<u32>], sorted: &Sorted) -> Vec<i64> {
    let Some(nulls) = values.logical_nulls() else {
        return sorted.by_row(frames.iter().map(|frame| frame.len() as i64));
    };
    let mut before = vec![0];
    for (at, &row) in sorted.rows().iter().enumerate() {
        before.push(before[at] + i64::from(nulls.is_valid(row as usize)));
    }
    sorted.by_row(frames.iter().map(|frame| before[frame.end as usize] - before[frame.start as usize]))
}

fn extremes(values: &ArrayRef, is_max: bool, frames: &[Range<u32>], sorted: &Sorted) -> Result<ArrayRef> {
    let order = RowOrder::new(std::slice::from_ref(values), &[SortOptions::new(is_max, !is_max)], values.len())?;
    let nulls = values.logical_nulls();
    let candidate =
        |&row: &u32| if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row as usize)) { NO_ROW } else { row };
    let better = |a: u32, b: u32| {
        if a == NO_ROW || (b != NO_ROW && order.compare(b as usize, a as usize).is_lt()) { b } else { a }
    };
    let candidates: Vec<_> = sorted.rows().iter().map(candidate).collect();
    Ok(take(values, &optional_rows(sorted.by_row(slide(frames, &candidates, NO_ROW, better))), None)?)
}

/// Combines the values in each frame, in a time that does not depend on the frames' sizes.
///
/// Nothing is ever taken out of a result, which would leave a sum of floats wrong after a huge value. A frame is two
/// parts instead: the front, which is known from each of its positions to its end, and the back, which only grows.
fn slide<T: Copy>(
    frames: &[Range<u32>],
    values: &[T],
    identity: T,
    combine: impl Fn(T, T) -> T,
) -> impl Iterator<Item = T> {
    /// A frame of at most this size is added up from its start, which gives Spark's last digits for floats.
    const SMALL_FRAME: usize = 16;
    // `front[n]` combines the `n` values before `middle`, and `back` those from `middle` to `reached`.
    let (mut front, mut back, mut middle, mut reached) = (vec![identity], identity, 0, 0);
    frames.iter().map(move |frame| {
        let (start, end) = (frame.start as usize, frame.end as usize);
        if start > middle {
            let starts_afresh = start >= reached || end - start <= SMALL_FRAME;
            middle = if starts_afresh { start } else { end };
            (back, reached) = (identity, middle);
            front.truncate(1);
            for (at, value) in values[start..middle].iter().rev().enumerate() {
                front.push(combine(*value, front[at]));
            }
        }
        back = values[reached..end].iter().fold(back, |all, value| combine(all, *value));
        reached = end;
        combine(front[middle - start], back)
    })
}
