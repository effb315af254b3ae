//! Reads and writes Kafka topics as tables and streams, through librdkafka.
//!
//! A `load` or a `save` enters at [`connector`], and [`settings`] turns its `kafka.` options into librdkafka's
//! settings. For a load, [`read`] fetches messages from the offsets that the caller keeps, and [`messages`] gathers
//! them into Arrow rows. For a save, [`connector`] makes a message of each row, and [`write`] sends them and waits
//! until the brokers have them. [`client`] explains the failures of both. Calls to [`read`] and [`write`] block, so
//! [`connector`] runs them on blocking threads.

mod client;
mod connector;
mod messages;
mod read;
mod settings;
mod write;

pub use crate::connector::Kafka;
