//! `sequence`, of integers or of times.

use base::{Result, bail};
use datafusion::arrow::array::{AsArray, Int64Builder, ListBuilder};
use datafusion::arrow::datatypes::DataType;

use super::Call;
use super::Wants::{Any, Long};
use super::arrays::bounded;
use super::rowwise::{any_null, shared};
use crate::value::Value;

pub fn sequence(call: Call) -> Result<Value> {
    let site = call.site;
    let given = call.some(2, &[Any, Any, Any])?;
    let (bounds, common) = site.unify(given[..2].to_vec())?;
    if common.is_integer() || common.is_null() {
        let numbers =
            kernel!(call, "sequence", call.some(2, &[Long, Long, Long])?, types::list_of(DataType::Int64), |batch| {
                let mut lists = ListBuilder::new(Int64Builder::new());
                let nulls = any_null(batch.columns);
                for row in 0..batch.rows {
                    let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                    let argument = |at: usize| {
                        batch.columns.get(at).map(|column| {
                            i128::from(column.as_primitive::<datafusion::arrow::datatypes::Int64Type>().value(row))
                        })
                    };
                    if let (true, Some(start), Some(stop)) = (is_valid, argument(0), argument(1)) {
                        let step = argument(2).unwrap_or(if stop < start { -1 } else { 1 });
                        if stop != start && (stop - start).signum() != step.signum() {
                            bail!("a step of {step} never leads from {start} to {stop}");
                        }
                        let count = bounded(
                            ((stop - start).checked_div(step).unwrap_or(0) + 1).try_into().unwrap_or(i64::MAX),
                        )?;
                        lists.values().extend((0..count as i128).map(|at| Some((start + at * step) as i64)));
                    }
                    lists.append(is_valid);
                }
                shared(lists.finish())
            })?;
        return site.cast(numbers, &types::list_of(if common.is_null() { DataType::Int32 } else { common }));
    }
    let step = match given.get(2) {
        Some(step) if step.data_type == crate::operators::MONTHS => {
            [site.retype(step.clone(), DataType::Int32), 0i64.into()]
        }
        Some(step) => [0.into(), site.retype(site.cast(step.clone(), &crate::operators::DURATION)?, DataType::Int64)],
        None => [0.into(), 0i64.into()],
    };
    site.cast(site.call("#times", bounds.into_iter().chain(step).collect())?, &types::list_of(common))
}
