//! What `load` and `save` share: finding the connector of a format.

use std::sync::Arc;

use base::options::Name;
use base::{Cause, Error, Result, error, names};
use connector::{Connector, Connectors, Format};

/// MLSQL has these, so an error should not suggest that they are misspelt.
const OUT_OF_SCOPE: [&str; 6] = ["hive", "hdfs", "delta", "iceberg", "hudi", "orc"];

pub fn find_format(connectors: &Connectors, Name { text: name, span }: &Name) -> Result<(Format, Arc<dyn Connector>)> {
    if let Some((format, connector)) = connectors.find(name) {
        Ok((format.clone(), connector.clone()))
    } else if OUT_OF_SCOPE.iter().any(|known| names::same(known, name)) {
        Err(error!("the format `{name}` is not supported").at(*span))
    } else {
        Err(Error::unknown("format", name, connectors.formats().map(|format| format.name)).at(*span))
    }
}

/// Makes an outage count as "not checked" during a check, since an unreachable server is not the script's fault.
pub fn excuse_outage(error: Error, is_check: bool) -> Error {
    if is_check && error.is_outage() { error.because(Cause::Unchecked) } else { error }
}
