//! Numbers in as few bytes as their range needs.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{ArrowNativeType, Decimal128Type};

use super::load;

/// Integers, each stored in `width` bytes as its distance from the minimum. The bytes are padded at the end, so that
/// every value can be moved by one copy of eight bytes.
pub struct Numbers {
    min: i64,
    width: usize,
    bytes: Vec<u8>,
}

impl Numbers {
    /// Packs the given rows of a column whose values have the size of `T`.
    pub fn pack<T: ArrowNativeType + Into<i64>>(column: &ArrayRef, rows: &[u32]) -> Self {
        let data = column.to_data();
        Self::new(&ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len()), rows, T::into)
    }

    /// Packs the given rows of a decimal column, as a low and a high half.
    pub fn pack_wide(column: &ArrayRef, rows: &[u32]) -> [Self; 2] {
        let values = column.as_primitive::<Decimal128Type>().values();
        let high = |value: i128| (value.wrapping_sub((value as i64).into()) >> 64) as i64;
        [Self::new(values, rows, |value| value as i64), Self::new(values, rows, high)]
    }

    fn new<T: Copy>(values: &[T], rows: &[u32], number: impl Fn(T) -> i64) -> Self {
        let widen = |(min, max): (i64, i64), value: &T| (min.min(number(*value)), max.max(number(*value)));
        let (min, max) = values.iter().fold((i64::MAX, i64::MIN), widen);
        let width = max.abs_diff(min).checked_ilog2().map_or(0, |bit| bit as usize / 8 + 1);
        let mut bytes = vec![0; rows.len() * width + size_of::<i64>()];
        if width > 0 {
            for (at, row) in rows.iter().enumerate() {
                let distance = number(values[*row as usize]).wrapping_sub(min);
                bytes[at * width..at * width + 8].copy_from_slice(&distance.to_le_bytes());
            }
        }
        Self { min, width, bytes }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn bytes(&self, rows: Range<usize>) -> &[u8] {
        &self.bytes[rows.start * self.width..rows.end * self.width]
    }

    #[inline]
    pub fn values(&self, rows: Range<usize>) -> impl Iterator<Item = i64> {
        let (min, width, bytes) = (self.min, self.width, &self.bytes[..]);
        let mask = (1u128 << (8 * width)).wrapping_sub(1) as u64;
        rows.map(move |row| min.wrapping_add_unsigned(u64::from_le_bytes(load(bytes, row * width)) & mask))
    }

    #[inline]
    pub fn wide_values([low, high]: &[Self; 2], rows: Range<usize>) -> impl Iterator<Item = i128> {
        let halves = low.values(rows.clone()).zip(high.values(rows));
        halves.map(|(low, high)| (i128::from(high) << 64).wrapping_add(low.into()))
    }
}
