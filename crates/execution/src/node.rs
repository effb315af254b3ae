//! The plan node that runs each of this crate's steps.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use base::{Result, error};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt};
use operators::keyed::Batches;
use runtime::for_datafusion;

pub type Plan = Arc<dyn ExecutionPlan>;

/// A step of a plan that reads some input before it gives a row.
pub trait Step: Any + fmt::Debug + fmt::Display + Send + Sync {
    /// Returns how many streams [`Self::start`] gives for these inputs.
    fn partitions(&self, inputs: &[Plan]) -> usize;

    /// Does the work that all partitions wait for, and returns their streams. It is called once for each run of the
    /// plan.
    fn start(self: Arc<Self>, inputs: Vec<Plan>, context: Arc<TaskContext>)
    -> BoxFuture<'static, Result<Vec<Batches>>>;
}

/// The outcome of [`Step::start`], from which each partition takes its stream.
type Started = Shared<BoxFuture<'static, Result<Arc<Mutex<Vec<Option<Batches>>>>>>>;

#[derive(Debug)]
pub struct StepExec {
    step: Arc<dyn Step>,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    /// The current run, and the partitions that have joined it.
    run: Mutex<Option<(Started, Vec<usize>)>>,
}

impl StepExec {
    pub fn over(step: Arc<dyn Step>, inputs: Vec<Plan>, schema: SchemaRef) -> Plan {
        let partitioning = Partitioning::UnknownPartitioning(step.partitions(&inputs));
        let unknown = EquivalenceProperties::new(schema);
        let properties = PlanProperties::new(unknown, partitioning, EmissionType::Final, Boundedness::Bounded);
        Arc::new(Self { step, inputs, properties: Arc::new(properties), run: Mutex::default() })
    }

    /// Makes a node that promises the same order and partitions as the one that it replaces.
    pub fn in_place_of(replaced: &Plan, step: Arc<dyn Step>, inputs: Vec<Plan>) -> Plan {
        Arc::new(Self { step, inputs, properties: replaced.properties().clone(), run: Mutex::default() })
    }

    /// Returns the step at the top of a plan, if it is a `T`.
    pub fn step_of<T: Step>(plan: &Plan) -> Option<&T> {
        (&*plan.downcast_ref::<Self>()?.step as &dyn Any).downcast_ref()
    }

    /// Joins a partition to the current run. A partition that has joined it before starts a new one.
    fn join_run(&self, partition: usize, context: Arc<TaskContext>) -> Started {
        let mut run = self.run.lock().unwrap_or_else(PoisonError::into_inner);
        let (started, mut joined) =
            run.take().filter(|(_, joined)| !joined.contains(&partition)).unwrap_or_else(|| {
                let streams = self.step.clone().start(self.inputs.clone(), context);
                let shared = async move { Ok(Arc::new(Mutex::new(streams.await?.into_iter().map(Some).collect()))) };
                (shared.boxed().shared(), Vec::new())
            });
        joined.push(partition);
        // Once only the streams hold the run, dropping them cancels it.
        if joined.len() < self.properties.partitioning.partition_count() {
            *run = Some((started.clone(), joined));
        }
        started
    }
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.step)
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        "NativeStepExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.inputs.iter().map(|input| partition_count(input) == 1).collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> DataFusionResult<Plan> {
        let step = self.step.clone();
        let this: Plan = self;
        Ok(if step.partitions(&children) == partition_count(&this) {
            Self::in_place_of(&this, step, children)
        } else {
            Self::over(step, children, this.schema())
        })
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let started = self.join_run(partition, context);
        let own = async move {
            let streams = started.await?;
            let stream =
                streams.lock().unwrap_or_else(PoisonError::into_inner).get_mut(partition).and_then(Option::take);
            stream.ok_or_else(|| error!("a step has no partition {partition}"))
        };
        Ok(make_cooperative(for_datafusion(self.schema(), futures::stream::once(own).try_flatten().boxed())))
    }
}

pub fn partition_count(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

/// Starts all partitions of a plan.
pub fn streams_of(plan: &Plan, context: &Arc<TaskContext>) -> Result<Vec<Batches>> {
    let start = |partition| Ok(plan.execute(partition, context.clone())?.err_into().boxed());
    (0..partition_count(plan)).map(start).collect()
}
