//! Decimal arithmetic, with Spark's precision and scale for each result.

use std::sync::Arc;

use base::{Result, error};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::binary;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, i256};
use types::format;

use super::{Arithmetic, division_by_zero};
use crate::kernel::Batch;
use crate::value::{Site, Value, decimal, decimal_shape};

/// Spark keeps this many digits after the point when a result would pass 38.
const MIN_SCALE: i32 = 6;

impl Site {
    pub(super) fn decimal_arithmetic(
        &self,
        left: Value,
        operation: Arithmetic,
        right: Value,
        common: &DataType,
    ) -> Result<Value> {
        use Arithmetic::*;
        // An integer literal counts only the digits that it has.
        let shape = |value: &Value| match value.literal_integer() {
            Some(integer) => (integer.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1, 0),
            None => decimal_shape(&value.data_type).or(decimal_shape(common)).unwrap_or((38, 0)),
        };
        let ((p1, s1), (p2, s2)) = (shape(&left), shape(&right));
        let operands = [self.cast(left, &decimal(p1, s1, 0))?, self.cast(right, &decimal(p2, s2, 0))?];
        let scale = s1.max(s2);
        let quotient_scale = MIN_SCALE.max(s1 + p2 + 1);
        let sum_type = decimal((p1 - s1).max(p2 - s2) + scale + 1, scale, MIN_SCALE);
        Ok(match operation {
            Add => kernel!(self, "decimal_add", operands, sum_type, |batch| compute(batch, Add)),
            Subtract => kernel!(self, "decimal_subtract", operands, sum_type, |batch| compute(batch, Subtract)),
            Multiply => {
                kernel!(self, "decimal_multiply", operands, decimal(p1 + p2 + 1, s1 + s2, MIN_SCALE), |batch| {
                    compute(batch, Multiply)
                })
            }
            Divide => {
                let result_type = decimal(p1 - s1 + s2 + quotient_scale, quotient_scale, MIN_SCALE);
                kernel!(self, "decimal_divide", operands, result_type, |batch| compute(batch, Divide))
            }
            Remainder => {
                let result_type = decimal((p1 - s1).min(p2 - s2) + scale, scale, MIN_SCALE);
                kernel!(self, "decimal_remainder", operands, result_type, |batch| compute(batch, Remainder))
            }
            Quotient => self.cast(
                kernel!(self, "decimal_quotient", operands, decimal(38, 0, 0), |batch| compute(batch, Quotient)),
                &DataType::Int64,
            )?,
        })
    }
}

/// Rounds half away from zero.
fn divide(dividend: i256, divisor: i256) -> Option<i256> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let rounds_up = rest >= divisor.wrapping_abs() - rest;
    Some(if rounds_up { quotient + dividend.signum() * divisor.signum() } else { quotient })
}

