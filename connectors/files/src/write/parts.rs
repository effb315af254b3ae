//! Writes a stream of rows as staged files, in this process or as a task on a cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::options::Options;
use base::time::Tz;
use base::{Error, Result, error};
use datafusion::arrow::array::{AsArray, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::compute::partition;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef, UInt64Type};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use futures::{Stream, StreamExt, TryStreamExt};
use runtime::plan::{ClusterRunner, Runner};
use runtime::step::{Batches, Planned, Step};
use runtime::unique_name;
use runtime::{Activity, memory_limit, tasks, wire};
use serde::{Deserialize, Serialize};
use types::{Caster, Strictness, format};

use super::{Encoder, FileWriter, Output, Stage, Target};
use crate::paths::partitions;
use crate::read::Input;

const MAX_GROUP_BYTES: usize = 32 << 20;

/// Files, relative to the target, each with its number of rows.
type Written = Vec<(PathBuf, u64)>;

/// How a save's part files are written. On a cluster, this is the step that each task runs.
#[derive(Serialize, Deserialize)]
pub struct Parts {
    pub format: String,
    #[serde(with = "wire")]
    pub options: Options,
    #[serde(with = "wire")]
    pub schema: SchemaRef,
    /// The columns of the files, in the types in which they are stored.
    #[serde(with = "wire")]
    pub stored: SchemaRef,
    /// The columns that go into folders' names. The rows come sorted by these.
    pub keys: Vec<usize>,
    pub ending: String,
    pub stage: Stage,
}

/// Rows that go into one folder.
struct Group {
    folder: PathBuf,
    batches: Vec<RecordBatch>,
}

impl Parts {
    fn kept(&self) -> Vec<usize> {
        (0..self.schema.fields().len()).filter(|at| !self.keys.contains(at)).collect()
    }

    /// Writes the table here or on the cluster.
    pub(super) async fn write_table(
        &self,
        table: LogicalPlan,
        target: &Target,
        encoder: &Arc<dyn Encoder>,
        runner: &dyn Runner,
        cannot_write: &(dyn Fn(Error) -> Error + Sync),
    ) -> Result<Written> {
        let mut written = match runner.cluster().filter(|_| !target.is_file()) {
            Some(cluster) => self.write_on(cluster, table).await?,
            None => {
                let batches = runner.stream(table).await?.err_into().boxed();
                self.write(batches, encoder, target.existing()?, &runner.context(), cannot_write).await?
            }
        };
        // A table without rows still gives a file, which holds its columns.
        if written.is_empty() && self.keys.is_empty() {
            let (path, writer) = self.create(Path::new(""), encoder, target.existing()?).map_err(cannot_write)?;
            writer.finish().and_then(Output::close).map_err(cannot_write)?;
            written.push((path, 0));
        }
        Ok(written)
    }

    fn create(
        &self,
        folder: &Path,
        encoder: &Arc<dyn Encoder>,
        existing: Option<Arc<Input>>,
    ) -> Result<(PathBuf, Box<dyn FileWriter>)> {
        let path = folder.join(format!("part-{}.{}", unique_name(), self.ending));
        encoder.clone().create(self.stage.create(&path)?, existing).map(|writer| (path, writer))
    }

    /// Writes the batches as one file for each partition folder. It writes no file if there are no rows.
    async fn write(
        &self,
        batches: Batches,
        encoder: &Arc<dyn Encoder>,
        existing: Option<Arc<Input>>,
        context: &TaskContext,
        cannot_write: &(dyn Fn(Error) -> Error + Sync),
    ) -> Result<Written> {
        let threads = context.session_config().target_partitions();
        let activity = Activity::of(context);
        let max_bytes = MAX_GROUP_BYTES.min(memory_limit(context) / 16 / threads);
        let shared = encoder.clone();
        let groups = groups(batches, self.keys.clone(), self.kept(), encoder.group_rows(), max_bytes);
        let stored = self.stored.clone();
        let encode = move |Group { folder, batches }| {
            let batches = batches.into_iter().map(|batch| as_stored(batch, &stored)).collect::<Result<Vec<_>>>()?;
            Ok((folder, batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>(), shared.encode(&batches)?))
        };
        let mut encoded = std::pin::pin!(tasks::map_in_order(groups, threads, encode));
        let finish = |open: Option<Box<dyn FileWriter>>| open.map_or(Ok(()), |writer| writer.finish()?.close());
        let mut written = Written::new();
        let mut open = None;
        while let Some((folder, rows, bytes)) = encoded.try_next().await? {
            if written.last().is_none_or(|(path, _)| path.parent() != Some(&folder)) {
                finish(open.take()).map_err(cannot_write)?;
                let (path, writer) = self.create(&folder, encoder, existing.clone()).map_err(cannot_write)?;
                written.push((path, 0));
                open = Some(writer);
            }
            if let Some((writer, (_, count))) = open.as_mut().zip(written.last_mut()) {
                writer.append(bytes).map_err(cannot_write)?;
                *count += rows;
            }
            activity.counts().rows_written += rows;
        }
        finish(open).map_err(cannot_write)?;
        Ok(written)
    }

