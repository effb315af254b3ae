//! The folder from which a stream goes on after a stop. `docs/streams.md` describes what it holds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use base::{Error, Result, error};
use regex::Regex;
use runtime::LockedFolder;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::flow::Progress;
use crate::state;

pub const FORMAT: u64 = 2;
const CURRENT: &str = "checkpoint.json";
const PENDING: &str = "pending.json";
const UNFINISHED: &str = "unfinished.json";
const LOCK: &str = "lock";
const STATE: &str = "state";
const LATE: &str = "late";
const START_ANEW: &str = "undo the change, or give a new checkpointLocation, which starts from the beginning";

/// Where a stream stands after a batch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub format: u64,
    /// The id by which sinks know this checkpoint's batches.
    pub id: String,
    /// The batch's number, counted from 1. It is 0 before the first batch.
    pub batch: u64,
    pub sources: BTreeMap<String, SourceRecord>,
    /// The steps that have state, in words.
    pub steps: Vec<String>,
    /// When the script was planned for `steps`, in microseconds since 1970. Their formulas hold that time for `now()`.
    #[serde(default)]
    pub planned_at: i64,
    pub sink: String,
    /// The last batch that had rows for this sink, or 0.
    #[serde(default)]
    pub last_written: u64,
    pub state: state::Files,
    pub progress: Progress,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SourceRecord {
    /// The source's schema, if it was inferred.
    pub schema: Option<String>,
    pub position: Value,
}

impl Record {
    pub fn new(sources: BTreeMap<String, SourceRecord>, steps: Vec<String>, planned_at: i64, sink: String) -> Self {
        Self {
            format: FORMAT,
            id: runtime::unique_name(),
            batch: 0,
            sources,
            steps,
            planned_at,
            sink,
            last_written: 0,
            state: state::Files::new(),
            progress: Progress::default(),
        }
    }

    /// Refuses a script for which the stored positions would mean something else.
    pub fn check_sources(&self, script: &Self) -> Result<()> {
        let names = |record: &Self| Vec::from_iter(record.sources.keys().cloned());
        check_same("reads", &names(self), &names(script))
    }

    /// Refuses a script for which the stored state would mean something else.
    pub fn check_steps(&self, steps: &[String]) -> Result<()> {
        if self.format > 1 {
            return check_same("remembers", &self.steps, steps);
        }
        // Format 1 could hold a plan's inner column names, whose numbers follow from the rest of the script.
        let inner_name = Regex::new(&format!("(#|#hidden|{})[0-9]+", operators::HIDDEN))?;
        let unnumbered =
            |steps: &[String]| Vec::from_iter(steps.iter().map(|step| inner_name.replace_all(step, "#").into_owned()));
        check_same("remembers", &unnumbered(&self.steps), &unnumbered(steps))
    }
}

fn check_same(verb: &str, stored: &[String], script: &[String]) -> Result<()> {
    if stored == script {
        return Ok(());
    }
    let listed = |items: &[String]| if items.is_empty() { "nothing".to_owned() } else { items.join(", then ") };
    Err(error!("its stream {verb} {}, but this script {verb} {}", listed(stored), listed(script)).hint(START_ANEW))
}

pub struct Checkpoint {
    folder: PathBuf,
    _lock: File,
    /// Holds the folder of a stream that was given none.
    scratch: Option<LockedFolder>,
}

fn read(path: &Path) -> Result<Option<Record>> {
    let text = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let damaged = |error| error!("{} is damaged: {error}", path.display());
    let record: Value = serde_json::from_slice(&text).map_err(damaged)?;
    match record["format"].as_u64() {
        Some(format) if format > FORMAT => {
            Err(error!("it has format {format}, and this release reads up to {FORMAT}").hint("upgrade Tailrace"))
        }
        _ => match serde_json::from_value::<Record>(record).map_err(damaged)? {
            // The id and the file names become parts of paths.
            record if record.state.values().flatten().chain([&record.id]).any(|name| name.contains('/')) => {
                Err(error!("{} is damaged: it names a file in another folder", path.display()))
            }
            record => Ok(Some(record)),
        },
    }
}

/// Returns the schema that was inferred for a source when the stream in this folder first started.
pub fn stored_schema(folder: &Path, source: &str) -> Option<String> {
    read(&folder.join(CURRENT)).ok()??.sources.remove(source)?.schema
}

