//! One saved stream, from its start to its stop.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base::options::Micros;
use base::time::{Clock, Moment};
use base::{At, Result, error, options};
use chrono::DateTime;
use connector::{Arrival, BatchId, Feed, ResourceId, Sink, SinkInput, SpooledRows};
use datafusion::arrow::array::TimestampMicrosecondArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use operators::Ordered;
use runtime::plan::{self, Runner};
use runtime::tasks;
use types::format;

use crate::checkpoint::{Checkpoint, FORMAT, Record, SourceRecord};
use crate::control::{Control, Notify, Retries};
use crate::flow::{LateRows, Mode, NONE, Outline, Pass, Wording, describe_steps};
use crate::state::State;
use crate::status::Status;
use crate::table::StreamTable;

/// Sources that had nothing are not asked again sooner than this.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);

options! {
    pub struct JobOptions {
        /// The folder that keeps the stream's position and state. Required, except for `console`.
        "checkpointLocation" checkpoint: Option<String>,
        /// What an aggregate writes in each micro-batch: `append`, the groups that the watermark has finished;
        /// `update`, those that have changed; `complete`, all, in place of what was there.
        "mode" mode: Mode = "append",
        /// Seconds from one micro-batch to the next. A backlog is not made to wait.
        "duration" seconds: f64 = "1",
        /// How long a database or a broker may be away before the stream ends with an error.
        "retryTimeout" retry_timeout: Micros = "5 minutes",
    }
}

/// What a job needs from the session that saved it. The engine gives each job a host of its own.
#[async_trait]
pub trait StreamHost: Send + Sync {
    /// Plans the saved table for a micro-batch that starts at `time`, or else now. It must have no side effect, since a
    /// micro-batch that is retried is planned again.
    async fn plan(&self, time: Option<Moment>) -> Result<(LogicalPlan, Clock)>;

    /// Receives the stream's status after each poll of the sources.
    fn report(&self, status: &Status);
}

pub struct StreamJob {
    pub name: String,
    pub table: LogicalPlan,
    pub sink: Box<dyn Sink>,
    pub options: JobOptions,
    pub runner: Arc<dyn Runner>,
    pub notify: Notify,
}

type Feeds = Vec<(Arc<StreamTable>, Box<dyn Feed>)>;

/// A job that has locked its checkpoint and opened its sources.
pub struct RunningStream {
    job: StreamJob,
    outline: Outline,
    checkpoint: Checkpoint,
    record: Record,
    state: State,
    feeds: Feeds,
    retries: Retries,
    status: Status,
}

impl JobOptions {
    pub fn folder(&self) -> Option<PathBuf> {
        self.checkpoint.as_ref().map(|path| path.strip_prefix("file://").unwrap_or(path).into())
    }
}

impl StreamJob {
    fn sink_name(&self) -> String {
        self.sink.resource().to_string()
    }

    fn no_rows(&self) -> SpooledRows {
        SpooledRows::new(self.table.schema().fields(), &*self.runner)
    }

    /// Refuses what cannot run, and changes nothing.
    pub async fn check(&self) -> Result<()> {
        Duration::try_from_secs_f64(self.options.seconds)
            .map_err(|_| error!("`duration` must be a number of seconds"))?;
        let folder = self.options.folder();
        if self
            .options
            .checkpoint
            .as_ref()
            .is_some_and(|path| path.is_empty() || path.contains("://") && !path.starts_with("file://"))
        {
            return Err(error!("`checkpointLocation` must be a folder on this machine"));
        }
        let checkpoint = folder.as_deref().map(ResourceId::folder).transpose()?;
        for source in Outline::of(&self.table, self.options.mode)?.sources {
            checkpoint.iter().chain([&self.sink.resource()]).try_for_each(|written| source.check_outside(written))?;
        }
        self.sink.check(&self.no_rows().in_order()?, &*self.runner).await.map(drop)
    }

    /// Locks the checkpoint, resolves any batch that a kill has left in doubt, and opens the sources.
    pub async fn start(self, control: Control, host: &dyn StreamHost) -> Result<RunningStream> {
        let outline = Outline::of(&self.table, self.options.mode)?;
        let folder = self.options.folder();
        let within = Checkpoint::within(folder.as_deref());
        let checkpoint = Checkpoint::open(folder.as_deref()).map_err(&within)?;
        let stored = checkpoint.current().map_err(&within)?;
        let known = |source: &Arc<StreamTable>| {
            (source.name.clone(), SourceRecord { schema: source.info.inferred_schema.clone(), ..Default::default() })
        };
        let steps = describe_steps(&self.table, self.options.mode, Wording::Formulas)?;
        let planned_at = self.runner.clock().timestamp_micros();
        let own = Record::new(outline.sources.iter().map(known).collect(), steps, planned_at, self.sink_name());
        if let Some(stored) = &stored {
            self.check_fit(stored, &own, host).await.map_err(&within)?;
        }
        let mut record = self.recover(&checkpoint, stored.clone().unwrap_or(own.clone()), stored.is_some()).await?;
        let mut state =
            State::open(&checkpoint.state_folder(), &record.state, self.runner.context()).map_err(&within)?;
        let mut feeds = Vec::new();
        for source in &outline.sources {
            let own = record.sources.entry(source.name.clone()).or_default();
            let position = stored.is_some().then(|| own.position.clone());
            let feed = source.open(position, &mut state, &*self.runner).await.at(source.span)?;
            own.position = feed.position();
            feeds.push((source.clone(), feed));
        }
        if record.format < FORMAT {
            record = Record { format: FORMAT, steps: own.steps, planned_at, ..record };
        }
        checkpoint.replace(&record).map_err(&within)?;
        let retries = Retries::new(control, self.notify.clone(), self.options.retry_timeout.into());
        let status = Status { name: self.name.clone(), ..Status::default() };
        Ok(RunningStream { job: self, outline, checkpoint, record, state, feeds, retries, status })
    }

