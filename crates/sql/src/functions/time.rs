//! Dates and times. A wall-clock time is read in the session's zone only where an instant is asked for.

use std::rc::Rc;

use base::time::{MICROS_PER_DAY, MICROS_PER_SECOND, Moment, Pattern, Tz, offset_at_wall, parse_zone};
use base::{Error, Result, bail, error, names};
use chrono::{
    DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone, Timelike, Utc,
    Weekday,
};
use datafusion::arrow::array::{AsArray, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use types::{Strictness, TIMESTAMP};

use super::Wants::{Any, Timestamp};
use super::calendar::CivilDate;
use super::rowwise::{Compiled, EpochDays, WallMicros, out_of_range, rowwise, shared};
use super::{Call, Function, scalar};
use crate::operators::is_interval;
use crate::value::{Site, Value};

type Instant = DateTime<Utc>;
type Wall = NaiveDateTime;

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub const FUNCTIONS: &[Function] = &[
    scalar("now current_timestamp", |call| call.take([]).map(|[]| now(&call))),
    scalar("current_date curdate", |call| call.take([]).and_then(|[]| call.site.cast(now(&call), &DataType::Date32))),
    scalar("localtimestamp", |call| call.take([]).and_then(|[]| call.site.cast(now(&call), &TIMESTAMP))),
    scalar("current_timezone", |call| call.take([]).map(|[]| call.site.zone().name().into())),
    rowwise!("year", (date: CivilDate) -> i32 { date.year }),
    rowwise!("quarter", (date: CivilDate) -> i32 { (date.month + 2) / 3 }),
    rowwise!("month", (date: CivilDate) -> i32 { date.month }),
    rowwise!("day dayofmonth", (date: CivilDate) -> i32 { date.day }),
    rowwise!("dayofyear", (date: NaiveDate) -> i32 { date.ordinal() as i32 }),
    rowwise!("dayofweek", (date: EpochDays) -> i32 { (days_since_monday(date.0) + 1) % 7 + 1 }),
    rowwise!("weekday", (date: EpochDays) -> i32 { days_since_monday(date.0) }),
    rowwise!("weekofyear", (date: NaiveDate) -> i32 { date.iso_week().week() as i32 }),
    rowwise!("#yearofweek", (date: NaiveDate) -> i32 { date.iso_week().year() }),
    rowwise!("#dayofweek_iso", (date: NaiveDate) -> i32 { date.weekday().number_from_monday() as i32 }),
    rowwise!("dayname", (date: NaiveDate) -> &str { ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"][date.weekday() as usize] }),
    rowwise!("monthname", (date: NaiveDate) -> &str { chrono::Month::try_from(date.month() as u8).ok().map(|month| &month.name()[..3]) }),
    rowwise!("hour", (time: WallMicros) -> i32 { time.second_of_day() / 3600 }),
    rowwise!("minute", (time: WallMicros) -> i32 { time.second_of_day() / 60 % 60 }),
    rowwise!("second", (time: WallMicros) -> i32 { time.second_of_day() % 60 }),
    rowwise!("#seconds", (time: WallMicros) -> i64 { time.0.rem_euclid(60 * MICROS_PER_SECOND) }),
    scalar("extract date_part datepart", extract),
    scalar("date_add dateadd date_sub", |call| match &call.take([Any, Any])?[1].data_type {
        days if days.is_numeric() && !(days.is_integer() && days.primitive_width() <= Some(4)) => {
            Err(error!("the days must be an int, not {}", types::name(days)).hint("cast them"))
        }
        _ if call.name == "date_sub" => call.forward("#date_sub"),
        _ => call.forward("#date_add"),
    }),
    rowwise!("#times", (start: Wall, stop: Wall, months: i32, micros: i64) -> Vec<Wall> {
        let micros = if (months, micros) == (0, 0) { if stop < start { -MICROS_PER_DAY } else { MICROS_PER_DAY } } else { micros };
        let step = |count: i64| Some(add_months(start, count * i64::from(months)).ok()? + TimeDelta::microseconds(count.checked_mul(micros)?));
        let direction = (i64::from(months) + micros).cmp(&0);
        if stop.cmp(&start) == direction.reverse() {
            bail!("that step never leads from {start} to {stop}");
        }
        super::arrays::bounded((stop - start).num_microseconds().and_then(|span| span.checked_div(micros)).unwrap_or(0))?;
        (0..).map_while(step).take_while(|time| time.cmp(&stop) != direction).collect::<Vec<_>>()
    }),
    rowwise!("#date_add", (date: EpochDays, days: i32) -> EpochDays { in_range(date.0.checked_add(days))? }),
    rowwise!("#date_sub", (date: EpochDays, days: i32) -> EpochDays { in_range(date.0.checked_sub(days))? }),
    rowwise!("datediff date_diff", (end: EpochDays, start: EpochDays) -> i32 { end.0.wrapping_sub(start.0) }),
    rowwise!("add_months", (date: CivilDate, months: i32) -> EpochDays { in_range(date.after_months(months).epoch_days())? }),
    rowwise!("last_day", (date: CivilDate) -> EpochDays { in_range(CivilDate { day: date.days_in_month(), ..date }.epoch_days())? }),
    rowwise!("next_day", (date: NaiveDate, day: &str) -> NaiveDate {
        let mut days = (0..7).filter_map(|number| Weekday::try_from(number).ok());
        let wanted = day.parse().ok().or_else(|| days.find(|known| known.to_string()[..2].eq_ignore_ascii_case(day)));
        let wanted: Weekday = wanted.ok_or_else(|| error!("{} is not a day of the week", names::shown(day)))?;
        add_days(date, i64::from(wanted.days_since(date.weekday().succ())) + 1)?
    }),
    rowwise!("months_between", (end: Wall, start: Wall, rounds: bool = true) -> f64 {
        let is_last = |time: Wall| time.day() == u32::from(time.num_days_in_month());
        let into_month = |time: Wall| f64::from(time.day() * 86_400 + time.num_seconds_from_midnight());
        let is_whole = end.day() == start.day() || (is_last(end) && is_last(start));
        let months = (month_number(end) - month_number(start)) as f64 + if is_whole { 0.0 } else { (into_month(end) - into_month(start)) / (31.0 * 86_400.0) };
        if rounds { (months * 1e8 + 0.5).floor() / 1e8 } else { months }
    }),
    rowwise!("trunc", (date: EpochDays, period: Rc<Period>) -> EpochDays { period.first_day(date.0).map(EpochDays) }),
    scalar("date_trunc", |call| keeping_kind(call, 1, "#date_trunc")),
    rowwise!("#date_trunc", (period: Rc<Period>, time: WallMicros) -> WallMicros {
        match *period {
            Period::Micros(micros) => Some(WallMicros(time.0.saturating_sub(time.0.rem_euclid(micros)))),
            _ => period.first_day(time.0.div_euclid(MICROS_PER_DAY) as i32).map(|first| WallMicros(i64::from(first).saturating_mul(MICROS_PER_DAY))),
        }
    }),
    scalar("timestampadd", |call| keeping_kind(call, 2, "#timestampadd")),
    rowwise!("#timestampadd", (unit: Rc<Size>, count: i64, time: Wall) -> Wall {
        match *unit {
            Size::Months(months) => add_months(time, count.saturating_mul(months))?,
            Size::Micros(micros) => time.checked_add_signed(TimeDelta::microseconds(count.saturating_mul(micros))).ok_or_else(out_of_range)?,
        }
    }),
    rowwise!("timestampdiff", (unit: Rc<Size>, start: Wall, end: Wall) -> i64 {
        match *unit {
            Size::Micros(micros) => (end - start).num_microseconds().ok_or_else(out_of_range)? / micros,
            Size::Months(months) => {
                let (whole, rest) = (month_number(end) - month_number(start), (end.day(), end.time()).cmp(&(start.day(), start.time())) as i64);
                (whole - if whole.signum() == -rest { whole.signum() } else { 0 }) / months
            }
        }
    }),
    rowwise!("make_date", (year: i32, month: i32, day: i32) -> NaiveDate { make_date(year, month, day)? }),
    scalar("make_timestamp make_timestamp_ntz make_timestamp_ltz", make_timestamp),
    scalar("try_make_timestamp try_make_timestamp_ntz try_make_timestamp_ltz", make_timestamp),
    rowwise!("#make_wall", (is_strict: bool, year: i32, month: i32, day: i32, hour: i32, minute: i32, second: f64) -> Wall {
        let time = NaiveTime::from_hms_opt(hour as u32, minute as u32, 0).filter(|_| (0.0..=60.0).contains(&second));
        let time = time.ok_or_else(|| error!("there is no time {hour}:{minute}:{second}"));
        let wall = time.and_then(|time| Ok(make_date(year, month, day)?.and_time(time)));
        if is_strict { Some(wall?) } else { wall.ok() }.map(|wall| wall + TimeDelta::microseconds((second * 1e6).round() as i64))
    }),
    rowwise!("#instant_in", (time: Wall, zone: Rc<Zone>) -> Instant { zone.utc_at(time)?.and_utc() }),
    rowwise!("date_format", [zone] (time: Wall, pattern: Rc<FormatPattern>) -> &str => |out| { pattern.format(time, zone, out) }),
    scalar("to_date", |call| parse(call, DataType::Date32, Strictness::Ansi)),
    scalar("try_to_date", |call| parse(call, DataType::Date32, Strictness::Try)),
    scalar("to_timestamp_ntz", |call| match types::is_text(&call.first_type()) && call.arguments.len() == 1 {
        true => call.forward("#as_spelt"),
        false => parse(call, TIMESTAMP, Strictness::Ansi),
    }),
    rowwise!("#as_spelt", (text: &str) -> Wall { Moment::parse(text).ok_or_else(|| base::time::not_a_time(text))?.wall }),
    scalar("to_timestamp", |call| parse(call, TIMESTAMP, Strictness::Ansi)),
    scalar("try_to_timestamp", |call| parse(call, TIMESTAMP, Strictness::Try)),
    scalar("to_timestamp_ltz", |call| {
        let instant = types::instant(call.site.zone());
        parse(call, instant, Strictness::Ansi)
    }),
    rowwise!("#parse_wall", [zone] (text: &str, pattern: Rc<ParsePattern>, is_strict: bool) -> Wall {
        read(text, &pattern.0, is_strict)?.map(|moment| if moment.offset.is_some() { moment.instant(&zone).naive_local() } else { moment.wall })
    }),
    rowwise!("#parse_instant", [zone] (text: &str, pattern: Rc<ParsePattern>, is_strict: bool) -> Instant {
        read(text, &pattern.0, is_strict)?.map(|moment| moment.instant(&zone).to_utc())
    }),
    scalar("unix_timestamp to_unix_timestamp", |call| {
        let site = call.site;
        let now = now(&call);
        let call = call.defaults(0, [now, DEFAULT_PATTERN.into()]);
        site.call("#whole_seconds", vec![parse(call, types::instant(site.zone()), Strictness::Ansi)?])
    }),
    rowwise!("from_unixtime", [zone] (seconds: i64, pattern: Rc<FormatPattern> = DEFAULT_PATTERN) -> &str => |out| {
        pattern.format(DateTime::from_timestamp(seconds, 0).ok_or_else(out_of_range)?.with_timezone(&zone).naive_local(), zone, out)
    }),
    rowwise!("#whole_seconds", (time: Instant) -> i64 { time.timestamp_micros() / MICROS_PER_SECOND }),
    rowwise!("unix_seconds", (time: Instant) -> i64 { time.timestamp() }),
    rowwise!("unix_millis", (time: Instant) -> i64 { time.timestamp_millis() }),
    rowwise!("unix_micros", (time: Instant) -> i64 { time.timestamp_micros() }),
    rowwise!("unix_date", (date: NaiveDate) -> i32 { date.to_epoch_days() }),
    rowwise!("date_from_unix_date", (days: i32) -> NaiveDate { NaiveDate::from_epoch_days(days).ok_or_else(out_of_range)? }),
    scalar("timestamp_seconds", |call| {
        if matches!(call.first_type(), DataType::Decimal128(_, 7..)) {
            bail!("a timestamp has at most six digits after the point");
        }
        call.site.cast(call.take([super::Wants::Number])?[0].clone(), &types::instant(call.site.zone()))
    }),
    rowwise!("timestamp_millis", (millis: i64) -> Instant { DateTime::from_timestamp_millis(millis).ok_or_else(out_of_range)? }),
    rowwise!("timestamp_micros", (micros: i64) -> Instant { DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range)? }),
    rowwise!("from_utc_timestamp", (time: Wall, zone: Rc<Zone>) -> Wall { zone.wall_at(time)? }),
    rowwise!("to_utc_timestamp", (time: Wall, zone: Rc<Zone>) -> Wall { zone.utc_at(time)? }),
    scalar("convert_timezone", |mut call| {
        if call.arguments.len() == 2 {
            call.arguments.insert(0, call.site.zone().name().into());
        }
        call.forward("#convert_timezone")
    }),
    rowwise!("#convert_timezone", (from: Rc<Zone>, to: Rc<Zone>, time: Wall) -> Wall { to.wall_at(from.utc_at(time)?)? }),
];

enum Zone {
    Named(Tz),
    Fixed(i32),
}

impl Compiled for Zone {
    fn compile(text: &str) -> Result<Self> {
        base::time::fixed_offset(text)
            .map_or_else(|| parse_zone(text).map(Self::Named), |seconds| Ok(Self::Fixed(seconds)))
    }
}

impl Zone {
    fn wall_at(&self, utc: Wall) -> Result<Wall> {
        let seconds = match self {
            Self::Named(zone) => zone.offset_from_utc_datetime(&utc).fix().local_minus_utc(),
            Self::Fixed(seconds) => *seconds,
        };
        utc.checked_add_signed(TimeDelta::seconds(seconds.into())).ok_or_else(out_of_range)
    }

    fn utc_at(&self, wall: Wall) -> Result<Wall> {
        let seconds = match self {
            Self::Named(zone) => offset_at_wall(zone, wall),
            Self::Fixed(seconds) => *seconds,
        };
        wall.checked_sub_signed(TimeDelta::seconds(seconds.into())).ok_or_else(out_of_range)
    }
}

/// Plans `make_timestamp` and its variants. With a zone argument or the suffix `ltz`, the result is an instant.
fn make_timestamp(call: Call) -> Result<Value> {
    call.count(6..=if call.name.ends_with("ntz") { 6 } else { 7 })?;
    let site = call.site;
    let is_strict = !call.name.starts_with("try");
    let wall = site.call("#make_wall", [is_strict.into()].into_iter().chain(call.arguments[..6].to_vec()).collect())?;
    match call.arguments.get(6) {
        Some(zone) => site.call("#instant_in", vec![wall, zone.clone()]),
        None if call.name.ends_with("ltz") => site.cast(wall, &types::instant(site.zone())),
        None => Ok(wall),
    }
}

/// Returns the time from text that has no date, such as `9:30` or `T09:30`, and None for other text.
fn time_alone(text: &str) -> Option<&str> {
    let text = text.trim_ascii_start();
    text.strip_prefix('T').or(text.bytes().take(3).any(|byte| byte == b':').then_some(text))
}

impl Site {
    /// Prepares text for a cast to a timestamp: a time without a date gets today's date.
    pub fn dated(&self, text: Value) -> Result<Value> {
        if text.literal().is_some() && text.literal_text().and_then(time_alone).is_none() {
            return Ok(text);
        }
        let arguments = [self.cast(text, &types::TEXT)?, self.clock.date_naive().to_string().as_str().into()];
        Ok(kernel!(self, "dated", arguments, types::TEXT, |batch| {
            let [texts, today] = [0, 1].map(|at| batch.columns[at].as_string_view());
            if !texts.iter().flatten().any(|text| time_alone(text).is_some()) {
                return Ok(batch.columns[0].clone());
            }
            let dated =
                |text: &str| time_alone(text).map_or(text.to_owned(), |time| format!("{} {time}", today.value(0)));
            shared(texts.iter().map(|text| text.map(dated)).collect::<StringViewArray>())
        }))
    }
}

/// A pattern by which Spark reads text.
struct ParsePattern(Pattern);

impl Compiled for ParsePattern {
    fn compile(text: &str) -> Result<Self> {
        let pattern = Pattern::new(text)?;
        match pattern.unreadable_by_spark() {
            Some(reason) => Err(error!("text cannot be read by the date pattern `{text}`").hint(reason)),
            None => Ok(Self(pattern)),
        }
    }
}

fn now(call: &Call) -> Value {
    ScalarValue::TimestampMicrosecond(Some(call.site.clock.timestamp_micros()), Some(call.site.zone().name().into()))
        .into()
}

/// Computes on the wall clock, and gives back an instant if the argument at `at` was one.
fn keeping_kind(call: Call, at: usize, name: &str) -> Result<Value> {
    let is_instant = matches!(call.arguments.get(at), Some(Value { data_type: DataType::Timestamp(_, Some(_)), .. }));
    let site = call.site;
    site.cast(call.forward(name)?, &if is_instant { types::instant(site.zone()) } else { TIMESTAMP })
}

fn parse(call: Call, to: DataType, strictness: Strictness) -> Result<Value> {
    let arguments = call.some(1, &[Any, Any])?;
    let parsed = match &arguments[..] {
        [number, _] if call.name == "try_to_timestamp" && number.data_type.is_numeric() => {
            return Err(error!("a pattern reads text, not {}", number.type_name()).hint("cast it to string"));
        }
        [text, pattern] if !types::is_date_or_time(&text.data_type) => {
            let name = if matches!(to, DataType::Timestamp(_, Some(_))) { "#parse_instant" } else { "#parse_wall" };
            call.site.call(name, vec![text.clone(), pattern.clone(), (strictness == Strictness::Ansi).into()])?
        }
        _ => arguments[0].clone(),
    };
    call.site.cast_as(parsed, &to, strictness)
}

fn read(text: &str, pattern: &Pattern, is_strict: bool) -> Result<Option<Moment>> {
    match pattern.read(text) {
        None if is_strict => Err(error!("{} does not fit the date pattern", names::shown(text))
            .hint("try_to_timestamp gives null for such text")),
        moment => Ok(moment),
    }
}

/// A pattern by which text is written.
struct FormatPattern {
    pattern: Pattern,
    has_offset: bool,
}

impl Compiled for FormatPattern {
    fn compile(text: &str) -> Result<Self> {
        let pattern = Pattern::new(text)?;
        Ok(Self { has_offset: pattern.has_offset(), pattern })
    }
}

impl FormatPattern {
    fn format<'a>(&self, time: Wall, zone: Tz, out: &'a mut String) -> &'a str {
        self.pattern.format(time, if self.has_offset { offset_at_wall(&zone, time) } else { 0 }, out);
        out
    }
}

