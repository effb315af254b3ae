//! What all readers share.

pub mod flaws;
mod input;
mod listing;
pub mod nested;
pub mod partitions;
pub mod scan;
pub mod window;

pub use input::Input;
pub use listing::{is_hidden, list, relative_files};
