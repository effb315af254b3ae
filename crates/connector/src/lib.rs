//! The way in and out: the traits through which scripts reach files, databases, topics and whatever else holds rows.
//!
//! Follow ``save append t as jdbc.`shop.golden`;``. The engine looks `jdbc` up among its [`Connectors`]. Before any
//! statement runs, that [`Connector`] checks the options. When the statement runs, the connector opens a [`Sink`]. The
//! sink stages the rows where no reader sees them, and a commit then publishes them. A stream does the same for each
//! micro-batch, and writes its checkpoint between the two steps. A `load` gets a [`Source`] in the same way, which
//! gives a table or the [`Feed`] of a stream.
//!
//! Connectors and [`Extension`]s see the session only through a [`Context`].

mod connector;
mod context;
mod extension;
mod feed;
mod format;
mod missing;
mod resource;
mod rows;
mod sink;
mod source;

pub use async_trait::async_trait;
pub use connector::{Connector, Connectors, Save};
pub use context::{Connection, Context, Host, Printer, Scripts};
pub use extension::{About, Extension, Registered, Registration, Subject};
pub use feed::{ARRIVAL, Arrival, Feed, FeedInfo, PARTITION_SHIFT, Partition, Resume, arrived_rows};
pub use format::{Format, Loads, Page, Saves, Section};
pub use missing::MissingConnector;
pub use resource::ResourceId;
pub use rows::SpooledRows;
pub use script::Place;
pub use serde_json;
pub use sink::{BatchId, Receipt, Sink, SinkInput, Staged};
pub use source::{LiveTable, Source, Table};