fn extract(call: Call) -> Result<Value> {
    let [_, time] = call.take([Any, Any])?;
    let name = match call.constant_text(0)?.to_ascii_lowercase().as_str() {
        "year" | "y" | "years" | "yr" | "yrs" => "year",
        "yearofweek" => "#yearofweek",
        "quarter" | "qtr" => "quarter",
        "month" | "mon" | "mons" | "months" => "month",
        "week" | "w" | "weeks" => "weekofyear",
        "day" | "d" | "days" => "day",
        "dayofweek" | "dow" => "dayofweek",
        "dayofweek_iso" | "dow_iso" => "#dayofweek_iso",
        "doy" => "dayofyear",
        "hour" | "h" | "hours" | "hr" | "hrs" => "hour",
        "minute" | "m" | "min" | "mins" | "minutes" => "minute",
        "second" | "s" | "sec" | "seconds" | "secs" => "#seconds",
        other => {
            return Err(Error::unknown(
                "part of a date",
                other,
                ["year", "quarter", "month", "week", "day", "dow", "doy", "hour", "minute", "second"],
            ));
        }
    };
    if is_interval(&time.data_type) {
        return super::intervals::extract(call.site, name, time);
    }
    let part = call.site.call(name, vec![call.coerce(time, Timestamp)?])?;
    if name != "#seconds" {
        return Ok(part);
    }
    Ok(call.site.retype(call.site.cast(part, &DataType::Decimal128(19, 0))?, DataType::Decimal128(8, 6)))
}

