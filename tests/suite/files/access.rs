//! Owners and modes stay as they are, and a folder that cannot be read is an error.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use super::{files_in, numbers};
use crate::support::{BINARY, Outcome, Scratch};

const NOBODY: u32 = 65534;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn set_mode(scratch: &Scratch, path: &str, mode: u32) {
    fs::set_permissions(scratch.path(path), Permissions::from_mode(mode)).unwrap();
}

fn access(scratch: &Scratch, path: &str) -> (u32, u32, u32) {
    let file = scratch.path(path).metadata().unwrap();
    (file.uid(), file.gid(), file.mode())
}

/// Runs a script as a user whom modes bind, which the superuser is not.
fn run_unprivileged(scratch: &Scratch, script: &str) -> Outcome {
    if !is_root() {
        return scratch.run(script);
    }
    set_mode(scratch, "", 0o777);
    // That user may not reach the binary by its path, so it is handed over open.
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(fs::File::open(BINARY).unwrap()).uid(NOBODY).gid(NOBODY).current_dir(scratch.path(""));
    command.args(["run", "--format", "jsonl", "-c", script]).output().unwrap().into()
}

fn dynamic_overwrite(n: i64, keys: &str) -> String {
    format!(
        r#"select {n} as n, explode(array({keys})) as k as t;
           save overwrite t as json.`out` where partitionOverwriteMode="dynamic" partitionBy k;"#
    )
}

#[test]
fn appends_and_dynamic_overwrites_keep_owners_modes_and_markers() {
    let scratch = Scratch::new();
    scratch.run(&(dynamic_overwrite(1, "1, 2") + "save t as json.`one.json`")).rows();
    scratch.write("out/k=1/_SUCCESS", "");
    fs::create_dir(scratch.path("out/k=3")).unwrap();
    let modes = [("one.json", 0o640), ("out", 0o2750), ("out/k=1", 0o700), ("out/k=2", 0o770), ("out/k=3", 0o710)];
    for (path, mode) in modes {
        if is_root() {
            chown(scratch.path(path), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        set_mode(&scratch, path, mode);
    }
    let all = || modes.map(|(path, _)| access(&scratch, path));
    let before = all();
    let appends = "save append t as json.`out` partitionBy k; save append t as json.`one.json`";
    scratch.run(&(dynamic_overwrite(2, "2, 4") + appends)).rows();
    assert_eq!(all(), before);
    assert_eq!(numbers(&scratch, "json.`out`"), [1, 2, 2, 2, 2]);
    assert!(scratch.path("out/k=1/_SUCCESS").exists());
    // The folder's mode says that new partitions get its group.
    assert_eq!(access(&scratch, "out/k=4").1, before[1].1);
}

#[test]
fn a_dynamic_overwrite_needs_no_right_to_the_other_partitions() {
    let scratch = Scratch::new();
    scratch.run(&dynamic_overwrite(1, "1, 2")).rows();
    for (path, mode) in [("out", 0o777), ("out/k=1", 0o555), ("out/k=2", 0o777)] {
        set_mode(&scratch, path, mode);
    }
    let before = access(&scratch, "out/k=1");
    run_unprivileged(&scratch, &dynamic_overwrite(2, "2")).rows();
    assert_eq!(access(&scratch, "out/k=1"), before);
    assert_eq!(numbers(&scratch, "json.`out`"), [1, 2]);
    assert_eq!(files_in(&scratch.path("")).len(), 2);
    set_mode(&scratch, "out/k=1", 0o755);
}

#[test]
fn a_glob_does_not_pass_over_a_folder_that_it_cannot_enter() {
    let scratch = Scratch::new();
    scratch.write("in/open/a.csv", "1\n");
    scratch.write("in/shut/a.csv", "2\n");
    let load = |path: &str| run_unprivileged(&scratch, &format!("load csv.`{path}` as t; select count(*) as n from t"));
    set_mode(&scratch, "in/shut", 0o000);
    for path in ["in/*/a.csv", "in/*/*.csv", "in/**/a.csv", "in/{open,shut}/a.csv", "in", "in/shut/a.csv"] {
        load(path).assert_error(&["in/shut", "Permission denied"]);
    }
    assert_eq!(load("in/o*/a.csv").rows(), [json!({"n": 1})]);
    set_mode(&scratch, "in/shut", 0o111);
    assert_eq!(load("in/*/a.csv").rows(), [json!({"n": 2})]);
    set_mode(&scratch, "in/shut", 0o755);
}

#[test]
fn an_append_notices_a_writer_whose_process_it_may_not_look_at() {
    let scratch = Scratch::new();
    let append = || run_unprivileged(&scratch, "select 2 as n as t; save append t as csv.`a.csv`");
    run_unprivileged(&scratch, "select 1 as n as t; save t as csv.`a.csv`").rows();
    let writer = fs::OpenOptions::new().append(true).open(scratch.path("a.csv")).unwrap();
    append().assert_error(&["open for writing"]);
    drop(writer);
    append().rows();
    assert_eq!(numbers(&scratch, r#"csv.`a.csv` where schema="n int""#), [1, 2]);
}
