//! Most numbers and dates in files are short and plainly spelt. Those are read here, a word at a time and straight
//! from a column's views; any other spelling is left to the general code.

use std::sync::Arc;

use base::Result;
use chrono::{Datelike, NaiveDate};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringViewArray};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type,
};

use super::{Convention, DOUBLE_DIGITS, DecimalMark, Numbers, Spellings};
use crate::{Caster, first_lost};

const ONES: u64 = u64::from_le_bytes([1; 8]);
const ZEROS: u64 = ONES * b'0' as u64;
const DAYS_BEFORE_1970: i32 = 719_163;
const POWERS_OF_TEN: [f64; DOUBLE_DIGITS] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];

/// A number of up to 15 digits without a padding zero, perhaps with a minus before them and a point between them.
#[derive(Clone, Copy)]
pub struct Plain {
    is_negative: bool,
    /// The digits as an integer, without the point and the sign.
    size: u64,
    whole_digits: u32,
    scale: u32,
}

/// Sets the top bit of each byte of the word that is more than 9, and perhaps of bytes after such a one.
fn not_digits(word: u64) -> u64 {
    (word.wrapping_add(ONES * 0x76) | word) & (ONES << 7)
}

/// Returns the number whose eight digits are the bytes of the word, with the first digit in the lowest byte.
fn joined(word: u64) -> u64 {
    let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours as u32 as u64) * 10_000 + (fours >> 32)
}

impl Plain {
    #[inline]
    pub fn of(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
        if digits.len() > DOUBLE_DIGITS || !matches!(digits, [b'0'] | [b'0', b'.', ..] | [b'1'..=b'9', ..]) {
            return None;
        }
        let (mut size, mut whole_digits, mut scale) = (0, digits.len(), 0);
        for (at, byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' => size = size * 10 + u64::from(byte - b'0'),
                b'.' if scale == 0 && at + 1 < digits.len() => (whole_digits, scale) = (at, digits.len() - at - 1),
                _ => return None,
            }
        }
        Some(Self {
            is_negative: digits.len() < text.len(),
            size,
            whole_digits: whole_digits as u32,
            scale: scale as u32,
        })
    }

    /// Does what [`Self::of`] does for a row of a column. A value of up to eight bytes with no sign is read without a
    /// branch on its length.
    #[inline(always)]
    pub fn at(texts: &StringViewArray, row: usize, view: u128) -> Option<Self> {
        let (length, word) = (view as u32, (view >> 32) as u64 ^ ZEROS);
        if !(1..=8).contains(&length) || !(1..=9).contains(&(word as u8)) {
            return Self::of(texts.value(row));
        }
        let word = word << (64 - 8 * length);
        let marks = not_digits(word);
        if marks == 0 {
            return Some(Self { is_negative: false, size: joined(word), whole_digits: length, scale: 0 });
        }
        let point = marks.trailing_zeros() - 7;
        let (before, scale) = ((1 << point) - 1, 7 - point / 8);
        (marks.is_power_of_two() && (word >> point) as u8 == b'.' ^ b'0' && scale > 0).then(|| {
            let size = joined((word & before) << 8 | word & !before << 8);
            Self { is_negative: false, size, whole_digits: length - 1 - scale, scale }
        })
    }

    pub fn is_whole(&self) -> bool {
        self.scale == 0
    }

    /// Returns the integer that this is if its point can be a thousands mark, as in `1.250`.
    #[inline]
    pub fn as_thousands(self) -> Option<Self> {
        let is_grouped = self.scale == 3 && self.whole_digits <= 3 && self.size >= 1000;
        is_grouped.then_some(Self { whole_digits: self.whole_digits + 3, scale: 0, ..self })
    }

    fn unscaled(self) -> i64 {
        if self.is_negative { -(self.size as i64) } else { self.size as i64 }
    }

    #[inline]
    pub fn numbers(self) -> Numbers {
        let bits = match self.scale {
            0 if i32::try_from(self.unscaled()).is_ok() => 32,
            0 => 64,
            _ => 128,
        };
        Numbers { whole_digits: self.whole_digits.into(), scale: self.scale.into(), bits, fit_doubles: true }
    }
}

