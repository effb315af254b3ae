//! Aggregates that need all of a group's values at once: percentiles, the mode and higher moments.

use base::{Result, bail, error};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int32Type};
use datafusion::logical_expr::{Expr, Operator, lit};

use super::Wants::{self, Any, Boolean, Double, Int, Long};
use super::aggregates::{aggregate, collect};
use super::pool::Pool;
use super::rowwise::{rowwise, shared};
use super::{Aggregation, Function, SortKey, element_of, scalar};
use crate::kernel::Batch;
use crate::value::{Site, Value};

pub const FUNCTIONS: &[Function] = &[
    aggregate("median", |it| percentile(it, it.call.take([Double])?[0].clone(), 0.5.into(), true)),
    aggregate("percentile", |it| {
        let mut given = it.call.some(2, &[Double, Any, Int])?;
        let site = it.call.site;
        let (value, share) = (given.remove(0), given.remove(0));
        let Some(times) = given.pop() else { return percentile(it, value, share, true) };
        let failure = site.call("raise_error", vec!["a percentile's frequency cannot be negative".into()])?;
        let repeated = site.call("array_repeat", vec![value, times.clone()])?;
        let all = collect(it, site.choose(vec![(times.expr.lt(lit(0)), failure)], repeated)?)?;
        let all = site.call("array_compact", vec![site.call("flatten", vec![all])?])?;
        percentile_of(site, all, "#nth_least", share, true)
    }),
    aggregate("percentile_approx approx_percentile", |it| {
        let mut values = it.call.some(2, &[Any, Any, Long])?;
        if !(values[0].data_type.is_numeric() || values[0].data_type.is_temporal()) {
            values[0] = it.call.coerce(values[0].clone(), Double)?;
        }
        percentile(it, values.remove(0), values.remove(0), false)
    }),
    scalar("#nth_least", |call| {
        kernel!(call, "nth_least", call.take([Any, Int])?, element_of(&call.first_type()), nth_least)
    }),
    rowwise!("#place_below", (count: i32, share: f64) -> i32 { place(count, share)?.floor() as i32 }),
    rowwise!("#place_above", (count: i32, share: f64) -> i32 { place(count, share)?.ceil() as i32 }),
    rowwise!("#place_reaching", (count: i32, share: f64) -> i32 { (place(count + 1, share)?.ceil() as i32 - 1).max(0) }),
    rowwise!("#interpolate", (below: f64, above: f64, count: i32, share: f64) -> f64 {
        let place = place(count, share)?;
        if below == above { below } else { (place.ceil() - place) * below + (place - place.floor()) * above }
    }),
    aggregate("percentile_cont percentile_disc", |it| {
        let [share] = it.call.take([Any])?;
        let sorted = ordered(it, Double)?;
        percentile_of(it.call.site, sorted, "get", share, it.call.name == "percentile_cont")
    }),
    // Among equally frequent values, `mode` gives the first in sort order.
    aggregate("mode", |it| {
        if !it.call.arguments.is_empty() {
            let value = it.call.some(1, &[Any, Boolean])?.remove(0);
            it.within_group.push(SortKey { value, ascends: true, nulls_first: true });
        }
        let sorted = ordered(it, Any)?;
        kernel!(it.call, "longest_run", [sorted.clone()], element_of(&sorted.data_type), |batch| {
            let pool = Pool::lists_of(batch, 1)?;
            let order = pool.order(SortOptions::default())?;
            pool.elements(|row| {
                let places: Vec<_> = pool.range(0, row).collect();
                let runs = places.chunk_by(|a, b| order(*a, *b).is_eq());
                Ok(runs.rev().max_by_key(|run| run.len()).map(|run| run[0]))
            })
        })
    }),
    aggregate("skewness kurtosis", |it| {
        let all = collect(it, it.call.take([Double])?[0].clone())?;
        it.call.site.call(&format!("#{}", it.call.name), vec![all])
    }),
    rowwise!("#skewness", (values: &[f64]) -> f64 { standard_moment(values, 3) }),
    rowwise!("#kurtosis", (values: &[f64]) -> f64 { standard_moment(values, 4).map(|moment| moment - 3.0) }),
];

