//! Dates and times as text, and the clock of a run.

mod pattern;
mod written;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone, Utc};
pub use chrono_tz::Tz;
pub use pattern::Pattern;
pub use written::{DateFields, DateOrder, WrittenDate, parse_clock};

use crate::options::Value;
use crate::{Error, Result, Text, error, names};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// A date or a time as it was spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub wall: NaiveDateTime,
    /// Seconds east of UTC. Without an offset this is wall-clock time, which is never shifted.
    pub offset: Option<i32>,
    pub has_time: bool,
}

impl Moment {
    pub fn now() -> Self {
        Self { wall: Utc::now().naive_utc(), offset: Some(0), has_time: true }
    }

    /// Reads year-first spellings, padded or not: `2024-01-05`, `2024/1/5 9:03`, `2024-01-05T09:03:00.25+08:00`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut scan = Scan(text.trim_ascii().as_bytes());
        let year = scan.digits(4, 4)?;
        let separator = scan.any(b"-/.")?;
        let month = scan.digits(1, 2)?;
        scan.any(&[separator])?;
        let date = NaiveDate::from_ymd_opt(year as i32, month, scan.digits(1, 2)?)?;
        if scan.0.is_empty() {
            return Some(Self { wall: date.into(), offset: None, has_time: false });
        }
        scan.any(b" Tt")?;
        let hour = scan.digits(1, 2)?;
        let mut part = || if scan.any(b":").is_some() { scan.digits(1, 2) } else { Some(0) };
        let (minute, second) = (part()?, part()?);
        let nanos = if scan.any(b".").is_some() { scan.fraction(9)? } else { 0 };
        let wall = date.and_time(NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)?);
        let offset = match scan.0.trim_ascii_start() {
            [] => None,
            zone => Some(zone_offset(str::from_utf8(zone).ok()?, wall)?),
        };
        Some(Self { wall, offset, has_time: true })
    }

    /// Returns the microseconds since 1970: on the wall clock, or in UTC if there is an offset.
    pub fn micros(&self) -> i64 {
        self.wall.and_utc().timestamp_micros() - i64::from(self.offset.unwrap_or(0)) * MICROS_PER_SECOND
    }

    /// Whether [`Self::micros`] keeps every digit.
    pub fn fits_micros(&self) -> bool {
        self.wall.and_utc().timestamp_subsec_nanos().is_multiple_of(1000)
    }

    /// Returns the instant. A time without an offset is read in `zone`.
    pub fn instant<Z: TimeZone>(&self, zone: &Z) -> DateTime<Z> {
        let offset = self.offset.unwrap_or_else(|| offset_at_wall(zone, self.wall));
        zone.from_utc_datetime(&(self.wall - TimeDelta::seconds(offset.into())))
    }

    pub fn days(&self) -> i32 {
        self.wall.and_utc().timestamp().div_euclid(86_400) as i32
    }
}

impl Value for Moment {
    fn parse(text: &Text) -> Result<Self> {
        Self::parse(text).or_else(|| WrittenDate::parse(text)?.moment(None)).ok_or_else(|| not_a_time(text))
    }
}

pub fn not_a_time(text: &str) -> Error {
    error!("{} is not a date or a time", names::shown(text))
        .hint("times are spelt year first, as in 2024-01-31 09:30:00; for another spelling, load with `schema` and `dateFormat` or `timestampFormat`, or use to_timestamp")
}

/// Returns the offset in force at a wall-clock time. A repeated or skipped hour takes the offset from before the
/// change.
pub fn offset_at_wall<Z: TimeZone>(zone: &Z, wall: NaiveDateTime) -> i32 {
    let before = || zone.offset_from_utc_datetime(&wall.checked_sub_signed(TimeDelta::days(1)).unwrap_or(wall));
    zone.offset_from_local_datetime(&wall).earliest().unwrap_or_else(before).fix().local_minus_utc()
}

/// Returns the offset that `Z`, `+08:00`, `UTC-3` or `Asia/Shanghai` has at a wall-clock time.
fn zone_offset(zone: &str, wall: NaiveDateTime) -> Option<i32> {
    fixed_offset(zone).or_else(|| Some(offset_at_wall(&zone.parse::<Tz>().ok()?, wall)))
}

/// Parses `Z`, `+08:00`, `-0330` or `GMT+8` into seconds east of UTC.
pub fn fixed_offset(zone: &str) -> Option<i32> {
    let signed = ["UTC", "GMT", "Z", "z"].iter().find_map(|name| zone.strip_prefix(name));
    if signed == Some("") {
        return Some(0);
    }
    let mut scan = Scan(signed.unwrap_or(zone).as_bytes());
    let seconds = scan.offset()?;
    scan.0.is_empty().then_some(seconds)
}

