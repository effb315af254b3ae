//! Mathematical functions, rounding and random numbers.

use base::number::Number;
use base::{Result, error};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use datafusion::logical_expr::Operator;
use types::{Caster, Strictness};

use super::Wants::{self, Any, Double, Int, Long};
use super::rowwise::{rowwise, shared};
use super::{Call, Function, scalar};
use crate::kernel::Batch;
use crate::operators::{Arithmetic, is_interval, is_short};
use crate::value::{Value, decimal, decimal_shape};

pub const FUNCTIONS: &[Function] = &[
    scalar("abs", |call| {
        if let [interval] = &call.arguments[..]
            && is_interval(&interval.data_type)
        {
            let is_negative =
                call.site.compare(call.site.interval_size(interval.clone())?, Operator::Lt, 0.into())?.expr;
            return call.site.choose(vec![(is_negative, call.site.negate(interval.clone())?)], interval.clone());
        }
        let [number] = call.take([Wants::Number])?;
        if number.data_type.is_floating() {
            return call.site.cast(call.site.call("#abs", vec![number.clone()])?, &number.data_type);
        }
        let is_negative = call.site.compare(number.clone(), Operator::Lt, 0i8.into())?.expr;
        call.site.choose(vec![(is_negative, call.site.negate(number.clone())?)], number)
    }),
    rowwise!("#abs", (x: f64) -> f64 { x.abs() }),
    scalar("negative", |call| call.site.negate(call.take([Any])?[0].clone())),
    scalar("positive", |call| Ok(call.take([Wants::Number])?[0].clone())),
    scalar("mod", |call| call.take([Any, Any]).and_then(|[a, b]| call.site.arithmetic(a, Arithmetic::Remainder, b))),
    scalar("pmod", |call| {
        let [a, b] = call.take([Any, Any])?;
        let site = call.site;
        let rest = site.arithmetic(a, Arithmetic::Remainder, b.clone())?;
        let lifted =
            site.arithmetic(site.arithmetic(rest.clone(), Arithmetic::Add, b.clone())?, Arithmetic::Remainder, b)?;
        let is_negative = site.compare(rest.clone(), Operator::Lt, 0i8.into())?.expr;
        site.choose(vec![(is_negative, site.cast(lifted, &rest.data_type)?)], rest)
    }),
    scalar("try_divide try_mod", |call| {
        let [a, b] = call.take([Wants::Number, Wants::Number])?;
        let operation = if call.name == "try_mod" { Arithmetic::Remainder } else { Arithmetic::Divide };
        let is_not_zero = call.site.compare(b.clone(), Operator::NotEq, 0i8.into())?.expr;
        call.site.choose(vec![(is_not_zero, call.site.arithmetic(a, operation, b)?)], Value::null())
    }),
    scalar("try_add", |call| try_arithmetic(call, Arithmetic::Add)),
    scalar("try_subtract", |call| try_arithmetic(call, Arithmetic::Subtract)),
    scalar("try_multiply", |call| try_arithmetic(call, Arithmetic::Multiply)),
    scalar("round bround", round),
    scalar("ceil ceiling floor", |call| match (call.arguments.len(), call.first_type()) {
        (1, DataType::Decimal128(..)) | (2, _) => round(call),
        (1, integer) if integer.is_integer() => Ok(call.take([Long])?[0].clone()),
        _ if call.name == "floor" => call.forward("#floor"),
        _ => call.forward("#ceil"),
    }),
    rowwise!("#floor", (x: f64) -> i64 { whole(x.floor())? }),
    rowwise!("#ceil", (x: f64) -> i64 { whole(x.ceil())? }),
    rowwise!("rint", (x: f64) -> f64 { x.round_ties_even() }),
    rowwise!("sign signum", (x: f64) -> f64 { if x == 0.0 { x } else { x.signum() } }),
    rowwise!("sqrt", (x: f64) -> f64 { x.sqrt() }),
    rowwise!("cbrt", (x: f64) -> f64 { x.cbrt() }),
    rowwise!("exp", (x: f64) -> f64 { x.exp() }),
    rowwise!("expm1", (x: f64) -> f64 { x.exp_m1() }),
    rowwise!("pow power", (x: f64, y: f64) -> f64 { if y.is_nan() || (x.abs() == 1.0 && y.is_infinite()) { f64::NAN } else { x.powf(y) } }),
    rowwise!("ln", (x: f64) -> f64 { has_logarithm(x).then(|| x.ln()) }),
    rowwise!("log10", (x: f64) -> f64 { has_logarithm(x).then(|| x.log10()) }),
    rowwise!("log2", (x: f64) -> f64 { has_logarithm(x).then(|| x.ln() / std::f64::consts::LN_2) }),
    rowwise!("log1p", (x: f64) -> f64 { has_logarithm(x + 1.0).then(|| x.ln_1p()) }),
    scalar("log", |call| if call.arguments.len() == 2 { call.forward("#log") } else { call.forward("ln") }),
    rowwise!("#log", (base: f64, x: f64) -> f64 { (has_logarithm(base) && has_logarithm(x)).then(|| x.ln() / base.ln()) }),
    scalar("sin cos tan cot sec csc asin acos atan sinh cosh tanh asinh acosh atanh degrees radians", |call| {
        call.library([Double])
    }),
    rowwise!("atan2", (y: f64, x: f64) -> f64 { (y + 0.0).atan2(x + 0.0) }),
    scalar("hypot", |call| call.library([Double, Double])),
    scalar("pi", |call| call.take([]).map(|[]| std::f64::consts::PI.into())),
    scalar("e", |call| call.take([]).map(|[]| std::f64::consts::E.into())),
    scalar("rand random", |call| uniform(&call)),
    scalar("randn", |call| call.site.call("#normal", vec![uniform(&call)?, uniform(&call)?])),
    rowwise!("#normal", (a: f64, b: f64) -> f64 { (-2.0 * (1.0 - a).ln()).sqrt() * (std::f64::consts::TAU * b).cos() }),
    rowwise!("factorial", (n: i32) -> i64 { (0..=20).contains(&n).then(|| (1..=i64::from(n)).product::<i64>()) }),
    rowwise!("width_bucket", (x: f64, first: f64, last: f64, count: i64) -> i64 {
        let share = (x - first) / (last - first);
        let is_valid = count > 0 && count < i64::MAX && !x.is_nan() && first != last && first.is_finite() && last.is_finite();
        is_valid.then(|| if share < 0.0 { 0 } else if share >= 1.0 { count + 1 } else { (count as f64 * (x - first) / (last - first)) as i64 + 1 })
    }),
    rowwise!("bin", (n: i64) -> String { format!("{n:b}") }),
    rowwise!("conv", (digits: &str, from: i32, to: i32) -> String { convert_base(digits.trim(), from, to)? }),
    scalar("shiftleft shiftright shiftrightunsigned", |call| {
        call.library([if call.first_type() == DataType::Int64 { Long } else { Int }, Int])
    }),
    scalar("bit_count", |call| call.library([Any])),
    scalar("bit_get getbit", |call| call.site.library("bit_get", call.take([Any, Int])?.into())),
];

