//! The one reader of text that spells a number, a date or a time.
//!
//! Type inference and the operators both read a column in two steps. A [`Survey`] looks at all its values, and finds
//! the [`Convention`] that fits them: whether the day or the month comes first, and which mark is the decimal one.
//! [`Spellings`] that hold this convention then read each value. A [`Spelling`] is the narrowest type that holds the
//! values unchanged. SQL's own casts follow Spark, and use none of this.

mod date_order;
mod marks;
mod plain;
mod survey;

use base::number::Number;
use base::time::{DateFields, DateOrder, Moment, Pattern, Tz, WrittenDate};
use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

pub use self::marks::DecimalMark;
use self::plain::Plain;
pub use self::survey::{Presumption, Survey};
use crate::spark::{self, TEXT, TIMESTAMP};

/// Among numbers or dates, these stand for a missing value, in any letter case.
const NULL_MARKS: [&str; 5] = ["null", "\\N", "na", "n/a", "#n/a"];

/// Whether the text is a dash alone, which reports show in the place of a number that is missing.
pub fn is_dash(text: &str) -> bool {
    ["-", "--", "–", "—"].contains(&text)
}

/// A double gives back any decimal number of this many digits.
const DOUBLE_DIGITS: usize = 15;

/// What all the values seen so far spell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Spelling {
    #[default]
    Nothing,
    Boolean,
    Number(Numbers),
    Date,
    Timestamp,
    Instant,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numbers {
    whole_digits: u64,
    scale: u64,
    /// The fewest bits of a signed integer that holds all the numbers; 128 means that no 64-bit integer does.
    bits: u8,
    fit_doubles: bool,
}

/// What a single value cannot always tell about its own spelling. None means that it is not known, or not needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Convention {
    pub order: Option<DateOrder>,
    pub mark: Option<DecimalMark>,
}

impl Convention {
    /// Takes from `other` what this one leaves open.
    pub fn or(self, other: Self) -> Self {
        Self { order: self.order.or(other.order), mark: self.mark.or(other.mark) }
    }
}

/// How a source writes its values. By default, dates start with the year and numbers are plain.
#[derive(Clone, Debug, Default)]
pub struct Spellings {
    pub date: Option<Pattern>,
    pub timestamp: Option<Pattern>,
    /// Binary values are in base64, and not the bytes of their text.
    pub is_base64: bool,
    pub convention: Convention,
    /// Whether month names are read without a pattern, and a [`Survey`] looks for the convention.
    pub infers: bool,
    /// Marks such as `n/a` stand for a missing value.
    pub has_null_marks: bool,
}

impl Spellings {
    pub fn are_iso(&self) -> bool {
        self.date.is_none() && self.timestamp.is_none()
    }

    /// Whether `text` stands for no value in a column of numbers or dates.
    pub fn is_missing(&self, text: &str) -> bool {
        let text = text.trim();
        text.is_empty() || (self.has_null_marks && NULL_MARKS.iter().any(|mark| mark.eq_ignore_ascii_case(text)))
    }

    /// Reads a date or a time. A pattern for dates, or for times, rules out every other spelling of that kind.
    #[inline]
    pub fn moment(&self, text: &str) -> Option<Moment> {
        let read = |pattern: &Option<Pattern>| pattern.as_ref()?.read(text.trim());
        if let Some(moment) = read(&self.timestamp).or_else(|| read(&self.date)) {
            return Some(moment);
        }
        let moment = Moment::parse(text).or_else(|| self.written_moment(text))?;
        let pattern = if moment.has_time { &self.timestamp } else { &self.date };
        pattern.is_none().then_some(moment)
    }

    fn written_moment(&self, text: &str) -> Option<Moment> {
        let written = WrittenDate::parse(text)?;
        if matches!(written.fields, DateFields::Named(_)) && !self.infers {
            return None;
        }
        written.moment(self.convention.order)
    }
}

impl Spelling {
    /// Returns what one value spells, where numbers are plain.
    pub fn of(text: &str, spellings: &Spellings) -> Self {
        match spellings.moment(text) {
            Some(moment) => Self::of_moment(&moment),
            None => Self::of_digits(text).unwrap_or_else(|| Self::of_word(text)),
        }
    }

