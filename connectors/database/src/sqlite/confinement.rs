//! SQLite's own ways to name a file, which a script on a server may not use.

use std::sync::LazyLock;

use base::{Result, guard};
use regex::Regex;

/// Matches SQL that names a file. A statement starts the text or follows a semicolon. Quotes are ignored, so they
/// cannot hide a statement.
static NAMES_A_FILE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(
        r"(?is)(^|;)([\s\x{feff}]|--[^\n]*\n|/\*.*?\*/)*(attach\b|vacuum\b.*\binto\b)|(temp|data)_store_directory",
    )
});

pub fn check_file(path: &str) -> Result<()> {
    match guard::is_confined() && path.starts_with("file:") {
        true => Err(guard::refusal("a SQLite URL with `file:`").hint("give the file's path alone")),
        false => guard::check(path),
    }
}

/// Returns the SQL as it is, or fails if the process is confined and the SQL names a file.
pub fn checked(sql: &str) -> Result<&str> {
    match guard::is_confined() && NAMES_A_FILE.as_ref().map_err(Clone::clone)?.is_match(sql) {
        true => Err(guard::refusal("SQLite's `attach`, `vacuum into` or `temp_store_directory`")
            .hint("reach another database with a `connect` of its own")),
        false => Ok(sql),
    }
}
