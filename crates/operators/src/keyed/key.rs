//! Hashes and compares keys. Nulls equal each other, as do NaNs, and 0.0 equals -0.0.

use std::hash::BuildHasher;
use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, make_array};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Float32Type, Float64Type};
use datafusion::arrow::row::{RowConverter, SortField};

/// A view holds text of up to this many bytes itself, padded with zeros.
const INLINE_BYTES: u32 = 12;

/// One column of a key, in a form in which equal values have equal bits.
pub struct KeyColumn {
    values: Values,
    nulls: Option<NullBuffer>,
}

enum Values {
    Narrow(ScalarBuffer<u32>),
    Wide(ScalarBuffer<u64>),
    Bytes(BinaryViewArray),
}

/// Replaces -0.0 by 0.0, and every NaN by the same NaN, at any depth.
pub fn normalise(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Float32 => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        DataType::Float64 => Arc::new(
            array
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        nested if nested.is_nested() => {
            let data = array.to_data();
            let children = data.child_data().iter().map(|child| Ok(normalise(&make_array(child.clone()))?.into_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

pub fn columns(batch: &RecordBatch, keys: &[usize]) -> Result<Vec<KeyColumn>> {
    keys.iter().map(|&at| KeyColumn::new(batch.column(at))).collect()
}

/// Hashes each row's key. Keys that collide under one `seed` are unlikely to collide under another.
pub fn hashes(columns: &[KeyColumn], rows: usize, seed: u64) -> Vec<u64> {
    let mut hashes = vec![mix(seed, 0x243f_6a88_85a3_08d3); rows];
    for column in columns {
        column.hash_into(&mut hashes, seed);
    }
    for hash in &mut hashes {
        *hash = mix(*hash, 0);
    }
    hashes
}

pub fn hashes_of(column: &ArrayRef) -> Result<Vec<u64>> {
    Ok(hashes(&[KeyColumn::new(column)?], column.len(), u64::MAX / 2))
}

#[inline]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

fn bits<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

impl KeyColumn {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let array = normalise(array)?;
        let values = match array.data_type() {
            data_type if types::is_text(data_type) => Values::Bytes(types::views(&array)?.to_binary_view()),
            DataType::Boolean | DataType::Int8 | DataType::Int16 => {
                Values::Narrow(bits(&cast(&array, &DataType::Int32)?))
            }
            data_type if data_type.primitive_width() == Some(4) => Values::Narrow(bits(&array)),
            data_type if data_type.primitive_width() == Some(8) => Values::Wide(bits(&array)),
            data_type => {
                let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
                Values::Bytes((&converter.convert_columns(std::slice::from_ref(&array))?.try_into_binary()?).into())
            }
        };
        Ok(Self { values, nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0) })
    }

    fn hash_into(&self, hashes: &mut [u64], seed: u64) {
        match &self.values {
            Values::Narrow(values) => self.update(hashes, |hash, row| mix(hash, values[row].into())),
            Values::Wide(values) => self.update(hashes, |hash, row| mix(hash, values[row])),
            Values::Bytes(values) => {
                let (views, long) = (&values.views()[..], foldhash::fast::FixedState::with_seed(seed));
                self.update(hashes, |hash, row| match views[row] {
                    view if view as u32 <= INLINE_BYTES => mix(mix(hash, view as u64), (view >> 64) as u64),
                    _ => mix(hash, long.hash_one(values.value(row))),
                });
            }
        }
    }

    #[inline]
    fn update(&self, hashes: &mut [u64], with_value: impl Fn(u64, usize) -> u64) {
        let rows = hashes.iter_mut().enumerate();
        match &self.nulls {
            None => rows.for_each(|(row, hash)| *hash = with_value(*hash, row)),
            Some(nulls) => rows.for_each(|(row, hash)| {
                *hash = if nulls.is_valid(row) { with_value(*hash, row) } else { mix(hash.rotate_left(17), 1) };
            }),
        }
    }

    /// Whether each row has the value of the row that `others` gives for it.
    pub fn equals_at(&self, others: &[u32]) -> bool {
        match &self.values {
            Values::Narrow(values) => self.all_pairs(others, |a, b| values[a] == values[b]),
            Values::Wide(values) => self.all_pairs(others, |a, b| values[a] == values[b]),
            Values::Bytes(values) => {
                let views = &values.views()[..];
                self.all_pairs(others, |a, b| views[a] == views[b] || values.value(a) == values.value(b))
            }
        }
    }

    #[inline]
    fn all_pairs(&self, others: &[u32], equal: impl Fn(usize, usize) -> bool) -> bool {
        let mut pairs = others.iter().map(|&other| other as usize).enumerate();
        match &self.nulls {
            None => pairs.all(|(a, b)| equal(a, b)),
            Some(nulls) => {
                pairs.all(|(a, b)| nulls.is_valid(a) == nulls.is_valid(b) && (nulls.is_null(a) || equal(a, b)))
            }
        }
    }
}
