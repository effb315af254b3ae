//! Subqueries in expressions.
//!
//! They are bound as they are written, and rewritten once the query's plan is whole. DataFusion keeps those that it
//! turns into joins correctly; the others are joined here, through their [`Domain`].

use std::sync::Arc;

use base::{At, Result, bail, error};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Spans};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use runtime::{external, plan};

use super::correlation::{Domain, Keyed, from_outside, is_correlated, outer_columns};
use super::scope::{Column, Pending, Relation, Scope};
use super::select::filter;
use super::{Binder, MAX_NESTED_SUBQUERIES};
use crate::value::{Site, Value};

fn single(input: LogicalPlan, value: Value) -> Result<Subquery> {
    let plan = Relation::select(input, vec![Column::new(String::new(), value)])?.plan;
    Ok(Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Spans::new() })
}

fn only_column(plan: &LogicalPlan) -> Value {
    let field = plan.schema().field(0);
    Value::new(plan::column(field.name()), field.data_type().clone())
}

fn subquery_in(part: &Expr) -> Option<&Subquery> {
    match part {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub fn has_subquery(expression: &Expr) -> bool {
    expression.exists(|part| Ok(subquery_in(part).is_some())).unwrap_or(false)
}

/// Returns the outer columns that the expression's subqueries read.
pub fn read_by_subqueries(expression: &Expr) -> Result<Vec<Value>> {
    let mut columns = Vec::new();
    expression.apply(|part| {
        columns.extend(subquery_in(part).into_iter().flat_map(|subquery| outer_columns(&subquery.subquery)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(columns)
}

/// Whether the plan reads outer columns only in filters at its top, in conditions that are each `allowed`.
fn only_filters(plan: &LogicalPlan, allowed: fn(&Expr) -> bool) -> bool {
    match plan {
        LogicalPlan::Projection(step) if !plan.contains_outer_reference() => only_filters(&step.input, allowed),
        LogicalPlan::Filter(step) => {
            let is_fine = |condition: &Expr| !condition.contains_outer() || allowed(condition);
            split_conjunction(&step.predicate).into_iter().all(is_fine) && only_filters(&step.input, allowed)
        }
        _ => !is_correlated(plan),
    }
}

/// Whether the plan aggregates, without `group by`, the rows in which columns equal outer ones.
fn is_total_by_equal_keys(plan: &LogicalPlan) -> bool {
    let equates = |condition: &Expr| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => matches!(
            (&**left, &**right),
            (Expr::Column(_), Expr::OuterReferenceColumn(..)) | (Expr::OuterReferenceColumn(..), Expr::Column(_))
        ),
        _ => false,
    };
    match plan {
        _ if plan.contains_outer_reference() => false,
        LogicalPlan::Projection(step) => is_total_by_equal_keys(&step.input),
        LogicalPlan::Aggregate(total) => total.group_expr.is_empty() && only_filters(&total.input, equates),
        _ => false,
    }
}

/// Rewrites the subqueries in one node's expressions, joining some to its inputs.
struct SubqueryRewriter<'a> {
    node: &'a LogicalPlan,
    schema: DFSchema,
    inputs: Vec<LogicalPlan>,
    site: Site,
}

impl SubqueryRewriter<'_> {
    fn part(&mut self, part: Expr) -> Result<Expr> {
        match part {
            Expr::InSubquery(test) => self.is_in(test),
            Expr::Exists(Exists { subquery, negated: false }) => self.exists(&subquery.subquery, None),
            Expr::ScalarSubquery(subquery) => self.scalar(subquery),
            other => Ok(other),
        }
    }

    /// As in Spark, neither `in` nor `not in` is ever null: each is true where a filter by it would keep the row.
    fn is_in(&mut self, InSubquery { expr, subquery, negated }: InSubquery) -> Result<Expr> {
        let site = self.site;
        let rows = &subquery.subquery;
        let listed = only_column(&subquery.subquery);
        let needle = Value::new(from_outside((*expr).clone(), &self.schema)?, listed.data_type.clone());
        let equal = |a: Value, b: Value| site.compare(a, Operator::Eq, b).map(|equal| equal.expr);
        if matches!(listed.data_type, DataType::Struct(_)) {
            let pairs = site.fields(&listed)?.into_iter().zip(site.fields(&needle)?);
            let matches = pairs.map(|((_, a), (_, b))| equal(a, b)).collect::<Result<Vec<_>>>()?;
            let matches = matches.into_iter().map(|matches| if negated { matches.is_not_false() } else { matches });
            let found = self.exists(rows, conjunction(matches))?;
            return Ok(if negated { !found } else { found });
        }
        let found = self.exists(rows, Some(equal(listed.clone(), needle)?))?;
        if !negated {
            return Ok(found);
        }
        // `not in` takes three tests, since a single test for "equal or null" would compare every pair of rows.
        let lists_null = self.exists(rows, Some(listed.expr.is_null()))?;
        Ok((!found).and(!lists_null).and(expr.is_not_null().or(!self.exists(rows, None)?)))
    }

    /// Tests whether any of `rows` meets the condition. Only a filter can use DataFusion's `exists`; elsewhere the rows
    /// are counted.
    fn exists(&mut self, rows: &LogicalPlan, condition: Option<Expr>) -> Result<Expr> {
        let rows = filter(rows.clone(), condition)?;
        if matches!(self.node, LogicalPlan::Filter(_)) && only_filters(&rows, |condition| !has_subquery(condition)) {
            return Ok(Expr::Exists(Exists::new(single(rows, 1.into())?, false)));
        }
        let mut aggregates = Pending::default();
        let count = aggregates.add(self.site.count_rows());
        let counted = LogicalPlanBuilder::from(rows).aggregate(Vec::<Expr>::new(), aggregates.aliased())?.build()?;
        Ok(self.scalar(single(counted, count)?)?.gt(lit(0i64)))
    }

    fn scalar(&mut self, subquery: Subquery) -> Result<Expr> {
        let site = self.site;
        let rows = &*subquery.subquery;
        let is_plain_step = matches!(self.node, LogicalPlan::Filter(_) | LogicalPlan::Projection(_));
        if !is_correlated(rows) || (is_plain_step && is_total_by_equal_keys(rows)) {
            return Ok(Expr::ScalarSubquery(subquery));
        }
        let outer = outer_columns(rows);
        let has_outer =
            |input: &&mut LogicalPlan| outer.iter().all(|outer| outer.expr.get_type(input.schema()).is_ok());
        let input = self.inputs.iter_mut().find(has_outer);
        let input = input.ok_or_else(|| error!("a subquery in `on` can read only one side of the join"))?;
        let domain = Domain::new(input, rows, site)?;
        let value = only_column(rows);
        let mut aggregates = Pending::default();
        let first = aggregates.add(Value::new(first_value(value.expr, Vec::new()), value.data_type));
        let has_several = aggregates.add(site.count_rows()).expr.gt(lit(1i64));
        let all = domain.rows_of(rows)?;
        let plan = LogicalPlanBuilder::from(all.plan.clone()).aggregate(all.key_columns(), aggregates.aliased())?;
        *input = domain.join(input.clone(), Keyed { plan: plan.build()?, ..all }, JoinType::Left, Vec::new())?;
        let failure =
            site.call("raise_error", vec!["a subquery that stands for one value gave several rows".into()])?;
        Ok(site.choose(vec![(has_several, failure)], first)?.expr)
    }
}

impl Site {
    /// Rewrites the plan's subqueries, leaving only the forms that DataFusion answers correctly.
    pub(super) fn rewrite_subqueries(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let rewrite = |node: LogicalPlan| -> Result<_> {
            if !node.expressions().iter().any(has_subquery) {
                return Ok(Transformed::no(node));
            }
            let schema = merge_schema(&node.inputs());
            let inputs = node.inputs().into_iter().cloned().collect();
            let mut rewrite = SubqueryRewriter { node: &node, schema, inputs, site: *self };
            let mut part = |part| rewrite.part(part).map(Transformed::yes).map_err(external);
            let expressions = node.expressions().into_iter().map(|all| Ok(all.transform_up(&mut part)?.data));
            let expressions = expressions.collect::<Result<Vec<_>>>()?;
            if expressions == node.expressions() {
                return Ok(Transformed::no(node));
            }
            let rewritten = node.with_new_exprs(expressions, rewrite.inputs)?;
            let is_wider = rewritten.schema().fields().len() > node.schema().fields().len();
            Ok(Transformed::yes(if is_wider { plan::project(rewritten, plan::columns(&node))? } else { rewritten }))
        };
        Ok(plan.transform_up_with_subqueries(|node| rewrite(node).map_err(external)).at(self.span)?.data)
    }
}

impl Binder<'_> {
    /// Binds a query that can read `columns` of the outer query.
    pub(super) fn correlated(&mut self, query: &ast::Query, columns: &[Column]) -> Result<Relation> {
        let outer = std::mem::replace(&mut self.outer, columns.to_vec());
        let relation = self.query(query);
        self.outer = outer;
        relation
    }

    fn subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Relation> {
        if !scope.parameters.is_empty() {
            bail!("a lambda cannot have a subquery");
        }
        if self.subqueries == MAX_NESTED_SUBQUERIES {
            bail!("subqueries in expressions may be nested at most {MAX_NESTED_SUBQUERIES} deep");
        }
        self.has_subqueries = true;
        self.subqueries += 1;
        let relation = self.correlated(query, scope.columns);
        self.subqueries -= 1;
        relation
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query, site: Site, scope: &Scope) -> Result<Value> {
        let relation = self.subquery(query, scope)?;
        let [value] = &relation.values()[..] else {
            bail!("this subquery must give one column, and gives {}", relation.values().len());
        };
        if scope.is_join && is_correlated(&relation.plan) {
            return Err(error!("`on` cannot have a correlated subquery for a value").hint("move it to `where`"));
        }
        // A subquery without a row gives null, even if its column is not nullable.
        let nullable = site.opaque(value.clone());
        Ok(Value::new(Expr::ScalarSubquery(single(relation.plan, nullable)?), value.data_type.clone()))
    }

    pub(super) fn exists(&mut self, query: &ast::Query, scope: &Scope) -> Result<Value> {
        let rows = single(self.subquery(query, scope)?.plan, 1.into())?;
        Ok(Value::boolean(Expr::Exists(Exists::new(rows, false))))
    }

    /// Binds `needle in (select …)`. Several columns are compared as the fields of a struct.
    pub(super) fn is_in(&mut self, needle: &ast::Expr, query: &ast::Query, scope: &mut Scope) -> Result<Value> {
        let site = self.site(needle);
        let needle = self.expression(needle, scope)?;
        let relation = self.subquery(query, scope)?;
        if needle.expr.contains_outer() || needle.expr.is_volatile() {
            return Err(error!(
                "the value before `in (select …)` cannot be random, from Python, or a column of an outer query"
            )
            .hint("compute it in a `select` of its own first"));
        }
        let listed = match (&needle.data_type, &relation.values()[..]) {
            (DataType::Struct(fields), all) if fields.len() == all.len() => {
                site.structure(fields.iter().map(|field| field.name().clone()).zip(all.to_vec()).collect())
            }
            (own, [only]) if !matches!(own, DataType::Struct(_)) => only.clone(),
            (_, all) => bail!("the subquery gives {} columns, to compare with {}", all.len(), needle.type_name()),
        };
        let (mut both, _) = site.unify(vec![needle, listed])?;
        let needle = Box::new(both.remove(0).expr);
        let listed = single(relation.plan, both.remove(0))?;
        Ok(Value::boolean(Expr::InSubquery(InSubquery::new(needle, listed, false))))
    }

    /// Binds a `where` clause. Unlike other conditions, it does not cast text to boolean.
    pub(super) fn filter(&mut self, condition: &ast::Expr, columns: &[Column]) -> Result<Expr> {
        let mut scope = Scope::new(columns);
        self.nested(|binder| match condition {
            ast::Expr::Nested(inner) => binder.filter(inner, columns),
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                Ok(binder.filter(left, columns)?.and(binder.filter(right, columns)?))
            }
            _ => match (binder.expression(condition, &mut scope)?, binder.site(condition)) {
                (text, site) if types::is_text(&text.data_type) => {
                    Err(error!("expected boolean, found string").at(site.span))
                }
                (value, site) => site.condition(value).at(site.span),
            },
        })
    }
}
