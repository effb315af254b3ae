//! Reads and writes rows with `COPY`, in its binary form. A table with a type that travels as text is loaded in the
//! text form.

use base::time::MICROS_PER_DAY;
use base::{Result, bail, error};
use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use futures::{SinkExt, TryStreamExt};

use super::{Postgres, PostgresConnection, failure, types};
use crate::dialect::{Batches, Connection, Dialect};
use crate::read::{Cells, RowSink};
use crate::table::Column;
use crate::text_rows::Layout;

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const END: [u8; 2] = [0xff; 2];
/// PostgreSQL counts from the year 2000.
const EPOCH_DAYS: i64 = 10_957;

impl PostgresConnection {
    pub(super) async fn copy_in(&mut self, table: &str, columns: &[Column], mut batches: Batches) -> Result<u64> {
        if columns.is_empty() {
            let rows: usize =
                batches.try_fold(0, |rows, batch| std::future::ready(Ok(rows + batch.num_rows()))).await?;
            return self.execute(&format!("insert into {table} select from generate_series(1, {rows})")).await;
        }
        let is_binary = columns.iter().all(types::has_binary_form);
        let names: Vec<_> = columns.iter().map(|column| Postgres.quote(&column.name)).collect();
        let sql = format!(
            "copy {table} ({}) from stdin (format {})",
            names.join(", "),
            if is_binary { "binary" } else { "text" }
        );
        let mut sink = std::pin::pin!(self.client.copy_in::<_, Bytes>(&sql).await.map_err(failure)?);
        let mut layout = Layout::tabs(columns.len(), b"\\\\x");
        for (column, (_, after)) in columns.iter().zip(&mut layout.wrappers) {
            if column.is_instant() {
                after.extend_from_slice(types::UTC_OFFSET.as_bytes());
            }
        }
        let mut bytes = if is_binary { HEADER.to_vec() } else { Vec::new() };
        while let Some(batch) = batches.try_next().await? {
            if is_binary {
                write_binary(&batch, &mut bytes)?
            } else {
                layout.write(&batch, &mut bytes, |_| {})?
            }
            let next = Vec::with_capacity(bytes.len());
            sink.send(std::mem::replace(&mut bytes, next).into()).await.map_err(failure)?;
        }
        if is_binary {
            bytes.extend_from_slice(&END);
        }
        sink.send(bytes.into()).await.map_err(failure)?;
        sink.finish().await.map_err(failure)
    }

    pub(super) async fn copy_out(&mut self, sql: &str, mut sink: RowSink) -> Result<()> {
        let mut messages = std::pin::pin!(
            self.client.copy_out(&format!("copy ({sql}) to stdout (format binary)")).await.map_err(failure)?
        );
        let mut skipped = HEADER.len();
        let mut is_whole = false;
        // Each message is one row.
        while let Some(message) = messages.try_next().await.map_err(failure)? {
            let (count, mut rest) = message
                .get(std::mem::take(&mut skipped)..)
                .and_then(|row| row.split_first_chunk())
                .ok_or_else(damaged)?;
            is_whole = *count == END;
            let mut put_next = |_, column: &Column, cells: &mut Cells| {
                let (length, after) = rest.split_first_chunk().ok_or_else(damaged)?;
                let length = usize::try_from(i32::from_be_bytes(*length)).ok();
                let (value, after) = after.split_at_checked(length.unwrap_or(0)).ok_or_else(damaged)?;
                rest = after;
                if length.is_some() {
                    put(value, &column.wire_type, cells)?
                } else {
                    cells.null()
                }
                Ok(value.len())
            };
            if !is_whole && sink.row(&mut put_next)? {
                sink.flush().await?;
            }
        }
        if is_whole { sink.flush().await } else { Err(damaged()) }
    }
}

fn damaged() -> base::Error {
    error!("the server's rows were cut short")
}

#[inline]
fn put(value: &[u8], wire_type: &DataType, cells: &mut Cells) -> Result<()> {
    let integer = match *value {
        _ if matches!(cells, Cells::Texts(_) | Cells::Bytes(_)) => return cells.bytes(value),
        [a] => a.into(),
        [a, b] => i16::from_be_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
        _ => i64::from_be_bytes(value.try_into().map_err(|_| damaged())?),
    };
    match wire_type {
        DataType::Float32 => cells.float(f32::from_bits(integer as u32).into()),
        DataType::Float64 => cells.float(f64::from_bits(integer as u64)),
        DataType::Date32 if integer.unsigned_abs() < 90_000_000 => cells.integer(integer + EPOCH_DAYS),
        DataType::Timestamp(..) if integer.unsigned_abs() < 90_000_000 * MICROS_PER_DAY as u64 => {
            cells.integer(integer + EPOCH_DAYS * MICROS_PER_DAY)
        }
        DataType::Date32 | DataType::Timestamp(..) => Err(error!("infinity, or a time as far away, cannot be read")
            .hint("replace it in a `directQuery`, as with nullif(column, 'infinity')")),
        DataType::Time64(_) if integer >= MICROS_PER_DAY => bail!("24:00:00 cannot be read as a time of day"),
        _ => cells.integer(integer),
    }
}

type ValueWriter<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

#[inline]
fn sized(value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(value.len() as i32).to_be_bytes());
    out.extend_from_slice(value);
}

fn binary_writer(column: &ArrayRef) -> Result<ValueWriter<'_>> {
    macro_rules! numbers {
        ($values:expr, $shift:expr) => {{
            let values = $values.values().clone();
            Box::new(move |row, out| sized(&(values[row] - $shift).to_be_bytes(), out))
        }};
    }
    let micros =
        || Ok::<_, base::Error>(::types::retype(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone());
    Ok(match column.data_type() {
        DataType::Int16 => numbers!(column.as_primitive::<Int16Type>(), 0),
        DataType::Int32 => numbers!(column.as_primitive::<Int32Type>(), 0),
        DataType::Float32 => numbers!(column.as_primitive::<Float32Type>(), 0.0),
        DataType::Float64 => numbers!(column.as_primitive::<Float64Type>(), 0.0),
        DataType::Date32 => numbers!(column.as_primitive::<Date32Type>(), EPOCH_DAYS as i32),
        DataType::Timestamp(..) => numbers!(micros()?, EPOCH_DAYS * MICROS_PER_DAY),
        DataType::Int64 | DataType::Time64(_) => numbers!(micros()?, 0),
        DataType::Boolean => Box::new(|row, out| sized(&[column.as_boolean().value(row).into()], out)),
        DataType::Binary => Box::new(|row, out| sized(column.as_binary::<i32>().value(row), out)),
        _ => {
            let texts = ::types::views(column)?;
            Box::new(move |row, out| sized(texts.value(row).as_bytes(), out))
        }
    })
}

fn write_binary(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let writers = batch
        .columns()
        .iter()
        .map(|column| Ok((column.logical_nulls(), binary_writer(column)?)))
        .collect::<Result<Vec<_>>>()?;
    for row in 0..batch.num_rows() {
        out.extend_from_slice(&(writers.len() as i16).to_be_bytes());
        for (nulls, write) in &writers {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.extend_from_slice(&[0xff; 4])
            } else {
                write(row, out)
            }
        }
    }
    Ok(())
}
