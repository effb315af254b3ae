//! What a run shows while it works: notes, a stream's status and printed rows, and a progress bar when standard
//! error is a terminal and the work is long.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tailrace::arrow::array::RecordBatch;
use tailrace::{Activity, Error, Event, Result, Session, Status};

use crate::arguments::Format;
use crate::output::Printer;

const QUIET_START: Duration = Duration::from_millis(400);
const REDRAW: Duration = Duration::from_millis(100);
/// The bar's last line is padded to the screen's edge, where an echoed `^C` would wrap and so leave the bar behind.
/// After this line, the padding ends short of the edge.
const ROOM_FOR_ECHO: &str = "\n        \r";
/// A log gets a stream's status at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Progress {
    bar: ProgressBar,
    shown: Arc<Mutex<Shown>>,
}

#[derive(Default)]
struct Shown {
    /// Each stream's status line, by the stream's name.
    streams: BTreeMap<String, StatusLine>,
    has_printed_rows: bool,
    /// Why printed rows could not be written.
    failure: Option<Error>,
}

#[derive(Default)]
struct StatusLine {
    text: String,
    logged: Option<(Instant, String)>,
}

impl StatusLine {
    fn log(&mut self, min_interval: Duration) {
        if self.logged.as_ref().is_none_or(|(at, text)| *text != self.text && at.elapsed() >= min_interval) {
            writeln!(std::io::stderr(), "{}", self.text).ok();
            self.logged = Some((Instant::now(), self.text.clone()));
        }
    }
}

impl Progress {
    pub fn watch(session: &mut Session, format: Format) -> Self {
        let progress = Self { bar: ProgressBar::hidden(), shown: Arc::default() };
        let own = progress.clone();
        let streams = session.control();
        session.listen(move |event| match event {
            Event::Started(label) => own.bar.set_prefix(label.to_owned()),
            Event::Note(note) => _ = own.aside(|| writeln!(std::io::stderr(), "note: {note}")),
            Event::Printed(line) => _ = own.aside(|| writeln!(std::io::stderr(), "{line}")),
            Event::Streaming(status) => own.show_status(status),
            Event::Rows(rows) => match own.print(rows, format) {
                Ok(true) => {}
                outcome => {
                    streams.stop();
                    own.shown().failure = outcome.err();
                }
            },
        });
        if std::io::stderr().is_terminal() {
            let own = progress.clone();
            let activity = session.activity();
            std::thread::spawn(move || own.draw(&activity));
        }
        progress
    }

    fn shown(&self) -> MutexGuard<'_, Shown> {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn draw(&self, activity: &Activity) {
        let style = |template: &str| {
            ProgressStyle::with_template(&[template, ROOM_FOR_ECHO].concat())
                .unwrap_or_else(|_| ProgressStyle::default_bar())
        };
        let measured = style("{spinner} {prefix} {bar:30} {percent}% read {msg} {elapsed}");
        let endless = style("{spinner} {prefix} {msg} {elapsed}");
        let streaming = style("{spinner} {msg}");
        let bar = &self.bar;
        std::thread::sleep(QUIET_START);
        bar.set_draw_target(ProgressDrawTarget::stderr());
        while !bar.is_finished() {
            let counts = activity.counts().clone();
            let streams: Vec<_> = self.shown().streams.values().map(|line| line.text.clone()).collect();
            let (style, message) = match counts.rows_written {
                _ if !streams.is_empty() => (&streaming, streams.join("\n  ")),
                rows => (
                    if counts.bytes_to_read > 0 { &measured } else { &endless },
                    if rows > 0 { format!("{} rows written", HumanCount(rows)) } else { String::new() },
                ),
            };
            bar.set_style(style.clone());
            bar.set_length(counts.bytes_to_read);
            bar.set_position(counts.bytes_read);
            bar.set_message(message);
            bar.tick();
            std::thread::sleep(REDRAW);
        }
    }

    fn show_status(&self, status: &Status) {
        let mut shown = self.shown();
        let line = shown.streams.entry(status.name.clone()).or_default();
        line.text = status.to_string();
        if !std::io::stderr().is_terminal() {
            line.log(LOG_INTERVAL);
        }
    }

    fn print(&self, rows: &RecordBatch, format: Format) -> Result<bool> {
        let mut printer =
            Printer::new(rows.schema(), format, !std::mem::replace(&mut self.shown().has_printed_rows, true))?;
        self.aside(|| Ok(printer.add(rows)? && printer.finish()?))
    }

    /// Takes the bar off the screen while something else is written.
    pub fn aside<T>(&self, write: impl FnOnce() -> T) -> T {
        self.bar.suspend(write)
    }

    /// Leaves each stream's last status in the bar's place.
    pub fn finish(self) -> Result<()> {
        self.bar.finish_and_clear();
        let mut shown = self.shown();
        for line in shown.streams.values_mut() {
            line.log(Duration::ZERO);
        }
        shown.failure.take().map_or(Ok(()), Err)
    }
}