fn uniform(call: &Call) -> Result<Value> {
    if !call.arguments.is_empty() {
        return Err(error!("a seed is not supported").hint("for numbers that repeat from run to run, use hash(key)"));
    }
    let draw = code!(|batch| shared(Float64Array::from_iter_values((0..batch.rows).map(|_| fastrand::f64()))));
    Ok(call.site.random("rand", Vec::new(), DataType::Float64, draw))
}

fn whole(x: f64) -> Result<i64> {
    if x.abs() <= i64::MAX as f64 { Ok(x as i64) } else { Err(error!("overflow: {x} does not fit the type bigint")) }
}

fn has_logarithm(x: f64) -> bool {
    x > 0.0 || x.is_nan()
}

/// Plans `try_add`, `try_subtract` or `try_multiply`. Integers are computed as decimals, so that only the cast back can
/// overflow, which gives null.
fn try_arithmetic(call: Call, operation: Arithmetic) -> Result<Value> {
    let [a, b] = call.take([Any, Any])?;
    let site = call.site;
    let plain = site.arithmetic(a.clone(), operation, b.clone())?;
    if !plain.data_type.is_integer() {
        return Ok(plain);
    }
    let wide = |value| site.cast(site.cast(value, &plain.data_type)?, &decimal(19, 0, 0));
    site.cast_as(site.arithmetic(wide(a)?, operation, wide(b)?)?, &plain.data_type, Strictness::Try)
}

