//! Ranks records, best first.

use std::cmp::Ordering;

use base::Result;
use base::time::{MICROS_PER_SECOND, Tz};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use serde::{Deserialize, Serialize};
use types::{Caster, Strictness};

use super::Merge;
use super::options::{Rule, Ties};
use super::policy::Terms;
use crate::order::RowOrder;
use crate::reading::Reading;

/// Every step of the ranking but the last, as integers of which the smaller is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// Validity and expiry in the high half, and priority in the low.
    standing: i128,
    time: i64,
}

pub struct Ranking {
    ranks: Vec<Rank>,
    by_value: RowOrder,
    /// The records' times, in some unit; null where they are blank.
    pub times: Int64Array,
}

/// The moment at which validity is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AsOf {
    pub utc_micros: i64,
    /// What the session's zone adds to UTC then. Adding it to instants puts them on one line with wall-clock times.
    pub offset_micros: i64,
}

impl Ranking {
    /// `filled_times` marks the rows whose time is not blank.
    pub fn new(merge: &Merge, batch: &RecordBatch, filled_times: Option<&BooleanBuffer>) -> Result<Self> {
        let rows = batch.num_rows();
        let terms = match (&merge.policy, merge.source) {
            (Some(policy), Some(source)) => policy.terms_of(batch.column(source))?,
            _ => vec![Terms::default(); rows],
        };
        let (times, per_micro) = match merge.time.zip(filled_times) {
            Some((at, filled)) => times(batch.column(at), merge.readings[at].as_ref(), filled, merge.as_of)
                .map_err(|error| error.within(format_args!("column `{}`", batch.schema_ref().field(at).name())))?,
            None => (Int64Array::from_value(0, rows), 1),
        };
        let now = (merge.as_of.utc_micros + merge.as_of.offset_micros).saturating_mul(per_micro);
        let rank = |(time, terms): (Option<i64>, &Terms)| {
            let standing = |expiry: i64| (i128::from(expiry) << 64) + i128::from(terms.priority);
            let Some(time) = time else { return Rank { standing: standing(i64::MAX), time: i64::MAX } };
            let expiry =
                terms.validity.map_or(i64::MAX, |micros| time.saturating_add(micros.saturating_mul(per_micro)));
            let if_valid = if merge.rule == Rule::Expiry { !expiry } else { 0 };
            Rank {
                standing: standing(std::hint::select_unpredictable(expiry >= now, if_valid, i64::MAX)),
                time: if merge.ties == Ties::Newest { !time } else { time },
            }
        };
        let ranks = times.iter().zip(&terms).map(rank).collect();
        Ok(Self { ranks, by_value: RowOrder::default().then_by_value(batch.columns())?, times })
    }

    #[inline]
    pub fn compare(&self, a: usize, b: usize) -> Ordering {
        let (mine, theirs) = (self.ranks[a], self.ranks[b]);
        if mine == theirs {
            return self.by_value.compare(a, b);
        }
        let is_less =
            (mine.standing < theirs.standing) | ((mine.standing == theirs.standing) & (mine.time < theirs.time));
        std::hint::select_unpredictable(is_less, Ordering::Less, Ordering::Greater)
    }
}

/// Returns the records' times on the wall clock, and how many of their ticks make a microsecond.
fn times(
    column: &ArrayRef,
    reading: Option<&Reading>,
    filled: &BooleanBuffer,
    as_of: AsOf,
) -> Result<(Int64Array, i64)> {
    if let Some(reading) = reading {
        let micros = reading.reader().times(&types::views(column)?, filled, |moment, _| {
            Ok(moment.micros() + moment.offset.map_or(0, |_| as_of.offset_micros))
        })?;
        return Ok((micros, 1));
    }
    let nulls = NullBuffer::new(filled.clone());
    let nulls = if nulls.null_count() > 0 { Some(nulls) } else { None };
    let (unit, zone) = match column.data_type() {
        DataType::Timestamp(unit, zone) => (*unit.max(&TimeUnit::Microsecond), zone.clone()),
        _ => (TimeUnit::Microsecond, None),
    };
    let per_micro = types::ticks_per_second(unit) / MICROS_PER_SECOND;
    let shift = zone.as_ref().map_or(0, |_| as_of.offset_micros * per_micro);
    let stamps = Caster::new(Tz::UTC, Strictness::Ansi).cast(column, &DataType::Timestamp(unit, zone))?;
    let ticks = cast(&stamps, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>().values().iter().map(|ticks| ticks.saturating_add(shift));
    Ok((Int64Array::new(ticks.collect(), nulls), per_micro))
}
