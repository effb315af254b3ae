//! A session, and the walk through a script.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use base::time::Moment;
use base::{At, Error, Location, Result, Secrets, Sources, Span, Text, error};
use data::Activity;
use data::plan::Runner;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use script::{Pass, Reader, Statement, Step, Variables};
use serde::Serialize;
use stream::{Control, Status};

use crate::catalog::Catalog;
use crate::chains::Sizes;
use crate::extension::{Registered, Registration};
use crate::runner::Local;
use crate::snapshots::{Current, Outline, Reads, Snapshots};
use crate::statements::{Action, check_setting};
use crate::streams::Streams;
use crate::{Cluster, Extension, Settings, Trap, extensions};

pub struct Script {
    /// As errors show it.
    pub name: String,
    pub text: String,
    /// Where its `include` paths start.
    pub folder: PathBuf,
}

impl Script {
    pub fn from_file(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| error!("cannot read {}: {error}", path.display()))?;
        Ok(Self { name: path.to_string_lossy().into_owned(), text, folder: path.parent().unwrap_or(path).to_owned() })
    }
}

impl From<&str> for Script {
    fn from(text: &str) -> Self {
        Self { name: "script".into(), text: text.to_owned(), folder: PathBuf::new() }
    }
}

/// What a run tells as it goes.
pub enum Event<'a> {
    /// A statement starts, such as `save golden`.
    Started(&'a str),
    /// Something happened to some rows that the user should know of.
    Note(&'a str),
    /// From `!println`.
    Printed(&'a str),
    /// From a save to the console.
    Rows(&'a RecordBatch),
    /// A stream has looked at its sources, and dealt with what they had.
    Streaming(&'a Status),
}

pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone, Debug, Serialize)]
pub struct StatementReport {
    pub file: String,
    pub line: usize,
    /// Its kind and its table, and none of its options.
    pub statement: String,
    pub seconds: f64,
    pub rows_read: u64,
    pub rows_written: u64,
    pub rows_skipped: u64,
    pub bad_rows: u64,
    pub notes: Vec<String>,
}

/// A statement that a check could not see through.
#[derive(Clone, Debug)]
pub struct Unchecked {
    pub location: Option<Location>,
    pub reason: String,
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

    /// A stream's rows have no end, so reading them is an error.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        Ok(self.batches.try_next().await?)
    }
}

/// Tables, variables and connections last from one script to the next.
pub struct Session {
    pub(crate) catalog: Catalog,
    pub(crate) variables: Variables,
    pub(crate) extensions: Vec<Arc<dyn Registered>>,
    pub(crate) runner: Snapshots,
    pub(crate) cluster: Option<Arc<dyn Cluster>>,
    pub(crate) sources: Sources,
    pub(crate) secrets: Secrets,
    pub(crate) sizes: Sizes,
    /// The latest statement's table.
    pub(crate) last: Option<LogicalPlan>,
    /// The table with which the run before this one ended.
    pub(crate) earlier: Option<LogicalPlan>,
    pub(crate) is_check: bool,
    /// No script will read the session's tables after the current one.
    pub(crate) is_last_script: bool,
    pub(crate) allows_python: bool,
    pub(crate) listener: Listener,
    pub(crate) streams: Streams,
    pub(crate) now: Option<Moment>,
    pub(crate) report: Vec<StatementReport>,
    /// The settings that [`Self::set`] has been given since the last run, which the next one checks.
    new_settings: Vec<(String, String)>,
    /// Where the script's `include` paths start.
    folder: PathBuf,
}

/// A statement that is under way. The last one lasts until its table has been read.
pub(crate) struct Running {
    label: String,
    span: Option<Span>,
    since: Instant,
}

impl Session {
    pub fn new(settings: &Settings) -> Result<Self> {
        let variables = Variables::default();
        let clock = variables.clock()?;
        Ok(Self {
            catalog: Catalog::new(clock),
            variables,
            extensions: extensions::built_in(),
            runner: Snapshots::new(Local::new(settings, clock)?),
            cluster: settings.cluster.clone(),
            sources: Sources::default(),
            secrets: Secrets::default(),
            sizes: Sizes::default(),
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

    /// A session that starts with all that this one has defined, and changes none of it.
    pub(crate) fn fork(&self) -> Self {
        Self {
            catalog: self.catalog.clone(),
            variables: self.variables.clone(),
            extensions: self.extensions.clone(),
            runner: self.runner.for_stream(),
            cluster: None,
            sources: self.sources.clone(),
            secrets: self.secrets.clone(),
            sizes: Sizes::default(),
            last: None,
            earlier: None,
            is_last_script: true,
            listener: self.listener.clone(),
            streams: Streams::default(),
            report: Vec::new(),
            new_settings: Vec::new(),
            folder: self.folder.clone(),
            ..*self
        }
    }

    /// Adds an extension. It takes the place of any other of its name.
    pub fn register(&mut self, extension: impl Extension) {
        self.extensions.push(Arc::new(Registration { extension, is_built_in: false }));
    }

    /// Sets a variable, as if a `set` stood first. Nothing in the value is filled in.
    pub fn set(&mut self, name: &str, value: &str) {
        if script::is_setting(name) {
            self.new_settings.push((name.to_owned(), value.to_owned()));
        }
        self.variables.set(name, value.into());
    }

    /// Says that the next script is the session's last. A database table that it reads only once is then not copied
    /// for later scripts, and the server gets that read's filters.
    pub fn mark_last_script(&mut self) {
        self.is_last_script = true;
    }

    pub fn listen(&mut self, listener: impl Fn(Event) + Send + Sync + 'static) {
        self.listener = Arc::new(listener);
        let listener = self.listener.clone();
        self.activity().on_announcement(Arc::new(move |note| listener(Event::Note(note))));
    }

    /// The counts of the running statement, which another thread may watch.
    pub fn activity(&self) -> Arc<Activity> {
        self.runner.local.activity.clone()
    }

    /// Stops the streams of a run, from another task.
    pub fn control(&self) -> Control {
        self.streams.control.clone()
    }

    /// The statements of the latest run, up to any that failed.
    pub fn report(&self) -> &[StatementReport] {
        &self.report
    }

    /// Runs a script, and gives the last statement's table; without columns if it has none.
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
            read(Rows { is_stream: data::plan::is_stream(&table), batches: self.runner.stream(table).await? })
                .await
                .map(Some)
        };
        let outcome = Trap::run(outcome).await;
        self.finish(running, outcome).map_err(|error| self.located(error))
    }

    /// Checks syntax, options, columns and types, and writes nothing. Gives what it could not check.
    pub async fn check(&mut self, script: impl Into<Script>) -> Result<Vec<Unchecked>> {
        let (script, before) = (script.into(), self.catalog.clone());
        self.is_check = true;
        let outcome = async {
            let text = self.start(&script)?;
            self.survey(&text)?;
            self.dry_run(&text).await
        };
        let outcome = Trap::run(outcome).await;
        (self.catalog, self.is_check) = (before, false);
        outcome.map_err(|error| self.located(error))
    }

    pub(crate) fn located(&self, error: Error) -> Error {
        error.located(&self.sources, &self.secrets)
    }

    pub(crate) fn start(&mut self, script: &Script) -> Result<Text> {
        self.report.clear();
        self.sizes = Sizes::default();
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

    pub(crate) fn reader(&self, script: &Text, pass: Pass) -> Result<Reader> {
        Reader::new(script, &self.folder, pass, self.macro_names().collect())
    }

    pub(crate) fn set_clock(&mut self, variables: &Variables) -> Result<()> {
        self.catalog.clock = variables.clock()?;
        self.runner.local.clock = self.catalog.clock;
        Ok(())
    }

    pub(crate) async fn run_statements(&mut self, script: &Text, running: &mut Option<Running>) -> Result<()> {
        self.survey(script)?;
        let (mut outline, mut reader) = (self.outline()?, self.reader(script, Pass::Run)?);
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
                    self.foresee(&mut outline, &reader, Current { keeps_last: true, ..Current::default() })?;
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
        self.foresee(&mut outline, &reader, Current::default())
    }

    async fn run_statement(
        &mut self,
        statement: Statement,
        text: &Text,
        reader: &Reader,
        outline: &mut Outline,
        running: &mut Option<Running>,
    ) -> Result<()> {
        let reads_rows = !matches!(statement, Statement::Select { .. } | Statement::Connect { .. });
        let mut reads = Reads::default();
        if reads_rows && !self.catalog.loads.is_empty() {
            reads = Reads::of(&statement, self);
        }
        let mut action = Action::new(statement, self).at(text.span())?;
        let label = self.secrets.hide(&action.label());
        (self.listener)(Event::Started(&label));
        *running = Some(Running { label, span: text.span(), since: Instant::now() });
        let table = action.defined_table().map(str::to_owned);
        if reads_rows {
            let keeps = if action.keeps_its_input() { reads } else { Reads::default() };
            self.foresee(outline, reader, Current { keeps, replaces: table.as_deref(), keeps_last: false })?;
        }
        match &mut action {
            Action::Save(save) if files::is_s3(&save.place.path) => {
                save.needed_later = self.later_inputs(outline, reader)?;
            }
            Action::SetFromQuery { .. } => outline.forget(),
            _ => {}
        }
        let (recipe, defined) = (self.recipe(&action, reader.written(), text), action.defined());
        let is_read_again = table.as_ref().is_some_and(|table| !self.is_read_at_most_once(table, outline, reader));
        self.perform_for_readers(action, text.span(), is_read_again).await?;
        self.catalog.defined.extend(defined);
        if let Some(table) = table {
            self.streams.recipes.define(&table, recipe);
        }
        Ok(())
    }

    /// What has been done since the last call, and its notes, which the listener is told too.
    pub(crate) fn take_counts(&self) -> (data::Counts, Vec<String>) {
        let counts = self.runner.local.take_counts();
        let notes: Vec<_> = counts
            .notes
            .iter()
            .map(|(what, rows)| format!("{rows} {} {what}", if *rows == 1 { "row" } else { "rows" }))
            .chain(counts.remarks.iter().cloned())
            .map(|note| self.secrets.hide_known(&note))
            .collect();
        notes.iter().for_each(|note| (self.listener)(Event::Note(note)));
        (counts, notes)
    }

    /// Reports on the statement that was under way, and lays any error at its door.
    pub(crate) fn finish<T>(&mut self, running: Option<Running>, outcome: Result<T>) -> Result<T> {
        let Some(Running { label, span, since }) = running else { return outcome };
        let (counts, notes) = self.take_counts();
        let (file, line) = span.and_then(|span| self.sources.line_of(span)).unwrap_or_default();
        let data::Counts { rows_read, rows_written, rows_skipped, bad_rows, .. } = counts;
        self.report.push(StatementReport {
            file,
            line,
            statement: label,
            seconds: since.elapsed().as_secs_f64(),
            rows_read,
            rows_written,
            rows_skipped,
            bad_rows,
            notes,
        });
        outcome.at(span)
    }
}
