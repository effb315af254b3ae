//! Spark's types on Arrow columns: exact casts, text forms, and the one reader of text that spells a value.
//!
//! A column of a file arrives as text in a [`TextBuilder`], or in a [`tree::Node`] if it is nested. Its type is either
//! declared ([`parse_schema`]) or inferred by a [`Survey`] of its values. A [`Caster`] then converts the text to that
//! type. [`compact()`] trims the column's buffers before it is kept or spilled, and [`format`](mod@format) turns its
//! values back into text for output.

mod cast;
mod compact;
mod ddl;
pub mod format;
mod spark;
mod spelling;
mod text_builder;
pub mod tree;

pub use cast::{Caster, Strictness, divide_rounding, first_lost, retype, scaled_double};
pub use compact::{compact, compact_batch, slice_bytes};
pub use datafusion::arrow;
pub use ddl::{from_mlsql, parse_schema, parse_type};
pub use spark::*;
pub use spelling::{Convention, DecimalMark, Presumption, Spelling, Spellings, Survey, is_dash};
pub use text_builder::TextBuilder;
