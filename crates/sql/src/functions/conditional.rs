//! Conditions, nulls and casts.

use base::{Result, error};
use datafusion::arrow::array::{AsArray, new_null_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use types::{Strictness, parse_type};

use super::Wants::{Any, Boolean, Double, Int, Text};
use super::rowwise::rowwise;
use super::{Call, Function, scalar};
use crate::operators::is_interval;
use crate::value::{Value, has_part};

pub const FUNCTIONS: &[Function] = &[
    scalar("cast", |call| cast(call, Strictness::Ansi)),
    scalar("try_cast", |call| cast(call, Strictness::Try)),
    scalar("string boolean tinyint smallint int bigint float double decimal date timestamp binary", |call| {
        call.site.call("cast", vec![call.take([Any])?[0].clone(), call.name.into()])
    }),
    scalar("#literal", |call| call.site.typed_literal(&call.constant_text(0)?, &call.constant_text(1)?)),
    scalar("typeof", |call| match call.take([Any])? {
        [value] if has_part(&value.data_type, &is_interval) => Err(error!("the type of an interval has no name here")),
        [value] => Ok(value.type_name().as_str().into()),
    }),
    scalar("if", |call| {
        call.take([Boolean, Any, Any])
            .and_then(|[holds, then, otherwise]| call.site.choose(vec![(holds.expr, then)], otherwise))
    }),
    scalar("coalesce", |call| call.site.coalesce(call.many(1, &[], Any)?)),
    scalar("nvl ifnull", |call| call.site.coalesce(call.take([Any, Any])?.into())),
    scalar("nvl2", |call| {
        call.take([Any, Any, Any])
            .and_then(|[test, then, otherwise]| call.site.choose(vec![(test.expr.is_not_null(), then)], otherwise))
    }),
    scalar("nullif", |call| {
        let [value, other] = call.take([Any, Any])?;
        call.site.choose(vec![(call.site.compare(value.clone(), Operator::Eq, other)?.expr, Value::null())], value)
    }),
    scalar("nullifzero", |call| call.site.call("nullif", vec![call.take([Any])?[0].clone(), 0i8.into()])),
    scalar("zeroifnull", |call| call.site.coalesce(vec![call.take([Any])?[0].clone(), 0.into()])),
    scalar("isnull", |call| call.take([Any]).map(|[value]| Value::boolean(value.expr.is_null()))),
    scalar("isnotnull", |call| call.take([Any]).map(|[value]| Value::boolean(value.expr.is_not_null()))),
    scalar("equal_null", |call| {
        call.take([Any, Any]).and_then(|[a, b]| call.site.compare(a, Operator::IsNotDistinctFrom, b))
    }),
    scalar("isnan", |call| Ok(Value::boolean(call.forward("#isnan")?.expr.is_true()))),
    rowwise!("#isnan", (x: f64) -> bool { x.is_nan() }),
    scalar("nanvl", |call| {
        let [value, other] = call.take([Double, Double])?;
        call.site.choose(vec![(call.site.call("isnan", vec![value.clone()])?.expr, other)], value)
    }),
    scalar("greatest least", |call| {
        crate::value::alike(call.arguments.iter().map(|value| &value.data_type))?;
        let (values, _) = call.site.unify(call.many(2, &[], Any)?)?;
        call.site.library(call.name, values.into_iter().map(|value| call.site.comparable(value)).collect())
    }),
    scalar("decode", |call| {
        if call.arguments.len() == 2 {
            return call.forward("#decode");
        }
        let values = call.many(3, &[], Any)?;
        let pairs = values[1..].chunks_exact(2);
        let otherwise = pairs.remainder().first().cloned().unwrap_or_else(Value::null);
        let branch = |pair: &[Value]| {
            Ok((
                call.site.compare(values[0].clone(), Operator::IsNotDistinctFrom, pair[0].clone())?.expr,
                pair[1].clone(),
            ))
        };
        call.site.choose(pairs.map(branch).collect::<Result<_>>()?, otherwise)
    }),
    scalar("elt", |call| {
        let mut values = call.many(2, &[Int], Text)?;
        let index = call.site.arithmetic(values.remove(0), crate::operators::Arithmetic::Subtract, 1.into())?;
        call.site.subscript(call.site.call("array", values)?, index)
    }),
    scalar("raise_error", |call| {
        kernel!(call, "raise_error", call.take([Text])?, DataType::Null, |batch| {
            match batch.columns[0].as_string_view().iter().next() {
                Some(message) => Err(error!("{}", message.unwrap_or("null"))),
                None => Ok(new_null_array(&DataType::Null, 0)),
            }
        })
    }),
    scalar("assert_true", |call| {
        let call = call.defaults(1, ["assert_true found a condition that does not hold".into()]);
        let [holds, message] = call.take([Boolean, Text])?;
        call.site.choose(vec![(holds.expr, Value::null())], call.site.call("raise_error", vec![message])?)
    }),
];

fn cast(call: Call, strictness: Strictness) -> Result<Value> {
    let [value, _] = call.take([Any, Text])?;
    let to = parse_type(&call.constant_text(1)?, call.site.zone())?;
    match (&value.data_type, &to) {
        // An instant is a timestamp already, and stays the instant that it is.
        (DataType::Timestamp(_, Some(_)), _) if call.constant_text(1)?.eq_ignore_ascii_case("timestamp") => Ok(value),
        (DataType::Duration(_), number) if number.is_numeric() => call.site.interval_as_number(value, &to, strictness),
        _ => call.site.cast_as(value, &to, strictness),
    }
}
