//! Maps MySQL's types to Arrow's and back.

use base::time::Tz;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use mysql_async::consts::{ColumnFlags, ColumnType};
use types::{TEXT, TIMESTAMP};

use crate::config::Config;
use crate::table::{Column, Filters, Limit, sizes};

/// The maximum size of all of a key's columns in an InnoDB index.
const MAX_KEY_BYTES: usize = 3072;
const BINARY_CHARACTER_SET: u16 = 63;
const AS_NUMBER: &str = "cast({} as unsigned)";
/// Reads a `timestamp` as microseconds since 1970, whatever the session's zone. The zero date becomes 0.
const AS_MICROS: &str = "if({} is null, null, cast(coalesce(unix_timestamp({}), 0) * 1000000 as signed))";
/// Moves a time in UTC to the session's zone, which `pin_zone` has made a fixed offset.
const FROM_UTC: &str = "timestampadd(second, timestampdiff(second, utc_timestamp(), now()), {})";
/// A computed decimal of up to this scale is taken to fit in 38 digits, so that its query does not run twice.
const MAX_TRUSTED_SCALE: u32 = 18;

/// Describes a column. `sql_type` is as the catalog spells it, such as `int(10) unsigned`.
pub fn column(name: &str, sql_type: &str, collation: Option<&str>, config: &Config, zone: Tz) -> Column {
    let kind = sql_type.split(['(', ' ']).next().unwrap_or_default();
    let sizes = sizes(sql_type);
    let is_unsigned = sql_type.contains(" unsigned");
    let size = sizes.first().copied().unwrap_or(0);
    let of = |data_type, filters, limits| Column { filters, limits, ..Column::new(name, sql_type, data_type) };
    let integer = |bits: u32, signed, unsigned| match is_unsigned {
        true => of(unsigned, Filters::Comparisons, vec![Limit::Range(0, (1 << bits) - 1)]),
        false => of(
            signed,
            Filters::Comparisons,
            if bits == 24 { vec![Limit::Range(-(1 << 23), (1 << 23) - 1)] } else { Vec::new() },
        ),
    };
    let time = |data_type, limits: &[Limit]| {
        let mut limits = limits.to_vec();
        if size < 6 {
            limits.push(Limit::FractionDigits(size as u32));
        }
        of(data_type, Filters::Comparisons, limits)
    };
    let float = |data_type| {
        of(
            data_type,
            Filters::None,
            [Limit::Finite].into_iter().chain(sizes.get(1).map(|scale| Limit::FractionDigits(*scale as u32))).collect(),
        )
    };
    let binary = |limits| Column { written_as: "unhex({})", ..of(DataType::Binary, Filters::None, limits) };
    let filters = if collation.is_some_and(|collation| collation.starts_with("utf8mb4")) {
        Filters::Equality
    } else {
        Filters::AsciiEquality
    };
    let is_exact = |collation: &&str| collation.ends_with("nopad_bin") || collation.ends_with("0900_bin");
    let text = |limits| Column {
        loose_collation: collation.filter(|collation| !is_exact(collation)).map(str::to_owned),
        ..of(TEXT, filters, limits)
    };
    let long_limit = |ending: &str| {
        [("tiny", 8), ("", 16), ("medium", 24)]
            .iter()
            .filter(|(size, _)| kind.strip_suffix(ending) == Some(size))
            .map(|(_, bits)| Limit::Bytes((1 << bits) - 1))
            .collect()
    };
    match kind {
        "tinyint" if size == 1 && config.tinyint_is_boolean => of(DataType::Boolean, Filters::None, Vec::new()),
        "tinyint" => integer(8, DataType::Int8, DataType::Int16),
        "smallint" => integer(16, DataType::Int16, DataType::Int32),
        "mediumint" => integer(24, DataType::Int32, DataType::Int32),
        "int" => integer(32, DataType::Int32, DataType::Int64),
        "bigint" => integer(64, DataType::Int64, DataType::Decimal128(20, 0)),
        "year" => {
            Column { written_as: AS_NUMBER, ..of(DataType::Int16, Filters::None, vec![Limit::Range(1901, 2155)]) }
        }
        "bit" => {
            let data_type = match size {
                ..=1 => DataType::Boolean,
                2..=63 => DataType::Int64,
                _ => DataType::Decimal128(20, 0),
            };
            Column {
                read_as: AS_NUMBER,
                written_as: AS_NUMBER,
                ..of(data_type, Filters::None, vec![Limit::Range(0, (1 << size.min(64)) - 1)])
            }
        }
        "decimal" => match (size, sizes.get(1).copied().unwrap_or(0)) {
            (..=38, scale) => of(DataType::Decimal128(size as u8, scale as i8), Filters::Comparisons, Vec::new()),
            (_, scale) => of(TEXT, Filters::None, vec![Limit::FractionDigits(scale as u32)]),
        },
        "float" => float(DataType::Float32),
        "double" => float(DataType::Float64),
        "date" => of(DataType::Date32, Filters::Comparisons, vec![Limit::Years(1, 9999)]),
        "datetime" => time(TIMESTAMP, &[Limit::Years(1, 9999)]),
        "timestamp" => Column { read_as: AS_MICROS, written_as: FROM_UTC, ..time(types::instant(zone), &[]) },
        "time" => Column { filters: Filters::None, ..time(DataType::Duration(TimeUnit::Microsecond), &[]) },
        "char" => text(vec![Limit::Characters(size), Limit::NoTrailingSpace]),
        "varchar" => text(vec![Limit::Characters(size)]),
        "tinytext" | "text" | "mediumtext" | "longtext" => {
            text(if filters == Filters::Equality { long_limit("text") } else { Vec::new() })
        }
        "enum" => of(TEXT, Filters::None, vec![Limit::OneOf(choices(sql_type))]),
        "set" | "json" | "uuid" | "inet4" | "inet6" => of(TEXT, Filters::None, Vec::new()),
        "binary" => binary(vec![Limit::ExactBytes(size)]),
        "varbinary" => binary(vec![Limit::Bytes(size)]),
        _ => binary(long_limit("blob")),
    }
}

