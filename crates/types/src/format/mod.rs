//! Values as text: for files, for people, and for `cast(… as string)`.

mod json;
mod scalar;

use base::Result;
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
pub use json::{json_writer, json_writer_with, write_json_lines, write_json_string};
pub use scalar::java_double;

use crate::Spellings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Writes times in ISO 8601, and nested values as JSON.
    File,
    /// Writes as [`Self::File`] does, but with a space between date and time.
    Display,
    /// Writes what Spark's cast to string gives.
    Spark,
}

#[derive(Clone, Debug)]
pub struct Notation {
    pub style: Style,
    pub spellings: Spellings,
}

impl From<Style> for Notation {
    fn from(style: Style) -> Self {
        Self { style, spellings: Spellings::default() }
    }
}

type Write<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Writes the values of one column as UTF-8.
pub struct Writer<'a> {
    nulls: Option<NullBuffer>,
    write: Write<'a>,
}

impl Writer<'_> {
    /// Appends the value at `row`, and says whether there was one.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> bool {
        let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        if is_valid {
            (self.write)(row, out);
        }
        is_valid
    }

    #[inline]
    pub fn write_or_null(&self, row: usize, out: &mut Vec<u8>) {
        if !self.write(row, out) {
            out.extend_from_slice(b"null");
        }
    }
}

pub fn writer<'a>(array: &'a dyn Array, notation: &Notation) -> Result<Writer<'a>> {
    let write = match notation.style {
        _ if !array.data_type().is_nested() => scalar::writer(array, notation)?,
        Style::Spark => spark_nested(array, notation)?,
        _ => return json_writer(array, notation),
    };
    Ok(Writer { nulls: array.logical_nulls(), write })
}

/// Formats one value for a message.
pub fn value(array: &dyn Array, row: usize) -> String {
    let mut out = Vec::new();
    if let Ok(writer) = writer(array, &Style::Display.into()) {
        writer.write_or_null(row, &mut out);
    }
    String::from_utf8_lossy(&out).into_owned()
}

/// Writes `items` between two brackets, with `separator` between them.
#[inline]
fn enclose<T>(
    [open, close]: &[u8; 2],
    separator: &[u8],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(*open);
    for (at, item) in items.into_iter().enumerate() {
        if at > 0 {
            out.extend_from_slice(separator);
        }
        write(item, out);
    }
    out.push(*close);
}

fn elements(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn spark_nested<'a>(array: &'a dyn Array, notation: &Notation) -> Result<Write<'a>> {
    Ok(match array.data_type() {
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let values = writer(list.values(), notation)?;
            Box::new(move |row, out| {
                enclose(b"[]", b", ", elements(list.offsets(), row), out, |at, out| values.write_or_null(at, out));
            })
        }
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter().map(|field| writer(field, notation));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| enclose(b"{}", b", ", &fields, out, |field, out| field.write_or_null(row, out)))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (keys, values) = (writer(map.keys(), notation)?, writer(map.values(), notation)?);
            Box::new(move |row, out| {
                enclose(b"{}", b", ", elements(map.offsets(), row), out, |at, out| {
                    keys.write_or_null(at, out);
                    out.extend_from_slice(b" -> ");
                    values.write_or_null(at, out);
                });
            })
        }
        _ => scalar::writer(array, notation)?,
    })
}
