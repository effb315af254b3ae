//! The operators' node in a physical plan.

use std::fmt;
use std::sync::Arc;

use base::{At, Result, Span};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    Partitioning, PlanProperties,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use runtime::{Activity, external};

use crate::keyed::{self, Keyed};
use crate::node::{Exchange, Operator};

#[derive(Debug)]
pub struct OperatorExec {
    operator: Operator,
    input: Arc<dyn ExecutionPlan>,
    /// Some of the input's columns, for a distinct that may read it twice.
    pub first_pass: Option<Arc<dyn ExecutionPlan>>,
    exchange: Exchange,
    span: Option<Span>,
    properties: Arc<PlanProperties>,
}

impl OperatorExec {
    pub(crate) fn new(
        operator: Operator,
        input: Arc<dyn ExecutionPlan>,
        exchange: Exchange,
        span: Option<Span>,
    ) -> Result<Self> {
        let schema = Arc::new(Schema::new(operator.output(input.schema().fields())?));
        let is_keyed = operator.keys().is_some();
        let partitions =
            if is_keyed && exchange == Exchange::Within { 1 } else { input.output_partitioning().partition_count() };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            if is_keyed { EmissionType::Final } else { input.pipeline_behavior() },
            input.boundedness(),
        );
        Ok(Self { operator, input, first_pass: None, exchange, span, properties: Arc::new(properties) })
    }

    /// Encodes this node for a cluster. It must have been planned with [`Exchange::Shuffle`].
    pub fn encode(&self) -> Result<Vec<u8>> {
        runtime::wire::encode(&(&self.operator, self.span))
    }

    pub fn decode(bytes: &[u8], input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        let (operator, span) = runtime::wire::decode(bytes)?;
        Self::new(operator, input, Exchange::Shuffle, span)
    }

    fn batches(&self, partition: usize, context: Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (input, output) = (self.input.schema(), self.schema());
        let activity = Activity::of(&context);
        let work: Arc<dyn Keyed> = match &self.operator {
            Operator::Distinct(distinct) => Arc::new(distinct.bind(input.fields())?),
            Operator::Merge(merge) => Arc::new(merge.bind(input.fields(), output, activity)?),
            Operator::Overlap(overlap) => Arc::new(overlap.bind(input.fields(), output, activity)?),
            Operator::Explode(explode) => {
                let explode = explode.clone();
                let max_rows = context.session_config().batch_size();
                let pieces =
                    move |batch| std::future::ready(explode.apply(batch, &output, max_rows).map(futures::stream::iter));
                return Ok(self.input.execute(partition, context)?.err_into().and_then(pieces).try_flatten().boxed());
            }
        };
        let partitions = match self.exchange {
            Exchange::Within => 0..self.input.output_partitioning().partition_count(),
            Exchange::Shuffle => partition..partition + 1,
        };
        let inputs = partitions.map(|partition| self.input.execute(partition, context.clone()));
        let inputs: Vec<_> = inputs.collect::<Result<_, _>>()?;
        Ok(match (&self.operator, self.first_pass.clone()) {
            (Operator::Distinct(distinct), Some(first_pass)) if !inputs.is_empty() => {
                futures::stream::once(distinct.clone().run_twice(first_pass, inputs, context)).try_flatten().boxed()
            }
            _ => keyed::run(work, keyed::from_datafusion(inputs), context),
        })
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.operator)
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        "OperatorExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let Some(keys) = self.operator.keys().filter(|_| self.exchange == Exchange::Shuffle) else {
            return InputDistributionRequirements::new(vec![Distribution::UnspecifiedDistribution]);
        };
        // Float and nested columns are left out, since a shuffle would tell 0.0 from -0.0. Part of a key is enough to
        // bring its rows together.
        let schema = self.input.schema();
        let columns = keys.iter().filter_map(|key| schema.column_with_name(key));
        let columns = columns.filter(|(_, field)| !field.data_type().is_floating() && !field.data_type().is_nested());
        let columns: Vec<_> = columns.map(|(at, field)| Arc::new(Column::new(field.name(), at)) as _).collect();
        let distribution =
            if columns.is_empty() { Distribution::SinglePartition } else { Distribution::KeyPartitioned(columns) };
        InputDistributionRequirements::new(vec![distribution])
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::error::Result<TreeNodeRecursion>,
    ) -> datafusion::error::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let exec =
            Self::new(self.operator.clone(), children.swap_remove(0), self.exchange, self.span).map_err(external)?;
        Ok(Arc::new(Self { first_pass: self.first_pass.clone(), ..exec }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<SendableRecordBatchStream> {
        let span = self.span;
        let batches = self.batches(partition, context).at(span).map_err(external)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.map_err(move |error| external(error.at(span))),
        )))
    }
}
