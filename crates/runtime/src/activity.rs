//! What the running statement has done so far, for progress bars, notes and reports.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::execution::TaskContext;

/// The running statement's counters. They live in the session's configuration, so that plan nodes hold no shared state.
#[derive(Default)]
pub struct Activity {
    counts: Mutex<Counts>,
    listener: Mutex<Option<Listener>>,
}

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

impl fmt::Debug for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.fmt(f)
    }
}

#[derive(Default, Debug, Clone)]
pub struct Counts {
    pub bytes_read: u64,
    /// The size of the files that are being read, or zero if none are.
    pub bytes_to_read: u64,
    pub rows_read: u64,
    pub rows_written: u64,
    pub rows_skipped: u64,
    pub bad_rows: u64,
    /// What happened to some rows, and to how many.
    pub notes: Vec<(String, u64)>,
    /// Where and how the work was done, if not as the user asked.
    pub remarks: Vec<String>,
}

impl Activity {
    pub fn of(context: &TaskContext) -> Arc<Self> {
        context.session_config().get_extension().unwrap_or_default()
    }

    pub fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn remark(&self, remark: String) {
        let remarks = &mut self.counts().remarks;
        if !remarks.contains(&remark) {
            remarks.push(remark);
        }
    }

    /// Sets the function that [`Self::announce`] calls.
    pub fn on_announcement(&self, listener: Listener) {
        *self.listener.lock().unwrap_or_else(PoisonError::into_inner) = Some(listener);
    }

    /// Tells the user something at once, whereas a remark waits for the statement's end.
    pub fn announce(&self, note: String) {
        let listener = self.listener.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match listener {
            Some(listener) => listener(&note),
            None => self.remark(note),
        }
    }

    /// Adds `rows` to the count of a note. `what` is the text that follows the number of rows in that note.
    pub fn note(&self, rows: usize, what: &str) {
        if rows == 0 {
            return;
        }
        let notes = &mut self.counts().notes;
        match notes.iter_mut().find(|(known, _)| known == what) {
            Some((_, count)) => *count += rows as u64,
            None => notes.push((what.to_owned(), rows as u64)),
        }
    }
}
