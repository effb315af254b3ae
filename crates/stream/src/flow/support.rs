//! What can run on a stream. All else is refused by name.

use base::{Error, Result, choice, error};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Aggregate, Expr, JoinType, LogicalPlan};
use operators::{HIDDEN, RANK, Streaming, streaming};
use runtime::plan::is_stream;

choice! {
    pub enum Mode {
        Append = "append",
        Update = "update",
        Complete = "complete",
    }
}

/// What a plan gives in each micro-batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// An ordinary table.
    Fixed,
    /// Rows that have not been given before.
    Rows,
    /// An aggregate's finished or changed groups.
    Groups,
    /// All of an aggregate's groups, on which any batch step can work.
    Whole,
}

fn cannot(what: &str) -> Error {
    error!("{what} cannot run on a stream")
        .hint(r#"it can follow an aggregate that is saved with mode="complete", or run on each micro-batch in a `custom` sink"#)
}

/// Refuses a table that could not be saved in any mode.
pub fn check_table(plan: &LogicalPlan) -> Result<()> {
    flow_of(plan, Mode::Complete).map(drop)
}

pub fn flow_of(plan: &LogicalPlan, mode: Mode) -> Result<Flow> {
    let mut has_subquery = false;
    plan.apply_subqueries(|subquery| {
        has_subquery |= is_stream(subquery);
        Ok(TreeNodeRecursion::Continue)
    })?;
    if has_subquery {
        return Err(error!("a subquery in an expression cannot read a stream").hint("join the stream to the table"));
    }
    let inputs = plan.inputs().into_iter().map(|input| flow_of(input, mode)).collect::<Result<Vec<_>>>()?;
    let Some(&input) = inputs.iter().find(|flow| matches!(flow, Flow::Rows | Flow::Groups)) else {
        return Ok(match inputs.contains(&Flow::Whole) {
            true => Flow::Whole,
            false if inputs.is_empty() && is_stream(plan) => Flow::Rows,
            false => Flow::Fixed,
        });
    };
    let only_rows = |what: &str| match input {
        Flow::Rows => Ok(Flow::Rows),
        _ => Err(error!("on a stream, {what} can follow an aggregate only in complete mode")
            .hint(r#"save with mode="complete", or do it in a `custom` sink"#)),
    };
    match plan {
        // This projection is what remains of an `order by` that an operator has absorbed.
        LogicalPlan::Projection(_) if plan.schema().fields().iter().any(|field| field.name().starts_with(RANK)) => {
            Err(cannot("`order by`"))
        }
        LogicalPlan::Filter(filter) if super::watermark::Mark::of(filter).is_some() => only_rows("`!watermark`"),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Repartition(_) => Ok(input),
        LogicalPlan::Union(_) if inputs.contains(&Flow::Fixed) => Err(cannot("a union with an ordinary table")),
        LogicalPlan::Union(_) if inputs.iter().all(|flow| *flow == Flow::Rows) => Ok(Flow::Rows),
        LogicalPlan::Union(_) => Err(cannot("a union with an aggregate")),
        LogicalPlan::Join(join) => {
            check_join(join.join_type, &inputs)?;
            Ok(input)
        }
        LogicalPlan::Distinct(_) => only_rows("`distinct`"),
        LogicalPlan::Aggregate(aggregate) => {
            only_rows("another aggregate")?;
            check_aggregate(aggregate)?;
            Ok(match mode {
                Mode::Complete => Flow::Whole,
                _ if aggregate.aggr_expr.is_empty() => Flow::Rows,
                _ => Flow::Groups,
            })
        }
        LogicalPlan::Sort(_) => Err(cannot("`order by`")),
        LogicalPlan::Limit(_) => Err(cannot("`limit`")),
        LogicalPlan::Window(_) => Err(cannot("a window function, with `over`,")),
        _ => match streaming(plan) {
            Some(Streaming::RowByRow) => Ok(input),
            Some(Streaming::FirstOfEachKey { .. }) => only_rows("`!distinct`"),
            Some(Streaming::AllRows(name)) => Err(cannot(name)),
            None => Err(cannot(&format!("the step `{}`", plan.display()))),
        },
    }
}

/// Each row of the stream must be enough to decide its part of the result.
fn check_join(kind: JoinType, inputs: &[Flow]) -> Result<()> {
    use JoinType::*;
    match (kind, inputs) {
        (Inner | Left | LeftSemi | LeftAnti | LeftMark, [_, Flow::Fixed]) => Ok(()),
        (Inner | Right | RightSemi | RightAnti | RightMark, [Flow::Fixed, _]) => Ok(()),
        _ if !inputs.contains(&Flow::Fixed) => Err(error!("a join of two streams is not supported")),
        _ => Err(error!("a join that keeps or picks an ordinary table's rows by a stream's cannot run on a stream")
            .hint("use an inner join, or a left join with the stream on the left")),
    }
}

fn check_aggregate(aggregate: &Aggregate) -> Result<()> {
    if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
        return Err(error!("a rollup, a cube or grouping sets cannot run on a stream"));
    }
    let is_arrival = |key: &Expr| key.try_as_col().is_some_and(|column| column.name.starts_with(HIDDEN));
    match super::aggregate::calls(aggregate)?
        .iter()
        .flat_map(|call| &call.params.order_by)
        .all(|key| is_arrival(&key.expr))
    {
        true => Ok(()),
        false => Err(error!("an aggregate with an order of its own cannot run on a stream")),
    }
}
