//! Spark's operators, in ANSI mode: overflow and division by zero are errors.

mod decimal;
mod interval;
mod time;

use base::{Error, Result, error};
use datafusion::arrow::array::{ArrayRef, Datum};
use datafusion::arrow::compute::kernels::{cmp, numeric};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, Operator, binary_expr};
pub use decimal::is_short;
pub use interval::{CALENDAR, DAYS, DURATION, MONTHS, has_unprintable_interval, interval_literal, is_interval};
use types::is_text;

use crate::kernel::Batch;
use crate::value::{Site, Value, common_of, common_type, decimal, has_nanoseconds, nameless};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    /// The integer division `div`.
    Quotient,
}

pub fn division_by_zero() -> Error {
    error!("division by zero").hint("use try_divide, or divide by nullif(x, 0), to get null")
}

fn checked(batch: &Batch, operation: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>) -> Result<ArrayRef> {
    // With two constants, Arrow would give one row.
    operation(&batch.columns[0], &*batch.datum(1)).map_err(|error| match error {
        ArrowError::DivideByZero => division_by_zero(),
        ArrowError::ArithmeticOverflow(detail) => error!(
            "overflow of {} in {}",
            types::name(batch.result_type),
            detail.trim_start_matches("Overflow happened on: ")
        )
        .hint("cast to a wider type first"),
        other => other.into(),
    })
}

/// Fails if a value is divided by zero, which Arrow allows for floats.
fn nonzero_divisor<'a>(batch: &'a Batch<'a>) -> Result<&'a Batch<'a>> {
    let zero = ScalarValue::new_zero(batch.columns[1].data_type())?.to_scalar()?;
    let is_zero = cmp::eq(&operators::normalise(&batch.columns[1])?, &zero)?;
    let is_divided = |row: usize| batch.columns.iter().all(|column| column.is_valid(row));
    let divides_by_zero = is_zero.values().set_indices().any(is_divided);
    if divides_by_zero { Err(division_by_zero()) } else { Ok(batch) }
}

impl Site {
    pub fn arithmetic(&self, left: Value, operation: Arithmetic, right: Value) -> Result<Value> {
        use Arithmetic::*;
        if left.data_type.is_temporal() || right.data_type.is_temporal() {
            return self.time_arithmetic(left, operation, right);
        }
        let common = match common_type(&left.data_type, &right.data_type) {
            Some(DataType::Null) => DataType::Float64,
            Some(DataType::UInt64) => DataType::Decimal128(20, 0),
            Some(number) if number.is_numeric() => number,
            _ => {
                return Err(error!(
                    "arithmetic needs numbers, and these are {} and {}",
                    left.type_name(),
                    right.type_name()
                )
                .hint("cast them, or load the file with inferSchema=\"true\"; text is joined with ||"));
            }
        };
        // Text beside an integer is cast to an integer, even in a division.
        let typed = |value: Value| if is_text(&value.data_type) { self.cast(value, &common) } else { Ok(value) };
        let (left, right) = (typed(left)?, typed(right)?);
        let common = match operation {
            _ if matches!(common, DataType::Decimal128(..)) => {
                return self.decimal_arithmetic(left, operation, right, &common);
            }
            Divide => DataType::Float64,
            Quotient if common.is_floating() => return Err(error!("`div` needs integers or decimals")),
            Quotient => DataType::Int64,
            _ => common,
        };
        let operands = [self.cast(left, &common)?, self.cast(right, &common)?];
        Ok(match operation {
            Add => kernel!(self, "add", operands, common, |batch| checked(batch, numeric::add)),
            Subtract => kernel!(self, "subtract", operands, common, |batch| checked(batch, numeric::sub)),
            Multiply => kernel!(self, "multiply", operands, common, |batch| checked(batch, numeric::mul)),
            Divide | Quotient => {
                kernel!(self, "divide", operands, common, |batch| checked(nonzero_divisor(batch)?, numeric::div))
            }
            Remainder => {
                kernel!(self, "remainder", operands, common, |batch| checked(nonzero_divisor(batch)?, numeric::rem))
            }
        })
    }

