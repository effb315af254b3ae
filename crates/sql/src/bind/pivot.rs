//! `pivot` and `unpivot`.

use base::{At, Result, bail};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Operator};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, NullInclusion, PivotValueSource, TableFactor};

use super::grouping::Grouping;
use super::scope::{Column, Generator, Pending, Relation, Scope};
use super::{Binder, naming, unsupported};
use crate::value::{Value, alike};

fn parts(expression: &ast::Expr) -> &[ast::Expr] {
    match expression {
        ast::Expr::Tuple(parts) => parts,
        other => std::slice::from_ref(other),
    }
}

fn label(item: &ExprWithAlias, separator: &str) -> String {
    let names: Vec<_> = parts(&item.expr).iter().map(|part| naming::column_name(part, &|_| None)).collect();
    item.alias.as_ref().map_or_else(|| names.join(separator), |alias| alias.value.clone())
}

impl Binder<'_> {
    /// Binds a pivot as a grouping by the columns that it does not use, with each aggregate filtered to each listed
    /// value.
    pub(super) fn pivot(&mut self, factor: &TableFactor) -> Result<Relation> {
        let TableFactor::Pivot {
            table,
            aggregate_functions,
            value_column,
            value_source: PivotValueSource::List(wanted),
            ..
        } = factor
        else {
            return unsupported("a pivot without a list of values");
        };
        let input = self.nested(|binder| binder.factor(table))?;
        let site = self.site(factor);
        let mut scope = Scope { aggregates: Some(Pending::default()), ..Scope::new(&input.columns) };
        let pivots = self.expressions(value_column.iter().flat_map(parts), &mut scope)?;
        let mut results = Vec::new();
        for item in wanted {
            let values = self.expressions(parts(&item.expr), &mut Scope::default())?;
            if values.len() != pivots.len() {
                bail!("each value of the pivot needs {} parts", pivots.len());
            }
            let matches = pivots.iter().zip(values).map(|(pivot, value)| {
                Ok(site.compare(pivot.clone(), Operator::IsNotDistinctFrom, site.cast(value, &pivot.data_type)?)?.expr)
            });
            scope.only_where = conjunction(matches.collect::<Result<Vec<Expr>>>().at(site.span)?);
            let has_rows = scope.only_where.clone().map(|matches| site.count_rows_where(matches)).transpose()?;
            let has_rows = scope.aggregates.get_or_insert_default().add(has_rows.unwrap_or_else(|| site.count_rows()));
            let own = if values_are_tuple(item) { format!("{{{}}}", label(item, ", ")) } else { label(item, "") };
            for aggregate in aggregate_functions {
                let name = if aggregate_functions.len() == 1 {
                    own.clone()
                } else {
                    format!("{own}_{}", label(aggregate, ""))
                };
                // Even a count is null where the value does not occur.
                let occurs = site.compare(has_rows.clone(), Operator::Gt, 0i64.into())?.expr;
                let value = self.expression(&aggregate.expr, &mut scope)?;
                let value = if value.data_type.is_nested() {
                    value
                } else {
                    site.choose(vec![(occurs, value)], Value::null())?
                };
                results.push(Column::new(name, value));
            }
        }
        let aggregates = scope.aggregates.unwrap_or_default();
        let is_used = |column: &&Column| {
            aggregates.calls.iter().any(|(call, _)| call.exists(|part| Ok(*part == column.value.expr)).unwrap_or(true))
        };
        let mut columns: Vec<Column> = input.visible().filter(|column| !is_used(column)).cloned().collect();
        let grouping = Grouping::by(columns.iter().map(|column| column.value.clone()).collect());
        columns.extend(results);
        let plan = grouping.aggregate(
            input.plan.clone(),
            aggregates,
            columns.iter_mut().map(|column| &mut column.value.expr),
            &input.columns,
            site,
        )?;
        Relation::select(plan, columns)
    }

    pub(super) fn unpivot(&mut self, factor: &TableFactor) -> Result<Relation> {
        let TableFactor::Unpivot { table, value, name, columns: groups, null_inclusion, .. } = factor else {
            return unsupported("this unpivot");
        };
        let input = self.nested(|binder| binder.factor(table))?;
        let site = self.site(factor);
        let mut cells: Vec<Value> = Vec::new();
        for group in groups {
            if parts(&group.expr).len() != parts(value).len() {
                bail!("each group of the unpivot needs {} columns", parts(value).len());
            }
            cells.push(label(group, "_").as_str().into());
            cells.extend(self.expressions(parts(&group.expr), &mut Scope::new(&input.columns))?);
        }
        let kept: Vec<Column> = input.visible().filter(|column| !cells.contains(&column.value)).cloned().collect();
        let width = parts(value).len() + 1;
        for at in 1..width {
            let own: Vec<_> = cells.iter().skip(at).step_by(width).map(|cell| cell.data_type.clone()).collect();
            let common = alike(&own).at(site.span)?;
            for cell in cells.iter_mut().skip(at).step_by(width) {
                *cell = site.cast(cell.clone(), &common)?;
            }
        }
        cells.insert(0, (groups.len() as i32).into());
        let (generator, mut added) = Generator::new("stack", cells, false, site).at(site.span)?;
        let names = [name.value.clone()]
            .into_iter()
            .chain(parts(value).iter().map(|part| naming::column_name(part, &|_| None)));
        for (column, name) in added.iter_mut().zip(names) {
            column.name = name;
        }
        let mut plan = LogicalPlanBuilder::from(generator.over(input.plan)?);
        let any_value = added[1..].iter().map(|column| column.value.expr.clone().is_not_null()).reduce(Expr::or);
        if let Some(any_value) = any_value
            && *null_inclusion != Some(NullInclusion::IncludeNulls)
        {
            plan = plan.filter(any_value)?;
        }
        Relation::select(plan.build()?, kept.into_iter().chain(added).collect())
    }
}

fn values_are_tuple(item: &ExprWithAlias) -> bool {
    item.alias.is_none() && parts(&item.expr).len() > 1
}
