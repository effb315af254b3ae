//! Most of Spark's functions cast an argument to the type that they need. Those listed here refuse other types.

use base::{Result, error};
use datafusion::arrow::datatypes::DataType;
use types::is_text;

use crate::value::Value;
use Only::*;

#[derive(Clone, Copy)]
enum Only {
    Any,
    Text,
    TextOrInt,
    Int,
    Integer,
    /// An int that is not null.
    Count,
    Number,
    Date,
    Boolean,
    /// Anything but a null without a type.
    Typed,
    NoMap,
}

/// Function names, and the types that they accept for their leading arguments.
const STRICT: &[(&str, &[Only])] = &[
    ("get_json_object json_array_length json_object_keys soundex mask str_to_map parse_url try_parse_url", &[Text; 3]),
    ("from_json", &[Text, Text, Typed]),
    ("array_join", &[Any, Text, Text]),
    ("format_number", &[Any, TextOrInt]),
    ("array_repeat", &[Any, Int]),
    ("array_insert", &[Typed, Int]),
    ("ceil ceiling floor", &[Any, Count]),
    ("timestamp_millis timestamp_micros", &[Integer]),
    ("timestamp_seconds", &[Number]),
    ("unix_date", &[Date]),
    ("first first_value last last_value any_value mode", &[Any, Boolean]),
    ("percentile_approx approx_percentile", &[Any, Typed, Count]),
    (
        "array_append array_prepend flatten map_filter transform_keys transform_values percentile_cont percentile_disc",
        &[Typed],
    ),
    ("array_union array_intersect array_except arrays_overlap zip_with map_zip_with", &[Typed, Typed]),
    ("to_json percentile", &[Any, Typed]),
    ("array_size collect_set min max", &[NoMap]),
];

/// Checks the argument types of a call that the user wrote. Calls between built-in functions are not checked.
pub fn check_types(name: &str, arguments: &[Value]) -> Result<()> {
    let rules = STRICT.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
    for (at, (only, value)) in rules.iter().flat_map(|(_, rules)| *rules).zip(arguments).enumerate() {
        let own = &value.data_type;
        let fits = match only {
            Any => true,
            Typed | Boolean | Count if own.is_null() => false,
            _ if own.is_null() => true,
            Text => is_text(own),
            TextOrInt => is_text(own) || *own == DataType::Int32,
            Int | Count => *own == DataType::Int32,
            Integer => own.is_integer(),
            Number => own.is_numeric(),
            Date => *own == DataType::Date32 || is_text(own),
            Boolean => *own == DataType::Boolean && value.literal().is_some(),
            Typed => true,
            NoMap => types::map_parts(own).is_none(),
        };
        if !fits {
            return Err(error!("{name}: argument {} cannot be {}", at + 1, value.type_name()).hint(match only {
                Boolean => "write true or false",
                Int | Count | TextOrInt => "cast it to int",
                _ => "cast it",
            }));
        }
    }
    Ok(())
}
