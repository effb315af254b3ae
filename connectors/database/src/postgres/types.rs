//! Maps PostgreSQL's types to Arrow's and back. Any type that has no match here travels as its text.

use base::time::Tz;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use types::{TEXT, TIMESTAMP};

use crate::table::{Column, Filters, Limit, sizes};

const AS_TEXT: &str = "{}::text";
/// The suffix for an instant's time in UTC, with which the session's zone does not matter.
pub const UTC_OFFSET: &str = "+00";
/// The server cuts a longer value of the type `name`.
const MAX_NAME_BYTES: usize = 63;

/// Gives a type without its sizes: `time with time zone` for `time(3) with time zone`.
fn kind_of(sql_type: &str) -> String {
    let around = sql_type.split_once('(').and_then(|(before, rest)| Some([before, rest.split_once(')')?.1].concat()));
    around.unwrap_or(sql_type.to_owned())
}

/// Gives the type that keeps what this one would round or cut off a value's text.
fn unrounded(sql_type: &str) -> Option<String> {
    let kind = kind_of(sql_type);
    let is_sized = kind != sql_type;
    match kind.split(' ').next()? {
        "name" | "\"char\"" => Some("text".to_owned()),
        "date" => Some("timestamp".to_owned()),
        "interval" if sql_type != "interval" => Some("interval".to_owned()),
        "character" if kind == "character" => Some("bpchar".to_owned()),
        "character" | "numeric" | "time" | "timestamp" if is_sized => Some(kind),
        _ => None,
    }
}

/// Describes a column of a type as `format_type` spells it.
pub fn column(name: &str, sql_type: &str, zone: Tz) -> Column {
    let Some(element_type) = sql_type.strip_suffix("[]") else { return scalar(name, sql_type, zone) };
    Column {
        read_as: AS_TEXT,
        limits: vec![Limit::NoNul],
        unrounded_type: unrounded(element_type).map(|element| format!("{element}[]")),
        element: Some(Box::new(scalar(name, element_type, zone))),
        ..Column::new(name, sql_type, TEXT)
    }
}

fn scalar(name: &str, sql_type: &str, zone: Tz) -> Column {
    let sizes = sizes(sql_type);
    let kind = kind_of(sql_type);
    let negative_scale = sql_type.strip_suffix(')').and_then(|rest| rest.rsplit_once(",-")?.1.parse::<u8>().ok());
    let of = |data_type, filters, limits| Column { filters, limits, ..Column::new(name, sql_type, data_type) };
    let plain = |data_type| of(data_type, Filters::None, Vec::new());
    let ordered = |data_type| {
        of(data_type, Filters::Comparisons, sizes.iter().map(|digits| Limit::FractionDigits(*digits as u32)).collect())
    };
    let as_text = |limits| Column { read_as: AS_TEXT, ..of(TEXT, Filters::None, limits) };
    let decimal = |precision: usize, scale: usize, limits| Column {
        read_as: AS_TEXT,
        ..of(DataType::Decimal128(precision as u8, scale as i8), Filters::Comparisons, limits)
    };
    let text =
        || of(TEXT, Filters::Equality, sizes.iter().map(|max| Limit::Characters(*max)).chain([Limit::NoNul]).collect());
    match (kind.as_str(), &sizes[..]) {
        ("boolean", _) => plain(DataType::Boolean),
        ("smallint", _) => ordered(DataType::Int16),
        ("integer", _) => ordered(DataType::Int32),
        ("bigint", _) => ordered(DataType::Int64),
        ("real", _) => plain(DataType::Float32),
        ("double precision", _) => plain(DataType::Float64),
        ("numeric", &[precision]) if let Some(zeros) = negative_scale => {
            let limits = vec![Limit::TrailingZeros(zeros)];
            match precision + usize::from(zeros) {
                digits @ ..=38 => decimal(digits, 0, limits),
                _ => as_text(limits),
            }
        }
        ("numeric", &[precision @ 1..=38, scale @ ..=38]) => decimal(precision.max(scale), scale, Vec::new()),
        ("numeric", [_, scale]) => as_text(vec![Limit::FractionDigits(*scale as u32)]),
        ("money", _) => Column { read_as: "{}::numeric::text", ..as_text(vec![Limit::FractionDigits(2)]) },
        ("date", _) => ordered(DataType::Date32),
        ("timestamp without time zone", _) => ordered(TIMESTAMP),
        ("timestamp with time zone", _) => ordered(types::instant(zone)),
        ("time without time zone", _) => {
            Column { filters: Filters::None, ..ordered(DataType::Time64(TimeUnit::Microsecond)) }
        }
        ("bytea", _) => plain(DataType::Binary),
        ("text" | "character varying", _) => text(),
        // The cast drops the padding, which PostgreSQL's own comparisons ignore.
        ("character", _) => Column { read_as: AS_TEXT, ..text() },
        ("name", _) => as_text(vec![Limit::NoNul, Limit::Bytes(MAX_NAME_BYTES)]),
        ("oid", _) => Column {
            read_as: "{}::bigint",
            ..of(DataType::Int64, Filters::None, vec![Limit::Range(0, u32::MAX.into())])
        },
        // A cast would add the mask of a single address.
        ("inet", _) => Column { read_as: "abbrev({})", ..as_text(vec![Limit::NoNul]) },
        _ => Column { unrounded_type: unrounded(sql_type), ..as_text(vec![Limit::NoNul]) },
    }
}

/// Says whether the column travels as text that `DateStyle` or `IntervalStyle` would change.
pub fn follows_session_styles(column: &Column) -> bool {
    column.sql_type.starts_with("interval") || column.sql_type.trim_end_matches("[]").ends_with("range")
}

/// Says whether the column's values can be sent in the binary form of `COPY`.
pub fn has_binary_form(column: &Column) -> bool {
    column.read_as == "{}" || kind_of(&column.sql_type) == "character"
}

/// Completes a value, as `text_rows::spelt` spells it, to the text that the server reads.
pub fn input_text(value: &str, column: &Column) -> String {
    match column.wire_type {
        DataType::Binary => format!("\\x{value}"),
        _ if column.is_instant() => format!("{value}{UTC_OFFSET}"),
        _ => value.to_owned(),
    }
}

pub fn for_new_column(data_type: &DataType) -> Option<(String, bool)> {
    let (name, needs_remark) = match data_type {
        DataType::Decimal128(precision, scale) => return Some((format!("numeric({precision},{scale})"), false)),
        DataType::Boolean => ("boolean", false),
        DataType::Int8 | DataType::Int16 => ("smallint", *data_type == DataType::Int8),
        DataType::Int32 => ("integer", false),
        DataType::Int64 => ("bigint", false),
        DataType::Float32 => ("real", false),
        DataType::Float64 => ("double precision", false),
        DataType::Date32 => ("date", false),
        DataType::Timestamp(_, None) => ("timestamp", false),
        DataType::Timestamp(_, Some(_)) => ("timestamptz", false),
        DataType::Time32(_) | DataType::Time64(_) => ("time", false),
        DataType::Duration(_) => ("interval", true),
        other if types::is_binary(other) => ("bytea", false),
        other if types::is_text(other) => ("text", false),
        other if other.is_nested() => ("json", true),
        _ => return None,
    };
    Some((name.to_owned(), needs_remark))
}
