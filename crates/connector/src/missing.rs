//! Stands in for a connector that was left out of the build.

use base::{Error, Result, Secrets};
use script::Place;

use crate::connector::{Connector, Save};
use crate::format::{Format, Loads};

/// Refuses each statement that uses the format, and says how to get it. The Cargo feature has the format's name.
pub struct MissingConnector(pub &'static str);

impl MissingConnector {
    fn refuse(&self, place: &Place) -> Result<()> {
        Err(Error::missing_feature(self.0).at(place.kind.span))
    }
}

impl Connector for MissingConnector {
    fn formats(&self) -> Vec<Format> {
        vec![Format { loads: Loads::StreamOrTable, ..Format::new(self.0, "It is left out of this build.", &[]) }]
    }

    fn check_load(&self, _: &Format, place: &Place, _: &mut Secrets) -> Result<()> {
        self.refuse(place)
    }

    fn check_save(&self, _: &Format, save: &Save, _: &mut Secrets) -> Result<()> {
        self.refuse(&save.place)
    }
}
