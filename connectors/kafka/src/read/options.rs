//! Which topics are read, and between which offsets.

use std::collections::BTreeMap;
use std::fmt;

use base::options::Value;
use base::{Result, Text, bail, error, names, options};
use regex::Regex;

/// The offset by which `startingOffsets` means a partition's beginning.
pub const EARLIEST: i64 = -2;
/// The offset by which `startingOffsets` and `endingOffsets` mean a partition's end.
pub const LATEST: i64 = -1;

options! {
    pub struct ReadOptions {
        /// Topics between commas, in place of the path.
        "subscribe" topics: Option<Text>,
        /// A regular expression for the whole names of the topics, in place of the path. A stream also reads the
        /// topics that are made later, from their start.
        "subscribePattern" pattern: Option<Text>,
        /// Where a stream's first start or a batch read begins: `earliest`, `latest`, or offsets such as
        /// `{"orders": {"0": 120}}`, where a partition that is left out starts at its earliest.
        "startingOffsets" start: Offsets = "earliest",
        /// Where a batch read ends: `latest`, or the first offsets that are not read, where a partition that is left
        /// out is read to its end.
        "endingOffsets" end: Option<Offsets>,
        /// Adds the column `headers`, an array of structs with a `key` and a `value`.
        "includeHeaders" has_headers: bool = "false",
        /// The most messages in one micro-batch, which also ends at 64 MB.
        "maxOffsetsPerTrigger" max_messages: usize = "500000",
        /// `false` goes on from the earliest message when Kafka has deleted some that were not read yet, or when a
        /// topic was deleted and made again.
        "failOnDataLoss" fails_on_loss: bool = "true",
    }
}

#[derive(Clone)]
pub struct Offsets {
    /// The offsets that are listed, by topic and partition.
    pub given: BTreeMap<String, BTreeMap<i32, i64>>,
    /// The word that stands for all partitions, as [`EARLIEST`] or [`LATEST`].
    pub all: Option<i64>,
}

impl Value for Offsets {
    fn parse(text: &Text) -> Result<Self> {
        let expected = || error!(r#"expected earliest, latest, or offsets such as {{"orders": {{"0": 120}}}}"#);
        let offsets = match names::fold(text.trim()).as_str() {
            "earliest" => Self { given: BTreeMap::new(), all: Some(EARLIEST) },
            "latest" => Self { given: BTreeMap::new(), all: Some(LATEST) },
            _ => Self { given: serde_json::from_str(text).map_err(|_| expected())?, all: None },
        };
        if offsets.values().any(|offset| offset < EARLIEST) { Err(expected()) } else { Ok(offsets) }
    }
}

impl Offsets {
    fn values(&self) -> impl Iterator<Item = i64> {
        self.given.values().flat_map(BTreeMap::values).copied().chain(self.all)
    }

    pub fn of(&self, topic: &str, partition: i32) -> Option<i64> {
        self.given.get(topic).and_then(|offsets| offsets.get(&partition)).copied().or(self.all)
    }
}

#[derive(Clone)]
pub enum TopicSet {
    /// The names are sorted.
    Named(Vec<String>),
    /// The pattern as it was written, and as it matches whole names.
    Matching(String, Regex),
}

/// Checkpoints know a source by this text.
impl fmt::Display for TopicSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => write!(f, "the topic `{}`", names.join(",")),
            Self::Matching(pattern, _) => write!(f, "the topics that match `{pattern}`"),
        }
    }
}

impl ReadOptions {
    /// Gives the topics that the options or else the `path` name, and refuses options that do not fit together.
    pub fn topics(&self, path: &Text, is_stream: bool) -> Result<TopicSet> {
        if let Some(end) = &self.end {
            if is_stream {
                bail!("a stream has no end, so it takes no `endingOffsets`");
            }
            if end.values().any(|offset| offset == EARLIEST) {
                bail!("`endingOffsets` cannot be `earliest`");
            }
        }
        if let Some(pattern) = &self.pattern {
            if self.topics.is_some() {
                bail!("give either `subscribe` or `subscribePattern`");
            }
            let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
            let whole = whole.map_err(|error| error!("option `subscribePattern`: {error}").at(pattern.span()))?;
            return Ok(TopicSet::Matching(pattern.to_string(), whole));
        }
        let listed = self.topics.as_ref().unwrap_or(path).split(',').map(str::trim);
        let mut names: Vec<_> = listed.filter(|name| !name.is_empty()).map(str::to_owned).collect();
        names.sort();
        names.dedup();
        if names.is_empty() {
            bail!("name a topic, as in kafka.`orders`");
        }
        Ok(TopicSet::Named(names))
    }

    /// Lists the options that give offsets, with their names.
    pub(super) fn bounds(&self) -> impl Iterator<Item = (&str, &Offsets)> {
        [("startingOffsets", &self.start)].into_iter().chain(self.end.iter().map(|end| ("endingOffsets", end)))
    }
}
