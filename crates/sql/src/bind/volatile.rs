//! Keeps values that differ at each evaluation, such as `rand()`, the same wherever a script uses them.
//!
//! Inside one expression that is the job of [`crate::once`]. A value that several expressions use gets a column of its
//! own, and a table that several queries read is computed once and kept.

use base::{Result, error};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use operators::Ordered;
use runtime::plan::{self, Materialized};

use super::correlation::is_correlated;
use super::select::substitute;
use super::{extend, fresh};
use crate::kernel::is_random;
use crate::value::Value;

/// Returns the table in a form that gives the same rows at each use.
pub fn repeatable(table: LogicalPlan) -> Result<LogicalPlan> {
    if may_vary(&table, is_random)? && can_be_kept(&table)? {
        Ordered::of(&table)?.materialized(&table)
    } else {
        Ok(table)
    }
}

/// Readies a table that one plan reads twice, and whose two readings must agree even if it calls Python.
pub fn for_two_readings(table: LogicalPlan) -> Result<LogicalPlan> {
    if !may_vary(&table, Expr::is_volatile)? {
        Ok(table)
    } else if can_be_kept(&table)? {
        Ordered::of(&table)?.materialized(&table)
    } else {
        Err(error!("this correlated subquery cannot read a table that has a `limit`, random values or calls of Python")
            .hint("compute that table in a statement of its own"))
    }
}

/// Whether a second run could give other rows. Which rows a `limit` keeps depends on how threads share the work.
fn may_vary(table: &LogicalPlan, varies: fn(&Expr) -> bool) -> Result<bool> {
    let mut found = false;
    table.apply_with_subqueries(|node| {
        if Materialized::at(node).is_some() {
            return Ok(TreeNodeRecursion::Jump);
        }
        found = matches!(node, LogicalPlan::Limit(_));
        node.apply_expressions(|expression| {
            found |= varies(expression);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found)
}

/// Whether the table can be computed by itself, before the plan around it.
fn can_be_kept(table: &LogicalPlan) -> Result<bool> {
    let mut is_recursive_step = false;
    table.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::RecursiveQuery(_) => return Ok(TreeNodeRecursion::Jump),
            LogicalPlan::TableScan(scan) => is_recursive_step |= source_as_provider(&scan.source)?.is::<CteWorkTable>(),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(!is_recursive_step && !is_correlated(table) && !plan::is_stream(table))
}

/// The volatile values of a select that more than one of its expressions may use, each before those that contain it.
#[derive(Default)]
pub struct SharedValues(pub Vec<Value>);

impl SharedValues {
    /// Records the value if it is volatile.
    pub fn offer(&mut self, value: &Value) {
        if value.expr.is_volatile() {
            self.0.push(value.clone());
        }
    }

    /// Makes the steps' expressions read the values from columns. Returns the columns to add before each step.
    /// A value is computed just before the first step that uses it.
    pub fn place<const N: usize>(mut self, mut steps: [Vec<&mut Expr>; N]) -> Result<[AddedColumns; N]> {
        let mut added = std::array::from_fn(|_| AddedColumns(Vec::new()));
        while !self.0.is_empty() {
            let value = self.0.remove(0);
            let uses_value = |user: &&mut Expr| user.exists(|part| Ok(*part == value.expr)).unwrap_or(false);
            let first_use = steps.iter().position(|step| step.iter().any(uses_value));
            let (Some(step), true) = (first_use, value.expr.is_volatile()) else { continue };
            let (name, reader) = fresh("", value.data_type);
            let reader = [(value.expr.clone(), reader.expr)];
            let users = steps.iter_mut().flatten().map(|user| &mut **user);
            for user in users.chain(self.0.iter_mut().map(|other| &mut other.expr)) {
                *user = substitute(user.clone(), &reader)?;
            }
            added[step].0.push(value.expr.alias(name));
        }
        Ok(added)
    }

    /// Does what [`Self::place`] does for a single step, and adds the columns to `input`.
    pub fn compute<'a>(self, input: LogicalPlan, step: impl Iterator<Item = &'a mut Expr>) -> Result<LogicalPlan> {
        let [added] = self.place([step.collect()])?;
        added.over(input)
    }
}

/// Named expressions, each of which may read those before it.
pub struct AddedColumns(Vec<Expr>);

impl AddedColumns {
    pub fn over(self, input: LogicalPlan) -> Result<LogicalPlan> {
        self.0.into_iter().try_fold(input, |input, added| {
            let all = plan::columns(&input).chain([added]);
            plan::project(input, all)
        })
    }
}

/// Splits a join's condition, and computes its volatile parts once for each row of the side that they read.
/// The optimiser would copy them to the other side, and a join evaluates its keys more than once.
pub fn join_conditions(condition: Expr, sides: [&mut LogicalPlan; 2]) -> Result<Vec<Expr>> {
    let mut conditions = split_conjunction_owned(condition);
    for side in sides {
        for condition in &mut conditions {
            let parts = match condition {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => vec![&mut **left, right],
                whole => vec![whole],
            };
            for part in parts.into_iter().filter(|part| part.is_volatile()) {
                if !part.any_column_refs() {
                    return Err(
                        error!("`on` cannot have a random value that reads no column").hint("move it to `where`")
                    );
                }
                if part.column_refs().into_iter().all(|column| side.schema().has_column(column)) {
                    let value = Value::new(part.clone(), part.get_type(side.schema())?);
                    let (extended, mut readers) = extend(side.clone(), [value])?;
                    *side = extended;
                    *part = readers.remove(0).expr;
                }
            }
        }
    }
    Ok(conditions)
}
