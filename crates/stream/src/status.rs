//! How a stream is doing.

use std::fmt;

/// A stream's progress. The row counts start from zero each time the stream starts.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub name: String,
    /// The number of the last batch, counted since the stream first started.
    pub batch: u64,
    pub rows_read: u64,
    pub rows_written: u64,
    pub late_rows: u64,
    /// The size of the state's files in the checkpoint.
    pub state_bytes: u64,
    pub watermark: Option<String>,
    /// The files, messages or rows that have arrived and are yet to be read.
    pub lag: u64,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, batch, rows_read, rows_written, late_rows, state_bytes, watermark, lag } = self;
        let state = match *state_bytes {
            bytes @ ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
            bytes => format!("{:.1} MB", bytes as f64 / 1e6),
        };
        write!(f, "{name}: batch {batch}, {rows_read} rows in, {rows_written} out, {late_rows} late, state {state}")?;
        if let Some(watermark) = watermark {
            write!(f, ", watermark {watermark}")?;
        }
        write!(f, ", lag {lag}")
    }
}
