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
use data::format::Style;
use data::plan::{self, Runner, STREAM};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{filter_record_batch, not};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
pub use describe::{Wording, describe_steps};
use files::{JsonLines, TextFormat};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use operators::HIDDEN;
pub use step::Outline;
use step::{Expiry, Step};
pub use support::{Mode, check_table};
pub use watermark::{NONE, Progress, WatermarkOptions, watermark};

use crate::rows::{Chunks, Rows};
use crate::source::Arrival;
use crate::state::{Keys, NEVER, State};

/// One try at a micro-batch. It changes copies of the state and the progress.
pub struct Pass<'a> {
    pub outline: &'a Outline,
    /// For each of the outline's sources.
    pub arrivals: &'a [Arrival],
    pub mode: Mode,
    pub now: Clock,
    pub runner: &'a dyn Runner,
    pub state: State,
    pub progress: Progress,
    pub late: LateRows,
    pub visited: Visited,
}

/// How many steps of each kind have run, which numbers the next.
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
        JsonLines(Style::File.into()).rows(&rows.project(&visible)?, &mut text)?;
        self.count += rows.num_rows() as u64;
        let mut write = || match &mut self.file {
            Some(file) => file.write_all(&text),
            none => none.insert(File::create(&self.path)?).write_all(&text),
        };
        write().map_err(|error| error!("cannot write {}: {error}", self.path.display()))
    }
}

impl Outline {
    pub fn next_watermark(&self, progress: &Progress, arrivals: &[Arrival]) -> i64 {
        progress.next(self.marks.iter().map(|(mark, source)| (mark, &arrivals[*source].lanes[..])))
    }
}

impl Pass<'_> {
    /// `is_forgotten_later` says that a step above forgets keys, and so cannot take late rows.
    pub fn rewrite<'b>(
        &'b mut self,
        node: &'b LogicalPlan,
        is_forgotten_later: bool,
    ) -> BoxFuture<'b, Result<LogicalPlan>> {
        async move {
            if !plan::is_stream(node) {
                return Ok(node.clone());
            }
            let (step, mut inputs) = (Step::of(node, self.mode)?, Vec::new());
            for input in node.inputs() {
                inputs.push(self.rewrite(input, is_forgotten_later || step.as_ref().is_some_and(Step::forgets)).await?);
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
                Some(Step::Watermark(mark)) => self.watch(node.inputs()[0], &mark, is_forgotten_later).await?.table(),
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

    async fn watch(&mut self, input: &LogicalPlan, mark: &watermark::Mark, sets_aside: bool) -> Result<Rows> {
        let (number, mut rows) = (self.visited.marks, Rows::new(input.schema().fields(), self.runner));
        self.visited.marks += 1;
        let lanes = &self.arrivals[self.outline.marks[number].1].lanes;
        let mut batches = self.runner.stream(input.clone()).await?;
        while let Some(mut batch) = batches.try_next().await? {
            let is_late = self.progress.observe(number, mark, &batch, lanes, self.now)?;
            if sets_aside && is_late.true_count() > 0 {
                self.late.add(&filter_record_batch(&batch, &is_late)?)?;
                batch = filter_record_batch(&batch, &not(&is_late)?)?;
            }
            rows.push(batch.columns().to_vec(), batch.num_rows())?;
        }
        Ok(rows)
    }

    /// The batch operator leaves one row for each key, and those whose key is not remembered go on.
    async fn distinct(&mut self, node: LogicalPlan, keys: &[usize], expiry: Option<Expiry>) -> Result<Rows> {
        let (name, mut rows) = (self.next_store(), Rows::new(node.schema().fields(), self.runner));
        let mut chunks = Chunks::of(node, self.runner).await?;
        while let Some(chunk) = chunks.next().await? {
            let (keys, expiry) = (
                Keys::of(chunk.project(keys)?.columns(), chunk.num_rows())?,
                Expiry::of_rows(expiry, chunk.columns())?,
            );
            let new =
                filter_record_batch(&chunk, &self.state.store(&name).add_new(&keys, expiry, self.progress.watermark)?)?;
            let most_rows = self.runner.context().session_config().batch_size();
            for start in (0..new.num_rows()).step_by(most_rows) {
                let part = data::compact_batch(&new.slice(start, most_rows.min(new.num_rows() - start)))?;
                rows.push(part.columns().to_vec(), part.num_rows())?;
            }
        }
        Ok(rows)
    }

    async fn aggregate(&mut self, node: &LogicalPlan, expiry: Option<Expiry>) -> Result<Rows> {
        let LogicalPlan::Aggregate(aggregate) = node else { return Err(error!("the plan has lost its aggregate")) };
        let (name, watermark) = (self.next_store(), self.progress.watermark);
        let (grouping, before) = (Grouping::new(aggregate, name.clone(), expiry)?, self.state.store(&name).version());
        grouping.update(&mut self.state, watermark, self.runner).await?;
        // Every watermark lies below the aggregate, so all have seen this batch's rows.
        let (since, expiries) = match self.mode {
            Mode::Append => (0, watermark..self.outline.next_watermark(&self.progress, self.arrivals)),
            Mode::Update => (before, NONE..NEVER),
            Mode::Complete => (0, NONE..NEVER),
        };
        let mut rows = Rows::new(node.schema().fields(), self.runner);
        if !expiries.is_empty() {
            self.state
                .store(&name)
                .scan(since, expiries)
                .try_for_each(|entries| grouping.finish(entries?, &mut rows))?;
        }
        Ok(rows)
    }
}
