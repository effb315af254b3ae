//! Binds the common tables of `with recursive`.

use std::ops::ControlFlow;
use std::sync::Arc;

use base::{Result, bail, error, names};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Join, JoinType, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier, visit_relations};
use runtime::plan::{self, column};

use super::scope::{Column, Relation};
use super::{Binder, CommonTable, fresh};
use crate::value::{Value, common_type};

/// This limit, which is Spark's, stops a recursion that would never end.
const MAX_LEVELS: i32 = 100;

/// Counts the places at which a part of a query names the table.
pub fn count_mentions(node: &impl ast::Visit, table: &str) -> usize {
    let mut count = 0;
    _ = visit_relations(node, |name| {
        count += usize::from(names::same(&names::unquote(&name.to_string()), table));
        ControlFlow::<()>::Continue(())
    });
    count
}

fn count_scans(plan: &LogicalPlan, table: &str) -> Result<usize> {
    let mut count = 0;
    plan.apply_with_subqueries(|node| {
        count += usize::from(matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.table() == table));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(count)
}

/// Whether a side for which `is_side` holds is one that the outer join pads with nulls.
fn may_be_missing(join: &Join, is_side: impl Fn(&LogicalPlan) -> bool) -> bool {
    (is_side(&join.left) && matches!(join.join_type, JoinType::Right | JoinType::Full))
        || (is_side(&join.right) && matches!(join.join_type, JoinType::Left | JoinType::Full))
}

/// Makes each projection pass on the column `name`.
fn carry(plan: LogicalPlan, name: &str) -> Result<LogicalPlan> {
    let has = |plan: &LogicalPlan| plan.schema().has_column_with_unqualified_name(name);
    let pass_on = |node: LogicalPlan| match &node {
        LogicalPlan::Projection(step) if has(&step.input) && !has(&node) => {
            let expressions = step.expr.iter().cloned().chain([column(name)]);
            plan::project((*step.input).clone(), expressions).map(Transformed::yes).map_err(runtime::external)
        }
        LogicalPlan::Join(join) if may_be_missing(join, has) => {
            Err(runtime::external(error!("a recursive table cannot be on the optional side of an outer join")))
        }
        _ => node.recompute_schema().map(Transformed::yes),
    };
    Ok(plan.transform_up(pass_on)?.data)
}

impl Binder<'_> {
    /// Binds a recursive common table. Returns None unless it is a union whose second part reads the table itself.
    pub(super) fn recursive(&mut self, common: &ast::Cte) -> Result<Option<Relation>> {
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = &*common.query.body else {
            return Ok(None);
        };
        let site = self.site(&*common.query);
        let table = fresh("recursion", DataType::Null).0;
        if count_mentions(right, &common.alias.name.value) == 0 {
            return Ok(None);
        }
        let first = self.set_expression(left)?.aliased(Some(&common.alias))?;
        // Each row has its level, in a column that the query does not see.
        let (level_name, level) = fresh("", DataType::Int32);
        let names: Vec<_> = first.values().iter().map(Value::name).chain([level_name.clone()]).collect();
        let named = |input: LogicalPlan, values: Vec<Value>, level: Value| {
            let values = values.into_iter().chain([level]);
            plan::project(input, values.zip(&names).map(|(value, name)| site.opaque(value).expr.alias(name)))
        };
        let start = named(first.plan.clone(), first.values(), 1.into())?;
        let fields = start.schema().fields().iter().map(|field| types::field(field.name(), field.data_type().clone()));
        let last_level = CteWorkTable::new(&table, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let scan = LogicalPlanBuilder::scan(table.as_str(), provider_as_source(Arc::new(last_level)), None)?.build()?;
        let unqualified = plan::columns(&scan).zip(&names).map(|(own, name)| own.alias(name));
        let own = Relation { plan: plan::project(scan, unqualified)?, columns: first.columns.clone() };

        self.common_tables.push(CommonTable { name: common.alias.name.value.clone(), relation: own, copies: 0 });
        let next = self.set_expression(right);
        self.common_tables.pop();
        let next = next?;
        let is_plain = *set_quantifier == SetQuantifier::All
            && (&common.query.order_by, &common.query.limit_clause) == (&None, &None);
        let step = match count_scans(&next.plan, &table)? {
            0 => return Ok(None),
            1 if is_plain => carry(next.plan.clone(), &level_name)?,
            _ => bail!("a recursive table is a `union all` whose second part reads the table once"),
        };
        if !step.schema().has_column_with_unqualified_name(&level_name) {
            bail!("a recursive table cannot be read in an aggregate or a subquery of its own definition");
        }
        if next.values().len() != first.columns.len() {
            bail!("one side has {} columns and the other {}", first.columns.len(), next.values().len());
        }
        let fitted = |(value, Column { name, value: Value { data_type, .. }, .. }): (Value, &Column)| {
            if common_type(&value.data_type, data_type).is_none_or(|both| types::name(&both) != types::name(data_type))
            {
                let (first, later) = (types::name(data_type), value.type_name());
                return Err(error!("the column `{name}` starts as {first}, and becomes {later}").hint("cast its start"));
            }
            site.cast(value, data_type)
        };
        let values = next.values().into_iter().zip(&first.columns).map(fitted).collect::<Result<_>>()?;
        let message = format!("a recursive table may have at most {MAX_LEVELS} levels");
        let too_deep =
            (level.expr.clone().gt_eq(lit(MAX_LEVELS)), site.call("raise_error", vec![message.as_str().into()])?);
        let deeper = site.choose(vec![too_deep], Value::new(level.expr + lit(1), DataType::Int32))?;
        let all = LogicalPlanBuilder::from(start).to_recursive_query(table, named(step, values, deeper)?, false)?;
        // The filter keeps the level from being dropped as unused.
        let all = all.filter(site.opaque(Value::boolean(column(&level_name).is_not_null())).expr)?;
        Relation::select(all.build()?, first.columns).map(Some)
    }
}
