//! Loads Parquet files as a table, with DataFusion's reader.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use base::Result;
use base::time::Tz;
use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use datafusion::common::config::TableParquetOptions;
use datafusion::common::stats::Precision;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{Int96Coercer, ParquetFileReaderFactory};
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{RowNumber, parquet_to_arrow_schema};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use runtime::plan::{self, POSITION, Runner, column};
use runtime::{Activity, private_name, tasks};

use super::calendar::Legacy;
use super::flat::FlatSource;
use super::{convert, estimates, footer, int96, respell, schema};
use crate::Load;
use crate::read::Input;
use crate::read::partitions::Partitions;
use crate::read::scan::{FILE_SHIFT, FileTable, Part, part_of, partitioned_file};
use crate::read::share::{Recipe, Share};

const FIRST_POSITION: &str = private_name!("first");
const ROW_NUMBER: &str = private_name!("row");
/// Small row groups are read several to a part.
const PART_BYTES: u64 = 4 << 20;

type Footer = Arc<ParquetMetaData>;

/// Reads the files' footers in parallel.
pub async fn footers(inputs: &[Arc<Input>], runner: &dyn Runner) -> Result<Vec<Footer>> {
    let threads = runner.context().session_config().target_partitions();
    let inputs = futures::stream::iter(inputs.iter().cloned().map(Ok).collect::<Vec<_>>());
    tasks::map_in_order(inputs, threads, |input: Arc<Input>| footer::read(&input).map(Arc::new)).try_collect().await
}

pub async fn load(load: &Load<'_>) -> Result<LogicalPlan> {
    let zone = load.runner.clock().timezone();
    let footers = footers(&load.inputs, load.runner).await?;
    let calendars = load
        .inputs
        .iter()
        .zip(&footers)
        .map(|(input, footer)| Legacy::of(footer, zone).map_err(|error| input.unreadable(error)));
    let calendars = calendars.collect::<Result<Vec<_>>>()?;
    let has_legacy = calendars.iter().any(Legacy::is_any);
    let unit = int96::unit(&load.inputs, &footers)?;
    let (fields, footers) = merged(&load.inputs, footers, unit, zone)?;
    let mut partitions = Partitions::of(&load.inputs, &fields, None, zone)?;
    // A column that is read as it is stored lets a filter skip row groups.
    partitions.drop_unneeded(|name| {
        let has_column =
            |footer: &Footer| footer.file_metadata().schema().get_fields().iter().any(|it| it.name() == name);
        footers.iter().all(has_column)
    });
    let visible = fields.iter().map(|field| convert::column(field, has_legacy));
    let visible: Vec<_> = visible.chain(partitions.fields.iter().map(|field| column(field.name()))).collect();
    let mut per_file = [partitions.fields.clone(), vec![types::field(FIRST_POSITION, DataType::Int64)]].concat();
    if has_legacy {
        per_file.extend(Legacy::fields());
    }
    let schema = TableSchema::builder(Arc::new(Schema::new(fields)))
        .with_table_partition_cols(per_file)
        .with_virtual_columns(vec![Field::new(ROW_NUMBER, DataType::Int64, false).with_extension_type(RowNumber)])
        .build();
    let mut parts = Vec::new();
    for (file, (input, footer)) in load.inputs.iter().zip(&footers).enumerate() {
        for bytes in ranges(footer, input.size) {
            let mut values = [partitions.values(file)?, vec![((file as i64) << FILE_SHIFT).into()]].concat();
            if has_legacy {
                values.extend(calendars[file].values());
            }
            parts.push(partitioned_file(Part { file, input: input.clone(), bytes: Some(bytes) }, values));
        }
    }
    let rows = Precision::Inexact(footers.iter().map(|footer| footer.file_metadata().num_rows() as usize).sum());
    let table_schema = schema.table_schema().clone();
    let columns = LazyLock::new(estimates::of_columns(schema.file_schema().clone(), &footers));
    let footers = Arc::new(footers.into_iter().enumerate().collect());
    let int96 = if unit == TimeUnit::Nanosecond { "ns" } else { "us" };
    let source = move |activity, columns: Option<&[usize]>| {
        let flat = columns.and_then(|columns| FlatSource::of(&schema, columns, &footers, &activity));
        flat.unwrap_or_else(|| {
            ReaderFactory { footers: Arc::clone(&footers), activity }.source(schema.clone(), int96, zone)
        })
    };
    let recipe = Recipe::new("parquet", load, &int96)?;
    let scan = plan::scan_as(
        plan::COLUMNAR,
        Arc::new(FileTable { schema: table_schema, parts, rows, columns, source: Box::new(source), recipe }),
    )?;
    let position =
        if load.inputs.len() == 1 { column(ROW_NUMBER) } else { column(FIRST_POSITION) + column(ROW_NUMBER) };
    plan::hide_position(plan::project(scan, visible.into_iter().chain([position.alias(POSITION)]))?)
}

