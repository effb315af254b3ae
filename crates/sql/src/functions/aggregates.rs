//! Aggregates, each made of DataFusion's own and usable over a window too.

use std::sync::Arc;

use base::{Result, error};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::{
    array_agg, average, bit_and_or_xor, bool_and_or, count, covariance, first_last, grouping, min_max, regr, sum,
    variance,
};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    AggregateUDF, Case, Expr, ExprFunctionExt, Operator, SortExpr, WindowFrame, WindowFunctionDefinition, cast, lit,
};
use types::Strictness;

use super::Wants::{Any, Boolean, Double, Long, Number, Text};
use super::rowwise::rowwise;
use super::sliding::Recomputed;
use super::{Call, Function, Kind, apply, variable};
use crate::operators::{Arithmetic, is_interval};
use crate::portable::PortableWindow;
use crate::value::{Site, Value, decimal, has_part};

/// Stands for the input order among an aggregate's sort keys, until the input is known.
pub const INPUT_ORDER: &str = runtime::private_name!("input order");

/// Stands first among the arguments of `grouping_id`, until the keys of `group by` are known.
pub const ALL_KEYS: &str = runtime::private_name!("all keys");

pub struct SortKey {
    pub value: Value,
    pub ascends: bool,
    pub nulls_first: bool,
}

#[derive(Clone)]
pub struct Frame {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortExpr>,
    pub bounds: WindowFrame,
}

impl Frame {
    /// All rows, in input order.
    pub fn of_input() -> Self {
        let order_by = vec![runtime::plan::column(INPUT_ORDER).sort(true, true)];
        Self { partition_by: Vec::new(), order_by, bounds: WindowFrame::new(Some(true)) }
    }
}

/// One call of an aggregate or a window function, while it is planned.
pub struct Aggregation<'a> {
    pub call: Call<'a>,
    pub is_distinct: bool,
    pub ignores_nulls: bool,
    pub filter: Option<Expr>,
    pub within_group: Vec<SortKey>,
    pub frame: Option<Frame>,
    /// Adds a call to the plan, and returns the value that reads its result.
    pub add: &'a mut dyn FnMut(Value) -> Value,
}

pub(super) const fn aggregate(names: &'static str, bind: fn(&mut Aggregation) -> Result<Value>) -> Function {
    Function { names, kind: Kind::Aggregate(bind) }
}

