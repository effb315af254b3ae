//! Decodes Parquet's levels and dictionary codes, which are runs of one value and packed bits between them.

use bytes::{Buf, Bytes};
use datafusion::arrow::array::BooleanBufferBuilder;

/// Values are packed in groups of this many.
const GROUP: usize = 8;

/// Its methods return None if the bytes are damaged.
#[derive(Default)]
pub struct HybridDecoder {
    rest: Bytes,
    width: usize,
    run: Run,
}

#[derive(Default)]
struct Run {
    /// The packed values, or None if the run repeats `value`.
    packed: Option<Bytes>,
    value: u32,
    /// The numbers of its values that have not been read.
    unread: std::ops::Range<usize>,
}

impl HybridDecoder {
    pub fn new(bytes: Bytes, width: u8) -> Option<Self> {
        (width <= 32).then(|| Self { rest: bytes, width: width.into(), run: Run::default() })
    }

    fn next_run(&mut self) -> Option<()> {
        let length = self.rest.iter().take(5).position(|byte| *byte < 0x80)? + 1;
        let header = self.rest[..length].iter().rev().fold(0, |all, byte| all << 7 | usize::from(byte & 0x7f));
        self.rest.advance(length);
        self.run = if header & 1 == 0 {
            let value = self.rest.try_get_uint_le(self.width.div_ceil(8)).ok()? as u32;
            Run { packed: None, value, unread: 0..header >> 1 }
        } else {
            // Some writers leave out the padding of the last group. The bytes after the run make it faster to read.
            let bytes = ((header >> 1) * self.width).min(self.rest.len());
            let count = (bytes * 8).checked_div(self.width).unwrap_or((header >> 1) * GROUP);
            let packed = self.rest.clone();
            self.rest.advance(bytes);
            Run { packed: Some(packed), value: 0, unread: 0..count }
        };
        Some(())
    }

    /// Hands the next `count` values to `take`, as ranges of runs.
    fn read(&mut self, mut count: usize, mut take: impl FnMut(&Run, std::ops::Range<usize>)) -> Option<()> {
        while count > 0 {
            while self.run.unread.is_empty() {
                self.next_run()?;
            }
            let part = self.run.unread.start..self.run.unread.end.min(self.run.unread.start + count);
            count -= part.len();
            self.run.unread.start = part.end;
            take(&self.run, part);
        }
        Some(())
    }

    pub fn skip(&mut self, count: usize) -> Option<()> {
        self.read(count, |_, _| {})
    }

    /// Appends values of one bit each.
    pub fn read_bits(&mut self, count: usize, out: &mut BooleanBufferBuilder) -> Option<()> {
        self.read(count, |run, part| match &run.packed {
            Some(bits) => out.append_packed_range(part, bits),
            None => out.append_n(part.len(), run.value != 0),
        })
    }

    pub fn read_codes(&mut self, count: usize, out: &mut Vec<u32>) -> Option<()> {
        let width = self.width;
        self.read(count, |run, part| match &run.packed {
            Some(bits) => unpack(bits, width, part, out),
            None => out.resize(out.len() + part.len(), run.value),
        })
    }
}

fn unpack(bits: &[u8], width: usize, part: std::ops::Range<usize>, out: &mut Vec<u32>) {
    let one = |number: usize| {
        let (byte, shift) = (number * width / 8, number * width % 8);
        let word = bits[byte..].iter().take(5).rev().fold(0u64, |all, byte| all << 8 | u64::from(*byte));
        (word >> shift & ((1 << width) - 1)) as u32
    };
    let first = part.start.next_multiple_of(GROUP).min(part.end);
    out.extend((part.start..first).map(one));
    let (whole, groups) = (&bits[(first / GROUP * width).min(bits.len())..], (part.end - first) / GROUP);
    macro_rules! by_width {
        ($($width:literal)+) => {
            match width {
                $($width => unpack_groups::<$width>(whole, groups, out),)+
                _ => 0,
            }
        };
    }
    let done = by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24);
    out.extend((first + done * GROUP..part.end).map(one));
}

/// Unpacks up to `groups` groups, and returns how many. With a constant width, every shift and offset is one too.
fn unpack_groups<const WIDTH: usize>(bits: &[u8], groups: usize, out: &mut Vec<u32>) -> usize {
    // Each value is cut from four bytes, which may reach past its group.
    let groups = groups.min(bits.len().saturating_sub(4) / WIDTH);
    let start = out.len();
    out.resize(start + groups * GROUP, 0);
    for (number, values) in out[start..].as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let bytes = &bits[number * WIDTH..number * WIDTH + WIDTH + 4];
        for (at, value) in values.iter_mut().enumerate() {
            let word = bytes[at * WIDTH / 8..].first_chunk().map_or(0, |word| u32::from_le_bytes(*word));
            *value = word >> (at * WIDTH % 8) & ((1 << WIDTH) - 1);
        }
    }
    groups
}
