//! Decodes values in Parquet's plain encoding, and turns them into Arrow's.

use std::sync::Arc;

use base::{Error, Result, error};
use bytes::{Buf, Bytes};
use datafusion::arrow::array::builder::make_view;
use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, Decimal128Array, StringViewArray, make_array};
use datafusion::arrow::buffer::{Buffer, MutableBuffer};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type, TimeUnit};
use datafusion::parquet::basic::{ConvertedType, Encoding, LogicalType, TimeUnit as StoredUnit, Type};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::schema::types::ColumnDescriptor;

const INLINE_BYTES: usize = 12;

pub fn damaged() -> Error {
    error!("a page is damaged")
}

/// Whether the chunk stores values of exactly this type, in encodings that are known here.
pub fn can_read(chunk: &ColumnChunkMetaData, data_type: &DataType) -> bool {
    use {ConvertedType as Old, DataType::*};
    let leaf = chunk.column_descr();
    let (old, new) = (leaf.converted_type(), leaf.logical_type_ref());
    let has_type = match (leaf.physical_type(), data_type) {
        (Type::INT32, Int32) | (Type::INT64, Int64) => {
            matches!((old, new), (Old::NONE, None) | (Old::INT_32 | Old::INT_64, _))
        }
        (Type::INT32, Date32) => old == Old::DATE,
        (Type::FLOAT, Float32) | (Type::DOUBLE, Float64) => true,
        (Type::BYTE_ARRAY, Utf8View) => old == Old::UTF8,
        (Type::INT32 | Type::INT64 | Type::FIXED_LEN_BYTE_ARRAY, &Decimal128(_, scale)) => {
            let fits = leaf.physical_type() != Type::FIXED_LEN_BYTE_ARRAY || (1..=16).contains(&leaf.type_length());
            fits && old == Old::DECIMAL && leaf.type_scale() == i32::from(scale)
        }
        (Type::INT64, Timestamp(unit, zone)) => match new {
            Some(LogicalType::Timestamp(stored)) => {
                let is_alike = matches!(
                    (unit, &stored.unit),
                    (TimeUnit::Millisecond, StoredUnit::MILLIS)
                        | (TimeUnit::Microsecond, StoredUnit::MICROS)
                        | (TimeUnit::Nanosecond, StoredUnit::NANOS)
                );
                is_alike && stored.is_adjusted_to_u_t_c == zone.is_some()
            }
            _ => false,
        },
        _ => false,
    };
    let is_known = |encoding| {
        matches!(encoding, Encoding::PLAIN | Encoding::RLE | Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY)
    };
    // Spark lists the old encoding of levels for those that it does not write.
    #[expect(deprecated)]
    let is_unused = |encoding| {
        encoding == Encoding::BIT_PACKED
            && (leaf.max_def_level() == 0 || chunk.encodings().any(|own| own == Encoding::RLE))
    };
    has_type
        && chunk.encodings().next().is_some()
        && chunk.encodings().all(|encoding| is_known(encoding) || is_unused(encoding))
}

/// Collects plain values from one or more pages.
pub enum PlainValues {
    /// Values of this many bytes each.
    Fixed(MutableBuffer, usize),
    /// Arrow's views, and the parts of pages that they point into.
    Text(Vec<u128>, Vec<Buffer>),
}

impl PlainValues {
    pub fn new(leaf: &ColumnDescriptor) -> Self {
        match leaf.physical_type() {
            Type::BYTE_ARRAY => Self::Text(Vec::new(), Vec::new()),
            Type::INT32 | Type::FLOAT => Self::Fixed(MutableBuffer::new(0), 4),
            Type::INT64 | Type::DOUBLE => Self::Fixed(MutableBuffer::new(0), 8),
            _ => Self::Fixed(MutableBuffer::new(0), leaf.type_length() as usize),
        }
    }

    /// Moves past `count` values of a page.
    pub fn skip(&self, page: &mut Bytes, count: usize) -> Option<()> {
        let end = match self {
            Self::Fixed(_, width) => count * width,
            Self::Text(..) => (0..count)
                .try_fold(0, |at, _| Some(at + 4 + u32::from_le_bytes(*page.get(at..)?.first_chunk()?) as usize))?,
        };
        (end <= page.len()).then(|| page.advance(end))
    }

