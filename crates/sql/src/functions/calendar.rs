//! Converts between a date's number of days and its year, month and day, with no table and no branch.
//!
//! The formulas are those of Cassio Neri and Lorenz Schneider, "Euclidean affine functions and their application to
//! calendar algorithms" (2023). They count years from March, which puts the leap day last.

/// The calendar repeats after this many years, or this many days.
const ERA_YEARS: i64 = 400;
const ERA_DAYS: i64 = 146_097;
/// Counting from so many eras before the year 0 keeps every date's number positive.
const EARLIER_ERAS: i64 = 15_000;
/// The number of 1970-01-01.
const EPOCH: i64 = 719_468 + EARLIER_ERAS * ERA_DAYS;

#[derive(Clone, Copy)]
pub struct CivilDate {
    pub year: i32,
    pub month: i32,
    pub day: i32,
}

impl CivilDate {
    #[inline(always)]
    pub fn of(epoch_days: i32) -> Self {
        let quarter_days = 4 * (i64::from(epoch_days) + EPOCH) as u64 + 3;
        let (century, in_century) = (quarter_days / ERA_DAYS as u64, (quarter_days % ERA_DAYS as u64) as u32 | 3);
        let (year, day_of_year) = (in_century / 1461, in_century % 1461 / 4);
        let month_and_day = 2141 * day_of_year + 197_913;
        let is_next_year = day_of_year >= 306;
        Self {
            year: (100 * century as i64 + i64::from(year) - EARLIER_ERAS * ERA_YEARS) as i32 + i32::from(is_next_year),
            month: (month_and_day >> 16) as i32 - 12 * i32::from(is_next_year),
            day: ((month_and_day & 0xffff) / 2141) as i32 + 1,
        }
    }

    /// Returns None if the date is out of range.
    #[inline(always)]
    pub fn epoch_days(self) -> Option<i32> {
        let is_early = self.month <= 2;
        let year = u64::try_from(i64::from(self.year) - i64::from(is_early) + EARLIER_ERAS * ERA_YEARS).ok()?;
        let month = (self.month + 12 * i32::from(is_early)) as u64;
        let days = 1461 * year / 4 - year / 100 + year / 400 + (979 * month - 2919) / 32;
        (days as i64 + i64::from(self.day) - 1 - EPOCH).try_into().ok()
    }

    #[inline(always)]
    pub fn days_in_month(self) -> i32 {
        let is_leap = self.year & if self.year % 100 == 0 { 15 } else { 3 } == 0;
        if self.month == 2 { 28 + i32::from(is_leap) } else { 30 | (self.month ^ (self.month >> 3)) }
    }

    /// Returns the same day of a later month, or that month's last day.
    #[inline(always)]
    pub fn after_months(self, months: i32) -> Self {
        let number = i64::from(self.year) * 12 + i64::from(self.month - 1) + i64::from(months);
        let later = Self { year: number.div_euclid(12) as i32, month: number.rem_euclid(12) as i32 + 1, ..self };
        Self { day: self.day.min(later.days_in_month()), ..later }
    }
}
