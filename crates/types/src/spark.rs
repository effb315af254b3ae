//! Spark's types as Arrow's, and columns by name.

use std::sync::Arc;

use base::options::Name;
use base::{Error, Result, error, names};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef, TimeUnit};

pub const TEXT: DataType = DataType::Utf8View;
/// The type of wall-clock times. It counts microseconds, because nanoseconds cannot hold the year 9999.
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// Returns the type of instants that are shown in `zone`.
pub fn instant(zone: base::time::Tz) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.name().into()))
}

pub fn field(name: impl Into<String>, data_type: DataType) -> FieldRef {
    Arc::new(Field::new(name, data_type, true))
}

pub fn list_of(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
}

/// Returns the key and value types of a map, or None for any other type.
pub fn map_parts(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(parts) = entries.data_type() else { return None };
    Some((parts.first()?.data_type(), parts.get(1)?.data_type()))
}

pub fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

pub fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_))
}

pub fn is_date_or_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

pub fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// Converts text in any of Arrow's three layouts to views.
pub fn views(text: &dyn Array) -> Result<StringViewArray> {
    match text.as_string_view_opt() {
        Some(views) => Ok(views.clone()),
        None => Ok(cast(text, &TEXT)?.as_string_view().clone()),
    }
}

/// Makes a batch with an explicit row count, so that it may have no columns.
pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Returns the type's name in Spark SQL.
pub fn name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Null => "void".into(),
        Int8 => "tinyint".into(),
        Int16 => "smallint".into(),
        Int32 => "int".into(),
        Int64 => "bigint".into(),
        Float32 => "float".into(),
        Float64 => "double".into(),
        Decimal128(precision, scale) | Decimal256(precision, scale) => format!("decimal({precision},{scale})"),
        Date32 | Date64 => "date".into(),
        Timestamp(_, None) => "timestamp".into(),
        Timestamp(_, Some(_)) => "timestamp_ltz".into(),
        Time32(_) | Time64(_) => "time".into(),
        Duration(_) | Interval(_) => "interval".into(),
        List(element) | LargeList(element) => format!("array<{}>", name(element.data_type())),
        Struct(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{}:{}", names::quote(field.name()), name(field.data_type())))
                .collect();
            format!("struct<{}>", fields.join(","))
        }
        _ if is_text(data_type) => "string".into(),
        _ if is_binary(data_type) => "binary".into(),
        _ => match map_parts(data_type) {
            Some((key, value)) => format!("map<{},{}>", name(key), name(value)),
            None => data_type.to_string().to_lowercase(),
        },
    }
}

/// Writes a schema in the form that [`crate::parse_schema`] reads.
pub fn schema_text(fields: &Fields) -> String {
    name(&DataType::Struct(fields.clone()))
}

/// Returns the position of the field with this name, ignoring case. An exact match wins.
pub fn position(fields: &Fields, name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name() == name);
    exact.or_else(|| fields.iter().position(|field| names::same(field.name(), name)))
}

/// Looks up the field that the user names, and returns it with its position. `kind`, such as "column", is for the
/// error.
pub fn find<'a>(fields: &'a Fields, kind: &str, name: &Name) -> Result<(usize, &'a FieldRef)> {
    match position(fields, &name.text) {
        Some(at) => Ok((at, &fields[at])),
        None => Err(Error::unknown(kind, &name.text, fields.iter().map(|field| field.name())).at(name.span)),
    }
}

pub fn refuse_repeats<'a>(columns: impl IntoIterator<Item = &'a FieldRef>) -> Result<()> {
    match names::repeated(columns.into_iter().map(|field| field.name().as_str())) {
        Some(name) => {
            Err(error!("the result would have two columns named `{name}`").hint("give one of them another name"))
        }
        None => Ok(()),
    }
}

/// Makes a batch whose columns are named by their positions.
pub fn numbered_batch(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields = columns.iter().enumerate().map(|(at, own)| field(at.to_string(), own.data_type().clone()));
    batch(&Arc::new(datafusion::arrow::datatypes::Schema::new(fields.collect::<Vec<_>>())), columns, rows)
}
