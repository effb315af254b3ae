//! Reads topics from offsets that the caller keeps. No consumer group is joined, and nothing is committed to Kafka.

mod consumer;
mod landmark;
mod options;
mod topic;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use base::time::Tz;
use base::{Error, Result, error};
use consumer::Consumer;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use landmark::Landmark;
pub use options::{ReadOptions, TopicSet};
use regex::Regex;
use serde::{Deserialize, Serialize};
use topic::Topic;

use crate::client::NEW_TOPIC_TIMEOUT;
use crate::messages::message_schema;
use crate::settings::{ClientOptions, Settings};

const MAX_BATCH_BYTES: usize = 64 << 20;
/// How often a reader looks for new topics and partitions, and checks its landmarks.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(250);

/// Where a partition is read next, as checkpoints store it.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged)]
enum Position {
    Bare(i64),
    Marked { next: i64, landmark: Landmark },
}

impl Position {
    fn new(next: i64, landmark: Option<Landmark>) -> Self {
        landmark.map_or(Self::Bare(next), |landmark| Self::Marked { next, landmark })
    }

    fn next(&self) -> i64 {
        let (Self::Bare(next) | Self::Marked { next, .. }) = *self;
        next
    }

    fn landmark(&self) -> Option<Landmark> {
        if let Self::Marked { landmark, .. } = *self { Some(landmark) } else { None }
    }
}

/// Positions compare by offset only, so a new landmark alone starts no micro-batch.
impl PartialEq for Position {
    fn eq(&self, other: &Self) -> bool {
        self.next() == other.next()
    }
}

/// Where a reader stands in each topic and partition.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Positions(BTreeMap<String, BTreeMap<i32, Position>>);

/// One partition's part of a read.
pub struct Fetched {
    pub topic: String,
    pub partition: i32,
    pub messages: RecordBatch,
    /// The number of messages that the partition has beyond these.
    pub lag: u64,
}

/// Reads a set of topics. The caller alternates [`Self::refresh`], which finds the end offsets, and [`Self::read`].
pub struct TopicReader {
    settings: Settings,
    options: ReadOptions,
    schema: SchemaRef,
    is_stream: bool,
    topics: Vec<Topic>,
    search: Option<TopicSearch>,
}

/// Finds the topics that match `subscribePattern`.
struct TopicSearch {
    pattern: Regex,
    consumer: Consumer,
    searched: Instant,
}

impl TopicSearch {
    fn topics(&mut self) -> Result<Vec<String>> {
        let mut names = self.consumer.topics()?;
        // Kafka's own topics start with two underscores.
        names.retain(|name| self.pattern.is_match(name) && !name.starts_with("__"));
        names.sort();
        self.searched = Instant::now();
        Ok(names)
    }
}

impl TopicReader {
    /// Starts at the `stored` positions if there are any, and else at `startingOffsets`.
    pub fn open(
        client: &ClientOptions,
        options: &ReadOptions,
        topics: &TopicSet,
        stored: Option<Positions>,
        is_stream: bool,
        zone: Tz,
    ) -> Result<Self> {
        let settings = client.settings()?;
        let (names, search) = match topics {
            TopicSet::Named(names) => (names.clone(), None),
            TopicSet::Matching(_, pattern) => {
                let consumer = Consumer::new(&settings, &[])?;
                let mut search = TopicSearch { pattern: pattern.clone(), consumer, searched: Instant::now() };
                (search.topics()?, Some(search))
            }
        };
        if names.is_empty() && !is_stream {
            return Err(error!("no topic matches `subscribePattern`"));
        }
        let schema = message_schema(zone, options.has_headers);
        let mut reader = Self { settings, options: options.clone(), schema, is_stream, topics: Vec::new(), search };
        match stored {
            Some(stored) => reader.resume(&names, &stored)?,
            None => reader.begin(&names)?,
        }
        Ok(reader)
    }

    fn begin(&mut self, names: &[String]) -> Result<()> {
        for (option, offsets) in self.options.bounds() {
            if let Some(other) = offsets.given.keys().find(|topic| !names.contains(topic)) {
                return Err(Error::unknown("topic", other, names).within(format_args!("option `{option}`")));
            }
        }
        let since = Instant::now();
        for name in names {
            let mut topic = Topic::new(name, &self.settings, &self.options, None)?;
            while !topic.refresh()? {
                if since.elapsed() > NEW_TOPIC_TIMEOUT {
                    return Err(topic.unknown());
                }
                std::thread::sleep(PAUSE);
            }
            if self.is_stream {
                topic.verify()?;
            }
            self.topics.push(topic);
        }
        Ok(())
    }

    /// Goes on from the `stored` positions. A topic that the brokers do not know is left for the next refresh to deal
    /// with.
    fn resume(&mut self, names: &[String], stored: &Positions) -> Result<()> {
        for (name, positions) in &stored.0 {
            self.topics.push(Topic::new(name, &self.settings, &self.options, Some(positions))?);
        }
        self.add_topics(names)?;
        for topic in &mut self.topics {
            topic.refresh()?;
        }
        Ok(())
    }

    /// Adds the topics that are new, which are read from their start.
    fn add_topics(&mut self, names: &[String]) -> Result<()> {
        for name in names {
            if self.topics.iter().all(|topic| topic.name != *name) {
                self.topics.push(Topic::new(name, &self.settings, &self.options, Some(&BTreeMap::new()))?);
            }
        }
        Ok(())
    }

    pub fn positions(&self) -> Positions {
        Positions(self.topics.iter().map(|topic| (topic.name.clone(), topic.positions())).collect())
    }

    /// Fetches the partitions' end offsets, and from time to time finds new topics. After an outage it can be called
    /// again.
    pub fn refresh(&mut self) -> Result<()> {
        if self.is_stream
            && let Some(search) = &mut self.search
            && search.searched.elapsed() > RECHECK_INTERVAL
        {
            let names = search.topics()?;
            self.add_topics(&names)?;
        }
        let mut at = 0;
        while let Some(topic) = self.topics.get_mut(at) {
            if topic.refresh()? {
                at += 1;
            } else if self.search.is_some() && !self.options.fails_on_loss {
                self.topics.remove(at);
            } else {
                return Err(topic.unknown());
            }
        }
        Ok(())
    }

    /// Returns some of the messages that the last refresh found, with an entry for every partition. After an outage it
    /// can be called again, and has lost none.
    pub fn read(&mut self) -> Result<Vec<Fetched>> {
        let count = self.topics.len();
        let mut verified = Vec::new();
        for topic in &mut self.topics {
            topic.take((self.options.max_messages / count).max(1), MAX_BATCH_BYTES / count)?;
            verified.push(self.is_stream && topic.verify()?);
        }
        let mut all = Vec::new();
        for (topic, is_verified) in self.topics.iter_mut().zip(verified) {
            all.extend(topic.finish(&self.schema, is_verified)?);
        }
        Ok(all)
    }

    /// Takes a note about lost messages that `failOnDataLoss="false"` let pass.
    pub fn take_note(&mut self) -> Option<String> {
        self.topics.iter_mut().find_map(|topic| topic.note.take())
    }
}
