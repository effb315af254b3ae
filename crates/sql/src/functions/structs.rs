//! Structs, and reaching into nested values.

use base::options::Name;
use base::{Result, bail, error};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_empty_array};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, Int32Type};

use super::Wants::Any;
use super::rowwise::shared;
use super::{Function, scalar};
use crate::value::{Site, Value};

pub const FUNCTIONS: &[Function] = &[
    scalar("named_struct", |call| {
        let values = call.many(2, &[], Any)?;
        if values.len() % 2 == 1 {
            bail!("expected names and values in pairs");
        }
        let fields = (0..values.len()).step_by(2).map(|at| Ok((call.constant_text(at)?, values[at + 1].clone())));
        Ok(call.site.structure(fields.collect::<Result<_>>()?))
    }),
    // The parser reads a call of this itself, since its arguments can have names.
    scalar("struct", |call| {
        Ok(call
            .site
            .structure(call.arguments.iter().zip(1..).map(|(value, at)| (format!("col{at}"), value.clone())).collect()))
    }),
    scalar("#stack", |call| {
        let values = call.many(2, &[], Any)?;
        let rows = values[0]
            .literal_integer()
            .filter(|rows| (1..=1 << 16).contains(rows))
            .ok_or_else(|| error!("`stack` starts with a number of rows"))? as usize;
        let width = (values.len() - 1).div_ceil(rows);
        for column in 0..width {
            let typed = values[1 + column..].iter().step_by(width).filter(|value| !value.data_type.is_null());
            let names: std::collections::BTreeSet<_> = typed.map(Value::type_name).collect();
            if names.len() > 1 {
                return Err(error!("a column of `stack` has the types {}", Vec::from_iter(names).join(" and "))
                    .hint("cast them to one"));
            }
        }
        let cell = |row: usize, at: usize| {
            (format!("col{at}"), values.get(1 + row * width + at).cloned().unwrap_or_else(Value::null))
        };
        call.site.call(
            "array",
            (0..rows).map(|row| call.site.structure((0..width).map(|at| cell(row, at)).collect())).collect(),
        )
    }),
];

/// Returns a field of a struct, or of each struct in an array. The field is null where its struct is.
fn child(parent: &ArrayRef, at: usize) -> Result<ArrayRef> {
    if let Some(list) = parent.as_list_opt::<i32>() {
        let values = child(list.values(), at)?;
        let element = Field::new_list_field(values.data_type().clone(), true);
        return shared(ListArray::try_new(element.into(), list.offsets().clone(), values, list.nulls().cloned())?);
    }
    let child = parent.as_struct().column(at);
    Ok(if parent.null_count() == 0 || child.data_type().is_null() {
        child.clone()
    } else {
        nullif(child, &is_null(parent)?)?
    })
}

impl Site {
    pub fn structure(&self, fields: Vec<(String, Value)>) -> Value {
        let result_type =
            DataType::Struct(fields.iter().map(|(name, value)| types::field(name, value.data_type.clone())).collect());
        kernel!(self, "struct", fields.into_iter().map(|(_, value)| value), result_type, |batch| {
            let DataType::Struct(fields) = batch.result_type else { bail!("a struct has lost its type") };
            shared(StructArray::try_new_with_length(fields.clone(), batch.columns.to_vec(), None, batch.rows)?)
        })
    }

    /// Plans `value.name`. Returns the field's name, as the type spells it, and its value.
    pub fn field(&self, value: Value, name: &str) -> Result<(String, Value)> {
        let mut holder = &value.data_type;
        while let DataType::List(element) = holder {
            holder = element.data_type();
        }
        match holder {
            DataType::Struct(fields)
                if fields.iter().filter(|field| base::names::same(field.name(), name)).count() > 1 =>
            {
                Err(error!("the field `{name}` is ambiguous").hint(crate::bind::DUPLICATE_NAMES_HINT))
            }
            DataType::Struct(fields) => {
                let (at, field) = types::find(fields, "field", &Name { text: name.to_owned(), span: None })?;
                Ok((field.name().clone(), self.field_at(value.clone(), at)?))
            }
            DataType::Map(..) => Ok((name.to_owned(), self.subscript(value, name.into())?)),
            // An XML element is plain text in a file where it never has attributes.
            _ if name.eq_ignore_ascii_case("_VALUE") => Ok(("_VALUE".to_owned(), value)),
            _ => bail!("{} has no field `{name}`", value.type_name()),
        }
    }

    pub(super) fn field_at(&self, value: Value, at: usize) -> Result<Value> {
        let result_type = child(&new_empty_array(&value.data_type), at)?.data_type().clone();
        Ok(kernel!(self, "field", [value, (at as i32).into()], result_type, |batch| {
            match batch.columns[1].as_primitive::<Int32Type>().values().first() {
                Some(at) => child(&batch.columns[0], *at as usize),
                None => Ok(new_empty_array(batch.result_type)),
            }
        }))
    }

    pub fn fields(&self, value: &Value) -> Result<Vec<(String, Value)>> {
        let DataType::Struct(fields) = &value.data_type else {
            bail!("expected a struct, found {}", value.type_name())
        };
        fields
            .iter()
            .enumerate()
            .map(|(at, field)| Ok((field.name().clone(), self.field_at(value.clone(), at)?)))
            .collect()
    }

    /// Plans `value[index]`.
    pub fn subscript(&self, value: Value, index: Value) -> Result<Value> {
        match (&value.data_type, index.literal_text()) {
            (DataType::Map(..), _) => self.call("#map_value", vec![value, index]),
            (DataType::Struct(_), Some(name)) => Ok(self.field(value, name)?.1),
            (DataType::List(element), Some(name)) if element.data_type().is_nested() => Ok(self.field(value, name)?.1),
            _ => self.call("#subscript", vec![value, index]),
        }
    }
}
