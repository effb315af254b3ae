//! Reads one column of a row group, page by page.

use std::sync::Arc;

use base::Result;
use bytes::{Buf, Bytes};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, UInt32Array, new_null_array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion::parquet::schema::types::ColumnDescPtr;

use super::hybrid::HybridDecoder;
use super::values::{PlainValues, damaged, widened};

/// Some rows of a column, decoded as little as is needed to pick among them.
pub struct Stored {
    /// The dictionary, or else the values that are not null, as they are stored.
    pub values: ArrayRef,
    /// Each row's position in `values`, or None if that is the row's number. A null row's is 0.
    pub positions: Option<UInt32Array>,
    pub is_dictionary: bool,
}

impl Stored {
    /// Builds the column for the given rows, or else for all.
    pub fn build(&self, rows: Option<&UInt32Array>, data_type: &DataType) -> Result<ArrayRef> {
        let positions = match (&self.positions, rows) {
            (None, None) => return Ok(widened(self.values.clone(), data_type)),
            (Some(all), Some(rows)) => take(all, rows, None)?.as_primitive().clone(),
            (Some(only), None) | (None, Some(only)) => only.clone(),
        };
        if self.values.is_empty() {
            return Ok(new_null_array(data_type, positions.len()));
        }
        let picked = widened(take(&self.values, &positions, None)?, data_type);
        // A few rows should not keep whole pages of text in memory.
        if !self.is_dictionary && picked.len() * 4 < self.values.len() { types::compact(&picked) } else { Ok(picked) }
    }
}

pub struct ColumnReader {
    pages: SerializedPageReader<Bytes>,
    leaf: ColumnDescPtr,
    data_type: DataType,
    dictionary: Option<ArrayRef>,
    page: DataPage,
    /// The number of the next row.
    row: usize,
}

/// What is left of the current page.
#[derive(Default)]
struct DataPage {
    rows: usize,
    /// This tells which rows are not null, unless the column has no nulls.
    levels: Option<HybridDecoder>,
    /// The values are dictionary codes, or else plain.
    codes: Option<HybridDecoder>,
    plain: Bytes,
}

impl DataPage {
    fn new(mut bytes: Bytes, rows: u32, level_bytes: Option<usize>, encoding: Encoding) -> Option<Self> {
        let mut page = Self { rows: rows as usize, ..Self::default() };
        if let Some(length) = level_bytes {
            page.levels = Some(HybridDecoder::new((length <= bytes.len()).then(|| bytes.split_to(length))?, 1)?);
        }
        match encoding {
            Encoding::PLAIN => page.plain = bytes,
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                let width = bytes.try_get_u8().unwrap_or(0);
                page.codes = Some(HybridDecoder::new(bytes, width)?);
            }
            _ => return None,
        }
        Some(page)
    }

    /// Notes which of the next rows are not null, and returns how many.
    fn read_levels(&mut self, rows: usize, is_present: &mut BooleanBufferBuilder) -> Option<usize> {
        let start = is_present.len();
        self.rows -= rows;
        match &mut self.levels {
            Some(levels) => levels.read_bits(rows, is_present)?,
            None => is_present.append_n(rows, true),
        }
        Some(
            datafusion::arrow::util::bit_chunk_iterator::UnalignedBitChunk::new(is_present.as_slice(), start, rows)
                .count_ones(),
        )
    }
}

impl ColumnReader {
    /// `bytes` are the chunk's own.
    pub fn new(bytes: Bytes, chunk: &ColumnChunkMetaData, data_type: DataType) -> Result<Self> {
        let from_start =
            chunk.clone().into_builder().set_dictionary_page_offset(None).set_data_page_offset(0).build()?;
        let pages = SerializedPageReader::new(Arc::new(bytes), &from_start, chunk.num_values() as usize, None)?;
        Ok(Self {
            pages,
            leaf: chunk.column_descr_ptr(),
            data_type,
            dictionary: None,
            page: DataPage::default(),
            row: 0,
        })
    }

