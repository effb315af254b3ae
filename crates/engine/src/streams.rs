//! A script's streams. Each `save` of one only adds a job; all start when the script has ended, and run side by side.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use async_trait::async_trait;
use base::options::Name;
use base::time::{Clock, Moment};
use base::{At, ErrorKind, Result, Span, Text, error, names};
use datafusion::arrow::array::{ArrayRef, Int64Array, StringViewArray};
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use runtime::plan;
use stream::{Status, StreamHost};

use crate::events::{Event, StatementReport};
use crate::recipes::Recipe;
use crate::session::{Session, WaitingStream};
use crate::statements::Action;

struct SessionHost {
    session: Session,
    table: Name,
    span: Option<Span>,
    /// The stream's latest status, and its total of bad rows.
    status: Mutex<(Status, u64)>,
}

impl SessionHost {
    fn status(&self) -> MutexGuard<'_, (Status, u64)> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl StreamHost for SessionHost {
    async fn plan(&self, time: Option<Moment>) -> Result<(LogicalPlan, Clock)> {
        self.session.plan_again(&self.table, time).await
    }

    fn report(&self, status: &Status) {
        let mut latest = self.status();
        let (counts, _) = self.session.take_counts();
        *latest = (status.clone(), latest.1 + counts.bad_rows);
        (self.session.listener)(Event::Streaming(status));
    }
}

impl Session {
    /// Runs the waiting streams until they stop. The script's result is then a row of counts for each stream, unless a
    /// sink prints its own rows.
    pub(crate) async fn run_streams(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.streams.waiting);
        let since = Instant::now();
        let until_idle = self.streams.until_idle;
        let supervisor = self.streams.supervisor.clone();
        if let Some((supervisor, name)) = supervisor.as_ref().zip(self.stream_name()) {
            supervisor.admit_stream(&name).await?;
        }
        let prints = waiting.iter().any(|waiting| waiting.job.sink.prints());
        let _running = self.streams.control.start();
        let mut jobs = Vec::new();
        let mut hosts = Vec::new();
        for WaitingStream { job, session, table, span } in waiting {
            let host = SessionHost { session, table, span, status: Mutex::default() };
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
        outcome.map_err(|error| error.or_kind(ErrorKind::Data))?;
        let counts = |of: fn(&Status) -> u64| {
            Arc::new(Int64Array::from_iter_values(statuses.iter().map(|(status, _)| of(status) as i64))) as ArrayRef
        };
        let summary = plan::of_rows(vec![
            ("stream", Arc::new(StringViewArray::from_iter_values(statuses.iter().map(|(status, _)| &status.name)))),
            ("read", counts(|status| status.rows_read)),
            ("rows", counts(|status| status.rows_written)),
            ("late", counts(|status| status.late_rows)),
        ]);
        let summary = summary?;
        self.last = if prints { None } else { Some(summary) };
        Ok(())
    }
}

/// The recipes that one micro-batch has followed so far, each with its plan.
type Planned = Vec<(Arc<Recipe>, LogicalPlan)>;

impl Session {
    /// Returns the recipe of a statement that is about to run, or None if micro-batches do not plan it again. `written`
    /// is its text as the script has it, and `filled` is that text with the variables filled in.
    pub(crate) fn recipe(&self, action: &Action, written: &Text, filled: &Text) -> Option<Recipe> {
        if self.stream_name().is_none() || !action.can_be_repeated(&self.catalog) {
            return None;
        }
        let text = names::fold(action.text_that_reads_tables().unwrap_or(filled));
        let mut needs = self.streams.recipes.clone();
        needs.0.retain(|table, _| names::mentions(&text, table));
        Some(Recipe {
            written: written.clone(),
            variables: self.variables.clone(),
            catalog: self.catalog.clone(),
            needs,
        })
    }

    async fn plan_again(&self, table: &Name, time: Option<Moment>) -> Result<(LogicalPlan, Clock)> {
        let mut session = self.fork();
        let now = time.or(self.now).unwrap_or_else(Moment::now);
        let plan = match self.streams.recipes.0.get(&names::fold(&table.text)) {
            Some(recipe) => session.follow(recipe, now, &mut Planned::new()).await?,
            None => self.catalog.table_named(table)?,
        };
        Ok((plan, now.instant(&self.catalog.clock.timezone())))
    }

    /// Plans a recipe's statement for the time `now`, after the recipes that it needs.
    fn follow<'a>(
        &'a mut self,
        recipe: &'a Arc<Recipe>,
        now: Moment,
        planned: &'a mut Planned,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        async move {
            if let Some((_, plan)) = planned.iter().find(|(known, _)| Arc::ptr_eq(known, recipe)) {
                return Ok(plan.clone());
            }
            let mut catalog = recipe.catalog.clone();
            for (table, needed) in &recipe.needs.0 {
                catalog.tables.insert(table, Some(self.follow(needed, now, planned).await?));
            }
            (self.catalog, self.variables) = (catalog, recipe.variables.clone());
            self.variables.set_time(now);
            self.set_clock(&self.variables.clone())?;
            let span = recipe.written.span();
            let statement = script::read_again(&recipe.written, &self.variables);
            let action = statement.and_then(|statement| Action::new(statement, self)).at(span)?;
            self.perform(action, span).await.at(span)?;
            let plan = self.last.take().ok_or_else(|| error!("the statement gave no table").at(span))?;
            planned.push((recipe.clone(), plan.clone()));
            Ok(plan)
        }
        .boxed()
    }
}
