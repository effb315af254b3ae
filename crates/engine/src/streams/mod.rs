//! A script's streams. Each `save` of one only adds a job; all start when the script has ended, and run side by side.

mod recipes;
mod sinks;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use async_trait::async_trait;
use base::options::Name;
use base::time::{Clock, Moment};
use base::{At, Result, Span, error};
use data::plan;
use datafusion::arrow::array::{ArrayRef, Int64Array, StringViewArray};
use datafusion::logical_expr::LogicalPlan;
pub use recipes::Recipes;
pub use sinks::{Console, ConsoleOptions, Custom, CustomOptions};
use stream::{Control, Host, Job, JobOptions, Sink, Status};

use crate::{Event, Session, StatementReport, Supervisor};

pub const STREAM_NAME: &str = "streamName";

#[derive(Default)]
pub struct Streams {
    pub control: Control,
    pub until_idle: bool,
    /// The session runs a `custom` sink's code, which is a batch script.
    pub is_in_batch: bool,
    /// Those that the survey has seen.
    pub checkpoints: Vec<PathBuf>,
    pub recipes: Recipes,
    pub waiting: Vec<Waiting>,
    pub supervisor: Option<Arc<dyn Supervisor>>,
}

pub struct Waiting {
    pub job: Job,
    host: SessionHost,
    prints: bool,
}

struct SessionHost {
    session: Session,
    table: Name,
    span: Option<Span>,
    /// The latest, and the count of bad rows.
    status: Mutex<(Status, u64)>,
}

impl SessionHost {
    fn status(&self) -> MutexGuard<'_, (Status, u64)> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Host for SessionHost {
    async fn plan(&self, time: Option<Moment>) -> Result<(LogicalPlan, Clock)> {
        self.session.plan_again(&self.table, time).await
    }

    fn report(&self, status: &Status) {
        let (mut latest, (counts, _)) = (self.status(), self.session.take_counts());
        *latest = (status.clone(), latest.1 + counts.bad_rows);
        (self.session.listener)(Event::Streaming(status));
    }
}

impl Session {
    /// The name that the script has given its stream, if it is one.
    pub(crate) fn stream_name(&self) -> Option<String> {
        let is_stream = !self.streams.is_in_batch && self.variables.is_set(STREAM_NAME);
        is_stream
            .then(|| self.variables.get(STREAM_NAME).ok().flatten().map_or("stream".into(), |name| name.to_string()))
    }

    pub(crate) async fn add_job(
        &mut self,
        table: Name,
        sink: Box<dyn Sink>,
        options: JobOptions,
        span: Option<Span>,
    ) -> Result<()> {
        let Some(mut name) = self.stream_name() else {
            return Err(error!("`{}` is a stream, which only its own script can save", table.text).at(table.span));
        };
        let prints = sink.name() == Console::NAME;
        if options.checkpoint.is_none() && !prints {
            return Err(error!("a stream needs `checkpointLocation`, or a restart would repeat its rows")
                .hint(format!(r#"give it a folder of its own, as in checkpointLocation="state/{}""#, table.text)));
        }
        if self.streams.waiting.iter().any(|other| other.job.name == name) {
            name = format!("{name} {}", self.streams.waiting.len() + 1);
        }
        let (mut session, listener, secrets) = (self.fork(), self.listener.clone(), self.secrets.clone());
        session.streams.recipes = self.streams.recipes.clone();
        let job = Job {
            name,
            table: self.catalog.table_named(&table)?,
            sink,
            options,
            runner: Arc::new(session.runner.clone()),
            notify: Arc::new(move |note| listener(Event::Note(&secrets.hide(note)))),
        };
        job.check().await?;
        let host = SessionHost { session, table, span, status: Mutex::default() };
        self.streams.waiting.extend((!self.is_check).then_some(Waiting { job, host, prints }));
        Ok(())
    }

    /// Leaves a row for each stream as the script's table, unless one prints its own.
    pub(crate) async fn run_streams(&mut self) -> Result<()> {
        let (waiting, since, until_idle) =
            (std::mem::take(&mut self.streams.waiting), Instant::now(), self.streams.until_idle);
        let supervisor = self.streams.supervisor.clone();
        if let Some((supervisor, name)) = supervisor.as_ref().zip(self.stream_name()) {
            supervisor.admit_stream(&name).await?;
        }
        let (prints, _running) = (waiting.iter().any(|job| job.prints), self.streams.control.start());
        let (mut jobs, mut hosts) = (Vec::new(), Vec::new());
        for Waiting { job, host, .. } in waiting {
            host.status().0.name = job.name.clone();
            jobs.push(job.start(self.streams.control.clone(), &host).await.at(host.span)?);
            hosts.push(host);
        }
        if let Some(supervisor) = supervisor {
            supervisor.stream_started().await?;
        }
        let runs = jobs
            .into_iter()
            .zip(&hosts)
            .map(|(job, host)| async move { job.run(host, until_idle).await.at(host.span) });
        let outcome = futures::future::try_join_all(runs.collect::<Vec<_>>()).await;
        let statuses: Vec<_> = hosts.iter().map(|host| host.status().clone()).collect();
        for (host, (status, bad_rows)) in hosts.iter().zip(&statuses) {
            let (file, line) = host.span.and_then(|span| self.sources.line_of(span)).unwrap_or_default();
            self.report.push(StatementReport {
                file,
                line,
                statement: format!("stream {}", status.name),
                seconds: since.elapsed().as_secs_f64(),
                rows_read: status.rows_read,
                rows_written: status.rows_written,
                rows_skipped: status.late_rows,
                bad_rows: *bad_rows,
                notes: Vec::new(),
            });
        }
        outcome?;
        let counts = |of: fn(&Status) -> u64| {
            Arc::new(Int64Array::from_iter_values(statuses.iter().map(|(status, _)| of(status) as i64))) as ArrayRef
        };
        let summary = plan::of_rows(vec![
            ("stream", Arc::new(StringViewArray::from_iter_values(statuses.iter().map(|(status, _)| &status.name)))),
            ("read", counts(|status| status.rows_read)),
            ("rows", counts(|status| status.rows_written)),
            ("late", counts(|status| status.late_rows)),
        ]);
        self.last = Some(summary?).filter(|_| !prints);
        Ok(())
    }
}
