//! Sends rows as messages, in their order, and waits until the brokers have them.
//!
//! The library never gives a message up for its age, since a slow broker would then get a large batch again and
//! again. An outage is a time without any delivery. The messages stay queued through it, so that none is sent twice.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base::{Error, Result, error};
use datafusion::arrow::array::{Array, AsArray, BinaryArray, Int32Array, ListArray, StringViewArray};
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use crate::client::{ErrorListener, NEW_TOPIC_TIMEOUT, SLOW_TIMEOUT, failure, is_unknown_topic};
use crate::settings::{ClientOptions, Settings};

const DELIVERY_TIMEOUT: &str = "delivery.timeout.ms";
const PAUSE: Duration = Duration::from_millis(5);

/// Rows to send. All arrays have one length.
pub struct Messages {
    pub keys: BinaryArray,
    pub values: BinaryArray,
    pub topics: StringViewArray,
    /// A null leaves the partition to the key.
    pub partitions: Int32Array,
    /// The headers, which have the [`crate::messages::headers_type`].
    pub headers: ListArray,
}

impl Messages {
    fn record(&self, row: usize) -> BaseRecord<'_, [u8], [u8]> {
        let Self { keys, values, topics, partitions, headers } = self;
        BaseRecord {
            key: keys.is_valid(row).then(|| keys.value(row)),
            payload: values.is_valid(row).then(|| values.value(row)),
            partition: partitions.is_valid(row).then(|| partitions.value(row)),
            headers: headers.is_valid(row).then(|| self.headers(row)),
            ..BaseRecord::to(topics.value(row))
        }
    }

    fn headers(&self, row: usize) -> OwnedHeaders {
        let pairs = self.headers.value(row);
        let keys = pairs.as_struct().column(0).as_string_view();
        let values = pairs.as_struct().column(1).as_binary::<i32>();
        let add = |all: OwnedHeaders, (key, value): (Option<&str>, Option<&[u8]>)| {
            all.insert(Header { key: key.unwrap_or_default(), value })
        };
        keys.iter().zip(values).fold(OwnedHeaders::new(), add)
    }
}

/// The producer's callbacks, which count the delivery reports and keep the first failure.
struct Deliveries {
    listener: ErrorListener,
    /// The number of messages whose fate is known.
    reports: AtomicU64,
    first_failure: Mutex<Option<KafkaError>>,
}

impl Deliveries {
    fn first_failure(&self) -> MutexGuard<'_, Option<KafkaError>> {
        self.first_failure.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Deliveries {
    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.first_failure().get_or_insert(error.clone());
        }
        self.reports.fetch_add(1, Ordering::Release);
    }
}

pub struct TopicWriter {
    producer: ThreadedProducer<Deliveries>,
    /// A time this long without a delivery is an outage.
    timeout: Duration,
    /// The number of messages that were ever queued.
    queued: u64,
    /// The number of queued messages that belong to a write that has not ended. A retry of the write skips them.
    unfinished: usize,
}

/// Tells whether the settings let the brokers drop the repeats that a retry makes. Java's client decides in the same
/// way.
fn allows_idempotence(settings: &Settings) -> bool {
    let number = |key| settings.get(key).and_then(|value| value.trim().parse::<i64>().ok());
    number("acks").is_none_or(|acks| acks == -1)
        && number("retries") != Some(0)
        && number("max.in.flight").is_none_or(|requests| requests <= 5)
        && settings.get("enable.idempotence").is_none_or(|value| value.eq_ignore_ascii_case("true"))
}

impl TopicWriter {
    pub fn open(client: &ClientOptions) -> Result<Self> {
        let settings = client.settings()?;
        let mut config = settings.over(&[
            // Without idempotence, a retry keeps the order only if no other request is under way.
            if allows_idempotence(&settings) { ("enable.idempotence", "true") } else { ("max.in.flight", "1") },
            ("topic.metadata.propagation.max.ms", &NEW_TOPIC_TIMEOUT.as_millis().to_string()),
            // A key then goes to the partition that Java's producers would pick.
            ("partitioner", "murmur2_random"),
        ]);
        config.set(DELIVERY_TIMEOUT, "0");
        let timeout = match settings.get(DELIVERY_TIMEOUT).map(|millis| millis.trim().parse()).transpose()? {
            None => SLOW_TIMEOUT,
            Some(0) => Duration::MAX,
            Some(millis) => Duration::from_millis(millis),
        };
        let deliveries = Deliveries {
            listener: ErrorListener::new(&settings),
            reports: AtomicU64::new(0),
            first_failure: Mutex::default(),
        };
        let producer: ThreadedProducer<_> = config.create_with_context(deliveries).map_err(failure)?;
        producer.context().listener.ask_with_retry(|timeout| producer.client().fetch_metadata(None, timeout), || {})?;
        Ok(Self { producer, timeout, queued: 0, unfinished: 0 })
    }

    /// Sends the messages, and returns when the brokers have them all. After an outage it must be called with the same
    /// messages again.
    pub fn write(&mut self, batches: impl Iterator<Item = Result<Messages>>) -> Result<()> {
        let mut to_skip = self.unfinished;
        let mut refusal = None;
        'all: for messages in batches {
            let messages = messages?;
            let skipped = to_skip.min(messages.values.len());
            to_skip -= skipped;
            for row in skipped..messages.values.len() {
                refusal = self.queue(messages.record(row))?;
                if refusal.is_some() {
                    break 'all;
                }
            }
        }
        while self.reports() < self.queued {
            self.await_delivery()?;
        }
        self.unfinished = 0;
        self.producer.context().listener.clear_last_error();
        let failed = self.producer.context().first_failure().take();
        match failed.or(refusal) {
            Some(error) => Err(explain(error)),
            None => Ok(()),
        }
    }

    /// Queues a message once there is room for it. Returns the library's refusal, if there is one.
    fn queue(&mut self, mut record: BaseRecord<[u8], [u8]>) -> Result<Option<KafkaError>> {
        while let Err((error, unsent)) = self.producer.send(record) {
            if error.rdkafka_error_code() != Some(Code::QueueFull) {
                return Ok(Some(error));
            }
            self.await_delivery()?;
            record = unsent;
        }
        self.queued += 1;
        self.unfinished += 1;
        Ok(None)
    }

    fn reports(&self) -> u64 {
        self.producer.context().reports.load(Ordering::Acquire)
    }

    /// Waits until one more message is delivered or has failed.
    fn await_delivery(&self) -> Result<()> {
        let before = self.reports();
        let since = Instant::now();
        loop {
            // A flush ends the library's wait for a fuller batch.
            self.producer.flush(Duration::ZERO).ok();
            std::thread::sleep(PAUSE);
            if self.reports() > before || before == self.queued {
                return Ok(());
            }
            if since.elapsed() > self.timeout {
                let symptom = format!("no message was delivered in {:?}", self.timeout);
                return Err(self.producer.context().listener.unreachable(symptom));
            }
        }
    }
}

fn explain(error: KafkaError) -> Error {
    match error.rdkafka_error_code() {
        Some(code) if is_unknown_topic(code) => {
            error!("Kafka does not know the topic").hint("check its name, and that it exists").outage()
        }
        Some(Code::MessageSizeTooLarge) => error!("Kafka refused a message, which is too large")
            .hint("`kafka.max.request.size` and the topic's own `max.message.bytes` set the limit"),
        Some(code) => error!("Kafka refused a message: {code}"),
        None => failure(error),
    }
}
