//! Writes a table as a sheet. A value that Excel's numbers would change is written as text, and text is never a
//! formula.

use std::io::Write;
use std::sync::Arc;

use base::options::{Declared, Options};
use base::{Result, error, names};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, SchemaRef};
use types::format::{self, Notation, Style};
use zip::ZipWriter;
use zip::write::{SimpleFileOptions, StreamWriter};

use super::address::{Address, letters};
use super::cell::{DAYS_BEFORE_1970, DIGITS, FALSE_LEAP_DAY, MILLIS_PER_DAY};
use super::{ExcelOptions, MAX_UNPACKED_BYTES, parts};
use crate::options::{TableOptions, TypeOptions};
use crate::read::Input;
use crate::write::{Encoded, Encoder, FileWriter, Output};

/// Threads encode rows without knowing their numbers. These bytes, which XML never has, mark where one goes, and
/// where a row ends.
const ROW_NUMBER: u8 = 0;
const ROW_END: u8 = 1;
const ROW_START: &[u8] = b"<row r=\"\0\">";
/// Compression takes most of the time of a save, and a higher level saves little room.
const DEFLATE_LEVEL: i64 = 2;
const MAX_CHARACTERS: usize = 32_767;
const DAYS_BEFORE_10000: i64 = 2_958_466;

pub struct Worksheet {
    name: String,
    address: Address,
    has_header: bool,
    notation: Notation,
    columns: Vec<Column>,
    formats: Vec<String>,
}

struct Column {
    name: String,
    width: usize,
    /// The XML that opens a number cell in this column. The next two fields open a text cell and the header cell.
    number: String,
    text: String,
    header: String,
}

/// Returns the number format in which Excel shows a type, and the column width that it needs.
fn appearance(data_type: &DataType) -> (Option<String>, usize) {
    match data_type {
        DataType::Date32 => (Some("yyyy-mm-dd".into()), 12),
        DataType::Timestamp(..) => (Some("yyyy-mm-dd hh:mm:ss".into()), 20),
        DataType::Decimal128(_, scale @ 1..=6) => (Some(format!("0.{}", "0".repeat(*scale as usize))), 18),
        DataType::Int64 | DataType::Decimal128(_, 0) => (Some("0".into()), 18),
        _ => (None, 14),
    }
}

