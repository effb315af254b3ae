//! What a grouping does with one bucket, which holds either input rows or states.

use std::ops::Range;
use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use futures::StreamExt;
use operators::keyed::{Batches, Bucket, Groups, Keyed, pick};
use types::numbered_batch;

use super::Aggregation;
use super::call::{Accumulator, Call};
use crate::columns::take_rows;

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// The keys and each call's state, for a later stage to merge.
    States,
    Results,
}

impl Output {
    fn of(
        self,
        aggregation: &Aggregation,
        mut columns: Vec<ArrayRef>,
        accumulators: Vec<Box<dyn Accumulator>>,
        groups: usize,
    ) -> Result<RecordBatch> {
        for mut accumulator in accumulators {
            match self {
                Self::States => columns.extend(accumulator.state()?),
                Self::Results => columns.push(accumulator.evaluate()?),
            }
        }
        match self {
            Self::States => numbered_batch(columns, groups),
            Self::Results => aggregation.results(columns, groups),
        }
    }
}

fn wide_ids(groups: &Groups) -> Vec<usize> {
    groups.ids.iter().map(|&id| id as usize).collect()
}

/// Aggregates buckets of states.
pub struct FromStates {
    aggregation: Arc<Aggregation>,
    keys: Vec<usize>,
    /// The positions of each call's state.
    states: Vec<Range<usize>>,
}

impl FromStates {
    pub fn new(aggregation: Arc<Aggregation>) -> Result<Self> {
        let nothing = aggregation.no_rows()?;
        let mut states = Vec::new();
        let mut start = aggregation.all_keys();
        for call in &aggregation.calls {
            let mut accumulator = call.accumulator()?;
            call.update(&mut *accumulator, nothing.columns(), &[], 1, None)?;
            let end = start + accumulator.state()?.len();
            states.push(start..end);
            start = end;
        }
        Ok(Self { keys: (0..aggregation.all_keys()).collect(), aggregation, states })
    }

    fn merge(&self, batch: &RecordBatch, groups: &Groups, output: Output) -> Result<RecordBatch> {
        let (ids, count) = (wide_ids(groups), groups.firsts.len());
        let mut accumulators = Vec::new();
        for (call, state) in self.aggregation.calls.iter().zip(&self.states) {
            let mut accumulator = call.accumulator()?;
            accumulator.merge(&batch.columns()[state.clone()], &ids, count)?;
            accumulators.push(accumulator);
        }
        let keys = take_rows(&batch.columns()[..self.keys.len()], groups.firsts.clone())?;
        output.of(&self.aggregation, keys, accumulators, count)
    }
}

impl Keyed for FromStates {
    fn keys(&self) -> &[usize] {
        &self.keys
    }

    fn can_shrink(&self) -> bool {
        true
    }

    fn shrink(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        self.merge(batch, groups, Output::States)
    }

    fn finish(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        self.merge(batch, groups, Output::Results)
    }
}

/// Aggregates buckets of input rows.
pub struct FromRows {
    aggregation: Arc<Aggregation>,
    /// The grouping's keys, and then perhaps the arguments of its `distinct` calls.
    keys: Vec<usize>,
    output: Output,
}

impl FromRows {
    /// `more_keys` are the positions of arguments by which rows are also spread.
    pub fn new(aggregation: Arc<Aggregation>, more_keys: &[usize], output: Output) -> Self {
        let (keys, all_keys) = (aggregation.keys, aggregation.all_keys());
        let more_keys = more_keys.iter().filter(|&&at| at >= keys).map(|at| at + all_keys - keys);
        Self { keys: (0..all_keys).chain(more_keys).collect(), aggregation, output }
    }
}

/// Marks the first row of each group that is among `passing`.
fn first_rows(groups: &Groups, passing: Option<BooleanBuffer>) -> BooleanBuffer {
    let mut firsts = BooleanBufferBuilder::new(groups.ids.len());
    firsts.append_n(groups.ids.len(), false);
    match passing {
        None => groups.firsts.iter().for_each(|&row| firsts.set_bit(row as usize, true)),
        Some(passing) => {
            let mut is_seen = vec![false; groups.firsts.len()];
            for row in passing.set_indices() {
                firsts.set_bit(row, !std::mem::replace(&mut is_seen[groups.ids[row] as usize], true));
            }
        }
    }
    firsts.finish()
}

