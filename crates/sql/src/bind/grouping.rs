//! `group by`, with its rollups, cubes and grouping sets.

use base::{Result, bail, error, names};
use datafusion::logical_expr::{Expr, GroupingSet, LogicalPlan, LogicalPlanBuilder, SortExpr};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};
use operators::Ordered;
use runtime::plan::column;

use super::scope::{Column, Pending, Scope};
use super::select::substitute;
use super::subquery::read_by_subqueries;
use super::{Binder, extend};
use crate::functions::{ALL_KEYS, INPUT_ORDER};
use crate::value::{Site, Value};

const MAX_SETS: usize = 4096;

/// Grouping sets, each as a list of indexes into the keys.
type Sets = Vec<Vec<usize>>;

#[derive(Default)]
pub struct Grouping {
    pub keys: Vec<Value>,
    /// This is None for a plain `group by`.
    sets: Option<Sets>,
}

fn rollup(items: Sets) -> Sets {
    (0..=items.len()).rev().map(|count| items[..count].concat()).collect()
}

fn cube(items: Sets) -> Result<Sets> {
    items.into_iter().try_fold(vec![Vec::new()], |sets, item| product(sets, vec![item, Vec::new()]))
}

fn product(left: Sets, right: Sets) -> Result<Sets> {
    if left.len() * right.len() > MAX_SETS {
        bail!("a query may have at most {MAX_SETS} grouping sets");
    }
    let join =
        |a: &Vec<usize>, b: &Vec<usize>| a.iter().chain(b.iter().filter(|key| !a.contains(key))).copied().collect();
    Ok(left.iter().flat_map(|a| right.iter().map(move |b| join(a, b))).collect())
}

/// Gives calls such as `first` and `collect_list` the sort keys of the input order, which threads would otherwise mix.
/// Returns a plan that has those keys as columns.
pub fn with_input_order(input: LogicalPlan, calls: &mut Pending) -> Result<LogicalPlan> {
    let orders = calls.expressions().filter_map(|call| match call {
        Expr::AggregateFunction(call) => Some(&mut call.params.order_by),
        Expr::WindowFunction(call) => Some(&mut call.params.order_by),
        _ => None,
    });
    let orders: Vec<_> =
        orders.filter(|order| order.first().is_some_and(|key| key.expr == column(INPUT_ORDER))).collect();
    if orders.is_empty() {
        return Ok(input);
    }
    let Ordered { plan, keys, .. } = Ordered::of(&input)?;
    for order in orders {
        *order = keys
            .iter()
            .map(|(name, options)| SortExpr::new(column(name), !options.descending, options.nulls_first))
            .collect();
    }
    Ok(plan)
}

impl Grouping {
    pub fn by(keys: Vec<Value>) -> Self {
        Self { keys, sets: None }
    }

    pub fn is_present(&self) -> bool {
        !self.keys.is_empty() || self.sets.is_some()
    }

    /// Groups `input`, and rewrites the expressions that come `later` to read the result.
    pub fn aggregate<'a>(
        &self,
        input: LogicalPlan,
        mut aggregates: Pending,
        later: impl Iterator<Item = &'a mut Expr>,
        columns: &[Column],
        site: Site,
    ) -> Result<LogicalPlan> {
        let input = with_input_order(input, &mut aggregates)?;
        let (input, keys) = extend(input, self.keys.iter().map(|key| site.comparable(key.clone())))?;
        let readers: Vec<_> =
            self.keys.iter().zip(&keys).map(|(key, reader)| (key.expr.clone(), reader.expr.clone())).collect();
        let group = match &self.sets {
            Some(sets) if !keys.is_empty() => {
                let sets = sets.iter().map(|set| set.iter().map(|&at| keys[at].expr.clone()).collect());
                vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.collect()))]
            }
            _ => keys.into_iter().map(|key| key.expr).collect(),
        };
        for (call, _) in &mut aggregates.calls {
            if let Expr::AggregateFunction(function) = call
                && function.func.name() == "grouping"
            {
                function.params.args = self.grouping_arguments(&function.params.args, &readers)?;
            }
        }
        let input = std::mem::take(&mut aggregates.shared).compute(input, aggregates.expressions())?;
        if group.is_empty() && aggregates.calls.is_empty() {
            aggregates.add(site.count_rows());
        }
        // In Spark, not even a rollup's total has a row when there is no input.
        let row_count = if self.sets.is_some() { Some(aggregates.add(site.count_rows())) } else { None };
        let mut grouped = LogicalPlanBuilder::from(input).aggregate(group, aggregates.aliased())?;
        if let Some(row_count) = row_count {
            grouped = grouped.filter(row_count.expr.gt(Value::from(0i64).expr))?;
        }
        let plan = grouped.build()?;
        let mut for_subqueries = Vec::new();
        for expression in later {
            *expression = substitute(expression.clone(), &readers)?;
            let mut used: Vec<_> = expression.column_refs().into_iter().cloned().map(Expr::Column).collect();
            // A subquery reads a grouped column by the name that it had before.
            for outer in read_by_subqueries(expression)? {
                match readers.iter().find(|(key, _)| *key == outer.expr).map(|(_, key)| key.clone().alias(outer.name()))
                {
                    Some(key) if for_subqueries.contains(&key) => {}
                    Some(key) => for_subqueries.push(key),
                    None => used.push(outer.expr),
                }
            }
            if let Some(loose) = columns.iter().find(|column| used.contains(&column.value.expr)) {
                return Err(error!("the column `{}` is neither grouped nor aggregated", loose.name)
                    .hint("add it to `group by`, or wrap it in an aggregate such as any_value"));
            }
        }
        if for_subqueries.is_empty() {
            return Ok(plan);
        }
        let all = runtime::plan::columns(&plan).chain(for_subqueries);
        runtime::plan::project(plan, all)
    }

    /// Returns the keys that a call of `grouping` or `grouping_id` asks about.
    fn grouping_arguments(&self, given: &[Expr], readers: &[(Expr, Expr)]) -> Result<Vec<Expr>> {
        let (written, grouped): (Vec<_>, Vec<_>) = readers.iter().cloned().unzip();
        match given {
            _ if self.sets.is_none() => bail!("`grouping` needs a rollup, a cube or grouping sets"),
            [marker, listed @ ..] if *marker == column(ALL_KEYS) => match listed.is_empty() || listed == written {
                true => Ok(grouped),
                false => bail!("`grouping_id` takes no columns, or those of `group by` in their order"),
            },
            _ => match written.iter().position(|key| Some(key) == given.first()) {
                Some(at) => Ok(vec![grouped[at].clone()]),
                None => bail!("`grouping` takes a column of `group by`"),
            },
        }
    }
}

