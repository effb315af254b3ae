//! Conditions that are sent to the server: a query's filters, and the ranges of a partitioned read.

use base::Result;
use base::time::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use types::{Caster, Strictness, format, retype};

use super::LoadOptions;
use crate::dialect::{Connection, Dialect};
use crate::table::{Column, Filters};

/// Translates a filter to SQL that keeps at least the rows that the filter keeps. Returns None if it cannot.
pub fn to_sql(filter: &Expr, columns: &[Column], dialect: &dyn Dialect) -> Option<String> {
    let column = |side: &Expr| {
        columns.iter().find(|column| {
            side.try_as_col().is_some_and(|own| own.name == column.name) && column.filters != Filters::None
        })
    };
    let literal = |side: &Expr, column: &Column| {
        let value = side.as_literal().filter(|value| !value.is_null())?;
        if let DataType::Timestamp(unit, Some(_)) = value.data_type() {
            let utc = format::value(&retype(&value.to_array().ok()?, &DataType::Timestamp(unit, None)).ok()?, 0);
            return if is_ordinary_time(&utc) { dialect.instant(&utc) } else { None };
        }
        let text = format::value(&value.to_array().ok()?, 0);
        let is_sendable = match value.data_type() {
            other if other.is_numeric() => return Some(text),
            other if other.is_temporal() => is_ordinary_time(&text),
            _ => !text.contains('\0') && (text.is_ascii() || column.filters != Filters::AsciiEquality),
        };
        is_sendable.then(|| dialect.text(&text))
    };
    Some(match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            format!("({} {op} {})", to_sql(left, columns, dialect)?, to_sql(right, columns, dialect)?)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let column = column(left)?;
            let is_comparison =
                matches!(op, Operator::NotEq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
            let can_push = *op == Operator::Eq || (is_comparison && column.filters == Filters::Comparisons);
            if !can_push {
                return None;
            }
            format!("{} {op} {}", dialect.quote(&column.name), literal(right, column)?)
        }
        Expr::InList(list) if !list.negated && !list.list.is_empty() => {
            let column = column(&list.expr)?;
            let items = list.list.iter().map(|item| literal(item, column)).collect::<Option<Vec<_>>>()?;
            format!("{} in ({})", dialect.quote(&column.name), items.join(", "))
        }
        Expr::IsNotNull(inner) => format!("{} is not null", dialect.quote(&column(inner)?.name)),
        // A zero date may be null here and not on the server.
        Expr::IsNull(inner) => {
            format!("{} is null", dialect.quote(&column(inner).filter(|column| !column.data_type.is_temporal())?.name))
        }
        _ => return None,
    })
}

/// Tells whether every server reads the text as the same time: it has a year of four digits, and whole microseconds.
fn is_ordinary_time(text: &str) -> bool {
    base::time::Moment::parse(text).is_some_and(|moment| moment.fits_micros() && text >= "1000")
}

/// Returns a PostgreSQL condition for each partition. Every row meets exactly one, whatever the bounds are. The list is
/// empty if the column's range cannot be split.
pub async fn ranges(
    connection: &mut dyn Connection,
    dialect: &dyn Dialect,
    column: &Column,
    from: &str,
    options: &LoadOptions,
) -> Result<Vec<String>> {
    let name = dialect.quote(&column.name);
    let is_time = types::is_date_or_time(&column.data_type);
    let mut bounds = [options.lower_bound.clone(), options.upper_bound.clone()];
    for (bound, function) in bounds.iter_mut().zip(["min", "max"]).filter(|(bound, _)| bound.is_none()) {
        // JSON spells a time year first, whatever the session's `datestyle` is.
        *bound = connection
            .query(&format!("select to_json({function}({name})) #>> '{{}}' from {from}"))
            .await?
            .pop()
            .and_then(|mut row| row.pop()?);
    }
    let caster = Caster::new(Tz::UTC, Strictness::Ansi);
    let mut points = ScalarValue::iter_to_array(bounds.map(ScalarValue::Utf8View))?;
    let in_bounds = |error: base::Error| error.within("the partitions' bounds");
    if is_time {
        points = caster.cast(&points, &types::TIMESTAMP).map_err(in_bounds)?;
    }
    points = caster.cast(&points, &DataType::Float64).map_err(in_bounds)?;
    let [Some(low), Some(high)] = points.as_primitive::<Float64Type>().iter().collect::<Vec<_>>()[..] else {
        return Ok(Vec::new());
    };
    let cut = |at: usize| (low + (high - low) * at as f64 / options.partitions as f64).floor();
    let mut cuts: Vec<f64> = (1..options.partitions).map(cut).filter(|cut| *cut > low && cut.is_finite()).collect();
    cuts.dedup();
    let times =
        caster.attempt(&(std::sync::Arc::new(Float64Array::from(cuts.clone())) as ArrayRef), &types::TIMESTAMP)?;
    let spell = |(at, cut): (usize, &f64)| match column.data_type {
        DataType::Timestamp(_, Some(_)) => dialect.instant(&format::value(&times, at)),
        _ if is_time => Some(dialect.text(&format::value(&times, at))),
        _ => Some(format!("{cut:.0}")),
    };
    let cuts: Vec<_> = cuts.iter().enumerate().filter_map(spell).collect();
    let (Some(first), Some(last)) = (cuts.first(), cuts.last()) else { return Ok(Vec::new()) };
    let between = cuts.windows(2).map(|pair| format!("({name} >= {} and {name} < {})", pair[0], pair[1]));
    Ok([format!("({name} < {first} or {name} is null)")]
        .into_iter()
        .chain(between)
        .chain([format!("{name} >= {last}")])
        .collect())
}
