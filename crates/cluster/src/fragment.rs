//! The part of a plan between its shuffles, as one node.
//!
//! Ballista's planner would optimise a stage again, without knowing the order and the partitioning of what comes
//! into it. It is shown only this node, so that a task runs exactly what the driver planned.

use std::fmt;
use std::sync::Arc;

use base::{Cause, Error, ErrorKind, Result, error};
use bytes::Bytes;
use connector::Connectors;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    PlanProperties,
};
use engine::PanicTrap;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use runtime::wire::{self, Wire};
use runtime::{Activity, Counts, external, step};
use tokio::sync::watch;

use crate::codec::Codec;
use crate::opening::{Opening, lost_input, properties};
use crate::protocol::{Jobs, Outcome};

type Plan = Arc<dyn ExecutionPlan>;

/// Ballista passes on only the text of a task's error, so the whole encoded error is put between two of these marks.
const ERROR_MARK: &str = "tailrace-error";

/// What an executor gives its tasks.
#[derive(Debug)]
pub struct ExecutorContext {
    pub connectors: Connectors,
    pub context: Arc<TaskContext>,
    pub jobs: watch::Receiver<Jobs>,
}

/// A job, as an executor sees it.
#[derive(Clone, Debug)]
pub struct ClusterJob {
    pub number: u64,
    pub place: Arc<ExecutorContext>,
}

impl ClusterJob {
    fn codec(&self) -> Codec {
        Codec { connectors: self.place.connectors.clone(), workplace: None, job: Some(self.clone()) }
    }
}

impl python::RemoteJob for ClusterJob {
    fn has_ended(&self) -> bool {
        self.place.jobs.has_changed().is_err() || self.place.jobs.borrow().has_ended(self.number)
    }
}

#[derive(Clone, Message)]
struct Encoded {
    #[prost(bytes = "bytes", tag = "1")]
    plan: Bytes,
    #[prost(bytes = "vec", tag = "2")]
    schema: Vec<u8>,
    /// For each input: whether a task reads all its partitions, rather than the one of its own number.
    #[prost(bool, repeated, tag = "3")]
    is_gathered: Vec<bool>,
}

#[derive(Clone)]
pub struct Fragment {
    encoded: Encoded,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    /// The decoded plan, with its openings, and its job. Only an executor has these.
    decoded: Option<(Plan, ClusterJob)>,
    activity: Arc<Activity>,
}

impl Fragment {
    /// Wraps a `plan` that has an [`Opening`] for each of the inputs. Fails if an executor could not decode it.
    pub fn new(plan: Plan, inputs: Vec<(Plan, bool)>, codec: &Codec) -> Result<Self> {
        let schema = plan.schema();
        let bytes = codec.encode_plan(plan)?;
        let decoded = codec.plan(&bytes)?;
        if decoded.exists(lacks_order)? {
            return Err(error!("it counts on an order that its encoding would not keep"));
        }
        let (inputs, is_gathered) = inputs.into_iter().unzip();
        Self::of(Encoded { plan: bytes.into(), schema: schema.pack()?, is_gathered }, inputs, None)
    }

    fn of(encoded: Encoded, inputs: Vec<Plan>, decoded: Option<(Plan, ClusterJob)>) -> Result<Self> {
        let own = inputs.iter().zip(&encoded.is_gathered).find(|(_, is_gathered)| !**is_gathered);
        let partitions = own.map_or(1, |(input, _)| input.output_partitioning().partition_count());
        let properties = properties(EquivalenceProperties::new(Wire::unpack(encoded.schema.clone())?), partitions);
        Ok(Self { encoded, inputs, properties, decoded, activity: Arc::default() })
    }

    pub fn encode(&self) -> Vec<u8> {
        self.encoded.encode_to_vec()
    }

    pub fn decode(bytes: &[u8], inputs: Vec<Plan>, job: Option<ClusterJob>) -> Result<Self> {
        let encoded = Encoded::decode(bytes)?;
        let decoded =
            job.map(|job| PanicTrap::default().call(|| job.codec().plan(&encoded.plan))?.map(|plan| (plan, job)));
        Self::of(encoded, inputs, decoded.transpose()?)
    }

