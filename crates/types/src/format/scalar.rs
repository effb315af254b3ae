//! The text of values that are not nested.

use std::fmt::LowerExp;
use std::io::Write as _;

use base::Result;
use base::time::Pattern;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::*;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{Notation, Style, Write};
use crate::spark;

pub fn writer<'a>(array: &'a dyn Array, notation: &Notation) -> Result<Write<'a>> {
    let style = notation.style;
    let values = || Ok::<_, base::Error>(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone());
    Ok(match array.data_type() {
        data_type if spark::is_text(data_type) => {
            let text = spark::views(array)?;
            Box::new(move |row, out| out.extend_from_slice(text.value(row).as_bytes()))
        }
        data_type if spark::is_binary(data_type) => {
            let bytes = cast(array, &DataType::Binary)?.as_binary::<i32>().clone();
            Box::new(move |row, out| match style {
                Style::Spark => out.extend_from_slice(String::from_utf8_lossy(bytes.value(row)).as_bytes()),
                _ => out.extend_from_slice(BASE64_STANDARD.encode(bytes.value(row)).as_bytes()),
            })
        }
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => {
            let values = values()?;
            Box::new(move |row, out| out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()))
        }
        DataType::Float32 => {
            Box::new(move |row, out| float(array.as_primitive::<Float32Type>().value(row), style, out))
        }
        DataType::Float64 => {
            Box::new(move |row, out| float(array.as_primitive::<Float64Type>().value(row), style, out))
        }
        DataType::Date32 => {
            let days = values()?;
            let pattern = notation.spellings.date.clone();
            Box::new(move |row, out| match (DateTime::from_timestamp(days[row] * 86_400, 0), &pattern) {
                (Some(time), Some(pattern)) => patterned(pattern, time.naive_utc(), 0, out),
                (Some(time), None) => date(time.date_naive(), out),
                (None, _) => _ = write!(out, "{} days after 1970", days[row]),
            })
        }
        DataType::Timestamp(unit, zone) => {
            let ticks = values()?;
            let per_second = spark::ticks_per_second(*unit);
            let zone = zone.as_deref().map(str::parse::<Tz>).transpose()?;
            let pattern = notation.spellings.timestamp.clone();
            Box::new(move |row, out| {
                let (seconds, rest) = (ticks[row].div_euclid(per_second), ticks[row].rem_euclid(per_second));
                match DateTime::from_timestamp(seconds, (rest * (1_000_000_000 / per_second)) as u32) {
                    Some(time) => timestamp(time.naive_utc(), zone.as_ref(), pattern.as_ref(), style, out),
                    None => _ = write!(out, "{seconds} seconds after 1970"),
                }
            })
        }
        DataType::Duration(TimeUnit::Second) if values()?.iter().all(|seconds| seconds % 86_400 == 0) => {
            let seconds = values()?;
            Box::new(move |row, out| _ = write!(out, "INTERVAL '{}' DAY", seconds[row] / 86_400))
        }
        DataType::Interval(IntervalUnit::YearMonth) => Box::new(move |row, out| {
            let months = array.as_primitive::<IntervalYearMonthType>().value(row);
            let (sign, size) = (if months < 0 { "-" } else { "" }, months.unsigned_abs());
            _ = write!(out, "INTERVAL '{sign}{}-{}' YEAR TO MONTH", size / 12, size % 12);
        }),
        DataType::Interval(IntervalUnit::MonthDayNano) => Box::new(move |row, out| {
            calendar_interval(array.as_primitive::<IntervalMonthDayNanoType>().value(row), out)
        }),
        DataType::Duration(unit) => {
            let ticks = values()?;
            let per_second = spark::ticks_per_second(*unit) as u64;
            Box::new(move |row, out| {
                let (sign, size) = (if ticks[row] < 0 { "-" } else { "" }, ticks[row].unsigned_abs());
                let (hours, minutes, seconds) =
                    (size / per_second / 3600, size / per_second / 60 % 60, size / per_second % 60);
                _ = write!(out, "{sign}{hours:02}:{minutes:02}:{seconds:02}");
                fraction((size % per_second * (1_000_000_000 / per_second)) as u32, out);
            })
        }
        _ => {
            static OPTIONS: FormatOptions = FormatOptions::new();
            let formatter = ArrayFormatter::try_new(array, &OPTIONS)?;
            Box::new(move |row, out| _ = write!(out, "{}", formatter.value(row)))
        }
    })
}

