//! Casts by Spark's rules. Arrow's own turn failures into nulls, and read and write text differently.

mod decimal;
mod parse;

use std::sync::Arc;

use base::time::{MICROS_PER_DAY, MICROS_PER_SECOND, Tz, offset_at_wall};
use base::{Error, Result, error, names};
use chrono::{DateTime, Offset, TimeZone};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StructArray, make_array, new_null_array,
};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, Date32Type, Float64Type, Int64Type, TimeUnit};

pub use self::decimal::{divide_rounding, scaled_double};
use crate::format::{self, Style};
use crate::spark::{self, is_binary, is_date_or_time, is_text};
use crate::{Spellings, TextBuilder, compact};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strictness {
    /// Behaves as `cast`: fractions are rounded or cut, and a value that does not fit is an error.
    Ansi,
    /// Behaves as `try_cast`: a value that does not fit becomes null.
    Try,
    /// A value that would change in any way is an error.
    Exact,
}

#[derive(Clone, Debug)]
pub struct Caster {
    /// The zone in which wall-clock times are converted to and from instants.
    pub zone: Tz,
    pub strictness: Strictness,
    pub spellings: Spellings,
}

/// Returns the first row that has a value in `before` and is null in `after`.
pub fn first_lost(before: &dyn Array, after: &dyn Array) -> Option<usize> {
    let had = before.logical_nulls();
    let has = after.logical_nulls().filter(|has| has.null_count() > before.logical_null_count())?;
    (0..before.len()).find(|&row| has.is_null(row) && had.as_ref().is_none_or(|had| had.is_valid(row)))
}

impl Caster {
    pub fn new(zone: Tz, strictness: Strictness) -> Self {
        Self { zone, strictness, spellings: Spellings::default() }
    }

    /// Whether any value of one type can be cast to the other.
    pub fn allows(from: &DataType, to: &DataType) -> bool {
        use DataType::*;
        let is_number = |data_type: &DataType| data_type.is_numeric() || *data_type == Boolean;
        match (from, to) {
            (Null, _) => true,
            _ if from == to || is_text(to) => true,
            (List(from), List(to)) | (Map(from, _), Map(to, _)) => Self::allows(from.data_type(), to.data_type()),
            (Struct(from), Struct(to)) => {
                from.len() == to.len()
                    && from.iter().zip(to).all(|(from, to)| Self::allows(from.data_type(), to.data_type()))
            }
            _ if is_text(from) => !to.is_nested(),
            (Timestamp(..), number) | (number, Timestamp(..)) if number.is_numeric() => true,
            (Duration(_) | Time32(_) | Time64(_), Duration(_) | Time32(_) | Time64(_)) => true,
            (Duration(_), Interval(_)) | (Interval(_), Duration(_) | Interval(_)) => true,
            (Duration(_), number) => number.is_numeric(),
            _ => [is_number, is_date_or_time, is_binary].iter().any(|family| family(from) && family(to)),
        }
    }

    pub fn cast(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let result = self.attempt(array, to)?;
        match first_lost(array, &result).filter(|_| self.strictness != Strictness::Try) {
            Some(row) => Err(Self::failure(array, row, to)),
            None => Ok(result),
        }
    }

    /// Makes the error that says why `row` of `array` could not be cast.
    pub fn failure(array: &dyn Array, row: usize, to: &DataType) -> Error {
        let (value, name) = (format::value(array, row), spark::name(to));
        match is_text(array.data_type()) {
            true if is_date_or_time(to) => error!("{} is not a {name}", names::shown(&value))
                .hint("a time has at most microseconds, and is spelt year first, as in 2024-01-31 09:30:00, unless a pattern is given"),
            true => error!("{} is not a valid {name}", names::shown(&value)),
            false => error!("{value} does not fit the type {name} (overflow or lost digits)"),
        }
    }