fn compute(batch: &Batch, operation: Arithmetic) -> Result<ArrayRef> {
    let [left, right] = [0, 1].map(|at| batch.columns[at].as_primitive::<Decimal128Type>());
    let (precision, scale) = decimal_shape(batch.result_type).unwrap_or((38, 0));
    let (s1, s2) = (i32::from(left.scale()), i32::from(right.scale()));
    let ten_to = |power: i32| i256::from(10).wrapping_pow(power.max(0) as u32);
    // Each operand is first multiplied by its factor, and the outcome is then divided by `excess`.
    let (left_factor, right_factor, excess) = match operation {
        Arithmetic::Multiply => (i256::ONE, i256::ONE, ten_to(s1 + s2 - scale)),
        Arithmetic::Divide => (ten_to(scale + s2 - s1), ten_to(s1 - s2 - scale), i256::ONE),
        Arithmetic::Quotient => (ten_to(s2 - s1), ten_to(s1 - s2), i256::ONE),
        _ => (ten_to(s2 - s1), ten_to(s1 - s2), ten_to(s1.max(s2) - scale)),
    };
    let limit = 10u128.pow(precision as u32);
    let exact = |a: i128, b: i128| {
        let (a, b) = (i256::from_i128(a).checked_mul(left_factor)?, i256::from_i128(b).checked_mul(right_factor)?);
        let outcome = match operation {
            Arithmetic::Add => a.checked_add(b),
            Arithmetic::Subtract => a.checked_sub(b),
            Arithmetic::Multiply => a.checked_mul(b),
            Arithmetic::Divide => divide(a, b),
            Arithmetic::Remainder => a.checked_rem(b),
            Arithmetic::Quotient => a.checked_div(b),
        }?;
        let outcome = if excess == i256::ONE { outcome } else { divide(outcome, excess)? };
        outcome.to_i128().filter(|outcome| outcome.unsigned_abs() < limit)
    };
    let outcome = match [left_factor, right_factor, excess].map(|factor| factor.to_i128()) {
        [Some(left_factor), Some(right_factor), Some(1)] if operation != Arithmetic::Divide => {
            let narrow = Narrow { left, right, left_factor, right_factor, limit };
            match operation {
                // Below 38 digits, the result's type has room for any outcome.
                Arithmetic::Add if precision < 38 => narrow.apply_unchecked(i128::wrapping_add),
                Arithmetic::Subtract if precision < 38 => narrow.apply_unchecked(i128::wrapping_sub),
                Arithmetic::Multiply if precision < 38 || (is_short(left) && is_short(right)) => {
                    narrow.apply_unchecked(i128::wrapping_mul)
                }
                Arithmetic::Add => narrow.apply(i128::checked_add),
                Arithmetic::Subtract => narrow.apply(i128::checked_sub),
                Arithmetic::Multiply => narrow.apply(product),
                _ => None,
            }
        }
        [Some(left_factor), Some(right_factor), Some(1)] => {
            Narrow { left, right, left_factor, right_factor, limit }.apply(types::divide_rounding)
        }
        [Some(1), Some(1), Some(excess)] if operation == Arithmetic::Multiply => {
            let narrow = Narrow { left, right, left_factor: 1, right_factor: 1, limit };
            narrow.apply(|a, b| types::divide_rounding(product(a, b)?, excess))
        }
        _ => None,
    };
    let failure = |row: usize| match right.value(row) {
        0 => division_by_zero(),
        _ => error!(
            "overflow of {} from {} and {}",
            types::name(batch.result_type),
            format::value(left, row),
            format::value(right, row)
        ),
    };
    let wide = || {
        let pairs = left.iter().zip(right).enumerate();
        pairs.map(|(row, (a, b))| a.zip(b).map(|(a, b)| exact(a, b).ok_or_else(|| failure(row))).transpose()).collect()
    };
    let results: Result<Decimal128Array> = outcome.map_or_else(wide, Ok);
    Ok(Arc::new(results?.with_data_type(batch.result_type.clone())))
}

/// Whether every value fits in 64 bits, so that no product of two has 38 digits.
pub fn is_short(values: &Decimal128Array) -> bool {
    values.values().iter().fold(0, |all, value| all | (value ^ (value >> 127))) >> 63 == 0
}

/// Multiplies. Most decimals fit in 64 bits, and then need no check for overflow.
#[inline]
fn product(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

/// An operation in 128 bits, which is several times as fast as one in 256.
struct Narrow<'a> {
    left: &'a Decimal128Array,
    right: &'a Decimal128Array,
    left_factor: i128,
    right_factor: i128,
    limit: u128,
}

impl Narrow<'_> {
    fn apply_unchecked(&self, operation: impl Fn(i128, i128) -> i128) -> Option<Decimal128Array> {
        let Self { left, right, left_factor, right_factor, .. } = *self;
        match (left_factor, right_factor) {
            (1, 1) => binary(left, right, operation).ok(),
            _ => binary(left, right, |a: i128, b: i128| {
                operation(a.wrapping_mul(left_factor), b.wrapping_mul(right_factor))
            })
            .ok(),
        }
    }

    /// Returns None if any row fails.
    fn apply(&self, operation: impl Fn(i128, i128) -> Option<i128>) -> Option<Decimal128Array> {
        if (self.left_factor, self.right_factor) == (1, 1) {
            return self.apply_to_each(operation);
        }
        self.apply_to_each(|a, b| operation(product(a, self.left_factor)?, product(b, self.right_factor)?))
    }

    fn apply_to_each(&self, operation: impl Fn(i128, i128) -> Option<i128>) -> Option<Decimal128Array> {
        let nulls = NullBuffer::union(self.left.nulls(), self.right.nulls());
        let mut has_failed = false;
        let pairs = self.left.values().iter().zip(self.right.values()).enumerate();
        let results = pairs.map(|(row, (a, b))| match operation(*a, *b) {
            Some(result) if result.unsigned_abs() < self.limit => result,
            _ => {
                has_failed |= nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                0
            }
        });
        let results: Vec<_> = results.collect();
        (!has_failed).then(|| Decimal128Array::new(results.into(), nulls))
    }
}
