//! Casts text to other types.

use std::str::FromStr;
use std::sync::Arc;

use base::Result;
use base::number::Number;
use base::time::{Moment, short_zone};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{Datelike, NaiveTime};
use datafusion::arrow::array::{ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::*;

use super::{Caster, Strictness};
use crate::spark;

impl Caster {
    /// Text that does not spell a value of the type becomes null.
    pub(super) fn parse(&self, text: &StringViewArray, to: &DataType) -> Result<ArrayRef> {
        let is_exact = self.strictness == Strictness::Exact;
        let scaled = |text: &str, scale| {
            let in_ascii = || Number::parse(ascii_digits(text).as_bytes())?.scaled(scale).filter(|_| !is_exact);
            let (value, is_whole) =
                Number::parse(text.as_bytes()).map_or_else(in_ascii, |number| number.scaled(scale))?;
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
                if *to == spark::TIMESTAMP { micros } else { self.attempt(&micros, to)? }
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
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let digits = unsigned.bytes().take_while(u8::is_ascii_digit).count();
        if text.starts_with('-') || (5..=6).contains(&digits) {
            // The calendar repeats every 400 years.
            let (year, rest) = text.split_at(text.len() - unsigned.len() + digits);
            let year: i32 = year.parse().ok().filter(|_| digits >= 4)?;
            let moment = self.moment(&format!("{}{rest}", 2000 + year.rem_euclid(400)), needs_time)?;
            return Some(Moment { wall: moment.wall.with_year(year)?, ..moment });
        }
        let (date, time) = unsigned.split_once([' ', 'T']).map_or((unsigned, None), |(date, time)| (date, Some(time)));
        match (date.bytes().filter(|byte| *byte == b'-').count(), time) {
            (2, Some(time)) if needs_time => spark_time(unsigned, time),
            (2, _) => Moment::parse(date).filter(|moment| !moment.has_time),
            (dashes @ ..2, None) if !date.contains(['/', '.']) => {
                Moment::parse(&format!("{date}{}", "-1".repeat(2 - dashes)))
            }
            _ => None,
        }
    }
}

/// Parses a timestamp whose `text` ends in `time`. Spark takes a zone only after seconds, and any number of digits
/// after the point.
fn spark_time(text: &str, time: &str) -> Option<Moment> {
    let (clock, zone) =
        time.split_at(time.find(|c: char| !c.is_ascii_digit() && !":.".contains(c)).unwrap_or(time.len()));
    let (whole, fraction) = clock.split_once('.').unwrap_or((clock, ""));
    let has_seconds = || whole.bytes().filter(|byte| *byte == b':').count() == 2;
    match (zone, clock.len() - whole.len()) {
        ("", 0) => Moment::parse(text).filter(|_| !time.is_empty()),
        _ if !has_seconds() => None,
        ("", 2..=10) => Moment::parse(text),
        _ => {
            let (start, zone) = (&text[..text.len() - time.len()], short_zone(zone.trim()).unwrap_or(zone.trim()));
            Moment::parse(&format!("{start}{whole}.{fraction:0<6.6} {zone}"))
        }
    }
}

/// Replaces the digits of other writing systems by ASCII digits, since Java accepts them in a decimal.
fn ascii_digits(text: &str) -> String {
    const ZEROS: [u32; 36] = [
        0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xde6, 0xe50, 0xed0, 0xf20,
        0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80, 0x1a90, 0x1b50, 0x1bb0, 0x1c40, 0x1c50, 0xa620, 0xa8d0,
        0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0, 0xff10,
    ];
    let value = |c: char| ZEROS.iter().find_map(|zero| char::from_digit((c as u32).checked_sub(*zero)?, 10));
    text.chars().map(|c| value(c).unwrap_or(c)).collect()
}

fn each<T: ArrowPrimitiveType>(
    text: &StringViewArray,
    to: &DataType,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> ArrayRef {
    let values: PrimitiveArray<T> = text.iter().map(|text| parse(trimmed(text?))).collect();
    Arc::new(values.with_data_type(to.clone()))
}

/// Removes the spaces and control characters round the text.
fn trimmed(text: &str) -> &str {
    let is_bare = matches!(text.as_bytes(), [b'!'..=255, .., b'!'..=255] | [b'!'..=255]);
    if is_bare { text } else { text.trim_matches(|c| c <= ' ') }
}

fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_true = is_among(["true", "t", "yes", "y", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

fn float<F: FromStr + Copy + Into<f64>>(text: &str, is_exact: bool) -> Option<F> {
    // Java allows a type's letter after the digits, and hexadecimal digits before a power of two.
    let as_in_java = || {
        let digits = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
        let is_number = !is_exact && digits.ends_with(|c: char| c.is_ascii_digit() || c == '.');
        is_number.then(|| digits.parse().ok().or_else(|| hexadecimal(digits)?.to_string().parse().ok()))?
    };
    let value: F = text.parse().ok().or_else(as_in_java)?;
    if value.into().is_nan() && !is_exact && text.len() > 3 && !text.ends_with("NaN") {
        return None;
    }
    let overflowed = value.into().is_infinite() && text.ends_with(|c: char| c.is_ascii_digit());
    (!is_exact || !overflowed).then_some(value)
}

/// Parses a hexadecimal float, such as `-0x1.8p3`.
fn hexadecimal(text: &str) -> Option<f64> {
    let lower = text.to_ascii_lowercase();
    let (sign, rest) = lower.split_once("0x").filter(|(sign, _)| ["", "+", "-"].contains(sign))?;
    let (digits, power) = rest.split_once('p')?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let size = i128::from_str_radix(&format!("{sign}{whole}{fraction}"), 16).ok()? as f64;
    Some(size * 2f64.powi(power.parse::<i32>().ok()?.saturating_sub(4 * fraction.len() as i32)))
}

/// Parses `[-]hours:minutes[:seconds]` into microseconds. The hours may be more than a day's.
fn clock_duration(text: &str) -> Option<i64> {
    let mut parts = text.trim_start_matches('-').splitn(3, ':');
    let hours = parts.next()?.parse::<u32>().ok()?;
    let minutes = parts.next()?.parse::<u32>().ok().filter(|minutes| *minutes < 60)?;
    let (micros @ 0..60_000_000, true) = Number::parse(parts.next().unwrap_or("0").as_bytes())?.scaled(6)? else {
        return None;
    };
    let size = (i64::from(hours) * 60 + i64::from(minutes)).checked_mul(60_000_000)? + micros as i64;
    Some(if text.starts_with('-') { -size } else { size })
}
