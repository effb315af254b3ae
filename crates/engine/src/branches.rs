//! Scripts side by side in one session. Each runs on a branch, which no other disturbs, and whose tables, connections
//! and functions the session may adopt afterwards.

use std::collections::BTreeSet;

use base::{Result, names};
use data::plan::Runner;
use script::{Pass, Step};

use crate::statements::Action;
use crate::streams::STREAM_NAME;
use crate::survey::mentions;
use crate::{Script, Session, Settings};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Table,
    Connection,
    Function,
}

/// With the name folded.
pub type Defined = (Kind, String);

/// What can be told of a script before it runs.
pub struct Outlook {
    /// It sets `streamName`.
    pub is_stream: bool,
    /// It surely uses nothing that the session has defined.
    pub stands_alone: bool,
    /// Its text, without passwords.
    pub shown: String,
}

impl Action {
    pub(crate) fn defined(&self) -> Option<Defined> {
        let (kind, name) = match self {
            Self::Connect { name, .. } => (Kind::Connection, name.text.as_str()),
            Self::Function(definition) => (Kind::Function, definition.name.text.as_str()),
            _ => (Kind::Table, self.defined_table()?),
        };
        Some((kind, names::fold(name)))
    }
}

impl Session {
    /// A session with this one's tables, connections and functions, but with no variables, and counts of its own.
    pub fn branch(&self, settings: &Settings) -> Result<Self> {
        let mut branch = Self::new(settings)?;
        (branch.catalog, branch.extensions) = (self.catalog.clone(), self.extensions.clone());
        (branch.sources, branch.secrets) = (self.sources.sibling(), self.secrets.clone());
        branch.catalog.inherited.append(&mut branch.catalog.defined);
        branch.catalog.clock = branch.runner.clock();
        Ok(branch)
    }

    /// Takes over what a branch has defined, in place of anything of the same name.
    pub fn adopt(&mut self, branch: &Self) {
        let (ours, theirs) = (&mut self.catalog, &branch.catalog);
        let is_new = |kind, name: &str| theirs.defined.contains(&(kind, names::fold(name)));
        for (name, table) in theirs.tables.iter().filter(|(name, _)| is_new(Kind::Table, name)) {
            ours.tables.insert(name, table.cloned());
        }
        for (name, database) in theirs.connections.iter().filter(|(name, _)| is_new(Kind::Connection, name)) {
            ours.connections.insert(name, database.cloned());
        }
        for function in theirs.functions.iter().filter(|function| is_new(Kind::Function, function.name())) {
            ours.functions.retain(|known| !names::same(known.name(), function.name()));
            ours.functions.push(function.clone());
        }
        theirs.loads().for_each(|load| ours.add_load(&load));
        ours.defined.extend(theirs.defined.iter().cloned());
        self.secrets.add_all(&branch.secrets);
    }

    /// Reads a script and runs nothing. An error in it is left for the run to report.
    pub fn outlook(&self, script: &Script) -> Outlook {
        let mut trial = self.fork();
        trial.sources = self.sources.sibling();
        let stands_alone = trial.stands_alone(script).unwrap_or(false);
        Outlook {
            is_stream: trial.variables.is_set(STREAM_NAME),
            stands_alone,
            shown: trial.secrets.hide(&script.text),
        }
    }

    fn stands_alone(&mut self, script: &Script) -> Result<bool> {
        let text = self.start(script)?;
        let mut reader = self.reader(&text, Pass::Survey)?;
        let (mut inherited, mut open_ifs, mut is_alone): (BTreeSet<_>, _, _) =
            (&self.catalog.inherited | &self.catalog.defined, 0, true);
        while let Some(step) = reader.next(&mut self.variables, &mut self.sources)? {
            let (text, defined) = match step {
                Step::Statement(statement, text) => (text, Action::new(statement, self)?.defined()),
                Step::Condition(text) => (text, None),
                other => {
                    open_ifs += i32::from(matches!(other, Step::Fork)) - i32::from(matches!(other, Step::Join));
                    is_alone &= inherited.is_empty() || !matches!(other, Step::Unknown(_));
                    continue;
                }
            };
            let text = names::fold(text.trim_end());
            let used =
                defined.as_ref().and_then(|(_, name)| text.strip_suffix(&format!(" as {name}"))).unwrap_or(&text);
            // `!show tables` names none of them.
            is_alone &= !inherited.iter().any(|(_, name)| mentions(used, name) || used.starts_with("!show"));
            defined.filter(|_| open_ifs == 0).map(|defined| inherited.remove(&defined));
        }
        Ok(is_alone)
    }
}
