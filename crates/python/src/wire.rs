//! Columns as the parts of a message; `worker.py` has the same in reverse.
//!
//! A column starts with a byte for each row that says whether it has a value, or with no bytes if all have. Its
//! values follow, without the nulls: numbers packed, text and lists as their lengths and then their contents.

use std::sync::Arc;

use base::time::Tz;
use base::{Result, error};
use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, StructArray, UInt32Array,
    make_array, new_null_array,
};
use datafusion::arrow::buffer::{Buffer, OffsetBuffer};
use datafusion::arrow::compute::{cast, filter, take};
use datafusion::arrow::datatypes::{DataType, Fields, TimeUnit::Microsecond};
use serde::Serialize;
use types::{Caster, Strictness, compact};

/// A type, as the worker needs to know it.
#[derive(Serialize)]
pub struct Shape {
    kind: &'static str,
    /// The type's name in SQL, for errors.
    name: String,
    /// The format character for Python's module `struct`, if the values are packed.
    code: &'static str,
    /// A decimal's precision and scale.
    digits: (u8, i8),
    /// A struct's fields, a list's element, or a map's key and value.
    parts: Vec<(String, Shape)>,
}

/// Returns the kind, the `struct` format character and the transfer type of fixed-width values. Returns None for other
/// types.
fn packed(data_type: &DataType) -> Option<(&'static str, &'static str, DataType)> {
    use DataType::*;
    let same = data_type.clone();
    Some(match data_type {
        Boolean => ("boolean", "?", UInt8),
        Int8 => ("integer", "b", same),
        Int16 => ("integer", "h", same),
        Int32 => ("integer", "i", same),
        Int64 | UInt8 | UInt16 | UInt32 => ("integer", "q", Int64),
        UInt64 => ("integer", "Q", same),
        Float16 | Float32 => ("float", "f", Float32),
        Float64 => ("float", "d", same),
        Date32 | Date64 => ("date", "i", Date32),
        Timestamp(_, None) => ("timestamp", "q", types::TIMESTAMP),
        Timestamp(_, zone) => ("instant", "q", Timestamp(Microsecond, zone.clone())),
        Time32(_) | Time64(_) => ("time", "q", Time64(Microsecond)),
        Duration(_) => ("interval", "q", Duration(Microsecond)),
        _ => return None,
    })
}

fn entry_fields(map: &DataType) -> Fields {
    match map {
        DataType::Map(entry, _) if let DataType::Struct(fields) = entry.data_type() => fields.clone(),
        _ => Fields::empty(),
    }
}

impl Shape {
    pub fn of(data_type: &DataType) -> Result<Self> {
        use DataType::*;
        let (mut code, mut digits, mut parts) = ("", (0, 0), Fields::empty());
        let kind;
        match data_type {
            Null => kind = "void",
            Decimal128(precision, scale) | Decimal256(precision, scale) => {
                (kind, digits) = ("decimal", (*precision, *scale))
            }
            List(element) => (kind, parts) = ("array", vec![element.clone()].into()),
            Map(..) => (kind, parts) = ("map", entry_fields(data_type)),
            Struct(fields) => (kind, parts) = ("struct", fields.clone()),
            _ if types::is_text(data_type) => kind = "string",
            _ if types::is_binary(data_type) => kind = "binary",
            _ => {
                let what = if matches!(data_type, Interval(_)) { "a count of months" } else { &types::name(data_type) };
                let refusal = || error!("Python has no type for {what}").hint("cast it to a number or to text");
                (kind, code, _) = packed(data_type).ok_or_else(refusal)?;
            }
        }
        let parts = parts.iter().map(|part| Ok((part.name().clone(), Self::of(part.data_type())?)));
        Ok(Self { kind, name: types::name(data_type), code, digits, parts: parts.collect::<Result<_>>()? })
    }
}

fn lengths(lengths: impl Iterator<Item = usize>) -> Buffer {
    lengths.map(|length| length as u64).collect()
}

