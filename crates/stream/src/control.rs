//! Stopping a stream, and waiting out a server that has gone away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base::Result;
use tokio::sync::watch;

const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    RunningStream,
    Stopping,
}

/// Lets another task end a session's streams cleanly.
#[derive(Clone, Default)]
pub struct Control(watch::Sender<Phase>);

impl Control {
    /// Asks the running streams to end after their current micro-batch. Returns false if none is running, or if they
    /// have been asked already.
    pub fn stop(&self) -> bool {
        self.0.send_if_modified(|phase| {
            let is_running = *phase == Phase::RunningStream;
            if is_running {
                *phase = Phase::Stopping;
            }
            is_running
        })
    }

    /// Marks the streams as running until the returned guard is dropped.
    pub fn start(&self) -> impl Drop + use<> {
        struct RunningStream(Control);
        impl Drop for RunningStream {
            fn drop(&mut self) {
                self.0.0.send_replace(Phase::Idle);
            }
        }
        self.0.send_replace(Phase::RunningStream);
        RunningStream(self.clone())
    }

    /// Awaits `work`. Returns None if the streams are asked to stop first.
    pub(crate) async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut phases = self.0.subscribe();
        tokio::select! {
            biased;
            _ = async { phases.wait_for(|phase| *phase == Phase::Stopping).await.map(drop) } => None,
            outcome = work => Some(outcome),
        }
    }
}

pub type Notify = Arc<dyn Fn(&str) + Send + Sync>;

/// Decides whether failed work is tried again.
#[derive(Clone)]
pub struct Retries {
    pub control: Control,
    pub notify: Notify,
    retry_timeout: Duration,
    /// When the outage began, and the next pause.
    outage: Option<(Instant, Duration)>,
}

impl Retries {
    pub fn new(control: Control, notify: Notify, retry_timeout: Duration) -> Self {
        Self { control, notify, retry_timeout, outage: None }
    }

    /// Passes an outcome on, unless it is an outage. It then pauses and returns None, so that the caller tries again,
    /// or fails if the timeout has passed or the streams are asked to stop.
    pub async fn settle<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        let (since, pause) = self.outage.take().unwrap_or((Instant::now(), MIN_BACKOFF));
        let error = match outcome {
            Err(error) if error.is_outage() => error,
            other => return other.map(Some),
        };
        if since.elapsed() < self.retry_timeout {
            (self.notify)(&format!("{}; trying again in {pause:?}", error.message()));
            self.outage = Some((since, MAX_BACKOFF.min(pause * 2)));
            if self.control.unless_stopped(tokio::time::sleep(pause)).await.is_some() {
                return Ok(None);
            }
        }
        Err(error.within(format_args!("gave up after {} seconds", since.elapsed().as_secs())).hint(
            "nothing is lost: a restart goes on from the checkpoint; `retryTimeout` says how long to keep trying",
        ))
    }
}
