//! Kafka's messages as Arrow rows, through librdkafka. Every call here blocks.

mod client;
mod messages;
mod read;
mod settings;
mod write;

pub use messages::{headers_type, message_schema};
pub use read::{Fetched, Positions, ReadOptions, Reader, TopicSet};
pub use settings::ClientOptions;
pub use write::{Messages, Writer};
