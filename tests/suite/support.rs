//! Drives the real binary in a scratch folder.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tailrace");
/// Keeps the cluster's default token out of the real home folder.
pub const TOKEN_FILE: (&str, &str) =
    ("TAILRACE_CLUSTER_TOKEN_FILE", concat!(env!("CARGO_TARGET_TMPDIR"), "/cluster-token"));

/// A path inside the repository.
pub fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Returns the Python into which `scripts/test` has installed moto and the readers of Parquet.
pub fn tools_python() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").unwrap_or_else(|| variable("HOME").unwrap().join(".cache"));
    variable("TAILRACE_TEST_PYTHON").unwrap_or(cache.join("tailrace/python-tools/bin/python"))
}

/// Whether the condition came to hold. The limit only keeps a broken test from hanging.
#[must_use]
pub fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > Duration::from_secs(60) {
            return false;
        }
        // InnoDB refreshes its list of transactions only when nobody has read it for 100 ms.
        std::thread::sleep(Duration::from_millis(120));
    }
    true
}

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// The binary, about to run in this folder with its zone set to UTC.
    pub fn command(&self) -> Command {
        let mut command = Command::new(BINARY);
        command.current_dir(self.0.path()).env("TZ", "UTC").envs([TOKEN_FILE]);
        command
    }

    /// Runs a script from standard input, with JSON Lines as its output.
    pub fn run_with(&self, script: &str, flags: &[&str]) -> Outcome {
        let mut command = self.command();
        command.args(["run", "-", "--format", "jsonl"]).args(flags);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    pub fn run(&self, script: &str) -> Outcome {
        self.run_with(script, &[])
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Outcome {
    /// The rows of a script that must have succeeded, in the order printed.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The script must have failed, with each of `words` in its message.
    #[track_caller]
    pub fn assert_error(&self, words: &[&str]) {
        self.assert_failure(1, words);
    }

    /// The script must have failed in a way that is worth another try, with each of `words` in its message.
    #[track_caller]
    pub fn assert_unavailable(&self, words: &[&str]) {
        self.assert_failure(75, words);
    }

    #[track_caller]
    fn assert_failure(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "expected an error with {words:?}, and got {self:?}");
        words.iter().for_each(|word| assert!(self.stderr.contains(word), "`{word}` is not in: {}", self.stderr));
    }
}