/// Returns the value of each array, which has no nulls, that has so many before it in sort order. No sort is needed.
fn nth_least(batch: &Batch) -> Result<ArrayRef> {
    let pool = Pool::lists_of(batch, 1)?;
    let ranks = batch.columns[1].as_primitive::<Int32Type>();
    let rank = |row: usize| {
        usize::try_from(ranks.value(row)).ok().filter(|rank| ranks.is_valid(row) && *rank < pool.range(0, row).len())
    };
    if let Some(doubles) =
        operators::normalise(batch.columns[0].as_list::<i32>().values())?.as_primitive_opt::<Float64Type>()
    {
        let mut values = Vec::new();
        let select = |row: usize| {
            let rank = rank(row)?;
            values.clear();
            values.extend_from_slice(&doubles.values()[pool.range(0, row)]);
            Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
        };
        return shared((0..batch.rows).map(select).collect::<Float64Array>());
    }
    let order = pool.order(SortOptions::default())?;
    pool.elements(|row| {
        Ok(rank(row)
            .map(|rank| *Vec::from_iter(pool.range(0, row)).select_nth_unstable_by(rank, |a, b| order(*a, *b)).1))
    })
}

/// Computes a standardised moment. Returns None if all values are equal.
fn standard_moment(values: &[f64], power: i32) -> Option<f64> {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let moment = |power| values.iter().map(|value| (value - mean).powi(power)).sum::<f64>() / count;
    values.iter().any(|value| *value != values[0]).then(|| moment(power) / moment(2).powf(f64::from(power) / 2.0))
}

fn percentile(it: &mut Aggregation, value: Value, share: Value, interpolates: bool) -> Result<Value> {
    let site = it.call.site;
    percentile_of(site, collect(it, value)?, "#nth_least", share, interpolates)
}

/// Collects the values of the one key in `within group` into an array, in that key's order.
fn ordered(it: &mut Aggregation, wants: Wants) -> Result<Value> {
    let [SortKey { value, ascends, .. }] = &std::mem::take(&mut it.within_group)[..] else {
        bail!("expected `within group (order by …)`, with one key");
    };
    let all = collect(it, it.call.coerce(value.clone(), wants)?)?;
    it.call.site.call("sort_array", vec![all, (*ascends).into()])
}

/// Picks a percentile from an array, whose values the function `pick` gives by rank. `share` is a constant from 0 to 1, or
/// an array of them. Unless `interpolates` is set, the result is one of the values.
fn percentile_of(site: Site, values: Value, pick: &str, share: Value, interpolates: bool) -> Result<Value> {
    if share.expr.any_column_refs() {
        bail!("the share must be a constant");
    }
    let one = |share: Value| {
        let size = site.call("size", vec![values.clone()])?;
        let share = site.coerce(share, &DataType::Float64)?;
        let at =
            |name: &str| site.call(pick, vec![values.clone(), site.call(name, vec![size.clone(), share.clone()])?]);
        match interpolates {
            true => {
                site.call("#interpolate", vec![at("#place_below")?, at("#place_above")?, size.clone(), share.clone()])
            }
            false => at("#place_reaching"),
        }
    };
    match (&share.expr, &share.data_type) {
        (Expr::ScalarFunction(array), DataType::List(element)) if array.name() == "array" => {
            let all = array.args.iter().map(|share| one(Value::new(share.clone(), element.data_type().clone())));
            let is_filled = site.compare(site.call("size", vec![values.clone()])?, Operator::Gt, 0.into())?.expr;
            site.choose(vec![(is_filled, site.call("array", all.collect::<Result<_>>()?)?)], Value::null())
        }
        _ => one(share),
    }
}

/// Returns the fractional index of a percentile among `count` sorted values.
fn place(count: i32, share: f64) -> Result<f64> {
    if (0.0..=1.0).contains(&share) {
        Ok(f64::from(count - 1) * share)
    } else {
        Err(error!("a percentile is from 0 to 1, not {share}"))
    }
}
