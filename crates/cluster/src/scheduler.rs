//! Ballista's scheduler, and the calls that tie jobs and executors to the lives of their connections.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use ballista_core::JobId;
use ballista_core::config::{BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, TaskSchedulingPolicy};
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::operator_metric::Metric;
use ballista_core::serde::protobuf::scheduler_grpc_server::{SchedulerGrpc, SchedulerGrpcServer};
use ballista_core::serde::protobuf::{ExecutorStoppedParams, GetJobMetricsParams};
use ballista_scheduler::cluster::{BallistaCluster, ClusterStateEvent};
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use base::{Error, Result, error};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::{Stream, StreamExt};
use prost::Message;
use runtime::wire;
use serde::Serialize;
use tokio::sync::{mpsc, watch};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::codec::Codec;
use crate::fragment::outcome_of;
use crate::network::{MAX_MESSAGE_BYTES, Network};
use crate::protocol::{self, Jobs, Member, Outcome};

pub struct Scheduler {
    network: Network,
    server: Server,
    incoming: TcpIncoming,
}

struct Shared {
    ballista: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    config: SessionConfig,
    /// The threads of each executor.
    members: Mutex<HashMap<String, usize>>,
    jobs: watch::Sender<Jobs>,
    /// Changes whenever an executor is lost.
    losses: watch::Sender<()>,
}

/// Calls its closure when it is dropped.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Scheduler {
    pub fn listen(address: SocketAddr, network: Network) -> Result<Self> {
        network.listen(address).map(|(server, incoming)| Self { network, server, incoming })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.incoming.local_addr()?)
    }

    /// Serves until the future is dropped.
    pub async fn serve(mut self) -> Result<()> {
        let shared = Arc::new(Shared::new(&self.network).await?);
        let mut events = shared.ballista.cluster_state_events().await?;
        let count_losses = async {
            while let Some(event) = events.next().await {
                shared.losses.send_if_modified(|()| matches!(event, ClusterStateEvent::RemovedExecutor { .. }));
            }
        };
        let own = axum::Router::new()
            .route(protocol::THREADS, post(threads))
            .route(protocol::RUN, post(run))
            .route(protocol::JOIN, post(join))
            .route_layer(axum::middleware::from_fn(same_build))
            .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
            .with_state(shared.clone());
        let ballista = SchedulerGrpcServer::new(shared.ballista.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let routes = Routes::from(Routes::new(ballista).into_axum_router().merge(own));
        tokio::select! {
            outcome = self.server.add_routes(routes).serve_with_incoming(self.incoming) => Ok(outcome?),
            () = count_losses => Err(error!("the scheduler has stopped")),
        }
    }
}

impl Shared {
    async fn new(network: &Network) -> Result<Self> {
        let settings = SchedulerConfig {
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            // Ballista can duplicate rows when it recovers a stage, so the driver runs the whole job again.
            task_max_failures: 1,
            stage_max_failures: 1,
            // A lost executor is known by its connection, long before this.
            executor_timeout_seconds: 60,
            finished_job_data_clean_up_interval_seconds: 0,
            finished_job_state_clean_up_interval_seconds: 30,
            override_physical_codec: Some(Arc::new(Codec::default())),
            override_create_grpc_client_endpoint: Some(network.for_ballista()),
            use_tls: true,
            ..SchedulerConfig::default()
        };
        let cluster = BallistaCluster::new_from_config(&settings).await?;
        let config = SessionConfig::new_with_ballista()
            .with_round_robin_repartition(false)
            .set_str(BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, "1");
        let ballista = create_scheduler(cluster, Arc::new(settings)).await?;
        Ok(Self {
            ballista,
            config,
            members: Mutex::default(),
            jobs: watch::Sender::default(),
            losses: watch::Sender::default(),
        })
    }

