//! Values as JSON, with null fields and exact decimals.

use base::Result;
use datafusion::arrow::array::{Array, AsArray, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type};

use super::{Notation, Style, Write, Writer, elements, enclose, scalar, writer};

/// Makes a writer of JSON values. In [`Style::Spark`], null fields are left out, as `to_json` does.
pub fn json_writer<'a>(array: &'a dyn Array, notation: &Notation) -> Result<Writer<'a>> {
    json_writer_with(array, notation, notation.style != Style::Spark)
}

pub fn json_writer_with<'a>(array: &'a dyn Array, notation: &Notation, keeps_nulls: bool) -> Result<Writer<'a>> {
    let json_writer = |inner: &'a dyn Array, notation: &Notation| json_writer_with(inner, notation, keeps_nulls);
    let write: Write<'a> = match array.data_type() {
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let values = json_writer(list.values(), notation)?;
            Box::new(move |row, out| {
                enclose(b"[]", b",", elements(list.offsets(), row), out, |at, out| values.write_or_null(at, out));
            })
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns()).map(|(field, column)| {
                let mut key = Vec::new();
                write_json_string(field.name().as_bytes(), &mut key);
                key.push(b':');
                Ok((key, json_writer(column, notation)?))
            });
            let members = members.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                let is_kept =
                    |value: &Writer| keeps_nulls || value.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                enclose(b"{}", b",", members.iter().filter(|(_, value)| is_kept(value)), out, |(key, value), out| {
                    out.extend_from_slice(key);
                    value.write_or_null(row, out);
                });
            })
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let keys = quoted(writer(map.keys(), notation)?.write);
            let values = json_writer(map.values(), notation)?;
            Box::new(move |row, out| {
                enclose(b"{}", b",", elements(map.offsets(), row), out, |at, out| {
                    keys(at, out);
                    out.push(b':');
                    values.write_or_null(at, out);
                });
            })
        }
        DataType::Float32 | DataType::Float64 => {
            let number = scalar::writer(array, notation)?;
            Box::new(move |row, out| {
                let start = out.len();
                number(row, out);
                // JSON has no NaN or infinity.
                if !out.last().is_some_and(u8::is_ascii_digit) {
                    out.insert(start, b'"');
                    out.push(b'"');
                }
            })
        }
        // Java writes a decimal with an exponent once it has six zeros after its point.
        &DataType::Decimal128(_, scale @ 7..) if notation.style == Style::Spark => {
            let plain = scalar::writer(array, notation)?;
            let values = array.as_primitive::<Decimal128Type>();
            Box::new(move |row, out| {
                let sign = if values.value(row) < 0 { "-" } else { "" };
                let digits = values.value(row).unsigned_abs().to_string();
                match digits.len() as i32 - 1 - i32::from(scale) {
                    -6.. => plain(row, out),
                    exponent => {
                        let point = if digits.len() > 1 { "." } else { "" };
                        out.extend(format!("{sign}{}{point}{}E{exponent}", &digits[..1], &digits[1..]).bytes());
                    }
                }
            })
        }
        data_type if data_type.is_numeric() || *data_type == DataType::Boolean => scalar::writer(array, notation)?,
        _ => quoted(scalar::writer(array, &Notation { style: Style::File, ..notation.clone() })?),
    };
    Ok(Writer { nulls: array.logical_nulls(), write })
}

fn needs_escape(byte: &u8) -> bool {
    *byte < b' ' || *byte == b'"' || *byte == b'\\'
}

fn quoted(write: Write<'_>) -> Write<'_> {
    Box::new(move |row, out| {
        out.push(b'"');
        let start = out.len();
        write(row, out);
        if out[start..].iter().fold(false, |found, byte| found | needs_escape(byte)) {
            let text = out.split_off(start);
            out.pop();
            return write_json_string(&text, out);
        }
        out.push(b'"');
    })
}

pub fn write_json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for byte in text {
        match *byte {
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            8 => out.extend_from_slice(b"\\b"),
            12 => out.extend_from_slice(b"\\f"),
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', *byte]),
            ..b' ' => out.extend_from_slice(format!("\\u{byte:04X}").as_bytes()),
            _ => out.push(*byte),
        }
    }
    out.push(b'"');
}

/// Writes each row as a JSON object on a line of its own.
pub fn write_json_lines(batch: &RecordBatch, notation: &Notation, out: &mut Vec<u8>) -> Result<()> {
    let records = StructArray::from(batch.clone());
    let writer = json_writer(&records, notation)?;
    for row in 0..batch.num_rows() {
        writer.write(row, out);
        out.push(b'\n');
    }
    Ok(())
}
