//! The one list of connectors.

use connector::Connectors;

/// Returns the connectors that every [`Session`](crate::Session) starts with.
pub fn connectors() -> Connectors {
    #[cfg(feature = "kafka")]
    let kafka = kafka::Kafka;
    #[cfg(not(feature = "kafka"))]
    let kafka = connector::MissingConnector("kafka");
    Connectors::default()
        .with(files::Files)
        .with(files::InlineText)
        .with(database::Databases)
        .with(kafka)
        .with(script_connectors::MockStream)
        .with(files::WatchedFolders)
        .with(script_connectors::Console)
        .with(script_connectors::Custom)
}
