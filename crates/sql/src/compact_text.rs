//! Frees the text that goes into a sort from the pages that it was read with. Each small batch would otherwise be
//! charged for a whole page, and the sort would spill after a few.

use base::Result;
use base::time::Tz;
use data::{external, plan, types};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::kernel::Kernel;
use crate::value::Value;

/// Runs after the optimiser, which could move no filter past the added steps.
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
    let (column, kind) = (Expr::from((table, field)), field.data_type());
    if !(field.is_nullable() && (types::is_text(kind) || kind.is_nested())) {
        return column;
    }
    let compact = Kernel::new("compact", code!(|batch| data::compact(&batch.columns[0])), kind.clone(), Tz::UTC, None);
    compact.call([Value::new(column, kind.clone())]).expr.alias_qualified(table.cloned(), field.name())
}
