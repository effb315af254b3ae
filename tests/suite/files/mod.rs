//! Loading and saving files, where a case in `tests/cases/files.cases` cannot make the input or see the result.

mod access;
mod appending;
mod bad_records;
mod doubts;
mod encodings;
mod excel;
mod foreign;
mod interrupted;
mod large;
mod limits;
mod outside_readers;
mod publishing;
mod quirks;
mod round_trip;
mod saving;
mod spellings;
mod workbooks;

use std::path::Path;

use serde_json::Value;

use crate::support::Scratch;

/// Each format that holds any table, with the options that keep its columns' names.
const FORMATS: [(&str, &str); 4] = [("csv", r#"where header="true""#), ("json", ""), ("parquet", ""), ("xml", "")];

/// The files below a folder, hidden ones too, by their sorted paths from it.
fn files_in(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => files.extend(files_in(&entry.path()).iter().map(|file| format!("{name}/{file}"))),
            false => files.push(name),
        }
    }
    files.sort();
    files
}

fn read(scratch: &Scratch, name: &str) -> Vec<u8> {
    std::fs::read(scratch.path(name)).unwrap()
}

/// The column `n` of what `source` loads, as sorted numbers.
#[track_caller]
fn numbers(scratch: &Scratch, source: &str) -> Vec<i64> {
    let rows = scratch.run(&format!("load {source} as t; select cast(n as bigint) as n from t order by 1")).rows();
    rows.iter().map(|row| row["n"].as_i64().unwrap()).collect()
}

/// Shows the first row that differs, since the tables may be long.
#[track_caller]
fn assert_rows(got: &[Value], expected: &[Value], context: &str) {
    for (at, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert_eq!(got, expected, "row {at}: {context}");
    }
    assert_eq!(got.len(), expected.len(), "{context}");
}
