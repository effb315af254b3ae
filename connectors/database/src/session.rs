//! The state of a connection on its server: its settings, its transaction and its locks.
//!
//! The session is the user's. Its zone, date order and SQL mode stay as the server, the role and the URL set them, so
//! a script's own SQL means what it does in the server's client. On PostgreSQL, Tailrace keeps nothing in the session
//! between transactions, since a pooler may give the next transaction another session.

use std::time::Duration;

use async_trait::async_trait;
use base::{Error, Quoting, Result};
use futures::future::BoxFuture;

use crate::table::TableName;

/// How long an abandoned connection waits for the server to take its request to cancel.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);

/// What a transaction is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access<'a> {
    Write,
    /// Runs a script's query, which may have side effects.
    Read,
    /// Refuses every change, even to a sequence.
    ReadOnly,
    /// Reads from a snapshot that other connections can import.
    NewSnapshot,
    /// Reads from the snapshot that [`Session::export_snapshot`] named.
    Snapshot(&'a str),
}

/// Whose SQL the next statements hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Tailrace,
    Script,
}

/// Controls a connection's transaction, locks and settings. The defaults suit a database without a server.
///
/// The changes between `begin` and `commit` must take effect together or not at all, and closing the connection must
/// roll them back. The exception is `create` and `alter` where the dialect has no transactional DDL. Transactions do
/// not nest. The table lock must exclude saves from other processes too.
#[async_trait]
pub trait Session: Send {
    async fn begin(&mut self, access: Access<'_>) -> Result<()>;

    async fn commit(&mut self) -> Result<()>;

    async fn rollback(&mut self) -> Result<()>;

    /// Tells whether a transaction is open, whoever began it.
    async fn is_in_transaction(&mut self) -> Result<bool>;

    /// Readies an idle connection for its next use. An error means that it must be closed.
    async fn reset(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns the way in which this session reads the strings of a script's SQL.
    fn quoting(&self) -> Quoting {
        Quoting::STANDARD_SQL
    }

    /// Switches between the user's SQL mode and the plain one that Tailrace's statements are written for.
    /// A leased connection starts in the plain one.
    async fn expect_sql_of(&mut self, _author: Author) -> Result<()> {
        Ok(())
    }

    /// Tells whether the server, in comparing a column with a time's text, takes `+08:00` at its end into account.
    fn reads_offsets(&self) -> bool {
        false
    }

    /// Returns the types that the server infers for `$1`, `$2` and so on, or None if it cannot prepare the statement.
    async fn parameter_types(&mut self, _sql: &str) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// Refuses a script's statement that would not run with the URL's settings.
    fn check_statement(&self, _sql: &base::Text) -> Result<()> {
        Ok(())
    }

    /// Takes the advisory lock that lets only one save at a time change a table, and tells whether it got it. With
    /// `waits`, it waits until the lock timeout. Where `create` can be rolled back, the transaction must have begun.
    async fn lock_table(&mut self, _table: &TableName, _waits: bool) -> Result<bool> {
        Ok(true)
    }

    /// Releases the table lock after the commit, unless the commit has done so.
    async fn unlock_table(&mut self, _table: &TableName) -> Result<()> {
        Ok(())
    }

    /// Returns queries for another connection, any of which gives a row while this one waits for a lock.
    fn lock_probes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Names the snapshot of a transaction that began with [`Access::NewSnapshot`].
    async fn export_snapshot(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Tells whether the server takes writes, as a replica does not.
    async fn is_primary(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Returns a request, over a new connection, that stops whatever this one is running.
    fn cancel_request(&self) -> CancelOnDrop {
        CancelOnDrop(None)
    }
}

/// A guard that sends a cancel request when it is dropped. A server does not notice a closed connection until its
/// statement has ended, and by then a statement outside a transaction has committed.
pub struct CancelOnDrop(pub Option<BoxFuture<'static, ()>>);

impl CancelOnDrop {
    pub fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let Some(request) = self.0.take() else { return };
        // After Ctrl-C the process is about to end, so the request gets a runtime of its own and is waited for.
        let send = move || {
            if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() {
                runtime.block_on(async { tokio::time::timeout(CANCEL_TIMEOUT, request).await.ok() });
                runtime.shutdown_background();
            }
        };
        if let Ok(thread) = std::thread::Builder::new().spawn(send) {
            thread.join().ok();
        }
    }
}

/// Marks the error with which a wait for a lock ended. A stream tries again after it.
pub fn lock_timeout(error: Error) -> Error {
    error.hint("another session holds the lock: end its transaction, or raise `lockTimeout` in `connect`").outage()
}
