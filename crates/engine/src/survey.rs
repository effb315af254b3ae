//! The passes that run nothing: the survey before every run, and the dry run of `check`.

use base::{At, Cause, Error, Location, Result, Span, Text, names};
use script::{Pass, ScriptReader, Step};

use crate::catalog::Catalog;
use crate::session::Session;
use crate::statements::Action;

/// For a table deeper than this, a check only resolves names and types, since planning each table of a long chain is
/// slow.
const MAX_PLANNED_DEPTH: usize = 128;

/// A statement that a check could not judge, with the reason.
#[derive(Clone, Debug)]
pub struct Unchecked {
    pub location: Option<Location>,
    pub reason: String,
}

impl Session {
    pub(crate) fn reader(&self, script: &Text, pass: Pass) -> Result<ScriptReader> {
        ScriptReader::new(script, &self.folder, pass, self.macro_names().collect())
    }

    /// Finds the syntax and option errors of a whole script.
    pub(crate) fn survey(&mut self, script: &Text) -> Result<()> {
        let mut reader = self.reader(script, Pass::Survey)?;
        let mut variables = self.variables.clone();
        while let Some(step) = reader.next(&mut variables, &mut self.sources)? {
            variables.clock()?;
            match step {
                Step::Statement(statement, text) => {
                    let action = Action::new(statement, self).at(text.span())?;
                    self.streams.checkpoints.extend(action.checkpoint());
                }
                Step::Condition(sql) => sql::check_expression(&sql).at(sql.span())?,
                Step::Unknown(_) | Step::Fork | Step::Backtrack | Step::Join => {}
            }
        }
        Ok(())
    }

    /// Plans every statement of every branch, and carries out none.
    pub(crate) async fn dry_run(&mut self, script: &Text) -> Result<Vec<Unchecked>> {
        let mut reader = self.reader(script, Pass::Survey)?;
        let mut variables = self.variables.clone();
        // Each open `!if` has the catalog from before it, and the catalogs that its branches have left.
        let mut forks: Vec<(Catalog, Vec<Catalog>)> = Vec::new();
        let mut all = Vec::new();
        let mut written = Vec::new();
        while let Some(step) = reader.next(&mut variables, &mut self.sources)? {
            self.set_clock(&variables)?;
            let (span, outcome) = match step {
                Step::Statement(statement, text) => {
                    let action = Action::new(statement, self).at(text.span())?;
                    (text.span(), self.dry_statement(action, text.span(), &mut written, &variables).await)
                }
                Step::Unknown(text) => {
                    let lower = names::fold(&text);
                    let mut last_words = names::words(&lower).rev();
                    let is_set = lower.starts_with("set");
                    match (last_words.next(), last_words.next()) {
                        (Some(name), Some("as")) if lower.starts_with("connect") => {
                            self.catalog.connections.insert(name, None)
                        }
                        (Some(name), Some("as" | "named")) => self.catalog.tables.insert(name, None),
                        _ if is_set || lower.starts_with("save") => {}
                        _ => self.catalog.forget_tables(),
                    }
                    if lower.starts_with("save") {
                        written.push(String::new());
                    }
                    (text.span(), Err(Error::unchecked("it uses a variable that the run computes")))
                }
                Step::Condition(_) => continue,
                Step::Fork => {
                    forks.push((self.catalog.clone(), Vec::new()));
                    continue;
                }
                Step::Backtrack => {
                    if let Some((before, after)) = forks.last_mut() {
                        after.push(std::mem::replace(&mut self.catalog, before.clone()));
                    }
                    continue;
                }
                Step::Join => {
                    if let Some((_, branches)) = forks.pop() {
                        for branch in branches {
                            self.catalog.join(branch);
                        }
                    }
                    continue;
                }
            };
            match outcome.at(span) {
                Err(error) if error.cause() == Some(&Cause::Unchecked) => {
                    let error = self.located(error);
                    all.push(Unchecked { location: error.location().cloned(), reason: error.message().to_owned() });
                }
                outcome => outcome?,
            }
        }
        Ok(all)
    }

    /// Checks one statement. `written` lists the paths that the script has changed so far; an empty path stands for
    /// any.
    async fn dry_statement(
        &mut self,
        action: Action,
        span: Option<Span>,
        written: &mut Vec<String>,
        variables: &script::Variables,
    ) -> Result<()> {
        let overlaps = |path: &str| {
            written
                .iter()
                .any(|other| path.starts_with(other.as_str()) || other.starts_with(path.trim_end_matches(['*', '/'])))
        };
        let is_stale = action.stored_path().is_some_and(|path| overlaps(path.trim_start_matches("./")));
        let defined = action.defined_table().map(str::to_owned);
        let changed = action.changed_path();
        let own_variables = std::mem::replace(&mut self.variables, variables.clone());
        let outcome = if is_stale {
            Err(Error::unchecked("the script changes this path first"))
        } else {
            self.perform(action, span).await
        };
        self.variables = own_variables;
        written.extend(changed.map(|path| path.trim_start_matches("./").to_owned()));
        match (&outcome, self.last.take()) {
            (Ok(()), Some(table)) if self.sizes.check(&table)?.depth <= MAX_PLANNED_DEPTH => {
                self.runner.local.physical_plan(&table).await?;
            }
            (Err(_), _) => {
                if let Some(name) = &defined {
                    self.catalog.tables.insert(name, None);
                }
            }
            _ => {}
        }
        outcome
    }
}