fn sync(folder: &Path) -> Result<()> {
    Ok(File::open(folder)?.sync_all()?)
}

impl Checkpoint {
    pub fn open(folder: Option<&Path>) -> Result<Self> {
        let scratch = folder.is_none().then(LockedFolder::temporary).transpose()?;
        let folder = folder.or(scratch.as_ref().map(|scratch| scratch.path())).unwrap_or(Path::new("")).to_owned();
        fs::create_dir_all(&folder)?;
        let is_ours = |name: &str| [UNFINISHED, PENDING, LOCK, STATE, LATE].contains(&name) || name.starts_with('.');
        let mut names = fs::read_dir(&folder)?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
        if let Some(other) = names.find(|name| !is_ours(name)).filter(|_| !folder.join(CURRENT).exists()) {
            return Err(error!("the folder holds `{other}`, and no checkpoint of Tailrace's")
                .hint("give a folder of its own; Spark's checkpoints cannot be read"));
        }
        let lock = File::create(folder.join(LOCK))?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => error!("another stream is using it")
                .hint("stop that one, or give each `save` its own checkpointLocation"),
            other => other.into(),
        })?;
        fs::create_dir_all(folder.join(STATE))?;
        Ok(Self { folder, _lock: lock, scratch })
    }

    /// Returns a function that adds the checkpoint's folder to an error.
    pub fn within(folder: Option<&Path>) -> impl Fn(Error) -> Error + use<> {
        let folder = folder.map_or(std::env::temp_dir(), Path::to_owned);
        move |error| error.within(format_args!("cannot use the checkpoint {}", folder.display()))
    }

    pub fn state_folder(&self) -> PathBuf {
        self.folder.join(STATE)
    }

    pub fn current(&self) -> Result<Option<Record>> {
        read(&self.folder.join(CURRENT))
    }

    /// Returns the record of a batch that the sink may or may not have committed.
    pub fn pending(&self) -> Result<Option<Record>> {
        read(&self.folder.join(PENDING))
    }

    /// Returns the file in which a batch's late rows wait until the batch is committed.
    pub fn unpublished_late_rows(&self) -> PathBuf {
        self.state_folder().join("late.jsonl")
    }

    /// Returns the folder that keeps late rows, or None if the checkpoint is a temporary one.
    pub fn late_folder(&self) -> Option<PathBuf> {
        self.scratch.is_none().then(|| self.folder.join(LATE))
    }

    /// Makes `record` the pending one.
    pub fn prepare(&self, record: &Record) -> Result<()> {
        self.write(record, PENDING)
    }

    /// Makes `record` the current one, when no batch is under way.
    pub fn replace(&self, record: &Record) -> Result<()> {
        self.write(record, CURRENT)
    }

    fn write(&self, record: &Record, name: &str) -> Result<()> {
        let mut file = File::create(self.folder.join(UNFINISHED))?;
        file.write_all(&serde_json::to_vec_pretty(record)?)?;
        file.sync_all()?;
        sync(&self.state_folder())?;
        fs::rename(self.folder.join(UNFINISHED), self.folder.join(name))?;
        sync(&self.folder)
    }

    /// Makes the pending record, which is `record`, the current one.
    pub fn commit(&self, record: &Record) -> Result<()> {
        if let Some(folder) = self.late_folder().filter(|_| self.unpublished_late_rows().exists()) {
            fs::create_dir_all(&folder)?;
            fs::rename(self.unpublished_late_rows(), folder.join(format!("batch-{:010}.jsonl", record.batch)))?;
            sync(&folder)?;
        }
        fs::rename(self.folder.join(PENDING), self.folder.join(CURRENT))?;
        self.sweep(record)
    }

    /// Removes any pending record, and the files that the current `record` does not use.
    pub fn sweep(&self, record: &Record) -> Result<()> {
        if self.folder.join(PENDING).exists() {
            fs::remove_file(self.folder.join(PENDING))?;
        }
        sync(&self.folder)?;
        for entry in fs::read_dir(self.state_folder())? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
            let is_unused =
                name.ends_with(state::RUN_EXTENSION) && record.state.values().all(|runs| !runs.contains(&name));
            if is_unused || path == self.unpublished_late_rows() {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}
