//! Tailrace as a library: run scripts in a [`Session`], and add your own [`Extension`] or [`connector::Connector`].
//!
//! The programs in `examples` show each.

mod connectors;

use std::ops::{Deref, DerefMut};

pub use base::time::Moment;
pub use base::{Error, ErrorKind, Location, Result, Text, bail, choice, error, names, options};
#[cfg(feature = "cluster")]
pub use cluster::{Client as ClusterClient, Network};
pub use connector::{self, About, Context, Extension, Subject};
pub use connectors::connectors;
pub use datafusion;
pub use datafusion::arrow;
pub use datafusion::logical_expr::LogicalPlan;
pub use engine::{
    Cluster, Control, Event, Exchange, Rows, Runner, Script, Settings, StatementReport, Status, Unchecked,
};
pub use runtime::{Activity, Counts, plan};

/// Runs scripts with the built-in [`connectors`]. Its tables, variables and connections last from one script to the
/// next.
///
/// Its other methods are those of the engine's session, to which it dereferences.
pub struct Session(engine::Session);

impl Session {
    pub fn new(settings: &Settings) -> Result<Self> {
        engine::Session::new(settings, connectors()).map(Self)
    }
}

impl Deref for Session {
    type Target = engine::Session;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Session {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// Returns each page of the generated reference, with its file name.
pub fn reference_pages() -> Vec<(&'static str, String)> {
    engine::reference_pages(&connectors())
}
