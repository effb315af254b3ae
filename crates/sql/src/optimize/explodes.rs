//! Computes what a query reads from whole arrays before they are exploded.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use runtime::{external, plan};

use crate::bind::fresh_name;
use crate::kernel::may_fail;

/// Moves a part such as `size(a)` below an explode, which would otherwise copy the whole array for each of its elements.
#[derive(Debug)]
pub struct MeasureBeforeExplode;

impl OptimizerRule for MeasureBeforeExplode {
    fn name(&self) -> &str {
        "measure_before_explode"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Projection(projection) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(explode) = operators::exploding(&projection.input) else { return Ok(Transformed::no(plan)) };
        let below = projection.input.inputs()[0];
        let schema = below.schema();
        let passes = |column: &datafusion::common::Column| {
            schema.has_column(column) && explode.paths.iter().all(|path| path[0] != column.name)
        };
        let is_nested = |part: &Expr| part.get_type(schema).is_ok_and(|own| own.is_nested());
        let is_measure = |part: &Expr| {
            let read = part.column_refs();
            matches!(part, Expr::ScalarFunction(_))
                && read.iter().all(|column| passes(column))
                && read.iter().any(|column| is_nested(&Expr::Column((*column).clone())))
                && !(is_nested(part) || may_fail(part) || part.is_volatile())
        };
        let mut measures = Vec::new();
        let mut lower = |part: Expr| {
            if !is_measure(&part) {
                return Ok(Transformed::no(part));
            }
            let name = fresh_name("measure");
            measures.push(part.alias(&name));
            Ok(Transformed::new(plan::column(name), true, TreeNodeRecursion::Jump))
        };
        let names = NamePreserver::new(&plan);
        let rewrite = |item: &Expr| Ok(names.save(item).restore(item.clone().transform_down(&mut lower)?.data));
        let items = projection.expr.iter().map(rewrite).collect::<Result<Vec<_>>>()?;
        if measures.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let measured = plan::project(below.clone(), plan::columns(below).chain(measures)).map_err(external)?;
        let exploded = projection.input.with_new_exprs(Vec::new(), vec![measured])?;
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(items, Arc::new(exploded))?)))
    }
}
