//! A save that fails or is killed leaves the old data whole.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{FORMATS, files_in, numbers};
use crate::support::{Scratch, wait_until};

/// Starts a save that would take hours, and signals it once it has written something.
fn interrupt(scratch: &Scratch, save: &str, signal: Signal) {
    let before = files_in(&scratch.path(""));
    let script = format!("select id as n from range(100000000000) as t; {save}");
    let mut command = scratch.command();
    let mut child = command.args(["run", "-c", &script]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let is_new = |file: &String| !before.contains(file) && scratch.path(file).metadata().is_ok_and(|it| it.len() > 100);
    while !files_in(&scratch.path("")).iter().any(is_new) {
        assert_eq!(child.try_wait().unwrap(), None, "{script}");
        std::thread::sleep(Duration::from_millis(5));
    }
    kill_process(Pid::from_child(&child), signal).unwrap();
    assert!(!child.wait().unwrap().success());
}

#[test]
fn a_failed_save_changes_nothing() {
    for (format, options) in FORMATS {
        for (mode, path) in [("overwrite", &*format!("out.{format}")), ("overwrite", "out"), ("append", "out")] {
            let (scratch, target) = (Scratch::new(), format!("{format}.`{path}` {options}"));
            scratch.run(&format!("select 1 as n as t; save t as {target}")).rows();
            let before = files_in(&scratch.path(""));
            let failing = "select cast(if(id < 20000, '2', concat('oops', id)) as int) as n from range(20001) as t";
            scratch.run(&format!("{failing}; save {mode} t as {target}")).assert_error(&["oops20000"]);
            assert_eq!(files_in(&scratch.path("")), before);
            assert_eq!(numbers(&scratch, &target), [1], "{mode} {target}");
        }
    }
}

#[test]
fn a_killed_save_leaves_the_old_data_and_the_next_one_tidies_up() {
    for (mode, path) in [("overwrite", "out.json"), ("overwrite", "out"), ("append", "out.json"), ("append", "out")] {
        let (scratch, target) = (Scratch::new(), format!("json.`{path}`"));
        scratch.run(&format!("select 1 as n as t; save t as {target}")).rows();
        interrupt(&scratch, &format!("save {mode} t as {target}"), Signal::KILL);
        assert_eq!(numbers(&scratch, &target), [1], "{mode} {target}");
        scratch.run(&format!("select 2 as n as t; save overwrite t as {target}")).rows();
        assert_eq!(numbers(&scratch, &target), [2], "{mode} {target}");
        assert_eq!(files_in(&scratch.path("")).len(), 1, "{mode} {target}");
    }
}

#[test]
fn a_save_that_is_asked_to_stop_leaves_no_trace() {
    for signal in [Signal::TERM, Signal::INT] {
        let scratch = Scratch::new();
        scratch.write("out/part-0.json", r#"{"n":1}"#);
        interrupt(&scratch, "save overwrite t as json.`out`", signal);
        assert_eq!(files_in(&scratch.path("")), ["out/part-0.json"]);
        assert_eq!(numbers(&scratch, "json.`out`"), [1]);
    }
}

#[test]
fn appends_at_the_same_time_lose_no_row() {
    for path in ["out", "out.json"] {
        let (scratch, target) = (&Scratch::new(), &format!("json.`{path}`"));
        scratch.run(&format!("select 0 as n as t; save t as {target}")).rows();
        let append = |n: i64| {
            let script = format!("select {n} as n from range(50000) as t; save append t as {target}");
            (scratch.run(&script).status == Some(0)).then_some(n)
        };
        // One file may refuse a second writer, but not forget one that succeeded.
        let saved: Vec<i64> = std::thread::scope(|scope| {
            let writers = [1, 2, 3].map(|n| scope.spawn(move || append(n)));
            writers.into_iter().filter_map(|writer| writer.join().unwrap()).collect()
        });
        assert!(saved.len() == 3 || (path == "out.json" && !saved.is_empty()), "{saved:?}");
        let found = scratch.run(&format!("load {target} as t; select distinct n from t where n > 0 order by n")).rows();
        assert_eq!(found.iter().map(|row| row["n"].as_i64().unwrap()).collect::<Vec<_>>(), saved, "{path}");
    }
}

#[test]
fn a_killed_run_leaves_no_spill_files() {
    let scratch = Scratch::new();
    let folder = scratch.path("tmp");
    std::fs::create_dir(&folder).unwrap();
    let script = "select id, md5(cast(id as string)) as s from range(1000000000) order by s as t; save t as json.`out`";
    let mut command = scratch.command();
    command.env("TMPDIR", &folder).args(["run", "--memory-limit", "32MB", "--threads", "1", "-c", script]);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let has_spilled = wait_until(|| {
        let open = std::fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().flatten();
        open.filter_map(|link| link.path().read_link().ok()).any(|file| file.starts_with(&folder))
    });
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(has_spilled);
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

#[test]
fn the_next_run_removes_a_scratch_folder_that_nobody_holds() {
    let scratch = Scratch::new();
    let held = runtime::LockedFolder::new(&scratch.path(""), "work-").unwrap();
    scratch.write("work-of-a-killed-run/a", "");
    let next = runtime::LockedFolder::new(&scratch.path(""), "work-").unwrap();
    assert!(held.path().is_dir() && next.path().is_dir());
    assert_eq!(scratch.path("").read_dir().unwrap().count(), 2);
}
