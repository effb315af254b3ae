//! Keeps each database `load` one snapshot.
//!
//! A [`LoadedTable`] is read straight from the server, with pushdown, only when that read is its last. Before any other
//! read, and before a change to its database while it can still be read, it is frozen: all its rows are copied.
//!
//! Before each statement, the [`outline`] finds the loads that the session's plans hold and that can be read again.
//! It follows the syntax trees of the statements to come ([`reads`]). Where those cannot tell, and in a session that
//! goes on after the script, every load counts. If a load that was given up is read after a change, that is an error.

mod loaded;
mod outline;
mod reads;

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use base::Result;
use base::time::Clock;
use data::plan::{Runner, Spread};
use data::step::Planned;
use database::Database;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
pub use loaded::{LoadedTable, SnapshotOptions};
use loaded::{Reloaded, loads_in};
pub use outline::{Current, Outline};
use python::Watch;
pub use reads::Reads;

use crate::Cluster;
use crate::runner::Local;

/// A copy of this many rows takes long enough that the user should hear why it was made.
const NOTED_ROWS: usize = 100_000;
const WITHOUT_COPY: &str = r#"load it with a `condition`, or with snapshot="false" to read it afresh each time"#;

/// Says whether a loaded table can be read again after the current statement.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    None,
    /// Another read is unlikely, so only a change to the database is worth a copy.
    Possible,
    ByScript,
    /// A later script can read it.
    BySession,
}

#[derive(Clone)]
struct Watched {
    load: Arc<LoadedTable>,
    need: Need,
}

/// Runs plans, and first freezes the tables that need it.
#[derive(Clone)]
pub struct Snapshots {
    pub local: Local,
    /// This is None for a check or a stream.
    pub cluster: Option<Arc<dyn Cluster>>,
    /// A stream reads a table afresh for each micro-batch, so a copy must not outlast its plan.
    is_for_stream: bool,
    /// The session's snapshots that are not frozen yet.
    watched: Vec<Watched>,
    /// The current statement may change these, but it can still read them itself.
    changing: Arc<Mutex<Vec<Arc<LoadedTable>>>>,
}

impl Snapshots {
    pub fn new(local: Local) -> Self {
        Self { local, cluster: None, is_for_stream: false, watched: Vec::new(), changing: Arc::default() }
    }

    pub fn for_stream(&self) -> Self {
        Self { is_for_stream: true, ..Self::new(self.local.clone()) }
    }

    /// Call this before anything is written to a database.
    pub async fn before_change(&self, database: &Database) -> Result<()> {
        self.before_changes(|other| other.may_be(database)).await
    }

    /// Call this before a change that can show in each database for which `is_affected` holds.
    pub async fn before_changes(&self, is_affected: impl Fn(&Database) -> bool) -> Result<()> {
        for Watched { load, need } in &self.watched {
            if !is_affected(load.database()) || load.check_unchanged().is_err() {
                continue;
            }
            if *need == Need::None {
                self.changing.lock().unwrap_or_else(PoisonError::into_inner).push(load.clone());
                continue;
            }
            self.freeze(load, *need).await.map_err(|error| {
                let error = error.within(format_args!("cannot copy `{}` before its database changes", load.name));
                if error.advice().is_some() {
                    return error;
                }
                error.hint(format!("give its name to another table if it is no longer needed; or {WITHOUT_COPY}"))
            })?;
        }
        Ok(())
    }

    /// Call this when a statement has ended, however it ended.
    pub fn after_statement(&mut self) {
        self.watched.clear();
        self.changing.lock().unwrap_or_else(PoisonError::into_inner).drain(..).for_each(|load| load.mark_changed());
    }

    async fn freeze(&self, load: &LoadedTable, need: Need) -> Result<()> {
        let rows = load.freeze(&self.local).await?;
        if need == Need::BySession && rows >= NOTED_ROWS {
            let name = &load.name;
            self.local.activity.remark(format!(
                "all {rows} rows of `{name}` were copied, since the session keeps the table; to avoid that, {WITHOUT_COPY}"
            ));
        }
        Ok(())
    }

    /// Freezes what the plan must not read from the server, and returns the plan to run.
    async fn before_read(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let loads = loads_in(&plan)?;
        if loads.is_empty() {
            return Ok(plan);
        }
        let plan =
            Reloaded::new(loads.into_iter().filter(|load| self.is_for_stream || !load.is_snapshot)).apply(plan)?;
        let loads = loads_in(&plan)?;
        for load in &loads {
            load.check_unchanged()?;
            let watched = self.watched.iter().find(|watched| Arc::ptr_eq(&watched.load, load));
            let need = watched.map_or(Need::None, |watched| watched.need);
            let scans = loads.iter().filter(|other| Arc::ptr_eq(load, other)).count();
            if need >= Need::ByScript || scans > 1 || !self.can_connect(load.database(), &loads) {
                self.freeze(load, need).await?;
            }
        }
        Ok(plan)
    }

    /// Whether a plan that scans `loads` can open all the connections to this database that it needs.
    fn can_connect(&self, database: &Arc<Database>, loads: &[Arc<LoadedTable>]) -> bool {
        // A join may hold one side's connection while it waits for the other's.
        let own = loads.iter().filter(|load| Arc::ptr_eq(load.database(), database));
        let wanted: usize = own.map(|load| load.connections()).sum();
        wanted <= database.most_connections().max(1)
            && self.cluster.as_ref().is_none_or(|cluster| database.is_in_reach(cluster.is_on_this_machine()))
    }

    async fn rows(&self, plan: LogicalPlan, step: Option<Planned>) -> Result<SendableRecordBatchStream> {
        let plan = self.before_read(plan).await?;
        Ok(Watch::of(&plan)?.over(self.local.run_on(self.cluster.as_deref(), plan, step).await?))
    }
}

#[async_trait]
impl Spread for Snapshots {
    async fn through(&self, plan: LogicalPlan, step: Planned) -> Result<SendableRecordBatchStream> {
        self.rows(plan, Some(step)).await
    }

    fn here(&self) -> &dyn Runner {
        &self.local
    }
}

#[async_trait]
impl Runner for Snapshots {
    async fn partitions(&self, plan: LogicalPlan) -> Result<Vec<SendableRecordBatchStream>> {
        if self.cluster.is_some() {
            return Ok(vec![self.stream(plan).await?]);
        }
        let plan = self.before_read(plan).await?;
        let watch = Watch::of(&plan)?;
        Ok(self.local.partitions(plan).await?.into_iter().map(|batches| watch.over(batches)).collect())
    }

    async fn stream(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        self.rows(plan, None).await
    }

    fn cluster(&self) -> Option<&dyn Spread> {
        self.cluster.as_ref().map(|_| self as _)
    }

    fn context(&self) -> Arc<TaskContext> {
        self.local.context()
    }

    fn clock(&self) -> Clock {
        self.local.clock
    }
}
