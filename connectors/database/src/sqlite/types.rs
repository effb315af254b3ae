//! SQLite's declared types. It stores integers, doubles, text and bytes alone, so the rest travel as text.

use base::number::Number;
use base::time::Tz;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use rusqlite::types::ValueRef;
use types::{TEXT, TIMESTAMP};

use crate::table::{Column, Filters, Limit, sizes};

/// A double gives back any decimal number of this many digits.
const DOUBLE_DIGITS: usize = 15;

pub fn column(name: &str, declared: &str, zone: Tz) -> Column {
    let lower = declared.to_ascii_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
    let of = |data_type, wire_type, filters, limits| Column {
        wire_type,
        filters,
        limits,
        ..Column::new(name, declared, data_type)
    };
    let as_text = |data_type| of(data_type, TEXT, Filters::None, Vec::new());
    match sizes(&lower)[..] {
        _ if has(&["int"]) => of(DataType::Int64, DataType::Int64, Filters::Comparisons, Vec::new()),
        _ if has(&["char", "clob", "text"]) => of(TEXT, TEXT, Filters::Equality, Vec::new()),
        [precision @ 1..=38, ref scale @ ..]
            if has(&["dec", "num"]) && scale.iter().all(|scale| *scale <= precision) =>
        {
            let limits = if has(&["blob"]) { Vec::new() } else { vec![Limit::SignificantDigits(DOUBLE_DIGITS)] };
            of(
                DataType::Decimal128(precision as u8, scale.first().map_or(0, |scale| *scale as i8)),
                TEXT,
                Filters::None,
                limits,
            )
        }
        _ if has(&["blob"]) => Column::new(name, declared, DataType::Binary),
        _ if has(&["real", "floa", "doub"]) => {
            of(DataType::Float64, DataType::Float64, Filters::None, vec![Limit::NotNan])
        }
        _ if has(&["bool"]) => of(DataType::Boolean, DataType::Int64, Filters::None, Vec::new()),
        _ if has(&["timestamptz", "with time zone"]) => as_text(types::instant(zone)),
        _ if has(&["timestamp", "datetime"]) => as_text(TIMESTAMP),
        _ if has(&["date"]) => as_text(DataType::Date32),
        // Such a column takes each value as it comes; one with a type turns text that spells a number into that number.
        _ => of(
            DataType::Null,
            TEXT,
            Filters::None,
            if lower.is_empty() { Vec::new() } else { vec![Limit::SignificantDigits(DOUBLE_DIGITS)] },
        ),
    }
}

/// Tells whether the column's declared type leaves open what it holds.
pub fn is_undeclared(column: &Column) -> bool {
    column.data_type.is_null()
}

pub fn for_new_column(data_type: &DataType) -> Option<(String, bool)> {
    let (name, needs_remark) = match data_type {
        DataType::Boolean => ("boolean", false),
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => {
            ("integer", *data_type != DataType::Int64)
        }
        DataType::Float32 | DataType::Float64 => ("real", *data_type == DataType::Float32),
        // With `blob` in its type, a column converts nothing, so a number that is too long for a double can stay text.
        DataType::Decimal128(precision, scale) => {
            return Some((
                format!(
                    "decimal{}({precision},{scale})",
                    if usize::from(*precision) > DOUBLE_DIGITS { "_blob" } else { "" }
                ),
                false,
            ));
        }
        DataType::Date32 => ("date", false),
        DataType::Timestamp(_, None) => ("timestamp", false),
        DataType::Timestamp(_, Some(_)) => ("timestamptz", false),
        DataType::Time64(TimeUnit::Microsecond) | DataType::Duration(_) => ("text", true),
        other if types::is_binary(other) => ("blob", false),
        other if types::is_text(other) || other.is_nested() => ("text", other.is_nested()),
        _ => return None,
    };
    Some((name.to_owned(), needs_remark))
}

/// Converts a number's text to an integer or a double if SQLite can hold it exactly, so that SQLite's own comparisons
/// and sums work. Any other number stays text.
pub fn number(text: &str) -> ValueRef<'_> {
    let parsed = Number::parse(text.as_bytes());
    match parsed.and_then(|number| number.scaled(0)).map(|(whole, is_exact)| (i64::try_from(whole), is_exact)) {
        Some((Ok(whole), true)) => ValueRef::Integer(whole),
        _ if parsed.is_some_and(|number| number.significant_digits() <= DOUBLE_DIGITS)
            && let Ok(double) = text.parse() =>
        {
            ValueRef::Real(double)
        }
        _ => ValueRef::Text(text.as_bytes()),
    }
}

/// Spells a double in a decimal column. One with more digits than the `scale` allows is spelt as SQLite shows it, to
/// 15 digits, which drops the error of arithmetic such as `0.99 * 3`.
pub fn shown(value: f64, scale: i8) -> String {
    let exact = value.to_string();
    let fraction_digits = exact.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if fraction_digits <= scale as usize { exact } else { format!("{value:.*e}", DOUBLE_DIGITS - 1) }
}
