//! Rewrites a correlated subquery as a join.
//!
//! The distinct values of the outer columns that it reads are its *domain*. The subquery is rewritten to give its
//! rows for all of them at once, each row with the values that it belongs to, and is then joined back by those.

use std::sync::Arc;

use base::{Result, bail};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, ExprSchemable, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder,
    Operator, SortExpr, Union, cast, lit,
};
use operators::Ordered;
use runtime::plan::{self, column};

use super::scope::{Column, Relation};
use super::volatile::for_two_readings;
use super::{fresh, unsupported};
use crate::value::{Site, Value};

pub fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

/// Returns the columns of the outer query that a subquery reads.
pub fn outer_columns(subquery: &LogicalPlan) -> Vec<Value> {
    let own = |reference| match reference {
        Expr::OuterReferenceColumn(field, own) => Some(Value::new(Expr::Column(own), field.data_type().clone())),
        _ => None,
    };
    subquery.all_out_ref_exprs().into_iter().filter_map(own).collect()
}

/// The distinct values of the outer columns that a subquery reads.
pub struct Domain {
    outer: Vec<Value>,
    rows: Relation,
    site: Site,
}

/// A part of the subquery, with a column added for each of the domain's.
pub struct Keyed {
    pub plan: LogicalPlan,
    pub keys: Vec<Value>,
}

impl Keyed {
    pub fn key_columns(&self) -> Vec<Expr> {
        self.keys.iter().map(|key| key.expr.clone()).collect()
    }

    fn then(
        self,
        step: impl FnOnce(LogicalPlanBuilder) -> datafusion::error::Result<LogicalPlanBuilder>,
    ) -> Result<Self> {
        Ok(Self { plan: step(self.plan.into())?.build()?, ..self })
    }

    fn project(self, own: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let expressions = own.into_iter().chain(self.key_columns());
        Ok(Self { plan: plan::project(self.plan, expressions)?, ..self })
    }
}

impl Domain {
    /// Builds the domain of `subquery`. That reads `input` a second time, so `input` may be replaced by a materialised
    /// plan.
    pub fn new(input: &mut LogicalPlan, subquery: &LogicalPlan, site: Site) -> Result<Self> {
        *input = for_two_readings(input.clone())?;
        let outer = outer_columns(subquery);
        let columns = outer.iter().map(|value| Column::new(String::new(), value.clone())).collect();
        Ok(Self { outer, rows: site.distinct(Relation { plan: input.clone(), columns })?, site })
    }

    /// Joins each row of `input` to the rows that the subquery gives for it.
    pub fn join(&self, input: LogicalPlan, rows: Keyed, join_type: JoinType, on: Vec<Expr>) -> Result<LogicalPlan> {
        let conditions = self.same(&self.outer, &rows.keys)?.into_iter().chain(on);
        Ok(LogicalPlanBuilder::from(input).join_on(rows.plan, join_type, conditions)?.build()?)
    }

    fn same(&self, left: &[Value], right: &[Value]) -> Result<Vec<Expr>> {
        let same = |(a, b): (&Value, &Value)| self.site.compare(a.clone(), Operator::IsNotDistinctFrom, b.clone());
        left.iter().zip(right).map(|pair| Ok(same(pair)?.expr)).collect()
    }

    /// Returns the domain's rows, under column names that no other copy has.
    fn copy(&self) -> Result<Keyed> {
        let copy = Relation::select(self.rows.plan.clone(), self.rows.columns.clone())?;
        Ok(Keyed { keys: copy.values(), plan: copy.plan })
    }

    /// Rewrites the expression to read the keys of `input` in place of the outer columns.
    fn over(&self, expression: &Expr, input: &Keyed) -> Result<Expr> {
        let key = |part: Expr| {
            let Expr::OuterReferenceColumn(_, own) = &part else { return Ok(Transformed::no(part)) };
            Ok(match self.outer.iter().position(|outer| outer.expr.try_as_col() == Some(own)) {
                Some(at) => Transformed::new(input.keys[at].expr.clone(), true, TreeNodeRecursion::Jump),
                None => Transformed::no(part),
            })
        };
        Ok(expression.clone().transform_down(key)?.data)
    }

    /// Rewrites `node` to give its rows for every row of the domain.
    pub fn rows_of(&self, node: &LogicalPlan) -> Result<Keyed> {
        if !is_correlated(node) {
            return self.copy()?.then(|domain| domain.cross_join(node.clone()));
        }
        match node {
            LogicalPlan::Projection(projection) => {
                let input = self.rows_of(&projection.input)?;
                let expressions = projection.expr.iter().map(|expression| self.over(expression, &input));
                let expressions = expressions.collect::<Result<Vec<_>>>()?;
                input.project(expressions)
            }
            LogicalPlan::Filter(filter) => {
                let input = self.rows_of(&filter.input)?;
                let predicate = self.over(&filter.predicate, &input)?;
                input.then(|input| input.filter(predicate))
            }
            LogicalPlan::Window(window) if !node.contains_outer_reference() => {
                let input = self.rows_of(&window.input)?;
                let by_keys = |mut part: Expr| {
                    if let Expr::WindowFunction(call) = &mut part {
                        call.params.partition_by.extend(input.key_columns());
                    }
                    Ok(Transformed::yes(part))
                };
                let calls = window.window_expr.iter().map(|call| Ok(call.clone().transform_up(by_keys)?.data));
                let calls = calls.collect::<Result<Vec<_>>>()?;
                input.then(|input| input.window(calls))
            }
            LogicalPlan::Sort(sort) => self.rows_of(&sort.input),
            LogicalPlan::Distinct(Distinct::All(input)) => self.rows_of(input)?.then(LogicalPlanBuilder::distinct),
            LogicalPlan::Extension(explode) => {
                let input = self.rows_of(explode.node.inputs()[0])?;
                Ok(Keyed { plan: node.with_new_exprs(Vec::new(), vec![input.plan])?, ..input })
            }
            LogicalPlan::Aggregate(aggregate) if !node.contains_outer_reference() => self.aggregate(aggregate),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Join(join) => self.inner_join(join),
            LogicalPlan::Union(union) => self.union(union),
            _ => unsupported("a column of the outer query in an aggregate, a window or `values`"),
        }
    }

