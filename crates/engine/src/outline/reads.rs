//! Finds the session's tables that a statement can read, from its syntax tree.

use base::options::{Name, Options};
use base::{Quoting, Text, names};
use connector::{Registered, Saves, Subject};
use script::{Call, Place, SetKind, Statement, TokenKind};

use crate::session::Session;
use crate::statements::COMMANDS;

/// This word stands for a variable that the run has yet to compute, so that a statement which uses one can be parsed.
pub const STAND_IN: &str = "tailrace_stand_in";

/// Says which tables a statement can read besides those that it names.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OtherReads {
    #[default]
    None,
    /// A variable that is yet to be computed is most likely a value, but it could be a subquery or a join.
    Possible,
    /// The statement gets a table's name from such a variable, or runs code that cannot be seen yet.
    Any,
}

#[derive(Clone, Default)]
pub struct Reads {
    /// The tables that the statement names, folded to lower case.
    pub tables: Vec<String>,
    pub others: OtherReads,
}

impl Session {
    pub(super) fn can_stream(&self, source: &Place) -> bool {
        self.connectors.find(&source.kind.text).is_some_and(|(format, _)| format.loads.can_stream())
    }

    fn runs_script(&self, target: &Place) -> bool {
        self.connectors.find(&target.kind.text).is_some_and(|(format, _)| format.saves == Saves::StreamThroughScript)
    }
}

impl Reads {
    pub const ANY: Self = Self { tables: Vec::new(), others: OtherReads::Any };

    pub fn of_sql(sql: &Text) -> Self {
        let mut reads = Self::default();
        if !reads.add_sql(sql) {
            reads.others = OtherReads::Any;
        }
        reads
    }

    pub fn of(statement: &Statement, session: &Session) -> Self {
        match statement {
            Statement::Select { sql, .. } | Statement::Set { value: sql, kind: SetKind::Sql, .. } => Self::of_sql(sql),
            Statement::Load { source, .. } if session.can_stream(source) => Self::of_table(&source.path),
            Statement::Load { .. } | Statement::Connect { .. } | Statement::Set { .. } => Self::default(),
            Statement::Save { target, .. } if session.runs_script(target) => Self::ANY,
            Statement::Save { table, .. } => Self::of_table(&table.text),
            Statement::Register { extension, .. } if names::same(&extension.kind.text, "ScriptUDF") => {
                Self::of_function(extension)
            }
            Statement::Register { extension, .. } => Self::of_run(&extension.path, extension, session),
            Statement::Run { table, extension, .. } => Self::of_run(&table.text, extension, session),
            Statement::Call(call) => Self::of_call(call, session).unwrap_or(Self::ANY),
            Statement::Include { .. } => Self::ANY,
        }
    }

    fn of_table(name: &str) -> Self {
        let mut reads = Self::default();
        reads.add_table(name);
        reads
    }

    /// A function's tables count as read where it is defined, since any statement after that may call it.
    fn of_function(Place { path, options, .. }: &Place) -> Self {
        match options.get("code") {
            _ if options.get("lang").is_some_and(|language| names::same(language, "python")) => Self::of_table(path),
            Some(code) => Self::of_sql(&code.to_sql(Quoting::SPARK_SQL)),
            None => Self::ANY,
        }
    }

    fn of_run(input: &str, Place { kind, options, .. }: &Place, session: &Session) -> Self {
        match session.extension(kind) {
            Ok(extension) => Self::of_extension(&*extension, input, &[], options),
            Err(_) => Self::ANY,
        }
    }

    /// Returns None for a call that cannot be understood yet.
    fn of_call(call: &Call, session: &Session) -> Option<Self> {
        let Name { text: name, .. } = &call.name;
        let arguments = call.sorted().ok()?;
        let sql = |at: usize| Some(Self::of_sql(&arguments.positional.get(at)?.to_sql(Quoting::SPARK_SQL)));
        match names::fold(name).as_str() {
            "if" | "elif" => sql(0),
            "assert" => {
                let mut reads = sql(1)?;
                reads.add_table(&arguments.positional[0]);
                Some(reads)
            }
            _ if COMMANDS.iter().any(|command| names::same(command.name, name)) => Some(Self::default()),
            _ => {
                let (input, values) = arguments.positional.split_first()?;
                Some(Self::of_extension(&**session.extension_of_macro(name)?, input, values, &arguments.options))
            }
        }
    }

    /// A built-in extension reads its input, the tables of options such as `policyTable`, and those in any SQL that it
    /// is given. A program's own extension can ask for any table.
    fn of_extension(extension: &dyn Registered, input: &str, values: &[Text], options: &Options) -> Self {
        if !extension.is_built_in() {
            return Self::ANY;
        }
        let mut reads = Self::of_table(input);
        for (_, table) in options.iter().filter(|(key, _)| names::fold(key).ends_with("table")) {
            reads.add_table(table);
        }
        // The SQL that goes with a database's path is the server's, and names the server's tables.
        if extension.about().subject == Subject::Table {
            for value in values.iter().chain(options.iter().map(|(_, value)| value)) {
                reads.add_sql(&value.to_sql(Quoting::SPARK_SQL));
            }
        }
        reads
    }

    fn add_table(&mut self, name: &str) {
        if name.contains(STAND_IN) {
            self.others = OtherReads::Any;
        }
        self.tables.push(names::fold(&names::unquote(name.trim())));
    }

    /// Returns false if the text is not SQL.
    fn add_sql(&mut self, sql: &Text) -> bool {
        let Ok(tables) = sql::tables_named(sql) else { return false };
        for table in &tables {
            self.add_table(table);
        }
        if sql.contains(STAND_IN) && has_open_stand_in(sql) {
            self.others = self.others.max(OtherReads::Possible);
        }
        true
    }
}

/// Whether a stand-in is neither inside a string nor the right side of a comparison, where it is taken for a value.
fn has_open_stand_in(sql: &str) -> bool {
    let tokens = script::tokens(sql);
    tokens.iter().enumerate().any(|(at, token)| {
        let is_compared = at > 0 && ["=", "<", ">"].contains(&tokens[at - 1].text);
        token.kind == TokenKind::Word && token.text.contains(STAND_IN) && !is_compared
    })
}
