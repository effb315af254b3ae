//! Each statement is first made an [`Action`], which checks all that can be told from its text, and then performed.

mod commands;
mod formats;
mod functions;
mod invocation;
mod jobs;
mod load;
mod save;
mod settings;
mod variables;

use std::sync::Arc;

use base::options::{Name, Options};
use base::{At, Cause, Error, Result, Secrets, Span, Text, error, names};
pub use commands::{COMMANDS, TOPICS};
use connector::{Connector, Connectors};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
pub use functions::FunctionOptions;
use invocation::Invocation;
use runtime::plan::{self, Runner};
use script::{SetKind, Statement};
pub use settings::check as check_setting;

use crate::catalog::{Catalog, Defined, NameKind};
use crate::events::Event;
use crate::session::{STREAM_NAME, Session};

pub enum Action {
    Load(load::Load),
    Save(Box<save::Save>),
    Select { sql: Text, table: Option<Name> },
    Connect { connector: Arc<dyn Connector>, options: Options, name: Name },
    Invoke(Invocation),
    Function(functions::Definition),
    SetFromQuery { name: Name, sql: Text },
    Configure { note: Option<String> },
    Command(commands::CommandCall),
}

/// Notes the secrets that a statement uses, before any error can quote them.
fn add_secrets(statement: &Statement, connectors: &Connectors, secrets: &mut Secrets) {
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
            for connector in connectors.iter() {
                connector.add_secrets(&place.options, secrets);
            }
        }
        Statement::Call(call) if !COMMANDS.iter().any(|command| names::same(command.name, &call.name.text)) => {
            for argument in &call.arguments {
                secrets.add_spelt(&argument.text);
            }
            if let Ok(arguments) = call.sorted() {
                secrets.add_from(&arguments.options);
            }
        }
        Statement::Set { name, value, kind: SetKind::Conf } => secrets.add_option(&name.text, value),
        _ => {}
    }
}

impl Action {
    pub fn new(statement: Statement, session: &mut Session) -> Result<Self> {
        add_secrets(&statement, &session.connectors, &mut session.secrets);
        Ok(match statement {
            Statement::Load { source, table } => Self::Load(load::Load::new(source, table, session)?),
            Statement::Save { mode, table, target, partition_by } => {
                Self::Save(Box::new(save::Save::new(table, target, mode, partition_by, session)?))
            }
            Statement::Select { sql, table } => {
                sql::check_query(&sql)?;
                Self::Select { sql, table }
            }
            Statement::Connect { format, options, name } => {
                let kinds = session.connectors.connection_kinds();
                let own = kinds.iter().find(|(kind, _)| names::same(kind, &format.text));
                let (Some((_, specs)), Some((_, connector))) = (own, session.connectors.find(&format.text)) else {
                    let known = kinds.iter().map(|(kind, _)| kind);
                    return Err(Error::unknown("kind of connection", &format.text, known).at(format.span));
                };
                options.refuse_unknown(&[specs])?;
                connector.check_connect(&options, &mut session.secrets)?;
                Self::Connect { connector: connector.clone(), options, name }
            }
            Statement::Register { extension, name } if names::same(&extension.kind.text, "ScriptUDF") => {
                Self::Function(functions::Definition::new(extension, name, session.allows_python)?)
            }
            Statement::Register { extension, .. } => Self::Invoke(Invocation::of_register(extension, session)?),
            Statement::Run { table, extension, output } => {
                Self::Invoke(Invocation::of_run(table, extension, output, session)?)
            }
            Statement::Call(call) => match commands::CommandCall::new(&call)? {
                Some(command) => Self::Command(command),
                None => Self::Invoke(Invocation::of_macro(&call, session)?),
            },
            Statement::Set { name, value, kind: SetKind::Sql } => {
                if script::is_setting(&name.text) {
                    settings::check(&name.text, None).at(name.span)?;
                }
                sql::check_query(&value)?;
                Self::SetFromQuery { name, sql: value }
            }
            Statement::Set { name, value, .. } => {
                Self::Configure { note: settings::check(&name.text, Some(&value)).at(name.span)? }
            }
            Statement::Include { .. } => return Err(error!("an include is the reader's to carry out")),
        })
    }

    /// Returns the statement's kind and table. Options may hold passwords, so they are left out.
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

    pub fn defined(&self) -> Option<Defined> {
        let (kind, name) = match self {
            Self::Connect { name, .. } => (NameKind::Connection, name.text.as_str()),
            Self::Function(definition) => (NameKind::Function, definition.name.text.as_str()),
            _ => (NameKind::Table, self.defined_table()?),
        };
        Some((kind, names::fold(name)))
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

    /// Returns the part of the statement that can name the tables that it reads, or None if any part can.
    pub fn text_that_reads_tables(&self) -> Option<&str> {
        match self {
            Self::Load(_) | Self::Connect { .. } | Self::Configure { .. } => Some(""),
            Self::Save(save) => Some(&save.table.text),
            Self::Select { sql, .. } | Self::SetFromQuery { sql, .. } => Some(sql),
            _ => None,
        }
    }

    /// Whether the statement's result may be built on the tables that it reads.
    pub fn keeps_its_input(&self) -> bool {
        matches!(self, Self::Invoke(invocation) if invocation.keeps_its_input())
    }

    /// Whether the statement can run again for each micro-batch of a stream, with no effect but to give its table.
    pub fn can_be_repeated(&self, catalog: &Catalog) -> bool {
        match self {
            Self::Load(load) => load.is_live(),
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

    /// Returns the path of the file or database table whose present state the statement depends on.
    pub fn stored_path(&self) -> Option<&str> {
        match self {
            Self::Load(load) => load.stored_path(),
            Self::Save(save) => Some(&save.target.place.path),
            _ => None,
        }
    }

    /// Returns the prefix of the paths that the statement changes.
    pub fn changed_path(&self) -> Option<String> {
        match self {
            Self::Save(save) => Some(save.target.place.path.to_string()),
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

    /// Performs a statement. With `is_read_again`, a table whose rows could differ between reads is computed once and
    /// kept.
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
            Action::Connect { connector, options, name } => {
                let connection = connector.connect(&options).await;
                self.catalog.connections.insert(&name.text, connection.as_ref().ok().cloned());
                match connection {
                    Ok(_) => None,
                    Err(error) if self.is_check => return Err(error.because(Cause::Unchecked)),
                    Err(error) => return Err(error),
                }
            }
            Action::Function(definition) => {
                self.define(definition).await?;
                None
            }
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
                    (self.listener)(Event::Note(&note));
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

    /// Whether a condition is true. Given a `table`, it must be true for every row, and the table must not be empty.
    pub(crate) async fn holds(&self, condition: &Text, table: Option<LogicalPlan>) -> Result<bool> {
        let columns: Vec<String> = table.iter().flat_map(|table| table.schema().field_names()).collect();
        let variable = |name: &str| match self.variables.get(name) {
            Ok(value) => value
                .map(|value| value.to_string())
                .ok_or_else(|| Error::unchecked("it uses a variable that the run computes")),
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
