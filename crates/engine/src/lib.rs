//! Runs scripts.
//!
//! Follow `save append t as jdbc.`shop.golden`;` from text to result. [`Session::run`] first surveys the whole
//! script ([`survey`]), so that a syntax or option error anywhere stops it before anything has happened. It then
//! takes the statements one by one ([`statements`]). Most only build a logical plan and give it a name. A `save`
//! hands its plan to a sink, which asks the [`Runner`] for the rows; just before that, database tables that
//! later statements still need are frozen ([`snapshots`]). A `save` of a stream is only noted, and starts when
//! the script has ended ([`streams`]).
//!
//! Not goals: a catalog that outlives the session, and transactions across several saves.

mod branches;
mod catalog;
mod chains;
mod cluster;
mod extension;
mod extensions;
mod jobs;
mod memory;
mod panics;
mod reference;
mod runner;
mod session;
mod snapshots;
mod statements;
mod streams;
mod survey;
mod vocabulary;

pub use branches::Outlook;
pub use cluster::Cluster;
pub use data::plan::Runner;
pub use extension::{About, Context, Extension, Subject};
pub use files::{CsvLines, JsonLines, TextFormat};
pub use jobs::{RunningJob, Supervisor};
pub use memory::machine_memory;
pub use operators::Exchange;
pub use panics::{Trap, panic_error};
pub use reference::reference_pages;
pub use runner::{Settings, task_context};
pub use session::{Event, Rows, Script, Session, StatementReport, Unchecked};
pub use stream::{Control, Status};
pub use vocabulary::{Term, Token, TokenKind, Vocabulary, is_complete, tokens};
