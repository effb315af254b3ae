//! Writes rows as elements. A null is left out, and an array repeats its element.

use base::options::{Declared, Options};
use base::{Result, bail, error, names};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use types::format::{self, Notation, Style, Writer};

use super::XmlOptions;
use crate::options::{TextOptions, TypeOptions};
use crate::read::window::Origin;
use crate::write::TextFormat;

pub struct Elements {
    options: XmlOptions,
    notation: Notation,
    encoding: &'static str,
}

/// How one column is written.
enum Content<'a> {
    Text(Writer<'a>),
    List(&'a ListArray, Box<Content<'a>>),
    Struct {
        array: &'a StructArray,
        attributes: Vec<(&'a str, Writer<'a>)>,
        text: Option<Writer<'a>>,
        children: Vec<(&'a str, Content<'a>)>,
    },
}

fn checked(name: &str) -> Result<&str> {
    let is_start = |c: char| c.is_alphabetic() || "_:".contains(c);
    match name.starts_with(is_start) && name.chars().all(|c| is_start(c) || c.is_numeric() || "-.".contains(c)) {
        true => Ok(name),
        false => Err(error!("`{name}` cannot be a name in XML").hint("rename it with `as`")),
    }
}

impl Elements {
    pub fn new(schema: &SchemaRef, options: &Options) -> Result<Self> {
        let notation = Notation { style: Style::File, spellings: TypeOptions::read(options)?.spellings() };
        let encoding = TextOptions::read(options)?.encoding.map_or("UTF-8", |encoding| encoding.0.name());
        let elements = Self { options: XmlOptions::read(options)?, notation, encoding };
        checked(&elements.options.row_tag)?;
        checked(&elements.options.root_tag)?;
        elements.rows(&RecordBatch::new_empty(schema.clone()), &mut Vec::new())?;
        Ok(elements)
    }

    fn content<'a>(&self, array: &'a ArrayRef) -> Result<Content<'a>> {
        let refusal = || {
            error!("XML has no form for {}", types::name(array.data_type()))
                .hint("use structs and plain arrays, or to_json")
        };
        Ok(match array.data_type() {
            DataType::List(element) if matches!(element.data_type(), DataType::List(_)) => return Err(refusal()),
            DataType::Map(..) => return Err(refusal()),
            DataType::List(_) => {
                Content::List(array.as_list(), Box::new(self.content(array.as_list::<i32>().values())?))
            }
            DataType::Struct(_) => self.fields(array.as_struct())?,
            _ => Content::Text(format::writer(array, &self.notation)?),
        })
    }

    fn fields<'a>(&self, array: &'a StructArray) -> Result<Content<'a>> {
        let mut attributes = Vec::new();
        let mut text = None;
        let mut children = Vec::new();
        for (field, column) in array.fields().iter().zip(array.columns()) {
            let is_flat = !column.data_type().is_nested();
            let attribute = field
                .name()
                .strip_prefix(&self.options.attribute_prefix)
                .filter(|name| is_flat && name.len() < field.name().len());
            match attribute {
                _ if is_flat && *field.name() == self.options.value_tag => {
                    text = Some(format::writer(column, &self.notation)?)
                }
                Some(name) => attributes.push((checked(name)?, format::writer(column, &self.notation)?)),
                None => children.push((checked(field.name())?, self.content(column)?)),
            }
        }
        Ok(Content::Struct { array, attributes, text, children })
    }
}

/// Writes a value so that it reads back unchanged, spaces at its ends included. Returns false for a null.
fn escaped(writer: &Writer, row: usize, out: &mut Vec<u8>) -> Result<bool> {
    let start = out.len();
    let is_valid = writer.write(row, out);
    let text = &out[start..];
    if text.iter().any(|byte| *byte < b' ' || b"<>&\"".contains(byte)) || text.trim_ascii().len() < text.len() {
        let text = out.split_off(start);
        for (at, byte) in text.iter().enumerate() {
            match byte {
                b'<' => out.extend_from_slice(b"&lt;"),
                b'>' => out.extend_from_slice(b"&gt;"),
                b'&' => out.extend_from_slice(b"&amp;"),
                b'"' => out.extend_from_slice(b"&quot;"),
                b' ' if at > 0 && at + 1 < text.len() => out.push(b' '),
                b' ' | b'\t' | b'\n' | b'\r' => out.extend_from_slice(format!("&#{byte};").as_bytes()),
                ..b' ' => bail!(
                    "{} has a control character, which XML cannot hold",
                    names::shown(&String::from_utf8_lossy(&text))
                ),
                _ => out.push(*byte),
            }
        }
    }
    Ok(is_valid)
}

fn put(parts: &[&str], out: &mut Vec<u8>) {
    for part in parts {
        out.extend_from_slice(part.as_bytes());
    }
}

impl Content<'_> {
    /// Writes the value at `row` as elements of this name. Returns false, and writes nothing, for a null.
    fn write(&self, name: &str, row: usize, out: &mut Vec<u8>) -> Result<bool> {
        let start = out.len();
        match self {
            Self::List(list, _) if list.is_null(row) => return Ok(false),
            Self::Struct { array, .. } if array.is_null(row) => return Ok(false),
            Self::List(list, element) => {
                for at in list.offsets()[row] as usize..list.offsets()[row + 1] as usize {
                    // Inside an array, an empty element keeps a null's place.
                    if !element.write(name, at, out)? {
                        put(&["<", name, "/>"], out);
                    }
                }
                return Ok(true);
            }
            Self::Text(writer) => {
                put(&["<", name, ">"], out);
                if !escaped(writer, row, out)? {
                    out.truncate(start);
                    return Ok(false);
                }
            }
            Self::Struct { attributes, text, children, .. } => {
                put(&["<", name], out);
                for (attribute, writer) in attributes {
                    let start = out.len();
                    put(&[" ", attribute, "=\""], out);
                    if escaped(writer, row, out)? { out.push(b'"') } else { out.truncate(start) }
                }
                out.push(b'>');
                if let Some(text) = text {
                    escaped(text, row, out)?;
                }
                for (child, content) in children {
                    content.write(child, row, out)?;
                }
            }
        }
        put(&["</", name, ">"], out);
        Ok(true)
    }
}

impl TextFormat for Elements {
    fn start(&self, out: &mut Vec<u8>) -> Result<()> {
        put(&["<?xml version=\"1.0\" encoding=\"", self.encoding, "\"?>\n<", &self.options.root_tag, ">\n"], out);
        Ok(())
    }

    fn rows(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let records = StructArray::from(batch.clone());
        let content = self.fields(&records)?;
        for row in 0..batch.num_rows() {
            out.extend_from_slice(b"  ");
            content.write(&self.options.row_tag, row, out)?;
            out.push(b'\n');
        }
        Ok(())
    }

    fn end(&self, out: &mut Vec<u8>) {
        put(&["</", &self.options.root_tag, ">\n"], out);
    }

    fn check_append(&self, _: &Origin) -> Result<()> {
        Err(error!("an XML document cannot be added to").hint("append to a folder instead"))
    }
}
