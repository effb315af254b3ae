//! A scan of files, shared out among the tasks of a cluster.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use base::options::Options;
use base::time::Tz;
use base::{Result, bail, error};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use runtime::step::{self, Batches, Codec, Step};
use runtime::{Activity, wire};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Input;
use super::Load;
use super::scan::{Part, part_of, partitioned_file};

/// A load's options, and what it learnt from all its files. With these, a task can read any one file alone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    format: String,
    #[serde(with = "wire")]
    pub options: Options,
    #[serde(with = "wire")]
    pub zone: Tz,
    learnt: Vec<u8>,
}

impl Recipe {
    pub fn new(format: &str, load: &Load, learnt: &impl Serialize) -> Result<Arc<Self>> {
        let options = load.options.clone();
        let zone = load.runner.clock().timezone();
        Ok(Arc::new(Self { format: format.into(), options, zone, learnt: wire::encode(learnt)? }))
    }

    pub fn learnt<T: DeserializeOwned>(&self) -> Result<T> {
        wire::decode(&self.learnt)
    }
}

/// One task's parts of a scan.
#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    pub recipe: Arc<Recipe>,
    /// The files, keyed by their index among the load's inputs.
    pub files: BTreeMap<usize, SharedFile>,
    /// The columns in the files, those of their folders, and those that the reader adds.
    #[serde(with = "wire")]
    columns: Vec<Fields>,
    projection: Vec<(Vec<u8>, String)>,
    /// An encoded predicate, which only lets the reader skip what cannot match.
    filter: Option<Vec<u8>>,
    limit: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SharedFile {
    pub input: Arc<Input>,
    parts: Vec<Option<Range<u64>>>,
    #[serde(with = "wire")]
    folder_values: Vec<ScalarValue>,
}

/// Turns a scan into serializable steps that give the same rows in the same partitions. `schema` is that of the scan.
pub fn shared_out(
    scan: &FileScanConfig,
    schema: SchemaRef,
    codec: &dyn PhysicalExtensionCodec,
) -> Result<Arc<dyn ExecutionPlan>> {
    let source = scan.file_source();
    let table = scan.file_source().table_schema();
    let encode = |expression: &Arc<dyn PhysicalExpr>| {
        serialize_physical_expr(expression, codec).map(|proto| proto.encode_to_vec())
    };
    let projection = source.projection().into_iter().flat_map(ProjectionExprs::iter);
    let projection = projection.map(|column| Ok((encode(&column.expr)?, column.alias.clone())));
    let projection = projection.collect::<Result<Vec<_>>>()?;
    let filter = source.filter().as_ref().map(encode).transpose()?;
    let columns =
        [table.file_schema().fields(), table.table_partition_cols(), table.virtual_columns()].map(Fields::clone);
    let mut shares = Vec::new();
    for group in scan.file_groups.iter().filter(|group| !group.is_empty()) {
        let recipe = group[0].extension::<Arc<Recipe>>().ok_or_else(|| error!("an extension reads its files"))?.clone();
        let mut files = BTreeMap::new();
        for planned in group.iter() {
            let Part { file, input, bytes } = part_of(planned)?.clone();
            if !files.contains_key(&file) && !input.is_at_its_path() {
                bail!("{} has been replaced since it was loaded", input.name);
            }
            let new = || SharedFile { input, parts: Vec::new(), folder_values: planned.partition_values.clone() };
            files.entry(file).or_insert_with(new).parts.push(bytes);
        }
        let columns = columns.to_vec();
        let projection = projection.clone();
        let filter = filter.clone();
        shares.push(Share { recipe, files, columns, projection, filter, limit: scan.limit });
    }
    step::source(&shares, schema)
}

impl Share {
    pub fn schema(&self) -> TableSchema {
        TableSchema::builder(Arc::new(Schema::new(self.columns[0].clone())))
            .with_table_partition_cols(self.columns[1].clone())
            .with_virtual_columns(self.columns[2].clone())
            .build()
    }
}

impl Step for Share {
    const NAME: &'static str = "ReadFiles";

    fn run(self, _: Batches, context: Arc<TaskContext>) -> Result<Batches> {
        let mut source = crate::format_named(&self.recipe.format)?.source(&self, &context)?;
        let table = source.table_schema().table_schema().clone();
        let config = context.session_config();
        let codec = config.get_extension::<Codec>().ok_or_else(|| error!("only an executor can read a share"))?;
        let decode = |bytes: &Vec<u8>| -> Result<_> {
            Ok(parse_physical_expr(&Message::decode(&bytes[..])?, &context, &table, &*codec.0)?)
        };
        if let Some(filter) = &self.filter {
            source =
                source.try_pushdown_filters(vec![decode(filter)?], config.options())?.updated_node.unwrap_or(source);
        }
        let columns = self.projection.iter().map(|(bytes, alias)| Ok(ProjectionExpr::new(decode(bytes)?, alias)));
        let projected = source.try_pushdown_projection(&ProjectionExprs::new(columns.collect::<Result<Vec<_>>>()?))?;
        let source = projected.ok_or_else(|| error!("the reader cannot choose columns"))?;
        let parts = self.files.iter().flat_map(|(&file, shared)| {
            let part = move |bytes| Part { file, input: shared.input.clone(), bytes };
            shared.parts.iter().cloned().map(move |bytes| partitioned_file(part(bytes), shared.folder_values.clone()))
        });
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
            .with_file_group(parts.collect())
            .with_limit(self.limit);
        let rows = DataSourceExec::from_data_source(scan.build());
        let activity = Activity::of(&context);
        let count = move |batch: &RecordBatch| activity.counts().rows_read += batch.num_rows() as u64;
        Ok(rows.execute(0, context)?.inspect_ok(count).err_into().boxed())
    }
}
