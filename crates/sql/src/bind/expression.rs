//! Binds expressions: operators, predicates, `case` and field access.

use base::number::Number;
use base::{At, Result, error};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::lit;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::{self, AccessExpr, BinaryOperator, Subscript, UnaryOperator};

use super::scope::Scope;
use super::{Binder, MAX_PARTS, naming, unsupported};
use crate::operators::Arithmetic;
use crate::value::constant;
use crate::value::{Site, Value};

fn has_in_subquery(condition: &Expr) -> bool {
    condition.exists(|part| Ok(matches!(part, Expr::InSubquery(_)))).unwrap_or(false)
}

/// Negates a condition. As in Spark, a `not` is carried inward to each `in (select …)`, since `not in` treats nulls in
/// a way of its own.
fn not(condition: Expr) -> Expr {
    match condition {
        Expr::InSubquery(test) => Expr::InSubquery(InSubquery { negated: !test.negated, ..test }),
        other if !has_in_subquery(&other) => Expr::Not(Box::new(other)),
        Expr::Not(inner) => *inner,
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => not(*left).or(not(*right)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => not(*left).and(not(*right)),
        other => Expr::Not(Box::new(other)),
    }
}

/// Rewrites `c = false` as `not c`, and `c = true` as `c`, as Spark does. Returns None unless `c` has an `in (select
/// …)`, where the difference matters.
fn against_truth_value(condition: &Value, comparison: Operator, other: &Value) -> Option<Value> {
    let Some(ScalarValue::Boolean(Some(truth))) = other.literal() else { return None };
    let is_test = matches!(comparison, Operator::Eq | Operator::NotEq) && condition.data_type == DataType::Boolean;
    if !is_test || !has_in_subquery(&condition.expr) {
        return None;
    }
    let is_negated = *truth != (comparison == Operator::Eq);
    Some(if is_negated { Value::boolean(not(condition.expr.clone())) } else { condition.clone() })
}

/// Tests whether the first value is among the others.
///
/// Only constants go into DataFusion's `in`. It tries its list on no rows, and takes a `case` that then gives one null
/// for a constant.
fn is_in_list(site: Site, mut values: Vec<Value>, negated: bool) -> Result<Value> {
    if values[1..].iter().all(|item| constant(&item.expr).is_some()) {
        let mut all = site.comparands(values)?;
        return Ok(Value::boolean(all.remove(0).in_list(all, negated)));
    }
    let list = values.split_off(1);
    site.computing_once(values, |needle| {
        let mut all = site.comparands([needle[0].clone()].into_iter().chain(list).collect())?;
        let needle = all.remove(0);
        let (constants, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|item| constant(item).is_some());
        let mut tests: Vec<_> = others.into_iter().map(|item| needle.clone().eq(item)).collect();
        if !constants.is_empty() {
            tests.insert(0, needle.in_list(constants, false));
        }
        let is_found = disjunction(tests).unwrap_or(lit(false));
        Ok(Value::boolean(if negated { !is_found } else { is_found }))
    })
}

impl Binder<'_> {
    pub(super) fn expression(&mut self, expression: &ast::Expr, scope: &mut Scope) -> Result<Value> {
        self.nested(|binder| {
            // Finding a node's span visits its whole subtree, so a chain of operators takes its last operand's span.
            let site = match expression {
                ast::Expr::BinaryOp { left, right, .. } if matches!(**left, ast::Expr::BinaryOp { .. }) => {
                    binder.site(&**right)
                }
                _ => binder.site(expression),
            };
            let value = binder.bind(expression, site, scope).at(site.span)?;
            if crate::value::count_parts(&value.expr, |part| part.as_literal().is_none()) > MAX_PARTS {
                return Err(error!(
                    "an expression may have at most {MAX_PARTS} parts, counting those of its aliases and functions"
                )
                .hint("compute a part of it in a `select` of its own")
                .at(site.span));
            }
            Ok(value)
        })
    }

    pub(super) fn expressions<'e>(
        &mut self,
        all: impl IntoIterator<Item = &'e ast::Expr>,
        scope: &mut Scope,
    ) -> Result<Vec<Value>> {
        all.into_iter().map(|expression| self.expression(expression, scope)).collect()
    }

    pub(super) fn condition(&mut self, expression: &ast::Expr, scope: &mut Scope) -> Result<Expr> {
        let value = self.expression(expression, scope)?;
        let site = self.site(expression);
        site.condition(value).at(site.span)
    }

    fn bind(&mut self, expression: &ast::Expr, site: Site, scope: &mut Scope) -> Result<Value> {
        use ast::Expr as E;
        let negate_if = |negated: &bool, value: Value| if *negated { Value::boolean(not(value.expr)) } else { value };
        Ok(match expression {
            E::Identifier(name) => {
                self.resolve(&[name], scope)
                    .or_else(|error| match name.value.to_ascii_lowercase().as_str() {
                        bare @ ("current_date" | "current_timestamp") => {
                            Ok((String::new(), site.call(bare, Vec::new())?))
                        }
                        _ => Err(error),
                    })?
                    .1
            }
            E::CompoundIdentifier(parts) => self.resolve(&parts.iter().collect::<Vec<_>>(), scope)?.1,
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, site, scope)?,
            E::Nested(inner) => self.expression(inner, scope)?,
            E::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => self.parameter(name, scope)?,
            E::Value(literal) => site.literal(&literal.value, "")?,
            E::UnaryOp { op, expr } => self.unary(*op, expr, site, scope)?,
            E::BinaryOp { left, op, right } => self.binary(left, op, right, site, scope)?,
            E::IsNull(inner) | E::IsUnknown(inner) => Value::boolean(self.expression(inner, scope)?.expr.is_null()),
            E::IsNotNull(inner) | E::IsNotUnknown(inner) => {
                Value::boolean(self.expression(inner, scope)?.expr.is_not_null())
            }
            E::IsTrue(inner) => Value::boolean(self.condition(inner, scope)?.is_true()),
            E::IsNotTrue(inner) => Value::boolean(self.condition(inner, scope)?.is_not_true()),
            E::IsFalse(inner) => Value::boolean(self.condition(inner, scope)?.is_false()),
            E::IsNotFalse(inner) => Value::boolean(self.condition(inner, scope)?.is_not_false()),
            E::IsDistinctFrom(a, b) => {
                site.compare(self.expression(a, scope)?, Operator::IsDistinctFrom, self.expression(b, scope)?)?
            }
            E::IsNotDistinctFrom(a, b) => self.binary(a, &BinaryOperator::Spaceship, b, site, scope)?,
            E::Between { expr, negated, low, high } => {
                let values = self.expressions([&**expr, low, high], scope)?;
                let is_between = site.computing_once(values, |values| {
                    let above = self.compare(values[0].clone(), Operator::GtEq, values[1].clone(), site)?;
                    let below = self.compare(values[0].clone(), Operator::LtEq, values[2].clone(), site)?;
                    Ok(Value::boolean(above.expr.and(below.expr)))
                })?;
                negate_if(negated, is_between)
            }
            E::InList { expr, list, negated } => {
                is_in_list(site, self.expressions([&**expr].into_iter().chain(list), scope)?, *negated)?
            }
            E::Like { negated, any: false, expr, pattern, escape_char }
            | E::ILike { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.as_ref().map(|escape| site.literal(&escape.value, "")).transpose()?;
                let arguments = self.expressions([&**expr, pattern], scope)?.into_iter().chain(escape).collect();
                negate_if(
                    negated,
                    site.call_once(if matches!(expression, E::Like { .. }) { "like" } else { "ilike" }, arguments)?,
                )
            }
            E::RLike { negated, expr, pattern, .. } => {
                negate_if(negated, site.call_once("rlike", self.expressions([&**expr, pattern], scope)?)?)
            }
            E::Case { operand, conditions, else_result, .. } => {
                let operand = self.expressions(operand.as_deref(), scope)?;
                let parts = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
                let parts = self.expressions(parts, scope)?;
                let otherwise = self.expressions(else_result.as_deref(), scope)?.pop().unwrap_or_else(Value::null);
                site.computing_once(operand, |operand| {
                    let branch = |pair: &[Value]| {
                        let holds = match operand.first() {
                            Some(operand) => self.compare(operand.clone(), Operator::Eq, pair[0].clone(), site)?.expr,
                            None => site.condition(pair[0].clone())?,
                        };
                        Ok((holds, pair[1].clone()))
                    };
                    site.choose(parts.chunks(2).map(branch).collect::<Result<_>>()?, otherwise.clone())
                })?
            }
            E::Substring { expr, substring_from, substring_for, .. } => site.call_once(
                "substring",
                self.expressions(
                    [Some(expr), substring_from.as_ref(), substring_for.as_ref()].into_iter().flatten().map(|e| &**e),
                    scope,
                )?,
            )?,
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => site.call_once(
                "overlay",
                self.expressions(
                    [expr, overlay_what, overlay_from].into_iter().chain(overlay_for).map(|e| &**e),
                    scope,
                )?,
            )?,
            E::Position { expr, r#in } => site.call_once("locate", self.expressions([&**expr, r#in], scope)?)?,
            E::Struct { values, .. } | E::Tuple(values) => self.structure(values, site, scope)?,
            E::Function(call) => self.call(call, site, scope)?,
            E::Subquery(query) => self.scalar_subquery(query, site, scope)?,
            E::Exists { subquery, negated } => negate_if(negated, self.exists(subquery, scope)?),
            E::InSubquery { expr, subquery, negated } => negate_if(negated, self.is_in(expr, subquery, scope)?),
            other => return unsupported(format_args!("`{other}`")),
        })
    }

    fn parameter(&self, name: &str, scope: &Scope) -> Result<Value> {
        let (Some(parameters), Some(name)) = (self.parameters, name.strip_prefix(':')) else {
            return Err(error!("`{name}` has no meaning here").hint("a variable is written ${name}"));
        };
        let expr = parameters(name)?;
        let column = scope.columns.iter().find(|column| column.value.expr == expr);
        Ok(column.map_or_else(|| Value::new(expr.clone(), types::TEXT), |column| column.value.clone()))
    }

    fn unary(&mut self, operator: UnaryOperator, operand: &ast::Expr, site: Site, scope: &mut Scope) -> Result<Value> {
        match (operator, operand) {
            (UnaryOperator::Minus, ast::Expr::Value(literal)) if matches!(literal.value, ast::Value::Number(..)) => {
                site.literal(&literal.value, "-")
            }
            (UnaryOperator::Minus, _) => site.negate(self.expression(operand, scope)?),
            (UnaryOperator::Plus, _) => site.number(self.expression(operand, scope)?),
            (UnaryOperator::Not | UnaryOperator::BangNot, _) => {
                Ok(Value::boolean(not(self.condition(operand, scope)?)))
            }
            (UnaryOperator::BitwiseNot, _) => {
                site.bitwise(self.expression(operand, scope)?, Operator::BitwiseXor, (-1i8).into())
            }
            _ => unsupported(format_args!("the operator `{operator}`")),
        }
    }

    fn binary(
        &mut self,
        left: &ast::Expr,
        operator: &BinaryOperator,
        right: &ast::Expr,
        site: Site,
        scope: &mut Scope,
    ) -> Result<Value> {
        use BinaryOperator as B;
        let (left, right) = (self.expression(left, scope)?, self.expression(right, scope)?);
        if let B::And | B::Or = operator {
            let operator = if *operator == B::And { Operator::And } else { Operator::Or };
            return Ok(Value::boolean(binary_expr(site.condition(left)?, operator, site.condition(right)?)));
        }
        // Only operators on text, dates and intervals are built by repeating an operand.
        if *operator != B::StringConcat && !left.data_type.is_temporal() && !right.data_type.is_temporal() {
            return self.operation(left, operator, right, site);
        }
        site.computing_once(vec![left, right], |mut both| {
            self.operation(both.remove(0), operator, both.remove(0), site)
        })
    }

    fn operation(&self, left: Value, operator: &BinaryOperator, right: Value, site: Site) -> Result<Value> {
        use BinaryOperator as B;
        let comparison = match operator {
            B::Plus => return site.arithmetic(left, Arithmetic::Add, right),
            B::Minus => return site.arithmetic(left, Arithmetic::Subtract, right),
            B::Multiply => return site.arithmetic(left, Arithmetic::Multiply, right),
            B::Divide => return site.arithmetic(left, Arithmetic::Divide, right),
            B::Modulo => return site.arithmetic(left, Arithmetic::Remainder, right),
            B::MyIntegerDivide => return site.arithmetic(left, Arithmetic::Quotient, right),
            B::BitwiseAnd => return site.bitwise(left, Operator::BitwiseAnd, right),
            B::BitwiseOr => return site.bitwise(left, Operator::BitwiseOr, right),
            B::BitwiseXor => return site.bitwise(left, Operator::BitwiseXor, right),
            B::PGBitwiseShiftLeft => return site.call("shiftleft", vec![left, right]),
            B::PGBitwiseShiftRight => return site.call("shiftright", vec![left, right]),
            B::StringConcat => return site.call("concat", vec![left, right]),
            B::Eq => Operator::Eq,
            B::NotEq => Operator::NotEq,
            B::Lt => Operator::Lt,
            B::LtEq => Operator::LtEq,
            B::Gt => Operator::Gt,
            B::GtEq => Operator::GtEq,
            B::Spaceship => Operator::IsNotDistinctFrom,
            other => return unsupported(format_args!("the operator `{other}`")),
        };
        self.compare(left, comparison, right, site)
    }

    fn compare(&self, mut left: Value, comparison: Operator, mut right: Value, site: Site) -> Result<Value> {
        if let Some(test) =
            against_truth_value(&left, comparison, &right).or_else(|| against_truth_value(&right, comparison, &left))
        {
            return Ok(test);
        }
        // Variables are text, yet a condition on two that spell numbers means the numbers.
        let spells_number = |value: &Value| {
            value.data_type.is_numeric()
                || value.literal_text().is_some_and(|text| Number::parse(text.as_bytes()).is_some())
        };
        if self.parameters.is_some() && spells_number(&left) && spells_number(&right) {
            for side in [&mut left, &mut right] {
                *side =
                    side.literal_text().map_or_else(|| Ok(side.clone()), |text| site.number_literal(text.trim()))?;
            }
        }
        site.compare(left, comparison, right)
    }

    /// Binds a path such as `a.b[0].c`, whose leading names may be a table and a column.
    fn access(&mut self, root: &ast::Expr, chain: &[AccessExpr], site: Site, scope: &mut Scope) -> Result<Value> {
        fn field(step: &AccessExpr) -> Option<&ast::Ident> {
            if let AccessExpr::Dot(ast::Expr::Identifier(name)) = step { Some(name) } else { None }
        }
        let (mut value, rest) = match root {
            ast::Expr::Identifier(first) => {
                let parts: Vec<_> = [first].into_iter().chain(chain.iter().map_while(field)).collect();
                (self.resolve(&parts, scope)?.1, &chain[parts.len() - 1..])
            }
            _ => (self.expression(root, scope)?, chain),
        };
        for step in rest {
            value = match (step, field(step)) {
                (_, Some(name)) => site.field(value, &name.value)?.1,
                (AccessExpr::Subscript(Subscript::Index { index }), _) => {
                    let both = vec![value, self.expression(index, scope)?];
                    site.computing_once(both, |mut both| site.subscript(both.remove(0), both.remove(0)))?
                }
                _ => return unsupported(format_args!("`{step}`")),
            };
        }
        Ok(value)
    }

    /// Binds `struct(a, b as c, t.*)`, or a tuple.
    fn structure(&mut self, items: &[ast::Expr], site: Site, scope: &mut Scope) -> Result<Value> {
        let mut fields = Vec::new();
        for (item, number) in items.iter().zip(1..) {
            let (name, item) = match item {
                ast::Expr::Wildcard(_) | ast::Expr::QualifiedWildcard(..) => {
                    let table = if let ast::Expr::QualifiedWildcard(table, _) = item { Some(table) } else { None };
                    fields.extend(self.star(table, Vec::new(), scope)?.into_iter().map(|all| (all.name, all.value)));
                    continue;
                }
                ast::Expr::Named { expr, name } => (name.value.clone(), &**expr),
                _ => (naming::last_name(item).map_or_else(|| format!("col{number}"), str::to_owned), item),
            };
            fields.push((name, self.expression(item, scope)?));
        }
        Ok(site.structure(fields))
    }

    /// Evaluates a count that must be a constant, such as that of `limit`.
    pub(super) fn constant_count(&mut self, count: &ast::Expr) -> Result<i64> {
        let number = self.expression(count, &mut Scope::default())?.folded().literal_integer();
        let number = number.filter(|number| *number >= 0);
        number.ok_or_else(|| error!("expected a constant whole number, 0 or above").at(self.site(count).span))
    }
}
