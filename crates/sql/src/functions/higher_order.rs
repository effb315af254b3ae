//! The two ways in which a lambda is applied. Every function that takes one is made of these.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, UInt32Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{interleave, nullif, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{exec_err, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable};
use datafusion::logical_expr::{
    ColumnarValue, Expr, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
    HigherOrderUDFImpl, LambdaParametersProgress, ValueOrLambda, Volatility,
};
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
        // Gives the lambda's results for some elements, each with the row that it is in.
        let evaluate = |pairs: &[(u32, u32)], folded: Option<&ArrayRef>| {
            let (rows, places): (Vec<u32>, Vec<u32>) = pairs.iter().copied().unzip();
            let (rows, places) = (UInt32Array::from(rows), UInt32Array::from(places));
            let sources = folded.map(|folded| (folded, &rows)).into_iter().chain([(list.values(), &places)]);
            let readers: Vec<_> = sources.map(|(values, picks)| move || Ok(take(values, picks, None)?)).collect();
            let parameters: Vec<&dyn Fn() -> Result<ArrayRef>> = readers.iter().map(|reader| reader as _).collect();
            lambda.evaluate(&parameters, |captured| Ok(take_arrays(captured, &rows, None)?))?.to_array(pairs.len())
        };
        let pair = |row: usize, at: usize| (row as u32, at as u32);
        let [ValueOrLambda::Value(start)] = start else {
            let results = evaluate(
                &(0..list.len()).flat_map(|row| range(list, row).map(move |at| pair(row, at))).collect::<Vec<_>>(),
                None,
            )?;
            let offsets = OffsetBuffer::from_lengths((0..list.len()).map(|row| range(list, row).len()));
            let element = Arc::new(Field::new_list_field(results.data_type().clone(), true));
            return Ok(ColumnarValue::Array(Arc::new(ListArray::try_new(
                element,
                offsets,
                results,
                list.nulls().cloned(),
            )?)));
        };
        let mut folded = start.to_array(call.number_rows)?;
        for step in 0..list.offsets().lengths().max().unwrap_or(0) {
            let pairs: Vec<_> =
                (0..list.len()).filter_map(|row| Some(pair(row, range(list, row).nth(step)?))).collect();
            let mut sources: Vec<_> = (0..list.len()).map(|row| (0, row)).collect();
            for (at, (row, _)) in pairs.iter().enumerate() {
                sources[*row as usize] = (1, at);
            }
            folded = interleave(&[&folded, &evaluate(&pairs, Some(&folded))?], &sources)?;
        }
        Ok(ColumnarValue::Array(nullif(
            &folded,
            &(0..list.len()).map(|row| list.is_null(row)).collect::<BooleanArray>(),
        )?))
    }
}
