//! Nested values of unknown type, read in one pass.
//!
//! A plan's types are fixed before it runs, and a pass only to find them would double the time. So each piece of
//! input is read into a [`Node`], which takes whatever comes and keeps doubtful scalars as their text. The pieces'
//! [`Shape`]s are then joined, and each piece is brought to the type that holds them all ([`conform`]).

mod conform;
mod json;
mod node;
mod shape;

pub use conform::{PATTERN_HINT, conform};
pub use json::{parse_json, read_json};
pub use node::Node;
pub use shape::Shape;

/// The deepest that a JSON or an XML record may nest.
pub const MAX_NESTING: usize = 100;