pub fn source(share: &Share, context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
    let schema = share.schema();
    let footers = share.files.iter().map(|(&at, file)| {
        let footer = Arc::new(footer::read(&file.input)?);
        let stored = stored_schema(&file.input, footer.file_metadata())?;
        Ok((at, respell::footer(footer, stored.fields(), schema.file_schema().fields())?))
    });
    let readers = ReaderFactory { footers: Arc::new(footers.collect::<Result<_>>()?), activity: Activity::of(context) };
    Ok(readers.source(schema, &share.recipe.learnt::<String>()?, share.recipe.zone))
}

fn stored_schema(input: &Input, file: &FileMetaData) -> Result<Schema> {
    parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata()).map_err(|error| input.unreadable(error))
}

/// Returns the merged columns of all files, and the footers with their names spelt as in those columns.
pub fn merged(inputs: &[Arc<Input>], footers: Vec<Footer>, int96: TimeUnit, zone: Tz) -> Result<(Fields, Vec<Footer>)> {
    let mut fields = Fields::empty();
    let mut respelt = Vec::new();
    // Most files are like the one before, and then need no work.
    let mut settled: Option<Footer> = None;
    for (input, footer) in inputs.iter().zip(footers) {
        let file = footer.file_metadata();
        let is_alike = |other: &FileMetaData| {
            other.schema() == file.schema() && other.key_value_metadata() == file.key_value_metadata()
        };
        if settled.as_ref().is_some_and(|other| is_alike(other.file_metadata())) {
            respelt.push(footer);
            continue;
        }
        let stored = stored_schema(input, file)?;
        let coerced =
            Int96Coercer::new(file.schema_descr(), &stored, &int96).with_timezone(Some(zone.name().into())).coerce();
        let leaves = &mut file.schema_descr().columns().iter();
        let own = coerced.as_ref().unwrap_or(&stored).fields().iter().map(|field| schema::usual(field, zone, leaves));
        fields = schema::merge(&fields, &own.collect()).map_err(|error| error.within(&input.name))?;
        let matching = respell::footer(footer.clone(), stored.fields(), &fields)?;
        settled = Arc::ptr_eq(&matching, &footer).then_some(footer);
        respelt.push(matching);
    }
    Ok((fields, respelt))
}

/// Cuts the file into byte ranges. The reader takes each row group with the range in which it starts.
fn ranges(footer: &ParquetMetaData, size: u64) -> Vec<Range<u64>> {
    let mut starts = vec![0];
    for first_column in footer.row_groups().iter().filter_map(|group| group.columns().first()) {
        let start = first_column.dictionary_page_offset().unwrap_or(first_column.data_page_offset()) as u64;
        if start < size && start >= starts[starts.len() - 1] + PART_BYTES {
            starts.push(start);
        }
    }
    starts.push(size);
    starts.windows(2).map(|bounds| bounds[0]..bounds[1]).collect()
}

/// Reads the files as they were at the load, on the thread that decodes them.
#[derive(Debug)]
struct ReaderFactory {
    /// The footers, keyed by their file's index among the load's inputs.
    footers: Arc<BTreeMap<usize, Footer>>,
    activity: Arc<Activity>,
}

impl ReaderFactory {
    fn source(self, schema: TableSchema, int96_unit: &str, zone: Tz) -> Arc<dyn FileSource> {
        let mut options = TableParquetOptions::default();
        options.global.coerce_int96 = Some(int96_unit.into());
        options.global.coerce_int96_tz = Some(zone.name().into());
        let source = ParquetSource::new(schema).with_table_parquet_options(options);
        Arc::new(source.with_parquet_file_reader_factory(Arc::new(self)))
    }
}

struct ParquetReader {
    input: Arc<Input>,
    footer: Footer,
}

impl ParquetFileReaderFactory for ReaderFactory {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let part = part_of(&file)?;
        self.activity.counts().bytes_read += part.size();
        let footer = footer::with_raw_intervals(self.footers[&part.file].clone()).map_err(runtime::external)?;
        Ok(Box::new(ParquetReader { input: part.input.clone(), footer }))
    }
}

impl AsyncFileReader for ParquetReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        std::future::ready(self.input.bytes(range).map_err(|error| ParquetError::External(error.into()))).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        std::future::ready(self.input.ranges(&ranges).map_err(|error| ParquetError::External(error.into()))).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        std::future::ready(Ok(self.footer.clone())).boxed()
    }
}