    /// Has each task write its own rows.
    async fn write_on(&self, cluster: &dyn ClusterRunner, table: LogicalPlan) -> Result<Written> {
        let mut lists = cluster.run_step(table, Planned::new(self, list_schema())?).await?;
        let mut written = Vec::new();
        while let Some(list) = lists.try_next().await? {
            let paths = list.column(0).as_string::<i32>().iter().flatten().map(PathBuf::from);
            written.extend(paths.zip(list.column(1).as_primitive::<UInt64Type>().values().iter().copied()));
        }
        Ok(written)
    }
}

/// Casts the columns that are stored in another type than the table's. No value may change.
fn as_stored(batch: RecordBatch, stored: &SchemaRef) -> Result<RecordBatch> {
    let pairs = || batch.columns().iter().zip(stored.fields());
    if pairs().all(|(column, field)| column.data_type() == field.data_type()) {
        return Ok(batch);
    }
    // No such cast goes between wall-clock times and instants, so the zone does not matter.
    let caster = Caster::new(Tz::UTC, Strictness::Exact);
    let columns = pairs().map(|(column, field)| {
        let context = format!("the files store `{}` as {}", field.name(), field.data_type());
        caster.cast(column, field.data_type()).map_err(|error| error.within(context))
    });
    types::batch(stored, columns.collect::<Result<_>>()?, batch.num_rows())
}

fn list_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![types::field("path", DataType::Utf8), types::field("rows", DataType::UInt64)]))
}

impl Step for Parts {
    const NAME: &'static str = "WriteFiles";

    fn run(self, input: Batches, context: Arc<TaskContext>) -> Result<Batches> {
        let encoder = crate::format_named(&self.format)?.encoder(&self.stored, &self.options)?;
        let write = async move {
            let written = self.write(input, &encoder, None, &context, &|error| error.within("cannot write")).await?;
            let paths = StringArray::from_iter_values(written.iter().map(|(path, _)| path.to_string_lossy()));
            let rows = UInt64Array::from_iter_values(written.iter().map(|(_, rows)| *rows));
            types::batch(&list_schema(), vec![Arc::new(paths), Arc::new(rows)], written.len())
        };
        Ok(futures::stream::once(write).boxed())
    }
}

/// Cuts a stream into groups that are worth a thread, each within one partition.
fn groups(
    batches: impl Stream<Item = Result<RecordBatch>> + Send + Unpin,
    keys: Vec<usize>,
    kept: Vec<usize>,
    max_rows: usize,
    max_bytes: usize,
) -> impl Stream<Item = Result<Group>> + Send {
    let runs = batches
        .and_then(move |batch| {
            std::future::ready(
                runs(&batch, &keys, &kept)
                    .map(|runs| futures::stream::iter(runs.into_iter().map(Ok::<_, base::Error>))),
            )
        })
        .try_flatten();
    futures::stream::try_unfold((runs, None), move |(mut runs, mut waiting): (_, Option<Group>)| async move {
        let mut group = waiting.take();
        let (mut rows, mut bytes) = (0, 0);
        while rows < max_rows
            && bytes < max_bytes
            && let Some::<Group>(run) = runs.try_next().await?
        {
            rows += run.batches[0].num_rows();
            bytes += types::slice_bytes(&run.batches[0]);
            match &mut group {
                Some(group) if group.folder != run.folder => {
                    waiting = Some(run);
                    break;
                }
                Some(group) => group.batches.extend(run.batches),
                None => group = Some(run),
            }
        }
        Ok::<_, base::Error>(group.map(|group| (group, (runs, waiting))))
    })
}

/// Splits a batch into runs of rows that have the same partition values.
fn runs(batch: &RecordBatch, keys: &[usize], kept: &[usize]) -> Result<Vec<Group>> {
    let values = batch.project(keys)?;
    let rest = batch.project(kept)?;
    let ranges = if keys.is_empty() { vec![0..batch.num_rows(); 1] } else { partition(values.columns())?.ranges() };
    let run = |rows: std::ops::Range<usize>| {
        let mut folder = PathBuf::new();
        for (field, column) in values.schema_ref().fields().iter().zip(values.columns()) {
            let is_valid = column.logical_nulls().is_none_or(|nulls| nulls.is_valid(rows.start));
            let value = is_valid.then(|| format::value(column, rows.start));
            // Spark cannot read a table that has a folder `key=`. It saves empty text as null, which loses it.
            if value.as_deref() == Some("") {
                let name = field.name();
                return Err(error!(
                    "the `partitionBy` column `{name}` has an empty value, which no folder can stand for"
                )
                .hint(format!("select nullif({name}, '') as {name} to save it as null, or give it another value")));
            }
            folder.push(partitions::folder(field.name(), value.as_deref()));
        }
        Ok(Group { folder, batches: vec![rest.slice(rows.start, rows.len())] })
    };
    ranges.into_iter().filter(|rows| !rows.is_empty()).map(run).collect()
}
