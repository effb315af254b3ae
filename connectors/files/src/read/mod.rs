//! What all formats share when they read: listing a path, holding its files, scanning them, and handling bad rows.

pub mod bad_rows;
mod disk;
pub(crate) mod field_names;
pub(crate) mod heading;
pub(crate) mod inference;
mod input;
mod listing;
pub mod nested;
pub(crate) mod nested_inference;
pub mod partitions;
pub mod scan;
pub mod share;
pub(crate) mod totals;
pub(crate) mod typed;
mod walk;
pub mod window;

use std::sync::Arc;

use base::options::Options;
pub use disk::open_for_writing;
pub use input::Input;
pub use listing::{Found, find, inputs_of, list};
use runtime::plan::Runner;
pub(crate) use walk::relative_files;

/// The files of one `load`.
pub struct Load<'a> {
    /// The files in input order. There is at least one.
    pub inputs: Vec<Arc<Input>>,
    pub options: &'a Options,
    pub runner: &'a dyn Runner,
    /// Whether this is only a check, in which nothing may be written, not even bad records.
    pub is_check: bool,
}
