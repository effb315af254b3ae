//! What every other crate shares. It is free of DataFusion, so that it builds in seconds.
//!
//! A script is recorded in [`Sources`], which returns it as [`Text`] that knows where each byte was written. A
//! statement's [`options`](mod@options) are parsed from that text, with the help of [`names`], [`number`] and [`time`],
//! and [`guard`] checks the paths that it opens. If the statement fails, its [`Error`] carries a [`Span`], which is
//! turned into a [`Location`] for display, with the [`Secrets`] hidden.

mod error;
pub mod guard;
pub mod names;
pub mod number;
pub mod options;
mod secrets;
mod sources;
mod text;
pub mod time;

pub use error::{At, Cause, Error, ErrorKind, Result, Span};
pub use secrets::Secrets;
pub use sources::{Location, Sources};
pub use text::{Quoting, Text};
