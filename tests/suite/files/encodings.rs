//! Encodings, line ends and compression.

use serde_json::json;

use super::{files_in, numbers, read};
use crate::support::Scratch;

/// Each holds one row, whose `value` is 中文.
const SAMPLES: [(&str, &str); 4] = [
    (r#"csv.`a` where header="true""#, "value\r\n中文\r\n"),
    ("json.`a`", "{\"value\":\"中文\"}\r\n"),
    ("xml.`a`", "<r><ROW><value>中文</value></ROW></r>"),
    ("text.`a`", "中文\r\n"),
];

#[test]
fn a_byte_order_mark_needs_no_option() {
    let scratch = Scratch::new();
    for (source, text) in SAMPLES {
        let marked = format!("\u{feff}{text}");
        let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect::<Vec<_>>();
        for bytes in [marked.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            scratch.write("a", bytes);
            assert_eq!(scratch.run(&format!("load {source} as t")).rows(), [json!({"value": "中文"})], "{source}");
        }
    }
}

#[test]
fn gbk_needs_the_option_that_the_error_names() {
    let scratch = Scratch::new();
    for (source, text) in SAMPLES {
        scratch.write("a", encoding_rs::GBK.encode(text).0);
        scratch.run(&format!("load {source} as t")).assert_error(&["`encoding`"]);
        let joint = if source.contains("where") { "and" } else { "where" };
        let script = format!(r#"load {source} {joint} encoding="gbk" as t"#);
        assert_eq!(scratch.run(&script).rows(), [json!({"value": "中文"})], "{source}");
    }
}

#[test]
fn a_bad_byte_at_the_very_end_is_an_error() {
    let scratch = Scratch::new();
    scratch.write("a.csv", b"a\nb\n\xe4\xb8");
    scratch.run("load csv.`a.csv` as t").assert_error(&["a.csv, line 3", "UTF-8"]);
    scratch.write("a.csv", b"a\nb\n\xd6");
    scratch.run(r#"load csv.`a.csv` where encoding="gbk" as t"#).assert_error(&["a.csv"]);
}

#[test]
fn a_save_writes_the_encoding_or_refuses_what_it_lacks() {
    let scratch = Scratch::new();
    scratch.run(r#"select '中文' as a as t; save t as csv.`a.csv` where encoding="gbk""#).rows();
    assert_eq!(read(&scratch, "a.csv"), b"\xd6\xd0\xce\xc4\n");
    scratch.run(r#"select '中文' as a as t; save t as csv.`b.csv` where encoding="latin1""#).assert_error(&["中"]);
    assert_eq!(files_in(&scratch.path("")), ["a.csv"]);
}

#[test]
fn an_append_never_mixes_encodings() {
    let scratch = Scratch::new();
    let save = "select 1 as n as t; save MODE t as csv.`a.csv` where header=\"true\"";
    for mode in ["overwrite", "append"] {
        scratch.run(&format!(r#"{} and encoding="utf-16""#, save.replace("MODE", mode))).rows();
    }
    // Following the file's mark and refusing are both right.
    let is_added = scratch.run(&save.replace("MODE", "append")).status == Some(0);
    assert_eq!(numbers(&scratch, r#"csv.`a.csv` where header="true""#), vec![1; 2 + usize::from(is_added)]);
}

#[test]
fn csv_rows_may_end_in_any_way() {
    let scratch = Scratch::new();
    for text in ["n,a\r1,x\r2,y\r", "n,a\r\n1,x\r\n2,y", "n,a\n1,x\r\n2,\"y\""] {
        scratch.write("a.csv", text);
        let rows = scratch.run(r#"load csv.`a.csv` where header="true" as t; select * from t order by n"#).rows();
        assert_eq!(rows, [json!({"n": "1", "a": "x"}), json!({"n": "2", "a": "y"})], "{text:?}");
    }
}

#[test]
fn text_lines_may_end_in_any_way() {
    let (scratch, long) = (Scratch::new(), (1 << 20) - 1);
    scratch.write("a.txt", format!("{}\r\na\rbb\n\rccc", "x".repeat(long)));
    let script = "load text.`a.txt` as t; select length(value) as n from t order by n";
    assert_eq!(scratch.run(script).rows(), [0, 1, 2, 3, long].map(|n| json!({"n": n})));
}

#[test]
fn compression_follows_the_name_or_the_option() {
    for (suffix, codec, magic) in
        [("gz", "gzip", &b"\x1f\x8b"[..]), ("zst", "zstd", b"\x28\xb5\x2f\xfd"), ("bz2", "bzip2", b"BZh")]
    {
        for (format, options) in [("csv", r#"where schema="n int""#), ("json", ""), ("xml", "")] {
            let scratch = Scratch::new();
            let script = format!(
                r#"select id as n from range(3) as t;
                   save t as {format}.`out/a.{format}.{suffix}`;
                   save append t as {format}.`out` where compression="{codec}""#
            );
            scratch.run(&script).rows();
            for name in files_in(&scratch.path("out")) {
                assert!(name.ends_with(suffix) && read(&scratch, &format!("out/{name}")).starts_with(magic), "{name}");
            }
            assert_eq!(numbers(&scratch, &format!("{format}.`out` {options}")), [0, 0, 1, 1, 2, 2]);
        }
    }
}

#[test]
fn a_compressed_file_is_read_past_its_first_member() {
    for name in ["a.json.gz", "a.json.zst", "a.json.bz2"] {
        let scratch = Scratch::new();
        scratch.run(&format!("select 1 as n as t; save t as json.`{name}`")).rows();
        scratch.write(name, read(&scratch, name).repeat(2));
        scratch.run(&format!("select 2 as n as t; save append t as json.`{name}`")).rows();
        assert_eq!(numbers(&scratch, &format!("json.`{name}`")), [1, 1, 2]);
    }
}