    /// Refuses a script for which the `stored` record would mean something else. `own` describes this script.
    async fn check_fit(&self, stored: &Record, own: &Record, host: &dyn StreamHost) -> Result<()> {
        stored.check_sources(own)?;
        if stored.format == 1 {
            return stored.check_steps(&describe_steps(&self.table, self.options.mode, Wording::Inputs)?);
        }
        let Err(refusal) = stored.check_steps(&own.steps) else { return Ok(()) };
        // Only the time that stands for `now()` or `${today}` may differ, so the script is planned as it was then.
        let wall = DateTime::from_timestamp_micros(stored.planned_at).unwrap_or_default().naive_utc();
        match host.plan(Some(Moment { wall, ..Moment::now() })).await {
            Ok((table, _)) => stored.check_steps(&describe_steps(&table, self.options.mode, Wording::Formulas)?),
            Err(_) => Err(refusal),
        }
    }

    /// Returns the record to resume from: the pending one if the sink has committed its batch, or else `current`.
    async fn recover(&self, checkpoint: &Checkpoint, mut current: Record, is_stored: bool) -> Result<Record> {
        let within = Checkpoint::within(self.options.folder().as_deref());
        let pending = checkpoint.pending().map_err(&within)?.filter(|_| is_stored);
        if let Some(pending) = pending.as_ref().filter(|pending| pending.sink != self.sink_name()) {
            let error = error!(
                "its last batch was on its way to {}, and this script saves to {}",
                pending.sink,
                self.sink_name()
            );
            return Err(within(error.hint("run the earlier script once more, and then change it")));
        }
        if current.sink != self.sink_name() {
            current = Record { sink: self.sink_name(), last_written: 0, ..current };
        }
        let next = BatchId { stream: &current.id, number: current.batch + 1, previous: current.last_written };
        let is_committed = self.sink.recover(next, pending.is_some(), &self.no_rows(), &*self.runner).await?;
        if is_committed && let Some(pending) = pending {
            checkpoint.commit(&pending).map_err(&within)?;
            return Ok(pending);
        }
        checkpoint.sweep(&current).map_err(&within)?;
        Ok(current)
    }
}

impl RunningStream {
    /// Runs until it is stopped or, with `until_idle`, until the sources have nothing more.
    pub async fn run(mut self, host: &dyn StreamHost, until_idle: bool) -> Result<Status> {
        let control = self.retries.control.clone();
        let period = Duration::from_secs_f64(self.job.options.seconds);
        let mut reading = self.read();
        let mut noted = None;
        loop {
            let started = Instant::now();
            let Some(read) = control.unless_stopped(reading).await else { return Ok(self.status) };
            let arrivals: Vec<Arrival>;
            (self.feeds, arrivals) = read?;
            let has_moved = arrivals.iter().any(|arrival| arrival.rows.is_some());
            self.status.lag = arrivals.iter().map(|arrival| arrival.lag).sum();
            // A backlog's next batch is read while this one is worked on.
            let ahead = (has_moved && self.status.lag > 0).then(|| self.read());
            if has_moved
                || self.outline.next_watermark(&self.record.progress, &arrivals) > self.record.progress.watermark
            {
                self.batch(&arrivals, host).await?;
            }
            let note = arrivals.into_iter().find_map(|arrival| arrival.note);
            if note != noted
                && let Some(note) = &note
            {
                (self.job.notify)(note);
            }
            noted = note;
            self.update_status();
            host.report(&self.status);
            reading = match ahead {
                Some(ahead) => ahead,
                None if until_idle && self.status.lag == 0 => return Ok(self.status),
                None => {
                    let wait =
                        if self.status.lag > 0 { Duration::ZERO } else { period.saturating_sub(started.elapsed()) };
                    control
                        .unless_stopped(tokio::time::sleep(if has_moved { wait } else { wait.max(MIN_POLL_INTERVAL) }))
                        .await;
                    self.read()
                }
            };
        }
    }

