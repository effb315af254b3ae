//! The command line.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tailrace::{Moment, Script};

const EXAMPLES: &str = r#"Without a command, opens a prompt, or runs standard input if that is not a terminal.

Examples:
  tailrace run job.mlsql --set day=2024-01-31 --memory-limit 2GB
  tailrace run -c 'load csv.`a.csv` where header="true" as t; !distinct t "id";' --format csv
  tailrace run -c '!show et/MergeExt'    # an extension's options, with an example"#;

/// Runs SQL pipeline scripts: merge, overlap, distinct and explode, over files and databases.
#[derive(Parser)]
#[command(name = "tailrace", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    engine: Engine,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub fn into_command(self) -> Command {
        let Self { command, engine, output } = self;
        match command {
            Some(command) => command,
            None if std::io::stdin().is_terminal() => Command::Prompt(engine, output),
            None => {
                let input = Input { file: Some("-".into()), script: None, engine };
                Command::Run(Run { input, output, ..Run::default() })
            }
        }
    }
}

#[derive(Subcommand)]
pub enum Command {
    #[command(skip)]
    Prompt(Engine, Output),
    /// Run a script, and print the last statement's table
    Run(Run),
    /// Check a script's syntax, options, columns and types, without writing anything
    Check(Input),
    /// Serve the HTTP API and the web console
    Serve(crate::serve::Serve),
    /// Run the scripts of one of a server's sessions
    #[command(name = server::WORKER_COMMAND, hide = true)]
    ServeWorker,
    /// Share out the work of a cluster
    Scheduler(crate::cluster::Scheduler),
    /// Do the work of a cluster
    Executor(crate::cluster::Executor),
    /// Print a shell's completions, as in: source <(tailrace completions bash)
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Default)]
#[command(after_help = "Example:\n  tailrace run job.mlsql --set day=2024-01-31 --format csv > result.csv")]
pub struct Run {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub output: Output,
    /// Write each statement's duration and row counts to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Stop a stream when its sources have nothing more
    #[arg(long)]
    pub until_idle: bool,
}

#[derive(Args, Default)]
pub struct Output {
    /// How the result is printed. Only `table` shortens a long one
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
}

#[derive(Args, Default)]
pub struct Input {
    /// The script, or - for standard input
    #[arg(required_unless_present = "script", conflicts_with = "script")]
    file: Option<PathBuf>,
    /// The script's text, in place of a file
    #[arg(short = 'c', value_name = "SCRIPT", allow_hyphen_values = true)]
    script: Option<String>,
    #[command(flatten)]
    pub engine: Engine,
}

#[derive(Args, Default)]
pub struct Engine {
    /// Set a variable, as if a `set` stood first; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = variable)]
    pub variables: Vec<(String, String)>,
    /// Threads that work at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Memory past which work spills to disk, such as 2GB [default: most of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub memory_limit: Option<usize>,
    /// Set the clock, to rerun a past day: 2024-01-31, or 2024-01-31T09:30:00
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub now: Option<Moment>,
    /// Run batch statements on the cluster whose scheduler is here
    #[arg(long, value_name = "HOST:PORT")]
    pub cluster: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Jsonl,
    Markdown,
}

impl Input {
    pub fn script(&self) -> tailrace::Result<Script> {
        match &self.file {
            Some(path) if path.as_os_str() == "-" => {
                let mut text = String::new();
                std::io::stdin()
                    .read_to_string(&mut text)
                    .map_err(|error| tailrace::error!("cannot read the script: {error}"))?;
                Ok(Script { name: "standard input".into(), ..text.as_str().into() })
            }
            Some(path) => Script::from_file(path),
            None => Ok(self.script.as_deref().unwrap_or_default().into()),
        }
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE")
}

pub fn bytes(text: &str) -> Result<usize, &'static str> {
    let upper = text.to_ascii_uppercase();
    let size = upper.trim_end_matches('B').trim_end_matches('I');
    let unit = ['K', 'M', 'G', 'T'].iter().position(|unit| size.ends_with(*unit));
    let count = size[..size.len() - usize::from(unit.is_some())]
        .trim()
        .parse::<f64>()
        .map_err(|_| "expected a size such as 512MB or 2GB")?;
    let bytes = (count * 1024f64.powi(unit.map_or(0, |unit| unit as i32 + 1))) as usize;
    if bytes < tailrace::Settings::MIN_MEMORY { Err("it must be at least 16MB") } else { Ok(bytes) }
}

fn moment(text: &str) -> Result<Moment, &'static str> {
    Moment::parse(text).ok_or("expected a date or a time, year first")
}
