//! Collects a query's rows into batches.

use std::sync::Arc;

use base::time::Tz;
use base::{Error, Result, bail};
use datafusion::arrow::array::{ArrayRef, AsArray, BinaryBuilder, Float64Builder, Int64Builder, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use runtime::Activity;
use tokio::sync::mpsc::Sender;
use types::tree::parse_json;
use types::{Caster, Strictness, TextBuilder, retype};

use crate::table::Column;

const BATCH_ROWS: usize = 16 << 10;
const BATCH_BYTES: usize = 8 << 20;

/// One column's values, in the widest type of their kind. Dates and times are counts since 1970.
pub enum Cells {
    Integers(Int64Builder),
    Floats(Float64Builder),
    Bytes(BinaryBuilder),
    Texts(TextBuilder),
}

impl Cells {
    fn of(wire_type: &DataType) -> Self {
        match wire_type {
            DataType::Binary => Self::Bytes(BinaryBuilder::new()),
            other if other.is_floating() => Self::Floats(Float64Builder::with_capacity(BATCH_ROWS)),
            other if other.is_integer() || other.is_temporal() || *other == DataType::Boolean => {
                Self::Integers(Int64Builder::with_capacity(BATCH_ROWS))
            }
            _ => Self::Texts(TextBuilder::with_capacity(BATCH_ROWS)),
        }
    }

    #[inline]
    pub fn null(&mut self) {
        match self {
            Self::Integers(cells) => cells.append_null(),
            Self::Floats(cells) => cells.append_null(),
            Self::Bytes(cells) => cells.append_null(),
            Self::Texts(cells) => cells.push_null(),
        }
    }

    #[inline]
    pub fn integer(&mut self, value: i64) -> Result<()> {
        match self {
            Self::Integers(cells) => cells.append_value(value),
            Self::Floats(cells) if value.unsigned_abs() <= 1 << 53 => cells.append_value(value as f64),
            _ => return self.bytes(value.to_string().as_bytes()),
        }
        Ok(())
    }

    #[inline]
    pub fn float(&mut self, value: f64) -> Result<()> {
        match self {
            Self::Floats(cells) => cells.append_value(value),
            _ => return self.bytes(format!("{value:?}").as_bytes()),
        }
        Ok(())
    }

    #[inline]
    pub fn bytes(&mut self, value: &[u8]) -> Result<()> {
        match (self, str::from_utf8(value)) {
            (Self::Bytes(cells), _) => cells.append_value(value),
            (Self::Texts(cells), Ok(text)) => cells.push(text),
            _ => bail!("{} is not a value of that type", base::names::shown(&String::from_utf8_lossy(value))),
        }
        Ok(())
    }

    fn finish(self, wire_type: &DataType) -> Result<ArrayRef> {
        Ok(match self {
            Self::Integers(mut cells) if wire_type.is_integer() => Arc::new(cells.finish()),
            Self::Integers(mut cells) if wire_type.primitive_width() == Some(8) => retype(&cells.finish(), wire_type)?,
            Self::Integers(mut cells) => cast(&cells.finish(), wire_type)?,
            Self::Floats(mut cells) => cast(&cells.finish(), wire_type)?,
            Self::Bytes(mut cells) => Arc::new(cells.finish()),
            Self::Texts(cells) => Arc::new(cells.finish()),
        })
    }
}

/// Takes a query's rows from a connection, and sends them on as batches in the script's types.
pub struct RowSink {
    columns: Vec<Column>,
    cells: Vec<Cells>,
    rows: usize,
    bytes: usize,
    schema: SchemaRef,
    zone: Tz,
    sender: Sender<datafusion::error::Result<RecordBatch>>,
    activity: Arc<Activity>,
}

impl RowSink {
    pub fn new(
        columns: Vec<Column>,
        schema: SchemaRef,
        zone: Tz,
        sender: Sender<datafusion::error::Result<RecordBatch>>,
        activity: Arc<Activity>,
    ) -> Self {
        let cells = columns.iter().map(|column| Cells::of(&column.wire_type)).collect();
        Self { columns, cells, rows: 0, bytes: 0, schema, zone, sender, activity }
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Adds a row, and says whether it is time to [`Self::flush`]. `put` gives the size of the value that it adds.
    #[inline]
    pub fn row(&mut self, mut put: impl FnMut(usize, &Column, &mut Cells) -> Result<usize>) -> Result<bool> {
        for (at, (column, cells)) in self.columns.iter().zip(&mut self.cells).enumerate() {
            self.bytes += put(at, column, cells).map_err(|error| column.unreadable(error))?;
        }
        self.rows += 1;
        Ok(self.rows == BATCH_ROWS || self.bytes >= BATCH_BYTES)
    }

    pub async fn flush(&mut self) -> Result<()> {
        let finish = |(column, cells): (&Column, &mut Cells)| {
            let wire = std::mem::replace(cells, Cells::of(&column.wire_type)).finish(&column.wire_type)?;
            let caster = column.wire_caster(self.zone, Strictness::Exact);
            let values = if column.data_type.is_nested() {
                parse_json(wire.as_string_view(), &column.data_type, &caster)
            } else {
                caster.cast(&wire, &column.data_type)
            };
            values.map_err(|error| column.unreadable(error))
        };
        let columns = self.columns.iter().zip(&mut self.cells).map(finish).collect::<Result<_>>()?;
        let batch = types::batch(&self.schema, columns, std::mem::take(&mut self.rows))?;
        self.bytes = 0;
        self.activity.counts().rows_read += batch.num_rows() as u64;
        self.sender.send(Ok(batch)).await.map_err(|_| super::closed())
    }
}

impl Column {
    pub(crate) fn label(&self) -> String {
        format!("column `{}` ({})", self.name, self.sql_type)
    }

    /// Names the column in the error about one of its values, and shows a way to read it.
    fn unreadable(&self, error: Error) -> Error {
        let name = &self.name;
        let error = error.within(self.label());
        let mut data_type = &self.data_type;
        while let DataType::List(element) = data_type {
            data_type = element.data_type();
        }
        match data_type {
            DataType::Decimal128(..) => error.hint(format!(
                "a decimal has at most 38 digits; in a `directQuery`, round the column, as with round({name}, 2), \
                 or take it as text, as with cast({name} as text), which in MySQL is cast({name} as char)"
            )),
            _ if error.advice().is_some() => error,
            _ => error.hint(format!(
                "mend the stored value, or convert it in a `directQuery`, as with nullif({name}, '') or cast({name} as text)"
            )),
        }
    }

    /// Returns the caster to and from the wire type, in which an instant without an offset is in UTC.
    pub(crate) fn wire_caster(&self, zone: Tz, strictness: Strictness) -> Caster {
        Caster::new(if matches!(self.data_type, DataType::Timestamp(_, Some(_))) { Tz::UTC } else { zone }, strictness)
    }
}
