//! Scans files each time that a plan needs them, as parts that threads take from one queue.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use base::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{FutureExt, StreamExt};
use runtime::{Activity, external};

use super::Input;
use super::partitions::Partitions;
use super::share::Recipe;

/// A row's position is its file's number, shifted by this, plus its place in the file.
pub const FILE_SHIFT: u32 = 40;
/// Less than this is not worth another thread.
const BYTES_PER_THREAD: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct Part {
    /// The index of the part's file among the load's inputs.
    pub file: usize,
    pub input: Arc<Input>,
    /// The part's byte range, or None for the whole file.
    pub bytes: Option<Range<u64>>,
}

impl Part {
    pub fn size(&self) -> u64 {
        self.bytes.as_ref().map_or(self.input.size, |bytes| bytes.end - bytes.start)
    }
}

/// Makes the source that reads the parts, given where to count what it reads. It is told the columns that will be read,
/// unless the plan goes to a cluster.
pub type MakeSource = Box<dyn Fn(Arc<Activity>, Option<&[usize]>) -> Arc<dyn FileSource> + Send + Sync>;

pub struct FileTable {
    pub schema: SchemaRef,
    pub parts: Vec<PartitionedFile>,
    pub rows: Precision<usize>,
    /// Estimates what each of the leading columns holds. It is called only for a query that joins.
    pub columns: LazyLock<Vec<ColumnStatistics>, Box<dyn FnOnce() -> Vec<ColumnStatistics> + Send>>,
    pub source: MakeSource,
    pub recipe: Arc<Recipe>,
}

impl Debug for FileTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "FileTable of {} parts", self.parts.len())
    }
}

pub fn partitioned_file(part: Part, folder_values: Vec<ScalarValue>) -> PartitionedFile {
    let mut file = PartitionedFile::new(part.input.name.clone(), part.input.size).with_partition_values(folder_values);
    if let Some(bytes) = &part.bytes {
        file = file.with_range(bytes.start as i64, bytes.end as i64);
    }
    file.with_extension(part)
}

pub fn part_of(file: &PartitionedFile) -> DataFusionResult<&Part> {
    file.extension().ok_or_else(|| external(base::error!("{} was not loaded by this process", file.path())))
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        let mut statistics = Statistics::new_unknown(&self.schema).with_num_rows(self.rows);
        statistics.column_statistics[..self.columns.len()].clone_from_slice(&self.columns);
        Some(statistics)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let bytes: u64 = self.parts.iter().map(PartitionedFile::effective_size).sum();
        let activity = Activity::of(&session.task_ctx());
        activity.counts().bytes_to_read += bytes;
        let threads = ((bytes / BYTES_PER_THREAD) as usize)
            .clamp(1, session.config().target_partitions())
            .min(self.parts.len().max(1));
        // The queue is the groups end to end, so parts are started in input order.
        let with_recipe = |part: &PartitionedFile| part.clone().with_extension(self.recipe.clone());
        let groups = self.parts.chunks(self.parts.len().div_ceil(threads).max(1));
        let groups = groups.map(|parts| parts.iter().map(with_recipe).collect::<FileGroup>());
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let source = (self.source)(activity, (!runtime::step::is_for_cluster(session)).then_some(&columns));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
            .with_file_groups(groups.collect())
            .with_statistics(Statistics { num_rows: self.rows, ..Statistics::new_unknown(&self.schema) })
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Decodes the parts of a text format's files. Threads call it for different parts at once, and every scan calls it
/// again. The last column of its schema is the row's position (see [`FILE_SHIFT`]).
pub trait Decoder: Send + Sync + 'static {
    /// Returns the format's name, as plans show it.
    fn name(&self) -> &'static str;

    /// Returns the part's rows in the file's order, with only the given `columns`.
    fn decode(self: Arc<Self>, part: &Part, columns: Vec<usize>) -> Result<Batches>;
}

#[derive(Clone)]
pub struct TextSource {
    decoder: Arc<dyn Decoder>,
    schema: TableSchema,
    projection: SplitProjection,
    activity: Arc<Activity>,
    metrics: ExecutionPlanMetricsSet,
}

impl TextSource {
    /// Makes a table of the parts. `schema` is that of the decoder's rows, without the partition columns.
    pub fn table(
        decoder: Arc<dyn Decoder>,
        schema: SchemaRef,
        parts: Vec<Part>,
        partitions: &Partitions,
        recipe: Arc<Recipe>,
    ) -> Result<Arc<dyn TableProvider>> {
        const USUAL_BYTES_PER_VALUE: usize = 10;
        let rows = parts.iter().map(Part::size).sum::<u64>() as usize / (schema.fields().len() * USUAL_BYTES_PER_VALUE);
        let schema = TableSchema::builder(schema).with_table_partition_cols(partitions.fields.clone()).build();
        let planned = |part: Part| partitions.values(part.file).map(|values| partitioned_file(part, values));
        Ok(Arc::new(FileTable {
            schema: schema.table_schema().clone(),
            parts: parts.into_iter().map(planned).collect::<Result<_>>()?,
            rows: Precision::Inexact(rows),
            columns: LazyLock::new(Box::new(Vec::new)),
            source: Box::new(move |activity, _| Self::of(decoder.clone(), schema.clone(), activity)),
            recipe,
        }))
    }

    pub fn of(decoder: Arc<dyn Decoder>, schema: TableSchema, activity: Arc<Activity>) -> Arc<dyn FileSource> {
        let projection = SplitProjection::unprojected(&schema);
        Arc::new(Self { decoder, schema, projection, activity, metrics: Default::default() })
    }
}

impl FileSource for TextSource {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> DataFusionResult<Arc<dyn FileOpener>> {
        ProjectionOpener::try_new(self.projection.clone(), Arc::new(self.clone()), self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> DataFusionResult<Option<Arc<dyn FileSource>>> {
        let projection =
            SplitProjection::new(self.schema.file_schema(), &self.projection.source.try_merge(projection)?);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        self.decoder.name()
    }

    /// Only the format knows where a record starts, so it has cut the parts already.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        datafusion::physical_plan::apply_expression_roots(self.projection.source.iter(), visit)
    }
}

impl FileOpener for TextSource {
    fn open(&self, file: PartitionedFile) -> DataFusionResult<FileOpenFuture> {
        let part = part_of(&file)?;
        let batches = self.decoder.clone().decode(part, self.projection.file_indices.clone()).map_err(external)?;
        self.activity.counts().bytes_read += part.size();
        Ok(std::future::ready(Ok(futures::stream::iter(batches.map(|batch| batch.map_err(external))).boxed())).boxed())
    }
}
