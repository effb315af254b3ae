//! One `select`, clause by clause.

use base::{At, Error, Result, bail, error, names};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    self, Ident, ObjectName, OrderBy, OrderByKind, SelectItem, SelectItemQualifiedWildcardKind,
};
use runtime::plan;

use super::from::{GENERATORS, single_name};
use super::grouping::with_input_order;
use super::query::sort;
use super::scope::{Column, Generator, Pending, Relation, Scope, rename};
use super::subquery::read_by_subqueries;
use super::{Binder, calls, naming, unsupported};

/// Replaces parts of an expression. `readers` pairs each part with the column that holds its result.
pub fn substitute(expression: Expr, readers: &[(Expr, Expr)]) -> Result<Expr> {
    let replace = |part: Expr| match readers.iter().find(|(known, _)| *known == part && part.as_literal().is_none()) {
        Some((_, reader)) => Ok(Transformed::new(reader.clone(), true, TreeNodeRecursion::Jump)),
        None => Ok(Transformed::no(part)),
    };
    Ok(expression.transform_down(replace)?.data)
}

pub fn filter(input: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    let Some(condition) = condition else { return Ok(input) };
    Ok(LogicalPlanBuilder::from(input).filter(condition)?.build()?)
}

pub fn refuse_correlated<'a>(expressions: impl Iterator<Item = &'a Expr>, place: &str) -> Result<()> {
    for expression in expressions {
        if !read_by_subqueries(expression)?.is_empty() {
            return Err(error!("{place} cannot have a correlated subquery").hint("compute it in a `select` of its own"));
        }
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, order_by: Option<&OrderBy>) -> Result<Relation> {
        let site = self.site(&select.select_token.0);
        if matches!(select.distinct, Some(ast::Distinct::On(_))) {
            return Err(error!("`distinct on` is not supported").hint("use `!distinct`").at(site.span));
        }
        let mut input = self.tables(select)?;
        let condition =
            select.selection.as_ref().map(|condition| self.filter(condition, &input.columns)).transpose()?;
        input.plan = filter(input.plan, condition)?;
        let time_window = self.time_window(select, &mut input)?;
        let mut plan = input.plan;

        let (aggregates, windows) = (Some(Pending::default()), Some(Pending::default()));
        let mut scope = Scope {
            named_windows: &select.named_window,
            time_window,
            aggregates,
            windows,
            generators: Some(Vec::new()),
            ..Scope::new(&input.columns)
        };
        let mut items = self.select_items(&select.projection, &mut scope)?;
        scope.aliases = items.clone();
        let grouping = self.grouping(&select.group_by, &mut scope)?;
        let mut having = select.having.as_ref().map(|having| self.having(having, &grouping, &mut scope)).transpose()?;
        let mut qualify = select.qualify.as_ref().map(|qualify| self.condition(qualify, &mut scope)).transpose()?;
        // Sorting all rows is one way of sorting each partition.
        self.expressions(&select.distribute_by, &mut scope)?;
        let clustered = select.cluster_by.iter().map(|key| ast::OrderByExpr {
            expr: key.clone(),
            options: Default::default(),
            with_fill: None,
        });
        let sort_by = OrderByKind::Expressions(select.sort_by.iter().cloned().chain(clustered).collect());
        let sort_by = OrderBy { kind: sort_by, interpolate: None };
        let mut keys = self.order_by(order_by.or(Some(&sort_by)), &mut scope)?;
        let Scope { aggregates, windows, generators, mut shared, .. } = scope;
        let aggregates = aggregates.unwrap_or_default();
        let mut windows = windows.unwrap_or_default();
        let mut generators = generators.unwrap_or_default();

        let is_grouped = grouping.is_present() || !aggregates.calls.is_empty() || having.is_some();
        // These are the expressions of each step after the grouping, in the order in which the steps run.
        let mut steps: [Vec<&mut Expr>; 5] = [
            having.iter_mut().collect(),
            windows.expressions().collect(),
            qualify.iter_mut().collect(),
            generators.iter_mut().map(|generator| &mut generator.array.expr).collect(),
            items.iter_mut().map(|item| &mut item.value.expr).chain(keys.iter_mut().map(|key| &mut key.expr)).collect(),
        ];
        if is_grouped {
            let later = steps.iter_mut().flatten().map(|expression| &mut **expression);
            let later = later.chain(shared.0.iter_mut().map(|value| &mut value.expr));
            plan = grouping.aggregate(plan, aggregates, later, &input.columns, site).at(site.span)?;
        }
        let [before_having, before_windows, before_qualify, before_generators, before_items] = shared.place(steps)?;
        if is_grouped {
            if items.iter().any(|item| item.value.expr.contains_outer()) {
                return unsupported("a column of the outer query beside an aggregate").at(site.span);
            }
            refuse_correlated(items.iter().map(|item| &item.value.expr), "the select list of a grouping")
                .at(site.span)?;
        }
        refuse_correlated(generators.iter().map(|generator| &generator.array.expr), "a generator").at(site.span)?;
        plan = filter(before_having.over(plan)?, having)?;
        plan = with_input_order(before_windows.over(plan)?, &mut windows)?;
        for window in windows.aliased() {
            plan = LogicalPlanBuilder::from(plan).window([window])?.build()?;
        }
        plan = filter(before_qualify.over(plan)?, qualify)?;
        plan =
            generators.into_iter().try_fold(before_generators.over(plan)?, |plan, generator| generator.over(plan))?;
        plan = before_items.over(plan)?;

        // The sort reads the select list's results, and any other columns that it needs are carried along.
        let computed: Vec<Expr> = items.iter().map(|item| item.value.expr.clone()).collect();
        let mut result = Relation::select(plan.clone(), items)?;
        let is_distinct = matches!(select.distinct, Some(ast::Distinct::Distinct));
        if is_distinct {
            result = site.distinct(result)?;
        }
        let readers: Vec<_> = computed.iter().cloned().zip(plan::columns(&result.plan)).collect();
        let mut carried = Vec::new();
        for key in &mut keys {
            key.expr = substitute(key.expr.clone(), &readers)?;
            let missing = key.expr.column_refs().into_iter().filter(|column| !result.plan.schema().has_column(column));
            carried.extend(
                missing
                    .map(|column| Expr::Column(column.clone()))
                    .filter(|column| !carried.contains(column))
                    .collect::<Vec<_>>(),
            );
        }
        refuse_correlated(keys.iter().map(|key| &key.expr), "`order by`").at(site.span)?;
        if keys.iter().any(|key| {
            key.expr.exists(|part| Ok(matches!(part, Expr::InSubquery(_) | Expr::Exists(_)))).unwrap_or(false)
        }) {
            return unsupported("`in (select …)` or `exists` in `order by`").at(site.span);
        }
        if carried.is_empty() {
            return Ok(Relation { plan: sort(result.plan, keys), ..result });
        } else if is_distinct {
            return Err(error!("with `distinct`, `order by` can use only what is selected").at(site.span));
        }
        let widened = plan::project(plan, result.plan.expressions().into_iter().chain(carried))?;
        Relation::select(sort(widened, keys), result.columns)
    }

    /// Binds a select list. Each item may use the aliases of those before it.
    pub(super) fn select_items(&mut self, items: &[SelectItem], scope: &mut Scope) -> Result<Vec<Column>> {
        let mut all = Vec::new();
        for item in items {
            let (expression, names) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, Vec::new()),
                SelectItem::ExprWithAlias { expr, alias } => (expr, vec![alias]),
                SelectItem::ExprWithAliases { expr, aliases } => (expr, aliases.iter().collect()),
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    let qualifier = match item {
                        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                            Some(name)
                        }
                        _ => None,
                    };
                    let left_out = options
                        .opt_except
                        .iter()
                        .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements));
                    all.extend(self.star(qualifier, left_out.collect(), scope).at(self.site(item).span)?);
                    continue;
                }
            };
            let mut columns = self.item(expression, scope)?;
            let is_named = !names.is_empty();
            rename(&mut columns, names).at(self.site(expression).span)?;
            for column in &columns {
                scope.shared.offer(&column.value);
            }
            if is_named {
                scope.aliases.extend(columns.iter().cloned());
            }
            all.extend(columns);
        }
        Ok(all)
    }

    fn item(&mut self, expression: &ast::Expr, scope: &mut Scope) -> Result<Vec<Column>> {
        if let ast::Expr::Function(call) = expression
            && let name = single_name(&call.name)?.value.to_ascii_lowercase()
            && GENERATORS.contains(&name.as_str())
            && scope.generators.is_some()
        {
            let site = self.site(expression);
            let (generator, columns) =
                Generator::new(&name, self.arguments(calls::arguments(call)?, scope)?, false, site).at(site.span)?;
            scope.generators.get_or_insert_default().push(generator);
            return Ok(columns);
        }
        let value = self.expression(expression, scope)?;
        let source_name = |parts: &[&Ident]| self.resolve(parts, scope).ok().map(|(name, _)| name);
        Ok(vec![Column::new(naming::column_name(expression, &source_name), value)])
    }

    /// Expands `*`, `table.*` or `struct.*`.
    pub(super) fn star(
        &self,
        qualifier: Option<&ObjectName>,
        left_out: Vec<&Ident>,
        scope: &Scope,
    ) -> Result<Vec<Column>> {
        let parts: Vec<&Ident> = qualifier.iter().flat_map(|name| &name.0).filter_map(|part| part.as_ident()).collect();
        let of_table = |table: &Ident| {
            scope
                .columns
                .iter()
                .filter(|column| column.is_in(&table.value) && (column.in_star || column.needs_table))
                .collect::<Vec<_>>()
        };
        let plain = |column: &Column| (column.name.clone(), column.value.clone());
        let mut columns: Vec<_> = match parts[..] {
            [] if scope.columns.is_empty() => bail!("`*` needs a table to select from"),
            [] => scope.columns.iter().filter(|column| column.in_star).map(plain).collect(),
            [table] if !of_table(table).is_empty() => of_table(table).into_iter().map(plain).collect(),
            [first, ..] => self.site(&ast::Expr::Identifier(first.clone())).fields(&self.resolve(&parts, scope)?.1)?,
        };
        for name in left_out {
            if !columns.iter().any(|(known, _)| names::same(known, &name.value)) {
                return Err(Error::unknown("column", &name.value, columns.iter().map(|(known, _)| known))
                    .at(self.at_name(name)));
            }
            columns.retain(|(known, _)| !names::same(known, &name.value));
        }
        Ok(columns.into_iter().map(|(name, value)| Column::new(name, value)).collect())
    }
}
