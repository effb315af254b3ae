//! Describes what a step remembers, in words that change when its stored state would no longer fit.

use base::Result;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{Case, Expr, LogicalPlan};
use runtime::plan::{self, column};

use super::formula::Formulas;
use super::lineage::Lineage;
use super::step::Step;
use super::support::Mode;
use crate::table::StreamTable;

/// How a description names a key or an argument.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wording {
    /// By its formula, as new checkpoints do.
    Formulas,
    /// By the columns and constants in it, as checkpoints of format 1 did.
    Inputs,
}

/// Describes the plan's steps that have state, each after those that it reads from.
pub fn describe_steps(table: &LogicalPlan, mode: Mode, wording: Wording) -> Result<Vec<String>> {
    let mut nodes = Vec::new();
    add_stream_nodes(table, &mut nodes);
    // Unless sources are named, similar steps on two streams could change places unnoticed.
    let names_sources = wording == Wording::Formulas && sources(table).len() > 1;
    let mut descriptions = Vec::new();
    for node in nodes {
        let Some(step) = Step::of(node, mode)? else { continue };
        let Some(mut text) = wording.step(&step, node, mode)? else { continue };
        if step.expires_keys() {
            text += " for a time";
        }
        if names_sources {
            text += &format!(" from {}", sources(node).join(" and "));
        }
        descriptions.push(text);
    }
    Ok(descriptions)
}

fn add_stream_nodes<'a>(node: &'a LogicalPlan, nodes: &mut Vec<&'a LogicalPlan>) {
    for input in node.inputs().into_iter().filter(|input| plan::is_stream(input)) {
        add_stream_nodes(input, nodes);
    }
    nodes.push(node);
}

/// Names the sources below a node, in the order of their first use.
fn sources(node: &LogicalPlan) -> Vec<String> {
    let mut nodes = Vec::new();
    add_stream_nodes(node, &mut nodes);
    let mut names = Vec::new();
    for source in nodes.into_iter().filter_map(StreamTable::of) {
        if !names.contains(&source.name) {
            names.push(source.name.clone());
        }
    }
    names
}

/// Takes off the `case` with which the binder keeps an aggregate's argument from the rows that its `filter` drops.
fn unguarded(argument: &Expr, filter: Option<&Expr>) -> Expr {
    let unguard = |part: Expr| {
        if let Expr::Case(Case { expr: None, when_then_expr, else_expr }) = &part
            && let [(condition, value)] = &when_then_expr[..]
            && Some(&**condition) == filter
            && else_expr.as_ref().is_none_or(|other| other.as_literal().is_some_and(ScalarValue::is_null))
        {
            return Ok(Transformed::yes((**value).clone()));
        }
        Ok(Transformed::no(part))
    };
    argument.clone().transform_up(unguard).map_or_else(|_| argument.clone(), |done| done.data)
}

impl Wording {
    fn list(self, input: &LogicalPlan, expressions: &[Expr]) -> String {
        match self {
            Self::Formulas => Formulas::of(input).describe(expressions),
            Self::Inputs => Lineage::of(input).describe(expressions),
        }
    }

    fn step(self, step: &Step, node: &LogicalPlan, mode: Mode) -> Result<Option<String>> {
        Ok(Some(match (step, node) {
            (Step::Watermark(mark), _) => format!("the watermark of {}", self.list(node, &[column(&mark.time)])),
            (Step::Distinct(keys, _), _) => {
                let keys: Vec<_> = keys.iter().map(|&at| column(node.schema().field(at).name())).collect();
                format!("the keys ({})", self.list(node, &keys))
            }
            (Step::Aggregate(_), LogicalPlan::Aggregate(aggregate)) => {
                let calls = super::aggregate::calls(aggregate)?;
                let calls: Vec<_> = calls.iter().map(|call| self.call(&aggregate.input, call)).collect();
                let mode = match mode {
                    Mode::Append => "append",
                    Mode::Update => "update",
                    Mode::Complete => "complete",
                };
                format!(
                    "{} by ({}) in {mode} mode",
                    calls.join(", "),
                    self.list(&aggregate.input, &aggregate.group_expr)
                )
            }
            _ => return Ok(None),
        }))
    }

    fn call(self, input: &LogicalPlan, AggregateFunction { func, params }: &AggregateFunction) -> String {
        let arguments: Vec<_> =
            params.args.iter().map(|argument| unguarded(argument, params.filter.as_deref())).collect();
        let mut inside = self.list(input, &arguments);
        if params.distinct {
            inside.insert_str(0, "distinct ");
        }
        if self == Self::Formulas && params.null_treatment == Some(NullTreatment::IgnoreNulls) {
            inside += " ignore nulls";
        }
        if let Some(filter) = &params.filter {
            inside += &format!(" where {}", self.list(input, std::slice::from_ref(&**filter)));
        }
        format!("{}({inside})", func.name())
    }
}
