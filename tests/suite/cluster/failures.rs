//! Processes that die, paths that are not there, and Ctrl-C.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{Cluster, EVENTS, Process, RAN_AGAIN, events};
use crate::support::{Scratch, wait_until};

/// The gate stands between two shuffles, so each executor holds files that the other needs.
const GATED: &str = r#"!distinct t "id"; select gate(n) as n, kind from t as t; select kind, count(*) as ids, sum(n) as total from t group by kind as r;"#;

fn expected(scratch: &Scratch) -> Vec<serde_json::Value> {
    scratch.run(&format!("{EVENTS} {} select * from r order by kind", GATED.replace("gate(n)", "n"))).rows()
}

#[test]
fn a_lost_executor_leads_to_another_run_and_exact_rows() {
    // One that is stopped closes no connection, like a machine that has lost its power.
    for signal in [Signal::KILL, Signal::STOP] {
        let (cluster, scratch) = (Cluster::start(), events());
        let gate = cluster.run_to_gate(&scratch, &format!("{EVENTS} {GATED} select * from r order by kind"));
        assert!(cluster.executors.iter().all(|executor| executor.jobs_with_files() == 1));
        cluster.executors[0].signal(signal);
        let outcome = gate.open();
        assert_eq!(outcome.rows(), expected(&scratch));
        assert!(outcome.stderr.contains(RAN_AGAIN), "{}", outcome.stderr);
        assert!(wait_until(|| cluster.executors[1].jobs_with_files() == 0));
    }
}

#[test]
fn files_of_a_run_that_was_given_up_are_not_published() {
    let (cluster, scratch) = (Cluster::start(), events());
    let gate = cluster.run_to_gate(&scratch, &format!("{EVENTS} select gate(n) as n from t as s; save s as csv.`out`"));
    cluster.executors[1].signal(Signal::KILL);
    assert_eq!(gate.open().rows(), [json!({ "rows": 20_000, "files": 2 })]);
    let counts = "load csv.`out` as t; select count(*) as all, count(distinct _c0) as different from t";
    assert_eq!(scratch.run(counts).rows(), [json!({ "all": 20_000, "different": 20_000 })]);
}

/// Starts to overwrite a folder, and gives a check that it still holds what it did.
fn overwriting<'a>(cluster: &Cluster, scratch: &'a Scratch) -> (super::Gate, impl Fn() + use<'a>) {
    scratch.run("select 'old' as what as t; save t as json.`out`").rows();
    let gate = cluster.run_to_gate(scratch, &format!("{EVENTS} {GATED} save overwrite r as json.`out`"));
    (gate, || {
        assert_eq!(scratch.run("load json.`out` as t").rows(), [json!({ "what": "old" })]);
        assert!(
            !scratch.path("").read_dir().unwrap().any(|entry| entry
                .unwrap()
                .file_name()
                .to_string_lossy()
                .contains("staging"))
        );
    })
}

#[test]
fn a_lost_scheduler_is_an_error_and_its_executors_join_the_next() {
    let (cluster, scratch) = (Cluster::start(), events());
    let (gate, is_whole) = overwriting(&cluster, &scratch);
    cluster.scheduler.signal(Signal::KILL);
    gate.outcome().assert_unavailable(&["cannot reach the scheduler at", &cluster.scheduler.address]);
    is_whole();
    scratch
        .run_with(&format!("{EVENTS} select * from t"), &cluster.flags())
        .assert_unavailable(&["tailrace scheduler"]);

    let _next = Process::at(&cluster.scheduler.address, &["scheduler"], None);
    assert_eq!(
        cluster.run(&scratch, &format!("{EVENTS} select count(*) as all from t")).rows(),
        [json!({ "all": 20_000 })]
    );
}

#[test]
fn losing_every_executor_is_an_error() {
    let (cluster, scratch) = (Cluster::start(), events());
    let (gate, is_whole) = overwriting(&cluster, &scratch);
    cluster.executors.iter().for_each(|executor| executor.signal(Signal::KILL));
    gate.outcome().assert_unavailable(&["has no executors"]);
    is_whole();
}

#[test]
fn ctrl_c_cancels_the_job() {
    let (cluster, scratch) = (Cluster::start(), events());
    let (gate, is_whole) = overwriting(&cluster, &scratch);
    kill_process(Pid::from_child(&gate.driver), Signal::INT).unwrap();
    gate.outcome().assert_error(&["interrupted"]);
    is_whole();
    // The gate is still shut, so the executors' only threads are free only if their tasks have ended.
    assert_eq!(
        cluster.run(&scratch, &format!("{EVENTS} select count(*) as all from t")).rows(),
        [json!({ "all": 20_000 })]
    );
    assert!(wait_until(|| cluster.executors.iter().all(|executor| executor.jobs_with_files() == 0)));
}

#[test]
fn a_path_that_an_executor_cannot_see_is_an_error() {
    let (cluster, scratch) = (Cluster::start(), events());
    // This names another folder in each process.
    let own = "/proc/self/cwd";
    scratch.write("big.csv", "n\n".repeat(200_000));
    cluster
        .run(&scratch, &format!("load csv.`{own}/big.csv` as t"))
        .assert_error(&["big.csv", "every executor must see"]);
    cluster.run(&scratch, &format!("{EVENTS} save t as csv.`{own}/out`")).assert_error(&["every executor must see"]);
    assert!(!scratch.path("out").exists());
}

#[test]
fn an_error_in_a_task_reads_as_it_does_alone() {
    let (cluster, scratch) = (Cluster::start(), events());
    let script = format!("{EVENTS}\nselect 1 / (n - 19999) as x from t as s;\nsave s as json.`out`");
    let (alone, spread) = (scratch.run(&script), cluster.run(&scratch, &script));
    spread.assert_error(&["zero", "1 / (n - 19999)"]);
    assert_eq!(alone.stderr, spread.stderr);
}