    /// Like [`Self::cast`], but a value that fails becomes null, unless it is nested.
    pub fn attempt(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        use DataType::*;
        let from = array.data_type();
        if !Self::allows(from, to) {
            return Err(error!("cannot cast {} to {}", spark::name(from), spark::name(to)));
        }
        Ok(match (from, to) {
            _ if from == to => array.clone(),
            (Null, _) => new_null_array(to, array.len()),
            (List(_), List(element)) => {
                let (_, offsets, values, nulls) = compact(array)?.as_list::<i32>().clone().into_parts();
                Arc::new(ListArray::try_new(element.clone(), offsets, self.cast(&values, element.data_type())?, nulls)?)
            }
            (Map(..), Map(entry, sorted)) => {
                let (_, offsets, entries, nulls, _) = compact(array)?.as_map().clone().into_parts();
                let entries = self.cast(&(Arc::new(entries) as ArrayRef), entry.data_type())?.as_struct().clone();
                Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?)
            }
            (Struct(_), Struct(fields)) => {
                let parts = array.as_struct().columns().iter().zip(fields);
                let columns =
                    parts.map(|(column, field)| self.cast(column, field.data_type())).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    columns,
                    array.nulls().cloned(),
                    array.len(),
                )?)
            }
            (_, Binary) if is_text(from) && self.spellings.is_base64 => self.parse(&spark::views(array)?, to)?,
            _ if (is_text(from) || is_binary(from)) && (is_text(to) || is_binary(to)) => cast(array, to)?,
            _ if is_text(from) => self.parse(&spark::views(array)?, to)?,
            _ if is_text(to) => {
                let style = if self.strictness == Strictness::Exact { Style::Display } else { Style::Spark };
                cast(&to_text(array, style)?, to)?
            }
            _ => {
                let result = self.convert(array, to)?;
                match self.strictness {
                    Strictness::Exact => nullif(&result, &distinct(array, &self.convert(&result, from)?)?)?,
                    _ => result,
                }
            }
        })
    }

    fn is_utc(&self) -> bool {
        matches!(self.zone, Tz::UTC | Tz::Etc__UTC)
    }

    /// Converts between types that are neither text nor nested.
    fn convert(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        use DataType::*;
        let from = array.data_type();
        let rounding = Self { strictness: Strictness::Ansi, ..self.clone() };
        if let Some(converted) = decimal::quickly(array, to) {
            return Ok(converted);
        }
        Ok(match (from, to) {
            _ if from == to => array.clone(),
            (Float32, Decimal128(..)) if self.strictness != Strictness::Exact => {
                self.convert(&cast(array, &Float64)?, to)?
            }
            // A double stands for the shortest decimal that gives it back, not for its binary value.
            (Float32 | Float64, Decimal128(..) | Decimal256(..))
            | (Decimal128(..) | Decimal256(..), Float32 | Float64) => {
                rounding.parse(to_text(array, Style::Display)?.as_string_view(), to)?
            }
            // The largest bigint rounds up to this double, so Spark lets it pass.
            (Float64, Int64) if self.strictness != Strictness::Exact => {
                let whole = |x: f64| (x.abs() <= i64::MAX as f64).then_some(x as i64);
                Arc::new(array.as_primitive::<Float64Type>().unary_opt::<_, Int64Type>(whole))
            }
            (Decimal128(..), Boolean) => cast(&cast(array, &Float64)?, to)?,
            (Boolean, Decimal128(..)) => cast(&cast(array, &Int8)?, to)?,
            (Time32(_) | Time64(_), Duration(unit)) => retype(&cast(array, &Time64(*unit))?, to)?,
            (Duration(_), Time32(_) | Time64(_)) => {
                let micros = ticks(&cast(array, &Duration(TimeUnit::Microsecond))?)?;
                let of_day: Int64Array =
                    micros.unary_opt(|micros| (0..MICROS_PER_DAY).contains(&micros).then_some(micros));
                cast(&retype(&of_day, &Time64(TimeUnit::Microsecond))?, to)?
            }
            (Timestamp(..) | Duration(_), _) if to.is_numeric() => {
                let span = if matches!(from, Duration(_)) {
                    Duration(TimeUnit::Microsecond)
                } else {
                    spark::instant(self.zone)
                };
                let micros = ticks(&self.convert(array, &span)?)?;
                let seconds: ArrayRef = match to.is_integer() {
                    true => Arc::new(micros.unary::<_, Int64Type>(|micros| micros.div_euclid(MICROS_PER_SECOND))),
                    false => retype(&cast(&micros, &Decimal128(20, 0))?, &Decimal128(20, 6))?,
                };
                self.convert(&seconds, to)?
            }
            (_, Timestamp(..)) if from.is_numeric() => {
                let seconds = cast(array, &Float64)?;
                let micros = seconds.as_primitive::<Float64Type>().unary::<_, Float64Type>(|seconds| seconds * 1e6);
                self.convert(&retype(&cast(&micros, &Int64)?, &spark::instant(self.zone))?, to)?
            }
            (Date32 | Date64, Timestamp(..)) => {
                let days = cast(array, &Date32)?;
                let micros: Int64Array =
                    days.as_primitive::<Date32Type>().unary_opt(|days| i64::from(days).checked_mul(MICROS_PER_DAY));
                self.convert(&retype(&micros, &spark::TIMESTAMP)?, to)?
            }
            (Timestamp(..), Date32) => {
                let wall = ticks(&self.convert(array, &spark::TIMESTAMP)?)?;
                Arc::new(wall.unary::<_, Date32Type>(|micros| micros.div_euclid(MICROS_PER_DAY) as i32))
            }
            (Timestamp(unit, _), Timestamp(to_unit, _)) if unit == to_unit && self.is_utc() => retype(array, to)?,
            (Timestamp(unit, from_zone), Timestamp(to_unit, to_zone)) => {
                let (per_second, to_per_second) = (spark::ticks_per_second(*unit), spark::ticks_per_second(*to_unit));
                let shift = |ticks: i64| {
                    let time = || Some(DateTime::from_timestamp(ticks.div_euclid(per_second), 0)?.naive_utc());
                    let seconds = match (from_zone, to_zone) {
                        (None, Some(_)) => -offset_at_wall(&self.zone, time()?),
                        (Some(_), None) => self.zone.offset_from_utc_datetime(&time()?).fix().local_minus_utc(),
                        _ => 0,
                    };
                    let ticks = ticks.checked_add(i64::from(seconds) * per_second)?;
                    match to_per_second >= per_second {
                        true => ticks.checked_mul(to_per_second / per_second),
                        false => Some(ticks.div_euclid(per_second / to_per_second)),
                    }
                };
                retype(&ticks(array)?.unary_opt::<_, Int64Type>(shift), to)?
            }
            _ => cast(array, to)?,
        })
    }
}

fn ticks(array: &dyn Array) -> Result<Int64Array> {
    Ok(retype(array, &DataType::Int64)?.as_primitive().clone())
}

/// Reinterprets the array's bits as another type of the same width.
pub fn retype(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().data_type(to.clone()).build()?))
}

fn to_text(array: &dyn Array, style: Style) -> Result<ArrayRef> {
    let writer = format::writer(array, &style.into())?;
    let mut text = TextBuilder::with_capacity(array.len());
    let mut buffer = Vec::new();
    for row in 0..array.len() {
        buffer.clear();
        match writer.write(row, &mut buffer) {
            true => text.push(&String::from_utf8_lossy(&buffer)),
            false => text.push_null(),
        }
    }
    Ok(Arc::new(text.finish()))
}
