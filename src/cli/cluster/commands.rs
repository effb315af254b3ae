//! Starts a cluster's processes, and a driver's client.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use cluster::Network;
use tailrace::{Cluster, Result, Settings};
use tokio::signal::unix::{SignalKind, signal};

use super::{Executor, Scheduler};

pub fn client(scheduler: &str) -> Result<Arc<dyn Cluster>> {
    Ok(Arc::new(cluster::Client::new(scheduler, Network::from_environment()?)?))
}

fn tell(news: &str) {
    writeln!(std::io::stderr(), "{news}").ok();
}

/// Serves until Ctrl-C or SIGTERM.
fn serve(work: impl Future<Output = Result<()>>) -> Result<()> {
    // Tasks have threads of their own, so these only move messages and shuffle files.
    let runtime = crate::runtime(2)?;
    let outcome = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            outcome = work => outcome,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    outcome
}

impl Scheduler {
    pub fn run(&self) -> Result<()> {
        serve(async {
            let scheduler = cluster::Scheduler::listen(self.listen, Network::from_environment()?)?;
            tell(&format!("scheduler listening on {}", scheduler.address()?));
            scheduler.serve().await
        })
    }
}

impl Executor {
    pub fn run(&self) -> Result<()> {
        // Only this variable sets the stack of the threads on which Ballista runs tasks.
        const STACK_VARIABLE: &str = "RUST_MIN_STACK";
        if std::env::var_os(STACK_VARIABLE).is_none() {
            let mut again = Command::new(std::env::current_exe()?);
            again.args(std::env::args_os().skip(1)).env(STACK_VARIABLE, (crate::STACK_BYTES / 4).to_string());
            return Err(again.exec().into());
        }
        crate::allocator::tune(self.memory_limit);
        serve(async {
            let network = Network::from_environment()?;
            let defaults = Settings::default();
            let threads = self.threads.map_or(defaults.threads, usize::from);
            let settings = Settings { threads, memory_limit: self.memory_limit, ..defaults };
            let executor = cluster::Executor::listen(
                self.listen,
                self.advertise.clone(),
                network,
                &settings,
                tailrace::connectors(),
            )?;
            tell(&format!("executor listening on {}", executor.address()?));
            executor.serve(&self.scheduler, tell).await
        })
    }
}
