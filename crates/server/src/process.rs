//! A worker process, as the server sees it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base::{Error, Result, error};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::protocol::{self, Order, Reply, Setup, Task};
use crate::{locked, token};

pub const WORKER_COMMAND: &str = "serve-worker";
/// How long a worker whose socket has closed gets to exit by itself.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// The name prefixes of the environment variables that a worker needs, and gets even when `env.` is off.
const NEEDED_VARIABLES: [&str; 13] = [
    "TAILRACE_LOG",
    "TAILRACE_OPTIMIZE",
    "TZ",
    "PATH",
    "HOME",
    "LANG",
    "LC_",
    "LD_LIBRARY_PATH",
    "SSL_CERT_",
    "RUST_BACKTRACE",
    "PYTHON",
    "PYENV_",
    "VIRTUAL_ENV",
];

/// Maps each job to the channel for its replies. It is None once the process has ended.
type Routes = Arc<Mutex<Option<HashMap<u64, UnboundedSender<Reply>>>>>;

/// A handle to a worker process. The process ends when this is dropped, or when the server dies.
pub struct Process {
    pub id: u32,
    orders: UnboundedSender<(u64, Order)>,
    kills: UnboundedSender<Error>,
    routes: Routes,
}

pub struct Launcher {
    program: PathBuf,
    setup: Setup,
}

impl Launcher {
    pub fn new(setup: Setup) -> Result<Self> {
        Ok(Self { program: std::env::current_exe()?, setup })
    }

    pub fn launch(&self) -> Result<Process> {
        let is_needed = |name: &OsStr| NEEDED_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start));
        let is_passed = |name: &OsStr| name != token::VARIABLE && (self.setup.allows_env || is_needed(name));
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        // The worker has its own process group, so Ctrl-C does not reach it, and a kill reaches its Python processes
        // too.
        let child = Command::new(&self.program)
            .arg(WORKER_COMMAND)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_passed(name)))
            .env("TMPDIR", std::path::absolute(std::env::temp_dir())?)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(|error| error!("cannot start a worker process: {error}"))?;
        let (orders, to_send) = unbounded_channel();
        let (kills, killed) = unbounded_channel();
        let id = child.id().unwrap_or_default();
        let routes = Arc::new(Mutex::new(Some(HashMap::new())));
        let (reader, writer) = socket.into_split();
        let sending = send(writer, protocol::line(&self.setup)?, to_send);
        let receiving = receive(reader, routes.clone());
        let talk = async {
            tokio::select! {
                _ = sending => {}
                _ = receiving => {}
            }
        };
        tokio::spawn(supervise(child, talk, killed, routes.clone()));
        Ok(Process { id, orders, kills, routes })
    }
}

async fn send(mut socket: OwnedWriteHalf, setup: Vec<u8>, mut orders: UnboundedReceiver<(u64, Order)>) -> Result<()> {
    socket.write_all(&setup).await?;
    while let Some(order) = orders.recv().await {
        socket.write_all(&protocol::line(&order)?).await?;
    }
    Ok(())
}

async fn receive(socket: OwnedReadHalf, routes: Routes) -> Result<()> {
    let mut socket = BufReader::new(socket);
    while let Some(line) = (&mut socket).lines().next_line().await? {
        let (job, mut reply): (u64, Reply) = serde_json::from_str(&line)?;
        if let Reply::Text { length, bytes } = &mut reply {
            let mut text = vec![0; *length];
            socket.read_exact(&mut text).await?;
            *bytes = text.into();
        }
        if let Some(route) = locked(&routes).as_ref().and_then(|routes| routes.get(&job)) {
            route.send(reply).ok();
        }
    }
    Ok(())
}

/// Waits until the process ends or must be killed, and then fails the jobs that were still in it.
async fn supervise(
    mut child: Child,
    talk: impl Future<Output = ()>,
    mut kills: UnboundedReceiver<Error>,
    routes: Routes,
) {
    let group = child.id().and_then(|id| Pid::from_raw(id as i32));
    let cause = tokio::select! {
        biased;
        cause = kills.recv() => cause,
        () = talk => None,
    };
    let orphaned = locked(&routes).take();
    if cause.is_none() {
        tokio::time::timeout(EXIT_TIMEOUT, child.wait()).await.ok();
    }
    if let Some(group) = group {
        kill_process_group(group, Signal::KILL).ok();
    }
    let status = child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
    let cause = cause.unwrap_or_else(|| {
        error!("the session's process has ended ({status}), as it does when a script needs more memory than there is")
    });
    let cause = cause.hint("no unfinished save was committed; the session's tables and connections are gone");
    for route in orphaned.iter().flat_map(HashMap::values) {
        route.send(Reply::Outcome(Err(cause.clone().into()))).ok();
    }
}

impl Process {
    /// Tells the worker how many bytes its jobs may hold before they spill.
    pub fn share_memory(&self, bytes: u64) {
        self.orders.send((0, Order::ShareMemory(bytes as usize))).ok();
    }

    pub fn is_alive(&self) -> bool {
        locked(&self.routes).is_some()
    }

    pub fn jobs(&self) -> usize {
        locked(&self.routes).as_ref().map_or(0, HashMap::len)
    }

    /// Kills the process. Each of its jobs fails with this error.
    pub fn kill(&self, cause: Error) {
        self.kills.send(cause).ok();
    }

    pub fn start(self: &Arc<Self>, job: u64, task: Task) -> Link {
        let (route, replies) = unbounded_channel();
        if let Some(routes) = locked(&self.routes).as_mut() {
            routes.insert(job, route);
        }
        let orders = Orders { job, orders: self.orders.clone() };
        orders.send(Order::Run(task));
        Link { process: self.clone(), orders, replies }
    }
}

/// Connects the server to one job in a process, and keeps that process alive.
pub struct Link {
    pub process: Arc<Process>,
    pub orders: Orders,
    pub replies: UnboundedReceiver<Reply>,
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(routes) = locked(&self.process.routes).as_mut() {
            routes.remove(&self.orders.job);
        }
    }
}

#[derive(Clone)]
pub struct Orders {
    job: u64,
    orders: UnboundedSender<(u64, Order)>,
}

impl Orders {
    pub fn send(&self, order: Order) {
        self.orders.send((self.job, order)).ok();
    }
}
