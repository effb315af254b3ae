//! `window(time, size, slide, start)`: the fixed spans of time that hold a time.

use base::{Result, bail, error};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use types::TIMESTAMP;

use super::Wants::{Any, Text};
use super::arrays::{bounded, element_of, list};
use super::rowwise::{out_of_range, shared};
use super::{Call, Function, scalar};
use crate::kernel::Batch;
use crate::operators::{DURATION, interval_literal};
use crate::value::Value;

/// The function that gives a time's one window, where windows do not overlap. Its arguments are the time, and then
/// the size, the slide and the start as constant microseconds.
pub const TIME_WINDOW: &str = "time_window";
/// The function that gives the array of a time's windows, where they overlap. It takes the same arguments.
pub const TIME_WINDOWS: &str = "time_windows";

pub const FUNCTIONS: &[Function] = &[
    // The binder puts each element of an array of windows in a row of its own.
    scalar("window", windows),
    scalar("window_time", |call| {
        let end = call.site.field(call.take([Any])?[0].clone(), "end")?.1;
        call.site.call("timestampadd", vec!["microsecond".into(), (-1).into(), end])
    }),
];

fn windows(call: Call) -> Result<Value> {
    let site = call.site;
    let given = call.some(2, &[Any, Text, Text, Text])?;
    let micros = |at: usize| {
        let text = call.constant_text(at)?;
        let length = site.cast(interval_literal(&text)?, &DURATION)?;
        let micros = length.literal().and_then(|length| length.cast_to(&DataType::Int64).ok()?.try_into().ok());
        micros.ok_or_else(|| error!("`{text}` is not a fixed length of time").hint("the longest unit is a week"))
    };
    let size: i64 = micros(1)?;
    let slide = if given.len() > 2 { micros(2)? } else { size };
    let start = if given.len() > 3 { micros(3)? } else { 0 };
    if slide <= 0 || slide > size || start.unsigned_abs() >= slide.unsigned_abs() {
        bail!("the slide must be above 0 and no longer than the size, and the start shorter than the slide");
    }
    let time = match given[0].data_type {
        DataType::Struct(_) => site.call("window_time", given[..1].into())?,
        DataType::Timestamp(_, Some(_)) => site.cast(given[0].clone(), &types::instant(site.zone()))?,
        _ => site.coerce(given[0].clone(), &TIMESTAMP)?,
    };
    let bounds = ["start", "end"].map(|name| types::field(name, time.data_type.clone()));
    let window = DataType::Struct(bounds.into());
    let arguments = [time, size.into(), slide.into(), start.into()];
    if slide == size {
        return kernel!(call, TIME_WINDOW, arguments, window, |batch| {
            let starts = (0..batch.rows).map(|row| starts(batch, row).next().unwrap_or(0)).collect();
            spans(batch, starts, batch.result_type, batch.columns[0].nulls().cloned())
        });
    }
    kernel!(call, TIME_WINDOWS, arguments, types::list_of(window), |batch| {
        let [size, slide, _] = lengths(batch);
        bounded((size / slide).saturating_mul(batch.rows as i64))?;
        let offsets = OffsetBuffer::from_lengths((0..batch.rows).map(|row| starts(batch, row).count()));
        let starts = (0..batch.rows).flat_map(|row| starts(batch, row)).collect();
        let windows = spans(batch, starts, &element_of(batch.result_type), None)?;
        list(batch, offsets, windows, batch.columns[0].nulls().cloned())
    })
}

/// Returns the size, the slide and the start, in microseconds.
fn lengths(batch: &Batch) -> [i64; 3] {
    [1, 2, 3].map(|at| batch.columns[at].as_primitive::<Int64Type>().values().first().copied().unwrap_or(1))
}

/// Returns the starts of the windows that hold a row's time, latest first.
fn starts(batch: &Batch, row: usize) -> impl Iterator<Item = i64> + use<> {
    let times = batch.columns[0].as_primitive::<TimestampMicrosecondType>();
    let [size, slide, start] = lengths(batch);
    let time = times.value(row);
    let first_age = times.is_valid(row).then(|| time.saturating_sub(start).rem_euclid(slide));
    let ages = std::iter::successors(first_age, move |age| age.checked_add(slide).filter(|age| *age < size));
    ages.map(move |age| time.saturating_sub(age))
}

fn spans(batch: &Batch, starts: Vec<i64>, window: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let DataType::Struct(fields) = window else { bail!("a struct has lost its type") };
    let starts = Int64Array::from(starts);
    let [size, ..] = lengths(batch);
    let ends: Int64Array = starts.try_unary(|start| start.checked_add(size).ok_or_else(out_of_range))?;
    let bounds = [starts, ends].into_iter().map(|micros| types::retype(&micros, fields[0].data_type()));
    shared(StructArray::try_new(fields.clone(), bounds.collect::<Result<_>>()?, nulls)?)
}
