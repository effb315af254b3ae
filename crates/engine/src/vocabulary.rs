//! The names that a session knows, for an editor to offer.

use base::options::{Declared, OptionSpec};
use connector::{Format, Loads};
use script::SetOptions;
pub use script::{Token, TokenKind, is_complete, tokens};
use stream::JobOptions;

use crate::session::Session;
use crate::statements::{COMMANDS, FunctionOptions, TOPICS};

/// A name, and the options that go with it.
#[derive(Clone, Debug)]
pub struct Term {
    pub name: &'static str,
    pub options: Vec<OptionSpec>,
}

#[derive(Clone, Debug, Default)]
pub struct Vocabulary {
    /// Each table's name, with the names of its columns.
    pub tables: Vec<(String, Vec<String>)>,
    pub functions: Vec<String>,
    pub variables: Vec<String>,
    /// The words that start statements.
    pub statements: Vec<Term>,
    pub formats: Vec<Term>,
    /// The words that can follow `connect`.
    pub connections: Vec<&'static str>,
    pub extensions: Vec<Term>,
    /// The macros, named without their `!`.
    pub macros: Vec<Term>,
    /// What `!show` takes.
    pub topics: Vec<&'static str>,
}

impl Term {
    fn new(name: &'static str, options: &[&[OptionSpec]]) -> Self {
        Self { name, options: options.concat() }
    }
}

impl Session {
    pub fn vocabulary(&self) -> Vocabulary {
        let tables = self.catalog.tables.iter().filter_map(|(name, plan)| {
            Some((name.to_owned(), plan?.schema().fields().iter().map(|field| field.name().clone()).collect()))
        });
        let connections = self.connectors.connection_kinds();
        let statement = |name| match name {
            "connect" => Term::new(name, &connections.iter().map(|(_, options)| *options).collect::<Vec<_>>()),
            "set" => Term::new(name, &[SetOptions::SPECS]),
            "save" if self.stream_name().is_some() => Term::new(name, &[JobOptions::SPECS]),
            _ => Term::new(name, &[]),
        };
        let format = |format: &Format| {
            let mut options = format.options.clone();
            options.extend(format.partitioning);
            if format.loads == Loads::Nothing {
                options.push(JobOptions::SPECS);
            }
            Term::new(format.name, &options)
        };
        let extensions = || self.extensions.iter().map(|extension| (extension.about(), [extension.specs()]));
        let own_functions = self.catalog.functions.iter().map(|function| function.name().to_owned());
        Vocabulary {
            tables: tables.collect(),
            functions: own_functions.chain(sql::function_list().map(|function| function.name.to_owned())).collect(),
            variables: self.variables.names().map(str::to_owned).collect(),
            statements: script::KEYWORDS.map(statement).into(),
            formats: self.connectors.formats().map(format).collect(),
            connections: connections.iter().map(|(kind, _)| *kind).collect(),
            extensions: extensions()
                .map(|(about, options)| Term::new(about.name, &options))
                .chain([Term::new("ScriptUDF", &[FunctionOptions::SPECS])])
                .collect(),
            macros: extensions()
                .map(|(about, options)| Term::new(about.macro_name, &options))
                .chain(COMMANDS.iter().map(|command| Term::new(command.name, &[])))
                .chain(["if", "elif", "else", "fi"].map(|name| Term::new(name, &[])))
                .collect(),
            topics: TOPICS.into(),
        }
    }

    /// Masks the passwords in a text: whatever is spelt like one, and any that this session has been given.
    pub fn without_passwords(&self, text: &str) -> String {
        self.secrets.hide(text)
    }
}
