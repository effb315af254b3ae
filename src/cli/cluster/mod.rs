//! `tailrace scheduler`, `tailrace executor` and `--cluster`.

#[cfg_attr(not(feature = "cluster"), path = "missing.rs")]
mod commands;

use std::net::SocketAddr;

use clap::Args;
pub use commands::client;

#[derive(Args)]
pub struct Scheduler {
    /// Any address but loopback needs the variable TAILRACE_CLUSTER_TOKEN
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50050")]
    listen: SocketAddr,
}

#[derive(Args)]
pub struct Executor {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT")]
    scheduler: String,
    /// Where other executors and drivers fetch its output. Any address but loopback needs TAILRACE_CLUSTER_TOKEN
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// The name by which they reach this machine [default: that of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// Tasks that run at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Memory past which work spills to disk, such as 2GB [default: most of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = crate::arguments::bytes)]
    memory_limit: Option<usize>,
}
