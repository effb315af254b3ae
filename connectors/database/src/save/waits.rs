//! Takes a table's lock, and tells the user when a change waits for a lock.

use std::sync::Arc;
use std::time::Duration;

use base::{Error, ErrorKind, Result, error};
use runtime::Activity;
use tokio::task::JoinSet;

use super::transaction::Transaction;
use crate::Database;
use crate::session::lock_timeout;

/// How often the server is asked whether a running change is waiting for a lock.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);

impl Transaction<'_> {
    /// Takes the table lock, waiting until no other save holds it.
    pub(super) async fn lock_table(&mut self) -> Result<()> {
        let or_outage = |error: Error| error.or_kind(ErrorKind::Unavailable);
        if self.connection.lock_table(self.name, false).await.map_err(or_outage)? {
            return Ok(());
        }
        Activity::of(&self.runner.context()).announce(format!("waiting for another save to table `{}`", self.name));
        let is_locked = self.connection.lock_table(self.name, true).await;
        let error = match is_locked {
            Ok(true) => return Ok(()),
            Ok(false) => lock_timeout(error!("the lock timeout has passed")),
            Err(error) => or_outage(error),
        };
        Err(error.within(format_args!("gave up waiting for another save to table `{}`", self.name)))
    }

    /// Starts a task that announces a wait for any other lock. It ends when the returned set is dropped.
    pub(super) fn watch_locks(&self, database: Arc<Database>) -> JoinSet<()> {
        let probes = self.connection.lock_probes();
        let activity = Activity::of(&self.runner.context());
        let note = format!("the change to table `{}` is waiting for a lock that another session holds", self.name);
        let mut watch = JoinSet::new();
        if !probes.is_empty() {
            watch.spawn(async move {
                tokio::time::sleep(PROBE_INTERVAL).await;
                while !is_waiting(&database, &probes).await {
                    tokio::time::sleep(PROBE_INTERVAL).await;
                }
                activity.announce(note);
            });
        }
        watch
    }
}

/// Tells whether any probe shows a wait. A probe that cannot be run, for want of a connection or of a privilege, shows
/// none.
async fn is_waiting(database: &Arc<Database>, probes: &[String]) -> bool {
    let Some(mut connection) = database.spare_lease().await else { return false };
    let mut is_waiting = false;
    for probe in probes {
        is_waiting |= connection.query(probe).await.is_ok_and(|rows| !rows.is_empty());
    }
    connection.release();
    is_waiting
}
