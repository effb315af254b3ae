//! The built-in macros that are not extensions.

use std::ops::RangeInclusive;
use std::sync::Arc;

use base::options::{Declared, Name, NoOptions, OptionSpec, Value};
use base::{At, Error, ErrorKind, Quoting, Result, Text, error, names};
use connector::Loads;
use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::displayable;
use runtime::plan;
use script::Call;
use stream::JobOptions;

use super::FunctionOptions;
use crate::events::Event;
use crate::session::Session;
use crate::supervisor::RunningJob;

pub struct Command {
    pub name: &'static str,
    pub usage: &'static str,
    pub summary: &'static str,
    arguments: RangeInclusive<usize>,
}

pub const COMMANDS: &[Command] = &[
    Command {
        name: "assert",
        usage: r#"!assert TABLE ''':n > 0''' "message";"#,
        summary: "Stops the script unless the table has rows and the condition holds for each. `:name` is a column, or else a variable.",
        arguments: 2..=3,
    },
    Command {
        name: "desc",
        usage: "!desc TABLE;",
        summary: "Gives a table's columns and their types.",
        arguments: 1..=1,
    },
    Command {
        name: "explain",
        usage: "!explain TABLE;",
        summary: "Gives the plan by which a table would be computed.",
        arguments: 1..=1,
    },
    Command {
        name: "kill",
        usage: r#"!kill "name";"#,
        summary: "Drops a stream that the script has saved, so that it does not start. On a server, also ends a running job, by its name or its id.",
        arguments: 1..=1,
    },
    Command {
        name: "lastCommand",
        usage: "!lastCommand named TABLE;",
        summary: "Names the result of the statement before it.",
        arguments: 0..=0,
    },
    Command {
        name: "println",
        usage: r#"!println "text";"#,
        summary: "Writes a line to standard error.",
        arguments: 1..=usize::MAX,
    },
    Command {
        name: "show",
        usage: "!show tables|functions|et|et/NAME|datasources|datasources/NAME|jobs|version;",
        summary: "Lists what there is; with a name, the options of that extension or format.",
        arguments: 1..=2,
    },
];

pub const TOPICS: [&str; 6] = ["tables", "functions", "et", "datasources", "jobs", "version"];

pub struct CommandCall {
    command: &'static Command,
    arguments: Vec<Text>,
    pub output: Option<Name>,
}

impl CommandCall {
    /// Checks a call's arguments. Returns None if the macro is not one of the [`COMMANDS`].
    pub fn new(call: &Call) -> Result<Option<Self>> {
        let Some(command) = COMMANDS.iter().find(|command| names::same(command.name, &call.name.text)) else {
            return Ok(None);
        };
        let script::Arguments { positional: arguments, options, named } = call.sorted()?;
        NoOptions::read_all(&options)?;
        if !command.arguments.contains(&arguments.len()) {
            return Err(error!("`!{}` does not take {} arguments", command.name, arguments.len())
                .hint(format!("write {}", command.usage)));
        }
        match (command.name, &arguments[..]) {
            ("assert", [_, condition, ..]) => sql::check_expression(&condition.to_sql(Quoting::SPARK_SQL))?,
            ("show", [topic, ..])
                if !TOPICS.iter().any(|known| topic.split('/').next().is_some_and(|own| names::same(known, own))) =>
            {
                return Err(Error::unknown("topic", topic, TOPICS).at(topic.span()));
            }
            _ => {}
        }
        Ok(Some(Self { command, arguments, output: named.as_ref().map(Name::parse).transpose()? }))
    }

    pub fn name(&self) -> &str {
        self.command.name
    }
}

fn text_table<const N: usize>(names: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Result<LogicalPlan> {
    let rows: Vec<_> = rows.collect();
    let column = |at: usize| Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| &row[at]))) as ArrayRef;
    plan::of_rows(names.into_iter().zip((0..).map(column)).collect())
}

fn option_table(specs: &[&[OptionSpec]], example: Option<&str>) -> Result<LogicalPlan> {
    let row = |spec: &OptionSpec| [spec.key.replace('|', ", "), spec.default_text(), spec.full_help()];
    let example = example.map(|example| ["(example)", "", example].map(str::to_owned));
    text_table(["option", "default", "meaning"], specs.iter().copied().flatten().map(row).chain(example))
}

