//! A worker process: one session, whose scripts run side by side, each on threads of its own.

mod answer;
mod job;
mod schema;

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use base::{Result, error, guard};
use connector::Connectors;
use engine::{Session, Settings};
use job::WorkerJob;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::runtime::Runtime;

use crate::locked;
use crate::protocol::{self, Order, Reply, Setup, Task};

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long jobs get to roll back when the server has gone.
const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(1);

struct Worker {
    settings: Settings,
    connectors: Connectors,
    stack_bytes: usize,
    session: Mutex<Session>,
    jobs: Mutex<HashMap<u64, Arc<WorkerJob>>>,
    /// A job has a runtime to itself, so one that never yields starves no other. None is ever dropped, since the
    /// connections that were opened on it outlive the job.
    idle_runtimes: Mutex<Vec<Runtime>>,
}

/// The socket to the server.
struct ReplySender(Mutex<UnixStream>);

impl ReplySender {
    /// Sends a reply. A failure is ignored: the server has then gone, and the process is about to end.
    fn send(&self, job: u64, reply: Reply) {
        let text = if let Reply::Text { bytes, .. } = &reply { &bytes[..] } else { &[] };
        if let Ok(line) = protocol::line(&(job, &reply)) {
            let mut socket = locked(&self.0);
            socket.write_all(&line).and_then(|()| socket.write_all(text)).ok();
        }
    }
}

/// Runs what the server sends, until it hangs up. Scripts get `stack_bytes` of stack. `tune_allocator` is told the
/// memory limit before any other thread starts.
pub fn work(stack_bytes: usize, tune_allocator: fn(Option<usize>), connectors: Connectors) -> Result<()> {
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().map_err(|_| error!("this command is for `tailrace serve` to run"))?;
    let replies = Arc::new(ReplySender(socket.try_clone()?.into()));
    let mut lines = BufReader::new(socket).lines();
    let Some(setup) = lines.next() else { return Ok(()) };
    let Setup { root, threads, memory_limit, allows_env, allows_python } = serde_json::from_str(&setup?)?;
    tune_allocator(memory_limit);
    guard::confine(&root, allows_env)?;
    // A core file would land in the root, where scripts could read it.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let settings = Settings { threads, memory_limit, allow_python: allows_python, ..Settings::default() };
    let session = Session::new(&settings, connectors.clone())?.into();
    let worker = Arc::new(Worker {
        settings,
        connectors,
        stack_bytes,
        session,
        jobs: Mutex::default(),
        idle_runtimes: Mutex::default(),
    });
    worker.warm_up()?;
    let reporter = worker.clone();
    thread::Builder::new().spawn(move || reporter.report())?;
    for line in lines.map_while(Result::ok) {
        match serde_json::from_str(&line)? {
            (id, Order::Run(task)) => worker.start(WorkerJob::new(id, task.layout, replies.clone()), task)?,
            (_, Order::ShareMemory(bytes)) => engine::share_memory(bytes),
            (id, order) => {
                if let Some(job) = locked(&worker.jobs).get(&id) {
                    job.handle_order(order);
                }
            }
        }
    }
    worker.close()
}

impl Worker {
    fn runtime(&self) -> Result<Runtime> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(self.settings.threads).thread_stack_size(self.stack_bytes / 4).enable_all();
        Ok(locked(&self.idle_runtimes).pop().map_or_else(|| builder.build(), Ok)?)
    }

    /// Builds what the first script would otherwise wait for.
    fn warm_up(&self) -> Result<()> {
        let runtime = self.runtime()?;
        let mut session = Session::new(&self.settings, self.connectors.clone())?;
        session.outlook(&"".into());
        runtime.block_on(session.run("select abs(1) as n"))?;
        locked(&self.idle_runtimes).push(runtime);
        Ok(())
    }

    fn report(&self) {
        loop {
            thread::sleep(REPORT_INTERVAL);
            for job in self.running() {
                job.report();
            }
        }
    }

    fn running(&self) -> Vec<Arc<WorkerJob>> {
        locked(&self.jobs).values().cloned().collect()
    }

    fn start(self: &Arc<Self>, job: Arc<WorkerJob>, task: Task) -> Result<()> {
        let worker = self.clone();
        let runtime = self.runtime()?;
        locked(&self.jobs).insert(job.id, job.clone());
        thread::Builder::new().stack_size(self.stack_bytes).spawn(move || {
            job.run(&worker, &runtime, &task);
            wait_until_idle(&runtime);
            locked(&worker.idle_runtimes).push(runtime);
            locked(&worker.jobs).remove(&job.id);
            job.send(Reply::End);
        })?;
        Ok(())
    }

    /// Lets the jobs roll back, and the session remove its temporary files.
    fn close(&self) -> Result<()> {
        let since = Instant::now();
        for job in self.running() {
            job.cancel();
        }
        while !self.running().is_empty() && since.elapsed() < ROLLBACK_TIMEOUT {
            thread::sleep(POLL_INTERVAL);
        }
        *locked(&self.session) = Session::new(&self.settings, self.connectors.clone())?;
        Ok(())
    }
}

/// Waits until no thread of the runtime is busy, since a cancelled task goes on until it next yields. A thread's park
/// count is odd while it is idle.
fn wait_until_idle(runtime: &Runtime) {
    let metrics = runtime.metrics();
    for thread in 0..metrics.num_workers() {
        while metrics.worker_park_unpark_count(thread).is_multiple_of(2) {
            thread::sleep(POLL_INTERVAL);
        }
    }
}
