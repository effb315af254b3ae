//! A librdkafka consumer that joins no group, and the questions that a reader asks through it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use base::{Error, Result, error};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};

use crate::client::{ErrorListener, TIMEOUT, failure, is_unknown_topic};
use crate::settings::Settings;

/// How long one poll waits for a message.
pub const POLL: Duration = Duration::from_millis(50);

pub struct Consumer {
    inner: BaseConsumer<ErrorListener>,
    is_assigned: Cell<bool>,
}

fn list(topic: &str, offsets: impl IntoIterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (id, offset) in offsets {
        list.add_partition_offset(topic, id, offset)?;
    }
    Ok(list)
}

impl Consumer {
    /// Makes a consumer, with `defaults` besides the common ones. It connects at its first use.
    pub fn new(settings: &Settings, defaults: &[(&str, &str)]) -> Result<Self> {
        let common = [
            ("group.id", "tailrace"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("fetch.wait.max.ms", "50"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        let inner = settings.over(&[&common, defaults].concat()).create_with_context(ErrorListener::new(settings));
        Ok(Self { inner: inner.map_err(failure)?, is_assigned: Cell::new(false) })
    }

    pub fn is_assigned(&self) -> bool {
        self.is_assigned.get()
    }

    pub fn unreachable(&self, symptom: impl Display) -> Error {
        self.inner.context().unreachable(symptom)
    }

    fn ask<T>(&self, question: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        // Only a poll delivers the reason for a failure, and polling an assigned consumer would also take its messages.
        if self.is_assigned.get() {
            return question(TIMEOUT).map_err(|error| self.unreachable(error));
        }
        let poll = || {
            let since = Instant::now();
            while since.elapsed() < POLL * 2 {
                self.inner.poll(POLL);
            }
        };
        self.inner.context().ask_with_retry(question, poll)
    }

    /// Lists the topics that this user can see.
    pub fn topics(&self) -> Result<Vec<String>> {
        let known = self.ask(|timeout| self.inner.fetch_metadata(None, timeout))?;
        Ok(known.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// Lists a topic's partitions. Returns None if the broker does not know the topic.
    pub fn partitions(&self, topic: &str) -> Result<Option<Vec<i32>>> {
        let known = self.ask(|timeout| self.inner.fetch_metadata(Some(topic), timeout))?;
        let Some(found) = known.topics().first() else { return Ok(None) };
        match found.error().map(Code::from) {
            None => Ok(Some(found.partitions().iter().map(|partition| partition.id()).collect())),
            Some(code) if is_unknown_topic(code) || code == Code::LeaderNotAvailable => Ok(None),
            Some(code) => Err(error!("cannot read the topic `{topic}`: {code}")),
        }
    }

    /// Gives each partition's offset at one `bound`, which is its beginning or its end.
    pub fn offsets(&self, topic: &str, ids: &[i32], bound: Offset) -> Result<BTreeMap<i32, i64>> {
        let question = |timeout| self.inner.offsets_for_times(list(topic, ids.iter().map(|&id| (id, bound)))?, timeout);
        let mut offsets = BTreeMap::new();
        for answer in self.ask(question)?.elements() {
            match answer.offset() {
                Offset::Offset(offset) if answer.error().is_ok() => offsets.insert(answer.partition(), offset),
                _ => return Err(error!("partition {} of `{topic}` has no leader", answer.partition()).outage()),
            };
        }
        Ok(offsets)
    }

    /// Starts to fetch from more partitions.
    pub fn assign(&self, topic: &str, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<()> {
        self.is_assigned.set(true);
        list(topic, offsets).and_then(|list| self.inner.incremental_assign(&list)).map_err(failure)
    }

    pub fn unassign(&self, topic: &str, id: i32) -> Result<()> {
        list(topic, [(id, Offset::Invalid)]).and_then(|list| self.inner.incremental_unassign(&list)).map_err(failure)
    }

    pub fn poll(&self, timeout: Duration) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.inner.poll(timeout)
    }

    /// Gives the offset after the last one that was polled, for the partitions that have one.
    pub fn positions(&self) -> Result<Vec<(i32, i64)>> {
        let mut positions = Vec::new();
        for place in self.inner.position().map_err(failure)?.elements() {
            if let Offset::Offset(next) = place.offset() {
                positions.push((place.partition(), next));
            }
        }
        Ok(positions)
    }
}
