//! Makes a session, and walks through a script.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use base::options::Name;
use base::time::Moment;
use base::{At, Result, Secrets, Sources, Span, Text};
use connector::{Connectors, Scripts};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::plan::Runner;
use script::{Pass, ScriptReader, Statement, Step, Variables};

use crate::catalog::Catalog;
use crate::chains::PlanSizes;
use crate::events::{Event, StatementReport};
use crate::extensions;
use crate::outline::{Current, Outline, Reads};
use crate::panics::PanicTrap;
use crate::runner::{LocalRunner, Settings};
use crate::session::{Session, Streams};
use crate::snapshots::Snapshots;
use crate::statements::{Action, check_setting};
use crate::survey::Unchecked;

pub struct Script {
    /// The name that errors show for the script.
    pub name: String,
    pub text: String,
    /// The folder that `include` paths are relative to.
    pub folder: PathBuf,
}

impl Script {
    pub fn from_file(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| base::Error::from(error).within(format_args!("cannot read {}", path.display())))?;
        Ok(Self { name: path.to_string_lossy().into_owned(), text, folder: path.parent().unwrap_or(path).to_owned() })
    }
}

impl From<&str> for Script {
    fn from(text: &str) -> Self {
        Self { name: "script".into(), text: text.to_owned(), folder: PathBuf::new() }
    }
}

/// The last statement's table, as it is computed.
pub struct Rows {
    batches: SendableRecordBatchStream,
    is_stream: bool,
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.batches.schema()
    }

    /// Whether the table is a stream. A stream's rows have no end, so reading them is an error.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        Ok(self.batches.try_next().await?)
    }
}

/// A statement that is under way. The last one lasts until its table has been read.
pub(crate) struct RunningStatement {
    label: String,
    span: Option<Span>,
    since: Instant,
}

impl Session {
    pub fn new(settings: &Settings, connectors: Connectors) -> Result<Self> {
        let variables = Variables::default();
        let clock = variables.clock()?;
        let mut local = LocalRunner::new(settings, clock)?;
        local.connectors = connectors.clone();
        Ok(Self {
            catalog: Catalog::new(clock),
            variables,
            extensions: extensions::built_in(&connectors),
            connectors,
            as_scripts: |session| Box::new(SinkScripts(session)),
            runner: Snapshots::new(local),
            cluster: settings.cluster.clone(),
            sources: Sources::default(),
            secrets: Secrets::default(),
            sizes: PlanSizes::default(),
            last: None,
            earlier: None,
            is_check: false,
            is_last_script: false,
            allows_python: settings.allow_python,
            listener: Arc::new(|_| {}),
            streams: Streams { until_idle: settings.until_idle, ..Streams::default() },
            now: settings.now,
            report: Vec::new(),
            new_settings: Vec::new(),
            folder: PathBuf::new(),
        })
    }

    /// Runs a script, and returns the last statement's table, or a batch without columns if that statement has none.
    /// Dropping the future rolls back the save in progress. A stream runs until [`Self::control`] stops it.
    pub async fn run(&mut self, script: impl Into<Script>) -> Result<RecordBatch> {
        let collect = async |Rows { batches, .. }: Rows| {
            Ok(concat_batches(&batches.schema(), &batches.try_collect::<Vec<_>>().await?)?)
        };
        Ok(self.run_with(script, collect).await?.unwrap_or_else(|| RecordBatch::new_empty(Arc::new(Schema::empty()))))
    }

    /// Runs a script, and streams the last statement's table, if it has one, to `read`.
    pub async fn run_with<T>(
        &mut self,
        script: impl Into<Script>,
        read: impl AsyncFnOnce(Rows) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut running = None;
        let outcome = async {
            let text = self.start(&script.into())?;
            self.run_statements(&text, &mut running).await?;
            if !self.streams.waiting.is_empty() {
                self.finish(running.take(), Ok(()))?;
                if self.cluster.is_some() {
                    (self.listener)(Event::Note("streams run on this machine, and not on the cluster"));
                }
                self.run_streams().await?;
            }
            let Some(table) = self.last.clone() else { return Ok(None) };
            read(Rows { is_stream: runtime::plan::is_stream(&table), batches: self.runner.stream(table).await? })
                .await
                .map(Some)
        };
        let outcome = PanicTrap::run(outcome).await;
        self.finish(running, outcome).map_err(|error| self.located(error))
    }

    /// Checks syntax, options, columns and types, and writes nothing. Returns the statements that it could not check.
    pub async fn check(&mut self, script: impl Into<Script>) -> Result<Vec<Unchecked>> {
        let script = script.into();
        let before = self.catalog.clone();
        self.is_check = true;
        let outcome = async {
            let text = self.start(&script)?;
            self.survey(&text)?;
            self.dry_run(&text).await
        };
        let outcome = PanicTrap::run(outcome).await;
        (self.catalog, self.is_check) = (before, false);
        outcome.map_err(|error| self.located(error))
    }