impl Session {
    pub(super) async fn command(
        &mut self,
        CommandCall { command, arguments, .. }: CommandCall,
    ) -> Result<Option<LogicalPlan>> {
        let table = || self.catalog.table_named(&Name::parse(&arguments[0])?);
        Ok(Some(match command.name {
            "assert" if self.holds(&arguments[1].to_sql(Quoting::SPARK_SQL), Some(table()?)).await? => return Ok(None),
            "assert" => {
                let error = error!("assertion failed: {}", arguments.last().map_or("", Text::as_str));
                return Err(error.with_kind(ErrorKind::Assertion));
            }
            "desc" => text_table(
                ["col_name", "data_type"],
                table()?.schema().fields().iter().map(|field| [field.name().clone(), types::name(field.data_type())]),
            )?,
            "explain" => {
                let text =
                    displayable(self.runner.local.physical_plan(&table()?).await?.as_ref()).indent(false).to_string();
                text_table(["plan"], self.secrets.hide(&text).lines().map(|line| [line.to_owned()]))?
            }
            "kill" => {
                self.kill(&arguments[0]).await?;
                return Ok(None);
            }
            "show" if self.streams.supervisor.is_some() && names::same(&arguments[0], "jobs") => {
                text_table(RunningJob::COLUMNS, self.jobs().await?.into_iter().map(RunningJob::into_row))?
            }
            "lastCommand" if self.is_check && self.last.is_none() => {
                return Err(Error::unchecked("it names the result of a statement that was not run"));
            }
            "lastCommand" => self
                .last
                .as_ref()
                .or(self.earlier.as_ref().filter(|_| self.report.is_empty()))
                .cloned()
                .ok_or_else(|| error!("the statement before this one gives no table"))?,
            "println" => {
                let line = self.secrets.hide_known(&arguments.iter().map(Text::as_str).collect::<Vec<_>>().join(" "));
                if !self.is_check {
                    (self.listener)(Event::Printed(&line));
                }
                return Ok(None);
            }
            _ => self.show(&arguments.iter().map(Text::as_str).collect::<Vec<_>>().join("/")).at(arguments[0].span())?,
        }))
    }

    fn show(&self, path: &str) -> Result<LogicalPlan> {
        let parts: Vec<_> = path.split('/').filter(|part| *part != "params").collect();
        let formats: Vec<_> = self.connectors.formats().collect();
        match (names::fold(parts[0]).as_str(), parts.get(1)) {
            ("tables", _) => text_table(["table"], self.catalog.tables.iter().map(|(name, _)| [name.to_owned()])),
            ("functions", _) => {
                let own = self
                    .catalog
                    .functions
                    .iter()
                    .map(|function| [function.name().to_owned(), "This script".to_owned()]);
                text_table(
                    ["function", "family"],
                    own.chain(sql::function_list().map(|function| [function.name, function.family].map(str::to_owned))),
                )
            }
            ("et", None) => {
                let about = self.extensions.iter().map(|extension| extension.about());
                text_table(
                    ["name", "summary", "example"],
                    about.map(|about| [about.name, about.summary, about.example].map(str::to_owned)),
                )
            }
            ("et", Some(name)) if names::same(name, "ScriptUDF") => {
                option_table(&[FunctionOptions::SPECS], Some(FunctionOptions::EXAMPLE))
            }
            ("et", Some(name)) => {
                let extension = self.extension(&Name { text: (*name).to_owned(), span: None })?;
                option_table(&[extension.specs()], Some(extension.about().example))
            }
            ("datasources", None) => text_table(
                ["name", "summary"],
                formats.iter().map(|format| [format.name, format.summary].map(str::to_owned)),
            ),
            ("datasources", Some(name)) => match formats.iter().find(|format| names::same(format.name, name)) {
                Some(format) if format.loads == Loads::Nothing => {
                    option_table(&[&format.options[..], &[JobOptions::SPECS]].concat(), None)
                }
                Some(format) => option_table(&format.options, None),
                None => Err(Error::unknown("format", name, formats.iter().map(|format| format.name))),
            },
            ("jobs", _) => text_table(["name"], self.streams.waiting.iter().map(|waiting| [waiting.job.name.clone()])),
            _ => text_table(["version"], [[env!("CARGO_PKG_VERSION").to_owned()]].into_iter()),
        }
    }
}