fn make_date(year: i32, month: i32, day: i32) -> Result<NaiveDate> {
    NaiveDate::from_ymd_opt(year, month as u32, day as u32)
        .ok_or_else(|| error!("there is no date {year}-{month}-{day}"))
}

fn days_since_monday(epoch_days: i32) -> i32 {
    (epoch_days.rem_euclid(7) + 3) % 7
}

/// Fails unless the day is one that can be printed.
#[inline(always)]
fn in_range(epoch_days: Option<i32>) -> Result<EpochDays> {
    const DAYS: std::ops::RangeInclusive<i32> = NaiveDate::MIN.to_epoch_days()..=NaiveDate::MAX.to_epoch_days();
    epoch_days.filter(|days| DAYS.contains(days)).map(EpochDays).ok_or_else(out_of_range)
}

fn add_days(date: NaiveDate, days: i64) -> Result<NaiveDate> {
    date.checked_add_signed(TimeDelta::days(days)).ok_or_else(out_of_range)
}

fn add_months(time: Wall, months: i64) -> Result<Wall> {
    let size = Months::new(months.unsigned_abs().try_into().map_err(|_| out_of_range())?);
    if months < 0 { time.checked_sub_months(size) } else { time.checked_add_months(size) }.ok_or_else(out_of_range)
}

