//! A table whose rows are fixed: in memory while there is room, and on disk after that.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use base::Result;
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, project_schema};
use futures::TryStreamExt;

use crate::packed::PackedBatch;
use crate::{Activity, SpillFile, Spilled, external, memory_limit, plan, step};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use types::compact_batch;

/// A scan gets one partition for each this many rows, since fewer are not worth a thread.
const ROWS_PER_PARTITION: usize = 32 << 10;
const MAX_SENT_BYTES: usize = 256 << 20;

#[derive(Debug)]
pub struct Spool {
    context: Arc<TaskContext>,
    reservation: MemoryReservation,
    file: OnceLock<Result<Arc<SpillFile>>>,
}

#[derive(Clone, Debug)]
pub enum Stored {
    Memory(RecordBatch),
    Packed(Arc<PackedBatch>),
    Disk(Spilled),
}

impl Stored {
    pub fn read(&self) -> Result<RecordBatch> {
        match self {
            Self::Memory(batch) => Ok(batch.clone()),
            Self::Packed(packed) => packed.unpack(&Vec::from_iter(0..packed.schema.fields().len())),
            Self::Disk(spilled) => spilled.read(),
        }
    }

    pub fn read_columns(&self, columns: &[usize]) -> Result<RecordBatch> {
        match self {
            Self::Packed(packed) => packed.unpack(columns),
            _ => Ok(self.read()?.project(columns)?),
        }
    }

    pub fn stream(schema: SchemaRef, batches: Vec<Self>) -> SendableRecordBatchStream {
        let batches = batches.into_iter().map(|stored| stored.read().map_err(external));
        Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter(batches)))
    }

    /// Returns the bytes that the rows take where they are.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Memory(batch) => batch.get_array_memory_size(),
            Self::Packed(packed) => packed.bytes,
            Self::Disk(spilled) => spilled.bytes,
        }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Memory(batch) => batch.num_rows(),
            Self::Packed(packed) => packed.rows,
            Self::Disk(spilled) => spilled.rows,
        }
    }
}

impl Spool {
    pub fn new(context: &Arc<TaskContext>) -> Arc<Self> {
        let reservation = MemoryConsumer::new("spool").register(context.memory_pool());
        Arc::new(Self { context: context.clone(), reservation, file: OnceLock::new() })
    }

    pub fn store(&self, batch: RecordBatch) -> Result<Stored> {
        if self.reserve(batch.get_array_memory_size()) { Ok(Stored::Memory(batch)) } else { self.spill(&batch) }
    }

    /// Stores a batch in packed form, which takes less memory and a little more work at each read.
    pub fn store_packed(&self, batch: &RecordBatch) -> Result<Stored> {
        let packed = PackedBatch::new(batch)?;
        if self.reserve(packed.bytes) { Ok(Stored::Packed(Arc::new(packed))) } else { self.spill(batch) }
    }

    /// Reserves memory, unless the pool would then be over a third full. Spools cannot spill what they already hold, so
    /// they leave most memory to the operators.
    fn reserve(&self, bytes: usize) -> bool {
        let has_room = self.context.memory_pool().reserved() + bytes <= memory_limit(&self.context) / 3;
        has_room && self.reservation.try_grow(bytes).is_ok()
    }

    fn spill(&self, batch: &RecordBatch) -> Result<Stored> {
        Ok(Stored::Disk(self.file.get_or_init(SpillFile::new).clone()?.write(batch)?))
    }

    /// Stores every batch of a stream that has rows.
    pub async fn fill(&self, mut stream: SendableRecordBatchStream) -> Result<Vec<Stored>> {
        let mut batches = Vec::new();
        while let Some(batch) = stream.try_next().await? {
            if batch.num_rows() > 0 {
                batches.push(self.store(compact_batch(&batch)?)?);
            }
        }
        Ok(batches)
    }

    /// Takes a batch back, to store a changed one in its place.
    pub fn remove(&self, stored: Stored) -> Result<RecordBatch> {
        self.reservation.shrink(match &stored {
            Stored::Memory(batch) => batch.get_array_memory_size(),
            Stored::Packed(packed) => packed.bytes,
            Stored::Disk(_) => 0,
        });
        stored.read()
    }

    /// Makes a table of the batches. Its last column is their rows' [`plan::POSITION`].
    pub fn into_table(self: Arc<Self>, schema: &SchemaRef, batches: Vec<Stored>) -> Arc<dyn TableProvider> {
        let mut rows = 0;
        let number = |batch: Stored| {
            rows += batch.rows();
            (rows - batch.rows(), batch)
        };
        let batches = batches.into_iter().map(number).collect();
        Arc::new(SpoolTable { schema: plan::with_position(schema), batches, rows, _spool: self })
    }
}

#[derive(Debug)]
struct SpoolTable {
    schema: SchemaRef,
    /// The batches, each paired with the position of its first row.
    batches: Arc<[(usize, Stored)]>,
    rows: usize,
    _spool: Arc<Spool>,
}

#[async_trait]
impl TableProvider for SpoolTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Exact(self.rows)))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.schema, projection)?;
        let columns = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let position = self.schema.fields().len() - 1;
        let count = (self.rows / ROWS_PER_PARTITION).clamp(1, session.config().target_partitions());
        let partition = |first| -> Arc<dyn PartitionStream> {
            let batches = self.batches.iter().skip(first).step_by(count).cloned().collect();
            Arc::new(SpoolPartition { schema: schema.clone(), columns: columns.clone(), position, batches })
        };
        let partitions: Vec<_> = (0..count).map(partition).collect();
        if step::is_for_cluster(session) {
            return Ok(MemorySourceConfig::try_new_exec(&to_send(&partitions).await.map_err(external)?, schema, None)?);
        }
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, limit)?))
    }
}

/// Collects the rows that are sent to a cluster as part of a plan. It is an error if they are too large.
async fn to_send(partitions: &[Arc<dyn PartitionStream>]) -> Result<Vec<Vec<RecordBatch>>> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    for partition in partitions {
        let mut rows = partition.execute(Arc::default());
        let mut batches = Vec::new();
        while let Some(batch) = rows.try_next().await? {
            bytes += batch.get_array_memory_size();
            if bytes > MAX_SENT_BYTES {
                base::bail!("it uses more than {} MB of rows that are held here", MAX_SENT_BYTES >> 20);
            }
            batches.push(batch);
        }
        all.push(batches);
    }
    Ok(all)
}

#[derive(Debug, Clone)]
struct SpoolPartition {
    schema: SchemaRef,
    columns: Vec<usize>,
    /// The index of the position column, which is computed and not stored.
    position: usize,
    batches: Vec<(usize, Stored)>,
}

impl PartitionStream for SpoolPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { schema, columns, position, batches } = self.clone();
        let own: Vec<_> = columns.iter().copied().filter(|at| *at != position).collect();
        let project = move |(first, stored): (usize, Stored)| {
            let batch = stored.read_columns(&own)?;
            Activity::of(&context).counts().rows_read += batch.num_rows() as u64;
            let mut arrays = batch.columns().to_vec();
            for (at, _) in columns.iter().enumerate().filter(|(_, column)| **column == position) {
                arrays.insert(at, Arc::new(Int64Array::from_iter_values((first as i64..).take(batch.num_rows()))));
            }
            types::batch(&schema, arrays, batch.num_rows())
        };
        let batches = batches.into_iter().map(project).map(|batch| batch.map_err(external));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}
