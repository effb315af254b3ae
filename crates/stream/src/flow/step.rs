//! The nodes of a plan that remember something from one micro-batch to the next.

use std::sync::Arc;

use base::{Result, error};
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::LogicalPlan;
use operators::{Streaming, streaming};
use runtime::plan::{self, column};

use super::lineage::{EventTime, Lineage};
use super::support::{Flow, Mode, flow_of};
use super::watermark::{Mark, micros};
use crate::state::NEVER;
use crate::table::StreamTable;

pub enum Step {
    Source(Arc<StreamTable>),
    Watermark(Mark),
    /// A deduplication, with the positions of its keys among the node's own columns.
    Distinct(Vec<usize>, Option<Expiry>),
    Aggregate(Option<Expiry>),
}

/// When a key may be forgotten: once the watermark has passed the time in one of the node's columns, plus `after`.
#[derive(Clone, Copy)]
pub struct Expiry {
    column: usize,
    kind: EventTime,
    after: i64,
}

impl Expiry {
    /// Returns a function that gives, for each row, the last event time at which its key matters.
    pub fn of_rows(expiry: Option<Self>, columns: &[ArrayRef]) -> Result<impl Fn(usize) -> i64 + use<>> {
        let times = expiry.map(|Self { column, kind, .. }| match kind {
            EventTime::Moment => micros(&columns[column]),
            EventTime::Window => micros(columns[column].as_struct().column(1)),
        });
        // A window does not hold its end.
        let after = expiry.map_or(0, |expiry| expiry.after - i64::from(expiry.kind == EventTime::Window));
        let times = times.transpose()?;
        Ok(move |row| match &times {
            Some(times) if times.is_valid(row) => times.value(row).saturating_add(after),
            _ => NEVER,
        })
    }

    /// Returns an expiry based on the first of the `candidates` that holds the event time. They are columns of the
    /// node.
    fn find(node: &LogicalPlan, candidates: impl IntoIterator<Item = usize>, after: i64) -> Option<Self> {
        let lineage = Lineage::of(node);
        candidates.into_iter().find_map(|at| {
            let kind = lineage.event_time(&column(node.schema().field(at).name()))?;
            Some(Self { column: at, kind, after })
        })
    }
}

impl Step {
    pub fn of(node: &LogicalPlan, mode: Mode) -> Result<Option<Self>> {
        if let Some(source) = StreamTable::of(node) {
            return Ok(Some(Self::Source(source)));
        }
        if !matches!(node.inputs()[..], [input] if flow_of(input, mode)? == Flow::Rows) {
            return Ok(None);
        }
        let width = node.schema().fields().len();
        let distinct = |keys: Vec<usize>| Self::Distinct(keys.clone(), Expiry::find(node, keys, 0));
        Ok(match (node, streaming(node)) {
            (LogicalPlan::Filter(filter), _) => Mark::of(filter).map(Self::Watermark),
            (LogicalPlan::Aggregate(_), _) if mode == Mode::Complete => Some(Self::Aggregate(None)),
            (LogicalPlan::Aggregate(aggregate), _) if !aggregate.aggr_expr.is_empty() => {
                let expiry = Expiry::find(node, 0..aggregate.group_expr.len(), 0);
                if expiry.is_none() && mode == Mode::Append {
                    return Err(error!("in append mode a group is written once, when it is finished, and these groups never are")
                        .hint(r#"save with mode="update" or "complete", or group by a `window` of a column that has a `!watermark`"#));
                }
                Some(Self::Aggregate(expiry))
            }
            (LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_), _) => Some(distinct((0..width).collect())),
            (_, Some(Streaming::FirstOfEachKey { keys, within })) => {
                let keys =
                    keys.iter().map(|key| node.schema().as_arrow().index_of(key)).collect::<Result<Vec<_>, _>>()?;
                let Some(within) = within else { return Ok(Some(distinct(keys))) };
                let expiry = Expiry::find(node, 0..width, within).ok_or_else(|| {
                    error!("`within` needs the event time")
                        .hint("put `!watermark` before `!distinct`, and keep its column unchanged")
                })?;
                Some(Self::Distinct(keys, Some(expiry)))
            }
            _ => None,
        })
    }

    pub fn expires_keys(&self) -> bool {
        matches!(self, Self::Distinct(_, Some(_)) | Self::Aggregate(Some(_)))
    }
}

/// A plan's steps, each after those that it reads from.
#[derive(Default)]
pub struct Outline {
    pub sources: Vec<Arc<StreamTable>>,
    /// Each watermark, with the position of its source in `sources`.
    pub marks: Vec<(Mark, usize)>,
    pub time_type: Option<DataType>,
    last_source: usize,
}

impl Outline {
    pub fn of(plan: &LogicalPlan, mode: Mode) -> Result<Self> {
        if flow_of(plan, mode)? != Flow::Whole && mode == Mode::Complete {
            return Err(error!("complete mode needs an aggregate").hint("leave `mode` out"));
        }
        let mut outline = Self::default();
        outline.add(plan, mode)?;
        Ok(outline)
    }

    fn add(&mut self, node: &LogicalPlan, mode: Mode) -> Result<()> {
        node.inputs().into_iter().filter(|input| plan::is_stream(input)).try_for_each(|input| self.add(input, mode))?;
        let Some(step) = Step::of(node, mode)? else { return Ok(()) };
        match step {
            Step::Source(source) => match self.sources.iter().position(|known| known.name == source.name) {
                Some(at) if Arc::ptr_eq(&self.sources[at], &source) => self.last_source = at,
                Some(_) => {
                    return Err(
                        error!("{} is loaded twice", source.name).hint("load it once, and use that table twice")
                    );
                }
                None => {
                    self.last_source = self.sources.len();
                    self.sources.push(source);
                }
            },
            Step::Watermark(mark) => {
                let kind = node.schema().field_with_unqualified_name(&mark.time)?.data_type();
                let is_instant = |kind: &DataType| matches!(kind, DataType::Timestamp(_, Some(_)));
                if is_instant(self.time_type.get_or_insert(kind.clone())) != is_instant(kind) {
                    return Err(error!("one watermark is on wall-clock times and another on instants")
                        .hint("cast both columns to one type first"));
                }
                self.marks.push((mark, self.last_source));
            }
            _ => {}
        }
        Ok(())
    }
}