fn month_number(time: Wall) -> i64 {
    i64::from(time.year()) * 12 + i64::from(time.month())
}

/// What a date or a time is cut back to the start of.
enum Period {
    Year,
    Quarter,
    Month,
    Week,
    /// A day or a part of one.
    Micros(i64),
    Unknown,
}

impl Compiled for Period {
    fn compile(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "year" | "yyyy" | "yy" => Self::Year,
            "quarter" => Self::Quarter,
            "month" | "mm" | "mon" => Self::Month,
            "week" => Self::Week,
            "dd" => Self::Micros(MICROS_PER_DAY),
            other => unit_micros(other).map_or(Self::Unknown, Self::Micros),
        })
    }
}

impl Period {
    /// Returns None unless the period is longer than a day.
    #[inline(always)]
    fn first_day(&self, epoch_days: i32) -> Option<i32> {
        let date = CivilDate::of(epoch_days);
        match self {
            Self::Year => CivilDate { month: 1, day: 1, ..date }.epoch_days(),
            Self::Quarter => CivilDate { month: date.month - (date.month - 1) % 3, day: 1, ..date }.epoch_days(),
            Self::Month => epoch_days.checked_sub(date.day - 1),
            Self::Week => epoch_days.checked_sub(days_since_monday(epoch_days)),
            Self::Micros(_) | Self::Unknown => None,
        }
    }
}

enum Size {
    Months(i64),
    Micros(i64),
}

fn unit_micros(unit: &str) -> Option<i64> {
    Some(match unit {
        "week" => 7 * MICROS_PER_DAY,
        "day" | "dayofyear" => MICROS_PER_DAY,
        "hour" => 3600 * MICROS_PER_SECOND,
        "minute" => 60 * MICROS_PER_SECOND,
        "second" => MICROS_PER_SECOND,
        "millisecond" => 1000,
        "microsecond" => 1,
        _ => return None,
    })
}

impl Compiled for Size {
    fn compile(unit: &str) -> Result<Self> {
        Ok(match unit.to_ascii_lowercase().as_str() {
            "year" => Self::Months(12),
            "quarter" => Self::Months(3),
            "month" => Self::Months(1),
            other if let Some(micros) = unit_micros(other) => Self::Micros(micros),
            _ => bail!("`{unit}` is not a unit of time, such as day or minute"),
        })
    }
}