impl Keyed for FromRows {
    fn keys(&self) -> &[usize] {
        &self.keys
    }

    fn can_shrink(&self) -> bool {
        let ignores_repeats = |call: &Call| call.is_distinct && !call.has_filter();
        self.output == Output::States && self.aggregation.calls.iter().all(ignores_repeats)
    }

    fn shrink(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        pick(batch, groups.firsts.clone())
    }

    fn finish(&self, batch: &RecordBatch, by_all_keys: &Groups) -> Result<RecordBatch> {
        let key_columns = &batch.columns()[..self.aggregation.all_keys()];
        let mut by_own_keys = None;
        if self.output == Output::States {
            by_own_keys = Some(Groups::by_all(key_columns, batch.num_rows())?);
        }
        let groups = by_own_keys.as_ref().unwrap_or(by_all_keys);
        let (ids, count) = (wide_ids(groups), groups.firsts.len());
        let columns = self.aggregation.without_set_id(batch);
        let mut accumulators = Vec::new();
        for call in &self.aggregation.calls {
            let mut chosen = None;
            if call.is_distinct && self.output == Output::States {
                chosen = Some(first_rows(by_all_keys, call.passing(&columns)));
            } else if call.is_distinct {
                let mut pairs = call.values(&columns);
                pairs.push(Arc::new(UInt32Array::from(groups.ids.clone())));
                chosen = Some(first_rows(&Groups::by_all(&pairs, batch.num_rows())?, call.passing(&columns)));
            }
            let mut accumulator = call.accumulator()?;
            call.update(&mut *accumulator, &columns, &ids, count, chosen)?;
            accumulators.push(accumulator);
        }
        self.output.of(&self.aggregation, take_rows(key_columns, groups.firsts.clone())?, accumulators, count)
    }

    fn finish_large(&self, group: &mut Bucket, _: usize) -> Result<Option<Batches>> {
        let first_row = group.first_row()?;
        let calls = &self.aggregation.calls;
        let mut accumulators = calls.iter().map(Call::accumulator).collect::<Result<Vec<_>>>()?;
        let mut seen: Vec<Option<Box<dyn GroupValues>>> = calls.iter().map(|_| None).collect();
        for piece in std::mem::take(group).into_pieces() {
            let columns = self.aggregation.without_set_id(&piece?);
            let ids = vec![0; columns.first().map_or(0, |column| column.len())];
            for ((call, accumulator), seen) in calls.iter().zip(&mut accumulators).zip(&mut seen) {
                let chosen = call.is_distinct.then(|| new_rows(call, &columns, seen)).transpose()?;
                call.update(&mut **accumulator, &columns, &ids, 1, chosen)?;
            }
        }
        let keys = first_row.columns()[..self.aggregation.all_keys()].to_vec();
        Ok(Some(futures::stream::iter([self.output.of(&self.aggregation, keys, accumulators, 1)]).boxed()))
    }
}

/// Marks the rows that pass the call's filter and whose arguments are not yet in `seen`, and adds them to it.
fn new_rows(call: &Call, columns: &[ArrayRef], seen: &mut Option<Box<dyn GroupValues>>) -> Result<BooleanBuffer> {
    let values = call.values(columns);
    let passing = call.passing(columns).unwrap_or_else(|| BooleanBuffer::new_set(values[0].len()));
    let passed = values.iter().map(|column| filter(column, &passing.clone().into())).collect::<Result<_, _>>()?;
    let passed = numbered_batch(passed, passing.count_set_bits())?;
    let seen = match seen {
        Some(seen) => seen,
        None => seen.insert(new_group_values(passed.schema(), &GroupOrdering::None)?),
    };
    let first_new = seen.len();
    let mut ids = Vec::new();
    seen.intern(passed.columns(), &mut ids)?;
    let mut is_known = vec![false; seen.len() - first_new];
    let mut ids = ids.into_iter();
    let mut is_new = |id: usize| id >= first_new && !std::mem::replace(&mut is_known[id - first_new], true);
    Ok(passing.iter().map(|passes| passes && ids.next().is_some_and(&mut is_new)).collect())
}