    /// Coerces a value to a number. Text and null become doubles, and an unsigned bigint becomes a decimal.
    pub fn number(&self, value: Value) -> Result<Value> {
        match value.data_type {
            DataType::UInt64 => self.cast(value, &DataType::Decimal128(20, 0)),
            ref other if other.is_numeric() => Ok(value),
            _ => self.coerce(value, &DataType::Float64),
        }
    }

    pub fn negate(&self, value: Value) -> Result<Value> {
        let value = if matches!(value.data_type, DataType::Duration(_) | DataType::Interval(_)) {
            value
        } else {
            self.number(value)?
        };
        let data_type = value.data_type.clone();
        Ok(kernel!(self, "negate", [value], data_type, |batch| Ok(numeric::neg(&batch.columns[0])?)))
    }

    pub fn bitwise(&self, left: Value, operator: Operator, right: Value) -> Result<Value> {
        match self.unify(vec![left, right])? {
            (operands, common) if common.is_integer() => {
                Ok(Value::new(binary_expr(operands[0].expr.clone(), operator, operands[1].expr.clone()), common))
            }
            (_, other) => Err(error!("`{operator}` needs integers, not {}", types::name(&other))),
        }
    }

    /// Returns the values in one type, and in a form that DataFusion compares as Spark does.
    pub fn comparands(&self, values: Vec<Value>) -> Result<Vec<Expr>> {
        // Structs of the same types are compared by position, whatever their fields are called.
        let shape = values.first().map_or(DataType::Null, |first| nameless(&first.data_type));
        let is_alike = |value: &Value| nameless(&value.data_type) == shape;
        let values =
            match values.iter().all(is_alike) && values.iter().any(|other| other.data_type != values[0].data_type) {
                true => values.into_iter().map(|value| self.cast(value, &shape)).collect::<Result<_>>()?,
                false => values,
            };
        let values = self.in_one_unit(values)?;
        let (values, common) = self.unify(values)?;
        if matches!(common, DataType::Map(..)) {
            return Err(error!("maps cannot be compared"));
        }
        let as_text =
            |value| if is_text(&common) || common.is_null() { self.cast(value, &types::TEXT) } else { Ok(value) };
        // The optimiser would compare nested constants by rules of its own, and so would a scan's statistics.
        let hidden = |value| if common.is_nested() { self.opaque(value) } else { value };
        values.into_iter().map(|value| Ok(self.comparable(hidden(as_text(value)?)).expr)).collect()
    }

    /// Turns times that no one timestamp type holds into numbers of nanoseconds, which compare exactly.
    fn in_one_unit(&self, values: Vec<Value>) -> Result<Vec<Value>> {
        let common = common_of(values.iter().map(|value| &value.data_type))?;
        let Some(microseconds) = self.beyond_nanoseconds(&values, &common) else { return Ok(values) };
        let count = |value: Value| {
            let (own, factor) = if has_nanoseconds(&value.data_type) { (&common, 1) } else { (&microseconds, 1000) };
            let ticks = self.cast(self.retype(self.cast(value, own)?, DataType::Int64), &decimal(19, 0, 0))?;
            self.arithmetic(ticks, Arithmetic::Multiply, factor.into())
        };
        values.into_iter().map(count).collect()
    }

    pub fn compare(&self, left: Value, operator: Operator, right: Value) -> Result<Value> {
        let mut sides = self.comparands(vec![left, right])?;
        Ok(Value::boolean(binary_expr(sides.remove(0), operator, sides.remove(0))))
    }

    /// Builds a `case when`, in which only the branch that is taken is evaluated.
    pub fn choose(&self, branches: Vec<(Expr, Value)>, otherwise: Value) -> Result<Value> {
        let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        results.push(otherwise);
        let (mut results, common) = self.unify(results)?;
        let otherwise = results.pop().unwrap_or_else(Value::null);
        if conditions.is_empty() {
            return Ok(otherwise);
        }
        let branches =
            conditions.into_iter().zip(results).map(|(condition, result)| (Box::new(condition), Box::new(result.expr)));
        Ok(Value::new(Expr::Case(Case::new(None, branches.collect(), Some(Box::new(otherwise.expr)))), common))
    }

    pub fn coalesce(&self, mut values: Vec<Value>) -> Result<Value> {
        let last = values.pop().unwrap_or_else(Value::null);
        self.choose(values.into_iter().map(|value| (value.expr.clone().is_not_null(), value)).collect(), last)
    }
}
