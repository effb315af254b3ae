//! An expression with its type, and Spark's rules for changing types.

use base::time::{Clock, Tz};
use base::{Result, Span, bail, error, names};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, cast, lit};
use types::{Caster, Strictness, TEXT, is_text};

use crate::kernel::{Compute, Kernel};
use crate::operators::{has_unprintable_interval, is_interval};
use crate::sealed::{evaluate, numbered_batch};

/// A bound expression with its type.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub expr: Expr,
    pub data_type: DataType,
}

/// The run's clock, and the part of the script that errors will point at.
#[derive(Clone, Copy)]
pub struct Site {
    pub clock: Clock,
    pub span: Option<Span>,
}

/// Computes an expression that needs no row. Returns None if it reads a column, is volatile, or fails.
pub fn constant(expression: &Expr) -> Option<ScalarValue> {
    if let Some(literal) = expression.as_literal() {
        return Some(literal.clone());
    }
    if expression.any_column_refs() || expression.is_volatile() {
        return None;
    }
    ScalarValue::try_from_array(&evaluate(expression, &numbered_batch(Vec::new(), 1).ok()?).ok()?, 0).ok()
}

pub fn count_parts(expression: &Expr, is_counted: impl Fn(&Expr) -> bool) -> usize {
    let mut count = 0;
    _ = expression.apply(|part| {
        count += usize::from(is_counted(part));
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

impl Value {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub fn null() -> Self {
        ScalarValue::Null.into()
    }

    /// Returns the value as a literal if it can be computed without a row, and otherwise unchanged.
    pub fn folded(self) -> Self {
        match constant(&self.expr) {
            Some(value) => value.into(),
            None => self,
        }
    }

    pub fn literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn literal_text(&self) -> Option<&str> {
        self.literal()?.try_as_str()?
    }

    pub fn literal_integer(&self) -> Option<i64> {
        self.literal().filter(|_| self.data_type.is_integer())?.cast_to(&DataType::Int64).ok()?.try_into().ok()
    }

    /// Returns the name of the column that this value reads.
    pub fn name(&self) -> String {
        self.expr.qualified_name().1
    }

    pub fn type_name(&self) -> String {
        types::name(&self.data_type)
    }
}

impl<T: Into<ScalarValue>> From<T> for Value {
    fn from(value: T) -> Self {
        let scalar = match value.into() {
            ScalarValue::Utf8(text) => ScalarValue::Utf8View(text),
            other => other,
        };
        Self { data_type: scalar.data_type(), expr: lit(scalar) }
    }
}

impl Site {
    pub fn zone(&self) -> Tz {
        self.clock.timezone()
    }

    pub fn kernel(
        &self,
        name: &'static str,
        arguments: impl IntoIterator<Item = Value>,
        result_type: DataType,
        compute: Compute,
    ) -> Value {
        Kernel::new(name, compute, result_type, self.zone(), self.span).call(arguments)
    }

    /// Calls a function that gives other values at each evaluation. No two such calls are equal.
    pub fn random(&self, name: &'static str, arguments: Vec<Value>, result_type: DataType, compute: Compute) -> Value {
        Kernel::new(name, compute, result_type, self.zone(), self.span).random().call(arguments)
    }

    pub fn cast(&self, value: Value, to: &DataType) -> Result<Value> {
        self.cast_as(value, to, Strictness::Ansi)
    }

    pub fn cast_as(&self, value: Value, to: &DataType, strictness: Strictness) -> Result<Value> {
        let from = &value.data_type;
        if from == to {
            return Ok(value);
        }
        if !Caster::allows(from, to) || (is_text(to) && has_unprintable_interval(from)) {
            bail!("cannot cast {} to {}", types::name(from), types::name(to));
        }
        let may_lack_date = is_text(from) && matches!(to, DataType::Timestamp(..));
        let value = if may_lack_date { self.dated(value)? } else { value };
        let from = &value.data_type;
        // A literal that does not fit fails only if a row reaches it.
        if let Some(literal) = value.literal()
            && let Ok(converted) = Caster::new(self.zone(), strictness).cast(&literal.to_array()?, to)
        {
            return Ok(Value::new(lit(ScalarValue::try_from_array(&converted, 0)?), to.clone()));
        }
        Ok(match strictness {
            // DataFusion can see through its own cast, and prune files by what is inside.
            _ if always_fits(from, to) => Value::new(cast(value.expr, to.clone()), to.clone()),
            Strictness::Try => kernel!(self, "try_cast", [value], to.clone(), |batch| {
                Caster::new(batch.zone, Strictness::Try).cast(&batch.columns[0], batch.result_type)
            }),
            Strictness::Exact => kernel!(self, "exact_cast", [value], to.clone(), |batch| {
                Caster::new(batch.zone, Strictness::Exact).cast(&batch.columns[0], batch.result_type)
            }),
            _ => kernel!(self, "cast", [value], to.clone(), |batch| {
                Caster::new(batch.zone, Strictness::Ansi).cast(&batch.columns[0], batch.result_type)
            }),
        })
    }

    /// Casts where Spark does so without being asked.
    pub fn coerce(&self, value: Value, to: &DataType) -> Result<Value> {
        let from = &value.data_type;
        let both = |family: fn(&DataType) -> bool| family(from) && family(to);
        let is_implicit = from.is_null()
            || is_text(from)
            || (is_text(to) && !from.is_nested())
            || [DataType::is_numeric, DataType::is_nested, types::is_date_or_time, types::is_binary]
                .into_iter()
                .any(both);
        if from != to && !is_implicit {
            bail!("expected {}, found {}", types::name(to), types::name(from));
        }
        self.cast(value, to)
    }

    pub fn condition(&self, value: Value) -> Result<Expr> {
        Ok(self.coerce(value, &DataType::Boolean)?.expr)
    }

    /// Brings the values to their common type.
    pub fn unify(&self, values: Vec<Value>) -> Result<(Vec<Value>, DataType)> {
        let mut common = common_of(values.iter().map(|value| &value.data_type))?;
        if let Some(wider) = self.beyond_nanoseconds(&values, &common) {
            common = wider;
        }
        let convert = |value: Value| {
            let strictness = if has_nanoseconds(&value.data_type) { Strictness::Exact } else { Strictness::Ansi };
            self.cast_as(value, &common, strictness)
        };
        Ok((values.into_iter().map(convert).collect::<Result<_>>()?, common))
    }

    /// Nanoseconds reach only from 1678 to 2261. If those are the `common` type and a value may lie outside those
    /// years, this returns the same type in microseconds.
    pub fn beyond_nanoseconds(&self, values: &[Value], common: &DataType) -> Option<DataType> {
        let DataType::Timestamp(TimeUnit::Nanosecond, zone) = common else { return None };
        let fits = |value: &Value| {
            has_nanoseconds(&value.data_type)
                || value.data_type.is_null()
                || self.cast(value.clone(), common).is_ok_and(|converted| constant(&converted.expr).is_some())
        };
        if values.iter().all(fits) { None } else { Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())) }
    }

    /// Wraps the value so that the optimiser can neither rewrite it nor assume that it is never null.
    pub fn opaque(&self, value: Value) -> Value {
        kernel!(self, "opaque", [value.clone()], value.data_type, |batch| Ok(batch.columns[0].clone()))
    }

    /// Normalises floats, so that 0.0 equals -0.0 and all NaNs are equal.
    pub fn comparable(&self, value: Value) -> Value {
        if !has_part(&value.data_type, &DataType::is_floating) || matches!(value.data_type, DataType::Map(..)) {
            return value;
        }
        let data_type = value.data_type.clone();
        kernel!(self, "comparable", [value], data_type, |batch| operators::normalise(&batch.columns[0]))
    }
}

pub fn has_nanoseconds(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

/// Whether the type, or any that is nested in it, is `wanted`.
pub fn has_part(data_type: &DataType, wanted: &dyn Fn(&DataType) -> bool) -> bool {
    wanted(data_type)
        || match data_type {
            DataType::List(inner) | DataType::Map(inner, _) => has_part(inner.data_type(), wanted),
            DataType::Struct(fields) => fields.iter().any(|field| has_part(field.data_type(), wanted)),
            _ => false,
        }
}

/// Returns the type with its struct fields named by their positions.
pub fn nameless(data_type: &DataType) -> DataType {
    match data_type {
        DataType::List(element) => types::list_of(nameless(element.data_type())),
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .zip(1..)
                .map(|(field, at)| types::field(format!("col{at}"), nameless(field.data_type())))
                .collect(),
        ),
        text if is_text(text) => TEXT,
        other => other.clone(),
    }
}

fn always_fits(from: &DataType, to: &DataType) -> bool {
    let widens = from.primitive_width() < to.primitive_width();
    (is_text(from) && is_text(to))
        || (from.is_signed_integer() && to.is_signed_integer() && widens)
        || ((from.is_integer() || from.is_floating()) && *to == DataType::Float64)
}

/// Returns the precision and scale of the decimal that stands for the type. Returns None unless it is an integer or a
/// decimal.
pub fn decimal_shape(data_type: &DataType) -> Option<(i32, i32)> {
    Some(match data_type {
        DataType::Decimal128(precision, scale) => ((*precision).into(), (*scale).into()),
        DataType::Int8 | DataType::UInt8 => (3, 0),
        DataType::Int16 | DataType::UInt16 => (5, 0),
        DataType::Int32 | DataType::UInt32 => (10, 0),
        DataType::Int64 | DataType::UInt64 => (20, 0),
        _ => return None,
    })
}

/// Returns a decimal type. If the precision is above 38, the scale shrinks to make room, but not below `min_scale`.
pub fn decimal(precision: i32, scale: i32, min_scale: i32) -> DataType {
    let scale = if precision > 38 { (38 - (precision - scale)).max(scale.min(min_scale)) } else { scale };
    DataType::Decimal128(precision.clamp(1, 38) as u8, scale as i8)
}

pub fn common_of<'a>(data_types: impl Iterator<Item = &'a DataType>) -> Result<DataType> {
    data_types.into_iter().try_fold(DataType::Null, |common, next| {
        common_type(&common, next).ok_or_else(|| {
            error!("the types {} and {} do not go together", types::name(&common), types::name(next))
                .hint("cast one of them")
        })
    })
}

