//! Reading and writing files.
//!
//! A format is one folder and one line in [`FORMATS`]. [`read`] finds a path's files and holds them as they were;
//! [`write`] encodes on all threads, stages the result beside its target, and publishes it whole.
//! Both take `s3://` paths too.

mod csv;
mod excel;
mod journal;
mod json;
mod lock;
mod options;
mod parquet;
pub mod read;
mod s3;
mod text;
pub mod write;
mod xml;

use std::sync::Arc;

use async_trait::async_trait;
use base::Result;
use base::options::{Declared, OptionSpec, Options};
pub use csv::CsvLines;
use data::plan::Runner;
use data::step::Kind;
use datafusion::arrow::datatypes::{Fields, SchemaRef};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
pub use json::JsonLines;
pub use parquet::convert::{FUNCTION_NAME as PARQUET_CONVERSION, function as parquet_conversion};
use read::share::Share;
pub use read::share::shared_out;
pub use read::{Input, list};
pub use s3::{S3Options, is_s3};
use write::{Append, Encoder};
pub use write::{Save, Saved, TextFormat, save};

pub const FORMATS: &[&dyn Format] =
    &[&csv::Csv, &json::Json, &parquet::Parquet, &xml::Xml, &excel::Excel, &text::Lines];

/// What tasks on a cluster do with files.
pub const STEPS: [Kind; 2] = [Kind::of::<Share>(), Kind::of::<write::Parts>()];

pub fn format(name: &str) -> Result<&'static dyn Format> {
    let found = FORMATS.iter().find(|format| format.name() == name).copied();
    found.ok_or_else(|| base::error!("unknown format `{name}`"))
}

#[async_trait]
pub trait Format: Sync {
    fn name(&self) -> &'static str;

    fn summary(&self) -> &'static str;

    /// The endings of its files' names, the usual one first.
    fn extensions(&self) -> &'static [&'static str];

    /// A script may give the same options to `load` and to `save`; each uses those that concern it.
    fn options(&self) -> Vec<&'static [OptionSpec]>;

    /// Checks the options' values.
    fn check(&self, options: &Options) -> Result<()>;

    async fn load(&self, load: Load<'_>) -> Result<LogicalPlan>;

    /// Reads some parts of a table that another process has loaded.
    fn source(&self, _share: &Share, _context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
        Err(base::error!("{} is read where it is loaded", self.name()))
    }

    /// Chooses the types in which the table's columns are stored. `neighbour` is a file that the new ones will join.
    async fn stored_fields(
        &self,
        table: &LogicalPlan,
        _neighbour: Option<&Arc<Input>>,
        _runner: &dyn Runner,
        _is_check: bool,
    ) -> Result<Fields> {
        Ok(table.schema().fields().clone())
    }

    /// Refuses rows that a load could not read together with the existing files, or would read wrongly.
    async fn check_append(&self, append: &Append<'_>) -> Result<()> {
        write::check_sample(append).await
    }

    fn encoder(&self, schema: &SchemaRef, options: &Options) -> Result<Arc<dyn Encoder>>;
}

pub struct Load<'a> {
    /// In input order; never empty.
    pub inputs: Vec<Arc<Input>>,
    pub options: &'a Options,
    pub runner: &'a dyn Runner,
    /// Nothing may be written, not even bad records.
    pub is_check: bool,
}

/// Checks a format's options and `others`. Those of S3 are known only where something is on S3.
fn check(format: &dyn Format, path: &str, options: &Options, others: &[&'static [OptionSpec]]) -> Result<()> {
    let uses_s3 = is_s3(path) || options.get("badRecordsPath").is_some_and(|path| is_s3(path));
    let s3: &[_] = if uses_s3 { &[S3Options::SPECS] } else { &[] };
    options.refuse_unknown(&[&format.options()[..], others, s3].concat())?;
    S3Options::read(options)?;
    format.check(options)
}

/// Checks the options of a `load`.
pub fn check_load(format: &dyn Format, path: &str, options: &Options) -> Result<()> {
    check(format, path, options, &[])
}

/// Checks the options of a `save`.
pub fn check_save(format: &dyn Format, path: &str, options: &Options) -> Result<()> {
    check(format, path, options, &[FolderOptions::SPECS])?;
    FolderOptions::read(options).map(drop)
}

pub use options::FolderOptions;
