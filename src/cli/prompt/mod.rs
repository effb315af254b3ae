//! The prompt: reads statements, and runs them in one session.

mod completion;
mod editor;
mod highlight;
mod history;
mod last_resort;

use std::io::{ErrorKind, Write, stderr, stdin};
use std::time::Instant;

use editor::Editor;
use history::History;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use tailrace::{Result, Rows, Script, Session};
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::Format;
use crate::interrupted;
use crate::output::{Extent, print};
use crate::progress::Progress;

const GREETING: &str = concat!("Tailrace ", env!("CARGO_PKG_VERSION"), ". Type help for help, and Ctrl-D to leave.");
const HELP: &str = r#"A statement runs once it ends with `;`. Tab completes names, and Ctrl-C cancels.

  load csv.`orders.csv` where header="true" as orders;
  !distinct orders "id" -orderBy "updated desc";
  select status, count(*) as n from orders group by status as totals;
  save overwrite totals as parquet.`totals.parquet`;

  !show tables;  !desc orders;  !show functions;
  !show et;  !show et/MergeExt;  !show datasources;  !show datasources/csv;"#;
/// Turns bracketed paste off.
const PLAIN_PASTE: &str = "\x1b[?2004l";

/// Runs the prompt until Ctrl-D or SIGTERM.
pub async fn converse(session: &mut Session, format: Format) -> Result<()> {
    let terminal = tcgetattr(stdin())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // From here on, Ctrl-C never ends the process.
    drop(signal(SignalKind::interrupt())?);
    tokio::select! {
        outcome = read_eval_loop(session, format) => outcome,
        _ = terminate.recv() => {
            tcsetattr(stdin(), OptionalActions::Now, &terminal)?;
            say(PLAIN_PASTE);
            Err(interrupted())
        }
    }
}

fn say(line: impl std::fmt::Display) {
    writeln!(stderr(), "{line}").ok();
}

async fn read_eval_loop(session: &mut Session, format: Format) -> Result<()> {
    let mut history = History::in_home();
    let mut editor = Editor::new(history.entries())?;
    say(GREETING);
    loop {
        let input;
        (editor, input) = editor.read(session.vocabulary()).await?;
        let input = match input {
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Io(error)) if error.kind() == ErrorKind::InvalidData => {
                say("error: the input is not UTF-8");
                continue;
            }
            input => input?,
        };
        match editor::prompt_command(&input) {
            Some("help") => say(HELP),
            Some(_) => return Ok(()),
            None if input.trim().is_empty() => {}
            None => {
                let since = Instant::now();
                match run(session, &input, format).await {
                    Ok(()) => say(format_args!("({:.3} s)", since.elapsed().as_secs_f64())),
                    Err(error) => say(format_args!("error: {error}")),
                }
                if let Err(error) = history.add(input, session) {
                    say(format_args!("note: {error}"));
                }
            }
        }
    }
}

async fn run(session: &mut Session, input: &str, format: Format) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let streams = session.control();
    // The first Ctrl-C only asks streams to finish their micro-batch.
    let cancelled = async { while interrupt.recv().await.is_some() && streams.stop() {} };
    let script = Script { name: "prompt".into(), ..input.into() };
    let progress = Progress::watch(session, format);
    let _standing_by = last_resort::stand_by(progress.clone())?;
    let show = async |rows: Rows| {
        if rows.is_stream() {
            progress.aside(|| say("note: this is a stream; to see its rows, write: save append TABLE as console.``;"));
            return Ok(());
        }
        print(rows, format, Extent::Shown, &progress).await
    };
    let outcome = tokio::select! {
        biased;
        () = cancelled => Err(interrupted()),
        outcome = session.run_with(script, show) => outcome.map(drop),
    };
    outcome.and(progress.finish())
}
