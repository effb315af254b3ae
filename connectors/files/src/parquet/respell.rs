//! The reader matches names letter for letter, so a file whose names are in another case than the table's is handed to
//! it with a footer that has the table's.

use std::sync::Arc;

use base::{Result, names};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use datafusion::parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaData};
use datafusion::parquet::schema::types::{Type, TypePtr};

/// Returns the footer with its names spelt as in `table`. `own` is the file's schema, as Arrow reads it.
pub fn footer(footer: Arc<ParquetMetaData>, own: &Fields, table: &Fields) -> Result<Arc<ParquetMetaData>> {
    let respelt = fields(own, table);
    if respelt == *own {
        return Ok(footer);
    }
    let file = footer.file_metadata();
    let root = file.schema_descr().root_schema_ptr();
    let root = node(&root, root.name(), &DataType::Struct(respelt.clone()))?;
    let hint = KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&Schema::new(respelt)));
    let has_hint = file.key_value_metadata().is_some_and(|notes| notes.iter().any(|note| note.key == hint.key));
    Ok(Arc::new(super::footer::assemble(file, root, has_hint.then(|| vec![hint]), footer.row_groups().to_vec())))
}

/// Returns the index in `table` of the file's field number `at`. If the file has a name in two letter cases, only an
/// exact match counts.
pub fn place(field: &FieldRef, at: usize, own: &Fields, table: &Fields) -> Option<usize> {
    if table.get(at).is_some_and(|known| known.name() == field.name()) {
        return Some(at);
    }
    let is_alone = || own.iter().filter(|other| names::same(other.name(), field.name())).count() == 1;
    types::position(table, field.name()).filter(|&at| table[at].name() == field.name() || is_alone())
}

fn fields(own: &Fields, table: &Fields) -> Fields {
    let respelt = |(at, field)| match place(field, at, own, table).map(|at| &table[at]) {
        Some(known) => inside(&Arc::new((**field).clone().with_name(known.name())), known),
        None => field.clone(),
    };
    own.iter().enumerate().map(respelt).collect()
}

fn inside(own: &FieldRef, table: &FieldRef) -> FieldRef {
    use DataType::*;
    let data_type = match (own.data_type(), table.data_type()) {
        (Struct(own), Struct(table)) => Struct(fields(own, table)),
        (List(own), List(table)) => List(inside(own, table)),
        (LargeList(own), List(table)) => LargeList(inside(own, table)),
        (FixedSizeList(own, length), List(table)) => FixedSizeList(inside(own, table), *length),
        (Map(own, sorted), Map(table, _)) => Map(inside(own, table), *sorted),
        _ => return own.clone(),
    };
    Arc::new((**own).clone().with_data_type(data_type))
}

/// Copies a node of Parquet's schema under `name`, with the names of `respelt` below it.
fn node(own: &Type, name: &str, mut respelt: &DataType) -> Result<TypePtr> {
    use DataType::*;
    while let List(inner) | LargeList(inner) | FixedSizeList(inner, _) | Map(inner, _) = respelt {
        respelt = inner.data_type();
    }
    let mut copy = own.clone();
    let (Type::GroupType { basic_info, .. } | Type::PrimitiveType { basic_info, .. }) = &mut copy;
    if basic_info.name() != name {
        let named = Type::group_type_builder(name)
            .with_repetition(basic_info.repetition())
            .with_converted_type(basic_info.converted_type())
            .with_logical_type(basic_info.logical_type_ref().cloned());
        *basic_info = named.build()?.get_basic_info().clone();
    }
    if let (Type::GroupType { fields: children, .. }, Struct(fields)) = (&mut copy, respelt) {
        // The groups that only wrap a list's or a map's elements have other children than the struct.
        let is_struct = children.len() == fields.len()
            && children.iter().zip(fields).all(|(child, field)| names::same(child.name(), field.name()));
        for (at, child) in children.iter_mut().enumerate() {
            *child = match is_struct {
                true => node(child, fields[at].name(), fields[at].data_type())?,
                false => node(child, child.name(), respelt)?,
            };
        }
    }
    Ok(Arc::new(copy))
}
