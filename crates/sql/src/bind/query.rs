//! Queries: common tables, set operations, `values`, sorting and limits.

use std::sync::Arc;

use base::{At, Error, Result, bail, error};
use datafusion::arrow::datatypes::DataType;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Sort, SortExpr, Union, lit,
};
use datafusion::sql::sqlparser::ast::{
    self, LimitClause, OrderBy, OrderByKind, OrderByOptions, SetExpr, SetOperator, SetQuantifier,
};
use runtime::plan::{self, POSITION};

use super::recursion::count_mentions;
use super::scope::{Column, Relation, Scope};
use super::subquery::has_subquery;
use super::volatile::repeatable;
use super::{Binder, CommonTable, fresh, unsupported};
use crate::value::{Site, Value};

pub fn sort(input: LogicalPlan, keys: Vec<SortExpr>) -> LogicalPlan {
    if keys.is_empty() { input } else { LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(input), fetch: None }) }
}

impl Site {
    /// Builds a sort key. Unless the query says otherwise, nulls sort as the smallest values.
    pub(super) fn sort_key(&self, value: Value, options: &OrderByOptions) -> SortExpr {
        let ascending = options.asc.unwrap_or(true);
        SortExpr::new(self.comparable(value).expr, ascending, options.nulls_first.unwrap_or(ascending))
    }

    pub(super) fn distinct(&self, mut relation: Relation) -> Result<Relation> {
        for column in &mut relation.columns {
            column.value = self.comparable(column.value.clone());
        }
        let relation = Relation::select(relation.plan, relation.columns)?;
        Ok(Relation { plan: LogicalPlanBuilder::from(relation.plan).distinct()?.build()?, ..relation })
    }

    /// Casts each column to its common type across the relations.
    fn aligned(&self, mut relations: Vec<Relation>) -> Result<Vec<Relation>> {
        let width = relations[0].columns.len();
        if let Some(other) = relations.iter().find(|relation| relation.columns.len() != width) {
            bail!("one side has {width} columns and the other {}", other.columns.len());
        }
        for at in 0..width {
            let values = relations.iter().map(|relation| relation.columns[at].value.clone()).collect();
            let within = |error: Error| error.within(format_args!("column `{}`", relations[0].columns[at].name));
            let (values, _) = self.unify(values).map_err(within)?;
            for (relation, value) in relations.iter_mut().zip(values) {
                let column = &mut relation.columns[at];
                *column = Column::new(column.name.clone(), value);
            }
        }
        relations.into_iter().map(|relation| Relation::select(relation.plan, relation.columns)).collect()
    }

