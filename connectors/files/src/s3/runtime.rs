//! The threads that talk to S3. Readers and writers block on them, which is safe even on a runtime of one thread.

use std::sync::LazyLock;

use base::{Result, error};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, EnterGuard, Runtime};

const MAX_THREADS: usize = 4;

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism()?.get().min(MAX_THREADS);
    Builder::new_multi_thread().worker_threads(threads).thread_name("s3").enable_all().build()
});

fn enter() -> Result<EnterGuard<'static>> {
    RUNTIME.as_ref().map(Runtime::enter).map_err(|error| error!("cannot start the threads for S3: {error}"))
}

/// Blocks until `work` is done. `work` must not call this function itself.
pub fn wait<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let _entered = enter()?;
    // The calling task cannot yield here, so Tokio must not ask it to.
    futures::executor::block_on(tokio::task::unconstrained(work))
}

/// Work that goes on in the background until it is waited for or dropped.
pub type Started<T> = BoxFuture<'static, Result<T>>;

pub fn start<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<Started<T>> {
    let _entered = enter()?;
    Ok(runtime::tasks::spawn(work).boxed())
}