fn convert_base(digits: &str, from: i32, to: i32) -> Result<Option<String>> {
    let radix = to.unsigned_abs();
    if digits.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&radix) {
        return Ok(None);
    }
    let mut values = digits.strip_prefix('-').unwrap_or(digits).chars().map_while(|c| c.to_digit(from as u32));
    let size = values.try_fold(0u64, |sum, digit| sum.checked_mul(from as u64)?.checked_add(digit.into()));
    let size = size.ok_or_else(|| error!("overflow: `{digits}` does not fit 64 bits"))?;
    let (is_negative, mut rest) = match (digits.starts_with('-'), to < 0) {
        (true, false) => (false, if (size as i64) < 0 { u64::MAX } else { size.wrapping_neg() }),
        (is_negative, true) => (is_negative || (size as i64) < 0, (size as i64).unsigned_abs()),
        (false, false) => (false, size),
    };
    let mut text = Vec::new();
    while rest > 0 || text.is_empty() {
        text.extend(char::from_digit((rest % u64::from(radix)) as u32, radix).map(|c| c.to_ascii_uppercase()));
        rest /= u64::from(radix);
    }
    Ok(Some(text.into_iter().chain(is_negative.then_some('-')).rev().collect()))
}

/// Plans `round`, `bround`, `floor` or `ceil`, to a constant number of digits.
fn round(call: Call) -> Result<Value> {
    let site = call.site;
    let name = call.name;
    let call = call.defaults(1, [0.into()]);
    let [number, digits] = call.take([Wants::Number, Int])?;
    if digits.literal().is_some_and(|digits| digits.is_null()) {
        return site.cast(Value::null(), &number.data_type);
    }
    let kept =
        digits.literal_integer().ok_or_else(|| error!("the number of digits must be a constant"))?.clamp(-400, 400)
            as i32;
    let is_half = name.ends_with("round");
    let number =
        if number.data_type.is_floating() && !is_half { site.cast(number, &decimal(30, 15, 0))? } else { number };
    let own_type = number.data_type.clone();
    let Some((precision, scale)) = decimal_shape(&own_type) else {
        return kernel!(call, "round_float", [number, kept.into(), name.into()], own_type, round_floats);
    };
    let result_scale = kept.clamp(0, scale);
    let result_type = decimal(((precision - scale + 1).max(1 - kept) + result_scale).min(38), result_scale, 0);
    let rounded = kernel!(
        call,
        "round_decimal",
        [site.cast(number, &decimal(precision, scale, 0))?, kept.into(), name.into()],
        result_type,
        round_decimals
    )?;
    if own_type.is_integer() && is_half { site.cast(rounded, &own_type) } else { Ok(rounded) }
}

#[derive(Clone, Copy)]
enum Rounding {
    Down,
    Up,
    HalfEven,
    HalfAway,
}

/// Returns the constant arguments of a rounding kernel: how many digits stay, and which way the others go.
fn rounding(batch: &Batch) -> (i32, Rounding) {
    let digits = batch.columns[1].as_primitive::<datafusion::arrow::datatypes::Int32Type>().values().first().copied();
    let way = match batch.columns[2].as_string_view().iter().flatten().next() {
        Some("floor") => Rounding::Down,
        Some("ceil" | "ceiling") => Rounding::Up,
        Some("bround") => Rounding::HalfEven,
        _ => Rounding::HalfAway,
    };
    (digits.unwrap_or(0), way)
}

