//! `tailrace serve`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use server::{Config, Setup, Token};
use tailrace::{Result, Settings, error};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::bytes;

#[derive(Args)]
pub struct Serve {
    /// The address to listen on. Callers need the token: TAILRACE_TOKEN, or else one that is made and printed
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9003")]
    listen: String,
    /// The only folder that scripts reach, and where their paths start
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: PathBuf,
    /// Let scripts read the server's environment variables, and use its AWS credentials
    #[arg(long)]
    allow_env: bool,
    /// Let scripts run Python, which can do all that the server's user can, also outside the root
    #[arg(long)]
    allow_python: bool,
    /// Threads that work at once on each job [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Memory past which a job spills to disk, such as 2GB [default: most of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    memory_limit: Option<usize>,
    /// Memory of all sessions together, past which the largest is ended [default: 90% of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    max_memory: Option<usize>,
    /// Scripts and streams that may run at once
    #[arg(long, value_name = "N", default_value = "64", value_parser = value_parser!(u16).range(1..))]
    max_jobs: u16,
    /// Sessions that are kept; one more takes the place of the one that has been idle longest
    #[arg(long, value_name = "N", default_value = "32", value_parser = value_parser!(u16).range(1..))]
    max_sessions: u16,
    /// How long a script may run if its request gives no timeout
    #[arg(long, value_name = "TIME", default_value = "24 hours", value_parser = duration)]
    timeout: Duration,
    /// How long an idle session is kept
    #[arg(long, value_name = "TIME", default_value = "1 hour", value_parser = duration)]
    session_timeout: Duration,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let micros = base::time::parse_duration(text).ok().filter(|micros| *micros > 0);
    micros.map(|micros| Duration::from_micros(micros as u64)).ok_or("expected a length of time, such as 90s or 2h")
}

impl Serve {
    fn config(&self) -> Result<Config> {
        self.root.read_dir().map_err(|error| error!("cannot use {} as the root: {error}", self.root.display()))?;
        Ok(Config {
            setup: Setup {
                root: std::path::absolute(&self.root)?,
                threads: self.threads.map_or(Settings::default().threads, usize::from),
                memory_limit: self.memory_limit,
                allows_env: self.allow_env,
                allows_python: self.allow_python,
            },
            max_memory: self.max_memory,
            max_jobs: self.max_jobs.into(),
            max_sessions: self.max_sessions.into(),
            timeout: self.timeout,
            session_timeout: self.session_timeout,
        })
    }

    pub fn run(&self) -> Result<()> {
        let config = self.config()?;
        let token = Token::from_environment()?;
        tokio::runtime::Runtime::new()?.block_on(async {
            let mut interrupt = signal(SignalKind::interrupt())?;
            let mut terminate = signal(SignalKind::terminate())?;
            let listener = TcpListener::bind(&self.listen).await;
            let listener = listener.map_err(|error| error!("cannot listen on {}: {error}", self.listen))?;
            let fragment = token.made_here().map(|token| format!("#token={token}")).unwrap_or_default();
            let line = format!("Serving the console and the API at http://{}/{fragment}\n", listener.local_addr()?);
            std::io::stderr().write_all(line.as_bytes()).ok();
            let stop = async {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
            };
            server::serve(listener, config, token, stop).await
        })
    }
}
