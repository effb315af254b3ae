//! A save looks at what its folder holds, on a disk, on S3 and as a stream's sink.

use std::io::Write;

use serde_json::json;

use super::{files_in, numbers, read};
use crate::s3::server::Bucket;
use crate::support::{Outcome, Scratch};

const HEADER: &str = r#"where header="true""#;

/// Makes a script that saves a query's rows to the folder `${root}/out`. `how` is a format and then any options.
fn save(mode: &str, columns: &str, how: &str) -> String {
    let (format, options) = how.split_once(' ').unwrap_or((how, ""));
    format!("select {columns} as t; save {mode} t as {format}.`${{root}}/out` {options};")
}

fn on_disk(scratch: &Scratch, script: &str) -> Outcome {
    scratch.run(&script.replace("${root}/", ""))
}

fn on_s3(bucket: &Bucket, script: &str) -> Outcome {
    bucket.run(&script.replace("${root}", "${s3}"))
}

/// Returns pairs of saves that do not go together, each with a word of the error.
fn mismatches() -> Vec<(String, String, &'static str)> {
    let (csv, excel, two) = (&*format!("csv {HEADER}"), &*format!("excel {HEADER}"), "1 as n, 'x' as s");
    let cases = [
        (two, "parquet", "'five' as n", "parquet", "`n` is string"),
        ("array(named_struct('a', 1)) as n", "parquet", "array(named_struct('a', true)) as n", "parquet", "boolean"),
        (two, "parquet", two, "json", "parquet files"),
        (two, "json", two, "parquet", "json files"),
        (two, "csv", "'x' as value", "text", "csv files"),
        (two, csv, two, "csv", "starts with a header"),
        (two, csv, "2 as other, 'y' as names", "csv", "starts with a header"),
        (two, "csv", two, csv, "has no header"),
        (two, "csv", "1 as n", "csv", "1 columns"),
        (two, &format!(r#"{csv} and sep=";""#), two, csv, "delimiter"),
        (two, excel, two, "excel", "starts with a header"),
        (two, "excel", two, excel, "has no header"),
        (two, "json", "'five' as n", "json", "`n` is string"),
        ("'北京' as n", "json", "'上海' as n", r#"json where encoding="gbk""#, "encoding"),
        (two, r#"xml where rowTag="item""#, two, "xml", "rowTag"),
    ];
    cases.map(|(old, old_how, new, how, word)| (save("", old, old_how), save("append", new, how), word)).into()
}

#[test]
fn an_append_that_does_not_go_with_the_folder_writes_nothing() {
    for (first, second, word) in mismatches() {
        let scratch = Scratch::new();
        on_disk(&scratch, &first).rows();
        let before = files_in(&scratch.path(""));
        on_disk(&scratch, &second).assert_error(&["cannot add to out", word]);
        assert_eq!(files_in(&scratch.path("")), before, "{second}");
    }
}

#[test]
fn an_append_on_s3_is_checked_as_on_a_disk() {
    for (first, second, word) in mismatches() {
        let bucket = Bucket::new();
        on_s3(&bucket, &first).rows();
        let before = bucket.keys();
        on_s3(&bucket, &second).assert_error(&[word]);
        assert_eq!(bucket.keys(), before, "{second}");
    }
}

#[test]
fn columns_may_come_go_move_and_widen() {
    for how in ["parquet", "json", "xml", &format!("csv {HEADER}"), &format!("excel {HEADER}")] {
        let scratch = Scratch::new();
        let tables = ["1 as n, 'x' as s where false", "1 as n, 'x' as s", "null as s, 2Y as n", "3L as n, 0.5 as more"];
        on_disk(&scratch, &tables.map(|columns| save("append", columns, how)).concat()).rows();
        let (format, options) = how.split_once(' ').unwrap_or((how, ""));
        assert_eq!(numbers(&scratch, &format!("{format}.`out` {options}")), [1, 2, 3], "{how}");
    }
}

#[test]
fn a_narrower_column_is_stored_in_the_folders_type() {
    let scratch = Scratch::new();
    on_disk(&scratch, &(save("", "1L as n, 'x' as s", "parquet") + &save("append", "2 as n, null as s", "parquet")))
        .rows();
    let newest = files_in(&scratch.path("out")).pop().unwrap();
    let rows = scratch.run(&format!("load parquet.`out/{newest}` as t; select typeof(n) as n, typeof(s) as s from t"));
    assert_eq!(rows.rows(), [json!({"n": "bigint", "s": "string"})]);
}

#[test]
fn a_dynamic_overwrite_must_go_with_the_partitions_that_stay() {
    let how = r#"parquet where partitionOverwriteMode="dynamic" partitionBy k"#;
    let (scratch, bucket) = (Scratch::new(), Bucket::new());
    let places: [&dyn Fn(&str) -> Outcome; 2] = [&|it| on_disk(&scratch, it), &|it| on_s3(&bucket, it)];
    for run in places {
        let values = || run("load parquet.`${root}/out` as t; select n from t order by k").rows();
        run(&save("", "id as n, id as k from range(2)", how)).rows();
        run(&save("overwrite", "'five' as n, 1 as k", how)).assert_error(&["`n` is string"]);
        run(&save("overwrite", "5 as n, 1 as k", &how.replace("parquet", "json"))).assert_error(&["parquet files"]);
        assert_eq!(values(), [json!({"n": 0}), json!({"n": 1})]);
        run(&save("overwrite", "'five' as n, id as k from range(2)", how)).rows();
        assert_eq!(values(), [json!({"n": "five"}), json!({"n": "five"})]);
    }
}

#[test]
fn an_empty_partition_value_is_an_error() {
    let scratch = Scratch::new();
    let script = save("", "* from values (1, 'a'), (2, '') as v(n, k)", "parquet partitionBy k");
    on_disk(&scratch, &script).assert_error(&["`k` has an empty value", "nullif(k, '')"]);
    assert!(files_in(&scratch.path("")).is_empty());
}

#[test]
fn an_append_removes_a_summary_that_would_hide_its_file_from_other_readers() {
    let scratch = Scratch::new();
    on_disk(&scratch, &save("", "1 as n", "parquet")).rows();
    scratch.write("out/_metadata", "");
    on_disk(&scratch, &save("append", "2 as n", "parquet")).rows();
    assert_eq!(files_in(&scratch.path("out")).len(), 2);
    assert_eq!(numbers(&scratch, "parquet.`out`"), [1, 2]);
}

#[test]
fn a_file_that_another_program_is_writing_is_not_appended_to() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "1\n");
    let mut other = std::fs::OpenOptions::new().append(true).open(scratch.path("a.csv")).unwrap();
    scratch.run("select 2 as n as t; save append t as csv.`a.csv`").assert_error(&["open for writing"]);
    other.write_all(b"3\n").unwrap();
    assert_eq!(read(&scratch, "a.csv"), b"1\n3\n");
}

/// Each is a file of a table format's log, the folder that has that table's files, and the marker that errors name.
const TABLES: [(&str, &str, &str); 4] = [
    ("lake/t/_delta_log/0.json", "lake/t", "_delta_log"),
    ("lake/t/_spark_metadata/0", "lake/t", "_spark_metadata"),
    ("lake/t/.hoodie/hoodie.properties", "lake/t", ".hoodie"),
    ("lake/t/metadata/v1.metadata.json", "lake/t/data", "metadata"),
];

fn check_table_is_refused(folder: &str, marker: &str, run: impl Fn(&str) -> Outcome) {
    for path in ["lake", folder, &format!("{folder}/k=1"), &format!("{folder}/k=*/*.json")] {
        run(&format!("load json.`${{root}}/{path}` as t")).assert_error(&[marker, "plain files"]);
    }
    for (mode, path) in [("append", "` partitionBy k"), ("overwrite", "`"), ("", "/k=2`"), ("", "/k=1/new.json`")] {
        let script = format!("select 2 as n, 2 as k as t; save {mode} t as json.`${{root}}/{folder}{path}");
        run(&script).assert_error(&[marker, "plain files"]);
    }
    assert_eq!(run(&format!("load json.`${{root}}/{folder}/k=1/part-0.json` as t")).rows(), [json!({"n": 1})]);
}

#[test]
fn the_folder_of_a_table_format_is_neither_loaded_nor_saved_to() {
    for (log, folder, marker) in TABLES {
        let (scratch, bucket) = (Scratch::new(), Bucket::new());
        for file in [log, &format!("{folder}/k=1/part-0.json")] {
            scratch.write(file, r#"{"n":1}"#);
            bucket.put(file, r#"{"n":1}"#);
        }
        check_table_is_refused(folder, marker, |script| on_disk(&scratch, script));
        check_table_is_refused(folder, marker, |script| on_s3(&bucket, script));
        assert_eq!(files_in(&scratch.path("")).len(), 2);
        assert_eq!(bucket.keys().len(), 2);
    }
}

#[test]
fn folders_named_data_and_metadata_are_plain_without_a_log() {
    let scratch = Scratch::new();
    scratch.write("in/metadata/a.json", r#"{"n":1}"#);
    scratch.run("select 2 as n as t; save t as json.`in/data`").rows();
    assert_eq!(numbers(&scratch, "json.`in`"), [1, 2]);
}

#[test]
fn a_stream_checks_its_folder_as_a_save_does() {
    let stream = r#"set streamName="s"; load streamJson.`in` where schema="n int" as t;
                    save append t as parquet.`out` where checkpointLocation="state""#;
    let scratch = Scratch::new();
    scratch.drop_file("in/a.json", r#"{"n":2}"#);
    on_disk(&scratch, &save("", "'one' as n", "parquet")).rows();
    scratch.until_idle(stream).assert_error(&["`n` is int"]);
    on_disk(&scratch, &save("overwrite", "1 as n", "json")).rows();
    scratch.until_idle(stream).assert_error(&["json files"]);
    on_disk(&scratch, &save("overwrite", "1L as n", "parquet")).rows();
    scratch.write("out/_spark_metadata/0", "");
    scratch.until_idle(stream).assert_error(&["_spark_metadata"]);
    std::fs::remove_dir_all(scratch.path("out/_spark_metadata")).unwrap();
    scratch.until_idle(stream).rows();
    assert_eq!(numbers(&scratch, "parquet.`out`"), [1, 2]);
}