/// Returns the number by which an integer is divided to drop its last `digits`.
fn unit_of(digits: i32) -> i128 {
    10i128.checked_pow(digits.max(0) as u32).unwrap_or(i128::MAX)
}

#[inline(always)]
fn divide(value: i128, unit: i128, way: Rounding) -> i128 {
    let below = match (i64::try_from(value), i64::try_from(unit)) {
        (Ok(value), Ok(unit)) => value.div_euclid(unit).into(),
        _ => value.div_euclid(unit),
    };
    let rest = value.wrapping_sub(below.wrapping_mul(unit));
    let goes_up = match way {
        Rounding::Down => false,
        Rounding::Up => rest > 0,
        Rounding::HalfEven => (rest > unit - rest) | ((rest == unit - rest) & (below & 1 != 0)),
        Rounding::HalfAway => (rest > unit - rest) | ((rest == unit - rest) & (value > 0)),
    };
    below + i128::from(goes_up)
}

fn round_decimals(batch: &Batch) -> Result<ArrayRef> {
    let values = batch.columns[0].as_primitive::<Decimal128Type>();
    let (kept, way) = rounding(batch);
    let zeros = 10i128.checked_pow((-kept).max(0) as u32).unwrap_or(0);
    const MAX_SHORT_UNIT: u64 = 10u64.pow(18);
    let unit = unit_of(i32::from(values.scale()) - kept);
    let mut rounded = match (way, u64::try_from(unit)) {
        (Rounding::HalfAway, Ok(unit @ ..=MAX_SHORT_UNIT)) if is_short(values) => {
            values.unary::<_, Decimal128Type>(|value| {
                let size = ((value as i64).unsigned_abs().wrapping_add(unit / 2) / unit) as i64;
                i128::from(if value < 0 { size.wrapping_neg() } else { size })
            })
        }
        _ => values.unary::<_, Decimal128Type>(|value| divide(value, unit, way)),
    };
    if zeros != 1 {
        rounded = rounded.unary(|value| value.saturating_mul(zeros));
        rounded
            .validate_decimal_precision(38)
            .map_err(|_| error!("overflow: a rounded decimal has more than 38 digits"))?;
    }
    shared(rounded.with_data_type(batch.result_type.clone()))
}

/// Rounds the digits that the number prints with, as Spark does: 2.675 goes to 2.68.
fn round_floats(batch: &Batch) -> Result<ArrayRef> {
    let (kept, way) = rounding(batch);
    let caster = Caster::new(batch.zone, Strictness::Ansi);
    let mut buffer = ryu::Buffer::new();
    let mut round = |x: f64| {
        let number = Number::parse(buffer.format(x).as_bytes())?;
        let scale = number.fraction.len() as i32 - number.exponent.unwrap_or(0);
        let digits = Number { exponent: Some(number.fraction.len() as i32), ..number }.scaled(0)?.0;
        let rounded = divide(digits, unit_of(scale - kept), way);
        match kept {
            _ if scale <= kept => None,
            0..=22 if rounded.unsigned_abs() < 1 << 53 => Some(rounded as f64 / 10f64.powi(kept)),
            _ => format!("{rounded}e{}", -kept).parse().ok(),
        }
    };
    let doubles = caster.cast(&batch.columns[0], &DataType::Float64)?;
    let factor = (0..=22).contains(&kept).then(|| unit_of(kept) as f64);
    let quickly = |x: f64| factor.and_then(|factor| Some(types::scaled_double(x, factor)? as f64 / factor));
    let doubles = doubles.as_primitive::<Float64Type>();
    let rounded = doubles.values().iter().map(|&x| quickly(x).or_else(|| round(x)).unwrap_or(x) + 0.0);
    let rounded = Float64Array::new(rounded.collect(), doubles.nulls().cloned());
    caster.cast(&shared(rounded)?, batch.result_type)
}
