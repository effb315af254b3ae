//! Rows that wait in memory, in about half the room that Arrow gives them.
//!
//! Fresh memory costs more time than packing does: the system must find and clear every page.

mod numbers;
mod whole;

use std::ops::Range;
use std::sync::Arc;

use base::{Result, bail};
use datafusion::arrow::array::builder::make_view;
use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, NullBufferBuilder, RecordBatch, StringViewArray, UInt32Array, make_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, SchemaRef};

use self::numbers::Numbers;
pub use self::whole::PackedBatch;
use types::compact;

const INLINE_BYTES: usize = 12;
/// A length byte of this value means that the real length is in the four bytes before the text.
const LONG: u8 = u8::MAX;
/// A view finds its text by a 32-bit offset.
const MAX_BLOCK_BYTES: usize = 1 << 30;

/// Text that is longer than this on average costs more to copy than to leave where it is.
const SHARED_LENGTH: usize = 48;

/// Rows in parts, each of which can be unpacked alone.
pub struct Packed {
    schema: SchemaRef,
    columns: Vec<(Values, Option<NullBuffer>)>,
    /// Where each part starts, and where the last ends.
    starts: Vec<u32>,
}

/// One packed column. Its bytes are padded at the end, so that a short value can be moved by one copy of a fixed size.
enum Values {
    /// Values of four or eight bytes.
    Numbers(Numbers),
    /// Values of sixteen bytes, as their low halves and what those leave over, which is usually zero.
    Wide([Numbers; 2]),
    Text {
        lengths: Vec<u8>,
        bytes: Vec<u8>,
        part_starts: Vec<usize>,
    },
    /// Views into the text's original buffers, and how many bytes of those buffers the text uses.
    SharedText(StringViewArray, usize),
    Other(ArrayRef),
}

impl Packed {
    /// Shared text may keep up to this many times its own size in memory.
    pub const MAX_PINNED: usize = 8;

    /// Takes the batch's `rows`, in that order, cut into parts at `starts`.
    pub fn new(batch: &RecordBatch, rows: Vec<u32>, starts: Vec<u32>, may_share: bool) -> Result<Self> {
        let picked = UInt32Array::from(rows);
        let rows = &picked.values()[..];
        let pack = |column: &ArrayRef| {
            let values = match column.data_type() {
                DataType::Utf8View if may_share && let Some(bytes) = worth_sharing(column.as_string_view()) => {
                    Values::SharedText(take(column, &picked, None)?.as_string_view().clone(), bytes)
                }
                DataType::Utf8View => pack_text(column.as_string_view(), rows, &starts),
                kind if kind.primitive_width() == Some(4) => Values::Numbers(Numbers::pack::<i32>(column, rows)),
                kind if kind.primitive_width() == Some(8) => Values::Numbers(Numbers::pack::<i64>(column, rows)),
                DataType::Decimal128(..) => Values::Wide(Numbers::pack_wide(column, rows)),
                _ => return Ok((Values::Other(compact(&take(column, &picked, None)?)?), None)),
            };
            let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
            let is_valid =
                |nulls: &NullBuffer| BooleanBuffer::collect_bool(rows.len(), |at| nulls.is_valid(rows[at] as usize));
            Ok((values, nulls.map(|nulls| is_valid(nulls).into())))
        };
        Ok(Self { schema: batch.schema(), columns: batch.columns().iter().map(pack).collect::<Result<_>>()?, starts })
    }

    pub fn rows(&self, part: usize) -> Range<usize> {
        self.starts[part] as usize..self.starts[part + 1] as usize
    }

    pub fn bytes(&self) -> usize {
        let bytes = |(values, nulls): &(Values, Option<NullBuffer>)| {
            let own = match values {
                Values::Numbers(numbers) => numbers.size(),
                Values::Wide([low, high]) => low.size() + high.size(),
                Values::Text { lengths, bytes, part_starts } => {
                    lengths.len() + bytes.len() + size_of_val(&part_starts[..])
                }
                Values::SharedText(text, bytes) => size_of_val(&text.views()[..]) + bytes,
                Values::Other(array) => array.get_array_memory_size(),
            };
            own + nulls.as_ref().map_or(0, |nulls| nulls.len() / 8)
        };
        self.columns.iter().map(bytes).sum()
    }