pub const FUNCTIONS: &[Function] = &[
    aggregate("count", |it| {
        let values = it.call.many(1, &[], Any)?;
        let all_present =
            values.iter().map(|value| value.expr.clone().is_not_null()).reduce(Expr::and).filter(|_| values.len() > 1);
        let counted = match all_present {
            Some(present) => {
                it.call.site.choose(vec![(present, it.call.site.call("struct", values)?)], Value::null())?
            }
            None => values[0].clone(),
        };
        let counted = if it.is_distinct { it.call.site.comparable(counted) } else { counted };
        Ok(it.compute(count::count_udaf(), vec![counted], DataType::Int64))
    }),
    aggregate("count_if", |it| {
        let [holds] = it.call.take([Boolean])?;
        let counted = it.call.site.choose(vec![(holds.expr, 1.into())], Value::null())?;
        Ok(it.compute(count::count_udaf(), vec![counted], DataType::Int64))
    }),
    aggregate("sum", |it| total(it, Strictness::Ansi)),
    aggregate("try_sum", |it| total(it, Strictness::Try)),
    aggregate("avg mean try_avg", mean),
    aggregate("min max", |it| {
        let value = it.call.site.comparable(it.call.take([Any])?[0].clone());
        if value.data_type.is_nested() {
            // DataFusion puts the nulls inside arrays and structs last.
            return extreme_of_list(it, value, it.call.name);
        }
        let function = if it.call.name == "min" { min_max::min_udaf() } else { min_max::max_udaf() };
        if !value.data_type.is_floating() {
            return Ok(it.compute(function, vec![value.clone()], value.data_type));
        }
        // DataFusion's `min` and `max` are wrong on NaN and infinity, so floats are compared as integers of the same
        // order.
        let site = it.call.site;
        let key = site
            .call("#float_order", vec![site.retype(site.cast(value.clone(), &DataType::Float64)?, DataType::Int64)])?;
        let bits = site.call("#float_order", vec![it.compute(function, vec![key], DataType::Int64)])?;
        site.cast(site.retype(bits, DataType::Float64), &value.data_type)
    }),
    rowwise!("#float_order", (bits: i64) -> i64 { bits ^ ((bits >> 63) & i64::MAX) }),
    aggregate("min_by max_by", |it| {
        let [value, key] = it.call.take([Any, Any])?;
        let function = if it.call.name == "min_by" { min_max::min_udaf() } else { min_max::max_udaf() };
        let site = it.call.site;
        if has_part(&key.data_type, &|part| matches!(part, DataType::Map(..))) {
            return Err(error!("maps cannot be compared"));
        }
        let is_flat = !key.data_type.is_nested()
            && !has_part(&value.data_type, &|part| matches!(part, DataType::List(_) | DataType::Map(..)));
        let pair = site.structure(vec![("key".into(), site.comparable(key.clone())), ("value".into(), value)]);
        let pair = site.choose(vec![(key.expr.is_not_null(), pair)], Value::null())?;
        let best = if is_flat {
            it.compute(function, vec![pair.clone()], pair.data_type)
        } else {
            // DataFusion cannot compare arrays or maps inside a struct, and passes over the nulls in a key.
            extreme_of_list(it, pair, function.name())?
        };
        Ok(site.field(best, "value")?.1)
    }),
    aggregate("first first_value any_value last last_value", |it| {
        let mut values = it.call.some(1, &[Any, Boolean])?;
        it.ignores_nulls |= values.get(1).is_some_and(|ignores| *ignores == true.into());
        values.truncate(1);
        it.follow_input_order();
        let is_last = it.call.name.starts_with("last");
        let data_type = values[0].data_type.clone();
        use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};
        Ok(match it.frame {
            Some(_) => {
                let function = if is_last { last_value_udwf() } else { first_value_udwf() };
                let site = it.call.site;
                if it.filter.is_none() || it.ignores_nulls {
                    return Ok(it.over(function.into(), values, data_type));
                }
                // Inside a struct, a null differs from a row that the filter rejects.
                let wrapped = site.structure(vec![("value".into(), values.remove(0))]);
                it.ignores_nulls = true;
                site.field(it.over(function.into(), vec![wrapped.clone()], wrapped.data_type), "value")?.1
            }
            None => it.compute(
                if is_last { first_last::last_value_udaf() } else { first_last::first_value_udaf() },
                values,
                data_type,
            ),
        })
    }),
    aggregate("collect_list array_agg collect_set", |it| {
        it.is_distinct |= it.call.name == "collect_set";
        it.follow_input_order();
        let list = collect(it, it.call.take([Any])?[0].clone())?;
        it.call.site.coalesce(vec![list, it.call.site.call("array", Vec::new())?])
    }),
    aggregate("listagg string_agg", |it| {
        if types::is_binary(&it.call.first_type()) {
            return Err(error!("expected text, found binary").hint("cast it to string"));
        }
        let mut values = it.call.some(1, &[Text, Text])?;
        it.follow_input_order();
        let list = collect(it, values.remove(0))?;
        let separator = it.call.site.coalesce(values.into_iter().chain(["".into()]).collect())?;
        let is_filled =
            it.call.site.compare(it.call.site.call("size", vec![list.clone()])?, Operator::Gt, 0.into())?.expr;
        it.call.site.choose(vec![(is_filled, it.call.site.call("array_join", vec![list, separator])?)], Value::null())
    }),
    aggregate("bool_and every", |it| {
        Ok(it.compute(bool_and_or::bool_and_udaf(), it.call.take([Boolean])?.into(), DataType::Boolean))
    }),
    aggregate("bool_or any some", |it| {
        Ok(it.compute(bool_and_or::bool_or_udaf(), it.call.take([Boolean])?.into(), DataType::Boolean))
    }),
    aggregate("bit_and", |it| bits(it, bit_and_or_xor::bit_and_udaf())),
    aggregate("bit_or", |it| bits(it, bit_and_or_xor::bit_or_udaf())),
    aggregate("bit_xor", |it| bits(it, bit_and_or_xor::bit_xor_udaf())),
    aggregate("stddev std stddev_samp", |it| deviation(it, variance::var_samp_udaf())),
    aggregate("stddev_pop", |it| deviation(it, variance::var_pop_udaf())),
    aggregate("variance var_samp", |it| doubles(it, variance::var_samp_udaf(), 1)),
    aggregate("var_pop", |it| doubles(it, variance::var_pop_udaf(), 1)),
    aggregate("covar_samp", |it| doubles(it, covariance::covar_samp_udaf(), 2)),
    aggregate("covar_pop", |it| doubles(it, covariance::covar_pop_udaf(), 2)),
    aggregate("regr_slope", |it| doubles(it, regr::regr_slope_udaf(), 2)),
    aggregate("regr_intercept", |it| doubles(it, regr::regr_intercept_udaf(), 2)),
    aggregate("regr_avgx regr_avgy", |it| {
        let [y, x] = it.call.take([Number, Number])?;
        let (value, other) = if it.call.name == "regr_avgx" { (x, y) } else { (y, x) };
        it.call.arguments = vec![it.call.site.choose(vec![(other.expr.is_not_null(), value)], Value::null())?];
        mean(it)
    }),
    aggregate("regr_sxx", |it| doubles(it, regr::regr_sxx_udaf(), 2)),
    aggregate("regr_sxy", |it| doubles(it, regr::regr_sxy_udaf(), 2)),
    aggregate("regr_syy", |it| doubles(it, regr::regr_syy_udaf(), 2)),
    aggregate("regr_count", |it| {
        let [y, x] = it.call.take([Double, Double])?;
        let counted = it.call.site.choose(vec![(y.expr.is_not_null(), x)], Value::null())?;
        Ok(it.compute(count::count_udaf(), vec![counted], DataType::Int64))
    }),
    aggregate("regr_r2 corr", |it| {
        let sums = [regr::regr_sxx_udaf(), regr::regr_sxy_udaf(), regr::regr_syy_udaf()].map(|sum| doubles(it, sum, 2));
        it.call.site.call(&format!("#{}", it.call.name), sums.into_iter().collect::<Result<_>>()?)
    }),
    rowwise!("#corr", (xx: f64, xy: f64, yy: f64) -> f64 { (xx * yy != 0.0).then(|| xy / (xx * yy).sqrt()) }),
    rowwise!("#regr_r2", (xx: f64, xy: f64, yy: f64) -> f64 { (xx != 0.0).then(|| if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) }) }),
    aggregate("grouping", |it| {
        let bit = it.compute(grouping::grouping_udaf(), it.call.take([Any])?.into(), DataType::Int32);
        it.call.site.cast(bit, &DataType::Int8)
    }),
    aggregate("grouping_id", |it| {
        let marker = Value::new(runtime::plan::column(ALL_KEYS), DataType::Null);
        let bits = it.compute(
            grouping::grouping_udaf(),
            [marker].into_iter().chain(it.call.arguments.clone()).collect(),
            DataType::Int32,
        );
        it.call.site.cast(bits, &DataType::Int64)
    }),
];

