//! Guesses how many rows a plan gives, from its sources' statistics.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion, TreeNodeVisitor};
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Join, JoinType, LogicalPlan, Operator, TableScan};

use crate::kernel::compared_value;

/// The rows of a source that has no statistics, such as a database table.
const UNKNOWN_ROWS: f64 = 100_000.0;
/// The share of rows that pass a condition of which nothing is known.
pub const UNKNOWN_SHARE: f64 = 0.25;

#[derive(Clone, Debug)]
pub struct Estimate {
    pub rows: f64,
    pub columns: Vec<ColumnEstimate>,
}

/// What is known of a column in the table that it comes from, before any filter.
#[derive(Clone, Copy, Debug)]
pub struct ColumnEstimate {
    pub table_rows: f64,
    /// The number of distinct values, if the statistics bound it.
    distinct: Option<f64>,
    range: Option<(f64, f64)>,
}

impl ColumnEstimate {
    fn unknown(table_rows: f64) -> Self {
        Self { table_rows, distinct: None, range: None }
    }

    pub fn distinct(&self) -> f64 {
        self.distinct.unwrap_or(self.table_rows).min(self.table_rows).max(1.0)
    }
}

/// One side of a join's key.
#[derive(Clone, Copy)]
pub struct KeyEstimate {
    pub column: ColumnEstimate,
    /// The rows that its input has after its filters.
    pub rows: f64,
}

/// Returns how many of all pairs of rows there are for each pair whose keys are equal.
pub fn pairs_per_match(keys: &[(KeyEstimate, KeyEstimate)]) -> f64 {
    let (mut product, mut largest, mut combinations) = (1.0, 1.0f64, 1.0f64);
    for (a, b) in keys {
        // The smaller table usually has each key once. It may have more keys than the other, as a calendar has, and
        // those that its filter keeps are taken to be the ones in use.
        let smaller = if a.column.table_rows < b.column.table_rows { a } else { b };
        let values = a.column.distinct().min(b.column.distinct()).max(smaller.rows.min(smaller.column.distinct()));
        product *= values;
        largest = largest.max(values);
        combinations = combinations.max(smaller.column.table_rows);
    }
    // The columns of a composite key are not independent.
    f64::min(product, combinations.max(largest))
}

fn number(value: &ScalarValue) -> Option<f64> {
    let value = match value {
        ScalarValue::Date32(days) => return days.map(f64::from),
        _ if value.data_type().is_temporal() => value.cast_to(&DataType::Int64).ok()?,
        _ if value.data_type().is_numeric() => value.clone(),
        _ => return None,
    };
    value.cast_to(&DataType::Float64).ok()?.try_into().ok()
}

