//! Takes the place of the cluster's commands in a build without them.

use std::sync::Arc;

use tailrace::{Cluster, Error, Result};

use super::{Executor, Scheduler};

pub fn client(_scheduler: &str) -> Result<Arc<dyn Cluster>> {
    Err(Error::missing_feature("cluster"))
}

impl Scheduler {
    pub fn run(&self) -> Result<()> {
        Err(Error::missing_feature("cluster"))
    }
}

impl Executor {
    pub fn run(&self) -> Result<()> {
        Err(Error::missing_feature("cluster"))
    }
}
