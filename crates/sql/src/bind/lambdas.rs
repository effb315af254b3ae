//! Functions that take a lambda, such as `transform(xs, x -> x + 1)`.

use base::{Result, bail, error, names};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::scope::{Column, Scope};
use super::{Binder, MAX_NESTED_LAMBDAS};
use crate::functions::{apply, check_types, variable};
use crate::value::{Site, Value};

pub const WITH_LAMBDAS: [&str; 11] = [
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
    "map_zip_with",
];

impl Binder<'_> {
    /// Makes a lambda variable. Its name depends only on its role and depth, so that a lambda equals its copy in `group
    /// by`.
    fn variable(&self, role: &str, data_type: DataType) -> (FieldRef, Value) {
        variable(format!("#{role}{}", self.lambdas), data_type)
    }

    fn element_variable(&self, list: &Value) -> Result<(FieldRef, Value)> {
        match &list.data_type {
            DataType::List(element) => Ok(self.variable("element", element.data_type().clone())),
            _ => bail!("expected an array, found {}", list.type_name()),
        }
    }

    /// Binds the lambda's body, with its parameters standing for `values`.
    fn body(&mut self, lambda: &ast::LambdaFunction, values: Vec<Value>, scope: &mut Scope) -> Result<Value> {
        if lambda.params.len() != values.len() {
            bail!("this lambda must have {} parameters", values.len());
        }
        if let Some(name) = names::repeated(lambda.params.iter().map(|parameter| parameter.name.value.as_str())) {
            bail!("the parameter `{name}` is listed twice");
        }
        if self.lambdas == MAX_NESTED_LAMBDAS {
            bail!("lambdas may be nested at most {MAX_NESTED_LAMBDAS} deep");
        }
        let known = scope.parameters.len();
        scope.parameters.extend(
            lambda.params.iter().zip(values).map(|(parameter, value)| Column::new(parameter.name.value.clone(), value)),
        );
        self.lambdas += 1;
        let body = self.expression(&lambda.body, scope);
        self.lambdas -= 1;
        scope.parameters.truncate(known);
        body
    }

    /// Applies the lambda to each element. Several arrays are zipped, and each supplies one parameter.
    fn mapped(
        &mut self,
        lambda: &ast::LambdaFunction,
        mut lists: Vec<Value>,
        site: Site,
        scope: &mut Scope,
    ) -> Result<Value> {
        let is_single = lists.len() == 1;
        let list = if is_single { lists.remove(0) } else { site.call("arrays_zip", lists)? };
        let (field, element) = self.element_variable(&list)?;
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
        let values = self.arguments(plain, scope)?;
        let lambdas = lambdas.iter().map(as_lambda).collect::<Option<Vec<_>>>().unwrap_or_default();
        check_types(name, &values)?;
        site.computing_once(values, |values| self.apply_lambdas(name, values, &lambdas, site, scope))
    }

    fn apply_lambdas(
        &mut self,
        name: &str,
        values: Vec<Value>,
        lambdas: &[&ast::LambdaFunction],
        site: Site,
        scope: &mut Scope,
    ) -> Result<Value> {
        let of = |function: &str, value: &Value| site.call(function, vec![value.clone()]);
        match (name, &values[..], lambdas) {
            ("transform" | "filter" | "exists" | "forall", [list], [lambda]) => {
                let has_position = lambda.params.len() == 2 && matches!(name, "transform" | "filter");
                let positions = has_position.then(|| of("#positions", list)).transpose()?;
                let results =
                    self.mapped(lambda, [list.clone()].into_iter().chain(positions).collect(), site, scope)?;
                match name {
                    "transform" => Ok(results),
                    "filter" => site.call("#keep", vec![list.clone(), results]),
                    "exists" => site.call("array_contains", vec![results, true.into()]),
                    _ => Ok(Value::boolean(!site.call("array_contains", vec![results, false.into()])?.expr)),
                }
            }
            ("array_sort", [list], [lambda]) => {
                let pairs = of("#pairs", list)?;
                let sides = ["later", "earlier"].into_iter().map(|side| Ok(site.field(pairs.clone(), side)?.1));
                let outcomes = self.mapped(lambda, sides.collect::<Result<_>>()?, site, scope)?;
                site.call("#sort_by_pairs", vec![list.clone(), outcomes])
            }
            ("map_zip_with", [left, right], [lambda]) => {
                let keys = site.call("array_union", vec![of("map_keys", left)?, of("map_keys", right)?])?;
                let (field, key) = self.element_variable(&keys)?;
                let value_in = |map: &Value| {
                    let own = types::map_parts(&map.data_type).map_or(DataType::Null, |(_, value)| value.clone());
                    site.subscript(site.cast(map.clone(), &types::map_of(key.data_type.clone(), own))?, key.clone())
                };
                let body = self.body(lambda, vec![key.clone(), value_in(left)?, value_in(right)?], scope)?;
                site.call_once("map_from_arrays", vec![keys.clone(), apply(vec![keys], vec![field], body)])
            }
            ("zip_with", [_, _], [lambda]) => self.mapped(lambda, values.clone(), site, scope),
            ("transform_keys" | "transform_values" | "map_filter", [map], [lambda]) => {
                let mut parts = vec![of("map_keys", map)?, of("map_values", map)?];
                let results = self.mapped(lambda, parts.clone(), site, scope)?;
                if name != "map_filter" {
                    parts[usize::from(name == "transform_values")] = results;
                    return site.call_once("map_from_arrays", parts);
                }
                site.computing_once(vec![results], |marks| {
                    let kept = parts.into_iter().map(|part| site.call("#keep", vec![part, marks[0].clone()]));
                    site.call("map_from_arrays", kept.collect::<Result<_>>()?)
                })
            }
            ("aggregate" | "reduce", [list, start], [step, finish @ ..]) if finish.len() <= 1 => {
                let (so_far_field, so_far) = self.variable("folded", start.data_type.clone());
                let (element_field, element) = self.element_variable(list)?;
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
                let finished = site.computing_once(vec![folded], |folded| self.body(finish, folded, scope))?;
                site.choose(vec![(list.expr.clone().is_not_null(), finished)], Value::null())
            }
            _ => bail!("`{name}` takes its values and then a lambda, as in transform(xs, x -> x + 1)"),
        }
    }
}
