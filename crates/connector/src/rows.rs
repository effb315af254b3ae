//! Rows that have been computed.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::plan::{self, Runner};
use runtime::{Spool, Stored};

/// Rows that are held in memory while there is room, and on disk after that. A clone shares them.
#[derive(Clone)]
pub struct SpooledRows {
    pub schema: SchemaRef,
    spool: Arc<Spool>,
    batches: Vec<Stored>,
}

impl SpooledRows {
    pub fn new(fields: &Fields, runner: &dyn Runner) -> Self {
        let fields: Fields = fields.iter().map(|field| types::field(field.name(), field.data_type().clone())).collect();
        Self { schema: Arc::new(Schema::new(fields)), spool: Spool::new(&runner.context()), batches: Vec::new() }
    }

    /// Runs the plan, and keeps its rows.
    pub async fn of(plan: LogicalPlan, runner: &dyn Runner) -> Result<Self> {
        let mut rows = Self::new(plan.schema().fields(), runner);
        let mut batches = runner.stream(plan).await?;
        while let Some(batch) = batches.try_next().await? {
            rows.push(batch.columns().to_vec(), batch.num_rows())?;
        }
        Ok(rows)
    }

    pub fn push(&mut self, columns: Vec<ArrayRef>, count: usize) -> Result<()> {
        if count > 0 {
            self.batches.push(self.spool.store(types::batch(&self.schema, columns, count)?)?);
        }
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.batches.iter().map(|batch| batch.rows() as u64).sum()
    }

    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        self.batches.clone().into_iter().map(|batch| batch.read())
    }

    /// Returns a plan for the rows, whose input order is the order in which they were added.
    pub fn in_order(&self) -> Result<LogicalPlan> {
        plan::scan(self.spool.clone().into_table(&self.schema, self.batches.clone()))
    }

    /// Returns a plan for the rows, without an input order.
    pub fn table(&self) -> Result<LogicalPlan> {
        plan::scan_unordered(self.spool.clone().into_table(&self.schema, self.batches.clone()))
    }
}
