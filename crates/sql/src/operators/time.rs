//! Arithmetic on dates, times and intervals.

use base::{Result, bail};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use types::{TIMESTAMP, is_date_or_time, is_text};

use super::{Arithmetic, CALENDAR, DAYS, DURATION, MONTHS, checked, is_interval};
use crate::value::{Site, Value, common_type};

impl Site {
    pub(super) fn time_arithmetic(&self, left: Value, operation: Arithmetic, right: Value) -> Result<Value> {
        use Arithmetic::*;
        let is_time = |data_type: &DataType| is_date_or_time(data_type) || is_text(data_type) || data_type.is_null();
        let (a, b) = (left.data_type.clone(), right.data_type.clone());
        match operation {
            Add if (is_date_or_time(&b) && !is_date_or_time(&a)) || (is_interval(&a) && is_text(&b)) => {
                self.time_arithmetic(right, Add, left)
            }
            Multiply if is_interval(&b) && !a.is_temporal() => self.time_arithmetic(right, Multiply, left),
            Add | Subtract if a == DataType::Date32 && (b.is_integer() || b.is_null()) => {
                self.call(if operation == Add { "date_add" } else { "date_sub" }, vec![left, right])
            }
            Subtract if is_time(&a) && is_time(&b) => self.difference(left, right),
            Subtract if is_interval(&b) => self.time_arithmetic(left, Add, self.negate(right)?),
            Add if is_time(&a) && is_interval(&b) && !(is_text(&a) && b == MONTHS) => self.shift(left, right),
            Add if is_interval(&a) && common_type(&a, &b).is_some_and(|common| is_interval(&common)) => {
                let (operands, common) = self.unify(vec![left, right])?;
                Ok(kernel!(self, "add", operands, common, |batch| checked(batch, numeric::add)))
            }
            Multiply | Divide if is_interval(&a) && !b.is_temporal() => {
                self.interval_of_size(self.arithmetic(self.interval_size(left)?, operation, self.number(right)?)?, &a)
            }
            Quotient if is_interval(&a) && is_interval(&b) && common_type(&a, &b).is_some() => {
                self.arithmetic(self.interval_size(left)?, Quotient, self.interval_size(right)?)
            }
            _ => bail!("this arithmetic is not defined for {} and {}", types::name(&a), types::name(&b)),
        }
    }

    /// Reinterprets the value's bits as another type of the same width.
    pub fn retype(&self, value: Value, to: DataType) -> Value {
        kernel!(self, "retype", [value], to, |batch| types::retype(&batch.columns[0], batch.result_type))
    }

    fn difference(&self, left: Value, right: Value) -> Result<Value> {
        let (operands, common) = self.unify(vec![left, right])?;
        let (operand_type, result_type) =
            if common == DataType::Date32 { (common, DAYS) } else { (TIMESTAMP, DURATION) };
        let operands =
            operands.into_iter().map(|operand| self.cast(operand, &operand_type)).collect::<Result<Vec<_>>>()?;
        Ok(kernel!(self, "difference", operands, result_type, |batch| {
            Ok(cast(&checked(batch, numeric::sub)?, batch.result_type)?)
        }))
    }

    /// Adds an interval to a time. Days and months are counted on the wall clock; smaller units are elapsed time.
    fn shift(&self, time: Value, interval: Value) -> Result<Value> {
        let is_calendar = [MONTHS, DAYS, CALENDAR].contains(&interval.data_type);
        let needs_whole_days = interval.data_type == CALENDAR && time.data_type == DataType::Date32;
        let result_type = match &time.data_type {
            DataType::Date32 if is_calendar => DataType::Date32,
            DataType::Timestamp(_, Some(_)) => types::instant(self.zone()),
            text if is_text(text) => types::TEXT,
            _ => TIMESTAMP,
        };
        let line = if is_calendar || is_text(&result_type) { TIMESTAMP } else { result_type.clone() };
        let interval = if matches!(interval.data_type, DataType::Interval(_)) {
            interval
        } else {
            self.cast(interval, &DURATION)?
        };
        let shifted =
            kernel!(self, "add", [self.cast(time, &line)?, interval], line, |batch| checked(batch, numeric::add));
        let result = self.cast(shifted.clone(), &result_type)?;
        if !needs_whole_days {
            return Ok(result);
        }
        let failure = self.call("raise_error", vec!["a date takes only an interval of whole days".into()])?;
        self.choose(vec![(self.compare(result.clone(), Operator::NotEq, shifted)?.expr, failure)], result)
    }
}
