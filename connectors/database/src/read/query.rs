//! Reads a query's rows, in this process or by tasks on a cluster.
//!
//! A partitioned read has a query for each range. Its connections share one snapshot, so a row that changes meanwhile
//! is still read exactly once. If fewer connections can be had than there are ranges, each reads several.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base::time::Tz;
use base::{Error, Result, Span};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt};
use runtime::step::{self, Batches, ForCluster, Kind, Step};
use runtime::{Activity, external};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::RowSink;
use crate::Database;
use crate::config::Config;
use crate::pool::Lease;
use crate::session::Access;
use crate::table::Column;

pub const READ_STEP: Kind = Kind::of::<ReadStep>();

/// How long a read waits for a pooler to give it a further session. The pooler may have none until the read ends.
const JOIN_TIMEOUT: Duration = Duration::from_secs(2);

/// What all partitions of a read have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct Query {
    pub label: String,
    pub columns: Vec<Column>,
    #[serde(with = "runtime::wire")]
    pub schema: SchemaRef,
    #[serde(with = "runtime::wire")]
    pub zone: Tz,
    pub span: Option<Span>,
}

/// The SQL that gives the same rows in one piece, and in ranges if the read is partitioned.
pub struct Statements {
    pub whole: String,
    pub ranges: Vec<String>,
}

/// One connection's part of a read.
struct Share {
    connection: Lease,
    statements: Vec<String>,
    is_in_transaction: bool,
}

/// Plans a source with a partition for each range.
pub async fn plan(
    database: &Arc<Database>,
    query: Query,
    statements: Statements,
    session: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = query.schema.clone();
    if let Some(job) = session.config().get_extension::<ForCluster>() {
        let step = |sql, snapshot| ReadStep { login: database.login(), query: query.clone(), sql, snapshot };
        if !statements.ranges.is_empty() {
            let (name, mut connections) = share_snapshot(database, 2).await?;
            if connections.len() == 2 {
                for connection in connections.split_off(1) {
                    connection.close();
                }
                job.hold(connections);
                let steps: Vec<_> = statements.ranges.into_iter().map(|sql| step(sql, name.clone())).collect();
                return step::source(&steps, schema);
            }
            for connection in connections {
                connection.close();
            }
            query.note_one_connection(&session.task_ctx(), NO_FURTHER_CONNECTION);
        }
        return step::source(&[step(statements.whole, None)], schema);
    }
    let count = statements.ranges.len().max(1);
    let read = Arc::new(LocalRead { database: database.clone(), query, statements, shares: Mutex::default() });
    let partitions = (0..count).map(|number| Arc::new(Partition(read.clone(), number)) as _).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
}

const NO_FURTHER_CONNECTION: &str = "no further one could be had";

/// Opens from one to `wanted` connections whose transactions see one snapshot. Returns the snapshot's name and the
/// connections.
async fn share_snapshot(database: &Arc<Database>, wanted: usize) -> Result<(Option<String>, Vec<Lease>)> {
    let mut first = database.lease().await?;
    first.begin(Access::NewSnapshot).await?;
    let name = first.export_snapshot().await?;
    let join = async |_| {
        let access = Access::Snapshot(name.as_deref()?);
        let mut connection = database.spare_lease().await?;
        tokio::time::timeout(JOIN_TIMEOUT, connection.begin(access)).await.ok()?.ok()?;
        Some(connection)
    };
    let others = futures::future::join_all((1..wanted).map(join)).await;
    Ok((name, [first].into_iter().chain(others.into_iter().flatten()).collect()))
}

impl Query {
    /// Tells the user why a read that was to be partitioned uses one connection.
    pub fn note_one_connection(&self, context: &TaskContext, reason: &str) {
        Activity::of(context).remark(format!("{} is read over one connection, since {reason}", self.label));
    }

    /// Streams the rows of a share. It starts at the first poll, so that a join's idle side holds no connection.
    fn rows(
        self,
        share: impl Future<Output = Result<Option<Share>>> + Send + 'static,
        context: &TaskContext,
    ) -> SendableRecordBatchStream {
        let Self { label, columns, schema, zone, span } = self;
        let mut stream = RecordBatchReceiverStreamBuilder::new(schema.clone(), 2);
        let sender = stream.tx();
        let activity = Activity::of(context);
        let own_schema = schema.clone();
        let read = async move {
            let Some(Share { mut connection, statements, is_in_transaction }) = share.await? else { return Ok(()) };
            for sql in statements {
                let sink = RowSink::new(columns.clone(), own_schema.clone(), zone, sender.clone(), activity.clone());
                connection.read(&sql, sink).await?;
            }
            if is_in_transaction {
                connection.commit().await?;
            }
            connection.release();
            Ok(())
        };
        let start = async move {
            stream.spawn(async move {
                read.await.map_err(|error: Error| external(error.within(format_args!("cannot read {label}")).at(span)))
            });
            stream.build()
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::once(start).flatten()))
    }
}

/// A read in this process.
struct LocalRead {
    database: Arc<Database>,
    query: Query,
    statements: Statements,
    /// What each partition has yet to take. A partition that is left without ranges takes `Some(None)`.
    shares: Mutex<Vec<Option<Option<Share>>>>,
}

impl LocalRead {
    /// Takes a partition's share. The first partition to ask opens the connections for all, and one that asks again
    /// starts a new execution.
    async fn share_of(&self, partition: usize, context: &TaskContext) -> Result<Option<Share>> {
        let Statements { whole, ranges } = &self.statements;
        if ranges.is_empty() {
            let connection = self.database.lease().await?;
            return Ok(Some(Share { connection, statements: vec![whole.clone()], is_in_transaction: false }));
        }
        let mut shares = self.shares.lock().await;
        if shares.get(partition).is_none_or(Option::is_none) {
            shares.clear();
            let (_, connections) = share_snapshot(&self.database, ranges.len()).await?;
            let count = connections.len();
            if count == 1 {
                self.query.note_one_connection(context, NO_FURTHER_CONNECTION);
            }
            for (at, connection) in connections.into_iter().enumerate() {
                let own = &ranges[at * ranges.len() / count..(at + 1) * ranges.len() / count];
                let statements = if count == 1 { vec![whole.clone()] } else { own.to_vec() };
                shares.push(Some(Some(Share { connection, statements, is_in_transaction: true })));
            }
            shares.resize_with(ranges.len(), || Some(None));
        }
        Ok(shares[partition].take().flatten())
    }
}

struct Partition(Arc<LocalRead>, usize);

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.statements.ranges.get(self.1).unwrap_or(&self.0.statements.whole))
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.0.query.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let read = self.0.clone();
        let number = self.1;
        let own_context = context.clone();
        self.0.query.clone().rows(async move { read.share_of(number, &own_context).await }, &context)
    }
}

/// A task's part of a read.
#[derive(Serialize, Deserialize)]
struct ReadStep {
    login: Config,
    query: Query,
    sql: String,
    /// The snapshot that the script's own process holds open for all tasks.
    snapshot: Option<String>,
}

impl Step for ReadStep {
    const NAME: &'static str = "ReadDatabase";

    fn run(self, _: Batches, context: Arc<TaskContext>) -> Result<Batches> {
        let Self { login, query, sql, snapshot } = self;
        let share = async move {
            let mut connection = Database::connect(login).await?.lease().await?;
            if let Some(name) = &snapshot {
                connection.begin(Access::Snapshot(name)).await?;
            }
            Ok(Some(Share { connection, statements: vec![sql], is_in_transaction: snapshot.is_some() }))
        };
        Ok(query.rows(share, &context).err_into().boxed())
    }
}