    pub(super) fn union(&self, relations: Vec<Relation>) -> Result<Relation> {
        let relations = self.aligned(relations)?;
        let columns = relations[0].columns.clone();
        let like_first = |relation: Relation| {
            let names = columns.iter().map(|column| column.value.name());
            let expressions = plan::columns(&relation.plan).zip(names).map(|(own, name)| own.alias(name));
            plan::project(relation.plan, expressions).map(Arc::new)
        };
        let inputs = relations.into_iter().map(like_first).collect::<Result<_>>()?;
        Ok(Relation { plan: LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?), columns })
    }

    /// Plans `intersect` or `except` as a join. With `all`, equal rows are numbered, so that each matches one on the
    /// other side.
    fn set_join(&self, sides: Vec<Relation>, join_type: JoinType, keeps_repeats: bool) -> Result<Relation> {
        let prepare = |side: Relation| {
            if !keeps_repeats {
                return self.distinct(side);
            }
            let (name, number) = fresh("", DataType::UInt64);
            let numbering = row_number()
                .partition_by(side.values().into_iter().map(|value| self.comparable(value).expr).collect())
                .build()?;
            let number = Column { in_star: false, ..Column::new(name.clone(), number) };
            let plan = LogicalPlanBuilder::from(side.plan).window([numbering.alias(name)])?.build()?;
            Ok(Relation { plan, columns: side.columns.into_iter().chain([number]).collect() })
        };
        let mut sides = self.aligned(sides)?.into_iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let (right, left) = (sides.remove(1), sides.remove(0));
        let pairs = left.columns.iter().zip(&right.columns);
        let equal =
            pairs.map(|(a, b)| Ok(self.compare(a.value.clone(), Operator::IsNotDistinctFrom, b.value.clone())?.expr));
        let plan = LogicalPlanBuilder::from(left.plan.clone()).join_on(
            right.plan.clone(),
            join_type,
            equal.collect::<Result<Vec<_>>>()?,
        )?;
        Relation::select(plan.build()?, left.visible().cloned().collect())
    }
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> Result<Relation> {
        let known = self.common_tables.len();
        let relation = self.nested(|binder| binder.query_in_scope(query));
        self.common_tables.truncate(known);
        relation
    }

    fn query_in_scope(&mut self, query: &ast::Query) -> Result<Relation> {
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        for common in query.with.iter().flat_map(|with| &with.cte_tables) {
            let span = self.at_name(&common.alias.name);
            let copies_before = self.copies;
            let recursive = if is_recursive { self.recursive(common).at(span)? } else { None };
            let relation = recursive.map_or_else(|| self.query(&common.query), Ok)?;
            let mut relation = relation.aliased(Some(&common.alias)).at(span)?;
            if count_mentions(query, &common.alias.name.value) > 1 {
                relation.plan = repeatable(relation.plan)?;
            }
            let copies = std::mem::replace(&mut self.copies, copies_before) - copies_before;
            self.common_tables.push(CommonTable { name: common.alias.name.value.clone(), relation, copies });
        }
        let mut relation = match &*query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_ref())?,
            body => {
                let relation = self.set_expression(body)?;
                let mut scope = Scope { aliases: relation.columns.clone(), ..Scope::default() };
                let mut keys = self.order_by(query.order_by.as_ref(), &mut scope)?;
                let plan = scope.shared.compute(relation.plan, keys.iter_mut().map(|key| &mut key.expr))?;
                Relation::select(sort(plan, keys), relation.columns)?
            }
        };
        let (limit, offset) = match &query.limit_clause {
            None => return Ok(relation),
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
        };
        let mut count = |count: &ast::Expr| self.constant_count(count).map(lit);
        let (offset, limit) = (offset.map(&mut count).transpose()?, limit.map(&mut count).transpose()?);
        relation.plan = LogicalPlanBuilder::from(relation.plan).limit_by_expr(offset, limit)?.build()?;
        Ok(relation)
    }

    /// Binds sort keys. The select list's names hide the input's, and a number is a position in that list.
    pub(super) fn order_by(&mut self, order_by: Option<&OrderBy>, scope: &mut Scope) -> Result<Vec<SortExpr>> {
        scope.aliases_first = true;
        match order_by.map(|order_by| &order_by.kind) {
            None => Ok(Vec::new()),
            Some(OrderByKind::All(options)) => {
                let site = Site { clock: self.catalog.clock(), span: None };
                Ok(scope.aliases.iter().map(|column| site.sort_key(column.value.clone(), options)).collect())
            }
            Some(OrderByKind::Expressions(keys)) => keys
                .iter()
                .map(|key| {
                    let value = self.item_or_expression(&key.expr, scope)?;
                    // A sort evaluates its keys again when it merges its runs.
                    scope.shared.offer(&value);
                    Ok(self.site(&key.expr).sort_key(value, &key.options))
                })
                .collect(),
        }
    }

    /// Binds a key of `group by` or `order by`, where an integer literal is a position in the select list.
    pub(super) fn item_or_expression(&mut self, expression: &ast::Expr, scope: &mut Scope) -> Result<Value> {
        let value = self.expression(expression, scope)?;
        let Some(position) = value.literal_integer().filter(|_| matches!(expression, ast::Expr::Value(_))) else {
            return Ok(value);
        };
        let item = usize::try_from(position - 1).ok().and_then(|at| scope.aliases.get(at));
        item.map(|item| item.value.clone())
            .ok_or_else(|| error!("the select list has no item {position}").at(self.site(expression).span))
    }

    pub(super) fn set_expression(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let keeps_repeats = *set_quantifier == SetQuantifier::All;
                // A long chain of one kind of union becomes one node.
                let mut sides = vec![&**right, left];
                while let Some(SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier: inner, right }) =
                    sides.last()
                    && (*op, inner) == (SetOperator::Union, set_quantifier)
                {
                    sides.pop();
                    sides.extend([&**right, left]);
                }
                let sides = sides
                    .into_iter()
                    .rev()
                    .map(|side| self.nested(|binder| binder.set_expression(side)))
                    .collect::<Result<_>>()?;
                let site = self.site(&**right);
                let combined = match op {
                    SetOperator::Union if keeps_repeats => site.union(sides),
                    SetOperator::Union => site.union(sides).and_then(|all| site.distinct(all)),
                    SetOperator::Intersect => site.set_join(sides, JoinType::LeftSemi, keeps_repeats),
                    SetOperator::Except | SetOperator::Minus => site.set_join(sides, JoinType::LeftAnti, keeps_repeats),
                };
                combined.at(site.span)
            }
            _ => unsupported("this kind of query"),
        }
    }

    fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let site = self.site(values);
        let mut columns: Vec<Vec<Value>> = vec![Vec::new(); values.rows.first().map_or(0, |row| row.len())];
        for row in &values.rows {
            if row.len() != columns.len() {
                return Err(error!("a row has {} values, and the first has {}", row.len(), columns.len()).at(site.span));
            }
            for (column, cell) in columns.iter_mut().zip(row.iter()) {
                let value = self.expression(cell, &mut Scope::default())?;
                if has_subquery(&value.expr) {
                    return unsupported("a subquery in `values`").at(site.span);
                }
                column.push(value);
            }
        }
        let mut rows: Vec<Vec<Expr>> = (0..values.rows.len()).map(|position| vec![lit(position as i64)]).collect();
        for column in columns {
            let (cells, _) = site.unify(column).at(site.span)?;
            for (row, cell) in rows.iter_mut().zip(cells) {
                row.push(cell.expr);
            }
        }
        let table = LogicalPlanBuilder::values(rows)?.build()?;
        let names = [POSITION.to_owned()].into_iter().chain((1..).map(|number| format!("col{number}")));
        let named = plan::columns(&table).zip(names).map(|(column, name)| column.alias(name));
        Relation::of(plan::hide_position(plan::project(table, named)?)?, None)
    }
}