impl Site {
    pub fn count_rows(&self) -> Value {
        Value::new(count::count(lit(1i64)), DataType::Int64)
    }

    pub fn count_rows_where(&self, condition: Expr) -> Result<Value> {
        Ok(Value::new(self.count_rows().expr.filter(condition).build()?, DataType::Int64))
    }
}

impl Aggregation<'_> {
    fn follow_input_order(&mut self) {
        if self.within_group.is_empty() {
            let value = Value::new(runtime::plan::column(INPUT_ORDER), DataType::Null);
            self.within_group.push(SortKey { value, ascends: true, nulls_first: true });
        }
    }

    fn null_treatment(&self) -> Option<NullTreatment> {
        self.ignores_nulls.then_some(NullTreatment::IgnoreNulls)
    }

    pub(super) fn compute(
        &mut self,
        function: Arc<AggregateUDF>,
        arguments: Vec<Value>,
        result_type: DataType,
    ) -> Value {
        if let Some(frame) = &self.frame {
            let subtracts_exactly = matches!(function.name(), "count" | "min" | "max")
                || (function.name() == "sum" && !result_type.is_floating());
            let function = if frame.bounds.is_ever_expanding() || subtracts_exactly {
                function
            } else {
                Arc::new(Recomputed(function).into())
            };
            return self.over(function.into(), arguments, result_type);
        }
        let arguments = arguments.into_iter().map(|value| value.expr).collect();
        let order_by = self
            .within_group
            .iter()
            .map(|key| SortExpr::new(key.value.expr.clone(), key.ascends, key.nulls_first))
            .collect();
        let call = AggregateFunction::new_udf(
            function,
            arguments,
            self.is_distinct,
            self.filter.clone().map(Box::new),
            order_by,
            self.null_treatment(),
        );
        (self.add)(Value::new(Expr::AggregateFunction(call), result_type))
    }

    pub(super) fn over(
        &mut self,
        mut fun: WindowFunctionDefinition,
        mut arguments: Vec<Value>,
        result_type: DataType,
    ) -> Value {
        let Some(Frame { partition_by, order_by, bounds }) = self.frame.clone() else { return Value::null() };
        // Every aggregate passes over nulls, so a null can stand for a row that the filter rejects.
        if let (Some(filter), Some(Value { expr, data_type })) = (&self.filter, arguments.first_mut()) {
            let null = lit(ScalarValue::try_from(&*data_type).unwrap_or(ScalarValue::Null));
            let branch = (Box::new(filter.clone()), Box::new(expr.clone()));
            *expr = Expr::Case(Case::new(None, vec![branch], Some(Box::new(null))));
        }
        if let (WindowFunctionDefinition::WindowUDF(function), true) = (&mut fun, self.ignores_nulls) {
            *function = Arc::new(PortableWindow::new(function.clone(), true).into());
        }
        let params = WindowFunctionParams {
            args: arguments.into_iter().map(|value| value.expr).collect(),
            partition_by,
            order_by,
            window_frame: bounds,
            filter: None,
            null_treatment: self.null_treatment(),
            distinct: self.is_distinct,
        };
        (self.add)(Value::new(Expr::WindowFunction(Box::new(WindowFunction { fun, params })), result_type))
    }
}

