//! Small helpers for logical plans, whose columns are known by their bare names.

mod materialized;

use std::sync::Arc;

use async_trait::async_trait;
use base::Result;
use base::time::Clock;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::Column;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use futures::TryStreamExt;
pub use materialized::Materialized;

use crate::step::Planned;

/// Makes the name of a column that only the engine sees. It starts with a character that Unicode keeps out of all
/// interchanged text, so no user's column has that name.
#[macro_export]
macro_rules! private_name {
    ($name:literal) => {
        concat!("\u{fdd0}", $name)
    };
}

/// The column in which a source gives its rows' input order. Scans share work among threads, so nothing else tells it.
pub const POSITION: &str = private_name!("position");

/// What a plan calls the table that stands for a stream's rows.
pub const STREAM: &str = "stream";

/// What a plan calls a source whose columns can be read apart, and whose positions are dense.
pub const COLUMNAR: &str = "columnar";

/// Whether any of the plan's rows come from a stream.
pub fn is_stream(plan: &LogicalPlan) -> bool {
    let mut found = false;
    _ = plan.apply_with_subqueries(|node| {
        found = matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.table() == STREAM);
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found
}

pub fn with_position(schema: &Schema) -> SchemaRef {
    let position = Arc::new(Field::new(POSITION, DataType::Int64, false));
    Arc::new(Schema::new(schema.fields().iter().cloned().chain([position]).collect::<Vec<_>>()))
}

/// Returns the schema's columns without the position column.
pub fn without_position(schema: &Schema) -> Fields {
    schema.fields().iter().filter(|field| field.name() != POSITION).cloned().collect()
}

/// Refers to a column by its exact name, in which dots and capitals have no special meaning.
pub fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

pub fn columns(plan: &LogicalPlan) -> impl Iterator<Item = Expr> + use<> {
    plan.schema().columns().into_iter().map(Expr::Column)
}

pub fn project(input: LogicalPlan, expressions: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(expressions.into_iter().collect(), Arc::new(input))?))
}

/// Scans all columns of a source, including its position column.
pub fn scan_all(source: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    scan_as("source", source)
}

pub fn scan_as(name: &str, source: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    unqualified(LogicalPlanBuilder::scan(name, provider_as_source(source), None)?.build()?)
}

fn unqualified(scan: LogicalPlan) -> Result<LogicalPlan> {
    let unqualified = scan.schema().columns().into_iter().map(|column| Expr::Column(column.clone()).alias(column.name));
    project(scan, unqualified)
}

/// Hides the position, which stays within reach of an operator that needs it.
pub fn hide_position(plan: LogicalPlan) -> Result<LogicalPlan> {
    let visible = columns(&plan).filter(|expression| *expression != column(POSITION));
    project(plan, visible)
}

/// Scans a source as the table that a script sees, with the position column hidden.
pub fn scan(source: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    hide_position(scan_all(source)?)
}

/// Makes a table of a few rows that keeps their order.
pub fn of_rows(columns: Vec<(&str, ArrayRef)>) -> Result<LogicalPlan> {
    let rows = columns.first().map_or(1, |(_, column)| column.len());
    let positions: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows as i64));
    let batch = RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().chain([(POSITION, positions)]).map(|(name, column)| (name, column, true)),
    )?;
    scan(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}

/// Makes a table of one row of numbers.
pub fn of_counts(counts: &[(&str, u64)]) -> Result<LogicalPlan> {
    of_rows(counts.iter().map(|(name, count)| (*name, Arc::new(Int64Array::from(vec![*count as i64])) as _)).collect())
}

/// Scans a source whose positions are arbitrary. Its last column, the position, is left out, so its rows have no order.
pub fn scan_unordered(source: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    let visible = (0..source.schema().fields().len() - 1).collect();
    unqualified(LogicalPlanBuilder::scan("source", provider_as_source(source), Some(visible))?.build()?)
}

/// What only a [`Runner`] with a cluster offers. It lets a writer do its work on the machines that compute the rows, so
/// that the rows need not pass through this process.
#[async_trait]
pub trait ClusterRunner: Send + Sync {
    /// Hands each partition of the plan to `step`, on the machine that computes it, and returns the steps' rows.
    async fn run_step(&self, plan: LogicalPlan, step: Planned) -> Result<SendableRecordBatchStream>;

    /// Returns a runner that works in this process, for rows that are here already.
    fn local(&self) -> &dyn Runner;
}

/// Runs logical plans. Code that needs rows asks a runner, and does not know whether the work is done in this process
/// or on a cluster.
///
/// A runner is shared between threads, and must allow several plans to run at once. An error may come from the call
/// that starts a plan, or later from its streams.
#[async_trait]
pub trait Runner: Send + Sync {
    /// Returns the plan's rows in streams that can be read concurrently. A sorted plan must give one stream.
    async fn partitions(&self, plan: LogicalPlan) -> Result<Vec<SendableRecordBatchStream>>;

    /// Returns the plan's rows in one stream.
    async fn stream(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream>;

    /// Returns the cluster that does the work, or None if it is done in this process.
    fn cluster(&self) -> Option<&dyn ClusterRunner> {
        None
    }

    /// Returns the memory pool, the settings and the [`crate::Activity`] of this process.
    fn context(&self) -> Arc<TaskContext>;

    /// Returns the time of the run, in the session's zone.
    fn clock(&self) -> Clock;

    /// Collects all of the plan's rows into one batch in memory, so it suits only small tables.
    async fn collect(&self, plan: LogicalPlan) -> Result<RecordBatch> {
        let stream = self.stream(plan).await?;
        let schema = stream.schema();
        Ok(concat_batches(&schema, &stream.try_collect::<Vec<_>>().await?)?)
    }
}
