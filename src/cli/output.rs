//! Prints the result.

use std::io::{ErrorKind, Write};

use base::options::Options;
use data::format::Style;
use engine::{CsvLines, JsonLines, TextFormat};
use tailrace::{Result, Rows, error};

use crate::arguments::Format;
use crate::progress::Progress;
use crate::table::{Markdown, Table};

/// Says whether anyone is still reading.
fn write(text: &mut Vec<u8>, progress: &Progress) -> Result<bool> {
    let written = progress.aside(|| {
        let mut out = std::io::stdout().lock();
        out.write_all(text).and_then(|()| out.flush())
    });
    text.clear();
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        other => other.map(|()| true).map_err(|error| error!("cannot write the result: {error}")),
    }
}

pub async fn print(mut rows: Rows, format: Format, progress: &Progress) -> Result<()> {
    let (schema, mut text) = (rows.schema(), Vec::new());
    let lines: Box<dyn TextFormat> = match format {
        Format::Table => {
            let mut table = Table::new(&schema);
            while let Some(batch) = rows.next().await? {
                table.add(&batch)?;
            }
            return write(&mut table.drawn().into_bytes(), progress).map(drop);
        }
        Format::Csv => {
            let mut options = Options::default();
            options.insert("header".into(), "true".into())?;
            Box::new(CsvLines::new(&schema, &options)?)
        }
        Format::Json | Format::Jsonl => Box::new(JsonLines(Style::File.into())),
        Format::Markdown => Box::new(Markdown(schema)),
    };
    lines.start(&mut text)?;
    let mut before_row: &[u8] = b"[\n";
    while let Some(batch) = rows.next().await? {
        lines.rows(&batch, &mut text)?;
        if format == Format::Json {
            for row in std::mem::take(&mut text).split(|byte| *byte == b'\n').filter(|row| !row.is_empty()) {
                text.extend_from_slice(std::mem::replace(&mut before_row, b",\n"));
                text.extend_from_slice(row);
            }
        }
        if !write(&mut text, progress)? {
            return Ok(());
        }
    }
    if format == Format::Json {
        text.extend_from_slice(if before_row == b"[\n" { b"[]\n" } else { b"\n]\n" });
    }
    write(&mut text, progress).map(drop)
}
