//! The timeouts and the error handling that readers and writers share.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base::{Error, Result, error};
use rdkafka::ClientContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use crate::settings::Settings;

/// How long a broker may take to answer a question.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// How long a broker may take if it seems to be slow, and not down.
pub const SLOW_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the brokers may take to learn of a new topic.
pub const NEW_TOPIC_TIMEOUT: Duration = Duration::from_secs(10);

/// Explains a library error. Its own text for a bad setting shows the value, which may be a password.
pub fn failure(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, reason, key, _) => error!("option `kafka.{key}`: {reason}")
            .hint("settings are librdkafka's, which differ from Java's in places"),
        other => error!("{other}"),
    }
}

/// Tells whether the code means that a broker does not know a topic. A broker that has just started says so of any
/// topic.
pub fn is_unknown_topic(code: Code) -> bool {
    matches!(code, Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownTopicId)
}

/// Keeps the reason why a connection failed, since the request that needed it only times out.
pub struct ErrorListener {
    servers: String,
    last_error: Mutex<Option<String>>,
}

impl ErrorListener {
    pub fn new(settings: &Settings) -> Self {
        Self { servers: settings.servers().to_owned(), last_error: Mutex::default() }
    }

    fn last_error(&self) -> MutexGuard<'_, Option<String>> {
        self.last_error.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clear_last_error(&self) {
        *self.last_error() = None;
    }

    /// Returns an outage error. Its reason is the last connection error, or else the `symptom`.
    pub fn unreachable(&self, symptom: impl Display) -> Error {
        error!("cannot reach Kafka at {}: {}", self.servers, self.last_error().clone().unwrap_or(symptom.to_string()))
            .hint("check the address and the security settings, and that the brokers are running")
            .outage()
    }

    /// Asks the brokers a `question`, and gives them longer if they are slow but no connection has failed.
    /// `poll` must hand the client's events to this listener.
    pub fn ask_with_retry<T>(&self, question: impl Fn(Duration) -> KafkaResult<T>, poll: impl Fn()) -> Result<T> {
        let mut answer = question(TIMEOUT);
        if answer.is_err() {
            poll();
            if self.last_error().is_none() {
                answer = question(SLOW_TIMEOUT);
            }
        }
        answer.map_err(|error| self.unreachable(error))
    }
}

impl ClientContext for ErrorListener {
    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            *self.last_error() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for ErrorListener {}
