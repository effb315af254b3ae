//! Encodes and compresses one leaf column of one row group.

use std::io::Write;

use base::{Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Decimal128Array, Int32Array, Int64Array};
use datafusion::arrow::compute::{cast, interleave};
use datafusion::arrow::datatypes::{
    ArrowNumericType, DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
};
use datafusion::parquet::basic::{Compression, Encoding, Type};
use datafusion::parquet::column::page::{CompressedPage, Page as StoredPage, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use datafusion::parquet::schema::types::ColumnDescPtr;
use types::retype;

use super::dictionary::Dictionary;
use super::levels::Page;
use super::{Codec, bits, statistics};

/// An Arrow view stores a value of up to this size inline.
pub const INLINE_BYTES: usize = 12;

pub fn closed(metadata: ColumnChunkMetaData, rows: usize) -> ColumnCloseResult {
    let bytes_written = metadata.compressed_size() as u64;
    ColumnCloseResult {
        bytes_written,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}

pub fn write(
    pages: &[Page],
    descriptor: &ColumnDescPtr,
    codec: Codec,
    out: &mut TrackedWrite<Vec<u8>>,
) -> Result<ColumnChunkMetaData> {
    let values =
        pages.iter().map(|page| physical(&page.values, descriptor.physical_type())).collect::<Result<Vec<_>>>()?;
    let present: usize = values.iter().map(|values| values.len()).sum();
    let entries: usize = pages.iter().map(|page| page.levels.definition.len()).sum();
    let dictionary = dictionary(&values, present);
    // Spark before 3.3 and fastparquet cannot read the newer encodings, such as delta.
    let encoding = if dictionary.is_some() { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
    let start = out.bytes_written() as i64;
    let mut buffer = Vec::new();
    let mut uncompressed = 0;
    let mut packer = snap::raw::Encoder::new();
    let mut store = |buffer: &[u8], page: &dyn Fn(bytes::Bytes) -> StoredPage| {
        let compressed = CompressedPage::new(page(compress(buffer, codec, &mut packer)?.into()), buffer.len());
        uncompressed += SerializedPageWriter::new(out).write_page(compressed)?.uncompressed_size as i64;
        Ok::<_, base::Error>(out.bytes_written() as i64)
    };
    let mut data_start = start;
    let mut distinct = None;
    if let Some(Dictionary { firsts, .. }) = &dictionary {
        let all = distinct.insert([interleave(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>(), firsts)?]);
        plain(&all[0], descriptor, &mut buffer)?;
        data_start = store(&buffer, &|buf| StoredPage::DictionaryPage {
            buf,
            num_values: firsts.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?;
    }
    let mut end = data_start;
    for (at, (page, values)) in pages.iter().zip(&values).enumerate() {
        buffer.clear();
        levels(&page.levels.repetition, descriptor.max_rep_level(), &mut buffer);
        levels(&page.levels.definition, descriptor.max_def_level(), &mut buffer);
        match &dictionary {
            Some(Dictionary { firsts, codes }) => {
                let width = bits::width_of(firsts.len() as u64 - 1).max(1);
                buffer.push(width as u8);
                bits::hybrid(&codes[at], width, &mut buffer);
            }
            None => plain(values, descriptor, &mut buffer)?,
        }
        let num_values = page.levels.definition.len() as u32;
        let rle = Encoding::RLE;
        end = store(&buffer, &|buf| StoredPage::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding: rle,
            rep_level_encoding: rle,
            statistics: None,
        })?;
    }
    let bounded = distinct.as_ref().map_or(&values[..], |all| all);
    let metadata = ColumnChunkMetaData::builder(descriptor.clone())
        .set_encodings(
            [Encoding::RLE, encoding].into_iter().chain(dictionary.is_some().then_some(Encoding::PLAIN)).collect(),
        )
        .set_compression(match codec {
            Codec::Snappy => Compression::SNAPPY,
            Codec::Zstd => Compression::ZSTD(Default::default()),
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::None | Codec::Uncompressed => Compression::UNCOMPRESSED,
        })
        .set_num_values(entries as i64)
        .set_total_compressed_size(end - start)
        .set_total_uncompressed_size(uncompressed)
        .set_dictionary_page_offset(dictionary.is_some().then_some(start))
        .set_data_page_offset(data_start)
        .set_statistics(statistics::of(bounded, descriptor, (entries - present) as u64));
    Ok(metadata.build()?)
}

fn compress(bytes: &[u8], codec: Codec, snappy: &mut snap::raw::Encoder) -> Result<Vec<u8>> {
    Ok(match codec {
        Codec::Snappy => snappy.compress_vec(bytes)?,
        Codec::Zstd => zstd::bulk::compress(bytes, 1)?,
        Codec::Gzip => {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            packer.write_all(bytes)?;
            packer.finish()?
        }
        Codec::None | Codec::Uncompressed => bytes.to_vec(),
    })
}

fn levels(levels: &[u8], max: i16, out: &mut Vec<u8>) {
    if max > 0 {
        let start = out.len();
        out.extend_from_slice(&[0; 4]);
        bits::hybrid(levels, bits::width_of(max as u64), out);
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }
}

/// Converts the values to the Arrow type that matches how Parquet stores them.
fn physical(values: &ArrayRef, stored: Type) -> Result<ArrayRef> {
    use std::sync::Arc;
    let decimals = values.as_primitive_opt::<Decimal128Type>().map(Decimal128Array::values);
    Ok(match (stored, decimals, values.data_type().primitive_width()) {
        (Type::INT32, Some(decimals), _) => {
            Arc::new(Int32Array::from_iter_values(decimals.iter().map(|value| *value as i32)))
        }
        (Type::INT64, Some(decimals), _) => {
            Arc::new(Int64Array::from_iter_values(decimals.iter().map(|value| *value as i64)))
        }
        (Type::INT32, _, Some(4)) => retype(values, &DataType::Int32)?,
        (Type::INT32, ..) => cast(values, &DataType::Int32)?,
        (Type::INT64, ..) => retype(values, &DataType::Int64)?,
        (Type::BYTE_ARRAY, ..) if types::is_text(values.data_type()) => {
            Arc::new(types::views(values)?.to_binary_view())
        }
        (Type::BYTE_ARRAY, ..) => cast(&cast(values, &DataType::Binary)?, &DataType::BinaryView)?,
        _ => values.clone(),
    })
}

fn dictionary(pages: &[ArrayRef], count: usize) -> Option<Dictionary> {
    fn of<T: ArrowNumericType>(
        pages: &[ArrayRef],
        count: usize,
        key: impl Fn(&T::Native) -> u64 + Copy,
    ) -> Option<Dictionary> {
        Dictionary::of(pages.iter().map(|page| page.as_primitive::<T>().values().iter().map(key)), count)
    }
    match pages.first()?.data_type() {
        DataType::Int64 if rises_often(pages[0].as_primitive::<Int64Type>().values()) => None,
        DataType::Int32 => of::<Int32Type>(pages, count, |value| *value as u64),
        DataType::Int64 => of::<Int64Type>(pages, count, |value| *value as u64),
        DataType::Float32 => of::<Float32Type>(pages, count, |value| value.to_bits().into()),
        DataType::Float64 => of::<Float64Type>(pages, count, |value| value.to_bits()),
        DataType::BinaryView => {
            let pages = pages.iter().map(|page| page.as_binary_view());
            match pages.clone().all(|page| page.data_buffers().is_empty() || page.total_buffer_bytes_used() == 0) {
                true => Dictionary::of(pages.map(|page| page.views().iter().copied()), count),
                false => Dictionary::of(pages.map(|page| (0..page.len()).map(|at| page.value(at))), count),
            }
        }
        _ => None,
    }
}

/// Whether the values are sorted in short runs. Compressed plain pages then take less room than a dictionary.
fn rises_often(values: &[i64]) -> bool {
    const LONG_RUN: usize = 16;
    let steps = || values.windows(2).filter(|pair| pair[0] != pair[1]).count();
    values.len() > 64 && values.is_sorted() && steps() * LONG_RUN > values.len()
}

fn plain(values: &ArrayRef, descriptor: &ColumnDescPtr, out: &mut Vec<u8>) -> Result<()> {
    match (values.data_type(), values.data_type().primitive_width()) {
        (DataType::BinaryView, _) => plain_bytes(values.as_binary_view(), out),
        (DataType::Boolean, _) => {
            out.extend_from_slice(&values.as_boolean().values().sliced()[..values.len().div_ceil(8)])
        }
        (DataType::Decimal128(..), _) => {
            let unused = 16 - descriptor.type_length() as usize;
            for value in values.as_primitive::<Decimal128Type>().values().iter() {
                out.extend_from_slice(&value.to_be_bytes()[unused..]);
            }
        }
        (_, Some(width @ (4 | 8))) => {
            let data = values.to_data();
            out.extend_from_slice(&data.buffers()[0][data.offset() * width..][..data.len() * width]);
        }
        (other, _) => bail!("Parquet cannot hold {}", types::name(other)),
    }
    Ok(())
}

/// Writes byte arrays in the plain encoding. A short value's view is its length and its bytes, just as Parquet stores
/// it.
fn plain_bytes(values: &BinaryViewArray, out: &mut Vec<u8>) {
    out.reserve(values.len() * 16);
    for (at, view) in values.views().iter().enumerate() {
        let start = out.len();
        let length = *view as u32 as usize;
        out.extend_from_slice(&view.to_le_bytes());
        if length <= INLINE_BYTES {
            out.truncate(start + 4 + length);
        } else {
            out.truncate(start + 4);
            out.extend_from_slice(values.value(at));
        }
    }
}
