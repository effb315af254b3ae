//! What the server and a worker say to each other, over a socket that is the worker's standard input.
//!
//! Each message is a line of JSON. The first is the [`Setup`]; every other is a job's number with an [`Order`] or a
//! [`Reply`]. Both sides always read, so no job holds up another: a slow client holds back [`Order::More`] instead.

use std::path::PathBuf;

use base::Result;
use bytes::Bytes;
use engine::RunningJob;
use serde::{Deserialize, Serialize};

use crate::problem::Outcome;

/// How every worker runs scripts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    /// The absolute path of the folder that scripts are confined to.
    pub root: PathBuf,
    pub threads: usize,
    pub memory_limit: Option<usize>,
    pub allows_env: bool,
    pub allows_python: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub script: String,
    pub is_check: bool,
    /// The last table is not computed.
    pub is_silent: bool,
    pub layout: Layout,
    pub max_rows: Option<usize>,
    /// The session adopts what the script defines.
    pub is_kept: bool,
    /// The worker has been started for this task alone.
    pub is_alone: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    Rows,
    RowsWithSchema,
    Csv,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(Task),
    /// The client has taken one [`Reply::Text`].
    More,
    /// Stops the job. For a stream, the first such order only asks it to finish its micro-batch.
    Stop,
    Answer(Result<Vec<RunningJob>, String>),
    /// Gives the bytes past which all the worker's jobs together spill. It is for no one job.
    ShareMemory(usize),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The task neither needs the session nor adds to it, so it is safer in a worker of its own.
    Elsewhere,
    /// The script, without its passwords.
    Content(String),
    Progress(Progress),
    Ask(Question),
    /// The statements are done, and only the answer remains.
    Reading,
    /// A piece of the answer. Its bytes follow the line.
    Text {
        length: usize,
        #[serde(skip)]
        bytes: Bytes,
    },
    /// The answer is whole, and the job goes on as a stream.
    Streaming,
    /// Says how the script has ended. A script that has been stopped sends none.
    Outcome(Outcome),
    /// None of the job's work is still going on.
    End,
}

/// What a script asks of its [`engine::Supervisor`].
#[derive(Serialize, Deserialize)]
pub enum Question {
    Jobs,
    Kill(String),
    /// Asks to start a stream under this name. The answer is the job itself.
    AdmitStream(String),
}

/// The counts of the running statement, or those of a stream since it started.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub statement: String,
    pub rows_read: u64,
    pub rows_written: u64,
    pub bytes_read: u64,
    pub bytes_to_read: u64,
    pub batches: u64,
}

pub fn line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