impl Estimate {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut estimator = Estimator(Vec::new());
        plan.visit(&mut estimator)?;
        Ok(estimator.0.pop().unwrap_or_else(|| Self::unknown(plan, UNKNOWN_ROWS)))
    }

    fn unknown(plan: &LogicalPlan, rows: f64) -> Self {
        Self { rows, columns: vec![ColumnEstimate::unknown(rows); plan.schema().fields().len()] }
    }

    /// Returns what is known of an expression over `plan`, of which this is the estimate.
    pub fn column(&self, expression: &Expr, plan: &LogicalPlan) -> ColumnEstimate {
        let of_column = |column| plan.schema().maybe_index_of_column(column).map(|at| self.columns[at]);
        let known = match compared_value(expression) {
            Expr::Alias(alias) => Some(self.column(&alias.expr, plan)),
            Expr::Cast(cast) => Some(self.column(&cast.expr, plan)),
            Expr::Column(column) => of_column(column),
            Expr::Literal(..) => Some(ColumnEstimate { distinct: Some(1.0), ..ColumnEstimate::unknown(self.rows) }),
            other => match other.column_refs().into_iter().collect::<Vec<_>>()[..] {
                [only] => of_column(only).map(|known| ColumnEstimate { range: None, ..known }),
                _ => None,
            },
        };
        known.unwrap_or(ColumnEstimate::unknown(self.rows))
    }

    pub fn key(&self, expression: &Expr, plan: &LogicalPlan) -> KeyEstimate {
        KeyEstimate { column: self.column(expression, plan), rows: self.rows }
    }

    /// Returns the share of the plan's rows that pass a condition.
    fn share(&self, condition: &Expr, plan: &LogicalPlan) -> f64 {
        let mut share = 1.0;
        // Two bounds on one column are not independent: each rules out rows that the other keeps.
        let mut bounded: Vec<(&Expr, f64)> = Vec::new();
        for part in split_conjunction(condition) {
            match self.bound(part, plan) {
                Some((value, kept)) => match bounded.iter_mut().find(|(known, _)| *known == value) {
                    Some((_, earlier)) => *earlier -= 1.0 - kept,
                    None => bounded.push((value, kept)),
                },
                None => share *= self.share_of_test(part, plan),
            }
        }
        bounded.iter().fold(share, |share, (value, kept)| share * kept.max(1.0 / self.column(value, plan).distinct()))
    }

    /// For a comparison of a value with a constant, returns that value and the share of its range that passes.
    fn bound<'a>(&self, test: &'a Expr, plan: &LogicalPlan) -> Option<(&'a Expr, f64)> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else { return None };
        let (min, max) = self.column(left, plan).range.filter(|(min, max)| min < max)?;
        let below = ((number(right.as_literal()?)? - min) / (max - min)).clamp(0.0, 1.0);
        match op {
            Operator::Lt | Operator::LtEq => Some((left, below)),
            Operator::Gt | Operator::GtEq => Some((left, 1.0 - below)),
            _ => None,
        }
    }

    fn share_of_test(&self, test: &Expr, plan: &LogicalPlan) -> f64 {
        const UNKNOWN_EQUALITY: f64 = 0.05;
        let equal = |value: &Expr| {
            self.column(value, plan).distinct.map_or(UNKNOWN_EQUALITY, |distinct| 1.0 / distinct.max(1.0))
        };
        match test {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Or => (self.share(left, plan) + self.share(right, plan)).min(1.0),
                Operator::Eq if !right.any_column_refs() => equal(left),
                Operator::NotEq => 0.9,
                _ => UNKNOWN_SHARE,
            },
            Expr::InList(list) if !list.negated => (equal(&list.expr) * list.list.len() as f64).min(0.9),
            Expr::InList(_) | Expr::IsNotNull(_) | Expr::Not(_) => 0.9,
            Expr::IsNull(_) | Expr::Like(_) => 0.1,
            _ => UNKNOWN_SHARE,
        }
    }

    fn of_scan(plan: &LogicalPlan, scan: &TableScan) -> Self {
        let provider = source_as_provider(&scan.source).ok();
        let Some(statistics) = provider.as_ref().and_then(|provider| provider.statistics()) else {
            let parts =
                provider.as_ref().and_then(|provider| provider.downcast_ref::<MemTable>()).map(|own| &own.batches);
            let rows = parts.map(|parts| {
                parts
                    .iter()
                    .filter_map(|part| part.try_read().ok())
                    .map(|part| part.iter().map(|batch| batch.num_rows()).sum::<usize>())
                    .sum::<usize>()
            });
            return Self::unknown(plan, rows.map_or(UNKNOWN_ROWS, |rows| rows as f64));
        };
        let rows = statistics.num_rows.get_value().map_or(UNKNOWN_ROWS, |rows| *rows as f64);
        let column = |(at, field): (usize, &datafusion::arrow::datatypes::FieldRef)| {
            let known = &statistics.column_statistics[scan.projection.as_ref().map_or(at, |kept| kept[at])];
            let range = known.min_value.get_value().and_then(number).zip(known.max_value.get_value().and_then(number));
            let is_whole = field.data_type().is_integer() || *field.data_type() == DataType::Date32;
            let in_range = range.filter(|_| is_whole).map(|(min, max)| max - min + 1.0);
            let distinct = in_range.or(known.distinct_count.get_value().map(|count| *count as f64));
            ColumnEstimate { table_rows: rows, distinct, range }
        };
        Self { rows, columns: plan.schema().fields().iter().enumerate().map(column).collect() }
    }

    fn of_join(plan: &LogicalPlan, join: &Join, left: &Self, right: &Self) -> Self {
        let keys: Vec<_> = join.on.iter().map(|(a, b)| (left.key(a, &join.left), right.key(b, &join.right))).collect();
        let passing = if join.filter.is_some() { UNKNOWN_SHARE } else { 1.0 };
        let pairs = left.rows * right.rows / pairs_per_match(&keys) * passing;
        let (rows, columns) = match join.join_type {
            JoinType::Inner => (pairs, [&left.columns[..], &right.columns].concat()),
            JoinType::Left => (pairs.max(left.rows), [&left.columns[..], &right.columns].concat()),
            JoinType::Right => (pairs.max(right.rows), [&left.columns[..], &right.columns].concat()),
            JoinType::Full => (pairs.max(left.rows).max(right.rows), [&left.columns[..], &right.columns].concat()),
            JoinType::LeftSemi => (pairs.min(left.rows), left.columns.clone()),
            JoinType::RightSemi => (pairs.min(right.rows), right.columns.clone()),
            JoinType::LeftAnti | JoinType::LeftMark => (left.rows, left.columns.clone()),
            JoinType::RightAnti | JoinType::RightMark => (right.rows, right.columns.clone()),
        };
        let mut joined = Self { rows, columns };
        joined.columns.resize(plan.schema().fields().len(), ColumnEstimate::unknown(rows));
        joined
    }

    /// Estimates a node from the estimates of its inputs.
    fn of_node(plan: &LogicalPlan, inputs: &[Self]) -> Self {
        let by_name = |rows: f64, input: &Self| {
            let below = plan.inputs()[0];
            let at = |name: &str| below.schema().fields().iter().position(|own| own.name() == name);
            let column = |name: &str| at(name).map_or(ColumnEstimate::unknown(rows), |at| input.columns[at]);
            Self { rows, columns: plan.schema().fields().iter().map(|field| column(field.name())).collect() }
        };
        match (plan, inputs) {
            (LogicalPlan::TableScan(scan), _) => Self::of_scan(plan, scan),
            (LogicalPlan::Join(join), [left, right]) => Self::of_join(plan, join, left, right),
            (LogicalPlan::Values(values), _) => Self::unknown(plan, values.values.len() as f64),
            (LogicalPlan::Projection(step), [input]) => {
                Self { rows: input.rows, columns: step.expr.iter().map(|own| input.column(own, &step.input)).collect() }
            }
            (LogicalPlan::Filter(step), [input]) => {
                Self { rows: (input.rows * input.share(&step.predicate, &step.input)).max(1.0), ..input.clone() }
            }
            (LogicalPlan::Aggregate(step), [input]) => {
                let keys: Vec<_> = step.group_expr.iter().map(|key| input.column(key, &step.input)).collect();
                let rows = keys.iter().map(ColumnEstimate::distinct).product::<f64>().min(input.rows).max(1.0);
                let mut columns = keys;
                columns.resize(plan.schema().fields().len(), ColumnEstimate::unknown(rows));
                Self { rows, columns }
            }
            (LogicalPlan::Limit(limit), [input]) if let Ok(FetchType::Literal(Some(rows))) = limit.get_fetch_type() => {
                Self { rows: input.rows.min(rows as f64), ..input.clone() }
            }
            (LogicalPlan::Union(_), [first, ..]) => {
                Self { rows: inputs.iter().map(|own| own.rows).sum(), ..first.clone() }
            }
            (LogicalPlan::EmptyRelation(_), _) => Self::unknown(plan, 1.0),
            (_, [input]) => by_name(input.rows, input),
            _ => Self::unknown(plan, UNKNOWN_ROWS),
        }
    }
}

/// Holds the estimates of the nodes whose parents have not been reached yet.
struct Estimator(Vec<Estimate>);

impl<'a> TreeNodeVisitor<'a> for Estimator {
    type Node = LogicalPlan;

    fn f_up(&mut self, plan: &'a LogicalPlan) -> Result<TreeNodeRecursion> {
        let inputs = self.0.split_off(self.0.len() - plan.inputs().len());
        self.0.push(Estimate::of_node(plan, &inputs));
        Ok(TreeNodeRecursion::Continue)
    }
}
