//! Reading and writing as plain data, which a task on another machine can carry out.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use base::Result;
use datafusion::arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{external, wire};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// An extension of a session's configuration, whose presence says that the plan is being made for a cluster.
#[derive(Default)]
pub struct ForCluster(Mutex<Vec<Box<dyn Send>>>);

impl ForCluster {
    /// Keeps something that the job's tasks depend on, such as a database's snapshot, until the job has ended.
    pub fn hold(&self, resource: impl Send + 'static) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(Box::new(resource));
    }
}

pub fn is_for_cluster(session: &dyn Session) -> bool {
    session.config().get_extension::<ForCluster>().is_some()
}

/// An extension of a task's configuration, which decodes the functions in a step's expressions.
pub struct Codec(pub Arc<dyn PhysicalExtensionCodec>);

/// The work of one task, such as reading or writing one partition, as plain data.
///
/// A step is serialised and may run in another process, so it must carry all that it needs. `NAME` identifies its type
/// there, and must be unique among the [`Kind`]s. A step may hold a password, so plans show only that name.
pub trait Step: Serialize + DeserializeOwned {
    const NAME: &'static str;

    /// Starts the work and returns its rows. For a source, `input` is empty.
    fn run(self, input: Batches, context: Arc<TaskContext>) -> Result<Batches>;
}

/// The code for one type of step.
#[derive(Clone, Copy)]
pub struct Kind {
    name: &'static str,
    run: fn(&[u8], Batches, Arc<TaskContext>) -> Result<Batches>,
}

impl Kind {
    pub const fn of<S: Step>() -> Self {
        Self { name: S::NAME, run: |step, input, context| wire::decode::<S>(step)?.run(input, context) }
    }
}

/// A step that has yet to get its input.
#[derive(Clone)]
pub struct Planned {
    kind: Kind,
    /// The encoded step, or None if each row of the input holds an encoded step.
    step: Option<Vec<u8>>,
    schema: SchemaRef,
}

impl Planned {
    /// Plans the same step for each partition. `schema` describes the rows that the step returns.
    pub fn new<S: Step>(step: &S, schema: SchemaRef) -> Result<Self> {
        Ok(Self { kind: Kind::of::<S>(), step: Some(wire::encode(step)?), schema })
    }

    pub fn over(self, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(self.schema.clone()),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Arc::new(StepExec { planned: self, input, properties })
    }
}

/// Makes a source with a partition for each step. The steps travel as rows in memory, which Ballista can distribute.
pub fn source<S: Step>(steps: &[S], schema: SchemaRef) -> Result<Arc<dyn ExecutionPlan>> {
    let row = |step: Option<&S>| -> Result<_> {
        let column = LargeBinaryArray::from_iter_values(step.map(wire::encode).transpose()?);
        Ok(RecordBatch::try_from_iter([("step", Arc::new(column) as _)])?)
    };
    let partitions = (0..steps.len().max(1)).map(|at| Ok(vec![row(steps.get(at))?])).collect::<Result<Vec<_>>>()?;
    let rows = MemorySourceConfig::try_new_exec(&partitions, partitions[0][0].schema(), None)?;
    Ok(Planned { kind: Kind::of::<S>(), step: None, schema }.over(rows))
}

pub struct StepExec {
    planned: Planned,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

#[derive(Serialize, Deserialize)]
struct Encoded {
    kind: String,
    step: Option<Vec<u8>>,
    #[serde(with = "wire")]
    schema: SchemaRef,
}

impl StepExec {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let Planned { kind, step, schema } = self.planned.clone();
        wire::encode(&Encoded { kind: kind.name.into(), step, schema })
    }

    pub fn decode(bytes: &[u8], input: Arc<dyn ExecutionPlan>, kinds: &[Kind]) -> Result<Arc<dyn ExecutionPlan>> {
        let Encoded { kind, step, schema } = wire::decode(bytes)?;
        let kind = *kinds.iter().find(|known| known.name == kind).ok_or_else(|| base::error!("unknown step {kind}"))?;
        Ok(Planned { kind, step, schema }.over(input))
    }
}

impl fmt::Debug for StepExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        self.planned.kind.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self.planned.clone().over(children.swap_remove(0)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let input = self.input.execute(partition, context.clone())?.err_into().boxed();
        let run = self.planned.kind.run;
        let batches = match &self.planned.step {
            Some(step) => run(step, input, context).map_err(external)?,
            None => {
                let start = move |rows: RecordBatch| {
                    let steps = rows.column(0).as_binary::<i64>().iter().flatten();
                    let started: Vec<_> =
                        steps.map(|step| run(step, futures::stream::empty().boxed(), context.clone())).collect();
                    futures::stream::iter(started).try_flatten()
                };
                input.map_ok(start).try_flatten().boxed()
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(external))))
    }
}
