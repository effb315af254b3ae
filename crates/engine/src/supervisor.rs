//! The interface to a program, such as the server, that runs several scripts at once.

use async_trait::async_trait;
use base::Result;
use serde::{Deserialize, Serialize};

/// One row of `!show jobs`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunningJob {
    pub name: String,
    pub id: String,
    /// The job's type: `script` or `stream`.
    pub kind: String,
    pub owner: String,
}

impl RunningJob {
    /// The column names that MLSQL gives these fields.
    pub const COLUMNS: [&str; 4] = ["jobName", "groupId", "jobType", "owner"];

    pub fn into_row(self) -> [String; 4] {
        [self.name, self.id, self.kind, self.owner]
    }
}

/// A program that runs scripts side by side, as one of those scripts sees it.
///
/// It answers `!show jobs` and `!kill`, and decides whether the script's streams may start. Calls may overlap.
#[async_trait]
pub trait Supervisor: Send + Sync {
    /// Lists the running jobs, except this script's own.
    async fn jobs(&self) -> Result<Vec<RunningJob>>;

    /// Stops a job, and returns when it has ended.
    async fn kill(&self, id: &str) -> Result<()>;

    /// Asks whether the script's streams may start under this name. An error keeps them from starting.
    async fn admit_stream(&self, name: &str) -> Result<()>;

    /// Reports that the script's streams have opened their checkpoints and their sources.
    async fn stream_started(&self) -> Result<()>;
}
