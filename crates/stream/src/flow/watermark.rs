//! The watermark: an event time before which no more rows are expected.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::options::{Micros, Name};
use base::time::{Clock, MICROS_PER_DAY};
use base::{Result, error, options};
use connector::{PARTITION_SHIFT, Partition};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Filter, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use operators::Ordered;
use runtime::plan::{self, column};
use serde::{Deserialize, Serialize};

/// The watermark of a stream that has none yet.
pub const NONE: i64 = i64::MIN;

options! {
    pub struct WatermarkOptions {
        /// The event time: a timestamp or a date.
        "eventTimeCol" time: Name,
        /// How far the watermark stays behind the latest event time, such as `"10 minutes"`.
        "delayThreshold" delay: Micros,
        /// A partition that is caught up, and has been silent this long, no longer holds the watermark back.
        "idleTimeout" idle_timeout: Micros = "5 minutes",
        /// A row dated further than this past the clock does not move the watermark.
        "maxAhead" max_ahead: Micros = "1 day",
    }
}

/// A `!watermark` in a plan.
#[derive(Clone)]
pub struct Mark {
    pub time: String,
    position: String,
    limits: Marker,
}

/// Marks a watermark by posing as a filter's condition, which other steps see through. A job replaces that filter
/// before it runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Marker {
    delay: i64,
    idle_timeout: Duration,
    max_ahead: i64,
    signature: Signature,
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        "watermark"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        Err(runtime::external(error!("a watermark works only in a stream that is saved")))
    }
}

/// Adds a watermark to a stream's plan. An ordinary table stays as it is, since none of its rows is late.
pub fn watermark(input: LogicalPlan, options: &WatermarkOptions) -> Result<LogicalPlan> {
    let field = types::find(input.schema().fields(), "column", &options.time)?.1;
    if !types::is_date_or_time(field.data_type()) {
        return Err(error!(
            "the event time must be a timestamp or a date, and `{}` is {}",
            field.name(),
            types::name(field.data_type())
        )
        .hint("give it that type in the `schema`, or cast it in a `select` first")
        .at(options.time.span));
    }
    if !plan::is_stream(&input) {
        return Ok(input);
    }
    let ordered = Ordered::of(&input)?;
    let is_union = input.exists(|node| Ok(matches!(node, LogicalPlan::Union(_)) && plan::is_stream(node)))?;
    let Some((position, _)) = ordered.keys.first().filter(|_| !is_union) else {
        return Err(error!("a watermark must know each row's partition, which a union or a grouping has lost")
            .hint("put `!watermark` before that step, on each stream"));
    };
    let marker = Marker {
        delay: options.delay.0,
        idle_timeout: options.idle_timeout.into(),
        max_ahead: options.max_ahead.0,
        signature: Signature::any(2, Volatility::Volatile),
    };
    let condition = ScalarUDF::from(marker).call(vec![column(field.name()), column(position)]);
    plan::project(LogicalPlan::Filter(Filter::try_new(condition, Arc::new(ordered.plan))?), plan::columns(&input))
}

/// Converts timestamps or dates to microseconds.
pub fn micros(times: &ArrayRef) -> Result<Int64Array> {
    Ok(match times.data_type() {
        DataType::Timestamp(_, zone) => {
            let times = cast(times, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
            cast(&times, &DataType::Int64)?.as_primitive().clone()
        }
        _ => cast(times, &DataType::Date32)?
            .as_primitive::<Date32Type>()
            .unary(|days| i64::from(days).saturating_mul(MICROS_PER_DAY)),
    })
}

/// How far a stream has come in event time. Checkpoints store it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub watermark: i64,
    /// For each mark, each partition's latest event time.
    latest: Vec<BTreeMap<String, i64>>,
    /// When each partition last gave an event time, by the mark's number and the partition's name.
    #[serde(skip)]
    heard: HashMap<(usize, String), Instant>,
    #[serde(skip, default = "Instant::now")]
    started: Instant,
}

impl Default for Progress {
    fn default() -> Self {
        Self { watermark: NONE, latest: Vec::new(), heard: HashMap::new(), started: Instant::now() }
    }
}

impl Mark {
    pub fn of(filter: &Filter) -> Option<Self> {
        let Expr::ScalarFunction(call) = &filter.predicate else { return None };
        let name = |at: usize| Some(call.args.get(at)?.try_as_col()?.name.clone());
        Some(Self { limits: call.func.inner().downcast_ref::<Marker>()?.clone(), time: name(0)?, position: name(1)? })
    }
}

impl Progress {
    /// Records the event times of the rows that pass the mark with this `number`, and returns which rows are late.
    pub fn observe(
        &mut self,
        number: usize,
        mark: &Mark,
        batch: &RecordBatch,
        partitions: &[Partition],
        now: Clock,
    ) -> Result<BooleanArray> {
        let column = |name: &str| Ok::<_, base::Error>(batch.column(batch.schema_ref().index_of(name)?));
        let times = micros(column(&mark.time)?)?;
        let positions = column(&mark.position)?.as_primitive::<Int64Type>();
        let is_instant = matches!(column(&mark.time)?.data_type(), DataType::Timestamp(_, Some(_)));
        let now = if is_instant { now.timestamp_micros() } else { now.naive_local().and_utc().timestamp_micros() };
        let (furthest, mut latest) = (now.saturating_add(mark.limits.max_ahead), vec![NONE; partitions.len()]);
        for (time, position) in times.iter().zip(positions.values()) {
            let partition = &mut latest[if partitions.len() == 1 { 0 } else { (position >> PARTITION_SHIFT) as usize }];
            *partition = time.filter(|time| *time <= furthest).unwrap_or(NONE).max(*partition);
        }
        self.latest.resize_with(self.latest.len().max(number + 1), BTreeMap::new);
        for (partition, time) in partitions.iter().zip(latest).filter(|(_, time)| *time != NONE) {
            let known = self.latest[number].entry(partition.name.clone()).or_insert(time);
            *known = time.max(*known);
            self.heard.insert((number, partition.name.clone()), Instant::now());
        }
        Ok((0..times.len()).map(|row| Some(times.is_valid(row) && times.value(row) < self.watermark)).collect())
    }

    /// Returns the next watermark, given each mark with its source's partitions. It never moves back.
    pub fn next<'a>(&self, marks: impl Iterator<Item = (&'a Mark, &'a [Partition])>) -> i64 {
        let bounds = marks.enumerate().flat_map(|(number, (mark, partitions))| {
            let is_idle = move |partition: &Partition| {
                let heard = self.heard.get(&(number, partition.name.clone())).unwrap_or(&self.started);
                partition.caught_up_at.is_some_and(|at| at.saturating_duration_since(*heard) > mark.limits.idle_timeout)
            };
            let latest = move |partition: &Partition| self.latest.get(number)?.get(&partition.name).copied();
            let active = partitions.iter().filter(move |partition| !is_idle(partition));
            active.map(move |partition| latest(partition).unwrap_or(NONE).saturating_sub(mark.limits.delay))
        });
        bounds.min().unwrap_or(NONE).max(self.watermark)
    }
}
