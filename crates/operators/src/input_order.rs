//! Recovers a table's input order as columns, since threads keep no order among themselves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base::Result;
use base::options::Name;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ExprSchemable, Filter, Limit, LogicalPlan, Sort, SortExpr, Union, Window, lit};
use runtime::plan::{self, Materialized, POSITION, column};

use crate::node::{Operator, OperatorNode};
use crate::order::ASCENDING;

/// A plan with hidden columns after its own. Sorting by them puts its rows in input order.
pub struct Ordered {
    pub plan: LogicalPlan,
    pub keys: Vec<(String, SortOptions)>,
    /// Whether no two rows tie in this order.
    pub is_total: bool,
}

/// The prefix of all hidden columns' names. Those that stand for an `order by` have the longer prefix [`RANK`].
pub const HIDDEN: &str = runtime::private_name!("hidden");
pub const RANK: &str = runtime::private_name!("hidden rank");

fn numbered(start: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("{start}{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

pub fn hidden_name() -> String {
    numbered(HIDDEN)
}

/// Sorts the plan by the `leading` columns and then by input order. Returns None if there is nothing to sort by.
pub fn in_input_order(plan: &LogicalPlan, leading: &[String]) -> Result<Option<LogicalPlan>> {
    let mut ordered = Ordered::of(plan)?;
    ordered.keys.splice(..0, leading.iter().map(|name| (name.clone(), ASCENDING)));
    if ordered.keys.is_empty() {
        return Ok(None);
    }
    plan::project(ordered.sorted(None), plan::columns(plan)).map(Some)
}

/// Sorts the plan by the `partitionBy` columns of a save, if there are any.
pub fn by_partition(plan: LogicalPlan, columns: &[Name]) -> Result<LogicalPlan> {
    let keys = columns.iter().map(|name| Ok(types::find(plan.schema().fields(), "column", name)?.1.name().clone()));
    match &keys.collect::<Result<Vec<_>>>()?[..] {
        [] => Ok(plan),
        keys => Ok(in_input_order(&plan, keys)?.unwrap_or(plan)),
    }
}

impl Ordered {
    /// Wraps the plan unchanged, with no keys.
    pub fn none(plan: &LogicalPlan) -> Self {
        Self { plan: plan.clone(), keys: Vec::new(), is_total: false }
    }

    /// Adds the columns that tell the plan's input order. The result has no keys where SQL defines no order.
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let unordered = || Self::none(plan);
        let ordered = match plan {
            LogicalPlan::Projection(projection)
                if projection.input.schema().has_column_with_unqualified_name(POSITION) =>
            {
                let name = hidden_name();
                let expressions = projection.expr.iter().cloned().chain([column(POSITION).alias(&name)]);
                let plan = plan::project((*projection.input).clone(), expressions)?;
                Self { plan, keys: vec![(name, ASCENDING)], is_total: true }
            }
            LogicalPlan::Projection(projection) => {
                let input = Self::of(&projection.input)?;
                let expressions = projection.expr.iter().cloned().chain(input.key_columns());
                input.map(|input| plan::project(input, expressions))?
            }
            LogicalPlan::Filter(filter) => Self::of(&filter.input)?
                .map(|input| Ok(LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), Arc::new(input))?)))?,
            LogicalPlan::Window(window) => Self::of(&window.input)?
                .map(|input| Ok(LogicalPlan::Window(Window::try_new(window.window_expr.clone(), Arc::new(input))?)))?,
            LogicalPlan::Repartition(repartition) => Self::of(&repartition.input)?,
            LogicalPlan::Limit(limit) => {
                let input = Self::of(&limit.input)?;
                Self {
                    plan: LogicalPlan::Limit(Limit { input: Arc::new(input.sorted(None)), ..limit.clone() }),
                    ..input
                }
            }
            LogicalPlan::Sort(sort) => Self::of_sort(sort)?,
            LogicalPlan::Union(union) => Self::of_union(plan, &union.inputs)?,
            LogicalPlan::Join(_) | LogicalPlan::Unnest(_) => Self::of_arrival(plan)?.unwrap_or_else(unordered),
            _ if let Some(kept) = Materialized::at(plan) => Self::of_materialized(plan, kept)?,
            LogicalPlan::Extension(extension) => match extension.node.as_any().downcast_ref() {
                Some(node) => Self::of_operator(node)?.unwrap_or_else(unordered),
                None => unordered(),
            },
            _ => unordered(),
        };
        Ok(if ordered.keys.is_empty() { unordered() } else { ordered })
    }

    /// Returns `table` as a plan that is computed once and keeps its input order. `self` must be the order of `table`.
    pub fn materialized(self, table: &LogicalPlan) -> Result<LogicalPlan> {
        let is_sorted = self.keys.iter().any(|(name, _)| name.starts_with(RANK));
        let kept = Self { plan: Materialized::over(self.plan, self.keys.clone(), self.is_total), ..self };
        plan::project(if is_sorted { kept.sorted(None) } else { kept.plan }, plan::columns(table))
    }

    /// The keys are copied under new names, since a plan may hold the same kept rows twice.
    fn of_materialized(plan: &LogicalPlan, kept: &Materialized) -> Result<Self> {
        let keys: Vec<_> = kept.order.iter().map(|(_, options)| (hidden_name(), *options)).collect();
        let copies = kept.order.iter().zip(&keys).map(|((own, _), (copy, _))| column(own).alias(copy));
        let plan = plan::project(plan.clone(), plan::columns(plan).chain(copies))?;
        Ok(Self { plan, keys, is_total: kept.is_total_order })
    }

    fn key_columns(&self) -> Vec<Expr> {
        self.keys.iter().map(|(name, _)| column(name)).collect()
    }

    fn map(self, wrap: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        Ok(Self { plan: wrap(self.plan)?, ..self })
    }

    pub fn sorted(&self, fetch: Option<usize>) -> LogicalPlan {
        let expr =
            self.keys.iter().map(|(name, order)| SortExpr::new(column(name), !order.descending, order.nulls_first));
        LogicalPlan::Sort(Sort { expr: expr.collect(), input: Arc::new(self.plan.clone()), fetch })
    }

    /// The sort's expressions take its place; rows that tie in it keep the order that they had.
    fn of_sort(sort: &Sort) -> Result<Self> {
        let input = Self::of(&sort.input)?;
        let named: Vec<_> = sort.expr.iter().map(|key| (numbered(RANK), key)).collect();
        let ranks = named.iter().map(|(name, key)| key.expr.clone().alias(name));
        let expressions = plan::columns(&input.plan).chain(ranks);
        let keys = named.iter().map(|(name, key)| (name.clone(), SortOptions::new(!key.asc, key.nulls_first)));
        let ordered =
            Self { plan: plan::project(input.plan, expressions)?, keys: keys.chain(input.keys).collect(), ..input };
        Ok(if sort.fetch.is_some() { Self { plan: ordered.sorted(sort.fetch), ..ordered } } else { ordered })
    }

    /// Rows of an earlier branch come first. Branches share the keys that are alike, and have nulls for the others.
    fn of_union(union: &LogicalPlan, branches: &[Arc<LogicalPlan>]) -> Result<Self> {
        let ordered = branches.iter().map(|branch| Self::of(branch)).collect::<Result<Vec<_>>>()?;
        let mut shared: Vec<(String, SortOptions, DataType)> = Vec::new();
        // For each branch, the positions of its keys among the shared ones. They ascend, so its order is kept.
        let mut places = Vec::new();
        for branch in &ordered {
            let mut own: Vec<usize> = Vec::new();
            for (name, options) in &branch.keys {
                let data_type = column(name).get_type(branch.plan.schema())?;
                let is_alike = |at: &usize| {
                    let (other, other_options, other_type) = &shared[*at];
                    (other.starts_with(RANK), other_options, other_type)
                        == (name.starts_with(RANK), options, &data_type)
                };
                let at = (own.last().map_or(0, |last| last + 1)..shared.len()).find(is_alike).unwrap_or(shared.len());
                if at == shared.len() {
                    shared.push((numbered(if name.starts_with(RANK) { RANK } else { HIDDEN }), *options, data_type));
                }
                own.push(at);
            }
            places.push(own);
        }
        let branch_key = hidden_name();
        let mut inputs = Vec::new();
        for (number, ((branch, own), places)) in branches.iter().zip(&ordered).zip(places).enumerate() {
            let visible = plan::columns(branch).zip(union.schema().fields());
            let mut expressions: Vec<Expr> = visible.map(|(column, field)| column.alias(field.name())).collect();
            expressions.push(lit(number as i32).alias(&branch_key));
            for (at, (name, _, data_type)) in shared.iter().enumerate() {
                let key = match places.binary_search(&at) {
                    Ok(key) => column(&own.keys[key].0),
                    Err(_) => lit(ScalarValue::try_from(data_type)?),
                };
                expressions.push(key.alias(name));
            }
            inputs.push(Arc::new(plan::project(own.plan.clone(), expressions)?));
        }
        let plan = LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?);
        let is_total = ordered.iter().all(|branch| branch.is_total);
        let keys =
            [(branch_key, ASCENDING)].into_iter().chain(shared.into_iter().map(|(name, options, _)| (name, options)));
        Ok(Self { plan, keys: keys.collect(), is_total })
    }

    /// A stream's rows keep their order of arrival through any step, or a result would depend on where batches end.
    fn of_arrival(plan: &LogicalPlan) -> Result<Option<Self>> {
        let mut inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
        let Some(side) = inputs.iter().position(plan::is_stream) else { return Ok(None) };
        let Self { plan: input, keys, .. } = Self::of(&inputs[side])?;
        inputs[side] = input;
        let expressions = if let LogicalPlan::Join(_) = plan { plan.expressions() } else { Vec::new() };
        Ok(Some(Self { plan: plan.with_new_exprs(expressions, inputs)?, keys, is_total: false }))
    }

    /// Distinct only drops rows, and explode puts a row's elements in its place.
    fn of_operator(node: &OperatorNode) -> Result<Option<Self>> {
        let mut operator = node.operator.clone();
        let mut input = match operator {
            Operator::Distinct(_) | Operator::Explode(_) => Self::of(&node.input)?,
            Operator::Merge(_) | Operator::Overlap(_) => return Ok(None),
        };
        if let (Operator::Explode(explode), false) = (&mut operator, input.keys.is_empty()) {
            let name = hidden_name();
            explode.positions.push(name.clone());
            input.keys.push((name, ASCENDING));
        }
        input.map(|input| operator.over(input, node.span)).map(Some)
    }
}
