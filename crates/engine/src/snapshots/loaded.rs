//! A database table as one `load` gave it.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use base::{Result, error};
use connector::{LiveTable, ResourceId};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{TableType, provider_as_source, source_as_provider};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use runtime::Spool;
use runtime::plan::{self, Runner};
use tokio::sync::OnceCell;

/// Plans that hold the same `Arc` of this read the same rows. They come from the server until the table is frozen,
/// and from the copy after that.
#[derive(Debug)]
pub struct LoadedTable {
    /// The name that the `load` gave it.
    pub name: String,
    pub is_snapshot: bool,
    pub resource: ResourceId,
    pub table: Arc<dyn LiveTable>,
    copy: OnceCell<Arc<dyn TableProvider>>,
    /// Whether the session has changed the table's database since the `load`.
    is_changed: AtomicBool,
}

impl LoadedTable {
    pub fn new(name: String, resource: ResourceId, table: Arc<dyn LiveTable>, is_snapshot: bool) -> Arc<Self> {
        Arc::new(Self { name, is_snapshot, resource, table, copy: OnceCell::new(), is_changed: AtomicBool::new(false) })
    }

    /// Makes a second load of the same table, so that freezing one does not freeze the other.
    pub fn reload(&self) -> Arc<Self> {
        Self::new(self.name.clone(), self.resource.clone(), self.table.clone(), self.is_snapshot)
    }

    pub fn is_frozen(&self) -> bool {
        self.copy.initialized()
    }

    /// Returns how many connections a read takes.
    pub fn connections(&self) -> usize {
        if self.is_frozen() { 0 } else { self.table.connections() }
    }

    pub fn mark_changed(&self) {
        self.is_changed.store(true, Ordering::Relaxed);
    }

    /// Fails if a read could give other rows than those of the `load`, because the session has changed them.
    pub fn check_unchanged(&self) -> Result<()> {
        if self.is_snapshot && !self.is_frozen() && self.is_changed.load(Ordering::Relaxed) {
            let name = &self.name;
            return Err(error!("the script has changed the database since it loaded `{name}`, and kept no copy")
                .hint(format!("write `!cache {name};` before the change, or load the table again after it")));
        }
        Ok(())
    }

    /// Copies all rows, to memory or disk, unless that is done already. Returns how many it copied.
    pub async fn freeze(&self, runner: &dyn Runner) -> Result<usize> {
        self.check_unchanged()?;
        let mut rows = 0;
        let copy = async {
            let spool = Spool::new(&runner.context());
            let batches = spool.fill(runner.stream(plan::scan_all(self.table.clone())?).await?).await?;
            rows = batches.iter().map(runtime::Stored::rows).sum();
            Result::<_>::Ok(spool.into_table(&self.table.schema(), batches))
        };
        self.copy.get_or_try_init(|| copy).await?;
        Ok(rows)
    }
}

#[async_trait]
impl TableProvider for LoadedTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        let rows = self.copy.get()?.statistics()?.num_rows;
        Some(Statistics::new_unknown(&self.schema()).with_num_rows(rows))
    }

    /// Every filter is applied again above the scan, so the copy can ignore them.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        let inexact = |support| match support {
            TableProviderFilterPushDown::Exact => TableProviderFilterPushDown::Inexact,
            other => other,
        };
        Ok(self.table.supports_filters_pushdown(filters)?.into_iter().map(inexact).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let Some(copy) = self.copy.get() else { return self.table.scan(session, projection, filters, limit).await };
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let Some(mut state) = session.as_any().downcast_ref::<SessionState>().cloned() else {
            return copy.scan(session, Some(&columns), &[], limit).await;
        };
        // The copy gets as many partitions as the server's rows had, so a query's `order by` still holds.
        state.config_mut().options_mut().execution.target_partitions = self.table.connections();
        copy.scan(&state, Some(&columns), &[], limit).await
    }
}

fn scanned_by(scan: &TableScan) -> Option<Arc<LoadedTable>> {
    (source_as_provider(&scan.source).ok()? as Arc<dyn Any + Send + Sync>).downcast().ok()
}

/// Lists the loaded tables that a plan reads, once for each scan.
pub fn loads_in(plan: &LogicalPlan) -> Result<Vec<Arc<LoadedTable>>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            found.extend(scanned_by(scan));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// Pairs each loaded table with a second load of it, which takes its place in plans.
pub struct Reloaded(Vec<(Arc<LoadedTable>, Arc<LoadedTable>)>);

impl Reloaded {
    /// Leaves out the tables that must not be read again from the server: the frozen and the changed ones.
    pub fn new(loads: impl IntoIterator<Item = Arc<LoadedTable>>) -> Self {
        let open = loads.into_iter().filter(|load| !load.is_frozen() && load.check_unchanged().is_ok());
        Self(open.map(|load| (load.reload(), load)).collect())
    }

    pub fn loads(&self) -> impl Iterator<Item = &Arc<LoadedTable>> {
        self.0.iter().map(|(new, _)| new)
    }

    pub fn apply(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.0.is_empty() {
            return Ok(plan);
        }
        let replace = |node| {
            if let LogicalPlan::TableScan(scan) = &node
                && let Some(load) = scanned_by(scan)
                && let Some((new, _)) = self.0.iter().find(|(_, old)| Arc::ptr_eq(old, &load))
            {
                let source = provider_as_source(new.clone());
                return Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan.clone() })));
            }
            Ok(Transformed::no(node))
        };
        Ok(plan.transform_up_with_subqueries(replace)?.data)
    }
}
