//! Streams, through the real binary. Those that need a database server are in `databases::streams`.

mod aggregates;
mod checkpoints;
mod distinct;
mod folders;
mod identity;
mod kafka;
pub mod kills;
mod refusals;
mod restores;
mod sinks;
mod watermarks;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Stdio};
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Outcome, Scratch};

pub const COLUMNS: &str = "id int, company string, n int, ts timestamp";
/// Ends a script that has made the table `t`.
pub const TO_FOLDER: &str = r#"save append t as json.`out` where checkpointLocation="state""#;

/// A script that starts by watching the folder `in`, a file to a batch, as the table `t`.
pub fn watching(rest: &str) -> String {
    format!(
        r#"set streamName="orders"; load streamJson.`in` where schema="{COLUMNS}" and maxFilesPerTrigger="1" as t; {rest};"#
    )
}

/// A row whose time is this many minutes into 2024.
pub fn order(id: i64, company: &str, n: i64, minute: i64) -> Value {
    json!({"id": id, "company": company, "n": n, "ts": time(minute)})
}

pub fn time(minute: i64) -> String {
    format!("2024-01-{:02}T{:02}:{:02}:00", 1 + minute / 1440, minute / 60 % 24, minute % 60)
}

pub fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

pub fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_cached_key(Value::to_string);
    rows
}

impl Scratch {
    /// A file that appears whole, and is old enough to be taken at once.
    pub fn drop_file(&self, name: &str, content: impl AsRef<[u8]>) {
        self.write("unfinished", content);
        let file = std::fs::File::open(self.path("unfinished")).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::rename(self.path("unfinished"), self.path(name)).unwrap();
    }

    pub fn drop_batch(&self, number: usize, rows: &[Value]) {
        self.drop_file(&format!("in/{number:04}.jsonl"), lines(rows));
    }

    pub fn until_idle(&self, script: &str) -> Outcome {
        self.run_with(script, &["--until-idle"])
    }

    /// The sorted rows of a folder's JSON Lines files, as any reader would find them.
    pub fn rows_in(&self, folder: &str) -> Vec<Value> {
        let files = std::fs::read_dir(self.path(folder)).into_iter().flatten().map(|file| file.unwrap());
        let files = files.filter(|file| !file.file_name().to_string_lossy().starts_with(['.', '_']));
        let text: String = files.map(|file| std::fs::read_to_string(file.path()).unwrap()).collect();
        sorted(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    /// What a query gives on all of the folder `in` as the table `t`, sorted.
    pub fn in_batch(&self, query: &str) -> Vec<Value> {
        sorted(self.run(&format!(r#"load json.`in` where schema="{COLUMNS}" as t; {query}; select * from t;"#)).rows())
    }

    pub fn start(&self, script: &str, flags: &[&str]) -> Live {
        let mut command = self.command();
        command.args(["run", "--format", "jsonl", "-c", script]).args(flags);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Live { notes: BufReader::new(child.stderr.take().unwrap()), said: String::new(), child }
    }
}

/// A running stream, which is killed if its test fails.
pub struct Live {
    pub child: Child,
    notes: BufReader<ChildStderr>,
    said: String,
}

impl Live {
    #[track_caller]
    pub fn await_note(&mut self, words: &str) {
        let from = self.said.len();
        while !self.said[from..].contains(words) {
            assert!(self.notes.read_line(&mut self.said).unwrap() > 0, "it ended without `{words}`:\n{}", self.said);
        }
    }

    pub fn stop(self, signal: Signal) -> Outcome {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.end()
    }

    pub fn end(mut self) -> Outcome {
        let mut stdout = String::new();
        self.child.stdout.take().unwrap().read_to_string(&mut stdout).unwrap();
        self.notes.read_to_string(&mut self.said).unwrap();
        Outcome { status: self.child.wait().unwrap().code(), stdout, stderr: self.said.clone() }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// Runs a script on the batches straight through, and again with a restart after each. Both must leave the same
/// rows in `out`, and the same late rows.
#[track_caller]
pub fn both_ways(script: &str, batches: &[Vec<Value>]) -> Scratch {
    let (straight, restarted) = (Scratch::new(), Scratch::new());
    for (number, rows) in batches.iter().enumerate() {
        straight.drop_batch(number, rows);
        restarted.drop_batch(number, rows);
        restarted.until_idle(script).rows();
    }
    straight.until_idle(script).rows();
    ["out", "state/late"].iter().for_each(|folder| assert_eq!(restarted.rows_in(folder), straight.rows_in(folder)));
    straight
}

/// Batches in which keys and companies recur, with some nulls. Times rise, but for a few minutes' disorder.
pub fn random_batches(seed: u64, batches: usize, rows: usize) -> Vec<Vec<Value>> {
    let (mut random, mut minute) = (fastrand::Rng::with_seed(seed), 10);
    let mut row = || {
        minute += i64::from(random.u8(..) < 40);
        let company = ["acme", "bolt", "公司", "a company whose name is long"][random.usize(..4)];
        let mut row = order(
            random.i64(..).rem_euclid((batches * rows / 2) as i64),
            company,
            random.i64(-5..50),
            minute - random.i64(0..4),
        );
        if let Some(column) = ["company", "n"].get(random.usize(..20)) {
            row[column] = Value::Null;
        }
        row
    };
    (0..batches).map(|_| (0..rows).map(|_| row()).collect()).collect()
}

/// The stream gives the rows that the same statements give in a batch.
#[track_caller]
pub fn assert_as_in_batch(statements: &str, mode: &str, batches: &[Vec<Value>]) {
    let scratch = both_ways(&watching(&format!(r#"{statements}; {TO_FOLDER} and mode="{mode}""#)), batches);
    let expected = scratch.in_batch(statements);
    assert!(!expected.is_empty());
    assert_eq!(scratch.rows_in("out"), expected, "{statements}");
}
