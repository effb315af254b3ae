//! Reads one topic, and notices when it no longer has the messages that are next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use base::{Error, Result, error};
use datafusion::arrow::datatypes::SchemaRef;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::consumer::{Consumer, POLL};
use super::landmark::Landmark;
use super::options::{EARLIEST, LATEST, ReadOptions};
use super::{Fetched, Position, RECHECK_INTERVAL};
use crate::client::{failure, is_unknown_topic};
use crate::messages::BatchBuilder;
use crate::settings::Settings;

/// A read ends when no message has come for this long, even if there should be more.
const QUIET: Duration = Duration::from_secs(1);
/// The errors that a read ignores. The library reconnects and tries again after them, and the group is never joined, so
/// its errors mean nothing.
const TRANSIENT_ERRORS: [Code; 8] = [
    Code::BrokerTransportFailure,
    Code::AllBrokersDown,
    Code::Resolve,
    Code::OperationTimedOut,
    Code::NotLeaderForPartition,
    Code::NotCoordinator,
    Code::CoordinatorNotAvailable,
    Code::GroupAuthorizationFailed,
];

pub struct Topic {
    pub name: String,
    settings: Settings,
    options: ReadOptions,
    /// Each topic has its own consumer, since the library does not say in which topic a partition has ended.
    consumer: Consumer,
    /// The consumer that reads landmarks.
    probe: Option<Consumer>,
    partitions: BTreeMap<i32, Partition>,
    /// Whether the partitions that are found next begin at `startingOffsets`, and not at their earliest.
    is_first_start: bool,
    /// When the partitions were listed. None means that the consumer must start afresh, as after an outage.
    listed: Option<Instant>,
    /// When the landmarks were last checked and found in their places.
    verified: Option<Instant>,
    /// Whether the last read ended for want of messages.
    is_quiet: bool,
    /// A note about lost messages that `failOnDataLoss="false"` let pass.
    pub note: Option<String>,
}

#[derive(Default)]
struct Partition {
    next: i64,
    end: i64,
    /// The offset at which `endingOffsets` stops the read.
    stop: Option<i64>,
    /// Whether the library has reported the partition's end since the last message. Compaction can leave that short of
    /// `end`.
    has_ended: bool,
    landmark: Option<Landmark>,
    /// The last message that was read. It becomes the landmark once the topic is known to be the same.
    latest: Option<Landmark>,
    /// The messages that have been polled and not handed over yet.
    taken: BatchBuilder,
}

impl Partition {
    fn capped(&self, offset: i64) -> i64 {
        self.stop.map_or(offset, |stop| stop.min(offset))
    }
}

impl Topic {
    /// Goes on from the `stored` positions if there are any. Nothing is asked of the brokers until [`Self::refresh`].
    pub fn new(
        name: &str,
        settings: &Settings,
        options: &ReadOptions,
        stored: Option<&BTreeMap<i32, Position>>,
    ) -> Result<Self> {
        let restore = |(&id, position): (&i32, &Position)| {
            (id, Partition { next: position.next(), landmark: position.landmark(), ..Partition::default() })
        };
        Ok(Self {
            name: name.to_owned(),
            settings: settings.clone(),
            options: options.clone(),
            consumer: Consumer::new(settings, &[])?,
            probe: None,
            partitions: stored.into_iter().flatten().map(restore).collect(),
            is_first_start: stored.is_none(),
            listed: None,
            verified: None,
            is_quiet: false,
            note: None,
        })
    }

    pub fn positions(&self) -> BTreeMap<i32, Position> {
        self.partitions.iter().map(|(&id, partition)| (id, Position::new(partition.next, partition.landmark))).collect()
    }

    fn offsets(&self, bound: Offset) -> Result<BTreeMap<i32, i64>> {
        self.consumer.offsets(&self.name, &Vec::from_iter(self.partitions.keys().copied()), bound)
    }

    /// Fetches the partitions' end offsets, and says whether the brokers know the topic.
    pub fn refresh(&mut self) -> Result<bool> {
        let outcome = self.try_refresh();
        if !matches!(outcome, Ok(true)) {
            self.listed = None;
        }
        outcome
    }

    fn try_refresh(&mut self) -> Result<bool> {
        let is_afresh = self.listed.is_none();
        let mut new = Vec::new();
        if self.listed.is_none_or(|listed| listed.elapsed() > RECHECK_INTERVAL) {
            let Some(ids) = self.consumer.partitions(&self.name)?.filter(|ids| !ids.is_empty()) else {
                return Ok(false);
            };
            if let Some(id) = self.partitions.keys().find(|id| !ids.contains(id)) {
                self.start_over(format!("it has no partition {id}"))?;
                return self.try_refresh();
            }
            new = self.add_partitions(ids)?;
            self.listed = Some(Instant::now());
        }
        for (id, end) in self.offsets(Offset::End)? {
            let partition = self.partitions.entry(id).or_default();
            partition.has_ended &= partition.end == partition.capped(end);
            partition.end = partition.capped(end);
        }
        if is_afresh {
            self.verified = None;
            new = self.partitions.keys().copied().collect();
            if self.consumer.is_assigned() {
                self.consumer = Consumer::new(&self.settings, &[])?;
            }
        }
        if !new.is_empty() {
            self.consumer.assign(&self.name, new.iter().map(|&id| (id, Offset::Offset(self.partitions[&id].next))))?;
        }
        Ok(true)
    }

