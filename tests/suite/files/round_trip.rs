//! Random tables come back from each format as they were saved.

use fastrand::Rng;
use serde_json::{Value, json};

use super::assert_rows;
use crate::support::Scratch;

#[rustfmt::skip]
const AWKWARD: &[&str] = &[
    "a", "007", " ", "\t", ",", ";", "|", "||", "\"", "\"\"", "'", "\\", "\\n", "\n", "\r", "\r\n", "#", "NA", "null",
    "<", ">", "&", "&amp;", "]]>", "<!--", "{", "}", "[", "]", "é", "中文", "😀", "\u{a0}", "\u{feff}", "\u{2028}",
    "=1+1", "_x000A_", "sep=", "1,2", "longer than the twelve bytes of an inline string",
];

enum Type {
    Flat(&'static str),
    Array(Box<Type>),
    Map(Box<Type>),
    Struct(Vec<Type>),
}

const FLAT: [&str; 9] = ["string", "boolean", "tinyint", "smallint", "int", "bigint", "double", "date", "timestamp"];

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..5)).map(|_| AWKWARD[rng.usize(..AWKWARD.len())]).collect()
}

fn integer(rng: &mut Rng, bits: u32) -> Value {
    let (least, most) = (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
    json!([least, most, rng.i64(-2..3), rng.i64(least..=most)][rng.usize(..4)])
}

fn date(rng: &mut Rng) -> String {
    format!("{:04}-{:02}-{:02}", rng.u32(1..=9999), rng.u32(1..=12), rng.u32(1..=28))
}

fn columns(types: &[Type], separator: &str) -> String {
    let columns: Vec<_> = types.iter().enumerate().map(|(at, of)| format!("c{at}{separator}{}", of.ddl())).collect();
    columns.join(", ")
}

fn record(types: &[Type], rng: &mut Rng, null_percent: u8) -> Value {
    types.iter().enumerate().map(|(at, of)| (format!("c{at}"), of.value(rng, null_percent))).collect()
}

impl Type {
    fn random(rng: &mut Rng, depth: usize) -> Self {
        match if depth == 0 { 0 } else { rng.u8(..4) } {
            0 => Self::Flat(FLAT[rng.usize(..FLAT.len())]),
            1 => Self::Array(Box::new(Self::random(rng, depth - 1))),
            2 => Self::Map(Box::new(Self::random(rng, depth - 1))),
            _ => Self::Struct((0..rng.usize(1..4)).map(|_| Self::random(rng, depth - 1)).collect()),
        }
    }

    fn ddl(&self) -> String {
        match self {
            Self::Flat(name) => name.to_string(),
            Self::Array(element) => format!("array<{}>", element.ddl()),
            Self::Map(value) => format!("map<string, {}>", value.ddl()),
            Self::Struct(fields) => format!("struct<{}>", columns(fields, ": ")),
        }
    }

    /// A value as JSON Lines output spells it.
    fn value(&self, rng: &mut Rng, null_percent: u8) -> Value {
        match self {
            _ if rng.u8(..100) < null_percent => Value::Null,
            Self::Flat("string") => json!(text(rng)),
            Self::Flat("boolean") => json!(rng.bool()),
            Self::Flat("tinyint") => integer(rng, 8),
            Self::Flat("smallint") => integer(rng, 16),
            Self::Flat("int") => integer(rng, 32),
            Self::Flat("bigint") => integer(rng, 64),
            Self::Flat("double") => json!(f64::from(rng.i32(..)) / 64.0),
            Self::Flat("date") => json!(date(rng)),
            Self::Flat(_) => json!(format!("{}T23:59:{:02}.{:05}1", date(rng), rng.u32(..60), rng.u32(..100_000))),
            Self::Array(element) => (0..rng.usize(..4)).map(|_| element.value(rng, null_percent)).collect(),
            Self::Map(value) => {
                (0..rng.usize(..3)).map(|at| (format!("k{at}"), value.value(rng, null_percent))).collect()
            }
            Self::Struct(fields) => record(fields, rng, null_percent),
        }
    }
}

/// Saves the rows and loads them again, both with `options`.
#[track_caller]
fn check(format: &str, options: &[&str], schema: &str, rows: &[Value], seed: u64) {
    let scratch = Scratch::new();
    scratch.write("in.json", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    let typing = format!(r#"schema="{schema}""#);
    let clause = |all: &[&str]| if all.is_empty() { String::new() } else { format!("where {}", all.join(" and ")) };
    let reading = if format == "parquet" { String::new() } else { clause(&[options, &[&typing]].concat()) };
    let ending = if format == "excel" { "xlsx" } else { format };
    let script = format!(
        "load json.`in.json` where {typing} as t;
         save t as {format}.`out.{ending}` {};
         load {format}.`out.{ending}` {reading} as back;",
        clause(options)
    );
    assert_rows(&scratch.run_with(&script, &["--threads", "1"]).rows(), rows, &format!("seed {seed}: {script}"));
}

#[track_caller]
fn check_random(format: &str, options: &[&str], types: &[Type], count: usize, seed: u64) {
    let (mut rng, null_percent) = (Rng::with_seed(seed), [20, 0, 20, 90][seed as usize % 4]);
    let rows: Vec<_> = (0..count).map(|_| record(types, &mut rng, null_percent)).collect();
    check(format, options, &columns(types, " "), &rows, seed);
}

fn nested_types(seed: u64) -> Vec<Type> {
    let mut rng = Rng::with_seed(seed);
    (0..6).map(|_| Type::random(&mut rng, 3)).collect()
}

#[test]
fn csv_keeps_awkward_text_in_every_dialect() {
    let dialects: [&[&str]; 11] = [
        &[],
        &[r#"header="true""#],
        &[r#"sep=";""#],
        &[r#"sep="\t""#],
        &[r#"sep="||""#],
        &[r#"quote="'""#],
        &[r#"escape="\\""#],
        &[r#"quoteAll="true""#, r#"encoding="utf-16""#],
        &[r#"nullValue="NA""#],
        &[r##"comment="#""##],
        &[r#"ignoreLeadingWhiteSpace="true""#, r#"ignoreTrailingWhiteSpace="true""#],
    ];
    for (seed, options) in (0..).zip(dialects) {
        check_random("csv", options, &["string"; 3].map(Type::Flat), 400, seed * 2);
    }
}

#[test]
fn csv_keeps_numbers_and_times_whatever_marks_it_uses() {
    for (seed, option) in (0..).zip([r#"decimalMark=",""#, r#"decimalMark=".""#, r#"sep="-""#, r#"nullValue="1""#]) {
        check_random("csv", &[option], &FLAT.map(Type::Flat), 200, seed * 2);
    }
}

#[test]
fn csv_of_one_column_keeps_nulls_wherever_they_stand() {
    let rows = [Value::Null, json!(""), json!(" "), Value::Null].map(|value| json!({"a": value}));
    check("csv", &[r#"header="true""#], "a string", &rows, 0);
    check("csv", &[], "a string", &rows, 0);
}

#[test]
fn text_that_starts_like_a_byte_order_mark_is_kept() {
    for format in ["csv", "json", "xml", "parquet", "excel"] {
        check(format, &[], "a string", &[json!({"a": "\u{feff}x"})], 0);
    }
}

#[test]
fn every_format_keeps_every_flat_type() {
    for (seed, format) in (0..).zip(["csv", "json", "xml", "parquet"]) {
        check_random(format, &[], &FLAT.map(Type::Flat), 500, seed * 2);
    }
}

#[test]
fn excel_keeps_every_flat_type_and_awkward_text() {
    let keep = r#"emptyRows="keep""#;
    for seed in 0..4 {
        check_random("excel", &[keep], &FLAT.map(Type::Flat), 300, seed);
        check_random(
            "excel",
            &[keep, r#"header="true""#, r#"dataAddress="Z7""#],
            &["string"; 3].map(Type::Flat),
            200,
            seed,
        );
    }
    let odd = ["\0", "\u{1}\u{1f}", "_x0041\u{1}", "_x005F_x0041_", "\u{ffff}", ""].map(|text| json!({"a": text}));
    check("excel", &[], "a string", &odd, 0);
}

#[test]
fn excel_keeps_milliseconds_in_its_own_dates() {
    let mut rng = Rng::with_seed(3);
    let mut time = || format!("{}T{:02}:59:59.{:02}1", date(&mut rng), rng.u32(..24), rng.u32(..100));
    check("excel", &[], "a timestamp", &(0..500).map(|_| json!({"a": time()})).collect::<Vec<_>>(), 3);
}

#[test]
fn json_keeps_nested_values() {
    (0..6).for_each(|seed| check_random("json", &[], &nested_types(seed), 100, seed));
}

#[test]
fn parquet_keeps_nested_values() {
    (0..12).for_each(|seed| check_random("parquet", &[], &nested_types(seed), 150, seed));
}

#[test]
fn parquet_keeps_tables_that_end_at_the_edge_of_a_packed_block() {
    for (seed, count) in (0..).zip([0, 1, 2, 7, 8, 9, 33, 128, 129, 130, 505, 1025]) {
        check_random("parquet", &[], &FLAT.map(Type::Flat), count, seed);
    }
}

#[test]
fn parquet_keeps_values_with_each_compression() {
    for codec in ["snappy", "zstd", "gzip", "none"] {
        check_random("parquet", &[&format!(r#"compression="{codec}""#)], &nested_types(20), 200, 20);
    }
}

/// XML has no spelling for an empty array or a null in one, so these rows have neither.
#[test]
fn xml_keeps_attributes_text_and_repeated_children() {
    let schema = "_id string, item array<struct<_k: string, _VALUE: string>>, owner struct<tag: array<string>>";
    for seed in 0..3 {
        let rng = &mut Rng::with_seed(seed);
        let mut row = || {
            let item: Value =
                (0..rng.usize(1..4)).map(|_| json!({"_k": text(rng), "_VALUE": text(rng) + "x"})).collect();
            let tag: Value = (0..rng.usize(1..4)).map(|_| text(rng)).collect();
            let owner = rng.bool().then(|| json!({"tag": tag}));
            json!({"_id": rng.bool().then(|| text(rng)), "item": item, "owner": owner})
        };
        check("xml", &[], schema, &(0..200).map(|_| row()).collect::<Vec<_>>(), seed);
    }
}

#[test]
fn text_keeps_its_lines() {
    let (scratch, mut rng) = (Scratch::new(), Rng::with_seed(1));
    let lines: String = (0..500).map(|_| text(&mut rng).replace(['\r', '\n', '\u{feff}'], "") + "\n").collect();
    scratch.write("in.txt", &lines);
    let rows = scratch.run("load text.`in.txt` as t; save t as text.`out.txt`; select * from t").rows();
    assert_rows(&rows, &lines.lines().map(|line| json!({"value": line})).collect::<Vec<_>>(), "text");
    assert_eq!(super::read(&scratch, "out.txt"), lines.as_bytes());
}

#[test]
fn partition_folders_keep_awkward_values() {
    let (scratch, mut rng) = (Scratch::new(), Rng::with_seed(2));
    let odd = ["a/b", "..", "x=y", "%41", "*", "_a", ".a", "A", "__HIVE_DEFAULT_PARTITION__"].map(String::from);
    let keys =
        odd.into_iter().chain((0..30).map(|_| text(&mut rng))).filter(|key| !key.is_empty()).map(Some).chain([None]);
    let rows: Vec<_> = keys.enumerate().map(|(n, key)| json!({"n": n, "k": key})).collect();
    scratch.write("in.json", json!(rows).to_string());
    let script = "load json.`in.json` as t; save t as parquet.`out` partitionBy k;
                  load parquet.`out` as back; select * from back order by n";
    assert_rows(&scratch.run(script).rows(), &rows, "partitions");
}
