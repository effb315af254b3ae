//! Queries as a whole: a quick run of the generator in `tests/queries`, and stopping one that is slow.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{BINARY, Outcome, Scratch, project_path, wait_until};

/// Runs the generator, and returns its last line, which counts what became of the queries.
fn generate(arguments: &[&str]) -> String {
    let mut command = Command::new("python3");
    command.arg("-B").arg(project_path("tests/queries/compare.py")).arg(BINARY).args(arguments);
    let outcome = Outcome::from(command.output().unwrap());
    assert_eq!(outcome.status, Some(0), "{}{}", outcome.stdout, outcome.stderr);
    outcome.stdout
}

#[test]
fn generated_queries_give_the_same_rows_without_the_optimiser() {
    let counts = generate(&["--queries", "400"]);
    assert!(counts.starts_with("same: "), "most queries should give rows: {counts}");
}

#[test]
fn extreme_arguments_cause_no_internal_error() {
    let counts = generate(&["--calls", "2000"]);
    assert!(counts.contains("call answered: "), "{counts}");
}

#[test]
fn ctrl_c_ends_a_join_whose_pairs_do_not_match() {
    for condition in ["a.id + b.id < 0", "a.id % 1 = b.id % 1 and a.id + b.id < 0"] {
        let scratch = Scratch::new();
        let join = format!("select count(*) as n from range(500000) a join range(500000) b on {condition};");
        scratch.write("join.mlsql", format!("!println started; {join}"));
        let mut child = scratch.command().args(["run", "join.mlsql"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut messages = BufReader::new(child.stderr.take().unwrap()).lines();
        assert_eq!(messages.next().unwrap().unwrap(), "started");
        // The signal should arrive while pairs are being tested.
        std::thread::sleep(Duration::from_secs(1));
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let has_ended = wait_until(|| child.try_wait().unwrap().is_some());
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(has_ended, "the join on {condition} went on");
        assert!(messages.any(|line| line.unwrap().contains("interrupted")));
    }
}
