//! The HTTP API and the web console.
//!
//! The server runs no script itself, since a script can overflow a stack, ask for any amount of memory, or compute for
//! hours without a pause. Follow a `POST /run/script`: [`http`] checks its token and reads its parameters. It gets a
//! place among the [`jobs`], and goes to the [`process`] of its session ([`sessions`]). There a [`worker`], confined
//! to the root folder, runs it on a branch of the engine's session and sends the answer back in pieces
//! ([`protocol`]). Meanwhile [`attend`] passes the pieces on, and stops the job when it is killed or out of time.
//!
//! Not goals: users with different rights, and TLS, which is a proxy's job.

mod attend;
mod console;
mod http;
mod jobs;
mod problem;
mod process;
mod protocol;
mod sessions;
mod token;
mod worker;

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::serve::ListenerExt;
use base::Result;
use jobs::Jobs;
pub use process::WORKER_COMMAND;
pub use protocol::Setup;
use sessions::Sessions;
pub use token::Token;
use tokio::net::TcpListener;
pub use worker::work;

/// How long the last answers get to reach their clients when the server stops.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(100);

pub struct Config {
    pub setup: Setup,
    /// The bytes of memory for all workers together. Default: nearly all of the machine's or container's memory.
    pub max_memory: Option<usize>,
    pub max_jobs: usize,
    pub max_sessions: usize,
    /// The time limit of a script whose request gives none.
    pub timeout: Duration,
    pub session_timeout: Duration,
}

struct Server {
    config: Config,
    token: Token,
    jobs: Jobs,
    sessions: Sessions,
}

/// Serves until `stop` is done, and then ends every job. This program must call [`work`] when it is started with the
/// one argument [`WORKER_COMMAND`].
pub async fn serve(listener: TcpListener, config: Config, token: Token, stop: impl Future<Output = ()>) -> Result<()> {
    let jobs = Jobs::new(config.max_jobs);
    let sessions = Sessions::new(&config)?;
    let server = Arc::new(Server { config, token, jobs, sessions });
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    tokio::select! {
        outcome = axum::serve(listener, http::routes(server.clone())).into_future() => outcome?,
        outcome = server.sessions.watch(&server.config) => outcome?,
        () = stop => {}
    }
    server.jobs.close().await;
    tokio::time::sleep(SHUTDOWN_GRACE).await;
    Ok(())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Logs what no client is there to receive. It makes a single write, since several processes share the log.
fn log(job: &str, text: &str) {
    let lines: String = text.lines().map(|line| format!("{}: {line}\n", job.escape_debug())).collect();
    std::io::stderr().write_all(lines.as_bytes()).ok();
}
