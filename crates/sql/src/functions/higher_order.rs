//! The two ways in which a lambda is applied. Every function that takes one is made of these.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{concat, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{exec_err, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable};
use datafusion::logical_expr::{
    ColumnarValue, Expr, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
    HigherOrderUDFImpl, LambdaArgument, LambdaParametersProgress, ValueOrLambda, Volatility,
};
use operators::keyed::Members;
use serde::{Deserialize, Serialize};

use super::arrays::range;
use crate::value::Value;

/// The function that applies a lambda. Given only an array, it maps each element. Given a start value too, it folds.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Apply {
    #[serde(with = "runtime::wire")]
    parameters: Vec<FieldRef>,
    #[serde(with = "runtime::wire")]
    result_type: DataType,
    #[serde(skip, default = "signature")]
    signature: HigherOrderSignature,
}

fn signature() -> HigherOrderSignature {
    HigherOrderSignature::variadic_any(Volatility::Immutable)
}

/// Builds a call of [`Apply`]. To map, `values` is the array and `parameters` the element. To fold, `values` are the
/// array and the start, and `parameters` the accumulator and the element.
pub fn apply(values: Vec<Value>, parameters: Vec<FieldRef>, body: Value) -> Value {
    let result_type = if values.len() == 1 { types::list_of(body.data_type) } else { body.data_type };
    let lambda = Expr::Lambda(Lambda::new(parameters.iter().map(|field| field.name().clone()).collect(), body.expr));
    let function =
        HigherOrderUDF::new_from_impl(Apply { parameters, result_type: result_type.clone(), signature: signature() });
    let arguments = values.into_iter().map(|value| value.expr).chain([lambda]).collect();
    Value::new(Expr::HigherOrderFunction(HigherOrderFunction::new(Arc::new(function), arguments)), result_type)
}

/// Returns the field of a lambda's parameter, and the value that reads it.
pub fn variable(name: String, data_type: DataType) -> (FieldRef, Value) {
    let field = types::field(&name, data_type.clone());
    (field.clone(), Value::new(Expr::LambdaVariable(LambdaVariable::new(name, Some(field))), data_type))
}

impl HigherOrderUDFImpl for Apply {
    fn name(&self) -> &str {
        "apply"
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.signature
    }

    fn lambda_parameters(
        &self,
        _: usize,
        _: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        Ok(LambdaParametersProgress::Complete(vec![self.parameters.clone()]))
    }

    fn return_field_from_args(&self, _: HigherOrderReturnFieldArgs) -> Result<FieldRef> {
        Ok(types::field("", self.result_type.clone()))
    }

    /// A lambda's body is not evaluated for an empty array, so no part of it may be computed in advance.
    fn conditional_arguments<'a>(&self, arguments: &'a [Expr]) -> Option<(Vec<&'a Expr>, Vec<&'a Expr>)> {
        Some(arguments.iter().partition(|argument| !matches!(argument, Expr::Lambda(_))))
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let [ValueOrLambda::Value(list), start @ .., ValueOrLambda::Lambda(lambda)] = &call.args[..] else {
            return internal_err!("a lambda has lost its arguments");
        };
        let list = list.to_array(call.number_rows)?;
        // The optimiser tries functions on a null without a type.
        let Some(list) = list.as_list_opt::<i32>() else { return exec_err!("a lambda needs an array") };
        let Some(ValueOrLambda::Value(start)) = start.first() else {
            return map(list, lambda).map(ColumnarValue::Array);
        };
        fold(list, start.to_array(call.number_rows)?, lambda).map(ColumnarValue::Array)
    }
}

/// Evaluates a lambda on its parameters. `rows` gives the row of the batch that each value belongs to.
fn evaluate(lambda: &LambdaArgument, parameters: &[ArrayRef], rows: impl Fn() -> UInt32Array) -> Result<ArrayRef> {
    let readers: Vec<_> = parameters.iter().map(|values| || Ok(values.clone())).collect();
    let readers: Vec<&dyn Fn() -> Result<ArrayRef>> = readers.iter().map(|reader| reader as _).collect();
    let spread = |captured: &[ArrayRef]| {
        if captured.is_empty() { Ok(Vec::new()) } else { Ok(take_arrays(captured, &rows(), None)?) }
    };
    lambda.evaluate(&readers, spread)?.to_array(parameters[0].len())
}

fn map(list: &ListArray, lambda: &LambdaArgument) -> Result<ArrayRef> {
    let ranges = || (0..list.len()).map(|row| range(list, row));
    let offsets = OffsetBuffer::from_lengths(ranges().map(|range| range.len()));
    let (first, count) = (list.offsets()[0] as usize, offsets[list.len()] as usize);
    // A null array may hide elements, which the lambda must not see.
    let elements = if first + count == list.offsets()[list.len()] as usize {
        list.values().slice(first, count)
    } else {
        take(list.values(), &UInt32Array::from_iter_values(ranges().flatten().map(|at| at as u32)), None)?
    };
    let rows = || {
        let mut rows = Vec::with_capacity(count);
        for (row, end) in (0..).zip(&offsets[1..]) {
            rows.resize(*end as usize, row);
        }
        UInt32Array::from(rows)
    };
    let results = evaluate(lambda, &[elements], rows)?;
    let element = Arc::new(Field::new_list_field(results.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(element, offsets, results, list.nulls().cloned())?))
}

/// Takes one step for all arrays at once. With the longest arrays first, those that go on are always at the front.
fn fold(list: &ListArray, start: ArrayRef, lambda: &LambdaArgument) -> Result<ArrayRef> {
    let lengths: Vec<_> = (0..list.len()).map(|row| range(list, row).len() as u32).collect();
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let shortfalls: Vec<_> = lengths.iter().map(|length| longest - length).collect();
    let by_length = Members::new(&shortfalls, longest as usize + 1);
    let rows = UInt32Array::from(by_length.rows);
    let mut folded = take(&start, &rows, None)?;
    let mut finished = Vec::new();
    for step in 0..longest {
        let going_on = by_length.starts[(longest - step) as usize] as usize;
        if going_on < folded.len() {
            finished.push(folded.slice(going_on, folded.len() - going_on));
        }
        let places = rows.values()[..going_on].iter().map(|&row| list.offsets()[row as usize] as u32 + step);
        let elements = take(list.values(), &UInt32Array::from_iter_values(places), None)?;
        folded = evaluate(lambda, &[folded.slice(0, going_on), elements], || rows.slice(0, going_on))?;
    }
    finished.push(folded);
    let mut places = vec![0; list.len()];
    for (place, &row) in (0..).zip(rows.values()) {
        places[row as usize] = place;
    }
    let results = concat(&finished.iter().rev().map(AsRef::as_ref).collect::<Vec<_>>())?;
    Ok(take(&results, &UInt32Array::new(places.into(), list.nulls().cloned()), None)?)
}