    /// Starts to read all sources on another thread.
    fn read(&mut self) -> BoxFuture<'static, Result<(Feeds, Vec<Arrival>)>> {
        let mut feeds = std::mem::take(&mut self.feeds);
        let runner = self.job.runner.clone();
        let mut retries = self.retries.clone();
        let read = async move {
            let mut arrivals = Vec::new();
            while let Some((source, feed)) = feeds.get_mut(arrivals.len()) {
                arrivals.extend(retries.settle(feed.next(&*runner).await).await.at(source.span)?);
            }
            Ok((feeds, arrivals))
        };
        tasks::spawn(read).boxed()
    }

    /// Computes one micro-batch, and commits it to the sink and the checkpoint.
    async fn batch(&mut self, arrivals: &[Arrival], host: &dyn StreamHost) -> Result<()> {
        let (rows, state, mut record, late) = loop {
            let outcome = self.compute(arrivals, host).await;
            if let Some(computed) = self.retries.settle(outcome).await? {
                break computed;
            }
        };
        let StreamJob { sink, runner, options, .. } = &self.job;
        let batch = BatchId { stream: &self.record.id, number: record.batch, previous: self.record.last_written };
        let has_output = rows.count() > 0 || options.mode == Mode::Complete;
        let within = Checkpoint::within(options.folder().as_deref());
        if has_output {
            record.last_written = record.batch;
            let mut staged = sink.stage(SinkInput::MicroBatch(batch, &rows), &**runner).await?;
            self.checkpoint.prepare(&record).map_err(&within)?;
            while self.retries.settle(staged.commit(&**runner).await).await?.is_none() {}
        } else {
            self.checkpoint.prepare(&record).map_err(&within)?;
        }
        tracing::debug!(stream = self.job.name, batch = record.batch, rows = rows.count(), "committed a micro-batch");
        self.report_late_rows(&late)?;
        self.checkpoint.commit(&record).map_err(&within)?;
        self.status.rows_read += arrivals.iter().flat_map(|arrival| &arrival.rows).map(SpooledRows::count).sum::<u64>();
        self.status.rows_written += rows.count();
        self.status.late_rows += late.count;
        self.state = state;
        self.record = record;
        Ok(())
    }

    /// Computes a batch's output, and all that the checkpoint will hold after it.
    async fn compute(
        &self,
        arrivals: &[Arrival],
        host: &dyn StreamHost,
    ) -> Result<(SpooledRows, State, Record, LateRows)> {
        let Self { outline, job, .. } = self;
        let (table, now) = host.plan(None).await?;
        if table.schema().fields().iter().map(|field| field.data_type()).ne(job
            .table
            .schema()
            .fields()
            .iter()
            .map(|field| field.data_type()))
        {
            return Err(error!("the stream's columns have changed, as those of a joined table have").hint("restart it"));
        }
        let mut pass = Pass {
            outline,
            arrivals,
            mode: job.options.mode,
            now,
            runner: &*job.runner,
            state: self.state.clone(),
            progress: self.record.progress.clone(),
            late: LateRows { path: self.checkpoint.unpublished_late_rows(), file: None, count: 0 },
            visited: Default::default(),
        };
        let mut ordered = if job.sink.needs_order() { Ordered::of(&table)? } else { Ordered::none(&table) };
        ordered.plan = pass.rewrite(&ordered.plan, false).await?;
        let output = if ordered.keys.is_empty() { ordered.plan } else { ordered.sorted(None) };
        let rows = SpooledRows::of(plan::project(output, plan::columns(&table))?, &*job.runner).await?;
        let Pass { mut state, mut progress, late, .. } = pass;
        let mut record = self.record.clone();
        for (source, arrival) in outline.sources.iter().zip(arrivals) {
            record.sources.entry(source.name.clone()).or_default().position = arrival.position.clone();
            if let Some(rows) = &arrival.remembered {
                source.remember(rows, &mut state)?;
            }
        }
        progress.watermark = outline.next_watermark(&progress, arrivals);
        state.compact(progress.watermark)?;
        if let Some(file) = &late.file {
            file.sync_all()?;
        }
        let record = Record { batch: record.batch + 1, state: state.files(), progress, ..record };
        Ok((rows, state, record, late))
    }

    fn report_late_rows(&self, late: &LateRows) -> Result<()> {
        match self.checkpoint.late_folder().as_deref().map(Path::display) {
            _ if late.count == 0 => {}
            Some(folder) if self.status.late_rows == 0 => {
                (self.job.notify)(&format!("rows that come late are kept in {folder}"))
            }
            Some(_) => {}
            None => {
                for row in std::fs::read_to_string(&late.path)?.lines() {
                    (self.job.notify)(&format!("late row: {row}"));
                }
            }
        }
        Ok(())
    }

    fn update_status(&mut self) {
        let watermark = self.record.progress.watermark;
        let kind = self.outline.time_type.clone();
        let kind = kind
            .filter(|kind| matches!(kind, DataType::Timestamp(_, Some(_))))
            .map_or(types::TIMESTAMP, |_| types::instant(self.job.runner.clock().timezone()));
        let shown = || format::value(&TimestampMicrosecondArray::from(vec![watermark]).with_data_type(kind), 0);
        (self.status.batch, self.status.state_bytes) = (self.record.batch, self.state.bytes());
        self.status.watermark = (watermark != NONE).then(shown);
    }
}
