//! An interval's bounds: their type, and their values as points on a line.

use std::sync::Arc;

use base::number::Number;
use base::time::{MICROS_PER_DAY, parse_duration};
use base::{Result, bail, error, names};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, TimestampMicrosecondType};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use types::{Caster, Strictness};

use super::Overlap;
use crate::blanks::Blanks;
use crate::keyed::normalise;
use crate::reading::{Content, Reading};
use crate::survey::Surveyor;

/// Returns the type in which both bounds are compared and given back, and how those that are text are read.
pub async fn common_type(surveyor: &Surveyor<'_>, [start, end]: [&FieldRef; 2]) -> Result<(DataType, Option<Reading>)> {
    use DataType::*;
    let is_text = |field: &&FieldRef| types::is_text(field.data_type());
    let texts: Vec<_> = [start, end].into_iter().filter(is_text).map(|field| field.name().as_str()).collect();
    let (reading, spelt) = if texts.is_empty() { (None, Null) } else { spelt_type(surveyor, &texts).await? };
    let [start_type, end_type] =
        [start, end].map(|field| if is_text(&field) { spelt.clone() } else { field.data_type().clone() });
    let common = match (start_type, end_type) {
        (Null, Null) => Some(types::TIMESTAMP),
        (Null, only) | (only, Null) => Some(only),
        (a, b) if a == b => Some(a),
        (Timestamp(a, a_zone), Timestamp(b, b_zone)) => Some(Timestamp(a.max(b), a_zone.or(b_zone))),
        (time @ Timestamp(..), Date32) | (Date32, time @ Timestamp(..)) => Some(time),
        (Decimal128(_, a), Decimal128(_, b)) => Some(Decimal128(38, a.max(b))),
        (a, b) => binary_numeric_coercion(&a, &b),
    };
    let is_ordered = |common: &DataType| {
        types::is_date_or_time(common) || (common.is_numeric() && common.primitive_width() <= Some(16))
    };
    common.filter(is_ordered).map(|common| (common, reading)).ok_or_else(|| {
        let [start, end] = [start, end].map(|field| format!("`{}` ({})", field.name(), types::name(field.data_type())));
        error!("the bounds {start} and {end} must both be times or both be numbers")
    })
}

/// Surveys the text bounds together, since one may show the order of day and month that the other leaves open.
async fn spelt_type(surveyor: &Surveyor<'_>, names: &[&str]) -> Result<(Option<Reading>, DataType)> {
    let reading = surveyor.reading(names, &Blanks::Usual).await?;
    let (reading, data_type) = match reading.content {
        Content::Unknown => (reading, DataType::Null),
        Content::Instants => (reading, types::instant(surveyor.runner.clock().timezone())),
        Content::Numbers => surveyor.numbers(names, &Blanks::Usual).await?,
        Content::WallTimes => (reading, types::TIMESTAMP),
        Content::Text => surveyor.numbers(names, &Blanks::Usual).await.map_err(|error| {
            error.hint("bounds are numbers, dates or times; for a date in an unusual spelling, give `dateFormat`")
        })?,
    };
    Ok((Some(reading), data_type))
}

/// Returns the type in which the sweep handles these bounds: a decimal, a double or a 64-bit integer.
pub fn point_type(bound_type: &DataType) -> DataType {
    match bound_type {
        DataType::Decimal128(..) => bound_type.clone(),
        DataType::UInt64 => DataType::Decimal128(20, 0),
        other if other.is_floating() => DataType::Float64,
        _ => DataType::Int64,
    }
}

/// Parses the option `gap` as a distance between points. It is rounded down where points are whole, which changes no
/// result.
pub fn gap(text: &str, bound_type: &DataType) -> Result<ScalarValue> {
    let number = Number::parse(text.as_bytes()).filter(|number| !number.negative);
    let floor = |scale: i8| {
        let number = number.ok_or_else(|| error!("expected a number from 0 up, found {}", names::shown(text)))?;
        Ok::<_, base::Error>(number.scaled(scale + 1).map_or(i128::MAX, |(tenths, _)| tenths / 10))
    };
    let whole = |gap: i128| ScalarValue::Int64(Some(gap.try_into().unwrap_or(i64::MAX)));
    Ok(match (bound_type, point_type(bound_type)) {
        (DataType::Timestamp(unit, _), _) => {
            whole(i128::from(parse_duration(text)?) * i128::from(types::ticks_per_second(*unit)) / 1_000_000)
        }
        (DataType::Date32, _) if number.is_none() => whole((parse_duration(text)? / MICROS_PER_DAY).into()),
        (_, DataType::Decimal128(precision, scale)) => ScalarValue::Decimal128(Some(floor(scale)?), precision, scale),
        (_, DataType::Float64) => {
            // The text must be a number that is not negative.
            floor(0)?;
            ScalarValue::Float64(text.trim().parse().ok())
        }
        _ => whole(floor(0)?),
    })
}

impl Overlap {
    /// Returns a column of bounds as points. Text that stands for a missing value is null.
    pub(super) fn points(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let bounds = match self.reading.as_ref().filter(|_| types::is_text(column.data_type())) {
            Some(reading) if types::is_date_or_time(&self.bound_type) => {
                Caster::new(self.zone, Strictness::Exact).cast(&self.times(column, reading)?, &self.bound_type)?
            }
            Some(reading) => reading.numbers(types::views(column)?, &self.bound_type)?,
            None => Caster::new(self.zone, Strictness::Ansi).cast(column, &self.bound_type)?,
        };
        normalise(&cast(&bounds, &point_type(&self.bound_type))?)
    }

    /// Reads text bounds as times. Their type may come from a sample, so a value of the other kind (with or without an
    /// offset) is an error; otherwise the result would depend on the sample.
    fn times(&self, column: &ArrayRef, reading: &Reading) -> Result<ArrayRef> {
        let are_instants = matches!(self.bound_type, DataType::Timestamp(_, Some(_)));
        let filled = Blanks::Usual.filled(column, self.zone)?;
        let micros = reading.reader().times(&types::views(column)?, &filled, |moment, text| {
            if moment.offset.is_some() != are_instants {
                bail!(
                    "times with and without an offset are mixed, as in {}; cast them to one kind first",
                    names::shown(text)
                );
            }
            Ok(moment.micros())
        })?;
        let micros = micros.reinterpret_cast::<TimestampMicrosecondType>();
        Ok(Arc::new(micros.with_timezone_opt(are_instants.then(|| self.zone.name()))))
    }
}
