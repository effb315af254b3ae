//! An XML file's text, for the parser.

use std::io::{BufRead, Read};
use std::sync::Arc;

use base::Result;
use quick_xml::events::Event;

use crate::options::{Encoding, TextOptions};
use crate::read::Input;
use crate::read::window::{MAX_RECORD_BYTES, Origin, Window, too_long};

/// Pairs the file with the encoding that the script gives, or else with the one that the file declares.
pub fn origin(input: Arc<Input>, options: &TextOptions) -> Result<Origin> {
    let encoding = options.encoding.or(declared_encoding(&input, options)?);
    Ok(Origin { options: TextOptions { encoding, ..options.clone() }, input })
}

/// Returns the encoding that `<?xml encoding="…"?>` names. A file that could say so in ASCII is not UTF-16, whatever it
/// claims.
fn declared_encoding(input: &Arc<Input>, options: &TextOptions) -> Result<Option<Encoding>> {
    let mut start = Vec::new();
    input.decompressed(options)?.take(256).read_to_end(&mut start).map_err(|error| input.unreadable(error))?;
    Ok(match quick_xml::Reader::from_str(&String::from_utf8_lossy(&start)).read_event() {
        Ok(Event::Decl(declaration)) => {
            let label = declaration.encoding().and_then(Result::ok);
            label
                .and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes()))
                .map(|encoding| Encoding(encoding.output_encoding()))
        }
        _ => None,
    })
}

/// A reader that fails if the text is invalid, or if a record is longer than [`MAX_RECORD_BYTES`].
pub struct CheckedText {
    window: Window,
    length: usize,
    at: usize,
    pub record_start: u64,
}

impl CheckedText {
    pub fn new(origin: &Origin) -> Result<Self> {
        Ok(Self { window: origin.window(None)?, length: 0, at: 0, record_start: 0 })
    }

    fn advance(&mut self) -> Result<usize> {
        self.window.consume(std::mem::take(&mut self.at));
        if self.window.start - self.record_start > MAX_RECORD_BYTES as u64 {
            return Err(self.window.origin.fail(self.record_start, too_long()));
        }
        self.window.advance()?;
        Ok(self.window.text()?.len())
    }
}

impl Read for CheckedText {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for CheckedText {
    #[inline]
    fn fill_buf(&mut self) -> std::io::Result<&[u8]> {
        if self.at == self.length {
            self.length = self.advance().map_err(std::io::Error::other)?;
        }
        Ok(&self.window.bytes()[self.at..self.length])
    }

    fn consume(&mut self, count: usize) {
        self.at += count;
    }
}