    fn aggregate(&self, aggregate: &Aggregate) -> Result<Keyed> {
        if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return unsupported("a rollup, a cube or grouping sets in a correlated subquery");
        }
        let input = self.rows_of(&aggregate.input)?;
        let group: Vec<_> = aggregate.group_expr.iter().cloned().chain(input.key_columns()).collect();
        let grouped = input.then(|input| input.aggregate(group, aggregate.aggr_expr.clone()))?;
        if !aggregate.group_expr.is_empty() {
            return Ok(grouped);
        }
        // Without `group by` there is a row even for no input, in which a count is 0.
        let result = |call: &Expr| {
            let name = call.qualified_name().1;
            let is_count =
                matches!(call.clone().unalias(), Expr::AggregateFunction(call) if call.func.name() == "count");
            if !is_count {
                return Ok(column(name));
            }
            Ok(self.site.coalesce(vec![Value::new(column(&name), DataType::Int64), 0i64.into()])?.expr.alias(name))
        };
        let all = self.copy()?;
        let on = self.same(&all.keys, &grouped.keys)?;
        all.then(|all| all.join_on(grouped.plan, JoinType::Left, on))?
            .project(aggregate.aggr_expr.iter().map(result).collect::<Result<Vec<_>>>()?)
    }

    fn limit(&self, limit: &Limit) -> Result<Keyed> {
        let Ordered { plan, keys, .. } = Ordered::of(&limit.input)?;
        let input = self.rows_of(&plan)?;
        let order = keys.iter().map(|(name, key)| SortExpr::new(column(name), !key.descending, key.nulls_first));
        let numbering = row_number().partition_by(input.key_columns()).order_by(order.collect()).build()?;
        let (name, number) = fresh("", DataType::UInt64);
        let rank = cast(number.expr, DataType::Int64) - limit.skip.as_deref().cloned().unwrap_or(lit(0i64));
        let is_kept = rank.between(lit(1i64), limit.fetch.as_deref().cloned().unwrap_or(lit(i64::MAX)));
        input.then(|input| input.window([numbering.alias(name)])?.filter(is_kept))?.project(plan::columns(&limit.input))
    }

    fn inner_join(&self, join: &Join) -> Result<Keyed> {
        use JoinType::{Inner, Left, LeftAnti, LeftSemi};
        let left = self.rows_of(&join.left)?;
        let mut on = join.filter.iter().map(|filter| self.over(filter, &left)).collect::<Result<Vec<_>>>()?;
        let right = match (join.join_type, is_correlated(&join.right)) {
            (Inner | Left | LeftSemi | LeftAnti, false) => (*join.right).clone(),
            (Inner, true) => {
                let right = self.rows_of(&join.right)?;
                on.extend(self.same(&left.keys, &right.keys)?);
                right.plan
            }
            _ => bail!("a column of the outer query can be used in an inner join, or on the left of a left join"),
        };
        let own = join.schema.columns().into_iter().map(Expr::Column);
        left.then(|left| left.join_on(right, join.join_type, on.into_iter().chain([lit(true)])))?.project(own)
    }

    fn union(&self, union: &Union) -> Result<Keyed> {
        let keys = self.copy()?.keys;
        let names: Vec<_> = union
            .schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .chain(keys.iter().map(Value::name))
            .collect();
        let side = |side: &Arc<LogicalPlan>| {
            let rows = self.rows_of(side)?;
            let columns = plan::columns(side).chain(rows.key_columns());
            plan::project(rows.plan, columns.zip(&names).map(|(own, name)| own.alias(name))).map(Arc::new)
        };
        let sides = union.inputs.iter().map(side).collect::<Result<_>>()?;
        Ok(Keyed { plan: LogicalPlan::Union(Union::try_new_with_loose_types(sides)?), keys })
    }
}

/// Turns each column of an expression over `input` into an outer reference, for use inside a subquery.
pub fn from_outside(expression: Expr, input: &datafusion::common::DFSchema) -> Result<Expr> {
    let outside = |part: Expr| match &part {
        Expr::Column(own) => {
            let field = types::field(&own.name, part.get_type(input)?);
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field, own.clone())))
        }
        _ => Ok(Transformed::no(part)),
    };
    Ok(expression.transform_up(outside)?.data)
}
