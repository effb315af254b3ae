//! A folder changes in one step, whether its save is killed or meets another.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Stdio};

use serde_json::json;

use super::{files_in, numbers};
use crate::support::{Outcome, Scratch, wait_until};

fn start(scratch: &Scratch, script: &str, flags: &[&str]) -> Child {
    let mut command = scratch.command();
    command.args(["run", "--format", "jsonl", "-c", script]).args(flags);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Kills a run as soon as `path` exists.
fn kill_at(scratch: &Scratch, mut run: Child, path: &str) {
    while !scratch.path(path).exists() {
        assert!(run.try_wait().unwrap().is_none() || scratch.path(path).exists());
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    run.kill().unwrap();
    run.wait().unwrap();
}

#[test]
fn a_partitioned_append_that_is_killed_as_it_publishes_shows_all_rows_or_none() {
    let scratch = Scratch::new();
    let append =
        |rows: &str| format!("select id as n, id as k from {rows} as t; save append t as json.`out` partitionBy k");
    scratch.run(&append("range(-1, 0)")).rows();
    kill_at(&scratch, start(&scratch, &append("range(300)"), &[]), "out/k=0");
    let count = numbers(&scratch, "json.`out`").len();
    assert!(count == 1 || count == 301, "{count}");
    scratch.run(&append("range(300)")).rows();
    assert_eq!(numbers(&scratch, "json.`out`").len(), count + 300);
    assert_eq!(files_in(&scratch.path("out")).len(), count + 300);
}

#[test]
fn a_killed_streams_batch_shows_all_rows_or_none_and_outlasts_another_save() {
    let scratch = Scratch::new();
    scratch.drop_file("in/a.json", (0..300).map(|n| format!("{}\n", json!({"n": n, "k": n}))).collect::<String>());
    let stream = r#"set streamName="s"; load streamJson.`in` where schema="n int, k int" as t;
                    save append t as json.`out` where checkpointLocation="state" partitionBy k"#;
    kill_at(&scratch, start(&scratch, stream, &["--until-idle"]), "out/k=0");
    scratch.run("select -1 as n, -1 as k as t; save append t as json.`out` partitionBy k").rows();
    let count = numbers(&scratch, "json.`out`").len();
    assert!(count == 1 || count == 301, "{count}");
    scratch.until_idle(stream).rows();
    assert_eq!(numbers(&scratch, "json.`out`"), Vec::from_iter(-1..300));
}

#[test]
fn a_journal_hides_files_from_every_path_until_the_next_save_removes_them() {
    for (state, visible) in [("pending", 1), ("aborted", 1), ("committed", 2)] {
        let scratch = Scratch::new();
        scratch.write("lake/out/k=1/part-old.json", r#"{"n":1}"#);
        scratch.write("lake/out/k=1/part-new.json", r#"{"n":2}"#);
        let journal = json!({"added": ["k=1/part-new.json", "k=2/part-new.json"], "removed": ["k=1/part-old.json"]});
        scratch.write(&format!("lake/out/.tailrace-journal-1.{state}"), journal.to_string());
        for path in ["lake", "lake/out", "lake/out/k=1", "lake/*/k=1/*.json", "lake/out/k=1/part-*", "**/*.json"] {
            assert_eq!(numbers(&scratch, &format!("json.`{path}`")), [visible], "{state} {path}");
        }
        scratch.run("select 3 as n, 1 as k as t; save append t as json.`lake/out` partitionBy k").rows();
        assert_eq!(numbers(&scratch, "json.`lake/out`"), [visible, 3], "{state}");
        assert_eq!(files_in(&scratch.path("")).len(), 2, "{state}");
    }
}

#[test]
fn a_journal_cannot_delete_a_file_outside_its_folder() {
    let scratch = Scratch::new();
    scratch.write("mine.json", "{}");
    scratch.write("out/.tailrace-journal-1.pending", json!({"added": ["../mine.json"], "removed": []}).to_string());
    scratch.run("select 1 as n as t; save append t as json.`out`").assert_error(&["outside its folder"]);
    assert!(scratch.path("mine.json").exists());
}

/// Runs `rival` while an append of `columns` to `out` has begun to write and has not published.
fn append_around(scratch: &Scratch, columns: &str, rival: &str) -> Outcome {
    let mode = rustix::fs::Mode::RWXU;
    rustix::fs::mknodat(rustix::fs::CWD, scratch.path("gate"), rustix::fs::FileType::Fifo, mode, 0).unwrap();
    let script = format!(
        r#"register ScriptUDF.`` as gate where lang="python" and dataType="int"
             and code='''def apply(n): return int(open("gate").read())''';
           select {columns} from range(1) as t; save append t as parquet.`out` partitionBy k"#
    );
    let mut append = start(scratch, &script, &[]);
    let mut gate = None;
    assert!(wait_until(|| {
        assert!(append.try_wait().unwrap().is_none());
        let flags = rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
        gate = rustix::fs::open(scratch.path("gate"), flags, mode).ok();
        gate.is_some()
    }));
    scratch.run(rival).rows();
    File::from(gate.unwrap()).write_all(b"3").unwrap();
    append.wait_with_output().unwrap().into()
}

#[test]
fn an_append_outlasts_an_overwrite_that_overtakes_it() {
    for (mode, expected) in [("dynamic", &[1, 2, 3][..]), ("static", &[2, 3])] {
        let scratch = Scratch::new();
        scratch.run("select 1 as n, id as k from range(2) as t; save t as parquet.`out` partitionBy k").rows();
        let overwrite = format!(
            r#"select 2 as n, 1 as k as t;
               save overwrite t as parquet.`out` where partitionOverwriteMode="{mode}" partitionBy k"#
        );
        append_around(&scratch, "gate(id) as n, 1 as k", &overwrite).rows();
        assert_eq!(numbers(&scratch, "parquet.`out`"), expected);
        assert_eq!(files_in(&scratch.path("out")).len(), expected.len());
    }
}

#[test]
fn an_append_is_checked_against_a_save_that_overtakes_it() {
    let scratch = Scratch::new();
    let rival = "select '2' as n, 1 as k as t; save append t as parquet.`out` partitionBy k";
    append_around(&scratch, "gate(id) as n, 1 as k", rival).assert_error(&["`n` is int"]);
    assert_eq!(numbers(&scratch, "parquet.`out`"), [2]);
}

#[test]
fn a_load_sees_no_half_of_a_save() {
    let scratch = Scratch::new();
    let save =
        |mode: &str| format!(r#"save {mode} t as json.`out` where partitionOverwriteMode="dynamic" partitionBy k;"#);
    let rows = "select 1 as n, id as k from range(40) as t;";
    scratch.run(&(rows.to_owned() + &save("overwrite"))).rows();
    let mut saves = start(&scratch, &(rows.to_owned() + &(save("append") + &save("overwrite")).repeat(8)), &[]);
    loop {
        let count = numbers(&scratch, "json.`out`").len();
        assert!(count == 40 || count == 80, "{count}");
        if let Some(status) = saves.try_wait().unwrap() {
            return assert!(status.success());
        }
    }
}
