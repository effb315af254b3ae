//! Quick ways to cast decimals, for the values and types that need no care.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type};

/// A double holds every whole number up to this.
const MAX_WHOLE_DOUBLE: u128 = 1 << 53;
/// A double holds every power of ten up to this one.
const MAX_DOUBLE_SCALE: i8 = 22;

/// Divides, and rounds half away from zero. Returns None if the divisor is zero.
#[inline]
pub fn divide_rounding(dividend: i128, divisor: i128) -> Option<i128> {
    let (size, unit) = (dividend.unsigned_abs(), divisor.unsigned_abs());
    // The processor divides only 64 bits by itself.
    let quotient = match (u64::try_from(size), u64::try_from(unit)) {
        (Ok(size), Ok(unit)) => size.checked_div(unit)?.into(),
        _ => size.checked_div(unit)?,
    };
    let rest = size - quotient * unit;
    let rounded = i128::try_from(quotient + u128::from(rest >= unit - rest)).ok()?;
    Some(if (dividend < 0) == (divisor < 0) { rounded } else { -rounded })
}

/// Returns `x * factor` as the nearest whole number, where `factor` is a power of ten. Returns None if the product is
/// so large, or so near to a half, that the digits with which `x` prints might round the other way.
#[inline]
pub fn scaled_double(x: f64, factor: f64) -> Option<i64> {
    const MAX_SIZE: f64 = (1u64 << 40) as f64;
    let size = (x * factor).abs();
    let nearest = (size + 0.5) as i64;
    (size < MAX_SIZE && (size - nearest as f64).abs() < 0.499).then_some(if x < 0.0 { -nearest } else { nearest })
}

/// Casts to or from a decimal as `cast` does. Returns None if some value needs the general way.
pub(super) fn quickly(array: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    use DataType::*;
    let decimals = |values: Decimal128Array| Some(Arc::new(values.with_data_type(to.clone())) as ArrayRef);
    match (array.data_type(), to) {
        (&Decimal128(_, scale @ 0..=MAX_DOUBLE_SCALE), Float64) => {
            let values = array.as_primitive::<Decimal128Type>();
            values.values().iter().all(|value| value.unsigned_abs() <= MAX_WHOLE_DOUBLE).then_some(())?;
            // Both numbers are exact, so the quotient is the nearest double.
            let unit = 10u128.pow(scale as u32) as f64;
            Some(Arc::new(values.unary::<_, Float64Type>(|value| value as i64 as f64 / unit)))
        }
        (Float64, &Decimal128(precision, scale @ 0..=MAX_DOUBLE_SCALE)) => {
            let (factor, limit) = (10u128.pow(scale as u32) as f64, 10i128.pow(precision.into()));
            let scaled = |x| scaled_double(x, factor).map(i128::from).filter(|value| value.abs() < limit).ok_or(());
            decimals(array.as_primitive::<Float64Type>().try_unary(scaled).ok()?)
        }
        (from, &Decimal128(precision, scale @ 0..)) => {
            let (own_digits, own_scale) = match *from {
                Int32 => (10, 0),
                Int64 => (19, 0),
                Decimal128(precision, scale @ 0..) => (i16::from(precision) - i16::from(scale), scale),
                _ => return None,
            };
            let room = i16::from(precision) - i16::from(scale);
            let factor = 10i128.pow(scale.abs_diff(own_scale).into());
            match from {
                _ if scale < own_scale => {
                    let limit = 10i128.pow(precision.into());
                    let rounded = |value| divide_rounding(value, factor).filter(|value| value.abs() < limit).ok_or(());
                    decimals(array.as_primitive::<Decimal128Type>().try_unary(rounded).ok()?)
                }
                _ if room < own_digits => None,
                Int32 => {
                    decimals(array.as_primitive::<Int32Type>().unary(|value| i128::from(value).wrapping_mul(factor)))
                }
                Int64 => {
                    decimals(array.as_primitive::<Int64Type>().unary(|value| i128::from(value).wrapping_mul(factor)))
                }
                _ if factor == 1 => decimals(array.as_primitive::<Decimal128Type>().clone()),
                _ => decimals(array.as_primitive::<Decimal128Type>().unary(|value| value.wrapping_mul(factor))),
            }
        }
        _ => None,
    }
}
