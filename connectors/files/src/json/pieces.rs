//! Cuts a JSON file into pieces of whole records, which threads can read independently.

use base::{Result, error};

use crate::read::window::{Origin, Window};

pub struct Piece {
    pub bytes: Vec<u8>,
    pub start: u64,
    /// Whether the piece is part of an outer array, so that brackets and commas stand between its records.
    pub is_in_array: bool,
}

pub struct Pieces {
    window: Window,
    is_array: Option<bool>,
    /// Whether the pieces so far end inside the outer array.
    is_open: bool,
}

impl Pieces {
    pub fn new(origin: &Origin) -> Result<Self> {
        Ok(Self { window: origin.window(None)?, is_array: None, is_open: false })
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        while self.window.advance()? {
            let bytes = self.window.bytes();
            self.is_array = self.is_array.or(bytes.trim_ascii_start().first().map(|first| *first == b'['));
            let is_in_array = self.is_array == Some(true);
            let cut = if is_in_array {
                last_cut_in_array(bytes, &mut self.is_open)
            } else {
                // Records with commas between them are like the inside of an array.
                last_cut_between_objects(bytes).or_else(|| last_cut_in_array(bytes, &mut true))
            };
            if self.window.is_last && self.is_open {
                let end = self.window.start + bytes.trim_ascii_end().len() as u64;
                return Err(self
                    .window
                    .origin
                    .fail(end, error!("the file ends inside its array; it may be cut short")));
            }
            if let Some(cut) = if self.window.is_last { Some(bytes.len()) } else { cut } {
                return Ok(Some(Piece { start: self.window.start, bytes: self.window.consume(cut), is_in_array }));
            }
        }
        match self.is_open {
            true => Err(self
                .window
                .origin
                .fail(self.window.start, error!("the file ends inside its array; it may be cut short"))),
            false => Ok(None),
        }
    }
}

/// Finds the last line break between `}` and `{`. It lies between two records, because inside a value these always have
/// a comma between them, and a string never holds a line break.
fn last_cut_between_objects(bytes: &[u8]) -> Option<usize> {
    let is_between =
        |at: &usize| bytes[..*at].trim_ascii_end().ends_with(b"}") && bytes[*at..].trim_ascii_start().starts_with(b"{");
    memchr::memrchr2_iter(b'\n', b'\r', bytes).find(is_between)
}

/// Returns the offset after the last whole record or outer bracket, and sets `is_open` to whether the outer array is
/// open there.
fn last_cut_in_array(bytes: &[u8], is_open: &mut bool) -> Option<usize> {
    let mut depth = usize::from(*is_open);
    let mut at = 0;
    let mut cut = None;
    while let Some(byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => loop {
                let Some(next) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) else {
                    return cut;
                };
                at += next + 1;
                if bytes[at - 1] == b'"' {
                    break;
                }
                at += 1;
            },
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => continue,
        }
        if (depth <= 1 && matches!(byte, b']' | b'}')) || (depth == 1 && *byte == b'[') {
            (cut, *is_open) = (Some(at), depth == 1);
        }
    }
    cut
}
