//! Sources and sinks whose other end is the script itself: its tables, its output and its code.
//!
//! A stream can run on these alone. [`mock`] cuts one of the script's tables into micro-batches. Each batch then goes
//! to [`console`], which prints it, or to [`custom`], which runs a script on it. Both act only when the batch commits.

mod console;
mod custom;
mod mock;

pub use console::Console;
pub use custom::Custom;
pub use mock::MockStream;
