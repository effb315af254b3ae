//! What a run tells its caller: events as it goes, and a report on each statement.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use serde::Serialize;
use stream::Status;

/// Something that a run reports to its listener while it works.
pub enum Event<'a> {
    /// A statement starts, such as `save golden`.
    Started(&'a str),
    /// Something happened to some rows that the user should know of.
    Note(&'a str),
    /// The script prints this line with `!println`.
    Printed(&'a str),
    /// The script saves these rows to the console.
    Rows(&'a RecordBatch),
    /// A stream has polled its sources, and processed any new rows.
    Streaming(&'a Status),
}

pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone, Debug, Serialize)]
pub struct StatementReport {
    pub file: String,
    pub line: usize,
    /// The statement's kind and table, without its options.
    pub statement: String,
    pub seconds: f64,
    pub rows_read: u64,
    pub rows_written: u64,
    pub rows_skipped: u64,
    pub bad_rows: u64,
    pub notes: Vec<String>,
}
