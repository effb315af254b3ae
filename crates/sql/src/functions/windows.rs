//! Functions that exist only over a window.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::datatypes::DataType;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::{WindowUDF, cast};

use super::Wants::{Any, Long};
use super::{Aggregation, Function, Kind};
use crate::operators::Arithmetic;
use crate::value::Value;

const fn window(names: &'static str, bind: fn(&mut Aggregation) -> Result<Value>) -> Function {
    Function { names, kind: Kind::Window(bind) }
}

pub const FUNCTIONS: &[Function] = &[
    window("row_number", |it| number(it, row_number::row_number_udwf(), it.call.take([])?.into())),
    window("monotonically_increasing_id", |it| {
        let number = it.over(row_number::row_number_udwf().into(), it.call.take([])?.into(), DataType::UInt64);
        it.call.site.arithmetic(it.call.site.cast(number, &DataType::Int64)?, Arithmetic::Subtract, 1.into())
    }),
    window("rank", |it| number(it, rank::rank_udwf(), it.call.take([])?.into())),
    window("dense_rank", |it| number(it, rank::dense_rank_udwf(), it.call.take([])?.into())),
    window("ntile", |it| number(it, ntile::ntile_udwf(), it.call.take([Long])?.into())),
    window("percent_rank", |it| {
        Ok(it.over(rank::percent_rank_udwf().into(), it.call.take([])?.into(), DataType::Float64))
    }),
    window("cume_dist", |it| {
        Ok(it.over(cume_dist::cume_dist_udwf().into(), it.call.take([])?.into(), DataType::Float64))
    }),
    window("nth_value", |it| {
        Ok(it.over(nth_value::nth_value_udwf().into(), it.call.take([Any, Long])?.into(), it.call.first_type()))
    }),
    window("lag lead", |it| {
        let mut arguments = it.call.some(1, &[Any, Long, Any])?;
        let site = it.call.site;
        let function = if it.call.name == "lag" { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() };
        let default = if arguments.len() == 3 { arguments.pop() } else { None };
        let shifted = it.over(function.clone().into(), arguments.clone(), it.call.first_type());
        let Some(default) = default else { return Ok(shifted) };
        // DataFusion takes only a constant default, so a second shift tells whether there is a row that far away.
        if !it.ignores_nulls {
            arguments[0] = Value::boolean(arguments[0].expr.clone().is_null());
        }
        let marker_type = arguments[0].data_type.clone();
        let reaches_row = it.over(function.into(), arguments, marker_type).expr.is_not_null();
        site.choose(vec![(reaches_row, shifted)], site.coerce(default, &it.call.first_type())?)
    }),
];

fn number(it: &mut Aggregation, function: Arc<WindowUDF>, arguments: Vec<Value>) -> Result<Value> {
    let number = it.over(function.into(), arguments, DataType::UInt64);
    // The optimiser can see through DataFusion's own cast, and so finds a filter that keeps the first rows.
    Ok(Value::new(cast(number.expr, DataType::Int32), DataType::Int32))
}