/// Works like [`common_of`], but refuses to mix text with other types, as some of Spark's functions do.
pub fn alike<'a>(data_types: impl IntoIterator<Item = &'a DataType> + Clone) -> Result<DataType> {
    let common = common_of(data_types.clone().into_iter())?;
    if !is_text(&common) && data_types.into_iter().any(is_text) {
        return Err(error!("text does not go with {}", types::name(&common)).hint("cast it"));
    }
    Ok(common)
}

/// Returns the narrowest type that holds both, as in Spark's ANSI mode, or None if there is no such type.
pub fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        (Null, only) | (only, Null) => only.clone(),
        _ if a == b => a.clone(),
        _ if is_text(a) && is_text(b) => TEXT,
        (text, other) | (other, text) if is_text(text) => match other {
            _ if other.is_integer() => Int64,
            _ if other.is_numeric() => Float64,
            _ if other.is_nested() || is_interval(other) => return None,
            _ => other.clone(),
        },
        _ if a.is_signed_integer() && b.is_signed_integer() => {
            if a.primitive_width() > b.primitive_width() { a } else { b }.clone()
        }
        _ if a.is_numeric() && b.is_numeric() => match decimal_shape(a).zip(decimal_shape(b)) {
            Some(((p1, s1), (p2, s2))) => decimal((p1 - s1).max(p2 - s2) + s1.max(s2), s1.max(s2), 0),
            None => Float64,
        },
        (Timestamp(a, a_zone), Timestamp(b, b_zone)) => Timestamp(*a.max(b), a_zone.clone().or(b_zone.clone())),
        (Timestamp(unit, zone), Date32) | (Date32, Timestamp(unit, zone)) => {
            Timestamp(TimeUnit::Microsecond.max(*unit), zone.clone())
        }
        (Duration(a), Duration(b)) => Duration(*a.max(b)),
        _ if types::is_binary(a) && types::is_binary(b) => Binary,
        (List(a), List(b)) => types::list_of(common_type(a.data_type(), b.data_type())?),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let fields = a.iter().zip(b).map(|(a, b)| {
                let common = common_type(a.data_type(), b.data_type()).filter(|_| names::same(a.name(), b.name()))?;
                Some(types::field(a.name(), common))
            });
            Struct(fields.collect::<Option<Vec<_>>>()?.into())
        }
        _ => {
            let ((a_key, a_value), (b_key, b_value)) = types::map_parts(a).zip(types::map_parts(b))?;
            types::map_of(common_type(a_key, b_key)?, common_type(a_value, b_value)?)
        }
    })
}
