//! `save`, of a table or of a stream.

use std::sync::Arc;

use base::options::{Declared, Name, OptionSpec, Options, SaveMode};
use base::{At, Result, Secrets, Span, error, names};
use data::plan;
use database::{SaveOptions, TableName};
use datafusion::logical_expr::LogicalPlan;
use files::{Format, Input};
use script::Place;
use stream::{Batch, JobOptions, Mode, Rows, Sink, SourceInfo, StatementOptions, ToDatabase, ToFolder, ToKafka};

use super::counts;
use super::settings::PARTITION_OVERWRITE;
use super::storage::{Direct, direct, file_format, file_path, stream_path, unusable};
use crate::Session;
use crate::streams::{Console, ConsoleOptions, Custom, CustomOptions};

/// The formats that can only be saved to, with their summaries and options.
pub const SINKS: [(&str, &str, &[OptionSpec]); 3] = [
    ("console", "Prints each micro-batch.", ConsoleOptions::SPECS),
    ("custom", "Runs a script on each micro-batch.", CustomOptions::SPECS),
    (
        "streamJDBC",
        "Runs statements for each row of a stream. The path starts with a connection.",
        StatementOptions::SPECS,
    ),
];

enum Target {
    Files(&'static dyn Format),
    Table(Direct),
    Statements(Direct),
    Kafka(ToKafka),
    Console,
    Custom(CustomOptions),
}

pub struct Save {
    target: Target,
    pub table: Name,
    /// Without the options of a stream.
    pub place: Place,
    mode: SaveMode,
    partition_by: Vec<Name>,
    pub job: JobOptions,
    /// The first option that only a stream takes.
    job_option: Option<base::Text>,
    /// For a target on S3: the files that can still be read after the save.
    pub needed_later: Vec<Arc<Input>>,
}

impl Target {
    fn of(Place { kind, path, options }: &Place, secrets: &mut Secrets) -> Result<Self> {
        if let Some(format) = file_format(&kind.text).or_else(|| SourceInfo::named(&kind.text)?.file_format()) {
            base::guard::check_below(file_path(path)?).at(path.span())?;
            return files::check_save(format, path, options).map(|()| Self::Files(format));
        }
        Ok(match names::fold(&kind.text).as_str() {
            "jdbc" => Self::Table(direct(options, &[SaveOptions::SPECS], secrets)?),
            "streamjdbc" => {
                let own = direct(options, &[StatementOptions::SPECS], secrets)?;
                StatementOptions::read(options)?.check().map(|()| Self::Statements(own))?
            }
            "kafka" => Self::Kafka(ToKafka::new(path, options)?),
            "console" => ConsoleOptions::read_all(options).map(|_| Self::Console)?,
            "custom" => Self::Custom(CustomOptions::read_all(options)?),
            _ => return Err(unusable(kind, "loaded")),
        })
    }
}

impl Save {
    pub fn new(
        table: Name,
        given: Place,
        mode: SaveMode,
        partition_by: Vec<Name>,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let place = Place { options: given.options.without(&[JobOptions::SPECS]), ..given.clone() };
        let target = Target::of(&place, secrets).map_err(|error| {
            // A stream's options belong among those that are suggested.
            let unknown = place.options.iter().find(|(key, _)| error.message() == format!("unknown option `{key}`"));
            let own: Vec<_> = JobOptions::SPECS.iter().map(OptionSpec::name).collect();
            match unknown.and_then(|(key, _)| names::nearest(key, &own)) {
                Some(nearest) => error.hint(format!("did you mean `{nearest}`?")),
                None => error,
            }
        })?;
        match (&target, partition_by.first()) {
            (Target::Files(_), _) => {}
            (_, Some(column)) => return Err(error!("`partitionBy` is for folders of files").at(column.span)),
            (Target::Table(_), None) => SaveOptions::read(&place.options)?.check(mode)?,
            _ => {}
        }
        let job_option = given.options.iter().map(|(key, _)| key).find(|key| place.options.get(key).is_none()).cloned();
        let job = JobOptions::read(&given.options)?;
        job.folder().as_deref().map(base::guard::check_tree).transpose()?;
        Ok(Self { target, table, place, mode, partition_by, job, job_option, needed_later: Vec::new() })
    }
}

impl Session {
    /// A stream gives no table until it has run.
    pub(super) async fn save(&mut self, save: Save, span: Option<Span>) -> Result<Option<LogicalPlan>> {
        let data = self.catalog.table_named(&save.table)?;
        if data.schema().fields().is_empty() {
            return Err(error!("the table `{}` has no columns", save.table.text).at(save.table.span));
        }
        if plan::is_stream(&data) {
            return self.save_stream(save, span).await.map(|()| None);
        }
        let only_for_streams = |what: &str, span| {
            error!("`{what}` is for streams, and `{}` is an ordinary table", save.table.text)
                .hint("a stream starts with `set streamName`, and a `load` of kafka, streamJson, streamCsv or streamParquet")
                .at(span)
        };
        let Save { target, place, mode, .. } = &save;
        match (target, &save.job_option) {
            (_, Some(option)) => Err(only_for_streams(option, option.span())),
            (Target::Statements(_) | Target::Custom(_), _) => Err(only_for_streams(&place.kind.text, place.kind.span)),
            (Target::Files(format), _) => self.save_files(data, *format, &save).await.map(Some),
            (Target::Table(own), _) => self.save_table(data, own.clone(), place, *mode).await.map(Some),
            (Target::Kafka(_), _) if matches!(mode, SaveMode::Overwrite | SaveMode::Ignore) => {
                Err(error!("a topic can only be added to").hint("write `save append`"))
            }
            (Target::Kafka(topic), _) => counts(&[("rows", self.send(data, topic).await?)]).map(Some),
            (Target::Console, _) => self.send(data, &Console(self.listener.clone())).await.map(|_| None),
        }
    }

