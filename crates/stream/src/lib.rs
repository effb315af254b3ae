//! Streams: a batch plan, run again and again on the rows that have arrived since.
//!
//! A `load` of a source gives a [`table`] that stands for rows to come, and a script builds on it as on any other.
//! A `save` of the result is a [`StreamJob`]. For each micro-batch the job
//!
//! 1. takes new rows from its sources,
//! 2. runs the plan on them, in which a few steps consult and extend the [`state`] ([`flow`]),
//! 3. has the sink stage the output where no reader sees it,
//! 4. writes the new positions and state to the [`checkpoint`], as pending,
//! 5. has the sink commit, and then makes the pending record the current one.
//!
//! After a kill, the sink says whether a pending batch was committed, and the record is kept or dropped to match.
//! So no batch is ever repeated from a log, and a plan need not give the same rows twice.
//!
//! Not goals: joins of two streams, and streams that span machines.

mod checkpoint;
mod chunks;
mod control;
mod flow;
mod job;
mod state;
mod status;
mod table;

pub use checkpoint::stored_schema;
pub use control::Control;
pub use flow::{Mode, WatermarkOptions, check_table, watermark};
pub use job::{JobOptions, StreamHost, StreamJob};
pub use status::Status;
pub use table::stream_table;
