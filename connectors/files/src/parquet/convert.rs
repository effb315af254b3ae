//! Converts the values that the reader gives as they are stored: UUIDs, intervals, and times in Spark 2's calendar.

use std::sync::Arc;

use base::{Result, error};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Int64Array, IntervalMonthDayNanoArray, make_array,
};
use datafusion::arrow::compute::{concat, partition};
use datafusion::arrow::datatypes::{DataType, Date32Type, FieldRef, Int64Type, IntervalMonthDayNano, IntervalUnit};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF, Volatility, create_udf, lit};
use runtime::{external, plan};
use types::{TextBuilder, retype};

use super::calendar::{self, Legacy};
use super::schema;

/// A cluster knows [`function`] by this name.
pub const FUNCTION_NAME: &str = "from_parquet";
/// In a scan, only UUIDs have this type.
pub const UUID: DataType = DataType::FixedSizeBinary(16);
/// In a scan, only intervals have this type. Their bytes hold months, days and milliseconds.
pub const INTERVAL: DataType = DataType::FixedSizeBinary(12);

/// Returns the type that a script sees for a scanned one.
pub fn visible_type(scanned: &DataType) -> DataType {
    schema::map_leaves(scanned, &|leaf| match *leaf {
        UUID => types::TEXT,
        INTERVAL => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => leaf.clone(),
    })
}

/// Returns a scanned column as a script sees it. With `has_legacy`, the scan must have the [`Legacy::fields`].
pub fn column(field: &FieldRef, has_legacy: bool) -> Expr {
    let from = field.data_type();
    let column = plan::column(field.name());
    let has_calendar = |leaf: &DataType| matches!(leaf, DataType::Date32 | DataType::Timestamp(_, Some(_)));
    let [dates, zone] = if has_legacy && schema::has_leaf(from, has_calendar) {
        Legacy::fields().map(|field| plan::column(field.name()))
    } else if visible_type(from) != *from {
        Legacy::default().values().map(lit)
    } else {
        return column;
    };
    function(from.clone()).call(vec![column, dates, zone]).alias(field.name())
}

/// Makes the function that converts a scanned column of this type.
pub fn function(from: DataType) -> ScalarUDF {
    let convert = |arguments: &[ColumnarValue]| {
        Ok(by_file(&ColumnarValue::values_to_arrays(arguments)?).map_err(external)?.into())
    };
    let to = visible_type(&from);
    create_udf(
        FUNCTION_NAME,
        vec![from, DataType::Boolean, DataType::Utf8],
        to,
        Volatility::Immutable,
        Arc::new(convert),
    )
}

/// Converts a batch, whose rows may come from files with different calendars.
fn by_file(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let values = &arguments[0];
    let dates = arguments[1].as_boolean();
    let zones = arguments[2].as_string::<i32>();
    if values.is_empty() {
        return converted(values, Legacy::default());
    }
    let mut runs = Vec::new();
    for rows in partition(&arguments[1..])?.ranges() {
        let mut legacy = Legacy { dates: dates.value(rows.start), instants: None };
        if zones.is_valid(rows.start) {
            legacy.instants = Some(calendar::zone_named(zones.value(rows.start))?);
        }
        runs.push(converted(&values.slice(rows.start, rows.len()), legacy)?);
    }
    Ok(concat(&runs.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

fn converted(array: &ArrayRef, legacy: Legacy) -> Result<ArrayRef> {
    let too_early = || error!("a date in Spark 2's calendar is too early to be read");
    Ok(match (array.data_type(), legacy.instants) {
        (&UUID, _) => uuid_texts(array),
        (&INTERVAL, _) => {
            let intervals = array.as_fixed_size_binary().iter().map(|bytes| {
                let [months, days, millis] = bytes?.as_chunks().0 else { return None };
                let nanos = i64::from(u32::from_le_bytes(*millis)) * 1_000_000;
                Some(IntervalMonthDayNano::new(i32::from_le_bytes(*months), i32::from_le_bytes(*days), nanos))
            });
            Arc::new(intervals.collect::<IntervalMonthDayNanoArray>())
        }
        (DataType::Date32, _) if legacy.dates => {
            let days = array.as_primitive::<Date32Type>();
            let rebased: Date32Array = days.try_unary(|day| calendar::rebase_day(day).ok_or_else(too_early))?;
            Arc::new(rebased)
        }
        (DataType::Timestamp(unit, Some(_)), Some(zone)) => {
            let ticks = retype(array, &DataType::Int64)?;
            let per_second = types::ticks_per_second(*unit);
            let rebase = |ticks| calendar::rebase_instant(ticks, per_second, zone).ok_or_else(too_early);
            let rebased: Int64Array = ticks.as_primitive::<Int64Type>().try_unary(rebase)?;
            retype(&rebased, array.data_type())?
        }
        (nested, _) if nested.is_nested() => {
            let data = array.to_data();
            let children = data.child_data().iter().map(|child| converted(&make_array(child.clone()), legacy));
            let children = children.map(|child| Ok(child?.into_data())).collect::<Result<_>>()?;
            make_array(data.into_builder().data_type(visible_type(nested)).child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

fn uuid_texts(array: &ArrayRef) -> ArrayRef {
    let mut texts = TextBuilder::with_capacity(array.len());
    for bytes in array.as_fixed_size_binary() {
        match bytes.and_then(|bytes| bytes.first_chunk()).map(|bytes| format!("{:032x}", u128::from_be_bytes(*bytes))) {
            Some(hex) => texts.push(&[&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")),
            None => texts.push_null(),
        }
    }
    Arc::new(texts.finish())
}
