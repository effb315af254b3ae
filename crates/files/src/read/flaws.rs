//! Rows that cannot be read.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use base::{Error, Result, error};
use data::Activity;
use data::format::write_json_string;

use super::window::Origin;
use crate::Load;
use crate::options::BadRecordOptions;

pub struct Flaw {
    /// In the file's text.
    pub offset: u64,
    pub record: String,
    pub error: Error,
}

impl Flaw {
    pub fn into_error(self, origin: &Origin) -> Error {
        match origin.lines([self.offset].into_iter()).as_deref() {
            Ok([line]) => self.error.within(format_args!("{}, line {line}", origin.input.name)),
            _ => self.error.within(&origin.input.name),
        }
    }
}

/// How many flaws a load may have, counted over all its threads.
pub struct Tolerance {
    options: BadRecordOptions,
    seen: AtomicUsize,
}

impl Tolerance {
    pub fn new(options: BadRecordOptions) -> Self {
        Self { options, seen: AtomicUsize::new(0) }
    }

    pub fn is_strict(&self) -> bool {
        self.options.path.is_none()
    }

    /// Gives the flaws back if they can be set aside, and else the first as an error.
    pub fn admit(&self, mut flaws: Vec<Flaw>, origin: &Origin) -> Result<Vec<Flaw>> {
        flaws.sort_by_key(|flaw| flaw.offset);
        let seen = self.seen.fetch_add(flaws.len(), Ordering::Relaxed) + flaws.len();
        if flaws.is_empty() || (!self.is_strict() && seen <= self.options.most) {
            return Ok(flaws);
        }
        let error = flaws.swap_remove(0).into_error(origin);
        let advice = error.advice().map_or(String::new(), |advice| format!("{advice}; or "));
        Err(match self.is_strict() {
            true => error.hint(format!("{advice}give `badRecordsPath` to set such rows aside")),
            false => error
                .within(format_args!("more than {} rows are bad, such as", self.options.most))
                .hint(format!("{advice}raise `maxBadRecords`")),
        })
    }

    /// Writes the flaws of each file to `badRecordsPath`.
    pub fn set_aside(&self, files: Vec<(Origin, Vec<Flaw>)>, load: &Load) -> Result<()> {
        let count: usize = files.iter().map(|(_, flaws)| flaws.len()).sum();
        let Some(folder) = self.options.path.as_deref().filter(|_| count > 0 && !load.is_check) else { return Ok(()) };
        let mut out = Vec::new();
        for (origin, flaws) in files.iter().filter(|(_, flaws)| !flaws.is_empty()) {
            for (flaw, line) in flaws.iter().zip(origin.lines(flaws.iter().map(|flaw| flaw.offset))?) {
                out.extend_from_slice(b"{\"file\":");
                write_json_string(origin.input.name.as_bytes(), &mut out);
                write!(out, ",\"line\":{line},\"reason\":")?;
                write_json_string(flaw.error.message().as_bytes(), &mut out);
                out.extend_from_slice(b",\"record\":");
                write_json_string(flaw.record.as_bytes(), &mut out);
                out.extend_from_slice(b"}\n");
            }
        }
        let path = Path::new(folder).join(format!("bad-{}.jsonl", crate::write::unique_name()));
        let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, out));
        written.map_err(|error| error!("cannot write {}: {error}", path.display()))?;
        let activity = Activity::of(&load.runner.context());
        activity.counts().bad_rows += count as u64;
        activity.note(count, &format!("that could not be read went to {}", path.display()));
        Ok(())
    }
}
