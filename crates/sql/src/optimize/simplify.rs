//! Simplifies expressions, by the few rewrites that hold for nulls and that evaluate nothing which was guarded.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Exists, InList};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{conjunction, disjunction, merge_schema, split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::kernel::may_fail;
use crate::once::Definition;
use crate::value::constant;

#[derive(Debug)]
pub struct Simplify;

impl OptimizerRule for Simplify {
    fn name(&self) -> &str {
        "simplify"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let input = match &plan {
            LogicalPlan::TableScan(scan) if !scan.filters.is_empty() => {
                Arc::new(DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?)
            }
            _ => match plan.inputs()[..] {
                [only] => only.schema().clone(),
                ref all => Arc::new(merge_schema(all)),
            },
        };
        let names = NamePreserver::new(&plan);
        let mut simplified = plan.map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(simplify(expression, &input)?.update_data(|simple| name.restore(simple)))
        })?;
        if let LogicalPlan::Join(join) = &mut simplified.data {
            simplified.transformed |= join.filter.take_if(|filter| truth(filter) == Some(true)).is_some();
        }
        Ok(simplified)
    }
}

pub fn simplify(expression: Expr, input: &DFSchemaRef) -> Result<Transformed<Expr>> {
    expression.transform_up(|part| {
        if let Some(value) = is_constant(&part)?.then(|| constant(&part)).flatten() {
            return Ok(Transformed::yes(lit(value)));
        }
        Ok(match part {
            Expr::Not(inner) => Transformed::yes(negation(*inner)),
            Expr::BinaryExpr(both @ BinaryExpr { op: Operator::And | Operator::Or, .. }) => connective(both),
            Expr::BinaryExpr(both) if is_comparison(both.op) => comparison(both, input)?,
            Expr::InList(InList { ref expr, ref list, .. })
                if is_column(expr) && list.iter().all(is_non_null_literal) =>
            {
                for_pruning(part, input)?
            }
            Expr::Case(case @ Case { expr: None, .. }) => without_dead_branches(case),
            other => Transformed::no(other),
        })
    })
}