    /// Adds those of the topic's partitions that are new, and returns them.
    fn add_partitions(&mut self, mut ids: Vec<i32>) -> Result<Vec<i32>> {
        for (option, offsets) in self.options.bounds() {
            if self.is_first_start
                && let Some(id) =
                    offsets.given.get(&self.name).into_iter().flat_map(BTreeMap::keys).find(|id| !ids.contains(id))
            {
                return Err(error!("option `{option}`: the topic `{}` has no partition {id}", self.name));
            }
        }
        ids.retain(|id| !self.partitions.contains_key(id));
        if ids.is_empty() {
            return Ok(ids);
        }
        let firsts = self.consumer.offsets(&self.name, &ids, Offset::Beginning)?;
        let ends = self.consumer.offsets(&self.name, &ids, Offset::End)?;
        for ((id, first), end) in firsts.into_iter().zip(ends.into_values()) {
            let next = match self.options.start.of(&self.name, id).filter(|_| self.is_first_start) {
                None | Some(EARLIEST) => first,
                Some(LATEST) => end,
                Some(offset) => offset,
            };
            let stop = self.options.end.as_ref().and_then(|end| end.of(&self.name, id)).filter(|&stop| stop != LATEST);
            if let Some(stop) = stop.filter(|stop| self.options.fails_on_loss && !(next..=end).contains(stop)) {
                return Err(error!(
                    "option `endingOffsets`: partition {id} of `{}` can be read from {next} to {end}, and not to {stop}",
                    self.name
                ));
            }
            self.partitions
                .insert(id, Partition { next, stop: stop.map(|stop| stop.max(next)), ..Partition::default() });
        }
        self.is_first_start = false;
        Ok(ids)
    }

    /// Gathers some of the messages that the last refresh found.
    pub fn take(&mut self, max_messages: usize, max_bytes: usize) -> Result<()> {
        let mut count = 0;
        let mut bytes = 0;
        let mut last_message = Instant::now();
        let mut is_due =
            self.listed.is_some() && self.partitions.values().any(|partition| partition.next != partition.end);
        self.is_quiet = false;
        while is_due && count < max_messages && bytes < max_bytes {
            let mut failed = None;
            match self.consumer.poll(POLL) {
                Some(Ok(message)) => {
                    let partition = self.partitions.entry(message.partition()).or_default();
                    partition.next = partition.capped(message.offset() + 1);
                    partition.has_ended = false;
                    if message.offset() < partition.next {
                        partition.taken.push(&message, self.options.has_headers);
                        count += 1;
                        bytes += message.key_len() + message.payload_len();
                    }
                    last_message = Instant::now();
                    if partition.next != partition.end {
                        continue;
                    }
                }
                Some(Err(KafkaError::PartitionEOF(id))) => self.partitions.entry(id).or_default().has_ended = true,
                Some(Err(KafkaError::MessageConsumption(code))) if TRANSIENT_ERRORS.contains(&code) => {}
                Some(Err(error)) => failed = Some(error),
                None if last_message.elapsed() > QUIET => {
                    self.is_quiet = true;
                    return Ok(());
                }
                None => {}
            }
            if let Some(error) = failed {
                return self.handle(error);
            }
            // A transaction's markers have offsets too, and only the consumer's position shows that they are passed.
            for (id, next) in self.consumer.positions()? {
                if let Some(partition) = self.partitions.get_mut(&id) {
                    partition.next = partition.next.max(partition.capped(next));
                }
            }
            is_due = self.partitions.values().any(|partition| partition.next < partition.end)
                || (count == 0 && self.partitions.values().any(|partition| partition.next > partition.end));
        }
        Ok(())
    }

