//! Tables for people to read.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Width};
use files::TextFormat;
use tailrace::Result;
use tailrace::arrow::array::RecordBatch;
use tailrace::arrow::datatypes::SchemaRef;
use types::format::{self, Style};

const MAX_ROWS: usize = 100;
const MAX_CELL_CHARS: usize = 400;
/// Cells wrap to fit the screen, but to no less than this, which leaves times and most numbers whole.
const MIN_WRAP: u16 = 32;
/// The lines round the table, between its columns and under its header, in the order of `comfy_table`'s presets.
const LINES: &str = "││──├─┼┤│    ┬┴┌┐└┘";

/// Formats the first rows as text, with control characters escaped so that none can affect a terminal.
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
    is_counted: bool,
}

impl Table {
    pub fn new(schema: &SchemaRef) -> Self {
        Self { schema: schema.clone(), rows: Vec::new(), count: 0, is_counted: true }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.count += batch.num_rows();
        self.rows.extend(cells(batch, MAX_ROWS - self.rows.len())?);
        Ok(())
    }

    /// Whether the table has more rows than it shows. If so, the caller need not add the rest.
    pub fn end_if_full(&mut self) -> bool {
        self.is_counted = self.count <= MAX_ROWS;
        !self.is_counted
    }

    /// Draws the table, with a line below it if something is left out. `screen` is the terminal's width.
    pub fn drawn(mut self, screen: Option<usize>) -> String {
        let mut is_cut = false;
        for cell in self.rows.iter_mut().flatten() {
            if let Some((end, _)) = cell.char_indices().nth(MAX_CELL_CHARS) {
                cell.replace_range(end.., "…");
                is_cut = true;
            }
        }
        let mut table = comfy_table::Table::new();
        table.load_preset(LINES);
        table.set_header(self.schema.fields().iter().map(|field| printable(field.name())));
        table.add_rows(self.rows);
        for (column, field) in table.column_iter_mut().zip(self.schema.fields()) {
            if field.data_type().is_numeric() {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        if let Some(screen) = screen {
            wrap_to_fit(&mut table, screen.try_into().unwrap_or(u16::MAX));
        }
        let footer = match self.count {
            _ if !self.is_counted => {
                format!("the first {MAX_ROWS} rows are shown; count(*) tells how many there are\n")
            }
            count if count > MAX_ROWS => {
                format!("{count} rows, of which the first {MAX_ROWS} are shown; --format csv prints all\n")
            }
            _ if is_cut => "long values are cut short; --format csv prints them whole\n".to_owned(),
            0 => "no rows\n".to_owned(),
            _ => String::new(),
        };
        format!("{table}\n{footer}")
    }
}

/// Wraps the widest columns so that the table fits the screen. A table that cannot fit is left as it is.
fn wrap_to_fit(table: &mut comfy_table::Table, screen: u16) {
    const PADDING: u16 = 2;
    let widths = table.column_max_content_widths();
    let min_widths: Vec<_> = widths.iter().map(|width| MIN_WRAP.min(*width) + PADDING).collect();
    let lines = min_widths.len() + 1;
    if min_widths.iter().copied().map(usize::from).sum::<usize>() + lines <= screen.into() {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(screen);
        table.set_constraints(min_widths.into_iter().map(|width| ColumnConstraint::LowerBoundary(Width::Fixed(width))));
    }
}

pub struct Markdown(pub SchemaRef);

/// Writes one row of a Markdown table. Values are escaped, so nothing in them becomes markup, HTML or a new cell.
fn markdown_line(cells: impl Iterator<Item = String>, out: &mut Vec<u8>) {
    for cell in cells {
        out.extend_from_slice(b"| ");
        for (at, byte) in cell.bytes().enumerate() {
            let is_alphanumeric = |at: usize| cell.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
            let is_emphasis = byte == b'_' && !(is_alphanumeric(at.wrapping_sub(1)) && is_alphanumeric(at + 1));
            match byte {
                b'<' => out.extend_from_slice(b"&lt;"),
                b'&' => out.extend_from_slice(b"&amp;"),
                _ if is_emphasis || b"\\|`*[]~".contains(&byte) => out.extend([b'\\', byte]),
                _ => out.push(byte),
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
        for row in cells(batch, usize::MAX)? {
            markdown_line(row.into_iter(), out);
        }
        Ok(())
    }
}
