//! Splits a script at its semicolons, and drops its comments.

use base::{Quoting, Result, Text, error};

/// Whether a statement is a query, whose text follows Spark's rules and not the script's.
pub fn is_query(statement: &str) -> bool {
    let statement = statement.trim_start();
    let word = statement.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
    statement.starts_with('(') || ["select", "with", "values"].iter().any(|start| word.eq_ignore_ascii_case(start))
}

pub fn statements(script: &Text) -> Result<Vec<Text>> {
    let bytes = script.as_bytes();
    let mut statements = Vec::new();
    let mut current = Text::default();
    let (mut at, mut copied) = (0, 0);
    while at <= bytes.len() {
        let byte = bytes.get(at).copied().unwrap_or(b';');
        let unclosed = |what: &str| error!("this {what} is never closed").at(script.span_of(at..at + 1));
        if let Some(end) = script.comment_end(at) {
            if end > bytes.len() {
                return Err(unclosed("comment"));
            }
            current.push_slice(script, copied..at);
            current.push_as(" ", script, at);
            (at, copied) = (end, end);
        } else if b"'\"`".contains(&byte) {
            current.push_slice(script, copied..at);
            let quoting = if is_query(&current) { Quoting::SPARK_SQL } else { Quoting::SCRIPT };
            (copied, at) = (at, script.quoted_end(at, quoting).ok_or_else(|| unclosed("quote"))?);
        } else if byte == b';' {
            current.push_slice(script, copied..at);
            let statement = std::mem::take(&mut current);
            let start = statement.len() - statement.trim_start_matches(is_space).len();
            let end = statement.trim_end_matches(is_space).len();
            if start < end {
                statements.push(statement.slice(start..end));
            }
            (at, copied) = (at + 1, at + 1);
        } else {
            at = script.placeholder_end(at).unwrap_or(at + 1);
        }
    }
    Ok(statements)
}

/// Counts a byte-order mark as space, since editors put one at the start of a file.
fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}