    /// Deals with a failed fetch. If the read can go on, the next refresh starts the consumer afresh.
    fn handle(&mut self, error: KafkaError) -> Result<()> {
        self.listed = None;
        self.verified = None;
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) => self.skip_lost_messages(),
            Some(code) if is_unknown_topic(code) || code == Code::UnknownPartition => Err(self.unknown()),
            _ => Err(failure(error).within(format_args!("cannot read `{}`", self.name))),
        }
    }

    pub fn unknown(&self) -> Error {
        error!("Kafka does not know the topic `{}`", self.name).hint("check its name, and that it exists").outage()
    }

    /// Gives the `loss` as an error, or under `failOnDataLoss="false"` as a note.
    fn report(&mut self, loss: Error) -> Result<()> {
        if self.options.fails_on_loss {
            return Err(loss);
        }
        self.note = Some(format!("{}; going on from the earliest message", loss.message()));
        Ok(())
    }

    fn skip_lost_messages(&mut self) -> Result<()> {
        let (firsts, ends) = (self.offsets(Offset::Beginning)?, self.offsets(Offset::End)?);
        for ((id, first), end) in firsts.into_iter().zip(ends.into_values()) {
            let next = self.partitions[&id].next;
            if (first..=end).contains(&next) {
                continue;
            }
            let loss = error!(
                "the topic `{}` no longer has messages that were not read yet: \
                 partition {id} runs from {first} to {end}, and {next} is next",
                self.name
            );
            let cause = if next < first {
                "Kafka's retention may have deleted them"
            } else {
                "the topic may have been made again"
            };
            self.report(loss.hint(format!(r#"{cause}; give failOnDataLoss="false" to go on without them"#)))?;
            let partition = self.partitions.entry(id).or_default();
            partition.next = first;
            partition.stop = partition.stop.map(|stop| stop.max(first));
            partition.has_ended = false;
        }
        Ok(())
    }

    /// Reports that the topic is not the one that was being read, and forgets all positions. `sign` is the evidence,
    /// for the message.
    fn start_over(&mut self, sign: String) -> Result<()> {
        let loss = error!("the topic `{}` is not the one that the stream was reading: {sign}", self.name);
        self.report(loss.hint(
            r#"it was deleted and made again, or is on another cluster; give failOnDataLoss="false" to read it from its start"#,
        ))?;
        self.partitions.clear();
        self.listed = None;
        self.probe = None;
        Ok(())
    }

    /// Checks from time to time that the landmarks are in their places, and says whether it did so now. It finds a
    /// landmark for a partition that was begun in the middle.
    pub fn verify(&mut self) -> Result<bool> {
        if self.verified.is_some_and(|verified| verified.elapsed() < RECHECK_INTERVAL) {
            return Ok(false);
        }
        if let Some(sign) = self.check_landmarks()? {
            self.start_over(sign)?;
            return if self.refresh()? { Ok(false) } else { Err(self.unknown()) };
        }
        self.verified = Some(Instant::now());
        Ok(true)
    }

    /// Describes the first evidence that the topic is not the one that was being read. Returns None if there is none.
    fn check_landmarks(&mut self) -> Result<Option<String>> {
        let wanted = |(&id, partition): (&i32, &Partition)| match partition.landmark {
            Some(landmark) => Some((id, landmark.offset)),
            None if partition.next > 0 && partition.taken.is_empty() => Some((id, partition.next - 1)),
            None => None,
        };
        let mut offsets: BTreeMap<i32, i64> = self.partitions.iter().filter_map(wanted).collect();
        if offsets.is_empty() {
            return Ok(None);
        }
        let (firsts, ends) = (self.offsets(Offset::Beginning)?, self.offsets(Offset::End)?);
        let is_past_end = |(id, offset): &(&i32, &i64)| **offset >= ends[id] && self.partitions[id].landmark.is_some();
        if let Some((id, offset)) = offsets.iter().find(is_past_end) {
            return Ok(Some(format!("partition {id} ends at {}, and its offset {offset} was read", ends[id])));
        }
        offsets.retain(|id, offset| (firsts[id]..ends[id]).contains(offset));
        // A probe that fails is dropped, with whatever it has been assigned.
        let probe = match self.probe.take() {
            Some(probe) => probe,
            None => Consumer::new(&self.settings, &[("max.partition.fetch.bytes", "65536")])?,
        };
        let found = Landmark::fetch(&probe, &self.name, offsets)?;
        self.probe = Some(probe);
        for (id, found) in found {
            let known = *self.partitions.entry(id).or_default().landmark.get_or_insert(found);
            // A later offset means only that compaction has removed the landmark.
            if found.offset == known.offset && found != known {
                return Ok(Some(format!("partition {id} has another message at offset {}", known.offset)));
            }
        }
        Ok(None)
    }

    /// Hands over the messages that were taken. `is_verified` says that they are known to be of the same topic as
    /// the landmarks.
    pub fn finish(&mut self, schema: &SchemaRef, is_verified: bool) -> Result<Vec<Fetched>> {
        let mut all = Vec::new();
        for (&id, partition) in &mut self.partitions {
            let messages = partition.taken.finish(&self.name, id, schema)?;
            partition.latest = Landmark::of_last(&messages).or(partition.latest);
            if is_verified || partition.landmark.is_none() {
                partition.landmark = partition.latest.or(partition.landmark);
            }
            let lag = if self.is_quiet && partition.has_ended { 0 } else { (partition.end - partition.next).max(0) };
            all.push(Fetched { topic: self.name.clone(), partition: id, messages, lag: lag as u64 });
        }
        Ok(all)
    }
}