/// Whether the part, whose own parts are simplified already, is worth computing now.
fn is_constant(part: &Expr) -> Result<bool> {
    if matches!(part, Expr::HigherOrderFunction(_)) || Definition::of(part).is_some() {
        return Ok(true);
    }
    let is_computed = !matches!(
        part,
        Expr::Literal(..)
            | Expr::Column(_)
            | Expr::Alias(_)
            | Expr::Lambda(_)
            | Expr::AggregateFunction(_)
            | Expr::WindowFunction(_)
    );
    let stop_at_variable = |child: &Expr| {
        Ok(if child.as_literal().is_some() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    };
    Ok(is_computed && part.apply_children(stop_at_variable)? != TreeNodeRecursion::Stop)
}

fn truth(condition: &Expr) -> Option<bool> {
    if let Some(ScalarValue::Boolean(value)) = condition.as_literal() { *value } else { None }
}

fn is_null_literal(expression: &Expr) -> bool {
    expression.as_literal().is_some_and(ScalarValue::is_null)
}

fn is_non_null_literal(expression: &Expr) -> bool {
    expression.as_literal().is_some_and(|value| !value.is_null())
}

/// Whether the expression is a column, perhaps in a wider type.
fn is_column(expression: &Expr) -> bool {
    match expression {
        Expr::Cast(cast) => is_column(&cast.expr),
        other => matches!(other, Expr::Column(_)),
    }
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

/// Moves `not` inward, where a scan can prune by the condition and `not exists` can become an anti join.
fn negation(condition: Expr) -> Expr {
    match condition {
        Expr::Not(inner) => *inner,
        Expr::IsNull(inner) => Expr::IsNotNull(inner),
        Expr::IsNotNull(inner) => Expr::IsNull(inner),
        Expr::InList(list) => Expr::InList(InList { negated: !list.negated, ..list }),
        Expr::Exists(exists) => Expr::Exists(Exists { negated: !exists.negated, ..exists }),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => negation(*left).or(negation(*right)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => negation(*left).and(negation(*right)),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(op) => match op.negate() {
            Some(opposite) => binary_expr(*left, opposite, *right),
            None => !binary_expr(*left, op, *right),
        },
        other => Expr::Not(Box::new(other)),
    }
}

fn connective(BinaryExpr { left, op, right }: BinaryExpr) -> Transformed<Expr> {
    let decisive = op == Operator::Or;
    match (truth(&left), truth(&right)) {
        (Some(known), _) | (_, Some(known)) if known == decisive => Transformed::yes(lit(decisive)),
        (Some(_), _) => Transformed::yes(*right),
        (_, Some(_)) => Transformed::yes(*left),
        _ => {
            let whole = binary_expr(*left, op, *right);
            let factored = if decisive { factored(&whole) } else { None };
            factored.map_or(Transformed::no(whole), Transformed::yes)
        }
    }
}

/// Turns `(a and b) or (a and c)` into `a and (b or c)`, so that `a` can be a join's key. `a` must be unable to fail.
fn factored(either: &Expr) -> Option<Expr> {
    let sides: Vec<_> = split_binary(either, Operator::Or).into_iter().map(split_conjunction).collect();
    let is_common = |part: &&Expr| sides.iter().all(|side| side.contains(part)) && !may_fail(part);
    let common = conjunction(sides[0].iter().copied().filter(is_common).cloned())?;
    let rest_of = |side: &Vec<&Expr>| conjunction(side.iter().copied().filter(|part| !is_common(part)).cloned());
    // A side that has nothing but the common parts holds whenever they do.
    let rest = sides.iter().map(rest_of).collect::<Option<Vec<_>>>().and_then(disjunction);
    Some(rest.into_iter().fold(common, Expr::and))
}

/// Moves a literal to the right side, and folds a comparison with null. DataFusion takes `1 = a and a = 1` for a
/// contradiction, and null for the smallest value.
fn comparison(BinaryExpr { left, op, right }: BinaryExpr, input: &DFSchemaRef) -> Result<Transformed<Expr>> {
    if is_null_literal(&left) || is_null_literal(&right) {
        return Ok(Transformed::yes(lit(ScalarValue::Boolean(None))));
    }
    if let (Some(swapped), Some(_), None) = (op.swap(), left.as_literal(), right.as_literal()) {
        let simple = comparison(BinaryExpr::new(right, swapped, left), input)?;
        return Ok(Transformed::yes(simple.data));
    }
    let has_cast = matches!(*left, Expr::Cast(_)) && is_column(&left) && right.as_literal().is_some();
    let whole = binary_expr(*left, op, *right);
    if has_cast { for_pruning(whole, input) } else { Ok(Transformed::no(whole)) }
}

/// Hands DataFusion a test of one column against constants, which it puts in the form by which scans skip data.
fn for_pruning(test: Expr, input: &DFSchemaRef) -> Result<Transformed<Expr>> {
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(input.clone()).build());
    simplifier.simplify(test).map(Transformed::yes)
}

fn without_dead_branches(case: Case) -> Transformed<Expr> {
    if case.else_expr.is_none() || case.when_then_expr.iter().all(|(when, _)| when.as_literal().is_none()) {
        return Transformed::no(Expr::Case(case));
    }
    let mut branches = Vec::new();
    let mut otherwise = case.else_expr;
    for (when, then) in case.when_then_expr {
        if truth(&when) == Some(true) {
            otherwise = Some(then);
            break;
        } else if when.as_literal().is_none() {
            branches.push((when, then));
        }
    }
    Transformed::yes(match otherwise {
        Some(only) if branches.is_empty() => *only,
        otherwise => Expr::Case(Case::new(None, branches, otherwise)),
    })
}
