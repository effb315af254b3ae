//! Moves through a file's text a piece at a time.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use base::{Error, Result, error};

use super::Input;
use super::bad_rows::{BadRow, Source};
use crate::options::TextOptions;

const PIECE_BYTES: usize = 1 << 20;
pub const MAX_RECORD_BYTES: usize = 512 << 20;

pub struct Window {
    pub origin: Origin,
    reader: Box<dyn Read + Send>,
    bytes: Vec<u8>,
    /// Where the bytes start in the file's text.
    pub start: u64,
    pub is_last: bool,
}

/// A file and how its text is read: enough to find the line of an offset.
#[derive(Clone)]
pub struct Origin {
    pub input: Arc<Input>,
    pub options: TextOptions,
}

impl Origin {
    /// Opens a window on the whole text, or on a byte range. A range needs a file that has an [`Input::plain_start`].
    pub fn window(&self, part: Option<Range<u64>>) -> Result<Window> {
        let (start, reader) = match part {
            Some(part) => (part.start - self.input.plain_start(&self.options)?.unwrap_or(0), self.input.raw(part)),
            None => (0, self.input.text(&self.options)?),
        };
        Ok(Window { origin: self.clone(), reader, bytes: Vec::new(), start, is_last: false })
    }

    /// Validates the bytes at offset `start` as text. Unless they are `whole`, a character that is cut off at their end
    /// is left for later.
    pub fn checked<'a>(&self, bytes: &'a [u8], start: u64, whole: bool) -> Result<&'a str> {
        let name = self.options.encoding.map_or("UTF-8", |encoding| encoding.0.name());
        let invalid = |at: usize| {
            let error = error!("the text is not valid {name}")
                .hint(r#"give the file's `encoding`, such as encoding="gbk" or encoding="latin1""#);
            self.fail(start + at as u64, error)
        };
        let text = match simdutf8::compat::from_utf8(bytes) {
            Ok(text) => text,
            Err(cut) if cut.error_len().is_none() && !whole => {
                return self.checked(&bytes[..cut.valid_up_to()], start, true);
            }
            Err(error) => return Err(invalid(error.valid_up_to())),
        };
        // The decoder writes this character in place of bytes that the encoding does not have.
        if name != "UTF-8"
            && let Some(at) = memchr::memmem::find(bytes, "\u{fffd}".as_bytes())
        {
            return Err(invalid(at));
        }
        Ok(text)
    }

    /// Adds the file's name and the line of `offset` to an error.
    pub fn fail(&self, offset: u64, error: Error) -> Error {
        BadRow { offset, record: String::new(), error }.into_error(self).because(base::Cause::PlacedInFile)
    }

    /// Returns the line number of each offset; the offsets must ascend. This reads the file again, so it is only for
    /// errors.
    pub fn lines(&self, offsets: impl Iterator<Item = u64>) -> Result<Vec<u64>> {
        let mut reader = self.input.text(&self.options)?;
        let mut piece = Vec::new();
        let mut at = 0;
        let mut line = 1;
        let mut previous = 0;
        let advance = |offset: u64| {
            while at < offset {
                piece.clear();
                let count = reader.by_ref().take((offset - at).min(PIECE_BYTES as u64)).read_to_end(&mut piece)?;
                for &byte in &piece {
                    line += u64::from(byte == b'\r' || (byte == b'\n' && previous != b'\r'));
                    previous = byte;
                }
                at = if count == 0 { offset } else { at + count as u64 };
            }
            Ok(line)
        };
        offsets.map(advance).collect()
    }
}

impl Source for Origin {
    const LINE: &'static str = "line";

    fn input(&self) -> &Input {
        &self.input
    }

    fn lines_of(&self, bad_rows: &[BadRow]) -> Result<Vec<u64>> {
        self.lines(bad_rows.iter().map(|bad_row| bad_row.offset))
    }
}

pub fn too_long() -> Error {
    error!("a record may have at most {} MB", MAX_RECORD_BYTES >> 20)
        .hint("look for a quote, a bracket or a tag that is not closed")
}

impl Window {
    /// Reads more text, and returns whether the window holds any. The window doubles if a record does not fit in it.
    pub fn advance(&mut self) -> Result<bool> {
        if self.bytes.len() > MAX_RECORD_BYTES {
            return Err(self.origin.fail(self.start, too_long()));
        }
        if !self.is_last {
            let kept = self.bytes.len();
            let wanted = PIECE_BYTES.min(self.origin.input.size as usize * 4 + 64).max(self.bytes.len());
            self.bytes.resize((kept + wanted).min(MAX_RECORD_BYTES + 1), 0);
            let mut filled = kept;
            while filled < self.bytes.len() && !self.is_last {
                let count =
                    self.reader.read(&mut self.bytes[filled..]).map_err(|error| self.origin.input.unreadable(error))?;
                (filled, self.is_last) = (filled + count, count == 0);
            }
            self.bytes.truncate(filled);
        }
        Ok(!self.bytes.is_empty())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn text(&self) -> Result<&str> {
        self.origin.checked(&self.bytes, self.start, self.is_last)
    }

    /// Moves past the first `count` bytes, and returns them.
    pub fn consume(&mut self, count: usize) -> Vec<u8> {
        let mut rest = Vec::with_capacity(if self.is_last { 0 } else { self.bytes.len() - count + PIECE_BYTES });
        rest.extend_from_slice(&self.bytes[count..]);
        self.bytes.truncate(count);
        self.start += count as u64;
        std::mem::replace(&mut self.bytes, rest)
    }
}
