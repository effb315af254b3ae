//! Work on several threads.

use base::Result;
use datafusion::common::runtime::SpawnedTask;
use futures::{Stream, StreamExt};

/// Starts `work` on the runtime's threads. Dropping the result cancels it.
pub fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn(work);
    async { task.join_unwind().await? }
}

/// Runs all of `works` side by side; the first error ends the others.
pub async fn all<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(works: Vec<F>) -> Result<Vec<T>> {
    futures::future::try_join_all(works.into_iter().map(spawn)).await
}

/// Applies `work` to the items on up to `threads` threads, and gives the results in the items' order.
pub fn map_in_order<I: Send + 'static, T: Send + 'static>(
    items: impl Stream<Item = Result<I>> + Send,
    threads: usize,
    work: impl Fn(I) -> Result<T> + Clone + Send + 'static,
) -> impl Stream<Item = Result<T>> + Send {
    let start = move |item: Result<I>| {
        let work = work.clone();
        spawn(async move { work(item?) })
    };
    // More tasks are started than there are threads, so that no thread waits for the slowest task.
    items.map(start).buffered(threads * 2)
}
