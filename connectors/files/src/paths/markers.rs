//! Recognises folders that belong to a table format, such as Delta.
//!
//! Such a table's log says which files count. Read as plain files, it would give rows that were deleted, and its other
//! readers would not see files that a save adds.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use base::{Error, Result, error};

use super::partitions;

/// The names of log folders, each with the kind of table that it shows its parent to be.
const LOGS: [(&str, &str); 3] =
    [("_delta_log", "a Delta table"), ("_spark_metadata", "a Spark stream's output"), (".hoodie", "a Hudi table")];
/// An Iceberg table keeps its files in the first of these folders, and its log in the second.
pub const ICEBERG_DATA: &str = "data";
pub const ICEBERG_LOG: &str = "metadata";

pub fn is_log(name: &str) -> bool {
    LOGS.iter().any(|(log, _)| *log == name)
}

/// Returns the paths at which a log would claim the files of `folder`.
pub fn places(folder: &Path) -> Vec<PathBuf> {
    let root = partitions::root(folder);
    let table = folder.ancestors().take_while(|above| above.starts_with(root));
    let logs = table.flat_map(|above| LOGS.map(|(log, _)| above.join(log)));
    let data = folder.ancestors().filter(|above| above.ends_with(ICEBERG_DATA));
    logs.chain(data.map(|data| data.with_file_name(ICEBERG_LOG))).collect()
}

/// Refuses an existing folder at one of the [`places`] if it is a table's log. `names` are its entries, and `shown` is
/// its name in the error.
pub fn check(place: &Path, names: impl IntoIterator<Item = String>, shown: impl Display) -> Result<()> {
    let is_snapshot = |name: String| name.trim_end_matches(".gz").ends_with(".metadata.json");
    match LOGS.iter().find(|(log, _)| place.ends_with(log)) {
        Some((_, table)) => Err(refusal(table, shown)),
        None if names.into_iter().any(is_snapshot) => Err(refusal("an Iceberg table", shown)),
        None => Ok(()),
    }
}

/// Refuses a folder on a disk that belongs to a table format. The path must be absolute, and need not exist.
pub fn check_on_disk(folder: &Path) -> Result<()> {
    for place in places(folder) {
        if base::guard::check(&place).is_ok() && place.is_dir() {
            let entries = place.read_dir().into_iter().flatten().flatten();
            check(&place, entries.map(|entry| entry.file_name().to_string_lossy().into_owned()), place.display())?;
        }
    }
    Ok(())
}

fn refusal(table: &str, marker: impl Display) -> Error {
    error!("{marker} shows that this is {table}, and not a folder of plain files")
        .hint("only its log says which files count, so use a program that knows the format, or another path")
}