impl Worksheet {
    pub fn new(schema: &SchemaRef, options: &Options) -> Result<Self> {
        let excel = ExcelOptions::read(options)?;
        let name = excel.sheet().unwrap_or("Sheet1").to_owned();
        let address = excel.address;
        parts::check_sheet_name(&name)?;
        if schema.fields().len() > address.columns.len() {
            let count = schema.fields().len();
            let room = address.columns.len();
            return Err(error!("the table has {count} columns, and the sheet has room for {room}"));
        }
        let mut columns = Vec::new();
        let mut formats: Vec<String> = Vec::new();
        for (at, field) in address.columns.clone().zip(schema.fields()) {
            let (format, width) = appearance(field.data_type());
            if let Some(format) = &format
                && !formats.contains(format)
            {
                formats.push(format.clone());
            }
            let known = formats.iter().position(|known| Some(known) == format.as_ref());
            let start = |style, rest| format!("<c r=\"{}\0\" s=\"{style}\"{rest}", letters(at));
            let number = if *field.data_type() == DataType::Boolean { r#" t="b"><v>"# } else { "><v>" };
            columns.push(Column {
                name: field.name().clone(),
                width: width.max(field.name().len() + 2).min(60),
                number: start(known.map_or(0, |at| at + parts::FIRST_FORMAT_STYLE), number),
                text: start(parts::TEXT_STYLE, r#" t="inlineStr"><is>"#),
                header: start(parts::HEADER_STYLE, r#" t="inlineStr"><is>"#),
            });
        }
        let notation = Notation { style: Style::Display, spellings: TypeOptions::read(options)?.spellings() };
        Ok(Self { name, address, has_header: TableOptions::read(options)?.header, notation, columns, formats })
    }

    fn rows(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let numbers = batch.columns().iter().map(numbers).collect::<Result<Vec<_>>>()?;
        let writers = numbers.iter().zip(batch.columns()).map(|(numbers, values)| {
            Ok((format::writer(numbers, &self.notation)?, format::writer(values, &self.notation)?))
        });
        let writers = writers.collect::<Result<Vec<_>>>()?;
        let mut text = Vec::new();
        for row in 0..batch.num_rows() {
            out.extend_from_slice(ROW_START);
            let start = out.len();
            for (column, (number, any)) in self.columns.iter().zip(&writers) {
                text.clear();
                if number.write(row, &mut text) {
                    for part in [column.number.as_bytes(), &text, b"</v></c>"] {
                        out.extend_from_slice(part);
                    }
                } else if any.write(row, &mut text) {
                    text_cell(&column.text, &text, out)
                        .map_err(|error| error.within(format_args!("column `{}`", column.name)))?;
                }
            }
            // A row of nulls is still a row.
            if out.len() == start {
                write!(out, "<c r=\"{}\0\"/>", letters(self.address.columns.start))?;
            }
            out.push(ROW_END);
        }
        Ok(())
    }
}

/// Converts the values that Excel holds exactly to its numbers. The other values become null.
fn numbers(values: &ArrayRef) -> Result<ArrayRef> {
    let limit = 10u64.pow(DIGITS);
    let unless = |are_unfit: BooleanArray| Ok(nullif(values, &are_unfit)?);
    let integers = || Ok::<_, base::Error>(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone());
    let serial = |millis: i64| {
        let millis = millis.checked_add(DAYS_BEFORE_1970 * MILLIS_PER_DAY)?;
        let is_known = (FALSE_LEAP_DAY + 1..DAYS_BEFORE_10000).contains(&(millis / MILLIS_PER_DAY));
        is_known.then_some(millis as f64 / MILLIS_PER_DAY as f64)
    };
    match values.data_type() {
        DataType::Boolean => Ok(cast(values, &DataType::Int8)?),
        integer if integer.is_signed_integer() => {
            unless(BooleanArray::from_unary(&integers()?, |integer| integer.unsigned_abs() >= limit))
        }
        float if float.is_floating() => {
            let doubles = cast(values, &DataType::Float64)?;
            unless(BooleanArray::from_unary(doubles.as_primitive::<Float64Type>(), |own| {
                !own.is_normal() && own != 0.0
            }))
        }
        DataType::Decimal128(_, scale @ 0..) => {
            unless(BooleanArray::from_unary(values.as_primitive::<Decimal128Type>(), |unscaled| {
                let digits = unscaled.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1);
                let excess = digits.saturating_sub(DIGITS);
                excess > 0 && (excess > *scale as u32 || unscaled % 10i128.pow(excess) != 0)
            }))
        }
        DataType::Date32 => Ok(Arc::new(integers()?.unary_opt::<_, Float64Type>(|days| serial(days * MILLIS_PER_DAY)))),
        DataType::Timestamp(unit, None) => {
            let per_second = i128::from(types::ticks_per_second(*unit));
            Ok(Arc::new(integers()?.unary_opt::<_, Float64Type>(|ticks| {
                let scaled = i128::from(ticks) * 1000;
                if scaled % per_second != 0 {
                    return None;
                }
                serial((scaled / per_second).try_into().ok()?)
            })))
        }
        _ => Ok(new_null_array(&DataType::Int8, values.len())),
    }
}

fn text_cell(start: &str, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    if text.len() > MAX_CHARACTERS && str::from_utf8(text)?.encode_utf16().count() > MAX_CHARACTERS {
        let value = names::shown(str::from_utf8(text)?);
        return Err(error!("{value} has more than the {MAX_CHARACTERS} characters that a cell can hold")
            .hint("shorten it with substr, or save as csv"));
    }
    out.extend_from_slice(start.as_bytes());
    out.extend_from_slice(if text.trim_ascii().len() < text.len() { br#"<t xml:space="preserve">"# } else { b"<t>" });
    if text.iter().any(|byte| matches!(byte, ..b' ' | b'<' | b'>' | b'&' | b'_' | 0xef)) {
        let text = str::from_utf8(text)?;
        // Excel spells the characters that XML lacks as `_x0001_`, so text that looks like that is escaped too.
        let looks_escaped = |at: usize| match &text.as_bytes()[at..] {
            [b'_', b'x', rest @ ..] => {
                rest.first_chunk::<4>().is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
            }
            _ => false,
        };
        for (at, c) in text.char_indices() {
            match c {
                '<' | '>' | '&' | '\t' | '\n' | '\r' => write!(out, "&#{};", u32::from(c))?,
                _ if matches!(c, ..' ' | '\u{fffe}' | '\u{ffff}') || looks_escaped(at) => {
                    write!(out, "_x{:04X}_", u32::from(c))?
                }
                _ => out.extend_from_slice(&text.as_bytes()[at..at + c.len_utf8()]),
            }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.extend_from_slice(b"</t></is></c>");
    Ok(())
}

impl Encoder for Worksheet {
    fn group_rows(&self) -> usize {
        8 << 10
    }

    fn create(self: Arc<Self>, out: Output, existing: Option<Arc<Input>>) -> Result<Box<dyn FileWriter>> {
        if existing.is_some() {
            return Err(error!("a workbook cannot be added to").hint("append to a folder instead"));
        }
        let mut archive = ZipWriter::new_stream(out);
        let packing = SimpleFileOptions::default().compression_level(Some(DEFLATE_LEVEL));
        for (name, xml) in parts::others(&self.name, &self.formats) {
            archive.start_file(name, packing)?;
            archive.write_all(xml.as_bytes())?;
        }
        archive.start_file(parts::SHEET, packing)?;
        let widths = self.address.columns.clone().zip(self.columns.iter().map(|column| column.width));
        let mut file = WorkbookFile { archive, sheet_bytes: 0, rows: self.address.rows.clone(), written: 0 };
        file.add_to_sheet(parts::sheet_start(widths).as_bytes())?;
        if self.has_header {
            let mut bytes = ROW_START.to_vec();
            for column in &self.columns {
                text_cell(&column.header, column.name.as_bytes(), &mut bytes)?;
            }
            bytes.push(ROW_END);
            file.append(Encoded { bytes, ..Encoded::default() })?;
        }
        Ok(Box::new(file))
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Encoded> {
        let mut bytes =
            Vec::with_capacity(batches.iter().map(|batch| batch.num_rows() * batch.num_columns() * 48).sum());
        for batch in batches {
            self.rows(batch, &mut bytes)?;
        }
        Ok(Encoded { bytes, ..Encoded::default() })
    }
}

struct WorkbookFile {
    archive: ZipWriter<StreamWriter<Output>>,
    sheet_bytes: u64,
    rows: std::ops::Range<u32>,
    written: u32,
}

impl WorkbookFile {
    fn add_to_sheet(&mut self, xml: &[u8]) -> Result<()> {
        self.sheet_bytes += xml.len() as u64;
        if self.sheet_bytes > MAX_UNPACKED_BYTES {
            return Err(error!("a sheet may unpack to at most 4 GB").hint("save as csv or parquet"));
        }
        Ok(self.archive.write_all(xml)?)
    }
}

impl FileWriter for WorkbookFile {
    fn append(&mut self, Encoded { bytes, .. }: Encoded) -> Result<()> {
        let mut copied = 0;
        let mut number = (self.rows.start + self.written + 1).to_string();
        let mut xml = Vec::with_capacity(bytes.len() * 5 / 4);
        for at in memchr::memchr2_iter(ROW_NUMBER, ROW_END, &bytes) {
            xml.extend_from_slice(&bytes[std::mem::replace(&mut copied, at + 1)..at]);
            if bytes[at] == ROW_NUMBER {
                xml.extend_from_slice(number.as_bytes());
            } else {
                xml.extend_from_slice(b"</row>");
                self.written += 1;
                number = (self.rows.start + self.written + 1).to_string();
            }
        }
        if self.written as usize > self.rows.len() {
            return Err(error!("the sheet has room for {} rows, and the table has more", self.rows.len())
                .hint("save as csv or parquet, or divide the rows with `partitionBy`"));
        }
        self.add_to_sheet(&xml)
    }

    fn finish(mut self: Box<Self>) -> Result<Output> {
        self.add_to_sheet(parts::SHEET_END.as_bytes())?;
        Ok(self.archive.finish()?.into_inner())
    }
}
