//! Dates and times as people write them, such as `31/01/2024`, `Jan 31, 2024 1:00 PM` and `2024年1月31日`.
//!
//! One value cannot always tell whether its day or its month comes first, so parsing only finds the fields. The
//! caller looks at a whole column, and then says in which [`DateOrder`] to read them.

use chrono::{NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};

use super::pattern::{DAYS, MONTHS};
use super::{Moment, Scan, zone_offset};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// A year of two digits below this is in the 2000s, and any other is in the 1900s.
const SHORT_YEAR_PIVOT: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

/// A date, perhaps with a time, whose fields have been found.
#[derive(Clone, Copy)]
pub struct WrittenDate<'a> {
    pub fields: DateFields,
    time: Option<NaiveTime>,
    zone: &'a str,
}

#[derive(Clone, Copy)]
pub enum DateFields {
    /// The date starts with what can only be its year.
    YearFirst(NaiveDate),
    /// The month is given by its name, and the year is last.
    Named(NaiveDate),
    /// Three numbers, whose meaning depends on their order.
    Numbers { numbers: [Digits; 3], separator: u8 },
}

/// A number, with the count of digits in which it was written.
#[derive(Clone, Copy)]
pub struct Digits {
    pub value: u32,
    count: usize,
}

impl Digits {
    fn year(self) -> Option<i32> {
        match self.count {
            2 if self.value < SHORT_YEAR_PIVOT => Some(2000 + self.value as i32),
            2 => Some(1900 + self.value as i32),
            4 => Some(self.value as i32),
            _ => None,
        }
    }

    fn day_or_month(self) -> Option<u32> {
        (self.count <= 2).then_some(self.value)
    }
}

fn date(year: Digits, month: u32, day: Digits) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(year.year()?, month, day.day_or_month()?)
}

impl<'a> WrittenDate<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut scan = Scan(text.trim().as_bytes());
        if scan.name(&DAYS).is_some() {
            scan.skip(b", ");
        }
        let fields = match scan.name(&MONTHS) {
            Some(month) => {
                scan.skip(b" -/");
                let day = scan.number()?;
                scan.word(ORDINALS.into_iter());
                scan.skip(b" ,-/");
                if let Some(written) = Self::with_year_last(Scan(scan.0), month, day) {
                    return Some(written);
                }
                DateFields::Named(date(scan.number().filter(|_| !scan.0.starts_with(b":"))?, month, day)?)
            }
            None => scan.date_from_number()?,
        };
        if scan.0.is_empty() {
            return Some(Self { fields, time: None, zone: "" });
        }
        scan.skip(b" ,Tt:");
        scan.word(["at "].into_iter());
        let time = Some(time_of_day(scan.clock()?)?);
        Some(Self { fields, time, zone: str::from_utf8(scan.0).ok()?.trim_start() })
    }

    /// Reads the end of what the Unix command `date` prints: the time, perhaps a zone, and then the year.
    fn with_year_last(mut scan: Scan<'a>, month: u32, day: Digits) -> Option<Self> {
        let time = Some(time_of_day(scan.clock()?)?);
        let (zone, year) = scan.0.split_at(scan.0.len().checked_sub(4)?);
        let year = Digits { value: Scan(year).digits(4, 4)?, count: 4 };
        Some(Self { fields: DateFields::Named(date(year, month, day)?), time, zone: str::from_utf8(zone).ok()?.trim() })
    }

    /// Returns None if there is no such day, or if the fields need an order and none is given.
    pub fn moment(&self, order: Option<DateOrder>) -> Option<Moment> {
        let day = match self.fields {
            DateFields::YearFirst(day) | DateFields::Named(day) => day,
            DateFields::Numbers { numbers: [first, second, third], .. } => match order? {
                DateOrder::Dmy => date(third, second.day_or_month()?, first)?,
                DateOrder::Mdy => date(third, first.day_or_month()?, second)?,
                DateOrder::Ymd => date(first, second.day_or_month()?, third)?,
            },
        };
        let wall = day.and_time(self.time.unwrap_or(NaiveTime::MIN));
        let offset = if self.zone.is_empty() { None } else { Some(zone_offset(self.zone, wall)?) };
        Some(Moment { wall, offset, has_time: self.time.is_some() })
    }
}

/// Returns the nanoseconds in a time without a date, such as `9:30`, `1:05 PM` or `25:30:00`.
pub fn parse_clock(text: &str) -> Option<i64> {
    let mut scan = Scan(text.trim().as_bytes());
    scan.clock().filter(|_| scan.0.is_empty())
}

