//! Walks a script, through its includes, macros and branches.

use std::path::{Path, PathBuf};

use base::options::{Declared, Name, NoOptions};
use base::{At, Error, Quoting, Result, Sources, Span, Text, bail, error};

use crate::statement::{Call, Place, SetKind, Statement};
use crate::{Variables, is_setting, parse, split};

const MAX_NESTING: usize = 32;
const MAX_STATEMENTS: usize = 100_000;
const MAX_BYTES_READ: usize = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Visits every branch and computes nothing, to find errors before anything runs.
    Survey,
    Run,
}

pub enum Step {
    /// A statement for the engine, and its text. After a `set` of type `sql`, the engine sets the variable.
    Statement(Statement, Text),
    /// The SQL condition of an `!if` or `!elif`. In a run, the engine answers with [`ScriptReader::decide`].
    Condition(Text),
    /// Survey only: a statement that uses a variable which is yet to be computed.
    Unknown(Text),
    /// Survey only: an `!if` starts.
    Fork,
    /// Survey only: a branch of the current `!if` ends.
    Backtrack,
    /// Survey only: the last branch of the current `!if` has ended.
    Join,
}

pub struct ScriptReader {
    pass: Pass,
    built_in_macros: Vec<&'static str>,
    frames: Vec<Frame>,
    pending: Vec<Step>,
    statements_read: usize,
    bytes_read: usize,
    /// A survey passed over an include or a macro, which may have set any variable.
    has_blind_spot: bool,
    written: Text,
}

/// A script, an included file or an expanded macro that is being read.
#[derive(Clone)]
struct Frame {
    statements: std::vec::IntoIter<Text>,
    folder: PathBuf,
    forks: Vec<Fork>,
}

/// An `!if` whose `!fi` is yet to come.
#[derive(Clone)]
struct Fork {
    span: Option<Span>,
    branch: Branch,
    /// No branch is chosen, and each is read in turn.
    is_surveyed: bool,
    has_else: bool,
    before: Variables,
    changed: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Branch {
    Taken,
    /// No branch has been taken so far.
    Waiting,
    /// An earlier branch was taken, or the whole `!if` lies in a branch that was not.
    Passed,
}

/// Parses a statement again with these variables, whose clock may have moved on since it was first read.
pub fn read_again(written: &Text, variables: &Variables) -> Result<Statement> {
    parse::statement(&variables.fill(written)?.ok_or_else(|| error!("a variable has no value yet"))?)
}

impl ScriptReader {
    /// Starts to read a script. Its `include` paths start at `folder`. No variable hides one of the `built_in_macros`.
    pub fn new(script: &Text, folder: &Path, pass: Pass, built_in_macros: Vec<&'static str>) -> Result<Self> {
        let mut reader = Self {
            pass,
            built_in_macros,
            frames: Vec::new(),
            pending: Vec::new(),
            statements_read: 0,
            bytes_read: 0,
            has_blind_spot: false,
            written: Text::default(),
        };
        reader.enter(script, folder.to_owned())?;
        Ok(reader)
    }

    pub fn next(&mut self, variables: &mut Variables, sources: &mut Sources) -> Result<Option<Step>> {
        while self.pending.is_empty() {
            let Some(frame) = self.frames.last_mut() else { return Ok(None) };
            match frame.statements.next() {
                Some(text) => self.read(&text, variables, sources).at(text.span())?,
                None => match frame.forks.last() {
                    Some(fork) => return Err(error!("this `!if` has no `!fi`").at(fork.span)),
                    None => _ = self.frames.pop(),
                },
            }
        }
        Ok(Some(self.pending.remove(0)))
    }

    /// Returns the latest statement, other than a `set`, as it was before its variables were filled in. See
    /// [`read_again`].
    pub fn written(&self) -> &Text {
        &self.written
    }

    /// Starts a survey of what a run has yet to read. The branches that the run has ruled out are skipped.
    pub fn look_ahead(&self) -> Self {
        let mut frames = self.frames.clone();
        for fork in frames.iter_mut().flat_map(|frame| &mut frame.forks) {
            fork.is_surveyed = fork.branch == Branch::Waiting;
        }
        let built_in_macros = self.built_in_macros.clone();
        Self { pass: Pass::Survey, built_in_macros, frames, pending: Vec::new(), written: Text::default(), ..*self }
    }

    /// Counts the statements read so far. A run and its look-ahead agree up to the next condition or computed variable.
    pub fn position(&self) -> usize {
        self.statements_read
    }

