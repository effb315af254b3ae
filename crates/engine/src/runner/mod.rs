//! Runs plans in this process.

mod cluster;
mod interruptible;
mod memory;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use async_trait::async_trait;
use base::time::{Clock, Moment};
use base::{ErrorKind, Result, bail};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::DataFusionError;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream, execute_stream_partitioned};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use interruptible::interruptible;
use operators::{Exchange, OperatorPlanner};
use runtime::Activity;
use runtime::plan::{Materialized, Runner};
use runtime::step::{self, ForCluster};

pub use self::cluster::Cluster;
use self::memory::{SortAwarePool, default_memory_limit};
pub use self::memory::{machine_memory, share_memory};
use connector::Connectors;

const BATCH_ROWS: usize = 32 << 10;
/// Batches are smaller under a tight memory limit, since every thread holds a few that the pool does not count.
const BYTES_PER_BATCH_ROW: usize = 16 << 10;

/// The physical rules without which a plan cannot run.
const NEEDED_PHYSICAL_RULES: [&str; 5] =
    ["OutputRequirements", "join_selection", "EnsureRequirements", "EnsureCooperative", "SanityCheckPlan"];

/// How a session runs its scripts.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How many threads work at once. The Tokio runtime should have as many.
    pub threads: usize,
    /// The bytes of memory past which work spills to the temporary folder. Default: most of the machine's or
    /// container's memory.
    pub memory_limit: Option<usize>,
    /// Sets the clock, to rerun a past day.
    pub now: Option<Moment>,
    pub exchange: Exchange,
    /// A stream stops when its sources have nothing more.
    pub until_idle: bool,
    /// The cluster that runs the batch statements.
    pub cluster: Option<Arc<dyn Cluster>>,
    /// Scripts may define functions in Python, whose code can do all that this process can.
    pub allow_python: bool,
    /// Whether plans are optimised. Default: true, unless the environment has `TAILRACE_OPTIMIZE=false`.
    pub optimize: bool,
}

impl Settings {
    pub const MIN_MEMORY: usize = 16 << 20;
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory_limit: None,
            now: None,
            exchange: Exchange::default(),
            until_idle: false,
            cluster: None,
            allow_python: true,
            optimize: std::env::var_os("TAILRACE_OPTIMIZE").is_none_or(|value| value != "false"),
        }
    }
}

/// Plans and runs queries with DataFusion in this process.
#[derive(Clone)]
pub struct LocalRunner {
    state: Arc<SessionState>,
    planner: Arc<DefaultPhysicalPlanner>,
    context: Arc<TaskContext>,
    optimizes: bool,
    pub clock: Clock,
    /// A cluster needs these to encode a plan's scans.
    pub connectors: Connectors,
    pub activity: Arc<Activity>,
    /// The file scans of the current statement, which count their own rows.
    scans: Arc<Mutex<Vec<Arc<dyn ExecutionPlan>>>>,
}

