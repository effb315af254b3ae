//! The passes that run nothing: the survey before every run, and the dry run of `check`.

use base::{At, Result, Span, Text, names};
use script::{Pass, Step};

use crate::catalog::{Catalog, is_unchecked, unchecked};
use crate::statements::Action;
use crate::{Session, Unchecked};

/// A check only resolves the names and types of a deeper table, since planning each table of a long chain is slow.
const MOST_PLANNED_DEPTH: usize = 128;

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Whether a statement may name a table. Both are in lower case.
pub fn mentions(text: &str, table: &str) -> bool {
    text.contains(table) && words(table).all(|part| words(text).any(|word| word == part))
}

impl Session {
    /// Finds the syntax and option errors of a whole script.
    pub(crate) fn survey(&mut self, script: &Text) -> Result<()> {
        let (mut reader, mut variables) = (self.reader(script, Pass::Survey)?, self.variables.clone());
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
        let (mut reader, mut variables) = (self.reader(script, Pass::Survey)?, self.variables.clone());
        // For each open `!if`: the catalog before it, and those that its branches have left.
        let mut forks: Vec<(Catalog, Vec<Catalog>)> = Vec::new();
        let (mut all, mut written) = (Vec::new(), Vec::new());
        while let Some(step) = reader.next(&mut variables, &mut self.sources)? {
            self.set_clock(&variables)?;
            let (span, outcome) = match step {
                Step::Statement(statement, text) => {
                    let action = Action::new(statement, self).at(text.span())?;
                    (text.span(), self.dry_statement(action, text.span(), &mut written, &variables).await)
                }
                Step::Unknown(text) => {
                    let lower = names::fold(&text);
                    let (mut last_words, is_set) = (words(&lower).rev(), lower.starts_with("set"));
                    match (last_words.next(), last_words.next()) {
                        (Some(name), Some("as")) if lower.starts_with("connect") => {
                            self.catalog.connections.insert(name, None)
                        }
                        (Some(name), Some("as" | "named")) => self.catalog.tables.insert(name, None),
                        _ if is_set || lower.starts_with("save") => {}
                        _ => self.catalog.forget_tables(),
                    }
                    written.extend(lower.starts_with("save").then(String::new));
                    (text.span(), Err(unchecked("it uses a variable that the run computes")))
                }
                Step::Condition(_) => continue,
                Step::Fork => {
                    forks.push((self.catalog.clone(), Vec::new()));
                    continue;
                }
                Step::Backtrack => {
                    forks
                        .last_mut()
                        .into_iter()
                        .for_each(|(before, after)| after.push(std::mem::replace(&mut self.catalog, before.clone())));
                    continue;
                }
                Step::Join => {
                    forks.pop().into_iter().flat_map(|(_, after)| after).for_each(|branch| self.catalog.join(branch));
                    continue;
                }
            };
            match outcome.at(span) {
                Err(error) if is_unchecked(&error) => {
                    let error = self.located(error);
                    all.push(Unchecked { location: error.location().cloned(), reason: error.message().to_owned() });
                }
                outcome => outcome?,
            }
        }
        Ok(all)
    }

    /// `written` has the paths that the script has changed so far; an empty one stands for any.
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
        let (defined, changed) = (action.defined_table().map(str::to_owned), action.changed_path());
        let own_variables = std::mem::replace(&mut self.variables, variables.clone());
        let outcome = if is_stale {
            Err(unchecked("the script changes this path first"))
        } else {
            self.perform(action, span).await
        };
        self.variables = own_variables;
        written.extend(changed.map(|path| path.trim_start_matches("./").to_owned()));
        match (&outcome, self.last.take()) {
            (Ok(()), Some(table)) if self.sizes.check(&table)?.depth <= MOST_PLANNED_DEPTH => {
                self.runner.local.physical_plan(&table).await?;
            }
            (Err(_), _) => defined.iter().for_each(|name| self.catalog.tables.insert(name, None)),
            _ => {}
        }
        outcome
    }
}
