//! Where rows go.

use async_trait::async_trait;
use base::Result;
use datafusion::logical_expr::LogicalPlan;
use runtime::plan::Runner;

use crate::resource::ResourceId;
use crate::rows::SpooledRows;

/// The target of one `save`.
///
/// Every save, of a table or of a micro-batch, is a [`Self::stage`] and then a [`Staged::commit`]. A reader must see
/// all of its rows or none, unless the storage cannot offer that. A stream's micro-batches come one at a time.
#[async_trait]
pub trait Sink: Send + Sync {
    fn resource(&self) -> ResourceId;

    /// Whether the rows must come in input order, which costs a sort.
    fn needs_order(&self) -> bool {
        true
    }

    /// Whether the sink only shows its rows. A stream then needs no checkpoint, and a save gives no table of counts.
    fn prints(&self) -> bool {
        false
    }

    /// Checks what can be told from the table's columns, and changes nothing. Returns the receipt for no rows.
    ///
    /// This is called for `tailrace check` and before a stream starts, but not before a table is staged.
    async fn check(&self, _table: &LogicalPlan, _runner: &dyn Runner) -> Result<Receipt> {
        Ok(Receipt::default())
    }

    /// Computes the rows, and puts them where no reader sees them. Dropping the result abandons the save.
    async fn stage<'a>(&'a self, input: SinkInput<'a>, runner: &dyn Runner) -> Result<Box<dyn Staged + 'a>>;

    /// Readies the sink for a stream's `next` batch, and removes whatever a killed process has staged.
    ///
    /// If that batch `is_pending`, the process was killed between its checkpoint and the end of its commit. The sink
    /// then returns whether the batch has landed, and completes it if so. The default gives at-least-once delivery.
    async fn recover(
        &self,
        _next: BatchId<'_>,
        _is_pending: bool,
        _no_rows: &SpooledRows,
        _runner: &dyn Runner,
    ) -> Result<bool> {
        Ok(false)
    }
}

/// Rows that a sink has staged, and that no reader sees until the commit. Dropping them abandons the save.
#[async_trait]
pub trait Staged: Send {
    /// Publishes the rows, and makes them durable. A stream calls it again after an outage, and it must then not
    /// repeat rows that have landed.
    async fn commit(&mut self, runner: &dyn Runner) -> Result<Receipt>;
}

/// The rows of one save.
#[non_exhaustive]
pub enum SinkInput<'a> {
    Table(LogicalPlan),
    MicroBatch(BatchId<'a>, &'a SpooledRows),
}

impl<'a> SinkInput<'a> {
    pub fn batch(&self) -> Option<BatchId<'a>> {
        match self {
            Self::Table(_) => None,
            Self::MicroBatch(batch, _) => Some(*batch),
        }
    }

    /// Returns a plan for the rows.
    pub fn plan(&self) -> Result<LogicalPlan> {
        match self {
            Self::Table(plan) => Ok(plan.clone()),
            Self::MicroBatch(_, rows) => rows.in_order(),
        }
    }

    /// Computes the rows, unless that is done already.
    pub async fn rows(&self, runner: &dyn Runner) -> Result<SpooledRows> {
        match self {
            Self::Table(plan) => SpooledRows::of(plan.clone(), runner).await,
            Self::MicroBatch(_, rows) => Ok((*rows).clone()),
        }
    }
}

/// Identifies one micro-batch of one stream.
#[derive(Clone, Copy)]
pub struct BatchId<'a> {
    /// The id of the stream's checkpoint.
    pub stream: &'a str,
    /// Batches are counted from 1.
    pub number: u64,
    /// The last batch that the stream has committed to this sink, or 0. Batches without rows are not committed.
    pub previous: u64,
}

/// What a save has done. The script gets it as a table of one row.
#[derive(Default)]
pub struct Receipt {
    pub rows: u64,
    /// Further columns of that table.
    pub details: Vec<(&'static str, u64)>,
}

impl Receipt {
    pub fn of_rows(rows: u64) -> Self {
        Self { rows, details: Vec::new() }
    }
}