impl LocalRunner {
    pub fn new(settings: &Settings, clock: Clock) -> Result<Self> {
        let memory = settings.memory_limit.map_or_else(default_memory_limit, Ok)?;
        if settings.threads == 0 || memory < Settings::MIN_MEMORY {
            bail!("a session needs at least one thread and {} MB of memory", Settings::MIN_MEMORY >> 20);
        }
        let activity = Arc::new(Activity::default());
        let batch_rows = (memory / settings.threads / BYTES_PER_BATCH_ROW).clamp(1024, BATCH_ROWS);
        let mut config = SessionConfig::new()
            .with_target_partitions(settings.threads)
            .with_batch_size(batch_rows)
            .with_extension(activity.clone());
        let options = config.options_mut();
        options.catalog.create_default_catalog_and_schema = false;
        options.execution.enable_ansi_mode = true;
        options.execution.sort_spill_reservation_bytes =
            options.execution.sort_spill_reservation_bytes.min(memory / 16 / settings.threads);
        // The logical and the physical planner guess differently whether a `case` can be null.
        options.execution.skip_physical_aggregate_schema_check = true;
        // Files come cut into parts already.
        options.optimizer.repartition_file_scans = false;
        // DataFusion's hash join cannot spill.
        options.optimizer.prefer_hash_join = settings.memory_limit.is_none();
        // The logical plan has chosen each join's build side, and all threads share its table.
        options.optimizer.join_reordering = !settings.optimize;
        options.optimizer.repartition_joins = !settings.optimize;
        let runtime =
            RuntimeEnvBuilder::new().with_memory_pool(Arc::new(SortAwarePool::new(memory))).with_disk_manager_builder(
                DiskManagerBuilder::default().with_temp_file_factory(Arc::new(runtime::UnnamedSpillFiles)),
            );
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime.build_arc()?)
            .with_optimizer_rules(sql::optimizer_rules(settings.optimize))
            .with_physical_optimizer_rules(physical_rules(settings.optimize, true))
            .build();
        let planner =
            DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(OperatorPlanner(settings.exchange))]);
        let context = state.task_ctx();
        let state = Arc::new(state);
        let planner = Arc::new(planner);
        Ok(Self {
            context,
            state,
            planner,
            optimizes: settings.optimize,
            connectors: Connectors::default(),
            clock,
            activity,
            scans: Arc::default(),
        })
    }

    /// Returns a copy that plans for tasks in other processes, which share no state while they run.
    pub fn for_cluster(&self, partitions: usize) -> Self {
        let rules = physical_rules(self.optimizes, false);
        let mut state =
            SessionStateBuilder::from(SessionState::clone(&self.state)).with_physical_optimizer_rules(rules).build();
        state.config_mut().set_extension(Arc::new(ForCluster::default()));
        let options = state.config_mut().options_mut();
        options.execution.target_partitions = partitions;
        let optimizer = &mut options.optimizer;
        optimizer.join_reordering = true;
        optimizer.repartition_joins = true;
        optimizer.enable_round_robin_repartition = false;
        without_dynamic_filters(&mut state);
        let planner =
            DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(OperatorPlanner(Exchange::Shuffle))]);
        Self { state: Arc::new(state), planner: Arc::new(planner), ..self.clone() }
    }

    pub fn optimized(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.state.optimize(&crate::chains::cut_long_chains(Materialized::resolve(plan.clone())?)?)?)
    }

    pub async fn physical_plan(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.finish_plan(self.optimized(plan)?).await
    }

    pub async fn finish_plan(&self, optimized: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let mut optimized = sql::finish_plan(optimized, self.optimizes, &*self.state)?;
        if self.context.session_config().batch_size() < BATCH_ROWS {
            optimized = sql::compact_text(optimized)?;
        }
        let is_local = !step::is_for_cluster(&*self.state);
        if !is_local {
            optimized = sql::for_cluster(optimized)?;
        }
        let mut state = self.state.clone();
        // A filter that one round of a recursion has filled would drop the rows of the next.
        if is_recursive(&optimized)? {
            without_dynamic_filters(Arc::make_mut(&mut state));
        }
        let physical = self.planner.create_physical_plan(&optimized, &*state).await?;
        let physical = physical.transform_up(|node| interruptible(node, is_local))?.data;
        Ok(if is_local && self.optimizes { execution::finish(physical)? } else { physical })
    }

    /// Computes the materialized tables that the plan reads, unless an earlier plan has done so.
    pub fn materialize<'a>(
        &'a self,
        cluster: Option<&'a dyn Cluster>,
        plan: &'a LogicalPlan,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            for table in Materialized::all_in(plan)? {
                table.fill(self.run_on(cluster, table.input.clone(), None), &self.context).await?;
            }
            Ok(())
        })
    }

    /// Materializes what the plan needs, and returns its physical plan, ready to execute.
    pub async fn start(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.materialize(None, plan).await?;
        let since = Instant::now();
        let physical = self.physical_plan(plan).await?;
        tracing::debug!(seconds = since.elapsed().as_secs_f64(), "planned a query");
        let mut nodes = vec![&physical];
        while let Some(node) = nodes.pop() {
            if node.is::<DataSourceExec>() {
                self.scans().push(node.clone());
            }
            nodes.extend(node.children());
        }
        Ok(physical)
    }

    pub fn execute(&self, plan: Arc<dyn ExecutionPlan>) -> Result<SendableRecordBatchStream> {
        Ok(explained(execute_stream(plan, self.context())?))
    }

    fn scans(&self) -> MutexGuard<'_, Vec<Arc<dyn ExecutionPlan>>> {
        self.scans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the counts since the last call, and resets them.
    pub fn take_counts(&self) -> runtime::Counts {
        let mut counts = std::mem::take(&mut *self.activity.counts());
        counts.rows_read +=
            self.scans().drain(..).filter_map(|scan| scan.metrics()?.output_rows()).sum::<usize>() as u64;
        counts
    }
}

/// Keeps steps from handing what they learn while they run, such as a join's keys, to the scans below them.
fn without_dynamic_filters(state: &mut SessionState) {
    let optimizer = &mut state.config_mut().options_mut().optimizer;
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
}

fn is_recursive(plan: &LogicalPlan) -> Result<bool> {
    let end = plan.apply_with_subqueries(|node| {
        Ok(if matches!(node, LogicalPlan::RecursiveQuery(_)) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    Ok(end == TreeNodeRecursion::Stop)
}

/// Lists the rules for physical plans. `is_local` is false for plans that go to a cluster.
fn physical_rules(optimizes: bool, is_local: bool) -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| optimizes || NEEDED_PHYSICAL_RULES.contains(&rule.name()));
    for rule in rules.iter_mut().filter(|rule| rule.name().starts_with("FilterPushdown")) {
        *rule = Arc::new(execution::BoundedPushdown(rule.clone()));
    }
    // Joins are chosen first, since the new nodes have no statistics.
    let after_joins = rules.iter().position(|rule| rule.name() == "join_selection").map_or(0, |at| at + 1);
    rules.insert(after_joins, Arc::new(runtime::outer_joins::ForgetConstants));
    if optimizes && is_local {
        rules.insert(after_joins, Arc::new(execution::UseNativeSteps));
    }
    rules
}

/// Builds the memory pool and the options with which a process of these settings runs tasks.
pub fn task_context(settings: &Settings) -> Result<Arc<TaskContext>> {
    Ok(LocalRunner::new(settings, script::Variables::default().clock()?)?.context)
}

fn explained(batches: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let explain =
        |error: DataFusionError| runtime::external(runtime::explain_full_disk(error.into()).or_kind(ErrorKind::Data));
    Box::pin(RecordBatchStreamAdapter::new(batches.schema(), batches.map_err(explain)))
}

#[async_trait]
impl Runner for LocalRunner {
    async fn partitions(&self, plan: LogicalPlan) -> Result<Vec<SendableRecordBatchStream>> {
        Ok(execute_stream_partitioned(self.start(&plan).await?, self.context())?.into_iter().map(explained).collect())
    }

    async fn stream(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        self.execute(self.start(&plan).await?)
    }

    fn context(&self) -> Arc<TaskContext> {
        self.context.clone()
    }

    fn clock(&self) -> Clock {
        self.clock
    }
}
