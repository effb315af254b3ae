//! Text to other types.

use std::str::FromStr;
use std::sync::Arc;

use base::Result;
use base::number::Number;
use base::time::Moment;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::NaiveTime;
use datafusion::arrow::array::{ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::*;

use super::{Caster, Strictness};
use crate::types;

impl Caster {
    /// Text that does not spell a value of the type becomes null.
    pub(super) fn parse(&self, text: &StringViewArray, to: &DataType) -> Result<ArrayRef> {
        let is_exact = self.strictness == Strictness::Exact;
        let scaled = |text: &str, scale| {
            let (value, is_whole) = Number::parse(text.as_bytes())?.scaled(scale)?;
            (is_whole || !is_exact).then_some(value)
        };
        let integer = |text: &str| text.parse().ok().or_else(|| scaled(text, 0).filter(|_| is_exact)?.try_into().ok());
        Ok(match *to {
            DataType::Boolean => Arc::new(text.iter().map(|text| boolean(text?.trim())).collect::<BooleanArray>()),
            DataType::Binary => {
                Arc::new(text.iter().map(|text| BASE64_STANDARD.decode(text?.trim()).ok()).collect::<BinaryArray>())
            }
            DataType::UInt64 => each::<UInt64Type>(text, to, |text| text.parse().ok()),
            _ if to.is_integer() => cast(&each::<Int64Type>(text, &DataType::Int64, integer), to)?,
            DataType::Float32 => each::<Float32Type>(text, to, |text| float(text, is_exact)),
            DataType::Float64 => each::<Float64Type>(text, to, |text| float(text, is_exact)),
            DataType::Decimal128(precision, scale) => each::<Decimal128Type>(text, to, |text| {
                scaled(text, scale).filter(|value| Decimal128Type::is_valid_decimal_precision(*value, precision))
            }),
            DataType::Date32 => each::<Date32Type>(text, to, |text| {
                let is_midnight = |moment: &Moment| moment.wall.time() == NaiveTime::MIN;
                self.moment(text, false).filter(|moment| !is_exact || is_midnight(moment)).map(|moment| moment.days())
            }),
            DataType::Timestamp(_, ref zone) => {
                let micros_type = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
                let micros = each::<TimestampMicrosecondType>(text, &micros_type, |text| {
                    let moment = self.moment(text, true).filter(|moment| !is_exact || moment.fits_micros())?;
                    Some(match (moment.offset, zone) {
                        (None, Some(_)) => moment.instant(&self.zone).timestamp_micros(),
                        (Some(_), None) => moment.instant(&self.zone).naive_local().and_utc().timestamp_micros(),
                        _ => moment.micros(),
                    })
                });
                if *to == types::TIMESTAMP { micros } else { self.attempt(&micros, to)? }
            }
            DataType::Duration(TimeUnit::Microsecond) => each::<DurationMicrosecondType>(text, to, clock_duration),
            _ => cast(text, to)?,
        })
    }

    /// Files and tables may spell a date in several ways. A cast in SQL takes those that Spark's does.
    fn moment(&self, text: &str, needs_time: bool) -> Option<Moment> {
        if self.strictness == Strictness::Exact {
            return self.spellings.moment(text);
        }
        let text = text.strip_prefix('+').unwrap_or(text);
        let date = text.split([' ', 'T']).next()?;
        match date.bytes().filter(|byte| *byte == b'-').count() {
            2 => Moment::parse(if needs_time { text.strip_suffix(['.', 'T']).unwrap_or(text) } else { date }),
            dashes @ ..2 if date == text && !date.contains(['/', '.']) => {
                Moment::parse(&format!("{date}{}", "-1".repeat(2 - dashes)))
            }
            _ => None,
        }
    }
}

fn each<T: ArrowPrimitiveType>(
    text: &StringViewArray,
    to: &DataType,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> ArrayRef {
    let values: PrimitiveArray<T> = text.iter().map(|text| parse(text?.trim_ascii())).collect();
    Arc::new(values.with_data_type(to.clone()))
}

fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_true = is_among(["true", "t", "yes", "y", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

fn float<F: FromStr + Copy + Into<f64>>(text: &str, is_exact: bool) -> Option<F> {
    // Java allows a type's letter after the digits.
    let suffixed = || text.strip_suffix(['d', 'D', 'f', 'F']).filter(|_| !is_exact)?.parse().ok();
    let value: F = text.parse().ok().or_else(suffixed)?;
    let overflowed = value.into().is_infinite() && text.ends_with(|c: char| c.is_ascii_digit());
    (!is_exact || !overflowed).then_some(value)
}

/// Microseconds in `[-]hours:minutes[:seconds]`, where the hours may be more than a day's.
fn clock_duration(text: &str) -> Option<i64> {
    let mut parts = text.trim_start_matches('-').splitn(3, ':');
    let (hours, minutes) =
        (parts.next()?.parse::<u32>().ok()?, parts.next()?.parse::<u32>().ok().filter(|minutes| *minutes < 60)?);
    let (micros @ 0..60_000_000, true) = Number::parse(parts.next().unwrap_or("0").as_bytes())?.scaled(6)? else {
        return None;
    };
    let size = (i64::from(hours) * 60 + i64::from(minutes)).checked_mul(60_000_000)? + micros as i64;
    Some(if text.starts_with('-') { -size } else { size })
}
