//! The built-in date variables: `today` and its kin, and chains such as `date.minusDays(3).toString("yyyyMMdd")`.

use base::time::{Clock, Pattern};
use base::{Error, Result, error};
use chrono::{Datelike, Months, NaiveDateTime, NaiveTime, Offset, TimeDelta};

/// The variables that name a day, each with its distance from today in days.
pub const DAYS: [(&str, i64); 4] = [("today", 0), ("yesterday", -1), ("tomorrow", 1), ("theDayBeforeYesterday", -2)];

const UNITS: [&str; 7] = ["Years", "Months", "Weeks", "Days", "Hours", "Minutes", "Seconds"];
const OTHER_METHODS: [&str; 5] =
    ["toString", "withDayOfMonth", "withDayOfWeek", "withMonthOfYear", "withTimeAtStartOfDay"];

/// Returns the value of `expression`, or None if it is not a date variable.
pub fn value(expression: &str, clock: &Clock) -> Option<Result<String>> {
    let now = clock.naive_local();
    if let Some((_, days)) = DAYS.iter().find(|(name, _)| name.eq_ignore_ascii_case(expression)) {
        return Some(Ok((now.date() + TimeDelta::days(*days)).to_string()));
    }
    let chain = expression.strip_prefix("date.").filter(|chain| chain.ends_with(')'))?;
    Some(follow(chain, now, clock.offset().fix().local_minus_utc()))
}

fn follow(mut chain: &str, mut time: NaiveDateTime, offset: i32) -> Result<String> {
    while let Some((method, rest)) = chain.split_once('(') {
        if method == "toString" {
            let pattern = rest.trim_end_matches(')').trim().trim_matches('\\');
            let pattern = pattern.get(1..pattern.len().saturating_sub(1)).unwrap_or("yyyy-MM-dd");
            let mut text = String::new();
            Pattern::new(pattern.trim_end_matches('\\'))?.format(time, offset, &mut text);
            return Ok(text);
        }
        let (argument, rest) = rest.split_once(')').unwrap_or((rest, ""));
        let moved = apply(time, method, argument.trim())?;
        time = moved.ok_or_else(|| error!("`{method}({argument})` gives no date"))?;
        chain = rest.trim_start_matches('.');
    }
    Ok(time.date().to_string())
}

fn apply(time: NaiveDateTime, method: &str, argument: &str) -> Result<Option<NaiveDateTime>> {
    let count = || argument.parse::<i32>().map_err(|_| error!("`{method}` takes a whole number"));
    let add = |seconds: i64| time.checked_add_signed(TimeDelta::seconds(seconds));
    let add_months = |months: i64| {
        let size = Months::new(months.unsigned_abs().try_into().ok()?);
        if months < 0 { time.checked_sub_months(size) } else { time.checked_add_months(size) }
    };
    let signed = [("plus", 1), ("minus", -1)].iter().find_map(|(verb, sign)| Some((method.strip_prefix(verb)?, *sign)));
    let (name, sign) = signed.unwrap_or((method, 0i64));
    Ok(match (name, sign != 0) {
        ("Years", true) => add_months(sign * i64::from(count()?) * 12),
        ("Months", true) => add_months(sign * i64::from(count()?)),
        ("Weeks", true) => add(sign * i64::from(count()?) * 7 * 86_400),
        ("Days", true) => add(sign * i64::from(count()?) * 86_400),
        ("Hours", true) => add(sign * i64::from(count()?) * 3600),
        ("Minutes", true) => add(sign * i64::from(count()?) * 60),
        ("Seconds", true) => add(sign * i64::from(count()?)),
        ("withDayOfMonth", _) => time.with_day(count()? as u32),
        ("withMonthOfYear", _) => time.with_month(count()? as u32),
        ("withDayOfWeek", _) => add((i64::from(count()?) - i64::from(time.weekday().number_from_monday())) * 86_400),
        ("withTimeAtStartOfDay", _) => Some(time.date().and_time(NaiveTime::MIN)),
        _ => {
            let moves = UNITS.iter().flat_map(|unit| [format!("plus{unit}"), format!("minus{unit}")]);
            return Err(Error::unknown("date method", method, moves.chain(OTHER_METHODS.map(String::from))));
        }
    })
}
