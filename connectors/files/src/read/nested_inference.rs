//! Infers the types of nested records whose values are all text, as XML's are. Each place in the records that holds
//! text is a column, known by its path.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field};
use types::{Caster, Spellings, Survey};

use super::inference::Inferred;

pub type Surveys = BTreeMap<String, Survey>;
pub type Inferences = BTreeMap<String, Inferred>;

/// Replaces each array of text in `records` by what `visit` makes of it and its path, which is as in `.price._VALUE`.
fn map_texts(
    records: &ArrayRef,
    path: &str,
    visit: &mut impl FnMut(&str, &ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let nulls = records.nulls().cloned();
    Ok(match records.data_type() {
        DataType::Utf8View => visit(path, records)?,
        DataType::List(_) => {
            let list = records.as_list::<i32>();
            let values = map_texts(list.values(), path, visit)?;
            let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
            Arc::new(ListArray::try_new(field, list.offsets().clone(), values, nulls)?)
        }
        DataType::Struct(own) => {
            let (mut fields, mut columns) = (Vec::new(), Vec::new());
            for (field, column) in own.iter().zip(records.as_struct().columns()) {
                let column = map_texts(column, &format!("{path}.{}", field.name()), visit)?;
                fields.push(types::field(field.name(), column.data_type().clone()));
                columns.push(column);
            }
            Arc::new(StructArray::try_new_with_length(fields.into(), columns, nulls, records.len())?)
        }
        _ => records.clone(),
    })
}

pub fn survey(records: &ArrayRef, spellings: &Spellings, surveys: &mut Surveys) -> Result<()> {
    map_texts(records, "", &mut |path, texts| {
        surveys.entry(path.to_owned()).or_default().add_all(texts.as_string_view(), spellings, true);
        Ok(texts.clone())
    })?;
    Ok(())
}

/// Reads the texts in `records` as the values that they were found to spell.
pub fn read(records: &ArrayRef, inferences: &Inferences, caster: &Caster) -> Result<ArrayRef> {
    map_texts(records, "", &mut |path, texts| {
        let inferred = inferences.get(path).copied().unwrap_or_default();
        let (caster, to) = (caster.with(inferred.convention), inferred.data_type(caster.zone));
        let values = caster.read(texts, &to)?;
        let unread = caster.unread_rows(texts.as_string_view(), &values).next();
        unread.map_or(Ok(values), |row| Err(Caster::failure(texts, row, &to)))
    })
}