    fn of_moment(moment: &Moment) -> Self {
        match moment {
            _ if !moment.fits_micros() => Self::Text,
            Moment { offset: Some(_), .. } => Self::Instant,
            Moment { has_time: true, .. } => Self::Timestamp,
            _ => Self::Date,
        }
    }

    /// Returns None unless `text` is a plain number. One that looks like a code is text: `007`, `+4420`, or `12E3`,
    /// which has an exponent but no point and no sign.
    fn of_digits(text: &str) -> Option<Self> {
        let number = Number::parse(text.as_bytes())?;
        let is_code = matches!(number.whole, [b'0', _, ..])
            || text.trim_start().starts_with('+')
            || (number.exponent.is_some() && !text.contains(['.', '+', '-']));
        Some(if is_code { Self::Text } else { Self::of_number(text) })
    }

    fn of_word(text: &str) -> Self {
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") { Self::Boolean } else { Self::Text }
    }

    /// Returns what a value spells if it is meant as a number, however it is padded.
    pub fn of_number(text: &str) -> Self {
        if let Some(number) = Plain::of(text) {
            return Self::Number(number.numbers());
        }
        let Some(number) = Number::parse(text.as_bytes()) else { return Self::Text };
        if number.fraction.is_empty()
            && let Ok(integer) = text.trim().parse::<i64>()
        {
            let bits = if i32::try_from(integer).is_ok() { 32 } else { 64 };
            let whole_digits = u64::from(integer.unsigned_abs().checked_ilog10().unwrap_or(0)) + 1;
            return Self::Number(Numbers {
                whole_digits,
                scale: 0,
                bits,
                fit_doubles: integer.unsigned_abs() <= 1 << 53,
            });
        }
        let written = number.whole.len() + number.fraction.len();
        if number.exponent.is_none() && written <= DOUBLE_DIGITS {
            let (whole_digits, scale) = (number.whole.len() as u64, number.fraction.len() as u64);
            return Self::Number(Numbers { whole_digits, scale, bits: 128, fit_doubles: true });
        }
        let (whole_digits, scale) = number.digits();
        let is_integer = number.fraction.is_empty() && number.exponent.is_none();
        let is_short = number.significant_digits() <= DOUBLE_DIGITS && whole_digits < 300 && scale < 300;
        // Programs print doubles with up to 17 digits; those are doubles still.
        let is_printed_double = || {
            text.trim().parse::<f64>().is_ok_and(|double| {
                let same =
                    |printed: &str| Number::parse(printed.as_bytes()).is_some_and(|n| n.compare(&number).is_eq());
                double.is_finite() && (same(ryu::Buffer::new().format(double)) || same(&format!("{double:.16e}")))
            })
        };
        let fit_doubles = !is_integer && (is_short || is_printed_double());
        Self::Number(Numbers { whole_digits, scale, bits: 128, fit_doubles })
    }

    #[inline]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::Number(a), Self::Number(b)) => Self::Number(a.and(b)),
            (Self::Date, Self::Timestamp) | (Self::Timestamp, Self::Date) => Self::Timestamp,
            (a, b) if a == b => a,
            _ => Self::Text,
        }
    }

    /// Returns the type that Spark would infer, unless that type would change a value.
    pub fn data_type(self, zone: Tz) -> DataType {
        match self {
            Self::Nothing | Self::Text => TEXT,
            Self::Boolean => DataType::Boolean,
            Self::Number(Numbers { bits: 32, .. }) => DataType::Int32,
            Self::Number(Numbers { bits: 128, fit_doubles: true, .. }) => DataType::Float64,
            Self::Number(numbers) => numbers.exact_type().unwrap_or(TEXT),
            Self::Date => DataType::Date32,
            Self::Timestamp => TIMESTAMP,
            Self::Instant => spark::instant(zone),
        }
    }
}

impl Numbers {
    #[inline]
    fn and(self, other: Self) -> Self {
        Self {
            whole_digits: self.whole_digits.max(other.whole_digits),
            scale: self.scale.max(other.scale),
            bits: self.bits.max(other.bits),
            fit_doubles: self.fit_doubles && other.fit_doubles,
        }
    }

    /// Returns a type in which these numbers add up without rounding, or None if they need more than 38 digits.
    pub fn exact_type(self) -> Option<DataType> {
        match self.bits {
            ..=64 => Some(DataType::Int64),
            _ => (self.whole_digits + self.scale <= 38).then_some(DataType::Decimal128(38, self.scale as i8)),
        }
    }
}
