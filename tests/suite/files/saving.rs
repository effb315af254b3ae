//! Save modes, what a save may replace, and loads as snapshots.

use serde_json::json;

use super::{FORMATS, files_in, numbers, read};
use crate::support::{Outcome, Scratch};

fn save(scratch: &Scratch, mode: &str, n: i64, target: &str) -> Outcome {
    scratch.run(&format!("select {n} as n as t; save {mode} t as {target}"))
}

fn check_modes(format: &str, options: &str, path: &str) {
    let (scratch, target) = (Scratch::new(), format!("{format}.`{path}` {options}"));
    assert_eq!(save(&scratch, "", 1, &target).rows()[0]["rows"], 1);
    assert_eq!(scratch.path(path).is_file(), path.ends_with(format));
    save(&scratch, "", 2, &target).assert_error(&[path, "exists"]);
    save(&scratch, "errorIfExists", 3, &target).assert_error(&[path, "exists"]);
    assert_eq!(save(&scratch, "ignore", 4, &target).rows()[0]["rows"], 0);
    assert_eq!(numbers(&scratch, &target), [1], "{target}");
    save(&scratch, "overwrite", 5, &target).rows();
    let appended = save(&scratch, "append", 6, &target);
    if path.ends_with(".xml") {
        appended.assert_error(&["folder"]);
        assert_eq!(numbers(&scratch, &target), [5]);
    } else {
        assert_eq!(appended.rows()[0]["rows"], 1);
        assert_eq!(numbers(&scratch, &target), [5, 6], "{target}");
    }
    let files = files_in(&scratch.path(""));
    assert!(files.iter().all(|file| file.starts_with(path)), "{files:?}");
}

#[test]
fn each_mode_works_on_a_single_file() {
    FORMATS.iter().for_each(|(format, options)| check_modes(format, options, &format!("new/out.{format}")));
}

#[test]
fn each_mode_works_on_a_folder() {
    FORMATS.iter().for_each(|(format, options)| check_modes(format, options, "new/out"));
}

#[test]
fn a_new_append_is_a_folder_whatever_its_name() {
    let scratch = Scratch::new();
    save(&scratch, "append", 1, "json.`out.json`").rows();
    let files = files_in(&scratch.path("out.json"));
    assert!(matches!(&files[..], [file] if file.starts_with("part-") && file.ends_with(".json")), "{files:?}");
}