    /// Whether a survey is inside a branch that the run may not take.
    pub fn is_in_open_branch(&self) -> bool {
        self.frames.iter().flat_map(|frame| &frame.forks).any(|fork| fork.is_surveyed)
    }

    /// Answers the [`Step::Condition`] that was just returned.
    pub fn decide(&mut self, holds: bool) {
        if let Some(fork) = self.forks().last_mut().filter(|_| holds) {
            fork.branch = Branch::Taken;
        }
    }

    fn forks(&mut self) -> &mut [Fork] {
        self.frames.last_mut().map_or(&mut [], |frame| &mut frame.forks)
    }

    fn is_skipping(&mut self) -> bool {
        self.forks().last().is_some_and(|fork| !fork.is_surveyed && fork.branch != Branch::Taken)
    }

    fn count_bytes(&mut self, bytes: usize) -> Result<()> {
        self.bytes_read += bytes;
        if self.bytes_read > MAX_BYTES_READ {
            bail!(
                "a script may grow to at most {} MB through its includes, macros and variables",
                MAX_BYTES_READ >> 20
            );
        }
        Ok(())
    }

    fn enter(&mut self, script: &Text, folder: PathBuf) -> Result<()> {
        if self.frames.len() > MAX_NESTING {
            return Err(error!("includes and macros are nested more than {MAX_NESTING} deep")
                .hint("look for a file that includes itself, or a macro that calls itself"));
        }
        self.count_bytes(script.len())?;
        self.frames.push(Frame { statements: split::statements(script)?.into_iter(), folder, forks: Vec::new() });
        Ok(())
    }

    fn read(&mut self, text: &Text, variables: &mut Variables, sources: &mut Sources) -> Result<()> {
        self.statements_read += 1;
        if self.statements_read > MAX_STATEMENTS {
            bail!("a script may have at most {MAX_STATEMENTS} statements, counting those of its includes and macros");
        }
        let first_word = text.split(|c: char| !c.is_alphanumeric() && !"!_".contains(c)).next().unwrap_or_default();
        let first_word = first_word.to_ascii_lowercase();
        if let word @ ("!if" | "!elif" | "!else" | "!fi") = first_word.as_str() {
            return self.branch(word, text, variables);
        }
        if self.is_skipping() || first_word == "!then" {
            return Ok(());
        }
        // A `set` keeps its text as written, so that it can serve as a macro.
        if first_word == "set"
            && let Ok(Statement::Set { name, value, kind }) = parse::statement(text)
            && !name.text.contains("${")
        {
            return self.set(name, value, kind, text, variables);
        }
        let Some(filled) = self.fill(text, variables)? else {
            let calls_macro = first_word.strip_prefix('!').is_some_and(|name| self.is_users_macro(name, variables));
            self.has_blind_spot |= calls_macro || first_word == "include" || first_word == "set";
            return Ok(());
        };
        let folder = self.frames.last().map(|frame| frame.folder.clone()).unwrap_or_default();
        match parse::statement(&filled)? {
            Statement::Set { name, value, kind } => self.set(name, value, kind, text, variables),
            Statement::Include { source } => self.include(&source, &folder, variables, sources),
            Statement::Call(call) if self.is_users_macro(&call.name.text, variables) => {
                self.enter_known(variables.expand(&call)?, folder, text)
            }
            statement => {
                self.written = text.clone();
                self.pending.push(Step::Statement(statement, filled));
                Ok(())
            }
        }
    }

    fn is_users_macro(&self, name: &str, variables: &Variables) -> bool {
        variables.is_set(name) && !self.built_in_macros.iter().any(|built_in| built_in.eq_ignore_ascii_case(name))
    }

    /// Fills in the variables, or reports the statement as unknown.
    fn fill(&mut self, text: &Text, variables: &Variables) -> Result<Option<Text>> {
        let filled = variables.fill(text).or_else(|error| if self.has_blind_spot { Ok(None) } else { Err(error) })?;
        match &filled {
            Some(filled) => self.count_bytes(filled.len().saturating_sub(text.len()))?,
            None => self.pending.push(Step::Unknown(text.clone())),
        }
        Ok(filled)
    }

    fn enter_known(&mut self, script: Option<Text>, folder: PathBuf, statement: &Text) -> Result<()> {
        let Some(script) = script else {
            self.has_blind_spot = true;
            self.pending.push(Step::Unknown(statement.clone()));
            return Ok(());
        };
        self.enter(&script, folder)
    }

