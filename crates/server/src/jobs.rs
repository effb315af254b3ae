//! The scripts and streams that are running.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use base::{Error, Result, bail, error, names};
use engine::RunningJob;
use futures::future::join_all;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use crate::locked;
use crate::protocol::Progress;

/// A job is listed when its worker has read it and hidden its passwords, or else after this long.
const MAX_LISTING_DELAY: Duration = Duration::from_secs(1);

pub struct Jobs(Mutex<Registry>);

struct Registry {
    running: BTreeMap<u64, Arc<ServerJob>>,
    /// Ids count up from the server's start time, so that an id from before a restart matches no new job.
    last_id: u64,
    max_jobs: usize,
}

pub struct ServerJob {
    pub id: u64,
    pub since: Instant,
    pub timeout: Duration,
    owner: String,
    start_time: u64,
    state: Mutex<State>,
    stop: OnceLock<Error>,
    stopping: CancellationToken,
    ended: CancellationToken,
}

#[derive(Default)]
pub struct State {
    pub name: String,
    pub is_stream: bool,
    pub content: Option<String>,
    pub progress: Progress,
}

fn millis_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Jobs {
    pub fn new(max_jobs: usize) -> Self {
        Self(Registry { running: BTreeMap::new(), last_id: millis_now(), max_jobs }.into())
    }

    /// Adds a job, unless too many are running. A job without a name is named by its id.
    pub fn add(&self, name: Option<&str>, owner: &str, timeout: Duration) -> Result<Arc<ServerJob>> {
        let mut registry = locked(&self.0);
        match registry.max_jobs {
            0 => bail!("the server is stopping"),
            max_jobs if registry.running.len() < max_jobs => registry.last_id += 1,
            max_jobs => {
                return Err(error!("{max_jobs} jobs are running already")
                    .hint("try again, or raise --max-jobs")
                    .outage());
            }
        }
        let id = registry.last_id;
        let job = Arc::new(ServerJob {
            id,
            since: Instant::now(),
            timeout,
            owner: owner.to_owned(),
            start_time: millis_now(),
            state: State { name: name.map_or(id.to_string(), str::to_owned), ..State::default() }.into(),
            stop: OnceLock::new(),
            stopping: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        registry.running.insert(id, job.clone());
        Ok(job)
    }

    pub fn remove(&self, job: &ServerJob) {
        locked(&self.0).running.remove(&job.id);
        job.ended.cancel();
    }

    /// Gives a job the name of its stream, which no other stream may have.
    pub fn admit_stream(&self, job: &ServerJob, name: String) -> Result<()> {
        let registry = locked(&self.0);
        let is_namesake = |state: &State| state.is_stream && names::same(&state.name, &name);
        if registry.running.values().any(|other| is_namesake(&other.state())) {
            bail!("a stream named `{name}` is running already; stop it first, with `!kill \"{name}\";`");
        }
        let mut state = job.state();
        (state.name, state.is_stream) = (name, true);
        Ok(())
    }

    pub fn all(&self) -> Vec<Arc<ServerJob>> {
        locked(&self.0).running.values().cloned().collect()
    }

    /// Lists the jobs in the form that `/runningjobs` returns.
    pub fn listing(&self) -> Map<String, Value> {
        let entry = |job: &Arc<ServerJob>| {
            let RunningJob { name, id, kind, owner } = job.summary();
            let state = job.state();
            let content = state.content.as_deref().or((job.since.elapsed() > MAX_LISTING_DELAY).then_some(""))?;
            let entry = json!({
                "owner": owner,
                "jobType": kind,
                "jobName": name,
                "jobContent": content,
                "groupId": id,
                "startTime": job.start_time,
                "timeout": if state.is_stream { -1 } else { job.timeout.as_millis() as i64 },
                "progress": state.progress,
            });
            Some((id, entry))
        };
        self.all().iter().filter_map(entry).collect()
    }

    /// Stops the jobs for which `is_meant` is true, and returns them when they have ended.
    pub async fn kill(&self, is_meant: impl Fn(&RunningJob) -> bool) -> Vec<RunningJob> {
        let mut jobs = self.all();
        jobs.retain(|job| is_meant(&job.summary()));
        end(&jobs, "the job was killed").await;
        jobs.iter().map(|job| job.summary()).collect()
    }

    /// Takes no more jobs, and ends those that run.
    pub async fn close(&self) {
        locked(&self.0).max_jobs = 0;
        end(&self.all(), "the server is stopping").await;
    }
}

async fn end(jobs: &[Arc<ServerJob>], reason: &str) {
    for job in jobs {
        job.stop(reason);
    }
    join_all(jobs.iter().map(|job| job.ended.cancelled())).await;
}

impl ServerJob {
    pub fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    pub fn summary(&self) -> RunningJob {
        let state = self.state();
        let kind = if state.is_stream { "stream" } else { "script" };
        RunningJob { name: state.name.clone(), id: self.id.to_string(), kind: kind.into(), owner: self.owner.clone() }
    }

    /// Asks the job to stop. If it is asked more than once, the first reason is kept.
    pub fn stop(&self, reason: &str) {
        self.stop.get_or_init(|| {
            error!("{reason}; any save in progress was rolled back").with_kind(base::ErrorKind::Interrupted)
        });
        self.stopping.cancel();
    }

    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Returns the error for a job that has ended without an outcome.
    pub fn cause(&self) -> Error {
        self.stop.get().cloned().unwrap_or_else(|| error!("the session's process has ended"))
    }
}
