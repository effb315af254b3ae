//! Turns a panic into an ordinary error of the run that caused it.
//!
//! While a thread runs code under a [`PanicTrap`], the panic hook hands any panic to that trap and prints nothing. A task
//! that is spawned through DataFusion inherits its parent's trap. All other panics go to the hook that was set before.

use std::any::Any;
use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::{Arc, Once, OnceLock, Weak};
use std::task::{Context, Poll};

use base::{Error, Result};
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::future::BoxFuture;
use futures::task::AtomicWaker;

thread_local! {
    static CURRENT: Cell<Weak<Caught>> = const { Cell::new(Weak::new()) };
}

#[derive(Default)]
struct Caught {
    first: OnceLock<Error>,
    waker: AtomicWaker,
}

/// Catches the panics of one piece of work, on whichever thread they happen.
pub struct PanicTrap(Arc<Caught>);

/// Describes a panic for a user, with its message and its place in the source.
pub fn panic_error(info: &PanicHookInfo) -> Error {
    let message = info.payload_as_str().unwrap_or("a panic");
    let Some(place) = info.location() else { return Error::internal(message) };
    // The path of Cargo's registry says nothing about the fault, so it is left out.
    let file = place.file().split_once("/registry/src/").and_then(|(_, rest)| rest.split_once('/'));
    Error::internal(format_args!("{message} (at {}:{})", file.map_or(place.file(), |(_, file)| file), place.line()))
}

impl Default for PanicTrap {
    fn default() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |info| match current().upgrade() {
                Some(caught) => {
                    caught.first.get_or_init(|| panic_error(info));
                    caught.waker.wake();
                }
                None => earlier(info),
            }));
            // If the program has a tracer of its own, a task's panic still fails the run, when the task is joined.
            set_join_set_tracer(&Inheritance).ok();
        });
        Self(Arc::default())
    }
}

impl PanicTrap {
    /// Runs `work` to its end, or drops it at the first panic, which rolls back a save that it has begun.
    pub async fn run<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
        let trap = Self::default();
        let mut work = Box::pin(work);
        poll_fn(|context| match trap.poll(context, |context| work.as_mut().poll(context)) {
            Ok(poll) => poll,
            Err(error) => Poll::Ready(Err(error)),
        })
        .await
    }

    /// Polls a future or a stream, and has it woken if one of its tasks panics.
    pub fn poll<T>(&self, context: &mut Context, poll: impl FnOnce(&mut Context) -> Poll<T>) -> Result<Poll<T>> {
        self.0.waker.register(context.waker());
        self.call(|| poll(context))
    }

    /// Calls `work`. Fails if it panics, or if any task under this trap has panicked.
    pub fn call<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        self.check()?;
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| working_for(&Arc::downgrade(&self.0), work)));
        self.check()?;
        // This is reached with a panic only if the program has replaced the hook.
        outcome.map_err(|payload| {
            let message = payload.downcast_ref::<String>().map(String::as_str);
            Error::internal(message.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic"))
        })
    }

    fn check(&self) -> Result<()> {
        self.0.first.get().cloned().map_or(Ok(()), Err)
    }
}

fn current() -> Weak<Caught> {
    let peek = |current: &Cell<Weak<Caught>>| {
        let caught = current.take();
        current.set(caught.clone());
        caught
    };
    CURRENT.try_with(peek).unwrap_or_default()
}

fn working_for<T>(caught: &Weak<Caught>, work: impl FnOnce() -> T) -> T {
    struct Restore(Weak<Caught>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(std::mem::take(&mut self.0));
        }
    }

    let _restore = Restore(CURRENT.replace(caught.clone()));
    work()
}

/// Makes a spawned task inherit the trap of the thread that spawns it.
struct Inheritance;

type Output = Box<dyn Any + Send>;

impl JoinSetTracer for Inheritance {
    fn trace_future(&self, mut task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let caught = current();
        Box::pin(poll_fn(move |context| working_for(&caught, || task.as_mut().poll(context))))
    }

    fn trace_block(&self, task: Box<dyn FnOnce() -> Output + Send>) -> Box<dyn FnOnce() -> Output + Send> {
        let caught = current();
        Box::new(move || working_for(&caught, task))
    }
}
