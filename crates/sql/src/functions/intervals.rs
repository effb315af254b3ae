//! Making intervals, and taking them apart.

use base::time::{MICROS_PER_DAY, MICROS_PER_SECOND};
use base::{Result, bail};
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano};

use super::rowwise::{out_of_range, rowwise};
use super::{Function, scalar};
use crate::operators::{Arithmetic, DAYS, DURATION, MONTHS};
use crate::value::{Site, Value};

pub const FUNCTIONS: &[Function] = &[
    scalar("make_ym_interval", |call| Ok(call.site.retype(call.site.call("#months", call.arguments)?, MONTHS))),
    scalar("make_dt_interval", |call| Ok(call.site.retype(call.site.call("#micros", call.arguments)?, DURATION))),
    rowwise!("#months", (years: i32 = 0, months: i32 = 0) -> i32 { total(years, 12, months)? }),
    rowwise!("#micros", (days: i32 = 0, hours: i32 = 0, minutes: i32 = 0, seconds: f64 = 0) -> i64 {
        let whole_days = i64::from(days).checked_mul(MICROS_PER_DAY);
        whole_days.and_then(|days| days.checked_add(micros(hours, minutes, seconds)?)).ok_or_else(out_of_range)?
    }),
    rowwise!("make_interval", (
        years: i32 = 0, months: i32 = 0, weeks: i32 = 0, days: i32 = 0, hours: i32 = 0, minutes: i32 = 0, seconds: f64 = 0
    ) -> IntervalMonthDayNano {
        let nanos = micros(hours, minutes, seconds).and_then(|micros| micros.checked_mul(1000)).ok_or_else(out_of_range)?;
        IntervalMonthDayNano::new(total(years, 12, months)?, total(weeks, 7, days)?, nanos)
    }),
];

fn total(large: i32, size: i32, small: i32) -> Result<i32> {
    large.checked_mul(size).and_then(|large| large.checked_add(small)).ok_or_else(out_of_range)
}

fn micros(hours: i32, minutes: i32, seconds: f64) -> Option<i64> {
    let whole = ((i64::from(hours) * 60 + i64::from(minutes)) * 60).checked_mul(MICROS_PER_SECOND)?;
    whole.checked_add((seconds * 1e6).round() as i64).filter(|_| seconds.abs() < 1e12)
}

/// Extracts a part of an interval. `part` names the function that extracts the same part of a timestamp.
pub fn extract(site: Site, part: &str, interval: Value) -> Result<Value> {
    let (size, within) = match (part, &interval.data_type) {
        ("day", &DAYS | &DURATION) => (MICROS_PER_DAY, i64::MAX),
        ("hour", &DURATION) => (3600 * MICROS_PER_SECOND, MICROS_PER_DAY),
        ("minute", &DURATION) => (60 * MICROS_PER_SECOND, 3600 * MICROS_PER_SECOND),
        ("#seconds", &DURATION) => (1, 60 * MICROS_PER_SECOND),
        _ => bail!("only a difference of dates or times, or an interval down to seconds, can be taken apart"),
    };
    let rest = site.arithmetic(site.interval_size(interval)?, Arithmetic::Remainder, within.into())?;
    let count = site.arithmetic(rest, Arithmetic::Quotient, size.into())?;
    match size {
        1 => Ok(site.retype(site.cast(count, &DataType::Decimal128(8, 0))?, DataType::Decimal128(8, 6))),
        _ => site.cast(count, &DataType::Int32),
    }
}