    /// Takes `count` values from the start of a page.
    pub fn read(&mut self, page: &mut Bytes, count: usize) -> Result<()> {
        let end = match self {
            Self::Fixed(bytes, width) => {
                bytes.extend_from_slice(page.get(..count * *width).ok_or_else(damaged)?);
                count * *width
            }
            Self::Text(views, blocks) => {
                let end = read_views(page, count, blocks.len() as u32, views)?;
                blocks.push(page.slice(..end).into());
                end
            }
        };
        page.advance(end);
        Ok(())
    }

    /// Returns the values as they are stored. [`widened`] completes them.
    pub fn finish(self, data_type: &DataType, leaf: &ColumnDescriptor) -> Result<ArrayRef> {
        let (bytes, width) = match self {
            Self::Text(views, blocks) => return Ok(Arc::new(text_array(views, blocks))),
            Self::Fixed(bytes, width) => (bytes, width),
        };
        let stored_type = match (data_type, leaf.physical_type()) {
            (DataType::Decimal128(..), Type::INT32) => DataType::Int32,
            (DataType::Decimal128(..), Type::INT64) => DataType::Int64,
            (DataType::Decimal128(..), _) => {
                let number = |digits: &[u8]| {
                    digits[1..].iter().fold(i128::from(digits[0] as i8), |all, byte| all << 8 | i128::from(*byte))
                };
                return Ok(Arc::new(
                    Decimal128Array::from_iter_values(bytes.chunks_exact(width).map(number))
                        .with_data_type(data_type.clone()),
                ));
            }
            _ => data_type.clone(),
        };
        Ok(make_array(ArrayData::builder(stored_type).len(bytes.len() / width).add_buffer(bytes.into()).build()?))
    }
}

/// Turns decimals that are stored as integers into Arrow's, and leaves other values as they are.
pub fn widened(stored: ArrayRef, data_type: &DataType) -> ArrayRef {
    match (stored.data_type(), data_type) {
        (DataType::Int32, DataType::Decimal128(..)) => Arc::new(
            stored.as_primitive::<Int32Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(data_type.clone()),
        ),
        (DataType::Int64, DataType::Decimal128(..)) => Arc::new(
            stored.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(data_type.clone()),
        ),
        _ => stored,
    }
}

/// Appends a view for each of the first `count` texts, each of which follows its length. Returns where they end.
fn read_views(page: &[u8], count: usize, block: u32, views: &mut Vec<u128>) -> Result<usize> {
    let (mut at, mut all_lengths) = (0, 0);
    let first = views.len();
    views.resize(first + count.min(page.len()), 0);
    for slot in &mut views[first..] {
        // A length and the twelve bytes after it are a view already, but for what must be cut off or replaced.
        *slot = match page.get(at..).and_then(<[u8]>::first_chunk).map(|bytes| u128::from_le_bytes(*bytes)) {
            Some(view) if view as u32 as usize <= INLINE_BYTES => {
                view & u128::MAX >> (8 * (INLINE_BYTES as u32 - view as u32))
            }
            Some(view) => u128::from(view as u64) | u128::from(block) << 64 | (at as u128 + 4) << 96,
            None => {
                let (length, rest) = page.get(at..).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
                make_view(rest.get(..u32::from_le_bytes(*length) as usize).ok_or_else(damaged)?, block, at as u32 + 4)
            }
        };
        all_lengths |= *slot as u32;
        at += 4 + *slot as u32 as usize;
    }
    let used = page.get(..at).filter(|_| views.len() == first + count).ok_or_else(damaged)?;
    let is_text = |bytes: &[u8]| simdutf8::basic::from_utf8(bytes).is_ok();
    // A short length is ASCII too, and no character can span one.
    let is_valid = if all_lengths < 0x80 {
        is_text(used)
    } else {
        let mut rest = used;
        views[first..]
            .iter()
            .all(|view| rest.split_off(..4 + *view as u32 as usize).is_some_and(|own| is_text(&own[4..])))
    };
    if is_valid { Ok(at) } else { Err(error!("a text column holds bytes that are not UTF-8")) }
}

#[expect(unsafe_code, reason = "Arrow's checked constructor would validate every value as UTF-8 again")]
fn text_array(views: Vec<u128>, blocks: Vec<Buffer>) -> StringViewArray {
    // SAFETY: `read_views` has checked that each view lies within its block and is UTF-8, and has padded short ones.
    unsafe { StringViewArray::new_unchecked(views.into(), blocks, None) }
}
