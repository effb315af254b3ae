//! Streams: a batch plan, run again and again on the rows that have arrived since.
//!
//! A `load` of a [`source`] gives a table that stands for rows to come, and a script builds on it as on any other.
//! A `save` of the result is a [`Job`]. For each micro-batch the job
//!
//! 1. takes new rows from its sources,
//! 2. runs the plan on them, in which a few steps consult and extend the [`state`] ([`flow`]),
//! 3. has the [`sink`] stage the output where no reader sees it,
//! 4. writes the new positions and state to the [`checkpoint`], as pending,
//! 5. has the sink commit, and then makes the pending record the current one.
//!
//! After a kill, the sink says whether a pending batch was committed, and the record is kept or dropped to match.
//! So no batch is ever repeated from a log, and a plan need not give the same rows twice.
//!
//! Not goals: joins of two streams, and streams that span machines.

mod checkpoint;
mod control;
mod flow;
mod job;
mod rows;
mod sink;
mod source;
mod state;
mod status;

pub use control::Control;
pub use flow::{Mode, WatermarkOptions, check_table, watermark};
pub use job::{Host, Job, JobOptions};
pub use rows::Rows;
pub use sink::{Batch, Sink, StatementOptions, ToDatabase, ToFolder, ToKafka, TopicOptions};
pub use source::{Load, SOURCES, SourceInfo};
pub use status::Status;

/// Runs work that blocks, such as a call of Kafka's library, where it holds up no other.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> base::Result<T> + Send + 'static) -> base::Result<T> {
    datafusion::common::runtime::SpawnedTask::spawn_blocking(work).await?
}
