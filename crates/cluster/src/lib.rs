//! Runs plans on an Apache Ballista cluster.
//!
//! Follow a statement from the driver to its rows. The driver plans it as it would alone, and [`stages`] cuts the
//! plan at its shuffles into [`fragment`]s. The [`client`] sends these to the [`scheduler`], where Ballista makes
//! tasks of them. Each [`executor`] asks for tasks, runs them, and serves their output to the next. The driver then
//! fetches the last output whole, so a job that loses an executor can be run again before anyone has seen a row.
//!
//! Not goals: several schedulers, and recovering part of a job.

mod client;
mod codec;
mod executor;
mod fragment;
mod network;
mod opening;
mod protocol;
mod scheduler;
mod stages;
mod token;

pub use client::Client;
pub use executor::Executor;
pub use network::Network;
pub use scheduler::Scheduler;
