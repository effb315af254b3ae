//! The place in a fragment where one of its inputs goes.

use std::fmt;
use std::sync::Arc;

use base::{Cause, Error, error};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{AcrossPartitions, ConstExpr, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::TryStreamExt;
use runtime::{external, wire};
use serde::{Deserialize, Serialize};

type Plan = Arc<dyn ExecutionPlan>;

/// Marks an error after which the whole job can be run again.
pub fn lost_input(error: Error) -> Error {
    error.within("a task lost its input").because(Cause::LostInput)
}

pub fn properties(equivalences: EquivalenceProperties, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    Arc::new(PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded))
}

/// A leaf that stands for one input of a fragment, until an executor connects it.
#[derive(Debug)]
pub struct Opening {
    pub place: Place,
    input: Option<Plan>,
    properties: Arc<PlanProperties>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub input: usize,
    #[serde(with = "wire")]
    schema: SchemaRef,
    partitions: usize,
    /// The plan may have left out a sort because a column has one value, or equals another.
    constant: Vec<usize>,
    equal: Vec<Vec<usize>>,
}

impl Place {
    /// Describes an input. `known` holds what the planner knew about the first columns of the `rows`.
    pub fn new(input: usize, rows: &Plan, known: &EquivalenceProperties) -> Self {
        let at = |expression: &Arc<dyn PhysicalExpr>| expression.downcast_ref().map(Column::index);
        let constants = known.constants().into_iter();
        let constant = constants.filter(|constant| matches!(constant.across_partitions, AcrossPartitions::Uniform(_)));
        Self {
            input,
            schema: rows.schema(),
            partitions: rows.output_partitioning().partition_count(),
            constant: constant.filter_map(|constant| at(&constant.expr)).collect(),
            equal: known.eq_group().iter().map(|class| class.iter().filter_map(at).collect()).collect(),
        }
    }
}

impl Opening {
    pub fn at(place: Place) -> base::Result<Plan> {
        let mut known = EquivalenceProperties::new(place.schema.clone());
        let column = |at: usize| Arc::new(Column::new(place.schema.field(at).name(), at)) as Arc<dyn PhysicalExpr>;
        for pair in place.equal.iter().flat_map(|class| class.windows(2)) {
            known.add_equal_conditions(column(pair[0]), column(pair[1]))?;
        }
        known.add_constants(
            place.constant.iter().map(|&at| ConstExpr::new(column(at), AcrossPartitions::Uniform(None))),
        )?;
        Ok(Arc::new(Self { properties: properties(known, place.partitions), place, input: None }))
    }

    pub fn connected(&self, input: Plan) -> Plan {
        let properties =
            properties(self.properties.eq_properties.clone(), input.output_partitioning().partition_count());
        Arc::new(Self { place: self.place.clone(), input: Some(input), properties })
    }
}

impl DisplayAs for Opening {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Opening {}", self.place.input)
    }
}

impl ExecutionPlan for Opening {
    fn name(&self) -> &str {
        "Opening"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> DataFusionResult<Plan> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let input = self.input.as_ref().ok_or_else(|| external(error!("an input of a fragment is not connected")))?;
        let rows = input.execute(partition, context)?.map_err(|error| external(lost_input(error.into())));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
