//! Rows as the parameters of a script's own statement. They are sent apart from its text, so they stay values.

use base::{Result, Text, error};
use chrono::{DateTime, NaiveDateTime};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType};
use types::format::{self, Style};

use crate::Database;
use crate::script_sql::Tokens;
use crate::text_rows::plain;

#[derive(Clone, Debug)]
pub enum Parameter {
    Null,
    Integer(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// An instant, as its time in UTC.
    Instant(NaiveDateTime),
}

/// Replaces each `?` of a statement with the dialect's placeholder. Fails unless there is one `?` for each column.
pub fn with_placeholders(statement: &Text, columns: usize, database: &Database) -> Result<String> {
    let sql = statement.to_sql(database.quoting());
    let tokens = Tokens::of(&sql, database.product(), database.quoting());
    let marks = (0..tokens.count()).filter(|at| tokens.is(*at, "?"));
    let changes: Vec<_> =
        marks.zip(1..).map(|(at, number)| (at..at + 1, database.dialect.placeholder(number))).collect();
    let count = changes.len();
    if count != columns {
        return Err(error!("the statement has {count} `?`, and the rows have {columns} columns")
            .hint("select one column for each `?`, in that order")
            .at(statement.span()));
    }
    Ok(tokens.changed(changes))
}

pub fn of_rows(batch: &RecordBatch) -> Result<Vec<Vec<Parameter>>> {
    let mut rows = vec![Vec::with_capacity(batch.num_columns()); batch.num_rows()];
    for column in batch.columns() {
        let values = of_column(column)?;
        for (row, value) in rows.iter_mut().zip(values) {
            row.push(value.unwrap_or(Parameter::Null));
        }
    }
    Ok(rows)
}

fn of_column(column: &ArrayRef) -> Result<Vec<Option<Parameter>>> {
    if let DataType::Timestamp(_, zone @ Some(_)) = column.data_type() {
        let values = cast(column, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
        let instant = |micros| {
            let time = DateTime::from_timestamp_micros(micros).ok_or_else(|| error!("an instant is out of range"))?;
            Ok(Parameter::Instant(time.naive_utc()))
        };
        return values
            .as_primitive::<TimestampMicrosecondType>()
            .iter()
            .map(|value| value.map(instant).transpose())
            .collect();
    }
    let column = &plain(column)?;
    Ok(match column.data_type() {
        kind if kind.is_signed_integer() => {
            let values = cast(column, &DataType::Int64)?;
            values.as_primitive::<Int64Type>().iter().map(|value| value.map(Parameter::Integer)).collect()
        }
        kind if kind.is_floating() => {
            let values = cast(column, &DataType::Float64)?;
            values.as_primitive::<Float64Type>().iter().map(|value| value.map(Parameter::Float)).collect()
        }
        kind if types::is_binary(kind) => {
            let values = cast(column, &DataType::Binary)?;
            values.as_binary::<i32>().iter().map(|value| Some(Parameter::Bytes(value?.to_vec()))).collect()
        }
        _ => {
            let writer = format::writer(column, &Style::Display.into())?;
            let text = |row| {
                let mut text = Vec::new();
                let is_valid = writer.write(row, &mut text);
                is_valid.then(|| Parameter::Text(String::from_utf8_lossy(&text).into_owned()))
            };
            (0..column.len()).map(text).collect()
        }
    })
}