/// Parses a length of time, such as `5 minutes` or `1 day 12 hours`, into microseconds.
pub fn parse_duration(text: &str) -> Result<i64> {
    const UNITS: [(&[&str], i64); 7] = [
        (&["microsecond", "us"], 1),
        (&["millisecond", "ms"], 1000),
        (&["second", "sec", "s"], MICROS_PER_SECOND),
        (&["minute", "min", "m"], 60 * MICROS_PER_SECOND),
        (&["hour", "h"], 3600 * MICROS_PER_SECOND),
        (&["day", "d"], MICROS_PER_DAY),
        (&["week", "w"], 7 * MICROS_PER_DAY),
    ];
    let lower = text.to_ascii_lowercase();
    let mut rest = lower.trim().trim_start_matches("interval").trim_start();
    let mut part = || {
        let (count, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let tail = tail.trim_start();
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len()));
        let named = |unit: &str| UNITS.iter().find(|(spellings, _)| spellings.contains(&unit));
        let (_, micros) = named(unit).or_else(|| named(unit.strip_suffix('s')?))?;
        rest = tail.trim_start();
        Some(((count.parse::<f64>().ok()? * *micros as f64).round() as i64, rest.is_empty()))
    };
    let mut total = 0i64;
    while let Some((micros, is_last)) = part() {
        total = total.saturating_add(micros);
        if is_last {
            return Ok(total);
        }
    }
    Err(error!("{} is not a length of time", names::shown(text))
        .hint("write it as \"5 minutes\" or \"1 day 12 hours\"; the longest unit is a week"))
}

/// The moment at which a run started, in the session's zone.
pub type Clock = DateTime<Tz>;

/// Returns the zone that `TZ` names, or else the system's zone, or else UTC.
pub fn machine_zone() -> Tz {
    let named = std::env::var("TZ").ok().and_then(|name| name.trim_start_matches(':').parse().ok());
    named.or_else(|| iana_time_zone::get_timezone().ok()?.parse().ok()).unwrap_or(Tz::UTC)
}

/// Returns the zone that Java means by a name of three letters.
pub fn short_zone(name: &str) -> Option<&'static str> {
    const ZONES: &str = "ACT Australia/Darwin AET Australia/Sydney AGT America/Argentina/Buenos_Aires ART Africa/Cairo \
        AST America/Anchorage BET America/Sao_Paulo BST Asia/Dhaka CAT Africa/Harare CNT America/St_Johns \
        CST America/Chicago CTT Asia/Shanghai EAT Africa/Addis_Ababa ECT Europe/Paris IET America/Indiana/Indianapolis \
        IST Asia/Kolkata JST Asia/Tokyo MIT Pacific/Apia NET Asia/Yerevan NST Pacific/Auckland PLT Asia/Karachi \
        PNT America/Phoenix PRT America/Puerto_Rico PST America/Los_Angeles SST Pacific/Guadalcanal VST Asia/Ho_Chi_Minh";
    ZONES.split(' ').skip_while(|word| name.len() != 3 || *word != name).nth(1)
}

/// Parses a zone's name, or an offset of whole hours.
pub fn parse_zone(name: &str) -> Result<Tz> {
    // The signs in `Etc/GMT` names are the reverse of ISO 8601's.
    let hours = fixed_offset(name).filter(|seconds| seconds % 3600 == 0).map(|seconds| -seconds / 3600);
    let spelt = hours.map_or_else(|| short_zone(name).unwrap_or(name).to_owned(), |hours| format!("Etc/GMT{hours:+}"));
    spelt.parse().map_err(|_| Error::unknown("time zone", name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name())))
}

/// The bytes of a time that are still to be read.
struct Scan<'a>(&'a [u8]);

impl Scan<'_> {
    fn any(&mut self, of: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| of.contains(first))?;
        self.0 = rest;
        Some(*first)
    }

    fn digits(&mut self, min: usize, max: usize) -> Option<u32> {
        let count = self.0.iter().take(max.min(9)).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        (count >= min).then(|| digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')))
    }

    /// Reads the digits after a decimal point as nanoseconds.
    fn fraction(&mut self, max: usize) -> Option<u32> {
        let before = self.0.len();
        Some(self.digits(1, max)? * 10u32.pow(9 - (before - self.0.len()) as u32))
    }

    fn offset(&mut self) -> Option<i32> {
        let sign = if self.any(b"+-")? == b'-' { -1 } else { 1 };
        let mut seconds = self.digits(1, 2).filter(|hours| *hours <= 18)? * 3600;
        for unit in [60, 1] {
            let has_colon = self.any(b":").is_some();
            if has_colon || self.0.first().is_some_and(u8::is_ascii_digit) {
                seconds += self.digits(2 - usize::from(has_colon), 2).filter(|count| *count < 60)? * unit;
            }
        }
        Some(sign * seconds as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn year_first_spellings_are_read_and_others_are_not() {
        let micros = |text| Moment::parse(text).map(|moment| moment.micros());
        assert_eq!(micros("1970-1-2"), Some(MICROS_PER_DAY));
        assert_eq!(micros(" 1970/01/01 0:01 "), Some(60_000_000));
        assert_eq!(micros("1970-01-01T08:00:00.25+08:00"), Some(250_000));
        assert_eq!(micros("1970-01-01 08:00:00 Asia/Shanghai"), Some(0));
        for text in ["01/02/2024", "2024-02-30", "2024-01-01 25:00", "2024-01-01 10:00 PM", "2024", ""] {
            assert_eq!(micros(text), None, "{text}");
        }
    }

    #[test]
    fn lengths_of_time_add_their_parts() {
        assert_eq!(parse_duration("1 day 1.5 Hours").unwrap(), MICROS_PER_DAY + 5_400_000_000);
        assert_eq!(parse_duration("250ms").unwrap(), 250_000);
        for text in ["5", "1 month", "-1 day", "day", ""] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
