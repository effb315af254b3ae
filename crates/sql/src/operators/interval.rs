//! Intervals. Spark's interval types record their first and last units. The Arrow types here keep only the distinctions
//! that results depend on.

use base::number::Number;
use base::time::{MICROS_PER_DAY, MICROS_PER_SECOND, parse_duration};
use base::{Result, bail, error};
use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::ScalarValue;
use types::Strictness;

use super::Arithmetic;
use crate::value::{Site, Value, has_part};

pub const MONTHS: DataType = DataType::Interval(IntervalUnit::YearMonth);
/// An interval of whole days, which leaves a date a date.
pub const DAYS: DataType = DataType::Duration(TimeUnit::Second);
/// An interval whose last unit is the hour or the minute.
const COARSE: DataType = DataType::Duration(TimeUnit::Millisecond);
/// An interval whose last unit is the second, such as the difference of two times.
pub const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);
/// Months, days and time together, as only `make_interval` gives them.
pub const CALENDAR: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// Each unit with its length in microseconds, how many of it make the next larger unit, and the separator before it.
const CLOCK_UNITS: [(&str, i64, i64, char); 4] = [
    ("day", MICROS_PER_DAY, 0, ' '),
    ("hour", 3600 * MICROS_PER_SECOND, 24, ' '),
    ("minute", 60 * MICROS_PER_SECOND, 60, ':'),
    ("second", MICROS_PER_SECOND, 60, ':'),
];

pub fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Duration(_) | DataType::Interval(_))
}

/// Whether Spark's text for the type depends on units that are not kept.
pub fn has_unprintable_interval(data_type: &DataType) -> bool {
    has_part(data_type, &|part| is_interval(part) && ![DAYS, CALENDAR].contains(part))
}

fn duration(micros: i64, last_unit: &str) -> Value {
    match last_unit {
        "week" | "day" => ScalarValue::DurationSecond(Some(micros / MICROS_PER_SECOND)).into(),
        "hour" | "minute" => ScalarValue::DurationMillisecond(Some(micros / 1000)).into(),
        _ => ScalarValue::DurationMicrosecond(Some(micros)).into(),
    }
}

/// Parses an interval that spans the units `first` to `last`, such as `1-2` (year to month) or `1 02:03` (day to
/// minute).
fn spanning(text: &str, first: &str, last: &str) -> Option<Value> {
    let (sign, mut rest) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |rest| (-1, rest));
    if (first, last) == ("year", "month") {
        let (years, months) = rest.split_once('-')?;
        let months = years
            .parse::<i32>()
            .ok()?
            .checked_mul(12)?
            .checked_add(months.parse::<u8>().ok().filter(|months| *months < 12)?.into())?;
        return Some(ScalarValue::IntervalYearMonth(Some(months * sign as i32)).into());
    }
    let [first, end] = [first, last].map(|unit| CLOCK_UNITS.iter().position(|(known, ..)| *known == unit));
    let units = CLOCK_UNITS.get(first?..=end?).filter(|units| units.len() > 1)?;
    let mut micros = 0i64;
    for (at, &(unit, size, limit, _)) in units.iter().enumerate() {
        let count;
        (count, rest) = units.get(at + 1).map_or(Some((rest, "")), |next| rest.split_once(next.3))?;
        let part = match unit {
            "second" => i64::try_from(Number::parse(count.as_bytes())?.scaled(6)?.0).ok()?,
            _ => i64::from(count.parse::<u32>().ok()?).checked_mul(size)?,
        };
        micros = micros.checked_add(part).filter(|_| at == 0 || (0..limit * size).contains(&part))?;
    }
    Some(duration(sign * micros, last))
}

/// Parses an interval such as `1 day -2 hours` or `1 02 day to hour`.
pub fn interval_literal(text: &str) -> Result<Value> {
    let lower = text.to_ascii_lowercase();
    let words: Vec<&str> = lower.split_whitespace().skip_while(|word| *word == "interval").collect();
    let invalid = || error!("`{}` is not an interval", text.trim()).hint("write it as in `interval 1 day 2 hours`");
    if let [value @ .., first, "to", last] = &words[..] {
        return spanning(&value.join(" "), first, last).ok_or_else(invalid);
    }
    let mut months = None;
    let mut micros = None;
    let mut last_unit = (i64::MAX, "");
    for part in words.chunks(2) {
        let [count, unit] = part else { return Err(invalid()) };
        match unit.trim_end_matches('s') {
            unit @ ("year" | "month") => {
                let count =
                    count.parse::<i32>().ok().and_then(|count| count.checked_mul(if unit == "year" { 12 } else { 1 }));
                months = Some(count.and_then(|count| count.checked_add(months.unwrap_or(0))).ok_or_else(invalid)?);
            }
            unit if unit == "second" || !count.contains('.') => {
                let length = |count: &str| parse_duration(&format!("{count} {unit}")).map_err(|_| invalid());
                let size = length(count.trim_start_matches(['-', '+']))?;
                let sum = micros.unwrap_or(0i64).checked_add(if count.starts_with('-') { -size } else { size });
                micros = Some(sum.filter(|_| size < i64::MAX).ok_or_else(invalid)?);
                last_unit = last_unit.min((length("1")?, unit));
            }
            _ => return Err(invalid()),
        }
    }
    Ok(match (months, micros) {
        (Some(_), None) => ScalarValue::IntervalYearMonth(months).into(),
        (None, Some(micros)) => duration(micros, last_unit.1),
        (None, None) => return Err(invalid()),
        _ => bail!("an interval has either years and months, or days and smaller units"),
    })
}

impl Site {
    /// Returns an interval's months or microseconds, as a bigint.
    pub fn interval_size(&self, interval: Value) -> Result<Value> {
        match interval.data_type {
            MONTHS => self.cast(self.retype(interval, DataType::Int32), &DataType::Int64),
            DataType::Duration(_) => Ok(self.retype(self.cast(interval, &DURATION)?, DataType::Int64)),
            _ => bail!("expected an interval of months, or of days and less, found {}", interval.type_name()),
        }
    }

    /// Reverses [`Self::interval_size`], for an interval of the same family as `like`. Fractions are rounded.
    pub fn interval_of_size(&self, size: Value, like: &DataType) -> Result<Value> {
        let (unit, count) = if *like == MONTHS { (MONTHS, DataType::Int32) } else { (DURATION, DataType::Int64) };
        Ok(self.retype(self.cast(self.call("round", vec![size])?, &count)?, unit))
    }

    /// Casts an interval to a number, which counts its last unit.
    pub fn interval_as_number(&self, interval: Value, to: &DataType, strictness: Strictness) -> Result<Value> {
        let unit = match interval.data_type {
            _ if to.is_floating() => bail!("an interval is cast to an integer or a decimal"),
            COARSE => {
                return Err(error!("this interval cannot be cast to a number").hint("use `div interval 1 minute`"));
            }
            DAYS => MICROS_PER_DAY,
            _ if to.is_integer() => MICROS_PER_SECOND,
            _ => return self.cast_as(interval, to, strictness),
        };
        self.cast_as(self.arithmetic(self.interval_size(interval)?, Arithmetic::Quotient, unit.into())?, to, strictness)
    }
}
