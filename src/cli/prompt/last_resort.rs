//! The way out of a statement that is too busy to notice a signal, as one very slow call of a function is.

use std::time::Duration;

use tailrace::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::say;
use crate::INTERRUPTED;
use crate::progress::Progress;

const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// Until the result is dropped, a SIGTERM or a second Ctrl-C that goes unheeded ends the process, which commits
/// nothing. It has a thread of its own, which also delivers signals while all others are busy.
pub fn stand_by(progress: Progress) -> Result<impl Sized> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (guard, dropped) = oneshot::channel::<()>();
    let unheeded = async move {
        let insisted = async {
            signal(SignalKind::interrupt())?.recv().await;
            sleep(GRACE_PERIOD).await;
            let mut again = signal(SignalKind::interrupt())?;
            progress.aside(|| say("note: still stopping; another Ctrl-C forces it, and may end the prompt"));
            std::io::Result::Ok(again.recv().await)
        };
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            outcome = insisted => outcome?,
            outcome = terminate.recv() => outcome,
        };
        sleep(GRACE_PERIOD).await;
        progress.finish()
    };
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = dropped => {}
                Ok(()) = unheeded => {
                    say(format_args!("error: {INTERRUPTED}"));
                    std::process::exit(1)
                }
            }
        })
    });
    Ok(guard)
}