fn doubles(it: &mut Aggregation, function: Arc<AggregateUDF>, count: usize) -> Result<Value> {
    if it.is_distinct && count > 1 {
        return Err(error!("`distinct` is not supported here").hint("select the distinct pairs first"));
    }
    Ok(it.compute(function, it.call.some(count, &[Double; 2][..count])?, DataType::Float64))
}

fn deviation(it: &mut Aggregation, variance: Arc<AggregateUDF>) -> Result<Value> {
    let variance = doubles(it, variance, 1)?;
    it.call.site.call("sqrt", vec![variance])
}

fn bits(it: &mut Aggregation, function: Arc<AggregateUDF>) -> Result<Value> {
    let [value] = it.call.take([Long])?;
    // Duplicates change the result only of `bit_xor`.
    it.is_distinct &= it.call.name == "bit_xor";
    let bits = match it.is_distinct {
        true => {
            let [(so_far_field, so_far), (element_field, element)] =
                ["#so far", "#bits"].map(|name| variable(name.to_owned(), DataType::Int64));
            let all = collect(it, value)?;
            let step = it.call.site.bitwise(so_far, Operator::BitwiseXor, element)?;
            let folded = apply(vec![all.clone(), 0i64.into()], vec![so_far_field, element_field], step);
            let is_filled = it.call.site.call("size", vec![all])?.expr.gt(lit(0));
            it.call.site.choose(vec![(is_filled, folded)], Value::null())?
        }
        false => it.compute(function, vec![value], DataType::Int64),
    };
    if it.call.first_type().is_integer() {
        it.call.site.cast(bits, &it.call.first_type())
    } else {
        Err(error!("expected integers"))
    }
}