/// Lists the values of a type such as `enum('a','it''s')`.
fn choices(sql_type: &str) -> Vec<String> {
    let inside = sql_type.trim_start_matches("enum('").strip_suffix("')").unwrap_or_default();
    inside.split("','").map(|choice| choice.replace("''", "'").replace("\\\\", "\\")).collect()
}

/// Returns a result column's type as the catalog would spell it.
pub fn of_result(column: &mysql_async::Column) -> String {
    use ColumnType::*;
    let is_unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let length = column.column_length();
    let scale = u32::from(column.decimals());
    let name = match column.column_type() {
        MYSQL_TYPE_TINY => format!("tinyint({length})"),
        MYSQL_TYPE_BIT => format!("bit({length})"),
        MYSQL_TYPE_NEWDECIMAL | MYSQL_TYPE_DECIMAL => {
            let digits = length.saturating_sub(u32::from(scale > 0) + u32::from(!is_unsigned)).max(scale).max(1);
            format!("decimal({},{scale})", if scale <= MAX_TRUSTED_SCALE { digits.min(38) } else { digits })
        }
        MYSQL_TYPE_DATETIME => format!("datetime({scale})"),
        MYSQL_TYPE_TIMESTAMP => format!("timestamp({scale})"),
        MYSQL_TYPE_TIME => format!("time({scale})"),
        other => String::from(match other {
            MYSQL_TYPE_SHORT => "smallint",
            MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => "int",
            MYSQL_TYPE_LONGLONG => "bigint",
            MYSQL_TYPE_YEAR => "year",
            MYSQL_TYPE_FLOAT => "float",
            MYSQL_TYPE_DOUBLE => "double",
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => "date",
            _ if column.character_set() == BINARY_CHARACTER_SET
                && !matches!(other, MYSQL_TYPE_JSON | MYSQL_TYPE_NULL) =>
            {
                "longblob"
            }
            _ => "json",
        }),
    };
    if is_unsigned { name + " unsigned" } else { name }
}

/// Returns the SQL type for a new column, and whether it needs a remark. Text in a key gets this `collation`.
pub fn for_new_column(data_type: &DataType, key_columns: Option<usize>, collation: &str) -> Option<(String, bool)> {
    let key_bytes = key_columns.map(|count| MAX_KEY_BYTES / count);
    let (name, needs_remark) = match (data_type, key_bytes) {
        (text, Some(bytes)) if types::is_text(text) => {
            return Some((format!("varchar({}) collate {collation}", bytes / 4), false));
        }
        (binary, Some(bytes)) if types::is_binary(binary) => return Some((format!("varbinary({bytes})"), false)),
        (DataType::Decimal128(precision, scale @ ..=30), _) => {
            return Some((format!("decimal({precision},{scale})"), false));
        }
        (DataType::Decimal128(..), _) => ("text", true),
        (DataType::Boolean, _) => ("boolean", true),
        (DataType::Int8, _) => ("tinyint", false),
        (DataType::Int16, _) => ("smallint", false),
        (DataType::Int32, _) => ("int", false),
        (DataType::Int64, _) => ("bigint", false),
        (DataType::Float32, _) => ("float", false),
        (DataType::Float64, _) => ("double", false),
        (DataType::Date32, _) => ("date", false),
        // `timestamp` ends in 2038, so an instant is kept as its time in UTC.
        (DataType::Timestamp(_, zone), _) => ("datetime(6)", zone.is_some()),
        (DataType::Duration(_), _) => ("time(6)", false),
        (DataType::Time32(_) | DataType::Time64(_), _) => ("time(6)", true),
        (binary, _) if types::is_binary(binary) => ("longblob", false),
        (other, _) if types::is_text(other) || other.is_nested() => {
            ("longtext character set utf8mb4", other.is_nested())
        }
        _ => return None,
    };
    Some((name.to_owned(), needs_remark))
}
