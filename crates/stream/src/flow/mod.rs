//! Runs a plan on one micro-batch.
//!
//! The plan is rewritten from its leaves up. A source becomes the rows that have arrived. A [`Step`] that has
//! state is run, and becomes its output. What is left is an ordinary batch plan.

mod aggregate;
mod describe;
mod formula;
mod lineage;
mod step;
mod support;
mod watermark;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use aggregate::Grouping;
use base::time::Clock;
use base::{Result, error};
use connector::{Arrival, SpooledRows};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{filter_record_batch, not};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
pub use describe::{Wording, describe_steps};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use operators::HIDDEN;
use runtime::plan::{self, Runner, STREAM};
pub use step::Outline;
use step::{Expiry, Step};
pub use support::{Mode, check_table};
use types::format::{Style, write_json_lines};
pub use watermark::{NONE, Progress, WatermarkOptions, watermark};

use crate::chunks::Chunks;
use crate::state::{Keys, NEVER, State};

/// One attempt at a micro-batch. It changes only copies of the state and the progress, so it can be retried.
pub struct Pass<'a> {
    pub outline: &'a Outline,
    /// What has arrived from each of the outline's sources, in the same order.
    pub arrivals: &'a [Arrival],
    pub mode: Mode,
    pub now: Clock,
    pub runner: &'a dyn Runner,
    pub state: State,
    pub progress: Progress,
    pub late: LateRows,
    pub visited: Visited,
}

/// Counts the steps of each kind that have run, so that the next one gets its number.
#[derive(Default)]
pub struct Visited {
    marks: usize,
    stores: usize,
}

pub struct LateRows {
    pub path: PathBuf,
    pub file: Option<File>,
    pub count: u64,
}

impl LateRows {
    fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        let fields = rows.schema_ref().fields().iter().enumerate();
        let visible: Vec<_> = fields.filter(|(_, field)| !field.name().starts_with(HIDDEN)).map(|(at, _)| at).collect();
        let mut text = Vec::new();
        write_json_lines(&rows.project(&visible)?, &Style::File.into(), &mut text)?;
        self.count += rows.num_rows() as u64;
        let mut write = || match &mut self.file {
            Some(file) => file.write_all(&text),
            none => none.insert(File::create(&self.path)?).write_all(&text),
        };
        write().map_err(|error| base::Error::from(error).within(format_args!("cannot write {}", self.path.display())))
    }
}

impl Outline {
    pub fn next_watermark(&self, progress: &Progress, arrivals: &[Arrival]) -> i64 {
        progress.next(self.marks.iter().map(|(mark, source)| (mark, &arrivals[*source].partitions[..])))
    }
}

