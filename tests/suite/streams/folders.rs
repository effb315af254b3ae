//! Watched folders.

use std::io::Write;

use super::*;
use crate::support::wait_until;

fn inferring(format: &str, options: &str) -> String {
    format!(r#"set streamName="s"; load {format}.`in` {options} as t; {TO_FOLDER};"#)
}

#[test]
fn a_file_that_is_still_being_written_is_taken_whole() {
    let scratch = Scratch::new();
    scratch.drop_file("in/a.csv", "id,name\n1,one\n2,t");
    let mut file = std::fs::File::options().append(true).open(scratch.path("in/a.csv")).unwrap();
    let mut stream = scratch
        .start(&inferring("streamCsv", r#"where header="true" and schema="id int, name string""#), &["--until-idle"]);
    stream.await_note("open for writing");
    file.write_all(b"wo\n").unwrap();
    drop(file);
    stream.end().rows();
    assert_eq!(scratch.rows_in("out"), [json!({"id": 1, "name": "one"}), json!({"id": 2, "name": "two"})]);
}

#[test]
fn a_file_that_changes_after_it_was_taken_is_an_error_and_a_copy_is_not() {
    let (scratch, script) = (Scratch::new(), watching(TO_FOLDER));
    for _ in 0..2 {
        scratch.drop_batch(0, &[order(1, "a", 0, 0)]);
        scratch.until_idle(&script).rows();
    }
    for changed in [vec![order(2, "a", 0, 0)], vec![order(1, "a", 0, 0); 2]] {
        scratch.drop_batch(0, &changed);
        scratch.until_idle(&script).assert_error(&["in/0000.jsonl was changed after"]);
    }
    assert_eq!(scratch.rows_in("out"), [order(1, "a", 0, 0)]);
}

#[test]
fn a_name_that_is_used_again_with_the_same_size_and_time_is_an_error() {
    // The two files differ only in the middle. The second is written in place, or as a new file.
    let rows =
        |id| lines(&[order(0, &"a".repeat(9000), 0, 0), order(id, "a", 0, 0), order(9, &"z".repeat(9000), 0, 0)]);
    for is_new_file in [false, true] {
        let (scratch, script) = (Scratch::new(), watching(TO_FOLDER));
        let path = scratch.path("in/daily.jsonl");
        scratch.drop_file("in/daily.jsonl", rows(1));
        let time = path.metadata().unwrap().modified().unwrap();
        scratch.until_idle(&script).rows();
        if is_new_file {
            std::fs::remove_file(&path).unwrap();
        }
        scratch.write("in/daily.jsonl", rows(2));
        std::fs::File::open(&path).unwrap().set_modified(time).unwrap();
        scratch.until_idle(&script).assert_error(&["in/daily.jsonl was changed after"]);
    }
}

#[test]
fn a_file_with_an_earlier_name_is_taken_and_unfinished_ones_are_not() {
    let (scratch, script) = (Scratch::new(), watching(TO_FOLDER));
    scratch.drop_batch(5, &[order(5, "a", 0, 0)]);
    ["in/.a.jsonl", "in/_SUCCESS", "in/b.jsonl.tmp"].iter().for_each(|name| scratch.drop_file(name, "{"));
    scratch.drop_file("in/0001.jsonl", "");
    scratch.until_idle(&script).rows();
    scratch.drop_batch(1, &[order(1, "a", 0, 0)]);
    scratch.until_idle(&script).rows();
    assert_eq!(scratch.rows_in("out"), [order(1, "a", 0, 0), order(5, "a", 0, 0)]);
}

#[test]
fn the_first_start_fixes_the_columns() {
    let (scratch, script) = (Scratch::new(), inferring("streamJson", ""));
    std::fs::create_dir(scratch.path("in")).unwrap();
    scratch.until_idle(&script).assert_error(&["no files", "schema="]);
    scratch.drop_batch(0, &[json!({"code": "a", "at": {"x": 1}})]);
    scratch.until_idle(&script).rows();
    std::fs::remove_file(scratch.path("in/0000.jsonl")).unwrap();
    scratch.drop_file("in/0001.jsonl", r#"{"code": 1.50}"#);
    scratch.until_idle(&script).rows();
    assert_eq!(scratch.rows_in("out"), [json!({"code": "1.50", "at": null}), json!({"code": "a", "at": {"x": 1}})]);
    scratch.drop_batch(2, &[json!({"at": {"y": 1}})]);
    scratch.until_idle(&script).assert_error(&["0002.jsonl", "`at.y`", "give `schema`"]);
}

#[test]
fn partitioned_parquet_goes_in_and_out() {
    let scratch = Scratch::new();
    let script = r#"set streamName="s"; load streamParquet.`in` as t; !distinct t id;
        save append t as streamParquet.`copy` where checkpointLocation="state" partitionBy part;"#;
    for end in [4, 6] {
        scratch
            .run(&format!(
                "select id, id % 2 as part from range({end}) as t; save append t as parquet.`in` partitionBy part;"
            ))
            .rows();
        scratch.until_idle(script).rows();
    }
    let copied = scratch.run("load parquet.`copy/part=1` as t; select id from t order by id;").rows();
    assert_eq!(copied, [json!({"id": 1}), json!({"id": 3}), json!({"id": 5})]);
}

#[test]
fn a_bad_row_stops_the_stream_or_is_set_aside() {
    let (scratch, script) = (Scratch::new(), watching(TO_FOLDER));
    scratch.drop_batch(0, &[order(1, "a", 0, 0)]);
    scratch.drop_batch(1, &[order(2, "a", 0, 0), json!({"id": "x"})]);
    scratch.until_idle(&script).assert_error(&["0001.jsonl, line 2"]);
    scratch.until_idle(&script.replace(" as t;", r#" and badRecordsPath="bad" as t;"#)).rows();
    assert_eq!(scratch.rows_in("out"), [order(1, "a", 0, 0), order(2, "a", 0, 0)]);
    assert_eq!(scratch.rows_in("bad")[0]["line"], 2);
}

#[test]
fn a_running_stream_takes_new_files_at_their_own_time_and_ends_cleanly_on_a_signal() {
    for signal in [Signal::INT, Signal::TERM] {
        let scratch = Scratch::new();
        scratch.drop_batch(0, &[order(1, "a", 0, 0)]);
        let script = format!(
            r#"select now() as at, '${{date.toString("HH:mm:ss.SSS")}}' as clock from t as t; {TO_FOLDER} and duration="0""#
        );
        let mut stream = scratch.start(&watching(&script), &[]);
        stream.await_note("batch 1");
        scratch.drop_batch(1, &[order(2, "a", 0, 0)]);
        assert!(wait_until(|| scratch.rows_in("out").len() == 2));
        let outcome = stream.stop(signal);
        assert_eq!(outcome.rows(), [json!({"stream": "orders", "read": 2, "rows": 2, "late": 0})]);
        assert!(outcome.stderr.contains("orders: batch 2, 2 rows in, 2 out, 0 late"), "{}", outcome.stderr);
        let rows = scratch.rows_in("out");
        assert!(rows[0]["at"] != rows[1]["at"] && rows[0]["clock"] != rows[1]["clock"], "{rows:?}");
    }
}
