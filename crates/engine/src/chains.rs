//! Keeps planning time proportional to a script's length.
//!
//! A table's plan contains the plans of all the tables that it is built on, so a long chain of statements makes a deep
//! plan. [`PlanSizes`] limits that without walking the whole plan again, and [`cut_long_chains`] spares the optimiser.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use base::{Result, error};
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, SubqueryAlias};

/// A table that is used twice is planned twice, so a few statements can make an exponentially large plan.
const MAX_STEPS: usize = 50_000;
const MAX_DEPTH: usize = 4_000;
/// The optimiser may merge this many computing projections into one expression.
const MAX_MERGED: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct Size {
    steps: usize,
    pub depth: usize,
}

/// Remembers the sizes of the plans that it has measured, by their addresses. Each `Weak` keeps an address from being
/// used for another plan.
#[derive(Default)]
pub struct PlanSizes(HashMap<usize, (Weak<LogicalPlan>, Size)>);

impl PlanSizes {
    /// Measures a table, and refuses one that is too large.
    pub fn check(&mut self, table: &LogicalPlan) -> Result<Size> {
        // A later plan copies this plan's top node and shares the nodes below it, so the input's size is remembered.
        if let LogicalPlan::Projection(Projection { input, .. }) = table {
            let size = self.measure(input)?;
            self.0.insert(Arc::as_ptr(input).addr(), (Arc::downgrade(input), size));
        }
        self.measure(table)
    }

    fn measure(&self, table: &LogicalPlan) -> Result<Size> {
        let mut size = Size::default();
        let mut waiting = vec![(table, 0)];
        while let Some((step, above)) = waiting.pop() {
            let mut own = Size { steps: 1, depth: 1 };
            if let Some((_, known)) = self.0.get(&std::ptr::from_ref(step).addr()) {
                own = *known;
            } else {
                waiting.extend(step.inputs().into_iter().map(|input| (input, above + 1)));
                step.apply_subqueries(|subquery| {
                    let inner = self.measure(subquery).map_err(runtime::external)?;
                    own = Size { steps: own.steps + inner.steps, depth: own.depth.max(inner.depth) };
                    Ok(TreeNodeRecursion::Continue)
                })?;
            }
            size = Size { steps: size.steps + own.steps, depth: size.depth.max(above + own.depth) };
            if size.steps > MAX_STEPS {
                return Err(error!("a table's plan may have at most {MAX_STEPS} steps")
                    .hint("`!cache` a table that is used many times"));
            }
            if size.depth > MAX_DEPTH {
                return Err(error!("a table's plan may be at most {MAX_DEPTH} steps deep")
                    .hint("`!cache` a table part of the way along this chain of statements"));
            }
        }
        Ok(size)
    }
}

/// Puts a barrier into each long run of projections. DataFusion would merge the run into one deep expression, in a time
/// that grows with the cube of its length. It merges nothing across an alias, but still pushes filters through one.
pub fn cut_long_chains(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut computing = 0;
    let cut = |step: LogicalPlan| {
        match &step {
            LogicalPlan::Projection(projection) if projection.expr.iter().any(computes) => computing += 1,
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) => {}
            _ => computing = 0,
        }
        let has_bare_names = || step.schema().iter().all(|(table, _)| table.is_none());
        if computing < MAX_MERGED || !has_bare_names() || !step.all_out_ref_exprs().is_empty() {
            return Ok(Transformed::no(step));
        }
        computing = 0;
        let barrier = SubqueryAlias::try_new(Arc::new(step), "chain")?;
        let columns =
            barrier.schema.columns().into_iter().map(|column| Expr::Column(column.clone()).alias(column.name));
        let renamed = Projection::try_new(columns.collect(), Arc::new(LogicalPlan::SubqueryAlias(barrier)))?;
        Ok(Transformed::yes(LogicalPlan::Projection(renamed)))
    };
    Ok(plan.transform_up_with_subqueries(cut)?.data)
}

fn computes(expression: &Expr) -> bool {
    match expression {
        Expr::Alias(alias) => computes(&alias.expr),
        other => !matches!(other, Expr::Column(_)),
    }
}