/// Collects a group's values that are not null into an array.
pub(super) fn collect(it: &mut Aggregation, value: Value) -> Result<Value> {
    // Distinct elements are picked afterwards, since DataFusion cannot do so while it sorts or slides.
    let is_distinct = std::mem::take(&mut it.is_distinct);
    let list = it.compute(array_agg::array_agg_udaf(), vec![value.clone()], types::list_of(value.data_type));
    let list = it.call.site.call("array_compact", vec![list])?;
    if is_distinct { it.call.site.call("array_distinct", vec![list]) } else { Ok(list) }
}

/// Plans `min` or `max` as that of an array of the group's values.
fn extreme_of_list(it: &mut Aggregation, value: Value, name: &str) -> Result<Value> {
    it.is_distinct = false;
    // The alias tells the `execution` crate that it may leave all other values out of the array.
    let function =
        array_agg::array_agg_udaf().as_ref().clone().with_aliases([if name == "min" { "min" } else { "max" }]);
    let list = it.compute(Arc::new(function), vec![value.clone()], types::list_of(value.data_type));
    it.call.site.call(&format!("array_{name}"), vec![list])
}

/// If the first argument is an interval, replaces it by its months or microseconds, and returns the interval's type.
fn unwrap_interval(it: &mut Aggregation) -> Result<Option<DataType>> {
    let own = it.call.first_type();
    if is_interval(&own) {
        it.call.arguments[0] = it.call.site.interval_size(it.call.arguments[0].clone())?;
    }
    Ok(is_interval(&own).then_some(own))
}

/// Plans a sum. DataFusion's sums wrap round, so this one is taken in a type that no table can overflow, and then
/// checked.
fn total(it: &mut Aggregation, strictness: Strictness) -> Result<Value> {
    if let Some(interval_type) = unwrap_interval(it)? {
        let sum = total(it, strictness)?;
        let site = it.call.site;
        return site.cast(site.interval_of_size(sum, &interval_type)?, &interval_type);
    }
    let [value] = it.call.take([Number])?;
    let site = it.call.site;
    let (added_type, sum_type, result_type) = match value.data_type {
        DataType::Int64 => (decimal(19, 0, 0), decimal(29, 0, 0), DataType::Int64),
        DataType::Decimal128(precision @ ..=28, scale) => (
            value.data_type.clone(),
            DataType::Decimal128(precision + 10, scale),
            DataType::Decimal128(precision + 10, scale),
        ),
        DataType::Decimal128(_, scale) => {
            (DataType::Decimal256(38, scale), DataType::Decimal256(48, scale), DataType::Decimal128(38, scale))
        }
        ref other if other.is_integer() => (DataType::Int64, DataType::Int64, DataType::Int64),
        _ => (DataType::Float64, DataType::Float64, DataType::Float64),
    };
    let added = match value.data_type {
        // A cast would check every value against a precision that holds them all.
        DataType::Int64 => kernel!(site, "widen", [value], added_type, |batch| {
            let wide = batch.columns[0].as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from);
            Ok(Arc::new(wide.with_data_type(batch.result_type.clone())))
        }),
        _ if value.data_type == added_type => value,
        _ => Value::new(cast(value.expr, added_type.clone()), added_type),
    };
    let sum = it.compute(sum::sum_udaf(), vec![added], sum_type);
    site.cast_as(sum, &result_type, strictness)
}

fn mean(it: &mut Aggregation) -> Result<Value> {
    let strictness = if it.call.name == "try_avg" { Strictness::Try } else { Strictness::Ansi };
    if let Some(interval_type) = unwrap_interval(it)? {
        let mean = doubles(it, average::avg_udaf(), 1)?;
        return it.call.site.interval_of_size(mean, &interval_type);
    }
    let [value] = it.call.take([Number])?;
    let site = it.call.site;
    let DataType::Decimal128(precision, scale) = value.data_type else {
        return doubles(it, average::avg_udaf(), 1);
    };
    let count = site.call("nullifzero", vec![it.compute(count::count_udaf(), vec![value], DataType::Int64)])?;
    let mean = site.arithmetic(total(it, strictness)?, Arithmetic::Divide, count)?;
    site.cast_as(mean, &DataType::Decimal128((precision + 4).min(38), (scale + 4).min(38)), strictness)
}
