//! Parquet. A [`load`] scans with the [`flat`] reader where it can and with DataFusion's otherwise, and [`mod@write`] encodes the pages itself.

mod append;
mod bits;
mod calendar;
mod chunk;
pub mod convert;
mod dictionary;
mod estimates;
mod flat;
mod footer;
mod int96;
mod levels;
mod load;
mod respell;
mod schema;
mod statistics;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use base::options::{Declared, OptionSpec, Options};
use base::{Result, choice, options};
use datafusion::arrow::datatypes::{Fields, SchemaRef};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use runtime::plan::Runner;

use crate::read::Input;
use crate::read::share::Share;
use crate::write::{Append, Encoder};
use crate::{FileFormat, Load};

options! {
    pub struct ParquetOptions {
        /// How written pages are compressed.
        "compression" compression: Codec = "snappy",
        /// Accepted for Spark's sake. The columns of all files are always merged, by name.
        "mergeSchema" merge_schema: bool = "true",
    }
}

choice! {
    pub enum Codec {
        Snappy = "snappy",
        Zstd = "zstd",
        Gzip = "gzip",
        None = "none",
        Uncompressed = "uncompressed",
    }
}

pub struct Parquet;

#[async_trait]
impl FileFormat for Parquet {
    fn name(&self) -> &'static str {
        "parquet"
    }

    fn summary(&self) -> &'static str {
        "Typed columns. Only the columns and row groups that a query needs are read."
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["parquet"]
    }

    fn options(&self) -> Vec<&'static [OptionSpec]> {
        vec![ParquetOptions::SPECS]
    }

    fn check(&self, options: &Options) -> Result<()> {
        ParquetOptions::read(options).map(drop)
    }

    async fn load(&self, load: Load<'_>) -> Result<LogicalPlan> {
        load::load(&load).await
    }

    fn source(&self, share: &Share, context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
        load::source(share, context)
    }

    async fn stored_fields(
        &self,
        table: &LogicalPlan,
        neighbour: Option<&Arc<Input>>,
        runner: &dyn Runner,
        is_check: bool,
    ) -> Result<Fields> {
        append::stored_fields(table, neighbour, runner, is_check).await
    }

    async fn check_append(&self, append: &Append<'_>) -> Result<()> {
        append::check(append).await
    }

    fn encoder(&self, schema: &SchemaRef, options: &Options) -> Result<Arc<dyn Encoder>> {
        write::RowGroups::of(schema, ParquetOptions::read(options)?.compression)
    }
}
