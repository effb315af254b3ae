//! `set … where type="conf"`. A setting is kept as a variable of its name.

use base::options::Name;
use base::{Error, Result, Text, error, names};
use script::TIME_ZONE;

pub const PARTITION_OVERWRITE: &str = "spark.sql.sources.partitionOverwriteMode";

/// Settings that would change answers, each with the one value that Tailrace has.
const FIXED: [(&str, &str); 2] = [("spark.sql.ansi.enabled", "true"), ("spark.sql.caseSensitive", "false")];
/// Settings that only tune Spark start with one of these.
const TUNING: [&str; 9] = [
    "spark.sql.shuffle.",
    "spark.sql.adaptive.",
    "spark.sql.autoBroadcastJoinThreshold",
    "spark.sql.broadcastTimeout",
    "spark.sql.files.",
    "spark.sql.crossJoin.",
    "spark.default.parallelism",
    "spark.executor.",
    "spark.driver.",
];

/// Gives a note for a setting that has no effect.
pub fn check(name: &Name, value: &Text) -> Result<Option<String>> {
    let is = |known: &str| names::same(known, &name.text);
    match FIXED.iter().find(|(known, _)| is(known)) {
        Some((known, only)) if !names::same(only, value) => Err(error!("`{known}` is always {only}").at(value.span())),
        Some(_) => Ok(None),
        None if is(TIME_ZONE) || is(PARTITION_OVERWRITE) => Ok(None),
        None if TUNING.iter().any(|start| name.text.starts_with(start)) => {
            Ok(Some(format!("the setting {} has no effect", name.text)))
        }
        None => Err(Error::unknown("setting", &name.text, [TIME_ZONE, PARTITION_OVERWRITE]).at(name.span)),
    }
}