    /// Reads the next page, which may be the dictionary.
    fn next_page(&mut self) -> Result<()> {
        let has_levels = self.leaf.max_def_level() > 0;
        let page = match self.pages.get_next_page()?.ok_or_else(damaged)? {
            Page::DictionaryPage { mut buf, num_values, .. } => {
                let mut values = PlainValues::new(&self.leaf);
                values.read(&mut buf, num_values as usize)?;
                let values = values.finish(&self.data_type, &self.leaf)?;
                // A small dictionary is converted once, and a large one only where a row uses it.
                const SMALL: usize = 4096;
                self.dictionary = Some(if values.len() <= SMALL { widened(values, &self.data_type) } else { values });
                return Ok(());
            }
            Page::DataPage { mut buf, num_values, encoding, def_level_encoding, .. } => {
                let level_bytes = has_levels.then(|| buf.try_get_u32_le().map_or(usize::MAX, |length| length as usize));
                DataPage::new(buf, num_values, level_bytes, encoding)
                    .filter(|_| !has_levels || def_level_encoding == Encoding::RLE)
            }
            Page::DataPageV2 { buf, num_values, encoding, def_levels_byte_len, rep_levels_byte_len, .. } => {
                let start = rep_levels_byte_len as usize + if has_levels { 0 } else { def_levels_byte_len as usize };
                let level_bytes = has_levels.then_some(def_levels_byte_len as usize);
                DataPage::new(buf.slice(start.min(buf.len())..), num_values, level_bytes, encoding)
            }
        };
        self.page = page.ok_or_else(damaged)?;
        Ok(())
    }

    /// Moves on to a later row. A page that ends before it is not even decompressed.
    fn skip_to(&mut self, row: usize) -> Result<()> {
        while self.row < row {
            let wanted = row - self.row;
            if self.page.rows == 0 {
                match self.pages.peek_next_page()?.and_then(|page| page.num_levels).filter(|rows| *rows <= wanted) {
                    Some(rows) => {
                        self.pages.skip_next_page()?;
                        self.row += rows;
                    }
                    None => self.next_page()?,
                }
                continue;
            }
            let rows = wanted.min(self.page.rows);
            let values = self.page.read_levels(rows, &mut BooleanBufferBuilder::new(rows)).ok_or_else(damaged)?;
            let skipped = match &mut self.page.codes {
                _ if self.page.rows == 0 => Some(()),
                Some(codes) => codes.skip(values),
                None => PlainValues::new(&self.leaf).skip(&mut self.page.plain, values),
            };
            skipped.ok_or_else(damaged)?;
            self.row += rows;
        }
        Ok(())
    }

    /// Reads these rows, which must not come before any that were read.
    pub fn read(&mut self, rows: std::ops::Range<usize>) -> Result<Stored> {
        self.skip_to(rows.start)?;
        let mut is_present = BooleanBufferBuilder::new(rows.len());
        let (mut codes, mut plain) = (Vec::new(), PlainValues::new(&self.leaf));
        // Each run of plain values, as the number of codes before it and its length.
        let mut plain_runs = Vec::new();
        while self.row < rows.end {
            if self.page.rows == 0 {
                self.next_page()?;
                continue;
            }
            let count = self.page.rows.min(rows.end - self.row);
            let values = self.page.read_levels(count, &mut is_present).ok_or_else(damaged)?;
            if let Some(decoder) = &mut self.page.codes {
                codes.reserve(rows.len() - codes.len());
                decoder.read_codes(values, &mut codes).ok_or_else(damaged)?;
            } else {
                plain.read(&mut self.page.plain, values)?;
                plain_runs.push((codes.len(), values));
            }
            self.row += count;
        }
        let is_present = is_present.finish();
        let Some(dictionary) = self.dictionary.clone().filter(|_| !codes.is_empty()) else {
            let values = plain.finish(&self.data_type, &self.leaf)?;
            if values.len() != is_present.count_set_bits() {
                return Err(damaged());
            }
            let positions =
                (values.len() < rows.len()).then(|| with_nulls((0..values.len() as u32).collect(), is_present));
            return Ok(Stored { values, positions, is_dictionary: false });
        };
        if codes.iter().fold(false, |is_outside, code| is_outside | (*code >= dictionary.len() as u32)) {
            return Err(damaged());
        } else if plain_runs.is_empty() {
            return Ok(Stored {
                values: dictionary,
                positions: Some(with_nulls(codes, is_present)),
                is_dictionary: true,
            });
        }
        // A writer may give up its dictionary on the way. The plain values are then numbered after the dictionary's.
        let values = [dictionary, plain.finish(&self.data_type, &self.leaf)?].map(|own| widened(own, &self.data_type));
        let mut end = (values[0].len() + values[1].len()) as u32;
        for (at, count) in plain_runs.into_iter().rev() {
            codes.splice(at..at, end - count as u32..end);
            end -= count as u32;
        }
        Ok(Stored {
            values: concat(&[&values[0], &values[1]])?,
            positions: Some(with_nulls(codes, is_present)),
            is_dictionary: false,
        })
    }
}

/// Spreads a number for each value over the rows that are not null.
fn with_nulls(numbers: Vec<u32>, is_present: BooleanBuffer) -> UInt32Array {
    if numbers.len() == is_present.len() {
        return numbers.into();
    }
    let mut spread = vec![0; is_present.len()];
    is_present.set_indices().zip(numbers).for_each(|(row, number)| spread[row] = number);
    UInt32Array::new(spread.into(), Some(NullBuffer::new(is_present)))
}
