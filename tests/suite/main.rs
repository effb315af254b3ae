//! All tests that need the engine, in one executable, since each would take long to link.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api;
mod cases;
mod cluster;
mod command_line;
mod databases;
mod examples;
mod execution;
mod files;
mod http;
mod layers;
mod memory;
mod panics;
mod prompt;
mod properties;
mod python;
mod queries;
mod s3;
mod secrets;
mod snapshots;
mod spark;
mod streams;
mod support;
mod terminal;
mod unattended;