impl Binder<'_> {
    pub(super) fn grouping(&mut self, group_by: &GroupByExpr, scope: &mut Scope) -> Result<Grouping> {
        let GroupByExpr::Expressions(items, modifiers) = group_by else {
            let values = scope.aliases.iter().map(|item| item.value.clone());
            return Ok(Grouping::by(
                values.filter(|value| scope.is_plain(value) && value.literal().is_none()).collect(),
            ));
        };
        let mut keys: Vec<Value> = Vec::new();
        let mut positions = |binder: &mut Self, groups: &[Vec<ast::Expr>]| {
            let mut position = |expression: &ast::Expr| {
                let key = binder.item_or_expression(expression, scope)?;
                if !scope.is_plain(&key) {
                    return Err(
                        error!("`group by` cannot use an aggregate or a window").at(binder.site(expression).span)
                    );
                }
                Ok(keys.iter().position(|known| *known == key).unwrap_or_else(|| {
                    keys.push(key);
                    keys.len() - 1
                }))
            };
            groups.iter().map(|group| group.iter().map(&mut position).collect()).collect::<Result<Sets>>()
        };
        let mut sets = None;
        let mut plain = Sets::new();
        let trailing = modifiers.iter().filter_map(|modifier| match modifier {
            GroupByWithModifier::GroupingSets(sets) => Some(sets),
            _ => None,
        });
        for item in items.iter().chain(trailing.clone()) {
            let more = match item {
                ast::Expr::Rollup(groups) => rollup(positions(self, groups)?),
                ast::Expr::Cube(groups) => cube(positions(self, groups)?)?,
                ast::Expr::GroupingSets(groups) => positions(self, groups)?,
                ast::Expr::Tuple(none) if none.is_empty() => vec![Vec::new()],
                key => {
                    plain.extend(positions(self, &[vec![key.clone()]])?);
                    continue;
                }
            };
            sets = Some(product(sets.unwrap_or(vec![Vec::new()]), more)?);
        }
        let sets = match (modifiers.first(), sets) {
            (Some(GroupByWithModifier::Rollup), None) => Some(rollup(plain)),
            (Some(GroupByWithModifier::Cube), None) => Some(cube(plain)?),
            (Some(_), sets) => sets,
            (None, sets) => sets.map(|sets| product(vec![plain.concat()], sets)).transpose()?,
        };
        Ok(Grouping { keys, sets })
    }

    /// Binds `having`, where a name means a grouped column first, and then an item of the select list.
    pub(super) fn having(&mut self, condition: &ast::Expr, grouping: &Grouping, scope: &mut Scope) -> Result<Expr> {
        let items = scope.aliases.clone();
        let is_key = |item: &Column| {
            scope
                .columns
                .iter()
                .any(|column| names::same(&column.name, &item.name) && grouping.keys.contains(&column.value))
        };
        scope.aliases = items.iter().filter(|item| !is_key(item)).cloned().collect();
        scope.aliases_first = true;
        let condition = self.condition(condition, scope);
        scope.aliases = items;
        scope.aliases_first = false;
        condition
    }
}
