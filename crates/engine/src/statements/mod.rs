//! Each statement is first made an [`Action`], which checks all that can be told from its text, and then performed.

mod commands;
mod functions;
mod invocation;
mod load;
mod save;
mod settings;
mod storage;
mod variables;

use std::sync::Arc;

use base::options::{Declared, Name};
use base::{At, Error, Result, Secrets, Span, Text, error, names};
pub use commands::{COMMANDS, TOPICS};
use data::plan::{self, Runner};
use database::{Config, ConnectOptions, Database};
use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
pub use functions::FunctionOptions;
use invocation::Invocation;
pub use load::INLINE_FORMATS;
pub use save::SINKS;
use script::{SetKind, Statement};
pub use settings::check as check_setting;
pub use storage::DirectOptions;

use crate::Session;
use crate::catalog::{Catalog, unchecked};
use crate::streams::STREAM_NAME;

pub enum Action {
    Load(load::Load),
    Save(Box<save::Save>),
    Select { sql: Text, table: Option<Name> },
    Connect { config: Config, name: Name },
    Invoke(Invocation),
    Function(functions::Definition),
    SetFromQuery { name: Name, sql: Text },
    Configure { note: Option<String> },
    Command(commands::Invoked),
}

/// A table of one row of numbers.
pub fn counts(columns: &[(&str, u64)]) -> Result<LogicalPlan> {
    plan::of_rows(
        columns
            .iter()
            .map(|(name, count)| (*name, Arc::new(Int64Array::from(vec![*count as i64])) as ArrayRef))
            .collect(),
    )
}

/// Notes the secrets that a statement uses, before any error can quote them.
fn add_secrets(statement: &Statement, secrets: &mut Secrets) {
    match statement {
        Statement::Connect { options, .. } => secrets.add_from(options),
        Statement::Load { source: place, .. }
        | Statement::Save { target: place, .. }
        | Statement::Run { extension: place, .. }
        | Statement::Register { extension: place, .. } => {
            secrets.add_spelt(&place.path);
            // A function's code and a filter on a column called `password` only look like secrets.
            for (key, value) in place.options.iter() {
                if !["code", "condition", "replaceWhere"].iter().any(|own| names::same(own, key)) {
                    secrets.add_option(key, value);
                }
            }
            files::S3Options::add_secrets(&place.options, secrets);
        }
        Statement::Call(call) if !COMMANDS.iter().any(|command| names::same(command.name, &call.name.text)) => {
            call.arguments.iter().for_each(|argument| secrets.add_spelt(&argument.text));
            call.sorted().iter().for_each(|arguments| secrets.add_from(&arguments.options));
        }
        Statement::Set { name, value, kind: SetKind::Conf } => secrets.add_option(&name.text, value),
        _ => {}
    }
}

impl Action {
    pub fn new(statement: Statement, session: &mut Session) -> Result<Self> {
        add_secrets(&statement, &mut session.secrets);
        Ok(match statement {
            Statement::Load { source, table } => Self::Load(load::Load::new(source, table, &mut session.secrets)?),
            Statement::Save { mode, table, target, partition_by } => {
                Self::Save(Box::new(save::Save::new(table, target, mode, partition_by, &mut session.secrets)?))
            }
            Statement::Select { sql, table } => sql::check_query(&sql).map(|()| Self::Select { sql, table })?,
            Statement::Connect { format, .. } if !names::same(&format.text, "jdbc") => {
                return Err(Error::unknown("kind of connection", &format.text, ["jdbc"]).at(format.span));
            }
            Statement::Connect { options, name, .. } => {
                options.refuse_unknown(&[ConnectOptions::SPECS])?;
                Self::Connect { config: Config::read(&options, &mut session.secrets)?, name }
            }
            Statement::Register { extension, name } if names::same(&extension.kind.text, "ScriptUDF") => {
                Self::Function(functions::Definition::new(extension, name, session.allows_python)?)
            }
            Statement::Register { extension, .. } => Self::Invoke(Invocation::of_register(extension, session)?),
            Statement::Run { table, extension, output } => {
                Self::Invoke(Invocation::of_run(table, extension, output, session)?)
            }
            Statement::Call(call) => match commands::Invoked::new(&call)? {
                Some(command) => Self::Command(command),
                None => Self::Invoke(Invocation::of_macro(&call, session)?),
            },
            Statement::Set { name, value, kind: SetKind::Sql } => {
                if script::is_setting(&name.text) {
                    settings::check(&name.text, None).at(name.span)?;
                }
                sql::check_query(&value).map(|()| Self::SetFromQuery { name, sql: value })?
            }
            Statement::Set { name, value, .. } => {
                Self::Configure { note: settings::check(&name.text, Some(&value)).at(name.span)? }
            }
            Statement::Include { .. } => return Err(error!("an include is the reader's to carry out")),
        })
    }

