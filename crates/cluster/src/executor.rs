//! Ballista's executor: it asks the scheduler for tasks, and serves their output.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::config::BallistaConfig;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
use base::{Error, Result, error};
use connector::Connectors;
use datafusion::execution::TaskContext;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use engine::Settings;
use runtime::{LockedFolder, wire};
use tokio::sync::{Notify, watch};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::codec::Codec;
use crate::fragment::ExecutorContext;
use crate::network::{MAX_MESSAGE_BYTES, Network};
use crate::protocol::{self, Answer, Jobs, Member};

/// How often a free thread asks for a task, while any job is running.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);

pub struct Executor {
    member: Membership,
    server: Server,
    incoming: TcpIncoming,
}

struct Membership {
    connectors: Connectors,
    network: Network,
    /// The host name by which others reach this executor.
    host: String,
    port: u16,
    threads: usize,
    context: Arc<TaskContext>,
    /// Holds the shuffle files.
    folder: LockedFolder,
}

impl Executor {
    /// Listens on the `address`. `host` is the name by which others reach the executor, if that is not the address.
    pub fn listen(
        address: SocketAddr,
        host: Option<String>,
        network: Network,
        settings: &Settings,
        connectors: Connectors,
    ) -> Result<Self> {
        let (server, incoming) = network.listen(address)?;
        let own = (!address.ip().is_unspecified()).then(|| address.to_string());
        let host = host.or_else(|| Some(own?.rsplit_once(':')?.0.to_owned())).ok_or_else(|| {
            error!("{} does not tell others where to find this executor", address.ip()).hint("give --advertise HOST")
        })?;
        let local = engine::task_context(settings)?;
        let config = local.session_config().clone().with_option_extension(BallistaConfig::default());
        let config = config
            .with_ballista_use_tls(true)
            .with_ballista_override_create_grpc_client_endpoint(network.for_ballista());
        let context = Arc::new(TaskContext::default().with_session_config(config).with_runtime(local.runtime_env()));
        let port = incoming.local_addr()?.port();
        let folder = LockedFolder::temporary()?;
        Ok(Self {
            member: Membership { network, host, port, threads: settings.threads, context, folder, connectors },
            server,
            incoming,
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.incoming.local_addr()?)
    }

    /// Works until the future is dropped, and waits for a scheduler that is not there. `tell` gets a message each time
    /// the scheduler is joined or lost.
    pub async fn serve(mut self, scheduler: &str, tell: impl Fn(&str)) -> Result<()> {
        let shuffles = FlightServiceServer::new(BallistaFlightService::new(self.member.folder_name()))
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let work = async {
            let mut told = false;
            loop {
                let joined = || {
                    told = false;
                    tell(&format!("joined the scheduler at {scheduler}"));
                };
                let loss = self.member.work_for(scheduler, joined).await?;
                if !std::mem::replace(&mut told, true) {
                    tell(&Network::unreachable(scheduler, loss).to_string());
                }
                tokio::time::sleep(RECONNECT_INTERVAL).await;
            }
        };
        tokio::select! {
            outcome = self.server.add_service(shuffles).serve_with_incoming(self.incoming) => Ok(outcome?),
            outcome = work => outcome,
        }
    }
}

impl Membership {
    fn folder_name(&self) -> String {
        self.folder.path().to_string_lossy().into_owned()
    }

    /// Runs tasks until the scheduler is lost, and returns the reason. Fails if the scheduler refuses this executor.
    async fn work_for(&self, scheduler: &str, joined: impl FnOnce()) -> Result<Error> {
        // What an earlier scheduler's jobs left is of no use to anyone.
        for job in self.folder.path().read_dir()?.flatten() {
            _ = std::fs::remove_dir_all(job.path());
        }
        let mut channel = self.network.endpoint(scheduler)?.connect_lazy();
        let (jobs, watcher) = watch::channel(Jobs::default());
        let external_host = Some(self.host.clone());
        let identity = Arc::new(ExecutorProcessConfig {
            external_host,
            port: self.port,
            grpc_port: self.port,
            ..Default::default()
        });
        let member = wire::encode(&Member { id: identity.executor_id.clone(), threads: self.threads })?;
        let mut news = match Answer::to(&mut channel, protocol::JOIN, member).await {
            Ok(news) => news,
            Err(loss) => return Ok(loss),
        };
        let runtime = self.context.runtime_env();
        let config = self.context.session_config().clone();
        let executor = ballista_executor::executor::Executor::new_basic(
            structure_executor_metadata(&identity, self.threads as u32),
            &self.folder_name(),
            Arc::new(move |_| Ok(runtime.clone())),
            Arc::new(move || config.clone()),
            self.threads,
        );
        let workplace = Arc::new(ExecutorContext {
            connectors: self.connectors.clone(),
            context: self.context.clone(),
            jobs: watcher.clone(),
        });
        let codec: BallistaCodec<LogicalPlanNode, PhysicalPlanNode> = BallistaCodec::new(
            Arc::new(BallistaLogicalExtensionCodec::default()),
            Arc::new(Codec { workplace: Some(workplace), ..Codec::default() }),
        );
        let client = SchedulerGrpcClient::new(channel)
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let poll_now = Arc::new(Notify::new());
        let mut joined = Some(joined);
        let listen = async {
            loop {
                match news.next().await {
                    Ok(now) => _ = jobs.send_replace(now?),
                    Err(loss) => return Ok(loss),
                }
                if let Some(joined) = joined.take() {
                    joined();
                }
            }
        };
        tokio::select! {
            outcome = listen => outcome,
            () = prompt_polls(watcher, &poll_now) => Ok(error!("it has no more jobs")),
            outcome = poll_loop(client, Arc::new(executor), codec, Some(poll_now.clone()), None, Default::default()) => {
                Ok(outcome.map_or_else(Error::from, |()| error!("it has no more tasks")))
            }
        }
    }
}

async fn prompt_polls(mut jobs: watch::Receiver<Jobs>, poll_now: &Notify) {
    while jobs.wait_for(|jobs| !jobs.running.is_empty()).await.is_ok() {
        poll_now.notify_one();
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
