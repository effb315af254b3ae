//! Distinct, merge, overlap and explode as DataFusion plan nodes.
//!
//! Each operator's folder declares its options and has a `plan` function, which checks them against the input
//! and puts a [`node::Operator`], which is plain data, on top of it. [`OperatorPlanner`] turns that into an
//! [`OperatorExec`], which runs it. The first three operators work key by key and share the machinery of [`keyed`],
//! which spreads keys over threads and spills to disk; explode works batch by batch. [`matching`] uses that machinery too,
//! but runs at once and is no node.

mod blanks;
pub mod distinct;
mod exec;
pub mod explode;
mod input_order;
mod inspect;
pub mod keyed;
pub mod matching;
pub mod merge;
mod node;
mod order;
pub mod overlap;
mod reading;
mod survey;

pub use exec::OperatorExec;
pub use input_order::{HIDDEN, Ordered, RANK, by_partition, in_input_order};
pub use inspect::exploding;
pub use keyed::normalise;
pub use node::{Exchange, OperatorPlanner, Streaming, streaming};
