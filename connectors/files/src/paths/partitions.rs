//! The names of partition folders, such as `day=2024-01-05`, escaped as Hive and Spark do.

use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str};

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

/// Splits a folder's name into its column and its value, which may be null. Returns None for an ordinary folder.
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

/// Returns the name of the folder in which column `key` has `value`.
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
