//! Columns whose values are in the names of folders: `day=2024-01-05`.

use std::sync::Arc;

use base::time::Tz;
use base::{Result, error, names};
use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::common::ScalarValue;
use types::{Caster, Spelling, Spellings, Strictness};

use super::Input;

pub struct Partitions {
    pub fields: Vec<FieldRef>,
    /// One array for each field, with a value for each file.
    columns: Vec<ArrayRef>,
}

impl Partitions {
    /// Finds the partition columns of the inputs. A key that is also a column of the files is read from the files.
    /// `declared` may give the types.
    pub fn of(inputs: &[Arc<Input>], in_files: &Fields, declared: Option<&Fields>, zone: Tz) -> Result<Self> {
        let mut partitions = Self { fields: Vec::new(), columns: Vec::new() };
        for (key, _) in inputs.iter().flat_map(|input| &input.partition) {
            let lacks_key = |input: &&Arc<Input>| input.partition.iter().all(|(own, _)| !names::same(own, key));
            if let Some(other) = inputs.iter().find(lacks_key).filter(|_| types::position(in_files, key).is_some()) {
                return Err(error!(
                    "`{key}` is a column of some files and a folder above others, but not above {}",
                    other.name
                )
                .hint("load the two kinds apart, and join them with `union all`"));
            }
            if in_files.iter().chain(&partitions.fields).any(|field| names::same(field.name(), key)) {
                continue;
            }
            let value = |input: &Arc<Input>| {
                input.partition.iter().rfind(|(own, _)| names::same(own, key)).and_then(|(_, value)| value.clone())
            };
            let texts: StringViewArray = inputs.iter().map(value).collect();
            let spelling = texts
                .iter()
                .flatten()
                .fold(Spelling::Nothing, |all, text| all.and(Spelling::of(text, &Spellings::default())));
            let given = declared.and_then(|fields| Some(fields[types::position(fields, key)?].data_type().clone()));
            // Versions such as 1.1 and 1.10 are not one number.
            let spelt = spelling.data_type(zone);
            let inferred = if spelt.is_floating() { types::TEXT } else { spelt };
            let data_type = given.unwrap_or(inferred);
            let column = Caster::new(zone, Strictness::Exact).cast(&(Arc::new(texts) as ArrayRef), &data_type);
            partitions.columns.push(column.map_err(|error| error.within(format_args!("the folders `{key}=`")))?);
            partitions.fields.push(types::field(key, data_type));
        }
        Ok(partitions)
    }

    /// Returns the declared columns without those that come from folder names.
    pub fn without(declared: &Fields, inputs: &[Arc<Input>]) -> Fields {
        let is_folder =
            |name: &str| inputs.iter().flat_map(|input| &input.partition).any(|(key, _)| names::same(key, name));
        declared.iter().filter(|field| !is_folder(field.name())).cloned().collect()
    }

    pub fn values(&self, file: usize) -> Result<Vec<ScalarValue>> {
        Ok(self.columns.iter().map(|column| ScalarValue::try_from_array(column, file)).collect::<Result<_, _>>()?)
    }
}
