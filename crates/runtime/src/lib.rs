//! What running plans share: a way to get rows, room in memory and on disk, counts of the work done, and the encoding
//! in which work goes to a cluster.
//!
//! A statement builds a logical plan with the helpers in [`plan`], and asks a [`plan::Runner`] for its rows. The work
//! runs on several threads ([`tasks`]) and reports its progress to the [`Activity`]. Rows that must wait are held in a
//! [`Spool`] or as [`Packed`] rows, and go to a [`SpillFile`] when memory is short. On a cluster, reads and writes
//! travel as [`step::Step`]s, which [`wire`] encodes.

mod activity;
mod locked_folder;
mod names;
pub mod outer_joins;
mod packed;
pub mod plan;
mod spill;
mod spool;
mod started;
pub mod step;
pub mod tasks;
pub mod wire;

pub use activity::{Activity, Counts};
pub use locked_folder::{LockedFolder, is_at_path};
pub use names::{name_at, stable_hash, unique_name};
pub use packed::Packed;
pub use spill::{SpillFile, Spilled, UnnamedSpillFiles, explain_full_disk, memory_limit};
pub use spool::{Spool, Stored};
pub use started::{for_datafusion, plan_of};

/// Carries an error through DataFusion. Converting it back gives the same error.
pub fn external(error: impl Into<base::Error>) -> datafusion::error::DataFusionError {
    datafusion::error::DataFusionError::External(error.into().into())
}
