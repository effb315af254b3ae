//! The operators' node in a logical plan.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use base::{Result, Span, error};
use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use runtime::external;
use serde::{Deserialize, Serialize};

use crate::distinct::Distinct;
use crate::exec::OperatorExec;
use crate::explode::Explode;
use crate::merge::Merge;
use crate::overlap::Overlap;

/// An operator and its settings. Columns are known by name, since the optimiser may drop the unused ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    Distinct(Distinct),
    Merge(Merge),
    Overlap(Overlap),
    Explode(Explode),
}

/// How the rows of one key come together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exchange {
    /// The node reads all partitions of its input, on all threads. This saves a copy of every row.
    #[default]
    Within,
    /// The node asks for input that is partitioned by key, so that each partition can run on another machine.
    Shuffle,
}

/// Returns the position of a column that `plan` has already resolved.
pub fn index_of(fields: &Fields, name: &str) -> Result<usize> {
    fields.find(name).map(|(at, _)| at).ok_or_else(|| error!("the plan has lost its column `{name}`"))
}

pub fn indices_of(fields: &Fields, names: &[String]) -> Result<Vec<usize>> {
    names.iter().map(|name| index_of(fields, name)).collect()
}

impl Operator {
    /// Puts this operator on top of `input`. `span` is its place in the script, for errors that arise while it runs.
    pub fn over(self, input: LogicalPlan, span: Option<Span>) -> Result<LogicalPlan> {
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(OperatorNode::new(self, input, span)?) }))
    }

    pub fn output(&self, input: &Fields) -> Result<Vec<FieldRef>> {
        match self {
            Self::Distinct(_) => Ok(input.to_vec()),
            Self::Merge(merge) => merge.output(input),
            Self::Overlap(overlap) => overlap.output(input),
            Self::Explode(explode) => explode.output(input),
        }
    }

    pub fn keys(&self) -> Option<&[String]> {
        match self {
            Self::Distinct(Distinct { keys, .. })
            | Self::Merge(Merge { keys, .. })
            | Self::Overlap(Overlap { keys, .. }) => Some(keys),
            Self::Explode(_) => None,
        }
    }

    /// Returns the columns that the operator reads even when no later step needs them, or None if it reads all.
    fn reads(&self) -> Option<Vec<&String>> {
        match self {
            Self::Distinct(distinct) => distinct.reads(),
            Self::Merge(_) => None,
            Self::Overlap(overlap) => Some(overlap.keys.iter().chain([&overlap.start, &overlap.end]).collect()),
            Self::Explode(explode) => Some(explode.paths.iter().filter_map(|path| path.first()).collect()),
        }
    }
}

/// What an operator needs of a stream.
pub enum Streaming<'a> {
    RowByRow,
    /// The operator must remember the keys that it has passed on, for `within` microseconds of event time if that is
    /// given.
    FirstOfEachKey {
        keys: &'a [String],
        within: Option<i64>,
    },
    /// The operator cannot give a row before it has seen all rows. The text is its name in a script.
    AllRows(&'static str),
}

/// Returns what the operator at the top of the plan needs of a stream, or None if the top is not an operator.
pub fn streaming(plan: &LogicalPlan) -> Option<Streaming<'_>> {
    let LogicalPlan::Extension(extension) = plan else { return None };
    Some(match &extension.node.as_any().downcast_ref::<OperatorNode>()?.operator {
        Operator::Explode(_) => Streaming::RowByRow,
        Operator::Distinct(distinct) if !distinct.order_by.is_empty() => {
            Streaming::AllRows("`!distinct` with `orderBy`")
        }
        Operator::Distinct(Distinct { keys, within, .. }) => Streaming::FirstOfEachKey { keys, within: *within },
        Operator::Merge(_) => Streaming::AllRows("`!merge`"),
        Operator::Overlap(_) => Streaming::AllRows("`!overlap`"),
    })
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, subject) = match self {
            Self::Distinct(distinct) => ("Distinct", distinct.keys.clone()),
            Self::Merge(merge) => ("Merge", merge.keys.clone()),
            Self::Overlap(overlap) => ("Overlap", overlap.keys.clone()),
            Self::Explode(explode) => ("Explode", explode.paths.iter().map(|path| path.join(".")).collect()),
        };
        write!(f, "{name}: {}", subject.join(", "))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct OperatorNode {
    pub operator: Operator,
    pub input: LogicalPlan,
    pub span: Option<Span>,
    schema: DFSchemaRef,
}

impl OperatorNode {
    fn new(operator: Operator, input: LogicalPlan, span: Option<Span>) -> Result<Self> {
        let qualified = |field: FieldRef| {
            let same = input.schema().iter().find(|(_, known)| known.name() == field.name());
            (same.and_then(|(qualifier, _)| qualifier.cloned()), field)
        };
        let fields = operator.output(input.schema().fields())?.into_iter().map(qualified).collect();
        let schema = Arc::new(DFSchema::new_with_metadata(fields, Default::default())?);
        Ok(Self { operator, input, span, schema })
    }
}

impl PartialOrd for OperatorNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for OperatorNode {
    fn name(&self) -> &str {
        "Operator"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.operator)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> datafusion::error::Result<Self> {
        Self::new(self.operator.clone(), inputs.swap_remove(0), self.span).map_err(external)
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let mut needed = self.operator.reads()?;
        needed.extend(output_columns.iter().map(|&at| self.schema.field(at).name()));
        let fields = self.input.schema().fields();
        Some(vec![(0..fields.len()).filter(|&at| needed.contains(&fields[at].name())).collect()])
    }
}

/// Turns the logical node into the physical one.
#[derive(Debug, Default)]
pub struct OperatorPlanner(pub Exchange);

#[async_trait]
impl ExtensionPlanner for OperatorPlanner {
    async fn plan_extension(
        &self,
        _planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        logical_inputs: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _context: &PhysicalPlanningContext,
    ) -> datafusion::error::Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<OperatorNode>() else { return Ok(None) };
        let mut exec =
            OperatorExec::new(node.operator.clone(), inputs[0].clone(), self.0, node.span).map_err(external)?;
        if let (Operator::Distinct(distinct), Exchange::Within) = (&node.operator, self.0)
            && let Some(first_pass) = distinct.first_pass(logical_inputs[0]).map_err(external)?
        {
            exec.first_pass = Some(session.create_physical_plan(&first_pass).await?);
        }
        Ok(Some(Arc::new(exec)))
    }
}
