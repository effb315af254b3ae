//! What all readers share.

mod disk;
pub(crate) mod field_names;
pub mod flaws;
pub(crate) mod heading;
pub(crate) mod inference;
mod input;
mod listing;
pub(crate) mod markers;
pub mod nested;
pub mod partitions;
pub mod scan;
pub mod share;
pub(crate) mod totals;
pub(crate) mod typed;
mod walk;
pub mod window;

pub use disk::open_for_writing;
pub(crate) use disk::read_range;
pub use input::Input;
pub use listing::{Found, find, inputs_of, is_hidden, list};
pub(crate) use listing::{WILDCARDS, alternatives};
pub(crate) use walk::relative_files;
