//! A tree of inner joins, taken apart into its tables and its conditions.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};

use super::search::{Tables, Tree, best_tree};
use super::{joined, order_joins};
use crate::bind::has_subquery;
use crate::kernel::may_fail;
use crate::optimize::estimate::{Estimate, KeyEstimate, UNKNOWN_SHARE, pairs_per_match};

#[derive(Default)]
pub struct JoinGraph {
    tables: Vec<LogicalPlan>,
    pub rows: Vec<f64>,
    /// Sets of values that are all equal in a joined row. Any two of a set can be a join's key.
    equal: Vec<Vec<Key>>,
    /// The other conditions in the order in which they were tested, each with the tables that it waits for.
    conditions: Vec<(Expr, Tables)>,
}

struct Key {
    value: Expr,
    table: usize,
    estimate: KeyEstimate,
}

/// Whether the node is an inner join that may be reordered, or only chooses among the columns of one.
pub fn is_transparent(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(join) => {
            let is_movable = |part: &Expr| !part.is_volatile() && !has_subquery(part);
            join.join_type == JoinType::Inner
                && join.null_equality == NullEquality::NullEqualsNothing
                && plan.expressions().iter().all(is_movable)
        }
        LogicalPlan::Projection(step) => {
            step.expr.iter().all(|own| matches!(own, Expr::Column(_))) && is_transparent(&step.input)
        }
        _ => false,
    }
}

impl JoinGraph {
    /// Returns None unless the plan is an inner join that can be reordered.
    pub fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        let mut graph = Self::default();
        let mut keys = Vec::new();
        if !is_transparent(plan) || graph.add(plan, &mut keys).is_none() {
            return Ok(None);
        }
        // Without the projections between the joins, two columns might have one name.
        let mut names = HashSet::new();
        if !graph.tables.iter().flat_map(|table| table.schema().fields()).all(|field| names.insert(field.name())) {
            return Ok(None);
        }
        let estimates = graph.tables.iter().map(Estimate::of).collect::<Result<Vec<_>>>()?;
        graph.rows = estimates.iter().map(|estimate| estimate.rows).collect();
        for (a, b) in keys {
            let key = |value: &Expr| {
                let table = Some(graph.read_by(value)).filter(|read| read.count_ones() == 1)?.trailing_zeros() as usize;
                Some(Key { value: value.clone(), table, estimate: estimates[table].key(value, &graph.tables[table]) })
            };
            let Some((a, b)) = key(&a).zip(key(&b)) else { return Ok(None) };
            graph.equate(a, b);
        }
        Ok(Some(graph))
    }

    /// Adds a plan's tables and conditions, and returns those tables. Returns None if there are too many.
    fn add(&mut self, plan: &LogicalPlan, keys: &mut Vec<(Expr, Expr)>) -> Option<Tables> {
        match plan {
            LogicalPlan::Projection(step) if is_transparent(plan) => self.add(&step.input, keys),
            LogicalPlan::Join(join) if is_transparent(plan) => {
                let tables = self.add(&join.left, keys)? | self.add(&join.right, keys)?;
                keys.extend(join.on.iter().cloned());
                for condition in join.filter.iter().flat_map(split_conjunction) {
                    // A condition that can fail waits for all that was joined before it, which may be its guard.
                    let read = self.read_by(condition);
                    let waits_for = if may_fail(condition) || read.count_ones() < 2 { tables } else { read };
                    self.conditions.push((condition.clone(), waits_for));
                }
                Some(tables)
            }
            _ => {
                self.tables.push(plan.clone());
                Tables::checked_shl(1, self.tables.len() as u32 - 1)
            }
        }
    }

    fn read_by(&self, expression: &Expr) -> Tables {
        let table = |column| self.tables.iter().position(|table| table.schema().has_column(column));
        expression.column_refs().into_iter().filter_map(table).fold(0, |all, table| all | 1 << table)
    }

    fn equate(&mut self, a: Key, b: Key) {
        let has = |set: &[Key], key: &Key| set.iter().any(|own| own.value == key.value);
        let mut merged: Vec<_> = self.equal.extract_if(.., |set| has(set, &a) || has(set, &b)).flatten().collect();
        for key in [a, b] {
            if !has(&merged, &key) {
                merged.push(key);
            }
        }
        self.equal.push(merged);
    }

    /// Returns one pair of keys from each set of equal values that both sides have.
    fn keys(&self, left: Tables, right: Tables) -> impl Iterator<Item = (&Key, &Key)> {
        fn fewest_values(set: &[Key], tables: Tables) -> Option<&Key> {
            let own = set.iter().filter(|key| tables & 1 << key.table != 0);
            own.min_by(|a, b| a.estimate.column.table_rows.total_cmp(&b.estimate.column.table_rows))
        }
        self.equal.iter().filter_map(move |set| fewest_values(set, left).zip(fewest_values(set, right)))
    }

    /// Returns the conditions that the join of two sides is the first to be able to test.
    fn conditions(&self, left: Tables, right: Tables) -> impl Iterator<Item = &Expr> {
        let is_due = move |tables: Tables| tables & !(left | right) == 0 && tables & !left != 0 && tables & !right != 0;
        self.conditions.iter().filter(move |(_, tables)| is_due(*tables)).map(|(condition, _)| condition)
    }

    /// Returns the share of all pairs of two sides' rows that their join gives, and whether it has a key.
    pub fn share_of_pairs(&self, left: Tables, right: Tables) -> (f64, bool) {
        let keys: Vec<_> = self.keys(left, right).map(|(a, b)| (a.estimate, b.estimate)).collect();
        let passing = UNKNOWN_SHARE.powi(self.conditions(left, right).count() as i32);
        (passing / pairs_per_match(&keys), !keys.is_empty())
    }

    pub fn best_plan(self) -> Result<LogicalPlan> {
        self.build(&best_tree(&self))
    }

    fn build(&self, tree: &Tree) -> Result<LogicalPlan> {
        let Some([left, right]) = &tree.sides else {
            let table = tree.tables.trailing_zeros() as usize;
            return self.with_equal_columns(table, order_joins(self.tables[table].clone())?.data);
        };
        let on = self.keys(left.tables, right.tables).map(|(a, b)| (a.value.clone(), b.value.clone())).collect();
        let filter = conjunction(self.conditions(left.tables, right.tables).cloned());
        let sides = [Arc::new(self.build(left)?), Arc::new(self.build(right)?)];
        joined(sides, on, filter, JoinType::Inner, NullEquality::NullEqualsNothing)
    }

    /// A join compares only one value of a set from each side, so a table that has several compares those itself.
    fn with_equal_columns(&self, table: usize, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut tests = Vec::new();
        for set in &self.equal {
            let own: Vec<_> = set.iter().filter(|key| key.table == table).collect();
            tests.extend(own.windows(2).map(|pair| pair[0].value.clone().eq(pair[1].value.clone())));
        }
        crate::optimize::filters::filtered(plan, tests)
    }
}