    /// Its kind and its table. Options may hold passwords, so they are left out.
    pub fn label(&self) -> String {
        match self {
            Self::Load(load) => format!("load {}", load.table.text),
            Self::Save(save) => format!("save {}", save.table.text),
            Self::Select { table, .. } => {
                table.as_ref().map_or("select".to_owned(), |table| format!("select {}", table.text))
            }
            Self::Connect { name, .. } => format!("connect {}", name.text),
            Self::Invoke(invocation) => invocation.label(),
            Self::Function(definition) => format!("register {}", definition.name.text),
            Self::SetFromQuery { name, .. } => format!("set {}", name.text),
            Self::Configure { .. } => "set".to_owned(),
            Self::Command(command) => format!("!{}", command.name()),
        }
    }

    pub fn defined_table(&self) -> Option<&str> {
        let name = match self {
            Self::Load(load) => Some(&load.table),
            Self::Select { table, .. } => table.as_ref(),
            Self::Invoke(invocation) => invocation.output.as_ref(),
            Self::Command(command) => command.output.as_ref(),
            _ => None,
        };
        name.map(|name| name.text.as_str())
    }

    /// The part of it that can name tables which it reads; nothing if that is all of it.
    pub fn text_that_reads_tables(&self) -> Option<&str> {
        match self {
            Self::Load(_) | Self::Connect { .. } | Self::Configure { .. } => Some(""),
            Self::Save(save) => Some(&save.table.text),
            Self::Select { sql, .. } | Self::SetFromQuery { sql, .. } => Some(sql),
            _ => None,
        }
    }

    /// Whether the table that it gives may be built on the tables that it reads.
    pub fn keeps_its_input(&self) -> bool {
        matches!(self, Self::Invoke(invocation) if invocation.keeps_its_input())
    }

    /// Whether it can be performed again for each micro-batch of a stream, to no other effect than its table.
    pub fn can_be_repeated(&self, catalog: &Catalog) -> bool {
        match self {
            Self::Load(load) => load.is_from_database(),
            Self::Select { .. } => true,
            Self::Invoke(invocation) => {
                catalog.table_named(&invocation.input).is_ok_and(|input| plan::is_stream(&input))
            }
            _ => false,
        }
    }

    pub fn checkpoint(&self) -> Option<std::path::PathBuf> {
        if let Self::Save(save) = self { save.job.folder() } else { None }
    }

    /// The file or database table whose present state it depends on.
    pub fn stored_path(&self) -> Option<&str> {
        match self {
            Self::Load(load) => load.stored_path(),
            Self::Save(save) => Some(&save.place.path),
            _ => None,
        }
    }

    /// The start of the paths that it changes.
    pub fn changed_path(&self) -> Option<String> {
        match self {
            Self::Save(save) => Some(save.place.path.to_string()),
            Self::Invoke(invocation) => invocation.changed_connection().map(|connection| format!("{connection}.")),
            _ => None,
        }
    }
}

