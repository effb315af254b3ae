//! Tells a topic from an earlier one of the same name.
//!
//! Offsets start again at 0 when a topic is deleted and made again, or when the script names another cluster. So a
//! reader remembers one message of each partition, its landmark, and now and then reads that offset again.

use std::collections::BTreeMap;
use std::time::Instant;

use base::Result;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};

use super::consumer::{Consumer, POLL};
use crate::client::SLOW_TIMEOUT;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landmark {
    pub offset: i64,
    /// The CRC-32 of the message's time, key and value.
    checksum: u32,
}

impl Landmark {
    fn new(offset: i64, millis: Option<i64>, key: &[u8], value: &[u8]) -> Self {
        let mut crc = flate2::Crc::new();
        crc.update(&millis.and_then(|millis| millis.checked_mul(1000)).unwrap_or(0).to_le_bytes());
        crc.update(key);
        crc.update(value);
        Self { offset, checksum: crc.sum() }
    }

    /// Returns the landmark of the last of the `messages`, which have the columns of
    /// [`crate::messages::message_schema`].
    pub fn of_last(messages: &RecordBatch) -> Option<Self> {
        let row = messages.num_rows().checked_sub(1)?;
        let bytes = |column: usize| messages.column(column).as_binary::<i32>().value(row);
        let micros = messages.column(5).as_primitive::<TimestampMicrosecondType>().value(row);
        let offset = messages.column(4).as_primitive::<Int64Type>().value(row);
        Some(Self::new(offset, Some(micros / 1000), bytes(0), bytes(1)))
    }

    /// Reads the first message at or after each partition's offset. A partition that has none is left out.
    pub fn fetch(consumer: &Consumer, topic: &str, mut offsets: BTreeMap<i32, i64>) -> Result<BTreeMap<i32, Self>> {
        consumer.assign(topic, offsets.iter().map(|(&id, &offset)| (id, Offset::Offset(offset))))?;
        let mut found = BTreeMap::new();
        let mut last_answer = Instant::now();
        while !offsets.is_empty() {
            let (id, landmark) = match consumer.poll(POLL) {
                Some(Ok(message)) => {
                    let (key, value) = (message.key().unwrap_or_default(), message.payload().unwrap_or_default());
                    let landmark = Self::new(message.offset(), message.timestamp().to_millis(), key, value);
                    (message.partition(), Some(landmark))
                }
                Some(Err(KafkaError::PartitionEOF(id))) => (id, None),
                _ if last_answer.elapsed() > SLOW_TIMEOUT => {
                    return Err(consumer.unreachable(format_args!("`{topic}` gave no message")));
                }
                _ => continue,
            };
            if offsets.remove(&id).is_some() {
                if let Some(landmark) = landmark {
                    found.insert(id, landmark);
                }
                consumer.unassign(topic, id)?;
                last_answer = Instant::now();
            }
        }
        Ok(found)
    }
}