#[test]
fn an_append_starts_a_new_line_and_writes_no_second_header() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "n\n1");
    scratch.write("a.json", r#"{"n":1}"#);
    save(&scratch, "append", 2, r#"csv.`a.csv` where header="true""#).rows();
    save(&scratch, "append", 2, "json.`a.json`").rows();
    assert_eq!(read(&scratch, "a.csv"), b"n\n1\n2\n");
    assert_eq!(read(&scratch, "a.json"), b"{\"n\":1}\n{\"n\":2}\n");
}

#[test]
fn an_overwrite_replaces_parts_and_markers_and_refuses_anything_else() {
    for stranger in ["notes.txt", "photos/part-1.json", ".git/config", "k=1/notes.txt"] {
        let scratch = Scratch::new();
        scratch.write("out/part-00000.json", r#"{"n":1}"#);
        scratch.write("out/_SUCCESS", "");
        save(&scratch, "overwrite", 2, "json.`out`").rows();
        assert_eq!(numbers(&scratch, "json.`out`"), [2]);
        scratch.write(&format!("out/{stranger}"), "mine");
        let before = files_in(&scratch.path(""));
        save(&scratch, "overwrite", 3, r#"json.`out` where partitionOverwriteMode="static""#)
            .assert_error(&[stranger.split('/').next().unwrap()]);
        assert_eq!(files_in(&scratch.path("")), before);
    }
}

#[test]
fn an_overwrite_keeps_a_link_and_the_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let scratch = Scratch::new();
    scratch.write("real.json", r#"{"n":1}"#);
    std::fs::set_permissions(scratch.path("real.json"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink("real.json", scratch.path("link.json")).unwrap();
    save(&scratch, "overwrite", 2, "json.`link.json`").rows();
    assert_eq!(numbers(&scratch, "json.`real.json`"), [2]);
    assert_eq!(scratch.path("real.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn overwriting_partitions_replaces_what_the_option_says() {
    let scratch = Scratch::new();
    let overwrite = |rows: &str, options: &str| {
        scratch.run(&format!(
            "select * from values {rows} as v(n, a, b) where n > 0 as t;
             save overwrite t as parquet.`out` {options} partitionBy a, b"
        ))
    };
    let dynamic = r#"where partitionOverwriteMode="dynamic""#;
    overwrite("(1, 'x', 1), (2, 'x', 2), (3, null, 1)", "").rows();
    assert!(scratch.path("out/a=x/b=2").is_dir() && scratch.path("out/a=__HIVE_DEFAULT_PARTITION__/b=1").is_dir());
    overwrite("(4, 'x', 1)", "").assert_error(&["partitionOverwriteMode", "dynamic", "static"]);
    overwrite("(0, 'x', 1)", dynamic).rows();
    assert_eq!(numbers(&scratch, "parquet.`out`"), [1, 2, 3]);
    overwrite("(4, 'x', 1), (5, 'y', 1)", dynamic).rows();
    assert_eq!(numbers(&scratch, "parquet.`out`"), [2, 3, 4, 5]);
    overwrite("(6, 'x', 1)", r#"where partitionOverwriteMode="static""#).rows();
    assert_eq!(numbers(&scratch, "parquet.`out`"), [6]);
}

#[test]
fn a_partitioned_save_gathers_scattered_rows() {
    let scratch = Scratch::new();
    let script = "select id as n, id % 7 as k from range(30000) as t; save t as parquet.`out` partitionBy k;
                  load parquet.`out` as u; select count(distinct n) as n, count(*) as m from u where n % 7 = k";
    assert_eq!(scratch.run_with(script, &["--threads", "3"]).rows(), [json!({"n": 30_000, "m": 30_000})]);
}

#[test]
fn a_load_stays_the_same_while_the_script_overwrites_and_appends() {
    for (format, options) in FORMATS {
        for path in ["out".to_owned(), format!("out.{format}")] {
            let (scratch, target) = (Scratch::new(), format!("{format}.`{path}` {options}"));
            let append = if path.ends_with(".xml") { "overwrite" } else { "append" };
            let script = format!(
                "select 1 as n as first; save first as {target};
                 load {target} as old;
                 select cast(n as int) + 1 as n from old as next;
                 save {append} next as {target};
                 save overwrite next as {target};
                 save overwrite next as {target};
                 load {target} as new;
                 select cast(old.n as int) as was, cast(new.n as int) as is_now from old cross join new"
            );
            assert_eq!(scratch.run(&script).rows(), [json!({"was": 1, "is_now": 2})], "{target}");
        }
    }
}

#[test]
fn a_snapshot_holds_more_files_than_a_process_may_open() {
    let scratch = Scratch::new();
    (0..400).for_each(|n| scratch.write(&format!("out/part-{n}.csv"), "1\n"));
    let script = "load csv.`out` as old; select 2 as n as t; save overwrite t as csv.`out`;
                  select count(*) as n from old where _c0 = '1'";
    let mut command = std::process::Command::new("sh");
    command.current_dir(scratch.path("")).args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh", crate::support::BINARY]);
    let outcome = Outcome::from(command.args(["run", "--format", "jsonl", "-c", script]).output().unwrap());
    assert_eq!(outcome.rows(), [json!({"n": 400})]);
}

#[test]
fn check_writes_nothing() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "1,2\n3\n");
    scratch.write("job.mlsql", r#"load csv.`a.csv` where badRecordsPath="bad" as t; save t as json.`new/out`"#);
    let outcome = Outcome::from(scratch.command().args(["check", "job.mlsql"]).output().unwrap());
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    assert_eq!(scratch.path("").read_dir().unwrap().count(), 2);
}

#[test]
fn a_name_says_what_the_file_holds() {
    let scratch = Scratch::new();
    scratch.run("select 1 as a, 'x,y' as b as t; save t as csv.`t.tsv`;").rows();
    assert_eq!(std::fs::read_to_string(scratch.path("t.tsv")).unwrap(), "1\tx,y\n");
    assert_eq!(scratch.run("load csv.`t.tsv` as t; select _c1 from t;").rows(), [serde_json::json!({"_c1": "x,y"})]);
    scratch.run("select 1 as a as t; save t as parquet.`t.parquet.gz`;").assert_error(&["leave .gz off"]);
}

#[test]
fn a_glob_reads_each_file_that_it_stands_for_once() {
    let scratch = Scratch::new();
    for (n, file) in ["in/a.json", "in/b/a.json", "in/b/c/a.json", "in/d.json", "in/_e/a.json"].iter().enumerate() {
        scratch.write(file, json!({"n": n}).to_string());
    }
    let globs: [(_, &[_]); 5] = [
        ("in/**", &[0, 1, 2, 3]),
        ("./in/**/a.json", &[0, 1, 2]),
        ("*/*/a.json", &[1]),
        ("in/{d,{a,b/a}}.json", &[0, 1, 3]),
        ("in/{b,b/c}/", &[1, 2]),
    ];
    for (glob, expected) in globs {
        assert_eq!(numbers(&scratch, &format!("json.`{glob}`")), expected, "{glob}");
    }
    let too_many = "{0,1,2,3,4,5,6,7,8,9}".repeat(5);
    scratch.run(&format!("load json.`in/{too_many}` as t")).assert_error(&["at most 10000"]);
}
