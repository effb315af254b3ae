//! What the text formats share when they are written: encoding, compression and appending.

use std::io::{Read, Write};
use std::sync::Arc;

use base::options::{Declared, Options};
use base::{Result, error};
use datafusion::arrow::array::RecordBatch;
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::{Encoded, Encoder, FileWriter, Output};
use crate::options::{Compression, TextOptions};
use crate::read::Input;
use crate::read::window::Origin;

/// Writes rows as UTF-8 text, and leaves any other encoding and compression to the caller. A file is the output of
/// `start`, then of `rows` for each batch, then of `end`. Each method only appends to `out`.
pub trait TextFormat: Send + Sync + 'static {
    /// Writes what comes before the rows, such as a header. It is not called for an append to a file that has content.
    fn start(&self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Writes a batch. Threads call this at once, so the text must not depend on other batches.
    fn rows(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()>;

    /// Writes what comes after the rows.
    fn end(&self, _out: &mut Vec<u8>) {}

    /// Fails unless new rows can simply follow those of the existing file.
    fn check_append(&self, _existing: &Origin) -> Result<()> {
        Ok(())
    }
}

pub struct TextEncoder {
    format: Box<dyn TextFormat>,
    options: TextOptions,
}

impl TextEncoder {
    pub fn of(format: impl TextFormat, options: &Options) -> Result<Arc<dyn Encoder>> {
        Ok(Arc::new(Self { format: Box::new(format), options: TextOptions::read(options)? }))
    }

    fn encoding(&self) -> &'static encoding_rs::Encoding {
        self.options.encoding.map_or(UTF_8, |encoding| encoding.0)
    }

    /// Encodes and compresses one piece of text. Every codec allows separately compressed pieces to be concatenated.
    fn packed(&self, text: Vec<u8>) -> Result<Vec<u8>> {
        let bytes = match self.encoding() {
            encoding if encoding == UTF_8 => text,
            encoding if encoding == UTF_16LE => {
                str::from_utf8(&text)?.encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            encoding if encoding == UTF_16BE => {
                str::from_utf8(&text)?.encode_utf16().flat_map(u16::to_be_bytes).collect()
            }
            encoding => match encoding.encode(str::from_utf8(&text)?) {
                // Some encodings have a few characters stand in for others, so the text must also read back.
                (bytes, _, false) if encoding.decode_without_bom_handling(&bytes).0.as_bytes() == text => {
                    bytes.into_owned()
                }
                _ => {
                    let is_lost = |c: &String| encoding.decode_without_bom_handling(&encoding.encode(c).0).0 != *c;
                    let lacking = str::from_utf8(&text)?.chars().map(String::from).find(is_lost).unwrap_or_default();
                    return Err(error!("the encoding {} has no `{lacking}`", encoding.name())
                        .hint("leave out `encoding` to write UTF-8"));
                }
            },
        };
        self.options.compression.unwrap_or(Compression::None).compress(bytes)
    }
}

impl Encoder for TextEncoder {
    fn group_rows(&self) -> usize {
        8 << 10
    }

    fn create(self: Arc<Self>, mut out: Output, existing: Option<Arc<Input>>) -> Result<Box<dyn FileWriter>> {
        let mut start = Vec::new();
        match existing.filter(|input| input.size > 0) {
            Some(input) => {
                if let Some((own, _)) = encoding_rs::Encoding::for_bom(&input.bytes(0..input.size.min(3))?)
                    .filter(|(own, _)| *own != self.encoding())
                {
                    return Err(error!("it is in {}", own.name()).hint(format!("give encoding=\"{}\"", own.name())));
                }
                self.format.check_append(&Origin { input: input.clone(), options: self.options.clone() })?;
                std::io::copy(&mut input.raw(0..input.size), &mut out)?;
                let last = std::io::BufReader::new(input.text(&self.options)?).bytes().last().transpose()?;
                if last != Some(b'\n') {
                    start.push(b'\n');
                }
            }
            None => {
                if [UTF_16LE, UTF_16BE].contains(&self.encoding()) {
                    start.extend_from_slice("\u{feff}".as_bytes());
                }
                self.format.start(&mut start)?;
            }
        }
        out.write_all(&self.packed(start)?)?;
        Ok(Box::new(TextFile { encoder: self, out }))
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Encoded> {
        let mut text =
            Vec::with_capacity(batches.iter().map(|batch| batch.num_rows() * batch.num_columns() * 16).sum());
        for batch in batches {
            self.format.rows(batch, &mut text)?;
        }
        Ok(Encoded { bytes: self.packed(text)?, ..Encoded::default() })
    }
}

struct TextFile {
    encoder: Arc<TextEncoder>,
    out: Output,
}

impl FileWriter for TextFile {
    fn append(&mut self, encoded: Encoded) -> Result<()> {
        Ok(self.out.write_all(&encoded.bytes)?)
    }

    fn finish(mut self: Box<Self>) -> Result<Output> {
        let mut end = Vec::new();
        self.encoder.format.end(&mut end);
        self.out.write_all(&self.encoder.packed(end)?)?;
        Ok(self.out)
    }
}