    fn set(&mut self, name: Name, value: Text, kind: SetKind, text: &Text, variables: &mut Variables) -> Result<()> {
        let kind = match kind {
            SetKind::Default if variables.is_set(&name.text) || self.has_blind_spot => kind,
            SetKind::Text | SetKind::Default if is_setting(&name.text) => SetKind::Conf,
            _ => kind,
        };
        match kind {
            SetKind::Default if variables.is_set(&name.text) => {}
            SetKind::Default if self.has_blind_spot => variables.set_computed(&name.text),
            SetKind::Text | SetKind::Default => self.count_bytes(variables.set_template(&name.text, value)?)?,
            SetKind::Sql | SetKind::Conf => {
                let filled = self.fill(&value, variables)?;
                match (&filled, kind) {
                    (Some(value), SetKind::Conf) => variables.set(&name.text, value.clone()),
                    _ => variables.set_computed(&name.text),
                }
                if let Some(value) = filled {
                    let value = if kind == SetKind::Sql { value.to_sql(Quoting::SPARK_SQL) } else { value };
                    self.pending.push(Step::Statement(Statement::Set { name, value, kind }, text.clone()));
                }
            }
        }
        Ok(())
    }

    fn include(&mut self, source: &Place, folder: &Path, variables: &Variables, sources: &mut Sources) -> Result<()> {
        NoOptions::read_all(&source.options)?;
        match source.kind.text.to_ascii_lowercase().as_str() {
            "script" => self.enter_known(variables.get(&source.path)?, folder.to_owned(), &source.path),
            "project" | "local" => {
                let path = folder.join(source.path.as_str());
                base::guard::check(&path).at(source.path.span())?;
                let unreadable = |error| Error::from(error).within(format_args!("cannot include {}", path.display()));
                let script = std::fs::read_to_string(&path).map_err(unreadable).at(source.path.span())?;
                let script = sources.add(&path.to_string_lossy(), &script)?;
                self.enter(&script, path.parent().unwrap_or(folder).to_owned())
            }
            kind => Err(Error::unknown("kind of include", kind, ["project", "script"]).at(source.kind.span)),
        }
    }

    fn branch(&mut self, word: &str, text: &Text, variables: &mut Variables) -> Result<()> {
        let branch = if self.is_skipping() { Branch::Passed } else { Branch::Waiting };
        let is_surveyed = self.pass == Pass::Survey && branch == Branch::Waiting;
        let Some(Frame { forks, .. }) = self.frames.last_mut() else { return Ok(()) };
        if word == "!if" {
            let before = variables.clone();
            forks.push(Fork { span: text.span(), branch, is_surveyed, has_else: false, before, changed: Vec::new() });
        }
        let Some(fork) = forks.last_mut().filter(|fork| !fork.has_else || word == "!fi") else {
            bail!("this `{word}` has no `!if` to belong to");
        };
        let is_survey = fork.is_surveyed;
        if is_survey {
            fork.changed.extend(variables.changed_since(&fork.before));
            *variables = fork.before.clone();
            self.pending.push(if word == "!if" { Step::Fork } else { Step::Backtrack });
        }
        fork.has_else = word == "!else";
        fork.branch = match fork.branch {
            Branch::Waiting if word == "!else" => Branch::Taken,
            Branch::Waiting => Branch::Waiting,
            Branch::Taken | Branch::Passed => Branch::Passed,
        };
        match word {
            "!if" | "!elif" if fork.branch == Branch::Waiting => return self.condition(text, variables),
            "!if" | "!elif" => {}
            _ if text.len() > word.len() => return Err(error!("`{word}` takes no arguments").hint("end it with `;`")),
            "!fi" => {
                for name in &fork.changed {
                    variables.set_computed(name);
                }
                forks.pop();
                if is_survey {
                    self.pending.push(Step::Join);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn condition(&mut self, text: &Text, variables: &Variables) -> Result<()> {
        let Some(filled) = self.fill(text, variables)? else { return Ok(()) };
        match parse::statement(&filled)? {
            Statement::Call(Call { arguments, .. }) if arguments.len() == 1 => {
                self.pending.push(Step::Condition(arguments[0].text.to_sql(Quoting::SPARK_SQL)));
                Ok(())
            }
            _ => Err(error!("expected one condition").hint("write it as in `!if ''':n > 0''';`")),
        }
    }
}
