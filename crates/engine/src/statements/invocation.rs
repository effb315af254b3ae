//! Turns the three ways to call an extension (`run`, `register` and its macro) into one [`Invocation`].

use std::sync::Arc;

use base::options::{Name, Options, Value};
use base::{Error, Result, Span, Text, error, names};
use connector::{Context, Registered, ResourceId, Subject};
use datafusion::logical_expr::LogicalPlan;
use script::{Call, Place};

use super::COMMANDS;
use crate::host::StatementHost;
use crate::session::Session;

pub struct Invocation {
    extension: Arc<dyn Registered>,
    pub input: Name,
    path: Text,
    options: Options,
    pub output: Option<Name>,
}

fn no_table() -> Name {
    Name { text: "command".into(), span: None }
}

impl Invocation {
    fn checked(self) -> Result<Self> {
        self.extension.check_options(&self.options)?;
        Ok(self)
    }

    pub fn of_run(
        input: Name,
        Place { kind, path, options }: Place,
        output: Option<Name>,
        session: &Session,
    ) -> Result<Self> {
        Self { extension: session.extension(&kind)?, input, path, options, output }.checked()
    }

    pub fn of_register(Place { kind, path, mut options }: Place, session: &Session) -> Result<Self> {
        let extension = session.extension(&kind)?;
        let given = options.remove("inputTable").filter(|name| !name.is_empty());
        let (input, output) = match extension.about().subject {
            Subject::Table => Name::parse(given.as_ref().unwrap_or(&path)).map(|name| (name.clone(), Some(name)))?,
            Subject::Path => (given.as_ref().map_or(Ok(no_table()), Name::parse)?, None),
        };
        Self { extension, input, path, options, output }.checked()
    }

    pub fn of_macro(call: &Call, session: &Session) -> Result<Self> {
        let Some(extension) = session.extension_of_macro(&call.name.text).cloned() else {
            if ["sh", "hdfs", "fs", "python", "ray", "plugin"].iter().any(|name| names::same(name, &call.name.text)) {
                return Err(error!(
                    "`!{}` is not supported: scripts run no shell commands, and use no HDFS or plugins",
                    call.name.text
                )
                .at(call.name.span));
            }
            return Err(Error::unknown(
                "macro",
                &call.name.text,
                session.macro_names().chain(session.variables.names()),
            )
            .at(call.name.span));
        };
        let about = extension.about();
        let script::Arguments { positional, mut options, named } = call.sorted()?;
        let misuse =
            |what: &str| error!("`!{}` {what}", about.macro_name).hint(format!("write it as in {}", about.example));
        let (subject, values) = positional.split_first().ok_or_else(|| misuse("needs a table"))?;
        // The first option has a place among the arguments, and so do those that are required along with it.
        let required = extension.specs().iter().take_while(|spec| spec.required).count();
        let mut places = extension.specs().iter().take(required.max(1));
        for value in values {
            let place = places.next().ok_or_else(|| misuse("has no place for this argument").at(value.span()))?;
            options.insert(place.name().into(), value.clone())?;
        }
        let table = Name::parse(subject)?;
        let named = named.as_ref().map(Name::parse).transpose()?;
        match about.subject {
            Subject::Table => {
                Self { extension, input: table.clone(), path: Text::default(), options, output: named.or(Some(table)) }
            }
            Subject::Path => Self { extension, input: no_table(), path: subject.clone(), options, output: named },
        }
        .checked()
    }

    pub fn label(&self) -> String {
        let about = self.extension.about();
        format!(
            "{} {}",
            about.macro_name,
            if about.subject == Subject::Table { &self.input.text } else { self.path.as_str() }
        )
    }

    pub fn keeps_its_input(&self) -> bool {
        self.extension.keeps_input()
    }

    pub fn changed_connection(&self) -> Option<&str> {
        self.path.split('.').next().filter(|_| self.extension.about().subject == Subject::Path)
    }
}

impl Session {
    pub(crate) fn extension_of_macro(&self, name: &str) -> Option<&Arc<dyn Registered>> {
        self.extensions.iter().rfind(|known| names::same(known.about().macro_name, name))
    }

    pub(crate) fn extension(&self, name: &Name) -> Result<Arc<dyn Registered>> {
        let found = self.extensions.iter().rfind(|known| names::same(known.about().name, &name.text)).cloned();
        found.ok_or_else(|| {
            Error::unknown(
                "extension",
                &name.text,
                self.extensions.iter().map(|known| known.about().name).chain(["ScriptUDF"]),
            )
            .at(name.span)
        })
    }

    pub(crate) fn macro_names<'a>(&self) -> impl Iterator<Item = &'a str> {
        self.extensions
            .iter()
            .map(|extension| extension.about().macro_name)
            .chain(COMMANDS.iter().map(|command| command.name))
    }

    pub(super) async fn invoke(&self, invocation: Invocation, span: Option<Span>) -> Result<LogicalPlan> {
        // A program's own extension can change any database at its path, by means of its own.
        if !invocation.extension.is_built_in() && invocation.extension.about().subject == Subject::Path {
            self.runner.before_change(&ResourceId::everything()).await?;
        }
        let host = StatementHost::new(self);
        let context = Context { host: &host, path: &invocation.path, span, is_check: self.is_check };
        invocation.extension.invoke(self.catalog.table_named(&invocation.input)?, &invocation.options, &context).await
    }
}
