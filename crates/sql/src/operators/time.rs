//! Arithmetic on dates, times and intervals.

use base::time::{MICROS_PER_DAY, parse_duration};
use base::{Result, bail, error};
use data::types::{self, TIMESTAMP, is_date_or_time, is_text};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::ScalarValue;

use super::{Arithmetic, checked};
use crate::value::{Site, Value, common_type};

pub const MONTHS: DataType = DataType::Interval(IntervalUnit::YearMonth);
/// An interval of whole days, which leaves a date a date.
pub const DAYS: DataType = DataType::Duration(TimeUnit::Second);
pub const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);

/// From text such as `1 day -2 hours`.
pub fn interval_literal(text: &str) -> Result<Value> {
    let lower = text.to_ascii_lowercase();
    let words: Vec<&str> = lower.split_whitespace().skip_while(|word| *word == "interval").collect();
    let invalid = || error!("`{}` is not an interval", text.trim()).hint("write it as in `interval 1 day 2 hours`");
    let (mut months, mut micros, mut is_days) = (None, None, true);
    for part in words.chunks(2) {
        let [count, unit] = part else { return Err(invalid()) };
        match unit.trim_end_matches('s') {
            unit @ ("year" | "month") => {
                let count =
                    count.parse::<i32>().ok().and_then(|count| count.checked_mul(if unit == "year" { 12 } else { 1 }));
                months = Some(count.and_then(|count| count.checked_add(months.unwrap_or(0))).ok_or_else(invalid)?);
            }
            unit => {
                let size = parse_duration(&format!("{} {unit}", count.trim_start_matches(['-', '+'])))
                    .map_err(|_| invalid())?;
                micros = Some(micros.unwrap_or(0i64).saturating_add(if count.starts_with('-') { -size } else { size }));
                is_days &= matches!(unit, "day" | "week") && size % MICROS_PER_DAY == 0;
            }
        }
    }
    Ok(match (months, micros) {
        (Some(_), None) => ScalarValue::IntervalYearMonth(months).into(),
        (None, Some(micros)) if is_days => ScalarValue::DurationSecond(Some(micros / 1_000_000)).into(),
        (None, Some(_)) => ScalarValue::DurationMicrosecond(micros).into(),
        (None, None) => return Err(invalid()),
        _ => bail!("an interval has either years and months, or days and smaller units"),
    })
}

fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Duration(_)) || *data_type == MONTHS
}

impl Site {
    pub(super) fn time_arithmetic(&self, left: Value, operation: Arithmetic, right: Value) -> Result<Value> {
        use Arithmetic::*;
        let is_time = |data_type: &DataType| is_date_or_time(data_type) || is_text(data_type) || data_type.is_null();
        let (a, b) = (left.data_type.clone(), right.data_type.clone());
        match operation {
            Add if is_date_or_time(&b) && !is_date_or_time(&a) => self.time_arithmetic(right, Add, left),
            Multiply if a.is_numeric() => self.time_arithmetic(right, Multiply, left),
            Add | Subtract if a == DataType::Date32 && (b.is_integer() || b.is_null()) => {
                self.call(if operation == Add { "date_add" } else { "date_sub" }, vec![left, right])
            }
            Subtract if is_time(&a) && is_time(&b) => self.difference(left, right),
            Subtract if is_interval(&b) => self.time_arithmetic(left, Add, self.negate(right)?),
            Add if is_time(&a) && is_interval(&b) => self.shift(left, right),
            Add if is_interval(&a) && common_type(&a, &b).is_some_and(|common| is_interval(&common)) => {
                let (operands, common) = self.unify(vec![left, right])?;
                Ok(self.kernel("add", operands, common, |batch| checked(batch, numeric::add)))
            }
            Multiply | Divide if is_interval(&a) && b.is_numeric() => {
                let (unit, count) = if a == MONTHS { (MONTHS, DataType::Int32) } else { (DURATION, DataType::Int64) };
                let size = self.retype(self.cast(left, &unit)?, count.clone());
                let scaled =
                    self.call("round", vec![self.arithmetic(self.cast(size, &DataType::Int64)?, operation, right)?])?;
                Ok(self.retype(self.cast(scaled, &count)?, unit))
            }
            _ => bail!("this arithmetic is not defined for {} and {}", types::name(&a), types::name(&b)),
        }
    }

    /// The same bits under another type of the same width.
    pub fn retype(&self, value: Value, to: DataType) -> Value {
        self.kernel("retype", [value], to, |batch| data::retype(&batch.columns[0], batch.result_type))
    }

    fn difference(&self, left: Value, right: Value) -> Result<Value> {
        let (operands, common) = self.unify(vec![left, right])?;
        let (operand_type, result_type) =
            if common == DataType::Date32 { (common, DAYS) } else { (TIMESTAMP, DURATION) };
        let operands =
            operands.into_iter().map(|operand| self.cast(operand, &operand_type)).collect::<Result<Vec<_>>>()?;
        Ok(self.kernel("difference", operands, result_type, |batch| {
            Ok(cast(&checked(batch, numeric::sub)?, batch.result_type)?)
        }))
    }

    /// Days and months are counted on the wall clock; smaller units are elapsed time.
    fn shift(&self, time: Value, interval: Value) -> Result<Value> {
        let is_calendar = interval.data_type == MONTHS || interval.data_type == DAYS;
        let result_type = match &time.data_type {
            DataType::Date32 if is_calendar => DataType::Date32,
            DataType::Timestamp(_, Some(_)) => types::instant(self.zone()),
            text if is_text(text) => types::TEXT,
            _ => TIMESTAMP,
        };
        let line = if is_calendar || is_text(&result_type) { TIMESTAMP } else { result_type.clone() };
        let interval = if interval.data_type == MONTHS { interval } else { self.cast(interval, &DURATION)? };
        let shifted =
            self.kernel("add", [self.cast(time, &line)?, interval], line, |batch| checked(batch, numeric::add));
        self.cast(shifted, &result_type)
    }
}
