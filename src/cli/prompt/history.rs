//! What was typed, from one run to the next. The file has no passwords, and only its owner can read it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustyline::Config;
use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History as _};
use tailrace::{Result, Session, error};

pub const MAX_ENTRIES: usize = 1000;

pub struct History {
    /// The history file. It is None without a home folder, or once the file has proved unusable.
    path: Option<PathBuf>,
    /// This session's entries, as the file has them.
    own: Vec<String>,
}

fn empty() -> rustyline::Result<FileHistory> {
    Ok(FileHistory::with_config(&Config::builder().max_history_size(MAX_ENTRIES)?.build()))
}

fn stored(path: &Path) -> rustyline::Result<Vec<String>> {
    let mut history = empty()?;
    match history.load(path) {
        Err(ReadlineError::Io(error)) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        outcome => outcome.map(|()| history.iter().cloned().collect()),
    }
}

impl History {
    pub fn in_home() -> Self {
        Self { path: std::env::home_dir().map(|home| home.join(".tailrace_history")), own: Vec::new() }
    }

    pub fn entries(&self) -> Vec<String> {
        self.path.as_deref().and_then(|path| stored(path).ok()).unwrap_or_default()
    }

    /// Adds what the session has just run. That may have shown an earlier entry, such as a `set`, to hold a password,
    /// so the file is written afresh, with what other prompts have added meanwhile.
    pub fn add(&mut self, input: String, session: &Session) -> Result<()> {
        let Some(path) = self.path.take() else { return Ok(()) };
        let write = || {
            let mut history = empty()?;
            for entry in stored(&path)? {
                history.add_owned(if self.own.contains(&entry) { session.without_passwords(&entry) } else { entry })?;
            }
            history.add_owned(session.without_passwords(&input))?;
            history.save(&path)
        };
        write().map_err(|error| error!("history is not kept: cannot write {}: {error}", path.display()))?;
        self.own = self.own.iter().chain([&input]).map(|entry| session.without_passwords(entry)).collect();
        self.path = Some(path);
        Ok(())
    }
}
