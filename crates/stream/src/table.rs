//! The table that stands for a stream's rows in a plan.

use std::sync::Arc;

use async_trait::async_trait;
use base::{Result, Span, bail, error};
use connector::{Feed, FeedInfo, ResourceId, Resume, Source, SpooledRows, arrived_rows};
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{TableType, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use runtime::plan::{self, Runner, STREAM};
use serde_json::Value;

use crate::state::{Entries, Keys, NEVER, State};

/// Returns a table on which a script can build as on any other. `span` is the `load` that names the source.
pub fn stream_table(source: Box<dyn Source>, span: Option<Span>) -> Result<LogicalPlan> {
    let table = StreamTable { name: source.resource().to_string(), info: source.feed_info()?, span, source };
    plan::hide_position(plan::scan_as(STREAM, Arc::new(table))?)
}

/// The leaf of a stream's plan. It has no rows itself: a job opens its feed, and puts what arrives in its place.
pub struct StreamTable {
    /// The name by which a checkpoint knows the source, such as "the topic `orders`".
    pub name: String,
    pub info: FeedInfo,
    pub span: Option<Span>,
    source: Box<dyn Source>,
}

impl StreamTable {
    pub fn of(node: &LogicalPlan) -> Option<Arc<Self>> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        (source_as_provider(&scan.source).ok()? as Arc<dyn std::any::Any + Send + Sync>).downcast().ok()
    }

    pub fn no_rows(&self, runner: &dyn Runner) -> SpooledRows {
        arrived_rows(&self.info.fields, runner)
    }

    /// Names the store of the rows that the feed wants remembered. Checkpoints hold this text, so it must not change.
    fn store_name(&self) -> String {
        format!("files of {}", self.name)
    }

    pub async fn open(&self, position: Option<Value>, state: &mut State, runner: &dyn Runner) -> Result<Box<dyn Feed>> {
        let mut remembered = Vec::new();
        for entries in state.store(&self.store_name()).scan(0, i64::MIN..NEVER) {
            let entries = entries?.0;
            remembered.push(entries.project(&Vec::from_iter(Entries::FIRST_VALUE..entries.num_columns()))?);
        }
        self.source.feed(Resume { position, remembered }, runner).await
    }

    /// Stores rows for the feed's next start, each under its first column.
    pub fn remember(&self, rows: &RecordBatch, state: &mut State) -> Result<()> {
        let keys = Keys::of(&rows.columns()[..1], rows.num_rows())?;
        let values = take_arrays(rows.columns(), &UInt32Array::from(keys.firsts.clone()), None)?;
        state.store(&self.store_name()).put(&keys, |_| NEVER, values)
    }

    /// Refuses a target whose new content the source would take for input.
    pub fn check_outside(&self, written: &ResourceId) -> Result<()> {
        if self.source.would_read(written) {
            bail!("the stream would read what it writes, since {written} is in {}", self.name);
        }
        Ok(())
    }
}

impl std::fmt::Debug for StreamTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        plan::with_position(&Schema::new(self.info.fields.clone()))
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let refusal = Arc::new(FailingScan(self.schema(), self.name.clone()));
        Ok(Arc::new(StreamingTableExec::try_new(self.schema(), vec![refusal], projection, [], false, None)?))
    }
}

/// A scan of a stream that fails when it runs. It exists so that a script can be planned and checked.
#[derive(Debug)]
struct FailingScan(SchemaRef, String);

impl PartitionStream for FailingScan {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let error = error!("this needs all rows of a table, and {} is a stream, which has no end", self.1)
            .hint("a stream's rows can only be saved; to see them, write: save append TABLE as console.``;");
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), futures::stream::iter([Err(runtime::external(error))])))
    }
}