/// Parses the view of a text such as `2024-01-31` into days since 1970.
#[inline]
fn date(view: u128) -> Option<i32> {
    let (text, dashes) = (view >> 32, u64::from_le_bytes(*b"\0\0\0\0\xff\0\0\xff"));
    let digits = (text as u64 & 0xffff_ffff | (text >> 8) as u64 & 0xffff << 32 | ((text >> 64) as u64) << 48) ^ ZEROS;
    if view as u32 != 10 || text as u64 & dashes != (ONES * u64::from(b'-')) & dashes || not_digits(digits) != 0 {
        return None;
    }
    let number = joined(digits) as u32;
    Some(
        NaiveDate::from_ymd_opt((number / 10_000) as i32, number / 100 % 100, number % 100)?.num_days_from_ce()
            - DAYS_BEFORE_1970,
    )
}

#[inline]
pub fn is_plain_date(view: u128) -> bool {
    date(view).is_some()
}

impl Caster {
    /// Returns this caster for a column whose survey has found `convention`.
    pub fn with(&self, convention: Convention) -> Self {
        let spellings = Spellings { convention: self.spellings.convention.or(convention), ..self.spellings.clone() };
        Self { spellings, ..*self }
    }

    /// Casts as [`Self::attempt`] does, but numbers may have the convention's marks, and plain values are read faster.
    pub fn read(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let Some(texts) = array.as_string_view_opt() else { return self.attempt(array, to) };
        let mark = self.spellings.convention.mark.filter(|_| to.is_numeric());
        if mark != Some(DecimalMark::Comma)
            && let Some(values) = self.read_plain(texts, to)
        {
            return Ok(values);
        }
        let Some(mark) = mark else { return self.attempt(array, to) };
        let plain: StringViewArray = texts.iter().map(|text| mark.plain(text?)).collect();
        self.read_plain(&plain, to).map_or_else(|| self.attempt(&(Arc::new(plain) as ArrayRef), to), Ok)
    }

    /// Returns the rows in which [`Self::read`] gave null for a text that does not stand for a missing value.
    pub fn unread_rows(&self, texts: &StringViewArray, values: &ArrayRef) -> impl Iterator<Item = usize> {
        let rows = first_lost(texts, values).map_or(0..0, |first| first..texts.len());
        rows.filter(|&row| values.is_null(row) && texts.is_valid(row) && !self.spellings.is_missing(texts.value(row)))
    }

    /// Returns None unless every value is plain.
    fn read_plain(&self, texts: &StringViewArray, to: &DataType) -> Option<ArrayRef> {
        let integer = |row, view| Plain::at(texts, row, view).filter(|number| number.scale == 0).map(Plain::unscaled);
        match *to {
            DataType::Int32 => all::<Int32Type>(texts, to, |row, view| integer(row, view)?.try_into().ok()),
            DataType::Int64 => all::<Int64Type>(texts, to, integer),
            // Both numbers are exact, so their quotient is rounded once, as parsing would.
            DataType::Float64 => all::<Float64Type>(texts, to, |row, view| {
                let number = Plain::at(texts, row, view)?;
                let size = number.size as i64 as f64 / POWERS_OF_TEN[number.scale as usize];
                Some(if number.is_negative { -size } else { size })
            }),
            DataType::Decimal128(precision, scale @ 0..) => all::<Decimal128Type>(texts, to, |row, view| {
                let number = Plain::at(texts, row, view)?;
                let zeros = (scale as u32).checked_sub(number.scale)?;
                (number.whole_digits + scale as u32 <= precision.into())
                    .then(|| i128::from(number.unscaled()) * 10i128.pow(zeros))
            }),
            DataType::Date32 if self.spellings.are_iso() => all::<Date32Type>(texts, to, |_, view| date(view)),
            _ => None,
        }
    }
}

/// Reads every value that is not null. Returns None if `read` fails on any of them.
fn all<T: ArrowPrimitiveType>(
    texts: &StringViewArray,
    to: &DataType,
    read: impl Fn(usize, u128) -> Option<T::Native>,
) -> Option<ArrayRef> {
    let mut values = Vec::with_capacity(texts.len());
    for (row, &view) in texts.views().iter().enumerate() {
        values.push(if texts.is_null(row) { T::Native::default() } else { read(row, view)? });
    }
    Some(Arc::new(PrimitiveArray::<T>::new(values.into(), texts.nulls().cloned()).with_data_type(to.clone())))
}