impl Session {
    /// Performs a statement whose table, if it names one, may be read any number of times.
    pub(crate) async fn perform(&mut self, action: Action, span: Option<Span>) -> Result<()> {
        self.perform_for_readers(action, span, true).await
    }

    /// With `is_read_again`, a table whose rows could differ between reads is computed once and kept.
    pub(crate) async fn perform_for_readers(
        &mut self,
        action: Action,
        span: Option<Span>,
        is_read_again: bool,
    ) -> Result<()> {
        let defined = action.defined_table().map(str::to_owned);
        self.last = match action {
            Action::Load(load) => Some(self.load(load, span).await?),
            Action::Save(save) => self.save(*save, span).await?,
            Action::Select { sql, .. } => Some(sql::plan_query(&sql, &self.catalog)?),
            Action::Invoke(invocation) => Some(self.invoke(invocation, span).await?),
            Action::Command(command) => self.command(command).await?,
            Action::Connect { config, name } => {
                let database = self.connect(config).await;
                self.catalog.connections.insert(&name.text, database.as_ref().ok().cloned());
                database.map(|_| None)?
            }
            Action::Function(definition) => self.define(definition).await.map(|()| None)?,
            Action::SetFromQuery { name, sql } => {
                let query = sql::plan_query(&sql, &self.catalog)?;
                if !self.is_check {
                    let value = self
                        .only_text(query)
                        .await
                        .map_err(|error| error.within(format_args!("cannot set `{}`", name.text)))?;
                    if script::is_setting(&name.text) {
                        settings::check(&name.text, Some(&value))?;
                    }
                    self.variables.set(&name.text, value.as_str().into());
                }
                None
            }
            Action::Configure { note } => {
                if let Some(note) = note {
                    (self.listener)(crate::Event::Note(&note));
                }
                None
            }
        };
        if defined.is_some() && is_read_again {
            self.last = self.last.take().map(sql::repeatable).transpose()?;
        }
        if let Some(table) = &self.last {
            self.sizes.check(table)?;
        }
        if let Some((name, table)) = defined.zip(self.last.clone()) {
            if self.variables.is_set(STREAM_NAME) && plan::is_stream(&table) {
                stream::check_table(&table)?;
            }
            self.catalog.tables.insert(&name, Some(table));
        }
        Ok(())
    }

    async fn connect(&self, config: Config) -> Result<Arc<Database>> {
        Database::connect(config).await.map_err(|error| if self.is_check { unchecked(error.message()) } else { error })
    }

    /// Whether a condition is true: for every row of `table`, which must have one, or else once.
    pub(crate) async fn holds(&self, condition: &Text, table: Option<LogicalPlan>) -> Result<bool> {
        let columns: Vec<String> = table.iter().flat_map(|table| table.schema().field_names()).collect();
        let variable = |name: &str| match self.variables.get(name) {
            Ok(value) => value
                .map(|value| value.to_string())
                .ok_or_else(|| unchecked("it uses a variable that the run computes")),
            Err(_) if !columns.is_empty() && !self.variables.is_set(name) => Err(Error::unknown(
                "column or variable",
                name,
                columns.iter().map(String::as_str).chain(self.variables.names()),
            )),
            Err(error) => Err(error),
        };
        let verdicts = sql::plan_condition(condition, table, &variable, &self.catalog)?;
        if self.is_check {
            return Ok(true);
        }
        let all = datafusion::functions_aggregate::expr_fn::bool_and(plan::column("holds").is_true());
        let all = self
            .runner
            .collect(
                LogicalPlanBuilder::from(verdicts)
                    .aggregate(Vec::<datafusion::logical_expr::Expr>::new(), [all])?
                    .build()?,
            )
            .await?;
        Ok(datafusion::arrow::array::AsArray::as_boolean(all.column(0)).true_count() == 1)
    }
}
