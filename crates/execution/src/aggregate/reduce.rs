//! Turns one thread's rows into states: one for each key while the keys are few, and otherwise one for each row.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use futures::{StreamExt, TryStreamExt};
use operators::keyed::{Batches, Groups};
use types::numbered_batch;

use super::Aggregation;
use super::call::Accumulator;
use crate::columns::take_rows;

/// A larger table would not stay in the processor's cache.
const MAX_GROUPS: usize = 256 << 10;
const MAX_BYTES: usize = 32 << 20;
/// With so few keys it is faster to group a batch first, and to look up only its distinct keys.
const FEW_GROUPS: usize = 2048;
/// While reducing does not pay, it is tried again after this many batches.
const BATCHES_PER_TRIAL: usize = 128;

pub struct Reducer {
    aggregation: Arc<Aggregation>,
    input: Batches,
    max_bytes: usize,
    table: Option<Table>,
    /// How many more batches pass without being reduced.
    skipped_batches: usize,
}

struct Table {
    /// This is None if there are no keys.
    keys: Option<Box<dyn GroupValues>>,
    accumulators: Vec<Box<dyn Accumulator>>,
    rows: usize,
}

impl Table {
    fn new(aggregation: &Aggregation) -> Result<Self> {
        let mut keys = None;
        if aggregation.keys > 0 {
            keys = Some(new_group_values(Arc::new(aggregation.key_schema()?), &GroupOrdering::None)?);
        }
        let accumulators = aggregation.calls.iter().map(|call| call.accumulator()).collect::<Result<_>>()?;
        Ok(Self { keys, accumulators, rows: 0 })
    }

    fn groups(&self) -> usize {
        self.keys.as_ref().map_or(1, |keys| keys.len())
    }

    fn add(&mut self, aggregation: &Aggregation, batch: &RecordBatch) -> Result<()> {
        let columns = &batch.columns()[..aggregation.keys];
        let is_one_number = matches!(columns, [only] if only.data_type().is_primitive());
        let mut ids = Vec::new();
        match &mut self.keys {
            None => ids.resize(batch.num_rows(), 0),
            Some(keys) if is_one_number || keys.len() > FEW_GROUPS => keys.intern(columns, &mut ids)?,
            Some(keys) => {
                let groups = Groups::by_all(columns, batch.num_rows())?;
                keys.intern(&take_rows(columns, groups.firsts)?, &mut ids)?;
                ids = groups.ids.iter().map(|&id| ids[id as usize]).collect();
            }
        }
        let groups = self.groups();
        for (call, accumulator) in aggregation.calls.iter().zip(&mut self.accumulators) {
            call.update(&mut **accumulator, batch.columns(), &ids, groups, None)?;
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.keys.iter().map(|keys| keys.size()).chain(self.accumulators.iter().map(|own| own.size())).sum()
    }

    fn into_states(mut self) -> Result<RecordBatch> {
        let groups = self.groups();
        let mut columns = self.keys.map_or(Ok(Vec::new()), |mut keys| keys.emit(EmitTo::All))?;
        for accumulator in &mut self.accumulators {
            columns.extend(accumulator.state()?);
        }
        numbered_batch(columns, groups)
    }
}

impl Reducer {
    /// Returns batches of the keys and then each call's state.
    pub fn over(aggregation: Arc<Aggregation>, input: Batches, context: &TaskContext) -> Batches {
        let share = runtime::memory_limit(context) / 8 / context.session_config().target_partitions();
        let reducer = Self { aggregation, input, max_bytes: MAX_BYTES.min(share), table: None, skipped_batches: 0 };
        futures::stream::try_unfold(reducer, |mut reducer| async move {
            Ok(reducer.next().await?.map(|states| (states, reducer)))
        })
        .boxed()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(batch) = self.input.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            } else if self.skipped_batches > 0 {
                self.skipped_batches -= 1;
                return self.states_of_rows(&batch).map(Some);
            }
            let mut table = self.table.take().map_or_else(|| Table::new(&self.aggregation), Ok)?;
            table.add(&self.aggregation, &batch)?;
            let (groups, rows) = (table.groups(), table.rows);
            let is_full = groups > MAX_GROUPS || table.bytes() > self.max_bytes;
            let is_hopeless = rows >= 32 << 10 && groups > rows / 20 * 19;
            if is_full || is_hopeless {
                if groups * 3 > rows && self.aggregation.calls.iter().all(|call| call.suits_many_states()) {
                    self.skipped_batches = BATCHES_PER_TRIAL;
                }
                return table.into_states().map(Some);
            }
            self.table = Some(table);
        }
        self.input = futures::stream::empty().boxed();
        self.table.take().map(Table::into_states).transpose()
    }

    fn states_of_rows(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = batch.columns()[..self.aggregation.keys].to_vec();
        for call in &self.aggregation.calls {
            let filter = call.passing(batch.columns()).map(BooleanArray::from);
            columns.extend(call.accumulator()?.states_of_rows(&call.values(batch.columns()), filter.as_ref())?);
        }
        numbered_batch(columns, batch.num_rows())
    }
}
