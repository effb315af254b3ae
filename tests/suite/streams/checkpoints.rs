//! What a checkpoint refuses, and that stored ones still open.

use std::fs;
use std::process::Command;

use super::*;
use crate::support::project_path;

const STORED: &str = "tests/suite/streams/stored";

pub fn state_bytes(scratch: &Scratch) -> u64 {
    fs::read_dir(scratch.path("state/state")).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

fn started(statements: &str) -> (Scratch, String) {
    let (scratch, script) = (Scratch::new(), watching(statements));
    scratch.drop_batch(0, &[order(1, "a", 0, 0)]);
    scratch.until_idle(&script).rows();
    (scratch, script)
}

#[test]
fn a_script_that_no_longer_fits_is_refused_with_the_change() {
    let (scratch, script) = started(&format!("!distinct t id; {TO_FOLDER}"));
    for (from, to, words) in [
        ("t id;", r#"t "id,company";"#, ["the keys (id int)", "the keys (id int, company string)"]),
        ("id int", "id bigint", ["(id int)", "(id bigint)"]),
        ("!distinct t id;", "", ["(id int)", "remembers nothing"]),
        ("!distinct", "select id % 7 as id from t as t; !distinct", ["(id int)", "remainder(id, 7)"]),
        ("`in`", "`other`", ["the folder `in`", "the folder `other`"]),
    ] {
        scratch.until_idle(&script.replace(from, to)).assert_error(&words);
    }
    scratch.drop_batch(1, &[order(1, "b", 0, 0), order(2, "b", 0, 0)]);
    scratch.until_idle(&script.replace("!distinct", "select id, n from t where n = 0 as t; !distinct")).rows();
    assert_eq!(scratch.rows_in("out"), [order(1, "a", 0, 0), json!({"id": 2, "n": 0})]);
}

#[test]
fn other_aggregates_windows_or_modes_are_refused() {
    let (scratch, script) = started(&format!(
        r#"select sum(n) as x from t group by window(ts, '1 hour') as t; {TO_FOLDER} and mode="update""#
    ));
    for (from, to) in [("sum(n)", "sum(id)"), ("sum(n)", "max(n)"), ("1 hour", "2 hours"), ("update", "complete")] {
        scratch
            .until_idle(&script.replace(from, to))
            .assert_error(&["its stream remembers sum(", "new checkpointLocation"]);
    }
}

#[test]
fn a_checkpoint_serves_one_process() {
    let (scratch, script) = started(TO_FOLDER);
    let mut first = scratch.start(&script, &[]);
    first.await_note("batch 1");
    scratch.until_idle(&script).assert_error(&["another stream is using it"]);
}

#[test]
fn a_newer_a_damaged_and_a_foreign_checkpoint_are_refused() {
    let (scratch, script) = started(&format!("!distinct t id; {TO_FOLDER}"));
    let record = fs::read_to_string(scratch.path("state/checkpoint.json")).unwrap();
    for (text, words) in
        [(&*record.replace(r#""format": 2"#, r#""format": 99"#), "format 99"), (&record[..50], "is damaged")]
    {
        scratch.write("state/checkpoint.json", text);
        scratch.until_idle(&script).assert_error(&[words]);
    }
    scratch.write("state/checkpoint.json", &record);
    fs::read_dir(scratch.path("state/state")).unwrap().for_each(|file| fs::write(file.unwrap().path(), "cut").unwrap());
    scratch.until_idle(&script).assert_error(&["cannot read the stream's state"]);
    scratch.write("spark/metadata", "{}");
    scratch.until_idle(&script.replace(r#""state""#, r#""spark""#)).assert_error(&["Spark's checkpoints"]);
}

#[test]
fn a_batch_writes_only_its_own_keys() {
    let (scratch, script) =
        started(&format!(r#"select count(distinct id) as ids from t as t; {TO_FOLDER} and mode="complete""#));
    scratch.drop_batch(1, &Vec::from_iter((0..20_000).map(|id| order(id, "a", 0, 0))));
    scratch.until_idle(&script).rows();
    let files = || fs::read_dir(scratch.path("state/state")).unwrap().map(|file| file.unwrap());
    let before: Vec<_> = files().map(|file| file.file_name()).collect();
    scratch.drop_batch(2, &[order(-1, "a", 0, 0), order(7, "a", 0, 0)]);
    scratch.until_idle(&script).rows();
    let written: u64 =
        files().filter(|file| !before.contains(&file.file_name())).map(|file| file.metadata().unwrap().len()).sum();
    assert!(written * 20 < state_bytes(&scratch), "{written}");
    assert_eq!(scratch.rows_in("out"), [json!({"ids": 20_001})]);
}

/// Each folder under `stored` has a script, the checkpoints that some release left after the first of its files,
/// and the rows that the second file must then give. Add a folder for a new format, and never change an old one.
#[test]
fn stored_checkpoints_go_on() {
    let folders = fs::read_dir(project_path(STORED)).unwrap();
    let names = Vec::from_iter(folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()));
    assert!(!names.is_empty());
    for name in names {
        let (scratch, script) = stored(&name);
        scratch.until_idle(&script).rows();
        assert_eq!(scratch.rows_in("out"), scratch.rows_in("expected"), "{name}");
    }
}

/// Copies a folder under `stored`, and gives its script.
pub fn stored(name: &str) -> (Scratch, String) {
    let (scratch, folder) = (Scratch::new(), project_path(STORED).join(name));
    assert!(Command::new("cp").arg("-R").arg(folder.join(".")).arg(scratch.path("")).status().unwrap().success());
    (scratch, fs::read_to_string(folder.join("script.mlsql")).unwrap())
}
