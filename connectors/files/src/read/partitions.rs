//! Columns whose values are in the names of folders: `day=2024-01-05`.

use std::sync::Arc;

use base::time::Tz;
use base::{Result, error, names};
use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlan, when};
use runtime::plan::{self, column};
use types::{Caster, Spelling, Spellings, Strictness};

use super::Input;

/// Starts the hidden name of a folder's value for a column that the files have too.
const OF_FOLDER: &str = runtime::private_name!("folder:");

/// Gives a row its folder's value in each column for which its file has none, and drops the hidden columns.
pub fn fill_from_folders(table: LogicalPlan) -> Result<LogicalPlan> {
    let names: Vec<_> = table.schema().fields().iter().map(|field| field.name().clone()).collect();
    if !names.iter().any(|name| name.starts_with(OF_FOLDER)) {
        return Ok(table);
    }
    let mut columns = Vec::new();
    for name in names.iter().filter(|name| !name.starts_with(OF_FOLDER)) {
        let of_folder = format!("{OF_FOLDER}{name}");
        columns.push(if names.contains(&of_folder) {
            when(column(name).is_null(), column(of_folder)).otherwise(column(name))?.alias(name)
        } else {
            column(name)
        });
    }
    plan::project(table, columns)
}

pub struct Partitions {
    pub fields: Vec<FieldRef>,
    /// One array for each field, with a value for each file.
    columns: Vec<ArrayRef>,
}

impl Partitions {
    /// Finds the partition columns of the inputs. `declared` may give the types.
    ///
    /// A key that is also a column of the files gets a hidden name, for [`fill_from_folders`].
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
            let stored = types::position(in_files, key).map(|at| &in_files[at]);
            let name = stored.map_or(key.clone(), |field| format!("{OF_FOLDER}{}", field.name()));
            if partitions.fields.iter().any(|field| names::same(field.name(), &name)) {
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
            let data_type = stored.map(|field| field.data_type().clone()).or(given).unwrap_or(inferred);
            let column = Caster::new(zone, Strictness::Exact).cast(&(Arc::new(texts) as ArrayRef), &data_type);
            // Names that do not fit the files' column, as `day=week1` above dates, are not its values.
            if stored.is_some() && column.is_err() {
                continue;
            }
            partitions.columns.push(column.map_err(|error| error.within(format_args!("the folders `{key}=`")))?);
            partitions.fields.push(types::field(&name, data_type));
        }
        Ok(partitions)
    }

    /// Leaves out the hidden values of each column that every file has.
    pub fn drop_unneeded(&mut self, is_in_every_file: impl Fn(&str) -> bool) {
        let all = std::mem::take(&mut self.fields).into_iter().zip(std::mem::take(&mut self.columns));
        let needed = all.filter(|(field, _)| !field.name().strip_prefix(OF_FOLDER).is_some_and(&is_in_every_file));
        (self.fields, self.columns) = needed.unzip();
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