fn calendar_interval(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let (minutes, seconds) = (nanoseconds / 60_000_000_000, (nanoseconds % 60_000_000_000) as f64 / 1e9);
    let counts = [
        (months / 12).into(),
        (months % 12).into(),
        days.into(),
        (minutes / 60) as f64,
        (minutes % 60) as f64,
        seconds,
    ];
    let parts = counts.iter().zip(["years", "months", "days", "hours", "minutes", "seconds"]);
    let parts: Vec<_> =
        parts.filter(|(count, _)| **count != 0.0).map(|(count, unit)| format!("{count} {unit}")).collect();
    out.extend_from_slice(if parts.is_empty() { "0 seconds".to_owned() } else { parts.join(" ") }.as_bytes());
}

/// Formats a double as Spark prints it.
pub fn java_double(number: f64) -> String {
    let mut text = Vec::new();
    float(number, Style::Spark, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// Writes the fewest digits that parse back to the same number.
fn float<F: ryu::Float + LowerExp + Into<f64>>(number: F, style: Style, out: &mut Vec<u8>) {
    let size = number.into().abs();
    if size.is_infinite() {
        out.extend_from_slice(if number.into() < 0.0 { b"-Infinity" } else { b"Infinity" });
    } else if style == Style::Spark && (size >= 1e7 || (size > 0.0 && size < 1e-3)) {
        let text = format!("{number:e}");
        out.extend_from_slice(text.replace('e', if text.contains('.') { "E" } else { ".0E" }).as_bytes());
    } else {
        out.extend_from_slice(ryu::Buffer::new().format(number).as_bytes());
    }
}

fn two_digits(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

fn date(date: NaiveDate, out: &mut Vec<u8>) {
    let Ok(year @ ..=9999) = u32::try_from(date.year()) else { return out.extend(date.to_string().bytes()) };
    let ([a, b], [c, d], [e, f], [g, h]) =
        (two_digits(year / 100), two_digits(year % 100), two_digits(date.month()), two_digits(date.day()));
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
}

fn fraction(nanos: u32, out: &mut Vec<u8>) {
    if nanos > 0 {
        let mut digits = itoa::Buffer::new();
        out.push(b'.');
        out.extend_from_slice(digits.format(1_000_000_000 + nanos)[1..].trim_end_matches('0').as_bytes());
    }
}

fn patterned(pattern: &Pattern, wall: NaiveDateTime, offset: i32, out: &mut Vec<u8>) {
    let mut text = String::new();
    pattern.format(wall, offset, &mut text);
    out.extend_from_slice(text.as_bytes());
}

fn timestamp(time: NaiveDateTime, zone: Option<&Tz>, pattern: Option<&Pattern>, style: Style, out: &mut Vec<u8>) {
    let offset = zone.map(|zone| zone.offset_from_utc_datetime(&time).fix());
    let seconds_east = offset.map_or(0, |offset| offset.local_minus_utc());
    let wall = match seconds_east {
        0 => time,
        _ => time.checked_add_signed(TimeDelta::seconds(seconds_east.into())).unwrap_or(time),
    };
    if let Some(pattern) = pattern {
        return patterned(pattern, wall, seconds_east, out);
    }
    date(wall.date(), out);
    let ([a, b], [c, d], [e, f]) = (two_digits(wall.hour()), two_digits(wall.minute()), two_digits(wall.second()));
    out.extend_from_slice(&[if style == Style::File { b'T' } else { b' ' }, a, b, b':', c, d, b':', e, f]);
    fraction(wall.nanosecond(), out);
    if let Some(offset) = offset.filter(|_| style != Style::Spark) {
        _ = write!(out, "{offset}");
    }
}
