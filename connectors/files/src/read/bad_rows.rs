//! Handles the rows that cannot be read: they fail the load, or go to `badRecordsPath`.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use base::options::Options;
use base::{Error, Result};
use runtime::Activity;
use types::format::write_json_string;

use super::Input;
use super::Load;
use crate::options::BadRecordOptions;
use crate::s3::Location;

pub struct BadRow {
    /// Where the row starts in the file's text. For a sheet, this is the row's number from 0.
    pub offset: u64,
    pub record: String,
    pub error: Error,
}

/// A file that can turn the offsets of its bad rows into line numbers for messages.
pub trait Source {
    /// The word for a line in messages, such as `line` or `row`.
    const LINE: &'static str;

    fn input(&self) -> &Input;

    /// Returns one line number, counted from 1, for each bad row. The rows must be in the file's order.
    fn lines_of(&self, bad_rows: &[BadRow]) -> Result<Vec<u64>>;
}

impl BadRow {
    pub fn into_error<S: Source>(self, origin: &S) -> Error {
        let name = &origin.input().name;
        match origin.lines_of(std::slice::from_ref(&self)).as_deref() {
            Ok([line]) => self.error.within(format_args!("{name}, {} {line}", S::LINE)),
            _ => self.error.within(name),
        }
    }
}

/// Limits how many bad rows a load may have, counted over all its threads.
pub struct Tolerance {
    options: BadRecordOptions,
    seen: AtomicUsize,
}

impl Tolerance {
    pub fn new(options: BadRecordOptions) -> Self {
        Self { options, seen: AtomicUsize::new(0) }
    }

    /// Whether any bad row fails the load, because there is no `badRecordsPath`.
    pub fn is_strict(&self) -> bool {
        self.options.path.is_none()
    }

    /// Whether this many bad rows fail the load, so that reading on is of no use.
    pub fn is_exceeded(&self, bad_rows: usize) -> bool {
        bad_rows > if self.is_strict() { 0 } else { self.options.max_bad }
    }

    /// Returns the bad rows in order if they can be set aside, and otherwise fails with the first of them.
    pub fn admit(&self, mut bad_rows: Vec<BadRow>, origin: &impl Source) -> Result<Vec<BadRow>> {
        bad_rows.sort_by_key(|bad_row| bad_row.offset);
        let seen = self.seen.fetch_add(bad_rows.len(), Ordering::Relaxed) + bad_rows.len();
        if bad_rows.is_empty() || !self.is_exceeded(seen) {
            return Ok(bad_rows);
        }
        let error = bad_rows.swap_remove(0).into_error(origin);
        let advice = error.advice().map_or(String::new(), |advice| format!("{advice}; or "));
        Err(match self.is_strict() {
            true => error.hint(format!("{advice}give `badRecordsPath` to set such rows aside")),
            false => error
                .within(format_args!("more than {} rows are bad, such as", self.options.max_bad))
                .hint(format!("{advice}raise `maxBadRecords`")),
        })
    }

    /// Writes the bad rows of each file to `badRecordsPath`.
    pub fn set_aside(&self, files: Vec<(impl Source, Vec<BadRow>)>, load: &Load) -> Result<()> {
        let count: usize = files.iter().map(|(_, bad_rows)| bad_rows.len()).sum();
        let Some(folder) = self.options.path.as_deref().filter(|_| count > 0 && !load.is_check) else { return Ok(()) };
        let mut out = Vec::new();
        for (origin, bad_rows) in files.iter().filter(|(_, bad_rows)| !bad_rows.is_empty()) {
            for (bad_row, line) in bad_rows.iter().zip(origin.lines_of(bad_rows)?) {
                out.extend_from_slice(b"{\"file\":");
                write_json_string(origin.input().name.as_bytes(), &mut out);
                write!(out, ",\"line\":{line},\"reason\":")?;
                write_json_string(bad_row.error.message().as_bytes(), &mut out);
                out.extend_from_slice(b",\"record\":");
                write_json_string(bad_row.record.as_bytes(), &mut out);
                out.extend_from_slice(b"}\n");
            }
        }
        keep_bad_records(Path::new(folder), load.options, &out, count, &Activity::of(&load.runner.context()))
    }
}

/// Writes `count` lines of JSON to a new file in the folder, and tells the user.
pub fn keep_bad_records(
    folder: &Path,
    options: &Options,
    lines: &[u8],
    count: usize,
    activity: &Activity,
) -> Result<()> {
    let path = folder.join(format!("bad-{}.jsonl", runtime::unique_name()));
    let write = || -> Result<()> {
        if let Some(location) = Location::of(&path, options)? {
            return location.write(lines);
        }
        std::fs::create_dir_all(folder)?;
        let mut file = std::fs::File::create_new(&path)?;
        file.write_all(lines)?;
        Ok(file.sync_all()?)
    };
    write().map_err(|error| error.within(format_args!("cannot write {}", path.display())))?;
    activity.counts().bad_rows += count as u64;
    activity.note(count, &format!("that could not be read went to {}", path.display()));
    Ok(())
}
