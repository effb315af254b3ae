//! Tables for people to read.

use data::format::{self, Style};
use engine::TextFormat;
use tailrace::Result;
use tailrace::arrow::array::RecordBatch;
use tailrace::arrow::datatypes::SchemaRef;
use unicode_width::UnicodeWidthStr;

const MOST_ROWS: usize = 100;
const MOST_CELL_CHARS: usize = 400;

/// The first rows as text in which no character can steer a terminal.
fn cells(batch: &RecordBatch, rows: usize) -> Result<Vec<Vec<String>>> {
    let writers = batch
        .columns()
        .iter()
        .map(|column| format::writer(column, &Style::Display.into()))
        .collect::<Result<Vec<_>>>()?;
    let cell = |writer: &format::Writer, row| {
        let mut text = Vec::new();
        if writer.write(row, &mut text) { printable(&String::from_utf8_lossy(&text)) } else { "NULL".to_owned() }
    };
    Ok((0..rows.min(batch.num_rows())).map(|row| writers.iter().map(|writer| cell(writer, row)).collect()).collect())
}

fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

pub struct Table {
    schema: SchemaRef,
    rows: Vec<Vec<String>>,
    count: usize,
}

impl Table {
    pub fn new(schema: &SchemaRef) -> Self {
        Self { schema: schema.clone(), rows: Vec::new(), count: 0 }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.count += batch.num_rows();
        self.rows.extend(cells(batch, MOST_ROWS - self.rows.len())?);
        Ok(())
    }

    pub fn drawn(mut self) -> String {
        let mut is_cut = false;
        for (cell, end) in self
            .rows
            .iter_mut()
            .flatten()
            .filter_map(|cell| cell.char_indices().nth(MOST_CELL_CHARS).map(|(end, _)| end).map(|end| (cell, end)))
        {
            cell.replace_range(end.., "…");
            is_cut = true;
        }
        let names: Vec<_> = self.schema.fields().iter().map(|field| printable(field.name())).collect();
        let widths: Vec<_> = (0..names.len())
            .map(|at| self.rows.iter().chain([&names]).map(|row| row[at].width()).max().unwrap_or(0))
            .collect();
        let rule = |[left, middle, right]: [&str; 3]| {
            format!(
                "{left}{}{right}\n",
                widths.iter().map(|width| "─".repeat(width + 2)).collect::<Vec<_>>().join(middle)
            )
        };
        let line = |row: &Vec<String>| {
            let padded = row.iter().zip(&widths).zip(self.schema.fields()).map(|((cell, width), field)| {
                let padding = " ".repeat(width - cell.width());
                if field.data_type().is_numeric() { padding + cell } else { cell.clone() + &padding }
            });
            format!("│ {} │\n", padded.collect::<Vec<_>>().join(" │ "))
        };
        let footer = match self.count {
            count if count > MOST_ROWS => {
                format!("{count} rows, of which the first {MOST_ROWS} are shown; --format csv prints all\n")
            }
            _ if is_cut => "long values are cut short; --format csv prints them whole\n".to_owned(),
            0 => "no rows\n".to_owned(),
            _ => String::new(),
        };
        [
            rule(["┌", "┬", "┐"]),
            line(&names),
            rule(["├", "┼", "┤"]),
            self.rows.iter().map(line).collect(),
            rule(["└", "┴", "┘"]),
            footer,
        ]
        .concat()
    }
}

pub struct Markdown(pub SchemaRef);

/// Values stay text: nothing in them becomes markup, HTML or a new cell.
fn markdown_line(cells: impl Iterator<Item = String>, out: &mut Vec<u8>) {
    for cell in cells {
        out.extend_from_slice(b"| ");
        for (at, byte) in cell.bytes().enumerate() {
            let is_alphanumeric = |at: usize| cell.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
            let is_emphasis = byte == b'_' && !(is_alphanumeric(at.wrapping_sub(1)) && is_alphanumeric(at + 1));
            match byte {
                b'<' => out.extend_from_slice(b"&lt;"),
                b'&' => out.extend_from_slice(b"&amp;"),
                _ => {
                    out.extend((is_emphasis || b"\\|`*[]~".contains(&byte)).then_some(b'\\').into_iter().chain([byte]))
                }
            }
        }
        out.push(b' ');
    }
    out.extend_from_slice(b"|\n");
}

impl TextFormat for Markdown {
    fn start(&self, out: &mut Vec<u8>) -> Result<()> {
        markdown_line(self.0.fields().iter().map(|field| printable(field.name())), out);
        markdown_line(
            self.0.fields().iter().map(|field| if field.data_type().is_numeric() { "---:" } else { "---" }.to_owned()),
            out,
        );
        Ok(())
    }

    fn rows(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        cells(batch, usize::MAX).map(|rows| rows.into_iter().for_each(|row| markdown_line(row.into_iter(), out)))
    }
}
