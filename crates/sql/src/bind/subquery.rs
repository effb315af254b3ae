//! Subqueries. DataFusion's own `in` forgets nulls in some places, so it is spelt out with `exists`.

use std::sync::Arc;

use base::{At, Result, bail, error};
use datafusion::common::Spans;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};

use super::Binder;
use super::grouping::Grouping;
use super::scope::{Column, Pending, Relation, Scope, from_outside};
use crate::value::{Site, Value};

fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Spans::new() }
}

fn single(input: LogicalPlan, value: Value) -> Result<Subquery> {
    Ok(subquery(Relation::select(input, vec![Column::new(String::new(), value)])?.plan))
}

fn only(relation: &Relation) -> Result<Value> {
    match &relation.values()[..] {
        [value] => Ok(value.clone()),
        values => bail!("this subquery must give one column, and gives {}", values.len()),
    }
}

/// An aggregate without `group by` gives a row even for no input, and an `offset` counts for each outer row. The
/// join that takes the subquery's place would do neither.
fn refuse_correlated_total(relation: &Relation) -> Result<()> {
    let changes_count = |node: &LogicalPlan| match node {
        LogicalPlan::Aggregate(total) => total.group_expr.is_empty(),
        LogicalPlan::Limit(limit) => limit.skip.is_some(),
        _ => false,
    };
    match relation.plan.exists(|node| Ok(changes_count(node) && !node.all_out_ref_exprs().is_empty()))? {
        true => Err(error!("`in` and `exists` do not take a correlated `offset`, or aggregate without `group by`")
            .hint("compare with the subquery's value instead")),
        false => Ok(()),
    }
}

impl Site {
    /// Only a filter can have DataFusion's `exists`; elsewhere the rows are counted.
    fn exists(&self, input: LogicalPlan, condition: Option<Expr>, is_filter: bool) -> Result<Expr> {
        let input =
            condition.into_iter().try_fold(LogicalPlanBuilder::from(input), LogicalPlanBuilder::filter)?.build()?;
        if is_filter {
            return Ok(Expr::Exists(Exists::new(single(input, 1.into())?, false)));
        }
        let mut aggregates = Pending::default();
        let count = aggregates.add(self.count_rows());
        let counted = Grouping::default().aggregate(input, aggregates, std::iter::empty(), &[], *self)?;
        Ok(Expr::ScalarSubquery(single(counted, count)?).gt(Value::from(0i64).expr))
    }
}

impl Binder<'_> {
    fn correlated(&mut self, query: &ast::Query, scope: &Scope) -> Result<Relation> {
        self.outer.push(scope.columns.to_vec());
        let relation = self.query(query);
        self.outer.pop();
        relation
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query, site: Site, scope: &Scope) -> Result<Value> {
        let relation = self.correlated(query, scope)?;
        let value = only(&relation)?;
        // Without a row it is null, whatever its column may be.
        let nullable = site.opaque(value.clone());
        Ok(Value::new(Expr::ScalarSubquery(single(relation.plan, nullable)?), value.data_type))
    }

    pub(super) fn exists(&mut self, query: &ast::Query, site: Site, scope: &Scope) -> Result<Value> {
        let relation = self.correlated(query, scope)?;
        refuse_correlated_total(&relation)?;
        Ok(Value::boolean(site.exists(relation.plan, None, scope.is_filter)?))
    }

    /// Where `null_is_false`, only the rows that match need to be told from the rest.
    pub(super) fn is_in(
        &mut self,
        needle: &ast::Expr,
        query: &ast::Query,
        null_is_false: bool,
        scope: &mut Scope,
    ) -> Result<Value> {
        let (site, needle, relation) =
            (self.site(needle), self.expression(needle, scope)?, self.correlated(query, scope)?);
        refuse_correlated_total(&relation)?;
        let [needle, listed]: [Value; 2] =
            site.unify(vec![needle, only(&relation)?])?.0.try_into().map_err(|_| error!("two values were expected"))?;
        if null_is_false {
            let listed = single(relation.plan, site.comparable(listed))?;
            return Ok(Value::boolean(Expr::InSubquery(InSubquery::new(
                Box::new(site.comparable(needle).expr),
                listed,
                false,
            ))));
        }
        let any = |condition| site.exists(relation.plan.clone(), condition, scope.is_filter);
        let matches = any(Some(site.compare(listed.clone(), Operator::Eq, from_outside(needle.clone())?)?.expr))?;
        let is_unknown = any(Some(listed.expr.is_null()))?.or(needle.expr.is_null().and(any(None)?));
        site.choose(vec![(matches, true.into()), (is_unknown, Value::null())], false.into())
    }

    /// A `where` clause.
    pub(super) fn filter(&mut self, condition: &ast::Expr, columns: &[Column]) -> Result<Expr> {
        let mut scope = Scope { is_filter: true, ..Scope::new(columns) };
        self.nested(|binder| match condition {
            ast::Expr::Nested(inner) => binder.filter(inner, columns),
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                Ok(binder.filter(left, columns)?.and(binder.filter(right, columns)?))
            }
            ast::Expr::InSubquery { expr, subquery, negated: false } => {
                Ok(binder.is_in(expr, subquery, true, &mut scope).at(binder.site(condition).span)?.expr)
            }
            ast::Expr::InList { expr, list, negated } => {
                binder.in_list(expr, list, *negated, &mut scope).at(binder.site(condition).span)
            }
            _ => binder.condition(condition, &mut scope),
        })
    }
}