    fn members(&self) -> MutexGuard<'_, HashMap<String, usize>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a job. Returns its outcome, and a guard that keeps the job and its output until it is dropped.
    async fn run(self: Arc<Self>, plan: Bytes) -> Result<(Outcome, impl Send)> {
        let mut losses = self.losses.subscribe();
        let mut number = 0;
        self.jobs.send_modify(|jobs| {
            jobs.latest += 1;
            number = jobs.latest;
            jobs.running.insert(number);
        });
        let running = Finally(|| _ = self.jobs.send_if_modified(|jobs| jobs.running.remove(&number)));
        let state = SessionStateBuilder::new().with_config(self.config.clone()).with_session_id(number.to_string());
        let session = SessionContext::new_with_state(state.build());
        let (subscriber, mut statuses) = mpsc::channel(16);
        let plan = Codec::default().plan(&plan)?;
        let job = self.ballista.submit_physical_plan("", Arc::new(session), plan, Some(subscriber)).await?;
        let shared = self.clone();
        let id = job.clone();
        let held = Finally(move || _ = tokio::spawn(shared.clone().discard(id.clone())));
        let ended = async {
            while let Some(status) = statuses.recv().await {
                match status.status {
                    Some(Status::Successful(done)) => {
                        return Ok(Outcome::Done { output: done.encode_to_vec(), counts: self.counts(&job).await? });
                    }
                    Some(Status::Failed(failed)) => return Ok(outcome_of(failed.error)),
                    _ => {}
                }
            }
            Err(error!("the scheduler has lost the job"))
        };
        // The last executor may have gone since the driver asked for threads, and no further loss would then be seen.
        let is_deserted = self.members().is_empty();
        let outcome = tokio::select! {
            biased;
            () = std::future::ready(()), if is_deserted => Outcome::Lost("an executor was lost".into()),
            _ = losses.changed() => Outcome::Lost("an executor was lost".into()),
            outcome = ended => outcome?,
        };
        drop(running);
        Ok((outcome, held))
    }

    async fn counts(&self, job: &JobId) -> Result<Vec<(String, u64)>> {
        let request = tonic::Request::new(GetJobMetricsParams { job_id: job.to_string() });
        let stages = self.ballista.get_job_metrics(request).await?.into_inner().stages;
        let metrics = stages.into_iter().flat_map(|stage| stage.operators).flat_map(|node| node.metrics);
        let count = |metric| if let Metric::Count(count) = metric { Some((count.name, count.value)) } else { None };
        Ok(metrics.filter_map(|metric| count(metric.metric?)).collect())
    }

    /// Cancels a job unless it has ended, and removes its shuffle files.
    async fn discard(self: Arc<Self>, job: JobId) {
        // A job that is still being planned cannot be cancelled yet, so this tries until the job has ended.
        while let Ok(Some(status)) = self.ballista.state.task_manager.get_job_status(&job).await
            && let Some(Status::Queued(_) | Status::Running(_)) = status.status
            && self.ballista.cancel_job(job.clone()).await.is_ok()
        {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        self.ballista.state.executor_manager.clean_up_job_data(job);
    }

    async fn remove(self: Arc<Self>, executor_id: String) {
        let request = ExecutorStoppedParams { executor_id, reason: "its connection has closed".into() };
        self.ballista.executor_stopped(tonic::Request::new(request)).await.ok();
    }
}

fn answer<T: Serialize>(values: impl Stream<Item = Result<T>> + Send + 'static) -> Body {
    Body::from_stream(values.map(|value| protocol::line(&value)))
}

fn refusal(error: Error) -> Body {
    answer::<()>(futures::stream::iter([Err(error)]))
}

async fn same_build(request: Request, next: Next) -> Response {
    let own = protocol::build();
    let theirs = request.headers().get(protocol::BUILD_HEADER);
    match theirs.and_then(|build| build.to_str().ok()).unwrap_or_default() {
        theirs if theirs == own => next.run(request).await,
        theirs => {
            let error = error!("the scheduler is Tailrace {own}, and this is {theirs}");
            refusal(error.hint("run the same build on every machine")).into_response()
        }
    }
}

async fn threads(State(shared): State<Arc<Shared>>) -> Body {
    answer(futures::stream::iter([Ok(shared.members().values().sum::<usize>())]))
}

async fn run(State(shared): State<Arc<Shared>>, plan: Bytes) -> Body {
    match shared.run(plan).await {
        Ok((outcome, held)) => {
            answer(futures::stream::iter([Ok(outcome)]).chain(futures::stream::poll_fn(move |_| {
                let _held = &held;
                std::task::Poll::Pending
            })))
        }
        Err(error) => refusal(error),
    }
}

async fn join(State(shared): State<Arc<Shared>>, member: Bytes) -> Body {
    let Member { id, threads } = match wire::decode(&member) {
        Ok(member) => member,
        Err(error) => return refusal(error),
    };
    shared.members().insert(id.clone(), threads);
    let mut jobs = shared.jobs.subscribe();
    jobs.mark_changed();
    let membership = Finally(move || {
        shared.members().remove(&id);
        shared.losses.send_replace(());
        tokio::spawn(shared.clone().remove(id.clone()));
    });
    answer(futures::stream::unfold((jobs, membership), async |(mut jobs, membership)| {
        jobs.changed().await.ok()?;
        let now = jobs.borrow_and_update().clone();
        Some((Ok(now), (jobs, membership)))
    }))
}
