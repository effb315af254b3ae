//! One script in a worker.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
use base::{Error, Result};
use engine::{Control, Event, PanicTrap, RunningJob, Script, ScriptPreview, Session, Status, Supervisor};
use runtime::Activity;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::answer::Answer;
use super::{ReplySender, Worker};
use crate::locked;
use crate::protocol::{Layout, Order, Progress, Question, Reply, Task};

/// The list of jobs shows at most this much of a script.
const MAX_SHOWN_BYTES: usize = 64 << 10;

type Answered = Result<Vec<RunningJob>, String>;

pub struct WorkerJob {
    pub id: u64,
    replies: Arc<ReplySender>,
    answer: Answer,
    cancelled: CancellationToken,
    session: OnceLock<(Control, Arc<Activity>)>,
    /// This lock is held while a question is open, so that there is one at a time.
    asking: tokio::sync::Mutex<()>,
    asker: Mutex<Option<oneshot::Sender<Answered>>>,
    /// The job as the server lists it, once it is a stream.
    stream: OnceLock<RunningJob>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    statement: String,
    streams: BTreeMap<String, Status>,
    reported: Progress,
}

impl WorkerJob {
    pub fn new(id: u64, layout: Layout, replies: Arc<ReplySender>) -> Arc<Self> {
        Arc::new(Self {
            id,
            answer: Answer::new(id, layout, replies.clone()),
            replies,
            cancelled: CancellationToken::new(),
            session: OnceLock::new(),
            asking: Default::default(),
            asker: Mutex::default(),
            stream: OnceLock::new(),
            seen: Mutex::default(),
        })
    }

    pub fn send(&self, reply: Reply) {
        self.replies.send(self.id, reply);
    }

    pub fn handle_order(&self, order: Order) {
        match order {
            Order::More => self.answer.allow_more(),
            Order::Answer(answer) => {
                if let Some(asker) = locked(&self.asker).take() {
                    asker.send(answer).ok();
                }
            }
            Order::Stop if !self.session.get().is_some_and(|(streams, _)| streams.stop()) => self.cancel(),
            Order::Stop | Order::Run(_) | Order::ShareMemory(_) => {}
        }
    }

    pub fn cancel(&self) {
        self.cancelled.cancel();
    }

    pub fn run(self: &Arc<Self>, worker: &Worker, runtime: &Runtime, task: &Task) {
        // A database connection that is dropped needs a runtime to close on.
        let _inside = runtime.enter();
        match PanicTrap::default().call(|| self.run_on_branch(worker, runtime, task)).flatten() {
            Ok(Some(reply)) => self.send(reply),
            Ok(None) => {}
            Err(error) => self.send(Reply::Outcome(Err(error.into()))),
        }
    }

    /// Runs the task on a branch of the session. Returns the last reply, or None if the job is cancelled.
    fn run_on_branch(self: &Arc<Self>, worker: &Worker, runtime: &Runtime, task: &Task) -> Result<Option<Reply>> {
        let (script, mut session) =
            (Script::from(task.script.as_str()), locked(&worker.session).branch(&worker.settings)?);
        let ScriptPreview { is_stream, stands_alone, shown } = session.outlook(&script);
        let is_kept = task.is_kept && !is_stream;
        if !is_kept && !task.is_alone && stands_alone {
            return Ok(Some(Reply::Elsewhere));
        }
        if !is_kept {
            session.mark_last_script();
        }
        self.send(Reply::Content(shown[..shown.floor_char_boundary(MAX_SHOWN_BYTES)].to_owned()));
        let outcome = runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.cancelled.cancelled() => None,
                outcome = self.perform(&mut session, script, task) => Some(outcome),
            }
        });
        if is_kept {
            locked(&worker.session).adopt(&session);
        }
        Ok(outcome.transpose()?.map(|()| Reply::Outcome(Ok(()))))
    }

    async fn perform(self: &Arc<Self>, session: &mut Session, script: Script, task: &Task) -> Result<()> {
        self.session.get_or_init(|| (session.control(), session.activity()));
        let job = self.clone();
        session.listen(move |event| job.handle_event(event));
        session.supervise(self.clone());
        if task.is_check {
            let row = |statement: engine::Unchecked| {
                let place = statement.location.map(|place| format!("{}:{}", place.file, place.line));
                [place.unwrap_or_default(), statement.reason]
            };
            return self
                .answer
                .texts(["unchecked", "reason"], session.check(script).await?.into_iter().map(row).collect())
                .await;
        }
        let is_wanted = || !task.is_silent && self.stream.get().is_none();
        session
            .run_with(
                script,
                async |rows| if is_wanted() { self.answer.rows(rows, task.max_rows).await } else { Ok(()) },
            )
            .await?;
        if self.stream.get().is_none() { self.answer.close().await } else { Ok(()) }
    }

    fn handle_event(&self, event: Event) {
        match event {
            Event::Started(label) => locked(&self.seen).statement = label.to_owned(),
            Event::Streaming(status) => _ = locked(&self.seen).streams.insert(status.name.clone(), status.clone()),
            Event::Note(text) | Event::Printed(text) => self.say(text),
            Event::Rows(rows) => self.say(&super::answer::json_lines(rows).unwrap_or_else(|error| error.to_string())),
        }
    }

    fn say(&self, text: &str) {
        match self.stream.get() {
            Some(stream) => crate::log(&stream.name, text),
            None => self.answer.note(text),
        }
    }

    /// Tells the server of any progress.
    pub fn report(&self) {
        let Some(counts) = self.session.get().map(|(_, activity)| activity.counts().clone()) else { return };
        let mut seen = locked(&self.seen);
        let all = |count: fn(&Status) -> u64| seen.streams.values().map(count).sum::<u64>();
        let progress = Progress {
            statement: seen.statement.clone(),
            rows_read: if self.stream.get().is_some() { all(|status| status.rows_read) } else { counts.rows_read },
            rows_written: if self.stream.get().is_some() {
                all(|status| status.rows_written)
            } else {
                counts.rows_written
            },
            bytes_read: counts.bytes_read,
            bytes_to_read: counts.bytes_to_read,
            batches: all(|status| status.batch),
        };
        if std::mem::replace(&mut seen.reported, progress.clone()) != progress {
            self.send(Reply::Progress(progress));
        }
    }

    async fn ask(&self, question: Question) -> Result<Vec<RunningJob>> {
        let _guard = self.asking.lock().await;
        let (asker, answer) = oneshot::channel();
        *locked(&self.asker) = Some(asker);
        self.send(Reply::Ask(question));
        answer.await?.map_err(Error::new)
    }
}

#[async_trait]
impl Supervisor for WorkerJob {
    async fn jobs(&self) -> Result<Vec<RunningJob>> {
        self.ask(Question::Jobs).await
    }

    async fn kill(&self, id: &str) -> Result<()> {
        self.ask(Question::Kill(id.to_owned())).await.map(drop)
    }

    async fn admit_stream(&self, name: &str) -> Result<()> {
        let own = self.ask(Question::AdmitStream(name.to_owned())).await?.pop().unwrap_or_default();
        self.stream.get_or_init(|| own);
        Ok(())
    }

    async fn stream_started(&self) -> Result<()> {
        self.answer
            .texts(RunningJob::COLUMNS, self.stream.get().cloned().map(RunningJob::into_row).into_iter().collect())
            .await?;
        self.send(Reply::Streaming);
        Ok(())
    }
}
