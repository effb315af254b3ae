//! Where rows come from.

use std::sync::Arc;

use async_trait::async_trait;
use base::{Result, bail};
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use runtime::plan::Runner;

use crate::context::Context;
use crate::feed::{Feed, FeedInfo, Resume};
use crate::resource::ResourceId;

/// The stored thing that one `load` names. It gives a table, a feed or both, as its format [says](crate::Loads).
#[async_trait]
pub trait Source: Send + Sync {
    fn resource(&self) -> ResourceId;

    /// Returns the rows as a table. It should read no more than it must to know their columns, and during a check it
    /// must write nothing, not even bad records.
    async fn table(&self, _context: &Context<'_>) -> Result<Table> {
        bail!("{} can only be read as a stream", self.resource())
    }

    /// Describes the rows that [`Self::feed`] will give.
    fn feed_info(&self) -> Result<FeedInfo> {
        bail!("{} cannot be read as a stream", self.resource())
    }

    /// Opens a feed that goes on exactly where the last committed micro-batch ended.
    async fn feed(&self, _resume: Resume, _runner: &dyn Runner) -> Result<Box<dyn Feed>> {
        bail!("{} cannot be read as a stream", self.resource())
    }

    /// Whether the feed would read, as new input, what is written to `other`.
    fn would_read(&self, other: &ResourceId) -> bool {
        self.resource().path_to(other).is_some()
    }
}

/// What a `load` gives in batch.
pub enum Table {
    /// The plan gives the same rows whenever it runs.
    Fixed(LogicalPlan),
    /// Each scan reads the rows as they then are. If the table `is_snapshot`, the engine copies it where two reads
    /// could otherwise differ.
    Live { table: Arc<dyn LiveTable>, is_snapshot: bool },
}

/// A table on a server, which each scan reads afresh.
pub trait LiveTable: TableProvider {
    /// Returns how many connections a scan takes.
    fn connections(&self) -> usize;

    /// Identifies the pool that lends those connections. Tables with the same number share it.
    fn pool_id(&self) -> usize;

    /// Returns how many connections that pool can lend at once.
    fn pool_size(&self) -> usize;

    /// Whether a cluster's executors can read the table, given whether they run on the driver's machine.
    fn is_reachable(&self, from_this_machine: bool) -> bool;
}
