//! The inferred structure of nested values: what has been seen at each place in the records.

use base::time::Tz;
use base::{Result, names};
use datafusion::arrow::datatypes::DataType;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::node::check_width;
use crate::Spelling;
use crate::spark::{self, TEXT};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Scalar(Spelling),
    /// `repeats` says whether any list had more than one element.
    List {
        element: Box<Shape>,
        repeats: bool,
    },
    Struct(Vec<(String, Shape)>),
    /// The values are of several kinds, such as objects and numbers. They must be read again, as their JSON text.
    Mixed,
}

impl Default for Shape {
    fn default() -> Self {
        Self::Scalar(Spelling::Nothing)
    }
}

impl Shape {
    pub fn and(self, other: Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Scalar(Spelling::Nothing), only) | (only, Self::Scalar(Spelling::Nothing)) => only,
            (Self::Scalar(a), Self::Scalar(b)) => Self::Scalar(a.and(b)),
            (Self::List { element: a, repeats }, Self::List { element: b, repeats: also }) => {
                Self::List { element: Box::new(a.and(*b)?), repeats: repeats || also }
            }
            (Self::Struct(mut fields), Self::Struct(others)) => {
                let known: HashMap<String, usize> = fields.iter().map(|(name, _)| name.clone()).zip(0..).collect();
                for (name, other) in others {
                    match known.get(&name) {
                        Some(&at) => fields[at].1 = std::mem::take(&mut fields[at].1).and(other)?,
                        None => fields.push((name, other)),
                    }
                }
                check_width(fields.len())?;
                Self::Struct(fields)
            }
            _ => Self::Mixed,
        })
    }

    pub fn has_mixed(&self) -> bool {
        match self {
            Self::Scalar(_) => false,
            Self::List { element, .. } => element.has_mixed(),
            Self::Struct(fields) => fields.iter().any(|(_, field)| field.has_mixed()),
            Self::Mixed => true,
        }
    }

    /// Returns the type of JSON values of this shape. An object that never has a field is the text `{}`.
    pub fn json_type(&self, zone: Tz) -> DataType {
        match self {
            Self::Scalar(spelling) => match spelling.data_type(zone) {
                DataType::Int32 => DataType::Int64,
                other => other,
            },
            Self::List { element, .. } => spark::list_of(element.json_type(zone)),
            Self::Struct(fields) if !fields.is_empty() => {
                DataType::Struct(fields.iter().map(|(name, field)| spark::field(name, field.json_type(zone))).collect())
            }
            _ => TEXT,
        }
    }

    /// Returns the type of XML elements of this shape, in which every child was read as a list of structs. `leaf_type`
    /// gives the type of the text at a path, which is `path` followed by a dot and a name for each step down.
    pub fn xml_type(&self, value_tag: &str, path: &str, leaf_type: &impl Fn(&str) -> DataType) -> DataType {
        let field_type = |name: &str, field: &Self| field.xml_type(value_tag, &format!("{path}.{name}"), leaf_type);
        match self {
            Self::Scalar(_) => leaf_type(path),
            Self::List { element, repeats: true } => spark::list_of(element.xml_type(value_tag, path, leaf_type)),
            Self::List { element, .. } => element.xml_type(value_tag, path, leaf_type),
            Self::Struct(fields) => match &fields[..] {
                [] => TEXT,
                [(name, only)] if names::same(name, value_tag) => field_type(name, only),
                _ => DataType::Struct(
                    fields.iter().map(|(name, field)| spark::field(name, field_type(name, field))).collect(),
                ),
            },
            Self::Mixed => TEXT,
        }
    }
}
