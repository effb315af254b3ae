//! Reads and writes files, on a disk or on S3. A format is one folder and one line in [`FORMATS`].
//!
//! A `load csv` enters at [`connector`], which checks its options. [`read`] lists the path's files and holds each as
//! an [`Input`], a snapshot of its content. The format, here [`csv`], finds the columns and cuts the files into parts,
//! which threads or a cluster's tasks decode when the plan runs.
//!
//! A `save` goes from [`connector`] to [`mod@write`], which checks the target, has the format encode the rows on all
//! threads, and stages the files. It then publishes them in one step: on a disk by a rename or a [`journal`], under
//! the folder's [`lock`], and on [`s3`] by completing their uploads.
//!
//! The modules are in layers: [`connector`], the formats, [`write`], [`read`], then [`s3`], [`journal`] and [`lock`],
//! and last [`paths`]. A module imports only from those after it. The one way back up is [`FORMATS`], in which a task
//! on a cluster finds its format by name.

mod connector;
mod csv;
mod excel;
mod journal;
mod json;
mod lock;
pub mod messages;
mod options;
mod parquet;
mod paths;
mod range;
mod read;
mod s3;
mod text;
pub mod write;
mod xml;

use std::sync::Arc;

use async_trait::async_trait;
use base::Result;
use base::options::{OptionSpec, Options};
pub use csv::CsvLines;
use datafusion::arrow::datatypes::{Fields, SchemaRef};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
pub use json::JsonLines;
use read::share::Share;
pub use read::{Input, Load, list};
use runtime::plan::Runner;
pub use write::TextFormat;
use write::{Append, Encoder};

pub use crate::connector::{Files, InlineText, WatchedFolders};

/// The file formats, in the order in which the reference lists them.
pub const FORMATS: &[&dyn FileFormat] =
    &[&csv::Csv, &json::Json, &parquet::Parquet, &xml::Xml, &excel::Excel, &text::Lines];

fn format_named(name: &str) -> Result<&'static dyn FileFormat> {
    let found = FORMATS.iter().find(|format| format.name() == name).copied();
    found.ok_or_else(|| base::error!("unknown format `{name}`"))
}

/// A file format. It decodes and encodes rows, and leaves listing, staging and publishing to the code that all formats
/// share. One static value serves all statements and threads, so an implementation keeps no state.
#[async_trait]
pub trait FileFormat: Sync {
    /// Returns the name by which scripts, and tasks on a cluster, choose the format.
    fn name(&self) -> &'static str;

    fn summary(&self) -> &'static str;

    /// Returns the extensions of the format's files. There is at least one, and a save uses the first.
    fn extensions(&self) -> &'static [&'static str];

    /// Returns the format's options. A script may give the same ones to `load` and to `save`; each uses those that
    /// concern it.
    fn options(&self) -> Vec<&'static [OptionSpec]>;

    /// Checks the options' values.
    fn check(&self, options: &Options) -> Result<()>;

    /// Returns a plan that reads the inputs. It must write nothing if `load.is_check` is set.
    async fn load(&self, load: Load<'_>) -> Result<LogicalPlan>;

    /// Loads the files as the table that a script sees.
    async fn table(&self, load: Load<'_>) -> Result<LogicalPlan> {
        read::partitions::fill_from_folders(self.load(load).await?)
    }

    /// Returns a source for one task's share of a table that another process has loaded. A format whose loads never
    /// give a `FileTable` needs none.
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

    /// Returns the encoder for rows of this schema. It must write nothing, since a check calls it too.
    fn encoder(&self, schema: &SchemaRef, options: &Options) -> Result<Arc<dyn Encoder>>;
}
