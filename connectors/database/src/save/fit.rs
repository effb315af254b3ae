//! Brings values to a column's type, and refuses any that the column would not hold as it is.

use std::sync::Arc;

use base::number::Number;
use base::time::Tz;
use base::{Error, Result, error, names};
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use types::tree::parse_json;
use types::{Caster, Strictness, TextBuilder, first_lost, format};

use crate::postgres;
use crate::table::{Column, Limit};
use crate::text_rows::spelt;

/// Fits values to their column. `first_row` is the number of rows before these.
pub fn to_wire(values: &ArrayRef, column: &Column, first_row: usize, zone: Tz) -> Result<ArrayRef> {
    fit(values, column, &|at| first_row + at, zone)
}

/// Returns the error for the value at position `at`, which comes from this `row` of the data, counted from 0.
pub fn refusal(values: &ArrayRef, at: usize, row: usize, column: &Column, why: &str) -> Error {
    let value = format::value(values, at);
    let value = if types::is_text(values.data_type()) && values.is_valid(at) { names::shown(&value) } else { value };
    error!("row {}, {}: {value} {why}", row + 1, column.label())
        .hint("mend or cast the value, or change the column; nothing was written")
}

/// Casts values to the column's wire type, and checks its limits. `row_of` maps a value's position to its row in the
/// data.
fn fit(values: &ArrayRef, column: &Column, row_of: &dyn Fn(usize) -> usize, zone: Tz) -> Result<ArrayRef> {
    if let (Some(element), DataType::List(_)) = (&column.element, values.data_type()) {
        return fit(&array_literals(values, element, row_of, zone)?, column, row_of, zone);
    }
    let refuse = |at: usize, why: &str| refusal(values, at, row_of(at), column, why);
    let in_column = |error: Error| error.within(column.label());
    let is_rounded = column.data_type.is_floating() && values.data_type() != &column.data_type;
    let caster = Caster::new(zone, if is_rounded { Strictness::Try } else { Strictness::Exact });
    let typed = match column.data_type.is_nested() && types::is_text(values.data_type()) {
        true => parse_json(&types::views(values)?, &column.data_type, &caster),
        false => caster.attempt(values, &column.data_type),
    };
    let typed = typed.map_err(in_column)?;
    let wire =
        column.wire_caster(zone, Strictness::Exact).attempt(&utc(&typed)?, &column.wire_type).map_err(in_column)?;
    let changed = if is_rounded { first_changed_number(values, &typed) } else { None };
    if let Some(row) = first_lost(values, &wire).or(changed) {
        return Err(refuse(row, "cannot be stored exactly"));
    }
    let is_required = !(column.is_nullable || column.is_serial);
    if is_required && let Some(row) = wire.logical_nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid))
    {
        return Err(refuse(row, "is not allowed"));
    }
    for limit in &column.limits {
        if let Some(row) = limit.first_violation(&typed, &wire)? {
            return Err(refuse(row, &limit.violation_text()));
        }
    }
    Ok(wire)
}

/// Moves instants to the zone UTC, so that their texts sort in the order of time.
fn utc(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type() {
        DataType::Timestamp(unit, Some(_)) => types::retype(values, &DataType::Timestamp(*unit, Some("+00:00".into()))),
        _ => Ok(values.clone()),
    }
}

/// Finds the first number that a cast to a float has changed. A number is unchanged if the float prints as that number
/// again.
fn first_changed_number(before: &dyn Array, after: &dyn Array) -> Option<usize> {
    (0..before.len()).filter(|&row| after.is_valid(row)).find(|&row| {
        let (before, after) = (format::value(before, row), format::value(after, row));
        Number::parse(before.as_bytes())
            .is_some_and(|before| Number::parse(after.as_bytes()).is_none_or(|after| before.compare(&after).is_ne()))
    })
}

/// Fits the elements of lists, and writes each list as PostgreSQL's `{"a","b",NULL}`. Nested lists become dimensions.
fn array_literals(lists: &ArrayRef, element: &Column, row_of: &dyn Fn(usize) -> usize, zone: Tz) -> Result<ArrayRef> {
    let lists = types::compact(lists)?;
    let lists = lists.as_list::<i32>();
    let row_of_element = |at: usize| row_of(lists.offsets().partition_point(|start| *start as usize <= at) - 1);
    let elements = if matches!(lists.value_type(), DataType::List(_)) {
        spelt(&array_literals(lists.values(), element, &row_of_element, zone)?)?
    } else {
        let quoted = |text: String| {
            format!("\"{}\"", postgres::input_text(&text, element).replace('\\', "\\\\").replace('"', "\\\""))
        };
        let texts = spelt(&fit(lists.values(), element, &row_of_element, zone)?)?;
        texts.into_iter().map(|text| text.map(quoted)).collect()
    };
    let mut literals = TextBuilder::with_capacity(lists.len());
    for (row, bounds) in lists.offsets().windows(2).enumerate() {
        if lists.is_null(row) {
            literals.push_null();
            continue;
        }
        let own = &elements[bounds[0] as usize..bounds[1] as usize];
        let own: Vec<_> = own.iter().map(|text| text.as_deref().unwrap_or("NULL")).collect();
        literals.push(&format!("{{{}}}", own.join(",")));
    }
    Ok(Arc::new(literals.finish()))
}