    /// Gives a whole table to a sink that keeps no record of batches, and counts its rows.
    async fn send(&self, data: LogicalPlan, sink: &dyn Sink) -> Result<u64> {
        sink.check(&Rows::new(data.schema().fields(), &self.runner), &self.runner).await?;
        if self.is_check {
            return Ok(0);
        }
        let rows = Rows::of(operators::in_input_order(&data, &[])?.unwrap_or(data), &self.runner).await?;
        sink.commit(Batch { stream: "", number: 1, previous: 0 }, &rows, &self.runner).await?;
        self.runner.local.activity.counts().rows_written = rows.count();
        Ok(rows.count())
    }

    async fn save_files(&self, data: LogicalPlan, format: &dyn Format, save: &Save) -> Result<LogicalPlan> {
        let Save { place, mode, partition_by, needed_later, .. } = save;
        let mut defaults = Options::default();
        if let Some(setting) = self.variables.get(PARTITION_OVERWRITE).ok().flatten() {
            defaults.insert("partitionOverwriteMode".into(), setting)?;
        }
        let (path, options) = (file_path(&place.path)?, &place.options.clone().or(&defaults));
        let save =
            files::Save { format, path, mode: *mode, options, partition_by, needed_later, is_check: self.is_check };
        let saved = files::save(operators::by_partition(data, partition_by)?, save, &self.runner).await;
        let saved = saved.map_err(|error| self.excusing_outage(error))?;
        counts(&[("rows", saved.rows), ("files", saved.files)])
    }

    async fn save_table(
        &mut self,
        data: LogicalPlan,
        own: Direct,
        place: &Place,
        mode: SaveMode,
    ) -> Result<LogicalPlan> {
        let (database, name) = self.database(own, place).await?;
        let (name, options) = (TableName::parse(&name).at(place.path.span())?, SaveOptions::read(&place.options)?);
        let saved = if self.is_check {
            database.check_save(&data, &name, mode, &options, &self.runner).await.map(|_| Default::default())?
        } else {
            self.runner.before_change(&database).await?;
            database.save(data, &name, mode, &options, &self.runner).await?
        };
        let all = [("rows", saved.inserted + saved.updated), ("inserted", saved.inserted), ("updated", saved.updated)];
        self.runner.local.activity.counts().rows_written = all[0].1;
        counts(&all[..if options.keys.is_empty() { 1 } else { 3 }])
    }

    async fn save_stream(&mut self, save: Save, span: Option<Span>) -> Result<()> {
        let Save { target, table, place, mode, partition_by, job, .. } = save;
        let replaces = job.mode == Mode::Complete;
        if !(mode == SaveMode::Append || (mode == SaveMode::Overwrite && replaces)) {
            return Err(error!("a stream is saved with `save append`")
                .hint(r#"to have each micro-batch of an aggregate replace what is there, add mode="complete""#));
        }
        let sink: Box<dyn Sink> = match target {
            Target::Files(format) => {
                let path = stream_path(&place.path)?.to_owned();
                Box::new(ToFolder { format, path, options: place.options, partition_by, replaces })
            }
            Target::Table(own) => {
                let (database, name) = self.database(own, &place).await?;
                let name = TableName::parse(&name).at(place.path.span())?;
                Box::new(ToDatabase::table(database, name, SaveOptions::read(&place.options)?, replaces))
            }
            Target::Statements(own) => {
                let (database, name) = self.database(own, &place).await?;
                let name = TableName::parse(if name.is_empty() { "_" } else { &name }).at(place.path.span())?;
                Box::new(ToDatabase::statements(database, name, &StatementOptions::read(&place.options)?)?)
            }
            Target::Kafka(topic) => Box::new(topic),
            Target::Console => Box::new(Console(self.listener.clone())),
            Target::Custom(options) => Box::new(Custom { session: self.fork(), options }),
        };
        self.add_job(table, sink, job, span).await
    }
}
