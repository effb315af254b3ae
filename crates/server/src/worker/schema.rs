//! Types in Spark's JSON form.

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use serde_json::{Value, json};

pub fn of_fields(fields: &Fields) -> Value {
    let member = |field: &FieldRef| json!({ "name": field.name(), "type": of_type(field.data_type()), "nullable": field.is_nullable(), "metadata": {} });
    json!({ "type": "struct", "fields": fields.iter().map(member).collect::<Vec<_>>() })
}

fn of_type(data_type: &DataType) -> Value {
    if let Some((key, value)) = types::map_parts(data_type) {
        return json!({ "type": "map", "keyType": of_type(key), "valueType": of_type(value), "valueContainsNull": true });
    }
    match data_type {
        DataType::Int8 => "byte".into(),
        DataType::Int16 => "short".into(),
        DataType::Int32 => "integer".into(),
        DataType::Int64 => "long".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::Struct(fields) => of_fields(fields),
        DataType::List(element) | DataType::LargeList(element) => {
            json!({ "type": "array", "elementType": of_type(element.data_type()), "containsNull": element.is_nullable() })
        }
        other => types::name(other).into(),
    }
}
