//! The driver's side of a job.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::protobuf::{PartitionLocation, SuccessfulJob};
use base::{Error, Result, error};
use bytes::Bytes;
use connector::Connectors;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use runtime::{Activity, Spool, Stored};
use serde::de::DeserializeOwned;

use crate::codec::Codec;
use crate::network::{MAX_MESSAGE_BYTES, Network};
use crate::protocol::{self, Answer, Outcome};
use crate::{fragment, stages};

const MAX_RUNS: usize = 4;
/// A cluster may have been started a moment before the script.
const WAIT_FOR_SCHEDULER: Duration = Duration::from_secs(2);
const WAIT_FOR_EXECUTORS: Duration = Duration::from_secs(10);
const WINDOW_BYTES: u32 = 16 << 20;

/// A cluster, as a session's settings take it.
pub struct Client {
    scheduler: String,
    network: Network,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the cluster at {}", self.scheduler)
    }
}

impl Client {
    /// Makes a client for the `scheduler` at `HOST:PORT`. It does not connect until a statement runs.
    pub fn new(scheduler: &str, network: Network) -> Result<Self> {
        network.endpoint(scheduler)?;
        Ok(Self { scheduler: scheduler.to_owned(), network })
    }

    /// Calls the scheduler. Returns the answer's first line, and the rest of it, which holds the connection open.
    async fn ask<T: DeserializeOwned>(&self, path: &str, body: Bytes) -> Result<(T, Answer)> {
        let exchange = async {
            let endpoint = self.network.endpoint(&self.scheduler)?;
            let mut channel = endpoint.connect().await.map_err(Network::connect_failure)?;
            let mut answer = Answer::to(&mut channel, path, body).await?;
            Ok((answer.next().await?, answer))
        };
        let (first, answer) = exchange.await.map_err(|error| Network::unreachable(&self.scheduler, error))?;
        Ok((first?, answer))
    }

    async fn open(&self, location: PartitionLocation) -> Result<SendableRecordBatchStream> {
        let layout = location.layout();
        let (executor, partition) =
            location.executor_meta.zip(location.partition_id).ok_or_else(|| error!("the output has no place"))?;
        let secure = Arc::new(BallistaConfigGrpcEndpoint::new(self.network.for_ballista()));
        let (host, port) = (&executor.host, executor.port as u16);
        let client = BallistaClient::try_new(
            host,
            port,
            MAX_MESSAGE_BYTES,
            true,
            Some(secure),
            1,
            0,
            WINDOW_BYTES,
            WINDOW_BYTES,
        );
        Ok(client.await?.fetch_partition(&executor.id, &partition.into(), location.file_id, layout, false).await?)
    }

    /// Fetches a job's output from the executors. The outer error is this machine's, and the inner one an executor's.
    async fn fetch(&self, output: &[u8], context: &Arc<TaskContext>) -> Result<Result<Vec<Stored>>> {
        let spool = Spool::new(context);
        let mut all = Vec::new();
        let mut locations = SuccessfulJob::decode(output)?.partition_location;
        locations.sort_by_key(|location| location.partition_id.as_ref().map(|id| id.partition_id));
        for location in locations {
            let expected = location.partition_stats.as_ref().map(|stats| stats.num_rows as usize);
            let mut batches = futures::stream::once(self.open(location))
                .map_ok(|rows| rows.err_into::<Error>())
                .try_flatten()
                .boxed();
            let mut rows = 0;
            while let Some(batch) = batches.next().await {
                let Ok(batch) = batch else { return Ok(batch.map(|_| Vec::new())) };
                rows += batch.num_rows();
                all.push(spool.store(types::compact_batch(&batch)?)?);
            }
            if expected.is_some_and(|expected| expected != rows) {
                return Ok(Err(error!("an executor's output was cut short")));
            }
        }
        Ok(Ok(all))
    }
}

#[async_trait]
impl engine::Cluster for Client {
    async fn threads(&self) -> Result<usize> {
        let start = Instant::now();
        loop {
            match self.ask(protocol::THREADS, Bytes::new()).await.map(|(threads, _)| threads) {
                Err(_) if start.elapsed() < WAIT_FOR_SCHEDULER => {}
                Ok(0) if start.elapsed() < WAIT_FOR_EXECUTORS => {}
                Ok(0) => {
                    return Err(error!("the scheduler at {} has no executors", self.scheduler)
                        .hint(format!("start one with `tailrace executor --scheduler {}`", self.scheduler))
                        .outage());
                }
                answer => return answer,
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn is_on_this_machine(&self) -> bool {
        self.network.is_local
    }

    fn encode(&self, plan: Arc<dyn ExecutionPlan>, connectors: &Connectors) -> Result<Vec<u8>> {
        let codec = Codec { connectors: connectors.clone(), ..Codec::default() };
        let job = codec.encode_plan(stages::cut(plan, &codec)?)?;
        if job.len() > MAX_MESSAGE_BYTES / 2 {
            return Err(error!("it takes more than {} MB to send", MAX_MESSAGE_BYTES >> 21));
        }
        Ok(job)
    }

    async fn run(&self, job: Vec<u8>, context: &Arc<TaskContext>) -> Result<Vec<Stored>> {
        let job = Bytes::from(job);
        let activity = Activity::of(context);
        let mut runs = 0;
        loop {
            let (outcome, _keeps_output) = self.ask(protocol::RUN, job.clone()).await?;
            let loss = match outcome {
                Outcome::Failed(error) => return Err(error),
                Outcome::Lost(loss) => loss,
                Outcome::Done { output, counts } => match self.fetch(&output, context).await? {
                    Ok(rows) => {
                        for (name, count) in &counts {
                            fragment::add_count(&activity, name, *count);
                        }
                        return Ok(rows);
                    }
                    Err(loss) => loss.message().to_owned(),
                },
            };
            runs += 1;
            if runs == MAX_RUNS {
                return Err(error!("the cluster failed {MAX_RUNS} times to run this: {loss}")
                    .hint("check that the executors stay up, and that they and this machine can reach each other")
                    .outage());
            }
            activity.remark("an executor was lost, so the statement was run again".into());
            self.threads().await?;
        }
    }
}
