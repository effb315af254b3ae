//! `save`, of a table or of a stream.

use std::sync::Arc;

use base::options::{Declared, Name, OptionSpec, SaveMode};
use base::{Error, ErrorKind, Result, Span, Text, error, names};
use connector::{Connector, Context, Place, Receipt, Saves, Sink, SinkInput};
use datafusion::logical_expr::LogicalPlan;
use runtime::plan;
use stream::{JobOptions, Mode, StreamJob};

use super::formats::{excuse_outage, find_format};
use crate::events::Event;
use crate::host::StatementHost;
use crate::session::{Session, WaitingStream};

pub struct Save {
    connector: Arc<dyn Connector>,
    takes_tables: bool,
    pub table: Name,
    pub target: connector::Save,
    pub job: JobOptions,
    /// The first option that only a stream takes.
    job_option: Option<Text>,
    /// The plans that can run after the save, if its connector [needs them](Self::needs_later_plans).
    pub later_plans: Vec<LogicalPlan>,
}

impl Save {
    pub fn new(
        table: Name,
        given: Place,
        mode: SaveMode,
        partition_by: Vec<Name>,
        session: &mut Session,
    ) -> Result<Self> {
        let (format, connector) = find_format(&session.connectors, &given.kind)?;
        if format.saves == Saves::Nothing {
            return Err(error!("`{}` can only be loaded", given.kind.text).at(given.kind.span));
        }
        if let (Some(column), None) = (partition_by.first(), format.partitioning) {
            return Err(error!("`partitionBy` is for folders of files").at(column.span));
        }
        let kind = Name { text: format.name.into(), span: given.kind.span };
        let place = Place { kind, path: given.path, options: given.options.without(&[JobOptions::SPECS]) };
        let job_option = given.options.iter().map(|(key, _)| key).find(|key| place.options.get(key).is_none()).cloned();
        let target = connector::Save { place, mode, partition_by, is_stream: false };
        connector.check_save(&format, &target, &mut session.secrets).map_err(suggest_stream_option)?;
        let job = JobOptions::read(&given.options)?;
        if let Some(folder) = job.folder() {
            base::guard::check_tree(&folder)?;
        }
        let takes_tables = format.saves == Saves::Any;
        Ok(Self { connector, takes_tables, table, target, job, job_option, later_plans: Vec::new() })
    }

    pub fn needs_later_plans(&self) -> bool {
        self.connector.needs_later_plans(&self.target)
    }

    /// Refuses an option or a format that means nothing for an ordinary table.
    fn check_for_table(&self) -> Result<()> {
        let kind = &self.target.place.kind;
        let (what, span) = match &self.job_option {
            Some(option) => (option.as_str(), option.span()),
            None if !self.takes_tables => (kind.text.as_str(), kind.span),
            None => return Ok(()),
        };
        Err(error!("`{what}` is for streams, and `{}` is an ordinary table", self.table.text)
            .hint("a stream starts with `set streamName`, and a `load` of a source that gives one")
            .at(span))
    }
}

/// A connector does not know the options that every stream takes, so it cannot suggest one.
fn suggest_stream_option(error: Error) -> Error {
    let known: Vec<_> = JobOptions::SPECS.iter().map(OptionSpec::name).collect();
    match error.unknown_name("option").and_then(|key| names::nearest(key, &known)).map(str::to_owned) {
        Some(nearest) => error.hint(format!("did you mean `{nearest}`?")),
        None => error,
    }
}

impl Session {
    /// Returns the save's counts as a table. A stream gives none until it has run.
    pub(super) async fn save(&mut self, save: Save, span: Option<Span>) -> Result<Option<LogicalPlan>> {
        let table = self.catalog.table_named(&save.table)?;
        if table.schema().fields().is_empty() {
            return Err(error!("the table `{}` has no columns", save.table.text).at(save.table.span));
        }
        if plan::is_stream(&table) {
            self.save_stream(save, table, span).await?;
            return Ok(None);
        }
        save.check_for_table()?;
        let sink = self.sink(&save, span).await?;
        let receipt = if self.is_check {
            sink.check(&table, &self.runner).await.map_err(|error| excuse_outage(error, true))?
        } else {
            self.write(table, &*sink).await.map_err(|error| error.or_kind(ErrorKind::Data))?
        };
        self.activity().counts().rows_written = receipt.rows;
        if sink.prints() {
            return Ok(None);
        }
        plan::of_counts(&[&[("rows", receipt.rows)], &receipt.details[..]].concat()).map(Some)
    }

    async fn sink(&self, save: &Save, span: Option<Span>) -> Result<Box<dyn Sink>> {
        let host = StatementHost { session: self, later_plans: &save.later_plans };
        let context = Context { host: &host, path: &save.target.place.path, span, is_check: self.is_check };
        save.connector.sink(&save.target, &context).await.map_err(|error| excuse_outage(error, self.is_check))
    }

    async fn write(&self, mut table: LogicalPlan, sink: &dyn Sink) -> Result<Receipt> {
        self.runner.before_change(&sink.resource()).await?;
        if sink.needs_order() {
            table = operators::in_input_order(&table, &[])?.unwrap_or(table);
        }
        let mut staged = sink.stage(SinkInput::Table(table), &self.runner).await?;
        tracing::debug!("staged the rows");
        let receipt = staged.commit(&self.runner).await?;
        tracing::debug!(rows = receipt.rows, "committed the save");
        Ok(receipt)
    }

    /// Checks a stream's save, and adds it to those that start when the script has ended.
    async fn save_stream(&mut self, mut save: Save, table: LogicalPlan, span: Option<Span>) -> Result<()> {
        let mode = if save.job.mode == Mode::Complete { SaveMode::Overwrite } else { SaveMode::Append };
        if save.target.mode != SaveMode::Append && save.target.mode != mode {
            return Err(error!("a stream is saved with `save append`")
                .hint(r#"to have each micro-batch of an aggregate replace what is there, add mode="complete""#));
        }
        (save.target.mode, save.target.is_stream) = (mode, true);
        let sink = self.sink(&save, span).await?;
        let Save { table: table_name, job: options, .. } = save;
        let Some(mut name) = self.stream_name() else {
            let error = error!("`{}` is a stream, which only its own script can save", table_name.text);
            return Err(error.at(table_name.span));
        };
        if options.checkpoint.is_none() && !sink.prints() {
            return Err(error!("a stream needs `checkpointLocation`, or a restart would repeat its rows").hint(
                format!(r#"give it a folder of its own, as in checkpointLocation="state/{}""#, table_name.text),
            ));
        }
        if self.streams.waiting.iter().any(|other| other.job.name == name) {
            name = format!("{name} {}", self.streams.waiting.len() + 1);
        }
        let mut session = self.fork();
        session.streams.recipes = self.streams.recipes.clone();
        let listener = self.listener.clone();
        let secrets = self.secrets.clone();
        let notify = Arc::new(move |note: &str| listener(Event::Note(&secrets.hide(note))));
        let job = StreamJob { name, table, sink, options, runner: Arc::new(session.runner.clone()), notify };
        job.check().await?;
        if !self.is_check {
            self.streams.waiting.push(WaitingStream { job, session, table: table_name, span });
        }
        Ok(())
    }
}
