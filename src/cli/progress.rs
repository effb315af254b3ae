//! Notes on standard error, and a progress bar there when it is a terminal and the work is long.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tailrace::{Event, Session};

const QUIET_START: Duration = Duration::from_millis(400);
const REDRAW: Duration = Duration::from_millis(100);

pub struct Progress(ProgressBar);

impl Progress {
    pub fn watch(session: &mut Session) -> Self {
        let bar = ProgressBar::hidden();
        let listening = bar.clone();
        session.listen(move |event| match event {
            Event::Started(label) => listening.set_prefix(label.to_owned()),
            Event::Note(note) => _ = listening.suspend(|| writeln!(std::io::stderr(), "note: {note}")),
            Event::Printed(line) => _ = listening.suspend(|| writeln!(std::io::stderr(), "{line}")),
        });
        if std::io::stderr().is_terminal() {
            let (bar, activity) = (bar.clone(), session.activity());
            let style =
                |template| ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            let (measured, endless) = (
                style("{spinner} {prefix} {bar:30} {percent}% read {msg} {elapsed}"),
                style("{spinner} {prefix} {msg} {elapsed}"),
            );
            std::thread::spawn(move || {
                std::thread::sleep(QUIET_START);
                bar.set_draw_target(ProgressDrawTarget::stderr());
                while !bar.is_finished() {
                    let counts = activity.counts().clone();
                    bar.set_style(if counts.bytes_to_read > 0 { &measured } else { &endless }.clone());
                    bar.set_length(counts.bytes_to_read);
                    bar.set_position(counts.bytes_read);
                    bar.set_message(if counts.rows_written > 0 {
                        format!("{} rows written", HumanCount(counts.rows_written))
                    } else {
                        String::new()
                    });
                    bar.tick();
                    std::thread::sleep(REDRAW);
                }
            });
        }
        Self(bar)
    }

    /// Takes the bar off the screen while something else is written.
    pub fn aside<T>(&self, write: impl FnOnce() -> T) -> T {
        self.0.suspend(write)
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}
