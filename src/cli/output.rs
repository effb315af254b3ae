//! Prints rows.

use std::io::{ErrorKind, Write, stdout};

use base::options::Options;
use files::{CsvLines, JsonLines, TextFormat};
use rustix::termios::tcgetwinsize;
use tailrace::arrow::array::RecordBatch;
use tailrace::arrow::datatypes::SchemaRef;
use tailrace::{Result, Rows, error};
use types::format::Style;

use crate::arguments::Format;
use crate::progress::Progress;
use crate::table::{Markdown, Table};

const ARRAY_START: &[u8] = b"[\n";

/// How many of a result's rows are computed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    All,
    /// Only as many as the format shows.
    Shown,
}

pub async fn print(mut rows: Rows, format: Format, extent: Extent, progress: &Progress) -> Result<()> {
    let mut printer = Printer::new(rows.schema(), format, true)?;
    while let Some(batch) = rows.next().await? {
        if !progress.aside(|| printer.add(&batch))? {
            return Ok(());
        }
        if let (Layout::Table(table), Extent::Shown) = (&mut printer.layout, extent)
            && table.end_if_full()
        {
            break;
        }
    }
    progress.aside(|| printer.finish()).map(drop)
}

/// Prints batches to standard output. `add` and `finish` return false once the reader has closed the pipe.
pub struct Printer {
    layout: Layout,
    text: Vec<u8>,
}

enum Layout {
    Table(Table),
    Lines(Box<dyn TextFormat>),
    /// A JSON array, with the bytes that go before its next row.
    Array(&'static [u8]),
}

impl Printer {
    /// Starts the output. Unless `is_first`, it has no header, except for rows that are drawn as a table of their own.
    pub fn new(schema: SchemaRef, format: Format, is_first: bool) -> Result<Self> {
        let mut text = Vec::new();
        let mut options = Options::default();
        options.insert("header".into(), "true".into())?;
        let layout = match format {
            Format::Table => Layout::Table(Table::new(&schema)),
            Format::Json => Layout::Array(ARRAY_START),
            Format::Jsonl => Layout::Lines(Box::new(JsonLines(Style::File.into()))),
            Format::Csv => Layout::Lines(Box::new(CsvLines::new(&schema, &options)?)),
            Format::Markdown => Layout::Lines(Box::new(Markdown(schema))),
        };
        if let (Layout::Lines(lines), true) = (&layout, is_first) {
            lines.start(&mut text)?;
        }
        Ok(Self { layout, text })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<bool> {
        match &mut self.layout {
            Layout::Table(table) => table.add(batch)?,
            Layout::Lines(lines) => lines.rows(batch, &mut self.text)?,
            Layout::Array(before_row) => {
                let mut lines = Vec::new();
                JsonLines(Style::File.into()).rows(batch, &mut lines)?;
                for row in lines.split(|byte| *byte == b'\n').filter(|row| !row.is_empty()) {
                    self.text.extend_from_slice(std::mem::replace(before_row, b",\n"));
                    self.text.extend_from_slice(row);
                }
            }
        }
        write(&mut self.text)
    }

    pub fn finish(mut self) -> Result<bool> {
        match self.layout {
            Layout::Table(table) => {
                let screen = tcgetwinsize(stdout()).ok().map(|size| size.ws_col.into());
                self.text = table.drawn(screen).into_bytes();
            }
            Layout::Array(ARRAY_START) => self.text.extend_from_slice(b"[]\n"),
            Layout::Array(_) => self.text.extend_from_slice(b"\n]\n"),
            Layout::Lines(_) => {}
        }
        write(&mut self.text)
    }
}

/// Writes and clears the `text`. Returns false if the reader has closed the pipe.
pub fn write(text: &mut Vec<u8>) -> Result<bool> {
    let mut out = stdout().lock();
    let written = out.write_all(text).and_then(|()| out.flush());
    text.clear();
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        other => other.map(|()| true).map_err(|error| error!("cannot write the result: {error}")),
    }
}
