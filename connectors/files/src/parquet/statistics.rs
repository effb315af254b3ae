//! Computes a column chunk's statistics, by which readers skip row groups.

use datafusion::arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use datafusion::arrow::compute::{max, min};
use datafusion::arrow::datatypes::{ArrowNumericType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use datafusion::parquet::basic::{ConvertedType, SortOrder, Type};
use datafusion::parquet::file::statistics::{Statistics, ValueStatistics};
use datafusion::parquet::schema::types::ColumnDescriptor;

use super::chunk::INLINE_BYTES;

/// A longer bound of text or binary is shortened.
const MAX_BOUND_BYTES: usize = 256;

/// Describes the non-null values in `pages`, which have the Arrow type that matches the column's physical type.
pub fn of(pages: &[ArrayRef], column: &ColumnDescriptor, nulls: u64) -> Statistics {
    fn exact<T>(bounds: Option<(T, T)>, nulls: u64) -> ValueStatistics<T> {
        let (min, max) = bounds.unzip();
        ValueStatistics::new(min, max, None, Some(nulls), false)
    }
    // Unsigned integers are stored as signed ones, whose order is not theirs.
    let is_signed = column.sort_order() == SortOrder::SIGNED;
    match column.physical_type() {
        Type::BOOLEAN => {
            let has_false = pages.iter().any(|page| page.as_boolean().false_count() > 0);
            let has_true = pages.iter().any(|page| page.as_boolean().true_count() > 0);
            exact((has_false || has_true).then_some((!has_false, has_true)), nulls).into()
        }
        Type::INT32 => exact(bounds::<Int32Type>(pages).filter(|_| is_signed), nulls).into(),
        Type::INT64 | Type::INT96 => exact(bounds::<Int64Type>(pages).filter(|_| is_signed), nulls).into(),
        Type::FLOAT => {
            let bounds = bounds::<Float32Type>(pages).and_then(|(min, max)| float_bounds(min.into(), max.into()));
            exact(bounds.map(|(min, max)| (min as f32, max as f32)), nulls).into()
        }
        Type::DOUBLE => exact(bounds::<Float64Type>(pages).and_then(|(min, max)| float_bounds(min, max)), nulls).into(),
        Type::FIXED_LEN_BYTE_ARRAY => {
            let stored = |value: i128| value.to_be_bytes()[16 - column.type_length() as usize..].to_vec().into();
            let bounds = bounds::<Decimal128Type>(pages).map(|(min, max)| (stored(min), stored(max)));
            Statistics::FixedLenByteArray(exact(bounds, nulls))
        }
        Type::BYTE_ARRAY => {
            let Some((min, max)) = byte_bounds(pages) else {
                return Statistics::ByteArray(exact(None, nulls));
            };
            let is_text = column.converted_type() == ConvertedType::UTF8;
            let bounds = upper_bound(max, is_text).map(|upper| (prefix(min, is_text).to_vec().into(), upper.into()));
            let statistics = exact(bounds, nulls)
                .with_min_is_exact(min.len() <= MAX_BOUND_BYTES)
                .with_max_is_exact(max.len() <= MAX_BOUND_BYTES);
            Statistics::ByteArray(statistics)
        }
    }
}

fn bounds<T: ArrowNumericType>(pages: &[ArrayRef]) -> Option<(T::Native, T::Native)> {
    let pages = pages.iter().filter_map(|page| page.as_primitive_opt::<T>());
    let extremes: PrimitiveArray<T> = pages.flat_map(|page| [min(page), max(page)]).collect();
    min(&extremes).zip(max(&extremes))
}

/// Readers disagree on where NaN sorts, so a chunk that has one gets no bounds. A bound of zero covers both its signs.
fn float_bounds(min: f64, max: f64) -> Option<(f64, f64)> {
    if min.is_nan() || max.is_nan() {
        return None;
    }
    Some((if min == 0.0 { -0.0 } else { min }, if max == 0.0 { 0.0 } else { max }))
}

/// Returns the start of a long value. Text is cut between characters.
fn prefix(value: &[u8], is_text: bool) -> &[u8] {
    let start = &value[..value.len().min(MAX_BOUND_BYTES)];
    match str::from_utf8(start) {
        Err(cut) if is_text => &start[..cut.valid_up_to()],
        _ => start,
    }
}

/// Returns a short value that sorts at or after `value`, if there is one.
fn upper_bound(value: &[u8], is_text: bool) -> Option<Vec<u8>> {
    if value.len() <= MAX_BOUND_BYTES {
        return Some(value.to_vec());
    }
    let start = prefix(value, is_text);
    if is_text {
        let text = str::from_utf8(start).ok()?;
        let (at, next) = text.char_indices().rev().find_map(|(at, c)| Some((at, char::from_u32(c as u32 + 1)?)))?;
        return Some(format!("{}{next}", &text[..at]).into_bytes());
    }
    let at = start.iter().rposition(|byte| *byte < u8::MAX)?;
    Some([&start[..at], &[start[at] + 1]].concat())
}

/// Finds the minimum and the maximum. A short value's view sorts like the value once its bytes are swapped.
fn byte_bounds(pages: &[ArrayRef]) -> Option<(&[u8], &[u8])> {
    let mut bounds: Option<(&[u8], &[u8])> = None;
    let (mut low, mut high) = (u128::MAX, 0);
    for page in pages.iter().map(|page| page.as_binary_view()) {
        for (at, view) in page.views().iter().enumerate() {
            let key = |value: &[u8]| {
                u128::from_be_bytes(std::array::from_fn(|at| {
                    value.get(at).copied().filter(|_| at < INLINE_BYTES).unwrap_or(0)
                }))
            };
            let own = match *view as u32 as usize {
                ..=INLINE_BYTES => (view >> 32).swap_bytes(),
                _ => page.value(at).first_chunk::<INLINE_BYTES>().map_or(0, |start| key(start)),
            };
            if own <= low || own >= high {
                let value = page.value(at);
                let (min, max) = bounds.map_or((value, value), |(min, max)| (min.min(value), max.max(value)));
                (bounds, low, high) = (Some((min, max)), low.min(own), high.max(own));
            }
        }
    }
    bounds
}
