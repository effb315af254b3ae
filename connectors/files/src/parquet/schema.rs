//! Derives the table's types from those of its files.

use std::sync::Arc;

use base::time::Tz;
use base::{Result, error};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::parquet::basic::{ConvertedType, LogicalType};
use datafusion::parquet::schema::types::ColumnDescPtr;

use super::{convert, respell};

/// Returns the field in the Spark type that holds its values, whichever program wrote the file. `leaves` yields the
/// file's leaf columns, and is advanced past those of this field.
pub fn usual(field: &FieldRef, zone: Tz, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    use DataType::*;
    if let Dictionary(_, value) = field.data_type() {
        return usual(&types::field(field.name(), (**value).clone()), zone, leaves);
    }
    let leaf = if field.data_type().is_nested() { None } else { leaves.next() };
    let data_type = match field.data_type() {
        _ if leaf.is_some_and(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid)) => convert::UUID,
        _ if leaf.is_some_and(|leaf| leaf.converted_type() == ConvertedType::INTERVAL) => convert::INTERVAL,
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Date64 => Date32,
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal256(precision @ ..=38, scale) => {
            Decimal128(*precision, *scale)
        }
        Timestamp(unit, Some(_)) => Timestamp(*unit, Some(zone.name().into())),
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            types::list_of(usual(element, zone, leaves).data_type().clone())
        }
        Struct(fields) => Struct(fields.iter().map(|field| usual(field, zone, leaves)).collect()),
        Map(entry, sorted) => {
            let Struct(parts) = entry.data_type() else { return field.clone() };
            let parts =
                parts.iter().map(|part| Field::clone(&usual(part, zone, leaves)).with_nullable(part.is_nullable()));
            Map(Arc::new(Field::new(entry.name(), Struct(parts.collect()), false)), *sorted)
        }
        text if types::is_text(text) => types::TEXT,
        binary if types::is_binary(binary) => Binary,
        other => other.clone(),
    };
    types::field(field.name(), data_type)
}

/// Replaces each type that is not nested, at any depth, by what `change` gives for it.
pub fn map_leaves(data_type: &DataType, change: &dyn Fn(&DataType) -> DataType) -> DataType {
    let inner = |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(map_leaves(field.data_type(), change)));
    match data_type {
        DataType::List(element) => DataType::List(inner(element)),
        DataType::Map(entry, sorted) => DataType::Map(inner(entry), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        leaf => change(leaf),
    }
}

/// Whether the type, or any type inside it, is one that `is_wanted` picks.
pub fn has_leaf(data_type: &DataType, is_wanted: impl Fn(&DataType) -> bool) -> bool {
    map_leaves(data_type, &|leaf| if is_wanted(leaf) { DataType::Null } else { leaf.clone() }) != *data_type
}

/// Returns all fields of both sides, each in a type that holds both sides' values unchanged.
pub fn merge(known: &Fields, more: &Fields) -> Result<Fields> {
    let mut merged = known.to_vec();
    for (at, field) in more.iter().enumerate() {
        match respell::place(field, at, more, known) {
            None => merged.push(field.clone()),
            Some(at) => merged[at] = types::field(known[at].name(), wider(&known[at], field)?),
        }
    }
    Ok(merged.into())
}

/// Returns a type that holds the values of both fields, and fails if there is none.
pub fn wider(known: &Field, other: &Field) -> Result<DataType> {
    use DataType::*;
    let (a, b) = (known.data_type(), other.data_type());
    Ok(match (a, b) {
        (Null, only) | (only, Null) => only.clone(),
        _ if a == b => a.clone(),
        _ if (a.is_integer() && b.is_integer()) || (a.is_floating() && b.is_floating()) => {
            std::cmp::max_by_key(a, b, |own| own.primitive_width()).clone()
        }
        (Decimal128(p1, s1), Decimal128(p2, s2))
            if let precision @ ..=38 = (*p1 as i8 - s1).max(*p2 as i8 - s2) + s1.max(s2) =>
        {
            Decimal128(precision as u8, *s1.max(s2))
        }
        (Timestamp(a, zone), Timestamp(b, other_zone)) if zone == other_zone => Timestamp(*a.max(b), zone.clone()),
        (Binary, &convert::UUID) | (&convert::UUID, Binary) => Binary,
        (Map(a, sorted), Map(b, _)) if let (Struct(own), Struct(other)) = (a.data_type(), b.data_type()) => {
            let part = |(own, other): (&FieldRef, &FieldRef)| Ok(Field::clone(own).with_data_type(wider(own, other)?));
            let parts = own.iter().zip(other).map(part).collect::<Result<Vec<_>>>()?;
            Map(Arc::new(Field::new_struct(a.name(), parts, false)), *sorted)
        }
        (List(a), List(b)) => types::list_of(wider(a, b)?),
        (Struct(a), Struct(b)) => Struct(merge(a, b)?),
        _ => {
            return Err(error!(
                "the column `{}` is {}, and {} in an earlier file",
                other.name(),
                types::name(b),
                types::name(a)
            )
            .hint("load the two apart, cast one, and join them with `union all`"));
        }
    })
}
