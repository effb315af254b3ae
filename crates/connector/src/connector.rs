//! The trait that adds formats, and the list of them.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use base::options::{Name, OptionSpec, Options, SaveMode};
use base::{Result, Secrets, bail, names};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use runtime::step;
use script::Place;

use crate::context::{Connection, Context};
use crate::extension::Registered;
use crate::format::{Format, Page, Section};
use crate::sink::Sink;
use crate::source::Source;

/// What a `save` statement says about its target.
#[derive(Clone)]
pub struct Save {
    /// The format, path and options. The options that every stream takes are left out.
    pub place: Place,
    /// For a stream, `Overwrite` means that each micro-batch is the whole result.
    pub mode: SaveMode,
    pub partition_by: Vec<Name>,
    /// Whether a stream is saved. This is not known yet when options are checked, and is then false.
    pub is_stream: bool,
}

/// One kind of storage, which scripts reach through one or more formats.
///
/// Sessions and threads share a connector, so it must hold no state of a run. A place's `kind` is always the name of
/// one of the connector's formats, spelt as the format spells it. An implementation needs only [`Self::formats`] and
/// one of [`Self::source`] and [`Self::sink`].
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    fn formats(&self) -> Vec<Format>;

    /// Checks a `load` before any statement of its script runs. It reaches no server, and changes nothing.
    ///
    /// The default refuses only unknown keys. To refuse bad values too, read the options with `Declared::read_all`.
    fn check_load(&self, format: &Format, place: &Place, _secrets: &mut Secrets) -> Result<()> {
        place.options.refuse_unknown(&format.options)
    }

    /// Checks a `save` before any statement of its script runs. It reaches no server, and changes nothing.
    fn check_save(&self, format: &Format, save: &Save, _secrets: &mut Secrets) -> Result<()> {
        save.place.options.refuse_unknown(&format.options)
    }

    /// Opens what a `load` names. It may connect and look, but it changes nothing.
    async fn source(&self, place: &Place, _context: &Context<'_>) -> Result<Box<dyn Source>> {
        bail!("`{}` cannot be loaded", place.kind.text)
    }

    /// Opens what a `save` names. It may connect and look, but it changes nothing.
    async fn sink(&self, save: &Save, _context: &Context<'_>) -> Result<Box<dyn Sink>> {
        bail!("`{}` cannot be saved to", save.place.kind.text)
    }

    /// Returns the options of `connect`, if that statement can name the connector's first format.
    fn connection_options(&self) -> Option<&'static [OptionSpec]> {
        None
    }

    /// Checks the values in a `connect`, and notes the secrets that they lead to.
    fn check_connect(&self, _options: &Options, _secrets: &mut Secrets) -> Result<()> {
        Ok(())
    }

    /// Carries out a `connect`. Later statements get the result from [`Host::connection`](crate::Host::connection).
    async fn connect(&self, _options: &Options) -> Result<Connection> {
        bail!("this format needs no `connect`")
    }

    /// Returns the extensions that work on this storage, such as the one that deletes rows.
    fn extensions(&self) -> Vec<Arc<dyn Registered>> {
        Vec::new()
    }

    /// Notes secrets that are not spelt as passwords usually are. It sees the options of every statement.
    fn add_secrets(&self, _options: &Options, _secrets: &mut Secrets) {}

    /// Returns the start of the paths whose content a `load` depends on. A check passes over a load of what its script
    /// has yet to write.
    fn stored_path<'a>(&self, place: &'a Place) -> Option<&'a str> {
        Some(&place.path)
    }

    /// Whether the save needs [`Host::later_plans`](crate::Host::later_plans), so that it can first copy any data that
    /// it replaces and that those plans still read.
    fn needs_later_plans(&self, _save: &Save) -> bool {
        false
    }

    /// Returns the connector's part of the generated reference.
    fn reference(&self) -> Vec<Section> {
        self.formats().iter().map(|format| format.section(Page::Tables, format.name)).collect()
    }

    /// Returns the kinds of work that this connector gives to a cluster's tasks. Without any, it works on the driver.
    fn steps(&self) -> Vec<step::Kind> {
        Vec::new()
    }

    /// Rewrites a scan as steps for a cluster. Returns None for a scan that is not this connector's.
    fn scan_as_steps(
        &self,
        _scan: &DataSourceExec,
        _codec: &dyn PhysicalExtensionCodec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        Ok(None)
    }

    /// Encodes a function that this connector puts into plans. Returns None for any other.
    fn encode_function(&self, _function: &ScalarUDF) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Undoes [`Self::encode_function`] on an executor.
    fn decode_function(&self, _bytes: &[u8]) -> Result<ScalarUDF> {
        bail!("unknown function")
    }
}

/// A list of connectors. If two have a format of the same name, the later one wins.
#[derive(Clone, Default)]
pub struct Connectors {
    all: Vec<Arc<dyn Connector>>,
    /// Each format comes with its connector's position in `all`.
    formats: Arc<Vec<(Format, usize)>>,
}

impl Connectors {
    #[must_use]
    pub fn with(mut self, connector: impl Connector) -> Self {
        let formats = Arc::make_mut(&mut self.formats);
        for format in connector.formats() {
            formats.retain(|(known, _)| !names::same(known.name, format.name));
            formats.push((format, self.all.len()));
        }
        self.all.push(Arc::new(connector));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Connector>> {
        self.all.iter()
    }

    pub fn formats(&self) -> impl Iterator<Item = &Format> {
        self.formats.iter().map(|(format, _)| format)
    }

    /// Looks a format up by name, ignoring case.
    pub fn find(&self, name: &str) -> Option<(&Format, &Arc<dyn Connector>)> {
        let (format, at) = self.formats.iter().find(|(format, _)| names::same(format.name, name))?;
        Some((format, &self.all[*at]))
    }

    /// Lists the names that can follow `connect`, each with its options.
    pub fn connection_kinds(&self) -> Vec<(&'static str, &'static [OptionSpec])> {
        let kind = |connector: &Arc<dyn Connector>| {
            let options = connector.connection_options()?;
            Some((connector.formats().first()?.name, options))
        };
        self.all.iter().filter_map(kind).collect()
    }
}

impl fmt::Debug for Connectors {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_list().entries(self.formats().map(|format| format.name)).finish()
    }
}
