//! Turns a cell's value into text that loses nothing, whatever the cell's format would show.

use std::fmt::Write;

use base::Result;
use base::time::Moment;
use calamine::{DataRef, ExcelDateTime};
use chrono::{DateTime, Datelike, NaiveTime};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::is_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::DataType;
use types::{Caster, Strictness, first_lost};

use crate::read::typed::Parse;

pub const MILLIS_PER_DAY: i64 = 86_400_000;
/// Excel counts days from the end of 1899, or in some workbooks from 1904.
pub const DAYS_BEFORE_1970: i64 = 25_569;
const DAYS_BEFORE_1904: i64 = 1462;
/// Excel counts a 29 February 1900, which never was.
pub const FALSE_LEAP_DAY: i64 = 60;
/// How many digits of a number Excel shows and keeps.
pub const DIGITS: u32 = 15;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Number,
    Boolean,
    Date,
    Timestamp,
    /// An error value, such as `#N/A`.
    Error,
    /// A cell whose value cannot be read. Its text says why.
    Unreadable,
}

/// Reads the cells' text. The script's patterns are for text cells, since date cells are spelt as in ISO 8601.
pub struct Values(pub Caster);

impl Parse for Values {
    fn caster(&self) -> &Caster {
        &self.0
    }

    fn attempt(&self, texts: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let values = self.0.read(texts, to)?;
        match types::is_date_or_time(to) && first_lost(texts, &values).is_some() {
            true => {
                Ok(zip(&is_null(&values)?, &Caster::new(self.0.zone, Strictness::Exact).attempt(texts, to)?, &values)?)
            }
            false => Ok(values),
        }
    }
}

/// Appends the value's text to `out`, and returns its kind. Returns None for an empty cell.
pub fn spell(value: &DataRef, is_formula: bool, is_1904: bool, out: &mut String) -> Option<Kind> {
    let mut put = |text: &str, kind| {
        out.push_str(text);
        Some(kind)
    };
    match value {
        DataRef::Empty if is_formula => put("a formula that was never calculated", Kind::Unreadable),
        DataRef::Empty => None,
        DataRef::SharedString(text) => put(text, Kind::Text),
        DataRef::DateTimeIso(text) if let Some(moment) = Moment::parse(text).filter(|it| it.offset.is_none()) => {
            if moment.wall.time() == NaiveTime::MIN {
                return put(&moment.wall.date().to_string(), Kind::Date);
            }
            put(&moment.wall.to_string(), Kind::Timestamp)
        }
        DataRef::DurationIso(text) if let Some(millis) = duration_millis(text) => {
            clock(millis, out);
            Some(Kind::Text)
        }
        DataRef::String(text) | DataRef::DurationIso(text) | DataRef::DateTimeIso(text) => put(text, Kind::Text),
        DataRef::Bool(is) => put(if *is { "true" } else { "false" }, Kind::Boolean),
        DataRef::Error(error) => put(&error.to_string(), Kind::Error),
        DataRef::Int(integer) => put(&integer.to_string(), Kind::Number),
        DataRef::Float(number) => {
            _ = match number.fract() == 0.0 && number.abs() < 1e16 {
                true => write!(out, "{}", *number as i64),
                false => write!(out, "{number:?}"),
            };
            Some(Kind::Number)
        }
        DataRef::DateTime(serial) => Some(time(serial, is_1904, out)),
    }
}

fn time(serial: &ExcelDateTime, is_1904: bool, out: &mut String) -> Kind {
    let millis = (serial.as_f64() * MILLIS_PER_DAY as f64).round() as i64;
    if serial.is_duration() || (0..MILLIS_PER_DAY).contains(&millis) {
        if millis < 0 {
            out.push('-');
        }
        clock(millis.unsigned_abs(), out);
        return Kind::Text;
    }
    let days = match millis.div_euclid(MILLIS_PER_DAY) {
        days if is_1904 => Some(days + DAYS_BEFORE_1904),
        FALSE_LEAP_DAY => None,
        days => Some(days + i64::from((1..FALSE_LEAP_DAY).contains(&days))),
    };
    let day = days.and_then(|days| DateTime::from_timestamp((days - DAYS_BEFORE_1970) * 86_400, 0));
    let Some(day) = day.filter(|day| (1..=9999).contains(&day.year())) else {
        _ = write!(out, "the number {} as a date, and there is no such day", serial.as_f64());
        return Kind::Unreadable;
    };
    _ = write!(out, "{}", day.date_naive());
    match millis.rem_euclid(MILLIS_PER_DAY) {
        0 => Kind::Date,
        of_day => {
            out.push(' ');
            clock(of_day as u64, out);
            Kind::Timestamp
        }
    }
}

/// Reads a time of day or a length of time as `.ods` files hold it: `PT13H05M00S`.
fn duration_millis(text: &str) -> Option<u64> {
    let (hours, rest) = text.strip_prefix("PT")?.split_once('H')?;
    let (minutes, seconds) = rest.strip_suffix('S')?.split_once('M')?;
    let minutes = u64::from(hours.parse::<u32>().ok()?) * 60 + u64::from(minutes.parse::<u32>().ok()?);
    (minutes * 60_000).checked_add((seconds.parse::<f64>().ok()? * 1000.0).round() as u64)
}

fn clock(millis: u64, out: &mut String) {
    _ = write!(out, "{:02}:{:02}:{:02}", millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60);
    if !millis.is_multiple_of(1000) {
        _ = write!(out, ".{:03}", millis % 1000);
    }
}
