//! Runs scripts.
//!
//! Follow a `save` from text to result. [`Session::run`] ([`run`]) first surveys the whole script ([`survey`]), so that
//! a syntax or option error anywhere stops it before anything has happened. It then takes the statements one by one
//! ([`statements`]). Most only build a logical plan and give it a name ([`catalog`]). A `save` hands its plan to a
//! connector's sink, which asks the [`Runner`] for the rows. Just before that, the live tables that later statements
//! still need ([`outline`]) are copied ([`snapshots`]). A `save` of a stream is only queued, and starts when the script
//! has ended ([`streams`]).
//!
//! The engine names no format: whoever makes a session gives it its connectors. [`session`] holds only state, and the
//! modules that act on that state import it, never the other way round.
//!
//! Not goals: a catalog that outlives the session, and transactions across several saves.

mod branches;
mod catalog;
mod chains;
mod events;
mod extensions;
mod host;
mod outline;
mod panics;
mod recipes;
mod reference;
mod run;
mod runner;
mod session;
mod snapshots;
mod statements;
mod streams;
mod supervisor;
mod survey;
mod vocabulary;

pub use branches::ScriptPreview;
pub use events::{Event, StatementReport};
pub use operators::Exchange;
pub use panics::{PanicTrap, panic_error};
pub use reference::reference_pages;
pub use run::{Rows, Script};
pub use runner::{Cluster, Settings, machine_memory, share_memory, task_context};
pub use runtime::plan::Runner;
pub use session::Session;
pub use stream::{Control, Status};
pub use supervisor::{RunningJob, Supervisor};
pub use survey::Unchecked;
pub use vocabulary::{Term, Token, TokenKind, Vocabulary, is_complete, tokens};
