//! Rows as the tab-separated text that `COPY` and `LOAD DATA` both read.

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use types::format::{self, Style};
use types::retype;

/// The delimiters and markers that surround the values in the text.
pub struct Layout {
    pub null: &'static [u8],
    /// The text before the hexadecimal digits of a binary value.
    pub binary_prefix: &'static [u8],
    /// For each column, what comes before and after a value that is not null.
    pub wrappers: Vec<(Vec<u8>, Vec<u8>)>,
    pub separator: u8,
    pub row_start: &'static [u8],
    pub row_end: &'static [u8],
}

impl Layout {
    pub fn tabs(columns: usize, binary_prefix: &'static [u8]) -> Self {
        Self {
            null: b"\\N",
            binary_prefix,
            wrappers: vec![Default::default(); columns],
            separator: b'\t',
            row_start: b"",
            row_end: b"\n",
        }
    }

    /// Appends the batch's rows to `out`, and calls `row_done` after each.
    pub fn write(&self, batch: &RecordBatch, out: &mut Vec<u8>, mut row_done: impl FnMut(&mut Vec<u8>)) -> Result<()> {
        let columns = batch.columns().iter().map(plain).collect::<Result<Vec<_>>>()?;
        let writers =
            columns.iter().map(|column| format::writer(column, &Style::Display.into())).collect::<Result<Vec<_>>>()?;
        let kinds: Vec<_> = columns
            .iter()
            .map(|column| (column.logical_nulls(), column.as_binary_opt::<i32>(), column.as_string_view_opt()))
            .collect();
        for row in 0..batch.num_rows() {
            out.extend_from_slice(self.row_start);
            for (at, ((nulls, binary, text), (before, after))) in kinds.iter().zip(&self.wrappers).enumerate() {
                if at > 0 {
                    out.push(self.separator);
                }
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend_from_slice(self.null);
                    continue;
                }
                out.extend_from_slice(before);
                match (binary, text) {
                    (Some(binary), _) => {
                        out.extend_from_slice(self.binary_prefix);
                        out.extend(hexadecimal(binary.value(row)));
                    }
                    (_, Some(text)) => escape(text.value(row).as_bytes(), out),
                    _ => _ = writers[at].write(row, out),
                }
                out.extend_from_slice(after);
            }
            out.extend_from_slice(self.row_end);
            row_done(out);
        }
        Ok(())
    }
}

/// Gives a column in a type whose text every server reads. An instant becomes its time in UTC, without an offset.
pub fn plain(column: &ArrayRef) -> Result<ArrayRef> {
    match column.data_type() {
        DataType::Timestamp(unit, Some(_)) => retype(column, &DataType::Timestamp(*unit, None)),
        DataType::Boolean => Ok(cast(column, &DataType::Int8)?),
        _ => Ok(column.clone()),
    }
}

/// Spells each value as the servers read it, without quotes or escapes. Bytes become hexadecimal digits.
pub fn spelt(column: &ArrayRef) -> Result<Vec<Option<String>>> {
    if let Some(values) = column.as_binary_opt::<i32>() {
        let digits = |bytes: &[u8]| hexadecimal(bytes).map(char::from).collect();
        return Ok(values.iter().map(|bytes| bytes.map(digits)).collect());
    }
    let column = plain(column)?;
    let writer = format::writer(&column, &Style::Display.into())?;
    let spell = |row| {
        let mut text = Vec::new();
        let is_valid = writer.write(row, &mut text);
        is_valid.then(|| String::from_utf8_lossy(&text).into_owned())
    };
    Ok((0..column.len()).map(spell).collect())
}

#[inline]
fn hexadecimal(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789abcdef"[usize::from(digit)])
}

/// Appends text with the backslash escapes of `COPY` and `LOAD DATA`. The same escapes serve inside a MySQL string.
#[inline]
pub fn escape(text: &[u8], out: &mut Vec<u8>) {
    if !text.iter().fold(false, |found, byte| found | (*byte < b' ') | (*byte == b'\\') | (*byte == b'\'')) {
        return out.extend_from_slice(text);
    }
    for byte in text {
        match byte {
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            0 => out.extend_from_slice(b"\\0"),
            b'\\' | b'\'' => out.extend_from_slice(&[b'\\', *byte]),
            _ => out.push(*byte),
        }
    }
}
