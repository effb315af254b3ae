//! Follows one job from its start in a worker to its end.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{sleep, timeout};

use crate::jobs::ServerJob;
use crate::problem::Outcome;
use crate::process::{Link, Orders};
use crate::protocol::{Order, Question, Reply, Task};
use crate::{Server, log};

/// How long a stream that is told to stop gets to finish its micro-batch.
const LAST_BATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a job that is told to stop gets to roll back.
const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long work that nobody waits for, such as on the rows past `outputSize`, gets to end.
const LINGER_TIMEOUT: Duration = Duration::from_secs(30);

/// A message from a job to the request that started it.
pub enum Piece {
    Text(Bytes, Receipt),
    Last(Outcome),
}

/// Dropping this lets the worker send one more piece.
pub struct Receipt(Orders);

impl Drop for Receipt {
    fn drop(&mut self) {
        self.0.send(Order::More);
    }
}

enum Ending {
    Elsewhere,
    Outcome(Outcome),
    Stopped,
    /// The job has been told to stop, and is too busy to notice.
    Stuck,
}

pub struct JobMonitor {
    pub server: Arc<Server>,
    pub job: Arc<ServerJob>,
    /// The channel to the client's request. It is None once a stream has started.
    pub client: Option<UnboundedSender<Piece>>,
}

impl JobMonitor {
    pub async fn attend(mut self, mut link: Link, task: Task) {
        let server = self.server.clone();
        let outcome = loop {
            match self.follow(&mut link).await {
                Ending::Elsewhere => match server.sessions.start_alone(self.job.id, task.clone()) {
                    Ok(own) => link = own,
                    Err(error) => return self.finish(Err(error.into())),
                },
                Ending::Outcome(outcome) => break outcome,
                Ending::Stopped => return self.finish(Err(self.job.cause().into())),
                Ending::Stuck => {
                    server.sessions.retire(link);
                    let hint =
                        "it was too busy to notice, so its session has been ended, with its tables and connections";
                    return self.finish(Err(self.job.cause().hint(hint).into()));
                }
            }
        };
        self.finish(outcome);
        let end = async { while !matches!(link.replies.recv().await, None | Some(Reply::End)) {} };
        if timeout(LINGER_TIMEOUT, end).await.is_err() {
            server.sessions.retire(link);
        }
    }

    /// Ends the job. It leaves the list before its client hears, so the client can start another in its place.
    fn finish(&self, outcome: Outcome) {
        if self.client.is_none() {
            let text =
                outcome.as_ref().map_or_else(|problem| format!("error: {}", problem.text), |()| "stopped".into());
            log(&self.job.summary().name, &text);
        }
        self.server.jobs.remove(&self.job);
        if let Some(client) = &self.client {
            client.send(Piece::Last(outcome)).ok();
        }
    }

    async fn follow(&mut self, link: &mut Link) -> Ending {
        let job = self.job.clone();
        let mut is_reading = false;
        let mut is_stopping = false;
        let mut enforcing = std::pin::pin!(enforce_stop(&job, link.orders.clone()));
        let mut expiry = std::pin::pin!(sleep(job.timeout.saturating_sub(job.since.elapsed())));
        loop {
            // A script goes on if its client leaves, but it is stopped once only the answer remains to be computed.
            let reader = self.client.clone().filter(|_| is_reading && !job.state().is_stream);
            let reply = tokio::select! {
                reply = link.replies.recv() => reply,
                () = &mut enforcing => return Ending::Stuck,
                () = &mut expiry, if self.client.is_some() && !is_stopping => {
                    job.stop(&format!("the job timed out after {} ms", job.timeout.as_millis()));
                    is_stopping = true;
                    continue;
                }
                Some(()) = async { reader?.closed().await; Some(()) }, if !is_stopping => {
                    job.stop("the client has gone");
                    is_stopping = true;
                    continue;
                }
            };
            match reply {
                None | Some(Reply::End) => return Ending::Stopped,
                Some(Reply::Elsewhere) => return Ending::Elsewhere,
                Some(Reply::Outcome(outcome)) => return Ending::Outcome(outcome),
                Some(Reply::Content(content)) => job.state().content = Some(content),
                Some(Reply::Progress(progress)) => job.state().progress = progress,
                Some(Reply::Reading) => is_reading = true,
                Some(Reply::Text { bytes, .. }) => {
                    let piece = Piece::Text(bytes, Receipt(link.orders.clone()));
                    if let Some(client) = &self.client {
                        client.send(piece).ok();
                    }
                }
                Some(Reply::Streaming) => {
                    if let Some(client) = self.client.take() {
                        client.send(Piece::Last(Ok(()))).ok();
                    }
                }
                Some(Reply::Ask(question)) => {
                    tokio::spawn(answer(self.server.clone(), job.clone(), question, link.orders.clone()));
                }
            }
        }
    }
}

/// Passes a request to stop on to the worker, and returns when the job has had its time to stop.
async fn enforce_stop(job: &ServerJob, orders: Orders) {
    job.stopping().await;
    let is_stream = job.state().is_stream;
    for grace in is_stream.then_some(LAST_BATCH_TIMEOUT).into_iter().chain([ROLLBACK_TIMEOUT]) {
        orders.send(Order::Stop);
        sleep(grace).await;
    }
}

async fn answer(server: Arc<Server>, job: Arc<ServerJob>, question: Question, orders: Orders) {
    let answer = match question {
        Question::Jobs => {
            Ok(server.jobs.all().iter().filter(|other| other.id != job.id).map(|other| other.summary()).collect())
        }
        Question::Kill(id) => Ok(server.jobs.kill(|other| other.id == id).await),
        Question::AdmitStream(name) => server.jobs.admit_stream(&job, name).map(|()| vec![job.summary()]),
    };
    orders.send(Order::Answer(answer.map_err(|error| error.to_string())));
}