fn time_of_day(nanos: i64) -> Option<NaiveTime> {
    NaiveTime::from_num_seconds_from_midnight_opt((nanos / NANOS_PER_SECOND) as u32, (nanos % NANOS_PER_SECOND) as u32)
}

const ORDINALS: [&str; 4] = ["st", "nd", "rd", "th"];

impl Scan<'_> {
    fn skip(&mut self, bytes: &[u8]) {
        while self.any(bytes).is_some() {}
    }

    fn number(&mut self) -> Option<Digits> {
        let before = self.0.len();
        let value = self.digits(1, 5)?;
        Some(Digits { value, count: before - self.0.len() })
    }

    /// Takes one of `words`, with any spaces round it, and returns its position.
    fn unit<const N: usize>(&mut self, words: [&str; N]) -> Option<i32> {
        let mut ahead = Scan(self.0.trim_ascii_start());
        let position = ahead.word(words.into_iter())?;
        self.0 = ahead.0.trim_ascii_start();
        Some(position)
    }

    /// Takes the name of a month or a weekday, whole or cut short, and returns its number from 1.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let (word, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let is_named = |name: &&str| {
            let is_usual = word.len() == 3 || word.len() == name.len() || word.eq_ignore_ascii_case(b"sept");
            is_usual && name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let position = names.iter().position(is_named)?;
        self.0 = rest.strip_prefix(b".").unwrap_or(rest);
        Some(position as u32 + 1)
    }

    /// Takes a date that starts with a number.
    fn date_from_number(&mut self) -> Option<DateFields> {
        let first = self.number()?;
        if self.unit(["年", "년"]).is_some() {
            let month = self.digits(1, 2)?;
            self.unit(["月", "월"])?;
            let day = self.number()?;
            self.unit(["日", "号", "일"]);
            return date(first, month, day).map(DateFields::YearFirst);
        }
        self.word(ORDINALS.into_iter());
        let separator = self.any(b"-/.");
        self.skip(b" ");
        if let Some(month) = self.name(&MONTHS) {
            self.skip(b" ,-/");
            let last = self.number()?;
            if first.count == 4 {
                return date(first, month, last).map(DateFields::YearFirst);
            }
            // In `5 Jan 10:30` the last number is an hour.
            let is_hour = last.count == 2 && self.0.starts_with(b":");
            return date(last, month, first).filter(|_| !is_hour).map(DateFields::Named);
        }
        let separator = separator?;
        let second = self.number()?;
        self.any(&[separator])?;
        self.skip(b" ");
        let third = self.number()?;
        if first.count == 4 {
            return date(first, second.day_or_month()?, third).map(DateFields::YearFirst);
        }
        let is_version = separator == b'.' && third.count != 4 && [first, second, third].iter().any(|n| n.count != 2);
        (!is_version).then_some(DateFields::Numbers { numbers: [first, second, third], separator })
    }

    /// Takes a time, and returns its nanoseconds. The hours may be more than a day's.
    fn clock(&mut self) -> Option<i64> {
        let mut half = self.unit(["上午", "下午"]);
        let mut hour = self.digits(1, 4)?;
        let (mut minute, mut second, mut nanos) = (None, 0, 0);
        if self.any(b":").is_some() {
            minute = Some(self.digits(2, 2)?);
            if self.any(b":").is_some() {
                second = self.digits(2, 2)?;
                if self.any(b".,").is_some() {
                    nanos = self.fraction(9)?;
                }
            }
        } else if self.unit(["时", "時", "点"]).is_some() {
            minute = Some(self.digits(1, 2).unwrap_or(0));
            self.unit(["分"]);
            second = self.digits(1, 2).unwrap_or(0);
            self.unit(["秒"]);
        }
        // Some systems put a narrow space before `PM`. A zone such as `America/Lima` only starts like `AM`.
        let mut ahead = Scan(self.0.strip_prefix("\u{202f}".as_bytes()).unwrap_or(self.0).trim_ascii_start());
        if let Some(position) = ahead.word(["AM", "PM", "a.m.", "p.m."].into_iter())
            && !ahead.0.first().is_some_and(u8::is_ascii_alphabetic)
        {
            (half, self.0) = (Some(position % 2), ahead.0);
        }
        match half {
            Some(half) if hour <= 12 => hour = hour % 12 + 12 * half as u32,
            None if minute.is_some() => {}
            _ => return None,
        }
        let minute = minute.unwrap_or(0);
        let seconds = i64::from(hour * 3600 + minute * 60 + second);
        (minute < 60 && second < 60).then_some(seconds * NANOS_PER_SECOND + i64::from(nanos))
    }
}
