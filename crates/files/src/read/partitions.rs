//! Columns whose values are in the names of folders: `day=2024-01-05`.

use std::path::Path;
use std::sync::Arc;

use base::time::Tz;
use base::{Result, error, names};
use data::{Caster, Spelling, Spellings, Strictness, types};
use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::common::ScalarValue;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str};

use super::Input;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'*')
    .add(b'/')
    .add(b':')
    .add(b'=')
    .add(b'?')
    .add(b'\\')
    .add(b'[')
    .add(b']')
    .add(b'^')
    .add(b'{');

pub fn parse(folder: &str) -> Option<(String, Option<String>)> {
    let (key, value) = folder.split_once('=').filter(|(key, _)| !key.is_empty())?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decoded(key), (value != NULL).then(|| decoded(value))))
}

/// Returns the folder above the partitions that `folder` is in, which is `folder` itself if that is no partition.
pub fn root(folder: &Path) -> &Path {
    let is_partition = |folder: &Path| folder.file_name().is_some_and(|name| parse(&name.to_string_lossy()).is_some());
    folder.ancestors().find(|above| !is_partition(above)).unwrap_or(folder)
}

pub fn folder(key: &str, value: Option<&str>) -> String {
    let escaped = |text: &str| {
        let escape = |c: char| {
            if c.is_ascii() { percent_encoding::percent_encode(&[c as u8], ESCAPED).to_string() } else { c.into() }
        };
        text.chars().map(escape).collect::<String>()
    };
    let value =
        value.map_or(NULL.into(), |value| if value == NULL { value.replacen('_', "%5F", 1) } else { escaped(value) });
    // A leading dot would hide the folder.
    let key = escaped(key);
    format!("{}={value}", key.strip_prefix('.').map_or(key.clone(), |rest| format!("%2E{rest}")))
}

pub struct Partitions {
    pub fields: Vec<FieldRef>,
    /// A value for each file.
    columns: Vec<ArrayRef>,
}

impl Partitions {
    /// A folder's key that is a column of the files too is left to the files. `declared` may give types.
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
            let inferred =
                Some(spelling.data_type(zone)).filter(|inferred| !inferred.is_floating()).unwrap_or(types::TEXT);
            let data_type = given.unwrap_or(inferred);
            let column = Caster::new(zone, Strictness::Exact).cast(&(Arc::new(texts) as ArrayRef), &data_type);
            partitions.columns.push(column.map_err(|error| error.within(format_args!("the folders `{key}=`")))?);
            partitions.fields.push(types::field(key, data_type));
        }
        Ok(partitions)
    }

    /// The declared columns that the files themselves hold.
    pub fn without(declared: &Fields, inputs: &[Arc<Input>]) -> Fields {
        let is_folder =
            |name: &str| inputs.iter().flat_map(|input| &input.partition).any(|(key, _)| names::same(key, name));
        declared.iter().filter(|field| !is_folder(field.name())).cloned().collect()
    }

    pub fn values(&self, file: usize) -> Result<Vec<ScalarValue>> {
        Ok(self.columns.iter().map(|column| ScalarValue::try_from_array(column, file)).collect::<Result<_, _>>()?)
    }
}
