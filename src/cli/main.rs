//! The `tailrace` command.

mod allocator;
mod arguments;
mod cluster;
mod logging;
mod output;
mod progress;
mod prompt;
mod serve;
mod table;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use arguments::{Arguments, Command, Input, Run};
use clap::{CommandFactory, Parser};
use output::{Extent, print};
use progress::Progress;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tailrace::{Control, Error, ErrorKind, Result, Session, Settings, error};
use tokio::signal::unix::{SignalKind, signal};

/// Plans are trees that are walked by recursion, and a long script makes deep ones. Untouched stack costs nothing.
const STACK_BYTES: usize = 256 << 20;

fn main() -> ExitCode {
    // A script's own panic becomes its error. This is for one that no script is waiting for.
    std::panic::set_hook(Box::new(|info| _ = writeln!(std::io::stderr(), "error: {}", engine::panic_error(info))));
    let command = Arguments::parse().into_command();
    // A loaded file is held open, which is what makes it a snapshot.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let outcome = logging::start().and_then(|()| execute(&command));
        if let Err(error) = &outcome {
            writeln!(std::io::stderr(), "error: {error}").ok();
        }
        // Exiting here spares the time that freeing everything would take.
        std::process::exit(outcome.map_or_else(|error| exit_status(&error), |()| 0))
    });
    thread.ok().and_then(|thread| thread.join().ok()).unwrap_or(ExitCode::FAILURE)
}

/// Status 75 is `EX_TEMPFAIL`, which tells a scheduler that the run is worth trying again.
fn exit_status(error: &Error) -> i32 {
    if error.kind() == ErrorKind::Unavailable { 75 } else { 1 }
}

fn runtime(threads: usize) -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_stack_size(STACK_BYTES / 4)
        .enable_all()
        .build()
}

fn execute(command: &Command) -> Result<()> {
    let engine = match command {
        Command::Run(Run { input, .. }) | Command::Check(input) => &input.engine,
        Command::Prompt(engine, _) => engine,
        Command::Completions { shell } => return print_completions(*shell),
        Command::Serve(arguments) => return arguments.run(),
        Command::ServeWorker => return server::work(STACK_BYTES, allocator::tune, tailrace::connectors()),
        Command::Scheduler(scheduler) => return scheduler.run(),
        Command::Executor(executor) => return executor.run(),
    };
    allocator::tune(engine.memory_limit);
    let defaults = Settings::default();
    let settings = Settings {
        threads: engine.threads.map_or(defaults.threads, usize::from),
        memory_limit: engine.memory_limit,
        now: engine.now,
        until_idle: matches!(command, Command::Run(Run { until_idle: true, .. })),
        cluster: engine.cluster.as_deref().map(cluster::client).transpose()?,
        ..defaults
    };
    let runtime = runtime(settings.threads)?;
    let mut session = Session::new(&settings)?;
    for (name, value) in &engine.variables {
        session.set(name, value);
    }
    let outcome = match command {
        Command::Run(arguments) => runtime.block_on(run(&mut session, arguments)),
        Command::Check(input) => runtime.block_on(check(&mut session, input)),
        Command::Prompt(_, output) => runtime.block_on(prompt::converse(&mut session, output.format)),
        _ => Ok(()),
    };
    // After a failure, tasks that are still at work must drop their spill files and connections.
    if outcome.is_err() {
        drop(session);
        runtime.shutdown_timeout(Duration::from_secs(2));
    } else {
        std::mem::forget(runtime);
    }
    outcome
}

const INTERRUPTED: &str = "interrupted; any save in progress was rolled back";

fn interrupted() -> Error {
    Error::new(INTERRUPTED).with_kind(ErrorKind::Interrupted)
}

/// Returns a future that ends at Ctrl-C or SIGTERM. If the run is too busy to notice, the process exits anyway, which
/// commits nothing either. While streams run, the first signal only asks them to finish their micro-batch, and they get
/// a limited time for that.
fn stop_signal(streams: Control) -> Result<impl Future<Output = ()>> {
    const GRACE_PERIOD: Duration = Duration::from_secs(5);
    const LAST_BATCH_TIMEOUT: Duration = Duration::from_secs(20);
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        let mut signalled = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        signalled().await;
        if streams.stop() {
            _ = tokio::time::timeout(LAST_BATCH_TIMEOUT, signalled()).await;
        }
        std::thread::spawn(|| {
            std::thread::sleep(GRACE_PERIOD);
            writeln!(std::io::stderr(), "error: {INTERRUPTED}").ok();
            std::process::exit(1)
        });
    })
}

async fn run(session: &mut Session, arguments: &Run) -> Result<()> {
    let script = arguments.input.script()?;
    session.mark_last_script();
    let stop = tokio::spawn(stop_signal(session.control())?);
    let cannot_write = |path: &Path, error| error!("cannot write {}: {error}", path.display());
    // The file is created first, so that a script which has done its work does not then fail for its report.
    let report_file = arguments
        .report
        .as_deref()
        .map(|path| File::create(path).map(|file| (path, file)).map_err(|error| cannot_write(path, error)));
    let report_file = report_file.transpose()?;
    let progress = Progress::watch(session, arguments.output.format);
    let outcome = tokio::select! {
        biased;
        _ = stop => Err(interrupted()),
        outcome = session.run_with(script, async |rows| print(rows, arguments.output.format, Extent::All, &progress).await) => outcome.map(drop),
    };
    let outcome = outcome.and(progress.finish());
    let Some((path, mut file)) = report_file else { return outcome };
    let failure = outcome.as_ref().err();
    let report = serde_json::json!({
        "error": failure.map(Error::message),
        "kind": failure.map(Error::kind),
        "statements": session.report(),
    });
    outcome.and(writeln!(file, "{report:#}").map_err(|error| cannot_write(path, error)))
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "tailrace", &mut script);
    output::write(&mut script).map(drop)
}

async fn check(session: &mut Session, input: &Input) -> Result<()> {
    let unchecked = session.check(input.script()?).await?;
    let mut out = std::io::stdout().lock();
    for statement in &unchecked {
        let place = statement.location.as_ref().map(|place| format!("{}:{}: ", place.file, place.line));
        writeln!(out, "{}not checked: {}", place.unwrap_or_default(), statement.reason).ok();
    }
    writeln!(out, "no errors found").ok();
    Ok(())
}
