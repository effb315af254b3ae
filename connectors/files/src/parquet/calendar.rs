//! Spark 2's calendar, which is Julian before 15 October 1582 and knows no zone's offsets before 1900.
//!
//! Its files count days and microseconds by that calendar. A load rebases them, as Spark 3 does, so that they show the
//! dates and times that were written.

use base::time::{Tz, offset_at_wall};
use base::{Result, error};
use chrono::{DateTime, NaiveDate, NaiveTime};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::parquet::basic::{ConvertedType, Type};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::statistics::Statistics;
use runtime::private_name;

const SECONDS_PER_DAY: i64 = 86_400;
/// 15 October 1582, in days since 1970.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// The start of 1900, in seconds since 1970.
const FIRST_ZONED_SECOND: i64 = -2_208_988_800;

/// Says which of a file's values need rebasing.
#[derive(Clone, Copy, Default)]
pub struct Legacy {
    pub dates: bool,
    /// The zone in which the instants were written, or None if they need no rebasing.
    pub instants: Option<Tz>,
}

impl Legacy {
    /// Reads the footer's key-value metadata. Like Spark, it assumes `session_zone` for a file that names no zone.
    pub fn of(footer: &ParquetMetaData, session_zone: Tz) -> Result<Self> {
        let note = |name: &str| {
            let mut notes = footer.file_metadata().key_value_metadata().into_iter().flatten();
            let found = notes.find(|note| note.key.strip_prefix("org.apache.spark.") == Some(name));
            found.map(|note| note.value.as_deref().unwrap_or_default())
        };
        // Spark has noted its version since 2.4.6. Other programs copy its schema note, but not its writer's name.
        let is_old_spark = note("sql.parquet.row.metadata").is_some()
            && footer.file_metadata().created_by().is_some_and(|writer| writer.starts_with("parquet-mr"));
        let is_before = |version: &str| note("version").map_or(is_old_spark, |own| own < version);
        let is_legacy = is_before("3.0.0") || note("legacyDateTime").is_some();
        let is_int96_legacy = is_before("3.1.0") || note("legacyINT96").is_some();

        let mut legacy = Self::default();
        let mut has_instants = false;
        for chunk in footer.row_groups().iter().flat_map(|group| group.columns()) {
            let may_precede = |limit: i64| is_legacy && min_value(chunk).is_none_or(|min| min < limit);
            match chunk.column_descr().converted_type() {
                ConvertedType::DATE => legacy.dates |= may_precede(FIRST_GREGORIAN_DAY.into()),
                ConvertedType::TIMESTAMP_MILLIS => has_instants |= may_precede(FIRST_ZONED_SECOND * 1000),
                ConvertedType::TIMESTAMP_MICROS => has_instants |= may_precede(FIRST_ZONED_SECOND * 1_000_000),
                _ => has_instants |= is_int96_legacy && chunk.column_type() == Type::INT96,
            }
        }
        if has_instants {
            legacy.instants = Some(note("timeZone").map_or(Ok(session_zone), zone_named)?);
        }
        Ok(legacy)
    }

    pub fn is_any(&self) -> bool {
        self.dates || self.instants.is_some()
    }

    /// Returns the columns in which a scan gives each row its file's [`Self::values`].
    pub fn fields() -> [FieldRef; 2] {
        [
            types::field(private_name!("legacy dates"), DataType::Boolean),
            types::field(private_name!("legacy zone"), DataType::Utf8),
        ]
    }

    pub fn values(&self) -> [ScalarValue; 2] {
        [self.dates.into(), ScalarValue::Utf8(self.instants.map(|zone| zone.name().into()))]
    }
}

fn min_value(chunk: &ColumnChunkMetaData) -> Option<i64> {
    match chunk.statistics()? {
        Statistics::Int32(bounds) => bounds.min_opt().map(|min| i64::from(*min)),
        Statistics::Int64(bounds) => bounds.min_opt().copied(),
        _ => None,
    }
}

/// Looks up a zone by Java's name for it, which may be an offset such as `GMT+08:00`.
pub fn zone_named(name: &str) -> Result<Tz> {
    let offset = name.trim_start_matches(char::is_alphabetic).trim_end_matches(":00");
    match (name.parse(), offset.parse::<i32>()) {
        (Ok(zone), _) => Some(zone),
        _ if name == "Z" => Some(Tz::UTC),
        // These names have the opposite sign.
        (_, Ok(hours)) => format!("Etc/GMT{:+}", hours.saturating_neg()).parse().ok(),
        _ => None,
    }
    .ok_or_else(|| error!("its times are in Spark 2's calendar, and in the unknown zone `{name}`"))
}

/// Returns the day that has the same year, month and day in the Gregorian calendar. Both count from 1970.
pub fn rebase_day(day: i32) -> Option<i32> {
    if day >= FIRST_GREGORIAN_DAY {
        return Some(day);
    }
    // The Julian calendar repeats every four years. Years start in March here, so that a leap day comes last.
    const DAYS_FROM_MARCH_OF_YEAR_0: i64 = 719_470;
    let since = i64::from(day) + DAYS_FROM_MARCH_OF_YEAR_0;
    let year = (4 * since + 3).div_euclid(1461);
    let day_of_year = since - (1461 * year).div_euclid(4);
    // A leap day that the Gregorian calendar lacks becomes 1 March, as in Spark.
    let march = NaiveDate::from_ymd_opt(i32::try_from(year).ok()?, 3, 1)?.and_time(NaiveTime::MIN);
    i32::try_from(march.and_utc().timestamp() / SECONDS_PER_DAY + day_of_year).ok()
}

/// Returns the instant at which clocks in `zone` show what Spark 2 showed. Both are in ticks since 1970.
pub fn rebase_instant(ticks: i64, ticks_per_second: i64, zone: Tz) -> Option<i64> {
    let second = ticks.div_euclid(ticks_per_second);
    if second >= FIRST_ZONED_SECOND {
        return Some(ticks);
    }
    let offset_at = |wall| Some(i64::from(offset_at_wall(&zone, DateTime::from_timestamp(wall, 0)?.naive_utc())));
    // Java's old classes apply a zone's present standard offset to all times before 1900.
    const JANUARY_2030: i64 = 1_894_000_000;
    let wall = second + offset_at(JANUARY_2030)?.min(offset_at(JANUARY_2030 + 182 * SECONDS_PER_DAY)?);
    let day = rebase_day(i32::try_from(wall.div_euclid(SECONDS_PER_DAY)).ok()?)?;
    let wall = i64::from(day) * SECONDS_PER_DAY + wall.rem_euclid(SECONDS_PER_DAY);
    ticks.checked_add((wall - offset_at(wall)? - second).checked_mul(ticks_per_second)?)
}
