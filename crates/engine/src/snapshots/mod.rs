//! Makes every read of a database `load` see the same rows.
//!
//! A [`LoadedTable`] is read straight from the server, with pushdown, only when that read is its last. Before any other
//! read, and before a change to its database while it can still be read, it is frozen: all its rows are copied.
//!
//! Before each statement, the [outline](crate::outline) finds the loads that the session's plans hold and that can be
//! read again. It follows the syntax trees of the statements to come. Where those cannot tell, and in a session that
//! goes on after the script, every load counts. Reading a load that was not copied before a change is an error.

mod loaded;

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use base::Result;
use base::time::Clock;
use connector::ResourceId;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
pub use loaded::{LoadedTable, Reloaded, loads_in};
use python::Watch;
use runtime::plan::{ClusterRunner, Runner};
use runtime::step::Planned;

use crate::runner::{Cluster, LocalRunner};

/// A copy of this many rows takes long enough that the user should hear why it was made.
const NOTED_ROWS: usize = 100_000;
const WITHOUT_COPY: &str = r#"load it with a `condition`, or with snapshot="false" to read it afresh each time"#;

/// Says whether a loaded table can be read again after the current statement.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    None,
    /// Another read is unlikely, so only a change to the database is worth a copy.
    Possible,
    ByScript,
    /// A later script can read it.
    BySession,
}

#[derive(Clone)]
pub struct Watched {
    pub load: Arc<LoadedTable>,
    pub need: Need,
}

/// Runs plans, and first freezes the tables that need it.
#[derive(Clone)]
pub struct Snapshots {
    pub local: LocalRunner,
    /// This is None for a check or a stream.
    pub cluster: Option<Arc<dyn Cluster>>,
    /// A stream reads a table afresh for each micro-batch, so a copy must not outlast its plan.
    pub is_for_stream: bool,
    /// The session's snapshots that are not frozen yet.
    pub watched: Vec<Watched>,
    /// The loads whose database the current statement may change. That statement can still read them.
    changing: Arc<Mutex<Vec<Arc<LoadedTable>>>>,
}

impl Snapshots {
    pub fn new(local: LocalRunner) -> Self {
        Self { local, cluster: None, is_for_stream: false, watched: Vec::new(), changing: Arc::default() }
    }

    pub fn for_stream(&self) -> Self {
        Self { is_for_stream: true, ..Self::new(self.local.clone()) }
    }

    /// Call this before anything is written to the resource.
    pub async fn before_change(&self, changed: &ResourceId) -> Result<()> {
        for Watched { load, need } in &self.watched {
            if !load.resource.overlaps(changed) || load.check_unchanged().is_err() {
                continue;
            }
            if *need == Need::None {
                self.changing.lock().unwrap_or_else(PoisonError::into_inner).push(load.clone());
                continue;
            }
            self.freeze(load, *need).await.map_err(|error| {
                let error = error.within(format_args!("cannot copy `{}` before its database changes", load.name));
                error.or_hint(format!("give its name to another table if it is no longer needed; or {WITHOUT_COPY}"))
            })?;
        }
        Ok(())
    }

    /// Call this when a statement has ended, however it ended.
    pub fn after_statement(&mut self) {
        self.watched.clear();
        for load in self.changing.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            load.mark_changed();
        }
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
            if need >= Need::ByScript || scans > 1 || !self.can_connect(load, &loads) {
                self.freeze(load, need).await?;
            }
        }
        Ok(plan)
    }

    /// Whether a plan that scans all the `loads` can open the connections that it needs for this one.
    fn can_connect(&self, load: &LoadedTable, loads: &[Arc<LoadedTable>]) -> bool {
        // A join may hold one side's connection while it waits for the other's.
        let same_pool = loads.iter().filter(|other| other.table.pool_id() == load.table.pool_id());
        let wanted: usize = same_pool.map(|other| other.connections()).sum();
        wanted <= load.table.pool_size().max(1)
            && self.cluster.as_ref().is_none_or(|cluster| load.table.is_reachable(cluster.is_on_this_machine()))
    }

    async fn rows(&self, plan: LogicalPlan, step: Option<Planned>) -> Result<SendableRecordBatchStream> {
        let plan = self.before_read(plan).await?;
        Ok(Watch::of(&plan)?.over(self.local.run_on(self.cluster.as_deref(), plan, step).await?))
    }
}

#[async_trait]
impl ClusterRunner for Snapshots {
    async fn run_step(&self, plan: LogicalPlan, step: Planned) -> Result<SendableRecordBatchStream> {
        self.rows(plan, Some(step)).await
    }

    fn local(&self) -> &dyn Runner {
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

    fn cluster(&self) -> Option<&dyn ClusterRunner> {
        self.cluster.as_ref().map(|_| self as _)
    }

    fn context(&self) -> Arc<TaskContext> {
        self.local.context()
    }

    fn clock(&self) -> Clock {
        self.local.clock
    }
}
