//! Where a stream's rows come from.

mod folder;
mod kafka;
mod messages;
mod mock;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use base::options::{Declared, OptionSpec, Options};
use base::{Result, Span, Text, error, names};
use data::plan::{self, Runner, STREAM};
use data::types;
use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{TableType, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
pub use folder::Taken;
pub use messages::ValueFormat;
use serde_json::Value;

use crate::rows::Rows;
use crate::state::Store;

/// Where a source has several partitions, a row's position has its partition's number above this bit.
pub const LANE_SHIFT: u32 = 40;
/// The last column of arrived rows, which becomes their position.
const ARRIVAL: &str = data::private_name!("arrival");

/// A kind of source, as `load` names it.
#[derive(Clone, Copy)]
pub struct SourceInfo {
    pub name: &'static str,
    pub summary: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Kafka,
    Mock,
    Folder(&'static str),
}

const WATCHED: &str = "A stream of the files that appear in a folder. It takes its file format's options too.";
pub const SOURCES: [SourceInfo; 5] = [
    SourceInfo {
        name: "kafka",
        summary: "The messages of Kafka topics: a stream, or without `streamName` a table.",
        kind: Kind::Kafka,
    },
    SourceInfo {
        name: "mockStream",
        summary: "The table that the path names, as a stream of a few rows at a time.",
        kind: Kind::Mock,
    },
    SourceInfo { name: "streamJson", summary: WATCHED, kind: Kind::Folder("json") },
    SourceInfo { name: "streamCsv", summary: WATCHED, kind: Kind::Folder("csv") },
    SourceInfo { name: "streamParquet", summary: WATCHED, kind: Kind::Folder("parquet") },
];

pub struct Load<'a> {
    pub path: &'a Text,
    pub options: &'a Options,
    pub runner: &'a dyn Runner,
    /// The tables of the script.
    pub table: &'a (dyn Fn(&Text) -> Result<LogicalPlan> + Sync),
    /// The script's checkpoints, which may know the source's columns.
    pub checkpoints: &'a [PathBuf],
    /// Whether the script has set `streamName`.
    pub is_stream: bool,
    pub is_check: bool,
    pub span: Option<Span>,
}

impl SourceInfo {
    pub fn named(name: &str) -> Option<Self> {
        SOURCES.into_iter().find(|source| names::same(source.name, name))
    }

    /// Its own options, without those of its file format.
    pub fn options(&self) -> Vec<&'static [OptionSpec]> {
        match self.kind {
            Kind::Kafka => {
                vec![::kafka::ClientOptions::SPECS, ::kafka::ReadOptions::SPECS, messages::ValueOptions::SPECS]
            }
            Kind::Mock => vec![mock::MockOptions::SPECS, messages::ValueOptions::SPECS],
            Kind::Folder(_) => vec![folder::WatchOptions::SPECS],
        }
    }

    /// The file format that a folder holds.
    pub fn file_format(&self) -> Option<&'static dyn files::Format> {
        let Kind::Folder(name) = self.kind else { return None };
        files::FORMATS.iter().find(|format| format.name() == name).copied()
    }

    pub fn check(&self, options: &Options) -> Result<()> {
        let format = self.file_format();
        options
            .refuse_unknown(&[self.options(), format.map(|format| format.options()).unwrap_or_default()].concat())?;
        match (self.kind, format) {
            (_, Some(format)) => folder::WatchOptions::read(options).and(format.check(options)),
            (Kind::Kafka, _) => kafka::Topics::check(options),
            _ => mock::MockOptions::read(options).and(messages::ValueOptions::read(options)?.check()),
        }
    }

    pub async fn load(&self, load: Load<'_>) -> Result<LogicalPlan> {
        let source = match (self.kind, self.file_format()) {
            (Kind::Kafka, _) if !load.is_stream => return kafka::Topics::new(&load)?.read_all(&load).await,
            _ if !load.is_stream => {
                return Err(error!("`{}` is for streams", self.name).hint(r#"write `set streamName="a name";` first"#));
            }
            (_, Some(format)) => folder::source(format, &load).await?,
            (Kind::Kafka, _) => kafka::Topics::new(&load)?.source(&load),
            _ => mock::source(&load).await?,
        };
        plan::hide_position(plan::scan_as(STREAM, Arc::new(source))?)
    }
}

/// The leaf of a stream's plan. It has no rows itself; a job opens it, and puts what arrives in its place.
pub struct Source {
    /// As a checkpoint knows it, such as "the topic `orders`".
    pub name: String,
    fields: Fields,
    /// Its columns, if the script did not give them.
    pub inferred: Option<String>,
    pub span: Option<Span>,
    opener: Box<dyn Opener>,
}

#[async_trait]
trait Opener: Send + Sync {
    async fn open(&self, position: Option<Value>, taken: &Store, runner: &dyn Runner) -> Result<Box<dyn Feed>>;

    fn folder(&self) -> Option<&Path> {
        None
    }
}

/// An open source. It may read ahead of what is committed.
#[async_trait]
pub trait Feed: Send + Sync {
    /// Where the next call will start.
    fn position(&self) -> Value;

    /// What has arrived, without waiting for more. After an outage it can be called again.
    async fn next(&mut self, runner: &dyn Runner) -> Result<Arrival>;
}

#[derive(Default)]
pub struct Arrival {
    /// Nothing if the source has not moved.
    pub rows: Option<Rows>,
    pub position: Value,
    pub lanes: Vec<Lane>,
    /// How much more is there to be read.
    pub lag: u64,
    /// The files that the rows came from.
    pub taken: Vec<Taken>,
    /// Why the source is waiting, if the user should know.
    pub note: Option<String>,
}

/// A part of a source that has an order of its own: a Kafka partition, or all of any other source.
pub struct Lane {
    pub name: String,
    /// When it was found to have nothing more, if it was.
    pub caught_up_at: Option<Instant>,
}

impl Lane {
    fn new(name: impl Into<String>, lag: u64) -> Self {
        Self { name: name.into(), caught_up_at: (lag == 0).then(Instant::now) }
    }
}

fn arrived_rows(fields: &Fields, runner: &dyn Runner) -> Rows {
    Rows::new(&fields.iter().cloned().chain([types::field(ARRIVAL, DataType::Int64)]).collect(), runner)
}

impl Source {
    pub(crate) fn of(node: &LogicalPlan) -> Option<Arc<Self>> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        (source_as_provider(&scan.source).ok()? as Arc<dyn std::any::Any + Send + Sync>).downcast().ok()
    }

    pub(crate) fn no_rows(&self, runner: &dyn Runner) -> Rows {
        arrived_rows(&self.fields, runner)
    }

    /// `taken` has the files of earlier batches.
    pub(crate) async fn open(
        &self,
        position: Option<Value>,
        taken: &Store,
        runner: &dyn Runner,
    ) -> Result<Box<dyn Feed>> {
        self.opener.open(position, taken, runner).await
    }

    /// Refuses a path whose files the source would take for new input.
    pub(crate) fn check_outside(&self, written: &Path) -> Result<()> {
        let Some(folder) = self.opener.folder() else { return Ok(()) };
        match std::path::absolute(written)?.strip_prefix(std::path::absolute(folder)?) {
            Ok(below) if !below.iter().any(|name| files::read::is_hidden(&name.to_string_lossy())) => {
                Err(error!("the stream would read what it writes, since {} is in {}", written.display(), self.name))
            }
            _ => Ok(()),
        }
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl TableProvider for Source {
    fn schema(&self) -> SchemaRef {
        plan::with_position(&Schema::new(self.fields.clone()))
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
        let refusal = Arc::new(Refusal(self.schema(), self.name.clone()));
        Ok(Arc::new(StreamingTableExec::try_new(self.schema(), vec![refusal], projection, [], false, None)?))
    }
}

/// Can be planned, so that a script can be checked, but not run.
#[derive(Debug)]
struct Refusal(SchemaRef, String);

impl PartitionStream for Refusal {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let error = error!("this needs all rows of a table, and {} is a stream, which has no end", self.1)
            .hint("a stream's rows can only be saved; to see them, write: save append TABLE as console.``;");
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), futures::stream::iter([Err(data::external(error))])))
    }
}
