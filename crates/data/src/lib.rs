//! Arrow columns as Tailrace sees them: Spark's types, casts that lose nothing, text forms, and room on disk.

mod activity;
mod cast;
mod compact;
mod ddl;
pub mod format;
mod locked_folder;
mod packed;
pub mod plan;
mod spelling;
mod spill;
mod spool;
pub mod step;
pub mod tasks;
mod text_builder;
pub mod tree;
pub mod types;
pub mod wire;

pub use activity::{Activity, Counts};
pub use cast::{Caster, Strictness, first_lost, retype};
pub use compact::{compact, compact_batch, slice_bytes};
pub use datafusion::arrow;
pub use ddl::{from_mlsql, parse_schema, parse_type};
pub use locked_folder::{LockedFolder, is_at_path};
pub use packed::Packed;
pub use spelling::{Convention, DecimalMark, Presumption, Spelling, Spellings, Survey};
pub use spill::{SpillFile, Spilled, UnnamedSpillFiles, explain_full_disk, memory_limit};
pub use spool::{Spool, Stored};
pub use text_builder::TextBuilder;

/// Carries an error through DataFusion; converting it back gives the same error.
pub fn external(error: impl Into<base::Error>) -> datafusion::error::DataFusionError {
    datafusion::error::DataFusionError::External(error.into().into())
}