impl Pass<'_> {
    /// Runs the stateful steps below `node`, and returns a batch plan for its rows. `is_expired_later` says that a
    /// step above expires keys, and so cannot take late rows.
    pub fn rewrite<'b>(
        &'b mut self,
        node: &'b LogicalPlan,
        is_expired_later: bool,
    ) -> BoxFuture<'b, Result<LogicalPlan>> {
        async move {
            if !plan::is_stream(node) {
                return Ok(node.clone());
            }
            let step = Step::of(node, self.mode)?;
            let mut inputs = Vec::new();
            for input in node.inputs() {
                inputs.push(
                    self.rewrite(input, is_expired_later || step.as_ref().is_some_and(Step::expires_keys)).await?,
                );
            }
            let mut inputs = inputs.into_iter();
            let node = node.clone().map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data;
            match step {
                None => Ok(node.recompute_schema()?),
                Some(Step::Source(source)) => {
                    let at =
                        self.outline.sources.iter().position(|known| known.name == source.name).unwrap_or_default();
                    let rows = self.arrivals[at].rows.clone().unwrap_or_else(|| source.no_rows(self.runner)).table()?;
                    let named =
                        plan::columns(&rows).zip(node.schema().fields()).map(|(own, field)| own.alias(field.name()));
                    Ok(LogicalPlanBuilder::from(plan::project(rows, named)?).alias(STREAM)?.build()?)
                }
                Some(Step::Watermark(mark)) => self.watch(node.inputs()[0], &mark, is_expired_later).await?.table(),
                Some(Step::Distinct(keys, expiry)) => {
                    self.distinct(node.recompute_schema()?, &keys, expiry).await?.table()
                }
                Some(Step::Aggregate(expiry)) => self.aggregate(&node, expiry).await?.table(),
            }
        }
        .boxed()
    }

    fn next_store(&mut self) -> String {
        self.visited.stores += 1;
        format!("step {}", self.visited.stores)
    }

    async fn watch(&mut self, input: &LogicalPlan, mark: &watermark::Mark, sets_aside: bool) -> Result<SpooledRows> {
        let number = self.visited.marks;
        let mut rows = SpooledRows::new(input.schema().fields(), self.runner);
        self.visited.marks += 1;
        let partitions = &self.arrivals[self.outline.marks[number].1].partitions;
        let mut batches = self.runner.stream(input.clone()).await?;
        while let Some(mut batch) = batches.try_next().await? {
            let is_late = self.progress.observe(number, mark, &batch, partitions, self.now)?;
            if sets_aside && is_late.true_count() > 0 {
                self.late.add(&filter_record_batch(&batch, &is_late)?)?;
                batch = filter_record_batch(&batch, &not(&is_late)?)?;
            }
            rows.push(batch.columns().to_vec(), batch.num_rows())?;
        }
        Ok(rows)
    }

    /// Returns the rows whose key is not yet in the state. The batch operator has already left one row for each key.
    async fn distinct(&mut self, node: LogicalPlan, keys: &[usize], expiry: Option<Expiry>) -> Result<SpooledRows> {
        let name = self.next_store();
        let mut rows = SpooledRows::new(node.schema().fields(), self.runner);
        let mut chunks = Chunks::of(node, self.runner).await?;
        while let Some(chunk) = chunks.next().await? {
            let keys = Keys::of(chunk.project(keys)?.columns(), chunk.num_rows())?;
            let expiry = Expiry::of_rows(expiry, chunk.columns())?;
            let new =
                filter_record_batch(&chunk, &self.state.store(&name).add_new(&keys, expiry, self.progress.watermark)?)?;
            let max_rows = self.runner.context().session_config().batch_size();
            for start in (0..new.num_rows()).step_by(max_rows) {
                let part = types::compact_batch(&new.slice(start, max_rows.min(new.num_rows() - start)))?;
                rows.push(part.columns().to_vec(), part.num_rows())?;
            }
        }
        Ok(rows)
    }

    async fn aggregate(&mut self, node: &LogicalPlan, expiry: Option<Expiry>) -> Result<SpooledRows> {
        let LogicalPlan::Aggregate(aggregate) = node else { return Err(error!("the plan has lost its aggregate")) };
        let name = self.next_store();
        let watermark = self.progress.watermark;
        let grouping = Grouping::new(aggregate, name.clone(), expiry)?;
        let before = self.state.store(&name).version();
        grouping.update(&mut self.state, watermark, self.runner).await?;
        // Every watermark lies below the aggregate, so all have seen this batch's rows.
        let (since, expiries) = match self.mode {
            Mode::Append => (0, watermark..self.outline.next_watermark(&self.progress, self.arrivals)),
            Mode::Update => (before, NONE..NEVER),
            Mode::Complete => (0, NONE..NEVER),
        };
        let mut rows = SpooledRows::new(node.schema().fields(), self.runner);
        if !expiries.is_empty() {
            self.state
                .store(&name)
                .scan(since, expiries)
                .try_for_each(|entries| grouping.finish(entries?, &mut rows))?;
        }
        Ok(rows)
    }
}
