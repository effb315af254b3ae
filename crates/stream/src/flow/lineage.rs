//! Traces which of a plan's columns hold the event time, and which inputs each is computed from.

use std::collections::HashMap;

use base::time::Moment;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::watermark::Mark;

/// The functions that `window(…)` is planned as.
const WINDOWS: [&str; 2] = ["time_window", "time_windows"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventTime {
    /// The column of a watermark, unchanged.
    Moment,
    /// A window of that column.
    Window,
}

#[derive(Clone, Default)]
struct Origin {
    /// The source columns and the constants that the column is computed from.
    inputs: Vec<String>,
    time: Option<EventTime>,
}

pub struct Lineage<'a> {
    plan: &'a LogicalPlan,
    origins: HashMap<String, Origin>,
}

impl<'a> Lineage<'a> {
    pub fn of(plan: &'a LogicalPlan) -> Self {
        let inputs: Vec<_> = plan.inputs().into_iter().map(Self::of).collect();
        let names = plan.schema().fields().iter().map(|field| field.name().clone());
        let mut origins: HashMap<_, _> = match plan {
            LogicalPlan::Projection(projection) => {
                names.zip(projection.expr.iter().map(|expression| inputs[0].origin(expression))).collect()
            }
            LogicalPlan::Union(_) => {
                let shared = |at: usize| {
                    let mut all = inputs.iter().map(|input| input.named(input.plan.schema().field(at).name()));
                    let first = all.next().unwrap_or_default();
                    Origin { time: first.time.filter(|time| all.all(|other| other.time == Some(*time))), ..first }
                };
                names.zip((0..).map(shared)).collect()
            }
            _ => inputs.into_iter().flat_map(|input| input.origins).collect(),
        };
        if let LogicalPlan::Filter(filter) = plan
            && let Some(mark) = Mark::of(filter)
        {
            let inputs = Self { plan, origins: origins.clone() }.named(&mark.time).inputs;
            origins.insert(mark.time, Origin { inputs, time: Some(EventTime::Moment) });
        }
        Self { plan, origins }
    }

    fn named(&self, name: &str) -> Origin {
        self.origins.get(name).cloned().unwrap_or_else(|| Origin { inputs: vec![name.to_lowercase()], time: None })
    }

    fn origin(&self, expression: &Expr) -> Origin {
        let mut inputs: Vec<String> = Vec::new();
        _ = expression.apply(|part| {
            let own = match part {
                Expr::Column(column) => self.named(&column.name).inputs,
                // A date or a time may be today's.
                Expr::Literal(value, _) if !types::is_date_or_time(&value.data_type()) => {
                    let text = value.to_array().map(|value| types::format::value(&value, 0));
                    text.into_iter()
                        .filter(|text| value.data_type().is_numeric() || Moment::parse(text).is_none())
                        .collect()
                }
                _ => Vec::new(),
            };
            for input in own {
                if !inputs.contains(&input) {
                    inputs.push(input);
                }
            }
            Ok(TreeNodeRecursion::Continue)
        });
        Origin { inputs, time: self.event_time(expression) }
    }

    pub fn event_time(&self, expression: &Expr) -> Option<EventTime> {
        match expression {
            Expr::Column(column) => self.origins.get(&column.name)?.time,
            Expr::Alias(alias) => self.event_time(&alias.expr),
            Expr::ScalarFunction(call) if WINDOWS.contains(&call.name()) => {
                (self.event_time(call.args.first()?)? == EventTime::Moment).then_some(EventTime::Window)
            }
            _ => None,
        }
    }

    /// Lists the expressions as a checkpoint of format 1 did, such as `id string, [ts, 5] bigint`.
    pub fn describe(&self, expressions: &[Expr]) -> String {
        let describe = |expression: &Expr| {
            let kind = types::name(&expression.get_type(self.plan.schema()).unwrap_or(DataType::Null));
            match &self.origin(expression).inputs[..] {
                [only] => format!("{only} {kind}"),
                several => format!("[{}] {kind}", several.join(", ")),
            }
        };
        expressions.iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}