    /// Estimates, on the high side, the bytes that a part takes once it is unpacked.
    pub fn unpacked_bytes(&self, part: usize) -> usize {
        let rows = self.rows(part).len();
        let bytes = |(values, _): &(Values, _)| match values {
            Values::Numbers(_) => rows * size_of::<i64>(),
            Values::Wide(_) => rows * size_of::<i128>(),
            Values::Text { part_starts, .. } => rows * size_of::<u128>() + part_starts[part + 1] - part_starts[part],
            Values::SharedText(text, bytes) => rows * size_of::<u128>() + bytes * rows / text.len(),
            Values::Other(array) => array.get_array_memory_size() * rows / array.len().max(1),
        };
        self.columns.iter().map(bytes).sum()
    }

    /// Brings a part of a column into the cache. Parts are short and far apart, and the processor can wait for many
    /// of these reads at once.
    #[inline]
    fn fetch(&self, column: usize, part: usize) {
        const CACHE_LINE: usize = 64;
        let touch =
            |bytes: &[u8]| _ = std::hint::black_box(bytes.iter().step_by(CACHE_LINE).fold(0, |all, byte| all | byte));
        let rows = self.rows(part);
        match &self.columns[column].0 {
            Values::Numbers(numbers) | Values::Wide([numbers, _]) => touch(numbers.bytes(rows)),
            Values::Text { lengths, bytes, part_starts } => {
                touch(&lengths[rows]);
                touch(&bytes[part_starts[part]..part_starts[part + 1]]);
            }
            _ => {}
        }
    }

    /// Unpacks some parts into one batch. They must all have the same columns.
    pub fn unpack(parts: &[(&Self, usize)]) -> Result<RecordBatch> {
        let Some((first, _)) = parts.first() else { bail!("there are no rows to unpack") };
        let count = parts.iter().map(|(packed, part)| packed.rows(*part).len()).sum();
        let unpack = |(at, kind): (usize, &DataType)| -> Result<ArrayRef> {
            for (packed, part) in parts {
                packed.fetch(at, *part);
            }
            let mut nulls = NullBufferBuilder::new(count);
            let (mut ints, mut longs, mut wide) = (Vec::<i32>::new(), Vec::<i64>::new(), Vec::<i128>::new());
            let (mut text, mut others) = (Unpacked::default(), Vec::new());
            let width = kind.primitive_width();
            for (packed, part) in parts {
                let (values, own_nulls) = &packed.columns[at];
                let rows = packed.rows(*part);
                match own_nulls {
                    Some(own) => nulls.append_buffer(&own.slice(rows.start, rows.len())),
                    None => nulls.append_n_non_nulls(rows.len()),
                }
                match values {
                    Values::Numbers(numbers) if width == Some(4) => {
                        ints.reserve_exact(count - ints.len());
                        ints.extend(numbers.values(rows).map(|value| value as i32));
                    }
                    Values::Numbers(numbers) => {
                        longs.reserve_exact(count - longs.len());
                        longs.extend(numbers.values(rows));
                    }
                    Values::Wide(halves) => {
                        wide.reserve_exact(count - wide.len());
                        wide.extend(Numbers::wide_values(halves, rows));
                    }
                    Values::Text { lengths, bytes, part_starts } => {
                        text.views.reserve_exact(count - text.views.len());
                        text.extend(&lengths[rows], &bytes[part_starts[*part]..]);
                    }
                    Values::SharedText(shared, _) => text.share(shared, rows),
                    Values::Other(array) => others.push(array.slice(rows.start, rows.len())),
                }
            }
            Ok(match first.columns[at].0 {
                Values::Numbers(_) | Values::Wide(_) => {
                    let values = match width {
                        Some(4) => Buffer::from(ints),
                        Some(8) => Buffer::from(longs),
                        _ => Buffer::from(wide),
                    };
                    let data = ArrayData::builder(kind.clone()).len(count).add_buffer(values);
                    make_array(data.nulls(nulls.finish()).build()?)
                }
                Values::Text { .. } | Values::SharedText(..) => Arc::new(text.finish(nulls.finish())),
                Values::Other(_) => concat(&others.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
            })
        };
        let columns = first.schema.fields().iter().map(|field| field.data_type()).enumerate().map(unpack);
        types::batch(&first.schema, columns.collect::<Result<_>>()?, count)
    }
}

#[inline(always)]
fn load<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut value = [0; N];
    value.copy_from_slice(&bytes[at..at + N]);
    value
}