impl Limit {
    fn first_violation(&self, typed: &ArrayRef, wire: &ArrayRef) -> Result<Option<usize>> {
        let texts = |breaches: &dyn Fn(&str) -> bool| {
            let texts = types::views(&Caster::new(Tz::UTC, Strictness::Exact).cast(wire, &types::TEXT)?)?;
            Ok(texts.iter().position(|text| text.is_some_and(breaches)))
        };
        let numbers =
            |breaches: &dyn Fn(Number) -> bool| texts(&|text| Number::parse(text.as_bytes()).is_some_and(breaches));
        let integers = |values: &ArrayRef, breaches: &dyn Fn(i64) -> bool| {
            Ok(cast(values, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .iter()
                .position(|value| value.is_some_and(breaches)))
        };
        let floats = |breaches: fn(f64) -> bool| {
            Ok(cast(wire, &DataType::Float64)?
                .as_primitive::<Float64Type>()
                .iter()
                .position(|value| value.is_some_and(breaches)))
        };
        let sizes = |breaches: &dyn Fn(usize) -> bool| match wire.as_binary_opt::<i32>() {
            Some(values) => Ok(values.iter().position(|value| value.is_some_and(|value| breaches(value.len())))),
            None => Ok::<_, Error>(types::views(wire)?.lengths().position(|length| breaches(length as usize))),
        };
        match self {
            Self::Characters(max) if sizes(&|size| size > *max)?.is_none() => Ok(None),
            Self::Characters(max) => texts(&|text| text.chars().count() > *max),
            Self::Bytes(max) => sizes(&|size| size > *max),
            Self::ExactBytes(count) => sizes(&|size| size != *count),
            Self::NoTrailingSpace => texts(&|text| text.ends_with(' ')),
            Self::NoNul => texts(&|text| text.as_bytes().contains(&0)),
            Self::OneOf(choices) => texts(&|text| !choices.iter().any(|choice| choice == text)),
            Self::Range(min, max) => integers(wire, &|value| value != 0 && !(*min..=*max).contains(&value.into())),
            Self::FractionDigits(digits) if wire.data_type().is_temporal() => {
                integers(wire, &|micros| micros % 10i64.pow(6 - digits.min(&6)) != 0)
            }
            Self::FractionDigits(digits) => numbers(&|number| number.digits().1 > u64::from(*digits)),
            Self::SignificantDigits(max) => numbers(&|number| {
                number.significant_digits() > *max
                    && !number.scaled(0).is_some_and(|(whole, is_exact)| is_exact && i64::try_from(whole).is_ok())
            }),
            Self::TrailingZeros(zeros) => numbers(&|number| {
                let (whole, fraction) = number.digits();
                let needed = number.significant_digits() as u64;
                fraction > 0 || (needed > 0 && whole < needed + u64::from(*zeros))
            }),
            Self::Finite => floats(|value| !value.is_finite()),
            Self::NotNan => floats(f64::is_nan),
            Self::Years(first, last) => {
                let day = |year: i32| {
                    chrono::NaiveDate::from_yo_opt(year, 1).map_or(0, |date| i64::from(date.to_epoch_days()))
                };
                let days = day(*first)..day(last + 1);
                integers(&Caster::new(Tz::UTC, Strictness::Ansi).cast(typed, &DataType::Date32)?, &|value| {
                    !days.contains(&value)
                })
            }
        }
    }

    fn violation_text(&self) -> String {
        match self {
            Self::Characters(max) => format!("has more than {max} characters"),
            Self::Bytes(max) => format!("has more than {max} bytes"),
            Self::ExactBytes(count) => format!("does not have {count} bytes"),
            Self::NoTrailingSpace => "would lose its trailing spaces".into(),
            Self::NoNul => "has a NUL character, which this database cannot hold".into(),
            Self::OneOf(choices) => format!("is not one of {}", choices.join(", ")),
            Self::Range(min, max) => format!("is not from {min} to {max}"),
            Self::FractionDigits(digits) => format!("would be rounded to {digits} digits after the point"),
            Self::SignificantDigits(max) => format!("would be rounded to {max} digits"),
            Self::TrailingZeros(zeros) => {
                format!("would be rounded to a multiple of 1{}", "0".repeat(usize::from(*zeros)))
            }
            Self::Finite | Self::NotNan => "is not a number that this database can hold".into(),
            Self::Years(first, last) => format!("is not in the years {first} to {last}"),
        }
    }
}
