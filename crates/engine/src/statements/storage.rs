//! What `load` and `save` share: the kinds of place that they can name.

use std::path::Path;
use std::sync::Arc;

use base::options::{Declared, Name, OptionSpec, Options};
use base::{Error, Result, Secrets, Text, error, names, options};
use database::{Config, ConnectOptions, Database};
use files::{FORMATS, Format};
use script::Place;

use crate::Session;
use crate::catalog::unchecked;

const OUT_OF_SCOPE: [&str; 6] = ["hive", "hdfs", "delta", "iceberg", "hudi", "orc"];

options! {
    /// With a `url` among its options, a statement needs no `connect`.
    pub struct DirectOptions {
        /// With `url`: the table, in place of the path.
        "dbtable" table: Option<Text>,
    }
}

/// A statement's own connection, if it gives a URL.
pub type Direct = Option<Box<Config>>;

pub fn file_format(name: &str) -> Option<&'static dyn Format> {
    FORMATS.iter().find(|format| names::same(format.name(), name)).copied()
}

pub fn file_path(path: &Text) -> Result<&Path> {
    match path.split_once("://") {
        Some(("file", rest)) => Ok(Path::new(rest)),
        Some((scheme, _)) if !files::is_s3(path) => {
            Err(error!("paths on `{scheme}://` are not supported").at(path.span()))
        }
        _ => Ok(Path::new(path.as_str())),
    }
}

pub fn stream_path(path: &Text) -> Result<&Path> {
    if files::is_s3(path) {
        return Err(error!("a stream's folder cannot be on S3").hint("give a folder on this machine").at(path.span()));
    }
    file_path(path)
}

/// Also refuses the options that are neither a connection's nor among `own`.
pub fn direct(options: &Options, own: &[&'static [OptionSpec]], secrets: &mut Secrets) -> Result<Direct> {
    let is_direct = options.get("url").or(options.get("propertiesFile")).is_some();
    let of_connection: &[_] = if is_direct { &[ConnectOptions::SPECS, DirectOptions::SPECS] } else { &[] };
    options.refuse_unknown(&[own, of_connection].concat())?;
    is_direct.then(|| Config::read(options, secrets).map(Box::new)).transpose()
}

/// For a format that the statement cannot use. `other_verb` is the statement that might.
pub fn unusable(Name { text: kind, span }: &Name, other_verb: &str) -> Error {
    let known = crate::reference::formats();
    match known.iter().any(|format| names::same(format.name, kind)) {
        true => error!("`{kind}` can only be {other_verb}"),
        false if OUT_OF_SCOPE.iter().any(|name| names::same(name, kind)) => {
            error!("the format `{kind}` is not supported")
        }
        false => Error::unknown("format", kind, known.iter().map(|format| format.name)),
    }
    .at(*span)
}

impl Session {
    /// A server that is out of reach is no fault of a script that is only being checked.
    pub(super) fn excusing_outage(&self, error: Error) -> Error {
        if self.is_check && error.is_outage() { unchecked(error.message()) } else { error }
    }

    /// The database of a place, and its table there.
    pub(super) async fn database(&mut self, own: Direct, place: &Place) -> Result<(Arc<Database>, String)> {
        match own {
            Some(config) => Ok((
                self.connect(*config).await?,
                DirectOptions::read(&place.options)?.table.as_ref().unwrap_or(&place.path).to_string(),
            )),
            None => self.catalog.connection(&place.path).map(|(database, table)| (database, table.to_owned())),
        }
    }
}