/// Returns the bytes that the text uses in its buffers, if its values are long and the buffers hold little else.
fn worth_sharing(text: &StringViewArray) -> Option<usize> {
    let held: usize = text.data_buffers().iter().map(Buffer::capacity).sum();
    let own = if held == 0 { 0 } else { text.total_buffer_bytes_used() };
    (own > text.len() * SHARED_LENGTH && held <= own * Packed::MAX_PINNED).then_some(own)
}

fn pack_text(text: &StringViewArray, rows: &[u32], starts: &[u32]) -> Values {
    let views = &text.views()[..];
    let room = |view: &u128| *view as u32 as usize + if (*view as u32) < LONG.into() { 0 } else { 4 };
    // A pass in order also brings the views into the cache. No row is taken twice.
    let room: usize = match rows.len() == views.len() {
        true => views.iter().map(room).sum(),
        false => rows.iter().map(|row| room(&views[*row as usize])).sum(),
    };
    let (mut bytes, mut lengths) = (vec![0; room + size_of::<u128>()], vec![0; rows.len()]);
    let (mut part_starts, mut end) = (vec![0], 0);
    for part in starts.windows(2).map(|bounds| bounds[0] as usize..bounds[1] as usize) {
        for (&row, short_length) in rows[part.clone()].iter().zip(&mut lengths[part]) {
            let (view, length) = (views[row as usize], views[row as usize] as u32 as usize);
            *short_length = length.min(LONG.into()) as u8;
            if length <= INLINE_BYTES {
                bytes[end..end + 16].copy_from_slice(&(view >> 32).to_le_bytes());
            } else {
                if *short_length == LONG {
                    bytes[end..end + 4].copy_from_slice(&(length as u32).to_le_bytes());
                    end += 4;
                }
                bytes[end..end + length].copy_from_slice(text.value(row as usize).as_bytes());
            }
            end += length;
        }
        part_starts.push(end);
    }
    Values::Text { lengths, bytes, part_starts }
}

#[derive(Default)]
struct Unpacked {
    views: Vec<u128>,
    blocks: Vec<Buffer>,
    block: Vec<u8>,
}

impl Unpacked {
    fn extend(&mut self, lengths: &[u8], bytes: &[u8]) {
        const MASKS: [u128; INLINE_BYTES + 1] = {
            let (mut masks, mut length) = ([0; INLINE_BYTES + 1], 0);
            while length <= INLINE_BYTES {
                (masks[length], length) = ((1 << (8 * length)) - 1, length + 1);
            }
            masks
        };
        let Self { views, blocks, block } = self;
        let mut at = 0;
        views.extend(lengths.iter().map(|&short_length| {
            let mut length = usize::from(short_length);
            if let Some(mask) = MASKS.get(length) {
                at += length;
                return (u128::from_le_bytes(load(bytes, at - length)) & mask) << 32 | length as u128;
            }
            if short_length == LONG {
                (length, at) = (u32::from_le_bytes(load(bytes, at)) as usize, at + 4);
            }
            if block.len() > MAX_BLOCK_BYTES {
                blocks.push(std::mem::take(block).into());
            }
            let view = make_view(&bytes[at..at + length], blocks.len() as u32, block.len() as u32);
            block.extend_from_slice(&bytes[at..at + length]);
            at += length;
            view
        }));
    }

    fn share(&mut self, text: &StringViewArray, rows: Range<usize>) {
        if !self.block.is_empty() {
            self.blocks.push(std::mem::take(&mut self.block).into());
        }
        let moved = (self.blocks.len() as u128) << 64;
        let view = |view: &u128| if *view as u32 as usize <= INLINE_BYTES { *view } else { view + moved };
        self.views.extend(text.views()[rows].iter().map(view));
        self.blocks.extend(text.data_buffers().iter().cloned());
    }

    #[expect(unsafe_code, reason = "Arrow's checked constructor would validate every value as UTF-8 again")]
    fn finish(mut self, nulls: Option<NullBuffer>) -> StringViewArray {
        if !self.block.is_empty() {
            self.blocks.push(self.block.into());
        }
        // SAFETY: each view holds or points at exactly the bytes of a value of a text array, and is padded with zeros.
        unsafe { StringViewArray::new_unchecked(self.views.into(), self.blocks, nulls) }
    }
}
