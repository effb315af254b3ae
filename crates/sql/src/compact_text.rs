//! Frees the text that goes into a sort from the pages that it was read with. Each small batch would otherwise be
//! charged for a whole page, and the sort would spill after a few.

use base::Result;
use base::time::Tz;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};
use runtime::{external, plan};

use crate::kernel::Kernel;
use crate::value::Value;

/// Compacts the text that goes into sorts, joins and windows. Call it after the optimiser, which could move no filter
/// past the added projections.
pub fn compact_text(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| match &node {
        LogicalPlan::Sort(sort) if sort.fetch.is_some() => Ok(Transformed::no(node)),
        LogicalPlan::Sort(_) | LogicalPlan::Join(_) | LogicalPlan::Window(_) => node.map_children(|input| {
            let columns: Vec<_> = input.schema().iter().map(compacted).collect();
            plan::project(input, columns).map(Transformed::yes).map_err(external)
        }),
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

fn compacted((table, field): (Option<&TableReference>, &FieldRef)) -> Expr {
    let column = Expr::from((table, field));
    let kind = field.data_type();
    if !(field.is_nullable() && (types::is_text(kind) || kind.is_nested())) {
        return column;
    }
    let compact = Kernel::new("compact", code!(|batch| types::compact(&batch.columns[0])), kind.clone(), Tz::UTC, None);
    compact.call([Value::new(column, kind.clone())]).expr.alias_qualified(table.cloned(), field.name())
}