    fn run(&self, partition: usize) -> Result<SendableRecordBatchStream> {
        let (plan, job) = self.decoded.clone().ok_or_else(|| error!("only an executor can run a fragment"))?;
        let connect = |node: Plan| {
            let Some(opening) = node.downcast_ref::<Opening>() else { return Ok(Transformed::no(node)) };
            let input = &self.inputs[opening.place.input];
            // The plan joins a gathered input's partitions in its own way, which may keep their order.
            let input = input.downcast_ref::<CoalescePartitionsExec>().map_or(input, |all| all.input());
            Ok(Transformed::yes(opening.connected(input.clone())))
        };
        let workplace = &job.place;
        let codec = Arc::new(step::Codec(Arc::new(job.codec())));
        let config =
            workplace.context.session_config().clone().with_extension(self.activity.clone()).with_extension(codec);
        let context = TaskContext::default().with_session_config(config).with_runtime(workplace.context.runtime_env());
        let plan = plan.transform_up(connect)?.data;
        let schema = self.schema();
        let trap = PanicTrap::default();
        let rows = trap.call(|| plan.execute(partition, Arc::new(context)))??;
        // A shuffle file would hold all the text that a batch was cut from.
        let compact = move |batch: DataFusionResult<_>| {
            let batch = types::compact_batch(&batch?)?;
            types::batch(&schema, batch.columns().to_vec(), batch.num_rows())
        };
        // Ballista cancels a task without stopping its work.
        let mut jobs = workplace.jobs.clone();
        let number = job.number;
        let ended = async move { jobs.wait_for(|jobs| jobs.has_ended(number)).await.map(drop) };
        let mut rows = rows.map(compact).take_until(Box::pin(ended));
        let rows = futures::stream::poll_fn(move |waker| match trap.poll(waker, |waker| rows.poll_next_unpin(waker)) {
            Ok(std::task::Poll::Ready(None)) if rows.take_result().is_some() => {
                Some(Err(lost_input(error!("the task was cancelled")))).into()
            }
            Ok(other) => other,
            Err(panic) => Some(Err(panic)).into(),
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.map_err(marked))))
    }
}

/// Whether a node needs an order that its input does not declare. A merge of sorted partitions is exempt, since it
/// takes their order on trust.
fn lacks_order(node: &Plan) -> DataFusionResult<bool> {
    for (input, needed) in node.children().into_iter().zip(node.required_input_ordering()) {
        if let Some(needed) = needed.filter(|_| !node.is::<SortPreservingMergeExec>())
            && !input.equivalence_properties().ordering_satisfy_requirement(needed.into_single())?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn marked(error: Error) -> DataFusionError {
    let bytes = wire::encode(&runtime::explain_full_disk(error).or_kind(ErrorKind::Data)).unwrap_or_default();
    DataFusionError::Execution(format!("{ERROR_MARK}{bytes:?}{ERROR_MARK}"))
}

/// Works out from Ballista's message why a job failed.
pub fn outcome_of(failure: String) -> Outcome {
    let bytes = failure.split(ERROR_MARK).nth(1).and_then(|list| wire::decode::<Vec<u8>>(list.as_bytes()).ok());
    match bytes.and_then(|bytes| wire::decode::<Error>(&bytes).ok()) {
        Some(error) if error.cause() == Some(&Cause::LostInput) => Outcome::Lost(error.message().into()),
        Some(error) => Outcome::Failed(error),
        None => Outcome::Lost(failure),
    }
}

/// Adds a count that a fragment has reported as a metric.
pub fn add_count(activity: &Activity, name: &str, count: u64) {
    match name {
        "rows read" => activity.counts().rows_read += count,
        "rows written" => activity.counts().rows_written += count,
        "rows skipped" => activity.counts().rows_skipped += count,
        _ => {
            if let Some(what) = name.strip_prefix("note: ") {
                activity.note(count as usize, what);
            }
        }
    }
}

impl fmt::Debug for Fragment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Fragment {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Fragment {
    fn name(&self) -> &str {
        "Fragment"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let needed = |&is_gathered: &bool| {
            if is_gathered { Distribution::SinglePartition } else { Distribution::UnspecifiedDistribution }
        };
        InputDistributionRequirements::new(self.encoded.is_gathered.iter().map(needed).collect())
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> DataFusionResult<Plan> {
        Ok(Arc::new(Self::of(self.encoded.clone(), inputs, self.decoded.clone()).map_err(external)?))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        self.run(partition).map_err(marked)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let (Counts { rows_read, rows_written, rows_skipped, notes, .. }, metrics) =
            (self.activity.counts().clone(), ExecutionPlanMetricsSet::new());
        let rows = [("rows read", rows_read), ("rows written", rows_written), ("rows skipped", rows_skipped)];
        let notes = notes.into_iter().map(|(what, count)| (format!("note: {what}"), count));
        for (name, count) in rows.map(|(name, count)| (name.to_owned(), count)).into_iter().chain(notes) {
            MetricBuilder::new(&metrics).global_counter(name).add(count as usize);
        }
        Some(metrics.clone_inner())
    }
}
