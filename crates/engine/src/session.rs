//! The state of a session.

use std::path::PathBuf;
use std::sync::Arc;

use base::options::Name;
use base::time::Moment;
use base::{Error, Result, Secrets, Sources, Span};
use connector::{Connector, Connectors, Extension, Registered, Registration, Scripts};
use datafusion::logical_expr::LogicalPlan;
use runtime::Activity;
use script::Variables;
use stream::{Control, StreamJob};

use crate::catalog::Catalog;
use crate::chains::PlanSizes;
use crate::events::{Event, Listener, StatementReport};
use crate::recipes::Recipes;
use crate::runner::Cluster;
use crate::snapshots::Snapshots;
use crate::supervisor::Supervisor;

pub const STREAM_NAME: &str = "streamName";

/// What a session knows of its script's streams.
#[derive(Default)]
pub struct Streams {
    pub control: Control,
    pub until_idle: bool,
    /// Whether the session runs a sink's own code, which is a batch script.
    pub is_in_batch: bool,
    /// The checkpoints that the survey has seen.
    pub checkpoints: Vec<PathBuf>,
    pub recipes: Recipes,
    pub waiting: Vec<WaitingStream>,
    pub supervisor: Option<Arc<dyn Supervisor>>,
}

/// A saved stream, which starts when the script has ended.
pub struct WaitingStream {
    pub job: StreamJob,
    /// The session as it was at the `save`.
    pub session: Session,
    pub table: Name,
    pub span: Option<Span>,
}

/// Runs scripts. Its tables, variables and connections last from one script to the next.
pub struct Session {
    pub(crate) catalog: Catalog,
    pub(crate) variables: Variables,
    pub(crate) extensions: Vec<Arc<dyn Registered>>,
    pub(crate) connectors: Connectors,
    /// Lets a sink run scripts in a copy of the session. It is passed in, since scripts are run by the layer above.
    pub(crate) as_scripts: fn(Self) -> Box<dyn Scripts>,
    pub(crate) runner: Snapshots,
    pub(crate) cluster: Option<Arc<dyn Cluster>>,
    pub(crate) sources: Sources,
    pub(crate) secrets: Secrets,
    pub(crate) sizes: PlanSizes,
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
    pub(crate) new_settings: Vec<(String, String)>,
    /// The folder that the script's `include` paths are relative to.
    pub(crate) folder: PathBuf,
}

impl Session {
    /// Returns a session that starts with all that this one has defined. Changes to it do not reach this one.
    pub(crate) fn fork(&self) -> Self {
        Self {
            catalog: self.catalog.clone(),
            variables: self.variables.clone(),
            extensions: self.extensions.clone(),
            connectors: self.connectors.clone(),
            runner: self.runner.for_stream(),
            cluster: None,
            sources: self.sources.clone(),
            secrets: self.secrets.clone(),
            sizes: PlanSizes::default(),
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
        self.extensions.push(Registration::of_program(extension));
    }

    /// Adds a connector. Its formats take the place of any others of their names.
    pub fn add_connector(&mut self, connector: impl Connector) {
        self.extensions.extend(connector.extensions());
        self.connectors = self.connectors.clone().with(connector);
        self.runner.local.connectors = self.connectors.clone();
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

    /// Returns the counts of the running statement, which another thread may watch.
    pub fn activity(&self) -> Arc<Activity> {
        self.runner.local.activity.clone()
    }

    /// Returns a handle with which another task can stop the run's streams.
    pub fn control(&self) -> Control {
        self.streams.control.clone()
    }

    /// Returns a report on each statement of the latest run, up to any that failed.
    pub fn report(&self) -> &[StatementReport] {
        &self.report
    }

    pub(crate) fn located(&self, error: Error) -> Error {
        error.located(&self.sources, &self.secrets)
    }

    pub(crate) fn set_clock(&mut self, variables: &Variables) -> Result<()> {
        self.catalog.clock = variables.clock()?;
        self.runner.local.clock = self.catalog.clock;
        Ok(())
    }

    /// Returns the counts and the notes since the last call, and sends each note to the listener.
    pub(crate) fn take_counts(&self) -> (runtime::Counts, Vec<String>) {
        let counts = self.runner.local.take_counts();
        let notes: Vec<_> = counts
            .notes
            .iter()
            .map(|(what, rows)| format!("{rows} {} {what}", if *rows == 1 { "row" } else { "rows" }))
            .chain(counts.remarks.iter().cloned())
            .map(|note| self.secrets.hide_known(&note))
            .collect();
        for note in &notes {
            (self.listener)(Event::Note(note));
        }
        (counts, notes)
    }

    /// Returns the name that the script has given its stream, if it is one.
    pub(crate) fn stream_name(&self) -> Option<String> {
        if self.streams.is_in_batch || !self.variables.is_set(STREAM_NAME) {
            return None;
        }
        Some(self.variables.get(STREAM_NAME).ok().flatten().map_or("stream".into(), |name| name.to_string()))
    }
}