pub fn write(column: &ArrayRef, out: &mut Vec<Buffer>) -> Result<()> {
    let nulls = column.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    out.push(nulls.iter().flatten().map(u8::from).collect());
    let values = match nulls {
        Some(nulls) => filter(column, &BooleanArray::new(nulls.into_inner(), None))?,
        None => column.clone(),
    };
    let exactly = |to: &DataType| Caster::new(Tz::UTC, Strictness::Exact).cast(&values, to);
    match values.data_type() {
        DataType::Null => {}
        DataType::Struct(_) => values.as_struct().columns().iter().try_for_each(|field| write(field, out))?,
        DataType::List(_) => {
            let (_, offsets, elements, _) = compact(&values)?.as_list::<i32>().clone().into_parts();
            out.push(lengths(offsets.lengths()));
            write(&elements, out)?;
        }
        DataType::Map(..) => {
            let (_, offsets, entries, ..) = compact(&values)?.as_map().clone().into_parts();
            out.push(lengths(offsets.lengths()));
            entries.columns().iter().try_for_each(|side| write(side, out))?;
        }
        own if let Some((_, _, travelling)) = packed(own) => {
            let data = exactly(&travelling)?.into_data();
            let width = travelling.primitive_width().unwrap_or(1);
            out.push(data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width));
        }
        own if types::is_binary(own) => {
            let bytes = cast(&values, &DataType::LargeBinary)?;
            write_runs(bytes.as_binary::<i64>().iter().flatten(), <[u8]>::len, out);
        }
        // Decimals go as text too. Python cuts text by its characters.
        _ => write_runs(exactly(&types::TEXT)?.as_string_view().iter().flatten(), |text| text.chars().count(), out),
    }
    Ok(())
}

fn write_runs<'a, T: AsRef<[u8]> + ?Sized + 'a>(
    runs: impl Iterator<Item = &'a T>,
    length: impl Fn(&T) -> usize,
    out: &mut Vec<Buffer>,
) {
    let mut contents = Vec::new();
    out.push(lengths(runs.inspect(|run| contents.extend_from_slice(run.as_ref())).map(length)));
    out.push(Buffer::from_vec(contents));
}

/// Reads a column from a worker's answer. The worker has checked that each value fits the type.
pub fn read(data_type: &DataType, rows: usize, parts: &mut dyn Iterator<Item = Buffer>) -> Result<ArrayRef> {
    let present = next(parts)?;
    if present.is_empty() {
        return read_values(data_type, rows, parts);
    }
    let mut positions = 0..;
    let places: UInt32Array = present.iter().map(|is| if *is == 0 { None } else { positions.next() }).collect();
    match read_values(data_type, positions.start as usize, parts)? {
        values if values.is_empty() => Ok(new_null_array(data_type, rows)),
        values => Ok(take(&values, &places, None)?),
    }
}

fn next(parts: &mut dyn Iterator<Item = Buffer>) -> Result<Buffer> {
    parts.next().ok_or_else(|| error!("Python's answer is cut short"))
}

/// Turns lengths into offsets, and returns those with the total length.
fn offsets(lengths: &Buffer) -> Result<(OffsetBuffer<i32>, usize)> {
    let lengths = || lengths.typed_data::<u64>().iter().map(|length| *length as usize);
    match lengths().sum() {
        total if total > i32::MAX as usize => Err(error!("a batch of its results is larger than 2 GB")),
        total => Ok((OffsetBuffer::from_lengths(lengths()), total)),
    }
}

fn read_values(data_type: &DataType, count: usize, parts: &mut dyn Iterator<Item = Buffer>) -> Result<ArrayRef> {
    let read_struct = |fields: Fields, count, parts: &mut dyn Iterator<Item = Buffer>| -> Result<_> {
        let columns = fields.iter().map(|field| read(field.data_type(), count, parts)).collect::<Result<_>>()?;
        Ok(StructArray::try_new_with_length(fields, columns, None, count)?)
    };
    Ok(match data_type {
        DataType::Null => new_null_array(data_type, count),
        DataType::Struct(fields) => Arc::new(read_struct(fields.clone(), count, parts)?),
        DataType::List(element) => {
            let (offsets, total) = offsets(&next(parts)?)?;
            Arc::new(ListArray::try_new(element.clone(), offsets, read(element.data_type(), total, parts)?, None)?)
        }
        DataType::Map(entry, sorted) => {
            let (offsets, total) = offsets(&next(parts)?)?;
            let entries = read_struct(entry_fields(data_type), total, parts)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, None, *sorted)?)
        }
        _ if types::is_text(data_type) || types::is_binary(data_type) => {
            let bytes = BinaryArray::try_new(offsets(&next(parts)?)?.0, next(parts)?, None)?;
            let plain = if types::is_text(data_type) { &DataType::Utf8 } else { &DataType::Binary };
            cast(&cast(&bytes, plain)?, data_type)?
        }
        _ => {
            let travelling = packed(data_type).map_or(data_type.clone(), |(.., travelling)| travelling);
            cast(&make_array(ArrayData::builder(travelling).len(count).add_buffer(next(parts)?).build()?), data_type)?
        }
    })
}
