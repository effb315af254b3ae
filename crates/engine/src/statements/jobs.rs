//! `!show jobs` and `!kill`. A script knows its own waiting streams; a [`Supervisor`] knows what else runs.

use std::sync::Arc;

use base::{Error, Result, names};

use crate::session::Session;
use crate::supervisor::{RunningJob, Supervisor};

impl Session {
    pub fn supervise(&mut self, supervisor: Arc<dyn Supervisor>) {
        self.streams.supervisor = Some(supervisor);
    }

    /// Lists the script's waiting streams, which have no id yet, and then the supervisor's jobs.
    pub(crate) async fn jobs(&self) -> Result<Vec<RunningJob>> {
        let waiting = |name: &String| RunningJob { name: name.clone(), kind: "stream".into(), ..RunningJob::default() };
        let mut jobs: Vec<_> = self.streams.waiting.iter().map(|own| waiting(&own.job.name)).collect();
        if let Some(supervisor) = &self.streams.supervisor {
            jobs.extend(supervisor.jobs().await?);
        }
        Ok(jobs)
    }

    /// Drops the waiting stream of this name, or else ends every job with this name or id.
    pub(crate) async fn kill(&mut self, name: &str) -> Result<()> {
        if let Some(at) = self.streams.waiting.iter().position(|own| names::same(&own.job.name, name)) {
            self.streams.waiting.remove(at);
            return Ok(());
        }
        let jobs = self.jobs().await?;
        let meant: Vec<_> = jobs.iter().filter(|job| names::same(&job.name, name) || job.id == name).collect();
        match &self.streams.supervisor {
            _ if self.is_check => Ok(()),
            Some(supervisor) if !meant.is_empty() => {
                futures::future::try_join_all(meant.iter().map(|job| supervisor.kill(&job.id))).await.map(drop)
            }
            _ => Err(Error::unknown("job", name, jobs.iter().map(|job| &job.name))),
        }
    }
}
