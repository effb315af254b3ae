//! Spark's settings. Each is kept as a variable of its name.

use base::{Error, Result, error, names};
use script::{TIME_ZONE, is_setting};

const PARTITION_OVERWRITE: &str = "spark.sql.sources.partitionOverwriteMode";

/// The settings that a script can change.
const HONOURED: [&str; 2] = [TIME_ZONE, PARTITION_OVERWRITE];
/// Ignoring one of these would change answers without a sign, so each takes only the value that Tailrace has.
const FIXED: [(&str, &str); 8] = [
    ("spark.sql.ansi.enabled", "true"),
    ("spark.sql.ansi.doubleQuotedIdentifiers", "false"),
    ("spark.sql.caseSensitive", "false"),
    ("spark.sql.decimalOperations.allowPrecisionLoss", "true"),
    ("spark.sql.groupByOrdinal", "true"),
    ("spark.sql.orderByOrdinal", "true"),
    ("spark.sql.parser.escapedStringLiterals", "false"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
];
/// A name within this edit distance of a setting above is a typo. None of Spark's other settings is this close.
const MAX_TYPOS: usize = 3;

/// Checks a setting's name, and its value if that is known. Returns a note for a setting that has no effect.
pub fn check(name: &str, value: Option<&str>) -> Result<Option<String>> {
    if HONOURED.iter().any(|known| names::same(known, name)) {
        return Ok(None);
    }
    if let Some((known, only)) = FIXED.iter().find(|(known, _)| names::same(known, name)) {
        if value.is_some_and(|value| !names::same(only, value.trim())) {
            return Err(error!("`{known}` is always {only}"));
        }
        return Ok(None);
    }
    if let Some(meant) = HONOURED.into_iter().chain(FIXED.map(|(known, _)| known)).find(|known| misspells(name, known))
    {
        return Err(error!("unknown setting `{name}`").hint(format!("did you mean `{meant}`?")));
    }
    if !is_setting(name) {
        return Err(Error::unknown("setting", name, HONOURED));
    }
    Ok(Some(format!("the setting {name} has no effect")))
}

/// Whether the name has a few wrong letters, or only leaves out parts before the last, as `spark.sql.timeZone` does.
fn misspells(name: &str, known: &str) -> bool {
    let (name, known) = (names::fold(name), names::fold(known));
    let leaves_parts_out = name.rsplit('.').next() == known.rsplit('.').next()
        && name.split('.').all(|part| known.split('.').any(|own| own == part));
    leaves_parts_out || names::distance(&name, &known) <= MAX_TYPOS
}
