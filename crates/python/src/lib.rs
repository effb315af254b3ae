//! A script's Python functions.
//!
//! A [`PythonFunction`] is plain data. For each batch it borrows a process from a pool ([`worker`]), and sends it the
//! code and the arguments as columns ([`wire`]); `worker.py` is the other end, and needs only Python's standard
//! library. The call blocks its thread, so a [`Watch`] over a plan's rows ends it when they are no longer wanted.

mod function;
mod source;
mod watch;
mod wire;
mod worker;

pub use function::{PythonFunction, RemoteJob, check_code};
pub use watch::Watch;
