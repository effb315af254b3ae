//! An interval's bounds: their type, and their values as points on a line.

use base::number::Number;
use base::time::{MICROS_PER_DAY, Moment, not_a_time, parse_duration};
use base::{Result, bail, error, names};
use data::plan::Runner;
use data::{Caster, Strictness, types};
use datafusion::arrow::array::{ArrayRef, Int64Array, StringViewArray};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use std::sync::Arc;

use super::Overlap;
use crate::keyed::normalise;
use crate::survey;

/// The type in which both bounds are compared and given back.
pub async fn common_type(input: &LogicalPlan, [start, end]: [&FieldRef; 2], runner: &dyn Runner) -> Result<DataType> {
    use DataType::*;
    let common = match (spelt_type(input, start, runner).await?, spelt_type(input, end, runner).await?) {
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
    common.filter(is_ordered).ok_or_else(|| {
        let [start, end] = [start, end].map(|field| format!("`{}` ({})", field.name(), types::name(field.data_type())));
        error!("the bounds {start} and {end} must both be times or both be numbers")
    })
}

async fn spelt_type(input: &LogicalPlan, field: &FieldRef, runner: &dyn Runner) -> Result<DataType> {
    if !types::is_text(field.data_type()) {
        return Ok(field.data_type().clone());
    }
    let Some(value) = survey::any_value(input, field.name(), runner).await? else { return Ok(DataType::Null) };
    match Moment::parse(&value) {
        Some(moment) if moment.offset.is_some() => Ok(types::instant(runner.clock().timezone())),
        Some(_) => Ok(types::TIMESTAMP),
        None if Number::parse(value.as_bytes()).is_some() => {
            survey::number_type(input, field.name(), str::is_empty, runner).await
        }
        None => Err(not_a_time(&value).within(format_args!("column `{}`", field.name()))),
    }
}

/// One of the three types in which the sweep works.
pub fn point_type(bound_type: &DataType) -> DataType {
    match bound_type {
        DataType::Decimal128(..) => bound_type.clone(),
        DataType::UInt64 => DataType::Decimal128(20, 0),
        other if other.is_floating() => DataType::Float64,
        _ => DataType::Int64,
    }
}

/// The gap as a distance between points. Between whole points, a fraction of one changes nothing.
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
        (_, DataType::Float64) => floor(0).map(|_| ScalarValue::Float64(text.trim().parse().ok()))?,
        _ => whole(floor(0)?),
    })
}

impl Overlap {
    /// A column of bounds as points. Empty text is null.
    pub(super) fn points(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let caster = Caster::new(self.zone, Strictness::Exact);
        let bounds = match types::is_text(column.data_type()).then(|| types::views(column)).transpose()? {
            Some(text) if matches!(self.bound_type, DataType::Timestamp(..)) => {
                caster.cast(&self.times(&text)?, &self.bound_type)?
            }
            Some(text) => {
                caster.cast(&nullif(&text, &eq(&text, &StringViewArray::new_scalar(""))?)?, &self.bound_type)?
            }
            None => Caster::new(self.zone, Strictness::Ansi).cast(column, &self.bound_type)?,
        };
        normalise(&cast(&bounds, &point_type(&self.bound_type))?)
    }

    /// The bounds' type came from one value, so every other must be of its kind for the result not to depend on which.
    fn times(&self, text: &StringViewArray) -> Result<ArrayRef> {
        let are_instants = matches!(self.bound_type, DataType::Timestamp(_, Some(_)));
        let micros = |text: &str| {
            let moment = Moment::parse(text).ok_or_else(|| not_a_time(text))?;
            if moment.offset.is_some() != are_instants {
                bail!(
                    "times with and without an offset are mixed, as in {}; cast them to one kind first",
                    names::shown(text)
                );
            }
            Ok(moment.micros())
        };
        let micros = text.iter().map(|text| text.filter(|text| !text.is_empty()).map(micros).transpose());
        let micros = micros
            .collect::<Result<Int64Array>>()?
            .reinterpret_cast::<datafusion::arrow::datatypes::TimestampMicrosecondType>();
        Ok(Arc::new(micros.with_timezone_opt(are_instants.then(|| self.zone.name()))))
    }
}