    /// Resets the state of the previous run, and adds the script to the session's sources.
    pub(crate) fn start(&mut self, script: &Script) -> Result<Text> {
        self.report.clear();
        self.sizes = PlanSizes::default();
        // A run that was dropped has left its statement unfinished.
        self.runner.local.take_counts();
        self.runner.after_statement();
        (self.earlier, self.folder) = (self.last.take(), script.folder.clone());
        self.runner.cluster = None;
        (self.streams.waiting, self.streams.checkpoints) = Default::default();
        self.variables.set_time(self.now.unwrap_or_else(Moment::now));
        for (name, value) in std::mem::take(&mut self.new_settings) {
            if let Some(note) = check_setting(&name, Some(&value))? {
                (self.listener)(Event::Note(&note));
            }
        }
        self.sources.add(&script.name, &script.text)
    }

    pub(crate) async fn run_statements(&mut self, script: &Text, running: &mut Option<RunningStatement>) -> Result<()> {
        self.survey(script)?;
        let mut outline = self.outline()?;
        let mut reader = self.reader(script, Pass::Run)?;
        while let Some(step) = reader.next(&mut self.variables, &mut self.sources)? {
            self.set_clock(&self.variables.clone())?;
            self.runner.cluster = self.cluster.clone().filter(|_| self.stream_name().is_none());
            match step {
                Step::Statement(statement, text) => {
                    self.finish(running.take(), Ok(()))?;
                    // A run that has been told to stop notices here at the latest.
                    tokio::task::yield_now().await;
                    self.run_statement(statement, &text, &reader, &mut outline, running).await?;
                }
                Step::Condition(sql) => {
                    self.mark_later_reads(&mut outline, &reader, Current { keeps_last: true, ..Current::default() })?;
                    reader.decide(self.holds(&sql, None).await.at(sql.span())?);
                    outline.forget();
                }
                _ => {}
            }
            self.runner.after_statement();
        }
        if !self.streams.waiting.is_empty() {
            self.before_streams(&outline).await?;
        }
        // The last table is still to be read.
        self.mark_later_reads(&mut outline, &reader, Current::default())
    }

    async fn run_statement(
        &mut self,
        statement: Statement,
        text: &Text,
        reader: &ScriptReader,
        outline: &mut Outline,
        running: &mut Option<RunningStatement>,
    ) -> Result<()> {
        let reads_rows = !matches!(statement, Statement::Select { .. } | Statement::Connect { .. });
        let mut reads = Reads::default();
        if reads_rows && !self.catalog.loads.is_empty() {
            reads = Reads::of(&statement, self);
        }
        let mut action = Action::new(statement, self).at(text.span())?;
        let label = self.secrets.hide(&action.label());
        tracing::debug!(statement = label, "started");
        (self.listener)(Event::Started(&label));
        *running = Some(RunningStatement { label, span: text.span(), since: Instant::now() });
        let table = action.defined_table().map(str::to_owned);
        if reads_rows {
            let keeps = if action.keeps_its_input() { reads } else { Reads::default() };
            self.mark_later_reads(outline, reader, Current { keeps, replaces: table.as_deref(), keeps_last: false })?;
        }
        match &mut action {
            Action::Save(save) if save.needs_later_plans() => save.later_plans = self.plans_after_save(outline, reader),
            Action::SetFromQuery { .. } => outline.forget(),
            _ => {}
        }
        let recipe = self.recipe(&action, reader.written(), text);
        let defined = action.defined();
        let is_read_again = table.as_ref().is_some_and(|table| !self.is_read_at_most_once(table, outline, reader));
        self.perform_for_readers(action, text.span(), is_read_again).await?;
        self.catalog.defined.extend(defined);
        if let Some(table) = table {
            self.streams.recipes.define(&table, recipe);
        }
        Ok(())
    }

    /// Adds the running statement to the report, and attributes any error to it.
    pub(crate) fn finish<T>(&mut self, running: Option<RunningStatement>, outcome: Result<T>) -> Result<T> {
        let Some(RunningStatement { label, span, since }) = running else { return outcome };
        let (counts, notes) = self.take_counts();
        let (file, line) = span.and_then(|span| self.sources.line_of(span)).unwrap_or_default();
        let runtime::Counts { rows_read, rows_written, rows_skipped, bad_rows, .. } = counts;
        let seconds = since.elapsed().as_secs_f64();
        tracing::info!(statement = label, line, seconds, rows_read, rows_written, failed = outcome.is_err(), "ended");
        self.report.push(StatementReport {
            file,
            line,
            statement: label,
            seconds,
            rows_read,
            rows_written,
            rows_skipped,
            bad_rows,
            notes,
        });
        outcome.at(span)
    }
}

/// Runs a sink's scripts, each in its own copy of a session.
struct SinkScripts(Session);

impl SinkScripts {
    fn session_with(&self, name: &Name, table: LogicalPlan) -> Session {
        let mut session = self.0.fork();
        session.streams.is_in_batch = true;
        session.variables.set_time(session.now.unwrap_or_else(Moment::now));
        session.catalog.tables.insert(&name.text, Some(table));
        session
    }
}

#[async_trait]
impl Scripts for SinkScripts {
    fn check(&self, script: &Text, name: &Name, table: LogicalPlan) -> Result<()> {
        self.session_with(name, table).survey(script)
    }

    async fn run(&self, script: &Text, name: &Name, table: LogicalPlan) -> Result<()> {
        let mut session = self.session_with(name, table);
        let mut running = None;
        let outcome = session.run_statements(script, &mut running).await;
        session.finish(running, outcome)
    }
}
