//! PostgreSQL's types, both ways. Any type that has no match here travels as its text.

use base::time::Tz;
use data::types::{self, TEXT, TIMESTAMP};
use datafusion::arrow::datatypes::{DataType, TimeUnit};

use crate::table::{Column, Filters, Limit, sizes};

pub const AS_TEXT: &str = "{}::text";

/// `sql_type` is as `format_type` spells it.
pub fn column(name: &str, sql_type: &str, zone: Tz) -> Column {
    let sizes = sizes(sql_type);
    let kind = sql_type
        .split_once('(')
        .and_then(|(before, rest)| Some([before, rest.split_once(')')?.1].concat()))
        .unwrap_or(sql_type.to_owned());
    let of = |data_type, filters, limits| Column { filters, limits, ..Column::new(name, sql_type, data_type) };
    let plain = |data_type| of(data_type, Filters::None, Vec::new());
    let ordered = |data_type| {
        of(data_type, Filters::Comparisons, sizes.iter().map(|digits| Limit::FractionDigits(*digits as u32)).collect())
    };
    let as_text = |limits| Column { read_as: AS_TEXT, ..of(TEXT, Filters::None, limits) };
    match (kind.as_str(), &sizes[..]) {
        ("boolean", _) => plain(DataType::Boolean),
        ("smallint", _) => ordered(DataType::Int16),
        ("integer", _) => ordered(DataType::Int32),
        ("bigint", _) => ordered(DataType::Int64),
        ("real", _) => plain(DataType::Float32),
        ("double precision", _) => plain(DataType::Float64),
        ("numeric", &[precision @ 1..=38, scale]) if scale <= precision => Column {
            read_as: AS_TEXT,
            ..of(DataType::Decimal128(precision as u8, scale as i8), Filters::Comparisons, Vec::new())
        },
        ("numeric", [_, scale]) => as_text(vec![Limit::FractionDigits(*scale as u32)]),
        ("money", _) => Column { read_as: "{}::numeric::text", ..as_text(vec![Limit::FractionDigits(2)]) },
        ("date", _) => ordered(DataType::Date32),
        ("timestamp without time zone", _) => ordered(TIMESTAMP),
        ("timestamp with time zone", _) => ordered(types::instant(zone)),
        ("time without time zone", _) => {
            Column { filters: Filters::None, ..ordered(DataType::Time64(TimeUnit::Microsecond)) }
        }
        ("bytea", _) => plain(DataType::Binary),
        ("text" | "character varying" | "character", _) => of(
            TEXT,
            Filters::Equality,
            sizes.iter().map(|most| Limit::Characters(*most)).chain([Limit::NoNul]).collect(),
        ),
        _ => as_text(vec![Limit::NoNul]),
    }
}

/// For arrays of the simplest types.
pub fn list_type(sql_type: &str) -> Option<DataType> {
    let element = column("", sql_type.strip_suffix("[]")?, Tz::UTC);
    let is_simple =
        element.read_as != AS_TEXT && !element.data_type.is_temporal() && element.data_type != DataType::Binary;
    is_simple.then(|| types::list_of(element.data_type))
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
