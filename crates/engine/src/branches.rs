//! Scripts side by side in one session. Each runs on a branch, which no other disturbs, and whose tables, connections
//! and functions the session may adopt afterwards.

use std::collections::BTreeSet;

use base::{Result, names};
use runtime::plan::Runner;
use script::{Pass, Step};

use crate::catalog::NameKind;
use crate::run::Script;
use crate::runner::Settings;
use crate::session::{STREAM_NAME, Session};
use crate::statements::Action;

/// What can be told of a script before it runs.
pub struct ScriptPreview {
    /// Whether the script sets `streamName`.
    pub is_stream: bool,
    /// Whether the script is sure to use nothing that the session has defined.
    pub stands_alone: bool,
    /// The script's text, with passwords masked.
    pub shown: String,
}

impl Session {
    /// Returns a session with this one's tables, connections and functions, but with no variables, and its own counts.
    pub fn branch(&self, settings: &Settings) -> Result<Self> {
        let mut branch = Self::new(settings, self.connectors.clone())?;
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
        for (name, table) in theirs.tables.iter().filter(|(name, _)| is_new(NameKind::Table, name)) {
            ours.tables.insert(name, table.cloned());
        }
        for (name, database) in theirs.connections.iter().filter(|(name, _)| is_new(NameKind::Connection, name)) {
            ours.connections.insert(name, database.cloned());
        }
        for function in theirs.functions.iter().filter(|function| is_new(NameKind::Function, function.name())) {
            ours.functions.retain(|known| !names::same(known.name(), function.name()));
            ours.functions.push(function.clone());
        }
        for load in theirs.loads() {
            ours.add_load(&load);
        }
        ours.defined.extend(theirs.defined.iter().cloned());
        self.secrets.add_all(&branch.secrets);
    }

    /// Reads a script and runs nothing. An error in it is left for the run to report.
    pub fn outlook(&self, script: &Script) -> ScriptPreview {
        let mut trial = self.fork();
        trial.sources = self.sources.sibling();
        let stands_alone = trial.stands_alone(script).unwrap_or(false);
        ScriptPreview {
            is_stream: trial.variables.is_set(STREAM_NAME),
            stands_alone,
            shown: trial.secrets.hide(&script.text),
        }
    }

    fn stands_alone(&mut self, script: &Script) -> Result<bool> {
        let text = self.start(script)?;
        let mut reader = self.reader(&text, Pass::Survey)?;
        let mut inherited: BTreeSet<_> = &self.catalog.inherited | &self.catalog.defined;
        let mut open_ifs = 0;
        let mut is_alone = true;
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
            is_alone &= !inherited.iter().any(|(_, name)| names::mentions(used, name) || used.starts_with("!show"));
            if open_ifs == 0
                && let Some(defined) = defined
            {
                inherited.remove(&defined);
            }
        }
        Ok(is_alone)
    }
}
