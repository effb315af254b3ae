//! Scans Parquet columns that are not nested, and filters rows while they are decoded.
//!
//! The `parquet` crate's reader decodes every value of every column before a filter sees a row. This one reads the
//! filter's columns first, tests a dictionary's few values in place of its many rows, and then builds only the rows
//! that pass. The crate still reads and decompresses the pages. A scan with any other column uses DataFusion's reader.

mod column;
mod filter;
mod hybrid;
mod row_group;
mod values;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use base::Result;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, ParquetFileMetrics, RowGroupAccessPlanFilter};
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result as DataFusionResult;
use datafusion::object_store::ObjectStore;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_adapter::replace_columns_with_literals;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, apply_expression_roots};
use futures::{FutureExt, StreamExt, TryStreamExt};
use row_group::RowGroupScan;
use runtime::{Activity, external};

use crate::read::scan::part_of;

type Expression = Arc<dyn PhysicalExpr>;
type Footers = Arc<std::collections::BTreeMap<usize, Arc<ParquetMetaData>>>;

/// Its table's columns are the files', then those that are the same throughout a file, and last the row's number.
#[derive(Clone)]
pub struct FlatSource {
    schema: TableSchema,
    footers: Footers,
    projection: ProjectionExprs,
    /// Only rows that meet all of these are read.
    conditions: Vec<Expression>,
    batch_rows: usize,
    activity: Arc<Activity>,
    metrics: ExecutionPlanMetricsSet,
}

/// Returns the position among a file's leaves of the column of this name, if it is not nested.
fn leaf_of(footer: &ParquetMetaData, name: &str) -> Option<usize> {
    let leaves = footer.file_metadata().schema_descr().columns();
    leaves.iter().position(|leaf| leaf.name() == name && leaf.path().parts().len() == 1 && leaf.max_rep_level() == 0)
}

impl FlatSource {
    /// Returns None unless it can read these columns of the table from every file.
    pub fn of(
        schema: &TableSchema,
        columns: &[usize],
        footers: &Footers,
        activity: &Arc<Activity>,
    ) -> Option<Arc<dyn FileSource>> {
        /// Looking columns up by name would take too long for more.
        const MAX_COLUMNS: usize = 500;
        let mut fields = columns.iter().filter_map(|&at| schema.file_schema().fields().get(at));
        let is_flat = |footer: &ParquetMetaData, field: &datafusion::arrow::datatypes::Field| {
            leaf_of(footer, field.name()).is_some_and(|leaf| {
                footer.row_groups().iter().all(|group| values::can_read(group.column(leaf), field.data_type()))
            })
        };
        if columns.len() > MAX_COLUMNS || !fields.all(|field| footers.values().all(|footer| is_flat(footer, field))) {
            return None;
        }
        let all = Vec::from_iter(0..schema.table_schema().fields().len());
        Some(Arc::new(Self {
            projection: ProjectionExprs::from_indices(&all, schema.table_schema()),
            schema: schema.clone(),
            footers: footers.clone(),
            conditions: Vec::new(),
            batch_rows: 1,
            activity: activity.clone(),
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }

    /// Returns the numbers of the part's row groups in which the statistics leave room for a match.
    fn row_groups(&self, file: &PartitionedFile, footer: &ParquetMetaData) -> Result<Vec<usize>> {
        let groups = footer.row_groups();
        let mut plan = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
        if let Some(range) = &file.range {
            plan.prune_by_range(groups, range);
        }
        if let Some(filter) = self.filter() {
            let names = self.schema.table_partition_cols().iter().map(|field| field.name().as_str());
            let constants: HashMap<&str, &ScalarValue> = names.zip(&file.partition_values).collect();
            let filter = filter::for_pruning(&filter, |filter| replace_columns_with_literals(filter, &constants))?;
            let schema = self.schema.file_schema();
            if let Some(predicate) = PruningPredicateBuilder::new().with_file_schema(schema.clone()).build(filter) {
                let metrics = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
                plan.prune_by_statistics(schema, footer.file_metadata().schema_descr(), groups, &predicate, &metrics);
            }
        }
        Ok(plan.row_group_indexes().collect())
    }
}

impl FileSource for FlatSource {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> DataFusionResult<Arc<dyn FileOpener>> {
        Ok(Arc::new(Opener(Arc::new(self.clone()))))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_rows: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_rows, ..self.clone() })
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection)
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> DataFusionResult<Option<Arc<dyn FileSource>>> {
        Ok(Some(Arc::new(Self { projection: self.projection.try_merge(projection)?, ..self.clone() })))
    }

    fn filter(&self) -> Option<Expression> {
        (!self.conditions.is_empty()).then(|| conjunction(self.conditions.iter().cloned()))
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Expression>,
        _: &ConfigOptions,
    ) -> DataFusionResult<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let mut source = self.clone();
        source.conditions.extend(filters.iter().flat_map(split_conjunction).cloned());
        let taken = FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::Yes; filters.len()]);
        Ok(if filters.is_empty() { taken } else { taken.with_updated_node(Arc::new(source)) })
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "parquet"
    }

    fn fmt_extra(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.filter().map_or(Ok(()), |filter| write!(f, ", predicate={filter}"))
    }

    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expression) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        apply_expression_roots(self.conditions.iter().chain(self.projection.iter().map(|own| &own.expr)), visit)
    }
}

struct Opener(Arc<FlatSource>);

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> DataFusionResult<FileOpenFuture> {
        let (source, part) = (self.0.clone(), part_of(&file)?.clone());
        source.activity.counts().bytes_read += part.size();
        let footer = source.footers[&part.file].clone();
        let groups = source.row_groups(&file, &footer).map_err(external)?;
        let scan = move |group| {
            RowGroupScan::new(&source, &part.input, &footer, group, &file.partition_values).map(futures::stream::iter)
        };
        let batches = futures::stream::iter(groups).map(scan).try_flatten().map_err(external);
        Ok(std::future::ready(Ok(batches.boxed())).boxed())
    }
}
