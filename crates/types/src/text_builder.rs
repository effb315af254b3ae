//! Builds a text column quickly. Most values are short, and are copied without a branch on their length.

use datafusion::arrow::array::{NullBufferBuilder, StringViewArray};
use datafusion::arrow::buffer::Buffer;

const INLINE_BYTES: usize = 12;
/// A view finds its text by a 32-bit offset.
const MAX_BLOCK_BYTES: usize = 1 << 30;

pub struct TextBuilder {
    views: Vec<u128>,
    nulls: NullBufferBuilder,
    blocks: Vec<Vec<u8>>,
    block: Vec<u8>,
}

/// Copies a vector that has much spare capacity. Shrinking in place would keep that memory from the next column.
fn tight<T: Copy>(values: Vec<T>) -> Vec<T> {
    if values.capacity() > values.len() + values.len() / 8 { values.as_slice().to_vec() } else { values }
}

/// Makes the view of a short text from loads that may overlap, which needs few branches on its length.
#[inline(always)]
fn inline_view(text: &[u8]) -> u128 {
    let length = text.len();
    let word =
        |at: usize| text[at..].first_chunk().map_or(0, |bytes| u128::from(u32::from_le_bytes(*bytes))) << (8 * at);
    let byte = |at: usize| u128::from(text[at]) << (8 * at);
    let bytes = match length {
        4.. => word(0) | word((length - 4) / 2) | word(length - 4),
        1.. => byte(0) | byte(length / 2) | byte(length - 1),
        0 => 0,
    };
    bytes << 32 | length as u128
}

impl TextBuilder {
    pub fn with_capacity(rows: usize) -> Self {
        Self {
            views: Vec::with_capacity(rows),
            nulls: NullBufferBuilder::new(rows),
            blocks: Vec::new(),
            block: Vec::new(),
        }
    }

    pub fn rows(&self) -> usize {
        self.views.len()
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        let view = if text.len() <= INLINE_BYTES { inline_view(text.as_bytes()) } else { self.copied(text.as_bytes()) };
        self.views.push(view);
        self.nulls.append_non_null();
    }

    /// Appends `text`. This is faster than [`Self::push`] if `text` lies inside `source`, since a fixed number of bytes
    /// can then be read.
    #[inline(always)]
    pub fn push_from(&mut self, source: &str, text: &str) {
        let length = text.len();
        let start = (text.as_ptr() as usize).wrapping_sub(source.as_ptr() as usize);
        let view = match source.as_bytes().get(start..).and_then(|rest| rest.first_chunk::<16>()) {
            Some(bytes) if length <= INLINE_BYTES => {
                (u128::from_le_bytes(*bytes) & ((1 << (8 * length)) - 1)) << 32 | length as u128
            }
            _ => self.copied(text.as_bytes()),
        };
        self.views.push(view);
        self.nulls.append_non_null();
    }

    #[inline(never)]
    fn copied(&mut self, text: &[u8]) -> u128 {
        if self.block.len() > MAX_BLOCK_BYTES {
            self.blocks.push(std::mem::take(&mut self.block));
        }
        let view =
            datafusion::arrow::array::builder::make_view(text, self.blocks.len() as u32, self.block.len() as u32);
        if text.len() > INLINE_BYTES {
            self.block.extend_from_slice(text);
        }
        view
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.views.push(0);
        self.nulls.append_null();
    }

    #[inline]
    pub fn push_option(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.push(text),
            None => self.push_null(),
        }
    }

    /// Puts the ASCII letters of all values into upper or lower case.
    pub fn set_ascii_case(&mut self, is_upper: bool) {
        let recase =
            |bytes: &mut [u8]| if is_upper { bytes.make_ascii_uppercase() } else { bytes.make_ascii_lowercase() };
        for view in &mut self.views {
            // After the length, a view has short text whole, and the first four bytes of other text.
            let text_bits =
                if *view as u32 as usize <= INLINE_BYTES { u128::MAX << 32 } else { u128::from(u32::MAX) << 32 };
            let mut bytes = view.to_le_bytes();
            recase(&mut bytes);
            *view = u128::from_le_bytes(bytes) & text_bits | *view & !text_bits;
        }
        self.blocks.iter_mut().chain([&mut self.block]).for_each(|block| recase(block));
    }

    /// Fills the rows before `rows` with nulls.
    #[inline]
    pub fn pad(&mut self, rows: usize) {
        if self.views.len() < rows {
            self.nulls.append_n_nulls(rows - self.views.len());
            self.views.resize(rows, 0);
        }
    }

    pub fn truncate(&mut self, rows: usize) {
        self.views.truncate(rows);
        self.nulls.truncate(rows);
    }

    #[expect(unsafe_code, reason = "Arrow's checked constructor would validate every value as UTF-8 again")]
    pub fn finish(mut self) -> StringViewArray {
        if !self.block.is_empty() {
            self.blocks.push(tight(self.block));
        }
        let blocks: Vec<_> = self.blocks.into_iter().map(Buffer::from).collect();
        // SAFETY: every view was made above from a whole `&str`, is padded with zeros, and points into these blocks.
        unsafe { StringViewArray::new_unchecked(tight(self.views).into(), blocks, self.nulls.finish()) }
    }
}
