//! The rows of a stream, as they arrive.

use std::time::Instant;

use async_trait::async_trait;
use base::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Fields};
use runtime::plan::Runner;
use serde_json::Value;

use crate::rows::SpooledRows;

/// Where a source has several partitions, a row's position has its partition's number above this bit.
pub const PARTITION_SHIFT: u32 = 40;
/// The last column of arrived rows, which gives their order. It holds a `bigint` that rises within each arrival.
pub const ARRIVAL: &str = runtime::private_name!("arrival");

/// What is known of a feed before it is opened.
#[non_exhaustive]
pub struct FeedInfo {
    pub fields: Fields,
    /// The schema as text, if it was inferred. The checkpoint keeps it for the next start.
    pub inferred_schema: Option<String>,
}

impl FeedInfo {
    /// Describes a feed whose rows are only ever added.
    pub fn appending(fields: Fields) -> Self {
        Self { fields, inferred_schema: None }
    }
}

/// What the checkpoint has kept for a feed.
pub struct Resume {
    /// The position of the last committed [`Arrival`]. It is None at a stream's first start.
    pub position: Option<Value>,
    /// The latest row of each key that committed arrivals have asked to be [remembered](Arrival::remembered).
    pub remembered: Vec<RecordBatch>,
}

/// An open source. It may read ahead of what is committed, so it must not discard anything that it has given.
#[async_trait]
pub trait Feed: Send + Sync {
    /// Returns the position at which the next call will start. Checkpoints store it, so its form must not change.
    fn position(&self) -> Value;

    /// Returns what has arrived, without waiting for more. After an outage it is called again, and must lose nothing.
    async fn next(&mut self, runner: &dyn Runner) -> Result<Arrival>;
}

/// The outcome of one poll of a source.
#[derive(Default)]
pub struct Arrival {
    /// The new rows, in the columns of [`arrived_rows`]. It is None if the position has not moved.
    pub rows: Option<SpooledRows>,
    /// The position after those rows, which the checkpoint keeps for [`Resume`].
    pub position: Value,
    pub partitions: Vec<Partition>,
    /// The number of files, messages or rows that are still to be read.
    pub lag: u64,
    /// Rows that the checkpoint should keep for the feed, such as the files that it has read. The first column is the
    /// key.
    pub remembered: Option<RecordBatch>,
    /// Why the source is waiting, if the user should know.
    pub note: Option<String>,
}

/// A part of a source that has an order of its own: a Kafka partition, or the whole of most other sources.
pub struct Partition {
    pub name: String,
    /// The time at which the partition was found to have no more rows. It is None while there is a backlog.
    pub caught_up_at: Option<Instant>,
}

impl Partition {
    pub fn new(name: impl Into<String>, lag: u64) -> Self {
        Self { name: name.into(), caught_up_at: (lag == 0).then(Instant::now) }
    }
}

/// Starts an empty set of rows that have the `fields`, and then [`ARRIVAL`].
pub fn arrived_rows(fields: &Fields, runner: &dyn Runner) -> SpooledRows {
    SpooledRows::new(&fields.iter().cloned().chain([types::field(ARRIVAL, DataType::Int64)]).collect(), runner)
}
