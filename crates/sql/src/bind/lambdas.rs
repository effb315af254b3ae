//! Functions that take a lambda, such as `transform(xs, x -> x + 1)`.

use base::{Result, bail, error};
use data::types;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::LambdaVariable;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::scope::{Column, Scope};
use super::{Binder, fresh};
use crate::functions::apply;
use crate::value::{Site, Value};

pub const WITH_LAMBDAS: [&str; 10] = [
    "transform",
    "filter",
    "exists",
    "forall",
    "aggregate",
    "reduce",
    "zip_with",
    "transform_keys",
    "transform_values",
    "map_filter",
];

fn variable(data_type: DataType) -> (FieldRef, Value) {
    let field = types::field(fresh("", DataType::Null).0, data_type.clone());
    (field.clone(), Value::new(Expr::LambdaVariable(LambdaVariable::new(field.name().clone(), Some(field))), data_type))
}

fn element_variable(list: &Value) -> Result<(FieldRef, Value)> {
    match &list.data_type {
        DataType::List(element) => Ok(variable(element.data_type().clone())),
        _ => bail!("expected an array, found {}", list.type_name()),
    }
}

impl Binder<'_> {
    /// The lambda's body, in which its parameters stand for `values`.
    fn body(&mut self, lambda: &ast::LambdaFunction, values: Vec<Value>, scope: &mut Scope) -> Result<Value> {
        if lambda.params.len() != values.len() {
            bail!("this lambda must have {} parameters", values.len());
        }
        let known = scope.parameters.len();
        scope.parameters.extend(
            lambda.params.iter().zip(values).map(|(parameter, value)| Column::new(parameter.name.value.clone(), value)),
        );
        let body = self.expression(&lambda.body, scope);
        scope.parameters.truncate(known);
        body
    }

    /// The lambda's results for the elements of the arrays, side by side.
    fn mapped(
        &mut self,
        lambda: &ast::LambdaFunction,
        mut lists: Vec<Value>,
        site: Site,
        scope: &mut Scope,
    ) -> Result<Value> {
        let is_single = lists.len() == 1;
        let list = if is_single { lists.remove(0) } else { site.call("arrays_zip", lists)? };
        let (field, element) = element_variable(&list)?;
        let values = if is_single {
            vec![element]
        } else {
            site.fields(&element)?.into_iter().map(|(_, value)| value).collect()
        };
        Ok(apply(vec![list], vec![field], self.body(lambda, values, scope)?))
    }

    pub(super) fn call_with_lambda(
        &mut self,
        name: &str,
        given: &[FunctionArg],
        site: Site,
        scope: &mut Scope,
    ) -> Result<Value> {
        fn as_lambda(argument: &FunctionArg) -> Option<&ast::LambdaFunction> {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(lambda))) = argument {
                Some(lambda)
            } else {
                None
            }
        }
        let (plain, lambdas) =
            given.split_at(given.iter().position(|argument| as_lambda(argument).is_some()).unwrap_or(given.len()));
        let (values, lambdas) = (
            self.arguments(plain, scope)?,
            lambdas.iter().map(as_lambda).collect::<Option<Vec<_>>>().unwrap_or_default(),
        );
        let of = |function: &str, value: &Value| site.call(function, vec![value.clone()]);
        match (name, &values[..], &lambdas[..]) {
            ("transform" | "filter" | "exists" | "forall", [list], [lambda]) => {
                let positions = (lambda.params.len() == 2).then(|| of("#positions", list)).transpose()?;
                let results =
                    self.mapped(lambda, [list.clone()].into_iter().chain(positions).collect(), site, scope)?;
                match name {
                    "transform" => Ok(results),
                    "filter" => site.call("#keep", vec![list.clone(), results]),
                    "exists" => site.call("array_contains", vec![results, true.into()]),
                    _ => Ok(Value::boolean(!site.call("array_contains", vec![results, false.into()])?.expr)),
                }
            }
            ("zip_with", [_, _], [lambda]) => self.mapped(lambda, values.clone(), site, scope),
            ("transform_keys" | "transform_values" | "map_filter", [map], [lambda]) => {
                let mut parts = vec![of("map_keys", map)?, of("map_values", map)?];
                let results = self.mapped(lambda, parts.clone(), site, scope)?;
                match name {
                    "map_filter" => {
                        parts = parts
                            .into_iter()
                            .map(|part| site.call("#keep", vec![part, results.clone()]))
                            .collect::<Result<_>>()?
                    }
                    _ => parts[usize::from(name == "transform_values")] = results,
                }
                site.call("map_from_arrays", parts)
            }
            ("aggregate" | "reduce", [list, start], [step, finish @ ..]) if finish.len() <= 1 => {
                let ((so_far_field, so_far), (element_field, element)) =
                    (variable(start.data_type.clone()), element_variable(list)?);
                let body = self.body(step, vec![so_far, element], scope)?;
                if body.type_name() != start.type_name() {
                    return Err(error!(
                        "the start is {}, and the lambda gives {}",
                        start.type_name(),
                        body.type_name()
                    )
                    .hint("cast the start"));
                }
                let folded =
                    apply(values.clone(), vec![so_far_field, element_field], site.cast(body, &start.data_type)?);
                let Some(finish) = finish.first() else { return Ok(folded) };
                site.choose(
                    vec![(list.expr.clone().is_not_null(), self.body(finish, vec![folded], scope)?)],
                    Value::null(),
                )
            }
            _ => bail!("`{name}` takes its values and then a lambda, as in transform(xs, x -> x + 1)"),
        }
    }
}
