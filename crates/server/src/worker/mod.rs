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
use engine::{Session, Settings};
use job::Job;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::runtime::Runtime;

use crate::locked;
use crate::protocol::{self, Order, Reply, Setup, Task};

const BETWEEN_REPORTS: Duration = Duration::from_millis(100);
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);
/// For jobs to roll back when the server has gone.
const PATIENCE: Duration = Duration::from_secs(1);

struct Worker {
    settings: Settings,
    stack_bytes: usize,
    session: Mutex<Session>,
    jobs: Mutex<HashMap<u64, Arc<Job>>>,
    /// A job has a runtime to itself, so one that never yields starves no other. None is ever dropped, since the
    /// connections that were opened on it outlive the job.
    idle_runtimes: Mutex<Vec<Runtime>>,
}

/// The socket to the server.
struct Outlet(Mutex<UnixStream>);

impl Outlet {
    /// If this fails the server has gone, and the process is about to end.
    fn send(&self, job: u64, reply: Reply) {
        let text = if let Reply::Text { bytes, .. } = &reply { &bytes[..] } else { &[] };
        if let Ok(line) = protocol::line(&(job, &reply)) {
            let mut socket = locked(&self.0);
            socket.write_all(&line).and_then(|()| socket.write_all(text)).ok();
        }
    }
}

/// Runs what the server sends, until it hangs up. Scripts get `stack_bytes` of stack. `suit_allocator` is told the
/// memory limit before any other thread starts.
pub fn work(stack_bytes: usize, suit_allocator: fn(Option<usize>)) -> Result<()> {
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().map_err(|_| error!("this command is for `tailrace serve` to run"))?;
    let (outlet, mut lines) = (Arc::new(Outlet(socket.try_clone()?.into())), BufReader::new(socket).lines());
    let Some(setup) = lines.next() else { return Ok(()) };
    let Setup { root, threads, memory_limit, allows_env, allows_python } = serde_json::from_str(&setup?)?;
    suit_allocator(memory_limit);
    guard::confine(&root, allows_env)?;
    // A core file would land in the root, where scripts could read it.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let settings = Settings { threads, memory_limit, allow_python: allows_python, ..Settings::default() };
    let session = Session::new(&settings)?.into();
    let worker =
        Arc::new(Worker { settings, stack_bytes, session, jobs: Mutex::default(), idle_runtimes: Mutex::default() });
    worker.warm_up()?;
    let reporter = worker.clone();
    thread::Builder::new().spawn(move || reporter.report())?;
    for line in lines.map_while(Result::ok) {
        match serde_json::from_str(&line)? {
            (id, Order::Run(task)) => worker.start(Job::new(id, task.layout, outlet.clone()), task)?,
            (id, order) => _ = locked(&worker.jobs).get(&id).map(|job| job.obey(order)),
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
        let (runtime, mut session) = (self.runtime()?, Session::new(&self.settings)?);
        session.outlook(&"".into());
        runtime.block_on(session.run("select abs(1) as n"))?;
        locked(&self.idle_runtimes).push(runtime);
        Ok(())
    }

    fn report(&self) {
        loop {
            thread::sleep(BETWEEN_REPORTS);
            self.running().iter().for_each(|job| job.report());
        }
    }

    fn running(&self) -> Vec<Arc<Job>> {
        locked(&self.jobs).values().cloned().collect()
    }

    fn start(self: &Arc<Self>, job: Arc<Job>, task: Task) -> Result<()> {
        let (worker, runtime) = (self.clone(), self.runtime()?);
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
        self.running().iter().for_each(|job| job.cancel());
        while !self.running().is_empty() && since.elapsed() < PATIENCE {
            thread::sleep(BETWEEN_LOOKS);
        }
        *locked(&self.session) = Session::new(&self.settings)?;
        Ok(())
    }
}

/// A cancelled task goes on until it next yields. A thread's count is odd while it has nothing to do.
fn wait_until_idle(runtime: &Runtime) {
    let metrics = runtime.metrics();
    for thread in 0..metrics.num_workers() {
        while metrics.worker_park_unpark_count(thread).is_multiple_of(2) {
            thread::sleep(BETWEEN_LOOKS);
        }
    }
}
